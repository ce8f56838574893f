//! JSON Lines, or one JSON array of objects.
//!
//! `layout` finds the rows, `decode` reads them with `compute::json`, and `explain` words what went wrong.

mod decode;
mod explain;
mod layout;
mod messages;
mod sample;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use self::decode::{JsonFormat, Scan, Types};
use self::layout::Layout;
use self::sample::JsonFile;
use super::messages::MessageCodec;
use super::text::{TextFile, TextFormat, sample_bytes, summarize, with_rejects, without_byte_order_mark};
use super::write::{Encoder, WriteOptions};
use super::{Body, Findings, Format, InferredFiles, KnownSchema, OpenedFile, ReadRequest};
use crate::compute::json::ObservedType;
use crate::data::Field;
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

pub struct Json;

impl Format for Json {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let sample_bytes = sample_bytes(files.len());
        let mut shape = ObservedType::default();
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
        Ok(Box::new(JsonFiles {
            files,
            fields: fields.iter().map(|field| SourceField { field: field.clone(), unreadable: None }).collect(),
            types: Types { fields, schema: source.schema.clone(), sample: Some(Arc::new(shape)) },
            options: source.options.clone(),
        }))
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        const START_BYTES: usize = 4096;
        let start = file.sample(START_BYTES, |bytes| !without_byte_order_mark(bytes).trim_ascii().is_empty())?;
        let format = known_format(Layout::of(without_byte_order_mark(&start.bytes)), reading);
        Ok(OpenedFile { body: Body::Text(TextFile { file, start: 0, format }), new_fields: Vec::new() })
    }

    fn message_codec(&self) -> Option<&dyn MessageCodec> {
        Some(self)
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        write::encoder(fields, options)
    }
}

fn known_format(layout: Layout, reading: KnownSchema) -> Arc<dyn TextFormat> {
    let fields = reading.fields.iter().map(|known| known.source.field.clone()).collect();
    let types = Types { fields, schema: reading.declared(), sample: None };
    let scan = Arc::new(Scan::new(&types, reading.request, reading.options.has_rejects));
    with_rejects(JsonFormat { layout, scan }, reading.options)
}

struct JsonFiles {
    files: Vec<JsonFile>,
    fields: Vec<SourceField>,
    types: Types,
    options: ReadOptions,
}

impl InferredFiles for JsonFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().map(|json| json.estimated_rows).sum()
    }

    fn findings(&self) -> Findings {
        let blank_fields = |shape: &ObservedType| {
            shape.keys().filter(|key| shape.member(key).has_blanks()).map(String::from).collect()
        };
        Findings {
            detected: summarize(self.files.iter().map(|json| (&*json.file, &[][..]))),
            is_partial: self.files.iter().any(|json| json.is_partly_sampled),
            blank_fields: self.types.sample.as_deref().map_or_else(Vec::new, blank_fields),
            ..Findings::default()
        }
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        let scan = Arc::new(Scan::new(&self.types, request, self.options.has_rejects));
        let body = |json: &JsonFile| {
            let format = with_rejects(JsonFormat { layout: json.layout, scan: scan.clone() }, &self.options);
            Body::Text(TextFile { file: json.file.clone(), start: 0, format })
        };
        self.files.iter().map(body).collect()
    }
}
