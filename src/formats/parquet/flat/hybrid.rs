//! Parquet's RLE/bit-packing hybrid, which encodes dictionary codes and levels. Each run starts with a varint: an even
//! one counts the repeats of one number, and an odd one counts groups of bit-packed numbers.

use bytes::Bytes;

use crate::compute::simd::with_simd;

/// Numbers are packed this many at a time, so a group takes as many bytes as a number takes bits.
const GROUP: usize = 8;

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

    fn find_run(&mut self) -> Option<()> {
        while let Run::Repeated { count: 0, .. } | Run::Packed { groups: 0 } = self.run {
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
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => with_simd!(#[inline(always)] || unpack_groups::<$width>(bytes, out)),)*
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

#[inline(always)]
fn unpack_groups<const WIDTH: usize>(bytes: &[u8], out: &mut [[u32; GROUP]]) {
    // Room to load a whole word at the start of any number of a group.
    const WINDOW: usize = 40;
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
