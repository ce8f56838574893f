//! The protocol that file and directory sinks share: stage, then publish.
//!
//! Rows go to hidden files beside the sink, each whole in itself: a CSV file has its header. A run that commits at its
//! end renames them all then. Otherwise a commit syncs the batch's file, stores a [`SinkRecord`] of it, and then
//! appends the file (see `file`) or renames it (see `directory`). Either way, a committed file that is gone was published.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::encoding::SinkEncoding;
use super::folders::StagingArea;
use super::record::{PublishAction, SinkRecord, damaged};
use super::{CommitMode, OpenSink, Publisher, SinkCheckpoint, SinkWriter};
use crate::data::Rows;
use crate::formats::write::{EncodedRows, FormatWriter};
use crate::plan::endpoint::FileSink;
use crate::storage::output::{ObjectWriter, OutputStore, StagedObject, normalize, write_error};
use crate::support::{IoError, crash};

/// Enough for any txid, so that the order of names is the order of batches.
pub const TXID_DIGITS: usize = 20;

pub struct StagingSink {
    pub sink: FileSink,
    /// What the checkpoint calls the sink. It is not made absolute, so that a checkpoint and its sinks can be moved together.
    name: String,
    pub encoding: SinkEncoding,
    pub mode: CommitMode,
    /// The directory that holds the staged and the published files.
    pub store: Arc<dyn OutputStore>,
    /// The one file that takes all rows, or `None` for a directory sink.
    file_name: Option<String>,
    /// How long this run left that file.
    pub expected_length: AtomicU64,
    current: Mutex<Option<CurrentFile>>,
    /// By txid. It has a lock of its own, so that a commit does not wait for the next batch's writes.
    finished: Mutex<BTreeMap<u64, Box<dyn StagedObject>>>,
}

struct CurrentFile {
    txid: u64,
    writer: Box<dyn FormatWriter>,
    staged: Box<dyn StagedObject>,
}

impl StagingSink {
    pub fn open(
        sink: &FileSink,
        encoding: SinkEncoding,
        store: Arc<dyn OutputStore>,
        file_name: Option<String>,
        mut mode: CommitMode,
    ) -> io::Result<OpenSink> {
        if file_name.is_some() && !sink.format.is_text() {
            if mode == CommitMode::Checkpointed {
                let message = "this format cannot be appended to; end the path with `/` to write a file per batch";
                return Err(io::Error::other(message));
            }
            mode = CommitMode::AtEnd;
        }
        let (sink, name) = (sink.clone(), normalize(&sink.path));
        let (expected_length, current, finished) = Default::default();
        let sink = StagingSink { sink, name, encoding, mode, store, file_name, expected_length, current, finished };
        let sink = Arc::new(sink);
        if mode != CommitMode::AtEnd {
            return Ok(OpenSink { writer: Box::new(sink.clone()), publisher: Some(sink) });
        }
        // Staging now refuses a bad path before any work is done, and leaves an output even if no row comes.
        match sink.file_name {
            Some(_) => *sink.current.lock() = Some(sink.start_file(0)?),
            None => sink.store.stage_directory()?,
        }
        Ok(OpenSink { writer: Box::new(sink), publisher: None })
    }

    /// The file that a batch's rows end up in, such as `out.csv` or `00000000000000000007.csv`.
    pub fn published_name(&self, txid: u64) -> String {
        match &self.file_name {
            Some(name) => name.clone(),
            None => format!("{txid:0TXID_DIGITS$}.{}", self.sink.format.properties().extension),
        }
    }

    /// Not used by a run that commits at its end, whose files no later run looks for.
    pub fn staged_name(&self, txid: u64) -> String {
        match &self.file_name {
            Some(name) => format!(".{name}.{txid:0TXID_DIGITS$}.staged"),
            None => format!(".{}.staged", self.published_name(txid)),
        }
    }

    /// The txids that have a file of such a name in the store, in order.
    pub fn stored_txids(&self, name_of: impl Fn(u64) -> String) -> io::Result<Vec<u64>> {
        let mut txids: Vec<u64> = self.store.list()?.iter().filter_map(|name| txid_in(name, &name_of)).collect();
        txids.sort_unstable();
        Ok(txids)
    }

    pub fn is_durable(&self) -> bool {
        self.mode == CommitMode::Checkpointed
    }

    pub fn sync_directory(&self) -> io::Result<()> {
        if self.is_durable() { self.store.sync() } else { Ok(()) }
    }

    fn start_file(&self, txid: u64) -> io::Result<CurrentFile> {
        let target = self.published_name(txid);
        let (staged, out) = if self.mode == CommitMode::AtEnd {
            self.store.stage(&target, None)?
        } else {
            // A consumer may have taken the whole directory.
            self.store.create_directory(self.is_durable())?;
            stage_as(&*self.store, &target, &self.staged_name(txid))?
        };
        Ok(CurrentFile { txid, writer: self.encoding.start(out)?, staged })
    }

    /// Does nothing if it is done already.
    fn publish_record(&self, record: &SinkRecord) -> io::Result<()> {
        match (&self.file_name, &record.action) {
            (Some(name), PublishAction::Append(append)) => self.append_batch(name, record, append),
            (None, PublishAction::Rename { to }) => self.rename_batch(record, to),
            // The sink had `partition_by:` or `roll:`, and its staging area is recovered as a whole.
            (None, PublishAction::Folders(_)) => Ok(()),
            _ => Err(damaged()),
        }
    }
}

impl SinkWriter for Arc<StagingSink> {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        in_sink(&self.sink.path, || self.encoding.encode(rows))
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        if encoded.is_empty() {
            return Ok(());
        }
        in_sink(&self.sink.path, || match &mut *self.current.lock() {
            Some(current) => current.writer.write(encoded),
            unstarted => unstarted.insert(self.start_file(txid)?).writer.write(encoded),
        })
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        let is_one_staged_file = self.mode == CommitMode::AtEnd && self.file_name.is_some();
        if is_one_staged_file { Ok(()) } else { self.finish() }
    }

    fn finish(&self) -> Result<(), IoError> {
        if let Some(CurrentFile { txid, writer, staged }) = self.current.lock().take() {
            in_sink(&self.sink.path, || writer.finish())?;
            self.finished.lock().insert(txid, staged);
        }
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        if self.mode != CommitMode::AtEnd {
            return Ok(());
        }
        let finished = self.finished.lock();
        in_sink(&self.sink.path, || {
            for (&txid, staged) in finished.iter() {
                self.store.publish(staged.name(), &self.published_name(txid))?;
            }
            if self.file_name.is_none() {
                // This keeps a new directory even if nothing was published in it.
                self.store.create_directory(false)?;
                self.clear_directory(|txid| finished.contains_key(&txid))?;
            }
            Ok(())
        })
    }
}

impl Publisher for StagingSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>, _: Option<SinkCheckpoint>) -> Result<(), IoError> {
        in_sink(&self.name, || {
            let last = committed.map(SinkRecord::parse).transpose()?;
            self.store.create_directory(self.is_durable())?;
            match (&last, &self.file_name) {
                (Some(last), _) => self.publish_record(last)?,
                (None, _) if self.is_durable() => {}
                // With no checkpoint, a run starts over.
                (None, Some(name)) => self.open_or_create(name)?.set_len(0)?,
                (None, None) => self.clear_directory(|_| false)?,
            }
            // Before any removal: if the sink is another checkpoint's, so are the staged files.
            let Some(name) = &self.file_name else {
                self.check_directory(last.as_ref())?;
                let extension = self.sink.format.properties().extension;
                return StagingArea::new(self.store.clone(), extension, self.mode).recover(last.as_ref());
            };
            self.resume_file(name, last.as_ref())?;
            for txid in self.stored_txids(|txid| self.staged_name(txid))? {
                self.store.delete(&self.staged_name(txid))?;
                crash_point("sink: removed an uncommitted batch")?;
            }
            Ok(())
        })
    }

    fn check(&self, committed: Option<&str>, _: &SinkCheckpoint, is_live: bool) -> Result<(), IoError> {
        in_sink(&self.name, || {
            let last = committed.map(SinkRecord::parse).transpose()?;
            let checked = match &self.file_name {
                Some(name) => self.check_file(name, last.as_ref(), is_live),
                None if is_live => Ok(()),
                None => self.check_directory(last.as_ref()),
            };
            // A run makes what is missing.
            checked.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
        })
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        let Some(staged) = self.finished.lock().remove(&txid) else { return Ok(None) };
        let (store, name) = (&self.store, staged.name().to_owned());
        in_sink(&self.name, || {
            check_is_staged(&**store, &name)?;
            if self.is_durable() {
                staged.sync()?;
            }
            crash_point("sink: synced a staged file")?;
            self.sync_directory()?;
            // What stands in the batch's way is refused now, while the batch is not yet committed.
            let action = match &self.file_name {
                Some(name) => self.plan_append(name)?,
                None => self.plan_rename(txid)?,
            };
            let record = SinkRecord { txid, action, length: store.size(&name)?, staged: name };
            // From now on the batch may be committed, and only recovery can tell whether it was.
            staged.keep();
            crash_point("sink: staged a batch")?;
            Ok(Some(serde_json::to_string(&record)?))
        })
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        in_sink(&self.name, || self.publish_record(&SinkRecord::parse(record)?))
    }
}

/// Starts a file that a later run can find by its staged name.
pub fn stage_as(
    store: &dyn OutputStore,
    target: &str,
    name: &str,
) -> io::Result<(Box<dyn StagedObject>, ObjectWriter)> {
    store.stage(target, Some(name)).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::other("another sink or run is writing to it"),
        _ => error,
    })
}

/// Refuses a staged file that is not as it was committed.
pub fn check_length(store: &dyn OutputStore, staged: &str, committed: u64) -> io::Result<()> {
    let length = store.size(staged)?;
    if length == committed {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the staged batch {} has {length} bytes, but {committed} were committed; restore that file",
        store.display(staged)
    )))
}

/// Refuses a file that is no longer there to be committed.
pub fn check_is_staged(store: &dyn OutputStore, staged: &str) -> io::Result<()> {
    if store.exists(staged)? {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the staged batch {} was removed before it was committed; leave hidden files where they are",
        store.display(staged)
    )))
}

/// The txid for which `name_of` gives this name.
pub fn txid_in(name: &str, name_of: impl Fn(u64) -> String) -> Option<u64> {
    name.split('.').filter_map(|part| part.parse().ok()).find(|&txid| name_of(txid) == name)
}

/// Names the sink in any error.
pub fn in_sink<T>(name: &str, action: impl FnOnce() -> io::Result<T>) -> Result<T, IoError> {
    action().map_err(|error| write_error(name, error))
}

/// A moment between two durable steps. Unit tests stop here with an error, as they cannot kill their process.
pub fn crash_point(name: &str) -> io::Result<()> {
    crash::point(name);
    #[cfg(test)]
    super::tests::recovery::stop_if_due()?;
    Ok(())
}
