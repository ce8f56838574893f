//! The keys of a state with `keep:`, by the time at which each must next be looked at.
//!
//! An **entry** is a key and then a time, as an int. Entries are stored in chunks, and only the least time of each chunk
//! is in memory. So the queue may be larger than memory, and a batch reads only the chunks that have something due.
//!
//! ```text
//! the queue                                the index
//! id   c1                 queued           id   time
//!                                           0   0        every key of the state is in the queue
//!  7   ["ann", "eve", …]  [10, 12, …]       7   10
//!  9   ["bob"]            [95]              9   95
//! ```
//!
//! In a cluster each process has the chunks of the keys that it owns. A chunk from a run with other owners is taken apart.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::datatypes::Int64Type;

use super::{Result, StateAccess, errors};
use crate::compute::{hash, select};
use crate::data::{IdSequence, Rows, Share, Type};
use crate::plan::state::StateSchema;

const CHUNK_ENTRIES: usize = 512;
const INDEX_ROWS_PER_READ: usize = 1 << 16;
const CHUNKS_PER_READ: usize = 64;
/// The index has a row with this id once every key is queued. The ids of chunks count from 1.
const COMPLETE_MARK: i64 = 0;

pub struct ExpiryQueue {
    chunks: Arc<dyn StateAccess>,
    index: Arc<dyn StateAccess>,
    schema: StateSchema,
    /// The least time and the id of each chunk.
    by_time: BTreeSet<(i64, i64)>,
    /// The chunk that was written last, which alone may have room.
    newest: Option<(i64, i64)>,
    ids: IdSequence,
    is_complete: bool,
    share: Share,
    /// This process's entries of the chunks that have keys of several owners, and those chunks that it is to delete.
    adopted: Vec<Rows>,
    dissolved: Vec<i64>,
}

fn ints(array: &ArrayRef) -> &[i64] {
    array.as_primitive::<Int64Type>().values()
}

fn int_rows<const N: usize>(columns: [Vec<i64>; N]) -> Rows {
    let len = columns[0].len();
    Rows::new(columns.into_iter().map(|values| Arc::new(Int64Array::from(values)) as ArrayRef).collect(), len)
}

/// The time of each entry.
pub fn entry_times(entries: &Rows) -> &[i64] {
    ints(entries.columns.last().expect("an entry ends with its time"))
}

/// All the entries in these lists, which are the values of some chunks.
pub fn entries_in(lists: &[ArrayRef]) -> Rows {
    let columns: Vec<ArrayRef> = lists.iter().map(|lists| select::flatten(lists).0).collect();
    let len = columns[0].len();
    Rows::new(columns, len)
}

/// Rows of the queue with these ids. `positions` has, for each entry, that of its chunk among the ids.
pub fn chunk_rows(schema: &StateSchema, ids: Vec<i64>, entries: &Rows, positions: &[u32]) -> Rows {
    let mut rows = int_rows([ids]);
    for (column, field) in entries.columns.iter().zip(&schema.values) {
        let Type::List(element) = &field.ty else { unreachable!("a chunk's values are lists") };
        rows.columns.push(select::lists_by_group(column, positions, rows.len, element));
    }
    rows
}

impl ExpiryQueue {
    /// `schema` is that of `chunks`.
    pub fn load(
        chunks: Arc<dyn StateAccess>,
        index: Arc<dyn StateAccess>,
        schema: StateSchema,
        share: Share,
    ) -> Result<ExpiryQueue> {
        let (mut by_time, mut is_complete) = (BTreeSet::new(), false);
        for rows in index.scan(INDEX_ROWS_PER_READ)? {
            let rows = rows?;
            for (&id, &time) in ints(&rows.columns[0]).iter().zip(ints(&rows.columns[1])) {
                if id == COMPLETE_MARK {
                    is_complete = true;
                } else {
                    by_time.insert((time, id));
                }
            }
        }
        let ids = share.ids_after(by_time.iter().map(|&(_, id)| id).max().unwrap_or(COMPLETE_MARK));
        let (adopted, dissolved) = Default::default();
        let mut queue =
            ExpiryQueue { chunks, index, schema, by_time, newest: None, ids, is_complete, share, adopted, dissolved };
        if share != Share::ALL {
            queue.keep_own_chunks()?;
        }
        queue.newest = queue.by_time.iter().copied().max_by_key(|&(_, id)| id);
        Ok(queue)
    }

    fn keep_own_chunks(&mut self) -> Result<()> {
        let mut own_ids = BTreeSet::new();
        for page in self.chunks.scan(CHUNKS_PER_READ)? {
            for chunk in page?.chunks(1) {
                let (id, entries) = (ints(&chunk.columns[0])[0], entries_in(&chunk.columns[1..]));
                let is_own = hash::owned_rows(&entries.columns[..entries.columns.len() - 1], entries.len, self.share);
                if is_own.count_set_bits() == entries.len {
                    own_ids.insert(id);
                    continue;
                }
                self.adopted.push(select::filter_rows(&entries, &is_own));
                if is_own.value(0) {
                    self.dissolved.push(id);
                }
            }
        }
        self.by_time.retain(|(_, id)| own_ids.contains(id));
        Ok(())
    }

    /// False while the state may have keys that were stored without `keep:`.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn mark_complete(&mut self) {
        // No two processes may write one key.
        if self.share.index == 0 {
            self.index.put(int_rows([vec![COMPLETE_MARK], vec![0]]));
        }
        self.is_complete = true;
    }

    /// Removes the chunks that have a time before `cutoff`, and gives all their entries together with `new`. A batch
    /// calls this once, and then gives what is left to [`ExpiryQueue::push`].
    pub fn take_due(&mut self, cutoff: i64, mut new: Rows) -> Result<Rows> {
        if !self.adopted.is_empty() {
            let dissolved = int_rows([std::mem::take(&mut self.dissolved)]);
            self.chunks.delete(dissolved.clone());
            self.index.delete(dissolved);
            self.adopted.push(new);
            new = select::concat_rows(&std::mem::take(&mut self.adopted));
        }
        let mut taken = Vec::new();
        while self.by_time.first().is_some_and(|&(time, _)| time < cutoff) {
            taken.extend(self.by_time.pop_first());
        }
        if taken.is_empty() && new.len == 0 {
            return Ok(new);
        }
        // The newest chunk is filled up, so that small batches leave no trail of small chunks.
        if let Some(newest) = self.newest.take()
            && self.by_time.remove(&newest)
        {
            taken.push(newest);
        }
        if taken.is_empty() {
            return Ok(new);
        }
        let ids = int_rows([taken.iter().map(|&(_, id)| id).collect()]);
        let found = self.chunks.get(&ids)?;
        if found.is_found.count_set_bits() < ids.len {
            return Err(errors::damaged("a state with `keep:`", "the queue of its keys"));
        }
        self.chunks.delete(ids.clone());
        self.index.delete(ids);
        Ok(select::concat_rows(&[entries_in(&found.rows.columns), new]))
    }

    pub fn push(&mut self, entries: &Rows) {
        if entries.len == 0 {
            return;
        }
        let times = entry_times(entries);
        let mut order: Vec<u32> = (0..entries.len as u32).collect();
        order.sort_by_key(|&entry| times[entry as usize]);
        let least_times: Vec<i64> = order.iter().step_by(CHUNK_ENTRIES).map(|&entry| times[entry as usize]).collect();
        let ids = self.ids.take(least_times.len());
        for (&time, &id) in least_times.iter().zip(&ids) {
            self.by_time.insert((time, id));
            self.newest = Some((time, id));
        }
        let sorted = select::take_rows(entries, &UInt32Array::from(order));
        let positions: Vec<u32> = (0..entries.len).map(|entry| (entry / CHUNK_ENTRIES) as u32).collect();
        self.chunks.put(chunk_rows(&self.schema, ids.clone(), &sorted, &positions));
        self.index.put(int_rows([ids, least_times]));
    }
}
