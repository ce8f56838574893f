//! File sinks whose batches become visible as they commit, each exactly once.
//!
//! `batches` writes every batch to a hidden file of its own, beside the sink. A commit syncs that file, stores a
//! `record` of it in the checkpoint, and then publishes it: `directory` renames it, and `file` appends it and removes
//! it. Either way, a staged file that is gone was published. `folder` has the steps that must reach the disk in order.

mod batches;
mod directory;
mod file;
mod folder;
mod record;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use self::batches::{Batches, StagedBatch};
use self::directory::Directory;
use self::file::AppendedFile;
use self::folder::Folder;
use self::record::Record;
use super::output::Place;
use super::{Publisher, Sink, StdoutFormat, Writer, failure, format_of_file, open};
use crate::data::Field;
use crate::plan::endpoint::FileSink;
use crate::support::IoError;

pub type LiveSink = (Box<dyn Writer>, Arc<dyn Publisher>);

/// A file sink of a run that has a checkpoint or a followed source. Without a checkpoint, what an earlier run wrote is
/// replaced. No file is changed before [`Publisher::recover`].
///
/// Devices and FIFOs are just written. So is a Parquet or Arrow file without a checkpoint, which cannot be read until
/// it is finished. Only those need the writer's `finish` and `publish`.
pub fn open_live(sink: &FileSink, fields: &[Field], has_checkpoint: bool) -> Result<LiveSink, IoError> {
    let name = name_of(sink);
    Ok(match open_staged(sink, fields, has_checkpoint).map_err(|error| failure(&sink.path, error))? {
        Some((batches, destination)) => {
            let batches = Arc::new(batches);
            (Box::new(batches.clone()), Arc::new(Staged { name, batches, destination, has_checkpoint }))
        }
        None => (open(&Sink::File(sink.clone()), fields, StdoutFormat::Csv)?, Arc::new(Unstaged { name })),
    })
}

fn open_staged(
    sink: &FileSink,
    fields: &[Field],
    has_checkpoint: bool,
) -> io::Result<Option<(Batches, Box<dyn Destination>)>> {
    let format = format_of_file(sink, fields, false)?;
    if is_directory(sink) {
        let directory = Directory::new(Folder::new(std::path::absolute(&sink.path)?, has_checkpoint), sink.format);
        return Ok(Some((directory.batches(&sink.path, format), Box::new(directory))));
    }
    let Place::File(path) = Place::of(Path::new(&sink.path))? else { return Ok(None) };
    match format.appendable_header() {
        Some(header) => {
            let file = AppendedFile::new(path, sink, header.to_vec(), has_checkpoint)?;
            Ok(Some((file.batches(&sink.path, format), Box::new(file))))
        }
        None if has_checkpoint => {
            Err(io::Error::other("this format cannot be appended to; end the path with `/` to write a file per batch"))
        }
        None => Ok(None),
    }
}

fn is_directory(sink: &FileSink) -> bool {
    sink.path.ends_with(std::path::is_separator)
}

/// Not made absolute, so that a checkpoint and its sinks can be moved together.
fn name_of(sink: &FileSink) -> String {
    let path: PathBuf = Path::new(&sink.path).components().filter(|part| *part != Component::CurDir).collect();
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { &path };
    format!("{}{}", path.display(), if is_directory(sink) { "/" } else { "" })
}

/// Where staged batches end up.
trait Destination: Send + Sync {
    /// Removes what an earlier run published.
    fn clear(&self) -> io::Result<()>;

    /// Refuses anything but what was published up to `last`, and gets ready for more.
    fn resume(&self, last: Option<&Record>) -> io::Result<()>;

    /// Refuses a batch that could not be published, while it is not yet committed.
    fn plan(&self, batch: &StagedBatch) -> io::Result<Record>;

    /// Does nothing if it is done already.
    fn publish(&self, record: &Record) -> io::Result<()>;
}

struct Staged {
    name: String,
    batches: Arc<Batches>,
    destination: Box<dyn Destination>,
    has_checkpoint: bool,
}

impl Staged {
    fn attempt<T>(&self, act: impl FnOnce() -> io::Result<T>) -> Result<T, IoError> {
        act().map_err(|error| failure(&self.name, error))
    }
}

impl Publisher for Staged {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>) -> Result<(), IoError> {
        self.attempt(|| {
            let last = committed.map(Record::parse).transpose()?;
            self.batches.folder().create()?;
            if let Some(last) = &last {
                self.destination.publish(last)?;
            } else if !self.has_checkpoint {
                self.destination.clear()?;
            }
            // Before any removal: if the sink is another checkpoint's, so are the staged files.
            self.destination.resume(last.as_ref())?;
            self.batches.remove_leftovers()
        })
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        self.attempt(|| {
            let Some(batch) = self.batches.sync(txid)? else { return Ok(None) };
            let record = self.destination.plan(&batch)?;
            batch.keep()?;
            Ok(Some(record.to_json()))
        })
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        self.attempt(|| self.destination.publish(&Record::parse(record)?))
    }
}

/// A sink that has no part in a commit.
struct Unstaged {
    name: String,
}

impl Publisher for Unstaged {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, _: Option<&str>) -> Result<(), IoError> {
        Ok(())
    }

    fn stage(&self, _: u64) -> Result<Option<String>, IoError> {
        Ok(None)
    }

    fn publish(&self, _: &str) -> Result<(), IoError> {
        Ok(())
    }
}
