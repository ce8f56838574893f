//! Widens short floats to the number that their writer meant.
//!
//! The 32-bit float nearest to 0.1 is 0.100000001490116. Widened by its bits, it would fail `x == 0.1` and `x <= 0.1`. So it
//! becomes the 64-bit float nearest to its shortest decimal form, which is what the same data gives in CSV or JSON.
//! Distinct values stay distinct and in order, so the bounds in a file's statistics widen in the same way.

use arrow::datatypes::{ArrowPrimitiveType, Float16Type};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// The powers of ten that a 64-bit float holds exactly.
const POWERS_OF_TEN: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

#[inline]
pub fn widen_single(value: f32) -> f64 {
    // Neighbouring floats are 2^-bits apart. That gap holds at most one number with so many decimals, and at least one
    // with a decimal more. 1233 / 4096 is log10(2).
    let bits = 150 - ((value.to_bits() >> 23) & 0xff) as i32;
    let decimals = ((bits * 1233) >> 12) as usize;
    if decimals < POWERS_OF_TEN.len() - 1 {
        let (short, long) = (round(value.into(), decimals), round(value.into(), decimals + 1));
        let shortest = if short as f32 == value { short } else { long };
        if shortest as f32 == value {
            return shortest;
        }
    }
    if value == 0.0 || !value.is_finite() { value.into() } else { widen_through_text(value) }
}

#[cold]
fn widen_through_text(value: f32) -> f64 {
    fast_float2::parse(ryu::Buffer::new().format_finite(value)).unwrap_or(value.into())
}

pub fn widen_half(value: Half) -> f64 {
    const MAX_DECIMALS: usize = 9;
    let mut rounded = (0..=MAX_DECIMALS).map(|decimals| round(value.to_f64(), decimals));
    rounded.find(|&short| Half::from_f64(short) == value).unwrap_or(value.to_f64())
}

/// Dividing two exact numbers rounds correctly, so this gives the float that parsing the digits would.
#[inline]
fn round(value: f64, decimals: usize) -> f64 {
    // A float this large has no fraction, so adding it rounds. `f64::round` is a call on many processors.
    const NO_FRACTION: f64 = (1u64 << 52) as f64;
    let scale = POWERS_OF_TEN[decimals];
    ((value.abs() * scale + NO_FRACTION - NO_FRACTION) / scale).copysign(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_becomes_its_shortest_decimal() {
        let mut random = fastrand::Rng::with_seed(1);
        let powers_of_two = (0..255).map(|exponent| exponent << 23);
        for bits in powers_of_two.chain((0..300_000).map(|_| random.u32(..))) {
            let value = f32::from_bits(bits);
            if value.is_finite() {
                assert_eq!(widen_single(value).to_bits(), widen_through_text(value).to_bits(), "{value:e}");
            }
        }
        assert!(widen_single(f32::NAN).is_nan() && widen_single(f32::NEG_INFINITY) == f64::NEG_INFINITY);
    }

    #[test]
    fn halves_stay_in_order() {
        let widened: Vec<f64> = (0..=Half::INFINITY.to_bits()).map(|bits| widen_half(Half::from_bits(bits))).collect();
        assert!(widened.is_sorted_by(|a, b| a < b));
        assert_eq!(widen_half(Half::from_f64(0.1)), 0.1);
    }
}
