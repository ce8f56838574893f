//! Groups with their accumulators.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;

use super::large_groups::LargeGroups;
use super::stored::Stored;
use crate::compute::aggregates::{Accumulator, Groups};
use crate::compute::groups::GroupTable;
use crate::compute::{narrow, select};
use crate::data::{Rows, Type};
use crate::eval::{AccumulatorMaker, Place, accumulator_maker};
use crate::exec::Result;
use crate::exec::operators::Site;
use crate::plan::aggregate::{Aggregate, AggregateFunction, Call};
use crate::plan::positions;
use crate::spill::Memory;
use crate::support::diagnostic::Diagnostic;

/// What an accumulator takes for each group and each part of its partial result, with room to grow.
const BYTES_PER_PART: usize = 20;

/// What all the tables of one operator share. Their rows have the keys first, and then each call's columns in turn.
pub struct Recipe<'a> {
    pub aggregate: &'a Aggregate,
    /// The columns of the operator's input that make such rows.
    pub input: Vec<usize>,
    /// The columns of such rows that the operator gives out.
    pub output: Vec<usize>,
    key_types: Vec<Type>,
    argument_types: Vec<Vec<Type>>,
    makers: Vec<AccumulatorMaker>,
    partial_widths: Vec<usize>,
    /// Of all the calls in turn.
    partial_types: Vec<DataType>,
    stored: Option<Arc<Stored>>,
}

impl<'a> Recipe<'a> {
    pub fn new(site: Site, aggregate: &'a Aggregate) -> Recipe<'a> {
        Recipe { output: positions(&aggregate.outputs(), &site.node.fields), ..Recipe::without_output(site, aggregate) }
    }

    /// For an operator that gives out more than its tables hold.
    pub fn without_output(site: Site, aggregate: &'a Aggregate) -> Recipe<'a> {
        let fields = &site.plan.fields;
        Recipe {
            aggregate,
            input: positions(site.input, &aggregate.reads()),
            output: Vec::new(),
            key_types: fields.types(&aggregate.keys),
            argument_types: aggregate.calls.iter().map(|call| fields.types(&call.arguments)).collect(),
            makers: aggregate
                .calls
                .iter()
                .map(|call| accumulator_maker(&call.function, fields.types(&call.arguments)))
                .collect(),
            partial_widths: aggregate.calls.iter().map(|call| call.partial_parts(fields).len()).collect(),
            partial_types: aggregate
                .calls
                .iter()
                .flat_map(|call| call.partial_parts(fields))
                .map(|part| part.ty.to_arrow())
                .collect(),
            stored: aggregate.resumes.as_ref().map(|resume| Arc::new(Stored::new(site, resume, &aggregate.calls))),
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
            resuming: None,
        }
    }

    /// The one table that gives its groups' results, and so the one in which they go on from a state.
    pub fn final_table(&self, place: Place) -> Table {
        let resuming = self.stored.clone().map(|stored| {
            let spare = |(call, maker): (usize, &AccumulatorMaker)| stored.hides(call).then(|| maker(place));
            Resuming { spares: self.makers.iter().enumerate().map(spare).collect(), stored, groups: 0 }
        });
        Table { resuming, ..self.table(place) }
    }

    /// Partial results in less memory, until they are [`Recipe::widened`] again.
    pub fn narrowed(&self, mut rows: Rows) -> Rows {
        rows.columns[self.key_types.len()..].iter_mut().for_each(|column| *column = narrow::narrow(column));
        rows
    }

    pub fn widened(&self, mut rows: Rows) -> Rows {
        let columns = rows.columns[self.key_types.len()..].iter_mut().zip(&self.partial_types);
        columns.for_each(|(column, data_type)| *column = narrow::widen(column, data_type));
        rows
    }

    /// Each row as a partial result of its own, with no look-up.
    pub fn ungrouped_partial(&self, rows: &Rows, place: Place) -> Result<Rows> {
        let mut table = self.table(place);
        table.ids.extend(0..rows.len as u32);
        let groups = Groups { ids: &table.ids, count: rows.len };
        feed(&mut table.calls, groups, &rows.columns[self.key_types.len()..], false)?;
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
    resuming: Option<Resuming>,
}

struct Resuming {
    stored: Arc<Stored>,
    /// How many groups have been looked up in the state.
    groups: usize,
    /// Giving a partial result spends an accumulator, so a call that gives its result too needs a second one.
    spares: Vec<Option<Box<dyn Accumulator>>>,
}

struct Running {
    accumulator: Box<dyn Accumulator>,
    arguments: usize,
    partial_width: usize,
    span: crate::support::diagnostic::Span,
}

type Columns = Vec<ArrayRef>;

/// `columns` holds each call's arguments, or its partial results, in turn.
fn feed(calls: &mut [Running], groups: Groups, mut columns: &[ArrayRef], are_partial: bool) -> Result {
    for call in calls {
        let own;
        (own, columns) = columns.split_at(if are_partial { call.partial_width } else { call.arguments });
        let fed = if are_partial { call.accumulator.merge(groups, own) } else { call.accumulator.update(groups, own) };
        fed.map_err(|error| error.or_at(call.span))?;
    }
    Ok(())
}

impl Table {
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// The group of each of the rows that were added last.
    pub fn last_groups(&self) -> &[u32] {
        &self.ids
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let of_call =
            |call: &Running| BYTES_PER_PART * call.partial_width * self.groups.len() + call.accumulator.extra_bytes();
        self.groups.bytes() + self.calls.iter().map(of_call).sum::<usize>()
    }

    /// Before it has any row: makes the calls that keep every value keep them on disk.
    pub fn expect_large_groups(&mut self, recipe: &Recipe, memory: &Memory) {
        for ((running, call), types) in self.calls.iter_mut().zip(&recipe.aggregate.calls).zip(&recipe.argument_types) {
            if let AggregateFunction::Builtin(builtin) = call.function
                && let Some(on_disk) = LargeGroups::new(builtin, types, memory)
            {
                running.accumulator = Box::new(on_disk);
            }
        }
    }

    /// Before any other row: takes back what a final table gave as partial results, which include the state's.
    pub fn add_started(&mut self, rows: &Rows) -> Result {
        let resuming = self.resuming.take();
        self.add_partials(rows)?;
        self.resuming = resuming.map(|resuming| Resuming { groups: self.groups.len(), ..resuming });
        Ok(())
    }

    pub fn add_rows(&mut self, rows: &Rows) -> Result {
        self.add(rows, false)
    }

    pub fn add_partials(&mut self, rows: &Rows) -> Result {
        self.add(rows, true)
    }

    fn add(&mut self, rows: &Rows, are_partial: bool) -> Result {
        let (keys, rest) = rows.columns.split_at(self.key_width);
        self.groups.assign(keys, rows.len, &mut self.ids);
        self.resume_new_groups(keys)?;
        feed(&mut self.calls, Groups { ids: &self.ids, count: self.groups.len() }, rest, are_partial)
    }

    /// Starts the groups that these keys have just made from what the state holds for them.
    fn resume_new_groups(&mut self, keys: &[ArrayRef]) -> Result {
        let count = self.groups.len();
        let Some(resuming) = self.resuming.as_mut().filter(|resuming| resuming.groups < count) else { return Ok(()) };
        let first = std::mem::replace(&mut resuming.groups, count);
        let mut rows = Vec::with_capacity(count - first);
        for (row, &id) in (0u32..).zip(&self.ids) {
            rows.extend((id as usize == first + rows.len()).then_some(row));
        }
        let rows = UInt32Array::from(rows);
        let keys = Rows::new(keys.iter().map(|key| select::take(key, &rows)).collect(), count - first);
        let (mut ids, partials) = resuming.stored.partials(&keys)?;
        ids.iter_mut().for_each(|id| *id += first as u32);
        feed(&mut self.calls, Groups { ids: &ids, count }, &partials, true)
    }

    pub fn into_partial(self) -> Result<Rows> {
        let (keys, count) = (self.groups.keys(), self.groups.len());
        self.finish(keys, count, |accumulator, count| accumulator.partial(count))
    }

    /// The keys, the results, and then the partial results that a state keeps hidden.
    pub fn into_results(mut self) -> Result<Rows> {
        // With no keys there is a group before any row comes.
        self.resume_new_groups(&[])?;
        let (keys, count, hidden) = (self.groups.keys(), self.groups.len(), self.copy_hidden_partials()?);
        let mut rows = self.finish(keys, count, |accumulator, count| Ok(vec![accumulator.finish(count)?]))?;
        rows.columns.extend(hidden);
        Ok(rows)
    }

    fn copy_hidden_partials(&mut self) -> Result<Columns> {
        let Some(resuming) = self.resuming.take() else { return Ok(Vec::new()) };
        let (count, mut hidden) = (self.groups.len(), Vec::new());
        let ids: Vec<u32> = (0..count as u32).collect();
        for (call, spare) in self.calls.iter_mut().zip(resuming.spares) {
            let Some(spare) = spare else { continue };
            let partial = std::mem::replace(&mut call.accumulator, spare).partial(count);
            let partial = partial.map_err(|error| error.or_at(call.span))?;
            feed(std::slice::from_mut(call), Groups { ids: &ids, count }, &partial, true)?;
            hidden.extend(partial);
        }
        Ok(hidden)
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
