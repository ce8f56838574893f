//! Samples the rows that known files have gained, for a format in which any row may bring a new field.

use std::collections::HashMap;

use super::fingerprint::END_BYTES;
use super::listing::ListedFile;
use super::offsets::{FileEntry, FileOffsets, ReadState};
use super::open_file::OpenFile;
use super::probe::Prober;
use crate::formats::{self, InferredFiles, ReadRequest};
use crate::plan::endpoint::FileSource;
use crate::sources::stored_fields::StoredFields;

/// What is wrong with a file is passed over here, and reported when its turn comes.
pub fn infer_appended(
    source: &FileSource,
    files: &[ListedFile],
    offsets: &FileOffsets,
    stored: &StoredFields,
) -> Option<Box<dyn InferredFiles>> {
    let started = offsets.present().filter(|(_, entry)| !entry.is_unread());
    let started: HashMap<u64, &FileEntry> = started.map(|(_, entry)| (entry.stat.inode, entry)).collect();
    let prober = Prober::new(source, stored.clone(), &ReadRequest::default());
    let mut rests = files.iter().filter_map(|listed| {
        let entry = started.get(&listed.stat.inode)?;
        if entry.stat == listed.stat && entry.state == ReadState::Read {
            return None;
        }
        let opened = OpenFile::open(&listed.path, &prober).ok()??;
        // A file that was truncated and written again has only new rows.
        let is_same = entry.read.has_head(&opened.read_at(entry.start, END_BYTES).ok()?);
        Some((opened.file.clone(), entry.start + if is_same { entry.read.len } else { 0 }))
    });
    formats::of(source.format).infer_rests(&mut rests, source)
}
