//! JSON Lines, or one JSON array of objects.
//!
//! JSON states no types, so `sample` observes the first rows of every file: `{"a":1}` and `{"a":0.5,"b":"x"}` give the
//! fields `a: float, b: string`. To read, `framing` finds the rows, `decode` turns them into arrays with
//! `compute::json`, and `errors` words what went wrong. Output is always an object on each line.

mod decode;
mod errors;
mod framing;
mod messages;
mod sample;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use self::decode::{JsonFormat, JsonScan};
use self::framing::Framing;
use self::sample::{SampledFile, framing_of};
use super::text::{TextFile, TextFormat, sample_bytes, summarize};
use super::write::{EncodedRows, Encoder, WriteOptions, encode_lines};
use super::{Body, Findings, Format, InferredFiles, KnownSchema, OpenedFile, ReadRequest};
use crate::compute::format::ObjectFormatter;
use crate::compute::json::ObservedType;
use crate::data::{Field, Rows};
use crate::plan::endpoint::{FileSource, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

pub struct Json;

impl Format for Json {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let sample_bytes = sample_bytes(files.len());
        let mut observed = ObservedType::default();
        let files =
            files.into_iter().map(|file| SampledFile::sample(file, sample_bytes, &source.options, &mut observed));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        Ok(Box::new(JsonFiles::new(files, observed, source)))
    }

    fn infer_rests(
        &self,
        rests: &mut dyn Iterator<Item = (Arc<InputFile>, u64)>,
        source: &FileSource,
    ) -> Option<Box<dyn InferredFiles>> {
        let mut observed = ObservedType::default();
        let sample = |(file, start)| SampledFile::sample_rest(file, start, &mut observed).ok();
        let files = rests.filter_map(sample).collect();
        Some(Box::new(JsonFiles::new(files, observed, &FileSource { schema: Vec::new(), ..source.clone() })))
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        let format = known_format(framing_of(&file)?, reading);
        Ok(OpenedFile { body: Body::Text(TextFile { file, start: 0, format }), new_fields: Vec::new() })
    }

    fn encoder(&self, fields: &[Field], _: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        Ok(Box::new(JsonlEncoder(fields.to_vec())))
    }
}

fn known_format(framing: Framing, reading: KnownSchema) -> Arc<dyn TextFormat> {
    let fields: Vec<_> = reading.fields.iter().map(|known| known.source.clone()).collect();
    let scan = Arc::new(JsonScan::new(
        &fields,
        reading.declared(),
        &reading.checked(),
        None,
        reading.options,
        reading.request,
    ));
    Arc::new(JsonFormat { framing, scan })
}

struct JsonFiles {
    files: Vec<SampledFile>,
    fields: Vec<SourceField>,
    observed: Arc<ObservedType>,
    source: FileSource,
}

impl JsonFiles {
    fn new(files: Vec<SampledFile>, observed: ObservedType, source: &FileSource) -> JsonFiles {
        let mut fields = observed.fields();
        fields.iter_mut().for_each(|field| source.options.inference.apply(field));
        let positions: HashMap<&str, usize> = observed.keys().zip(0..).collect();
        for declared in &source.schema {
            match positions.get(declared.name.as_str()) {
                Some(&position) => fields[position].ty = declared.ty.clone(),
                None => fields.push(declared.clone()),
            }
        }
        let fields = fields.into_iter().map(|field| SourceField { field, unreadable: None }).collect();
        JsonFiles { files, fields, observed: Arc::new(observed), source: source.clone() }
    }
}

impl InferredFiles for JsonFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().map(|json| json.estimated_rows).sum()
    }

    fn findings(&self) -> Findings {
        let blank_keys = self.observed.keys().filter(|key| self.observed.member(key).has_blanks());
        Findings {
            detected: summarize(self.files.iter().map(|json| (&*json.file, &[][..]))),
            is_partial: self.files.iter().any(|json| json.is_partly_sampled),
            blank_fields: blank_keys.map(String::from).collect(),
            time_fields: self.observed.time_fields(),
            ..Findings::default()
        }
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        let FileSource { schema, options, .. } = &self.source;
        let is_checked = |&at: &usize| options.has_rejects && schema.contains(&self.fields[at].field);
        let checked: Vec<usize> = (0..self.fields.len()).filter(is_checked).collect();
        let scan = Arc::new(JsonScan::new(
            &self.fields,
            schema.clone(),
            &checked,
            Some(self.observed.clone()),
            options,
            request,
        ));
        let body = |json: &SampledFile| {
            let format = Arc::new(JsonFormat { framing: json.framing, scan: scan.clone() });
            Body::Text(TextFile { file: json.file.clone(), start: 0, format })
        };
        self.files.iter().map(body).collect()
    }
}

struct JsonlEncoder(Vec<Field>);

impl Encoder for JsonlEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let objects = ObjectFormatter::new(self.0.iter().map(|field| field.name.as_str()), &rows.columns);
        Ok(encode_lines(rows.len, |row, out| objects.json(row, out)))
    }
}
