//! Reads the database as of one moment: each read sees the present, and then puts back what commits have since replaced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use redis::{Connection, FromRedisValue, Pipeline, Value};

use super::layout::{self, READERS, Spelling};
use super::undo::{Past, PastHash};
use super::{Database, script};
use crate::state::packed::Entries;
use crate::state::store::{Head, Id, Note, Page, StoredState, View};
use crate::state::{Result, StateError, refusals};

/// Old servers take a million arguments at most.
pub const FIELDS_PER_COMMAND: usize = 8192;

/// Commits stop providing for a view that has been idle this long, since its process may have died.
const READER_LIFE: Duration = Duration::from_secs(60);

/// Takes the reader's name, if it is to be registered, and its life.
const OPEN: &str = "
    local format, sequence = redis.call('GET', '_trq_format'), redis.call('GET', '_trq_sequence') or 0
    if format and ARGV[1] and type(redis.pcall('SET', '_trq_reader:' .. ARGV[1], 1, 'EX', ARGV[2]).ok) == 'string' then
        redis.call('ZADD', '_trq_readers', sequence, ARGV[1])
    end
    return {format, sequence, redis.call('HGETALL', '_trq_heads'), redis.call('HGETALL', '_trq_states')}";

type Opened = (Option<String>, u64, HashMap<String, String>, Vec<(String, String)>);
type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub struct RedisView {
    database: Arc<Database>,
    /// `None` if it need not keep its moment. A user who may not write has a name too, and fails once that has passed.
    reader: Option<String>,
    exists: bool,
    heads: HashMap<String, String>,
    states: Vec<StoredState>,
    reading: Mutex<Reading>,
}

struct Reading {
    /// `None` after an error.
    connection: Option<Connection>,
    /// The last commit that `past` provides for.
    sequence: u64,
    past: Past,
    renewed: Instant,
    /// For each scan, the server's cursor and the fields given so far: HSCAN may repeat one, and it may change afterwards.
    scans: Vec<(u64, HashSet<Vec<u8>>)>,
}

pub fn ask_for_fields(pipe: &mut Pipeline, hash: &str, fields: &Entries) {
    for (row, (field, _)) in fields.iter().enumerate() {
        if row % FIELDS_PER_COMMAND == 0 {
            pipe.cmd("HMGET").arg(hash);
        }
        pipe.arg(field);
    }
}

impl RedisView {
    pub fn open(database: &Arc<Database>, keeps_moment: bool) -> Result<RedisView> {
        let reader = keeps_moment.then(|| Id::random().to_string());
        let mut open = script(OPEN);
        reader.iter().for_each(|reader| _ = open.arg(reader).arg(READER_LIFE.as_secs()));
        let begin = |connection: &mut Connection| open.query::<Opened>(connection).map_err(database.explain("read"));
        let (connection, (format, sequence, heads, states)) = database.readers.take(|| database.connect(), begin)?;
        let (connection, renewed) = (Some(connection), Instant::now());
        Ok(RedisView {
            exists: layout::check_format(format.as_deref(), &database.label)?,
            states: layout::parse_states(&states, &database.label)?,
            reading: Mutex::new(Reading { connection, sequence, past: Past::default(), renewed, scans: Vec::new() }),
            database: database.clone(),
            reader: reader.filter(|_| format.is_some()),
            heads,
        })
    }

    fn damaged(&self, hash: &str) -> StateError {
        refusals::damaged(&self.database.label, &format!("the key `{hash}`"))
    }

    fn ask<T: FromRedisValue>(&self, reading: &mut Reading, pipe: &Pipeline) -> Result<T> {
        let mut connection = reading.connection.take().map_or_else(|| self.database.connect(), Ok)?;
        let answer = pipe.query(&mut connection).map_err(self.database.explain("read"))?;
        reading.connection = Some(connection);
        Ok(answer)
    }

    /// Runs commands that read one hash, and gives their answers and its length. `reading.past` then reaches that moment.
    fn read<T: FromRedisValue>(
        &self,
        reading: &mut Reading,
        hash: &str,
        ask: impl Fn(&mut Pipeline),
    ) -> Result<(Vec<T>, u64)> {
        let mut pipe = redis::pipe();
        pipe.atomic().cmd("GET").arg("_trq_sequence").cmd("HLEN").arg(hash).cmd("HGET").arg("_trq_sizes").arg(hash);
        ask(&mut pipe);
        let mut answers: Vec<Value> = self.ask(reading, &pipe)?;
        let own = Value::Array(answers.split_off(3));
        let parsed = redis::from_redis_value::<Vec<Option<u64>>>(Value::Array(answers))
            .ok()
            .zip(redis::from_redis_value(own).ok());
        let (numbers, own) = parsed.ok_or_else(|| self.damaged(hash))?;
        let [sequence, len, due] = [0, 1, 2].map(|at| numbers[at].unwrap_or(0));
        self.catch_up(reading, sequence)?;
        match reading.past.of(hash) {
            _ if len == 0 && due > 0 => Err(refusals::state_gone(&self.database.label, hash)),
            _ if len != due => Err(self.damaged(hash)),
            Some(PastHash { was_deleted: true, .. }) => Err(refusals::state_gone(&self.database.label, hash)),
            past => Ok((own, past.and_then(|past| past.len).unwrap_or(len))),
        }
    }

    fn catch_up(&self, reading: &mut Reading, sequence: u64) -> Result<()> {
        let Some(reader) = &self.reader else { return Ok(()) };
        if reading.renewed.elapsed() > READER_LIFE / 6 {
            reading.renewed = Instant::now();
            // If this is refused, it matters only once a commit comes, and shows then.
            let _ = self.ask::<()>(
                reading,
                redis::pipe().cmd("EXPIRE").arg(format!("_trq_reader:{reader}")).arg(READER_LIFE.as_secs()),
            );
        }
        let lost = || {
            let reason = "the view was idle too long, or its user may not register one";
            StateError::Unreachable(format!("cannot go on reading {} as it was: {reason}", self.database.label))
        };
        while reading.sequence != sequence {
            let next = reading.sequence + 1..=sequence.min(reading.sequence + FIELDS_PER_COMMAND as u64);
            let commits = Some(next.collect::<Vec<_>>()).filter(|commits| !commits.is_empty()).ok_or_else(lost)?;
            let (replaced,): (Vec<Option<Vec<u8>>>,) =
                self.ask(reading, redis::pipe().cmd("HMGET").arg("_trq_undo").arg(commits))?;
            for bytes in replaced {
                reading.past.add(&bytes.ok_or_else(lost)?).ok_or_else(|| self.damaged("_trq_undo"))?;
                reading.sequence += 1;
            }
        }
        Ok(())
    }

    /// The next fields of a scan, and whether more may follow. Those that have changed come last.
    fn next_fields(&self, reading: &mut Reading, hash: &str, scan: usize, rows: usize) -> Result<(Fields, bool)> {
        let cursor = reading.scans[scan].0;
        let ask = |pipe: &mut Pipeline| _ = pipe.cmd("HSCAN").arg(hash).arg(cursor).arg("COUNT").arg(rows);
        let (next, mut fields) =
            self.read::<(u64, Fields)>(reading, hash, ask)?.0.pop().ok_or_else(|| self.damaged(hash))?;
        let (past, (cursor, seen)) = (reading.past.of(hash).map(|past| &past.fields), &mut reading.scans[scan]);
        fields.retain(|(field, _)| !past.is_some_and(|past| past.contains_key(field)) && seen.insert(field.clone()));
        *cursor = next;
        if next == 0 {
            let seen = std::mem::take(seen);
            let changed = past.into_iter().flatten().filter(|(field, _)| !seen.contains(*field));
            fields.extend(changed.filter_map(|(field, value)| Some((field.clone(), value.clone()?))));
        }
        Ok((fields, next != 0))
    }
}

impl Drop for RedisView {
    fn drop(&mut self) {
        let Some(mut connection) = self.reading.get_mut().connection.take() else { return };
        let leave = |reader: &String| {
            redis::pipe()
                .cmd("ZREM")
                .arg(READERS)
                .arg(reader)
                .cmd("DEL")
                .arg(format!("_trq_reader:{reader}"))
                .exec(&mut connection)
        };
        if self.reader.as_ref().map_or(Ok(()), leave).is_ok() {
            self.database.readers.give_back(connection);
        }
    }
}

impl View for RedisView {
    fn head(&self, owner: &str) -> Result<Option<Head>> {
        self.heads.get(owner).map(|head| Head::parse(head).ok_or_else(|| self.damaged(layout::HEADS))).transpose()
    }

    fn notes(&self, owner: &str, prefix: &str) -> Result<Vec<Note>> {
        if !self.exists {
            return Ok(Vec::new());
        }
        let (reading, hash) = (&mut *self.reading.lock(), layout::notes_of(owner));
        let mut notes = self
            .read::<HashMap<Vec<u8>, Option<Vec<u8>>>>(reading, &hash, |pipe| _ = pipe.cmd("HGETALL").arg(&hash))?
            .0
            .remove(0);
        notes.extend(reading.past.of(&hash).map(|past| past.fields.clone()).unwrap_or_default());
        let note = |(field, value): (Vec<u8>, Option<Vec<u8>>)| {
            let parsed = layout::parse_note_field(&field).ok_or_else(|| self.damaged(&hash));
            let note = |(topic, name): (String, String)| {
                Some(Note::new(topic, name, value?)).filter(|it| it.topic.starts_with(prefix))
            };
            parsed.map(note).transpose()
        };
        notes.into_iter().filter_map(note).collect()
    }

    fn states(&self) -> Result<Vec<StoredState>> {
        Ok(self.states.clone())
    }

    fn is_foreign(&self, name: &str) -> Result<bool> {
        let (exists,): (bool,) = self.ask(&mut self.reading.lock(), redis::pipe().cmd("EXISTS").arg(name))?;
        Ok(exists && self.states.iter().all(|state| layout::hash_of(state) != name))
    }

    fn size(&self, state: &StoredState) -> Result<u64> {
        Ok(self.read::<Value>(&mut self.reading.lock(), &layout::hash_of(state), |_| {})?.1)
    }

    fn get(&self, state: &StoredState, keys: &Entries) -> Result<Entries> {
        let (spelling, hash, mut fields) =
            (Spelling::of(state), layout::hash_of(state), Entries::with_capacity(keys.len()));
        let spelled = keys.iter().try_for_each(|(key, _)| fields.push_key(|out| spelling.spell_key(key, out)));
        spelled.ok_or_else(|| self.damaged(&hash))?;
        let reading = &mut *self.reading.lock();
        let (found, _) =
            self.read::<Vec<Option<Vec<u8>>>>(reading, &hash, |pipe| ask_for_fields(pipe, &hash, &fields))?;
        let (past, mut values) = (reading.past.of(&hash), Entries::with_capacity(keys.len()));
        for ((field, _), now) in fields.iter().zip(found.iter().flatten()) {
            values.push(&[], None);
            if let Some(value) = past.and_then(|past| past.fields.get(field)).unwrap_or(now) {
                values.add_value(|out| spelling.pack_value(value, out)).ok_or_else(|| self.damaged(&hash))?;
            }
        }
        Ok(values)
    }

    /// The cursor is the scan's number.
    fn scan(&self, state: &StoredState, cursor: Option<&[u8]>, rows: usize) -> Result<Page> {
        let (reading, spelling, hash) = (&mut *self.reading.lock(), Spelling::of(state), layout::hash_of(state));
        let scan = cursor.and_then(|number| number.try_into().ok()).map_or(reading.scans.len(), usize::from_le_bytes);
        reading.scans.resize_with(reading.scans.len().max(scan + 1), Default::default);
        let (mut entries, mut has_more) = (Entries::default(), true);
        while has_more && entries.is_empty() {
            let fields;
            (fields, has_more) = self.next_fields(reading, &hash, scan, rows)?;
            for (field, value) in fields {
                let key = entries.push_key(|out| spelling.pack_key(&field, out));
                key.and(entries.add_value(|out| spelling.pack_value(&value, out)))
                    .ok_or_else(|| self.damaged(&hash))?;
            }
        }
        Ok(Page { entries, next: has_more.then(|| scan.to_le_bytes().into()) })
    }
}
