//! Gives every row the results of its whole group.
//!
//! The input is held, and gone through twice: once to aggregate it, and once to look up each row's group. While the
//! groups are few, all threads do both and no row is moved. Otherwise the rows are first split by a hash of their group,
//! and each part is done by one thread, which also gives a reducer its rows in order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, UInt32Array};

use super::BuildContext;
use super::aggregate::{AggregateSpec, AggregateTable};
use crate::compute::groups::GroupTable;
use crate::compute::{footprint, select};
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::per_worker::PerWorker;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::aggregate::Aggregate;
use crate::plan::positions;
use crate::spill::{self, SpillBuffer};

pub struct Annotate<'a> {
    spec: AggregateSpec<'a>,
    key_types: Vec<Type>,
    /// The columns of the input that are held. They start with the keys.
    held_columns: Vec<usize>,
    /// The held columns that go into a table.
    aggregated_columns: Vec<usize>,
    /// Positions among the held columns, and after those the results.
    output: Vec<usize>,
    /// With more groups than this, splitting the rows costs less than a table for each thread.
    max_shared_groups: usize,
    buffer: MorselBuffer,
}

/// The keys and the results of some groups.
struct GroupResults {
    rows: Rows,
    /// How many rows can be given their results at once. That is few if a result is a long list.
    rows_at_once: usize,
}

impl<'a> Annotate<'a> {
    pub fn new(context: BuildContext, aggregate: &'a Aggregate) -> Annotate<'a> {
        let results = context.node.op.defines();
        let passed = context.node.fields.iter().copied().filter(|field| !results.contains(field));
        let held = super::each_once(aggregate.reads().into_iter().chain(passed));
        Annotate {
            spec: AggregateSpec::without_output(context, aggregate),
            key_types: context.plan.fields.types(&aggregate.keys),
            held_columns: positions(context.input, &held),
            aggregated_columns: positions(&held, &aggregate.reads()),
            output: positions(&[held, results].concat(), &context.node.fields),
            max_shared_groups: context.settings.partial_groups / 4,
            buffer: MorselBuffer::default(),
        }
    }

    fn results(&self, table: AggregateTable, morsel_bytes: usize) -> Result<GroupResults> {
        let rows = table.into_results()?;
        let mut widest = 1;
        for nested in rows.columns[self.key_types.len()..].iter().filter(|column| column.data_type().is_nested()) {
            widest += (0..rows.len).map(|group| footprint::used_bytes(&nested.slice(group, 1))).max().unwrap_or(0);
        }
        Ok(GroupResults { rows, rows_at_once: (morsel_bytes / widest).max(1) })
    }

    /// A table that gives each key the position of its results.
    fn index(&self, results: &GroupResults) -> GroupTable {
        let mut index = GroupTable::new(&self.key_types);
        index.assign(&results.rows.columns[..self.key_types.len()], results.rows.len, &mut Vec::new());
        index
    }

    fn groups_of(&self, rows: &Rows, index: &mut GroupTable) -> UInt32Array {
        let mut groups = Vec::new();
        index.assign(&rows.columns[..self.key_types.len()], rows.len, &mut groups);
        groups.into()
    }

    fn send(&self, morsel: Morsel, groups: UInt32Array, results: &GroupResults, out: &Output) -> Result {
        for (number, mut rows) in morsel.rows.chunks(results.rows_at_once).enumerate() {
            let groups = groups.slice(number * results.rows_at_once, rows.len);
            let of_calls = &results.rows.columns[self.key_types.len()..];
            rows.columns.extend(of_calls.iter().map(|column| select::take(column, &groups)));
            out.send(morsel.partition, rows.select(&self.output))?;
        }
        Ok(())
    }

    /// Aggregates on all threads. `None` if the groups turn out too many or too large for that.
    fn try_shared_table(&self, partition: u32, rows: &SpillBuffer, driver: &Driver) -> Result<Option<AggregateTable>> {
        let (tables, is_too_large) = (PerWorker::<Option<AggregateTable>>::default(), AtomicBool::new(false));
        let new_table = || self.spec.new_table(driver.eval_context(partition));
        driver.run(rows.pieces().iter().take_while(|_| !is_too_large.load(Relaxed)), |piece, out| {
            let mut own = tables.own(out);
            let table = own.get_or_insert_with(new_table);
            table.add_rows(&piece.load()?.select(&self.aggregated_columns))?;
            if table.group_count() > self.max_shared_groups.max(1) || table.bytes() > out.memory().part_bytes() {
                is_too_large.store(true, Relaxed);
            }
            Ok(())
        })?;
        if is_too_large.into_inner() {
            return Ok(None);
        }
        let mut tables = tables.take_all().flatten();
        let mut all = tables.next().unwrap_or_else(new_table);
        for table in tables {
            all.add_partials(&table.into_partial()?)?;
        }
        Ok(Some(all))
    }

    fn send_shared(&self, partition: u32, rows: SpillBuffer, table: AggregateTable, driver: &Driver) -> Result {
        let results = self.results(table, driver.memory().morsel_bytes())?;
        let indexes = PerWorker::<Option<GroupTable>>::default();
        driver.run(rows.into_pieces(), |piece, out| {
            let rows = piece.load()?;
            let groups = self.groups_of(&rows, indexes.own(out).get_or_insert_with(|| self.index(&results)));
            self.send(Morsel { partition, rows }, groups, &results, out)
        })
    }

    fn send_part(&self, partition: u32, part: SpillBuffer, out: &Output) -> Result {
        let memory = out.memory();
        let mut table = self.spec.new_table(out.eval_context(partition));
        if part.bytes > memory.part_bytes() {
            table.keep_values_on_disk(&self.spec, memory);
        }
        let chunks = part.into_chunks(memory.morsel_bytes());
        for chunk in &chunks {
            table.add_rows(&chunk.load()?.select(&self.aggregated_columns))?;
        }
        let results = self.results(table, memory.morsel_bytes())?;
        let mut index = self.index(&results);
        for chunk in chunks {
            let rows = chunk.into_rows()?;
            let groups = self.groups_of(&rows, &mut index);
            self.send(Morsel { partition, rows }, groups, &results, out)?;
        }
        Ok(())
    }
}

impl Operator for Annotate<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        self.buffer.add(Morsel { rows: morsel.rows.select(&self.held_columns), ..morsel }, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut parts = Vec::new();
        for (partition, rows) in self.buffer.take_by_partition() {
            if !self.spec.aggregate.has_reducer()
                && let Some(table) = self.try_shared_table(partition, &rows, driver)?
            {
                self.send_shared(partition, rows, table, driver)?;
                continue;
            }
            let split = spill::split_by_key([rows], 0..self.key_types.len(), |[part]| part.bytes, driver.memory())?;
            parts.extend(split.into_iter().map(|[part]| (partition, part)));
        }
        driver.run(parts.into_iter(), |(partition, part), out| self.send_part(partition, part, out))
    }
}
