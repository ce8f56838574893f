//! A field's statistics, from the first rows of its source.

use foldhash::HashMap;

use super::SAMPLE_ROWS;
use crate::data::{Rows, Type, Value};
use crate::plan::statistics::{FieldStatistics, number_of};

#[derive(Default)]
pub struct Sample {
    morsels: Vec<Rows>,
    len: usize,
    /// Whether it has all of the source's rows.
    pub is_whole: bool,
}

impl Sample {
    pub fn add(&mut self, rows: Rows) {
        self.len += rows.len;
        self.morsels.push(rows);
    }

    pub fn is_full(&self) -> bool {
        self.len >= SAMPLE_ROWS
    }

    /// Of one of its columns, in a source of `rows` rows. `stated` is what the footers say.
    pub fn field(&self, column: usize, ty: &Type, rows: f64, stated: Option<FieldStatistics>) -> FieldStatistics {
        let mut field = stated.unwrap_or(FieldStatistics::unknown(rows));
        if self.len == 0 || matches!(ty, Type::List(_) | Type::Record(_)) {
            return field;
        }
        let cells = self.morsels.iter().flat_map(|rows| (0..rows.len).map(|row| Value::at(&rows.columns[column], row)));
        let values: Vec<Value> = cells.take(SAMPLE_ROWS).filter(|value| !value.is_null()).collect();
        let numbers: Vec<f64> = values.iter().filter_map(|value| number_of(value, ty)).collect();
        let range = range_of(numbers.iter().copied());
        let sampled_rows = self.len.min(SAMPLE_ROWS) as f64;
        let mut counts: HashMap<&Value, usize> = HashMap::default();
        values.iter().for_each(|value| *counts.entry(value).or_default() += 1);
        let distinct = counts.len() as f64;
        if stated.is_none() {
            field.null_share = 1.0 - values.len() as f64 / sampled_rows;
        }
        if self.is_whole && self.len <= SAMPLE_ROWS {
            return FieldStatistics { range, ..field.with_distinct(distinct) };
        }

        let scale = (rows / sampled_rows).max(1.0);
        let most = field.values_in_range(ty).unwrap_or(f64::MAX).min(rows);
        let runs = values.chunk_by(|a, b| a == b).count() as f64;
        let has_stated_range = field.range.is_some();
        if distinct <= 2.0 && runs == distinct {
            // The source may be sorted by this field, and then the sample shows nothing of the rest.
            return field;
        }
        if !has_stated_range {
            // Values that ascend are likely to go on doing so.
            let extended = |[least, greatest]: [f64; 2]| [least, least + (greatest - least) * scale];
            field.range = if numbers.is_sorted() { range.map(extended) } else { range };
        }
        if distinct == values.len() as f64 && !has_stated_range {
            // They may be unique, or may repeat at a greater distance than the sample spans.
            return FieldStatistics { distinct, ..field };
        }
        // If no value comes back once its run has ended, the rest of the source has other values.
        if runs == distinct {
            return field.with_distinct((distinct * scale).min(most));
        }
        field.with_distinct(population(distinct, values.len() as f64).max(distinct + unseen(&counts)).min(most))
    }
}

/// Chao's estimate of the values that a sample has missed, from those that it has once and twice. Unlike [`population`], it
/// is not misled where most rows have one value, such as the empty string, and the others hardly repeat.
fn unseen(counts: &HashMap<&Value, usize>) -> f64 {
    let seen = |times: usize| counts.values().filter(|&&count| count == times).count() as f64;
    seen(1) * (seen(1) - 1.0).max(0.0) / (2.0 * (seen(2) + 1.0))
}

pub(super) fn range_of(numbers: impl Iterator<Item = f64>) -> Option<[f64; 2]> {
    numbers.map(|number| [number; 2]).reduce(|all, next| [all[0].min(next[0]), all[1].max(next[1])])
}

/// About how many values there are, if `draws` of them at random gave `distinct` different ones. It is `distinct` where
/// most draws were repeats, and grows without bound as repeats get rare.
pub(super) fn population(distinct: f64, draws: f64) -> f64 {
    let new_share = (distinct / draws).min(1.0);
    distinct / (1.0 - new_share * new_share)
}
