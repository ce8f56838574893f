//! One file of a source, or a pipe: its bytes, decompressed and turned into UTF-8 if need be.
//!
//! An [`InputFile`] only describes the file, and is opened anew for each read. Its `Access` decides how a format may read
//! it: a plain UTF-8 file in ranges by many threads, any other file from its start, and a pipe just once.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use encoding_rs::Encoding;
use parking_lot::Mutex;

use super::compression::{ZipArchive, decompress, is_compressed};
use super::encoding::{self, Basis, Charset};
use super::hole::{after_hole, read_hole};
use super::pipe::Pipe;
use super::snapshot::{GuardedFile, Snapshot};
use super::{Kind, Object, Stream, for_path};
use crate::plan::endpoint::{ReadOptions, S3_SCHEME, STANDARD_STREAM};
use crate::support::IoError;
use crate::support::http::ServerError;

#[derive(Clone)]
pub struct InputFile {
    /// What messages call the file.
    pub name: String,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// Its stored size when it was found, less any hole, or 0 for a pipe.
    pub size: u64,
    access: Access,
    /// Set for text. A pipe's charset is known only once a byte other than ASCII has come.
    charset: Option<Arc<OnceLock<Charset>>>,
    /// If set, the first `size` bytes are read through this open file, whatever becomes of the path.
    pub handle: Option<Arc<dyn Object>>,
    /// If set, the content ends here, because what follows is still being written.
    pub cut_at: Option<u64>,
    /// The end of the rows that earlier runs have read. A sample of all of the file skips from its first part to here.
    pub unread_from: u64,
    /// Set if the file is opened by its path, and has a size.
    guard: Option<Arc<GuardedFile>>,
    /// The NULs before its text: among the stored bytes, or else in what they decompress to.
    stored_hole: u64,
    decompressed_hole: u64,
}

#[derive(Clone)]
enum Access {
    /// Any part can be read at any time.
    Seekable,
    /// From its start only: it is compressed or not UTF-8, or does not know its size, like the files in `/proc`.
    Sequential,
    Pipe(Arc<Mutex<Pipe>>),
}

/// The start of a file, after decompression.
pub struct Sample {
    pub bytes: Vec<u8>,
    /// Whether the file is known to end here. If not, the last record may be cut short.
    pub is_whole: bool,
}

/// Whether this process has opened a pipe, and so may have taken rows that nobody can read again.
pub static HAS_OPENED_PIPE: Mutex<bool> = Mutex::new(false);

/// Whether a path is standard input, a named pipe or a device, which can be read only once.
pub fn is_pipe(path: &str) -> bool {
    path == STANDARD_STREAM || !path.starts_with(S3_SCHEME) && for_path(path).kind(Path::new(path)) == Some(Kind::Pipe)
}

impl InputFile {
    /// The path `-` is standard input.
    pub fn new(path: PathBuf) -> Result<InputFile, IoError> {
        if path.as_os_str() == STANDARD_STREAM {
            *HAS_OPENED_PIPE.lock() = true;
            // Sharing the one standard input means that a second reader is refused, and does not get half of it.
            static STDIN: LazyLock<Arc<Mutex<Pipe>>> =
                LazyLock::new(|| Arc::new(Mutex::new(Pipe::new(|| decompress(io::stdin())))));
            return Ok(InputFile { access: Access::Pipe(STDIN.clone()), ..InputFile::named("<stdin>".into()) });
        }
        let storage = for_path(&path);
        let failed = |error| IoError::reading(path.display(), error);
        let metadata = storage.listed_metadata(&path).map_err(failed)?;
        if metadata.kind != Kind::File {
            *HAS_OPENED_PIPE.lock() = true;
            let pipe_path = path.clone();
            let pipe = Pipe::new(move || decompress(storage.open_stream(&pipe_path)?));
            return Ok(InputFile::at(path, 0, Access::Pipe(Arc::new(Mutex::new(pipe)))));
        }
        if metadata.stat.size == 0 {
            storage.open_stream(&path).map_err(failed)?;
            return Ok(InputFile::at(path, 0, Access::Sequential));
        }
        let object = storage.open(&path).map_err(failed)?;
        let snapshot = Snapshot::of(&*object).map_err(failed)?;
        let guard = Some(GuardedFile::new(path.clone(), snapshot, &object));
        Ok(InputFile { handle: None, guard, ..InputFile::held_open(path, object, snapshot.stat.size)? })
    }

    /// The first `size` bytes of a regular file that may grow or be renamed while it is read.
    pub fn held_open(path: PathBuf, handle: Arc<dyn Object>, size: u64) -> Result<InputFile, IoError> {
        let bytes = RangeStream { object: handle.clone(), at: 0, end: size };
        let mut file = InputFile { handle: Some(handle), ..InputFile::at(path, size, Access::Seekable) };
        if is_compressed(bytes).map_err(|error| file.failed(error))? {
            file.access = Access::Sequential;
        }
        Ok(file)
    }

    /// For rows that come from no file. It has only a name, and cannot be opened.
    pub fn named(name: String) -> InputFile {
        InputFile {
            name,
            path: None,
            size: 0,
            access: Access::Sequential,
            charset: None,
            handle: None,
            cut_at: None,
            unread_from: 0,
            guard: None,
            stored_hole: 0,
            decompressed_hole: 0,
        }
    }

    fn at(path: PathBuf, size: u64, access: Access) -> InputFile {
        let name = path.display().to_string();
        InputFile { path: Some(path), size, access, ..InputFile::named(name) }
    }

    /// The same file, giving UTF-8 whatever its encoding, which is decided here. Offsets then count the bytes of the UTF-8,
    /// from the end of any hole.
    pub fn as_text(self: &Arc<Self>, options: &ReadOptions, sample_bytes: usize) -> Arc<InputFile> {
        if self.charset.is_some() {
            return self.clone();
        }
        let given = options.encoding.map(Charset::given);
        if let Access::Pipe(pipe) = &self.access {
            return Arc::new(InputFile { charset: Some(pipe.lock().decode(given)), ..InputFile::clone(self) });
        }
        let file = self.without_hole(options.encoding);
        file.decoded(given.unwrap_or_else(|| file.detect_charset(options, sample_bytes)))
    }

    /// The same regular file, giving UTF-8 from an encoding that is known.
    pub fn decoded(&self, charset: Charset) -> Arc<InputFile> {
        let access = if charset.is_utf8() { self.access.clone() } else { Access::Sequential };
        Arc::new(InputFile { access, charset: Some(Arc::new(charset.into())), ..self.clone() })
    }

    /// The same regular file, not yet decoded, without the NULs at its start.
    pub fn without_hole(&self, encoding: Option<&'static Encoding>) -> InputFile {
        // A file that cannot be read is reported when its rows are wanted.
        let hole = self.measure_hole(encoding).unwrap_or(0);
        if !self.is_seekable() {
            return InputFile { decompressed_hole: hole, ..self.clone() };
        }
        let handle = self.handle.clone().map(|handle| after_hole(handle, hole));
        InputFile { size: self.size - hole, stored_hole: hole, handle, ..self.clone() }
    }

    fn measure_hole(&self, encoding: Option<&'static Encoding>) -> io::Result<u64> {
        if !self.is_seekable() {
            return Ok(read_hole(&mut decompress(self.stored_bytes()?)?, encoding)?.0);
        }
        let object = self.object()?;
        // The last two are read all the same, as a character may start with one of them.
        let skipped = object.unallocated_start().min(self.size).saturating_sub(2) / 2 * 2;
        Ok(skipped + read_hole(&mut RangeStream { object, at: skipped, end: self.size }, encoding)?.0)
    }

    /// How many NULs are left out before its text.
    pub fn hole(&self) -> u64 {
        self.stored_hole + self.decompressed_hole
    }

    /// Its size with any hole.
    pub fn stored_size(&self) -> u64 {
        self.stored_hole + self.size
    }

    fn detect_charset(&self, options: &ReadOptions, sample_bytes: usize) -> Charset {
        // A file that cannot be read is reported when its rows are wanted.
        let Ok(bytes) = self.open() else { return Charset::UTF_8 };
        let charset = Charset::of_stream(bytes, if options.samples_all { u64::MAX } else { sample_bytes as u64 });
        // A file that is held open is tracked. With `rejects:`, its rows that do not fit are rejected, not sampled again.
        if charset.basis == Basis::Assumed && options.has_rejects && self.handle.is_some() {
            return Charset::UTF_8;
        }
        charset
    }

    pub fn charset(&self) -> Charset {
        self.charset.as_ref().and_then(|charset| charset.get().copied()).unwrap_or(Charset::UTF_8)
    }

    /// Whether the content is the stored bytes themselves, so that any part can be read through [`InputFile::object`].
    pub fn is_seekable(&self) -> bool {
        matches!(self.access, Access::Seekable)
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self.access, Access::Pipe(_))
    }

    /// The stored bytes of a regular file, after any hole.
    pub fn object(&self) -> io::Result<Arc<dyn Object>> {
        let object = match (&self.handle, &self.guard, &self.path) {
            (Some(handle), ..) => return Ok(handle.clone()),
            (None, Some(guard), _) => guard.open()?,
            (None, None, Some(path)) => for_path(path).open(path)?,
            (None, None, None) => unreachable!("a regular file has a path"),
        };
        Ok(after_hole(object, self.stored_hole))
    }

    /// Up to `limit` bytes from the start. [`InputFile::open`] gives them again, also from a pipe.
    ///
    /// A slow pipe may give fewer, once it has had its time and `is_enough` accepts what has come.
    pub fn sample(&self, limit: usize, is_enough: impl Fn(&[u8]) -> bool) -> Result<Sample, IoError> {
        if let Access::Pipe(pipe) = &self.access {
            return pipe.lock().sample(limit, is_enough).map_err(|error| self.failed(error));
        }
        let mut bytes = Vec::with_capacity(limit.min(self.size as usize));
        self.open()?.take(limit as u64).read_to_end(&mut bytes).map_err(|error| self.failed(error))?;
        Ok(Sample { is_whole: bytes.len() < limit, bytes })
    }

    /// All of the content. A pipe can be opened only once.
    pub fn open(&self) -> Result<Stream, IoError> {
        if let Access::Pipe(pipe) = &self.access {
            return pipe.lock().take_stream().map_err(|error| self.failed(error));
        }
        let bytes = self.undecoded_bytes().map_err(|error| self.failed(error))?;
        let content = encoding::decode(bytes, self.charset(), self.handle.is_some());
        Ok(match self.cut_at {
            Some(len) => Box::new(content.take(len)),
            None => content,
        })
    }

    fn undecoded_bytes(&self) -> io::Result<Stream> {
        if self.stored_hole > 0 {
            return self.stored_bytes();
        }
        let mut bytes = decompress(self.stored_bytes()?)?;
        io::copy(&mut bytes.by_ref().take(self.decompressed_hole), &mut io::sink())?;
        Ok(bytes)
    }

    fn stored_bytes(&self) -> io::Result<Stream> {
        match &self.path {
            // The kernel's files have content and no size.
            Some(path) if self.stored_size() == 0 && self.handle.is_none() => for_path(path).open_stream(path),
            // What is appended meanwhile is left out, so that every process finds the same end.
            _ => Ok(Box::new(RangeStream { object: self.object()?, at: 0, end: self.size })),
        }
    }

    /// As [`InputFile::open`], but from an offset. That costs nothing only in a seekable file that is held open.
    pub fn open_at(&self, offset: u64) -> Result<Stream, IoError> {
        if let Some(handle) = &self.handle
            && self.is_seekable()
        {
            return Ok(Box::new(RangeStream { object: handle.clone(), at: offset, end: self.size }));
        }
        let mut stream = self.open()?;
        io::copy(&mut stream.by_ref().take(offset), &mut io::sink()).map_err(|error| self.failed(error))?;
        Ok(stream)
    }

    /// The same file, with its content ending at this length if one is given.
    pub fn cut_at(&self, len: Option<u64>) -> Arc<InputFile> {
        Arc::new(InputFile { cut_at: len, ..self.clone() })
    }

    /// The size of the content: exact for a seekable file, a guess for a compressed one, unknown for a pipe.
    pub fn estimated_bytes(&self) -> Option<u64> {
        const USUAL_COMPRESSION_RATIO: u64 = 4;
        match self.access {
            Access::Seekable => Some(self.size),
            Access::Sequential => Some(self.size.saturating_mul(USUAL_COMPRESSION_RATIO)),
            Access::Pipe(_) => None,
        }
    }

    /// Names this file in an error from reading it. An error that is not the system's comes from a decompressor.
    pub fn failed(&self, error: io::Error) -> IoError {
        if ServerError::in_causes(&error).is_some()
            || error.raw_os_error().is_some()
            || error.kind() == io::ErrorKind::ResourceBusy
        {
            return IoError::reading(&self.name, error);
        }
        if ZipArchive::is_cause_of(&error) {
            return self.bad_file(error.to_string());
        }
        self.bad_file(format!("the compressed data is damaged or ends early ({error})"))
    }

    /// If the file has been overwritten, the error says that, whatever came of it.
    pub fn bad_file(&self, message: impl Into<String>) -> IoError {
        let message = match self.guard.as_ref().and_then(|guard| guard.change()) {
            Some(change) => change.into(),
            None => message.into(),
        };
        IoError::BadFile { path: self.name.clone(), message }
    }
}

/// A range of an object's bytes. Any number of these can share one object.
pub(super) struct RangeStream {
    pub object: Arc<dyn Object>,
    pub at: u64,
    pub end: u64,
}

impl Read for RangeStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.end.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if len == 0 {
            return Ok(0);
        }
        let count = self.object.read_at(&mut buffer[..len], self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}
