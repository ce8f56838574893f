//! A shard: all the rows of some groups, on their way into the table that gives those groups' results.
//!
//! Rows are buffered, and then added to the table. If the table outgrows the memory it is spilled as partial results, and
//! every later row is spilled behind it. So a reducer still sees its rows in order when they are read back.

use arrow::array::ArrayRef;

use super::rare_groups::RareGroups;
use super::{AggregateSpec, AggregateTable};
use crate::compute::{footprint, select};
use crate::data::Rows;
use crate::eval::EvalContext;
use crate::exec::Result;
use crate::spill::{self, MemoryPool, Reservation, SpillBuffer};

/// Once it has spilled, a shard writes its buffered rows whenever they take this share of a thread's working memory.
const PIECES_PER_WORKING_MEMORY: usize = 128;
const MIN_PIECE_BYTES: usize = 16 << 10;
const MAX_PIECE_BYTES: usize = 1 << 20;
const SPILLED_GROUPS_PER_PIECE: usize = 8192;

/// Its rows are partial results, unless the aggregate has a reducer.
#[derive(Default)]
pub struct Shard {
    /// They may be [`AggregateSpec::narrowed`].
    buffered: Vec<Rows>,
    /// For [`RareGroups`]. They are of use only if there is an array for each piece of `buffered`.
    buffered_hashes: Vec<ArrayRef>,
    buffered_rows: usize,
    buffered_bytes: usize,
    table: Option<AggregateTable>,
    reservation: Option<Reservation>,
    spilled: Option<SpilledShard>,
}

struct SpilledShard {
    /// The partial results that the table had when it was spilled.
    groups: SpillBuffer,
    later_rows: SpillBuffer,
}

impl Shard {
    pub fn is_empty(&self) -> bool {
        self.buffered.is_empty() && self.table.is_none() && self.spilled.is_none()
    }

    pub fn buffered_rows(&self) -> usize {
        self.buffered_rows
    }

    pub fn group_count(&self) -> usize {
        self.table.as_ref().map_or(0, AggregateTable::group_count)
    }

    /// The rows count against the memory limit only from the next [`Shard::process_buffered`].
    pub fn buffer(&mut self, rows: Rows) {
        self.buffered_rows += rows.len;
        self.buffered_bytes += footprint::bytes_of_rows(&rows);
        self.buffered.push(rows);
    }

    /// The counter hashes of the rows that were buffered last.
    pub fn buffer_hashes(&mut self, hashes: ArrayRef) {
        self.buffered_bytes += hashes.get_buffer_memory_size();
        self.buffered_hashes.push(hashes);
    }

    /// Does nothing once some rows are in a table or on disk, since the buffered ones then tell only a part of each count.
    pub fn drop_rare_groups(&mut self, spec: &AggregateSpec, partition: u32, rare_groups: &RareGroups) {
        if self.table.is_none() && self.spilled.is_none() && self.buffered_hashes.len() == self.buffered.len() {
            rare_groups.drop_from(spec, partition, &mut self.buffered, &std::mem::take(&mut self.buffered_hashes));
            self.buffered.retain(|rows| rows.len > 0);
            self.buffered_rows = self.buffered.iter().map(|rows| rows.len).sum();
        }
    }

    /// Adds the buffered rows to the table if that `is_due` or memory is short, and spills if memory is still short.
    pub fn process_buffered(
        &mut self,
        spec: &AggregateSpec,
        is_due: bool,
        eval_context: EvalContext,
        memory: &MemoryPool,
    ) -> Result {
        if self.spilled.is_some() {
            let piece_bytes = MAX_PIECE_BYTES.min(memory.working_bytes() / PIECES_PER_WORKING_MEMORY);
            if self.buffered_bytes > piece_bytes || !self.try_reserve(memory) {
                self.spill_buffered(spec, memory)?;
            }
            return Ok(());
        }
        // Buffered rows may take much more room than their groups would. Rows that are lists of distinct values take much
        // less, so only as many may wait as a thread can put into a table.
        if is_due || self.buffered_bytes > memory.part_bytes() || !self.try_reserve(memory) {
            self.add_buffered_to_table(spec, eval_context)?;
        }
        if !self.try_reserve(memory) {
            self.spill_table(memory)?;
        }
        Ok(())
    }

    /// Reserves memory for all that the shard holds, and says whether it may go on holding that.
    fn try_reserve(&mut self, memory: &MemoryPool) -> bool {
        // Twice as much, since rows that are merged, and a table that grows, leave their memory with the allocator.
        let bytes = 2 * (self.buffered_bytes + self.table.as_ref().map_or(0, AggregateTable::bytes));
        let is_too_small_to_spill = bytes <= MIN_PIECE_BYTES.min(memory.working_bytes() / PIECES_PER_WORKING_MEMORY);
        let reservation = self.reservation.get_or_insert_with(|| memory.new_reservation());
        reservation.try_resize(bytes) || is_too_small_to_spill
    }

    fn take_buffered<'a>(&mut self, spec: &'a AggregateSpec<'a>) -> impl Iterator<Item = Rows> + use<'a> {
        (self.buffered_rows, self.buffered_bytes) = (0, 0);
        self.buffered_hashes.clear();
        std::mem::take(&mut self.buffered).into_iter().map(|rows| spec.widened(rows))
    }

    fn add_buffered_to_table(&mut self, spec: &AggregateSpec, eval_context: EvalContext) -> Result {
        let (total, mut added) = (self.buffered_rows, 0);
        let buffered = self.take_buffered(spec);
        let table = self.table.get_or_insert_with(|| spec.new_final_table(eval_context));
        let groups_before = table.group_count();
        for rows in buffered {
            // If nearly every row so far has made a group, most of the others will too.
            if added >= total / 16 && 10 * (table.group_count() - groups_before) > 9 * added {
                table.reserve(groups_before + total);
            }
            add_to_table(table, spec, &rows)?;
            added += rows.len;
        }
        Ok(())
    }

    fn spill_table(&mut self, memory: &MemoryPool) -> Result {
        let mut groups = SpillBuffer::default();
        if let Some(table) = self.table.take() {
            for partials in table.into_partial()?.chunks(SPILLED_GROUPS_PER_PIECE) {
                groups.push(memory.spill(&partials)?);
            }
        }
        self.spilled = Some(SpilledShard { groups, later_rows: SpillBuffer::default() });
        self.reservation = None;
        Ok(())
    }

    fn spill_buffered(&mut self, spec: &AggregateSpec, memory: &MemoryPool) -> Result {
        let buffered: Vec<Rows> = self.take_buffered(spec).collect();
        let spilled = self.spilled.as_mut().expect("the table is spilled before any rows are");
        if !buffered.is_empty() {
            spilled.later_rows.push(memory.spill(&select::concat_rows(&buffered))?);
        }
        Ok(())
    }

    /// The shard itself or, if it has spilled, shards that each fit in a thread's memory. A task may not call this.
    pub fn into_parts(mut self, spec: &AggregateSpec, memory: &MemoryPool) -> Result<Vec<Shard>> {
        if self.spilled.is_some() {
            self.spill_buffered(spec, memory)?;
        }
        let Some(SpilledShard { groups, later_rows }) = self.spilled.take() else { return Ok(vec![self]) };
        let key_columns = 0..spec.aggregate.keys.len();
        let parts = spill::split_by_key([groups, later_rows], key_columns, |[a, b]| a.bytes + b.bytes, memory)?;
        let shard_of = |[groups, later_rows]: [SpillBuffer; 2]| Shard {
            spilled: Some(SpilledShard { groups, later_rows }),
            ..Shard::default()
        };
        Ok(parts.into_iter().map(shard_of).collect())
    }

    pub fn into_table(
        mut self,
        spec: &AggregateSpec,
        eval_context: EvalContext,
        memory: &MemoryPool,
    ) -> Result<AggregateTable> {
        let Some(SpilledShard { groups, later_rows }) = self.spilled else {
            self.add_buffered_to_table(spec, eval_context)?;
            return Ok(self.table.expect("adding the buffered rows makes the table"));
        };
        let mut table = spec.new_final_table(eval_context);
        // A part that no split could make small enough has a few very large groups.
        if groups.bytes + later_rows.bytes > memory.part_bytes() {
            table.keep_values_on_disk(spec, memory);
        }
        for partials in groups.into_loaded() {
            table.add_spilled_groups(&partials?)?;
        }
        for rows in later_rows.into_loaded() {
            add_to_table(&mut table, spec, &rows?)?;
        }
        Ok(table)
    }
}

fn add_to_table(table: &mut AggregateTable, spec: &AggregateSpec, rows: &Rows) -> Result {
    if spec.aggregate.has_reducer() { table.add_rows(rows) } else { table.add_partials(rows) }
}
