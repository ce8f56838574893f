//! Runs a program's own `aggregator`: a row at a time, in order, emitting rows as it goes.
//!
//! When a partition's groups outgrow the memory, their states and all later rows are spilled. At the end of the batch
//! those are split by key, and the aggregator goes on a part at a time.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, UInt32Array};
use parking_lot::Mutex;

use super::BuildContext;
use super::aggregate::partitions_with_default_row;
use super::local::unpack;
use crate::compute::aggregates::sampled_bytes;
use crate::compute::groups::GroupTable;
use crate::compute::select;
use crate::data::{Rows, Type, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, OrderedItem, Result};
use crate::plan::{Unpack, aggregate, positions};
use crate::spill::{self, MemoryPool, Reservation, SpillBuffer};

pub struct Emit<'a> {
    plan: &'a aggregate::Emit,
    key_types: Vec<Type>,
    /// The columns of the keys, and then those of the arguments.
    input: Vec<usize>,
    output: Vec<usize>,
    clauses: AggregatorClauses,
    partitions: Mutex<BTreeMap<u32, PartitionState>>,
    morsel_rows: usize,
}

/// `init` and `aggregate` give a group's state. Each of the others gives a list of elements to emit.
struct AggregatorClauses {
    init: Evaluator,
    begin: Option<Evaluator>,
    aggregate: Evaluator,
    emit: Option<Evaluator>,
    complete: Option<Evaluator>,
}

enum PartitionState {
    InMemory(Box<GroupStates>, Reservation),
    Spilled {
        /// The keys and the state of each group at the time of the spill.
        groups: SpillBuffer,
        later_rows: SpillBuffer,
    },
}

struct GroupStates {
    table: GroupTable,
    /// One for each group that has begun.
    values: Vec<Value>,
}

/// Elements that have been emitted and are not yet sent.
#[derive(Default)]
struct Emitted {
    elements: Vec<Value>,
    /// For each element, the row that has its keys.
    key_rows: Vec<u32>,
}

impl Emitted {
    /// Adds the elements that a clause gives, if the aggregator has that clause.
    fn add(
        &mut self,
        clause: &Option<Evaluator>,
        inputs: &[Value],
        key_row: usize,
        eval_context: EvalContext,
    ) -> Result {
        if let Some(clause) = clause {
            self.elements.extend_from_slice(clause.value(inputs, eval_context)?.parts());
            self.key_rows.resize(self.elements.len(), key_row as u32);
        }
        Ok(())
    }
}

impl<'a> Emit<'a> {
    pub fn new(context: BuildContext, plan: &'a aggregate::Emit) -> Emit<'a> {
        let aggregator = &plan.aggregator;
        Emit {
            plan,
            key_types: context.plan.fields.types(&plan.keys),
            input: positions(context.input, &context.node.op.reads(0)),
            output: positions(&context.node.op.defines(), &context.node.fields),
            clauses: AggregatorClauses {
                init: Evaluator::of_clause(&aggregator.init),
                begin: aggregator.begin.as_ref().map(Evaluator::of_clause),
                aggregate: Evaluator::of_clause(&aggregator.aggregate),
                emit: aggregator.emit.as_ref().map(Evaluator::of_clause),
                complete: aggregator.complete.as_ref().map(Evaluator::of_clause),
            },
            partitions: Mutex::default(),
            morsel_rows: context.settings.morsel_rows,
        }
    }

    fn new_states(&self) -> GroupStates {
        GroupStates { table: GroupTable::new(&self.key_types), values: Vec::new() }
    }

    fn new_partition(&self, memory: &MemoryPool) -> PartitionState {
        PartitionState::InMemory(Box::new(self.new_states()), memory.new_reservation())
    }

    fn begin_group(
        &self,
        states: &mut GroupStates,
        emitted: &mut Emitted,
        key_row: usize,
        eval_context: EvalContext,
    ) -> Result {
        let state = self.clauses.init.value(&[], eval_context)?;
        emitted.add(&self.clauses.begin, std::slice::from_ref(&state), key_row, eval_context)?;
        states.values.push(state);
        Ok(())
    }

    /// Runs the aggregator on each row, and sends what it emits.
    fn fold(&self, states: &mut GroupStates, rows: &Rows, eval_context: EvalContext, out: &Output) -> Result {
        let (keys, arguments) = rows.columns.split_at(self.key_types.len());
        let mut groups = Vec::new();
        states.table.assign(keys, rows.len, &mut groups);
        let mut emitted = Emitted::default();
        // A clause takes the group's state, and then the row's arguments. The state is swapped in, to save a copy.
        let mut inputs = vec![Value::Null; 1 + arguments.len()];
        for (row, &group) in groups.iter().enumerate() {
            let group = group as usize;
            if group == states.values.len() {
                self.begin_group(states, &mut emitted, row, eval_context)?;
            }
            std::mem::swap(&mut inputs[0], &mut states.values[group]);
            for (input, argument) in inputs[1..].iter_mut().zip(arguments) {
                *input = Value::at(argument, row);
            }
            inputs[0] = self.clauses.aggregate.value(&inputs, eval_context)?;
            emitted.add(&self.clauses.emit, &inputs, row, eval_context)?;
            std::mem::swap(&mut inputs[0], &mut states.values[group]);
            if emitted.elements.len() >= self.morsel_rows {
                self.send(std::mem::take(&mut emitted), keys, eval_context, out)?;
            }
        }
        self.send(emitted, keys, eval_context, out)
    }

    fn add(&self, partition: &mut PartitionState, rows: &Rows, eval_context: EvalContext, out: &Output) -> Result {
        match partition {
            PartitionState::Spilled { later_rows, .. } => later_rows.push(out.memory().hold(rows)?),
            PartitionState::InMemory(states, reservation) => {
                self.fold(states, rows, eval_context, out)?;
                // With no keys there is one group, which could not be split.
                let can_spill = !self.key_types.is_empty();
                if can_spill
                    && !reservation.try_resize(states.table.bytes() + sampled_bytes(&states.values, Value::bytes))
                {
                    let groups = self.spill(std::mem::replace(&mut **states, self.new_states()), out.memory())?;
                    *partition = PartitionState::Spilled { groups, later_rows: SpillBuffer::default() };
                }
            }
        }
        Ok(())
    }

    fn spill(&self, states: GroupStates, memory: &MemoryPool) -> Result<SpillBuffer> {
        let keys = Rows::new(states.table.into_keys(), states.values.len());
        let mut groups = SpillBuffer::default();
        for (mut rows, values) in keys.chunks(self.morsel_rows).zip(states.values.chunks(self.morsel_rows)) {
            rows.columns.push(Value::array(values, self.clauses.init.ty()));
            groups.push(memory.spill(&rows)?);
        }
        Ok(groups)
    }

    /// The states after all the rows of a partition, or of a part of one. Rows that were spilled are folded now.
    fn final_states(&self, partition: PartitionState, eval_context: EvalContext, out: &Output) -> Result<GroupStates> {
        let (groups, later_rows) = match partition {
            PartitionState::InMemory(states, _) => return Ok(*states),
            PartitionState::Spilled { groups, later_rows } => (groups, later_rows),
        };
        let mut states = self.new_states();
        for rows in groups.into_loaded() {
            let Rows { columns, len } = rows?;
            let (values, keys) = columns.split_last().expect("a state is spilled after its keys");
            states.table.assign(keys, len, &mut Vec::new());
            states.values.extend((0..len).map(|row| Value::at(values, row)));
        }
        for rows in later_rows.into_loaded() {
            self.fold(&mut states, &rows?, eval_context, out)?;
        }
        Ok(states)
    }

    fn complete_groups(&self, mut states: GroupStates, eval_context: EvalContext, out: &Output) -> Result {
        let mut emitted = Emitted::default();
        // With no keys there is a group even if no row has come.
        if states.values.len() < states.table.len() {
            self.begin_group(&mut states, &mut emitted, 0, eval_context)?;
        }
        let keys = states.table.into_keys();
        for (group, state) in states.values.iter().enumerate() {
            emitted.add(&self.clauses.complete, std::slice::from_ref(state), group, eval_context)?;
            if emitted.elements.len() >= self.morsel_rows {
                self.send(std::mem::take(&mut emitted), &keys, eval_context, out)?;
            }
        }
        self.send(emitted, &keys, eval_context, out)
    }

    fn send(&self, emitted: Emitted, keys: &[ArrayRef], eval_context: EvalContext, out: &Output) -> Result {
        if emitted.elements.is_empty() {
            return Ok(());
        }
        let elements = Value::array(&emitted.elements, &self.plan.aggregator.element);
        let key_rows = UInt32Array::from(emitted.key_rows);
        let mut columns: Vec<ArrayRef> = keys.iter().map(|key| select::take(key, &key_rows)).collect();
        columns.extend(unpack(&elements, matches!(self.plan.into, Unpack::Parts(_)), self.plan.into.fields().len()));
        out.send(eval_context.partition, Rows::new(columns, emitted.elements.len()).select(&self.output))
    }
}

impl Operator for Emit<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.enqueue(OrderedItem::Morsel(Morsel { rows: morsel.rows.select(&self.input), ..morsel }))
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let Morsel { partition, rows } = item.into_morsel();
        // The state is taken out of the map, since no lock may be held while rows are sent.
        let mut state = self.partitions.lock().remove(&partition).unwrap_or_else(|| self.new_partition(out.memory()));
        self.add(&mut state, &rows, out.eval_context(partition), out)?;
        self.partitions.lock().insert(partition, state);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let memory = driver.memory();
        let mut partitions = std::mem::take(&mut *self.partitions.lock());
        for partition in partitions_with_default_row(&self.plan.keys, self.plan.scope, driver) {
            partitions.entry(partition).or_insert_with(|| self.new_partition(memory));
        }
        let mut tasks = Vec::new();
        for (partition, state) in partitions {
            let PartitionState::Spilled { groups, later_rows } = state else {
                tasks.push((partition, state));
                continue;
            };
            let key_columns = 0..self.key_types.len();
            let parts = spill::split_by_key([groups, later_rows], key_columns, |[a, b]| a.bytes + b.bytes, memory)?;
            for [groups, later_rows] in parts {
                tasks.push((partition, PartitionState::Spilled { groups, later_rows }));
            }
        }
        driver.run(tasks.into_iter(), |(partition, state), out| {
            let eval_context = out.eval_context(partition);
            self.complete_groups(self.final_states(state, eval_context, out)?, eval_context, out)
        })
    }
}
