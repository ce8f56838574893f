//! Sinks in a run that commits each batch, and what they make of a crash at any step.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::{TempDir, tempdir};

use crate::data::{Field, Rows, Type, Value};
use crate::plan::endpoint::{FileFormat, FileSink, Sink};
use crate::sinks::staging::crash_point;
use crate::sinks::{CommitMode, Publisher, SinkWriter, StdoutFormat, open_sink};
use crate::storage::Compression;
use crate::storage::output::write_error;
use crate::support::IoError;

struct Run {
    writer: Box<dyn SinkWriter>,
    publisher: Arc<dyn Publisher>,
}

thread_local! {
    static STEPS_LEFT: Cell<Option<u32>> = const { Cell::new(None) };
}

pub fn stop_if_due() -> io::Result<()> {
    let left = STEPS_LEFT.get();
    STEPS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) { Err(io::Error::other("stopped")) } else { Ok(()) }
}

/// A sink, and what a checkpoint would hold of it.
struct Case {
    root: TempDir,
    sink: FileSink,
    field: &'static str,
    has_checkpoint: bool,
    txid: u64,
    record: Option<String>,
}

impl Case {
    fn new(name: &str) -> Case {
        let root = tempdir().unwrap();
        let format = if name.contains("jsonl") { FileFormat::Jsonl } else { FileFormat::Csv };
        let sink = FileSink::new(format, format!("{}/{name}", root.path().display()));
        Case { root, sink, field: "n", has_checkpoint: true, txid: 0, record: None }
    }

    fn start(&self) -> Result<Run, IoError> {
        let mode = if self.has_checkpoint { CommitMode::Checkpointed } else { CommitMode::EachBatch };
        let fields = [Field::new(self.field, Type::Int)];
        let opened = open_sink(&Sink::File(self.sink.clone()), &fields, mode, StdoutFormat::Csv)?;
        let run = Run { writer: opened.writer, publisher: opened.publisher.unwrap() };
        run.publisher.recover(self.record.as_deref(), None)?;
        Ok(run)
    }

    fn refusal(&self) -> String {
        self.start().err().expect("a refusal").to_string()
    }

    /// Commits the next batch, which is already written, without publishing it.
    fn commit(&mut self, run: &Run) -> Result<(), IoError> {
        let record = run.publisher.stage(self.txid + 1)?;
        self.record = record.or(self.record.take());
        self.txid += 1;
        crash_point("committed").map_err(|error| write_error("the checkpoint", error))
    }

    fn commit_next(&mut self, run: &Run) {
        write(run, self.txid + 1);
        self.commit(run).unwrap();
    }

    fn publish(&self, run: &Run) -> Result<(), IoError> {
        run.publisher.publish(self.record.as_ref().unwrap())
    }

    /// Writes each batch before the one before it commits. What is staged stays behind, as after a kill.
    fn run_to(&mut self, last: u64) -> Result<(), IoError> {
        let run = std::mem::ManuallyDrop::new(self.start()?);
        let first = self.txid + 1;
        for txid in first..=last {
            if txid == first {
                write(&run, txid);
            }
            if txid < last {
                write(&run, txid + 1);
            }
            self.commit(&run)?;
            self.publish(&run)?;
        }
        drop(std::mem::ManuallyDrop::into_inner(run));
        Ok(())
    }

    /// Whether the run was stopped before its end.
    fn is_stopped_at(&mut self, step: u32, last: u64) -> bool {
        STEPS_LEFT.set(Some(step));
        let outcome = self.run_to(last);
        STEPS_LEFT.set(None);
        outcome.inspect_err(|error| assert!(error.to_string().ends_with("stopped"), "{error}")).is_err()
    }

    fn folder(&self) -> PathBuf {
        if self.sink.is_directory() { self.sink.path.clone().into() } else { self.root.path().to_owned() }
    }

    /// Every file beside or in the sink, hidden ones too.
    fn files(&self) -> Vec<(String, String)> {
        let read = |entry: io::Result<fs::DirEntry>| {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let (file, mut text) = (File::open(self.folder().join(&name)).unwrap(), String::new());
            Compression::split_extension(&name).1.decompress(file).unwrap().read_to_string(&mut text).unwrap();
            (name, text)
        };
        let mut files: Vec<_> = fs::read_dir(self.folder()).unwrap().map(read).collect();
        files.sort();
        files
    }

    fn texts(&self) -> Vec<String> {
        self.files().into_iter().map(|(_, text)| text).collect()
    }

    fn rotate(&self, to: &str) {
        fs::rename(&self.sink.path, self.root.path().join(to)).unwrap();
    }

    fn append(&self, bytes: &[u8]) {
        File::options().append(true).open(&self.sink.path).unwrap().write_all(bytes).unwrap();
    }

    /// Leaves batch 2 committed and marked as begun, with none of it appended.
    fn begun() -> Case {
        let mut case = Case::new("out.csv");
        case.run_to(1).unwrap();
        let run = case.start().unwrap();
        case.commit_next(&run);
        STEPS_LEFT.set(Some(1));
        case.publish(&run).unwrap_err();
        case
    }
}

/// Batch N has the rows N0 and N1, but batch 3 has none.
fn write(run: &Run, txid: u64) {
    for n in [txid * 10, txid * 10 + 1] {
        let rows = Rows::new(vec![Value::array(&[Value::Int(n as i64)], &Type::Int)], 1);
        run.writer.write(txid, run.writer.encode(rows.slice(0, usize::from(txid != 3))).unwrap()).unwrap();
    }
    run.writer.end_batch(txid).unwrap();
}

#[test]
fn a_run_and_its_recovery_may_stop_at_any_step() {
    let csv = "n\n10\n11\n20\n21\n40\n41\n";
    let jsonl = [10, 11, 20, 21, 40, 41].map(|n| format!("{{\"n\":{n}}}\n")).concat();
    let cases = [
        ("out.csv", vec![csv]),
        ("out.csv.gz", vec![csv]),
        ("out.jsonl.zst", vec![&jsonl]),
        ("a/b/", vec!["n\n10\n11\n", "n\n20\n21\n", "n\n40\n41\n"]),
    ];
    const RECOVERY_STEPS: u32 = 8;
    for (name, expected) in cases {
        let steps = (0..).find(|&step| !Case::new(name).is_stopped_at(step, 4)).unwrap();
        assert!(steps > 12);
        for (first, second) in (0..steps).flat_map(|first| (0..RECOVERY_STEPS).map(move |second| (first, second))) {
            let mut case = Case::new(name);
            assert!(case.is_stopped_at(first, 4));
            case.is_stopped_at(second, 4);
            case.run_to(4).unwrap();
            assert_eq!(case.texts(), expected, "{name} stopped at {first} and {second}");
        }
    }
}

#[test]
fn half_an_append_is_completed() {
    let batch = b"20\n21\n";
    for tail in (0..=batch.len()).map(|cut| &batch[..cut]).chain([&b"2\0\0\0"[..], b"\0\0\n21\n"]) {
        let case = Case::begun();
        case.append(tail);
        case.start().unwrap();
        assert_eq!(case.texts(), ["n\n10\n11\n20\n21\n"]);
    }
}

#[test]
fn foreign_bytes_after_half_an_append_are_refused_and_kept() {
    for tail in ["20\nx", "20\n21\nx"] {
        let case = Case::begun();
        case.append(tail.as_bytes());
        assert!(case.refusal().contains("did not write"));
        assert!(fs::read_to_string(&case.sink.path).unwrap().ends_with(tail));
    }
}

#[test]
fn a_file_rotated_in_an_unfinished_append_is_asked_for() {
    let case = Case::begun();
    case.append(b"20\n2");
    case.rotate("old");
    assert!(case.refusal().contains("put it back"));
    fs::rename(case.root.path().join("old"), &case.sink.path).unwrap();
    case.start().unwrap();
    assert_eq!(case.texts(), ["n\n10\n11\n20\n21\n"]);
}

#[test]
fn a_rotated_file_is_followed_by_a_new_one() {
    let mut case = Case::new("out.csv");
    case.run_to(1).unwrap();
    case.rotate("1-between-runs");
    case.start().unwrap();
    case.run_to(3).unwrap();
    let run = case.start().unwrap();
    case.rotate("2-between-batches");
    case.commit_next(&run);
    case.publish(&run).unwrap();
    case.commit_next(&run);
    case.rotate("3-after-a-commit");
    case.publish(&run).unwrap();
    case.publish(&run).unwrap();
    case.run_to(6).unwrap();
    assert_eq!(case.texts(), ["n\n10\n11\n", "n\n20\n21\n", "n\n40\n41\n", "n\n50\n51\n60\n61\n"]);
}

#[test]
fn the_header_is_written_once_with_no_rows() {
    let case = Case::new("out.csv");
    fs::write(&case.sink.path, "n").unwrap();
    case.start().unwrap();
    case.start().unwrap();
    assert_eq!(case.texts(), ["n\n"]);
}

#[test]
fn data_from_elsewhere_is_refused() {
    let mut case = Case::new("out.csv");
    fs::write(&case.sink.path, "n\n7\n").unwrap();
    assert!(case.refusal().contains("did not write"));
    fs::write(&case.sink.path, "").unwrap();
    case.run_to(1).unwrap();
    let run = case.start().unwrap();
    case.append(b"7\n");
    write(&run, 2);
    assert!(case.commit(&run).unwrap_err().to_string().contains("it has 10 bytes, and trq wrote 8"));
    assert!(case.refusal().contains("did not write"));
    assert_eq!(case.texts(), ["n\n10\n11\n7\n"]);
    fs::write(&case.sink.path, "n\n10\n").unwrap();
    assert!(case.refusal().contains("cut or replaced"));
}

#[test]
fn changed_fields_or_format_are_refused() {
    for name in ["out.csv", "out.csv.gz", "out.csv.zst"] {
        let mut case = Case::new(name);
        case.run_to(1).unwrap();
        case.field = "m";
        assert!(case.refusal().contains(r#"its fields are "n", and the program now writes "m""#));
        case.sink.format = FileFormat::Jsonl;
        assert!(case.refusal().contains("it holds csv"));
    }
}

#[test]
fn a_directory_hides_a_batch_until_it_commits_and_lets_it_be_taken() {
    let mut case = Case::new("out/");
    let run = case.start().unwrap();
    case.commit_next(&run);
    assert_eq!(case.files()[0].0, ".00000000000000000001.csv.staged");
    case.publish(&run).unwrap();
    assert_eq!(case.files()[0].0, "00000000000000000001.csv");
    fs::remove_dir_all(case.folder()).unwrap();
    case.run_to(2).unwrap();
    assert_eq!(case.texts(), ["n\n20\n21\n"]);
}

#[test]
fn a_directory_never_overwrites() {
    let mut case = Case::new("out/");
    case.run_to(1).unwrap();
    let run = case.start().unwrap();
    fs::write(case.folder().join("00000000000000000002.csv"), "theirs").unwrap();
    write(&run, 2);
    assert!(case.commit(&run).unwrap_err().to_string().contains("02.csv, which this checkpoint did not write"));
    assert!(case.refusal().contains("02.csv, which this checkpoint did not write"));
    assert_eq!(case.texts(), ["n\n10\n11\n", "theirs"]);
}

#[test]
fn without_a_checkpoint_an_earlier_run_is_replaced() {
    let mut directory = Case::new("out/");
    directory.run_to(2).unwrap();
    for mut case in [directory, Case::begun()] {
        (case.has_checkpoint, case.txid, case.record) = (false, 0, None);
        case.run_to(1).unwrap();
        assert_eq!(case.texts(), ["n\n10\n11\n"]);
    }
}

#[test]
fn columnar_formats_go_to_a_directory() {
    let mut case = Case::new("out");
    case.sink.format = FileFormat::Parquet;
    assert!(case.refusal().contains("end the path with `/`"));
    case.sink.path.push('/');
    case.run_to(1).unwrap();
    assert!(fs::read(case.folder().join("00000000000000000001.parquet")).unwrap().ends_with(b"PAR1"));
}

#[test]
fn records_keep_their_stored_form() {
    let file = r#"{"txid":2,"staged":".out.csv.00000000000000000002.staged","length":8,"action":"append","format":"csv","at":8,"header":2}"#;
    let directory = r#"{"txid":2,"staged":".00000000000000000002.csv.staged","length":8,"action":"rename","to":"00000000000000000002.csv"}"#;
    for (name, expected) in [("out.csv", file), ("out/", directory)] {
        let mut case = Case::new(name);
        case.run_to(3).unwrap();
        assert_eq!(case.record.as_deref(), Some(expected));
        case.record = Some(expected.replace(r#""staged":"."#, r#""staged":"../"#));
        assert!(case.refusal().contains("damaged"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_device_is_just_written() {
    let mut case = Case::new("out.csv");
    case.sink.path = "/dev/null".to_owned();
    case.commit_next(&case.start().unwrap());
    assert_eq!(case.record, None);
}
