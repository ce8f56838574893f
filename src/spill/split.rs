//! Deals a pile into parts that one thread can work on in memory.
//!
//! It uses all threads, so it may not be called from within a task: while that waited, it could be given another.

use std::ops::Range;

use rayon::prelude::*;

use super::{Kept, Memory, Result, SpillBuffer};
use crate::compute::{hash, select};
use crate::data::Rows;

/// With more, the pieces that a chunk is dealt into would be too small to be worth a write each.
const MOST_PARTS: usize = 512;
/// A part of this size is worked on mostly in the cache.
const BEST_PART_BYTES: usize = 2 << 20;
const LARGEST_CHUNK_BYTES: usize = 16 << 20;

/// How many parts to deal this much into. It is 1 if the work is best done at once.
pub fn part_count(bytes: usize, memory: &Memory) -> usize {
    let best = BEST_PART_BYTES.min(memory.part_bytes() / 2).max(1);
    if bytes <= 2 * best { 1 } else { bytes.div_ceil(best).min(MOST_PARTS) }
}

/// Each part keeps the order of its rows.
pub fn deal(
    pile: SpillBuffer,
    count: usize,
    memory: &Memory,
    parts_of: impl Fn(&Rows) -> Vec<u32> + Sync,
) -> Result<Vec<SpillBuffer>> {
    let chunks = chunks(pile, memory).into_par_iter().with_max_len(1);
    Ok(gather(chunks.map(|chunk| deal_chunk(chunk, count, memory, &parts_of)).collect::<Result<_>>()?, count))
}

/// The same on the calling thread, and so the only function here that a task may call.
pub fn deal_alone(
    pile: SpillBuffer,
    count: usize,
    memory: &Memory,
    parts_of: impl Fn(&Rows) -> Vec<u32>,
) -> Result<Vec<SpillBuffer>> {
    let chunks = chunks(pile, memory).into_iter();
    Ok(gather(chunks.map(|chunk| deal_chunk(chunk, count, memory, &parts_of)).collect::<Result<_>>()?, count))
}

fn chunks(pile: SpillBuffer, memory: &Memory) -> Vec<SpillBuffer> {
    pile.into_chunks(LARGEST_CHUNK_BYTES.min(memory.working_bytes() / 2))
}

fn deal_chunk(
    chunk: SpillBuffer,
    count: usize,
    memory: &Memory,
    parts_of: &impl Fn(&Rows) -> Vec<u32>,
) -> Result<Vec<(usize, Kept)>> {
    let rows = chunk.into_rows()?;
    let (order, starts) = select::bucket_order(&parts_of(&rows), count);
    let piece = |range: &[usize]| memory.keep(&select::take_rows(&rows, &order.slice(range[0], range[1] - range[0])));
    let filled = starts.windows(2).enumerate().filter(|(_, range)| range[0] < range[1]);
    filled.map(|(part, range)| Ok((part, piece(range)?))).collect()
}

fn gather(dealt: Vec<Vec<(usize, Kept)>>, count: usize) -> Vec<SpillBuffer> {
    let mut parts: Vec<SpillBuffer> = std::iter::repeat_with(SpillBuffer::default).take(count).collect();
    dealt.into_iter().flatten().for_each(|(part, piece)| parts[part].push(piece));
    parts
}

/// Deals several piles alike, so that all rows with one key are in one part. `size` says how much of a part must be in
/// memory at once. A part is left larger than [`Memory::part_bytes`] only if nearly all of it has one key.
pub fn split_by_key<const N: usize>(
    piles: [SpillBuffer; N],
    keys: Range<usize>,
    size: fn(&[SpillBuffer; N]) -> usize,
    memory: &Memory,
) -> Result<Vec<[SpillBuffer; N]>> {
    const FEWEST_PARTS: usize = 8;
    let (mut parts, mut unsplit) = (Vec::new(), vec![(piles, 1)]);
    while let Some((piles, level)) = unsplit.pop() {
        let (whole, count) = (size(&piles), part_count(size(&piles), memory));
        let most_rows = piles.iter().map(|pile| pile.len).max().unwrap_or(0);
        if count == 1 || keys.is_empty() || most_rows <= 1 {
            parts.push(piles);
            continue;
        }
        let count = count.min(most_rows).max(FEWEST_PARTS);
        let parts_of = |rows: &Rows| {
            let hashes = hash::hash_rows(&rows.columns[keys.clone()], rows.len).into_iter();
            hashes.map(|hash| hash::bucket(hash::mix(hash, level), count)).collect()
        };
        let dealt = piles.into_iter().map(|pile| deal(pile, count, memory, parts_of).map(Vec::into_iter));
        let mut dealt = dealt.collect::<Result<Vec<_>>>()?;
        for _ in 0..count {
            let part: [SpillBuffer; N] = std::array::from_fn(|pile| dealt[pile].next().unwrap_or_default());
            match size(&part) {
                _ if part.iter().all(|pile| pile.len == 0) => {}
                bytes if bytes > memory.part_bytes() && bytes < whole / 10 * 9 => unsplit.push((part, level + 1)),
                _ => parts.push(part),
            }
        }
    }
    Ok(parts)
}
