//! The built-in reducers, which must be given their rows in order: `first`, `last` and `collect`.

use arrow::array::{ArrayRef, AsArray, UInt32Array};

use super::definition::{AggregateDef, AggregateProperties, Sliding, list_of_values, same_as_result};
use super::{Accumulator, Groups, elements_by_group};
use crate::compute::{footprint, select};
use crate::data::{MAX_LIST_LENGTH, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&FIRST, &LAST, &COLLECT];

static FIRST: AggregateDef = AggregateDef {
    name: "first",
    usage: &["first(x)"],
    help: "The value in the first row, even if it is null.",
    arity: 1..=1,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: true,
    partial_fields: list_of_values,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(FirstOrLast::first(&arguments[0])),
    properties: AggregateProperties { sliding: Sliding::First, ..AggregateProperties::DEFAULT },
};

static LAST: AggregateDef = AggregateDef {
    name: "last",
    usage: &["last(x)"],
    help: "The value in the last row, even if it is null.",
    arity: 1..=1,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: true,
    partial_fields: list_of_values,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(FirstOrLast::last(&arguments[0])),
    properties: AggregateProperties { sliding: Sliding::Last, ..AggregateProperties::DEFAULT },
};

static COLLECT: AggregateDef = AggregateDef {
    name: "collect",
    usage: &["collect(x)"],
    help: "A list of the values in order, with their nulls.",
    arity: 1..=1,
    signature: |call| Ok(Type::list(call.ty(0))),
    depends_on_order: true,
    partial_fields: list_of_values,
    partial_from_result: Some(same_as_result),
    accumulator: |arguments, _| Box::new(Collect::new(arguments[0].clone())),
    properties: AggregateProperties { sliding: Sliding::Repeats, ..AggregateProperties::DEFAULT },
};

/// Values of any type in their order, with the group of each.
struct Collect {
    ty: Type,
    values: Vec<ArrayRef>,
    value_bytes: usize,
    groups: Vec<u32>,
}

impl Collect {
    fn new(ty: Type) -> Collect {
        Collect { ty, values: Vec::new(), value_bytes: 0, groups: Vec::new() }
    }

    fn push(&mut self, groups: &[u32], values: &ArrayRef) {
        self.values.push(footprint::compact(values));
        self.value_bytes += footprint::used_bytes(values);
        self.groups.extend_from_slice(groups);
    }

    fn take(&mut self) -> (ArrayRef, Vec<u32>) {
        self.value_bytes = 0;
        (select::concat(&std::mem::take(&mut self.values), &self.ty), std::mem::take(&mut self.groups))
    }
}

impl Accumulator for Collect {
    fn extra_bytes(&self) -> usize {
        self.value_bytes + size_of::<u32>() * self.groups.capacity()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.push(groups.ids, &arguments[0]);
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (values, ids) = elements_by_group(groups, &partial[0]);
        self.update(Groups { ids: &ids, ..groups }, &[values])
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.finish(group_count)?])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let (values, groups) = self.take();
        let lists = select::lists_by_group(&values, &groups, group_count, &self.ty);
        let too_long = lists.as_list::<i64>().offsets().lengths().find(|&length| length > MAX_LIST_LENGTH);
        match too_long {
            Some(length) => {
                Err(Diagnostic::new(format!("a list of {length} elements is over the limit of 100 million")))
            }
            None => Ok(lists),
        }
    }
}

/// `first` or `last`. It keeps each morsel's winners as candidates, and drops the beaten ones once there are twice as
/// many candidates as groups.
struct FirstOrLast {
    is_last: bool,
    candidates: Collect,
    /// For each group, the position of its winning candidate.
    winners: Vec<Option<u32>>,
}

impl FirstOrLast {
    fn first(ty: &Type) -> FirstOrLast {
        FirstOrLast { is_last: false, candidates: Collect::new(ty.clone()), winners: Vec::new() }
    }

    fn last(ty: &Type) -> FirstOrLast {
        FirstOrLast { is_last: true, ..FirstOrLast::first(ty) }
    }

    fn drop_losers(&mut self) {
        let (values, groups) = self.candidates.take();
        let kept: Vec<u32> = self.winners.iter().flatten().copied().collect();
        let groups: Vec<u32> = kept.iter().map(|&position| groups[position as usize]).collect();
        self.candidates.push(&groups, &select::take(&values, &kept.into()));
        for (winner, position) in self.winners.iter_mut().flatten().zip(0..) {
            *winner = position;
        }
    }
}

impl Accumulator for FirstOrLast {
    fn extra_bytes(&self) -> usize {
        self.candidates.extra_bytes()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        const MIN_CANDIDATES_TO_DROP: usize = 1024;
        self.winners.resize(groups.count, None);
        let known = self.candidates.groups.len() as u32;
        let (mut rows, mut ids) = (Vec::new(), Vec::new());
        for (row, &group) in (0u32..).zip(groups.ids) {
            match self.winners[group as usize] {
                Some(_) if !self.is_last => {}
                // The winner so far is from this morsel, so the later row takes its position.
                Some(winner) if winner >= known => rows[(winner - known) as usize] = row,
                _ => {
                    self.winners[group as usize] = Some(known + rows.len() as u32);
                    rows.push(row);
                    ids.push(group);
                }
            }
        }
        if !rows.is_empty() {
            self.candidates.push(&ids, &select::take(&arguments[0], &rows.into()));
        }
        if self.candidates.groups.len() > MIN_CANDIDATES_TO_DROP.max(2 * groups.count) {
            self.drop_losers();
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (values, ids) = elements_by_group(groups, &partial[0]);
        self.update(Groups { ids: &ids, ..groups }, &[values])
    }

    /// A list of one value, or of none for a group that has had no row.
    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        self.drop_losers();
        self.candidates.partial(group_count)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        self.winners.resize(group_count, None);
        Ok(select::take(&self.candidates.take().0, &UInt32Array::from(std::mem::take(&mut self.winners))))
    }
}
