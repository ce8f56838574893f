//! One columnar file whose schema has been read, and the errors of reading it.

use std::io;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::{Failure, Parts, types};
use crate::storage::InputFile;
use crate::support::http::ServerError;
use crate::support::{IoError, panics};

type ListParts = dyn Fn(&[usize]) -> Result<Parts, Failure> + Send + Sync;

pub struct Table {
    pub file: Arc<InputFile>,
    /// What error messages call the file's format.
    pub format_name: &'static str,
    pub schema: SchemaRef,
    /// The names of the columns, made distinct.
    pub names: Vec<String>,
    /// The number of rows, which a stream does not state.
    pub rows: Option<u64>,
    /// Whether the footer describes all of the content, so that two files with the same ends are the same.
    pub is_described_by_footer: bool,
    /// Lists the parts in order, with only the columns at the given ascending positions.
    pub parts: Box<ListParts>,
}

impl Table {
    /// A table that states nothing but its schema.
    pub fn new(file: &Arc<InputFile>, format_name: &'static str, schema: SchemaRef, parts: Box<ListParts>) -> Table {
        let names = types::distinct_names(&schema);
        Table { file: file.clone(), format_name, schema, names, rows: None, is_described_by_footer: false, parts }
    }

    pub(super) fn catch_errors<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, IoError> {
        catch_errors(&self.file, self.format_name, work)
    }
}

/// Turns an error or a panic into an error that names the file. The libraries check most of what they read, but a wrong
/// offset or length can still make them panic. So after an error, drop whatever `work` was using.
pub fn catch_errors<T>(
    file: &InputFile,
    format: &str,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, IoError> {
    let result = panics::catch(work).unwrap_or_else(|_| Err("its parts do not agree".into()));
    if let Some(error) = result.as_ref().err().and_then(|failure| ServerError::in_causes(&**failure)) {
        return Err(file.failed(error.clone().into()));
    }
    result.map_err(|failure| match failure.downcast::<IoError>() {
        Ok(error) => *error,
        Err(failure) => match failure.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
            Some(code) => file.failed(io::Error::from_raw_os_error(code)),
            None => file.bad_file(format!("the file is damaged, or is not {format} ({failure})")),
        },
    })
}
