//! What a checkpoint stores of a sink's last batch. This is a stored format: every later release must read it.

use std::io;

use serde::{Deserialize, Serialize};

use super::folders::StoredLayout;
use crate::storage::output::is_object_name;

/// Names are those of files in the sink's own directory, and lengths are in bytes.
#[derive(Serialize, Deserialize)]
pub struct SinkRecord {
    pub txid: u64,
    pub staged: String,
    pub length: u64,
    #[serde(flatten)]
    pub action: PublishAction,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum PublishAction {
    Rename {
        to: String,
    },
    Append(Append),
    /// The staged file is a manifest or a segment of `folders`.
    Folders(StoredLayout),
}

#[derive(Serialize, Deserialize)]
pub struct Append {
    pub format: String,
    /// The sink's length before this batch.
    pub at: u64,
    /// How much of the staged file is its header, which only an empty sink takes.
    pub header: u64,
}

impl Append {
    /// How much of the staged file is left out if it is appended at this offset.
    pub fn skipped_bytes(&self, at: u64) -> u64 {
        if at == 0 { 0 } else { self.header }
    }
}

impl SinkRecord {
    pub fn parse(json: &str) -> io::Result<SinkRecord> {
        serde_json::from_str(json).ok().filter(SinkRecord::is_valid).ok_or_else(damaged)
    }

    fn is_valid(&self) -> bool {
        let is_action_valid = match &self.action {
            PublishAction::Rename { to } => is_object_name(to),
            PublishAction::Folders(_) => true,
            PublishAction::Append(append) => {
                append.header <= self.length && append.at.checked_add(self.length).is_some()
            }
        };
        is_action_valid && is_object_name(&self.staged)
    }
}

pub fn damaged() -> io::Error {
    io::Error::other("the checkpoint's record of it is damaged, or was written by a newer trq")
}
