//! Chooses vector instructions at run time, so that one build is fast on new processors and runs on old ones.

/// Runs a loop as compiled for AVX2, if the processor has that. Only what is inlined into `work` gains, so the closure
/// must be marked `#[inline(always)]`. Arm needs no such choice, since all its 64-bit processors have NEON.
///
/// It is a macro so that a profile names each loop after the function that has it.
macro_rules! with_simd {
    ($($work:tt)+) => {{
        let work = $crate::compute::simd::as_fn_once($($work)+);
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        match () {
            // SAFETY: the processor has every feature that the function is compiled for.
            #[cfg(target_arch = "x86_64")]
            () if $crate::compute::simd::has_avx2() => unsafe { with_avx2(work) },
            () => work(),
        }
    }};
}
pub(crate) use with_simd;

/// A closure that could be called again would be called through a shim, which is not inlined.
#[inline(always)]
pub fn as_fn_once<T, F: FnOnce() -> T>(work: F) -> F {
    work
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

/// Asks for a value to be brought into the cache, so that several misses are waited for at once.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address reads and writes nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch(value.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Bytes that are each 0 or 1 as bits, the first one lowest.
#[inline(always)]
pub fn low_bits(bytes: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8, _mm_slli_epi64};
        // SAFETY: every x86-64 processor has SSE2, and the load is of the sixteen bytes given.
        let of =
            |bytes: &[u8; 16]| unsafe { _mm_movemask_epi8(_mm_slli_epi64(_mm_loadu_si128(bytes.as_ptr().cast()), 7)) };
        bytes.as_chunks().0.iter().rfold(0, |bits, sixteen| bits << 16 | of(sixteen) as u64)
    }
    #[cfg(not(target_arch = "x86_64"))]
    low_bits_by_products(bytes)
}

/// Calls `visit` with each position of a byte. In short strings that is several times as fast as a search for each.
#[inline(always)]
pub fn for_each_position(bytes: &[u8], wanted: u8, mut visit: impl FnMut(usize)) {
    for start in (0..bytes.len()).step_by(64) {
        let end = bytes.len().min(start + 64);
        let mut bits = 0;
        for (number, sixteen) in bytes[start..end].as_chunks().0.iter().enumerate() {
            bits |= equal_bits(sixteen, wanted) << (16 * number);
        }
        match bytes[..end].last_chunk() {
            // These sixteen overlap the ones before.
            Some(last) => bits |= ((u128::from(equal_bits(last, wanted)) << (end - start)) >> 16) as u64,
            None => bits = bytes.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(byte == wanted)),
        }
        while bits != 0 {
            visit(start + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

#[inline(always)]
fn equal_bits(bytes: &[u8; 16], wanted: u8) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and the load is of the sixteen bytes given.
    unsafe {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(wanted as i8))) as u64
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(byte == wanted))
}

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn low_bits_by_products(bytes: &[u8; 64]) -> u64 {
    const GATHER: u64 = 0x0102_0408_1020_4080;
    bytes.as_chunks().0.iter().rfold(0, |bits, eight| bits << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_position_of_a_byte_is_visited_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let bytes: Vec<u8> = (0..len).map(|_| random.u8(..3)).collect();
            let mut visited = Vec::new();
            super::for_each_position(&bytes, 0, |position| visited.push(position));
            assert_eq!(visited, memchr::memchr_iter(0, &bytes).collect::<Vec<_>>());
        }
    }

    #[test]
    fn both_ways_of_gathering_bits_give_them_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in std::iter::repeat_with(|| random.u64(..)).take(1000) {
            let bytes = std::array::from_fn(|bit| (bits >> bit & 1) as u8);
            assert_eq!((super::low_bits(&bytes), super::low_bits_by_products(&bytes)), (bits, bits));
        }
    }
}
