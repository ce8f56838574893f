//! `sum` and `avg`. Exact totals are kept wider than their type, so that only the final one has to fit.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, DurationMicrosecondArray, Float64Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type};

use super::count::{Count, count_field};
use super::definition::{AggregateDef, AggregateProperties, Sliding};
use super::{Accumulator, Groups, float_array, floats, for_each_value, grow_to, int_array, ints, take_all};
use crate::compute::signature::UncheckedCall;
use crate::compute::simd::with_simd;
use crate::data::{Field, MAX_DECIMAL_DIGITS, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&SUM, &AVG];

pub static SUM: AggregateDef = AggregateDef {
    name: "sum",
    usage: &["sum(x)"],
    help: "The total of numbers or durations. Only the final total can overflow.",
    arity: 1..=1,
    signature: sum_signature,
    depends_on_order: false,
    partial_fields: total_fields,
    partial_from_result: Some(partial_from_sums),
    accumulator: |arguments, _| accumulator(arguments[0].clone(), None),
    properties: AggregateProperties { sliding: Sliding::Adds, ..AggregateProperties::DEFAULT },
};

static AVG: AggregateDef = AggregateDef {
    name: "avg",
    usage: &["avg(x)"],
    help: "The mean: a float, or a duration for durations.",
    arity: 1..=1,
    signature: avg_signature,
    depends_on_order: false,
    partial_fields: |arguments| [total_fields(arguments), vec![count_field()]].concat(),
    partial_from_result: None,
    accumulator: |arguments, _| accumulator(arguments[0].clone(), Some(Count::default())),
    properties: AggregateProperties { sliding: Sliding::Adds, ..AggregateProperties::DEFAULT },
};

fn sum_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let ty = call.ty(0);
    let mistyped = || call.mistyped(0, "number or a duration");
    match ty {
        Type::Int | Type::Float | Type::Duration => Ok(ty),
        Type::Decimal { scale, .. } => Ok(Type::wide_decimal(scale)),
        Type::Null => call.fixed(&[Type::Int], Type::Int),
        Type::Bool => Err(mistyped().help("to count the true ones, use `count_if`")),
        Type::String => Err(mistyped().help("text is never converted by itself: use `int(…)` or `float(…)`")),
        Type::Date | Type::Timestamp | Type::List(_) | Type::Record(_) => Err(mistyped()),
    }
}

fn avg_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match sum_signature(call)? {
        Type::Duration => Ok(Type::Duration),
        _ => Ok(Type::Float),
    }
}

fn total_fields(arguments: &[Type]) -> Vec<Field> {
    match &arguments[0] {
        Type::Float => vec![Field::new("sum", Type::Float)],
        Type::Decimal { scale, .. } => {
            vec![Field::new("sum", Type::wide_decimal(*scale)), Field::new("carry", Type::Int)]
        }
        _ => vec![Field::new("sum", Type::wide_decimal(0))],
    }
}

fn partial_from_sums(sums: ArrayRef) -> Vec<ArrayRef> {
    let wide = |sums: &[i64]| -> Vec<ArrayRef> {
        let totals = Decimal128Array::from_iter_values(sums.iter().map(|&sum| sum.into()));
        vec![Arc::new(totals.with_data_type(Type::wide_decimal(0).to_arrow()))]
    };
    match sums.data_type() {
        DataType::Int64 => wide(ints(&sums)),
        DataType::Duration(_) => wide(sums.as_primitive::<DurationMicrosecondType>().values()),
        DataType::Decimal128(..) => vec![sums.clone(), int_array(vec![0; sums.len()])],
        _ => vec![sums],
    }
}

/// With `counts` it gives the mean, and without them the sum.
fn accumulator(argument: Type, counts: Option<Count>) -> Box<dyn Accumulator> {
    fn boxed(totals: impl Totals + 'static, counts: Option<Count>) -> Box<dyn Accumulator> {
        Box::new(Sum { totals, counts })
    }
    match argument {
        Type::Float => boxed(FloatTotals::default(), counts),
        Type::Int => boxed(ExactTotals::<Int64Type>::new(argument), counts),
        Type::Duration => boxed(ExactTotals::<DurationMicrosecondType>::new(argument), counts),
        _ => boxed(ExactTotals::<Decimal128Type>::new(argument), counts),
    }
}

/// A running total for each group.
trait Totals: Send {
    fn add(&mut self, groups: Groups, values: &ArrayRef);
    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]);
    fn partial(&mut self, group_count: usize) -> Vec<ArrayRef>;
    fn sums(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic>;
    fn means(&mut self, counts: &[i64]) -> ArrayRef;
}

struct Sum<T> {
    totals: T,
    /// Only a mean needs them.
    counts: Option<Count>,
}

impl<T: Totals> Accumulator for Sum<T> {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.totals.add(groups, &arguments[0]);
        if let Some(counts) = &mut self.counts {
            counts.update(groups, arguments)?;
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (totals, count) = partial.split_at(partial.len() - usize::from(self.counts.is_some()));
        self.totals.merge(groups, totals);
        if let Some(counts) = &mut self.counts {
            counts.merge(groups, count)?;
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let mut parts = self.totals.partial(group_count);
        if let Some(counts) = &mut self.counts {
            parts.push(int_array(counts.take(group_count)));
        }
        Ok(parts)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        match &mut self.counts {
            Some(counts) => Ok(self.totals.means(&counts.take(group_count))),
            None => self.totals.sums(group_count),
        }
    }
}

fn float_means(totals: impl Iterator<Item = f64>, counts: &[i64]) -> ArrayRef {
    Arc::new(Float64Array::from_iter(
        totals.zip(counts).map(|(total, &count)| if count > 0 { Some(total / count as f64) } else { None }),
    ))
}

/// Several running sums do not wait for each other, and fit a vector register.
fn sum_in_lanes(values: &[f64]) -> f64 {
    let (blocks, rest) = values.as_chunks::<8>();
    let lanes = blocks.iter().fold([0.0; 8], |lanes, block| std::array::from_fn(|lane| lanes[lane] + block[lane]));
    lanes.iter().chain(rest).sum()
}

/// The high and the low halves of ints are added up apart. Neither sum can overflow, so the loop is vectorised.
fn sum_in_halves(values: &[i64]) -> i128 {
    let of_block = |block: &[i64]| {
        let (high, low) = with_simd!(
            #[inline(always)]
            || {
                // Flipping the sign bit adds 2^63 to each.
                let unsigned = block.iter().map(|value| (value ^ i64::MIN) as u64);
                unsigned.fold((0u64, 0u64), |(high, low), value| (high + (value >> 32), low + (value & 0xffff_ffff)))
            },
        );
        (i128::from(high) << 32) + i128::from(low) - ((block.len() as i128) << 63)
    };
    values.chunks(1 << 30).map(of_block).sum()
}

#[derive(Default)]
struct FloatTotals(Vec<f64>);

impl Totals for FloatTotals {
    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        let totals = grow_to(&mut self.0, groups.count);
        match totals {
            [only] if values.null_count() == 0 => *only += sum_in_lanes(floats(values)),
            _ => for_each_value::<Float64Type>(groups, values, |group, value| totals[group] += value),
        }
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) {
        self.add(groups, &partial[0]);
    }

    fn partial(&mut self, group_count: usize) -> Vec<ArrayRef> {
        vec![float_array(take_all(&mut self.0, group_count))]
    }

    fn sums(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(float_array(take_all(&mut self.0, group_count)))
    }

    fn means(&mut self, counts: &[i64]) -> ArrayRef {
        float_means(take_all(&mut self.0, counts.len()).into_iter(), counts)
    }
}

/// A total is `totals[group] + carries[group] * 2^128`. Only decimals can carry.
struct ExactTotals<T> {
    ty: Type,
    totals: Vec<i128>,
    carries: Vec<i64>,
    values: PhantomData<fn(T)>,
}

impl<T> ExactTotals<T> {
    fn new(ty: Type) -> Self {
        ExactTotals { ty, totals: Vec::new(), carries: Vec::new(), values: PhantomData }
    }

    fn add_all<V: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, groups: Groups, values: &ArrayRef) {
        let (totals, carries) = (grow_to(&mut self.totals, groups.count), &mut self.carries);
        // No count of 64-bit values that a run can read makes 128 bits wrap.
        if size_of::<V::Native>() < size_of::<i128>() {
            return match totals {
                [only] if values.null_count() == 0 => {
                    *only += sum_in_halves(values.as_primitive::<V>().values().inner().typed_data())
                }
                _ => for_each_value::<V>(groups, values, |group, value| totals[group] += value.into()),
            };
        }
        for_each_value::<V>(groups, values, |group, value| {
            let value: i128 = value.into();
            let (total, wrapped) = totals[group].overflowing_add(value);
            totals[group] = total;
            if wrapped {
                grow_to(carries, groups.count)[group] += value.signum() as i64;
            }
        });
    }

    fn scale(&self) -> Option<u8> {
        if let Type::Decimal { scale, .. } = self.ty { Some(scale) } else { None }
    }

    fn decimals(&self, totals: Vec<i128>) -> ArrayRef {
        Arc::new(Decimal128Array::from(totals).with_data_type(Type::wide_decimal(self.scale().unwrap_or(0)).to_arrow()))
    }
}

impl<T: ArrowPrimitiveType<Native: Into<i128>>> Totals for ExactTotals<T> {
    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        self.add_all::<T>(groups, values);
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) {
        self.add_all::<Decimal128Type>(groups, &partial[0]);
        if let Some(carries) = partial.get(1).map(ints)
            && carries.iter().any(|&carry| carry != 0)
        {
            let own = grow_to(&mut self.carries, groups.count);
            for (&group, carry) in groups.ids.iter().zip(carries) {
                own[group as usize] += carry;
            }
        }
    }

    fn partial(&mut self, group_count: usize) -> Vec<ArrayRef> {
        let totals = take_all(&mut self.totals, group_count);
        let mut parts = vec![self.decimals(totals)];
        if self.scale().is_some() {
            parts.push(int_array(take_all(&mut self.carries, group_count)));
        }
        parts
    }

    fn sums(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let totals = take_all(&mut self.totals, group_count);
        if self.scale().is_some() {
            let limit = 10u128.pow(MAX_DECIMAL_DIGITS.into());
            let fits =
                self.carries.iter().all(|&carry| carry == 0) && totals.iter().all(|total| total.unsigned_abs() < limit);
            if !fits {
                return Err(Diagnostic::new("overflow: the sum has more than 38 digits"));
            }
            return Ok(self.decimals(totals));
        }
        if let Some(total) = totals.iter().find(|&&total| i64::try_from(total).is_err()) {
            let error = Diagnostic::new(format!("overflow: the sum, {total}, is too large for its type, {}", self.ty));
            return Err(match self.ty {
                Type::Int => error.help("sum `decimal(x, 38, 0)` or `float(x)` instead"),
                _ => error,
            });
        }
        let sums = int_array(totals.into_iter().map(|total| total as i64).collect());
        Ok(match self.ty {
            Type::Duration => Arc::new(sums.as_primitive::<Int64Type>().reinterpret_cast::<DurationMicrosecondType>()),
            _ => sums,
        })
    }

    fn means(&mut self, counts: &[i64]) -> ArrayRef {
        let (totals, carries) = (take_all(&mut self.totals, counts.len()), take_all(&mut self.carries, counts.len()));
        if self.ty == Type::Duration {
            let mean = |(total, &count): (i128, &i64)| total.checked_div(count.into()).map(|mean| mean as i64);
            return Arc::new(DurationMicrosecondArray::from_iter(totals.into_iter().zip(counts).map(mean)));
        }
        let unit = 10f64.powi(self.scale().unwrap_or(0).into());
        let total = |(total, carry): (i128, i64)| (total as f64 + carry as f64 * 2f64.powi(128)) / unit;
        float_means(totals.into_iter().zip(carries).map(total), counts)
    }
}
