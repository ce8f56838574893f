//! The protocol that file and directory sinks share: stage, then publish.
//!
//! Rows go to hidden files beside the sink, each whole in itself: a CSV file has its header. A run that commits at its
//! end renames them all then. Otherwise a commit syncs the batch's file, stores a [`SinkRecord`] of it, and has the
//! [`PublishTarget`] rename it or append it. Either way, a committed file that is gone was published.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::encoding::SinkEncoding;
use super::record::{PublishAction, SinkRecord};
use super::txid_names::TxidNames;
use super::{CommitMode, OpenSink, Publisher, SinkWriter};
use crate::data::Rows;
use crate::formats::write::{EncodedRows, FormatWriter};
use crate::plan::endpoint::FileSink;
use crate::storage::output::{OutputStore, StagedObject, normalize, write_error};
use crate::support::{IoError, crash};

/// What differs between a file sink and a directory sink.
pub trait PublishTarget: Send + Sync {
    /// The file that this batch's rows end up in.
    fn name_for(&self, txid: u64) -> String;

    /// Removes what earlier runs published. A directory keeps the files of the txids that this run has replaced.
    fn clear(&self, is_replaced: &dyn Fn(u64) -> bool) -> io::Result<()>;

    /// Refuses anything but what was published up to `last`, and gets ready for more.
    fn resume(&self, last: Option<&SinkRecord>) -> io::Result<()>;

    /// Says how the batch will be published, or refuses it while it is not yet committed.
    fn plan(&self, txid: u64) -> io::Result<PublishAction>;

    /// Does nothing if it is done already.
    fn publish(&self, record: &SinkRecord) -> io::Result<()>;
}

/// The directory that holds a sink's staged and published files.
#[derive(Clone)]
pub struct StagingArea {
    pub store: Arc<dyn OutputStore>,
    pub mode: CommitMode,
    /// Not used by a run that commits at its end, whose files no later run looks for.
    pub staged_names: TxidNames,
}

impl StagingArea {
    pub fn is_durable(&self) -> bool {
        self.mode == CommitMode::Checkpointed
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.is_durable() { self.store.sync() } else { Ok(()) }
    }

    /// Refuses a staged file that is not as it was committed.
    pub fn check_length(&self, staged: &str, committed: u64) -> io::Result<()> {
        let length = self.store.size(staged)?;
        if length == committed {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the staged batch {} has {length} bytes, but {committed} were committed; restore that file",
            self.store.display(staged)
        )))
    }
}

pub struct StagingSink {
    /// What the writer's messages call the sink.
    path: String,
    /// What the checkpoint calls it. It is not made absolute, so that a checkpoint and its sinks can be moved together.
    name: String,
    encoding: SinkEncoding,
    area: StagingArea,
    target: Box<dyn PublishTarget>,
    /// Whether all batches go to one staged file.
    is_one_file: bool,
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
        area: StagingArea,
        target: Box<dyn PublishTarget>,
    ) -> io::Result<OpenSink> {
        let (path, name) = (sink.path.clone(), normalize(&sink.path));
        let is_one_file = area.mode == CommitMode::AtEnd && !sink.is_directory();
        let (current, finished) = Default::default();
        let sink = Arc::new(StagingSink { path, name, encoding, area, target, is_one_file, current, finished });
        if sink.area.mode != CommitMode::AtEnd {
            return Ok(OpenSink { writer: Box::new(sink.clone()), publisher: Some(sink) });
        }
        // Staging now refuses a bad path before any work is done, and leaves an output even if no row comes.
        if is_one_file {
            *sink.current.lock() = Some(sink.start_file(0)?);
        } else {
            sink.area.store.stage_directory()?;
        }
        Ok(OpenSink { writer: Box::new(sink), publisher: None })
    }

    fn start_file(&self, txid: u64) -> io::Result<CurrentFile> {
        let StagingArea { store, mode, staged_names } = &self.area;
        let target = self.target.name_for(txid);
        let (staged, out) = if *mode == CommitMode::AtEnd {
            store.stage(&target, None)?
        } else {
            // A consumer may have taken the whole directory.
            store.create_directory(self.area.is_durable())?;
            store.stage(&target, Some(&staged_names.name_of(txid))).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => io::Error::other("another sink or run is writing to it"),
                _ => error,
            })?
        };
        Ok(CurrentFile { txid, writer: self.encoding.start(out)?, staged })
    }
}

impl SinkWriter for Arc<StagingSink> {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        in_sink(&self.path, || self.encoding.encode(rows))
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        if encoded.is_empty() {
            return Ok(());
        }
        in_sink(&self.path, || match &mut *self.current.lock() {
            Some(current) => current.writer.write(encoded),
            unstarted => unstarted.insert(self.start_file(txid)?).writer.write(encoded),
        })
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        if self.is_one_file { Ok(()) } else { self.finish() }
    }

    fn finish(&self) -> Result<(), IoError> {
        if let Some(CurrentFile { txid, writer, staged }) = self.current.lock().take() {
            in_sink(&self.path, || writer.finish())?;
            self.finished.lock().insert(txid, staged);
        }
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        if self.area.mode != CommitMode::AtEnd {
            return Ok(());
        }
        let finished = self.finished.lock();
        in_sink(&self.path, || {
            for (&txid, staged) in finished.iter() {
                self.area.store.publish(staged.name(), &self.target.name_for(txid))?;
            }
            if !self.is_one_file {
                // This keeps a new directory even if nothing was published in it.
                self.area.store.create_directory(false)?;
                self.target.clear(&|txid| finished.contains_key(&txid))?;
            }
            Ok(())
        })
    }
}

impl Publisher for StagingSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>) -> Result<(), IoError> {
        let StagingArea { store, mode, staged_names } = &self.area;
        in_sink(&self.name, || {
            let last = committed.map(SinkRecord::parse).transpose()?;
            store.create_directory(self.area.is_durable())?;
            if let Some(last) = &last {
                self.target.publish(last)?;
            } else if *mode != CommitMode::Checkpointed {
                self.target.clear(&|_| false)?;
            }
            // Before any removal: if the sink is another checkpoint's, so are the staged files.
            self.target.resume(last.as_ref())?;
            for txid in staged_names.find_in(&**store)? {
                store.delete(&staged_names.name_of(txid))?;
                crash_point("sink: removed an uncommitted batch")?;
            }
            Ok(())
        })
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        let Some(staged) = self.finished.lock().remove(&txid) else { return Ok(None) };
        let (store, name) = (&self.area.store, staged.name().to_owned());
        in_sink(&self.name, || {
            if !store.exists(&name)? {
                return Err(io::Error::other(format!(
                    "the staged batch {} was removed before it was committed; leave hidden files where they are",
                    store.display(&name)
                )));
            }
            if self.area.is_durable() {
                staged.sync()?;
            }
            crash_point("sink: synced a staged file")?;
            self.area.sync()?;
            let record = SinkRecord { txid, action: self.target.plan(txid)?, length: store.size(&name)?, staged: name };
            // From now on the batch may be committed, and only recovery can tell whether it was.
            staged.keep()?;
            crash_point("sink: staged a batch")?;
            Ok(Some(record.to_json()))
        })
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        in_sink(&self.name, || self.target.publish(&SinkRecord::parse(record)?))
    }
}

/// Names the sink in any error.
fn in_sink<T>(name: &str, action: impl FnOnce() -> io::Result<T>) -> Result<T, IoError> {
    action().map_err(|error| write_error(name, error))
}

/// A moment between two durable steps. Unit tests stop here with an error, as they cannot kill their process.
pub fn crash_point(name: &str) -> io::Result<()> {
    crash::point(name);
    #[cfg(test)]
    super::tests::recovery::stop_if_due()?;
    Ok(())
}
