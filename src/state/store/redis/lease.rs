//! Writes to the database, in one MULTI for each commit.
//!
//! A command that Redis refuses as it is queued, as when memory is full, discards the whole transaction. One that fails as
//! it runs does not undo the others, but ours can do so only on a key of the wrong type, and that is checked under WATCH.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::{Connection, Pipeline};

use super::layout::{self, FORMAT_VERSION, HEADS, READERS, STATES, Spelling};
use super::lock::Lock;
use super::undo::{self, Replaced};
use super::view::{FIELDS_PER_COMMAND, ask_for_fields};
use super::{Database, script};
use crate::state::packed::{Entries, Entry};
use crate::state::store::{Head, Lease, StoredState, Transaction};
use crate::state::{Result, StateError, refusals};

const FORGET_DEAD_READERS: &str = "
    for _, reader in ipairs(redis.call('ZRANGE', '_trq_readers', 0, -1)) do
        if redis.call('EXISTS', '_trq_reader:' .. reader) == 0 then redis.call('ZREM', '_trq_readers', reader) end
    end";

/// Takes the lock's key, the owner, and the hashes to be written. It fails if a key of trq's own has the wrong type.
const SURVEY: &str = "
    local hashes = {}
    for at = 3, #ARGV do
        local len = redis.pcall('HLEN', ARGV[at])
        hashes[at - 2] = {type(len) == 'number' and len or -1, redis.call('HGET', '_trq_sizes', ARGV[at]) or 0}
    end
    redis.call('HLEN', '_trq_undo')
    assert(tonumber(redis.call('GET', '_trq_sequence') or 0), '_trq_sequence is no number')
    return {redis.call('GET', '_trq_format'), redis.call('GET', ARGV[1]), redis.call('HGET', '_trq_heads', ARGV[2]),
        redis.call('HGETALL', '_trq_states'), redis.call('ZCARD', '_trq_readers'), hashes}";

/// The format, the lock's holder, the head, the states, how many views are open, and each hash's true and due length.
type Survey = (Option<String>, Option<String>, Option<String>, Vec<(String, String)>, u64, Vec<(i64, i64)>);

/// Takes what the commit has replaced, and the hashes that it has written.
const FINISH: &str = "
    local sequence = redis.call('INCR', '_trq_sequence')
    for at = 2, #ARGV do
        local len = redis.call('HLEN', ARGV[at])
        if len > 0 then redis.call('HSET', '_trq_sizes', ARGV[at], len) else redis.call('HDEL', '_trq_sizes', ARGV[at]) end
    end
    local oldest = tonumber(redis.call('ZRANGE', '_trq_readers', 0, 0, 'WITHSCORES')[2])
    if not oldest then return redis.call('UNLINK', '_trq_undo') end
    redis.call('HSET', '_trq_undo', sequence, ARGV[1])
    while redis.call('HDEL', '_trq_undo', oldest) == 1 do oldest = oldest - 1 end";

pub struct RedisLease {
    database: Arc<Database>,
    owner: String,
    lock: Lock,
    /// `None` after an error, which may have left it in the middle of anything.
    connection: Option<Connection>,
}

/// Fields to be put into one hash or, without a value, deleted from it.
struct Edit {
    hash: String,
    fields: Entries,
}

impl RedisLease {
    pub fn take(database: Arc<Database>, owner: &str) -> Result<RedisLease> {
        let (lock, mut connection) = (Lock::new(database.clone(), owner)?, database.connect()?);
        lock.take(&mut connection)?;
        Ok(RedisLease { database, owner: owner.into(), lock, connection: Some(connection) })
    }

    fn damaged(&self, hash: &str) -> StateError {
        refusals::damaged(&self.database.label, &format!("the key `{hash}`"))
    }

    fn edit_of_state(&self, state: &StoredState, changes: &Entries) -> Result<Edit> {
        let (spelling, hash, mut fields) =
            (Spelling::of(state), layout::hash_of(state), Entries::with_capacity(changes.len()));
        for (key, value) in changes.iter() {
            let spelled = fields.push_key(|out| spelling.spell_key(key, out));
            let value = value.map_or(Some(()), |value| fields.add_value(|out| spelling.spell_value(value, out)));
            spelled.and(value).ok_or_else(|| self.damaged(&hash))?;
        }
        Ok(Edit { hash, fields })
    }

    fn edit_of_notes(&self, connection: &mut Connection, transaction: &Transaction) -> Result<Edit> {
        let hash = layout::notes_of(&self.owner);
        let stored: Vec<Vec<u8>> =
            redis::cmd("HKEYS").arg(&hash).query(connection).map_err(self.database.explain("read"))?;
        let is_cleared = |field: &Vec<u8>| {
            let topic = layout::parse_note_field(field).unwrap_or_default().0;
            transaction.cleared_topics.iter().any(|prefix| topic.starts_with(prefix))
        };
        let removed = transaction.removed_notes.iter().map(|(topic, name)| layout::note_field(topic, name));
        let gone = stored.into_iter().filter(is_cleared).chain(removed).map(|field| (field, None));
        let put =
            transaction.notes.iter().map(|note| (layout::note_field(&note.topic, &note.name), Some(&note.value[..])));
        let mut fields = BTreeMap::new();
        fields.extend(gone.chain(put));
        Ok(Edit { hash, fields: fields.iter().map(|(field, value)| (&field[..], *value)).collect() })
    }

    /// Refuses a transaction that does not fit the states that are stored.
    fn check_states(&self, transaction: &Transaction, mut states: Vec<StoredState>) -> Result<()> {
        states.retain(|state| transaction.dropped.iter().all(|dropped| dropped.id != state.id));
        for new in &transaction.created {
            if let Some(old) = states.iter().find(|old| layout::hash_of(old) == layout::hash_of(new)) {
                return Err(refusals::owned_by_another(&self.database.label, &old.name, &old.owner));
            }
            states.push(StoredState::clone(new));
        }
        let gone = transaction.changes.iter().find(|(changed, _)| states.iter().all(|state| state.id != changed.id));
        gone.map_or(Ok(()), |(state, _)| Err(refusals::state_gone(&self.database.label, &state.name)))
    }

    /// Says whether it has committed. It has not if something changed meanwhile, or if it must keep what it replaces.
    fn attempt(
        &self,
        connection: &mut Connection,
        transaction: &Transaction,
        edits: &[Edit],
        keeps_old: bool,
    ) -> Result<bool> {
        let (label, failed) = (&self.database.label, self.database.explain("write"));
        let dropped: Vec<String> = transaction.dropped.iter().map(|state| layout::hash_of(state)).collect();
        let hashes: Vec<&String> = edits.iter().map(|edit| &edit.hash).collect();
        let mut pipe = redis::pipe();
        pipe.cmd("UNWATCH").ignore().add_command(script(FORGET_DEAD_READERS)).ignore();
        pipe.cmd("WATCH").arg(&self.lock.key).arg(STATES).arg(&hashes).arg((!keeps_old).then_some(READERS)).ignore();
        pipe.add_command(script(SURVEY)).arg(&self.lock.key).arg(&self.owner).arg(&hashes);
        let ((format, holder, head, states, readers, lengths),): (Survey,) = pipe.query(connection).map_err(&failed)?;
        layout::check_format(format.as_deref(), label)?;
        if head.as_deref().map(Head::parse) != transaction.from.map(Some) {
            return Err(refusals::overtaken(label));
        }
        if holder.as_ref() != Some(&self.lock.token) {
            return self.lock.take(connection).map(|()| false);
        }
        self.check_states(transaction, layout::parse_states(&states, label)?)?;
        if let Some((hash, _)) =
            hashes.iter().zip(&lengths).find(|(hash, (len, due))| len != due && !dropped.contains(hash))
        {
            return Err(self.damaged(hash));
        }
        if readers > 0 && !keeps_old {
            return Ok(false);
        }
        let mut replaced: Vec<Replaced> =
            dropped.iter().map(|hash| Replaced { hash: hash.clone(), len: None, fields: Entries::default() }).collect();
        for (edit, (len, _)) in edits.iter().zip(lengths).filter(|(edit, _)| keeps_old && !dropped.contains(&edit.hash))
        {
            replaced.push(replaced_by(connection, edit, len as u64).map_err(&failed)?);
        }
        let mut pipe = self.writes(transaction, &dropped, edits);
        pipe.add_command(script(FINISH)).arg(undo::to_bytes(&replaced)).arg(&hashes).arg(&dropped);
        Ok(pipe.query::<Option<()>>(connection).map_err(&failed)?.is_some())
    }

    fn writes(&self, transaction: &Transaction, dropped: &[String], edits: &[Edit]) -> Pipeline {
        let mut pipe = redis::pipe();
        // Touching the lock's key stops any earlier try at this commit that is still on its way.
        pipe.atomic().cmd("MSET").arg("_trq_format").arg(FORMAT_VERSION).arg(&self.lock.key).arg(&self.lock.token);
        match transaction.to {
            Some(head) => pipe.cmd("HSET").arg(HEADS).arg(&self.owner).arg(head.to_string()),
            None => pipe.cmd("HDEL").arg(HEADS).arg(&self.owner),
        };
        for (state, hash) in transaction.dropped.iter().zip(dropped) {
            pipe.cmd("HDEL").arg(STATES).arg(state.id.to_string()).cmd("UNLINK").arg(hash);
        }
        for state in &transaction.created {
            pipe.cmd("HSET").arg(STATES).arg(state.id.to_string()).arg(layout::describe(state));
        }
        for Edit { hash, fields } in edits {
            let (puts, deletions): (Vec<Entry>, Vec<Entry>) = fields.iter().partition(|(_, value)| value.is_some());
            for (command, entries) in [("HDEL", deletions), ("HSET", puts)] {
                for entries in entries.chunks(FIELDS_PER_COMMAND) {
                    pipe.cmd(command).arg(hash);
                    entries.iter().for_each(|(field, value)| _ = pipe.arg(field).arg(value));
                }
            }
        }
        pipe
    }
}

fn replaced_by(connection: &mut Connection, Edit { hash, fields }: &Edit, len: u64) -> redis::RedisResult<Replaced> {
    let mut pipe = redis::pipe();
    ask_for_fields(&mut pipe, hash, fields);
    let old: Vec<Vec<Option<Vec<u8>>>> = if fields.is_empty() { Vec::new() } else { pipe.query(connection)? };
    let fields = fields.iter().zip(old.iter().flatten()).map(|((field, _), old)| (field, old.as_deref())).collect();
    Ok(Replaced { hash: hash.clone(), len: Some(len), fields })
}

impl Lease for RedisLease {
    fn commit(&mut self, transaction: &Transaction) -> Result<()> {
        let mut connection = self.connection.take().map_or_else(|| self.database.connect(), Ok)?;
        let nothing = Entries::default();
        // A new state is listed too, so that its key is found to be free.
        let changed = transaction.changes.iter().map(|(state, changes)| (state, changes.in_key_order()));
        let states = transaction.created.iter().map(|state| (state, &nothing)).chain(changed);
        let mut edits =
            states.map(|(state, changes)| self.edit_of_state(state, changes)).collect::<Result<Vec<_>>>()?;
        edits.push(self.edit_of_notes(&mut connection, transaction)?);
        let mut keeps_old = false;
        while !self.attempt(&mut connection, transaction, &edits, keeps_old)? {
            keeps_old = true;
        }
        self.connection = Some(connection);
        Ok(())
    }
}
