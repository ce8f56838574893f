//! Standard input and named pipes, which have no position: they are always new rows.
//!
//! A thread reads each pipe into a bounded queue, so a followed source can ask for rows without waiting for the writer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{iter, thread};

use parking_lot::{Condvar, Mutex};

use super::probe::Prober;
use crate::data::Rows;
use crate::formats::columnar::{ColumnarCursor, ColumnarFile};
use crate::formats::text::{Chunk, TextCursor, TextFormat, take_records};
use crate::formats::{Body, Found, Limit, Slice};
use crate::sources::{Resume, Wake};
use crate::storage::InputFile;
use crate::support::{IoError, Rejection};

/// With this much waiting, the writer is made to wait.
const MAX_WAITING_BYTES: u64 = 16 << 20;
/// What a block costs besides its bytes.
const BLOCK_OVERHEAD_BYTES: u64 = 256;
/// How often a batch that waits for rows asks whether the run is stopping.
const STOP_POLL: Duration = Duration::from_millis(100);

pub struct PipeSplit {
    pub name: String,
    shared: Arc<Shared>,
    /// The block that rows are being taken from. It has at least one.
    pending: Option<Block>,
    is_stopping: Arc<AtomicBool>,
}

enum Block {
    Text(Arc<dyn TextFormat>, Chunk),
    Rows(Rows),
    Rejected(Vec<Rejection>),
}

/// What the reading thread and the split share.
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    wake: Wake,
}

#[derive(Default)]
struct Queue {
    blocks: VecDeque<Block>,
    bytes: u64,
    /// Set once the pipe has ended or failed.
    result: Option<Result<(), IoError>>,
    is_abandoned: bool,
}

impl Block {
    fn bytes(&self) -> u64 {
        match self {
            Block::Text(_, chunk) => chunk.bytes.len() as u64,
            Block::Rows(rows) => rows.columns.iter().map(|column| column.get_buffer_memory_size() as u64).sum(),
            Block::Rejected(rows) => rows.iter().map(|row| row.text.len() as u64).sum(),
        }
    }

    fn has_row(&self) -> bool {
        match self {
            Block::Text(format, chunk) => format.has_row(&chunk.bytes),
            Block::Rows(rows) => rows.len > 0,
            Block::Rejected(rows) => !rows.is_empty(),
        }
    }
}

impl PipeSplit {
    pub fn start(file: Arc<InputFile>, prober: Arc<Prober>, resume: &Resume) -> Result<PipeSplit, IoError> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), wake: resume.wake.clone() });
        let (name, producer) = (file.name.clone(), shared.clone());
        let run = move || {
            let result = producer.read(file, &prober);
            producer.queue.lock().result = Some(result);
            producer.notify();
        };
        thread::Builder::new().name("follow-pipe".into()).spawn(run).map_err(|error| IoError::reading(&name, error))?;
        Ok(PipeSplit { name, shared, pending: None, is_stopping: resume.is_stopping.clone() })
    }

    /// Says whether a row is ready for [`PipeSplit::take`].
    pub fn find_row(&mut self, waits: bool) -> Result<bool, IoError> {
        let mut queue = self.shared.queue.lock();
        while self.pending.is_none() {
            queue.is_abandoned |= self.is_stopping.load(Relaxed);
            if let Some(block) = queue.blocks.pop_front() {
                queue.bytes -= block.bytes() + BLOCK_OVERHEAD_BYTES;
                self.pending = Some(block);
                self.shared.changed.notify_all();
            } else if let Some(result) = &mut queue.result {
                return std::mem::replace(result, Ok(())).map(|()| false);
            } else if waits && !queue.is_abandoned {
                self.shared.changed.wait_for(&mut queue, STOP_POLL);
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn take(&mut self, limit: Limit) -> Slice {
        let slice = match self.pending.as_mut().expect("a row was found") {
            Block::Text(format, pending) => take_records(format, pending, limit),
            Block::Rows(pending) => {
                let rows = pending.slice(0, limit.of_rows(pending.len));
                *pending = pending.slice(rows.len, pending.len - rows.len);
                Slice::new(rows.len as u64, 0, Box::new(iter::once(Ok(rows))))
            }
            Block::Rejected(pending) => {
                let rows: Vec<Rejection> = pending.drain(..limit.of_rows(pending.len())).collect();
                Slice::new(rows.len() as u64, 0, Box::new(iter::once(Err(IoError::Rejected(rows)))))
            }
        };
        self.pending.take_if(|rest| !rest.has_row());
        slice
    }

    pub fn waiting_bytes(&self) -> u64 {
        let queue = self.shared.queue.lock();
        queue.bytes - queue.blocks.len() as u64 * BLOCK_OVERHEAD_BYTES + self.pending.as_ref().map_or(0, Block::bytes)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.shared.queue.lock().bytes >= MAX_WAITING_BYTES
    }

    /// Whether all that will ever come has come.
    pub fn is_closed(&self) -> bool {
        self.shared.queue.lock().result.is_some()
    }

    pub fn has_ended(&self) -> bool {
        let queue = self.shared.queue.lock();
        self.pending.is_none() && queue.blocks.is_empty() && matches!(queue.result, Some(Ok(())))
    }
}

impl Drop for PipeSplit {
    fn drop(&mut self) {
        self.shared.queue.lock().is_abandoned = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn notify(&self) {
        self.changed.notify_all();
        (self.wake)();
    }

    /// Says whether more is wanted.
    fn send(&self, block: Block) -> bool {
        let mut queue = self.queue.lock();
        while queue.bytes >= MAX_WAITING_BYTES && !queue.is_abandoned {
            self.changed.wait(&mut queue);
        }
        if block.has_row() {
            queue.bytes += block.bytes() + BLOCK_OVERHEAD_BYTES;
            queue.blocks.push_back(block);
        }
        let is_wanted = !queue.is_abandoned;
        drop(queue);
        self.notify();
        is_wanted
    }

    fn read(&self, file: Arc<InputFile>, prober: &Prober) -> Result<(), IoError> {
        if !prober.is_text() && file.sample(1, |_| false)?.bytes.is_empty() {
            return Ok(());
        }
        let opened = prober.open(file.clone())?;
        prober.refuse_new_fields(&file, &opened.new_fields)?;
        match opened.body {
            Body::Text(text) => {
                let (format, mut cursor) = (text.format.clone(), TextCursor::new(text, &prober.request).prompt());
                while let Some(chunk) = cursor.next_chunk()? {
                    if !self.send(Block::Text(format.clone(), chunk)) {
                        break;
                    }
                }
                Ok(())
            }
            Body::Columnar(file) => self.read_columnar(file),
        }
    }

    fn read_columnar(&self, file: ColumnarFile) -> Result<(), IoError> {
        let mut cursor = ColumnarCursor::new(file);
        while cursor.find_row()? == Found::Row {
            for rows in cursor.take(Limit::NONE)?.morsels {
                let block = match rows {
                    Err(IoError::Rejected(rows)) => Block::Rejected(rows),
                    rows => Block::Rows(rows?),
                };
                if !self.send(block) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
