//! `median`, `quantile` and `approx_quantile`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::Float64Type;

use super::definition::{AggregateDef, AggregateProperties, Holistic, Sliding, list_of_values};
use super::exact_quantile::ExactQuantile;
use super::{
    Accumulator, Groups, elements_by_group, float_array, floats, for_each_value, grow_to, int_array, ints,
    sampled_bytes, take_all,
};
use crate::compute::order::{canonical, float_rank};
use crate::compute::select;
use crate::compute::signature::UncheckedCall;
use crate::data::{Field, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&MEDIAN, &QUANTILE, &APPROX_QUANTILE];

static MEDIAN: AggregateDef = AggregateDef {
    name: "median",
    usage: &["median(x)"],
    help: "The exact middle value as a float, interpolated between neighbours.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: list_of_values,
    partial_from_result: None,
    accumulator: exact,
    properties: AggregateProperties {
        holistic: Some(Holistic::Quantile),
        sliding: Sliding::Quantile,
        ..AggregateProperties::DEFAULT
    },
};

static QUANTILE: AggregateDef = AggregateDef {
    name: "quantile",
    usage: &["quantile(x, q)"],
    help: "The exact quantile as a float, interpolated between neighbours. `q` is a constant from 0 to 1.",
    arity: 2..=2,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: list_of_values,
    partial_from_result: None,
    accumulator: exact,
    properties: AggregateProperties {
        parameter: Some(read_share),
        holistic: Some(Holistic::Quantile),
        sliding: Sliding::Quantile,
        ..AggregateProperties::DEFAULT
    },
};

static APPROX_QUANTILE: AggregateDef = AggregateDef {
    name: "approx_quantile",
    usage: &["approx_quantile(x, q)"],
    help: "An estimate of the quantile, from at most 4,096 bins for each group.",
    arity: 2..=2,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: histogram_fields,
    partial_from_result: None,
    accumulator: |_, share| Box::new(ApproxQuantile::new(share.unwrap_or(MIDDLE))),
    properties: AggregateProperties {
        parameter: Some(read_share),
        sliding: Sliding::Quantile,
        ..AggregateProperties::DEFAULT
    },
};

/// The share of the median, which has no parameter.
pub const MIDDLE: f64 = 0.5;

fn read_share(call: &dyn UncheckedCall) -> Result<f64, Diagnostic> {
    match call.constant(1, &Type::Float, "a quantile")? {
        Value::Float(share) if (0.0..=1.0).contains(&share) => Ok(share),
        _ => Err(Diagnostic::at(call.argument_span(1), "a quantile must be from 0 to 1")),
    }
}

fn exact(_: &[Type], share: Option<f64>) -> Box<dyn Accumulator> {
    Box::new(ExactQuantile::new(share.unwrap_or(MIDDLE)))
}

fn histogram_fields(_: &[Type]) -> Vec<Field> {
    vec![
        Field::new("lows", Type::list(Type::Float)),
        Field::new("highs", Type::list(Type::Float)),
        Field::new("counts", Type::list(Type::Int)),
    ]
}

/// The value that is `share` of the way from one to the other.
pub fn interpolate(low: f64, high: f64, share: f64) -> f64 {
    if share == 0.0 || low == high {
        return low;
    }
    let width = high - low;
    if width.is_finite() { low + width * share } else { low * (1.0 - share) + high * share }
}

/// Where a quantile falls among sorted values: the rank at or below it, and how far it is towards the next.
pub fn quantile_position(share: f64, count: usize) -> (usize, f64) {
    let position = share * (count - 1) as f64;
    (position as usize, position.fract())
}

const MAX_BINS: usize = 4096;

#[derive(Clone, Copy)]
struct Bin {
    low: f64,
    high: f64,
    count: i64,
}

/// Values share a bin when they differ only in their last `shift` bits, and `shift` is the least that leaves few enough
/// bins. That depends only on which values were seen, so threads and partitions do not change the estimate.
#[derive(Clone, Default)]
struct Histogram {
    bins: Vec<Bin>,
    shift: u32,
}

impl Histogram {
    fn add(&mut self, bin: Bin) {
        while float_rank(bin.low) >> self.shift != float_rank(bin.high) >> self.shift {
            self.shift += 1;
        }
        self.bins.push(bin);
        if self.bins.len() > 4 * MAX_BINS {
            self.merge_bins();
        }
    }

    fn merge_bins(&mut self) {
        self.bins.sort_by(|a, b| a.low.total_cmp(&b.low));
        loop {
            self.bins.dedup_by(|next, kept| {
                let is_same = float_rank(next.low) >> self.shift == float_rank(kept.low) >> self.shift;
                if is_same {
                    kept.high = std::cmp::max_by(kept.high, next.high, f64::total_cmp);
                    kept.count += next.count;
                }
                is_same
            });
            if self.bins.len() <= MAX_BINS {
                return;
            }
            self.shift += 1;
        }
    }

    /// The values of a bin are taken to be evenly spread over it.
    fn value_at(&self, mut rank: i64) -> Option<f64> {
        for bin in &self.bins {
            if rank < bin.count {
                return Some(interpolate(bin.low, bin.high, rank as f64 / (bin.count - 1).max(1) as f64));
            }
            rank -= bin.count;
        }
        None
    }

    fn quantile(mut self, share: f64) -> Option<f64> {
        self.merge_bins();
        let count = self.bins.iter().map(|bin| bin.count as usize).sum::<usize>();
        let (rank, fraction) = quantile_position(share, count.max(1));
        let low = self.value_at(rank as i64)?;
        Some(interpolate(low, self.value_at(rank as i64 + 1).unwrap_or(low), fraction))
    }
}

struct ApproxQuantile {
    share: f64,
    histograms: Vec<Histogram>,
}

impl ApproxQuantile {
    fn new(share: f64) -> ApproxQuantile {
        ApproxQuantile { share, histograms: Vec::new() }
    }
}

impl Accumulator for ApproxQuantile {
    fn extra_bytes(&self) -> usize {
        sampled_bytes(&self.histograms, |histogram| size_of::<Bin>() * histogram.bins.capacity())
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let histograms = grow_to(&mut self.histograms, groups.count);
        for_each_value::<Float64Type>(groups, &arguments[0], |group, value| {
            histograms[group].add(Bin { low: canonical(value), high: canonical(value), count: 1 });
        });
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let histograms = grow_to(&mut self.histograms, groups.count);
        let (lows, ids) = elements_by_group(groups, &partial[0]);
        let (highs, counts) = (select::flatten(&partial[1]).0, select::flatten(&partial[2]).0);
        let (lows, highs, counts) = (floats(&lows), floats(&highs), ints(&counts));
        for (bin, &group) in ids.iter().enumerate() {
            histograms[group as usize].add(Bin { low: lows[bin], high: highs[bin], count: counts[bin] });
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let (mut bins, mut ids) = (Vec::new(), Vec::new());
        for (group, mut histogram) in (0u32..).zip(take_all(&mut self.histograms, group_count)) {
            histogram.merge_bins();
            bins.append(&mut histogram.bins);
            ids.resize(bins.len(), group);
        }
        let lists = |values: ArrayRef, ty: Type| select::lists_by_group(&values, &ids, group_count, &ty);
        Ok(vec![
            lists(float_array(bins.iter().map(|bin| bin.low).collect()), Type::Float),
            lists(float_array(bins.iter().map(|bin| bin.high).collect()), Type::Float),
            lists(int_array(bins.iter().map(|bin| bin.count).collect()), Type::Int),
        ])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let histograms = take_all(&mut self.histograms, group_count).into_iter();
        Ok(Arc::new(Float64Array::from_iter(histograms.map(|histogram| histogram.quantile(self.share)))))
    }
}
