//! A checkpoint that an earlier build wrote still opens, finishes the commit that was cut short, and goes on.
//!
//! `fixtures/checkpoint-VERSION` has the program, the recipe, the files that it left, and what must come of them. They never
//! change: a release that cannot pass this has broken its users' checkpoints.

use std::fs;
use std::path::Path;

use crate::support::{Folder, MODES, files_under};

const STATES: [&str; 7] = ["by_everything", "last_values", "built_in", "own", "overall", "others", "sketches"];

/// Each of these adds to something that is stored: a half-written row, a key, a distinct value, a window, a watermark.
fn add_input(folder: &Folder) {
    folder.append("in/events.csv", "false,1.5,3.00,33\n3,a,false,4.0,0.10,14\n8,é,true,2.0,0.05,35\n,,,,,\n");
    folder.append("in/log", "third\n");
    folder.write("in/objects/2.jsonl", folder.bytes("in/objects/1.jsonl"));
    folder.run("from range(7, 8) | into parquet('in/2.parquet')").text();
}

fn results(folder: &Folder, program: &str) -> String {
    let states = STATES.map(|state| {
        let rows = folder.trq(&["query", program, state, "--format", "jsonl"]);
        format!("== {state}\n{}", rows.text())
    });
    let sinks = files_under(&folder.path().join("out")).into_iter().map(|name| format!("out/{name}"));
    states.into_iter().chain(sinks.map(|name| format!("== {name}\n{}", folder.read(&name)))).collect()
}

#[test]
fn a_checkpoint_of_format_version_1_goes_on() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-1");
    let program = &fixture.join("program.trq").display().to_string();
    for mode in MODES.into_iter().chain([&["--processes", "3"][..]]) {
        let folder = Folder::copy_of(&fixture.join("saved"));
        add_input(&folder);
        folder.trq(&[&["run", program, "--param", "more=3", "--drain"], mode].concat()).text();
        assert_eq!(results(&folder, program), fs::read_to_string(fixture.join("expected.txt")).unwrap(), "{mode:?}");
    }
}
