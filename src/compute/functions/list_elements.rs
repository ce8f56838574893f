//! Functions that pick, order or add up the elements of each list.
//!
//! Most work out the positions of the elements that they want, for all rows, and then copy those in one step.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::ArrowNativeType;

use super::call::{Body, Call, OVERFLOW, Values, body};
use super::compare::order;
use super::decimal::Digits;
use super::definition::{FunctionDef, FunctionProperties, always, never};
use super::lists::checked_offsets;
use crate::compute::select::take;
use crate::compute::signature::UncheckedCall;
use crate::data::Type;
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "slice",
        usage: &["slice(list, start, length)"],
        help: "A part of the list, counted from 0. A negative start counts from the end.",
        arity: 3..=3,
        signature: slice_signature,
        can_fail: never,
        kernel: |_| body(slice),
        properties: FunctionProperties::PICKING,
    },
    FunctionDef {
        name: "sorted",
        usage: &["sorted(list)"],
        help: "The elements in ascending order, with nulls last.",
        arity: 1..=1,
        signature: |call| element_type(call).map(Type::list),
        can_fail: never,
        kernel: |_| body(sorted),
        properties: FunctionProperties::PICKING,
    },
    FunctionDef {
        name: "unique",
        usage: &["unique(list)"],
        help: "The first of each value in the list, leaving out nulls.",
        arity: 1..=1,
        signature: |call| element_type(call).map(Type::list),
        can_fail: never,
        kernel: |_| body(unique),
        properties: FunctionProperties::PICKING,
    },
    FunctionDef {
        name: "flatten",
        usage: &["flatten(lists)"],
        help: "The elements of a list of lists, as one list.",
        arity: 1..=1,
        signature: flatten_signature,
        can_fail: always,
        kernel: |_| body(flatten),
        properties: FunctionProperties::PICKING,
    },
    FunctionDef {
        name: "list_sum",
        usage: &["list_sum(list)"],
        help: "The total of the elements that are not null, or null if there are none.",
        arity: 1..=1,
        signature: sum_signature,
        can_fail: |site| *site.result != Type::Float,
        kernel: |site| sum(site.result),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "list_min",
        usage: &["list_min(list)"],
        help: "The lowest element that is not null, or null if there is none.",
        arity: 1..=1,
        signature: element_type,
        can_fail: never,
        kernel: |_| body(|call| extreme(call, Ordering::Less)),
        properties: FunctionProperties::PICKING,
    },
    FunctionDef {
        name: "list_max",
        usage: &["list_max(list)"],
        help: "The highest element that is not null, or null if there is none.",
        arity: 1..=1,
        signature: element_type,
        can_fail: never,
        kernel: |_| body(|call| extreme(call, Ordering::Greater)),
        properties: FunctionProperties::PICKING,
    },
];

/// Checks that the first argument is a list, and gives the type of its elements.
fn element_type(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match call.ty(0) {
        Type::List(element) => Ok((*element).clone()),
        Type::Null => call.fixed(&[Type::list(Type::Null)], Type::Null),
        _ => Err(call.mistyped(0, "list")),
    }
}

fn slice_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    if call.ty(0) == Type::String {
        return Err(call.mistyped(0, "list").help("for a part of a string, use `substring(s, start, length)`"));
    }
    let list = Type::list(element_type(call)?);
    call.fixed(&[list.clone(), Type::Int, Type::Int], list)
}

fn flatten_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match element_type(call)? {
        inner @ Type::List(_) => Ok(inner),
        Type::Null => call.fixed(&[Type::list(Type::list(Type::Null))], Type::list(Type::Null)),
        _ => Err(call.mistyped(0, "list of lists")),
    }
}

fn sum_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match element_type(call)? {
        ty @ (Type::Int | Type::Float | Type::Duration | Type::Null) => Ok(ty),
        Type::Decimal { scale, .. } => Ok(Type::wide_decimal(scale)),
        _ => Err(call.mistyped(0, "list of numbers or durations")),
    }
}

/// Whether the element at a position is not null.
fn validity(elements: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = elements.logical_nulls();
    move |position| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(position))
}

/// A new list for each row. `change` is given the positions of the row's elements, to reorder or remove.
fn rearrange(call: &Call, change: impl Fn(&mut Vec<usize>)) -> ArrayRef {
    let lists = call.lists(0);
    let (mut positions, mut of_row) = (Vec::new(), Vec::new());
    let offsets = OffsetBuffer::from_lengths((0..call.rows).map(|row| {
        of_row.clear();
        if !call.is_null(row) {
            of_row.extend(lists.get(row));
            change(&mut of_row);
        }
        positions.extend(of_row.iter().map(|&position| position as u32));
        of_row.len()
    }));
    call.list(offsets, take(lists.elements, &positions.into()))
}

pub fn reverse(call: &mut Call) -> ArrayRef {
    rearrange(call, |positions| positions.reverse())
}

fn sorted(call: &mut Call) -> ArrayRef {
    let elements = call.lists(0).elements;
    let order = order(elements, elements);
    rearrange(call, |positions| positions.sort_by(|&a, &b| order(a, b)))
}

fn unique(call: &mut Call) -> ArrayRef {
    let elements = call.lists(0).elements;
    let (order, is_valid) = (order(elements, elements), validity(elements));
    rearrange(call, |positions| {
        positions.retain(|&position| is_valid(position));
        // The sort is stable, so the first of equal elements is the one that is kept.
        positions.sort_by(|&a, &b| order(a, b));
        positions.dedup_by(|a, b| order(*a, *b).is_eq());
        positions.sort_unstable();
    })
}

/// A list for each row, of the elements in the ranges that `ranges_of` gives for it.
fn concat_ranges<R: Iterator<Item = Range<usize>>>(
    call: &mut Call,
    elements: &ArrayRef,
    ranges_of: impl Fn(usize) -> R,
) -> ArrayRef {
    let offsets = checked_offsets(call, |row| ranges_of(row).map(|range| range.len() as u64).sum());
    let mut positions = Vec::with_capacity(offsets[call.rows] as usize);
    for (row, length) in offsets.lengths().enumerate() {
        if length > 0 {
            positions.extend(ranges_of(row).flatten().map(|position| position as u32));
        }
    }
    call.list(offsets, take(elements, &positions.into()))
}

/// It counts as `substring` does.
fn slice(call: &mut Call) -> ArrayRef {
    let (lists, starts, lengths) = (call.lists(0), call.values::<i64>(1), call.values::<i64>(2));
    concat_ranges(call, lists.elements, |row| {
        let (whole, start) = (lists.get(row), starts.get(row));
        let count = whole.len() as i64;
        let skipped = if start < 0 { (count + start).max(0) } else { start.min(count) };
        let first = whole.start + skipped as usize;
        std::iter::once(first..first + lengths.get(row).clamp(0, count - skipped) as usize)
    })
}

/// A null among the lists adds nothing.
fn flatten(call: &mut Call) -> ArrayRef {
    let outer = call.lists(0);
    let inner = outer.elements.as_list::<i64>();
    let range_of = |list: usize| inner.offsets()[list] as usize..inner.offsets()[list + 1] as usize;
    concat_ranges(call, inner.values(), |row| outer.get(row).filter(|&list| inner.is_valid(list)).map(range_of))
}

pub fn index_of(call: &mut Call) -> ArrayRef {
    let (lists, needles) = (call.lists(0), &call.arguments[1]);
    let order = order(needles.stored(), lists.elements);
    let position = |row| lists.get(row).position(|element| order(needles.index(row), element).is_eq());
    Arc::new((0..call.rows).map(|row| position(row).map(|found| found as i64)).collect::<Int64Array>())
}

/// An element replaces the best so far if it compares with it as `better`.
fn extreme(call: &mut Call, better: Ordering) -> ArrayRef {
    let lists = call.lists(0);
    let (order, is_valid) = (order(lists.elements, lists.elements), validity(lists.elements));
    let best_of = |row| {
        let candidates = lists.get(row).filter(|&position| is_valid(position));
        let best = candidates.reduce(|best, next| if order(next, best) == better { next } else { best })?;
        Some(best as u32)
    };
    take(lists.elements, &(0..call.rows).map(best_of).collect::<UInt32Array>())
}

fn sum(result: &Type) -> Body {
    match *result {
        Type::Null => body(|call| new_null_array(call.result, call.rows)),
        Type::Float => body(|call| totals(call, |total: f64, value: f64| Some(total + value), Ok)),
        Type::Decimal { scale, .. } => {
            let digits = Digits::of(result);
            body(move |call| totals(call, i128::checked_add, |total| digits.rescale(total, scale)))
        }
        _ => body(|call| {
            let add = |total: i128, value: i64| Some(total + i128::from(value));
            totals(call, add, |total| i64::try_from(total).or(Err(OVERFLOW)))
        }),
    }
}

/// Adds up each list in the wider type `W`. `add` gives `None` on overflow, and `narrow` makes the result.
fn totals<T: ArrowNativeType, W: Default>(
    call: &mut Call,
    add: impl Fn(W, T) -> Option<W>,
    narrow: impl Fn(W) -> Result<T, &'static str>,
) -> ArrayRef {
    let lists = call.lists(0);
    let (values, is_valid) = (Values::<T>::of(lists.elements).0, validity(lists.elements));
    let values_of = |row| lists.get(row).filter(|&position| is_valid(position)).map(|position| values[position]);
    let totals = call.try_numbers(|row| narrow(values_of(row).try_fold(W::default(), &add).ok_or(OVERFLOW)?));
    let has_no_value = BooleanBuffer::collect_bool(call.rows, |row| values_of(row).next().is_none());
    arrow::compute::nullif(&totals, &BooleanArray::new(has_no_value, None)).expect("there is a total for each row")
}
