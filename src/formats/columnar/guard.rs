//! Turns whatever a damaged file does to the Parquet and Arrow libraries into an error that names the file.
//!
//! They check most of what they read, but an offset or a length that is wrong can still make them panic.

use std::io;

use super::Failure;
use crate::storage::InputFile;
use crate::support::IoError;
use crate::support::panics;

/// Whatever `work` was using must be dropped if it fails.
pub fn guarded<T>(file: &InputFile, format: &str, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, IoError> {
    panics::catch(work).unwrap_or_else(|_| Err("its parts do not agree".into())).map_err(|failure| {
        let failure = match failure.downcast::<IoError>() {
            Ok(error) => return *error,
            Err(failure) => failure,
        };
        match failure.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
            Some(code) => file.failed(io::Error::from_raw_os_error(code)),
            None => file.bad_file(format!("the file is damaged, or is not {format} ({failure})")),
        }
    })
}
