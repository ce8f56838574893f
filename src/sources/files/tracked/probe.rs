//! Probing: reading the start of a tracked file to learn where its data starts, its first row, and how to decode it.
//!
//! The file may still be being written, so a header alone or half a compressed stream is no error. It is an
//! [`IgnoreReason`], and the file is probed again once it has changed.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::fingerprint::{END_BYTES, FirstRow};
use super::offsets::{IgnoreReason, is_recent};
use super::open_file::OpenFile;
use crate::compute::stored_text::rows_as_text;
use crate::data::{Field, quote_name};
use crate::formats::text::{BYTE_ORDER_MARK, MAX_ROW_BYTES, sample_bytes, whole_records_so_far};
use crate::formats::{self, Body, KnownSchema, OpenedFile, ReadRequest};
use crate::plan::endpoint::{FileFormat, FileSource, ReadOptions};
use crate::sources::stored_fields::StoredFields;
use crate::storage::InputFile;
use crate::support::IoError;

/// A compressed file is first decompressed to see whether it is complete, if that is cheap or it may well not be.
const CHEAP_TO_CHECK_BYTES: u64 = 256 << 10;
const MAY_BE_GROWING: Duration = Duration::from_secs(10);

/// Opens files for a source whose fields are chosen.
pub struct Prober {
    format: FileFormat,
    options: ReadOptions,
    fields: StoredFields,
    pub request: ReadRequest,
}

#[derive(Clone, Copy)]
pub struct DataStart {
    /// Where the first row is, after any header.
    pub offset: u64,
    pub first_row: FirstRow,
    /// Whether the first row is unfinished.
    pub is_row_partial: bool,
    /// The stored NULs before the text, which `offset` does not count.
    pub hole: u64,
}

/// The start of a file that has rows.
pub struct Probe<'a> {
    pub file: &'a OpenFile,
    pub start: DataStart,
    /// The data from `start` on: at least [`END_BYTES`], or all of it.
    pub head: Vec<u8>,
    pub opened: OpenedFile,
}

impl Probe<'_> {
    /// The head of the data if it is taken to start at `offset`.
    pub fn head_at(&self, offset: u64) -> Result<Cow<'_, [u8]>, IoError> {
        Ok(if offset == self.start.offset {
            self.head[..].into()
        } else {
            self.file.read_at(offset, END_BYTES)?.into()
        })
    }
}

type Probed<'a> = Result<Probe<'a>, IgnoreReason>;

impl Prober {
    pub fn new(source: &FileSource, fields: StoredFields, request: &ReadRequest) -> Prober {
        let options = ReadOptions { samples_all: fields.has_late_encoding, ..source.options.clone() };
        let uses_new_fields = request.uses_new_fields && !fields.is_only_schema && !fields.known.is_empty();
        Prober { format: source.format, options, fields, request: ReadRequest { uses_new_fields, ..request.clone() } }
    }

    pub fn is_text(&self) -> bool {
        self.format.is_text()
    }

    pub fn has_given_encoding(&self) -> bool {
        self.options.encoding.is_some()
    }

    /// Decodes a file as `encoding:` or its sample says. The entry of a known file may say otherwise.
    pub fn as_utf8(&self, file: Arc<InputFile>) -> Arc<InputFile> {
        if self.is_text() { file.as_text(&self.options, sample_bytes(1)) } else { file }
    }

    fn schema(&self) -> KnownSchema<'_> {
        KnownSchema { fields: &self.fields.known, options: &self.options, request: &self.request }
    }

    /// Opens a file that need not be probed, such as a pipe.
    pub fn open(&self, file: Arc<InputFile>) -> Result<OpenedFile, IoError> {
        formats::of(self.format).open(self.as_utf8(file), self.schema())
    }

    fn open_growing(&self, file: &OpenFile, whole_text: Option<&[u8]>) -> Result<Option<OpenedFile>, IoError> {
        formats::of(self.format).open_growing(file.file.clone(), whole_text, self.schema())
    }

    /// Rows are not passed on with a field silently missing.
    pub fn refuse_new_fields(&self, file: &InputFile, new_fields: &[Field]) -> Result<(), IoError> {
        for field in new_fields {
            let name = quote_name(&field.name);
            let novelty = if self.fields.known.iter().any(|known| known.source.field.name == field.name) {
                format!("its field {name} has parts")
            } else if self.request.uses_new_fields {
                format!("it has the field {name},")
            } else {
                continue;
            };
            return Err(file.bad_file(format!(
                "{novelty} which the source did not have when the run started; run again with `schema: {{{field}}}`"
            )));
        }
        Ok(())
    }

    /// As [`Prober::probe`], but also looks at the end of a compressed file.
    pub fn probe_new<'a>(&self, file: &'a OpenFile) -> Result<Probed<'a>, IoError> {
        let stat = file.stat();
        if (stat.size <= CHEAP_TO_CHECK_BYTES || is_recent(stat.mtime, MAY_BE_GROWING)) && file.ends_early() {
            return Ok(Err(IgnoreReason::CutShort));
        }
        self.probe(file)
    }

    pub fn probe<'a>(&self, file: &'a OpenFile) -> Result<Probed<'a>, IoError> {
        let probed = if self.is_text() { self.probe_text(file) } else { self.probe_columnar(file) };
        match probed {
            Err(IoError::BadFile { .. }) if file.ends_early() => Ok(Err(IgnoreReason::CutShort)),
            probed => probed,
        }
    }

    fn probe_text<'a>(&self, file: &'a OpenFile) -> Result<Probed<'a>, IoError> {
        let mut limit = END_BYTES + END_BYTES / 8;
        loop {
            let sample = file.file.sample(limit, |_| true)?;
            let whole_text = if sample.is_whole { Some(&sample.bytes[..]) } else { None };
            let Some(mut opened) = self.open_growing(file, whole_text)? else { return Ok(Err(IgnoreReason::NoRows)) };
            let Body::Text(text) = &mut opened.body else { unreachable!("its format is one of text") };
            if text.start == 0 && sample.bytes.starts_with(BYTE_ORDER_MARK) {
                text.start = BYTE_ORDER_MARK.len() as u64;
            }
            let data = sample.bytes.get(text.start as usize..).unwrap_or_default();
            let format = &*text.format;
            let whole = if sample.is_whole { whole_records_so_far(format, data) } else { format.whole_records(data) };
            let (records, rest) = data.split_at(whole);
            let (first_row, is_row_partial) = match text.format.first_rows(records, 1) {
                (len, 1) if sample.is_whole || data.len() >= END_BYTES => (&data[..len], false),
                // The row will be rejected, and its start is enough to know the file by.
                _ if data.len() > MAX_ROW_BYTES && format.has_rejects() => {
                    (&data[..format.likely_stray_record(data).unwrap_or(END_BYTES)], false)
                }
                _ if !sample.is_whole && limit > MAX_ROW_BYTES => {
                    let message = format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                    return Err(file.file.bad_file(message));
                }
                _ if !sample.is_whole => {
                    limit = (limit * 8).min(MAX_ROW_BYTES + 2 * END_BYTES);
                    continue;
                }
                _ if text.format.is_padding(rest) || !text.format.has_row(rest) => {
                    return Ok(Err(IgnoreReason::NoRows));
                }
                _ => (data, !text.format.is_finished(rest)),
            };
            let hole = file.file.stored_size() - file.file.size;
            let start = DataStart { offset: text.start, first_row: FirstRow::of(first_row), is_row_partial, hole };
            return Ok(Ok(Probe { file, start, head: data.to_vec(), opened }));
        }
    }

    fn probe_columnar<'a>(&self, file: &'a OpenFile) -> Result<Probed<'a>, IoError> {
        // Too short even to tell whether it is compressed.
        if file.stat().size < 4 {
            return Ok(Err(IgnoreReason::NoRows));
        }
        let Some(opened) = self.open_growing(file, None)? else { return Ok(Err(IgnoreReason::CutShort)) };
        let Body::Columnar(columnar) = &opened.body else { unreachable!("its format is columnar") };
        let Some((names, row)) = columnar.first_row()? else { return Ok(Err(IgnoreReason::NoRows)) };
        // A file that is written again with more rows need share no bytes with the old one.
        let first_row = FirstRow::of(&rows_as_text(&names, &row));
        let start = DataStart { offset: 0, first_row, is_row_partial: false, hole: 0 };
        Ok(Ok(Probe { file, start, head: file.read_at(0, END_BYTES)?, opened }))
    }
}
