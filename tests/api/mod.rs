//! The Rust API, used as an embedding program would use it.

#[path = "../../examples/embedding.rs"]
#[expect(dead_code, reason = "its `main` only prints the report")]
mod example;
mod isolation;
mod registered;
mod running;

use trq::arrow::array::RecordBatch;
use trq::arrow::util::display::array_value_to_string;
use trq::{Engine, Error, ErrorKind};

/// Rows with ` / ` between them, and no header.
fn formatted(batches: &[RecordBatch]) -> String {
    let line = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect::<Vec<_>>().join(",")
    };
    let lines = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)));
    lines.collect::<Vec<_>>().join(" / ")
}

fn run(engine: &Engine, program: &str) -> Result<String, Error> {
    Ok(formatted(&engine.compile(program)?.run()?))
}

#[track_caller]
fn gives(engine: &Engine, cases: &[(&str, &str)]) {
    for (program, rows) in cases {
        for threads in [1, 4] {
            assert_eq!(run(&engine.clone().threads(threads), program).unwrap(), *rows, "from {program}");
        }
    }
}

#[track_caller]
fn is_error<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, parts: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    parts.iter().for_each(|part| assert!(error.to_string().contains(part), "no {part:?} in:\n{error}"));
}

#[test]
fn the_example_prints_what_the_manual_shows() {
    let mut printed = Vec::new();
    example::report(&mut printed).unwrap();
    let shown = format!("$ cargo run --example embedding\n{}```", String::from_utf8(printed).unwrap());
    assert!(include_str!("../../docs/embedding.md").contains(&shown), "{shown}");
}
