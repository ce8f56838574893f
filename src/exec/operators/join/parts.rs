//! Joins inputs of which neither fits in memory.
//!
//! The rows with a null key, which match nothing, are taken out. If there is still no room, both sides are split by
//! key, and each **part** is joined by itself. A part stays too large if one key is very common on both sides, or if
//! there is no key. Its table is then built a **block** of rows at a time, and the other side probes each block.
//!
//! With an inequality, both sides of such a part are first cut into ranges of its field. Most ranges of the probing side
//! then cannot match a given block, and are not read for it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::ArrayRef;

use super::output::Selection;
use super::{BuildSide, Join, TABLE_BYTES_PER_ROW, Table, other};
use crate::compute::aggregates::{BuiltinAggregate, Groups, MAX, MIN};
use crate::compute::functions::Comparison;
use crate::compute::join::validity;
use crate::compute::order::KeyEncoder;
use crate::compute::select;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Result};
use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::spill::{self, MemoryPool, RowOrder, SpillBuffer};

/// The memory that it takes to build on these rows.
fn table_bytes(rows: &SpillBuffer) -> usize {
    rows.bytes + TABLE_BYTES_PER_ROW * rows.len
}

struct Part {
    partition: u32,
    /// The side of `blocks`.
    side: usize,
    blocks: Vec<SpillBuffer>,
    probing: Vec<SpillBuffer>,
}

/// Some of the rows that probe each block.
struct ProbingChunk {
    rows: SpillBuffer,
    is_matched: Vec<bool>,
    /// The least and the greatest value of each inequality's field.
    extremes: Vec<ArrayRef>,
}

impl Join<'_> {
    /// Takes the rows with a null key out of those that a side holds, since no split by key could spread them.
    pub(super) fn remove_null_keys(&self, side: usize, driver: &Driver) -> Result {
        let input = &self.sides[side];
        if !input.holds_null_keys.load(Relaxed) {
            return Ok(());
        }
        driver.run(input.held.take().into_iter(), |(partition, held), out| {
            let mut rows = held.load()?;
            drop(held);
            if let Some(has_key) = validity(&rows.columns[..self.plan.keys.len()]) {
                if self.plan.keeps_unmatched[side] {
                    let own = Selection { rows: &rows, positions: &select::indices_of(&!has_key.inner()) };
                    out.send(partition, self.output.rows(side, own, None))?;
                }
                rows = select::filter_rows(&rows, has_key.inner());
            }
            if rows.len == 0 { Ok(()) } else { input.held.add(Morsel { partition, rows }, out) }
        })
    }

    pub(super) fn join_in_parts(&self, driver: &Driver) -> Result {
        let mut partitions = BTreeMap::<u32, [SpillBuffer; 2]>::new();
        for (side, input) in self.sides.iter().enumerate() {
            for (partition, rows) in input.held.take_by_partition() {
                partitions.entry(partition).or_default()[side] = rows;
            }
        }
        let bytes_needed: fn(&[SpillBuffer; 2]) -> usize = match self.plan.output {
            JoinOutput::Nearest => |[_, right]| table_bytes(right),
            _ => |[left, right]| table_bytes(left).min(table_bytes(right)),
        };
        let mut parts = Vec::new();
        for (partition, sides) in partitions {
            for sides in spill::split_by_key(sides, 0..self.plan.keys.len(), bytes_needed, driver.memory())? {
                parts.push(self.cut_into_blocks(partition, sides, driver.memory())?);
            }
        }
        driver.run(parts.into_iter(), |part, out| self.join_part(part, out))
    }

    fn cut_into_blocks(&self, partition: u32, [left, right]: [SpillBuffer; 2], memory: &MemoryPool) -> Result<Part> {
        let builds_on_right = self.plan.output == JoinOutput::Nearest || table_bytes(&right) < table_bytes(&left);
        let (side, built, probing) = if builds_on_right { (RIGHT, right, left) } else { (LEFT, left, right) };
        let part_bytes = memory.part_bytes();
        if built.bytes <= part_bytes {
            return Ok(Part { partition, side, blocks: vec![built], probing: probing.into_chunks(part_bytes) });
        }
        let Some(&comparison) = self.comparisons(side).first() else {
            return Ok(Part {
                partition,
                side,
                blocks: built.into_chunks(part_bytes),
                probing: probing.into_chunks(part_bytes),
            });
        };
        // In this order, the last row that a probing row can match is the nearest. So the blocks are taken from the last.
        let column = self.plan.keys.len();
        let is_descending = matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
        let order = RowOrder {
            key_columns: vec![column],
            encoder: KeyEncoder::new([(&self.sides[side].types[column], is_descending)]),
        };
        let ranges = |rows| -> Result<Vec<SpillBuffer>> {
            Ok(spill::split_by_range(rows, &order, memory)?.into_iter().rev().map(|range| range.rows).collect())
        };
        Ok(Part { partition, side, blocks: ranges(built)?, probing: ranges(probing)? })
    }

    fn join_part(&self, mut part: Part, out: &Output) -> Result {
        if part.blocks.len() > 1 {
            return self.join_in_blocks(part, out);
        }
        let Part { partition, side, .. } = part;
        let build = self.build_serially(partition, side, part.blocks.pop().unwrap_or_default())?;
        for chunk in part.probing {
            for rows in chunk.into_rows()?.chunks(self.morsel_rows) {
                self.probe(&build, Morsel { partition, rows }, None, out)?;
            }
        }
        self.send_built_alone(&build, partition, 0..build.rows.len, out)
    }

    /// A block nested loop join.
    fn join_in_blocks(&self, Part { partition, side, blocks, probing }: Part, out: &Output) -> Result {
        let mut chunks =
            probing.into_iter().map(|rows| self.probing_chunk(other(side), rows)).collect::<Result<Vec<_>>>()?;
        let needs_one_match = side == RIGHT && self.plan.output != JoinOutput::Pairs;
        for block in blocks {
            let build = self.build_serially(partition, side, block)?;
            for chunk in &mut chunks {
                let is_out_of_range = matches!(&build.table, Table::Sorted(table) if !table.may_match(&chunk.extremes));
                if is_out_of_range || (needs_one_match && !chunk.is_matched.contains(&false)) {
                    continue;
                }
                let marks = chunk.is_matched.chunks_mut(self.morsel_rows);
                for (rows, is_matched) in chunk.rows.load()?.chunks(self.morsel_rows).zip(marks) {
                    self.probe(&build, Morsel { partition, rows }, Some(is_matched), out)?;
                }
            }
            self.send_built_alone(&build, partition, 0..build.rows.len, out)?;
        }
        if self.sends_alone(other(side)) {
            for chunk in chunks.into_iter().filter(|chunk| chunk.rows.len > 0) {
                self.send_alone(other(side), partition, &chunk.rows.into_rows()?, &chunk.is_matched, out)?;
            }
        }
        Ok(())
    }

    fn probing_chunk(&self, side: usize, rows: SpillBuffer) -> Result<ProbingChunk> {
        let mut extremes = Vec::new();
        let compared = self.plan.keys.len()..self.plan.keys.len() + self.plan.inequalities.len();
        let loaded = if compared.is_empty() { Default::default() } else { rows.load()? };
        for column in compared {
            let ty = &self.sides[side].types[column];
            let mut ends = Vec::new();
            for definition in [&MIN, &MAX] {
                let mut accumulator = BuiltinAggregate::new(definition).accumulator(std::slice::from_ref(ty));
                if loaded.len > 0 {
                    accumulator
                        .update(Groups { ids: &vec![0; loaded.len], count: 1 }, &loaded.columns[column..=column])?;
                }
                ends.push(accumulator.finish(1)?);
            }
            extremes.push(select::concat(&ends, ty));
        }
        Ok(ProbingChunk { is_matched: vec![false; rows.len], rows, extremes })
    }

    fn build_serially(&self, partition: u32, side: usize, rows: SpillBuffer) -> Result<BuildSide> {
        let morsels: Vec<_> = rows.into_pieces().map(|rows| (partition, rows)).collect();
        let build = self.load_build_side(side, &morsels, false)?;
        if let Table::Hashed(table) = &build.table {
            table.insert(0..build.rows.len);
        }
        Ok(build)
    }
}
