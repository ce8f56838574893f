//! The inner loops of kernels on numbers, shaped so that the compiler can vectorise them.

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ArrowNativeType;

use super::call::{Call, Values};
use crate::compute::simd::{low_bits, with_simd};

/// Maps the first argument.
#[inline]
pub fn map<A: ArrowNativeType, O: ArrowNativeType>(call: &Call, compute: impl Fn(A) -> O) -> ArrayRef {
    call.numbers(call.values(0).0.iter().map(|&value| compute(value)).collect())
}

/// Maps the first argument. `compute` also says whether the row fails.
#[inline]
pub fn map_checked<A: ArrowNativeType, O: ArrowNativeType>(
    call: &mut Call,
    reason: &'static str,
    compute: impl Fn(A) -> (O, bool),
) -> ArrayRef {
    let values = call.values(0);
    zip_or_redo(call, values, Values(&[()]), |a, ()| compute(a), |_, ()| Err(reason))
}

/// Maps the two arguments.
#[inline]
pub fn zip<A: ArrowNativeType, O: ArrowNativeType>(call: &Call, compute: impl Fn(A, A) -> O) -> ArrayRef {
    call.numbers(match (call.values(0).0, call.values(1).0) {
        (left, &[b]) => left.iter().map(|&a| compute(a, b)).collect(),
        (&[a], right) => right.iter().map(|&b| compute(a, b)).collect(),
        (left, right) => left.iter().zip(right).map(|(&a, &b)| compute(a, b)).collect(),
    })
}

/// Maps the two arguments. `compute` also says whether the row fails.
#[inline]
pub fn zip_checked<A: ArrowNativeType, O: ArrowNativeType>(
    call: &mut Call,
    reason: &'static str,
    compute: impl Fn(A, A) -> (O, bool),
) -> ArrayRef {
    let (left, right) = (call.values(0), call.values(1));
    zip_or_redo(call, left, right, compute, |_, _| Err(reason))
}

/// Runs `fast` on all rows without a branch. It also says whether its answer is wrong; only if one is, a second
/// pass finds those rows and gives them to `redo`.
#[inline]
pub fn zip_or_redo<A: Copy, B: Copy, O: ArrowNativeType>(
    call: &mut Call,
    left: Values<A>,
    right: Values<B>,
    fast: impl Fn(A, B) -> (O, bool),
    redo: impl Fn(A, B) -> Result<O, &'static str>,
) -> ArrayRef {
    let mut values = vec![O::default(); left.0.len().max(right.0.len())];
    let any_wrong = with_simd!(
        #[inline(always)]
        || match (left.0, right.0) {
            (left, &[b]) => fill(&mut values, left.iter().map(|&a| fast(a, b))),
            (&[a], right) => fill(&mut values, right.iter().map(|&b| fast(a, b))),
            (left, right) => fill(&mut values, left.iter().zip(right).map(|(&a, &b)| fast(a, b))),
        },
    );
    if any_wrong {
        for (row, value) in values.iter_mut().enumerate() {
            let (a, b) = (left.get(row), right.get(row));
            if fast(a, b).1 {
                match redo(a, b) {
                    Ok(redone) => *value = redone,
                    Err(reason) => call.fail(row, reason),
                }
            }
        }
    }
    call.numbers(values)
}

/// Writes the values, and says whether any is wrong.
#[inline(always)]
fn fill<O>(values: &mut [O], computed: impl Iterator<Item = (O, bool)>) -> bool {
    let mut any_wrong = 0u64;
    for (slot, (value, is_wrong)) in values.iter_mut().zip(computed) {
        any_wrong |= is_wrong as u64;
        *slot = value;
    }
    any_wrong != 0
}

/// Tests each pair of values.
#[inline]
pub fn test<'a, T: Copy>(left: Values<'a, T>, right: Values<'a, T>, holds: impl Fn(T, T) -> bool) -> BooleanBuffer {
    let mut words = vec![0; left.0.len().max(right.0.len()).div_ceil(64)];
    with_simd!(
        #[inline(always)]
        || {
            for (block, word) in words.iter_mut().enumerate() {
                let rest = |values: &'a [T]| &values[64 * block..values.len().min(64 * block + 64)];
                *word = match (left.0, right.0) {
                    (left, &[b]) => pack(rest(left).iter().map(|&a| holds(a, b))),
                    (&[a], right) => pack(rest(right).iter().map(|&b| holds(a, b))),
                    (left, right) => pack(rest(left).iter().zip(rest(right)).map(|(&a, &b)| holds(a, b))),
                };
            }
        },
    );
    BooleanBuffer::new(Buffer::from_vec(words), 0, left.0.len().max(right.0.len()))
}

#[inline]
pub fn test_each<T: Copy + Default>(values: &[T], holds: impl Fn(T) -> bool) -> BooleanBuffer {
    test(Values(values), Values(&[T::default()]), |value, _| holds(value))
}

/// Up to 64 bools as bits, the first one lowest. They go by way of bytes, since a loop that shifts is not vectorised.
#[inline(always)]
pub fn pack(bools: impl Iterator<Item = bool>) -> u64 {
    let mut bytes = [0u8; 64];
    bytes.iter_mut().zip(bools).for_each(|(byte, bool)| *byte = bool as u8);
    low_bits(&bytes)
}

/// Division by one positive number, done as a multiplication.
#[derive(Clone, Copy)]
pub struct Divisor {
    divisor: i64,
    reciprocal: u64,
    /// For values and divisors of 31 bits.
    half_reciprocal: u32,
    shift: u32,
}

impl Divisor {
    pub fn new(divisor: i64) -> Option<Divisor> {
        if divisor <= 0 {
            return None;
        }
        let shift = (divisor as u64).next_power_of_two().trailing_zeros();
        let reciprocal = |bits: u32| (1u128 << (bits + shift)) / divisor as u128 + 1;
        Some(Divisor { divisor, reciprocal: reciprocal(63) as u64, half_reciprocal: reciprocal(31) as u32, shift })
    }

    #[inline]
    pub fn value(self) -> i64 {
        self.divisor
    }

    /// For a value and a divisor of 31 bits. The product is then one that a vector instruction makes.
    #[inline(always)]
    pub fn floor_divide_half(self, value: i64) -> i64 {
        let sign = value >> 63;
        ((u64::from((value ^ sign) as u32) * u64::from(self.half_reciprocal)) >> (31 + self.shift)) as i64 ^ sign
    }

    #[inline(always)]
    pub fn modulo_half(self, value: i64) -> i64 {
        value.wrapping_sub(i64::from(self.floor_divide_half(value) as i32) * i64::from(self.divisor as i32))
    }

    #[inline(always)]
    pub fn remainder(self, value: i64, quotient: i64) -> i64 {
        value.wrapping_sub(quotient.wrapping_mul(self.divisor))
    }

    #[inline]
    pub fn floor_divide(self, value: i64) -> i64 {
        // For a negative value, floor(value / d) is !(!value / d), and `^ sign` is that `!`.
        let sign = value >> 63;
        let doubled = ((value ^ sign) as u64) << 1;
        (((doubled as u128 * self.reciprocal as u128) >> 64) as u64 >> self.shift) as i64 ^ sign
    }

    #[inline]
    pub fn modulo(self, value: i64) -> i64 {
        self.remainder(value, self.floor_divide(value))
    }

    /// Maps each value and its quotient.
    #[inline]
    pub fn map_quotients(self, values: &[i64], compute: impl Fn(i64, i64) -> i64) -> Vec<i64> {
        with_simd!(
            #[inline(always)]
            || {
                if values.iter().fold(self.divisor, |bits, value| bits | value) >> 31 != 0 {
                    return values.iter().map(|&value| compute(value, self.floor_divide(value))).collect();
                }
                let mut results = vec![0; values.len()];
                for (result, &value) in results.iter_mut().zip(values) {
                    *result = compute(value, self.floor_divide_half(value));
                }
                results
            },
        )
    }
}
