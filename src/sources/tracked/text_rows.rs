//! The rows of one text file from an offset on.
//!
//! Where rows must be counted, or the file is compressed, it is read here, in order. The bulk of a large plain file is
//! otherwise read by its tasks, in parallel, as an untracked one is.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{iter, mem};

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::cursor::{Found, Room, Run};
use super::fingerprint::Digest;
use super::format::Format;
use super::ledger::{Known, State};
use super::opened::{Opened, is_early_end};
use super::piece::FilePiece;
use crate::sources::file::{Stream, before_system_call};
use crate::sources::text::{Block, Chunk, Cutter, Feed, Next, RangedFile, TextFile, TextFormat};
use crate::support::IoError;

/// With fewer chunks left than this, handing them to tasks would not pay.
const MIN_PARALLEL_CHUNKS: u64 = 4;

pub struct TextRows {
    tap: Arc<Tap>,
    format: Arc<Format>,
    layout: Arc<dyn TextFormat>,
    input: Input,
    /// How far the file has been read, or handed to tasks to read.
    offset: u64,
    /// How far it has been dealt to partitions, which may be into the middle of a row.
    dealt: u64,
    /// Whole records that have not been given out.
    pending: Option<Chunk>,
    is_final: bool,
}

enum Input {
    InOrder(Stream, Cutter),
    Parallel(Arc<RangedFile>),
    Ended(State),
    Disturbed,
}

/// What every block and chunk passes through, on whichever thread.
struct Tap {
    opened: Arc<Opened>,
    digest: Mutex<Digest>,
}

impl Feed for Tap {
    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<bool> {
        before_system_call();
        let read = self.opened.handle.read_exact_at(bytes, offset);
        if self.opened.is_intact() { read.map(|()| true) } else { Ok(false) }
    }

    fn note(&self, chunk: &Chunk) {
        self.digest.lock().add(&chunk.bytes);
    }
}

impl TextRows {
    /// `stream` goes on from the end of `digest`, which begins at the start of `text`.
    pub fn new(
        opened: &Arc<Opened>,
        text: TextFile,
        stream: Stream,
        mut digest: Digest,
        format: &Arc<Format>,
        is_final: bool,
    ) -> Result<TextRows, IoError> {
        let stream = skip_line_end(opened, stream, &mut digest)?;
        let text = TextFile { start: text.start + digest.len(), ..text };
        Ok(TextRows {
            tap: Arc::new(Tap { opened: opened.clone(), digest: Mutex::new(digest) }),
            format: format.clone(),
            input: Input::InOrder(stream, Cutter::new(&text, None)),
            layout: text.format,
            offset: text.start,
            dealt: text.start,
            pending: None,
            is_final,
        })
    }

    /// Unknown for a compressed file.
    fn bytes_left(&self) -> Option<u64> {
        let opened = &self.tap.opened;
        opened.is_plain().then(|| opened.stamp().size.saturating_sub(self.offset))
    }

    pub fn find_row(&mut self) -> Result<Found, IoError> {
        loop {
            if let Some(blank) = self.pending.take_if(|chunk| self.layout.first_rows(&chunk.bytes, 1).1 == 0) {
                self.tap.note(&blank);
            }
            match &self.input {
                _ if self.pending.is_some() => return Ok(Found::Row),
                Input::Parallel(_) if self.bytes_left() != Some(0) => return Ok(Found::Row),
                Input::Ended(state) => return Ok(Found::End(*state)),
                Input::Disturbed => return Ok(Found::Disturbed),
                Input::Parallel(_) | Input::InOrder(..) => {}
            }
            self.input = match mem::replace(&mut self.input, Input::Disturbed) {
                Input::InOrder(stream, cutter) if self.bytes_left() != Some(0) => self.read_block(stream, cutter)?,
                Input::InOrder(_, cutter) => self.read_end(cutter)?,
                Input::Parallel(ranges) => ranges.finish().map_or(Ok(Input::Disturbed), |it| self.read_end(it))?,
                ended => ended,
            };
        }
    }

    fn read_block(&mut self, mut stream: Stream, mut cutter: Cutter) -> Result<Input, IoError> {
        let len = self.bytes_left().unwrap_or(u64::MAX).min(self.format.chunk_bytes() as u64);
        let block = fill(&mut stream, Block::new(len as usize));
        match block {
            _ if !self.tap.opened.is_intact() => Ok(Input::Disturbed),
            Ok(block) if block.bytes().is_empty() => self.read_end(cutter),
            Ok(block) => {
                self.offset += block.bytes().len() as u64;
                self.pending = cutter.cut(block, Next::Block)?;
                Ok(Input::InOrder(stream, cutter))
            }
            Err(error) if is_early_end(&error) => Ok(Input::Ended(State::CutShort)),
            Err(error) => Err(self.tap.opened.file.failed(error)),
        }
    }

    fn read_end(&mut self, mut cutter: Cutter) -> Result<Input, IoError> {
        self.pending = cutter.cut(Block::new(0), Next::Partition)?;
        let rest = cutter.rest();
        if self.pending.is_some() {
            return Ok(Input::InOrder(Box::new(io::empty()), cutter));
        } else if self.format.is_padding(rest) {
            return Ok(Input::Ended(State::Read));
        } else if !self.is_final && !self.layout.is_finished(rest) {
            return Ok(Input::Ended(State::Held(rest.len() as u64)));
        }
        self.pending = cutter.cut(Block::new(0), Next::EndOfFile)?;
        Ok(Input::Ended(State::Read))
    }

    pub fn take(&mut self, room: Room) -> Run {
        let Some(pending) = &mut self.pending else { return self.take_range(room) };
        let (end, share_end) = (pending.offset + pending.bytes.len() as u64, self.dealt.saturating_add(room.bytes));
        let (chunk, rows) = match room.rows {
            None if share_end < end => {
                let share = &pending.bytes[..share_end.saturating_sub(pending.offset) as usize];
                (pending.split_off_front(self.layout.whole_records(share)), 0)
            }
            _ => take_rows(pending, &self.layout, room),
        };
        self.tap.note(&chunk);
        let dealt = if room.rows.is_none() { end.min(share_end) } else { pending.offset };
        let bytes = dealt.saturating_sub(self.dealt);
        self.dealt += bytes;
        // No partition may end within what is read and not dealt, since tasks would not know of it.
        let is_dealt_out = self.format.request.share.count > 1;
        if room.rows.is_none() && self.offset < share_end && !is_dealt_out {
            self.try_parallel();
        }
        Run {
            bytes,
            piece: is_dealt_out.then(|| FilePiece::of(&chunk)).flatten(),
            ..text_run(chunk, rows, &self.layout)
        }
    }

    fn try_parallel(&mut self) {
        let is_worth_it = self.bytes_left() >= Some(MIN_PARALLEL_CHUNKS * self.format.chunk_bytes() as u64);
        self.input = match mem::replace(&mut self.input, Input::Disturbed) {
            Input::InOrder(_, cutter) if is_worth_it => {
                let (file, layout) = (self.tap.opened.file.clone(), self.layout.clone());
                Input::Parallel(RangedFile::new(self.tap.clone(), file, layout, cutter))
            }
            input => input,
        };
    }

    fn take_range(&mut self, room: Room) -> Run {
        let Input::Parallel(ranges) = &self.input else { unreachable!("a row was found") };
        let share_end = self.dealt.saturating_add(room.bytes);
        let len = self.bytes_left().unwrap_or(0).min(self.format.chunk_bytes() as u64).min(share_end - self.offset);
        let next = if self.offset + len == share_end { Next::Partition } else { Next::Block };
        let morsels = ranges.morsels(self.offset, len as usize, next);
        self.offset += len;
        let bytes = self.offset - mem::replace(&mut self.dealt, self.offset);
        Run { rows: 0, bytes, path: ranges.name().into(), morsels, piece: None }
    }

    /// While tasks are reading, this covers only those that have run.
    pub fn record(&self, known: &mut Known) {
        let digest = self.tap.digest.lock();
        if digest.len() > known.read.len {
            known.read = digest.fingerprint();
        }
    }
}

/// A row may have been read before all of its line end was there. The rest of that is no row of its own.
fn skip_line_end(opened: &Opened, mut stream: Stream, digest: &mut Digest) -> Result<Stream, IoError> {
    let Some(last) = digest.last_byte().filter(|&last| last != b'\n') else { return Ok(stream) };
    let mut next = opened.read_next(&mut stream, 2)?;
    let len = match next[..] {
        [b'\r', b'\n'] if last != b'\r' => 2,
        [b'\r', ..] if last != b'\r' => 1,
        [b'\n', ..] => 1,
        _ => 0,
    };
    digest.add(&Buffer::from_iter(next.drain(..len)));
    Ok(Box::new(io::Cursor::new(next).chain(stream)))
}

/// Splits off as many rows as there is room for.
pub fn take_rows(pending: &mut Chunk, layout: &Arc<dyn TextFormat>, room: Room) -> (Chunk, u64) {
    let (len, rows) = room.rows.map_or((pending.bytes.len(), 0), |limit| layout.first_rows(&pending.bytes, limit));
    (pending.split_off_front(len), rows)
}

pub fn text_run(chunk: Chunk, rows: u64, layout: &Arc<dyn TextFormat>) -> Run {
    let (layout, bytes, path) = (layout.clone(), chunk.bytes.len() as u64, chunk.file.name.clone());
    Run { rows, bytes, path, piece: None, morsels: Box::new(iter::once_with(move || layout.decode(chunk)).flatten()) }
}

/// The block is cut short only where the stream ends.
fn fill(stream: &mut Stream, mut block: Block) -> io::Result<Block> {
    let mut filled = 0;
    while filled < block.bytes().len() {
        match stream.read(&mut block.bytes_mut()[filled..]) {
            Ok(0) => block.truncate(filled),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(block)
}
