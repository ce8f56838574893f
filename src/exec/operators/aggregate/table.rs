//! Groups with their accumulators.

use crate::compute::aggregates::{Accumulator, Groups};
use crate::compute::groups::GroupTable;
use crate::data::{Rows, Type};
use crate::diagnostic::Diagnostic;
use crate::eval::{AccumulatorMaker, Place, accumulator_maker};
use crate::exec::Result;
use crate::exec::operators::Site;
use crate::plan::aggregate::{Aggregate, Call};
use crate::plan::positions;

/// What all the tables of one operator share. Their rows have the keys first, and then each call's columns in turn.
pub struct Recipe<'a> {
    pub aggregate: &'a Aggregate,
    /// The columns of the operator's input that make such rows.
    pub input: Vec<usize>,
    /// The columns of such rows that the operator gives out.
    pub output: Vec<usize>,
    key_types: Vec<Type>,
    makers: Vec<AccumulatorMaker>,
    partial_widths: Vec<usize>,
}

impl<'a> Recipe<'a> {
    pub fn new(site: Site, aggregate: &'a Aggregate) -> Recipe<'a> {
        let fields = &site.plan.fields;
        Recipe {
            aggregate,
            input: positions(site.input, &aggregate.reads()),
            output: positions(&aggregate.outputs(), &site.node.fields),
            key_types: fields.types(&aggregate.keys),
            makers: aggregate
                .calls
                .iter()
                .map(|call| accumulator_maker(&call.function, fields.types(&call.arguments)))
                .collect(),
            partial_widths: aggregate.calls.iter().map(|call| call.partial_parts(fields).len()).collect(),
        }
    }

    pub fn table(&self, place: Place) -> Table {
        let calls = self.aggregate.calls.iter().zip(&self.makers).zip(&self.partial_widths);
        let running = |((call, maker), &partial_width): ((&Call, &AccumulatorMaker), &usize)| Running {
            accumulator: maker(place),
            arguments: call.arguments.len(),
            partial_width,
            span: call.span,
        };
        Table {
            groups: GroupTable::new(&self.key_types),
            key_width: self.key_types.len(),
            calls: calls.map(running).collect(),
            ids: Vec::new(),
        }
    }

    /// Each row as a partial result of its own, with no look-up.
    pub fn ungrouped_partial(&self, rows: &Rows, place: Place) -> Result<Rows> {
        let mut table = self.table(place);
        table.ids.extend(0..rows.len as u32);
        table.feed(rows, rows.len, false)?;
        table.finish(rows.columns[..self.key_types.len()].to_vec(), rows.len, |accumulator, count| {
            accumulator.partial(count)
        })
    }
}

pub struct Table {
    groups: GroupTable,
    key_width: usize,
    calls: Vec<Running>,
    ids: Vec<u32>,
}

struct Running {
    accumulator: Box<dyn Accumulator>,
    arguments: usize,
    partial_width: usize,
    span: crate::diagnostic::Span,
}

type Columns = Vec<arrow::array::ArrayRef>;

impl Table {
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn add_rows(&mut self, rows: &Rows) -> Result {
        self.groups.assign(&rows.columns[..self.key_width], rows.len, &mut self.ids);
        self.feed(rows, self.groups.len(), false)
    }

    pub fn add_partials(&mut self, rows: &Rows) -> Result {
        self.groups.assign(&rows.columns[..self.key_width], rows.len, &mut self.ids);
        self.feed(rows, self.groups.len(), true)
    }

    fn feed(&mut self, rows: &Rows, count: usize, are_partial: bool) -> Result {
        let (groups, mut rest) = (Groups { ids: &self.ids, count }, &rows.columns[self.key_width..]);
        for call in &mut self.calls {
            let own;
            (own, rest) = rest.split_at(if are_partial { call.partial_width } else { call.arguments });
            let fed =
                if are_partial { call.accumulator.merge(groups, own) } else { call.accumulator.update(groups, own) };
            fed.map_err(|error| error.or_at(call.span))?;
        }
        Ok(())
    }

    pub fn into_partial(self) -> Result<Rows> {
        let (keys, count) = (self.groups.keys(), self.groups.len());
        self.finish(keys, count, |accumulator, count| accumulator.partial(count))
    }

    pub fn into_results(self) -> Result<Rows> {
        let (keys, count) = (self.groups.keys(), self.groups.len());
        self.finish(keys, count, |accumulator, count| Ok(vec![accumulator.finish(count)?]))
    }

    fn finish(
        self,
        mut columns: Columns,
        count: usize,
        take: fn(&mut dyn Accumulator, usize) -> std::result::Result<Columns, Diagnostic>,
    ) -> Result<Rows> {
        for mut call in self.calls {
            columns.extend(take(call.accumulator.as_mut(), count).map_err(|error| error.or_at(call.span))?);
        }
        Ok(Rows::new(columns, count))
    }
}
