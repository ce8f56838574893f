//! The files that rows are spilled to, as Arrow IPC. They have no name, so they are gone however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use arrow::buffer::{Buffer, MutableBuffer};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::Result;
use crate::compute::ipc;
use crate::data::Rows;
use crate::support::diagnostic::Diagnostic;

/// A file's space is freed when all of it has been read, so small files free it sooner. They grow with the total that
/// has been written, so that few are open.
const MIN_FILE_BYTES: u64 = 64 << 20;
const TOTAL_BYTES_PER_FILE_BYTE: u64 = 16;

/// The system's cache takes the first bytes at the speed of memory. After those, rows are compressed if that halves them.
const UNCOMPRESSED_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 128 << 20 };
/// After a piece that compression did not halve, it is not tried on this many.
const PIECES_BETWEEN_TRIALS: u32 = 64;
/// The system lets only one thread at a time write to a file, so up to this many threads have a file each.
const FILES_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct SpillFiles([Mutex<Appender>; FILES_AT_ONCE]);

/// Hands out space at the end of one file after another.
#[derive(Default)]
struct Appender {
    /// Only extents keep a file open.
    file: Weak<File>,
    file_bytes: u64,
    total_bytes: u64,
    pieces_until_trial: u32,
}

/// Where some rows are on disk.
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    pub length: usize,
    /// `None` unless it is compressed.
    uncompressed_length: Option<usize>,
    checksum: u64,
}

impl SpillFiles {
    /// Whether any rows are on disk now.
    pub fn are_in_use(&self) -> bool {
        self.0.iter().any(|appender| appender.lock().file.strong_count() > 0)
    }

    pub fn write(&self, rows: &Rows) -> Result<Extent> {
        let encoded = ipc::encode(rows).map_err(spill_error)?;
        let appender = &self.0[rayon::current_thread_index().unwrap_or(0) % FILES_AT_ONCE];
        let (bytes, uncompressed_length) = match compress_if_worthwhile(&encoded, appender) {
            Some(compressed) => (compressed, Some(encoded.len())),
            None => (encoded, None),
        };
        let (file, offset) = appender.lock().allocate(bytes.len()).map_err(spill_error)?;
        file.write_all_at(&bytes, offset).map_err(spill_error)?;
        Ok(Extent { file, offset, length: bytes.len(), uncompressed_length, checksum: xxh3_64(&bytes) })
    }
}

fn compress_if_worthwhile(bytes: &[u8], appender: &Mutex<Appender>) -> Option<Vec<u8>> {
    if !appender.lock().should_try_compression() {
        return None;
    }
    let compressed = lz4_flex::compress(bytes);
    if compressed.len() > bytes.len() / 2 {
        appender.lock().pieces_until_trial = PIECES_BETWEEN_TRIALS;
        return None;
    }
    Some(compressed)
}

impl Appender {
    /// It is asked once for each piece.
    fn should_try_compression(&mut self) -> bool {
        self.pieces_until_trial = self.pieces_until_trial.saturating_sub(1);
        self.total_bytes >= UNCOMPRESSED_BYTES && self.pieces_until_trial == 0
    }

    /// Returns a file, and the offset from which this many bytes of it are the caller's to write.
    fn allocate(&mut self, length: usize) -> io::Result<(Arc<File>, u64)> {
        let has_room = self.file_bytes < MIN_FILE_BYTES.max(self.total_bytes / TOTAL_BYTES_PER_FILE_BYTE);
        let file = match self.file.upgrade() {
            Some(file) if has_room => file,
            _ => {
                let file = Arc::new(tempfile::tempfile()?);
                self.file = Arc::downgrade(&file);
                self.file_bytes = 0;
                file
            }
        };
        let offset = self.file_bytes;
        self.file_bytes += length as u64;
        self.total_bytes += length as u64;
        Ok((file, offset))
    }
}

impl Extent {
    pub fn read(&self) -> Result<Rows> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.length);
        self.file.read_exact_at(&mut bytes, self.offset).map_err(spill_error)?;
        if xxh3_64(&bytes) != self.checksum {
            return Err(spill_error("the disk gave back other bytes than were written"));
        }
        if let Some(length) = self.uncompressed_length {
            let mut uncompressed = MutableBuffer::from_len_zeroed(length);
            lz4_flex::decompress_into(&bytes, &mut uncompressed).map_err(spill_error)?;
            bytes = uncompressed;
        }
        // SAFETY: only this process has the file, and the checksum shows that these are the bytes that it encoded.
        unsafe { ipc::decode_unchecked(Buffer::from(bytes)) }.map_err(spill_error)
    }
}

fn spill_error(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("cannot spill to {}: {error}", std::env::temp_dir().display()))
        .help("the work does not fit in the memory limit: raise --memory-limit, or set TMPDIR to a disk with room")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Type, Value};

    #[test]
    fn a_piece_that_the_disk_has_changed_is_an_error() {
        let text = Value::String("long enough to need a buffer".into());
        let extent = SpillFiles::default().write(&Rows::new(vec![text.to_array(&Type::String)], 1)).unwrap();
        assert_eq!(Value::at(&extent.read().unwrap().columns[0], 0), text);
        extent.file.write_all_at(&[0xfe], extent.offset + extent.length as u64 - 20).unwrap();
        assert!(extent.read().is_err_and(|error| error.to_string().contains("other bytes")));
    }
}
