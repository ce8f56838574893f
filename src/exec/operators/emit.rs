//! Runs a program's own `aggregator`: a row at a time, in order, giving out rows as it goes.
//!
//! When its groups outgrow the memory, their states and all later rows are spilled, and it goes on a part at a time.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::Site;
use super::aggregate::answering_partitions;
use super::local::unpack;
use crate::compute::aggregates::sampled_bytes;
use crate::compute::groups::GroupTable;
use crate::compute::select;
use crate::data::{Rows, Type, Value};
use crate::eval::{Evaluator, Place};
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, Waiting};
use crate::plan::{Unpack, aggregate, positions};
use crate::spill::{self, Lease, Memory, SpillBuffer};

pub struct Emit<'a> {
    plan: &'a aggregate::Emit,
    key_types: Vec<Type>,
    /// The columns of the keys, and then those of the arguments.
    input: Vec<usize>,
    output: Vec<usize>,
    init: Evaluator,
    begin: Option<Evaluator>,
    aggregate: Evaluator,
    emit: Option<Evaluator>,
    complete: Option<Evaluator>,
    partitions: Mutex<BTreeMap<u32, Partition>>,
    morsel_rows: usize,
}

enum Partition {
    InMemory(Box<States>, Lease),
    /// The keys and states of the groups so far, and the rows that came after.
    Spilled([SpillBuffer; 2]),
}

struct States {
    table: GroupTable,
    /// One for each group that has begun.
    values: Vec<Value>,
}

/// The elements that go out, each with the row that holds its keys.
#[derive(Default)]
struct Emitted {
    elements: Vec<Value>,
    owners: Vec<u32>,
}

impl Emitted {
    fn add(&mut self, clause: &Option<Evaluator>, inputs: &[Value], owner: usize, place: Place) -> Result {
        if let Some(clause) = clause {
            self.elements.extend_from_slice(clause.value(inputs, place)?.parts());
            self.owners.resize(self.elements.len(), owner as u32);
        }
        Ok(())
    }
}

impl<'a> Emit<'a> {
    pub fn new(site: Site, emit: &'a aggregate::Emit) -> Emit<'a> {
        let aggregator = &emit.aggregator;
        Emit {
            plan: emit,
            key_types: site.plan.fields.types(&emit.keys),
            input: positions(site.input, &site.node.op.reads(0)),
            output: positions(&site.node.op.defines(), &site.node.fields),
            init: Evaluator::of_clause(&aggregator.init),
            begin: aggregator.begin.as_ref().map(Evaluator::of_clause),
            aggregate: Evaluator::of_clause(&aggregator.aggregate),
            emit: aggregator.emit.as_ref().map(Evaluator::of_clause),
            complete: aggregator.complete.as_ref().map(Evaluator::of_clause),
            partitions: Mutex::default(),
            morsel_rows: site.settings.morsel_rows,
        }
    }

    fn no_states(&self) -> States {
        States { table: GroupTable::new(&self.key_types), values: Vec::new() }
    }

    fn begin(&self, states: &mut States, emitted: &mut Emitted, owner: usize, place: Place) -> Result {
        states.values.push(self.init.value(&[], place)?);
        emitted.add(&self.begin, &states.values[states.values.len() - 1..], owner, place)
    }

    fn fold(&self, states: &mut States, rows: &Rows, place: Place, out: &Output) -> Result {
        let (keys, arguments) = rows.columns.split_at(self.key_types.len());
        let (mut groups, mut emitted) = (Vec::new(), Emitted::default());
        states.table.assign(keys, rows.len, &mut groups);
        let mut inputs = vec![Value::Null; 1 + arguments.len()];
        for (row, group) in groups.into_iter().map(|group| group as usize).enumerate() {
            if group == states.values.len() {
                self.begin(states, &mut emitted, row, place)?;
            }
            std::mem::swap(&mut inputs[0], &mut states.values[group]);
            inputs[1..].iter_mut().zip(arguments).for_each(|(input, argument)| *input = Value::at(argument, row));
            inputs[0] = self.aggregate.value(&inputs, place)?;
            emitted.add(&self.emit, &inputs, row, place)?;
            std::mem::swap(&mut inputs[0], &mut states.values[group]);
            self.send(&mut emitted, self.morsel_rows, keys, place, out)?;
        }
        self.send(&mut emitted, 1, keys, place, out)
    }

    fn nothing_yet(&self, memory: &Memory) -> Partition {
        Partition::InMemory(Box::new(self.no_states()), memory.lease())
    }

    fn add(&self, partition: &mut Partition, rows: &Rows, place: Place, out: &Output) -> Result {
        match partition {
            Partition::Spilled([_, later]) => later.push(out.memory().keep(rows)?),
            Partition::InMemory(states, lease) => {
                self.fold(states, rows, place, out)?;
                if !self.key_types.is_empty()
                    && !lease.resize(states.table.bytes() + sampled_bytes(&states.values, Value::bytes))
                {
                    *partition = Partition::Spilled([self.spill(states, out.memory())?, SpillBuffer::default()]);
                }
            }
        }
        Ok(())
    }

    fn spill(&self, states: &States, memory: &Memory) -> Result<SpillBuffer> {
        let keys = Rows::new(states.table.keys(), states.values.len());
        let write = |(mut rows, values): (Rows, &[Value])| {
            rows.columns.push(Value::array(values, self.init.ty()));
            Ok(memory.write(&rows)?)
        };
        keys.chunks(self.morsel_rows).zip(states.values.chunks(self.morsel_rows)).map(write).collect()
    }

    /// The states after all of a partition's rows, or of a part's.
    fn last_states(&self, partition: Partition, place: Place, out: &Output) -> Result<States> {
        let [begun, later] = match partition {
            Partition::InMemory(states, _) => return Ok(*states),
            Partition::Spilled(piles) => piles,
        };
        let mut states = self.no_states();
        for rows in begun.into_loaded() {
            let Rows { columns, len } = rows?;
            let (values, keys) = columns.split_last().expect("a state is spilled after its keys");
            states.table.assign(keys, len, &mut Vec::new());
            states.values.extend((0..len).map(|row| Value::at(values, row)));
        }
        later.into_loaded().try_for_each(|rows| self.fold(&mut states, &rows?, place, out))?;
        Ok(states)
    }

    fn complete(&self, mut states: States, place: Place, out: &Output) -> Result {
        let (keys, mut emitted) = (states.table.keys(), Emitted::default());
        if states.values.len() < states.table.len() {
            self.begin(&mut states, &mut emitted, 0, place)?;
        }
        for (group, state) in states.values.iter().enumerate() {
            emitted.add(&self.complete, std::slice::from_ref(state), group, place)?;
            self.send(&mut emitted, self.morsel_rows, &keys, place, out)?;
        }
        self.send(&mut emitted, 1, &keys, place, out)
    }

    /// Sends what has been emitted, if that is at least `fewest` rows.
    fn send(&self, emitted: &mut Emitted, fewest: usize, keys: &[ArrayRef], place: Place, out: &Output) -> Result {
        if emitted.elements.len() < fewest {
            return Ok(());
        }
        let emitted = std::mem::take(emitted);
        let (elements, owners) =
            (Value::array(&emitted.elements, &self.plan.aggregator.element), emitted.owners.into());
        let parts = unpack(&elements, matches!(self.plan.into, Unpack::Parts(_)), self.plan.into.fields().len());
        let columns = keys.iter().map(|key| select::take(key, &owners)).chain(parts);
        out.send(place.partition, Rows::new(columns.collect(), emitted.elements.len()).select(&self.output))
    }
}

impl Operator for Emit<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.wait_for_turn(Waiting::Morsel(Morsel { rows: morsel.rows.select(&self.input), ..morsel }))
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Morsel(Morsel { partition, rows }) = waiting else {
            unreachable!("an aggregator waits with morsels")
        };
        let mut own = self.partitions.lock().remove(&partition).unwrap_or_else(|| self.nothing_yet(out.memory()));
        self.add(&mut own, &rows, out.place(partition), out)?;
        self.partitions.lock().insert(partition, own);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut partitions = std::mem::take(&mut *self.partitions.lock());
        for partition in answering_partitions(&self.plan.keys, self.plan.scope, driver) {
            partitions.entry(partition).or_insert_with(|| self.nothing_yet(driver.memory()));
        }
        let mut tasks = Vec::new();
        for (partition, own) in partitions {
            let Partition::Spilled(piles) = own else {
                tasks.push((partition, own));
                continue;
            };
            let parts =
                spill::split_by_key(piles, 0..self.key_types.len(), |[a, b]| a.bytes + b.bytes, driver.memory())?;
            tasks.extend(parts.into_iter().map(|part| (partition, Partition::Spilled(part))));
        }
        driver.run(tasks.into_iter(), |(partition, own), out| {
            let place = out.place(partition);
            self.complete(self.last_states(own, place, out)?, place, out)
        })
    }
}
