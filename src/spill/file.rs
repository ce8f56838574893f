//! The files that rows are spilled to. They have no name, so they are gone however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use arrow::buffer::{Buffer, MutableBuffer};
use parking_lot::Mutex;

use super::Result;
use crate::compute::ipc;
use crate::data::Rows;
use crate::support::diagnostic::Diagnostic;

/// A file's space is freed when all of it has been read, so small files free it sooner. They grow with the total, so
/// that few are open.
const SMALLEST_FILE: u64 = 64 << 20;
const FILES_PER_TRIPLING: u64 = 16;

/// The system's cache takes the first bytes at the speed of memory. After those, rows are compressed if that halves them.
const UNCOMPRESSED_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 128 << 20 };
/// After a piece that was not halved, so many are not tried.
const UNTRIED_PIECES: u32 = 64;
/// The system lets only one thread at a time write to a file, so up to so many have one each.
const FILES_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Files([Mutex<Current>; FILES_AT_ONCE]);

#[derive(Default)]
struct Current {
    file: Weak<File>,
    end: u64,
    written: u64,
    pieces_to_leave: u32,
}

/// Where some rows are on disk.
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    length: usize,
    /// If it is compressed.
    whole_length: Option<usize>,
}

impl Files {
    pub fn write(&self, rows: &Rows) -> Result<Extent> {
        let bytes = ipc::encode(rows).map_err(failure)?;
        let current = &self.0[rayon::current_thread_index().unwrap_or(0) % FILES_AT_ONCE];
        let (bytes, whole_length) = match compressed(&bytes, current) {
            Some(compressed) => (compressed, Some(bytes.len())),
            None => (bytes, None),
        };
        let (file, offset) = current.lock().allot(bytes.len()).map_err(failure)?;
        file.write_all_at(&bytes, offset).map_err(failure)?;
        Ok(Extent { file, offset, length: bytes.len(), whole_length })
    }
}

fn compressed(bytes: &[u8], current: &Mutex<Current>) -> Option<Vec<u8>> {
    let is_worth_trying = current.lock().tries_to_compress();
    let compressed = is_worth_trying.then(|| lz4_flex::compress(bytes))?;
    if compressed.len() > bytes.len() / 2 {
        current.lock().pieces_to_leave = UNTRIED_PIECES;
        return None;
    }
    Some(compressed)
}

impl Current {
    fn tries_to_compress(&mut self) -> bool {
        self.pieces_to_leave = self.pieces_to_leave.saturating_sub(1);
        self.written >= UNCOMPRESSED_BYTES && self.pieces_to_leave == 0
    }

    fn allot(&mut self, length: usize) -> io::Result<(Arc<File>, u64)> {
        let has_room = self.end < SMALLEST_FILE.max(self.written / FILES_PER_TRIPLING);
        let file = match self.file.upgrade().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let file = Arc::new(tempfile::tempfile()?);
                (self.file, self.end) = (Arc::downgrade(&file), 0);
                file
            }
        };
        let offset = self.end;
        self.end += length as u64;
        self.written += length as u64;
        Ok((file, offset))
    }
}

impl Extent {
    pub fn read(&self) -> Result<Rows> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.length);
        self.file.read_exact_at(&mut bytes, self.offset).map_err(failure)?;
        if let Some(length) = self.whole_length {
            let mut whole = MutableBuffer::from_len_zeroed(length);
            lz4_flex::decompress_into(&bytes, &mut whole).map_err(failure)?;
            bytes = whole;
        }
        ipc::decode(Buffer::from(bytes)).map_err(failure)
    }
}

fn failure(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("cannot spill to {}: {error}", std::env::temp_dir().display()))
        .help("the work does not fit in the memory limit: raise --memory-limit, or set TMPDIR to a disk with room")
}
