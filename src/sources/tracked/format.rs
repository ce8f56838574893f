//! All that tracking asks of a format: where a file's data starts, what its first row is, and how to decode the rest.

use std::sync::Arc;
use std::time::Duration;

use memchr::memrchr2;

use super::fields::Fields;
use super::fingerprint::{END_BYTES, FirstRow};
use super::ledger::is_recent;
use super::opened::Opened;
use crate::compute::format::json_objects;
use crate::data::{Field, Share, quote_name};
use crate::plan::endpoint::{FileFormat, FileSource, ReadOptions};
use crate::sources::columnar::known::{OneTable, TableReader};
use crate::sources::file::SourceFile;
use crate::sources::text::{BYTE_ORDER_MARK, MAX_ROW_BYTES, TextFile, sample_bytes};
use crate::sources::{KnownField, ReadRequest, csv, jsonl, lines};
use crate::support::IoError;

/// A compressed file is first decompressed to see whether it is complete, if that is cheap or it may well not be.
const CHEAP_TO_CHECK_BYTES: u64 = 256 << 10;
const MAY_BE_GROWING: Duration = Duration::from_secs(10);

pub struct Format {
    pub kind: FileFormat,
    pub options: ReadOptions,
    pub fields: Fields,
    pub request: ReadRequest,
}

pub enum Content {
    NoRows,
    /// It is compressed or columnar, and has no proper end yet.
    CutShort,
    Rows(Probe),
}

/// The start of a file that has rows.
pub struct Probe {
    pub start: u64,
    pub first_row: FirstRow,
    /// Whether the first row is unfinished.
    pub is_stub: bool,
    /// The data from `start` on: at least [`END_BYTES`], or all of it.
    pub head: Vec<u8>,
    pub body: Body,
    /// Fields of the file that the source lacks.
    pub new_fields: Vec<Field>,
}

pub enum Body {
    Text(TextFile),
    Table(OneTable),
}

impl Format {
    /// For looking at files without decoding them.
    pub fn without_columns(source: &FileSource, fields: Fields) -> Format {
        let options = ReadOptions { samples_all: fields.has_late_encoding, ..source.options.clone() };
        Format { kind: source.format, options, fields, request: request_of(Vec::new()) }
    }

    /// Offsets and fingerprints are those of the decoded text, so every run must take a file to have one encoding.
    pub fn decoded(&self, file: Arc<SourceFile>) -> Arc<SourceFile> {
        if self.is_columnar() { file } else { file.as_text(&self.options, sample_bytes(1)) }
    }

    pub fn is_columnar(&self) -> bool {
        matches!(self.kind, FileFormat::Parquet | FileFormat::Arrow)
    }

    pub fn chunk_bytes(&self) -> usize {
        self.request.chunk_bytes.clamp(1, MAX_ROW_BYTES)
    }

    /// Whether the program would also have wanted a field that turns up later.
    fn reads_all(&self) -> bool {
        !self.fields.is_only_schema && !self.fields.known.is_empty() && self.request.minds_new_fields
    }

    pub fn text_file(&self, file: Arc<SourceFile>) -> Result<(TextFile, Vec<Field>), IoError> {
        let known = &self.fields.known;
        match self.kind {
            FileFormat::Csv => csv::known::text_file(file, known, &self.options, &self.request),
            FileFormat::Jsonl => {
                Ok((jsonl::known::text_file(file, known, &self.options, &self.request, self.reads_all())?, vec![]))
            }
            _ => Ok((lines::text_file(file, &self.options, &self.request), vec![])),
        }
    }

    pub fn table_reader(&self, table: &OneTable) -> TableReader {
        table.reader(&self.fields.known, self.options.has_rejects, &self.request)
    }

    pub fn new_fields_of(&self, table: &OneTable) -> Vec<Field> {
        let is_new = |field: &Field| self.fields.known.iter().all(|known| known.source.field.name != field.name);
        table.fields().into_iter().map(|own| own.field).filter(is_new).collect()
    }

    /// Rows are not passed on with a field silently missing.
    pub fn refuse_new_fields(&self, file: &SourceFile, new_fields: &[Field]) -> Result<(), IoError> {
        let Some(field) = new_fields.first().filter(|_| self.reads_all()) else { return Ok(()) };
        Err(file.bad_file(format!(
            "it has the field {}, which the source did not have when the run started; run again with `schema: {{{field}}}`",
            quote_name(&field.name)
        )))
    }

    /// Whether what follows a file's last whole record is no row, not even an unfinished one.
    pub fn is_padding(&self, rest: &[u8]) -> bool {
        match self.kind {
            FileFormat::Jsonl => rest.trim_ascii().is_empty(),
            FileFormat::Csv => csv::without_end_mark(rest).is_empty(),
            _ => rest.is_empty(),
        }
    }

    /// As [`Format::probe`], but also looks at the end of a compressed file.
    pub fn probe_unknown(&self, opened: &Opened) -> Result<Content, IoError> {
        let stamp = opened.stamp();
        if (stamp.size <= CHEAP_TO_CHECK_BYTES || is_recent(stamp.mtime, MAY_BE_GROWING)) && opened.ends_early() {
            return Ok(Content::CutShort);
        }
        self.probe(opened)
    }

    pub fn probe(&self, opened: &Opened) -> Result<Content, IoError> {
        match if self.is_columnar() { self.probe_table(opened) } else { self.probe_text(opened) } {
            Err(IoError::BadFile { .. }) if opened.ends_early() => Ok(Content::CutShort),
            content => content,
        }
    }

    fn probe_text(&self, opened: &Opened) -> Result<Content, IoError> {
        let mut limit = END_BYTES + END_BYTES / 8;
        loop {
            let sample = opened.file.sample(limit, |_| true)?;
            let whole_file = sample.is_whole.then_some(&sample.bytes[..]);
            let Some((mut text, new_fields)) = self.lay_out(opened, whole_file)? else { return Ok(Content::NoRows) };
            if text.start == 0 && sample.bytes.starts_with(BYTE_ORDER_MARK) {
                text.start = BYTE_ORDER_MARK.len() as u64;
            }
            let data = sample.bytes.get(text.start as usize..).unwrap_or_default();
            let (records, rest) = data.split_at(text.format.whole_records(data));
            let first = match text.format.first_rows(records, 1) {
                (len, 1) if sample.is_whole || data.len() >= END_BYTES => Some((len, false)),
                _ if !sample.is_whole => None,
                _ if self.is_padding(rest) || text.format.first_rows(rest, 1).1 == 0 => return Ok(Content::NoRows),
                _ => Some((data.len(), !text.format.is_finished(rest))),
            };
            if let Some((len, is_stub)) = first {
                let (start, first_row, head) = (text.start, FirstRow::of(&data[..len]), data.to_vec());
                return Ok(Content::Rows(Probe {
                    start,
                    first_row,
                    is_stub,
                    head,
                    body: Body::Text(text),
                    new_fields,
                }));
            } else if limit > MAX_ROW_BYTES {
                let message = format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(opened.file.bad_file(message));
            }
            limit = (limit * 8).min(MAX_ROW_BYTES + 2 * END_BYTES);
        }
    }

    /// An unfinished last line has no say in how a header is understood. `None` if the header itself is unfinished.
    fn lay_out(&self, opened: &Opened, whole_file: Option<&[u8]>) -> Result<Option<(TextFile, Vec<Field>)>, IoError> {
        let Some(bytes) = whole_file.filter(|_| self.kind == FileFormat::Csv) else {
            return self.text_file(opened.file.clone()).map(Some);
        };
        let Some(line_end) = memrchr2(b'\n', b'\r', bytes) else { return Ok(self.text_file(opened.file.clone()).ok()) };
        let (text, new_fields) = match self.text_file(opened.cut_at(Some(line_end as u64 + 1))) {
            Err(IoError::BadRow { .. }) if csv::known::has_no_whole_record(bytes) => return Ok(None),
            laid_out => laid_out?,
        };
        Ok(Some((TextFile { file: opened.file.clone(), ..text }, new_fields)))
    }

    fn probe_table(&self, opened: &Opened) -> Result<Content, IoError> {
        // Too short even to tell whether it is compressed.
        if opened.stamp().size < 4 {
            return Ok(Content::NoRows);
        }
        let Some(table) = OneTable::open_if_complete(opened.file.clone(), self.kind)? else {
            return Ok(Content::CutShort);
        };
        let Some(first_row) = first_row_of(&table)? else { return Ok(Content::NoRows) };
        let (head, new_fields) = (opened.read_at(0, END_BYTES)?, self.new_fields_of(&table));
        Ok(Content::Rows(Probe { start: 0, first_row, is_stub: false, head, body: Body::Table(table), new_fields }))
    }
}

fn request_of(columns: Vec<usize>) -> ReadRequest {
    ReadRequest {
        columns,
        minds_new_fields: false,
        conditions: Vec::new(),
        joined: Vec::new(),
        share: Share::ALL,
        batch_rows: None,
        partitions: 1,
        morsel_rows: 1,
        chunk_bytes: 1,
    }
}

/// The row as JSON, since a file that is written again with more rows need share no bytes with the old one.
fn first_row_of(table: &OneTable) -> Result<Option<FirstRow>, IoError> {
    let own = |source| KnownField { source, is_declared: false, details: serde_json::Value::Null };
    let fields: Vec<KnownField> = table.fields().into_iter().map(own).collect();
    let mut reader = table.reader(&fields, false, &request_of((0..fields.len()).collect()));
    let Some((_, mut morsels)) = reader.take(1, false)? else { return Ok(None) };
    let names: Vec<String> = fields.iter().map(|known| known.source.field.name.clone()).collect();
    // A value that cannot be read is an error only for a program that needs it.
    let text = morsels.next().and_then(Result::ok).map(|row| json_objects(&names, &row).concat());
    Ok(Some(FirstRow::of(text.unwrap_or_default().as_bytes())))
}
