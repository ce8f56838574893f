//! A hash table of groups, with an accumulator for each call of an aggregate function.
//!
//! The rows that go in and come out have the keys first, and then each call's columns in turn: its arguments, its
//! partial result or its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;

use super::large_groups::LargeGroups;
use super::large_modes::LargeModes;
use super::stored::{StoredCall, StoredGroups};
use crate::compute::aggregates::{Accumulator, Groups, MODE};
use crate::compute::groups::GroupTable;
use crate::compute::{footprint, narrow, select};
use crate::data::{Rows, Type};
use crate::eval::{AccumulatorMaker, EvalContext, accumulator_maker};
use crate::exec::Result;
use crate::exec::operators::BuildContext;
use crate::plan::aggregate::{Aggregate, AggregateFunction};
use crate::plan::positions;
use crate::spill::MemoryPool;
use crate::support::diagnostic::Span;

/// What an accumulator takes for each group and each column of its partial result, with room to grow.
const BYTES_PER_PARTIAL_COLUMN: usize = 20;

/// What all the tables of one operator are made from.
pub struct AggregateSpec<'a> {
    pub aggregate: &'a Aggregate,
    /// The columns of the operator's input that go into a table.
    pub input: Vec<usize>,
    /// The columns of a table's rows that the operator sends.
    pub output: Vec<usize>,
    key_types: Vec<Type>,
    calls: Vec<CallSpec>,
    /// The types of all the calls' partial results, in turn.
    partial_types: Vec<DataType>,
    /// `None` unless this is a `persistent_aggregate`.
    stored: Option<Arc<StoredGroups>>,
}

struct CallSpec {
    make_accumulator: AccumulatorMaker,
    argument_types: Vec<Type>,
    partial_columns: usize,
    span: Span,
}

impl<'a> AggregateSpec<'a> {
    pub fn new(context: BuildContext, aggregate: &'a Aggregate) -> AggregateSpec<'a> {
        let output = positions(&aggregate.outputs(), &context.node.fields);
        AggregateSpec { output, ..AggregateSpec::without_output(context, aggregate) }
    }

    /// For an operator that sends more columns than its tables have, and so picks them itself.
    pub fn without_output(context: BuildContext, aggregate: &'a Aggregate) -> AggregateSpec<'a> {
        let fields = &context.plan.fields;
        let (mut calls, mut partial_types) = (Vec::new(), Vec::new());
        for call in &aggregate.calls {
            let (argument_types, parts) = (fields.types(&call.arguments), call.partial_parts(fields));
            partial_types.extend(parts.iter().map(|part| part.ty.to_arrow()));
            calls.push(CallSpec {
                make_accumulator: accumulator_maker(&call.function, argument_types.clone()),
                argument_types,
                partial_columns: parts.len(),
                span: call.span,
            });
        }
        let stored = aggregate.resumes.as_ref().map(|resume| StoredGroups::new(context, resume, &aggregate.calls));
        AggregateSpec {
            aggregate,
            input: positions(context.input, &aggregate.reads()),
            output: Vec::new(),
            key_types: fields.types(&aggregate.keys),
            calls,
            partial_types,
            stored: stored.map(Arc::new),
        }
    }

    pub fn new_table(&self, eval_context: EvalContext) -> AggregateTable {
        AggregateTable {
            groups: GroupTable::new(&self.key_types),
            key_count: self.key_types.len(),
            calls: self.new_accumulators(eval_context),
            last_group_ids: Vec::new(),
            resuming: None,
        }
    }

    /// The one table that gives its groups' results, and so the one in which they resume from a state.
    pub fn new_final_table(&self, eval_context: EvalContext) -> AggregateTable {
        let mut table = self.new_table(eval_context);
        if let Some(stored) = &self.stored {
            let mut spares = Vec::new();
            for (call, stored_call) in self.calls.iter().zip(&stored.calls) {
                let needs_spare = matches!(stored_call, StoredCall::Hidden(_));
                spares.push(if needs_spare { Some((call.make_accumulator)(eval_context)) } else { None });
            }
            table.resuming =
                Some(Resuming { stored: stored.clone(), resumed_groups: 0, tails: Vec::new(), tail_bytes: 0, spares });
        }
        table
    }

    fn new_accumulators(&self, eval_context: EvalContext) -> Vec<CallAccumulator> {
        let new_accumulator = |call: &CallSpec| CallAccumulator {
            accumulator: (call.make_accumulator)(eval_context),
            argument_columns: call.argument_types.len(),
            partial_columns: call.partial_columns,
            span: call.span,
        };
        self.calls.iter().map(new_accumulator).collect()
    }

    /// The first column of a call's partial result.
    pub fn partial_column(&self, call: usize) -> usize {
        self.key_types.len() + self.calls[..call].iter().map(|call| call.partial_columns).sum::<usize>()
    }

    /// The same partial results in less memory. They must be [`AggregateSpec::widened`] before they are used.
    pub fn narrowed(&self, mut partials: Rows) -> Rows {
        for column in &mut partials.columns[self.key_types.len()..] {
            *column = narrow::narrow(column);
        }
        partials
    }

    pub fn widened(&self, mut partials: Rows) -> Rows {
        for (column, data_type) in partials.columns[self.key_types.len()..].iter_mut().zip(&self.partial_types) {
            *column = narrow::widen(column, data_type);
        }
        partials
    }

    /// Makes each row a partial result of its own, without looking up its key.
    pub fn ungrouped_partials(&self, rows: &Rows, eval_context: EvalContext) -> Result<Rows> {
        let (keys, arguments) = rows.columns.split_at(self.key_types.len());
        let ids: Vec<u32> = (0..rows.len as u32).collect();
        let mut calls = self.new_accumulators(eval_context);
        accumulate(&mut calls, Groups { ids: &ids, count: rows.len }, arguments, CallColumns::Arguments)?;
        partial_rows(keys.to_vec(), calls, rows.len)
    }
}

pub struct AggregateTable {
    groups: GroupTable,
    key_count: usize,
    calls: Vec<CallAccumulator>,
    /// The group of each of the rows that were added last.
    last_group_ids: Vec<u32>,
    resuming: Option<Resuming>,
}

/// What a table needs to start each new group from the state of a `persistent_aggregate`.
struct Resuming {
    stored: Arc<StoredGroups>,
    /// How many groups have been looked up in the state.
    resumed_groups: usize,
    /// What the calls with value logs have stored for those groups, in pieces. Groups that were spilled have lost theirs.
    tails: Vec<Rows>,
    tail_bytes: usize,
    /// Taking its partial results uses an accumulator up. So each call that must give both those and its results has a
    /// second accumulator here.
    spares: Vec<Option<Box<dyn Accumulator>>>,
}

struct CallAccumulator {
    accumulator: Box<dyn Accumulator>,
    argument_columns: usize,
    partial_columns: usize,
    span: Span,
}

impl CallAccumulator {
    fn merge(&mut self, groups: Groups, partials: &[ArrayRef]) -> Result {
        Ok(self.accumulator.merge(groups, partials).map_err(|error| error.or_at(self.span))?)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        Ok(self.accumulator.finish(group_count).map_err(|error| error.or_at(self.span))?)
    }

    fn take_partials(&mut self, group_count: usize) -> Result<Vec<ArrayRef>> {
        Ok(self.accumulator.partial(group_count).map_err(|error| error.or_at(self.span))?)
    }
}

/// What the columns after the keys are.
#[derive(Clone, Copy)]
enum CallColumns {
    Arguments,
    Partials,
}

/// Gives each call its own columns.
fn accumulate(calls: &mut [CallAccumulator], groups: Groups, mut columns: &[ArrayRef], kind: CallColumns) -> Result {
    for call in calls {
        let own;
        let outcome = match kind {
            CallColumns::Arguments => {
                (own, columns) = columns.split_at(call.argument_columns);
                call.accumulator.update(groups, own)
            }
            CallColumns::Partials => {
                (own, columns) = columns.split_at(call.partial_columns);
                call.accumulator.merge(groups, own)
            }
        };
        outcome.map_err(|error| error.or_at(call.span))?;
    }
    Ok(())
}

fn partial_rows(keys: Vec<ArrayRef>, calls: Vec<CallAccumulator>, group_count: usize) -> Result<Rows> {
    let mut columns = keys;
    for mut call in calls {
        columns.extend(call.take_partials(group_count)?);
    }
    Ok(Rows::new(columns, group_count))
}

impl AggregateTable {
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn reserve(&mut self, groups: usize) {
        self.groups.reserve(groups);
    }

    /// The group of each of the rows that were added last.
    pub fn take_last_group_ids(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.last_group_ids)
    }

    /// About how much memory the table takes.
    pub fn bytes(&self) -> usize {
        let bytes_of_call = |call: &CallAccumulator| {
            BYTES_PER_PARTIAL_COLUMN * call.partial_columns * self.groups.len() + call.accumulator.extra_bytes()
        };
        let tail_bytes = self.resuming.as_ref().map_or(0, |resuming| resuming.tail_bytes);
        tail_bytes + self.groups.bytes() + self.calls.iter().map(bytes_of_call).sum::<usize>()
    }

    /// Makes the calls that keep every value keep them on disk. It must be called before any row is added.
    pub fn keep_values_on_disk(&mut self, spec: &AggregateSpec, memory: &MemoryPool) {
        for (position, call) in spec.aggregate.calls.iter().enumerate() {
            let AggregateFunction::Builtin(builtin) = call.function else { continue };
            let types = &spec.calls[position].argument_types;
            if *builtin.definition == MODE {
                self.calls[position].accumulator = Box::new(LargeModes::new(&types[0], memory));
            } else if let Some(on_disk) = LargeGroups::new(builtin, types, memory) {
                self.calls[position].accumulator = Box::new(on_disk);
            }
        }
    }

    /// Takes back the partial results of a final table that was spilled, before any other row is added. They have
    /// resumed from the state, so their groups are not looked up again.
    pub fn add_spilled_groups(&mut self, partials: &Rows) -> Result {
        let resuming = self.resuming.take();
        self.add_partials(partials)?;
        self.resuming = resuming.map(|resuming| Resuming { resumed_groups: self.groups.len(), ..resuming });
        Ok(())
    }

    pub fn add_rows(&mut self, rows: &Rows) -> Result {
        self.add(rows, CallColumns::Arguments)
    }

    pub fn add_partials(&mut self, partials: &Rows) -> Result {
        self.add(partials, CallColumns::Partials)
    }

    fn add(&mut self, rows: &Rows, kind: CallColumns) -> Result {
        let (keys, columns) = rows.columns.split_at(self.key_count);
        self.groups.assign(keys, rows.len, &mut self.last_group_ids);
        self.resume_new_groups(keys)?;
        accumulate(&mut self.calls, Groups { ids: &self.last_group_ids, count: self.groups.len() }, columns, kind)
    }

    /// Starts the groups that these keys have just made from what the state holds for them.
    fn resume_new_groups(&mut self, keys: &[ArrayRef]) -> Result {
        let Some(resuming) = &mut self.resuming else { return Ok(()) };
        let (first_new, count) = (resuming.resumed_groups, self.groups.len());
        if first_new == count || !resuming.stored.is_read() {
            return Ok(());
        }
        resuming.resumed_groups = count;
        // Ids count up as keys are first seen, so this finds the first row of each new group.
        let mut first_rows = Vec::with_capacity(count - first_new);
        for (row, &id) in (0u32..).zip(&self.last_group_ids) {
            if id as usize == first_new + first_rows.len() {
                first_rows.push(row);
            }
        }
        let first_rows = UInt32Array::from(first_rows);
        let new_keys = Rows::new(keys.iter().map(|key| select::take(key, &first_rows)).collect(), count - first_new);
        let found = resuming.stored.look_up(&new_keys)?;
        let tails = resuming.stored.tails(&found.rows);
        resuming.tail_bytes += footprint::used_bytes_of_rows(&tails);
        resuming.tails.push(tails);
        let stored_rows = select::filter_rows(&found.rows, &found.is_found);
        let ids: Vec<u32> = found.is_found.set_indices().map(|position| (first_new + position) as u32).collect();
        for (call, stored_call) in self.calls.iter_mut().zip(&resuming.stored.calls) {
            if let Some(partials) = stored_call.partials_to_resume(&stored_rows) {
                call.merge(Groups { ids: &ids, count }, &partials)?;
            }
        }
        Ok(())
    }

    /// The keys and the partial results.
    pub fn into_partial(self) -> Result<Rows> {
        let count = self.groups.len();
        partial_rows(self.groups.into_keys(), self.calls, count)
    }

    /// The keys, the results, and then the partial results that a state keeps in hidden fields.
    pub fn into_results(mut self) -> Result<Rows> {
        // With no keys there is a group even if no row has come.
        self.resume_new_groups(&[])?;
        let count = self.groups.len();
        let mut columns = self.groups.into_keys();
        if let Some(resuming) = self.resuming {
            return resuming.into_results(Rows::new(columns, count), self.calls);
        }
        for mut call in self.calls {
            columns.push(call.finish(count)?);
        }
        Ok(Rows::new(columns, count))
    }
}

impl Resuming {
    /// As [`AggregateTable::into_results`].
    fn into_results(self, keys: Rows, calls: Vec<CallAccumulator>) -> Result<Rows> {
        let count = keys.len;
        let ids: Vec<u32> = (0..count as u32).collect();
        let mut tails = select::concat_rows(&self.tails);
        if self.stored.has_value_log() && (tails.len < count || count == 0) {
            tails = self.stored.tails(&self.stored.look_up(&keys)?.rows);
        }
        let mut tails = tails.columns.into_iter();
        let (mut results, mut hidden) = (Vec::new(), Vec::new());
        for ((mut call, stored_call), spare) in calls.into_iter().zip(&self.stored.calls).zip(self.spares) {
            if let StoredCall::Logged(_, log) = stored_call {
                let stored_tails = tails.next().expect("each log has its tails");
                let appended = log.append(&keys, &stored_tails, &call.take_partials(count)?[0])?;
                results.push(appended.results);
                hidden.push(appended.tails);
                continue;
            }
            if let Some(spare) = spare {
                let partials = call.take_partials(count)?;
                call.accumulator = spare;
                call.merge(Groups { ids: &ids, count }, &partials)?;
                hidden.extend(partials);
            }
            results.push(call.finish(count)?);
        }
        Ok(Rows::new([keys.columns, results, hidden].concat(), count))
    }
}
