//! Reading a seekable file on many threads at once.
//!
//! Each task reads its own range of bytes. Only cutting goes in order, since where a record starts depends on what came
//! before. A task never waits for one that has not begun: it reads and cuts that one's range for it.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::{iter, mem};

use parking_lot::Mutex;

use super::block::Block;
use super::cutter::{AfterBlock, RecordCutter};
use super::locate::locate_row_among;
use super::{Chunk, ReadObserver, TextFile};
use crate::formats::{Morsels, Slice};
use crate::storage::Object;
use crate::support::IoError;

/// How far before its first range a reader searches for the start of a record.
const LOOK_BACK_BYTES: u64 = if cfg!(test) { 24 } else { 1 << 20 };

pub struct RangeReader {
    object: Arc<dyn Object>,
    observer: Option<Arc<dyn ReadObserver>>,
    text: TextFile,
    /// `None` once the file has changed, or after an error, which the task that it belongs to reports.
    cutter: Mutex<Option<RecordCutter>>,
    uncut: Mutex<VecDeque<Arc<ByteRange>>>,
}

struct ByteRange {
    offset: u64,
    len: usize,
    next: AfterBlock,
    state: Mutex<RangeState>,
}

enum RangeState {
    Unread,
    Read(Result<Option<Block>, IoError>),
    Cut(Result<Vec<Chunk>, IoError>),
}

impl RangeReader {
    /// For ranges from `offset` on, which may be in the middle of a record.
    pub fn open(text: &TextFile, offset: u64, chunk_bytes: usize) -> Result<Arc<RangeReader>, IoError> {
        let failed = |error| text.file.failed(error);
        let handle = text.file.object().map_err(failed)?;
        let mut before = vec![0; (offset - text.start).min(LOOK_BACK_BYTES) as usize];
        let back = offset - before.len() as u64;
        handle.read_exact_at(&mut before, back).map_err(failed)?;
        // If what comes just before does not tell where a record starts, all that comes before must be cut.
        let start = text.format.sure_record_end(&before).map_or(text.start, |end| offset - (before.len() - end) as u64);
        let reader = RangeReader::new(text, handle, None, RecordCutter::new(&TextFile { start, ..text.clone() }, None));
        for skipped in (start..offset).step_by(chunk_bytes) {
            let len = (offset - skipped).min(chunk_bytes as u64);
            let next = if skipped + len == offset { AfterBlock::Partition } else { AfterBlock::Block };
            reader.chunks(&reader.enqueue(skipped, len as usize, next))?;
        }
        Ok(reader)
    }

    pub fn new(
        text: &TextFile,
        object: Arc<dyn Object>,
        observer: Option<Arc<dyn ReadObserver>>,
        cutter: RecordCutter,
    ) -> Arc<RangeReader> {
        let (cutter, uncut) = (Mutex::new(Some(cutter)), Mutex::default());
        Arc::new(RangeReader { object, observer, text: text.clone(), cutter, uncut })
    }

    /// The rows that end in a range, which must follow on from the one before.
    pub fn slice(self: &Arc<Self>, offset: u64, len: usize, next: AfterBlock) -> Slice {
        let (decoded, format) = (Arc::new(OnceLock::new()), self.text.format.clone());
        let located = decoded.clone();
        let (range, reader) = (self.enqueue(offset, len, next), self.clone());
        let decode = move || -> Morsels {
            let format = reader.text.format.clone();
            match reader.chunks(&range) {
                Ok(chunks) => {
                    let chunks: Vec<Chunk> = decoded.get_or_init(|| chunks).clone();
                    Box::new(chunks.into_iter().flat_map(move |chunk| format.clone().decode(chunk)))
                }
                Err(error) => Box::new(iter::once(Err(error))),
            }
        };
        let slice = Slice::new(0, len as u64, Box::new(iter::once_with(decode).flatten()));
        slice.with_locator(move |row| locate_row_among(&format, located.get()?, row))
    }

    fn enqueue(&self, offset: u64, len: usize, next: AfterBlock) -> Arc<ByteRange> {
        let range = Arc::new(ByteRange { offset, len, next, state: Mutex::new(RangeState::Unread) });
        self.uncut.lock().push_back(range.clone());
        range
    }

    /// Cuts the ranges whose tasks have not, and gives the cutter back unless one of them stopped it.
    pub fn finish(&self) -> Option<RecordCutter> {
        let mut cutter = self.cutter.lock();
        for range in mem::take(&mut *self.uncut.lock()) {
            self.cut(&range, &mut cutter);
        }
        cutter.take()
    }

    /// Reads a range, and then cuts every range up to it that no other task has cut.
    fn chunks(&self, range: &ByteRange) -> Result<Vec<Chunk>, IoError> {
        let mut state = range.state.lock();
        if let RangeState::Unread = *state {
            *state = RangeState::Read(self.read(range));
        }
        drop(state);

        let mut cutter = self.cutter.lock();
        loop {
            if let RangeState::Cut(chunks) = &mut *range.state.lock() {
                return mem::replace(chunks, Ok(Vec::new()));
            }
            let first = self.uncut.lock().pop_front().expect("a range is queued until it is cut");
            self.cut(&first, &mut cutter);
        }
    }

    fn cut(&self, range: &ByteRange, cutter: &mut Option<RecordCutter>) {
        let mut state = range.state.lock();
        let block = match mem::replace(&mut *state, RangeState::Unread) {
            RangeState::Read(block) => block,
            _ => self.read(range),
        };
        let mut chunks = match (cutter.as_mut(), block) {
            (Some(cutter), Ok(Some(block))) => cutter.cut(block, range.next),
            (Some(_), Err(error)) => Err(error),
            (None, _) | (_, Ok(None)) => {
                *cutter = None;
                Ok(Vec::new())
            }
        };
        if let (Ok(cut), Some(observer)) = (&chunks, &self.observer)
            && let Err(error) = cut.iter().try_for_each(|chunk| observer.observe(chunk))
        {
            chunks = Err(error);
        }
        if chunks.is_err() {
            *cutter = None;
        }
        *state = RangeState::Cut(chunks);
    }

    /// `None` if the file has been truncated. No row is then given from this range on.
    fn read(&self, range: &ByteRange) -> Result<Option<Block>, IoError> {
        let mut block = Block::new(range.len);
        let result = self.object.read_exact_at(block.bytes_mut(), range.offset);
        if self.observer.as_ref().is_some_and(|observer| !observer.is_intact()) {
            return Ok(None);
        }
        match result {
            Ok(()) => Ok(Some(block)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.text.file.bad_file("the file became shorter while it was being read"))
            }
            Err(error) => Err(self.text.file.failed(error)),
        }
    }
}
