//! Where rows leave the engine: files, directories, standard output and Kafka.
//!
//! A sink never shows rows that might be taken back. It **stages** them out of sight, and **publishes** them when they
//! are committed. The [`CommitMode`] says when that is:
//!
//! ```text
//! at the end:  write batch 1, write batch 2, …, finish, publish
//! each batch:  write batch 1, stage(1) → record, commit the record, publish(record), write batch 2, …
//! ```
//!
//! The executor sees only the [`SinkWriter`]. A run that commits each batch also drives the [`Publisher`], and stores its
//! record, so that after a crash the next run can finish publishing. A run that commits once needs no record.
//!
//! A file sink joins an encoder from `formats` to a store from `storage`, and knows the inside of neither. Streams, such
//! as standard output, cannot stage, and so show each batch as it ends.

mod directory;
mod encoding;
mod file;
mod folders;
mod identity;
mod kafka;
mod printed;
mod record;
mod staging;
mod stream;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use self::encoding::SinkEncoding;
use self::folders::{FolderSink, Layout};
pub use self::folders::{StagedFile, roll_former_sink};
pub use self::identity::SinkIdentity;
pub use self::printed::{HAS_HEADER, PRINTED, Printed};
use self::staging::StagingSink;
use self::stream::StreamSink;
use crate::data::{Field, Rows};
use crate::formats::write::EncodedRows;
use crate::plan::endpoint::{FileSink, Sink};
use crate::storage::output::{self, OutputLocation, OutputStream, STDOUT_NAME, write_error};
use crate::support::IoError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StdoutFormat {
    Table,
    Csv,
    Tsv,
    Jsonl,
    Arrow,
}

/// When a run's rows are published.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum CommitMode {
    /// All at once, in place of an earlier run's, if the run succeeds.
    AtEnd,
    /// Batch by batch, in place of an earlier run's. The next run starts over, so nothing is synced.
    EachBatch,
    /// Batch by batch and durably, after those of the checkpoint's earlier runs.
    Checkpointed,
}

pub struct OpenSink {
    pub writer: Box<dyn SinkWriter>,
    /// Unless the mode is `AtEnd`, every sink has one that does not print or discard.
    pub publisher: Option<Arc<dyn Publisher>>,
}

/// Refuses fields that the format cannot hold. A path that cannot be written is refused here or, if there is a
/// publisher, by [`Publisher::recover`], before which no file is changed.
pub fn open_sink(sink: &Sink, fields: &[Field], mode: CommitMode, stdout: StdoutFormat) -> Result<OpenSink, IoError> {
    match sink {
        Sink::Discard => Ok(OpenSink { writer: Box::new(Discard), publisher: None }),
        Sink::Stdout => {
            let encoding = SinkEncoding::for_stdout(stdout, fields).map_err(|error| write_error(STDOUT_NAME, error))?;
            Ok(StreamSink::open(STDOUT_NAME, encoding, OutputStream::Stdout))
        }
        Sink::Kafka(topic) => kafka::open(topic, fields, mode),
        Sink::File(file) => {
            let mut opened = open_path(file, fields, mode).map_err(|error| write_error(&file.path, error))?;
            if opened.publisher.is_none() && mode != CommitMode::AtEnd && !sink.prints() {
                opened.publisher = Some(Arc::new(NoopPublisher { name: output::normalize(&file.path) }));
            }
            Ok(opened)
        }
    }
}

/// Opens a directory to which each process writes files of its own. The leader publishes them all.
pub fn open_shared_sink(
    sink: &FileSink,
    fields: &[Field],
    mode: CommitMode,
    process: usize,
) -> Result<OpenSink, IoError> {
    let opened = output::locate(&sink.path).and_then(|location| match location {
        OutputLocation::Directory(store) => FolderSink::open(sink, fields, store, mode, process),
        OutputLocation::Object(..) | OutputLocation::Stream(_) => Err(io::ErrorKind::NotADirectory.into()),
    });
    opened.map_err(|error| write_error(&sink.path, error))
}

/// Refuses what [`open_sink`] would, as far as that shows without writing.
pub fn check_sink(sink: &Sink, fields: &[Field]) -> Result<(), IoError> {
    let Sink::File(file) = sink else { return open_sink(sink, fields, CommitMode::AtEnd, StdoutFormat::Csv).map(drop) };
    let checked = output::locate(&file.path).and_then(|_| {
        if file.uses_folders() {
            return Layout::new(file, fields).map(drop);
        }
        SinkEncoding::for_file(file, fields, sink.prints()).map(drop)
    });
    checked.map_err(|error| write_error(&file.path, error))
}

fn open_path(sink: &FileSink, fields: &[Field], mode: CommitMode) -> io::Result<OpenSink> {
    let location = output::locate(&sink.path)?;
    if let OutputLocation::Directory(store) = &location
        && sink.uses_folders()
    {
        return FolderSink::open(sink, fields, store.clone(), mode, 0);
    }
    let is_stdout = matches!(location, OutputLocation::Stream(OutputStream::Stdout));
    let encoding = SinkEncoding::for_file(sink, fields, is_stdout)?;
    match location {
        OutputLocation::Stream(stream) if is_stdout => Ok(StreamSink::open(STDOUT_NAME, encoding, stream)),
        OutputLocation::Stream(stream) => Ok(StreamSink::open(&sink.path, encoding, stream)),
        OutputLocation::Object(store, name) => StagingSink::open(sink, encoding, store, Some(name), mode),
        OutputLocation::Directory(store) => StagingSink::open(sink, encoding, store, None, mode),
    }
}

/// A writer that is dropped before [`SinkWriter::publish`] leaves the old files as they were, and nothing beside them.
pub trait SinkWriter: Send + Sync {
    /// Does the work that needs no order. Many threads call this at once.
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError>;

    /// Takes the encoded rows in their order, from one thread at a time.
    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError>;

    fn end_batch(&self, _txid: u64) -> Result<(), IoError> {
        Ok(())
    }

    /// For a shared sink in a follower: the files that it has staged of the batch that has just ended.
    fn take_files_for_leader(&self) -> Vec<StagedFile> {
        Vec::new()
    }

    /// For a shared sink in the leader: has those files published with its own.
    fn add_files_of_follower(&self, _txid: u64, _files: Vec<StagedFile>) -> Result<(), IoError> {
        Ok(())
    }

    /// Publishes the committed batches that it has gathered, if they are due or the run is ending. Says when to call it
    /// again at the latest.
    fn roll(&self, _is_ending: bool) -> Result<Option<Instant>, IoError> {
        Ok(None)
    }

    /// Writes all that is left. Every sink of a run is finished before any is published.
    fn finish(&self) -> Result<(), IoError> {
        Ok(())
    }

    /// Makes visible whatever waited for the end of the run.
    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }

    /// Whether this writer has opened standard output, a pipe or a device, where rows cannot be taken back.
    fn has_streamed(&self) -> bool {
        false
    }

    /// Has the writer discard its rows once standard output is closed, so that the run goes on for its other sinks.
    fn ignore_closed_pipe(&mut self) {}
}

/// What a sink is told of its checkpoint.
pub struct SinkCheckpoint {
    /// The same in every run, until the checkpoint is reset.
    pub id: String,
    /// What [`Publisher::carried`] gave, if the last batch may not have been published.
    pub carried: Vec<Vec<u8>>,
    /// Whether `--accept-change` was given.
    pub accepts_change: bool,
}

/// A sink's part in a commit. It is called from the committing thread, while the next batch is being written.
pub trait Publisher: Send + Sync {
    /// What the checkpoint calls the sink.
    fn name(&self) -> &str;

    /// Called once, under the checkpoint's lock and before any row is written, with the last committed record. Publishes
    /// that batch if need be, removes uncommitted ones, and refuses data that this checkpoint did not write.
    fn recover(&self, committed: Option<&str>, checkpoint: Option<SinkCheckpoint>) -> Result<(), IoError>;

    /// Refuses what `recover` would, and changes nothing. With `is_live` a run is writing, so only the format is compared.
    fn check(&self, _committed: Option<&str>, _checkpoint: &SinkCheckpoint, _is_live: bool) -> Result<(), IoError> {
        Ok(())
    }

    /// Syncs what the batch wrote, and gives its record: names and lengths, which are all that `recover` needs to know.
    /// `None` if the batch wrote nothing, and the record before still stands.
    fn stage(&self, txid: u64) -> Result<Option<String>, IoError>;

    /// The rows of the batch just staged, from a sink that has no place of its own to stage them. The checkpoint keeps them
    /// until they are published.
    fn carried(&self) -> Result<Vec<Vec<u8>>, IoError> {
        Ok(Vec::new())
    }

    /// Makes a committed record's rows visible, and syncs them. Doing so again changes nothing.
    fn publish(&self, record: &str) -> Result<(), IoError>;
}

struct Discard;

impl SinkWriter for Discard {
    fn encode(&self, _: Rows) -> Result<EncodedRows, IoError> {
        Ok(EncodedRows::EMPTY)
    }

    fn write(&self, _: u64, _: EncodedRows) -> Result<(), IoError> {
        Ok(())
    }
}

/// For a sink that the checkpoint lists, but that has no part in a commit.
struct NoopPublisher {
    name: String,
}

impl Publisher for NoopPublisher {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, _: Option<&str>, _: Option<SinkCheckpoint>) -> Result<(), IoError> {
        Ok(())
    }

    fn stage(&self, _: u64) -> Result<Option<String>, IoError> {
        Ok(None)
    }

    fn publish(&self, _: &str) -> Result<(), IoError> {
        Ok(())
    }
}
