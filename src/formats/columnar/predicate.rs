//! What is pushed down into the scan of one file, with the fields that it names matched to that file's columns.
//!
//! It only saves work, since the plan still filters every row. The conditions are fixed, and let the cursor pass over
//! whole parts. A join's keys and a top-N's bound change as the plan runs, so a `slice_filter` reads them anew.

use std::sync::Arc;

use hashbrown::HashMap;

use super::Part;
use super::prune::{ValueRange, exact_count, exact_extreme, may_hold};
use super::scan::ColumnMapping;
use crate::data::Value;
use crate::eval::Evaluator;
use crate::formats::ReadRequest;
use crate::formats::pushdown::Pushdown;
use crate::plan::endpoint::Condition;
use crate::plan::source::Statistic;

#[derive(Default)]
pub struct ScanPredicate {
    /// A wanted row passes all of these. None is a [`Condition::All`].
    pub conditions: Vec<Condition>,
    /// The fields that are named here, by position in the source.
    pub columns: HashMap<usize, ColumnMapping>,
    /// Those of `pushdown`, made ready to run.
    pub tests: Vec<(usize, Arc<Evaluator>)>,
    pub pushdown: Pushdown,
}

impl ScanPredicate {
    pub fn new(request: &ReadRequest, mapping: impl Fn(&usize) -> ColumnMapping) -> ScanPredicate {
        let (mut conditions, mut pending) = (Vec::new(), Vec::from_iter(&request.conditions));
        while let Some(condition) = pending.pop() {
            match condition {
                Condition::All(parts) => pending.extend(parts),
                _ => conditions.push(condition.clone()),
            }
        }
        let pushdown = request.pushdown.clone();
        let mut fields = fields_of(&conditions);
        fields.extend(pushdown.tests.iter().map(|(field, _)| *field));
        fields.extend(pushdown.joined.iter().map(|(field, _)| *field));
        fields.extend(pushdown.bound.as_ref().map(|bound| bound.column));
        fields.extend(pushdown.summary.iter().filter_map(|statistic| match *statistic {
            Statistic::Rows => None,
            Statistic::Count(field) | Statistic::Min(field) | Statistic::Max(field) => Some(field),
        }));
        ScanPredicate {
            conditions,
            columns: fields.iter().map(|field| (*field, mapping(field))).collect(),
            tests: pushdown.tests.iter().map(|(field, test)| (*field, Arc::new(Evaluator::new(test)))).collect(),
            pushdown,
        }
    }

    /// What each of these fields may hold in a part.
    pub fn ranges(&self, fields: &[usize], part: &dyn Part) -> HashMap<usize, ValueRange> {
        fields.iter().map(|field| (*field, ValueRange::of(&self.columns[field], part))).collect()
    }

    /// Whether the part's statistics prove that none of its rows passes the conditions.
    pub fn rules_out(&self, part: &dyn Part) -> bool {
        let ranges = self.ranges(&fields_of(&self.conditions), part);
        !self.conditions.iter().all(|condition| may_hold(condition, &ranges))
    }

    /// The best key that a top-N could find in the part, if that is known.
    pub fn best_key(&self, part: &dyn Part) -> Option<Value> {
        let bound = self.pushdown.bound.as_ref()?;
        let range = ValueRange::of(&self.columns[&bound.column], part);
        let best = if bound.descending { range.max } else { range.min };
        if best.is_null() { None } else { Some(best) }
    }

    /// The values of the summary, if one is asked for and the part states it all.
    pub fn summary(&self, part: &dyn Part) -> Option<Vec<Value>> {
        let value = |statistic: &Statistic| match statistic {
            Statistic::Rows => Some(Value::Int(part.rows() as i64)),
            Statistic::Count(field) => exact_count(&self.columns[field], part).map(|count| Value::Int(count as i64)),
            Statistic::Min(field) => exact_extreme(&self.columns[field], part, false),
            Statistic::Max(field) => exact_extreme(&self.columns[field], part, true),
        };
        if self.pushdown.summary.is_empty() { None } else { self.pushdown.summary.iter().map(value).collect() }
    }
}

/// The fields that some conditions test, each once.
pub fn fields_of<'a>(conditions: impl IntoIterator<Item = &'a Condition>) -> Vec<usize> {
    let (mut fields, mut pending) = (Vec::new(), Vec::from_iter(conditions));
    while let Some(condition) = pending.pop() {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => pending.extend(parts),
            Condition::Compare(field, ..) | Condition::IsNull(field) | Condition::IsNotNull(field) => {
                fields.push(*field);
            }
        }
    }
    fields.sort_unstable();
    fields.dedup();
    fields
}
