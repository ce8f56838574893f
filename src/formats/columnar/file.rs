//! Opening columnar files, and lining their columns up with the fields of their source.

use std::io::Read;
use std::sync::Arc;

use super::scan::{Scan, SourceColumns};
use super::{ColumnarCursor, Failure, Table, guard, types};
use crate::data::{Field, Rows};
use crate::formats::{Body, Found, InferredFiles, KnownSchema, Limit, OpenedFile, ReadRequest};
use crate::plan::endpoint::{FileSource, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

type OpenTable = fn(&Arc<InputFile>) -> Result<Box<dyn Table>, Failure>;

pub struct ColumnarFormat {
    /// What messages call it.
    pub name: &'static str,
    /// The bytes that a file starts and ends with.
    pub magic: &'static [u8],
    pub open: OpenTable,
}

impl ColumnarFormat {
    pub fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let files = files.into_iter().map(|file| self.open(file)).collect::<Result<_, _>>()?;
        Ok(infer(files, &source.schema, source.options.has_rejects))
    }

    pub fn open(&self, file: Arc<InputFile>) -> Result<Arc<TableFile>, IoError> {
        let table = guard::guarded(&file, self.name, || (self.open)(&file))?;
        Ok(TableFile::new(file, self.name, table))
    }

    /// `None` for a file that starts as it should and has no proper end yet.
    pub fn open_if_complete(&self, file: Arc<InputFile>) -> Result<Option<Arc<TableFile>>, IoError> {
        match self.open(file.clone()) {
            Err(IoError::BadFile { .. }) if may_start_with(&file, self.magic)? && !self.has_footer(&file)? => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn has_footer(&self, file: &InputFile) -> Result<bool, IoError> {
        let len = self.magic.len() as u64;
        let from = if file.is_seekable() { file.size.saturating_sub(len).max(len) } else { len };
        let mut end = Vec::new();
        file.open_at(from)?.read_to_end(&mut end).map_err(|error| file.failed(error))?;
        Ok(end.ends_with(self.magic))
    }
}

/// Whether a file starts with these bytes, as far as it goes.
pub fn may_start_with(file: &InputFile, magic: &[u8]) -> Result<bool, IoError> {
    Ok(magic.starts_with(&file.sample(magic.len(), |_| false)?.bytes))
}

pub struct TableFile {
    pub(super) file: Arc<InputFile>,
    format_name: &'static str,
    pub table: Box<dyn Table>,
    /// The names of its columns, made distinct.
    pub(super) names: Vec<String>,
}

impl TableFile {
    pub fn new(file: Arc<InputFile>, format_name: &'static str, table: Box<dyn Table>) -> Arc<TableFile> {
        Arc::new(TableFile { names: types::distinct_names(&table.schema()), file, format_name, table })
    }

    /// Turns a failure or a panic of the format's library into an error that names the file.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, IoError> {
        guard::guarded(&self.file, self.format_name, work)
    }
}

/// The fields of all the files, with the types that `schema:` has `declared`.
pub fn infer(files: Vec<Arc<TableFile>>, declared: &[Field], has_rejects: bool) -> Box<dyn InferredFiles> {
    let fields = types::source_fields(&files, declared);
    let mut checked = Vec::new();
    if has_rejects {
        checked
            .extend((0..fields.len()).filter(|&at| declared.iter().any(|given| given.name == fields[at].field.name)));
    }
    Box::new(InferredTables { files, columns: SourceColumns { fields, declared: declared.to_vec(), checked } })
}

struct InferredTables {
    files: Vec<Arc<TableFile>>,
    columns: SourceColumns,
}

impl InferredFiles for InferredTables {
    fn fields(&self) -> &[SourceField] {
        &self.columns.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |rows, file| rows.checked_add(file.table.rows()?))
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        self.files.iter().map(|file| Body::Columnar(ColumnarFile::new(file, &self.columns, request))).collect()
    }
}

pub fn with_known_schema(file: Arc<TableFile>, reading: KnownSchema) -> OpenedFile {
    let fields: Vec<SourceField> = reading.fields.iter().map(|known| known.source.clone()).collect();
    let own_fields = types::source_fields(std::slice::from_ref(&file), &[]).into_iter().map(|own| own.field);
    let new_fields = own_fields.filter(|own| fields.iter().all(|known| known.field.name != own.name)).collect();
    let checked = if reading.options.has_rejects { (0..fields.len()).collect() } else { Vec::new() };
    let columns = SourceColumns { fields, declared: reading.declared(), checked };
    OpenedFile { body: Body::Columnar(ColumnarFile::new(&file, &columns, reading.request)), new_fields }
}

/// A columnar file, and what to decode of it.
pub struct ColumnarFile {
    pub(super) scan: Arc<Scan>,
}

impl ColumnarFile {
    fn new(file: &Arc<TableFile>, columns: &SourceColumns, request: &ReadRequest) -> ColumnarFile {
        ColumnarFile { scan: Arc::new(Scan::new(columns, file, request)) }
    }

    pub fn file(&self) -> &Arc<InputFile> {
        &self.scan.file.file
    }

    pub fn table(&self) -> &dyn Table {
        &*self.scan.file.table
    }

    /// Its first row, with the names and types of its own columns. `None` if it has no row, and no rows if a value
    /// cannot be read, which is an error only for a program that needs that value.
    pub fn first_row(&self) -> Result<Option<(Vec<String>, Rows)>, IoError> {
        let file = &self.scan.file;
        let fields = types::source_fields(std::slice::from_ref(file), &[]);
        let request = ReadRequest { columns: (0..fields.len()).collect(), ..ReadRequest::default() };
        let columns = SourceColumns { fields, declared: Vec::new(), checked: Vec::new() };
        let mut cursor = ColumnarCursor::new(ColumnarFile::new(file, &columns, &request));
        if cursor.find_row()? != Found::Row {
            return Ok(None);
        }
        let row = cursor.take(Limit::Rows(1))?.morsels.next().and_then(Result::ok);
        Ok(Some((file.names.clone(), row.unwrap_or_default())))
    }
}
