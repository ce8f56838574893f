//! Puts the held rows of some groups and their new rows in one order, and finds where each group starts afresh.
//!
//! A **run** is a group's rows from one fresh start to the next. With `keep: 10s`:
//!
//! ```text
//! group         a    a    a    b    b
//! time          0    7    30   2    9
//! run start     0    0    2    3    3
//! ```

use arrow::array::{ArrayRef, UInt32Array};

use crate::compute::groups::GroupTable;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::operator_state::timestamps;

/// Rows are counted through the held ones and then the new ones. An **index** is a place in `order`.
pub struct Runs {
    /// The row at each index: each group in turn, in order of time.
    pub order: UInt32Array,
    pub held_len: usize,
    /// These two are by index.
    pub times: Vec<i64>,
    pub run_starts: Vec<u32>,
    /// The index at which each group starts, and then the end.
    pub group_starts: Vec<usize>,
}

impl Runs {
    /// Both rows have their groups first, and are given with their times. Each group's must be in order of time.
    pub fn new(held: (&Rows, &ArrayRef), new: (&Rows, &ArrayRef), group_types: &[Type], keep: Option<i64>) -> Runs {
        let (mut table, mut groups, mut new_groups) = (GroupTable::new(group_types), Vec::new(), Vec::new());
        table.assign(&held.0.columns[..group_types.len()], held.0.len, &mut groups);
        table.assign(&new.0.columns[..group_types.len()], new.0.len, &mut new_groups);
        groups.append(&mut new_groups);
        let (order, group_starts) = select::bucket_order(&groups, table.len());
        let all_times = [timestamps(held.1), timestamps(new.1)].concat();
        let times: Vec<i64> = order.values().iter().map(|&row| all_times[row as usize]).collect();

        let (mut run_starts, keep) = (Vec::with_capacity(times.len()), keep.unwrap_or(i64::MAX));
        for group in group_starts.windows(2) {
            let mut start = group[0];
            for index in group[0]..group[1] {
                if index > start && times[index] - times[index - 1] > keep {
                    start = index;
                }
                run_starts.push(start as u32);
            }
        }
        Runs { order, held_len: held.0.len, times, run_starts, group_starts }
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn row(&self, index: usize) -> usize {
        self.order.value(index) as usize
    }

    pub fn is_held(&self, index: usize) -> bool {
        self.row(index) < self.held_len
    }

    /// The index of each group's last row.
    pub fn last_of_each_group(&self) -> impl Iterator<Item = usize> {
        self.group_starts.windows(2).filter(|group| group[0] < group[1]).map(|group| group[1] - 1)
    }

    /// The index of each new row.
    pub fn indices_of_new(&self) -> UInt32Array {
        let mut indices = vec![0; self.len() - self.held_len];
        for (index, &row) in (0..).zip(self.order.values()) {
            if let Some(new_row) = (row as usize).checked_sub(self.held_len) {
                indices[new_row] = index;
            }
        }
        indices.into()
    }
}
