//! What open windows are made of, and how that is saved.
//!
//! An entry is a row: a time, the keys, each call's columns, and last an id. For combiners those columns are a partial
//! result. With a reducer they are the arguments of one input row, since an earlier row may yet come.
//!
//! The state holds each entry under its id, so a batch saves only the entries that it makes and removes. Ids count up,
//! and so keep the order of arrival.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_null_array};
use arrow::datatypes::Int64Type;

use super::watermark::Progress;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::Place;
use crate::exec::Result;
use crate::exec::operators::aggregate::table::{Recipe, Table};
use crate::state::StateAccess;

/// The id of an entry that is not in the state.
const UNSAVED: i64 = 0;
/// Two rows of the state are no entries. Their times are those of the [`Progress`].
const WATERMARK: i64 = -1;
const LATEST: i64 = -2;

pub fn ints(array: &ArrayRef) -> &[i64] {
    array.as_primitive::<Int64Type>().values()
}

pub fn int_array(values: Vec<i64>) -> ArrayRef {
    Arc::new(Int64Array::from(values))
}

pub fn times(entries: &Rows) -> &[i64] {
    ints(&entries.columns[0])
}

pub fn ids(entries: &Rows) -> &[i64] {
    ints(&entries.columns[entries.columns.len() - 1])
}

/// Makes entries of rows that lack only their ids.
pub fn unsaved(mut rows: Rows) -> Rows {
    rows.columns.push(int_array(vec![UNSAVED; rows.len]));
    rows
}

pub fn with_times(mut entries: Rows, times: Vec<i64>) -> Rows {
    entries.columns[0] = int_array(times);
    entries
}

fn with_ids(mut entries: Rows, ids: Vec<i64>) -> Rows {
    entries.columns.pop();
    entries.columns.push(int_array(ids));
    entries
}

/// A stable sort, which only merges where the rows are sorted in stretches.
pub fn sorted_by(rows: Rows, key: fn(&Rows) -> &[i64]) -> Rows {
    if key(&rows).is_sorted() {
        return rows;
    }
    let mut order: Vec<(i64, u32)> = key(&rows).iter().copied().zip(0..).collect();
    order.sort_by_key(|(key, _)| *key);
    select::take_rows(&rows, &UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row)))
}

/// What one partition works on its entries with.
#[derive(Clone, Copy)]
pub struct Tools<'a> {
    pub recipe: &'a Recipe<'a>,
    pub saved: &'a Saved,
    pub place: Place,
    pub morsel_rows: usize,
}

impl Tools<'_> {
    pub fn saving_nothing(self) -> Self {
        static NOWHERE: Saved = Saved::nowhere();
        Tools { saved: &NOWHERE, ..self }
    }

    /// Whether entries are partial results.
    pub fn combines(&self) -> bool {
        !self.recipe.aggregate.has_reducer()
    }

    /// A table that has merged these partial results, with a group for each time and key in the order first seen.
    pub fn merged(&self, entries: &Rows) -> Result<Table> {
        let mut table = self.recipe.table(self.place);
        table.add_partials(entries)?;
        Ok(table)
    }

    /// Replaces the partial results that have one time and key by one. An entry that is alone stays saved as it is.
    pub fn regroup(&self, entries: Rows) -> Result<Rows> {
        let table = self.merged(&entries)?;
        if table.group_count() == entries.len {
            return Ok(entries);
        }
        let mut sizes = vec![0u32; table.group_count()];
        table.last_groups().iter().for_each(|&group| sizes[group as usize] += 1);
        let (mut kept, mut replaced) = (vec![UNSAVED; sizes.len()], Vec::new());
        for (&group, &id) in table.last_groups().iter().zip(ids(&entries)) {
            if sizes[group as usize] == 1 { kept[group as usize] = id } else { replaced.push(id) }
        }
        self.saved.remove(&replaced);
        let mut regrouped = table.into_partial()?;
        regrouped.columns.push(int_array(kept));
        Ok(regrouped)
    }
}

/// The copy of the entries that outlives the run. Without a state it does nothing.
pub struct Saved {
    state: Option<Arc<dyn StateAccess>>,
    /// The types of an entry's keys and calls.
    types: Vec<Type>,
    next_id: AtomicI64,
}

impl Saved {
    pub const fn nowhere() -> Saved {
        Saved { state: None, types: Vec::new(), next_id: AtomicI64::new(1) }
    }

    /// Also gives what an earlier run left, with the entries in order of arrival.
    pub fn open(state: Arc<dyn StateAccess>, types: Vec<Type>) -> Result<(Saved, Progress, Rows)> {
        const ROWS_AT_ONCE: usize = 1 << 16;
        let pieces = state.scan(ROWS_AT_ONCE)?.collect::<std::result::Result<Vec<_>, _>>()?;
        let (mut rows, mut progress) = (select::concat_rows(&pieces), Progress::default());
        let saved = Saved { state: Some(state), types, next_id: AtomicI64::new(1) };
        if rows.len > 0 {
            rows.columns.rotate_left(1);
            rows = sorted_by(rows, ids);
            let first = ids(&rows).partition_point(|&id| id < UNSAVED);
            let time_of = |id| ids(&rows)[..first].iter().position(|&own| own == id).map(|row| times(&rows)[row]);
            progress =
                Progress { watermark: time_of(WATERMARK).unwrap_or(progress.watermark), latest: time_of(LATEST) };
            saved.next_id.fetch_max(ids(&rows)[rows.len - 1] + 1, Relaxed);
            rows = rows.slice(first, rows.len - first);
        }
        Ok((saved, progress, rows))
    }

    /// Saves those of the entries that are not saved yet, and gives all back with their ids.
    pub fn add(&self, entries: Rows) -> Rows {
        let Some(state) = &self.state else { return entries };
        let mut ids = ids(&entries).to_vec();
        let new: Vec<u32> = (0u32..).zip(&ids).filter(|(_, id)| **id == UNSAVED).map(|(row, _)| row).collect();
        if new.is_empty() {
            return entries;
        }
        let first = self.next_id.fetch_add(new.len() as i64, Relaxed);
        new.iter().zip(first..).for_each(|(&row, id)| ids[row as usize] = id);
        let entries = with_ids(entries, ids);
        let mut stored = select::take_rows(&entries, &new.into());
        stored.columns.rotate_right(1);
        state.put(stored);
        entries
    }

    pub fn remove(&self, ids: &[i64]) {
        let Some(state) = &self.state else { return };
        let keys = int_array(ids.iter().copied().filter(|&id| id != UNSAVED).collect());
        if !keys.is_empty() {
            state.delete(Rows::new(vec![keys.clone()], keys.len()));
        }
    }

    pub fn set_progress(&self, progress: Progress) {
        let Some(state) = &self.state else { return };
        let (ids, times): (Vec<i64>, Vec<i64>) =
            progress.latest.map(|latest| (LATEST, latest)).into_iter().chain([(WATERMARK, progress.watermark)]).unzip();
        let count = ids.len();
        let rest = self.types.iter().map(|ty| new_null_array(&ty.to_arrow(), count));
        state.put(Rows::new([int_array(ids), int_array(times)].into_iter().chain(rest).collect(), count));
    }
}
