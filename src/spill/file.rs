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
use crate::diagnostic::Diagnostic;

/// A file's space is freed when all of it has been read, so small files free it sooner. They grow with the total, so
/// that few are open.
const SMALLEST_FILE: u64 = 64 << 20;
const FILES_PER_TRIPLING: u64 = 16;

#[derive(Default)]
pub struct Files(Mutex<Current>);

#[derive(Default)]
struct Current {
    file: Weak<File>,
    end: u64,
    written: u64,
}

/// Where some rows are on disk.
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Files {
    pub fn write(&self, rows: &Rows) -> Result<Extent> {
        let bytes = ipc::encode(rows).map_err(failure)?;
        let extent = self.allot(bytes.len()).map_err(failure)?;
        extent.file.write_all_at(&bytes, extent.offset).map_err(failure)?;
        Ok(extent)
    }

    fn allot(&self, length: usize) -> io::Result<Extent> {
        let current = &mut *self.0.lock();
        let has_room = current.end < SMALLEST_FILE.max(current.written / FILES_PER_TRIPLING);
        let file = match current.file.upgrade().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let file = Arc::new(tempfile::tempfile()?);
                (current.file, current.end) = (Arc::downgrade(&file), 0);
                file
            }
        };
        let offset = current.end;
        current.end += length as u64;
        current.written += length as u64;
        Ok(Extent { file, offset, length })
    }
}

impl Extent {
    pub fn read(&self) -> Result<Rows> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.length);
        self.file.read_exact_at(&mut bytes, self.offset).map_err(failure)?;
        ipc::decode(Buffer::from(bytes)).map_err(failure)
    }
}

fn failure(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("cannot spill to {}: {error}", std::env::temp_dir().display()))
        .help("the work does not fit in the memory limit: raise --memory-limit, or set TMPDIR to a disk with room")
}
