//! The open sessions of one partition.
//!
//! Two ordered maps find the sessions that a new entry reaches, and those that the watermark has passed. The entries
//! themselves stay in arrays, a chunk for each batch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};

use super::closed::{Closed, Due};
use super::entries::{Tools, ids, ints, times, with_times};
use super::level::{Level, Run};
use crate::compute::groups::GroupTable;
use crate::compute::order::KeyEncoder;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::Result;

/// The values of the keys, as bytes.
type Key = Arc<[u8]>;

/// An entry's chunk, and its row there. Of two with one key and time, the lesser came first.
type Spot = (u32, u32);

pub struct Sessions {
    gap: i64,
    key_types: Vec<Type>,
    encoder: KeyEncoder,
    /// By key and start.
    open: BTreeMap<(Key, i64), Session>,
    /// The same, by end.
    due: BTreeSet<(i64, Key, i64)>,
    chunks: Vec<Rows>,
    /// How many rows the chunks have, and how many of those are in no open session.
    rows: usize,
    spent_rows: usize,
}

struct Session {
    key: Key,
    start: i64,
    end: i64,
    /// Its entries from earlier batches.
    entries: Vec<Spot>,
    /// Those of the batch in hand.
    new: Vec<Spot>,
}

impl Session {
    fn spots(&self) -> impl Iterator<Item = &Spot> {
        self.entries.iter().chain(&self.new)
    }
}

impl Sessions {
    pub fn new(gap: i64, key_types: Vec<Type>) -> Sessions {
        let encoder = KeyEncoder::new(key_types.iter().map(|ty| (ty, false)));
        let (open, due) = Default::default();
        Sessions { gap, key_types, encoder, open, due, chunks: Vec::new(), rows: 0, spent_rows: 0 }
    }

    /// Takes in entries, and closes the sessions that end no later than `to`.
    pub fn advance(&mut self, new: Rows, to: i64, tools: Tools) -> Result<Option<Closed>> {
        let touched = if new.len > 0 { self.join_up(&new, tools.combines()) } else { Vec::new() };
        let (mut ended, staying): (Vec<_>, Vec<_>) = touched.into_iter().partition(|session| session.end <= to);
        while let Some((_, key, start)) = self.due.first().filter(|(end, ..)| *end <= to).cloned() {
            ended.push(self.remove(&(key, start)));
        }
        self.chunks.push(new);
        self.spent_rows += ended.iter().map(|session| session.entries.len()).sum::<usize>();
        let closed = (!ended.is_empty()).then(|| self.close(ended, tools));
        self.keep(staying, tools)?;
        if 2 * self.spent_rows > self.rows {
            self.drop_spent_rows();
        }
        Ok(closed)
    }

    pub fn next_end(&self) -> Option<i128> {
        self.due.first().map(|(end, ..)| i128::from(*end))
    }

    /// The sessions that the entries of the next chunk are in. The open ones that they reach become parts of them.
    fn join_up(&mut self, new: &Rows, are_partial: bool) -> Vec<Session> {
        let calls = 1 + self.key_types.len();
        let (firsts, lasts) = if are_partial {
            (ints(&new.columns[calls]), ints(&new.columns[calls + 1]))
        } else {
            (times(new), times(new))
        };
        let (groups, keys) = self.group(&new.columns[1..calls], new.len);
        let mut order: Vec<(u32, i64, u32)> =
            groups.into_iter().zip(firsts).zip(0..).map(|((group, &first), row)| (group, first, row)).collect();
        order.sort_unstable();

        let (chunk, mut sessions) = (self.chunks.len() as u32, Vec::new());
        let mut order = order.into_iter().peekable();
        while let Some(&(group, start, _)) = order.peek() {
            let key = keys[group as usize].clone();
            let mut session = Session { key, start, end: start + 1, entries: Vec::new(), new: Vec::new() };
            loop {
                while let Some((.., row)) = order.next_if(|&(own, first, _)| own == group && first < session.end) {
                    session.end = session.end.max(lasts[row as usize] + self.gap);
                    session.new.push((chunk, row));
                }
                if !self.absorb_one(&mut session) {
                    break;
                }
            }
            sessions.push(session);
        }
        sessions
    }

    /// The group of each row, and the key of each group.
    fn group(&self, keys: &[ArrayRef], rows: usize) -> (Vec<u32>, Vec<Key>) {
        if keys.is_empty() {
            return (vec![0; rows], vec![Key::default()]);
        }
        let (mut table, mut groups) = (GroupTable::new(&self.key_types), Vec::new());
        table.assign(keys, rows, &mut groups);
        (groups, self.encoder.encode(&table.keys()).iter().map(|key| key.data().into()).collect())
    }

    /// Merges in an open session that overlaps this one, if there is any.
    fn absorb_one(&mut self, session: &mut Session) -> bool {
        let before_end = self.open.range(..(session.key.clone(), session.end)).next_back();
        let overlapping = before_end.filter(|(_, other)| other.key == session.key && other.end > session.start);
        let Some(place) = overlapping.map(|(place, _)| place.clone()) else { return false };
        let mut other = self.remove(&place);
        (session.start, session.end) = (session.start.min(other.start), session.end.max(other.end));
        if other.entries.len() > session.entries.len() {
            std::mem::swap(&mut other.entries, &mut session.entries);
        }
        session.entries.append(&mut other.entries);
        true
    }

    fn remove(&mut self, place: &(Key, i64)) -> Session {
        let session = self.open.remove(place).expect("both maps have the same sessions");
        self.due.remove(&(session.end, session.key.clone(), session.start));
        session
    }

    fn close(&self, mut sessions: Vec<Session>, tools: Tools) -> Closed {
        sessions.sort_by_key(|session| (session.end, session.start));
        // The new entries of a session are in order already.
        for session in sessions.iter_mut().filter(|session| !tools.combines() && !session.entries.is_empty()) {
            let time = |&(chunk, row): &Spot| times(&self.chunks[chunk as usize])[row as usize];
            session.entries.append(&mut session.new);
            session.entries.sort_by_cached_key(|spot| (time(spot), *spot));
        }
        let entries = self.gather(sessions.iter().flat_map(Session::spots));
        tools.saved.remove(ids(&entries));
        // From here on, an entry's time is the position of its session.
        let positions = (0..).zip(&sessions).flat_map(|(position, session)| session.spots().map(move |_| position));
        let level = Level::new(1, Run::new(with_times(entries, positions.collect())));
        let due = |(position, it): (i64, Session)| Due { bounds: it.start..it.end, times: position..position + 1 };
        Closed { levels: Arc::new([level]), windows: Box::new((0..).zip(sessions).map(due)) }
    }

    /// Opens the sessions, and replaces the newest chunk by what they need: one partial result each, or their new rows.
    fn keep(&mut self, mut sessions: Vec<Session>, tools: Tools) -> Result {
        let newest = self.chunks.len() as u32 - 1;
        if sessions.is_empty() {
            self.chunks.pop();
            return Ok(());
        }
        let kept = if tools.combines() {
            self.spent_rows += sessions.iter().map(|session| session.entries.len()).sum::<usize>();
            let starts = sessions.iter().flat_map(|session| session.spots().map(|_| session.start));
            let entries = self.gather(sessions.iter().flat_map(Session::spots));
            let merged = tools.regroup(with_times(entries, starts.collect()))?;
            sessions.iter_mut().zip(0..).for_each(|(session, row)| session.entries = vec![(newest, row)]);
            merged
        } else {
            let (new, mut spots) =
                (self.gather(sessions.iter().flat_map(|it| &it.new)), (0..).map(|row| (newest, row)));
            sessions.iter_mut().for_each(|session| session.entries.extend(spots.by_ref().take(session.new.len())));
            new
        };
        self.rows += kept.len;
        self.chunks[newest as usize] = tools.saved.add(select::compact_rows(&kept));
        for session in sessions {
            self.due.insert((session.end, session.key.clone(), session.start));
            self.open.insert((session.key.clone(), session.start), Session { new: Vec::new(), ..session });
        }
        Ok(())
    }

    fn drop_spent_rows(&mut self) {
        self.open.values_mut().for_each(|session| session.entries.sort_unstable());
        let live = select::compact_rows(&self.gather(self.open.values().flat_map(|session| &session.entries)));
        let spots = self.open.values_mut().flat_map(|session| &mut session.entries);
        spots.zip(0..).for_each(|(spot, row)| *spot = (0, row));
        (self.rows, self.spent_rows, self.chunks) = (live.len, 0, vec![live]);
    }

    /// These entries, in this order.
    fn gather<'a>(&self, spots: impl Iterator<Item = &'a Spot>) -> Rows {
        let mut by_chunk: Vec<(Spot, u32)> = spots.copied().zip(0..).collect();
        by_chunk.sort_by_key(|((chunk, _), _)| *chunk);
        let take = |spots: &[(Spot, u32)]| {
            let rows = UInt32Array::from_iter_values(spots.iter().map(|((_, row), _)| *row));
            select::take_rows(&self.chunks[spots[0].0.0 as usize], &rows)
        };
        let pieces: Vec<Rows> = by_chunk.chunk_by(|a, b| a.0.0 == b.0.0).map(take).collect();
        let mut order = vec![0; by_chunk.len()];
        by_chunk.iter().zip(0u32..).for_each(|((_, wanted), row)| order[*wanted as usize] = row);
        select::take_rows(&select::concat_rows(&pieces), &order.into())
    }
}
