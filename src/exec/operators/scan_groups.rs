//! Makes a scan drop whole groups, where a join's keys reach it through an aggregate.
//!
//! A reader drops rows only where that pays, so it may leave a part of a group that the join will not match. An aggregate of
//! that part would be a value that the program never computes, and could make an expression fail.

use arrow::array::UInt32Array;

use super::BuildContext;
use crate::compute::key_filter::SharedKeyFilter;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::plan::positions;
use crate::plan::source::Scan;

/// Each key's column among those that the scan gives, with its type.
pub struct GroupFilters(Vec<(usize, Type, SharedKeyFilter)>);

impl GroupFilters {
    /// `subscribed` has the filter of each of the scan's joined keys.
    pub fn new(context: BuildContext, scan: &Scan, subscribed: &[(usize, SharedKeyFilter)]) -> GroupFilters {
        let mut filters = Vec::new();
        for (joined, (_, filter)) in scan.joined.iter().zip(subscribed).filter(|(joined, _)| joined.is_grouped) {
            let field = scan.offered[joined.column];
            let column = positions(&context.node.fields, &[field])[0];
            filters.push((column, context.plan.fields[field].ty.clone(), filter.clone()));
        }
        GroupFilters(filters)
    }

    /// The rows that pass, and their positions unless all do.
    pub fn apply(&self, mut rows: Rows) -> (Rows, Option<UInt32Array>) {
        let mut kept: Option<UInt32Array> = None;
        for (column, ty, filter) in &self.0 {
            let Some(filter) = filter.read().clone() else { continue };
            let passed = filter.passing_rows(&rows.columns[*column], ty);
            if passed.len() == rows.len {
                continue;
            }
            rows = select::take_rows(&rows, &passed);
            kept = Some(match kept {
                Some(kept) => passed.values().iter().map(|&row| kept.value(row as usize)).collect(),
                None => passed,
            });
        }
        (rows, kept)
    }
}
