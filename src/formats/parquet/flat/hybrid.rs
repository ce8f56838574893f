//! Parquet's RLE/bit-packing hybrid, which encodes dictionary codes and levels. Each run starts with a varint: an even
//! one counts the repeats of one number, and an odd one counts groups of bit-packed numbers.

use bytes::Bytes;

use crate::compute::simd::with_simd;

/// Numbers are packed this many at a time, so a group takes as many bytes as a number takes bits.
const GROUP: usize = 8;
/// Room to load a whole word at the start of any number of a group.
const WINDOW: usize = 40;
/// A repeated number is written this many times at once, and the next run overwrites the excess.
pub const EXCESS: usize = 16;
const MIN_FOR_WHOLE_RUNS: usize = 64;

/// Calls a function that is compiled for each width. `None` for a width of 0.
macro_rules! for_width {
    ($width:expr, $function:ident $arguments:tt) => {
        for_width!($width, $function $arguments, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    ($width:expr, $function:ident $arguments:tt, $($constant:literal)*) => {
        match $width {
            $($constant => Some(with_simd!(#[inline(always)] || $function::<$constant> $arguments)),)*
            _ => None,
        }
    };
}

/// Each method gives `None` if the bytes are damaged.
pub struct HybridDecoder {
    bytes: Bytes,
    at: usize,
    width: usize,
    run: Run,
    /// What is left of a group that was only partly wanted, last first.
    spare: Vec<u32>,
}

enum Run {
    Repeated { number: u32, count: usize },
    Packed { groups: usize },
}

impl Run {
    fn is_over(&self) -> bool {
        matches!(self, Run::Repeated { count: 0, .. } | Run::Packed { groups: 0 })
    }
}

impl HybridDecoder {
    pub fn new(bytes: Bytes, width: u8) -> Option<HybridDecoder> {
        let run = Run::Packed { groups: 0 };
        let decoder = HybridDecoder { bytes, at: 0, width: width.into(), run, spare: Vec::new() };
        if width <= 32 { Some(decoder) } else { None }
    }

    /// Skips `wanted` numbers if one run says that they all equal `expected`.
    pub fn skip_repeats(&mut self, expected: u32, wanted: usize) -> Option<bool> {
        if self.spare.is_empty() {
            self.find_run()?;
        }
        match &mut self.run {
            Run::Repeated { number, count } if *number == expected && *count >= wanted => *count -= wanted,
            _ => return Some(false),
        }
        Some(true)
    }

    /// Passes over numbers, and unpacks only the group in which it stops.
    pub fn skip(&mut self, mut count: usize) -> Option<()> {
        let spare = count.min(self.spare.len());
        self.spare.truncate(self.spare.len() - spare);
        count -= spare;
        while count >= GROUP {
            self.find_run()?;
            match &mut self.run {
                Run::Repeated { count: left, .. } => {
                    let taken = count.min(*left);
                    (*left, count) = (*left - taken, count - taken);
                }
                Run::Packed { groups } => {
                    let taken = (count / GROUP).min(*groups);
                    (*groups, count) = (*groups - taken, count - taken * GROUP);
                    self.at += taken * self.width;
                }
            }
        }
        self.read(count, &mut Vec::new())
    }

    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Option<()> {
        let end = out.len() + count;
        while out.len() < end {
            if let Some(number) = self.spare.pop() {
                out.push(number);
                continue;
            }
            if self.run.is_over() && end - out.len() >= MIN_FOR_WHOLE_RUNS {
                self.read_whole_runs(end, out);
                if out.len() == end {
                    break;
                }
            }
            self.find_run()?;
            let wanted = end - out.len();
            match &mut self.run {
                Run::Repeated { number, count } => {
                    out.extend(std::iter::repeat_n(*number, wanted.min(*count)));
                    *count -= wanted.min(*count);
                }
                Run::Packed { groups } => {
                    let taken = wanted.div_ceil(GROUP).min(*groups);
                    let bytes = self.bytes.get(self.at..)?;
                    // Some writers leave out the padding of the last group.
                    if wanted.min(taken * GROUP) * self.width > 8 * bytes.len() {
                        return None;
                    }
                    let stored_end =
                        (8 * bytes.len()).checked_div(self.width).map_or(usize::MAX, |len| out.len() + len);
                    unpack(bytes, self.width, taken, out);
                    out.truncate(stored_end);
                    (*groups, self.at) = (*groups - taken, self.at + taken * self.width);
                    self.spare.extend(out.drain(end.min(out.len())..).rev());
                }
            }
        }
        Some(())
    }

    /// Runs are often only a few numbers long, so those that are plain and end by `end` are read in one tight loop.
    fn read_whole_runs(&mut self, end: usize, out: &mut Vec<u32>) {
        let (start, bytes) = (out.len(), self.bytes.get(self.at..).unwrap_or_default());
        out.resize(end + EXCESS, 0);
        let room = &mut out[start..];
        let (read, written) = for_width!(self.width, whole_runs(bytes, room)).unwrap_or((0, 0));
        out.truncate(start + written);
        self.at += read;
    }

    fn find_run(&mut self) -> Option<()> {
        while self.run.is_over() {
            let header = self.varint()?;
            self.run = if header & 1 == 1 {
                Run::Packed { groups: header >> 1 }
            } else {
                let bytes = self.bytes.get(self.at..self.at + self.width.div_ceil(8))?;
                self.at += bytes.len();
                let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
                Run::Repeated { number, count: header >> 1 }
            };
        }
        Some(())
    }

    fn varint(&mut self) -> Option<usize> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.bytes.get(self.at)?;
            self.at += 1;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

/// Appends whole groups. Missing bytes count as zeros.
fn unpack(bytes: &[u8], width: usize, groups: usize, out: &mut Vec<u32>) {
    let start = out.len();
    out.resize(start + groups * GROUP, 0);
    let out = out[start..].as_chunks_mut().0;
    for_width!(width, unpack_groups(bytes, out));
}

/// Gives how many bytes it has read and how many numbers it has written. It stops before a run that is near the end of the
/// bytes, has a header of over two bytes, or does not leave [`EXCESS`] places of `out`.
#[inline(always)]
fn whole_runs<const WIDTH: usize>(bytes: &[u8], out: &mut [u32]) -> (usize, usize) {
    let (mut read, mut written, wanted) = (0, 0, out.len() - EXCESS);
    while let Some(&head) = bytes[read..].first_chunk() {
        let head = u64::from_le_bytes(head);
        if head & 0x8080 == 0x8080 {
            break;
        }
        let is_long = (head >> 7 & 1) as usize;
        let (header, body) = ((head & 0x7f) as usize + is_long * (head >> 1 & 0x3f80) as usize, read + 1 + is_long);
        let is_packed = header & 1 == 1;
        let count = if is_packed { header / 2 * GROUP } else { header / 2 };
        let end = body + if is_packed { header / 2 * WIDTH } else { WIDTH.div_ceil(8) };
        if written + count > wanted || end + WINDOW > bytes.len() {
            break;
        }
        if is_packed {
            unpack_groups::<WIDTH>(&bytes[body..], out[written..written + count].as_chunks_mut().0);
        } else {
            let number = (head >> (8 + 8 * is_long) & ((1 << (8 * WIDTH.div_ceil(8))) - 1)) as u32;
            out[written..written + count.next_multiple_of(EXCESS)].as_chunks_mut().0.fill([number; EXCESS]);
        }
        (read, written) = (end, written + count);
    }
    (read, written)
}

#[inline(always)]
fn unpack_groups<const WIDTH: usize>(bytes: &[u8], out: &mut [[u32; GROUP]]) {
    #[cfg(target_arch = "x86_64")]
    if WIDTH <= MAX_VECTOR_WIDTH && out.len() * WIDTH + WINDOW <= bytes.len() && crate::compute::simd::has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { unpack_with_avx2::<WIDTH>(bytes, out) };
    }
    let numbers = |window: &[u8; WINDOW]| {
        std::array::from_fn(|position| {
            let bit = position * WIDTH;
            let word = u64::from_le_bytes(*window[bit / 8..].first_chunk().expect("the window has room"));
            (word >> (bit % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    for (position, group) in out.iter_mut().enumerate() {
        let rest = bytes.get(position * WIDTH..).unwrap_or_default();
        *group = match rest.first_chunk() {
            Some(window) => numbers(window),
            None => {
                let mut padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                numbers(&padded)
            }
        };
    }
}

/// A wider number may span more than the four bytes of its lane.
#[cfg(target_arch = "x86_64")]
const MAX_VECTOR_WIDTH: usize = 25;

/// A shuffle brings each number's four bytes to its lane, where they are shifted and masked. The compiler does not find that
/// by itself. A [`WINDOW`] must follow the start of each group.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn unpack_with_avx2<const WIDTH: usize>(bytes: &[u8], out: &mut [[u32; GROUP]]) {
    use std::arch::x86_64::*;
    use std::mem::transmute;
    // A shuffle stays within each half of a vector, so the second four numbers are loaded from their own start.
    let second_half = 4 * WIDTH / 8;
    let sources: [u8; 32] = std::array::from_fn(|at| (at / 4 * WIDTH / 8 + at % 4 - at / 16 * second_half) as u8);
    let shifts: [u32; GROUP] = std::array::from_fn(|position| (position * WIDTH % 8) as u32);
    let mask = _mm256_set1_epi32(((1u64 << WIDTH) - 1) as i32);
    // SAFETY: the arrays and the vectors have the same size, and any bits are valid in both. Each load is of sixteen bytes
    // within the window.
    unsafe {
        let (sources, shifts) = (transmute::<[u8; 32], __m256i>(sources), transmute::<[u32; GROUP], __m256i>(shifts));
        for (position, group) in out.iter_mut().enumerate() {
            let window = &bytes[position * WIDTH..][..WINDOW];
            let packed = _mm256_loadu2_m128i(window[second_half..].as_ptr().cast(), window.as_ptr().cast());
            let numbers = _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(packed, sources), shifts), mask);
            *group = transmute::<__m256i, [u32; GROUP]>(numbers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some runs of numbers, and their bytes.
    fn random_runs(random: &mut fastrand::Rng, width: usize) -> (Vec<u32>, Vec<u8>) {
        let (mut numbers, mut bytes) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            let (is_packed, most) = (random.bool(), random.choice([3, 3, 20, 70, 9000]).unwrap());
            let count = random.usize(1..if is_packed { most.min(70) } else { most });
            let mut header = count << 1 | usize::from(is_packed);
            while header >= 0x80 {
                bytes.push(header as u8 | 0x80);
                header >>= 7;
            }
            bytes.push(header as u8);
            if !is_packed {
                let number = random.u64(..1 << width) as u32;
                bytes.extend(&number.to_le_bytes()[..width.div_ceil(8)]);
                numbers.extend(std::iter::repeat_n(number, count));
                continue;
            }
            let run: Vec<u32> = (0..count * GROUP).map(|_| random.u64(..1 << width) as u32).collect();
            let bit = |at: usize| (run[at / width] >> (at % width) & 1) as u8;
            bytes.extend((0..count * width).map(|byte| (0..8).map(|at| bit(8 * byte + at) << at).sum::<u8>()));
            numbers.extend(run);
        }
        (numbers, bytes)
    }

    #[test]
    fn every_width_is_read_and_skipped_in_pieces_of_any_length() {
        let mut random = fastrand::Rng::with_seed(2);
        for width in 0..=32 {
            let (numbers, bytes) = random_runs(&mut random, width);
            let (mut decoder, mut rest) = (HybridDecoder::new(bytes.into(), width as u8).unwrap(), &numbers[..]);
            while !rest.is_empty() {
                let most = random.choice([10, 200, 20_000]).unwrap();
                let (piece, mut read) = (rest.split_off(..random.usize(..most).min(rest.len())).unwrap(), vec![7]);
                if random.u8(..5) == 0 {
                    decoder.skip(piece.len()).unwrap();
                } else {
                    decoder.read(piece.len(), &mut read).unwrap();
                    assert!(read[0] == 7 && read[1..] == *piece, "width {width}");
                }
            }
            assert!(decoder.read(100, &mut Vec::new()).is_none());
        }
    }
}
