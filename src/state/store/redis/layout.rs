//! The keys of the database, and how rows and bookkeeping are spelled in them. This is a stored format.
//!
//! The scripts of this folder name the keys that belong to no state or owner:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `_trq_format` | The format version |
//! | `_trq_heads`, `_trq_states` | Each owner's head; each state's description, by its id |
//! | `_trq_sizes` | How many fields each hash should have, so that one that was deleted or evicted is noticed |
//! | `_trq_sequence` | How many commits there have been |
//! | `_trq_readers`, `_trq_reader:ID` | The open views, by their place in that sequence; a key that expires unless one is used |
//! | `_trq_undo` | What each commit since the oldest open view has replaced |

use serde::{Deserialize, Serialize};

use crate::data::{Field, Type};
use crate::state::packed::{NULL, Unpacker};
use crate::state::store::{Id, StoredState, schema, text};
use crate::state::{Result, refusals};

pub const FORMAT_VERSION: i64 = 1;
pub const HEADS: &str = "_trq_heads";
pub const STATES: &str = "_trq_states";
pub const READERS: &str = "_trq_readers";

/// No string is this, since it is not UTF-8.
const NULL_KEY: &[u8] = b"\xffnull";

/// Whether anything is stored. A newer format is refused.
pub fn check_format(stored: Option<&str>, label: &str) -> Result<bool> {
    match stored.map(str::parse) {
        None => Ok(false),
        Some(Ok(FORMAT_VERSION)) => Ok(true),
        Some(Ok(version)) if version > FORMAT_VERSION => Err(refusals::newer_format(label, version, FORMAT_VERSION)),
        Some(_) => Err(refusals::damaged(label, "the key _trq_format")),
    }
}

pub fn hash_of(state: &StoredState) -> String {
    if state.is_public { state.name.clone() } else { format!("_trq_packed:{}", state.id) }
}

pub fn notes_of(owner: &str) -> String {
    format!("_trq_notes:{owner}")
}

pub fn note_field(topic: &str, name: &str) -> Vec<u8> {
    serde_json::to_vec(&[topic, name]).expect("strings can be written as JSON")
}

pub fn parse_note_field(field: &[u8]) -> Option<(String, String)> {
    serde_json::from_slice(field).ok()
}

#[derive(Serialize, Deserialize)]
struct Description {
    name: String,
    owner: String,
    is_public: bool,
    schema: String,
}

pub fn describe(StoredState { name, owner, is_public, schema, .. }: &StoredState) -> String {
    let description = Description {
        name: name.clone(),
        owner: owner.clone(),
        is_public: *is_public,
        schema: schema::to_json(schema),
    };
    serde_json::to_string(&description).expect("strings can be written as JSON")
}

pub fn parse_states(described: &[(String, String)], label: &str) -> Result<Vec<StoredState>> {
    let state = |(id, description): &(String, String)| {
        let Description { name, owner, is_public, schema } = serde_json::from_str(description).ok()?;
        Some(StoredState { id: Id::parse(id)?, name, owner, is_public, schema: schema::from_json(&schema)? })
    };
    described.iter().map(state).collect::<Option<_>>().ok_or_else(|| refusals::damaged(label, STATES))
}

/// Converts between packed rows and a hash's fields and values. Each method gives `None` for what is not of the types.
pub enum Spelling<'a> {
    Packed,
    /// A lone key is plain text, and several are a JSON array. A value is a JSON object.
    Readable {
        keys: &'a [Field],
        value: Type,
    },
}

impl Spelling<'_> {
    pub fn of(state: &StoredState) -> Spelling<'_> {
        let value = Type::record(state.schema.values.iter().chain(&state.schema.hidden).cloned());
        if state.is_public { Spelling::Readable { keys: &state.schema.keys, value } } else { Spelling::Packed }
    }

    pub fn spell_key(&self, key: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Spelling::Packed => out.extend_from_slice(key),
            Spelling::Readable { keys: [_], .. } if key == [NULL] => out.extend_from_slice(NULL_KEY),
            Spelling::Readable { keys: [only], .. } => text::spell(&only.ty, &mut Unpacker(key.get(1..)?), out)?,
            Spelling::Readable { keys, .. } => text::spell_tuple(keys, &mut Unpacker(key), out)?,
        }
        Some(())
    }

    pub fn spell_value(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Spelling::Packed => out.extend_from_slice(value),
            Spelling::Readable { value: record, .. } => text::spell(record, &mut Unpacker(value), out)?,
        }
        Some(())
    }

    pub fn pack_key(&self, field: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Spelling::Packed => out.extend_from_slice(field),
            Spelling::Readable { keys: [_], .. } if field == NULL_KEY => out.push(NULL),
            Spelling::Readable { keys: [only], .. } => text::pack(&only.ty, std::str::from_utf8(field).ok()?, out)?,
            Spelling::Readable { keys, .. } => text::pack_tuple(keys, std::str::from_utf8(field).ok()?, out)?,
        }
        Some(())
    }

    pub fn pack_value(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let Spelling::Readable { value: record, .. } = self else {
            out.extend_from_slice(value);
            return Some(());
        };
        let tag = out.len();
        text::pack(record, std::str::from_utf8(value).ok()?, out)?;
        (out.remove(tag) != NULL).then_some(())
    }
}
