//! Frames of partial results that only their own accumulator can merge, such as those of a program's combiner.
//!
//! The pieces before and after each pivot are made for all frames at once, in about 2 log n calls on whole arrays.

use arrow::array::UInt32Array;

use crate::compute::select;
use crate::data::Rows;
use crate::support::diagnostic::Diagnostic;

/// Merges each row of the first partial results with the same row of the second, which comes after it.
type Merge<'a> = &'a dyn Fn(&Rows, &Rows) -> Result<Rows, Diagnostic>;

pub fn merged(partials: &Rows, starts: &[u32], merge: Merge) -> Result<Rows, Diagnostic> {
    let first = partials.len - starts.len();
    // The elements before each pivot go backwards from it. Each element has its distance from its pivot.
    let (mut before_pivots, mut distances_back, mut distances_on) = (Vec::new(), Vec::new(), Vec::new());
    // The frames that start before their pivot, each with the position of that piece.
    let (mut split_frames, mut early_pieces) = (Vec::new(), Vec::new());
    let (mut pivot, mut first_piece) = (0, 0);
    for (frame, &start) in (0u32..).zip(starts) {
        let position = first as u32 + frame;
        if frame == 0 || start > pivot {
            (pivot, first_piece) = (position, before_pivots.len() as u32);
            before_pivots.extend((start..pivot).rev());
            distances_back.extend(0..pivot - start);
        }
        distances_on.push(position - pivot);
        if start < pivot {
            split_frames.push(frame);
            early_pieces.push(first_piece + pivot - start - 1);
        }
    }
    let late = scan(&partials.slice(first, starts.len()), &distances_on, merge)?;
    if split_frames.is_empty() {
        return Ok(late);
    }
    let early = scan(&take(partials, &before_pivots), &distances_back, &|later, earlier| merge(earlier, later))?;
    let whole = merge(&take(&early, &early_pieces), &take(&late, &split_frames))?;
    let mut sources: Vec<u32> = (0..late.len as u32).collect();
    for (source, &frame) in (late.len as u32..).zip(&split_frames) {
        sources[frame as usize] = source;
    }
    Ok(take(&select::concat_rows(&[late, whole]), &sources))
}

/// Merges each element with all before it in its run. `distances` has each one's position in its run.
///
/// Neighbours are merged in pairs, and the pairs are scanned. That gives the result of every second element, and one
/// more merge gives those between.
fn scan(elements: &Rows, distances: &[u32], merge: Merge) -> Result<Rows, Diagnostic> {
    let seconds: Vec<u32> =
        (0u32..).zip(distances).filter(|(_, distance)| *distance % 2 == 1).map(|(at, _)| at).collect();
    if seconds.is_empty() {
        return Ok(elements.clone());
    }
    let firsts: Vec<u32> = seconds.iter().map(|second| second - 1).collect();
    let pair_distances: Vec<u32> = seconds.iter().map(|&second| distances[second as usize] / 2).collect();
    let of_pairs = scan(&merge(&take(elements, &firsts), &take(elements, &seconds))?, &pair_distances, merge)?;

    // Each result is one of the elements, then of the pairs' results, then of those between.
    let (mut sources, mut between, mut pairs_before) = (Vec::new(), Vec::new(), Vec::new());
    let (first_of_pairs, first_between) = (elements.len as u32, (elements.len + of_pairs.len) as u32);
    let mut pairs = 0;
    for (at, &distance) in (0u32..).zip(distances) {
        if distance == 0 {
            sources.push(at);
        } else if distance % 2 == 1 {
            sources.push(first_of_pairs + pairs);
            pairs += 1;
        } else {
            sources.push(first_between + between.len() as u32);
            between.push(at);
            pairs_before.push(pairs - 1);
        }
    }
    let of_between = merge(&take(&of_pairs, &pairs_before), &take(elements, &between))?;
    Ok(take(&select::concat_rows(&[elements.clone(), of_pairs, of_between]), &sources))
}

fn take(rows: &Rows, positions: &[u32]) -> Rows {
    select::take_rows(rows, &UInt32Array::from(positions.to_vec()))
}
