//! Random access to a file's bytes, from many threads at once.
//!
//! A table keeps only its [`FileLocation`], and opens that as [`FileBytes`] while it is being read, since a source may
//! have more files than a process may open.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};

use super::Failure;
use crate::storage::{InputFile, Object};

pub enum FileLocation {
    Stored(Arc<InputFile>),
    Memory(Bytes),
}

impl FileLocation {
    /// A pipe or a compressed file is read into memory, since its index is at its end.
    pub fn of(file: &Arc<InputFile>) -> Result<FileLocation, Failure> {
        if file.is_seekable() {
            return Ok(FileLocation::Stored(file.clone()));
        }
        let mut bytes = Vec::new();
        file.open()?.read_to_end(&mut bytes).map_err(|error| file.failed(error))?;
        Ok(FileLocation::Memory(bytes.into()))
    }

    pub fn open(&self) -> io::Result<FileBytes> {
        Ok(match self {
            FileLocation::Stored(file) => FileBytes::Stored { file: file.object()?, len: file.size },
            FileLocation::Memory(bytes) => FileBytes::Memory(bytes.clone()),
        })
    }
}

#[derive(Clone)]
pub enum FileBytes {
    Stored { file: Arc<dyn Object>, len: u64 },
    Memory(Bytes),
}

impl FileBytes {
    /// `ranges` is called only if the store is one that fetches ahead.
    pub fn prefetch(&self, ranges: impl FnOnce() -> Vec<Range<u64>>) {
        if let FileBytes::Stored { file, .. } = self
            && file.is_immutable()
        {
            file.prefetch(&ranges());
        }
    }

    /// Checks the range first, so that a damaged length allocates nothing.
    pub fn read(&self, start: u64, len: usize) -> io::Result<Bytes> {
        if start.checked_add(len as u64).is_none_or(|end| end > self.len()) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a part lies past the end of the file"));
        }
        match self {
            FileBytes::Stored { file, .. } => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
            FileBytes::Memory(bytes) => Ok(bytes.slice(start as usize..start as usize + len)),
        }
    }
}

impl Length for FileBytes {
    fn len(&self) -> u64 {
        match self {
            FileBytes::Stored { len, .. } => *len,
            FileBytes::Memory(bytes) => bytes.len() as u64,
        }
    }
}

/// The library's own reader of a `File` seeks, so threads cannot share it.
impl ChunkReader for FileBytes {
    type T = BufReader<SequentialReader>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        const USUAL_PAGE_HEADER_BYTES: usize = 512;
        Ok(BufReader::with_capacity(USUAL_PAGE_HEADER_BYTES, SequentialReader { bytes: self.clone(), at: start }))
    }

    fn get_bytes(&self, start: u64, len: usize) -> ParquetResult<Bytes> {
        Ok(self.read(start, len)?)
    }
}

pub struct SequentialReader {
    bytes: FileBytes,
    at: u64,
}

impl Read for SequentialReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.len().saturating_sub(self.at).min(buffer.len() as u64) as usize;
        buffer[..len].copy_from_slice(&self.bytes.read(self.at, len)?);
        self.at += len as u64;
        Ok(len)
    }
}
