//! The [`Format`] that Parquet and Arrow both are. It opens files as tables, and tells a damaged file from one that is
//! still being written: the unfinished file starts with the format's magic bytes, and does not yet end with them.

use std::io::{self, Read};
use std::sync::Arc;

use hashbrown::HashMap;

use super::scan::SourceColumns;
use super::table::catch_errors;
use super::{ColumnarFile, Failure, Table, times, types};
use crate::data::Field;
use crate::formats::nested::with_new_fields;
use crate::formats::write::{Encoder, WriteOptions};
use crate::formats::{Body, Findings, Format, InferredFiles, KnownSchema, OpenedFile, ReadRequest};
use crate::plan::endpoint::{FileSource, Inference, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

type OpenTable = fn(&Arc<InputFile>) -> Result<Table, Failure>;
type NewEncoder = fn(&[Field], &WriteOptions) -> io::Result<Box<dyn Encoder>>;

pub struct ColumnarFormat {
    /// What error messages call the format.
    pub name: &'static str,
    /// The bytes that a file starts and ends with.
    pub magic: &'static [u8],
    /// The bytes that start the format's stream form, which has no footer.
    pub stream_magic: Option<&'static [u8]>,
    pub open_table: OpenTable,
    pub new_encoder: NewEncoder,
}

impl Format for ColumnarFormat {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let files = files.iter().map(|file| self.read_schema(file)).collect::<Result<_, _>>()?;
        Ok(infer_as(files, &source.schema, source.options.has_rejects, &source.options.inference))
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        Ok(with_known_schema(self.read_schema(&file)?, reading))
    }

    fn open_growing(
        &self,
        file: Arc<InputFile>,
        _: Option<&[u8]>,
        reading: KnownSchema,
    ) -> Result<Option<OpenedFile>, IoError> {
        let is_stream = self.stream_magic.map_or(Ok(false), |magic| may_start_with(&file, magic))?;
        let opened = self.read_schema(&file).and_then(|opened| {
            // A stream need not mark its end, so only reading it shows whether it stops within a record batch.
            if is_stream {
                opened.catch_errors(|| (opened.parts)(&[])?.try_for_each(|part| part.map(drop)))?;
            }
            Ok(opened)
        });
        match opened {
            Err(IoError::BadFile { .. }) if is_stream || self.lacks_footer(&file)? => Ok(None),
            opened => Ok(Some(with_known_schema(opened?, reading))),
        }
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        (self.new_encoder)(fields, options)
    }
}

impl ColumnarFormat {
    fn read_schema(&self, file: &Arc<InputFile>) -> Result<Arc<Table>, IoError> {
        catch_errors(file, self.name, || (self.open_table)(file)).map(Arc::new)
    }

    /// Whether the file starts as it should, and has no proper end yet.
    fn lacks_footer(&self, file: &InputFile) -> Result<bool, IoError> {
        if !may_start_with(file, self.magic)? {
            return Ok(false);
        }
        let len = self.magic.len() as u64;
        let from = if file.is_seekable() { file.size.saturating_sub(len).max(len) } else { len };
        let mut end = Vec::new();
        file.open_at(from)?.read_to_end(&mut end).map_err(|error| file.failed(error))?;
        Ok(!end.ends_with(self.magic))
    }
}

/// Whether a file starts with these bytes, as far as it goes.
fn may_start_with(file: &InputFile, magic: &[u8]) -> Result<bool, IoError> {
    Ok(magic.starts_with(&file.sample(magic.len(), |_| false)?.bytes))
}

/// Chooses the fields of tables that cannot be sampled again, with the types that `schema:` has `declared`.
pub fn infer(files: Vec<Arc<Table>>, declared: &[Field], has_rejects: bool) -> Box<dyn InferredFiles> {
    infer_as(files, declared, has_rejects, &types::with_strings_for_nulls())
}

fn infer_as(
    files: Vec<Arc<Table>>,
    declared: &[Field],
    has_rejects: bool,
    inference: &Inference,
) -> Box<dyn InferredFiles> {
    let fields = types::source_fields(&files, declared, inference);
    let is_checked = |&at: &usize| has_rejects && declared.iter().any(|given| given.name == fields[at].field.name);
    let checked = (0..fields.len()).filter(is_checked).collect();
    Box::new(InferredTables { files, columns: SourceColumns { fields, declared: declared.to_vec(), checked } })
}

struct InferredTables {
    files: Vec<Arc<Table>>,
    columns: SourceColumns,
}

impl InferredFiles for InferredTables {
    fn fields(&self) -> &[SourceField] {
        &self.columns.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |rows, file| rows.checked_add(file.rows?))
    }

    fn findings(&self) -> Findings {
        Findings { time_fields: times::time_fields(&self.files), ..Findings::default() }
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        let body = |table| {
            let mut file = ColumnarFile::new(table, &self.columns, request);
            file.threads = rayon::current_num_threads() / self.files.len();
            Body::Columnar(file)
        };
        let mut bodies: Vec<Body> = self.files.iter().map(body).collect();
        crate::formats::number_rows(&mut bodies);
        bodies
    }
}

fn with_known_schema(file: Arc<Table>, reading: KnownSchema) -> OpenedFile {
    let fields: Vec<SourceField> = reading.fields.iter().map(|known| known.source.clone()).collect();
    let positions: HashMap<&String, usize> =
        reading.fields.iter().map(|known| &known.source.field.name).zip(0..).collect();
    let mut new_fields = Vec::new();
    let own_fields = types::source_fields(std::slice::from_ref(&file), &[], &types::with_strings_for_nulls());
    for SourceField { field: own, .. } in own_fields {
        match positions.get(&own.name) {
            None => new_fields.push(own),
            Some(&at) if !reading.fields[at].is_declared && reading.request.uses_whole(at) => {
                let known = &reading.fields[at].source.field.ty;
                let grown = with_new_fields(known, &own.ty);
                if grown != *known {
                    new_fields.push(Field::new(own.name, grown));
                }
            }
            Some(_) => {}
        }
    }
    let columns = SourceColumns { fields, declared: reading.declared(), checked: reading.checked() };
    OpenedFile { body: Body::Columnar(ColumnarFile::new(&file, &columns, reading.request)), new_fields }
}
