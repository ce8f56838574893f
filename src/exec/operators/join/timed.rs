//! What the two joins of timed streams have in common. A side's rows have the keys first, and then the time.

use arrow::array::UInt32Array;

use super::asof::AsofJoin;
use super::interval::IntervalJoin;
use super::output::{Projection, Selection};
use crate::compute::join::validity;
use crate::compute::{footprint, select};
use crate::data::Rows;
use crate::exec::driver::Output;
use crate::exec::operator_state::{LogShape, RowLog};
use crate::exec::operators::BuildContext;
use crate::exec::operators::slices::{SliceBuffer, send_by_key};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::join::{JoinOutput, JoinTiming, LEFT, RIGHT};
use crate::plan::{self, positions};

pub fn build_timed<'a>(
    context: BuildContext,
    plan: &'a plan::Join,
    timing: &'a JoinTiming,
) -> Result<Box<dyn Operator + 'a>> {
    let (fields, inputs) = (&context.plan.fields, context.plan.inputs(context.id));
    let mut logs = Vec::new();
    for (table, types) in plan.held_types(fields).into_iter().enumerate() {
        logs.push(context.declare_log(timing.states.get(table).copied(), LogShape::timed(types, plan.keys.len()))?);
    }
    let join = TimedJoin {
        plan,
        timing,
        input_columns: [LEFT, RIGHT].map(|port| positions(&context.plan[inputs[port]].fields, &plan.reads(port))),
        shapes: [LEFT, RIGHT].map(|port| LogShape::timed(fields.types(&plan.reads(port)), plan.keys.len())),
        buffer: SliceBuffer::new(context.settings.morsel_rows),
        output: Projection::new(plan, &context.node.fields, fields),
        partitions: context.node.partitions,
        morsel_rows: context.settings.morsel_rows,
    };
    if plan.output == JoinOutput::Nearest {
        return Ok(Box::new(AsofJoin::new(join, into_array(logs))));
    }
    Ok(Box::new(IntervalJoin::new(join, into_array(logs), fields)?))
}

fn into_array<const N: usize>(logs: Vec<RowLog>) -> [RowLog; N] {
    logs.try_into().ok().expect("the plan has a table for each log")
}

pub struct TimedJoin<'a> {
    pub plan: &'a plan::Join,
    pub timing: &'a JoinTiming,
    input_columns: [Vec<usize>; 2],
    /// Of each side's rows as they come.
    pub shapes: [LogShape; 2],
    pub buffer: SliceBuffer,
    output: Projection,
    partitions: u32,
    pub morsel_rows: usize,
}

impl TimedJoin<'_> {
    pub fn key_count(&self) -> usize {
        self.plan.keys.len()
    }

    pub fn time_column(&self) -> usize {
        self.plan.keys.len()
    }

    pub fn hold(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.input_columns[port]), ..morsel };
        self.buffer.add(port, morsel, Some(self.time_column()), out)
    }

    /// The rows that can match some other: those with no null key.
    pub fn without_null_keys(&self, rows: &Rows) -> Rows {
        match validity(&rows.columns[..self.key_count()]) {
            Some(is_valid) => select::filter_rows(rows, is_valid.inner()),
            None => rows.clone(),
        }
    }

    /// Sends some rows of one side, with their partners if they have any.
    pub fn send(&self, side: usize, own: Selection, partners: Option<Selection>, out: &Output) -> Result {
        let key_count = if self.partitions > 1 { self.key_count() } else { 0 };
        let mut rows = self.output.rows(side, own, partners);
        let width = rows.columns.len();
        rows.columns.extend(own.rows.columns[..key_count].iter().map(|key| select::take(key, own.positions)));
        // A wide row may have been repeated for each of many partners.
        for mut rows in footprint::chunks_by_bytes(rows, out.memory().morsel_bytes()) {
            let keys = rows.columns.split_off(width);
            send_by_key(&keys, rows, self.partitions, out)?;
        }
        Ok(())
    }

    pub fn send_alone(&self, side: usize, rows: &Rows, positions: &UInt32Array, out: &Output) -> Result {
        self.send(side, Selection { rows, positions }, None, out)
    }
}
