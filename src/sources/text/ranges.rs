//! Reading a plain file on many threads at once.
//!
//! Each task reads its own range of bytes. Only cutting goes in order, since where a record starts depends on what came
//! before. A task never waits for one that has not begun: it reads and cuts that one's range for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{iter, mem};

use parking_lot::Mutex;

use super::block::Block;
use super::cutter::{Cutter, Next};
use super::{Chunk, TextFile, TextFormat};
use crate::sources::Morsels;
use crate::sources::file::SourceFile;
use crate::support::IoError;

const LOOK_BACK_BYTES: u64 = if cfg!(test) { 24 } else { 1 << 20 };

/// Where the bytes come from.
pub trait Feed: Send + Sync {
    /// Fills `bytes`, or says that the file has changed. No row is then given from this range on.
    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<bool>;

    /// Is shown each chunk, in order.
    fn note(&self, _chunk: &Chunk) {}
}

impl Feed for File {
    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<bool> {
        self.read_exact_at(bytes, offset).map(|()| true)
    }
}

pub struct RangedFile {
    feed: Arc<dyn Feed>,
    file: Arc<SourceFile>,
    format: Arc<dyn TextFormat>,
    /// `None` once the file has changed, or after an error, which the task that it belongs to reports.
    cutter: Mutex<Option<Cutter>>,
    uncut: Mutex<VecDeque<Arc<Range>>>,
}

struct Range {
    offset: u64,
    len: usize,
    next: Next,
    progress: Mutex<Progress>,
}

enum Progress {
    Unread,
    Read(Result<Option<Block>, IoError>),
    Cut(Result<Option<Chunk>, IoError>),
}

impl RangedFile {
    /// For ranges from `offset` on, which may be in the middle of a record.
    pub fn open(text: &TextFile, path: &Path, offset: u64, chunk_bytes: usize) -> Result<Arc<RangedFile>, IoError> {
        let failed = |error| text.file.failed(error);
        let handle = Arc::new(File::open(path).map_err(failed)?);
        let mut before = vec![0; (offset - text.start).min(LOOK_BACK_BYTES) as usize];
        let back = offset - before.len() as u64;
        handle.read_exact_at(&mut before, back).map_err(failed)?;
        // If what comes just before does not tell where a record starts, all that comes before must be cut.
        let start = text.format.sure_record_end(&before).map_or(text.start, |end| offset - (before.len() - end) as u64);
        let from_start = TextFile { file: text.file.clone(), start, format: text.format.clone() };
        let file = RangedFile::new(handle, text.file.clone(), text.format.clone(), Cutter::new(&from_start, None));
        for skipped in (start..offset).step_by(chunk_bytes) {
            let len = (offset - skipped).min(chunk_bytes as u64);
            let next = if skipped + len == offset { Next::Partition } else { Next::Block };
            file.chunk(&file.enqueue(skipped, len as usize, next))?;
        }
        Ok(file)
    }

    pub fn new(feed: Arc<dyn Feed>, file: Arc<SourceFile>, format: Arc<dyn TextFormat>, cutter: Cutter) -> Arc<Self> {
        Arc::new(RangedFile { feed, file, format, cutter: Mutex::new(Some(cutter)), uncut: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// The rows that end in a range, which must follow on from the one before.
    pub fn morsels(self: &Arc<Self>, offset: u64, len: usize, next: Next) -> Morsels {
        let (range, file) = (self.enqueue(offset, len, next), self.clone());
        let decode = move || -> Morsels {
            match file.chunk(&range) {
                Ok(Some(chunk)) => file.format.clone().decode(chunk),
                Ok(None) => Box::new(iter::empty()),
                Err(error) => Box::new(iter::once(Err(error))),
            }
        };
        Box::new(iter::once_with(decode).flatten())
    }

    fn enqueue(&self, offset: u64, len: usize, next: Next) -> Arc<Range> {
        let range = Arc::new(Range { offset, len, next, progress: Mutex::new(Progress::Unread) });
        self.uncut.lock().push_back(range.clone());
        range
    }

    /// Cuts the ranges whose tasks have not, and gives the cutter back unless one of them stopped it.
    pub fn finish(&self) -> Option<Cutter> {
        let mut cutter = self.cutter.lock();
        for range in mem::take(&mut *self.uncut.lock()) {
            self.cut(&range, &mut cutter);
        }
        cutter.take()
    }

    fn chunk(&self, range: &Range) -> Result<Option<Chunk>, IoError> {
        let mut progress = range.progress.lock();
        if let Progress::Unread = *progress {
            *progress = Progress::Read(self.read(range));
        }
        drop(progress);

        let mut cutter = self.cutter.lock();
        loop {
            if let Progress::Cut(chunk) = &mut *range.progress.lock() {
                return mem::replace(chunk, Ok(None));
            }
            let first = self.uncut.lock().pop_front().expect("a range is queued until it is cut");
            self.cut(&first, &mut cutter);
        }
    }

    fn cut(&self, range: &Range, cutter: &mut Option<Cutter>) {
        let mut progress = range.progress.lock();
        let block = match mem::replace(&mut *progress, Progress::Unread) {
            Progress::Read(block) => block,
            _ => self.read(range),
        };
        if let Ok(None) = block {
            *cutter = None;
        }
        let chunk =
            cutter.as_mut().zip(block.transpose()).map_or(Ok(None), |(cutter, block)| cutter.cut(block?, range.next));
        match &chunk {
            Ok(chunk) => chunk.iter().for_each(|chunk| self.feed.note(chunk)),
            Err(_) => *cutter = None,
        }
        *progress = Progress::Cut(chunk);
    }

    fn read(&self, range: &Range) -> Result<Option<Block>, IoError> {
        let mut block = Block::new(range.len);
        match self.feed.read(block.bytes_mut(), range.offset) {
            Ok(is_read) => Ok(is_read.then_some(block)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.file.bad_file("the file became shorter while it was being read"))
            }
            Err(error) => Err(self.file.failed(error)),
        }
    }
}
