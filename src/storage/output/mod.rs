//! Writing objects so that no reader sees half of one.
//!
//! An [`OutputStore`] is one directory of objects. A new object is first **staged**, which is to write it under a
//! hidden name, and is then **published**, which gives it its real name in one step:
//!
//! ```text
//! locate("out/rows.csv")                   the store of "out/", and the name "rows.csv"
//! stage("rows.csv", None)                  out/.trq-Ab12Cd.tmp, which is removed if it is dropped
//! publish(".trq-Ab12Cd.tmp", "rows.csv")   out/rows.csv
//! ```
//!
//! Standard output, pipes and devices can hide nothing. They are [`OutputStream`]s, and are just written.
//!
//! Another kind of store implements the trait, gives it from `Storage::locate_output`, and passes the suite in `tests.rs`.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::Stream;
pub use super::local::output::{OutputStream, is_object_name, remove_staged_files};
use crate::plan::endpoint::{STANDARD_STREAM, is_remote};
use crate::support::IoError;

/// What messages call standard output.
pub const STDOUT_NAME: &str = "standard output";

/// What a path names.
pub enum OutputLocation {
    Stream(OutputStream),
    /// An object's directory and its name. Neither need exist yet.
    Object(Arc<dyn OutputStore>, String),
    /// The path ends in `/`.
    Directory(Arc<dyn OutputStore>),
}

/// Changes nothing yet.
pub fn locate(path: impl AsRef<Path>) -> io::Result<OutputLocation> {
    super::for_path(&path).locate_output(path.as_ref())
}

/// The one spelling of a sink's path that a checkpoint stores.
pub fn normalize(path: &str) -> String {
    if is_remote(path) { path.into() } else { super::local::output::normalize(path) }
}

/// One directory, or one prefix of an object store. A staged name has no `/`, and any other may lead into a folder.
pub trait OutputStore: Send + Sync {
    /// What messages call an object.
    fn display(&self, name: &str) -> String;

    /// A directory below this one, which need not exist.
    fn folder(&self, name: &str) -> Arc<dyn OutputStore>;

    fn remove_if_empty(&self) {}

    /// Makes the directory if it is missing. A durable one outlasts a power cut.
    fn create_directory(&self, is_durable: bool) -> io::Result<()>;

    /// Makes the directory if it is missing, only until the store is dropped. Publishing or `create_directory` keeps it.
    fn stage_directory(&self) -> io::Result<()>;

    /// Starts a hidden object, with the owner and permissions of `target` if that exists.
    ///
    /// With a `staged_name`, a later run can find it; the directory must exist, and a name that is taken gives
    /// `AlreadyExists`. Without, it is temporary: the store picks a name, and refuses a `target` that it may not replace.
    fn stage(&self, target: &str, staged_name: Option<&str>) -> io::Result<(Box<dyn StagedObject>, ObjectWriter)>;

    /// Makes a staged object appear under `name`, whole and in one step, in place of any other. The staged name is gone.
    fn publish(&self, staged_name: &str, name: &str) -> io::Result<()>;

    /// Whether `publish` was stopped with the object under both names, as it can be in a store that cannot rename.
    fn is_half_published(&self, _staged_name: &str, _name: &str) -> io::Result<bool> {
        Ok(false)
    }

    /// Makes durable which objects there are, though not their bytes.
    fn sync(&self) -> io::Result<()>;

    /// Staged objects and folders too, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    fn exists(&self, name: &str) -> io::Result<bool>;

    fn size(&self, name: &str) -> io::Result<u64>;

    fn read_from(&self, name: &str, offset: u64) -> io::Result<Stream>;

    fn delete(&self, name: &str) -> io::Result<()>;

    /// Only a file system can append.
    fn open_to_append(&self, _name: &str, _may_create: bool) -> io::Result<File> {
        let message = "this store cannot be appended to; end the path with `/` to write a file per batch";
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }
}

/// It has no buffer.
pub type ObjectWriter = Box<dyn Write + Send>;

/// It is deleted when it is dropped, unless it was published or kept.
pub trait StagedObject: Send {
    fn name(&self) -> &str;

    /// Makes the bytes that were written durable.
    fn sync(&self) -> io::Result<()>;

    /// Leaves the object in the store, to be published by its name.
    fn keep(self: Box<Self>);
}

/// Replaces a local file's content at once, or not at all. As for a sink, `-` is standard output.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<(), IoError> {
    let replace = || match locate(path)? {
        OutputLocation::Object(store, name) => {
            let (staged, mut out) = store.stage(&name, None)?;
            out.write_all(content)?;
            staged.sync()?;
            store.publish(staged.name(), &name)
        }
        OutputLocation::Stream(stream) => {
            let mut out = stream.open()?;
            out.write_all(content)?;
            out.flush()
        }
        OutputLocation::Directory(_) => Err(io::ErrorKind::IsADirectory.into()),
    };
    let name = if path == Path::new(STANDARD_STREAM) { STDOUT_NAME.into() } else { path.to_string_lossy() };
    replace().map_err(|error| write_error(&name, error))
}

/// A closed standard output has an error of its own, since it ends a run quietly.
pub fn write_error(name: &str, source: io::Error) -> IoError {
    if name == STDOUT_NAME && source.kind() == io::ErrorKind::BrokenPipe {
        return IoError::ClosedPipe;
    }
    IoError::System { action: "write", path: name.to_owned(), source }
}
