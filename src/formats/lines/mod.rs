//! Plain text: a row for each line or message, with the one field `line`.

mod decode;
mod records;
mod write;

use std::io;
use std::sync::Arc;

use self::decode::LineDecoder;
use super::messages::{MessageCodec, MessageDecoder, ValueWriter};
use super::text::{TextFile, count_lines, summarize};
use super::write::{Encoder, WriteOptions};
use super::{Body, Findings, Format, InferredFiles, KnownSchema, OpenedFile, ReadRequest};
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows, Type};
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

const SAMPLE_BYTES: usize = 16 << 10;

pub struct Lines;

fn line_field() -> Field {
    Field::new("line", Type::String)
}

impl Format for Lines {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let field = line_field();
        if let Some(other) = source.schema.iter().find(|&given| *given != field) {
            let message = format!("`schema:` has {other}, but the only field of `lines` is {field}");
            return Err(IoError::BadFile { path: source.paths.join(", "), message });
        }
        let fields = [SourceField { field, unreadable: None }];
        Ok(Box::new(LineFiles { files, options: source.options.clone(), fields }))
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        Ok(OpenedFile { body: body(file, reading.options, reading.request), new_fields: Vec::new() })
    }

    fn encoder(&self, _: &[Field], _: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        Ok(Box::new(write::LinesEncoder))
    }
}

impl MessageCodec for Lines {
    fn infer(&self, _: &[Vec<u8>]) -> Option<Vec<Field>> {
        Some(vec![line_field()])
    }

    fn decoder(&self, reading: KnownSchema) -> Box<dyn MessageDecoder> {
        Box::new(LineDecoder::new(reading.request, reading.options))
    }

    /// Of two fields, the line is the one that is not the key. Unlike a file's, it may be null or hold line breaks.
    fn value_writer<'a>(&self, _: &[Field], rows: &'a Rows, key: Option<usize>) -> Result<ValueWriter<'a>, String> {
        let field = if rows.columns.len() == 2 && key == Some(0) { 1 } else { 0 };
        let lines = ValueFormatter::new(&rows.columns[field]);
        Ok(Box::new(move |row, out| {
            if lines.is_null(row) {
                return false;
            }
            lines.text(row, out);
            true
        }))
    }
}

fn body(file: Arc<InputFile>, options: &ReadOptions, request: &ReadRequest) -> Body {
    Body::Text(TextFile { file, start: 0, format: Arc::new(LineDecoder::new(request, options)) })
}

struct LineFiles {
    files: Vec<Arc<InputFile>>,
    options: ReadOptions,
    fields: [SourceField; 1],
}

impl InferredFiles for LineFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        let bytes: u64 = self.files.iter().map(|file| file.estimated_bytes()).sum::<Option<_>>()?;
        let largest = self.files.iter().max_by_key(|file| file.size)?;
        let sample = largest.sample(SAMPLE_BYTES, |_| true).ok()?.bytes;
        let line_bytes = sample.len() as u64 / count_lines(&sample).max(1);
        Some(bytes / line_bytes.max(1))
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        self.files.iter().map(|file| body(file.clone(), &self.options, request)).collect()
    }

    fn findings(&self) -> Findings {
        Findings { detected: summarize(self.files.iter().map(|file| (&**file, &[][..]))), ..Findings::default() }
    }
}
