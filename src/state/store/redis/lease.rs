//! Writes to the database, in one MULTI for each commit.
//!
//! A command that Redis refuses as it is queued, as when memory is full, discards the whole transaction. One that fails as
//! it runs does not undo the others. Ours can do so only on a key of the wrong type, or where an ACL denies what a script
//! calls, and both are checked beforehand. Should one fail all the same, a marker stays behind and the owner counts as
//! damaged.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::{Connection, Pipeline, RedisResult};

use super::integrity::{self, Inventory};
use super::layout::{self, FORMAT_VERSION, HEADS, HashCodec, READERS, STATES};
use super::lock::RedisLock;
use super::requests::ExecOutcome;
use super::staging::StagedEdits;
use super::undo::{self, HashUndo};
use super::view::{FIELDS_PER_COMMAND, queue_field_reads};
use super::{RedisDatabase, script};
use crate::state::packed::{PackedRow, PackedRows};
use crate::state::store::{Lease, StateDescriptor, StoreHead, StoreTransaction};
use crate::state::{Result, StateError, errors};
use crate::support::outage;

/// Other clients change the watched keys seldom. A server that evicts them to make room for a commit does so every time.
const MAX_TRIES: usize = 50;

/// Unregisters the views that have been idle too long.
const FORGET_DEAD_READERS: &str = "
    for _, reader in ipairs(redis.call('ZRANGE', '_trq_readers', 0, -1)) do
        if redis.call('EXISTS', '_trq_reader:' .. reader) == 0 then redis.call('ZREM', '_trq_readers', reader) end
    end";

/// Takes the lock's key, the owner, and the hashes to be written, and gives a [`StoreStatus`].
/// It fails if [`FINISH`] would: for a key of trq's own that has the wrong type, or for a command that is denied.
const READ_STATUS: &str = "
    local writes = {{'INCR', '_trq_sequence'}, {'HSET', '_trq_sizes', 0, 0}, {'HDEL', '_trq_sizes', 0},
        {'HSET', '_trq_undo', 0, 0}, {'HDEL', '_trq_undo', 0}, {'UNLINK', '_trq_undo'}, {'UNLINK', '_trq_unfinished:' .. ARGV[2]}}
    for _, write in ipairs(rawget(redis, 'acl_check_cmd') and writes or {}) do
        if not redis.acl_check_cmd(unpack(write)) then
            return redis.error_reply('NOPERM this user may not run ' .. write[1] .. ' on ' .. write[2])
        end
    end
    local hashes = {}
    for at = 3, #ARGV do
        local len = redis.pcall('HLEN', ARGV[at])
        hashes[at - 2] = {type(len) == 'number' and len or -1, redis.call('HGET', '_trq_sizes', ARGV[at]) or 0}
    end
    redis.call('HLEN', '_trq_undo')
    if not string.match(redis.call('GET', '_trq_sequence') or '0', '^%d+$') then
        return redis.error_reply('WRONGTYPE _trq_sequence is no whole number')
    end
    return {redis.call('GET', '_trq_format'), redis.call('GET', ARGV[1]), redis.call('HGET', '_trq_heads', ARGV[2]),
        redis.call('HGETALL', '_trq_states'), redis.call('ZCARD', '_trq_readers'), hashes}";

/// What a commit checks before it writes.
struct StoreStatus {
    format: Option<String>,
    lock_holder: Option<String>,
    head: Option<String>,
    /// The fields of [`STATES`].
    states: Vec<(String, String)>,
    open_views: u64,
    /// For each hash to be written, its length (-1 for a key that is no hash) and the length that the last commit left.
    lengths: Vec<(i64, i64)>,
}

/// Takes the commit's undo record, the marker of an unfinished commit, the notes' hash if the owner keeps a head, and the
/// hashes that the commit has written. It saves their lengths, keeps the record if a view is open, and removes the records
/// that no view needs. The notes' length is saved even if it is 0, so that a head always implies it.
const FINISH: &str = "
    local sequence = redis.call('INCR', '_trq_sequence')
    for at = 4, #ARGV do
        local hash = ARGV[at]
        local len = redis.call('HLEN', hash)
        if len > 0 or hash == ARGV[3] then redis.call('HSET', '_trq_sizes', hash, len) else redis.call('HDEL', '_trq_sizes', hash) end
    end
    local oldest = tonumber(redis.call('ZRANGE', '_trq_readers', 0, 0, 'WITHSCORES')[2])
    if oldest then
        redis.call('HSET', '_trq_undo', sequence, ARGV[1])
        while redis.call('HDEL', '_trq_undo', oldest) == 1 do oldest = oldest - 1 end
    else
        redis.call('UNLINK', '_trq_undo')
    end
    redis.call('UNLINK', ARGV[2])";

pub struct RedisLease {
    database: Arc<RedisDatabase>,
    owner: String,
    lock: RedisLock,
    /// `None` after an error, which may have left it in the middle of anything.
    connection: Option<Connection>,
    /// Until its first commit, the store may hold what the processes of an earlier run have staged.
    has_committed: bool,
}

/// The fields to put into one hash or, where they have no value, to delete from it.
pub struct HashEdit {
    pub hash: String,
    pub fields: PackedRows,
}

impl HashEdit {
    pub fn of_state(database: &RedisDatabase, state: &StateDescriptor, changes: &PackedRows) -> Result<HashEdit> {
        let codec = HashCodec::of(state);
        let hash = layout::state_hash(state);
        let mut fields = PackedRows::with_capacity(changes.len());
        for (key, value) in changes.iter() {
            fields.push_key(|out| codec.encode_key(key, out)).ok_or_else(|| database.damaged(&hash))?;
            if let Some(value) = value {
                fields.add_value(|out| codec.encode_value(value, out)).ok_or_else(|| database.damaged(&hash))?;
            }
        }
        Ok(HashEdit { hash, fields })
    }
}

impl RedisLease {
    pub fn take(database: Arc<RedisDatabase>, owner: &str) -> Result<RedisLease> {
        let lock = RedisLock::new(database.clone(), owner)?;
        let mut connection = database.connect()?;
        lock.take(&mut connection)?;
        if let Some(warning) = integrity::eviction_warning(&database.label, &mut connection) {
            outage::notify(&warning);
        }
        Ok(RedisLease { database, owner: owner.into(), lock, connection: Some(connection), has_committed: false })
    }

    fn metadata_edit(&self, connection: &mut Connection, transaction: &StoreTransaction) -> Result<HashEdit> {
        let hash = layout::metadata_hash(&self.owner);
        let stored_fields: Vec<Vec<u8>> =
            redis::cmd("HKEYS").arg(&hash).query(connection).map_err(self.database.user_error("read"))?;
        // A later change of a field replaces an earlier one.
        let mut fields = BTreeMap::new();
        for field in stored_fields {
            let (namespace, _) = layout::parse_metadata_field(&field).unwrap_or_default();
            if transaction.clears(&namespace) {
                fields.insert(field, None);
            }
        }
        for (namespace, name) in &transaction.removed_metadata {
            fields.insert(layout::metadata_field(namespace, name), None);
        }
        for entry in &transaction.metadata {
            fields.insert(layout::metadata_field(&entry.namespace, &entry.name), Some(&entry.value[..]));
        }
        Ok(HashEdit { hash, fields: fields.iter().map(|(field, value)| (&field[..], *value)).collect() })
    }

    /// Refuses a transaction that does not fit the states that are stored.
    fn check_states(&self, transaction: &StoreTransaction, mut states: Vec<StateDescriptor>) -> Result<()> {
        states.retain(|state| transaction.dropped.iter().all(|dropped| dropped.id != state.id));
        for new in &transaction.created {
            if let Some(old) = states.iter().find(|old| layout::state_hash(old) == layout::state_hash(new)) {
                return Err(errors::owned_by_another(&self.database.label, &old.name, &old.owner));
            }
            states.push(StateDescriptor::clone(new));
        }
        for (changed, _) in &transaction.changes {
            if !states.iter().any(|state| state.id == changed.id) {
                return Err(errors::state_missing(&self.database.label, &changed.name));
            }
        }
        Ok(())
    }

    /// Watches all that the commit depends on, and reads it. A commit that writes no undo record also depends on no view
    /// being opened.
    fn watch(&self, connection: &mut Connection, hashes: &[&String], writes_undo: bool) -> RedisResult<StoreStatus> {
        let mut pipe = redis::pipe();
        pipe.cmd("UNWATCH").ignore().add_command(script(FORGET_DEAD_READERS)).ignore();
        pipe.cmd("WATCH").arg(&self.lock.key).arg(STATES).arg(hashes);
        if !writes_undo {
            pipe.arg(READERS);
        }
        pipe.ignore().add_command(script(READ_STATUS)).arg(&self.lock.key).arg(&self.owner).arg(hashes);
        let ((format, lock_holder, head, states, open_views, lengths),) = pipe.query(connection)?;
        Ok(StoreStatus { format, lock_holder, head, states, open_views, lengths })
    }

    /// Says whether it has committed. It has not if a watched key changed, if it had to take the lock again, or if a view
    /// is open and `writes_undo` is false.
    fn try_commit(
        &self,
        connection: &mut Connection,
        transaction: &StoreTransaction,
        edits: &[HashEdit],
        staged: &StagedEdits,
        writes_undo: bool,
    ) -> Result<bool> {
        let label = &self.database.label;
        let dropped: Vec<String> = transaction.dropped.iter().map(|state| layout::state_hash(state)).collect();
        let hashes: Vec<&String> = edits.iter().map(|edit| &edit.hash).collect();

        let status = self.watch(connection, &hashes, writes_undo).map_err(self.database.user_error("write"))?;
        layout::check_format(status.format.as_deref(), label)?;
        // A head that cannot be parsed equals no expected one, not even `None`.
        if status.head.as_deref().map(StoreHead::parse) != transaction.expected_head.map(Some) {
            if transaction.expected_head.is_some() && status.head.is_none() {
                Inventory::read(&self.database, connection, &self.owner)?.check()?;
                return Err(errors::write_conflict(label).help("all its keys are gone: reset, deleted or evicted"));
            }
            return Err(errors::write_conflict(label));
        }
        if status.lock_holder.as_ref() != Some(&self.lock.token) {
            self.lock.take(connection)?;
            return Ok(false);
        }
        self.check_states(transaction, layout::parse_states(&status.states, label)?)?;
        for (hash, &(len, recorded_len)) in hashes.iter().zip(&status.lengths) {
            if !dropped.contains(hash) {
                integrity::check_length(&self.database, hash, len, recorded_len)?;
            }
        }
        if status.open_views > 0 && !writes_undo {
            return Ok(false);
        }
        staged.watch(&self.database, connection)?;

        let deletion = |hash: &String| HashUndo { hash: hash.clone(), len: None, fields: PackedRows::default() };
        let mut undo_record: Vec<HashUndo> = dropped.iter().map(deletion).collect();
        for (edit, &(len, _)) in edits.iter().zip(&status.lengths) {
            if writes_undo && !dropped.contains(&edit.hash) {
                undo_record.push(self.read_old_values(connection, edit, len as u64)?);
            }
        }
        let mut pipe = self.queue_writes(transaction, &dropped, edits);
        staged.queue_writes(&mut pipe, writes_undo);
        let unfinished = layout::unfinished_key(&self.owner);
        let kept_notes =
            if transaction.new_head.is_some() { layout::metadata_hash(&self.owner) } else { String::new() };
        pipe.add_command(script(FINISH)).arg(undo::encode(&undo_record)).arg(&unfinished).arg(kept_notes);
        pipe.arg(&hashes).arg(&dropped);
        if !self.has_committed || !transaction.staged.is_empty() {
            staged.queue_clearing(&mut pipe);
        }
        match self.database.exec(connection, pipe)? {
            ExecOutcome::Done => Ok(true),
            ExecOutcome::Conflict => Ok(false),
            ExecOutcome::Partial(cause) => {
                // If the failure was not in `FINISH`, that has removed the marker. The first error is the one to report.
                let _ = redis::cmd("SET").arg(&unfinished).arg(1).exec(connection);
                Err(integrity::partial_commit(label, &format!("a command failed: {cause}")))
            }
        }
    }

    /// Reads what an edit is about to replace. `len` is the hash's length.
    fn read_old_values(&self, connection: &mut Connection, edit: &HashEdit, len: u64) -> Result<HashUndo> {
        let mut pipe = redis::pipe();
        queue_field_reads(&mut pipe, &edit.hash, &edit.fields);
        let mut answers: Vec<Vec<Option<Vec<u8>>>> = Vec::new();
        if !edit.fields.is_empty() {
            answers = pipe.query(connection).map_err(|error| self.database.request_error("write", &pipe, error))?;
        }
        let old_values = answers.iter().flatten();
        let fields = edit.fields.iter().zip(old_values).map(|((field, _), old)| (field, old.as_deref())).collect();
        Ok(HashUndo { hash: edit.hash.clone(), len: Some(len), fields })
    }

    fn queue_writes(&self, transaction: &StoreTransaction, dropped: &[String], edits: &[HashEdit]) -> Pipeline {
        let mut pipe = redis::pipe();
        // Touching the lock's key stops any earlier try at this commit that is still on its way.
        pipe.cmd("MSET").arg("_trq_format").arg(FORMAT_VERSION).arg(&self.lock.key).arg(&self.lock.token);
        pipe.arg(layout::unfinished_key(&self.owner)).arg(1);
        match transaction.new_head {
            Some(head) => pipe.cmd("HSET").arg(HEADS).arg(&self.owner).arg(head.to_string()),
            None => pipe.cmd("HDEL").arg(HEADS).arg(&self.owner),
        };
        for (state, hash) in transaction.dropped.iter().zip(dropped) {
            pipe.cmd("HDEL").arg(STATES).arg(state.id.to_string()).cmd("UNLINK").arg(hash);
        }
        for state in &transaction.created {
            pipe.cmd("HSET").arg(STATES).arg(state.id.to_string()).arg(layout::format_descriptor(state));
        }
        for HashEdit { hash, fields } in edits {
            let (puts, deletions): (Vec<PackedRow>, Vec<PackedRow>) =
                fields.iter().partition(|(_, value)| value.is_some());
            for (command, fields) in [("HDEL", deletions), ("HSET", puts)] {
                for chunk in fields.chunks(FIELDS_PER_COMMAND) {
                    pipe.cmd(command).arg(hash);
                    for (field, value) in chunk {
                        // `None` adds no argument.
                        pipe.arg(field).arg(value);
                    }
                }
            }
        }
        pipe
    }
}

impl Lease for RedisLease {
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()> {
        let mut connection = self.database.take_or_connect(&mut self.connection)?;
        let mut edits = Vec::new();
        // A new state gets an empty edit, so that its key is checked to be free.
        for state in &transaction.created {
            edits.push(HashEdit::of_state(&self.database, state, &PackedRows::default())?);
        }
        for (state, changes) in &transaction.changes {
            edits.push(HashEdit::of_state(&self.database, state, changes.in_key_order())?);
        }
        edits.push(self.metadata_edit(&mut connection, transaction)?);
        let staged = StagedEdits::new(&self.owner, &transaction.staged);
        // A hash that only other processes change gets an empty edit too, for its length and its undo record.
        for hash in staged.hashes() {
            if edits.iter().all(|edit| edit.hash != hash) {
                edits.push(HashEdit { hash: hash.to_owned(), fields: PackedRows::default() });
            }
        }
        // An undo record costs a read of every changed field, so the first try hopes that no view is open.
        for tries in 0..MAX_TRIES {
            if self.try_commit(&mut connection, transaction, &edits, &staged, tries > 0)? {
                self.has_committed = true;
                self.connection = Some(connection);
                return Ok(());
            }
        }
        let reason = "the keys that a commit watches are changed or evicted at every try";
        Err(StateError::new(format!("cannot write {}: {reason}", self.database.label))
            .help("raise `maxmemory`, set `maxmemory-policy noeviction`, and run again"))
    }
}
