//! Standard input and named pipes, which are always new rows. A thread reads each, so that asking never has to wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{iter, thread};

use parking_lot::{Condvar, Mutex};

use super::probe::Prober;
use crate::data::Rows;
use crate::formats::columnar::{ColumnarCursor, ColumnarFile};
use crate::formats::text::{Chunk, TextCursor, TextFile, TextFormat, take_records};
use crate::formats::{Body, Found, Limit, ReadRequest, Slice};
use crate::sources::{Resume, Wake};
use crate::storage::InputFile;
use crate::support::{IoError, Rejection};

/// With this much waiting, the writer is made to wait.
const MAX_WAITING_BYTES: u64 = 16 << 20;
/// What a piece costs besides its bytes.
const PIECE_BYTES: u64 = 256;
/// How often a batch that waits for rows asks whether the run is stopping.
const STOP_POLL: Duration = Duration::from_millis(100);

pub struct PipeSplit {
    pub name: String,
    shared: Arc<Shared>,
    /// It has a row.
    pending: Option<Piece>,
    is_stopping: Arc<AtomicBool>,
}

enum Piece {
    Text(Arc<dyn TextFormat>, Chunk),
    Rows(Rows),
    Rejected(Vec<Rejection>),
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Piece>,
    bytes: u64,
    ending: Option<Result<(), IoError>>,
    is_abandoned: bool,
}

impl Piece {
    fn bytes(&self) -> u64 {
        match self {
            Piece::Text(_, chunk) => chunk.bytes.len() as u64,
            Piece::Rows(rows) => rows.columns.iter().map(|column| column.get_buffer_memory_size() as u64).sum(),
            Piece::Rejected(rows) => rows.iter().map(|row| row.text.len() as u64).sum(),
        }
    }

    fn has_row(&self) -> bool {
        match self {
            Piece::Text(layout, chunk) => layout.has_row(&chunk.bytes),
            Piece::Rows(rows) => rows.len > 0,
            Piece::Rejected(rows) => !rows.is_empty(),
        }
    }
}

impl PipeSplit {
    pub fn start(file: Arc<InputFile>, prober: Arc<Prober>, resume: &Resume) -> Result<PipeSplit, IoError> {
        let shared = Arc::new(Shared::default());
        let (name, pump) = (file.name.clone(), Pump { shared: shared.clone(), wake: resume.wake.clone() });
        let run = move || {
            let ending = pump.read(file, &prober);
            pump.shared.queue.lock().ending = Some(ending);
            pump.announce();
        };
        thread::Builder::new().name("follow-pipe".into()).spawn(run).map_err(|error| IoError::reading(&name, error))?;
        Ok(PipeSplit { name, shared, pending: None, is_stopping: resume.is_stopping.clone() })
    }

    /// Says whether a row is ready for [`PipeSplit::take`].
    pub fn find_row(&mut self, waits: bool) -> Result<bool, IoError> {
        let mut queue = self.shared.queue.lock();
        while self.pending.is_none() {
            queue.is_abandoned |= self.is_stopping.load(Relaxed);
            if let Some(piece) = queue.pieces.pop_front() {
                queue.bytes -= piece.bytes() + PIECE_BYTES;
                self.pending = Some(piece);
                self.shared.changed.notify_all();
            } else if let Some(ending) = &mut queue.ending {
                return std::mem::replace(ending, Ok(())).map(|()| false);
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
            Piece::Text(format, pending) => take_records(format, pending, limit),
            Piece::Rows(pending) => {
                let rows = pending.slice(0, limit.of_rows(pending.len));
                *pending = pending.slice(rows.len, pending.len - rows.len);
                Slice::new(rows.len as u64, 0, Box::new(iter::once(Ok(rows))))
            }
            Piece::Rejected(pending) => {
                let rows: Vec<Rejection> = pending.drain(..limit.of_rows(pending.len())).collect();
                Slice::new(rows.len() as u64, 0, Box::new(iter::once(Err(IoError::Rejected(rows)))))
            }
        };
        self.pending.take_if(|rest| !rest.has_row());
        slice
    }

    pub fn waiting_bytes(&self) -> u64 {
        let queue = self.shared.queue.lock();
        queue.bytes - queue.pieces.len() as u64 * PIECE_BYTES + self.pending.as_ref().map_or(0, Piece::bytes)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.shared.queue.lock().bytes >= MAX_WAITING_BYTES
    }

    /// Whether all that will ever come has come.
    pub fn is_closed(&self) -> bool {
        self.shared.queue.lock().ending.is_some()
    }

    pub fn has_ended(&self) -> bool {
        let queue = self.shared.queue.lock();
        self.pending.is_none() && queue.pieces.is_empty() && matches!(queue.ending, Some(Ok(())))
    }
}

impl Drop for PipeSplit {
    fn drop(&mut self) {
        self.shared.queue.lock().is_abandoned = true;
        self.shared.changed.notify_all();
    }
}

struct Pump {
    shared: Arc<Shared>,
    wake: Wake,
}

impl Pump {
    fn announce(&self) {
        self.shared.changed.notify_all();
        (self.wake)();
    }

    /// Says whether more is wanted.
    fn send(&self, piece: Piece) -> bool {
        let mut queue = self.shared.queue.lock();
        while queue.bytes >= MAX_WAITING_BYTES && !queue.is_abandoned {
            self.shared.changed.wait(&mut queue);
        }
        if piece.has_row() {
            queue.bytes += piece.bytes() + PIECE_BYTES;
            queue.pieces.push_back(piece);
        }
        let is_wanted = !queue.is_abandoned;
        drop(queue);
        self.announce();
        is_wanted
    }

    fn read(&self, file: Arc<InputFile>, prober: &Prober) -> Result<(), IoError> {
        if !prober.is_text() && file.sample(1, |_| false)?.bytes.is_empty() {
            return Ok(());
        }
        let opened = prober.open(file.clone())?;
        prober.refuse_new_fields(&file, &opened.new_fields)?;
        match opened.body {
            Body::Text(text) => self.read_text(text, &prober.request),
            Body::Columnar(file) => self.read_columnar(file),
        }
    }

    fn read_text(&self, text: TextFile, request: &ReadRequest) -> Result<(), IoError> {
        let format = text.format.clone();
        let mut cursor = TextCursor::new(text, request).prompt();
        while let Some(chunk) = cursor.next_chunk()? {
            if !self.send(Piece::Text(format.clone(), chunk)) {
                break;
            }
        }
        Ok(())
    }

    fn read_columnar(&self, file: ColumnarFile) -> Result<(), IoError> {
        let mut cursor = ColumnarCursor::new(file);
        while cursor.find_row()? == Found::Row {
            for rows in cursor.take(Limit::NONE)?.morsels {
                let piece = match rows {
                    Err(IoError::Rejected(rows)) => Piece::Rejected(rows),
                    rows => Piece::Rows(rows?),
                };
                if !self.send(piece) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
