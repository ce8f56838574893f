//! Finds the end of a run of digits or of plain string bytes, many bytes at a time.

/// The first position from `at` that holds no digit.
#[inline(always)]
pub fn end_of_digits(bytes: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        // Digits become 0 to 9, and adding 0x76 lifts anything greater into the top bit.
        // A carry can only spoil the bytes after the first that is no digit.
        let values = u64::from_le_bytes(*word) ^ (EACH * u64::from(b'0'));
        let others = (values.wrapping_add(EACH * 0x76) | values) & (EACH * 0x80);
        if others != 0 {
            return at + others.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    first_from(bytes, at, |byte| !byte.is_ascii_digit())
}

/// The first position from `at` that holds a quote, a backslash or a control character, or else the end.
#[inline(always)]
pub fn end_of_plain_text(bytes: &[u8], at: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    let at = {
        let mut at = at;
        while let Some(block) = bytes.get(at..at + 16).and_then(<[u8]>::first_chunk) {
            let special = special_bytes(block);
            if special != 0 {
                return at + special.trailing_zeros() as usize;
            }
            at += 16;
        }
        at
    };
    first_from(bytes, at, is_special)
}

fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < b' '
}

/// A bit for each byte that [`is_special`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn special_bytes(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads exactly the block.
    unsafe {
        let block = _mm_loadu_si128(block.as_ptr().cast());
        let quotes = _mm_cmpeq_epi8(block, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(block, _mm_set1_epi8(b'\\' as i8));
        let controls = _mm_cmpeq_epi8(block, _mm_min_epu8(block, _mm_set1_epi8(0x1f)));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
    }
}

fn first_from(bytes: &[u8], at: usize, test: impl Fn(u8) -> bool) -> usize {
    (at..bytes.len()).find(|&at| test(bytes[at])).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_searches_agree_with_plain_ones_for_every_byte_in_every_place() {
        for (byte, place) in (0..=255).flat_map(|byte| (0..40).map(move |place| (byte, place))) {
            let mut bytes = [b'7'; 40];
            bytes[place] = byte;
            for at in [0, 3, 30, 40] {
                assert_eq!(end_of_digits(&bytes, at), first_from(&bytes, at, |byte| !byte.is_ascii_digit()));
                assert_eq!(end_of_plain_text(&bytes, at), first_from(&bytes, at, is_special));
            }
        }
    }
}
