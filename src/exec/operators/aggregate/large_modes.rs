//! `mode` for a few groups whose different values do not fit in memory.
//!
//! Equal values go to one part, by their hash, and each part is counted by itself. A group's mode is then the commonest
//! of its modes in the parts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::datatypes::Int64Type;

use super::large_groups::{PIECE_ROWS, group_ids};
use crate::compute::aggregates::{Accumulator, Groups, ValueCounts, elements_by_group};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::spill::{self, MemoryPool, SpillBuffer};
use crate::support::diagnostic::Diagnostic;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

/// An accumulator that keeps its values on disk.
pub struct LargeModes {
    value_type: Type,
    /// Rows of a group's id, a value and a count.
    values: SpillBuffer,
    memory: MemoryPool,
}

impl LargeModes {
    pub fn new(value_type: &Type, memory: &MemoryPool) -> LargeModes {
        LargeModes { value_type: value_type.clone(), values: SpillBuffer::default(), memory: memory.clone() }
    }

    fn add(&mut self, group_ids: Vec<u32>, values: ArrayRef, counts: ArrayRef) -> Result {
        let len = values.len();
        for piece in Rows::new(vec![Arc::new(UInt32Array::from(group_ids)), values, counts], len).chunks(PIECE_ROWS) {
            self.values.push(self.memory.spill(&piece)?);
        }
        Ok(())
    }

    fn count_in_memory(&self, values: SpillBuffer) -> Result<ValueCounts> {
        let mut totals = ValueCounts::new(&self.value_type);
        for rows in values.into_loaded() {
            let rows = rows?;
            let counts = rows.columns[2].as_primitive::<Int64Type>();
            totals.add(group_ids(&rows), &rows.columns[1], |row| counts.value(row));
        }
        Ok(totals)
    }

    /// The mode of each of the groups among these values, and how often it came.
    fn commonest(&self, values: SpillBuffer, depth: u64, groups: &[u32]) -> Result<(ArrayRef, Vec<i64>)> {
        let whole_rows = values.len;
        let part_count = spill::part_count(values.bytes, &self.memory).min(values.len).max(1);
        let parts_of = |rows: &Rows| spill::parts_by_hash(&rows.columns[1..2], rows.len, depth, part_count);
        let mut modes_of_parts = ValueCounts::new(&self.value_type);
        for part in spill::split_serially(values, part_count, &self.memory, parts_of)? {
            // A part that has hardly shrunk is mostly one value, and takes little memory to count.
            let (modes, counts) = if part.bytes > self.memory.part_bytes() && part.len < whole_rows / 10 * 9 {
                self.commonest(part, depth + 1, groups)?
            } else {
                self.count_in_memory(part)?.commonest(groups.len())
            };
            modes_of_parts.add(groups, &modes, |group| counts[group]);
        }
        Ok(modes_of_parts.commonest(groups.len()))
    }
}

impl Accumulator for LargeModes {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result {
        self.add(groups.ids.to_vec(), arguments[0].clone(), Arc::new(Int64Array::from_value(1, groups.ids.len())))
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result {
        let (values, group_ids) = elements_by_group(groups, &partial[0]);
        self.add(group_ids, values, select::flatten(&partial[1]).0)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>> {
        let values = std::mem::take(&mut self.values);
        self.count_in_memory(values)?.partial(group_count)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        let (values, groups) = (std::mem::take(&mut self.values), Vec::from_iter(0..group_count as u32));
        Ok(self.commonest(values, 1, &groups)?.0)
    }
}
