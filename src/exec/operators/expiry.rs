//! A state's `keep:`: deletes, at the end of each batch, the keys that have not been written for too long.
//!
//! A write only moves its key's time on. The key keeps its place in the [`ExpiryQueue`], and when that comes up it is
//! either deleted or queued again under its new time. So a batch costs what it writes and deletes, whatever the size of
//! the state. All of this is in the state's own store, and so commits with it.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::BuildContext;
use super::aggregate::delete_logged_groups;
use super::event_time::SourceTimes;
use crate::cluster::Recipients;
use crate::compute::groups::GroupTable;
use crate::compute::{hash, select};
use crate::data::{Rows, Share, Type};
use crate::exec::Result;
use crate::exec::driver::Driver;
use crate::exec::operator_state::{int_array, ints};
use crate::exec::watermark::NO_WATERMARK;
use crate::plan::state::StateId;
use crate::plan::{NodeId, event_time, expiry};
use crate::state::StateAccess;
use crate::state::expiry_queue::{ExpiryQueue, entry_times};

const ROWS_PER_READ: usize = 1 << 16;

pub struct Expiry {
    keep: i64,
    share: Share,
    state: Arc<dyn StateAccess>,
    value_logs: Vec<Arc<dyn StateAccess>>,
    /// Each key's `written` and `queued`.
    times: Arc<dyn StateAccess>,
    queue: Mutex<ExpiryQueue>,
    key_types: Vec<Type>,
    writes: Mutex<Writes>,
    /// The `event_time`s that feed the state. With none, it goes by the clock.
    sources: Vec<NodeId>,
    source_times: SourceTimes,
}

/// The keys that one batch has written or deleted.
struct Writes {
    keys: GroupTable,
    /// The greatest time of each key, or `None` if it has been deleted since it was last written.
    latest: Vec<Option<i64>>,
}

impl Writes {
    fn new(key_types: &[Type]) -> Writes {
        Writes { keys: GroupTable::new(key_types), latest: Vec::new() }
    }

    fn ids_of(&mut self, keys: &Rows) -> Vec<u32> {
        let mut ids = Vec::new();
        self.keys.assign(&keys.columns, keys.len, &mut ids);
        ids
    }
}

fn rows_where(rows: &Rows, is_kept: impl FnMut(usize) -> bool) -> Rows {
    select::filter_rows(rows, &BooleanBuffer::collect_bool(rows.len, is_kept))
}

/// The keys at these positions, each followed by its ints.
fn keys_with<const N: usize>(keys: &Rows, picked: &[(usize, [i64; N])]) -> Rows {
    let positions = UInt32Array::from_iter_values(picked.iter().map(|&(position, _)| position as u32));
    let mut rows = select::take_rows(keys, &positions);
    rows.columns.extend((0..N).map(|column| int_array(picked.iter().map(|(_, values)| values[column]).collect())));
    rows
}

impl Expiry {
    pub fn new(context: BuildContext, state: StateId, plan: &expiry::Expiry) -> Result<Expiry> {
        let access = |id: StateId| context.states[id].clone();
        let [times, chunks, index] = plan.parts;
        let queue = ExpiryQueue::load(
            access(chunks),
            access(index),
            context.plan.states[chunks].schema.clone(),
            context.share,
        )?;
        let key_types: Vec<Type> = context.plan.states[state].schema.keys.iter().map(|key| key.ty.clone()).collect();
        let is_timed = plan.time.is_some();
        Ok(Expiry {
            keep: plan.keep,
            share: context.share,
            state: access(state),
            value_logs: plan.value_logs.iter().copied().map(access).collect(),
            times: access(times),
            queue: Mutex::new(queue),
            writes: Mutex::new(Writes::new(&key_types)),
            key_types,
            sources: if is_timed { event_time::sources_of(context.plan, context.id) } else { Vec::new() },
            source_times: context.links.source_times.clone(),
        })
    }

    /// `time_of` gives the time of a row, or `None` if that row deletes its key.
    pub fn note_writes(&self, keys: &Rows, time_of: impl Fn(usize) -> Option<i64>) {
        let mut writes = self.writes.lock();
        let ids = writes.ids_of(keys);
        let count = writes.keys.len();
        writes.latest.resize(count, None);
        for (row, id) in ids.into_iter().enumerate() {
            let latest = &mut writes.latest[id as usize];
            *latest = time_of(row).map(|time| time.max(latest.unwrap_or(time)));
        }
    }

    pub fn end_batch(&self, driver: &Driver) -> Result {
        let mut writes = std::mem::replace(&mut *self.writes.lock(), Writes::new(&self.key_types));
        let mut queue = self.queue.lock();
        let present = self.present_time(driver);
        if !queue.is_complete() {
            let mut latest = writes.latest.iter().flatten().copied().fold(present, i64::max);
            if self.share != Share::ALL {
                latest =
                    driver.coordinator().barrier(Some((Recipients::All, &latest)))?.into_iter().fold(latest, i64::max);
            }
            if latest == NO_WATERMARK {
                // No row has come yet, so there is no time for the stored keys to count from.
                return Ok(());
            }
            self.add_stored_keys(&mut writes, latest)?;
            queue.mark_complete();
        }
        let cutoff = present.saturating_sub(self.keep);
        let entries = queue.take_due(cutoff, self.store_times(writes)?)?;
        let times = entry_times(&entries);
        let queued_again = self.expire(&rows_where(&entries, |entry| times[entry] < cutoff), cutoff)?;
        queue.push(&select::concat_rows(&[rows_where(&entries, |entry| times[entry] >= cutoff), queued_again]));
        Ok(())
    }

    /// The clock, or the watermark without the jump that the end of the input gives it.
    fn present_time(&self, driver: &Driver) -> i64 {
        let now = driver.eval_context(0).now;
        if self.sources.is_empty() {
            return now;
        }
        driver.input_watermark().min(self.source_times.of(&self.sources).time_reached())
    }

    /// The keys that were stored without `keep:` count as written at this time.
    fn add_stored_keys(&self, writes: &mut Writes, time: i64) -> Result {
        for rows in self.state.scan(ROWS_PER_READ)? {
            let keys = self.keys_of(&rows?);
            writes.ids_of(&select::filter_rows(&keys, &hash::owned_rows(&keys.columns, keys.len, self.share)));
        }
        writes.latest.resize(writes.keys.len(), Some(time));
        Ok(())
    }

    /// The keys of rows that start with them.
    fn keys_of(&self, rows: &Rows) -> Rows {
        Rows::new(rows.columns[..self.key_types.len()].to_vec(), rows.len)
    }

    /// Gives an entry for each key that is new.
    fn store_times(&self, writes: Writes) -> Result<Rows> {
        let keys = Rows::new(writes.keys.into_keys(), writes.latest.len());
        let stored = self.times.get(&keys)?;
        let (written, queued) = (ints(&stored.rows.columns[0]), ints(&stored.rows.columns[1]));
        let (mut changed, mut new) = (Vec::new(), Vec::new());
        for (key, latest) in writes.latest.iter().enumerate() {
            let Some(time) = *latest else { continue };
            if !stored.is_found.value(key) {
                changed.push((key, [time, time]));
                new.push((key, [time]));
            } else if time > written[key] {
                changed.push((key, [time, queued[key]]));
            }
        }
        if !changed.is_empty() {
            self.times.put(keys_with(&keys, &changed));
        }
        if writes.latest.contains(&None) {
            self.times.delete(rows_where(&keys, |key| writes.latest[key].is_none()));
        }
        Ok(keys_with(&keys, &new))
    }

    /// Deletes the keys of these entries, unless they were written at `cutoff` or later. Gives those new entries.
    fn expire(&self, due: &Rows, cutoff: i64) -> Result<Rows> {
        if due.len == 0 {
            return Ok(due.clone());
        }
        let (keys, times) = (self.keys_of(due), entry_times(due));
        let stored = self.times.get_with_writes(&keys)?;
        let (written, queued) = (ints(&stored.rows.columns[0]), ints(&stored.rows.columns[1]));
        let ids = Writes::new(&self.key_types).ids_of(&keys);
        let mut is_handled = vec![false; keys.len];
        let (mut expired, mut renewed) = (Vec::new(), Vec::new());
        for entry in 0..keys.len {
            // `delete:` leaves its key's entry behind, so a key may have no entry that counts, or the same one twice.
            let is_current = stored.is_found.value(entry) && queued[entry] == times[entry];
            if !is_current || std::mem::replace(&mut is_handled[ids[entry] as usize], true) {
                continue;
            }
            if written[entry] < cutoff {
                expired.push(entry as u32);
            } else {
                renewed.push((entry, [written[entry]; 2]));
            }
        }
        let expired = select::take_rows(&keys, &UInt32Array::from(expired));
        for log in &self.value_logs {
            delete_logged_groups(&**log, &expired)?;
        }
        self.times.delete(expired.clone());
        self.state.delete(expired);

        let mut renewed = keys_with(&keys, &renewed);
        self.times.put(renewed.clone());
        // An entry has the time only once.
        renewed.columns.pop();
        Ok(renewed)
    }
}
