//! Reading the rows of one file from where its entry says, and keeping count of what has been given out.

use std::iter;
use std::sync::Arc;

use super::fingerprint::{Digest, END_BYTES, Fingerprint};
use super::format::{Body, Content, Format, Probe};
use super::ledger::{Known, State};
use super::opened::Opened;
use super::piece::FilePiece;
use super::text_rows::TextRows;
use crate::sources::Morsels;
use crate::sources::columnar::known::{OneTable, TableReader};
use crate::support::IoError;

use crate::plan::endpoint::FileFormat;
use crate::sources::text::TextFile;

/// Some rows, not yet decoded.
pub struct Run {
    /// Text is counted only if there is a limit on rows.
    pub rows: u64,
    /// About how much of the file on disk they stand for.
    pub bytes: u64,
    pub path: String,
    pub morsels: Morsels,
    pub piece: Option<FilePiece>,
}

/// How much a run may hold.
#[derive(Clone, Copy)]
pub struct Room {
    pub rows: Option<u64>,
    /// Without a limit on rows, it holds those that end within this many bytes.
    pub bytes: u64,
}

pub enum Found {
    Row,
    /// No row is left of the file as it was opened, which leaves it in this state.
    End(State),
    /// The file was truncated. What has been given out is still right.
    Disturbed,
}

pub struct FileCursor {
    pub opened: Arc<Opened>,
    rows: Rows,
}

enum Rows {
    Text(Box<TextRows>),
    Table(Box<TableRows>),
}

impl FileCursor {
    /// `None` if the file is not what the entry describes. With `is_final`, an unfinished last row is read.
    pub fn open(known: &Known, format: &Arc<Format>, is_final: bool) -> Result<Option<FileCursor>, IoError> {
        let fits = |opened: &Opened| {
            opened.stamp() == known.stamp || opened.stamp().has_grown_from(known.stamp) && !known.is_stub
        };
        let Some(opened) = Opened::open(&known.path, format)?.filter(fits).map(Arc::new) else { return Ok(None) };
        let rows = Rows::open(&opened, known, format, is_final);
        if !opened.is_intact() {
            return Ok(None);
        }
        Ok(rows?.map(|rows| FileCursor { opened, rows }))
    }

    /// Reads on until a row is ready for [`FileCursor::take`].
    pub fn find_row(&mut self) -> Result<Found, IoError> {
        let found = match &mut self.rows {
            Rows::Text(text) => text.find_row(),
            Rows::Table(table) => {
                table.reader.find_row().map(|it| if it { Found::Row } else { Found::End(State::Read) })
            }
        };
        found.or_else(|error| if self.opened.is_intact() { Err(error) } else { Ok(Found::Disturbed) })
    }

    pub fn take(&mut self, room: Room) -> Result<Run, IoError> {
        match &mut self.rows {
            Rows::Text(text) => Ok(text.take(room)),
            Rows::Table(table) => table.take(&self.opened, room),
        }
    }

    /// Writes what has been given out in the file's entry.
    pub fn record(&self, known: &mut Known) {
        match &self.rows {
            Rows::Text(text) => text.record(known),
            Rows::Table(table) if table.given > 0 => {
                (known.read, known.rows) = (table.whole.clone(), Some(table.given))
            }
            _ => {}
        }
    }
}

impl Rows {
    fn open(
        opened: &Arc<Opened>,
        known: &Known,
        format: &Arc<Format>,
        is_final: bool,
    ) -> Result<Option<Rows>, IoError> {
        let Content::Rows(Probe { start, first_row, head, body, new_fields, .. }) = format.probe(opened)? else {
            return Ok(None);
        };
        if known.is_unread() && (start, first_row) != (known.start, known.first_row) {
            return Ok(None);
        }
        let head = if start == known.start { head } else { opened.read_at(known.start, END_BYTES)? };
        let mut stream = opened.file.open_at(known.offset() - known.read.end_len() as u64)?;
        let tail = opened.read_next(&mut stream, known.read.end_len())?;
        if !known.read.has_head(&head) || !known.read.has_tail(&tail) {
            return Ok(None);
        }
        format.refuse_new_fields(&opened.file, &new_fields)?;
        Ok(Some(match body {
            Body::Table(table) => Rows::Table(Box::new(TableRows::open(opened, &table, known, format)?)),
            Body::Text(text) => {
                let text = TextFile { start: known.start, ..text };
                let digest = Digest::resume(&known.read, &head, tail);
                Rows::Text(Box::new(TextRows::new(opened, text, stream, digest, format, is_final)?))
            }
        }))
    }
}

struct TableRows {
    reader: TableReader,
    whole: Fingerprint,
    given: u64,
    row_bytes: f64,
}

impl TableRows {
    fn open(opened: &Opened, table: &OneTable, known: &Known, format: &Format) -> Result<TableRows, IoError> {
        let size = opened.stamp().size;
        let whole = if opened.is_plain() && known.read.len == size {
            known.read.clone()
        } else if opened.is_plain() && format.kind == FileFormat::Parquet {
            // Its footer describes all of it, and a scan of a few columns should not have to read the others.
            let tail = opened.read_at(size.saturating_sub(END_BYTES as u64), END_BYTES)?;
            Fingerprint::of_ends(size, &opened.read_at(0, END_BYTES)?, &tail)
        } else {
            Digest::of(opened.file.open()?).map_err(|error| opened.file.failed(error))?.fingerprint()
        };
        let (mut reader, given) = (format.table_reader(table), known.rows.unwrap_or(0));
        let mut skipped = 0;
        while skipped < given {
            let Some((rows, _)) = reader.take(given - skipped, false)? else { break };
            skipped += rows as u64;
        }
        Ok(TableRows { reader, whole, given, row_bytes: table.rows().map_or(0.0, |rows| size as f64 / rows as f64) })
    }

    fn take(&mut self, opened: &Arc<Opened>, room: Room) -> Result<Run, IoError> {
        let limit = room.rows.unwrap_or(((room.bytes as f64 / self.row_bytes).ceil() as u64).max(1));
        let (rows, morsels) = self.reader.take(limit, true)?.expect("a row was found");
        self.given += rows as u64;
        // These rows are read later, when it is too late to take them back. Failing the batch commits nothing.
        let (path, opened) = (opened.file.name.clone(), opened.clone());
        let check = iter::once_with(move || {
            let message = "the file was overwritten while it was being read; the next run goes on without this batch";
            (!opened.is_intact()).then(|| Err(opened.file.bad_file(message)))
        });
        let bytes = (rows as f64 * self.row_bytes).ceil() as u64;
        Ok(Run { rows: rows as u64, bytes, path, morsels: Box::new(morsels.chain(check.flatten())), piece: None })
    }
}
