//! What is known of one field's values so far, in bounded memory. Each thread has its own, and they merge at the end.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;

use crate::compute::aggregates::{APPROX_DISTINCT, Accumulator, BuiltinAggregate, Groups, MAX, MIN};
use crate::compute::groups::GroupTable;
use crate::compute::order::compare_values;
use crate::compute::{format, select};
use crate::data::{Rows, Type, Value};
use crate::support::diagnostic::Diagnostic;

/// Up to this many different values are counted exactly. Past it, all but the commonest are forgotten.
const MAX_COUNTED: usize = 16_384;
const KEPT_COUNTS: usize = 1024;
const SHOWN_VALUES: usize = 3;
const SHOWN_CHARS: usize = 40;

pub struct Summary {
    ty: Type,
    pub nulls: u64,
    /// The least, the greatest and the distinct count.
    accumulators: [Box<dyn Accumulator>; 3],
    values: GroupTable,
    /// By the value's id.
    counts: Vec<u64>,
    /// By how much a count may be too low.
    uncertainty: u64,
}

pub struct Described {
    pub distinct: i64,
    pub least: Option<String>,
    pub greatest: Option<String>,
    pub commonest: Option<String>,
}

impl Summary {
    pub fn new(ty: &Type) -> Summary {
        let types = std::slice::from_ref(ty);
        let accumulators = [&MIN, &MAX, &APPROX_DISTINCT].map(|it| BuiltinAggregate::new(it).accumulator(types));
        Summary {
            ty: ty.clone(),
            nulls: 0,
            accumulators,
            values: GroupTable::new(types),
            counts: Vec::new(),
            uncertainty: 0,
        }
    }

    pub fn add(&mut self, column: &ArrayRef) -> Result<(), Diagnostic> {
        let is_valid =
            column.logical_nulls().map_or_else(|| BooleanBuffer::new_set(column.len()), |nulls| nulls.into_inner());
        let values = select::filter_rows(&Rows::new(vec![column.clone()], column.len()), &is_valid);
        self.nulls += (column.len() - values.len) as u64;
        if values.len > 0 {
            let ids = vec![0; values.len];
            for accumulator in &mut self.accumulators {
                accumulator.update(Groups { ids: &ids, count: 1 }, &values.columns)?;
            }
            self.count(&values.columns[0], |_| 1);
        }
        Ok(())
    }

    pub fn merge(&mut self, mut other: Summary) -> Result<(), Diagnostic> {
        for (own, other) in self.accumulators.iter_mut().zip(&mut other.accumulators) {
            own.merge(Groups { ids: &[0], count: 1 }, &other.partial(1)?)?;
        }
        (self.nulls, self.uncertainty) = (self.nulls + other.nulls, self.uncertainty + other.uncertainty);
        self.count(&other.values.into_keys()[0], |row| other.counts[row]);
        Ok(())
    }

    fn count(&mut self, values: &ArrayRef, count_of: impl Fn(usize) -> u64) {
        let mut ids = Vec::new();
        self.values.assign(std::slice::from_ref(values), values.len(), &mut ids);
        self.counts.resize(self.values.len(), 0);
        for (row, id) in ids.into_iter().enumerate() {
            self.counts[id as usize] += count_of(row);
        }
        if self.counts.len() > MAX_COUNTED {
            self.forget_rare_values();
        }
    }

    fn forget_rare_values(&mut self) {
        let values = std::mem::replace(&mut self.values, GroupTable::new(std::slice::from_ref(&self.ty))).into_keys();
        let counts = std::mem::take(&mut self.counts);
        let most_forgotten =
            *counts.clone().select_nth_unstable_by_key(KEPT_COUNTS, |&count| std::cmp::Reverse(count)).1;
        let kept =
            UInt32Array::from_iter_values((0..counts.len() as u32).filter(|&id| counts[id as usize] > most_forgotten));
        self.uncertainty += most_forgotten;
        self.count(&select::take(&values[0], &kept), |row| counts[kept.value(row) as usize]);
    }

    pub fn finish(mut self) -> Result<Described, Diagnostic> {
        let [least, greatest, estimate] = self.accumulators.each_mut().map(|accumulator| accumulator.finish(1));
        let is_exact = self.uncertainty == 0;
        let distinct = if is_exact { self.counts.len() as i64 } else { estimate?.as_primitive::<Int64Type>().value(0) };
        let values = &self.values.into_keys()[0];
        // A count within the uncertainty may be that of a value no commoner than the forgotten ones.
        let mut ranked: Vec<(u64, Value)> =
            (0..values.len()).map(|id| (self.counts[id], Value::at(values, id))).collect();
        ranked.retain(|(count, _)| *count > self.uncertainty);
        ranked.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| compare_values(&a.1, &b.1)));
        let show = |(count, value): &(u64, Value)| {
            let value = text_of(&value.to_array(&self.ty)).unwrap_or_default();
            let (shown, rest) = value.split_at(value.char_indices().nth(SHOWN_CHARS).map_or(value.len(), |(at, _)| at));
            format!("{shown}{} ({count}{})", if rest.is_empty() { "" } else { "…" }, if is_exact { "" } else { "+" })
        };
        let commonest: Vec<String> = ranked.iter().take(SHOWN_VALUES).map(show).collect();
        let commonest = if commonest.is_empty() { None } else { Some(commonest.join(", ")) };
        Ok(Described { distinct, least: text_of(&least?), greatest: text_of(&greatest?), commonest })
    }
}

fn text_of(value: &ArrayRef) -> Option<String> {
    if value.logical_null_count() > 0 {
        None
    } else {
        Some(format::to_text(value).as_string_view().value(0).to_owned())
    }
}
