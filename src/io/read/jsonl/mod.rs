//! JSON Lines, or one JSON array of objects.
//!
//! `layout` finds the rows, `compute::json` decodes them, and `explain` words what went wrong.

mod explain;
pub(super) mod known;
mod layout;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::Buffer;

use super::file::SourceFile;
use super::text::{BYTE_ORDER_MARK, Chunk, MAX_ROW_BYTES, TextFile, TextFormat, text_reader};
use super::{Input, Morsels, ReadRequest, Reader};
use crate::compute::json::{Decoder, Rules, Shape};
use crate::data::{Field, Rows};
use crate::io::IoError;
use crate::plan::endpoint::SourceField;
use layout::{Layout, Walk};

/// How much of each file is sampled. Many files share a budget, so that a program starts quickly.
const MAX_SAMPLE_BYTES: usize = 1 << 20;
const MIN_SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_BUDGET: usize = 8 << 20;

const MAX_FIELDS: usize = 100_000;

pub fn inspect(files: Vec<Arc<SourceFile>>, schema: &[Field]) -> Result<Box<dyn Input>, IoError> {
    let sample_bytes = (SAMPLE_BUDGET / files.len().max(1)).clamp(MIN_SAMPLE_BYTES, MAX_SAMPLE_BYTES);
    let mut shape = Shape::default();
    let files = files.into_iter().map(|file| JsonFile::sample(file, sample_bytes, &mut shape));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let mut fields = shape.fields();
    for declared in schema {
        match fields.iter_mut().find(|field| field.name == declared.name) {
            Some(field) => field.ty = declared.ty.clone(),
            None => fields.push(declared.clone()),
        }
    }
    let fields = fields.into_iter().map(|field| SourceField { field, unreadable: None }).collect();
    Ok(Box::new(JsonInput { files, fields, schema: schema.to_vec(), shape: Arc::new(shape) }))
}

struct JsonInput {
    files: Vec<JsonFile>,
    fields: Vec<SourceField>,
    schema: Vec<Field>,
    /// What the samples held.
    shape: Arc<Shape>,
}

struct JsonFile {
    file: Arc<SourceFile>,
    layout: Layout,
    estimated_rows: Option<u64>,
}

impl JsonFile {
    /// Adds the first rows of the file to `shape`.
    fn sample(file: Arc<SourceFile>, bytes: usize, shape: &mut Shape) -> Result<JsonFile, IoError> {
        let (layout, chunk) = first_chunk(&file, bytes)?;
        let mut walk = Walk::new(layout, &chunk);
        let mut rows = 0;
        while walk.row(|text, at| shape.observe(text, at)).map_err(|fault| walk.malformed(&fault))? {
            rows += 1;
        }
        if shape.keys().count() > MAX_FIELDS {
            return Err(file.bad_file(format!("there are more fields than the limit of {MAX_FIELDS}")));
        }
        let scale = |bytes: u64| (bytes as f64 / chunk.bytes.len().max(1) as f64 * rows as f64) as u64;
        let estimated_rows = if chunk.ends_file { Some(rows) } else { file.estimated_bytes().map(scale) };
        Ok(JsonFile { file, layout, estimated_rows })
    }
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
        let chunk = Chunk { bytes, file: file.clone(), offset, lines_before: Some(0), ends_file };
        if len.is_some() {
            return Ok((Layout::of(text), chunk));
        } else if limit > MAX_ROW_BYTES {
            return Err(file.bad_file(format!("the first row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)));
        }
        limit = (limit * 8).min(MAX_ROW_BYTES + MIN_SAMPLE_BYTES);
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

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        let scan = Arc::new(Scan {
            fields: request.columns.iter().map(|&column| self.fields[column].field.clone()).collect(),
            reads_all: !self.fields.is_empty() && request.columns.len() == self.fields.len(),
            schema: self.schema.clone(),
            shape: self.shape.clone(),
            is_sampled: true,
            morsel_rows: request.morsel_rows.max(1),
        });
        let text_file = |json: &JsonFile| {
            let format = Arc::new(JsonFormat { layout: json.layout, scan: scan.clone() });
            TextFile { file: json.file.clone(), start: 0, format }
        };
        Ok(text_reader(self.files.iter().map(text_file).collect(), &request))
    }
}

/// What to decode, of any file.
struct Scan {
    fields: Vec<Field>,
    /// Whether those are all the fields, so that the program would have wanted a key that turns up later too.
    reads_all: bool,
    schema: Vec<Field>,
    shape: Arc<Shape>,
    /// If not, `shape` is made from remembered types, and cannot tell which keys a declared type was meant to leave out.
    is_sampled: bool,
    morsel_rows: usize,
}

impl Scan {
    fn decoder(&self) -> Decoder {
        let rules_of = |field: &Field| {
            let is_declared = self.schema.iter().any(|declared| declared.name == field.name);
            let sample = (self.is_sampled || !is_declared).then(|| self.shape.member(&field.name));
            Rules { may_round: is_declared, sample }
        };
        Decoder::record(&self.fields, rules_of, self.reads_all.then_some(&self.shape))
    }

    /// Decodes the whole chunk at once, while it is in the cache. The rows before a bad one come before its error.
    fn decode(&self, layout: Layout, chunk: &Chunk) -> Vec<Result<Rows, IoError>> {
        let mut walk = Walk::new(layout, chunk);
        let mut decoder = self.decoder();
        let mut morsels = Vec::new();
        // No row with a field to decode is shorter than `{"":0}`.
        let room = self.morsel_rows.min(chunk.bytes.len() / (6 * self.fields.len().max(1)));
        loop {
            decoder.reserve(room);
            decoder.share(&chunk.bytes);
            let (mut len, mut more) = (0, Ok(true));
            while len < self.morsel_rows {
                more = walk.row(|text, at| decoder.read(text, at, len));
                if !matches!(more, Ok(true)) {
                    decoder.truncate(len);
                    break;
                }
                len += 1;
            }
            if len > 0 {
                morsels.push(Ok(Rows::new(decoder.finish(len).as_struct().columns().to_vec(), len)));
            }
            match more {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => morsels.push(Err(explain::bad_row(&walk, &fault, self))),
            }
            return morsels;
        }
    }
}

struct JsonFormat {
    layout: Layout,
    scan: Arc<Scan>,
}

impl TextFormat for JsonFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.layout.whole_records(text)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        self.layout.first_rows(text, limit)
    }

    fn is_finished(&self, last_record: &[u8]) -> bool {
        self.layout.is_closed(last_record)
    }

    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        Box::new(self.scan.decode(self.layout, &chunk).into_iter())
    }
}
