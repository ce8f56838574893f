//! Opening one Parquet or Arrow file of a source whose fields are already known.

use std::io::Read;
use std::sync::Arc;

pub use super::reader::TableReader;
use super::{TableFile, Tables, guard, ipc, parquet, types};
use crate::data::Field;
use crate::plan::endpoint::{FileFormat, SourceField};
use crate::sources::file::SourceFile;
use crate::sources::{KnownField, ReadRequest};
use crate::support::IoError;

pub struct OneTable(Arc<TableFile>);

impl OneTable {
    pub fn open(file: Arc<SourceFile>, format: FileFormat) -> Result<OneTable, IoError> {
        let is_parquet = format == FileFormat::Parquet;
        let format = if is_parquet { "Parquet" } else { "Arrow IPC" };
        let table = guard::guarded(&file, format, || if is_parquet { parquet::open(&file) } else { ipc::open(&file) })?;
        Ok(OneTable(Arc::new(TableFile { names: types::distinct_names(&table.schema()), file, format, table })))
    }

    /// As [`OneTable::open`], but gives nothing for a file that starts as it should and has no proper end yet.
    pub fn open_if_complete(file: Arc<SourceFile>, format: FileFormat) -> Result<Option<OneTable>, IoError> {
        let start = file.sample(8, |_| false)?.bytes;
        let starts_with = |magic: &[u8]| start.starts_with(magic) || magic.starts_with(&start);
        let magic: &[u8] = if format == FileFormat::Parquet { b"PAR1" } else { b"ARROW1" };
        if format == FileFormat::Arrow && starts_with(b"\xff\xff\xff\xff") {
            // A stream need not mark its end, so only reading it shows whether it stops within a batch.
            return match OneTable::open(file, format).and_then(|table| table.read_through().map(|()| table)) {
                Err(IoError::BadFile { .. }) => Ok(None),
                opened => opened.map(Some),
            };
        }
        match OneTable::open(file.clone(), format) {
            Err(IoError::BadFile { .. }) if starts_with(magic) && !has_footer(&file, magic)? => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn read_through(&self) -> Result<(), IoError> {
        self.0.guarded(|| self.0.table.parts(&[])?.try_for_each(|part| part.map(drop)))
    }

    /// Unknown for a stream.
    pub fn rows(&self) -> Option<u64> {
        self.0.table.rows()
    }

    /// Its own fields.
    pub fn fields(&self) -> Vec<SourceField> {
        types::source_fields(std::slice::from_ref(&self.0), &[])
    }

    pub(in crate::sources) fn reader(
        &self,
        known: &[KnownField],
        has_rejects: bool,
        request: &ReadRequest,
    ) -> TableReader {
        let fields = known.iter().map(|known| known.source.clone()).collect();
        let declared = known.iter().filter(|known| known.is_declared);
        let schema: Vec<Field> = declared.map(|known| known.source.field.clone()).collect();
        let checked = if has_rejects { (0..known.len()).collect() } else { Vec::new() };
        TableReader::new(&Tables { files: vec![self.0.clone()], fields, schema, checked }, request)
    }
}

/// Both formats end with the bytes that they start with.
fn has_footer(file: &SourceFile, magic: &[u8]) -> Result<bool, IoError> {
    let len = magic.len() as u64;
    let from = if file.plain_path().is_some() { file.size.saturating_sub(len).max(len) } else { len };
    let mut end = Vec::new();
    file.open_at(from)?.read_to_end(&mut end).map_err(|error| file.failed(error))?;
    Ok(end.ends_with(magic))
}
