//! Reads the database as of one moment: each read sees the present, and then puts back what commits have since replaced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use redis::{Connection, FromRedisValue, Pipeline, Value};

use super::integrity::{self, Inventory};
use super::layout::{self, HashCodec, READERS, STATES};
use super::undo::UndoOverlay;
use super::{RedisDatabase, script};
use crate::state::packed::PackedRows;
use crate::state::store::{MetadataEntry, RandomId, ScanPage, StateDescriptor, StoreHead, StoreView};
use crate::state::{Result, StateError, errors};

/// Old servers take a million arguments at most.
pub const FIELDS_PER_COMMAND: usize = 8192;

/// Commits stop keeping undo records for a view that has been idle this long, since its process may have died.
const READER_TTL: Duration = Duration::from_secs(60);

/// Registers a reader, if it is given its id and its time to live. Gives the format, the number of commits so far, the
/// heads and the states.
const OPEN: &str = "
    local format, sequence = redis.call('GET', '_trq_format'), redis.call('GET', '_trq_sequence') or 0
    local exists = format or redis.call('EXISTS', '_trq_heads') > 0
    if exists and ARGV[1] and type(redis.pcall('SET', '_trq_reader:' .. ARGV[1], 1, 'EX', ARGV[2]).ok) == 'string' then
        redis.call('ZADD', '_trq_readers', sequence, ARGV[1])
    end
    return {format, sequence, redis.call('HGETALL', '_trq_heads'), redis.call('HGETALL', '_trq_states')}";

/// Takes the name of a public state. Gives the states, and whether that hash is recorded and whether it exists.
const FIND_HASH: &str = "
    return {redis.call('HGETALL', '_trq_states'), redis.call('HEXISTS', '_trq_sizes', ARGV[1]), redis.call('EXISTS', ARGV[1])}";

type OpenAnswer = (Option<String>, u64, HashMap<String, String>, Vec<(String, String)>);
type HashFields = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(PartialEq)]
pub enum Isolation {
    Snapshot,
    /// Each read sees the present, so commits need keep no undo records.
    ReadCommitted,
}

pub struct RedisView {
    database: Arc<RedisDatabase>,
    /// `None` if the view needs no undo records. A user who may not write cannot register a reader, but the view has an id
    /// all the same, and fails at its first read after a commit.
    reader_id: Option<String>,
    /// Whether trq has ever written this database.
    exists: bool,
    heads: HashMap<String, String>,
    states: Vec<StateDescriptor>,
    session: Mutex<ViewSession>,
}

/// What changes as a view is read.
struct ViewSession {
    /// `None` after an error.
    connection: Option<Connection>,
    /// The number of the last commit that `undo` undoes.
    sequence: u64,
    undo: UndoOverlay,
    /// When the reader's time to live was last renewed.
    renewed_at: Instant,
    scans: Vec<HashScan>,
}

#[derive(Default)]
struct HashScan {
    server_cursor: u64,
    /// The fields given so far. HSCAN may repeat one, and a commit may change one after it was given.
    given: HashSet<Vec<u8>>,
}

/// Adds the HMGET commands that read these fields of a hash.
pub fn queue_field_reads(pipe: &mut Pipeline, hash: &str, fields: &PackedRows) {
    for (row, (field, _)) in fields.iter().enumerate() {
        if row % FIELDS_PER_COMMAND == 0 {
            pipe.cmd("HMGET").arg(hash);
        }
        pipe.arg(field);
    }
}

fn reader_key(reader_id: &str) -> String {
    format!("_trq_reader:{reader_id}")
}

impl RedisView {
    pub fn open(database: &Arc<RedisDatabase>, isolation: Isolation) -> Result<RedisView> {
        let mut open = script(OPEN);
        let mut reader_id = None;
        if isolation == Isolation::Snapshot {
            let id = RandomId::generate().to_string();
            open.arg(&id).arg(READER_TTL.as_secs());
            reader_id = Some(id);
        }
        let begin =
            |connection: &mut Connection| open.query::<OpenAnswer>(connection).map_err(database.user_error("read"));
        let (connection, (format, sequence, heads, states)) = database.readers.take(|| database.connect(), begin)?;
        let exists = layout::check_format(format.as_deref(), &database.label)? || !heads.is_empty();
        let session = ViewSession {
            connection: Some(connection),
            sequence,
            undo: UndoOverlay::default(),
            renewed_at: Instant::now(),
            scans: Vec::new(),
        };
        Ok(RedisView {
            database: database.clone(),
            // The script registers no reader in an empty database, since reading must create nothing.
            reader_id: if exists { reader_id } else { None },
            exists,
            heads,
            states: layout::parse_states(&states, &database.label)?,
            session: Mutex::new(session),
        })
    }

    fn query<T: FromRedisValue>(&self, session: &mut ViewSession, pipe: &Pipeline) -> Result<T> {
        let mut connection = self.database.take_or_connect(&mut session.connection)?;
        let answer = pipe.query(&mut connection).map_err(|error| self.database.request_error("read", pipe, error))?;
        session.connection = Some(connection);
        Ok(answer)
    }

    /// Runs the commands that `queue_reads` adds, which read one hash. Gives their answers, which are of the present, and
    /// the hash's length as of the view. Afterwards `session.undo` undoes every commit that the answers show.
    fn read_hash<T: FromRedisValue>(
        &self,
        session: &mut ViewSession,
        hash: &str,
        queue_reads: impl Fn(&mut Pipeline),
    ) -> Result<(Vec<T>, u64)> {
        let mut pipe = redis::pipe();
        pipe.atomic().cmd("GET").arg("_trq_sequence").cmd("HLEN").arg(hash).cmd("HGET").arg("_trq_sizes").arg(hash);
        queue_reads(&mut pipe);
        let mut numbers: Vec<Value> = self.query(session, &pipe)?;
        let answers = numbers.split_off(3);
        let damaged = |_| self.database.damaged(hash);
        let answers = redis::from_redis_value(Value::Array(answers)).map_err(damaged)?;
        let numbers: Vec<Option<u64>> = redis::from_redis_value(Value::Array(numbers)).map_err(damaged)?;
        let [sequence, len, expected_len] = [0, 1, 2].map(|index| numbers[index].unwrap_or(0));
        self.read_undo_records(session, sequence)?;

        // Notes that have lost their recorded length still tell `trq reset` what to delete. Reading the head refuses them.
        let is_unrecorded_notes = expected_len == 0 && hash.starts_with(&layout::metadata_hash(""));
        if !is_unrecorded_notes {
            integrity::check_length(&self.database, hash, len as i64, expected_len as i64)?;
        }
        match session.undo.get(hash) {
            Some(old) if old.was_deleted => Err(errors::state_missing(&self.database.label, hash)),
            Some(old) => Ok((answers, old.len.unwrap_or(len))),
            None => Ok((answers, len)),
        }
    }

    /// Adds to `session.undo` the records of the commits up to this one.
    fn read_undo_records(&self, session: &mut ViewSession, sequence: u64) -> Result<()> {
        let Some(reader_id) = &self.reader_id else { return Ok(()) };
        if session.renewed_at.elapsed() > READER_TTL / 6 {
            session.renewed_at = Instant::now();
            // A refusal matters only once a commit comes, and shows then as a missing record.
            let _ = self
                .query::<()>(session, redis::pipe().cmd("EXPIRE").arg(reader_key(reader_id)).arg(READER_TTL.as_secs()));
        }
        if sequence < session.sequence {
            return Err(self.snapshot_lost());
        }
        while session.sequence < sequence {
            let commits: Vec<u64> = (session.sequence + 1..=sequence).take(FIELDS_PER_COMMAND).collect();
            let (records,): (Vec<Option<Vec<u8>>>,) =
                self.query(session, redis::pipe().cmd("HMGET").arg("_trq_undo").arg(commits))?;
            for record in records {
                let record = record.ok_or_else(|| self.snapshot_lost())?;
                session.undo.add(&record).ok_or_else(|| self.database.damaged("_trq_undo"))?;
                session.sequence += 1;
            }
        }
        Ok(())
    }

    fn snapshot_lost(&self) -> StateError {
        let reason = "the view was idle too long, its user may not register one, or its keys were evicted";
        StateError::Unreachable(format!("cannot go on reading {} as it was: {reason}", self.database.label))
    }

    /// The next fields of a scan, and whether more may follow. The fields that commits have changed come last.
    fn next_fields(
        &self,
        session: &mut ViewSession,
        hash: &str,
        scan_number: usize,
        page_rows: usize,
    ) -> Result<(HashFields, bool)> {
        let cursor = session.scans[scan_number].server_cursor;
        let (mut answers, _) = self.read_hash::<(u64, HashFields)>(session, hash, |pipe| {
            pipe.cmd("HSCAN").arg(hash).arg(cursor).arg("COUNT").arg(page_rows);
        })?;
        let (next_cursor, mut fields) = answers.pop().ok_or_else(|| self.database.damaged(hash))?;
        let old_fields = session.undo.get(hash).map(|old| &old.fields);
        let scan = &mut session.scans[scan_number];
        scan.server_cursor = next_cursor;
        fields.retain(|(field, _)| {
            let has_changed = old_fields.is_some_and(|old_fields| old_fields.contains_key(field));
            !has_changed && scan.given.insert(field.clone())
        });
        let has_more = next_cursor != 0;
        if !has_more {
            let given = std::mem::take(&mut scan.given);
            for (field, old_value) in old_fields.into_iter().flatten() {
                if let Some(old_value) = old_value
                    && !given.contains(field)
                {
                    fields.push((field.clone(), old_value.clone()));
                }
            }
        }
        Ok((fields, has_more))
    }
}

impl Drop for RedisView {
    fn drop(&mut self) {
        let Some(mut connection) = self.session.get_mut().connection.take() else { return };
        if let Some(reader_id) = &self.reader_id {
            let mut unregister = redis::pipe();
            unregister.cmd("ZREM").arg(READERS).arg(reader_id).cmd("DEL").arg(reader_key(reader_id));
            if unregister.exec(&mut connection).is_err() {
                return;
            }
        }
        self.database.readers.give_back(connection);
    }
}

impl StoreView for RedisView {
    fn head(&self, owner: &str) -> Result<Option<StoreHead>> {
        // Every use of a checkpoint starts with its head, so this is where lost keys are noticed.
        let session = &mut *self.session.lock();
        let mut connection = self.database.take_or_connect(&mut session.connection)?;
        let inventory = Inventory::read(&self.database, &mut connection, owner)?;
        session.connection = Some(connection);
        inventory.check()?;
        let Some(text) = self.heads.get(owner) else { return Ok(None) };
        StoreHead::parse(text).map(Some).ok_or_else(|| self.database.damaged(layout::HEADS))
    }

    fn metadata(&self, owner: &str, prefix: &str) -> Result<Vec<MetadataEntry>> {
        if !self.exists {
            return Ok(Vec::new());
        }
        let session = &mut *self.session.lock();
        let hash = layout::metadata_hash(owner);
        let (mut answers, _) = self.read_hash::<HashMap<Vec<u8>, Option<Vec<u8>>>>(session, &hash, |pipe| {
            pipe.cmd("HGETALL").arg(&hash);
        })?;
        let mut fields = answers.remove(0);
        if let Some(old) = session.undo.get(&hash) {
            fields.extend(old.fields.clone());
        }
        let mut entries = Vec::new();
        for (field, value) in fields {
            let (namespace, name) = layout::parse_metadata_field(&field).ok_or_else(|| self.database.damaged(&hash))?;
            if let Some(value) = value
                && namespace.starts_with(prefix)
            {
                entries.push(MetadataEntry { namespace, name, value });
            }
        }
        Ok(entries)
    }

    fn states(&self) -> Result<Vec<StateDescriptor>> {
        Ok(self.states.clone())
    }

    fn has_foreign_object(&self, name: &str) -> Result<bool> {
        let (exists,): (bool,) = self.query(&mut self.session.lock(), redis::pipe().cmd("EXISTS").arg(name))?;
        Ok(exists && self.states.iter().all(|state| layout::state_hash(state) != name))
    }

    fn check_never_written(&self, name: &str) -> Result<()> {
        let label = &self.database.label;
        type Found = (Vec<(String, String)>, bool, bool);
        let ((states, is_recorded, exists),): (Found,) =
            self.query(&mut self.session.lock(), redis::pipe().add_command(script(FIND_HASH)).arg(name))?;
        let is_newer_than_view =
            layout::parse_states(&states, label)?.iter().any(|state| layout::state_hash(state) == name);
        if is_newer_than_view {
            Ok(())
        } else if is_recorded {
            Err(integrity::key_lost(label, STATES))
        } else if exists {
            Err(integrity::unknown_key(label, name))
        } else {
            Ok(())
        }
    }

    fn row_count(&self, state: &StateDescriptor) -> Result<u64> {
        let (_, len) = self.read_hash::<Value>(&mut self.session.lock(), &layout::state_hash(state), |_| {})?;
        Ok(len)
    }

    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows> {
        let codec = HashCodec::of(state);
        let hash = layout::state_hash(state);
        let mut fields = PackedRows::with_capacity(keys.len());
        for (key, _) in keys.iter() {
            fields.push_key(|out| codec.encode_key(key, out)).ok_or_else(|| self.database.damaged(&hash))?;
        }
        let session = &mut *self.session.lock();
        let (answers, _) =
            self.read_hash::<Vec<Option<Vec<u8>>>>(session, &hash, |pipe| queue_field_reads(pipe, &hash, &fields))?;
        let old = session.undo.get(&hash);
        let mut values = PackedRows::with_capacity(keys.len());
        for ((field, _), present_value) in fields.iter().zip(answers.iter().flatten()) {
            values.push(&[], None);
            let old_value = old.and_then(|old| old.fields.get(field));
            if let Some(value) = old_value.unwrap_or(present_value) {
                values.add_value(|out| codec.decode_value(value, out)).ok_or_else(|| self.database.damaged(&hash))?;
            }
        }
        Ok(values)
    }

    /// The cursor is the scan's number among those of this view.
    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage> {
        let codec = HashCodec::of(state);
        let hash = layout::state_hash(state);
        let session = &mut *self.session.lock();
        let scan_number = match cursor {
            Some(cursor) => usize::from_le_bytes(cursor.try_into().expect("an earlier page gave the cursor")),
            None => {
                session.scans.push(HashScan::default());
                session.scans.len() - 1
            }
        };
        let mut rows = PackedRows::default();
        // HSCAN may give no fields before its end, but callers take an empty first page for an empty state.
        while rows.is_empty() {
            let (fields, has_more) = self.next_fields(session, &hash, scan_number, page_rows)?;
            for (field, value) in fields {
                rows.push_key(|out| codec.decode_key(&field, out)).ok_or_else(|| self.database.damaged(&hash))?;
                rows.add_value(|out| codec.decode_value(&value, out)).ok_or_else(|| self.database.damaged(&hash))?;
            }
            if !has_more {
                return Ok(ScanPage { rows, next_cursor: None });
            }
        }
        Ok(ScanPage { rows, next_cursor: Some(scan_number.to_le_bytes().into()) })
    }
}
