//! Aggregates over a sliding **frame**, at a cost that does not grow with its size.
//!
//! A kernel here is given some elements, and for each of the last of them the position at which its frame starts. The
//! frame ends with the element itself, and the starts never go back:
//!
//! ```text
//! elements  4  1  7  2  5
//! starts          0  1  4        the frames are [4, 1, 7], [1, 7, 2] and [5]
//! ```
//!
//! What can be merged needs no subtraction, so a sum of floats does not drift. Some elements are **pivots**, and a frame
//! is merged from two pieces: from its start up to the last pivot, and from that pivot on. When a frame would start after
//! the pivot, its own element becomes the next one. Each element is then in one piece of each kind.

mod counted;
mod merged;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

pub use self::counted::{distinct_counts, distinct_values, modes, quantiles};
pub use self::merged::merged;
use super::order::float_rank;
use super::ordinals::{dense_ranks, ordinals};
use crate::data::Type;

/// `combine` must be associative.
#[inline]
fn fold<T: Copy>(len: usize, starts: &[u32], element: impl Fn(usize) -> T, combine: impl Fn(T, T) -> T) -> Vec<T> {
    let mut results = Vec::with_capacity(starts.len());
    // The pieces that end just before the pivot, shortest first, and the one that starts at it.
    let (mut before_pivot, mut pivot, mut from_pivot) = (Vec::<T>::new(), 0, None);
    for (position, start) in (len - starts.len()..).zip(starts.iter().map(|&start| start as usize)) {
        let latest = match from_pivot {
            Some(piece) if start <= pivot => combine(piece, element(position)),
            _ => {
                pivot = position;
                before_pivot.clear();
                for earlier in (start..pivot).rev().map(&element) {
                    before_pivot.push(before_pivot.last().map_or(earlier, |&piece| combine(earlier, piece)));
                }
                element(position)
            }
        };
        from_pivot = Some(latest);
        results.push(if start == pivot { latest } else { combine(before_pivot[pivot - start - 1], latest) });
    }
    results
}

/// The total of each frame, for ints, floats or decimals with no nulls. `None` if decimals overflow.
pub fn totals(values: &ArrayRef, starts: &[u32]) -> Option<ArrayRef> {
    match values.data_type() {
        DataType::Int64 => {
            let ints = values.as_primitive::<Int64Type>().values();
            Some(Arc::new(Int64Array::from(fold(ints.len(), starts, |at| ints[at], |a, b| a + b))))
        }
        DataType::Float64 => {
            let floats = values.as_primitive::<Float64Type>().values();
            Some(Arc::new(Float64Array::from(fold(floats.len(), starts, |at| floats[at], |a, b| a + b))))
        }
        decimal => {
            let (digits, has_wrapped) = (values.as_primitive::<Decimal128Type>().values(), Cell::new(false));
            let add = |a: i128, b: i128| {
                let (total, wraps) = a.overflowing_add(b);
                has_wrapped.set(has_wrapped.get() | wraps);
                total
            };
            let totals = Decimal128Array::from(fold(digits.len(), starts, |at| digits[at], add));
            if has_wrapped.get() { None } else { Some(Arc::new(totals.with_data_type(decimal.clone()))) }
        }
    }
}

/// The position of each frame's least or greatest value. That is a null only if the frame has nothing else.
pub fn extremes(values: &ArrayRef, ty: &Type, starts: &[u32], is_greatest: bool) -> UInt32Array {
    let ranks: ScalarBuffer<i64> = match values.as_primitive_opt::<Float64Type>() {
        // The zeros are equal, but `min` gives the negative one and `max` the other.
        Some(floats) => {
            let rank = |&value: &f64| float_rank(value) - i64::from(value == 0.0 && value.is_sign_negative());
            floats.values().iter().map(rank).collect()
        }
        None => ordinals(values).unwrap_or_else(|| dense_ranks(values, ty).0.into_iter().map(i64::from).collect()),
    };
    let (nulls, flip) = (values.logical_nulls(), if is_greatest { -1 } else { 0 });
    let element = |at: usize| (nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)), ranks[at] ^ flip, at as u32);
    fold(values.len(), starts, element, Ord::min).into_iter().map(|(_, _, at)| at).collect::<Vec<_>>().into()
}
