//! How an operator's state is stored. This is part of format 1, and can never change.
//!
//! It is one hidden `memory()` state, whose schema the binder makes. Its key is `id`, and its values are `time` and then
//! the table's keys and values as `c1`, `c2`… A row of the table has a positive id. Ids count up, and so keep the order
//! of arrival. A scalar is a row with a negative id, and with its value in `time`.
//!
//! ```text
//! id   time    c1      c2
//! -2   10:07   null    null     the latest time
//! -1   10:05   null    null     the watermark
//!  8   10:05   "home"  3
//!  9   10:06   "help"  1
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{UInt32Array, new_null_array};
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::ScalarName;
use super::rows::{StateRows, int_array, ints, sorted_by_column, times};
use crate::compute::{hash, select};
use crate::data::{IdSequence, Rows, Share};
use crate::exec::Result;
use crate::plan::state::StateSchema;
use crate::state::StateAccess;

/// In memory, the id of a row that is not stored. No stored row has it.
pub const UNSAVED_ID: i64 = 0;
const FIRST_ROW_ID: i64 = 1;
const ROWS_PER_READ: usize = 1 << 16;

fn scalar_id(name: ScalarName) -> i64 {
    match name {
        ScalarName::Watermark => -1,
        ScalarName::LatestTime => -2,
        ScalarName::LastRowClock => -3,
        ScalarName::LatestHeld => -4,
    }
}

pub fn id_rows(ids: Vec<i64>) -> Rows {
    let len = ids.len();
    Rows::new(vec![int_array(ids)], len)
}

pub struct StoredLayout {
    pub state: Arc<dyn StateAccess>,
    /// The types of `c1`, `c2`…
    column_types: Vec<DataType>,
}

impl StoredLayout {
    pub fn new(state: Arc<dyn StateAccess>, schema: &StateSchema) -> StoredLayout {
        StoredLayout { state, column_types: schema.values[1..].iter().map(|field| field.ty.to_arrow()).collect() }
    }

    pub fn load_scalar(&self, name: ScalarName) -> Result<Option<i64>> {
        let found = self.state.get(&id_rows(vec![scalar_id(name)]))?;
        if !found.is_found.value(0) {
            return Ok(None);
        }
        Ok(Some(times(&found.rows)[0]))
    }

    pub fn save_scalar(&self, name: ScalarName, value: i64) {
        let mut row = id_rows(vec![scalar_id(name)]);
        row.columns.push(int_array(vec![value]));
        row.columns.extend(self.column_types.iter().map(|data_type| new_null_array(data_type, 1)));
        self.state.put(row);
    }

    /// A map's entry is a row whose id is one more than its key, with its value in `time`.
    pub fn load_map(&self) -> Result<BTreeMap<u64, i64>> {
        let (table, _) = self.load_table(0, Share::ALL)?;
        if table.is_empty() {
            return Ok(BTreeMap::new());
        }
        Ok(table.ids().iter().map(|&id| (id - FIRST_ROW_ID) as u64).zip(table.times().iter().copied()).collect())
    }

    /// `None` deletes the entry.
    pub fn save_entry(&self, key: u64, value: Option<i64>) {
        let mut row = id_rows(vec![key as i64 + FIRST_ROW_ID]);
        let Some(value) = value else { return self.state.delete(row) };
        row.columns.push(int_array(vec![value]));
        self.state.put(row);
    }

    pub fn greatest_in_table(&self, column: usize) -> Result<Option<i64>> {
        let mut greatest = None;
        for page in self.state.scan(ROWS_PER_READ)? {
            let page = page?;
            let rows = ints(&page.columns[0]).iter().zip(ints(&page.columns[1 + column]));
            greatest = greatest.max(rows.filter(|(id, _)| **id >= FIRST_ROW_ID).map(|(_, value)| *value).max());
        }
        Ok(greatest)
    }

    /// This process's rows of the table in order of arrival, and the greatest id of any row.
    fn load_table(&self, key_count: usize, share: Share) -> Result<(StateRows, i64)> {
        let (mut pieces, mut greatest_id) = (Vec::new(), UNSAVED_ID);
        for page in self.state.scan(ROWS_PER_READ)? {
            let page = page?;
            greatest_id = ints(&page.columns[0]).iter().copied().fold(greatest_id, i64::max);
            // The keys follow the id and the time.
            pieces
                .push(select::filter_rows(&page, &hash::owned_rows(&page.columns[2..][..key_count], page.len, share)));
        }
        let all = select::concat_rows(&pieces);
        if all.len == 0 {
            return Ok((StateRows::new(all), greatest_id));
        }
        let all = sorted_by_column(all, 0);
        let scalar_count = ints(&all.columns[0]).partition_point(|&id| id < FIRST_ROW_ID);
        let mut table = all.slice(scalar_count, all.len - scalar_count);
        let ids = table.columns.remove(0);
        Ok((StateRows::with_ids(table, ints(&ids).to_vec()), greatest_id))
    }
}

/// Stores and deletes the rows of a table, for all partitions at once.
pub struct TableWriter {
    stored: Arc<StoredLayout>,
    ids: Mutex<IdSequence>,
}

impl TableWriter {
    /// Also returns the rows that are stored, in order of arrival.
    pub fn open(stored: Arc<StoredLayout>, key_count: usize, share: Share) -> Result<(TableWriter, StateRows)> {
        let (rows, greatest_id) = stored.load_table(key_count, share)?;
        Ok((TableWriter { stored, ids: Mutex::new(share.ids_after(greatest_id)) }, rows))
    }

    /// Gives an id to each row that has none, and stores those rows. Returns all the rows, with their ids.
    pub fn save(&self, rows: StateRows) -> StateRows {
        let unsaved: Vec<u32> =
            (0..).zip(rows.ids()).filter(|(_, id)| **id == UNSAVED_ID).map(|(row, _)| row).collect();
        if unsaved.is_empty() {
            return rows;
        }
        let new_ids = self.ids.lock().take(unsaved.len());
        let mut ids = rows.ids().to_vec();
        for (&row, &id) in unsaved.iter().zip(&new_ids) {
            ids[row as usize] = id;
        }
        let rows = rows.rows();
        let mut new_rows = select::take_rows(&rows, &UInt32Array::from(unsaved));
        new_rows.columns.insert(0, int_array(new_ids));
        self.stored.state.put(new_rows);
        StateRows::with_ids(rows, ids)
    }

    pub fn delete(&self, ids: &[i64]) {
        let stored_ids: Vec<i64> = ids.iter().copied().filter(|&id| id != UNSAVED_ID).collect();
        if !stored_ids.is_empty() {
            self.stored.state.delete(id_rows(stored_ids));
        }
    }
}
