//! Gives each row unless one with equal keys was given before it. It remembers the keys, and the time, of those given.

use std::collections::BTreeSet;

use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::BuildContext;
use super::slices::{Slice, SliceBuffer};
use crate::compute::groups::GroupTable;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{LogShape, RowLog, timestamps};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{event_time, positions};

pub struct Dedupe<'a> {
    plan: &'a event_time::Dedupe,
    /// The columns of the input that are remembered, and those that are passed on.
    remembered_columns: Vec<usize>,
    passed_columns: Vec<usize>,
    buffer: SliceBuffer,
    given: Mutex<RowLog>,
}

impl<'a> Dedupe<'a> {
    pub fn new(context: BuildContext, plan: &'a event_time::Dedupe) -> Result<Dedupe<'a>> {
        let types = context.plan.fields.types(&plan.reads());
        let shape = LogShape { types, key_count: plan.keys.len(), has_time: plan.within.is_some() };
        let mut passed_columns = context.passed_columns();
        if context.restores_order {
            // The transfer before it has numbered the rows.
            passed_columns.extend([context.input.len(), context.input.len() + 1]);
        }
        Ok(Dedupe {
            plan,
            remembered_columns: positions(context.input, &plan.reads()),
            passed_columns,
            buffer: SliceBuffer::new(context.settings.morsel_rows),
            given: Mutex::new(context.declare_log(plan.state, shape)?),
        })
    }

    fn run_slice(&self, slice: Slice, given: &mut RowLog, driver: &Driver) -> Result {
        let morsels = slice.load(0)?;
        let remembered: Vec<Rows> = morsels.iter().map(|rows| rows.select(&self.remembered_columns)).collect();
        let new = given.shape.concat(&remembered);
        let earlier = given.recall(&new)?.rows;
        let is_first = self.first_rows(&earlier, &new, &given.shape);
        given.append(&select::filter_rows(&new, &is_first))?;
        if let Some(within) = self.plan.within {
            given.expire_before(slice.watermark.saturating_sub(within.distance))?;
        }
        given.compact()?;

        let (mut tasks, mut start) = (Vec::new(), 0);
        for (morsel, rows) in slice.morsels.iter().zip(morsels) {
            tasks.push((morsel.partition, is_first.slice(start, rows.len), rows.select(&self.passed_columns)));
            start += rows.len;
        }
        driver.run(tasks.into_iter(), |(partition, is_first, rows), out| {
            out.send(partition, select::filter_rows(&rows, &is_first))
        })
    }

    /// Which of the new rows are given, after these earlier ones were.
    fn first_rows(&self, earlier: &Rows, new: &Rows, shape: &LogShape) -> BooleanBuffer {
        let key_count = shape.key_count;
        let mut table = GroupTable::new(&shape.types[..key_count]);
        let (mut earlier_groups, mut groups) = (Vec::new(), Vec::new());
        table.assign(&earlier.columns[..key_count], earlier.len, &mut earlier_groups);
        let mut known_groups = table.len() as u32;
        table.assign(&new.columns[..key_count], new.len, &mut groups);
        let Some(within) = self.plan.within else {
            // Groups are numbered in the order that they are first seen.
            return BooleanBuffer::collect_bool(new.len, |row| {
                let is_first = groups[row] == known_groups;
                known_groups += u32::from(is_first);
                is_first
            });
        };
        let mut given = GivenTimes {
            latest: vec![NONE; table.len()],
            replaced: Vec::new(),
            others: BTreeSet::new(),
            distance: within.distance,
        };
        for (&group, &time) in earlier_groups.iter().zip(timestamps(&earlier.columns[key_count])) {
            given.insert_unless_near(group, time);
        }
        let times = timestamps(&new.columns[key_count]);
        BooleanBuffer::collect_bool(new.len, |row| given.insert_unless_near(groups[row], times[row]))
    }
}

/// No timestamp has this value.
const NONE: i64 = i64::MIN;

/// The times of the rows that each group has given. Most rows need to be compared only with the latest.
struct GivenTimes {
    latest: Vec<i64>,
    /// Those that were the latest once. They move to `others` only when a row out of order has to search them.
    replaced: Vec<(u32, i64)>,
    others: BTreeSet<(u32, i64)>,
    distance: i64,
}

impl GivenTimes {
    /// Says whether the time was inserted.
    fn insert_unless_near(&mut self, group: u32, time: i64) -> bool {
        let latest = &mut self.latest[group as usize];
        if *latest == NONE {
            *latest = time;
            return true;
        }
        if time.abs_diff(*latest) <= self.distance as u64 {
            return false;
        }
        if time > *latest {
            self.replaced.push((group, std::mem::replace(latest, time)));
            return true;
        }
        self.others.extend(self.replaced.drain(..));
        let near = (group, time.saturating_sub(self.distance))..=(group, time.saturating_add(self.distance));
        self.others.range(near).next().is_none() && self.others.insert((group, time))
    }
}

impl Operator for Dedupe<'_> {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let time_column = self.remembered_columns.get(self.plan.keys.len()).copied();
        self.buffer.add(port, morsel, time_column, out)
    }

    fn held_rows(&self) -> Option<u64> {
        Some(self.given.lock().len() as u64)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut given = self.given.lock();
        for slice in self.buffer.take(driver) {
            self.run_slice(slice, &mut given, driver)?;
        }
        given.save()
    }
}
