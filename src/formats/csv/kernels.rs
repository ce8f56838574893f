//! The steps of a scan that depend on the processor. Each works on 64 bytes, as a mask with a bit for each.

pub const BLOCK: usize = 64;

/// A value of such a type is proof that this processor has its instructions.
pub trait Kernel: Copy {
    /// Which bytes equal `byte`.
    fn find(self, block: &[u8; BLOCK], byte: u8) -> u64;

    /// Sets each bit that has an odd number of set bits at or below it.
    #[inline(always)]
    fn running_parity(self, mask: u64) -> u64 {
        [1, 2, 4, 8, 16, 32].iter().fold(mask, |mask, shift| mask ^ (mask << shift))
    }

    /// Writes `base` plus the position of each set bit. What comes after those in `out` may be overwritten.
    #[inline(always)]
    fn positions(self, mut mask: u64, base: u32, out: &mut [u32; BLOCK]) {
        // A fixed number at a time, since a loop that stops at the last bit is mispredicted in nearly every block.
        for group in out.as_chunks_mut::<8>().0 {
            for position in group {
                *position = base + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                return;
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Portable;

impl Kernel for Portable {
    /// Eight bytes at a time, in an ordinary register.
    #[inline(always)]
    fn find(self, block: &[u8; BLOCK], byte: u8) -> u64 {
        const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
        const GATHER: u64 = 0x0102_0408_1020_4080;
        block.as_chunks::<8>().0.iter().enumerate().fold(0, |mask, (index, word)| {
            let difference = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
            let is_zero = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS) >> 7;
            mask | (is_zero.wrapping_mul(GATHER) >> 56) << (8 * index)
        })
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Kernel};

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        pub fn detect() -> Option<Avx2> {
            let is_present = is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("popcnt")
                && is_x86_feature_detected!("pclmulqdq");
            if is_present { Some(Avx2(())) } else { None }
        }
    }

    impl Kernel for Avx2 {
        #[inline(always)]
        fn find(self, block: &[u8; BLOCK], byte: u8) -> u64 {
            // SAFETY: `self` shows that AVX2 is present, and the two loads cover exactly the block.
            unsafe {
                let wanted = _mm256_set1_epi8(byte as i8);
                let low = _mm256_cmpeq_epi8(_mm256_loadu_si256(block.as_ptr().cast()), wanted);
                let high = _mm256_cmpeq_epi8(_mm256_loadu_si256(block[32..].as_ptr().cast()), wanted);
                u64::from(_mm256_movemask_epi8(low) as u32) | u64::from(_mm256_movemask_epi8(high) as u32) << 32
            }
        }

        #[inline(always)]
        fn running_parity(self, mask: u64) -> u64 {
            // SAFETY: `self` shows that carry-less multiplication is present.
            unsafe {
                _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(mask as i64), _mm_set1_epi8(-1))) as u64
            }
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx512(Avx2);

    impl Avx512 {
        pub fn detect() -> Option<Avx512> {
            let is_present = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2");
            if is_present { Avx2::detect().map(Avx512) } else { None }
        }
    }

    static BYTE_POSITIONS: [u8; BLOCK] = {
        let mut bytes = [0; BLOCK];
        let mut index = 0;
        while index < BLOCK {
            bytes[index] = index as u8;
            index += 1;
        }
        bytes
    };

    impl Kernel for Avx512 {
        #[inline(always)]
        fn find(self, block: &[u8; BLOCK], byte: u8) -> u64 {
            // SAFETY: `self` shows that AVX-512 is present, and the load covers exactly the block.
            unsafe { _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(block.as_ptr().cast()), _mm512_set1_epi8(byte as i8)) }
        }

        #[inline(always)]
        fn running_parity(self, mask: u64) -> u64 {
            self.0.running_parity(mask)
        }

        #[inline(always)]
        fn positions(self, mask: u64, base: u32, out: &mut [u32; BLOCK]) {
            // SAFETY: `self` shows that AVX-512 is present. The load and each store cover 64 bytes of their array.
            unsafe {
                let mut packed = _mm512_maskz_compress_epi8(mask, _mm512_loadu_si512(BYTE_POSITIONS.as_ptr().cast()));
                for (index, group) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                    let wide = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed));
                    let positions = _mm512_add_epi32(wide, _mm512_set1_epi32(base as i32));
                    _mm512_storeu_si512(group.as_mut_ptr().cast(), positions);
                    if mask.count_ones() as usize <= 16 * (index + 1) {
                        return;
                    }
                    packed = _mm512_alignr_epi32::<4>(packed, packed);
                }
            }
        }
    }
}
