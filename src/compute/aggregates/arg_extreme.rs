//! `arg_min` and `arg_max`: one value of the row in which another is lowest or highest.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};

use super::definition::{AggregateDef, AggregateProperties};
use super::{Accumulator, Groups, for_each_pair};
use crate::compute::functions::comparator;
use crate::compute::ranking::coarse_ordinals;
use crate::compute::{footprint, select};
use crate::data::{Field, Rows, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&ARG_MIN, &ARG_MAX];

pub static ARG_MIN: AggregateDef = AggregateDef {
    name: "arg_min",
    usage: &["arg_min(x, by)"],
    help: "The x of the row with the lowest `by`, and of several such rows the least x.",
    arity: 2..=2,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: best_row_fields,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(ArgExtreme::new(arguments, Ordering::Less)),
    properties: AggregateProperties::DEFAULT,
};

pub static ARG_MAX: AggregateDef = AggregateDef {
    name: "arg_max",
    usage: &["arg_max(x, by)"],
    help: "The x of the row with the highest `by`, and of several such rows the least x.",
    arity: 2..=2,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: best_row_fields,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(ArgExtreme::new(arguments, Ordering::Greater)),
    properties: AggregateProperties::DEFAULT,
};

fn best_row_fields(arguments: &[Type]) -> Vec<Field> {
    vec![Field::new("value", arguments[0].clone()), Field::new("by", arguments[1].clone())]
}

/// Candidates are cut down to one for each group when there are twice as many as groups, and this many more.
const SPARE_CANDIDATES: usize = 64;
const NO_ROW: u32 = u32::MAX;

/// The arguments of each group's best row are its partial result. Both are null until it has a row.
struct ArgExtreme {
    types: Vec<Type>,
    /// How a key compares with one that it beats.
    better: Ordering,
    /// For each group, the least lead so far, in the sense of `compute/ranking.rs`.
    leads: Vec<i64>,
    /// The arguments of the rows that may be the best of their groups, and the group of each.
    candidates: Vec<Rows>,
    candidate_groups: Vec<u32>,
    candidate_bytes: usize,
    /// Each group's best row of the arrays that are being searched. All are [`NO_ROW`] between calls.
    best_rows: Vec<u32>,
}

impl ArgExtreme {
    fn new(arguments: &[Type], better: Ordering) -> ArgExtreme {
        ArgExtreme {
            types: arguments.to_vec(),
            better,
            leads: Vec::new(),
            candidates: Vec::new(),
            candidate_groups: Vec::new(),
            candidate_bytes: 0,
            best_rows: Vec::new(),
        }
    }

    /// The rows that have the least lead of their group.
    fn leading_rows(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Vec<u32> {
        let flip = if self.better == Ordering::Less { 0 } else { -1 };
        let (ordinals, mut rows) = (coarse_ordinals(&arguments[1]), Vec::new());
        self.leads.resize(groups.count, i64::MAX);
        for_each_pair(arguments, |row| {
            let least = &mut self.leads[groups.ids[row] as usize];
            if ordinals[row] ^ flip <= *least {
                *least = ordinals[row] ^ flip;
                rows.push(row as u32);
            }
        });
        rows.retain(|&row| ordinals[row as usize] ^ flip == self.leads[groups.ids[row as usize] as usize]);
        rows
    }

    /// Of these rows, makes a candidate of each group's best.
    fn add_best(&mut self, rows: impl Iterator<Item = u32>, groups: Groups, arguments: &[ArrayRef]) {
        let [by_value, by_key] = [&arguments[0], &arguments[1]].map(|array| comparator(array, array));
        let beats = |row: usize, other: usize| match by_key(row, other) {
            Ordering::Equal => by_value(row, other).is_lt(),
            ordering => ordering == self.better,
        };
        self.best_rows.resize(groups.count, NO_ROW);
        let mut seen_groups = Vec::new();
        for row in rows {
            let group = groups.ids[row as usize];
            let best = &mut self.best_rows[group as usize];
            if *best == NO_ROW {
                seen_groups.push(group);
                *best = row;
            } else if beats(row as usize, *best as usize) {
                *best = row;
            }
        }
        if seen_groups.is_empty() {
            return;
        }
        let best = seen_groups.iter().map(|&group| std::mem::replace(&mut self.best_rows[group as usize], NO_ROW));
        let all = Rows::new(arguments.to_vec(), groups.ids.len());
        let best = footprint::compact_rows(&select::take_rows(&all, &UInt32Array::from_iter_values(best)));
        self.candidate_bytes += footprint::bytes_of_rows(&best);
        self.candidates.push(best);
        self.candidate_groups.extend(seen_groups);
    }

    /// Leaves at most one candidate for each group, all in one piece.
    fn prune(&mut self, group_count: usize) {
        if self.candidates.len() > 1 {
            let rows = select::concat_rows(&std::mem::take(&mut self.candidates));
            let ids = std::mem::take(&mut self.candidate_groups);
            self.candidate_bytes = 0;
            self.add_best(0..rows.len as u32, Groups { ids: &ids, count: group_count }, &rows.columns);
        }
    }

    /// The first `count` arguments of each group's best row.
    fn best_arguments(&mut self, group_count: usize, count: usize) -> Vec<ArrayRef> {
        self.prune(group_count);
        let groups = UInt32Array::from(std::mem::take(&mut self.candidate_groups));
        let best = self.candidates.pop();
        let argument = |position: usize| match &best {
            Some(best) => select::scatter(&best.columns[position], &groups, group_count),
            None => new_null_array(&self.types[position].to_arrow(), group_count),
        };
        (0..count).map(argument).collect()
    }
}

impl Accumulator for ArgExtreme {
    fn extra_bytes(&self) -> usize {
        self.candidate_bytes
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let rows = self.leading_rows(groups, arguments);
        self.add_best(rows.into_iter(), groups, arguments);
        if self.candidate_groups.len() > 2 * groups.count + SPARE_CANDIDATES {
            self.prune(groups.count);
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.update(groups, partial)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(self.best_arguments(group_count, 2))
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(self.best_arguments(group_count, 1).remove(0))
    }
}
