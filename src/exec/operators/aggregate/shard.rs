//! All the rows of some groups, on their way into the table that gives those groups' results.

use super::table::{Recipe, Table};
use crate::compute::select;
use crate::data::Rows;
use crate::eval::Place;
use crate::exec::Result;
use crate::spill::{self, Lease, Memory, SpillBuffer};

/// Once it has spilled, a shard writes its rows whenever they take this share of a thread's working memory.
const PIECES_PER_WORKING_MEMORY: usize = 128;
const SMALLEST_PIECE_BYTES: usize = 16 << 10;
const LARGEST_PIECE_BYTES: usize = 1 << 20;
const SPILLED_GROUPS_PER_PIECE: usize = 8192;

/// Its rows are partial results, unless the aggregation has a reducer.
#[derive(Default)]
pub struct Shard {
    /// They may be narrowed.
    waiting: Vec<Rows>,
    waiting_rows: usize,
    waiting_bytes: usize,
    table: Option<Table>,
    lease: Option<Lease>,
    /// The partial results that the table had when it was spilled, and the rows that came after.
    spilled: Option<[SpillBuffer; 2]>,
}

impl Shard {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.table.is_none() && self.spilled.is_none()
    }

    /// For rows that are too few to count.
    pub fn push(&mut self, rows: Rows) {
        self.waiting_rows += rows.len;
        self.waiting_bytes += select::bytes_of_rows(&rows);
        self.waiting.push(rows);
    }

    /// Lets rows wait until `is_due` says, of their number and that of the groups, that they should go in the table.
    pub fn add(
        &mut self,
        recipe: &Recipe,
        rows: Rows,
        is_due: impl Fn(usize, usize) -> bool,
        place: Place,
        memory: &Memory,
    ) -> Result {
        self.push(rows);
        if self.spilled.is_some() {
            let is_full =
                self.waiting_bytes > LARGEST_PIECE_BYTES.min(memory.working_bytes() / PIECES_PER_WORKING_MEMORY);
            return if is_full || !self.has_room(memory) { self.put_waiting_aside(recipe, memory) } else { Ok(()) };
        }
        // Rows that wait may take much more room than their groups would.
        if is_due(self.waiting_rows, self.table.as_ref().map_or(0, Table::group_count)) || !self.has_room(memory) {
            self.add_waiting(recipe, place)?;
        }
        if self.has_room(memory) { Ok(()) } else { self.spill(memory) }
    }

    fn has_room(&mut self, memory: &Memory) -> bool {
        // Rows that are merged, and a table that grows, leave their memory with the allocator, which keeps it for a while.
        let bytes = 2 * (self.waiting_bytes + self.table.as_ref().map_or(0, Table::bytes));
        let is_tiny = bytes <= SMALLEST_PIECE_BYTES.min(memory.working_bytes() / PIECES_PER_WORKING_MEMORY);
        self.lease.get_or_insert_with(|| memory.lease()).resize(bytes) || is_tiny
    }

    fn take_waiting<'a>(&mut self, recipe: &'a Recipe<'a>) -> impl Iterator<Item = Rows> + use<'a> {
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        std::mem::take(&mut self.waiting).into_iter().map(|rows| recipe.widened(rows))
    }

    fn add_waiting(&mut self, recipe: &Recipe, place: Place) -> Result {
        let mut waiting = self.take_waiting(recipe);
        let table = self.table.get_or_insert_with(|| recipe.final_table(place));
        waiting.try_for_each(|rows| add_to(table, recipe, &rows))
    }

    fn spill(&mut self, memory: &Memory) -> Result {
        let partial = self.table.take().map_or(Ok(Rows::default()), Table::into_partial)?;
        let started = partial.chunks(SPILLED_GROUPS_PER_PIECE).map(|rows| memory.write(&rows));
        self.spilled = Some([started.collect::<std::result::Result<_, _>>()?, SpillBuffer::default()]);
        self.lease = None;
        Ok(())
    }

    fn put_waiting_aside(&mut self, recipe: &Recipe, memory: &Memory) -> Result {
        let waiting: Vec<Rows> = self.take_waiting(recipe).collect();
        if let Some([_, later]) = self.spilled.as_mut().filter(|_| !waiting.is_empty()) {
            later.push(memory.write(&select::concat_rows(&waiting))?);
        }
        Ok(())
    }

    /// Itself, or if it has spilled, shards that each fit in a thread's memory. It may not be called from a task.
    pub fn into_parts(mut self, recipe: &Recipe, memory: &Memory) -> Result<Vec<Shard>> {
        if self.spilled.is_none() {
            return Ok(vec![self]);
        }
        self.put_waiting_aside(recipe, memory)?;
        let (piles, keys) = (self.spilled.unwrap_or_default(), 0..recipe.aggregate.keys.len());
        let parts = spill::split_by_key(piles, keys, |[started, later]| started.bytes + later.bytes, memory)?;
        Ok(parts.into_iter().map(|part| Shard { spilled: Some(part), ..Shard::default() }).collect())
    }

    pub fn into_table(mut self, recipe: &Recipe, place: Place, memory: &Memory) -> Result<Table> {
        let Some([started, later]) = self.spilled else {
            self.add_waiting(recipe, place)?;
            return Ok(self.table.expect("adding rows makes the table"));
        };
        let mut table = recipe.final_table(place);
        if started.bytes + later.bytes > memory.part_bytes() {
            table.expect_large_groups(recipe, memory);
        }
        started.into_loaded().try_for_each(|rows| table.add_started(&rows?))?;
        later.into_loaded().try_for_each(|rows| add_to(&mut table, recipe, &rows?))?;
        Ok(table)
    }
}

fn add_to(table: &mut Table, recipe: &Recipe, rows: &Rows) -> Result {
    if recipe.aggregate.has_reducer() { table.add_rows(rows) } else { table.add_partials(rows) }
}
