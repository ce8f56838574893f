//! Reading a plain file on many threads at once.
//!
//! Each task reads its own range of bytes. Only cutting goes in order, since where a record starts depends on what came
//! before. A task never waits for one that has not begun: it reads and cuts that one's range for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{iter, mem};

use parking_lot::Mutex;

use super::block::Block;
use super::cutter::{Cutter, Next};
use super::{Chunk, TextFile, TextFormat};
use crate::io::IoError;
use crate::io::read::Morsels;
use crate::io::read::file::SourceFile;

pub struct RangedFile {
    handle: File,
    file: Arc<SourceFile>,
    format: Arc<dyn TextFormat>,
    /// `None` after an error, which the task that it belongs to reports.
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
    Read(Result<Block, IoError>),
    Cut(Result<Option<Chunk>, IoError>),
}

impl RangedFile {
    pub fn open(text: &TextFile, path: &Path) -> Result<Arc<RangedFile>, IoError> {
        Ok(Arc::new(RangedFile {
            handle: File::open(path).map_err(|error| text.file.failed(error))?,
            file: text.file.clone(),
            format: text.format.clone(),
            cutter: Mutex::new(Some(Cutter::new(text, None))),
            uncut: Mutex::default(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// The rows that end in a range, which must follow on from the one before.
    pub fn morsels(self: &Arc<Self>, offset: u64, len: usize, next: Next) -> Morsels {
        let range = Arc::new(Range { offset, len, next, progress: Mutex::new(Progress::Unread) });
        self.uncut.lock().push_back(range.clone());
        let file = self.clone();
        let decode = move || -> Morsels {
            match file.chunk(&range) {
                Ok(Some(chunk)) => file.format.clone().decode(chunk),
                Ok(None) => Box::new(iter::empty()),
                Err(error) => Box::new(iter::once(Err(error))),
            }
        };
        Box::new(iter::once_with(decode).flatten())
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
        let chunk = cutter.as_mut().map_or(Ok(None), |cutter| cutter.cut(block?, range.next));
        if chunk.is_err() {
            *cutter = None;
        }
        *progress = Progress::Cut(chunk);
    }

    fn read(&self, range: &Range) -> Result<Block, IoError> {
        let mut block = Block::new(range.len);
        match self.handle.read_exact_at(block.bytes_mut(), range.offset) {
            Ok(()) => Ok(block),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.file.bad_file("the file became shorter while it was being read"))
            }
            Err(error) => Err(self.file.failed(error)),
        }
    }
}
