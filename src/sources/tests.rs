//! Paths, compression, pipes, batches and partitions, by way of `lines`. The tests of formats share the helpers.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use tempfile::TempDir;

use super::files::ListedFiles;
use super::{Assigner, Resume, Source, Task};
use crate::data::{Field, Value};
use crate::formats::ReadRequest;
use crate::formats::text::MAX_ROW_BYTES;
use crate::plan::endpoint::{FileFormat, FileSource, ReadOptions};
use crate::support::IoError;

pub fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("trq").tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

pub fn open(format: FileFormat, folder: &Path, paths: &[&str], schema: &[Field]) -> Result<Box<dyn Source>, IoError> {
    open_with(format, folder, paths, schema, &ReadOptions::default())
}

pub fn open_with(
    format: FileFormat,
    folder: &Path,
    paths: &[&str],
    schema: &[Field],
    options: &ReadOptions,
) -> Result<Box<dyn Source>, IoError> {
    let paths = paths.iter().map(|path| folder.join(path).display().to_string()).collect();
    inspect(&FileSource { format, paths, schema: schema.to_vec(), options: options.clone() })
}

pub fn inspect(source: &FileSource) -> Result<Box<dyn Source>, IoError> {
    Ok(Box::new(ListedFiles::open(source, ListedFiles::find(source)?)?))
}

/// An assigner at the start of the source's first batch.
pub fn start(input: &dyn Source, request: ReadRequest) -> Result<Assigner, IoError> {
    let mut assigner = Assigner::new(input.reader(&request, Resume::from_the_start())?, &request);
    assert!(assigner.next_batch()?);
    Ok(assigner)
}

pub fn request(input: &dyn Source, chunk_bytes: usize) -> ReadRequest {
    let columns = (0..input.fields().len()).collect();
    ReadRequest {
        columns,
        uses_new_fields: true,
        usage: Default::default(),
        warning: Default::default(),
        conditions: Vec::new(),
        folder_filters: Vec::new(),
        pushdown: Default::default(),
        share: crate::data::Share::ALL,
        batch_rows: None,
        partitions: 1,
        morsel_rows: 8192,
        chunk_bytes,
    }
}

/// The rows of each batch with their partitions, up to the first error.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub batches: Vec<Vec<(u32, Vec<Value>)>>,
    /// Without the file's directory, and with any help after a `|`.
    pub error: Option<String>,
    /// The line and text of each row that was passed over.
    pub rejects: Vec<String>,
}

impl Outcome {
    pub fn rows(&self) -> Vec<Vec<Value>> {
        self.batches.iter().flatten().map(|(_, row)| row.clone()).collect()
    }

    fn lines(&self) -> Vec<String> {
        self.rows().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
    }

    fn partitions(&self) -> Vec<Vec<u32>> {
        self.batches.iter().map(|batch| batch.iter().map(|(partition, _)| *partition).collect()).collect()
    }

    fn add(&mut self, task: Task, morsel_rows: usize) -> Result<(), IoError> {
        for rows in task.morsels {
            if let Err(IoError::Rejected(rows)) = rows {
                self.rejects.extend(rows.iter().map(|row| format!("{}: {}", row.line, row.text)));
                continue;
            }
            let rows = rows?;
            assert!((1..=morsel_rows).contains(&rows.len));
            rows.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
            let row = |row| (task.partition, rows.columns.iter().map(|column| Value::at(column, row)).collect());
            self.batches.last_mut().unwrap().extend((0..rows.len).map(row));
        }
        Ok(())
    }
}

pub fn describe(error: IoError) -> String {
    let name = |path: &str| Path::new(path).file_name().unwrap().display().to_string();
    match error {
        IoError::BadRow { path, line, message, help, .. } => {
            format!("{}:{line}: {message} | {}", name(&path), help.unwrap_or_default())
        }
        IoError::BadFile { path, message } => format!("{}: {message}", name(&path)),
        other => other.to_string(),
    }
}

pub fn read(input: &dyn Source, request: ReadRequest) -> Outcome {
    let mut outcome = Outcome::default();
    let mut run = || {
        let mut reader = start(input, request.clone())?;
        loop {
            outcome.batches.push(Vec::new());
            while let Some(task) = reader.next_task()? {
                outcome.add(task, request.morsel_rows)?;
            }
            if !reader.next_batch()? {
                return Ok(());
            }
        }
    };
    outcome.error = run().err().map(describe);
    outcome
}

/// Reads with chunks and morsels of many sizes, which must all give the same.
pub fn read_every_way(input: &dyn Source, adjust: impl Fn(&mut ReadRequest)) -> Outcome {
    let read = |(chunk_bytes, morsel_rows)| {
        let mut request = ReadRequest { morsel_rows, ..request(input, chunk_bytes) };
        adjust(&mut request);
        read(input, request)
    };
    let expected = read((1 << 18, 8192));
    for sizes in [(1, 8192), (2, 1), (7, 2), (65, 3), (5000, 1)] {
        assert_eq!(read(sizes), expected, "{sizes:?}");
    }
    expected
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn lines(files: &[(&str, &[u8])], adjust: impl Fn(&mut ReadRequest)) -> Outcome {
    let folder = folder(files);
    read_every_way(&*open(FileFormat::Lines, folder.path(), &[""], &[]).unwrap(), adjust)
}

#[test]
fn line_ends_and_the_byte_order_mark_are_dropped() {
    let text = "\u{feff}one\r\n\ntwo, and long enough to point at\n\u{feff}é\rx";
    let expected = ["one", "", "two, and long enough to point at", "\u{feff}é", "x"];
    assert_eq!(lines(&[("a", text.as_bytes())], |_| ()).lines(), expected);
    assert_eq!(lines(&[("a", text.as_bytes())], |request| request.columns.clear()).rows().len(), 5);
}

#[test]
fn compression_is_known_by_content() {
    let members = [gzip(b"1\n2"), gzip(b"2\n")].concat();
    let frames = [zstd::encode_all(&b"3\n"[..], 1).unwrap(), zstd::encode_all(&b"4"[..], 1).unwrap()].concat();
    let files = [("a", &members[..]), ("b", &frames), ("c.gz", b"(\n"), ("d", b"")];
    assert_eq!(lines(&files, |_| ()).lines(), ["1", "22", "3", "4", "("]);
    for cut_short in [&members[..members.len() - 3], &frames[..frames.len() - 1]] {
        let folder = folder(&[("a", cut_short)]);
        let input = open(FileFormat::Lines, folder.path(), &["a"], &[]).unwrap();
        assert!(read(&*input, request(&*input, 100)).error.unwrap().starts_with("a: the compressed data is damaged"));
    }
}

#[test]
fn bad_utf8_is_named_by_its_line() {
    let text = b"a\rb\r\nc\xffd\n\xc3\xa9\n";
    for (bytes, batch_rows) in
        [(text.to_vec(), None), (text.to_vec(), Some(1)), (gzip(text), None), (gzip(text), Some(2))]
    {
        let outcome = lines(&[("in", &bytes)], |request| request.batch_rows = batch_rows);
        assert_eq!(outcome.lines(), ["a", "b"]);
        assert!(outcome.error.unwrap().starts_with("in:3: the byte 0xFF is not valid UTF-8"));
    }
}

#[test]
fn paths_expand_in_name_order() {
    let names = ["b.txt", "a.txt", ".hidden.txt", "x[1].log", "sub/c.txt", ".git/d.txt", "_SUCCESS"];
    let folder = folder(&names.map(|name| (name, name.as_bytes())));
    let found = |paths: &[&str]| {
        let input = open(FileFormat::Lines, folder.path(), paths, &[])?;
        Ok::<_, IoError>(read(&*input, request(&*input, 100)).lines().join(" "))
    };
    assert_eq!(found(&[""]).unwrap(), "a.txt b.txt x[1].log");
    assert_eq!(found(&["b.txt", "*.txt"]).unwrap(), "a.txt b.txt");
    assert_eq!(found(&["**/*.txt"]).unwrap(), "a.txt b.txt sub/c.txt");
    assert_eq!(found(&["s*/**"]).unwrap(), "sub/c.txt");
    assert_eq!(found(&[".h*", "x[1].log"]).unwrap(), ".hidden.txt x[1].log");
    for missing in ["nothing", "*.csv", "a[", "a.txt/x"] {
        assert!(matches!(found(&["a.txt", missing]), Err(IoError::NoMatch(path)) if path.ends_with(missing)));
    }
}

#[test]
fn batches_have_exactly_their_size_and_none_is_empty() {
    let files = [("a", &b"1\n2\n3"[..]), ("b", b""), ("c", b"4\n5\n6\n"), ("d", b"")];
    let sizes = |files: &[(&str, &[u8])], rows| {
        lines(files, |request| request.batch_rows = Some(rows)).batches.iter().map(Vec::len).collect::<Vec<_>>()
    };
    assert_eq!(sizes(&files, 2), [2, 2, 2]);
    assert_eq!(sizes(&files, 4), [4, 2]);
    assert_eq!(sizes(&files, u64::MAX), [6]);
    assert_eq!(sizes(&[("a", b"")], 3), [0]);
}

#[test]
fn partitions_are_consecutive_and_keep_a_compressed_file_whole() {
    let text = b"aaaaaaaaa\n".repeat(6);
    let partitions = |bytes: &[u8], batch_rows| {
        lines(&[("a", bytes)], |request| (request.partitions, request.batch_rows) = (3, batch_rows)).partitions()
    };
    assert_eq!(partitions(&text, None), [[0, 0, 1, 1, 2, 2]]);
    assert_eq!(partitions(&text, Some(5)), [vec![0, 0, 1, 1, 2], vec![0]]);
    assert_eq!(partitions(&gzip(&text), None), [[0; 6]]);
    assert_eq!(partitions(&gzip(&text), Some(3)), [[0; 3], [0; 3]]);
}

#[test]
fn tasks_may_run_in_any_order_on_any_thread() {
    use rayon::prelude::*;
    let expected: Vec<String> = (0..2000).map(|n| n.to_string().repeat(n % 7)).collect();
    let folder = folder(&[("a", (expected.join("\n") + "\n").as_bytes())]);
    let input = open(FileFormat::Lines, folder.path(), &["a"], &[]).unwrap();
    let mut reader = start(&*input, request(&*input, 13)).unwrap();
    let tasks: Vec<Task> = std::iter::from_fn(|| reader.next_task().unwrap()).collect();
    let run = |task| {
        let mut outcome = Outcome { batches: vec![Vec::new()], ..Outcome::default() };
        outcome.add(task, 8192).unwrap();
        outcome.lines()
    };
    let backwards: Vec<Vec<String>> = tasks.into_par_iter().rev().map(run).collect();
    assert_eq!(backwards.into_iter().rev().flatten().collect::<Vec<_>>(), expected);
}

#[test]
fn a_file_that_shrinks_is_an_error() {
    let folder = folder(&[("a", b"one\ntwo\n")]);
    let input = open(FileFormat::Lines, folder.path(), &["a"], &[]).unwrap();
    fs::write(folder.path().join("a"), "one").unwrap();
    assert_eq!(
        read(&*input, request(&*input, 100)).error.unwrap(),
        "a: the file became shorter while it was being read"
    );
}

#[test]
fn a_row_over_the_limit_is_refused() {
    for ending in [&b"x\n"[..], &[b'x'; 2 << 20]] {
        let folder = folder(&[("a", &[b"short\n", &vec![b'x'; MAX_ROW_BYTES][..], ending].concat())]);
        let input = open(FileFormat::Lines, folder.path(), &["a"], &[]).unwrap();
        let error = read(&*input, request(&*input, 1 << 20)).error.unwrap();
        assert!(error.starts_with("a:2: the row is longer than the limit of 64 MiB"), "{error}");
    }
}

#[test]
fn a_pipe_gives_its_sample_again_and_rows_as_they_come() {
    let folder = folder(&[]);
    let path = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let (go_on, wait) = mpsc::channel();
    let writer = std::thread::spawn(move || {
        let mut pipe = fs::File::options().write(true).open(path).unwrap();
        pipe.write_all(b"n\n1\n2").unwrap();
        wait.recv().unwrap();
        pipe.write_all(b"2\nx\n").unwrap();
    });
    let input = open(FileFormat::Csv, folder.path(), &["pipe"], &[]).unwrap();
    let mut reader = start(&*input, request(&*input, 1 << 20)).unwrap();
    let mut outcome = Outcome { batches: vec![Vec::new()], ..Outcome::default() };
    outcome.add(reader.next_task().unwrap().unwrap(), 8192).unwrap();
    assert_eq!(outcome.rows(), [[Value::Int(1)]]);
    go_on.send(()).unwrap();
    writer.join().unwrap();
    let error = outcome.add(reader.next_task().unwrap().unwrap(), 8192).unwrap_err();
    assert_eq!(outcome.rows(), [[Value::Int(1)], [Value::Int(22)]]);
    assert!(describe(error).starts_with("pipe:4: field n"));
    assert!(read(&*input, request(&*input, 100)).error.unwrap().contains("only once"));
}
