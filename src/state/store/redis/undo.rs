//! Undo records: what a commit has replaced, so that a view can put it back in what it reads.
//!
//! Other processes read the records, so their bytes are a stored format. For each hash that the commit writes there are its
//! name, its old length, the number of fields that follow, and each field with its old value. A number is 8 bytes,
//! little-endian. A string follows its length. All ones stand for an absent number or string.

use foldhash::HashMap;

use crate::state::packed::PackedRows;

const ABSENT: u64 = u64::MAX;

/// One hash as a commit found it.
pub struct HashUndo {
    pub hash: String,
    /// `None` if the commit deletes the whole hash.
    pub len: Option<u64>,
    /// The fields that the commit writes, with their old values.
    pub fields: PackedRows,
}

/// One commit's undo record.
pub fn encode(hashes: &[HashUndo]) -> Vec<u8> {
    let mut out = Vec::new();
    for HashUndo { hash, len, fields } in hashes {
        write_string(Some(hash.as_bytes()), &mut out);
        write_number(*len, &mut out);
        write_number(Some(fields.len() as u64), &mut out);
        for (field, value) in fields.iter() {
            write_string(Some(field), &mut out);
            write_string(value, &mut out);
        }
    }
    out
}

/// The hashes that have changed since a view was opened, as they were then.
#[derive(Default)]
pub struct UndoOverlay(HashMap<String, OldHash>);

pub struct OldHash {
    pub len: Option<u64>,
    /// Only the fields that have changed. `None` is one that did not exist.
    pub fields: HashMap<Vec<u8>, Option<Vec<u8>>>,
    /// A commit has deleted the hash, and its fields cannot be put back.
    pub was_deleted: bool,
}

impl UndoOverlay {
    pub fn get(&self, hash: &str) -> Option<&OldHash> {
        self.0.get(hash)
    }

    /// Adds the next commit's record. What an earlier record has said of a field stays. `None` if the record is damaged.
    pub fn add(&mut self, mut record: &[u8]) -> Option<()> {
        let bytes = &mut record;
        while !bytes.is_empty() {
            let hash = String::from_utf8(read_string(bytes)??).ok()?;
            let len = read_number(bytes)?;
            let field_count = read_number(bytes)??;
            let old = self.0.entry(hash).or_insert(OldHash { len, fields: HashMap::default(), was_deleted: false });
            old.was_deleted |= len.is_none();
            for _ in 0..field_count {
                let field = read_string(bytes)??;
                let value = read_string(bytes)?;
                old.fields.entry(field).or_insert(value);
            }
        }
        Some(())
    }
}

fn write_number(number: Option<u64>, out: &mut Vec<u8>) {
    out.extend(number.unwrap_or(ABSENT).to_le_bytes());
}

pub fn write_string(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    write_number(bytes.map(|bytes| bytes.len() as u64), out);
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// `None` if the bytes end too soon, and `Some(None)` for an absent number.
fn read_number(bytes: &mut &[u8]) -> Option<Option<u64>> {
    match u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?) {
        ABSENT => Some(None),
        number => Some(Some(number)),
    }
}

/// As [`read_number`].
fn read_string(bytes: &mut &[u8]) -> Option<Option<Vec<u8>>> {
    let Some(len) = read_number(bytes)? else { return Some(None) };
    Some(Some(bytes.split_off(..len as usize)?.to_vec()))
}
