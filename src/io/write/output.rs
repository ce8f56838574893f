//! What a sink's path names, and so how it is written: in place, or beside it and then renamed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::staging::StagedFile;
use crate::plan::endpoint::STANDARD_STREAM;

pub type Output = BufWriter<Box<dyn Write + Send>>;

const BUFFER_BYTES: usize = 64 << 10;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub enum Target {
    Stdout,
    /// A device, a FIFO or an open descriptor, which a rename would destroy or miss.
    InPlace(PathBuf),
    Staged(StagedFile),
}

impl Target {
    /// Follows symbolic links, also to a file that is not there yet, so that the file is replaced and the link stays.
    pub fn of(path: &Path) -> io::Result<Target> {
        if path.as_os_str() == STANDARD_STREAM {
            return Ok(Target::Stdout);
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            if is_descriptor(&path) {
                return Ok(if path.ends_with("1") { Target::Stdout } else { Target::InPlace(path) });
            }
            match fs::symlink_metadata(&path).map(|metadata| metadata.file_type()) {
                Ok(kind) if kind.is_symlink() => path = path.with_file_name(fs::read_link(&path)?),
                Ok(kind) if kind.is_dir() => {
                    return Err(io::Error::other("it is a directory; end the path with `/` to write files into it"));
                }
                Ok(kind) if !kind.is_file() => return Ok(Target::InPlace(path)),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return StagedFile::create(&path).map(Target::Staged),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    /// Called once.
    pub fn open(&mut self) -> io::Result<Output> {
        let out: Box<dyn Write + Send> = match self {
            Target::Stdout => Box::new(io::stdout()),
            // Appending keeps what is in a file that the shell opened with `>>`.
            Target::InPlace(path) => Box::new(File::options().append(true).open(path)?),
            Target::Staged(staged) => Box::new(staged.take_file()?),
        };
        Ok(BufWriter::with_capacity(BUFFER_BYTES, out))
    }

    pub fn publish(&self) -> io::Result<()> {
        if let Target::Staged(staged) = self { staged.publish() } else { Ok(()) }
    }
}

/// Whether the path is `/dev/fd/N` by any name. `/dev/stdout` and `/dev/stderr` are links to those.
fn is_descriptor(path: &Path) -> bool {
    let directory = path.parent().and_then(|parent| parent.canonicalize().ok());
    directory.is_some() && directory == Path::new("/dev/fd").canonicalize().ok()
}
