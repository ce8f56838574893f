//! Notices keys that were evicted or deleted, and clears what they leave behind.
//!
//! Redis evicts any key by itself, so what is absent may be lost and not new. But the keys vouch for each other: a head
//! implies the notes, the notes and the states imply a head, and `_trq_sizes` lists every hash. With `_trq_heads` gone, say,
//! `_trq_notes:main` shows that the checkpoint `main` is not new. Only the loss of all of them looks like a new database.
//!
//! Damage is judged for each owner, so that resetting one program neither touches nor hides that of another.

use foldhash::HashMap;
use redis::Connection;

use super::layout::{self, HEADS, PACKED_PREFIX, SIZES, STATES};
use super::{RedisDatabase, script};
use crate::state::store::{OwnedNames, StateDescriptor, StoreHead};
use crate::state::{Result, StateError, errors};

/// Takes an owner's marker of an unfinished commit and its notes' hash, and gives an [`InventoryAnswer`].
const READ_INVENTORY: &str = "
    local states, lengths = redis.call('HGETALL', '_trq_states'), {}
    local function measure(hash)
        local len = redis.pcall('HLEN', hash)
        table.insert(lengths, hash)
        table.insert(lengths, type(len) == 'number' and len or -1)
    end
    measure(ARGV[2])
    for at = 1, #states, 2 do
        local state = cjson.decode(states[at + 1])
        if state.owner == ARGV[3] then measure(state.is_public and state.name or '_trq_packed:' .. states[at]) end
    end
    return {redis.call('EXISTS', '_trq_format'), redis.call('EXISTS', '_trq_sequence'), redis.call('EXISTS', ARGV[1]),
        redis.call('HGET', '_trq_heads', ARGV[3]), states, redis.call('HGETALL', '_trq_sizes'), lengths}";

type InventoryAnswer = (bool, bool, bool, Option<String>, Vec<(String, String)>, HashLengths, HashLengths);
/// By the hash's name. A key that is no hash has the length -1.
type HashLengths = HashMap<String, i64>;

/// What the database holds of one owner, at one moment.
pub struct Inventory<'a> {
    database: &'a RedisDatabase,
    owner: &'a str,
    has_format: bool,
    has_sequence: bool,
    has_unfinished_commit: bool,
    head: Option<String>,
    /// Of every owner.
    states: Vec<StateDescriptor>,
    /// The fields of [`SIZES`].
    recorded_lengths: HashLengths,
    /// Of the owner's notes and states.
    lengths: HashLengths,
}

impl<'a> Inventory<'a> {
    pub fn read(database: &'a RedisDatabase, connection: &mut Connection, owner: &'a str) -> Result<Inventory<'a>> {
        let mut read = script(READ_INVENTORY);
        read.arg(layout::unfinished_key(owner)).arg(layout::metadata_hash(owner)).arg(owner);
        let (has_format, has_sequence, has_unfinished_commit, head, states, recorded_lengths, lengths): InventoryAnswer =
            read.query(connection).map_err(database.user_error("read"))?;
        let states = layout::parse_states(&states, &database.label)?;
        Ok(Inventory {
            database,
            owner,
            has_format,
            has_sequence,
            has_unfinished_commit,
            head,
            states,
            recorded_lengths,
            lengths,
        })
    }

    fn own_states(&self) -> impl Iterator<Item = &StateDescriptor> {
        self.states.iter().filter(|state| state.owner == self.owner)
    }

    /// Whether anything shows that the owner has written this database.
    fn has_traces(&self) -> bool {
        let notes = layout::metadata_hash(self.owner);
        self.head.is_some()
            || self.has_unfinished_commit
            || self.own_states().next().is_some()
            || self.lengths[&notes] != 0
            || self.recorded_lengths.contains_key(&notes)
    }

    /// Refuses an owner of which something is missing.
    pub fn check(&self) -> Result<()> {
        let label = &self.database.label;
        if !self.has_traces() {
            return Ok(());
        }
        if self.has_unfinished_commit {
            return Err(partial_commit(label, "one of its commands failed"));
        }
        let Some(head) = &self.head else { return Err(key_lost(label, HEADS)) };
        let head = StoreHead::parse(head).ok_or_else(|| self.database.damaged(HEADS))?;
        // A batch and a state each come with notes.
        let must_have_notes = head.txid > 0 || self.own_states().next().is_some();
        if must_have_notes && !self.recorded_lengths.contains_key(&layout::metadata_hash(self.owner)) {
            return Err(key_lost(label, SIZES));
        }
        for (hash, &len) in &self.lengths {
            check_length(self.database, hash, len, self.recorded_lengths.get(hash).copied().unwrap_or(0))?;
        }
        // These two can be put back, since no row or position depends on them.
        for (key, exists) in [("_trq_format", self.has_format), ("_trq_sequence", self.has_sequence)] {
            if !exists {
                return Err(key_lost(label, key).help(format!("or keep the states, with the command `SET {key} 1`")));
            }
        }
        Ok(())
    }

    /// The hashes that trq wrote and that have lost their descriptor: the owner's public ones, and every packed one,
    /// which no one can read any more. A name that the program merely has is no proof, since the key may be a client's.
    fn orphaned_hashes(&self, connection: &mut Connection, names: &OwnedNames) -> Result<Vec<String>> {
        let is_recorded = |hash: &&String| self.recorded_lengths.contains_key(*hash);
        let mut hashes: Vec<String> = names.written.iter().filter(is_recorded).cloned().collect();
        if self.has_traces() {
            hashes.extend(names.registered.iter().cloned());
        } else {
            hashes.extend(names.registered.iter().filter(is_recorded).cloned());
        }
        hashes.extend(self.recorded_lengths.keys().filter(|hash| hash.starts_with(PACKED_PREFIX)).cloned());
        hashes.retain(|hash| self.states.iter().all(|state| layout::state_hash(state) != *hash));
        if self.has_traces() && self.states.is_empty() && self.recorded_lengths.is_empty() {
            hashes.extend(find_packed_hashes(connection).map_err(self.database.user_error("read"))?);
        }
        Ok(hashes)
    }

    /// Whether [`Inventory::clear_remnants`] would delete anything.
    pub fn has_remnants(&self, connection: &mut Connection, names: &OwnedNames) -> Result<bool> {
        Ok(self.check().is_err() || !self.orphaned_hashes(connection, names)?.is_empty())
    }

    /// Deletes the orphaned hashes, and all of the owner if it is damaged. The caller holds the owner's lock.
    pub fn clear_remnants(&self, connection: &mut Connection, names: &OwnedNames) -> Result<()> {
        let mut hashes = self.orphaned_hashes(connection, names)?;
        let mut pipe = redis::pipe();
        if self.check().is_err() {
            hashes.extend(self.lengths.keys().cloned());
            for state in self.own_states() {
                pipe.cmd("HDEL").arg(STATES).arg(state.id.to_string());
            }
            pipe.cmd("HDEL").arg(HEADS).arg(self.owner).cmd("UNLINK").arg(layout::unfinished_key(self.owner));
        }
        for hash in &hashes {
            pipe.cmd("UNLINK").arg(hash).cmd("HDEL").arg(SIZES).arg(hash);
        }
        // A commit with no undo record ends the open views, which would otherwise read the states as empty.
        pipe.cmd("INCR").arg("_trq_sequence");
        pipe.atomic().exec(connection).map_err(self.database.user_error("write"))
    }
}

/// Goes through all the keys of the database, so it is only for when nothing lists the hashes.
fn find_packed_hashes(connection: &mut Connection) -> redis::RedisResult<Vec<String>> {
    let mut scan = redis::cmd("SCAN");
    scan.cursor_arg(0).arg("MATCH").arg(format!("{PACKED_PREFIX}*")).arg("COUNT").arg(10_000);
    scan.iter::<String>(connection)?.collect()
}

/// Compares a hash's length with the one that the last commit recorded.
pub fn check_length(database: &RedisDatabase, hash: &str, len: i64, recorded_len: i64) -> Result<()> {
    match (len, recorded_len) {
        _ if len == recorded_len => Ok(()),
        (0, _) if hash.starts_with("_trq_") => Err(key_lost(&database.label, hash)),
        (0, _) => Err(errors::state_missing(&database.label, hash).help(PREVENT_EVICTION)),
        (1.., 0) => Err(key_lost(&database.label, SIZES)),
        _ => Err(database.damaged(hash)),
    }
}

const PREVENT_EVICTION: &str = "with `maxmemory-policy noeviction`, Redis evicts no key";

pub fn key_lost(label: &str, key: &str) -> StateError {
    StateError::new(format!("{label} is damaged: the key `{key}` was evicted or deleted"))
        .help(PREVENT_EVICTION)
        .help("restore the database from a backup, with the program's other stores")
        .help(errors::START_AGAIN)
}

pub fn partial_commit(label: &str, cause: &str) -> StateError {
    StateError::new(format!("{label} is damaged: Redis ran only part of a commit, since {cause}"))
        .help("restore the database from a backup, with the program's other stores")
        .help(errors::START_AGAIN)
}

/// For a key that has a state's name, and that none of trq's keys mentions.
pub fn unknown_key(label: &str, name: &str) -> StateError {
    StateError::new(format!("{label} already has a table `{name}`, which trq did not create, or has no record of"))
        .help("if it is another application's, give the state another name, or rename the key")
        .help("if it is this state and trq's own keys were evicted or deleted, run `trq reset`, and delete it if it is left")
}

/// A warning if the server may evict trq's keys. The `volatile-` policies take only keys that expire, which hold no data.
pub fn eviction_warning(label: &str, connection: &mut Connection) -> Option<String> {
    // A user who may not ask gets no warning.
    let info: String = redis::cmd("INFO").arg("memory").query(connection).ok()?;
    let setting = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let policy = setting("maxmemory_policy")?;
    if !policy.starts_with("allkeys") || setting("maxmemory")? == "0" {
        return None;
    }
    Some(format!(
        "{label} has `maxmemory-policy {policy}`, so it may evict states and checkpoints when its memory is full; \
         set the policy `noeviction`"
    ))
}
