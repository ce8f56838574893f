//! What a checkpoint writes down besides its txid, as a store's notes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::packed::{Changes, Entries};
use super::store::{Id, Note, Transaction, View, spell_address};
use super::{Result, refusals};
use crate::plan::state::State;
use crate::sources::{Progress, ProgressChanges};

/// And then the source's name. The notes are its reader's.
const SOURCE: &str = "source/";
/// Each sink's last record, by its name.
const SINK: &str = "sink";
/// A [`Member`] for each state that the checkpoint has ever written, by its id.
const STATE: &str = "state";
/// In a store other than the checkpoint's: where that is.
const HOME: &str = "home";
/// All of the record of the last batch. It is removed once that is known to have reached every target.
const PENDING: &str = "pending/";
/// By the sink's name, and empty.
const PENDING_SINK: &str = "pending/sink";
/// And then the name of a sink that cannot stage its own rows. The notes are numbered parts of them.
const PENDING_ROWS: &str = "pending/rows/";
/// And then the state's id. The notes are numbered parts of its changes, and there is at least one.
const PENDING_STATE: &str = "pending/state/";

/// Every store limits the size of one value.
const PART_BYTES: usize = if cfg!(test) { 40 } else { 4 << 20 };

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Its address, as the program last spelled it.
    pub store: String,
    /// The last txid that it has, if the program no longer writes it.
    pub left_at: Option<u64>,
}

impl Member {
    pub fn of(state: &State) -> Member {
        Member { name: state.name.clone(), store: spell_address(&state.store), left_at: None }
    }

    /// Whether the last run wrote this state, at this address.
    pub fn is(&self, state: &State) -> bool {
        *self == Member::of(state)
    }
}

/// Reads the notes of one checkpoint.
#[derive(Clone, Copy)]
pub struct Notes<'a> {
    pub view: &'a dyn View,
    pub owner: &'a str,
    pub label: &'a str,
}

impl Notes<'_> {
    fn parse<T, C: FromIterator<T>>(self, prefix: &str, parse: impl Fn(Note) -> Option<T>) -> Result<C> {
        let parsed: Option<C> = self.view.notes(self.owner, prefix)?.into_iter().map(parse).collect();
        parsed.ok_or_else(|| refusals::damaged(self.label, &format!("a note on \"{prefix}\"")))
    }

    /// Of the sources whose names start with the prefix.
    pub fn progress(self, prefix: &str) -> Result<BTreeMap<String, Progress>> {
        let parse = |note: Note| Some((note.topic, note.name, String::from_utf8(note.value).ok()?));
        let mut sources = BTreeMap::<String, Progress>::new();
        for (topic, name, value) in self.parse::<_, Vec<_>>(&format!("{SOURCE}{prefix}"), parse)? {
            sources.entry(topic[SOURCE.len()..].into()).or_default().insert(name, value);
        }
        Ok(sources)
    }

    pub fn sinks(self) -> Result<BTreeMap<String, String>> {
        self.parse(SINK, |note| Some((note.name, String::from_utf8(note.value).ok()?)))
    }

    pub fn members(self) -> Result<BTreeMap<Id, Member>> {
        self.parse(STATE, |note| Some((Id::parse(&note.name)?, serde_json::from_slice(&note.value).ok()?)))
    }

    pub fn home(self) -> Result<Option<String>> {
        Ok(self.parse::<_, Vec<_>>(HOME, |note| String::from_utf8(note.value).ok())?.pop())
    }

    pub fn pending_sinks(self) -> Result<Vec<String>> {
        self.parse(PENDING_SINK, |note| Some(note.name))
    }

    pub fn carried_rows(self, sink: &str) -> Result<Vec<Vec<u8>>> {
        let topic = format!("{PENDING_ROWS}{sink}/");
        let parts: BTreeMap<u64, _> = self.parse(&topic, |note| Some((note.name.parse().ok()?, note.value)))?;
        Ok(parts.into_values().collect())
    }

    pub fn pending_states(self) -> Result<BTreeMap<Id, Changes>> {
        let parse = |note: Note| Some((Id::parse(&note.topic[PENDING_STATE.len()..])?, read_part(&note.value)?));
        let mut states = BTreeMap::<Id, Vec<Entries>>::new();
        for (id, part) in self.parse::<_, Vec<_>>(PENDING_STATE, parse)? {
            states.entry(id).or_default().push(part);
        }
        Ok(states.into_iter().map(|(id, parts)| (id, Changes::new(parts))).collect())
    }
}

pub fn write_progress(transaction: &mut Transaction, progress: BTreeMap<String, ProgressChanges>) {
    for (source, changes) in progress {
        for (name, value) in changes {
            let topic = format!("{SOURCE}{source}");
            match value {
                Some(value) => transaction.notes.push(Note::new(topic, name, value)),
                None => transaction.removed_notes.push((topic, name)),
            }
        }
    }
}

pub fn member(id: Id, member: &Member) -> Note {
    Note::new(STATE, id.to_string(), serde_json::to_vec(member).expect("a member can be written as JSON"))
}

pub fn forget_member(transaction: &mut Transaction, id: Id) {
    transaction.removed_notes.push((STATE.into(), id.to_string()));
}

pub fn home(identity: &str) -> Note {
    Note::new(HOME, "", identity)
}

/// A transaction that starts by removing the record of the batch before.
pub fn after_pending() -> Transaction {
    Transaction { cleared_topics: vec![PENDING.into()], ..Transaction::default() }
}

pub fn staged_sink(name: &str, record: &str) -> [Note; 2] {
    [Note::new(SINK, name, record), Note::new(PENDING_SINK, name, "")]
}

pub fn carried_rows(sink: &str, parts: Vec<Vec<u8>>) -> impl Iterator<Item = Note> {
    (0u64..).zip(parts).map(move |(number, part)| Note::new(format!("{PENDING_ROWS}{sink}/"), number.to_string(), part))
}

pub fn pending_state(id: Id, changes: &Changes) -> impl Iterator<Item = Note> + use<> {
    let (mut parts, mut part) = (Vec::new(), Vec::new());
    for (key, value) in changes.in_key_order().iter() {
        if part.len() >= PART_BYTES {
            parts.push(std::mem::take(&mut part));
        }
        write_length(key.len(), &mut part);
        write_length(value.map_or(0, |value| value.len() + 1), &mut part);
        part.extend_from_slice(key);
        part.extend_from_slice(value.unwrap_or_default());
    }
    parts.push(part);
    (0u64..).zip(parts).map(move |(number, part)| Note::new(format!("{PENDING_STATE}{id}"), number.to_string(), part))
}

fn read_part(mut bytes: &[u8]) -> Option<Entries> {
    let mut entries = Entries::default();
    while !bytes.is_empty() {
        let (key_len, value_len) = (read_length(&mut bytes)?, read_length(&mut bytes)?);
        let key = bytes.split_off(..key_len)?;
        let value = bytes.split_off(..value_len.saturating_sub(1))?;
        entries.push(key, (value_len > 0).then_some(value));
    }
    Some(entries)
}

/// LEB128.
fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn read_length(bytes: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}
