//! Splits a buffer into parts that one thread can work on in memory.
//!
//! [`split`] and [`split_by_key`] use all threads, so they may not be called from within a task: while the task's thread
//! waited for the others, rayon could give it a second task.

use std::ops::{Range, RangeInclusive};

use arrow::array::ArrayRef;
use rayon::prelude::*;

use super::{MemoryPool, Result, SpillBuffer, SpillableRows};
use crate::compute::{hash, select};
use crate::data::Rows;

/// A chunk is split into a piece for each part. A piece that is smaller than this is not worth a write, nor the memory
/// that it takes to know where it is. That sets the most parts of one split, within these bounds.
const MIN_PIECE_BYTES: usize = 16 << 10;
const MAX_PARTS: RangeInclusive<usize> = 16..=512;
const MIN_PARTS_BY_KEY: usize = 8;
/// A part of this size is worked on mostly in the cache.
const TARGET_PART_BYTES: usize = 2 << 20;
const MAX_CHUNK_BYTES: usize = 16 << 20;

/// How many parts to split this many bytes into. It is 1 if the work is best done at once.
pub fn part_count(bytes: usize, memory: &MemoryPool) -> usize {
    let target = TARGET_PART_BYTES.min(memory.part_bytes() / 2).max(1);
    if bytes <= 2 * target {
        return 1;
    }
    let wanted = bytes.div_ceil(target);
    let most = (chunk_bytes(memory) / MIN_PIECE_BYTES).clamp(*MAX_PARTS.start(), *MAX_PARTS.end());
    // If the parts must be split again in any case, both splits make few parts, and so few and large pieces.
    let needs_second_split = bytes / most > memory.part_bytes();
    if needs_second_split { wanted.isqrt().min(most) } else { wanted.min(most) }
}

/// How many bytes of rows a thread splits at a time.
fn chunk_bytes(memory: &MemoryPool) -> usize {
    MAX_CHUNK_BYTES.min(memory.part_bytes())
}

/// Each row's part, among `count`. A part that is split again needs another `depth`, or its rows would stay together.
pub fn parts_by_hash(keys: &[ArrayRef], rows: usize, depth: u64, count: usize) -> Vec<u32> {
    hash::hash_rows(keys, rows).into_iter().map(|hash| hash::bucket(hash::mix(hash, depth), count)).collect()
}

/// Splits a buffer into `count` parts, where `parts_of` gives each row's part. A part keeps the order of its rows.
pub fn split(
    buffer: SpillBuffer,
    count: usize,
    memory: &MemoryPool,
    parts_of: impl Fn(&Rows) -> Vec<u32> + Sync,
) -> Result<Vec<SpillBuffer>> {
    let chunks = buffer.into_chunks(chunk_bytes(memory)).into_par_iter().with_max_len(1);
    let pieces = chunks.map(|chunk| split_chunk(chunk, count, memory, &parts_of)).collect::<Result<_>>()?;
    Ok(collect_parts(pieces, count))
}

/// As [`split`], but on the calling thread, so that a task may call it.
pub fn split_serially(
    buffer: SpillBuffer,
    count: usize,
    memory: &MemoryPool,
    parts_of: impl Fn(&Rows) -> Vec<u32>,
) -> Result<Vec<SpillBuffer>> {
    let chunks = buffer.into_chunks(chunk_bytes(memory)).into_iter();
    let pieces = chunks.map(|chunk| split_chunk(chunk, count, memory, &parts_of)).collect::<Result<_>>()?;
    Ok(collect_parts(pieces, count))
}

/// Returns a piece for each part that the chunk has rows of, with the number of that part.
fn split_chunk(
    chunk: SpillBuffer,
    count: usize,
    memory: &MemoryPool,
    parts_of: &impl Fn(&Rows) -> Vec<u32>,
) -> Result<Vec<(usize, SpillableRows)>> {
    // Once memory is short, the room that the chunks leave is kept free for the work on the parts.
    let is_memory_short = memory.state.files.are_in_use();
    let rows = chunk.into_rows()?;
    let (order, starts) = select::bucket_order(&parts_of(&rows), count);
    let mut pieces = Vec::new();
    for part in 0..count {
        let (start, end) = (starts[part], starts[part + 1]);
        if start < end {
            let piece = select::take_rows(&rows, &order.slice(start, end - start));
            pieces.push((part, if is_memory_short { memory.spill(&piece)? } else { memory.hold_piece(&piece)? }));
        }
    }
    Ok(pieces)
}

fn collect_parts(pieces_by_chunk: Vec<Vec<(usize, SpillableRows)>>, count: usize) -> Vec<SpillBuffer> {
    let mut parts: Vec<SpillBuffer> = std::iter::repeat_with(SpillBuffer::default).take(count).collect();
    for (part, piece) in pieces_by_chunk.into_iter().flatten() {
        parts[part].push(piece);
    }
    parts
}

/// Splits several buffers alike, so that all their rows with one key are in one part. `bytes_needed` says how much of a
/// part must be in memory at once. That stays above [`MemoryPool::part_bytes`] only if nearly all of a part has one key.
pub fn split_by_key<const N: usize>(
    buffers: [SpillBuffer; N],
    key_columns: Range<usize>,
    bytes_needed: fn(&[SpillBuffer; N]) -> usize,
    memory: &MemoryPool,
) -> Result<Vec<[SpillBuffer; N]>> {
    let mut parts = Vec::new();
    let mut too_large = vec![(buffers, 1, false)];
    while let Some((buffers, depth, had_stalled)) = too_large.pop() {
        let whole_bytes = bytes_needed(&buffers);
        let count = part_count(whole_bytes, memory);
        let most_rows = buffers.iter().map(|buffer| buffer.len).max().unwrap_or(0);
        if count == 1 || key_columns.is_empty() || most_rows <= 1 {
            parts.push(buffers);
            continue;
        }
        let count = count.min(most_rows).max(MIN_PARTS_BY_KEY);
        let parts_of = |rows: &Rows| parts_by_hash(&rows.columns[key_columns.clone()], rows.len, depth, count);
        let mut parts_by_buffer = Vec::new();
        for buffer in buffers {
            parts_by_buffer.push(split(buffer, count, memory, parts_of)?.into_iter());
        }
        for _ in 0..count {
            let part: [SpillBuffer; N] =
                std::array::from_fn(|buffer| parts_by_buffer[buffer].next().unwrap_or_default());
            if part.iter().all(|buffer| buffer.len == 0) {
                continue;
            }
            // A part that has hardly shrunk is mostly one key, which no further split would help. But with several
            // buffers it may be a different key in each, and those have met by chance, so it gets one more split.
            let bytes = bytes_needed(&part);
            let has_stalled = bytes >= whole_bytes / 10 * 9;
            let may_shrink = !has_stalled || (N > 1 && !had_stalled);
            if bytes > memory.part_bytes() && may_shrink {
                too_large.push((part, depth + 1, has_stalled));
            } else {
                parts.push(part);
            }
        }
    }
    Ok(parts)
}
