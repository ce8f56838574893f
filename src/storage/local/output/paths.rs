//! What a local path names: a stream, which is written in place, or a file or directory, which is staged.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{self, Component, Path, PathBuf};

use super::LocalStore;
use crate::plan::endpoint::STANDARD_STREAM;
use crate::storage::output::{ObjectWriter, OutputLocation};
use crate::support::screen;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub enum OutputStream {
    Stdout,
    /// Or a FIFO or an open descriptor, which a rename would destroy or miss.
    Device(PathBuf),
}

impl OutputStream {
    pub fn open(&self) -> io::Result<ObjectWriter> {
        Ok(match self {
            OutputStream::Stdout => screen::shared(io::stdout()),
            // Appending keeps what is in a file that the shell opened with `>>`.
            OutputStream::Device(path) => screen::shared(File::options().append(true).open(path)?),
        })
    }

    /// Whether nobody can see what is written.
    pub fn is_null_device(&self) -> bool {
        matches!(self, OutputStream::Device(path) if path == Path::new("/dev/null"))
    }
}

/// Follows symbolic links, also to a file that is not there yet, so that the file is replaced and the link stays.
pub fn locate(path: &Path) -> io::Result<OutputLocation> {
    if path.as_os_str() == STANDARD_STREAM {
        return Ok(OutputLocation::Stream(OutputStream::Stdout));
    }
    if path.to_string_lossy().ends_with(path::is_separator) {
        return Ok(OutputLocation::Directory(LocalStore::open(&path::absolute(path)?, None)));
    }
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        if is_descriptor(&path) {
            let stream = if path.ends_with("1") { OutputStream::Stdout } else { OutputStream::Device(path) };
            return Ok(OutputLocation::Stream(stream));
        }
        match fs::symlink_metadata(&path).map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_symlink() => path = path.with_file_name(fs::read_link(&path)?),
            Ok(kind) if kind.is_dir() => {
                return Err(io::Error::other("it is a directory; end the path with `/` to write files into it"));
            }
            Ok(kind) if !kind.is_file() => return Ok(OutputLocation::Stream(OutputStream::Device(path))),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {
                let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
                    return Err(ErrorKind::IsADirectory.into());
                };
                return Ok(OutputLocation::Object(LocalStore::open(directory, Some(name)), name.display().to_string()));
            }
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Whether the path is `/dev/fd/N` by any name. `/dev/stdout` and `/dev/stderr` are links to those.
fn is_descriptor(path: &Path) -> bool {
    let directory = path.parent().and_then(|parent| parent.canonicalize().ok());
    directory.is_some() && directory == Path::new("/dev/fd").canonicalize().ok()
}

/// The path without `./` or doubled separators. A relative path stays relative, and a directory's ends in `/`.
pub fn normalize(path: &str) -> String {
    let parts: PathBuf = Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
    let parts = if parts.as_os_str().is_empty() { Path::new(".") } else { &parts };
    format!("{}{}", parts.display(), if path.ends_with(path::is_separator) { "/" } else { "" })
}

/// Whether the name stays within a store's directory.
pub fn is_object_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}
