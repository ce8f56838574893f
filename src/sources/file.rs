//! One file of a source, or a pipe: its bytes, decompressed and turned into UTF-8 if need be.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;

use super::encoding::{self, Basis, Charset};
use super::pipe::Pipe;
use crate::plan::endpoint::ReadOptions;
use crate::support::IoError;

pub type Stream = Box<dyn Read + Send>;

#[derive(Clone)]
pub struct SourceFile {
    /// What messages call it.
    pub name: String,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// Its size on disk when it was found, or 0 for a pipe.
    pub size: u64,
    access: Access,
    /// Set for text. In a pipe it is known only once a byte other than ASCII has come.
    charset: Option<Arc<OnceLock<Charset>>>,
    /// If set, the first `size` bytes are read through this, whatever becomes of the path.
    pub handle: Option<Arc<File>>,
    /// If set, the content ends here, because what follows is still being written.
    pub cut_at: Option<u64>,
}

#[derive(Clone)]
enum Access {
    /// Any part can be read at any time.
    Random,
    /// From its start only: it is compressed or not UTF-8, or does not know its size, like the files in `/proc`.
    Sequential,
    Once(Arc<Mutex<Pipe>>),
}

/// The start of a file, after decompression.
pub struct Sample {
    pub bytes: Vec<u8>,
    /// Whether the file is known to end here. If not, the last record may be cut short.
    pub is_whole: bool,
}

impl SourceFile {
    pub fn new(path: PathBuf) -> Result<SourceFile, IoError> {
        let name = path.display().to_string();
        let failed = |error| IoError::reading(&name, error);
        let metadata = fs::metadata(&path).map_err(failed)?;
        let (size, access) = if metadata.is_file() {
            let magic = File::open(&path).and_then(|mut file| read_magic(&mut file)).map_err(failed)?;
            let is_plain = Compression::of(&magic).is_none() && metadata.len() > 0;
            (metadata.len(), if is_plain { Access::Random } else { Access::Sequential })
        } else {
            let path = path.clone();
            (0, Access::Once(Arc::new(Mutex::new(Pipe::new(move || decompress(File::open(path)?))))))
        };
        Ok(SourceFile { name, path: Some(path), size, access, charset: None, handle: None, cut_at: None })
    }

    /// The first `size` bytes of a regular file that may grow or be renamed while it is read.
    pub fn held_open(path: PathBuf, handle: Arc<File>, size: u64) -> Result<SourceFile, IoError> {
        let name = path.display().to_string();
        let magic = read_magic(&mut Span::new(&handle, 0, size)).map_err(|error| IoError::reading(&name, error))?;
        let access = if Compression::of(&magic).is_none() { Access::Random } else { Access::Sequential };
        Ok(SourceFile { name, path: Some(path), size, access, charset: None, handle: Some(handle), cut_at: None })
    }

    /// For text that comes from no file. It has only a name, and cannot be opened.
    pub fn named(name: String) -> SourceFile {
        SourceFile { name, path: None, size: 0, access: Access::Sequential, charset: None, handle: None, cut_at: None }
    }

    pub fn standard_input() -> SourceFile {
        // Shared, so that a second source that reads it is refused and does not get half of it.
        static PIPE: LazyLock<Arc<Mutex<Pipe>>> =
            LazyLock::new(|| Arc::new(Mutex::new(Pipe::new(|| decompress(io::stdin())))));
        let access = Access::Once(PIPE.clone());
        SourceFile { name: "<stdin>".into(), path: None, size: 0, access, charset: None, handle: None, cut_at: None }
    }

    /// The same file, giving UTF-8 whatever its encoding. Offsets then count the bytes of that.
    pub fn as_text(self: &Arc<Self>, options: &ReadOptions, sample_bytes: usize) -> Arc<SourceFile> {
        if self.charset.is_some() {
            return self.clone();
        }
        let given = options.encoding.map(Charset::given);
        if let Access::Once(pipe) = &self.access {
            return Arc::new(SourceFile { charset: Some(pipe.lock().decode(given)), ..SourceFile::clone(self) });
        }
        let limit = if options.samples_all { u64::MAX } else { sample_bytes as u64 };
        // A file that cannot be read is reported when its rows are wanted.
        let charset = given.unwrap_or_else(|| self.open().map_or(Charset::PLAIN, |raw| Charset::of_stream(raw, limit)));
        // With `rejects:`, a file that is held open is tracked, and every row that does not fit is rejected.
        let is_binding = charset.basis == Basis::Assumed && options.has_rejects && self.handle.is_some();
        let charset = if is_binding { Charset::PLAIN } else { charset };
        let access = if charset.is_utf8() { self.access.clone() } else { Access::Sequential };
        Arc::new(SourceFile { access, charset: Some(Arc::new(charset.into())), ..SourceFile::clone(self) })
    }

    pub fn charset(&self) -> Charset {
        self.charset.as_ref().and_then(|charset| charset.get().copied()).unwrap_or(Charset::PLAIN)
    }

    /// The path, if this is a regular file whose bytes are given as they are, of which any part can be read.
    pub fn plain_path(&self) -> Option<&Path> {
        self.path.as_deref().filter(|_| matches!(self.access, Access::Random))
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self.access, Access::Once(_))
    }

    /// Up to `limit` bytes from the start. [`SourceFile::open`] gives them again, also from a pipe.
    ///
    /// A slow pipe may give fewer, once it has had its time and `is_enough` accepts what has come.
    pub fn sample(&self, limit: usize, is_enough: impl Fn(&[u8]) -> bool) -> Result<Sample, IoError> {
        if let Access::Once(pipe) = &self.access {
            return pipe.lock().sample(limit, is_enough).map_err(|error| self.failed(error));
        }
        let mut bytes = Vec::with_capacity(limit.min(self.size as usize));
        self.open()?.take(limit as u64).read_to_end(&mut bytes).map_err(|error| self.failed(error))?;
        Ok(Sample { is_whole: bytes.len() < limit, bytes })
    }

    /// All of the decompressed bytes. A pipe can be opened only once.
    pub fn open(&self) -> Result<Stream, IoError> {
        let stream = match (&self.access, &self.handle, &self.path) {
            (Access::Once(pipe), ..) => pipe.lock().take_stream(),
            (_, Some(handle), _) => decompress(Span::new(handle, 0, self.size)),
            // Those of the kernel have no size.
            (_, _, Some(path)) if self.size == 0 => File::open(path).and_then(decompress),
            // What is appended meanwhile is left out, so that every process finds the same end.
            (_, _, Some(path)) => File::open(path).and_then(|file| decompress(file.take(self.size))),
            (_, _, None) => unreachable!("only a pipe has no path"),
        };
        let stream = stream.map_err(|error| self.failed(error))?;
        let stream = if self.is_pipe() {
            stream
        } else {
            encoding::decode_so_far(stream, self.charset(), self.handle.is_some())
        };
        Ok(if let Some(len) = self.cut_at { Box::new(stream.take(len)) } else { stream })
    }

    /// As [`SourceFile::open`], but from an offset. That costs nothing only in a plain file that is held open.
    pub fn open_at(&self, offset: u64) -> Result<Stream, IoError> {
        if let (Some(handle), Some(_)) = (&self.handle, self.plain_path()) {
            return Ok(Box::new(Span::new(handle, offset, self.size)));
        }
        let mut stream = self.open()?;
        io::copy(&mut stream.by_ref().take(offset), &mut io::sink()).map_err(|error| self.failed(error))?;
        Ok(stream)
    }

    /// The size after decompression: exact for a plain file, a guess for a compressed one, unknown for a pipe.
    pub fn estimated_bytes(&self) -> Option<u64> {
        const USUAL_COMPRESSION_RATIO: u64 = 4;
        match self.access {
            Access::Random => Some(self.size),
            Access::Sequential => Some(self.size.saturating_mul(USUAL_COMPRESSION_RATIO)),
            Access::Once(_) => None,
        }
    }

    /// Names this file in an error from reading it. One that is not the system's comes from a decompressor.
    pub fn failed(&self, error: io::Error) -> IoError {
        if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::ResourceBusy {
            return IoError::reading(&self.name, error);
        }
        self.bad_file(format!("the compressed data is damaged or ends early ({error})"))
    }

    pub fn bad_file(&self, message: impl Into<String>) -> IoError {
        IoError::BadFile { path: self.name.clone(), message: message.into() }
    }
}

/// Where a test may change the files, as another process could.
#[inline]
pub fn before_system_call() {
    #[cfg(test)]
    super::tracked::tests::interfere();
}

/// A part of a file. Any number of these can share a handle.
struct Span {
    handle: Arc<File>,
    at: u64,
    end: u64,
}

impl Span {
    fn new(handle: &Arc<File>, at: u64, end: u64) -> Span {
        Span { handle: handle.clone(), at, end }
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.end.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        before_system_call();
        let count = self.handle.read_at(&mut buffer[..len], self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

/// The last is a skippable frame, which `pzstd` writes first.
const MAGIC_NUMBERS: [(&[u8], Compression); 3] = [
    (b"\x1f\x8b", Compression::Gzip),
    (b"\x28\xb5\x2f\xfd", Compression::Zstd),
    (b"\x50\x2a\x4d\x18", Compression::Zstd),
];

impl Compression {
    fn of(start: &[u8]) -> Option<Compression> {
        MAGIC_NUMBERS.iter().find(|(magic, _)| start.starts_with(magic)).map(|&(_, compression)| compression)
    }
}

/// Reads no more than it takes to tell, since a pipe may have no more yet.
fn read_magic(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while MAGIC_NUMBERS.iter().any(|(magic, _)| magic.len() > start.len() && magic.starts_with(&start)) {
        if input.take(1).read_to_end(&mut start)? == 0 {
            break;
        }
    }
    Ok(start)
}

fn decompress(mut input: impl Read + Send + 'static) -> io::Result<Stream> {
    let magic = read_magic(&mut input)?;
    let compression = Compression::of(&magic);
    let input = Cursor::new(magic).chain(input);
    Ok(match compression {
        None => Box::new(input),
        Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(input)),
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::new(input)?;
            // The default refuses what `zstd --long` writes.
            decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
            Box::new(decoder)
        }
    })
}
