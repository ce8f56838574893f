//! Reading one file from the position in its entry, and fingerprinting what is given out.
//!
//! A position in text is the bytes that were read, so the fingerprint grows with each chunk. A position in a columnar file
//! is a count of rows, with a fingerprint of the whole file.

use std::io::{self, Read};
use std::iter;
use std::sync::Arc;

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::decoding::Decoding;
use super::fingerprint::{Digest, END_BYTES, Fingerprint};
use super::offsets::FileEntry;
use super::open_file::OpenFile;
use super::probe::Prober;
use crate::formats::columnar::{ColumnarCursor, ColumnarFile};
use crate::formats::text::{Chunk, Growing, ReadObserver, TextCursor, TextFile};
use crate::formats::{Body, Found, Limit, Slice};
use crate::storage::{OVERWRITTEN, Stream};
use crate::support::IoError;

pub struct TrackedCursor {
    pub opened: Arc<OpenFile>,
    position: Position,
    pub has_given_rows: bool,
}

enum Position {
    Text(Box<TextCursor>, Arc<Fingerprinter>),
    Columnar(Box<ColumnarCursor>, Fingerprint),
}

struct Fingerprinter {
    opened: Arc<OpenFile>,
    digest: Mutex<Digest>,
}

impl ReadObserver for Fingerprinter {
    fn is_intact(&self) -> bool {
        self.opened.is_intact()
    }

    fn on_chunk(&self, chunk: &Chunk) {
        self.digest.lock().add(&chunk.bytes);
    }
}

impl TrackedCursor {
    /// `None` if the file is not what the entry describes. With `is_final`, an unfinished last row is read.
    pub fn open(entry: &FileEntry, prober: &Prober, is_final: bool) -> Result<Option<TrackedCursor>, IoError> {
        // `encoding:` overrules the entry, unless what was read would then be other text.
        if prober.has_given_encoding()
            && entry.decoding.is_some()
            && let Ok(Some(cursor)) = TrackedCursor::open_as(entry, None, prober, is_final)
        {
            return Ok(Some(cursor));
        }
        TrackedCursor::open_as(entry, entry.decoding, prober, is_final)
    }

    fn open_as(
        entry: &FileEntry,
        decoding: Option<Decoding>,
        prober: &Prober,
        is_final: bool,
    ) -> Result<Option<TrackedCursor>, IoError> {
        let Some(opened) = OpenFile::open_as(&entry.path, prober, decoding)?.map(Arc::new) else {
            return Ok(None);
        };
        let has_only_grown = opened.stat().has_grown_from(entry.stat) && !entry.is_row_partial;
        if opened.stat() != entry.stat && !has_only_grown {
            return Ok(None);
        }
        let position = seek(&opened, entry, prober, is_final);
        if !opened.is_intact() {
            return Ok(None);
        }
        Ok(position?.map(|position| TrackedCursor { opened, position, has_given_rows: false }))
    }

    /// Reads on until a row is ready for [`TrackedCursor::take`].
    pub fn find_row(&mut self) -> Result<Found, IoError> {
        let found = match &mut self.position {
            Position::Text(cursor, _) => cursor.find_row(),
            Position::Columnar(cursor, _) => cursor.find_row(),
        };
        if found.is_err() && !self.opened.is_intact() { Ok(Found::Truncated) } else { found }
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.has_given_rows = true;
        let slice = match &mut self.position {
            Position::Text(cursor, _) => return cursor.take(limit),
            Position::Columnar(cursor, _) => cursor.take(limit),
        };
        // These rows are read later, when it is too late to take them back. Failing the batch commits nothing.
        let slice = unless_overwritten(&self.opened, slice)?;
        let (opened, opened_at_end) = (self.opened.clone(), self.opened.clone());
        let morsels = slice.morsels.map(move |rows| unless_overwritten(&opened, rows));
        // A filter that saw other bytes may have left no morsel to check.
        let at_end = iter::once_with(move || unless_overwritten(&opened_at_end, Ok(())).err().map(Err));
        Ok(Slice { morsels: Box::new(morsels.chain(at_end.flatten())), ..slice })
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        match &mut self.position {
            Position::Text(cursor, _) => cursor.take_notices(),
            Position::Columnar(..) => Vec::new(),
        }
    }

    /// Writes what has been given out in the file's entry. While tasks are reading text, that covers those that have run.
    pub fn save_position(&self, entry: &mut FileEntry) {
        match &self.position {
            Position::Text(_, fingerprinter) => {
                let digest = fingerprinter.digest.lock();
                if digest.len() > entry.read.len {
                    entry.read = digest.fingerprint();
                    entry.decoding = self.opened.decoding_before(entry.offset());
                }
            }
            Position::Columnar(cursor, whole_file) => {
                if cursor.position() > 0 {
                    entry.read = whole_file.clone();
                    entry.rows = Some(cursor.position());
                }
            }
        }
    }
}

pub fn overwritten(path: String) -> IoError {
    IoError::BadFile { path, message: format!("{OVERWRITTEN}; the next run goes on without this batch") }
}

fn unless_overwritten<T>(opened: &OpenFile, result: Result<T, IoError>) -> Result<T, IoError> {
    if opened.is_intact() { result } else { Err(overwritten(opened.file.name.clone())) }
}

/// Goes to the entry's position. `None` if the ends of what was read are not there.
fn seek(
    opened: &Arc<OpenFile>,
    entry: &FileEntry,
    prober: &Prober,
    is_final: bool,
) -> Result<Option<Position>, IoError> {
    let Ok(probe) = prober.probe(opened)? else { return Ok(None) };
    if entry.is_unread() && (probe.start.offset, probe.start.first_row) != (entry.start, entry.first_row) {
        return Ok(None);
    }
    let head = probe.head_at(entry.start)?;
    let Some((stream, tail)) = opened.open_after(&entry.read, entry.start, &head)? else { return Ok(None) };
    let mut digest = Digest::resume(&entry.read, &head, tail);
    prober.refuse_new_fields(&opened.file, &probe.opened.new_fields)?;
    let text = match probe.opened.body {
        Body::Columnar(file) => return seek_row(opened, file, entry).map(Some),
        Body::Text(text) => text,
    };
    let stream = skip_line_end(opened, stream, &mut digest)?;
    let text = TextFile { start: entry.start + digest.len(), ..text };
    let fingerprinter = Arc::new(Fingerprinter { opened: opened.clone(), digest: Mutex::new(digest) });
    let growing = Growing { observer: fingerprinter.clone(), is_final };
    Ok(Some(Position::Text(Box::new(TextCursor::resume(text, stream, growing, &prober.request)), fingerprinter)))
}

/// A row may have been read before all of its line end was there. The rest of that is no row of its own.
fn skip_line_end(opened: &OpenFile, mut stream: Stream, digest: &mut Digest) -> Result<Stream, IoError> {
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

fn seek_row(opened: &OpenFile, file: ColumnarFile, entry: &FileEntry) -> Result<Position, IoError> {
    let (size, is_seekable) = (opened.stat().size, opened.file.is_seekable());
    let whole_file = if is_seekable && entry.read.len == size {
        entry.read.clone()
    } else if is_seekable && file.table.is_described_by_footer {
        // A scan of a few columns should not have to read the others.
        let tail = opened.read_at(size.saturating_sub(END_BYTES as u64), END_BYTES)?;
        Fingerprint::of_ends(size, &opened.read_at(0, END_BYTES)?, &tail)
    } else {
        Digest::of(opened.file.open()?).map_err(|error| opened.file.failed(error))?.fingerprint()
    };
    let (mut cursor, rows_read) = (ColumnarCursor::new(file), entry.rows.unwrap_or(0));
    while cursor.position() < rows_read && cursor.find_row()? == Found::Row {
        cursor.skip(Limit::Rows(rows_read - cursor.position()))?;
    }
    Ok(Position::Columnar(Box::new(cursor), whole_file))
}
