//! Changes that one process puts into the database, for another to commit without ever holding them.
//!
//! They wait in the hash `_trq_staged:OWNER`, in parts. A part has fields and values of one hash, laid out as in an undo
//! record. The commit runs a script for each part within its MULTI, and then removes the hash.

use redis::{Connection, Pipeline};
use serde::{Deserialize, Serialize};

use super::lease::HashEdit;
use super::undo::write_string;
use super::{RedisDatabase, layout, script};
use crate::state::packed::PackedRows;
use crate::state::store::{RandomId, Receipt, StoreTransaction};
use crate::state::{Result, errors};

/// One script takes a part in well under a second, after which other clients would be told that the server is busy.
const PART_BYTES: usize = if cfg!(test) { 64 } else { 2 << 20 };

/// Takes the staged hash, the part's field, the hash to write, and whether to put an undo record in the part's place.
const APPLY: &str = "
    local part, hash, writes_undo = redis.call('HGET', ARGV[1], ARGV[2]), ARGV[3], ARGV[4] == '1'
    local at, puts, undo, count = 1, {}, {}, 0
    local function read()
        local len = struct.unpack('<i8', part, at)
        at = at + 8
        if len < 0 then return nil end
        at = at + len
        return string.sub(part, at - len, at - 1)
    end
    local function sized(text) return text and struct.pack('<i8', #text) .. text or string.rep('\\255', 8) end
    local function flush()
        if #puts > 0 then redis.call('HSET', hash, unpack(puts)) end
        puts = {}
    end
    while at <= #part do
        local field, value = read(), read()
        count = count + 1
        if writes_undo then undo[count] = sized(field) .. sized(redis.call('HGET', hash, field)) end
        if value then puts[#puts + 1] = field puts[#puts + 1] = value else redis.call('HDEL', hash, field) end
        if #puts >= 2000 then flush() end
    end
    flush()
    if writes_undo then
        redis.call('HSET', ARGV[1], ARGV[2], sized(hash) .. struct.pack('<i8i8', 0, count) .. table.concat(undo))
    end";

/// Takes the staged hash and its parts' fields. If the commit has kept an undo record, that gets those of the parts.
const CLEAR: &str = "
    local sequence = redis.call('GET', '_trq_sequence')
    local record = {#ARGV > 1 and redis.call('HGET', '_trq_undo', sequence)}
    if record[1] then
        for at = 2, #ARGV do record[at] = redis.call('HGET', ARGV[1], ARGV[at]) end
        redis.call('HSET', '_trq_undo', sequence, table.concat(record))
    end
    redis.call('UNLINK', ARGV[1])";

#[derive(Serialize, Deserialize)]
struct StagedPart {
    /// In the staged hash.
    field: String,
    hash: String,
}

pub fn stage(
    database: &RedisDatabase,
    connection: &mut Connection,
    owner: &str,
    transaction: &StoreTransaction,
) -> Result<Receipt> {
    let mut notes = HashEdit { hash: layout::metadata_hash(owner), fields: PackedRows::default() };
    for entry in &transaction.metadata {
        notes.fields.push(&layout::metadata_field(&entry.namespace, &entry.name), Some(&entry.value));
    }
    let of_states =
        transaction.changes.iter().map(|(state, changes)| HashEdit::of_state(database, state, changes.in_key_order()));
    let (id, mut parts) = (RandomId::generate(), Vec::new());
    for edit in of_states.chain([Ok(notes)]) {
        let HashEdit { hash, fields } = edit?;
        let mut bytes = Vec::new();
        for (row, (field, value)) in fields.iter().enumerate() {
            write_string(Some(field), &mut bytes);
            write_string(value, &mut bytes);
            if bytes.len() < PART_BYTES && row + 1 < fields.len() {
                continue;
            }
            let part = StagedPart { field: format!("{id}:{}", parts.len()), hash: hash.clone() };
            let mut pipe = redis::pipe();
            pipe.cmd("HSET").arg(layout::staged_hash(owner)).arg(&part.field).arg(std::mem::take(&mut bytes));
            pipe.exec(connection).map_err(|error| database.request_error("write", &pipe, error))?;
            parts.push(part);
        }
    }
    Ok(serde_json::to_value(parts).expect("it is plain data"))
}

/// All the parts of one commit.
pub struct StagedEdits {
    staged_hash: String,
    parts: Vec<StagedPart>,
}

impl StagedEdits {
    pub fn new(owner: &str, receipts: &[Receipt]) -> StagedEdits {
        let parts =
            receipts.iter().flat_map(|receipt| Vec::deserialize(receipt).expect("the same release has written it"));
        StagedEdits { staged_hash: layout::staged_hash(owner), parts: parts.collect() }
    }

    pub fn hashes(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.hash.as_str())
    }

    /// Refuses a commit of which a part is gone, and has one fail that loses a part from now on.
    pub fn watch(&self, database: &RedisDatabase, connection: &mut Connection) -> Result<()> {
        if self.parts.is_empty() {
            return Ok(());
        }
        let mut pipe = redis::pipe();
        pipe.cmd("WATCH").arg(&self.staged_hash).ignore().cmd("HKEYS").arg(&self.staged_hash);
        let (fields,): (std::collections::HashSet<String>,) =
            pipe.query(connection).map_err(database.user_error("write"))?;
        if self.parts.iter().any(|part| !fields.contains(&part.field)) {
            return Err(errors::staged_changes_missing(&database.label));
        }
        Ok(())
    }

    /// These come after the commit's own writes, whose undo record has each hash's old length.
    pub fn queue_writes(&self, pipe: &mut Pipeline, writes_undo: bool) {
        for StagedPart { field, hash } in &self.parts {
            pipe.add_command(script(APPLY)).arg(&self.staged_hash).arg(field).arg(hash).arg(u8::from(writes_undo));
        }
    }

    /// This comes after the commit has saved its undo record.
    pub fn queue_clearing(&self, pipe: &mut Pipeline) {
        pipe.add_command(script(CLEAR)).arg(&self.staged_hash);
        for part in &self.parts {
            pipe.arg(&part.field);
        }
    }
}
