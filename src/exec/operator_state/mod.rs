//! What an operator remembers from batch to batch, and with a checkpoint from run to run.
//!
//! An operator declares **scalars**, such as a watermark, and a **table**, whose rows have a time, some keys and some
//! values. Declaring either loads what the last run has saved. The operator then only adds rows and lets them expire.
//! Each change is written through [`StateAccess`], which commits it with the batch, so a commit costs what changed.
//!
//! Each partition holds its rows of the table under one of two indexes:
//!
//! | Index | Finds rows by | They expire | Suits |
//! | --- | --- | --- | --- |
//! | [`RowsByTime`] | A range of time | When their time is before a bound | Tumbling and sliding windows |
//! | [`RowsByKey`] | A key and an interval of time | When the watermark reaches the interval's end | Sessions |
//!
//! Both are in memory, and the operator reserves their `bytes`. Rows that do not fit there wait in a [`RowsOnDisk`].
//!
//! An operator that remembers the last hour of rows would do this:
//!
//! ```text
//! // When it is built.
//! let (table, loaded) = context.operator_state(plan.state).declare_table(key_count, partitions)?;
//! for (partition, rows) in loaded {
//!     remembered[partition] = table.by_time();
//!     remembered[partition].insert(rows);                 // They are saved already, and are not written again.
//! }
//!
//! // At the end of each batch, in each partition.
//! remembered.insert(StateRows::new(new_rows));
//! let index = remembered.index();                         // All rows, for any number of tasks to read.
//! remembered.expire_before(watermark - HOUR);             // Deletes those that were saved.
//! remembered.save(None)?;                                 // Writes the new rows that have not expired.
//! ```
//!
//! In place of a table an operator may declare a **map** of ints, or a [`RowLog`], which serves all partitions, finds
//! rows by key and by time, and goes to disk past the memory limit. Timed joins, `dedupe` and `running` use logs.
//!
//! In a cluster, all processes write one stored state. Each loads the rows whose keys it owns, and takes ids that no other
//! does. So nothing that is stored depends on the number of processes.
//!
//! Only `layout` and `log/stored` know how all this is stored. One stored state has room for a log, or for one table or
//! map and one of each scalar, which may belong to different operators. An operator with two tables needs two states.

mod by_key;
mod by_time;
mod layout;
mod log;
mod on_disk;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::by_key::{INTERVAL_BYTES, Interval, RowOrder, RowsByKey};
pub use self::by_time::{RowsByTime, TimeIndex, rows_within};
use self::layout::{StoredLayout, TableWriter};
pub use self::log::{LogShape, Recalled, RowLog};
pub use self::on_disk::{Part, RowsOnDisk, TakenRows};
pub use self::rows::{
    MergedRows, RowMerger, StateRows, int_array, ints, sorted_by_column, sorted_by_time, times, timestamp_array,
    timestamps, with_times,
};
use super::Result;
use crate::data::{Share, Type};
use crate::plan::state::StateSchema;
use crate::spill::MemoryPool;
use crate::state::StateAccess;

/// The scalars that an operator can declare. Each is an int.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarName {
    Watermark,
    /// The greatest time of any row that was not late.
    LatestTime,
    /// What the clock said when the last row came.
    LastRowClock,
    /// The greatest time that was held at the last rewind, which a final flush must pass too.
    LatestHeld,
}

/// Where an operator declares what it remembers.
pub struct OperatorState {
    /// `None` if nothing outlives the run.
    stored: Option<Arc<StoredLayout>>,
    share: Share,
}

impl OperatorState {
    pub fn saved_in(state: Arc<dyn StateAccess>, schema: &StateSchema) -> OperatorState {
        OperatorState { stored: Some(Arc::new(StoredLayout::new(state, schema))), share: Share::ALL }
    }

    /// For a program with no checkpoint.
    pub fn unsaved() -> OperatorState {
        OperatorState { stored: None, share: Share::ALL }
    }

    /// For an operator that keeps only the keys that this process owns.
    pub fn shared(self, share: Share) -> OperatorState {
        OperatorState { share, ..self }
    }

    pub fn declare_scalar(&self, name: ScalarName) -> Result<StateScalar> {
        let value = match &self.stored {
            Some(stored) => stored.load_scalar(name)?,
            None => None,
        };
        Ok(StateScalar { name, value, stored: self.stored.clone() })
    }

    /// Declares a table whose rows have a time and then `key_count` keys. Also returns the rows that were saved, in
    /// order of arrival, for each partition that has any. Partitions are not saved, so their number may change.
    pub fn declare_table(&self, key_count: usize, partitions: u32) -> Result<(StateTable, Vec<(u32, StateRows)>)> {
        let Some(stored) = &self.stored else { return Ok((StateTable::unsaved(), Vec::new())) };
        let (writer, rows) = TableWriter::open(stored.clone(), key_count, self.share)?;
        let table = StateTable { writer: Some(Arc::new(writer)), defers_saves: false };
        Ok((table, rows.partition_by_key(key_count, partitions)))
    }

    /// The greatest value in a column of ints of the saved table, where the time is column 0.
    pub fn greatest_in_table(&self, column: usize) -> Result<Option<i64>> {
        match &self.stored {
            Some(stored) => stored.greatest_in_table(column),
            None => Ok(None),
        }
    }

    pub fn declare_map(&self) -> Result<StateMap> {
        let entries = match &self.stored {
            Some(stored) => stored.load_map()?,
            None => BTreeMap::new(),
        };
        Ok(StateMap { entries, changed: BTreeSet::new(), stored: self.stored.clone() })
    }

    /// The log keeps its rows in segments of at most `segment_rows`.
    pub fn declare_log(&self, shape: LogShape, segment_rows: usize, memory: &MemoryPool) -> Result<RowLog> {
        RowLog::open(shape, segment_rows, memory, self.stored.as_ref().map(|stored| stored.state.clone()), self.share)
    }
}

/// Ints by key. A key must be under 2⁶².
pub struct StateMap {
    entries: BTreeMap<u64, i64>,
    /// Since the last save.
    changed: BTreeSet<u64>,
    stored: Option<Arc<StoredLayout>>,
}

impl StateMap {
    pub fn get(&self, key: u64) -> Option<i64> {
        self.entries.get(&key).copied()
    }

    pub fn set(&mut self, key: u64, value: i64) {
        if self.entries.insert(key, value) != Some(value) {
            self.changed.insert(key);
        }
    }

    pub fn entries(&self) -> Vec<(u64, i64)> {
        self.entries.iter().map(|(&key, &value)| (key, value)).collect()
    }

    pub fn remove_if(&mut self, is_removed: impl Fn(u64, i64) -> bool) {
        self.changed.extend(self.entries.iter().filter(|(key, value)| is_removed(**key, **value)).map(|(key, _)| *key));
        self.entries.retain(|&key, value| !is_removed(key, *value));
    }

    pub fn save(&mut self) {
        for key in std::mem::take(&mut self.changed) {
            if let Some(stored) = &self.stored {
                stored.save_entry(key, self.get(key));
            }
        }
    }
}

/// One value that an operator remembers.
pub struct StateScalar {
    name: ScalarName,
    value: Option<i64>,
    stored: Option<Arc<StoredLayout>>,
}

impl StateScalar {
    /// `None` until it is first set, in this run or an earlier one.
    pub fn get(&self) -> Option<i64> {
        self.value
    }

    /// Saves the value, if it has changed.
    pub fn set(&mut self, value: i64) {
        if self.value == Some(value) {
            return;
        }
        self.value = Some(value);
        if let Some(stored) = &self.stored {
            stored.save_scalar(self.name, value);
        }
    }
}

/// A declared table. Each partition takes an index from it, and keeps its own rows there.
#[derive(Clone)]
pub struct StateTable {
    /// `None` if nothing outlives the run.
    writer: Option<Arc<TableWriter>>,
    defers_saves: bool,
}

impl StateTable {
    /// For rows that are worth keeping between batches, but can be computed again from others.
    pub fn unsaved() -> StateTable {
        StateTable { writer: None, defers_saves: false }
    }

    /// The same table, for an index that lasts less than a batch. The index deletes rows but saves none, so its owner
    /// must put the rows that are left into another.
    pub fn deferring_saves(&self) -> StateTable {
        StateTable { writer: self.writer.clone(), defers_saves: true }
    }

    pub fn by_time(&self) -> RowsByTime {
        RowsByTime::new(self.clone())
    }

    pub fn by_key(&self, key_types: Vec<Type>) -> RowsByKey {
        RowsByKey::new(self.clone(), key_types)
    }

    pub fn on_disk(&self, key_types: Vec<Type>) -> RowsOnDisk {
        RowsOnDisk::new(self.clone(), key_types)
    }

    /// Writes those of the rows that are not saved yet, and returns all the rows.
    fn save(&self, rows: StateRows) -> StateRows {
        match &self.writer {
            Some(writer) if !self.defers_saves => writer.save(rows),
            _ => rows,
        }
    }

    /// Deletes those of the rows with these ids that were saved.
    fn delete(&self, ids: &[i64]) {
        if let Some(writer) = &self.writer {
            writer.delete(ids);
        }
    }

    /// Replaces the rows that have one time and key by one row. A row that is alone stays saved as it is.
    fn merge(&self, rows: StateRows, merger: &dyn RowMerger) -> Result<StateRows> {
        let Some(merged) = merger.merge(&rows.rows())? else { return Ok(rows) };
        let mut group_sizes = vec![0u32; merged.rows.len];
        for &group in &merged.groups {
            group_sizes[group as usize] += 1;
        }
        let mut ids = vec![layout::UNSAVED_ID; merged.rows.len];
        let mut replaced_ids = Vec::new();
        for (&group, &id) in merged.groups.iter().zip(rows.ids()) {
            if group_sizes[group as usize] == 1 {
                ids[group as usize] = id;
            } else {
                replaced_ids.push(id);
            }
        }
        self.delete(&replaced_ids);
        Ok(StateRows::with_ids(merged.rows, ids))
    }
}
