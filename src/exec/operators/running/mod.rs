//! Sorts each group, and gives each row values from the rows around it.
//!
//! The input is held, and then split by a hash of the groups into parts that fit a cache. One thread sorts a part and
//! runs a `scanner` over it. A part that stays large is mostly one group. All threads sort that a range at a time, and
//! its rows then pass through one scanner in order, while the threads send them on.
//!
//! A `running` that goes by the time of a timed stream spans batches, and is another operator: `timed`.

mod aggregate;
mod history;
mod leads;
mod runs;
mod scanner;
mod timed;

use arrow::array::{Array, UInt32Array};

use self::scanner::{ScanSpec, Scanner};
pub use self::timed::TimedRunning;
use super::BuildContext;
use crate::compute::groups::GroupTable;
use crate::compute::order::{KeyEncoder, sorted_indices};
use crate::compute::ordinals::{ordinals, sort_within_groups};
use crate::compute::select;
use crate::data::Rows;
use crate::eval::Evaluator;
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, FieldId, positions};
use crate::spill::{self, KeyRange, RowOrder, SpillBuffer, SpillableRows};

/// A part with more than this share of all rows would keep one thread busy after the others have ended.
const LARGE_SHARE: usize = 16;

pub struct Running<'a> {
    spec: ScanSpec<'a>,
    /// Rows are held as these columns of the input, which start with the groups, and then the keys that are computed.
    held_columns: Vec<usize>,
    computed_keys: Vec<Evaluator>,
    /// By the groups and the keys.
    order: RowOrder,
    /// By the keys alone.
    order_in_group: RowOrder,
    /// The held columns that a scanner takes.
    scanned_columns: Vec<usize>,
    /// Positions among the results, and after those the held columns.
    output: Vec<usize>,
    buffer: MorselBuffer,
}

impl<'a> Running<'a> {
    pub fn new(context: BuildContext, plan: &'a plan::running::Running) -> Running<'a> {
        let results = plan.outputs();
        let passed = context.node.fields.iter().copied().filter(|field| !results.contains(field));
        let plain_keys = plan.order.iter().filter_map(|key| key.value.as_field());
        let held =
            super::each_once(plan.groups.iter().copied().chain(plain_keys).chain(plan.arguments()).chain(passed));

        let (mut key_columns, mut computed_keys) = (Vec::new(), Vec::new());
        for key in &plan.order {
            match key.value.as_field() {
                Some(field) => key_columns.extend(positions(&held, &[field])),
                None => {
                    key_columns.push(held.len() + computed_keys.len());
                    computed_keys.push(Evaluator::over(context.input.to_vec(), &key.value));
                }
            }
        }
        let spec = ScanSpec::new(plan, &context.plan.fields);
        let keys = || plan.order.iter().map(|key| (&key.value.ty, key.descending));
        let groups = spec.key_types[..plan.groups.len()].iter().map(|ty| (ty, false));
        let all_columns: Vec<usize> = (0..plan.groups.len()).chain(key_columns.iter().copied()).collect();
        let sources: Vec<FieldId> = [&results[..], &held].concat();
        Running {
            held_columns: positions(context.input, &held),
            computed_keys,
            scanned_columns: [&all_columns[..], &positions(&held, &plan.arguments())].concat(),
            order: RowOrder { key_columns: all_columns, encoder: KeyEncoder::new(groups.chain(keys())) },
            order_in_group: RowOrder { key_columns, encoder: KeyEncoder::new(keys()) },
            output: positions(&sources, &context.node.fields),
            buffer: MorselBuffer::default(),
            spec,
        }
    }

    /// The rows of each group in turn, each in its order. The groups are in no order.
    fn sort_groups(&self, rows: &Rows) -> UInt32Array {
        let plan = self.spec.plan;
        let (mut table, mut groups) = (GroupTable::new(&self.spec.key_types[..plan.groups.len()]), Vec::new());
        table.assign(&rows.columns[..plan.groups.len()], rows.len, &mut groups);
        if plan.order.is_empty() {
            return select::bucket_order(&groups, table.len()).0;
        }
        if let [column] = self.order_in_group.key_columns[..]
            && rows.columns[column].null_count() == 0
            && let Some(keys) = ordinals(&rows.columns[column])
        {
            return sort_within_groups(&groups, table.len(), &keys, plan.order[0].descending);
        }
        let by_keys = sorted_indices(&self.order_in_group.encode_keys(rows));
        let groups_by_keys: Vec<u32> = by_keys.values().iter().map(|&row| groups[row as usize]).collect();
        select::counting_sort(&groups_by_keys, table.len(), |rank| by_keys.value(rank as usize)).0.into()
    }

    fn send(&self, partition: u32, rows: Rows, mut results: Rows, out: &Output) -> Result {
        results.columns.extend(rows.columns);
        out.send(partition, results.select(&self.output))
    }

    fn send_small_part(&self, partition: u32, part: SpillBuffer, out: &Output) -> Result {
        let mut rows = part.into_rows()?;
        if !self.order.key_columns.is_empty() {
            rows = select::take_rows(&rows, &self.sort_groups(&rows));
        }
        let mut scanner = Scanner::new(&self.spec, out.eval_context(partition));
        let chunks = self.spec.chunks(&rows);
        let mut unscanned = chunks.iter().map(|chunk| Ok(chunk.select(&self.scanned_columns)));
        for chunk in &chunks {
            self.send(partition, chunk.clone(), scanner.next_results(chunk.len, &mut unscanned)?, out)?;
        }
        Ok(())
    }

    fn sort_range(&self, range: KeyRange) -> Result<Rows> {
        let rows = range.rows.into_rows()?;
        if range.is_sorted {
            return Ok(rows);
        }
        // A group may go on in the next range, so here the groups must be in order too.
        let has_groups = !self.spec.plan.groups.is_empty();
        let order = if has_groups { sorted_indices(&self.order.encode_keys(&rows)) } else { self.sort_groups(&rows) };
        Ok(select::take_rows(&rows, &order))
    }

    fn sort_large_part(&self, partition: u32, part: SpillBuffer, driver: &Driver) -> Result<Vec<SpillableRows>> {
        if self.order.key_columns.is_empty() || spill::is_in_order(&part, &self.order)? {
            return Ok(part.into_pieces().collect());
        }
        let sorted = MorselBuffer::default();
        driver.run(spill::split_by_range(part, &self.order, driver.memory())?.into_iter(), |range, out| {
            let chunks = self.spec.chunks(&self.sort_range(range)?);
            chunks.into_iter().try_for_each(|rows| sorted.add(Morsel { partition, rows }, out))
        })?;
        Ok(sorted.take().into_iter().map(|(_, rows)| rows).collect())
    }

    fn send_large_part(&self, partition: u32, part: SpillBuffer, driver: &Driver) -> Result {
        let chunks = self.sort_large_part(partition, part, driver)?;
        let mut scanner = Scanner::new(&self.spec, driver.eval_context(partition));
        let mut unscanned = chunks.iter().map(|chunk| Ok(chunk.load()?.select(&self.scanned_columns)));
        // The driver takes tasks one at a time and in order, which is what the scanner needs.
        let mut has_failed = false;
        let tasks = chunks.iter().map_while(|chunk| {
            if has_failed {
                return None;
            }
            let results = scanner.next_results(chunk.len, &mut unscanned);
            has_failed = results.is_err();
            Some((chunk, results))
        });
        driver.run(tasks, |(chunk, results), out| self.send(partition, chunk.load()?, results?, out))
    }
}

impl Operator for Running<'_> {
    fn push(&self, _: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let mut held = rows.select(&self.held_columns);
        for key in &self.computed_keys {
            held.columns.push(key.array(&rows.columns, rows.len, out.eval_context(partition))?);
        }
        self.buffer.add(Morsel { partition, rows: held }, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let (memory, all_bytes) = (driver.memory(), self.buffer.bytes());
        let is_large = |part: &SpillBuffer| {
            let takes_long = part.bytes > memory.part_bytes().min(all_bytes / LARGE_SHARE);
            takes_long && spill::part_count(part.bytes, memory) > 1
        };
        let mut parts = Vec::new();
        for (partition, rows) in self.buffer.take_by_partition() {
            let split = spill::split_by_key([rows], 0..self.spec.plan.groups.len(), |[part]| part.bytes, memory)?;
            parts.extend(split.into_iter().map(|[part]| (partition, part)));
        }
        let (large, small): (Vec<_>, Vec<_>) = parts.into_iter().partition(|(_, part)| is_large(part));
        driver.run(small.into_iter(), |(partition, part), out| self.send_small_part(partition, part, out))?;
        large.into_iter().try_for_each(|(partition, part)| self.send_large_part(partition, part, driver))
    }
}
