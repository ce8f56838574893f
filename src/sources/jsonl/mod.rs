//! JSON Lines, or one JSON array of objects.
//!
//! `layout` finds the rows, `decode` reads them with `compute::json`, and `explain` words what went wrong.

mod decode;
mod explain;
pub(super) mod known;
mod layout;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::buffer::Buffer;

use self::decode::{JsonFormat, Scan, Types};
use self::layout::{Layout, Walk};
use super::detected::summarize;
use super::file::SourceFile;
use super::text::{
    BYTE_ORDER_MARK, Chunk, MAX_FIELDS, MAX_ROW_BYTES, TextFile, sample_bytes, split_at_bad_text, survey_all,
    text_reader, with_rejects,
};
use super::{Findings, Input, ReadRequest, Reader};
use crate::compute::json::Shape;
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::support::IoError;

pub fn inspect(files: Vec<Arc<SourceFile>>, source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    let sample_bytes = sample_bytes(files.len());
    let mut shape = Shape::default();
    let files = files.into_iter().map(|file| JsonFile::sample(file, sample_bytes, &source.options, &mut shape));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let mut fields = shape.fields();
    let positions: HashMap<&str, usize> = shape.keys().zip(0..).collect();
    for declared in &source.schema {
        match positions.get(declared.name.as_str()) {
            Some(&position) => fields[position].ty = declared.ty.clone(),
            None => fields.push(declared.clone()),
        }
    }
    Ok(Box::new(JsonInput {
        files,
        fields: fields.iter().map(|field| SourceField { field: field.clone(), unreadable: None }).collect(),
        types: Types { fields, schema: source.schema.clone(), sample: Some(Arc::new(shape)) },
        options: source.options.clone(),
    }))
}

struct JsonInput {
    files: Vec<JsonFile>,
    fields: Vec<SourceField>,
    types: Types,
    options: ReadOptions,
}

struct JsonFile {
    file: Arc<SourceFile>,
    layout: Layout,
    estimated_rows: Option<u64>,
    is_partly_sampled: bool,
}

impl JsonFile {
    /// Adds the first rows of the file to `shape`.
    fn sample(
        file: Arc<SourceFile>,
        bytes: usize,
        options: &ReadOptions,
        shape: &mut Shape,
    ) -> Result<JsonFile, IoError> {
        let (layout, chunk) = first_chunk(&file, bytes)?;
        let (sample_len, sample_end) = (chunk.bytes.len(), chunk.offset + chunk.bytes.len() as u64);
        let (is_whole, has_more) = (chunk.ends_file, !chunk.ends_file && !file.is_pipe());
        let format = Arc::new(JsonFormat { layout, scan: Arc::default() });
        let (first, rows) = observe(&format, chunk, options.has_rejects)?;
        shape.merge(first);
        if has_more && options.samples_all {
            let rest = TextFile { file: file.clone(), start: sample_end, format: format.clone() };
            survey_all(rest, |chunk| observe(&format, chunk, options.has_rejects), |(later, _)| shape.merge(later))?;
        }
        if shape.keys().len() > MAX_FIELDS {
            return Err(too_many_fields(&file));
        }
        let scale = |bytes: u64| (bytes as f64 / sample_len.max(1) as f64 * rows as f64) as u64;
        let estimated_rows = if is_whole { Some(rows) } else { file.estimated_bytes().map(scale) };
        Ok(JsonFile { file, layout, estimated_rows, is_partly_sampled: has_more && !options.samples_all })
    }
}

fn too_many_fields(file: &SourceFile) -> IoError {
    file.bad_file(format!("there are more fields than the limit of {MAX_FIELDS}"))
}

/// What a chunk's rows hold, and their number. One that will be rejected leaves no trace.
fn observe(format: &JsonFormat, chunk: Chunk, has_rejects: bool) -> Result<(Shape, u64), IoError> {
    let (mut shape, mut rows) = (Shape::default(), 0);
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
fn first_chunk(file: &Arc<SourceFile>, mut limit: usize) -> Result<(Layout, Chunk), IoError> {
    let whole_rows = |bytes: &[u8]| {
        let text = without_mark(bytes);
        let layout = Layout::of(text);
        let len = layout.whole_records(text);
        (layout.first_rows(&text[..len], 1).1 > 0).then_some(len)
    };
    loop {
        let sample = file.sample(limit, |bytes| whole_rows(bytes).is_some())?;
        let text = without_mark(&sample.bytes);
        let len = if sample.is_whole { Some(text.len()) } else { whole_rows(&sample.bytes) };
        let offset = (sample.bytes.len() - text.len()) as u64;
        let bytes = Buffer::from(&text[..len.unwrap_or(0)]);
        let ends_file = sample.is_whole && file.cut_at.is_none();
        let chunk = Chunk { bytes, file: file.clone(), offset, lines_before: Some(0), uncounted: None, ends_file };
        if len.is_some() {
            return Ok((Layout::of(text), chunk));
        } else if limit > MAX_ROW_BYTES {
            return Err(file.bad_file(format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)));
        }
        limit = (limit * 8).min(MAX_ROW_BYTES + BYTE_ORDER_MARK.len() + 2);
    }
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

impl Input for JsonInput {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().filter_map(|json| json.file.path.clone()).collect()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().map(|json| json.estimated_rows).sum()
    }

    fn findings(&self) -> Findings {
        let blank_fields =
            |shape: &Shape| shape.keys().filter(|key| shape.member(key).has_blanks()).map(String::from).collect();
        Findings {
            detected: summarize(self.files.iter().map(|json| (&*json.file, &[][..]))),
            is_partial: self.files.iter().any(|json| json.is_partly_sampled),
            blank_fields: self.types.sample.as_deref().map_or_else(Vec::new, blank_fields),
            ..Findings::default()
        }
    }

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        let scan = Arc::new(Scan::new(&self.types, &request, request.minds_new_fields, self.options.has_rejects));
        let text_file = |json: &JsonFile| {
            let format = with_rejects(JsonFormat { layout: json.layout, scan: scan.clone() }, &self.options);
            TextFile { file: json.file.clone(), start: 0, format }
        };
        Ok(text_reader(self.files.iter().map(text_file).collect(), &request))
    }
}
