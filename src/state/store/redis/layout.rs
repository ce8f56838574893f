//! The keys of the database, and how rows and metadata are encoded in them. This is a stored format.
//!
//! Each state is a hash, and so is each owner's metadata. These other keys are shared, and the Lua scripts name them too:
//!
//! | Key | Holds |
//! | --- | --- |
//! | `_trq_format` | The format version |
//! | `_trq_heads`, `_trq_states` | Each owner's head; each state's descriptor, by its id |
//! | `_trq_sizes` | How many fields each hash should have, so that one that was deleted or evicted is noticed |
//! | `_trq_unfinished:OWNER` | Nothing. It exists only if the server ran just part of that owner's last commit |
//! | `_trq_sequence` | How many commits there have been |
//! | `_trq_readers` | The open views, each with the number of commits that it sees |
//! | `_trq_reader:ID` | Nothing, but it expires if that view is idle |
//! | `_trq_undo` | What each commit since the oldest open view has replaced |

use serde::{Deserialize, Serialize};

use crate::data::{Field, Type};
use crate::state::packed::{NULL, Unpacker};
use crate::state::store::{RandomId, StateDescriptor, schema, text};
use crate::state::{Result, errors};

pub const FORMAT_VERSION: i64 = 1;
pub const HEADS: &str = "_trq_heads";
pub const STATES: &str = "_trq_states";
pub const SIZES: &str = "_trq_sizes";
pub const PACKED_PREFIX: &str = "_trq_packed:";
pub const READERS: &str = "_trq_readers";

/// The field of a lone key that is null. No string has this field, since it is not UTF-8.
const NULL_KEY: &[u8] = b"\xffnull";

/// Whether anything is stored. A newer format is refused.
pub fn check_format(stored: Option<&str>, label: &str) -> Result<bool> {
    match stored.map(str::parse) {
        None => Ok(false),
        Some(Ok(FORMAT_VERSION)) => Ok(true),
        Some(Ok(version)) if version > FORMAT_VERSION => Err(errors::newer_format(label, version, FORMAT_VERSION)),
        Some(_) => Err(errors::damaged(label, "the key _trq_format")),
    }
}

pub fn state_hash(state: &StateDescriptor) -> String {
    if state.is_public { state.name.clone() } else { format!("{PACKED_PREFIX}{}", state.id) }
}

pub fn metadata_hash(owner: &str) -> String {
    format!("_trq_notes:{owner}")
}

pub fn staged_hash(owner: &str) -> String {
    format!("_trq_staged:{owner}")
}

pub fn unfinished_key(owner: &str) -> String {
    format!("_trq_unfinished:{owner}")
}

pub fn metadata_field(namespace: &str, name: &str) -> Vec<u8> {
    serde_json::to_vec(&[namespace, name]).expect("strings can be written as JSON")
}

pub fn parse_metadata_field(field: &[u8]) -> Option<(String, String)> {
    serde_json::from_slice(field).ok()
}

#[derive(Serialize, Deserialize)]
struct DescriptorJson {
    name: String,
    owner: String,
    is_public: bool,
    schema: String,
}

pub fn format_descriptor(StateDescriptor { name, owner, is_public, schema, .. }: &StateDescriptor) -> String {
    let json = DescriptorJson {
        name: name.clone(),
        owner: owner.clone(),
        is_public: *is_public,
        schema: schema::to_json(schema),
    };
    serde_json::to_string(&json).expect("strings can be written as JSON")
}

/// Reads the fields of [`STATES`].
pub fn parse_states(fields: &[(String, String)], label: &str) -> Result<Vec<StateDescriptor>> {
    let state = |(id, json): &(String, String)| {
        let DescriptorJson { name, owner, is_public, schema } = serde_json::from_str(json).ok()?;
        Some(StateDescriptor { id: RandomId::parse(id)?, name, owner, is_public, schema: schema::from_json(&schema)? })
    };
    fields.iter().map(state).collect::<Option<_>>().ok_or_else(|| errors::damaged(label, STATES))
}

/// Converts between packed rows and a hash's fields and values. Each method gives `None` for what is not of the types.
pub enum HashCodec<'a> {
    /// For a state that is not public: the packed bytes as they are.
    Packed,
    /// A lone key is plain text, and several are a JSON array. A value is a JSON object.
    Readable { keys: &'a [Field], value: Type },
}

impl HashCodec<'_> {
    pub fn of(state: &StateDescriptor) -> HashCodec<'_> {
        let value = Type::record(state.schema.values.iter().chain(&state.schema.hidden).cloned());
        if state.is_public { HashCodec::Readable { keys: &state.schema.keys, value } } else { HashCodec::Packed }
    }

    pub fn encode_key(&self, key: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            HashCodec::Packed => out.extend_from_slice(key),
            HashCodec::Readable { keys: [_], .. } if key == [NULL] => out.extend_from_slice(NULL_KEY),
            HashCodec::Readable { keys: [only], .. } => {
                let after_tag = key.get(1..)?;
                text::format_value(&only.ty, &mut Unpacker(after_tag), out)?;
            }
            HashCodec::Readable { keys, .. } => text::format_tuple(keys, &mut Unpacker(key), out)?,
        }
        Some(())
    }

    pub fn encode_value(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            HashCodec::Packed => out.extend_from_slice(value),
            HashCodec::Readable { value: record, .. } => text::format_value(record, &mut Unpacker(value), out)?,
        }
        Some(())
    }

    pub fn decode_key(&self, field: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            HashCodec::Packed => out.extend_from_slice(field),
            HashCodec::Readable { keys: [_], .. } if field == NULL_KEY => out.push(NULL),
            HashCodec::Readable { keys: [only], .. } => {
                text::parse_value(&only.ty, std::str::from_utf8(field).ok()?, out)?
            }
            HashCodec::Readable { keys, .. } => text::parse_tuple(keys, std::str::from_utf8(field).ok()?, out)?,
        }
        Some(())
    }

    pub fn decode_value(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let HashCodec::Readable { value: record, .. } = self else {
            out.extend_from_slice(value);
            return Some(());
        };
        // A packed value is the fields of this record, without the record's own tag.
        let tag_position = out.len();
        text::parse_value(record, std::str::from_utf8(value).ok()?, out)?;
        if out.remove(tag_position) == NULL { None } else { Some(()) }
    }
}
