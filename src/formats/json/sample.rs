//! Samples a JSON file: the start of it gives its framing, the types of its keys, and an estimate of its rows.

use std::io::Read;
use std::sync::Arc;

use super::decode::{JsonFormat, JsonScan};
use super::errors::malformed;
use super::framing::{Framing, RowScanner};
use crate::compute::json::ObservedType;
use crate::formats::text::{
    BYTE_ORDER_MARK, Chunk, MAX_FIELDS, MAX_ROW_BYTES, TextFile, sample_all, sample_bytes, split_at_bad_text,
    without_byte_order_mark,
};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

pub struct SampledFile {
    pub file: Arc<InputFile>,
    pub framing: Framing,
    pub estimated_rows: Option<u64>,
    pub is_partly_sampled: bool,
}

impl SampledFile {
    /// Adds the first rows of the file to `observed`.
    pub fn sample(
        file: Arc<InputFile>,
        bytes: usize,
        options: &ReadOptions,
        observed: &mut ObservedType,
    ) -> Result<SampledFile, IoError> {
        let (framing, chunk) = first_chunk(&file, bytes, options.has_rejects)?;
        let (sample_len, sample_end) = (chunk.bytes.len(), chunk.offset + chunk.bytes.len() as u64);
        let (is_whole, has_more) = (chunk.ends_file, !chunk.ends_file && !file.is_pipe());
        let format = Arc::new(JsonFormat { framing, scan: Arc::new(JsonScan::for_sample(options.has_rejects)) });
        // The sample is empty if the first row is over the limit.
        let samples_all = options.samples_all || sample_len == 0;
        let (first, rows) = observe(&format, chunk, options.has_rejects)?;
        observed.merge(first);
        if has_more && samples_all {
            let rest = TextFile { file: file.clone(), start: sample_end, format: format.clone() };
            sample_all(rest, |chunk| observe(&format, chunk, options.has_rejects), |(later, _)| observed.merge(later))?;
        }
        if observed.keys().len() > MAX_FIELDS {
            return Err(too_many_fields(&file));
        }
        let scale = |bytes: u64| (bytes as f64 / sample_len.max(1) as f64 * rows as f64) as u64;
        let estimated_rows = if is_whole { Some(rows) } else { file.estimated_bytes().map(scale) };
        Ok(SampledFile { file, framing, estimated_rows, is_partly_sampled: has_more && !samples_all })
    }

    /// Adds the first good rows from `start` on to `observed`. The file may be growing, so an unfinished row is left out.
    /// The caller has held it open only for this, so the result does not.
    pub fn sample_rest(file: Arc<InputFile>, start: u64, observed: &mut ObservedType) -> Result<SampledFile, IoError> {
        let framing = framing_of(&file)?;
        let format = JsonFormat { framing, scan: Arc::default() };
        let (mut stream, mut text) = (file.open_at(start)?, Vec::new());
        let is_partly_sampled = loop {
            let wanted = sample_bytes(1).max(text.len());
            let read =
                stream.by_ref().take(wanted as u64).read_to_end(&mut text).map_err(|error| file.failed(error))?;
            let mut len = framing.whole_records(&text);
            if read < wanted && framing.is_closed(&text[len..]) {
                len = text.len();
            }
            let chunk = Chunk::new(file.clone(), start, text.drain(..len).collect(), false);
            observed.merge(observe(&format, chunk, true)?.0);
            if observed.keys().len() > MAX_FIELDS {
                return Err(too_many_fields(&file));
            }
            if read < wanted {
                break false;
            } else if len > 0 || text.len() > MAX_ROW_BYTES {
                break true;
            }
        };
        let file = Arc::new(InputFile::named(file.name.clone()));
        Ok(SampledFile { file, framing, estimated_rows: None, is_partly_sampled })
    }
}

pub fn framing_of(file: &InputFile) -> Result<Framing, IoError> {
    const START_BYTES: usize = 4096;
    let start = file.sample(START_BYTES, |bytes| !without_byte_order_mark(bytes).trim_ascii().is_empty())?;
    Ok(Framing::of(without_byte_order_mark(&start.bytes)))
}

fn too_many_fields(file: &InputFile) -> IoError {
    file.bad_file(format!("there are more fields than the limit of {MAX_FIELDS}"))
}

/// The types in a chunk's rows, and the number of rows. A row that will be rejected leaves no trace.
fn observe(format: &JsonFormat, chunk: Chunk, has_rejects: bool) -> Result<(ObservedType, u64), IoError> {
    let (mut observed, mut rows) = (ObservedType::default(), 0);
    let pieces = if has_rejects { split_at_bad_text(format, chunk) } else { vec![Ok(chunk)] };
    for chunk in pieces.iter().flatten() {
        let mut scanner = RowScanner::new(format.framing, chunk);
        loop {
            let more = scanner.row(|text, at| {
                if has_rejects {
                    format.framing.check_syntax(text, at)?;
                }
                observed.observe(text, at)
            });
            match more {
                Ok(true) => rows += 1,
                Ok(false) => break,
                Err(_) if has_rejects => _ = scanner.skip_record(),
                Err(error) => return Err(chunk.error(malformed(&scanner, &error))),
            }
            if observed.keys().len() > MAX_FIELDS {
                return Err(too_many_fields(&chunk.file));
            }
        }
    }
    Ok((observed, rows))
}

/// The whole rows among the first `limit` bytes, or among more if it takes more to hold one.
fn first_chunk(file: &Arc<InputFile>, mut limit: usize, has_rejects: bool) -> Result<(Framing, Chunk), IoError> {
    let whole_rows = |bytes: &[u8]| {
        let text = without_byte_order_mark(bytes);
        let framing = Framing::of(text);
        let len = framing.whole_records(text);
        if framing.first_rows(&text[..len], 1).1 > 0 { Some(len) } else { None }
    };
    loop {
        let sample = file.sample(limit, |bytes| whole_rows(bytes).is_some())?;
        let text = without_byte_order_mark(&sample.bytes);
        let len = if sample.is_whole { Some(text.len()) } else { whole_rows(&sample.bytes) };
        let offset = (sample.bytes.len() - text.len()) as u64;
        let ends_file = sample.is_whole && file.cut_at.is_none();
        let chunk = Chunk::new(file.clone(), offset, text[..len.unwrap_or(0)].to_vec(), ends_file);
        if len.is_some() || (has_rejects && limit > MAX_ROW_BYTES) {
            return Ok((Framing::of(text), chunk));
        } else if limit > MAX_ROW_BYTES {
            return Err(file.bad_file(format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)));
        }
        limit = (limit * 8).min(MAX_ROW_BYTES + BYTE_ORDER_MARK.len() + 2);
    }
}
