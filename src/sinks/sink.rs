//! The three kinds of writer: to one file, to a file for each batch, and to nowhere.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;

use super::format::{Format, OpenFile};
use super::output::Target;
use super::staging::{StagedDirectory, StagedFile};
use super::txid_names::TxidNames;
use super::{Piece, Writer, failure};
use crate::data::Rows;
use crate::support::IoError;

pub struct Discard;

impl Writer for Discard {
    fn encode(&self, _: Rows) -> Result<Piece, IoError> {
        Ok(Piece::Text(Vec::new()))
    }

    fn write(&self, _: u64, _: Piece) -> Result<(), IoError> {
        Ok(())
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        Ok(())
    }

    fn finish(&self) -> Result<(), IoError> {
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }
}

pub fn encode(format: &dyn Format, rows: Rows) -> io::Result<Piece> {
    if rows.len == 0 { Ok(Piece::Text(Vec::new())) } else { format.encode(rows) }
}

/// A file that is started only when it must be, so that a run that fails before its first row prints nothing.
struct LazyFile {
    open: Option<Box<dyn OpenFile>>,
    target: Target,
    has_streamed: bool,
}

impl LazyFile {
    fn new(target: Target) -> Self {
        LazyFile { open: None, target, has_streamed: false }
    }

    fn take_started(&mut self, format: &dyn Format) -> io::Result<Box<dyn OpenFile>> {
        self.has_streamed = self.target.is_stream();
        self.open.take().map_or_else(|| format.start(self.target.open()?), Ok)
    }

    fn write(&mut self, format: &dyn Format, piece: Piece) -> io::Result<()> {
        let file = self.take_started(format)?;
        self.open.insert(file).write(piece)
    }

    fn finish(&mut self, format: &dyn Format) -> io::Result<()> {
        self.take_started(format)?.finish()
    }
}

pub struct FileWriter {
    /// What messages call it.
    name: String,
    format: Box<dyn Format>,
    file: Mutex<LazyFile>,
}

impl FileWriter {
    pub fn new(name: &str, format: Box<dyn Format>, target: Target) -> Self {
        FileWriter { name: name.to_owned(), format, file: Mutex::new(LazyFile::new(target)) }
    }

    fn with_file(&self, act: impl FnOnce(&mut LazyFile) -> io::Result<()>) -> Result<(), IoError> {
        act(&mut self.file.lock()).map_err(|error| failure(&self.name, error))
    }
}

impl Writer for FileWriter {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        encode(&*self.format, rows).map_err(|error| failure(&self.name, error))
    }

    fn write(&self, _: u64, piece: Piece) -> Result<(), IoError> {
        self.with_file(|file| if piece.is_empty() { Ok(()) } else { file.write(&*self.format, piece) })
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.with_file(|file| match (&mut file.open, &file.target) {
            (None, _) | (_, Target::Staged(_)) => Ok(()),
            (Some(open), _) => open.end_batch(),
        })
    }

    fn finish(&self) -> Result<(), IoError> {
        self.with_file(|file| file.finish(&*self.format))
    }

    fn publish(&self) -> Result<(), IoError> {
        self.with_file(|file| file.target.publish())
    }

    fn has_streamed(&self) -> bool {
        self.file.lock().has_streamed
    }
}

/// Writes a file for each batch that has rows, named by its txid.
pub struct DirectoryWriter {
    name: String,
    format: Box<dyn Format>,
    names: TxidNames,
    batches: Mutex<Batches>,
    /// Last, so that it is dropped after the files in it.
    directory: StagedDirectory,
}

#[derive(Default)]
struct Batches {
    current: Option<(u64, LazyFile)>,
    finished: Vec<(u64, Target)>,
}

impl DirectoryWriter {
    pub fn new(path: &str, format: Box<dyn Format>, names: TxidNames) -> io::Result<Self> {
        let directory = StagedDirectory::create(Path::new(path))?;
        Ok(DirectoryWriter { name: path.to_owned(), format, names, batches: Mutex::default(), directory })
    }

    fn path_of(&self, txid: u64) -> PathBuf {
        self.directory.path().join(self.names.of(txid))
    }

    fn with_batches(&self, act: impl FnOnce(&mut Batches) -> io::Result<()>) -> Result<(), IoError> {
        act(&mut self.batches.lock()).map_err(|error| failure(&self.name, error))
    }

    fn finish_current(&self, batches: &mut Batches) -> io::Result<()> {
        if let Some((txid, mut file)) = batches.current.take() {
            file.finish(&*self.format)?;
            batches.finished.push((txid, file.target));
        }
        Ok(())
    }

    /// Removes the batches that an earlier run wrote and this one did not. Other files are not ours to remove.
    fn remove_other_batches(&self, written: &HashSet<u64>) -> io::Result<()> {
        for txid in self.names.find_in(self.directory.path())? {
            if !written.contains(&txid) {
                fs::remove_file(self.path_of(txid))?;
            }
        }
        Ok(())
    }
}

impl Writer for DirectoryWriter {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        encode(&*self.format, rows).map_err(|error| failure(&self.name, error))
    }

    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError> {
        if piece.is_empty() {
            return Ok(());
        }
        self.with_batches(|batches| {
            let current = match batches.current.take() {
                Some(current) => current,
                None => (txid, LazyFile::new(Target::Staged(StagedFile::create(&self.path_of(txid))?))),
            };
            batches.current.insert(current).1.write(&*self.format, piece)
        })
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.with_batches(|batches| self.finish_current(batches))
    }

    fn finish(&self) -> Result<(), IoError> {
        self.with_batches(|batches| self.finish_current(batches))
    }

    fn publish(&self) -> Result<(), IoError> {
        self.with_batches(|batches| {
            batches.finished.iter().try_for_each(|(_, target)| target.publish())?;
            self.directory.keep();
            self.remove_other_batches(&batches.finished.iter().map(|(txid, _)| *txid).collect())
        })
    }
}
