//! Bytes of which many threads can read any part at once.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};

use super::Failure;
use crate::sources::file::SourceFile;

/// A file is open only while it is read, since a source may have more of them than a process may open.
pub enum Location {
    Disk(PathBuf),
    HeldOpen(Storage),
    Memory(Bytes),
}

impl Location {
    /// A pipe or a compressed file is read into memory, since its index is at its end.
    pub fn of(file: &SourceFile) -> Result<Location, Failure> {
        if let Some(path) = file.plain_path() {
            return Ok(match file.handle.clone() {
                Some(handle) => Location::HeldOpen(Storage::Disk { file: handle, len: file.size }),
                None => Location::Disk(path.to_owned()),
            });
        }
        let mut bytes = Vec::new();
        file.open()?.read_to_end(&mut bytes).map_err(|error| file.failed(error))?;
        Ok(Location::Memory(bytes.into()))
    }

    pub fn open(&self) -> io::Result<Storage> {
        Ok(match self {
            Location::Disk(path) => {
                let file = File::open(path)?;
                Storage::Disk { len: file.metadata()?.len(), file: Arc::new(file) }
            }
            Location::HeldOpen(storage) => storage.clone(),
            Location::Memory(bytes) => Storage::Memory(bytes.clone()),
        })
    }
}

#[derive(Clone)]
pub enum Storage {
    Disk { file: Arc<File>, len: u64 },
    Memory(Bytes),
}

impl Storage {
    /// Checks the range first, so that a damaged length allocates nothing.
    pub fn read(&self, start: u64, len: usize) -> io::Result<Bytes> {
        if start.checked_add(len as u64).is_none_or(|end| end > self.len()) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a part lies past the end of the file"));
        }
        match self {
            Storage::Disk { file, .. } => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
            Storage::Memory(bytes) => Ok(bytes.slice(start as usize..start as usize + len)),
        }
    }
}

impl Length for Storage {
    fn len(&self) -> u64 {
        match self {
            Storage::Disk { len, .. } => *len,
            Storage::Memory(bytes) => bytes.len() as u64,
        }
    }
}

/// The library's own reader of a `File` seeks, so threads cannot share it.
impl ChunkReader for Storage {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        const USUAL_PAGE_HEADER_BYTES: usize = 512;
        Ok(BufReader::with_capacity(USUAL_PAGE_HEADER_BYTES, Cursor { storage: self.clone(), at: start }))
    }

    fn get_bytes(&self, start: u64, len: usize) -> ParquetResult<Bytes> {
        Ok(self.read(start, len)?)
    }
}

pub struct Cursor {
    storage: Storage,
    at: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.storage.len().saturating_sub(self.at).min(buffer.len() as u64) as usize;
        buffer[..len].copy_from_slice(&self.storage.read(self.at, len)?);
        self.at += len as u64;
        Ok(len)
    }
}
