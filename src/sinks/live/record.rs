//! What a checkpoint stores of a sink's last batch. This is a stored format: every later release must read it.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Names are those of files in the sink's own directory, and lengths are in bytes.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub txid: u64,
    pub staged: String,
    pub length: u64,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Rename { to: String },
    Append(Append),
}

#[derive(Serialize, Deserialize)]
pub struct Append {
    pub format: String,
    /// The sink's length before this batch.
    pub at: u64,
    /// How much of the staged file is its header, which only an empty sink takes.
    pub header: u64,
}

impl Record {
    pub fn parse(json: &str) -> io::Result<Record> {
        serde_json::from_str(json).ok().filter(Record::is_sound).ok_or_else(damaged)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("names and numbers are valid JSON")
    }

    fn is_sound(&self) -> bool {
        let is_name = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
        is_name(&self.staged)
            && match &self.action {
                Action::Rename { to } => is_name(to),
                Action::Append(append) => append.header <= self.length && append.at.checked_add(self.length).is_some(),
            }
    }
}

pub fn damaged() -> io::Error {
    io::Error::other("the checkpoint's record of it is damaged, or was written by a newer trq")
}
