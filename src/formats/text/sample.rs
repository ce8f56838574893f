//! How much of a file is looked at to learn its encoding and types.

use std::iter;

use rayon::prelude::*;

use super::{Chunk, TextCursor, TextFile};
use crate::formats::ReadRequest;
use crate::support::IoError;

/// How much of each file is sampled. Many files share a budget, so that a program starts quickly.
pub fn sample_bytes(files: usize) -> usize {
    ((8 << 20) / files.max(1)).clamp(64 << 10, 1 << 20)
}

/// Has `look` go over all of a file's chunks, several at a time, and gives `take` its findings in order.
pub fn sample_all<T: Send>(
    text: TextFile,
    look: impl Fn(Chunk) -> Result<T, IoError> + Send + Sync,
    mut take: impl FnMut(T),
) -> Result<(), IoError> {
    const CHUNK_BYTES: usize = 1 << 20;
    let mut cursor = TextCursor::new(text, &ReadRequest { chunk_bytes: CHUNK_BYTES, ..ReadRequest::default() });
    loop {
        let chunks = iter::from_fn(|| cursor.next_chunk().transpose());
        let chunks: Vec<Chunk> = chunks.take(4 * rayon::current_num_threads()).collect::<Result<_, _>>()?;
        if chunks.is_empty() {
            return Ok(());
        }
        for finding in chunks.into_par_iter().map(&look).collect::<Vec<_>>() {
            take(finding?);
        }
    }
}
