//! How much of a file is sampled to learn its encoding and types, and telling the user what was detected.

use std::collections::HashMap;
use std::iter;

use rayon::prelude::*;

use super::{Chunk, TextCursor, TextFile};
use crate::formats::ReadRequest;
use crate::storage::InputFile;
use crate::storage::encoding::Basis;
use crate::support::{IoError, caller};

/// How much of each file is sampled. Many files share a budget, so that a program starts quickly.
pub fn sample_bytes(files: usize) -> usize {
    ((8 << 20) / files.max(1)).clamp(64 << 10, 1 << 20)
}

/// Calls `sample` on all of a file's unread chunks, several at a time, and gives `merge` the results in order.
pub fn sample_all<T: Send>(
    mut text: TextFile,
    sample: impl Fn(Chunk) -> Result<T, IoError> + Send + Sync,
    mut merge: impl FnMut(T),
) -> Result<(), IoError> {
    const CHUNK_BYTES: usize = 1 << 20;
    text.start = text.start.max(text.file.unread_from);
    let mut cursor = TextCursor::new(text, &ReadRequest { chunk_bytes: CHUNK_BYTES, ..ReadRequest::default() });
    loop {
        caller::check_cancelled()?;
        let chunks = iter::from_fn(|| cursor.next_chunk().transpose());
        let chunks: Vec<Chunk> = chunks.take(4 * rayon::current_num_threads()).collect::<Result<_, _>>()?;
        if chunks.is_empty() {
            return Ok(());
        }
        let rows = chunks.into_par_iter().filter(|chunk| chunk.oversized_len.is_none());
        for result in rows.map(&sample).collect::<Vec<_>>() {
            merge(result?);
        }
    }
}

/// Lists each file's encoding and other detected settings, once each. A setting of only some files says which.
pub fn summarize<'a>(files: impl ExactSizeIterator<Item = (&'a InputFile, &'a [String])>) -> Vec<String> {
    let total = files.len();
    let mut first_files: Vec<(String, &str)> = Vec::new();
    let mut counts: HashMap<String, usize> = HashMap::new();
    for (file, detected) in files {
        let charset = Some(file.charset()).filter(|charset| !charset.is_utf8() && charset.basis != Basis::Given);
        let encoding = charset.map(|charset| format!("encoding: \"{}\"", charset.encoding.name().to_lowercase()));
        for setting in encoding.into_iter().chain(detected.iter().cloned()) {
            if *counts.entry(setting.clone()).and_modify(|count| *count += 1).or_insert(1) == 1 {
                first_files.push((setting, &file.name));
            }
        }
    }
    let describe = |(setting, file): (String, &str)| match counts[&setting] {
        count if count == total => setting,
        1 => format!("{setting} ({file})"),
        count => format!("{setting} ({file} and {} more)", count - 1),
    };
    first_files.into_iter().map(describe).collect()
}
