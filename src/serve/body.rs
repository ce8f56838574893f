//! The body of a reply, while it waits for its client.
//!
//! Any number of clients may ask for large answers and read them slowly, or not at all. So all answers share an
//! [`AnswerBudget`]. A body is kept in memory while the budget has memory left, and the rest of it goes to a file with no
//! name. Its last block is outside the budget, so that a small answer is never refused and needs no disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

/// A body is written and sent about this many bytes at a time.
pub const BLOCK_BYTES: usize = 32 << 10;

pub struct AnswerBudget {
    memory: Quota,
    /// In memory and on disk together.
    total: Quota,
}

impl AnswerBudget {
    pub fn new(memory_bytes: usize, total_bytes: u64) -> AnswerBudget {
        let quota = |limit| Quota { limit, used: AtomicU64::new(0) };
        AnswerBudget { memory: quota(memory_bytes as u64), total: quota(total_bytes) }
    }

    /// Whether clients that do not read should be dropped soon, before others have to be refused.
    pub fn is_crowded(&self) -> bool {
        self.total.used.load(Relaxed) > self.total.limit / 4
    }
}

struct Quota {
    limit: u64,
    used: AtomicU64,
}

impl Quota {
    /// Says whether there was room.
    fn try_take(&self, bytes: u64) -> bool {
        let add = |used: u64| if used + bytes <= self.limit { Some(used + bytes) } else { None };
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }
}

/// What one body has taken of the budget. It is given back when this is dropped.
struct BudgetUse {
    budget: Arc<AnswerBudget>,
    memory_bytes: u64,
    total_bytes: u64,
}

impl Drop for BudgetUse {
    fn drop(&mut self) {
        self.budget.memory.used.fetch_sub(self.memory_bytes, Relaxed);
        self.budget.total.used.fetch_sub(self.total_bytes, Relaxed);
    }
}

/// What is still to be sent: the blocks in memory, then the rest of the file, and then the last block.
#[derive(Default)]
pub struct ReplyBody {
    blocks: VecDeque<Bytes>,
    file: Option<BodyFile>,
    last_block: Bytes,
    unsent_bytes: u64,
    budget_use: Option<BudgetUse>,
    /// When the connection last took a block. `None` until the body is being sent.
    last_taken: Option<Arc<Mutex<Instant>>>,
}

struct BodyFile {
    file: File,
    written_bytes: u64,
    sent_bytes: u64,
}

/// Tells a connection how its client is getting on with a body.
#[derive(Default)]
pub struct SendProgress(Weak<Mutex<Instant>>);

impl SendProgress {
    /// It is zero once the whole body has been taken.
    pub fn stalled_for(&self) -> Duration {
        self.0.upgrade().map_or(Duration::ZERO, |last_taken| last_taken.lock().elapsed())
    }
}

impl From<String> for ReplyBody {
    fn from(text: String) -> ReplyBody {
        ReplyBody::default().ending_with(text.into())
    }
}

impl ReplyBody {
    /// Fails with [`io::ErrorKind::ResourceBusy`] if the budget is used up.
    pub fn append(&mut self, block: &[u8], budget: &Arc<AnswerBudget>) -> io::Result<()> {
        let bytes = block.len() as u64;
        let taken = self.budget_use.get_or_insert_with(|| BudgetUse {
            budget: budget.clone(),
            memory_bytes: 0,
            total_bytes: 0,
        });
        if !budget.total.try_take(bytes) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        taken.total_bytes += bytes;
        self.unsent_bytes += bytes;
        if self.file.is_none() && budget.memory.try_take(bytes) {
            taken.memory_bytes += bytes;
            self.blocks.push_back(Bytes::copy_from_slice(block));
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BodyFile { file: tempfile::tempfile()?, written_bytes: 0, sent_bytes: 0 }),
        };
        file.file.write_all_at(block, file.written_bytes)?;
        file.written_bytes += bytes;
        Ok(())
    }

    pub fn ending_with(self, last_block: Bytes) -> ReplyBody {
        ReplyBody { unsent_bytes: self.unsent_bytes + last_block.len() as u64, last_block, ..self }
    }

    pub fn start_sending(&mut self) -> SendProgress {
        SendProgress(Arc::downgrade(self.last_taken.insert(Arc::new(Mutex::new(Instant::now())))))
    }

    /// The file is read on the server's own thread. It was written just now, so it is nearly always in the system's cache.
    fn next_block(&mut self) -> io::Result<Bytes> {
        if let Some(block) = self.blocks.pop_front() {
            return Ok(block);
        }
        if let Some(BodyFile { file, written_bytes, sent_bytes }) = &mut self.file
            && sent_bytes < written_bytes
        {
            let mut block = vec![0; (*written_bytes - *sent_bytes).min(BLOCK_BYTES as u64) as usize];
            file.read_exact_at(&mut block, *sent_bytes)?;
            *sent_bytes += block.len() as u64;
            return Ok(block.into());
        }
        Ok(std::mem::take(&mut self.last_block))
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        if let Some(last_taken) = &self.last_taken {
            *last_taken.lock() = Instant::now();
        }
        let block = self.next_block()?;
        self.unsent_bytes -= block.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(block))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent_bytes == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent_bytes)
    }
}
