//! What the first rows of a JSON file show of its fields.

use std::sync::Arc;

use super::decode::JsonFormat;
use super::layout::{Layout, Walk};
use crate::compute::json::ObservedType;
use crate::formats::text::{
    BYTE_ORDER_MARK, Chunk, MAX_FIELDS, MAX_ROW_BYTES, TextFile, sample_all, split_at_bad_text, without_byte_order_mark,
};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

pub struct JsonFile {
    pub file: Arc<InputFile>,
    pub layout: Layout,
    pub estimated_rows: Option<u64>,
    pub is_partly_sampled: bool,
}

impl JsonFile {
    /// Adds the first rows of the file to `shape`.
    pub fn sample(
        file: Arc<InputFile>,
        bytes: usize,
        options: &ReadOptions,
        shape: &mut ObservedType,
    ) -> Result<JsonFile, IoError> {
        let (layout, chunk) = first_chunk(&file, bytes)?;
        let (sample_len, sample_end) = (chunk.bytes.len(), chunk.offset + chunk.bytes.len() as u64);
        let (is_whole, has_more) = (chunk.ends_file, !chunk.ends_file && !file.is_pipe());
        let format = Arc::new(JsonFormat { layout, scan: Arc::default() });
        let (first, rows) = observe(&format, chunk, options.has_rejects)?;
        shape.merge(first);
        if has_more && options.samples_all {
            let rest = TextFile { file: file.clone(), start: sample_end, format: format.clone() };
            sample_all(rest, |chunk| observe(&format, chunk, options.has_rejects), |(later, _)| shape.merge(later))?;
        }
        if shape.keys().len() > MAX_FIELDS {
            return Err(too_many_fields(&file));
        }
        let scale = |bytes: u64| (bytes as f64 / sample_len.max(1) as f64 * rows as f64) as u64;
        let estimated_rows = if is_whole { Some(rows) } else { file.estimated_bytes().map(scale) };
        Ok(JsonFile { file, layout, estimated_rows, is_partly_sampled: has_more && !options.samples_all })
    }
}

fn too_many_fields(file: &InputFile) -> IoError {
    file.bad_file(format!("there are more fields than the limit of {MAX_FIELDS}"))
}

/// What a chunk's rows hold, and their number. One that will be rejected leaves no trace.
fn observe(format: &JsonFormat, chunk: Chunk, has_rejects: bool) -> Result<(ObservedType, u64), IoError> {
    let (mut shape, mut rows) = (ObservedType::default(), 0);
    let pieces = if has_rejects { split_at_bad_text(format, chunk) } else { vec![Ok(chunk)] };
    for chunk in pieces.iter().flatten() {
        let mut walk = Walk::new(format.layout, chunk);
        loop {
            let more = walk.row(|text, at| {
                if has_rejects {
                    format.layout.check_row(text, at)?;
                }
                shape.observe(text, at)
            });
            match more {
                Ok(true) => rows += 1,
                Ok(false) => break,
                Err(_) if has_rejects => _ = walk.pass_over(),
                Err(fault) => return Err(chunk.error(walk.malformed(&fault))),
            }
            if shape.keys().len() > MAX_FIELDS {
                return Err(too_many_fields(&chunk.file));
            }
        }
    }
    Ok((shape, rows))
}

/// The whole rows among the first `limit` bytes, or among more if it takes more to hold one.
fn first_chunk(file: &Arc<InputFile>, mut limit: usize) -> Result<(Layout, Chunk), IoError> {
    let whole_rows = |bytes: &[u8]| {
        let text = without_byte_order_mark(bytes);
        let layout = Layout::of(text);
        let len = layout.whole_records(text);
        (layout.first_rows(&text[..len], 1).1 > 0).then_some(len)
    };
    loop {
        let sample = file.sample(limit, |bytes| whole_rows(bytes).is_some())?;
        let text = without_byte_order_mark(&sample.bytes);
        let len = if sample.is_whole { Some(text.len()) } else { whole_rows(&sample.bytes) };
        let offset = (sample.bytes.len() - text.len()) as u64;
        let ends_file = sample.is_whole && file.cut_at.is_none();
        let chunk = Chunk::new(file.clone(), offset, text[..len.unwrap_or(0)].to_vec(), ends_file);
        if len.is_some() {
            return Ok((Layout::of(text), chunk));
        } else if limit > MAX_ROW_BYTES {
            return Err(file.bad_file(format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)));
        }
        limit = (limit * 8).min(MAX_ROW_BYTES + BYTE_ORDER_MARK.len() + 2);
    }
}
