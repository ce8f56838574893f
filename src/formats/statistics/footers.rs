//! A field's statistics, from what Parquet's footers state of each row group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;

use super::sample::{population, range_of};
use crate::compute::order::compare_values;
use crate::data::{Field, Type, Value};
use crate::formats::Body;
use crate::formats::columnar::{Part, Table};
use crate::plan::statistics::{FieldStatistics, number_of};
use crate::support::panics;

/// A source with more files or row groups is judged by so many, spread from its first to its last.
const MAX_FILES: usize = 16;
const MAX_ROW_GROUPS: usize = 32;
const MAX_DICTIONARIES: usize = 3;

/// Some row groups, each with its file.
pub struct Footers(Vec<(Arc<Table>, Arc<dyn Part>)>);

impl Footers {
    pub fn open(bodies: &[Body]) -> Footers {
        let mut parts = Vec::new();
        for body in spread(bodies, MAX_FILES) {
            if let Body::Columnar(file) = body
                && file.table.is_described_by_footer
                && let Ok(listed) = (file.table.parts)(&[])
            {
                parts.extend(listed.flatten().filter(|part| part.rows() > 0).map(|part| (file.table.clone(), part)));
            }
        }
        Footers(spread(&parts, MAX_ROW_GROUPS).cloned().collect())
    }

    /// `None` if no footer has the field. The source has `rows` rows.
    pub fn field(&self, field: &Field, rows: f64) -> Option<FieldStatistics> {
        let mut chunks = Vec::new();
        for (table, part) in &self.0 {
            chunks.extend(table.names.iter().position(|name| *name == field.name).map(|column| (part, column)));
        }
        if chunks.is_empty() {
            return None;
        }
        let (mut ranges, mut bounds, mut nulls, mut seen_rows) = (Vec::new(), Vec::new(), 0.0, 0.0);
        for &(part, column) in &chunks {
            let statistics = part.statistics(column);
            seen_rows += part.rows() as f64;
            nulls += statistics.as_ref().and_then(|statistics| statistics.nulls).unwrap_or(0) as f64;
            let own = statistics.and_then(|statistics| values_in(&statistics.bounds?, &field.ty));
            ranges.push(own.as_ref().and_then(|own| range_in(own, &field.ty)));
            bounds.extend(own);
        }
        let range = range_of(ranges.iter().flatten().flatten().copied());
        let stated =
            FieldStatistics { range, null_share: (nulls / seen_rows).min(1.0), ..FieldStatistics::unknown(rows) };

        let most = stated.values_in_range(&field.ty).unwrap_or(f64::MAX).min(rows);
        let disjoint_groups = count_disjoint(bounds) as f64;
        // If no two of these row groups share a value, those that were not looked at are unlikely to.
        let by_bounds = disjoint_groups * if disjoint_groups == chunks.len() as f64 { rows / seen_rows } else { 1.0 };
        let estimate = |&position: &usize| {
            let (part, column) = chunks[position];
            // The library may panic on a damaged dictionary.
            let Ok(Some(distinct @ 1..)) = panics::catch(|| part.distinct_count(column)) else { return None };
            let (distinct, part_rows) = (distinct as f64, part.rows() as f64);
            let own_range = FieldStatistics { range: ranges[position], ..stated }.values_in_range(&field.ty);
            // A row group with a part of the range has that part of the values.
            let by_range = stated.values_in_range(&field.ty).zip(own_range).map_or(by_bounds, |(all, own)| all / own);
            Some((population(distinct, part_rows).max(distinct * by_range)).min(distinct * rows / part_rows))
        };
        let positions: Vec<usize> = (0..chunks.len()).collect();
        // One dictionary that is too large to count may be that of most of the values.
        if let Some(estimates) = spread(&positions, MAX_DICTIONARIES).map(estimate).collect::<Option<Vec<f64>>>() {
            return Some(stated.with_distinct(estimates.into_iter().fold(disjoint_groups, f64::max).min(most)));
        }
        // With several rows for each value that the range has room for, most of those values are likely to be there.
        Some(if most * 2.0 <= rows { stated.with_distinct(most) } else { stated })
    }
}

fn spread<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(most);
    (0..count).map(move |step| &items[step * (items.len() - 1) / (count - 1).max(1)])
}

/// The most of these ranges of which no two overlap.
fn count_disjoint(mut ranges: Vec<[Value; 2]>) -> usize {
    ranges.sort_by(|[_, a], [_, b]| compare_values(a, b));
    ranges.dedup_by(|[least, _], [_, earlier_greatest]| compare_values(least, earlier_greatest).is_le());
    ranges.len()
}

fn values_in(bounds: &[ArrayRef; 2], ty: &Type) -> Option<[Value; 2]> {
    let value = |bound: &ArrayRef| {
        let bound = cast(bound, &ty.to_arrow()).ok()?;
        if bound.logical_null_count() > 0 { None } else { Some(Value::at(&bound, 0)) }
    };
    Some([value(&bounds[0])?, value(&bounds[1])?])
}

fn range_in(bounds: &[Value; 2], ty: &Type) -> Option<[f64; 2]> {
    if matches!(ty, Type::String | Type::List(_) | Type::Record(_)) {
        return None;
    }
    let (least, greatest) = (number_of(&bounds[0], ty)?, number_of(&bounds[1], ty)?);
    if least <= greatest { Some([least, greatest]) } else { None }
}
