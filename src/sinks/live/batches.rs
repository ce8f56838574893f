//! Writes each batch that has rows to a hidden file, which is whole in itself: a CSV file has its header.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempPath;

use super::folder::{Folder, step};
use crate::data::Rows;
use crate::sinks::format::{Format, OpenFile};
use crate::sinks::output::buffered;
use crate::sinks::sink::encode;
use crate::sinks::staging::inherit_access;
use crate::sinks::txid_names::TxidNames;
use crate::sinks::{Piece, Writer, failure};
use crate::support::IoError;

pub struct Batches {
    /// What messages call the sink.
    sink: String,
    format: Box<dyn Format>,
    folder: Folder,
    names: TxidNames,
    /// A file whose owner and permissions the staged files take, since they hold its rows.
    model: Option<PathBuf>,
    current: Mutex<Option<(Box<dyn OpenFile>, StagedBatch)>>,
    /// Under a lock of its own, so that a commit does not wait for the next batch's writes.
    ended: Mutex<BTreeMap<u64, StagedBatch>>,
}

/// It is removed when dropped, unless it is kept.
pub struct StagedBatch {
    pub txid: u64,
    pub name: String,
    file: File,
    path: TempPath,
}

impl StagedBatch {
    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// From now on it may be committed, and only recovery can tell.
    pub fn keep(self) -> io::Result<()> {
        self.path.keep()?;
        step("sink: staged a batch")
    }
}

impl Batches {
    pub fn new(sink: &str, format: Box<dyn Format>, folder: Folder, names: TxidNames, model: Option<PathBuf>) -> Self {
        let (current, ended) = Default::default();
        Batches { sink: sink.to_owned(), format, folder, names, model, current, ended }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    fn start(&self, txid: u64) -> io::Result<(Box<dyn OpenFile>, StagedBatch)> {
        // A consumer may have taken the whole directory.
        self.folder.create()?;
        let name = self.names.of(txid);
        let file = File::create_new(self.folder.join(&name)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::Error::other("another sink or run is writing to it"),
            _ => error,
        })?;
        let path = TempPath::try_from_path(self.folder.join(&name))?;
        if let Some(model) = self.model.as_ref().and_then(|model| fs::metadata(model).ok()) {
            inherit_access(&file, &model);
        }
        let open = self.format.start(buffered(Box::new(file.try_clone()?)))?;
        Ok((open, StagedBatch { txid, name, file, path }))
    }

    fn append(&self, txid: u64, piece: Piece) -> io::Result<()> {
        let mut current = self.current.lock();
        let (open, _) = match &mut *current {
            Some(started) => started,
            none => none.insert(self.start(txid)?),
        };
        open.write(piece)
    }

    fn end(&self) -> io::Result<()> {
        if let Some((open, batch)) = self.current.lock().take() {
            open.finish()?;
            self.ended.lock().insert(batch.txid, batch);
        }
        Ok(())
    }

    /// Takes a batch that has ended. `None` if it had no rows.
    pub fn sync(&self, txid: u64) -> io::Result<Option<StagedBatch>> {
        let Some(batch) = self.ended.lock().remove(&txid) else { return Ok(None) };
        if !self.folder.has(&batch.name)? {
            return Err(io::Error::other(format!(
                "the staged batch {} was removed before it was committed; leave hidden files where they are",
                batch.path.display()
            )));
        }
        self.folder.sync_file(&batch.file)?;
        step("sink: synced a staged file")?;
        self.folder.sync()?;
        Ok(Some(batch))
    }

    /// Removes the batches that an earlier run staged and did not commit.
    pub fn remove_leftovers(&self) -> io::Result<()> {
        for txid in self.names.find_in(self.folder.path())? {
            fs::remove_file(self.folder.join(&self.names.of(txid)))?;
            step("sink: removed an uncommitted batch")?;
        }
        Ok(())
    }
}

impl Writer for Arc<Batches> {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        encode(&*self.format, rows).map_err(|error| failure(&self.sink, error))
    }

    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError> {
        if piece.is_empty() { Ok(()) } else { self.append(txid, piece).map_err(|error| failure(&self.sink, error)) }
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.end().map_err(|error| failure(&self.sink, error))
    }

    fn finish(&self) -> Result<(), IoError> {
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }
}
