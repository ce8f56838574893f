//! Which rows of one slice are wanted, as of the moment that its decoding starts.
//!
//! Statistics rule out the slice or some of its pages, which leaves ranges of rows. Within those, a decoder may drop
//! rows by a [`ColumnPredicate`]: all that is asked of a single column, such as `day = 3 or day > 9`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;

use super::Part;
use super::predicate::{ScanPredicate, fields_of};
use super::prune::{ValueRange, may_hold};
use super::scan::ColumnMapping;
use crate::compute::functions::{Argument, Comparison, Failures, Function, Kernel};
use crate::compute::key_filter::KeyFilter;
use crate::data::{Column, Type};
use crate::eval::{EvalContext, Evaluator};
use crate::plan::endpoint::Condition;

/// A longer list is left to the plan's filter, which looks values up in a set.
const MAX_COMPARISONS_PER_ROW: usize = 8;

pub struct SliceFilter {
    predicate: Arc<ScanPredicate>,
    bound: Option<Condition>,
    /// By position in the source.
    keys: Vec<(usize, Arc<KeyFilter>)>,
    /// The rows of the part that may be wanted, in ascending ranges.
    pub ranges: Vec<Range<usize>>,
}

impl SliceFilter {
    /// `first_number` is the number of the first of these rows in the whole source.
    pub(super) fn new(
        predicate: Arc<ScanPredicate>,
        part: &dyn Part,
        rows: Range<usize>,
        first_number: u64,
    ) -> SliceFilter {
        let pushdown = &predicate.pushdown;
        let ranges = match pushdown.chosen_rows.get() {
            None => vec![rows],
            Some(chosen) => {
                let later = &chosen[chosen.partition_point(|&number| number < first_number)..];
                let offsets = later.iter().map(|number| number - first_number);
                let own = offsets.take_while(|&offset| offset < rows.len() as u64);
                own.map(|offset| rows.start + offset as usize).map(|row| row..row + 1).collect()
            }
        };
        let keys = pushdown.joined.iter().filter_map(|(field, keys)| Some((*field, keys.read().clone()?))).collect();
        let bound = pushdown.bound.as_ref().and_then(|bound| bound.condition());
        let mut filter = SliceFilter { predicate, bound, keys, ranges };
        filter.ranges = filter.narrowed_by_statistics(part);
        filter
    }

    fn narrowed_by_statistics(&self, part: &dyn Part) -> Vec<Range<usize>> {
        let key_ranges: Vec<Condition> = self.keys.iter().map(|(field, keys)| within_range(*field, keys)).collect();
        let conditions = || self.predicate.conditions.iter().chain(&self.bound).chain(&key_ranges);
        let fields = fields_of(conditions());
        let mut values = self.predicate.ranges(&fields, part);
        if !conditions().all(|condition| may_hold(condition, &values)) {
            return Vec::new();
        }
        let mut ranges = self.ranges.clone();
        // Each column has its own pages. One page at a time stands in for its column, beside the whole of the others.
        for field in fields {
            let column = &self.predicate.columns[&field];
            let Some(pages) = column.in_file.and_then(|in_file| part.page_statistics(in_file)) else { continue };
            let whole = values.remove(&field);
            let mut passing = Vec::new();
            for (rows, statistics) in pages {
                values.insert(field, ValueRange::from_statistics(column, &statistics, rows.len()));
                if conditions().all(|condition| may_hold(condition, &values)) {
                    passing.push(rows);
                }
            }
            values.extend(whole.map(|whole| (field, whole)));
            ranges = intersection(&ranges, &passing);
        }
        ranges
    }

    /// What is asked of the column at this position in the file, if anything is.
    pub fn column(&self, in_file: usize) -> Option<ColumnPredicate> {
        let predicate = &self.predicate;
        let (&field, mapping) = predicate.columns.iter().find(|(_, mapping)| mapping.in_file == Some(in_file))?;
        let conditions = predicate.conditions.iter().chain(&self.bound);
        let column = ColumnPredicate {
            mapping: mapping.clone(),
            conditions: conditions.filter(|condition| sole_field(condition) == Some(field)).cloned().collect(),
            tests: on_field(&predicate.tests, field),
            keys: on_field(&self.keys, field),
        };
        let is_empty = column.conditions.is_empty() && column.tests.is_empty() && column.keys.is_empty();
        if is_empty { None } else { Some(column) }
    }
}

fn on_field<T: Clone>(all: &[(usize, T)], field: usize) -> Vec<T> {
    all.iter().filter(|(own, _)| *own == field).map(|(_, item)| item.clone()).collect()
}

fn within_range(field: usize, keys: &KeyFilter) -> Condition {
    let Some([least, greatest]) = keys.range.clone() else { return Condition::Any(Vec::new()) };
    Condition::All(vec![
        Condition::Compare(field, Comparison::GreaterOrEqual, least),
        Condition::Compare(field, Comparison::LessOrEqual, greatest),
    ])
}

/// The rows that are in both lists of ascending ranges.
fn intersection(mut left: &[Range<usize>], mut right: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut both: Vec<Range<usize>> = Vec::new();
    while let (Some(a), Some(b)) = (left.first(), right.first()) {
        let common = a.start.max(b.start)..a.end.min(b.end);
        match both.last_mut() {
            _ if common.is_empty() => {}
            Some(last) if last.end == common.start => last.end = common.end,
            _ => both.push(common),
        }
        if a.end <= b.end { left = &left[1..] } else { right = &right[1..] }
    }
    both
}

/// No row whose value is null is wanted, so such a row may get either answer.
pub struct ColumnPredicate {
    mapping: ColumnMapping,
    conditions: Vec<Condition>,
    tests: Vec<Arc<Evaluator>>,
    keys: Vec<Arc<KeyFilter>>,
}

impl ColumnPredicate {
    pub fn has_join_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Whether it costs too much for each row, and pays only on a dictionary.
    pub fn has_long_list(&self) -> bool {
        self.conditions.iter().map(comparison_count).sum::<usize>() > MAX_COMPARISONS_PER_ROW
    }

    /// 1 for each stored value that may pass, and 0 for the others. `None` if a value does not convert, which is left
    /// for the value's row to report.
    pub fn evaluate(&self, values: &ArrayRef) -> Option<Vec<u8>> {
        let values = self.mapping.convert(values).ok()?;
        let results = self.conditions.iter().map(|condition| holds(condition, &values, &self.mapping.field.ty));
        let mut passed = results.reduce(|all, next| &all & &next);
        for test in &self.tests {
            let inputs = std::slice::from_ref(&values);
            passed = Some(test.mask(inputs, values.len(), EvalContext::default(), passed.as_ref()).ok()?);
        }
        let mut masks = self.keys.iter().filter_map(|keys| keys.may_contain(&values));
        let mut mask = passed.as_ref().map(bytes_of_bits).or_else(|| masks.next())?;
        for found in masks {
            mask.iter_mut().zip(found).for_each(|(mask, found)| *mask &= found);
        }
        Some(mask)
    }
}

/// Few are set where this is called for each row.
fn bytes_of_bits(bits: &BooleanBuffer) -> Vec<u8> {
    let mut bytes = vec![0; bits.len()];
    bits.set_indices().for_each(|position| bytes[position] = 1);
    bytes
}

fn comparison_count(condition: &Condition) -> usize {
    match condition {
        Condition::All(parts) | Condition::Any(parts) => parts.iter().map(comparison_count).sum(),
        Condition::Compare(..) | Condition::IsNull(_) | Condition::IsNotNull(_) => 1,
    }
}

/// The field that a condition tests, if it is made of comparisons of just one.
fn sole_field(condition: &Condition) -> Option<usize> {
    match condition {
        Condition::Compare(field, ..) => Some(*field),
        Condition::All(parts) | Condition::Any(parts) => {
            parts.iter().map(sole_field).reduce(|first, next| if first == next { first } else { None })?
        }
        Condition::IsNull(_) | Condition::IsNotNull(_) => None,
    }
}

fn holds(condition: &Condition, values: &ArrayRef, ty: &Type) -> BooleanBuffer {
    let (all, none) = (BooleanBuffer::new_set(values.len()), BooleanBuffer::new_unset(values.len()));
    match condition {
        Condition::Compare(_, comparison, value) => {
            let arguments = [Argument { ty, constant: None }; 2];
            let kernel = Kernel::new(&Function::Compare(*comparison), &arguments, &Type::Bool);
            let sides = [Column::Array(values.clone()), Column::Constant(value.to_array(ty))];
            kernel.call(&sides, values.len(), &mut Failures::default()).as_boolean().values().clone()
        }
        Condition::All(parts) => parts.iter().fold(all, |all, part| &all & &holds(part, values, ty)),
        Condition::Any(parts) => parts.iter().fold(none, |any, part| &any | &holds(part, values, ty)),
        Condition::IsNull(_) => none,
        Condition::IsNotNull(_) => all,
    }
}
