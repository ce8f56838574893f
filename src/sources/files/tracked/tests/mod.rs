//! A folder and a checkpoint to run against, and the hook by which a test acts between two system calls.

mod changes;
mod cost;
mod following;
mod formats;
mod identity;
mod model;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

use super::open_tracked;
use crate::data::Value;
use crate::formats::ReadRequest;
use crate::plan::endpoint::{FileFormat, FileSource, Tracking};
use crate::sources::tests::{describe, folder};
use crate::sources::{Assigner, Progress, Resume, Source, Wake};
use crate::storage::with_interference;
use crate::support::IoError;

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn numbered(rows: std::ops::Range<usize>) -> String {
    rows.map(|row| format!("row number {row}\n")).collect()
}

/// Files whose modification times follow the order of the writes, however coarse the system's clock is.
struct Disk {
    folder: TempDir,
    clock: std::cell::Cell<u64>,
    /// What has been done, for the message of a test that fails.
    history: RefCell<String>,
}

impl Disk {
    fn log(&self, line: String) {
        self.history.borrow_mut().push_str(&(line + "\n"));
    }
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::create(self.path(name)).unwrap();
        self.log(format!("empty {name}"));
        self.append(name, bytes);
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        self.log(format!("append {} bytes to {name}", bytes.as_ref().len()));
        self.clock.set(self.clock.get() + 1);
        file.set_modified(UNIX_EPOCH + Duration::from_secs(self.clock.get())).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn rename(&self, from: &str, to: &str) {
        self.log(format!("rename {from} to {to}"));
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        self.log(format!("remove {name}"));
        fs::remove_file(self.path(name)).unwrap();
    }
}

struct Fixture {
    disk: std::rc::Rc<Disk>,
    source: FileSource,
    tracking: Tracking,
    progress: Progress,
    request: ReadRequest,
    drains: bool,
    accepts_change: bool,
    notices: Vec<String>,
}

impl std::ops::Deref for Fixture {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        &self.disk
    }
}

impl Fixture {
    fn new(format: FileFormat, path: &str) -> Fixture {
        let disk = Disk { folder: folder(&[]), clock: 1_000_000.into(), history: RefCell::default() };
        let (columns, conditions) = Default::default();
        Fixture {
            source: FileSource {
                format,
                paths: vec![disk.path(path).display().to_string()],
                schema: Vec::new(),
                options: Default::default(),
            },
            disk: disk.into(),
            tracking: Tracking { follows: false, every: None, by_path: false },
            progress: Progress::new(),
            request: ReadRequest {
                columns,
                conditions,
                folder_filters: Vec::new(),
                pushdown: Default::default(),
                share: crate::data::Share::ALL,
                uses_new_fields: true,
                usage: Default::default(),
                warning: Default::default(),
                batch_rows: None,
                partitions: 1,
                morsel_rows: 8192,
                chunk_bytes: 1 << 16,
            },
            drains: false,
            accepts_change: false,
            notices: Vec::new(),
        }
    }

    fn lines(path: &str) -> Fixture {
        Fixture::new(FileFormat::Lines, path)
    }

    fn inspect(&self) -> Result<Box<dyn Source>, IoError> {
        open_tracked(&self.source, &self.tracking, &self.progress, |_| {})
    }

    fn fields(&self) -> String {
        let fields: Vec<String> =
            self.inspect().unwrap().fields().iter().map(|source| source.field.to_string()).collect();
        fields.join(", ")
    }

    fn resume(&self, input: &dyn Source, wake: Wake) -> Result<Assigner, IoError> {
        let request = ReadRequest { columns: (0..input.fields().len()).collect(), ..self.request.clone() };
        let (progress, drains, accepts_change) = (self.progress.clone(), self.drains, self.accepts_change);
        let resume = Resume { progress, drains, accepts_change, is_quiet: false, is_stopping: Arc::default(), wake };
        Ok(Assigner::new(input.reader(&request, resume)?, &request))
    }

    fn start(&self) -> Result<Assigner, IoError> {
        self.resume(self.inspect()?.as_ref(), Arc::new(|| ()))
    }

    fn commit(&mut self, reader: &mut Assigner) {
        for (key, text) in reader.reader.take_progress() {
            match text {
                Some(text) => self.progress.insert(key, text),
                None => self.progress.remove(&key),
            };
        }
        let folder = format!("{}/", self.folder.path().display());
        self.notices.extend(reader.reader.take_notices().into_iter().map(|notice| notice.replace(&folder, "")));
    }

    /// Reads and commits one batch, if there is one.
    fn step(&mut self, reader: &mut Assigner) -> Result<Option<Vec<String>>, IoError> {
        let rows = if reader.next_batch()? { Some(read_batch(reader)?) } else { None };
        self.commit(reader);
        Ok(rows.map(|rows| rows.into_iter().map(|(_, row)| row).collect()))
    }

    fn try_run(&mut self) -> Result<Vec<String>, IoError> {
        self.notices.clear();
        let (mut reader, mut rows) = (self.start()?, Vec::new());
        while let Some(batch) = self.step(&mut reader)? {
            assert!(!batch.is_empty());
            rows.extend(batch);
        }
        Ok(rows)
    }

    #[track_caller]
    fn expect(&mut self, rows: &[&str]) {
        assert_eq!(self.try_run().unwrap(), rows);
    }

    #[track_caller]
    fn expect_count(&mut self, count: usize) {
        assert_eq!(self.try_run().unwrap().len(), count);
    }

    #[track_caller]
    fn expect_error(&mut self, part: &str) {
        let error = describe(self.try_run().unwrap_err());
        assert!(error.contains(part), "{error}");
    }

    #[track_caller]
    fn expect_notice(&self, part: &str) {
        assert!(self.notices.iter().any(|notice| notice.contains(part)), "{:?}", self.notices);
    }
}

/// Each row's partition, and its values with commas between. The tasks run last first, as threads might have it.
fn read_batch(reader: &mut Assigner) -> Result<Vec<(u32, String)>, IoError> {
    let format_value = |value| match value {
        Value::String(text) => text.to_string(),
        Value::Int(int) => int.to_string(),
        other => format!("{other:?}"),
    };
    let mut rows = Vec::new();
    loop {
        let tasks = std::iter::from_fn(|| reader.next_task().transpose()).take(3).collect::<Result<Vec<_>, _>>()?;
        if tasks.is_empty() {
            return Ok(rows);
        }
        let decoded: Vec<_> =
            tasks.into_iter().rev().map(|task| (task.partition, Vec::from_iter(task.morsels))).collect();
        for (partition, morsels) in decoded.into_iter().rev() {
            for morsel in morsels {
                let morsel = morsel?;
                let row = |row| {
                    Vec::from_iter(morsel.columns.iter().map(|column| format_value(Value::at(column, row)))).join(",")
                };
                rows.extend((0..morsel.len).map(|at| (partition, row(at))));
            }
        }
    }
}
