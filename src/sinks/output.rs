//! What a sink's path names, and so how it is written: in place, or beside it and then renamed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::staging::StagedFile;
use crate::plan::endpoint::STANDARD_STREAM;
use crate::support::screen;

pub type Output = BufWriter<Box<dyn Write + Send>>;

const BUFFER_BYTES: usize = 64 << 10;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

static HAS_STREAMED: AtomicBool = AtomicBool::new(false);

/// Whether this process has begun to write where nothing can be taken back: to standard output, a pipe or a device.
// BORDER: runtime/resample.rs should ask `Writer::has_streamed`; then delete this and `HAS_STREAMED`.
pub fn has_streamed() -> bool {
    HAS_STREAMED.load(Relaxed)
}

pub enum Place {
    Stdout,
    /// Or a FIFO or an open descriptor, which a rename would destroy or miss.
    Device(PathBuf),
    /// The absolute path of a regular file, or of none yet.
    File(PathBuf),
}

impl Place {
    /// Follows symbolic links, also to a file that is not there yet, so that the file is replaced and the link stays.
    pub fn of(path: &Path) -> io::Result<Place> {
        if path.as_os_str() == STANDARD_STREAM {
            return Ok(Place::Stdout);
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            if is_descriptor(&path) {
                return Ok(if path.ends_with("1") { Place::Stdout } else { Place::Device(path) });
            }
            match fs::symlink_metadata(&path).map(|metadata| metadata.file_type()) {
                Ok(kind) if kind.is_symlink() => path = path.with_file_name(fs::read_link(&path)?),
                Ok(kind) if kind.is_dir() => {
                    return Err(io::Error::other("it is a directory; end the path with `/` to write files into it"));
                }
                Ok(kind) if !kind.is_file() => return Ok(Place::Device(path)),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return Ok(Place::File(path)),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

pub enum Target {
    Stdout,
    InPlace(PathBuf),
    Staged(StagedFile),
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Target> {
        Ok(match Place::of(path)? {
            Place::Stdout => Target::Stdout,
            Place::Device(path) => Target::InPlace(path),
            Place::File(path) => Target::Staged(StagedFile::create(&path)?),
        })
    }

    /// Whether someone may see the bytes as they are written.
    pub fn is_stream(&self) -> bool {
        match self {
            Target::Stdout => true,
            Target::InPlace(path) => path != Path::new("/dev/null"),
            Target::Staged(_) => false,
        }
    }

    /// Called once.
    pub fn open(&mut self) -> io::Result<Output> {
        HAS_STREAMED.fetch_or(self.is_stream(), Relaxed);
        let out: Box<dyn Write + Send> = match self {
            Target::Stdout => screen::shared(io::stdout()),
            // Appending keeps what is in a file that the shell opened with `>>`.
            Target::InPlace(path) => screen::shared(File::options().append(true).open(path)?),
            Target::Staged(staged) => Box::new(staged.take_file()?),
        };
        Ok(buffered(out))
    }

    pub fn publish(&self) -> io::Result<()> {
        if let Target::Staged(staged) = self { staged.publish() } else { Ok(()) }
    }
}

pub fn buffered(out: Box<dyn Write + Send>) -> Output {
    BufWriter::with_capacity(BUFFER_BYTES, out)
}

/// Whether the path is `/dev/fd/N` by any name. `/dev/stdout` and `/dev/stderr` are links to those.
fn is_descriptor(path: &Path) -> bool {
    let directory = path.parent().and_then(|parent| parent.canonicalize().ok());
    directory.is_some() && directory == Path::new("/dev/fd").canonicalize().ok()
}
