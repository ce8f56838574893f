//! Standard input and named pipes, which are always new rows. A thread reads each, so that asking never has to wait.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{iter, thread};

use parking_lot::{Condvar, Mutex};

use super::cursor::{Room, Run};
use super::format::Format;
use super::text_rows::{take_rows, text_run};
use super::{Resume, Wake};
use crate::data::Rows;
use crate::sources::columnar::known::OneTable;
use crate::sources::file::SourceFile;
use crate::sources::text::{Block, Chunk, Cutter, Next, TextFormat, skip_lines};
use crate::support::{IoError, Rejection};

/// With this much waiting, the writer is made to wait.
const MAX_WAITING_BYTES: u64 = 16 << 20;
/// What a piece costs besides its bytes.
const PIECE_BYTES: u64 = 256;
/// How often a batch that waits for rows asks whether the run is stopping.
const STOP_POLL: Duration = Duration::from_millis(100);

pub struct Piped {
    name: String,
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
            Piece::Text(layout, chunk) => layout.first_rows(&chunk.bytes, 1).1 > 0,
            Piece::Rows(rows) => rows.len > 0,
            Piece::Rejected(rows) => !rows.is_empty(),
        }
    }
}

impl Piped {
    pub fn start(file: Arc<SourceFile>, format: Arc<Format>, resume: &Resume) -> Result<Piped, IoError> {
        let shared = Arc::new(Shared::default());
        let (name, pump) = (file.name.clone(), Pump { shared: shared.clone(), wake: resume.wake.clone() });
        let run = move || {
            let ending = if format.is_columnar() { pump.tables(file, &format) } else { pump.text(file, &format) };
            pump.shared.queue.lock().ending = Some(ending);
            pump.announce();
        };
        thread::Builder::new().name("follow-pipe".into()).spawn(run).map_err(|error| IoError::reading(&name, error))?;
        Ok(Piped { name, shared, pending: None, is_stopping: resume.is_stopping.clone() })
    }

    /// Says whether a row is ready for [`Piped::take`].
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

    pub fn take(&mut self, room: Room) -> Run {
        let run = match self.pending.as_mut().expect("a row was found") {
            Piece::Text(layout, pending) => {
                let (chunk, rows) = take_rows(pending, layout, room);
                text_run(chunk, rows, layout)
            }
            Piece::Rows(pending) => {
                let len = room.rows.map_or(pending.len, |limit| limit.min(pending.len as u64) as usize);
                let rows = pending.slice(0, len);
                *pending = pending.slice(len, pending.len - len);
                Run {
                    rows: len as u64,
                    bytes: 0,
                    path: self.name.clone(),
                    piece: None,
                    morsels: Box::new(iter::once(Ok(rows))),
                }
            }
            Piece::Rejected(pending) => {
                let len = room.rows.map_or(pending.len(), |limit| limit.min(pending.len() as u64) as usize);
                let morsels = Box::new(iter::once(Err(IoError::Rejected(pending.drain(..len).collect()))));
                Run { rows: len as u64, bytes: 0, path: self.name.clone(), piece: None, morsels }
            }
        };
        self.pending.take_if(|rest| !rest.has_row());
        run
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

impl Drop for Piped {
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

    fn text(&self, file: Arc<SourceFile>, format: &Format) -> Result<(), IoError> {
        let (text, new_fields) = format.text_file(format.decoded(file.clone()))?;
        format.refuse_new_fields(&file, &new_fields)?;
        let mut stream = text.file.open()?;
        let lines = skip_lines(&mut stream, text.start).map_err(|error| file.failed(error))?;
        let mut cutter = Cutter::new(&text, Some(lines));
        loop {
            let mut block = Block::new(format.chunk_bytes());
            let next = match stream.read(block.bytes_mut()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(file.failed(error)),
                Ok(len) => {
                    block.truncate(len);
                    // A row that has ended may not be left for a block that may never come.
                    match memchr::memchr2(b'\n', b'\r', block.bytes()) {
                        _ if len == 0 => Next::EndOfFile,
                        Some(_) => Next::Partition,
                        None => Next::Block,
                    }
                }
            };
            let is_wanted = cutter.cut(block, next)?.is_none_or(|it| self.send(Piece::Text(text.format.clone(), it)));
            if !is_wanted || next == Next::EndOfFile {
                return Ok(());
            }
        }
    }

    fn tables(&self, file: Arc<SourceFile>, format: &Format) -> Result<(), IoError> {
        if file.sample(1, |_| false)?.bytes.is_empty() {
            return Ok(());
        }
        let table = OneTable::open(file.clone(), format.kind)?;
        format.refuse_new_fields(&file, &format.new_fields_of(&table))?;
        let mut reader = format.table_reader(&table);
        while let Some((_, morsels)) = reader.take(u64::MAX, false)? {
            for rows in morsels {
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
