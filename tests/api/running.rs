//! Compiling, feeding and running.

use std::error::Error as _;
use std::sync::{Arc, Mutex, mpsc};

use trq::arrow::array::{
    ArrayRef, DictionaryArray, Float32Array, Int32Array, IntervalYearMonthArray, ListArray, RecordBatch,
    TimestampNanosecondArray, UInt64Array,
};
use trq::arrow::datatypes::{DataType, Int8Type, Int16Type};
use trq::arrow::error::ArrowError;
use trq::{Engine, Error, ErrorKind};

use super::{formatted, gives, is_error, run};
use crate::support::Folder;

fn column(name: &str, array: impl trq::arrow::array::Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([(name, Arc::new(array) as ArrayRef)]).unwrap()
}

fn numbers(range: std::ops::Range<i32>) -> RecordBatch {
    column("n", Int32Array::from_iter_values(range))
}

fn with_numbers() -> Engine {
    Engine::new().input("in", numbers(0..0).schema())
}

/// The input `in` has the fields of the first batch.
fn fed(program: &str, batches: Vec<RecordBatch>) -> Result<String, Error> {
    let program = Engine::new().input("in", batches[0].schema()).compile(program)?;
    Ok(formatted(&program.feed("in", batches.into_iter().map(Ok))?.run()?))
}

#[test]
fn errors_and_plans_read_as_the_commands_do() {
    let folder = Folder::new();
    for (text, kind) in
        [("from range(1) | map m; from rnage(2)", ErrorKind::Program), ("from range(1) | map 1 // n", ErrorKind::Run)]
    {
        folder.write("program", text);
        let error = run(&Engine::new(), text).unwrap_err();
        assert_eq!((format!("{error}\n"), error.kind()), (folder.trq(&["run", "program"]).stderr, kind));
    }
    let text = "table t by n = from range(2); from range(9) | aggregate sum(n); query q(a) = from t";
    assert_eq!(Engine::new().compile(text).unwrap().explain().unwrap(), folder.trq(&["explain", "-e", text]).text());
}

#[test]
fn the_output_is_what_would_be_printed() {
    let folder = Folder::new();
    let engine = Engine::new().param("path", folder.path().join("out.csv").display());
    gives(
        &engine,
        &[
            ("param path; from range(2) | into csv(\"-\")", "0 / 1"),
            ("param path; from range(2) | into csv($path); from range(5, 6)", "5"),
        ],
    );
    assert_eq!(folder.read("out.csv"), "n\n0\n1\n");
    assert_eq!(engine.compile("param path; from range(2) | into csv($path)").unwrap().schema(), None);
    let empty = Engine::new().compile("from range(0) | map s = string(n)").unwrap();
    assert_eq!(empty.schema().unwrap().field(0).data_type(), &DataType::LargeUtf8);
    assert_eq!(empty.run().unwrap(), []);
}

#[test]
fn messages_go_to_the_listener() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let kept = heard.clone();
    let engine = Engine::new().on_message(move |message| kept.lock().unwrap().push(message.to_owned()));
    run(&engine, "let unused = from range(1); table t by n = from range(1) | peek; from range(1, 3) | peek").unwrap();
    let heard = heard.lock().unwrap();
    assert!(heard[0].starts_with("warning: no output needs `unused`"), "{heard:?}");
    assert_eq!(heard[1..].iter().filter(|line| line.starts_with(r#"{"peek""#)).count(), 3, "{heard:?}");
}

#[test]
fn fed_arrays_are_converted_as_a_files_are() {
    let batch = RecordBatch::try_from_iter([
        ("d", Arc::new(["a", "b"].into_iter().collect::<DictionaryArray<Int8Type>>()) as ArrayRef),
        ("f", Arc::new(Float32Array::from(vec![Some(0.5), None]))),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>([Some([Some(1)]), None]))),
        ("b", Arc::new(IntervalYearMonthArray::from(vec![1, 2]))),
    ]);
    let batch = batch.unwrap();
    assert_eq!(
        fed(r#"from input("in") | drop b"#, vec![batch.clone(), batch.slice(1, 1)]).unwrap(),
        "a,0.5,[1] / b,, / b,,"
    );
    is_error(fed(r#"from input("in")"#, vec![batch]), ErrorKind::Run, &["`b`", "Interval"]);

    let large = column("u", UInt64Array::from(vec![u64::MAX]));
    is_error(fed(r#"from input("in")"#, vec![large.clone()]), ErrorKind::Run, &[r#"input "in": field u"#, "too large"]);
    assert_eq!(fed(r#"from input("in", schema: {u: string, x: int})"#, vec![large]).unwrap(), format!("{},", u64::MAX));
    let fine = column("t", TimestampNanosecondArray::from(vec![1_000_000_001]));
    assert_eq!(fed(r#"from input("in") | map to_unix(t)"#, vec![fine.clone()]).unwrap(), "1.0");
    assert_eq!(fed(r#"from input("in", schema: {t: timestamp}) | map to_unix(t)"#, vec![fine]).unwrap(), "1.0");
}

#[test]
fn batches_are_cut_by_the_program_and_not_by_the_feed() {
    let pieces = || vec![numbers(0..0), numbers(0..1), numbers(1..70_000), numbers(0..0), numbers(70_000..100_000)];
    let summed = |options: &str| fed(&format!("from input(\"in\"{options}) | aggregate count(), first(n)"), pieces());
    assert_eq!(summed("").unwrap(), "100000,0");
    assert_eq!(summed(", batch: 50_000").unwrap(), "50000,0 / 50000,50000");
    assert_eq!(fed(r#"from input("in") | aggregate count()"#, vec![numbers(0..0)]).unwrap(), "0");
    let looked_up = r#"table t by n = from input("in") | each m = -n; from range(2, 4) | state_query t by n"#;
    assert_eq!(fed(looked_up, vec![numbers(0..3)]).unwrap(), "2,-2 / 3,");
}

#[test]
fn a_full_batch_comes_out_before_more_is_fed() {
    let (sender, receiver) = mpsc::channel();
    sender.send(Ok(numbers(0..2))).unwrap();
    let (mut sender, mut sums) = (Some(sender), Vec::new());
    let program = with_numbers().compile(r#"from input("in", batch: 2) | aggregate sum(n)"#).unwrap();
    let take = |_, rows| {
        sums.push(rows);
        Ok(sender.take().map_or(Ok(()), |sender| sender.send(Ok(numbers(5..6))))?)
    };
    program.feed("in", receiver).unwrap().run_with(take).unwrap();
    assert_eq!(formatted(&sums), "1 / 5");
}

#[test]
fn a_wrong_feed_is_an_error() {
    let program = || with_numbers().compile(r#"from input("in")"#).unwrap();
    is_error(program().run(), ErrorKind::Run, &[r#"input "in""#, "Program::feed"]);
    is_error(program().feed("inn", []), ErrorKind::Program, &["did you mean `in`?"]);
    is_error(program().feed("in", []).unwrap().feed("in", []), ErrorKind::Program, &["fed twice"]);
    let other = column("n", UInt64Array::from(vec![1]));
    is_error(program().feed("in", [Ok(other)]).unwrap().run(), ErrorKind::Run, &["{n: UInt64}, but {n: Int32}"]);
    let failing = [Ok(numbers(0..1)), Err(ArrowError::ComputeError("gone".into()))];
    is_error(program().feed("in", failing).unwrap().run(), ErrorKind::Run, &["gone"]);
    let panicking = std::iter::from_fn(|| panic!("tired"));
    is_error(program().feed("in", panicking).unwrap().run(), ErrorKind::Run, &["panicked", "tired"]);
    for (text, message) in [
        (r#"from input("out")"#, "the inputs are `in`"),
        (r#"let a = from input("in"); from input("in") | merge a"#, "only once"),
        (r#"query q() = from input("in")"#, "a query cannot read an input"),
    ] {
        is_error(with_numbers().compile(text), ErrorKind::Program, &[message]);
    }
}

#[test]
fn fed_rows_are_always_new_to_a_checkpoint() {
    let folder = Folder::new();
    let engine = with_numbers().param("db", folder.path().join("s.db").display());
    let text = r#"param db; state s = sqlite($db); from input("in") | persistent_aggregate count() into s | map count"#;
    for total in ["3", "6"] {
        let program = engine.compile(text).unwrap().feed("in", [Ok(numbers(0..3))]).unwrap();
        assert_eq!(formatted(&program.run().unwrap()), total);
    }
}

#[test]
fn a_batch_whose_rows_were_not_taken_is_not_committed() {
    let folder = Folder::new();
    let engine = Engine::new().param("db", folder.path().join("s.db").display());
    let text = "param db; checkpoint sqlite($db); from range(3, batch: 1)";
    let refuse = |txid, _| if txid == 2 { Err("full".into()) } else { Ok(()) };
    let error = engine.compile(text).unwrap().run_with(refuse).unwrap_err();
    assert_eq!((error.kind(), error.source().unwrap().to_string()), (ErrorKind::Callback, "full".into()));
    assert_eq!(run(&engine, text).unwrap(), "1 / 2");
}

#[test]
fn a_followed_run_ends_when_it_is_stopped_and_drain_reads_the_rest() {
    let folder = Folder::with(&[("log", "a\nb")]);
    let [log, db] = ["log", "s.db"].map(|name| folder.path().join(name));
    let engine = Engine::new().param("log", log.display()).param("db", db.display());
    let text = "param log; param db; checkpoint sqlite($db); from lines($log, follow: true)";
    let (program, mut lines) = (engine.compile(text).unwrap(), Vec::new());
    let stopper = program.stopper();
    let take = |_, rows| {
        lines.push(rows);
        stopper.stop();
        Ok(())
    };
    program.run_with(take).unwrap();
    lines.extend(engine.compile(text).unwrap().drain().run().unwrap());
    assert_eq!(formatted(&lines), "a / b");
}

#[test]
fn a_deep_program_needs_little_of_the_callers_stack() {
    let text = format!("from range(1, 2) | map n{}", " + n".repeat(9000));
    let work = move || run(&Engine::new(), &text).unwrap();
    assert_eq!(std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap(), "9001");
}

#[test]
fn the_public_types_cross_threads() {
    fn crosses<T: Send + Sync + 'static>() {}
    crosses::<(Engine, trq::Program, trq::Stopper, Error)>();
    let program = Engine::new().compile("from range(1)").unwrap();
    assert_eq!(std::thread::spawn(|| formatted(&program.run().unwrap())).join().unwrap(), "0");
}

#[test]
fn a_cancelled_run_commits_no_more_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out.csv");
    let flag = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let engine = Engine::new().cancel_flag(flag.clone());
    let text = format!("let all = from range(1_000_000_000_000); from all | into csv({out:?}); from all");
    let outcome = engine.compile(&text).unwrap().run_with(|_, _| {
        flag.store(true, std::sync::atomic::Ordering::SeqCst);
        Ok(())
    });
    is_error(outcome, ErrorKind::Cancelled, &["cancelled"]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn run_in_batches_gives_each_row_once_with_its_txid() {
    let program = Engine::new().compile("from range(50, batch: 20) | partition_by n | parallelism_hint 4").unwrap();
    let mut sizes = std::collections::BTreeMap::<u64, usize>::new();
    let count = |txid, batches: Vec<RecordBatch>| {
        *sizes.entry(txid).or_default() += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        Ok(())
    };
    program.run_in_batches(count).unwrap();
    assert_eq!(Vec::from_iter(sizes), [(1, 20), (2, 20), (3, 10)]);
}

#[test]
fn an_answer_with_no_rows_has_its_fields() {
    let (schema, batches) = Engine::new().answer("query q() = from range(0);", "q", &[]).unwrap();
    assert_eq!((schema.field(0).name().as_str(), batches.len()), ("n", 0));
}
