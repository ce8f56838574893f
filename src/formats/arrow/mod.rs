//! Arrow IPC. The file form has an index, so its record batches decode in parallel. The stream form is read in order.

mod read;
mod write;

use std::io;
use std::sync::Arc;

use super::columnar::{self, ColumnarFormat, TableFile};
use super::write::{Encoder, WriteOptions};
use super::{Format, InferredFiles, KnownSchema, OpenedFile};
use crate::data::Field;
use crate::plan::endpoint::FileSource;
use crate::storage::InputFile;
use crate::support::IoError;

const COLUMNAR: ColumnarFormat = ColumnarFormat { name: "Arrow IPC", magic: read::FILE_MAGIC, open: read::open };

pub struct Arrow;

impl Format for Arrow {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        COLUMNAR.infer(files, source)
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        Ok(columnar::with_known_schema(COLUMNAR.open(file)?, reading))
    }

    fn open_growing(
        &self,
        file: Arc<InputFile>,
        _: Option<&[u8]>,
        reading: KnownSchema,
    ) -> Result<Option<OpenedFile>, IoError> {
        let is_stream = columnar::may_start_with(&file, read::CONTINUATION)?;
        let opened = if is_stream { open_stream_if_complete(file)? } else { COLUMNAR.open_if_complete(file)? };
        Ok(opened.map(|file| columnar::with_known_schema(file, reading)))
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        write::encoder(fields, options)
    }
}

/// A stream need not mark its end, so only reading it shows whether it stops within a record batch.
fn open_stream_if_complete(file: Arc<InputFile>) -> Result<Option<Arc<TableFile>>, IoError> {
    let read_through = || {
        let opened = COLUMNAR.open(file)?;
        opened.guarded(|| opened.table.parts(&[])?.try_for_each(|part| part.map(drop)))?;
        Ok(opened)
    };
    match read_through() {
        Err(IoError::BadFile { .. }) => Ok(None),
        opened => opened.map(Some),
    }
}
