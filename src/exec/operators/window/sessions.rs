//! The open sessions of one partition. A session is an interval of the operator's state: it starts at its first row, and
//! ends one gap after its last.

use std::sync::Arc;

use super::EntryAggregator;
use super::closed::{ClosedWindow, ClosedWindows, Level};
use crate::data::Type;
use crate::exec::Result;
use crate::exec::operator_state::{
    Interval, RowOrder, RowsByKey, StateRows, StateTable, TimeIndex, ints, times, with_times,
};
use crate::exec::watermark::Watermark;

pub struct Sessions {
    gap: i64,
    key_count: usize,
    open: RowsByKey,
}

impl Sessions {
    pub fn new(gap: i64, table: &StateTable, key_types: Vec<Type>) -> Sessions {
        Sessions { gap, key_count: key_types.len(), open: table.by_key(key_types) }
    }

    /// Adds new entries, and closes the sessions that end no later than the watermark.
    pub fn advance(
        &mut self,
        new: StateRows,
        watermark: Watermark,
        aggregator: EntryAggregator,
    ) -> Result<Option<ClosedWindows>> {
        let touched = if new.is_empty() { Vec::new() } else { self.assign_to_sessions(new, aggregator) };
        let (mut ended, still_open): (Vec<_>, Vec<_>) =
            touched.into_iter().partition(|session| session.end <= watermark);
        ended.append(&mut self.open.take_expired(watermark));
        let closed = if ended.is_empty() { None } else { Some(self.close(ended, aggregator)) };
        self.open.save(still_open, aggregator.merger())?;
        Ok(closed)
    }

    pub fn entry_count(&self) -> usize {
        self.open.row_count()
    }

    pub fn next_end(&self) -> Option<i128> {
        self.open.next_expiry().map(i128::from)
    }

    pub fn bytes(&self) -> usize {
        self.open.bytes()
    }

    pub fn into_entries(self) -> StateRows {
        self.open.into_rows()
    }

    /// Returns the sessions that the new entries are in. Each has absorbed the open sessions that it reaches.
    fn assign_to_sessions(&mut self, new: StateRows, aggregator: EntryAggregator) -> Vec<Interval> {
        let entries = new.rows();
        // A partial result stands for several rows. Its first two calls are the least and the greatest of their times.
        let (first_times, last_times) = if aggregator.has_partials() {
            let calls = &entries.columns[1 + self.key_count..];
            (ints(&calls[0]), ints(&calls[1]))
        } else {
            (times(&entries), times(&entries))
        };
        let keys = self.open.stage(new);
        let mut by_key_and_time: Vec<(u32, i64, u32)> =
            (0..entries.len).map(|row| (keys.numbers[row], first_times[row], row as u32)).collect();
        by_key_and_time.sort_unstable();

        let mut sessions = Vec::new();
        let mut unassigned = by_key_and_time.into_iter().peekable();
        while let Some(&(key, start, _)) = unassigned.peek() {
            let mut session = keys.new_interval(key, start, start + 1);
            // A new entry can extend the session to an open one, which can extend it to more new entries.
            loop {
                while let Some((.., row)) = unassigned.next_if(|&(other, time, _)| other == key && time < session.end) {
                    session.end = session.end.max(last_times[row as usize] + self.gap);
                    session.add_staged_row(row);
                }
                let Some(overlapping) = self.open.take_overlapping(&session) else { break };
                session.absorb(overlapping);
            }
            sessions.push(session);
        }
        sessions
    }

    fn close(&mut self, mut sessions: Vec<Interval>, aggregator: EntryAggregator) -> ClosedWindows {
        sessions.sort_by_key(|session| (session.end, session.start));
        let order = if aggregator.has_partials() { RowOrder::Any } else { RowOrder::ByTime };
        let entries = self.open.delete(&sessions, order);

        // Sessions of different keys overlap in time. So from here on, an entry's time is the position of its session.
        let mut positions = Vec::with_capacity(entries.len);
        for (position, session) in (0..).zip(&sessions) {
            positions.extend(std::iter::repeat_n(position, session.row_count()));
        }
        let level = Level { width: 1, entries: TimeIndex::new(with_times(entries, positions)) };
        let windows = (0..).zip(sessions).map(|(position, session)| ClosedWindow {
            bounds: session.start..session.end,
            entry_times: position..position + 1,
        });
        ClosedWindows { levels: Arc::new([level]), windows: Box::new(windows) }
    }
}
