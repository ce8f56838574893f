//! How far a source has been read, as a checkpoint keeps it. `docs/stored-formats.md` describes the entries.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::IoError;

/// Entries that only the source's reader understands.
pub type Progress = BTreeMap<String, String>;

/// The entries that have changed. `None` removes one.
pub type ProgressChanges = BTreeMap<String, Option<String>>;

pub fn to_text(entry: &impl Serialize) -> String {
    serde_json::to_string(entry).expect("entries are plain data")
}

pub fn parse<T: DeserializeOwned>(key: &str, text: &str) -> Result<T, IoError> {
    serde_json::from_str(text).map_err(|error| damaged(key, error))
}

pub fn damaged(key: &str, reason: impl Display) -> IoError {
    let message = format!("the entry \"{key}\" of a source's progress cannot be read: {reason}");
    IoError::BadFile { path: "the checkpoint".into(), message }
}
