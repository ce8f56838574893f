//! Parquet. A part is a row group, whose `statistics` may show that no row of it is wanted.
//!
//! Within a row group that is read, `flat` decodes the columns that are not nested, and makes values only for the rows
//! that pass the scan's conditions. The library decodes all else.

mod flat;
mod read;
mod statistics;
pub(super) mod write;

use std::io;
use std::sync::Arc;

use super::columnar::{self, ColumnarFormat};
use super::write::{Encoder, WriteOptions};
use super::{Format, InferredFiles, KnownSchema, OpenedFile};
use crate::data::Field;
use crate::plan::endpoint::FileSource;
use crate::storage::InputFile;
use crate::support::IoError;

const COLUMNAR: ColumnarFormat = ColumnarFormat { name: "Parquet", magic: b"PAR1", open: read::open };

pub struct Parquet;

impl Format for Parquet {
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
        Ok(COLUMNAR.open_if_complete(file)?.map(|file| columnar::with_known_schema(file, reading)))
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        write::encoder(fields, options)
    }
}
