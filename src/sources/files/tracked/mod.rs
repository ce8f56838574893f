//! Sources of files that go on from where they were: under a checkpoint, or while they are followed.
//!
//! A name says little of a log, which is renamed, copied, truncated and compressed. So each file that has been read has an
//! entry in the `offsets`, with a `fingerprint` of the part that was read, and is known again by its content. Say that
//! `app.log` was read up to byte 900, and has since been rotated:
//!
//! 1. `discovery` lists the files, and finds two that it has no unchanged entry for: `app.log` and `app.log.1`.
//! 2. The `index` offers that entry for both. `compare` finds that `app.log.1` starts with those 900 bytes, and that `app.log` does not.
//! 3. The `matcher` moves the entry to `app.log.1`, and adds one for the new `app.log`.
//! 4. The `queue` opens a `cursor` at byte 900 of the first, and then at the start of the second.
//!
//! The `reader` gives those rows, and those of any `pipe`, to the assigner. While following, `watch` says when to look again.
//! Files may change between any two system calls, so every read goes through an `open_file`, which notices truncation.

mod appended;
mod compare;
mod cursor;
mod decoding;
mod discovery;
mod fingerprint;
mod index;
mod inference;
mod listing;
mod matcher;
mod offsets;
mod open_file;
mod piece;
mod pipe;
mod probe;
mod queue;
mod reader;
mod status;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use self::listing::TrackedPaths;
pub use self::piece::{FilePiece, PieceReader};
use self::probe::Prober;
use self::reader::TrackedReader;
use super::partitioned;
use crate::data::Field;
use crate::formats::{Findings, ReadRequest, hive};
use crate::plan::endpoint::{FileSource, SourceField, Tracking};
use crate::sources::stored_fields::StoredFields;
use crate::sources::{Progress, Resume, Source, SourceDescription, SourceStatus, SplitReader};
use crate::storage::InputFile;
use crate::support::IoError;

/// The types in `progress` still hold, unless `schema:` overrides them, and files that it knows to be unchanged are not opened.
/// `reuse_pipes` may replace the source's pipes with those that an earlier compilation has sampled.
pub fn open_tracked(
    source: &FileSource,
    tracking: &Tracking,
    progress: &Progress,
    reuse_pipes: impl FnOnce(&mut [Arc<InputFile>]),
) -> Result<Box<dyn Source>, IoError> {
    let earlier = StoredFields::load(progress)?;
    let is_partitioned = match (source.options.hive, &earlier) {
        (None, Some(earlier)) => earlier.keys.is_some(),
        _ => partitioned::is_partitioned(source)?,
    };
    let mut paths = TrackedPaths::new(&source.paths, tracking, is_partitioned)?;
    reuse_pipes(&mut paths.pipes);
    let paths = Arc::new(paths);
    let keys = if is_partitioned { infer_keys(source, &paths, earlier.as_ref())? } else { Vec::new() };
    let is_first_run = earlier.is_none();
    let (mut stored, mut findings) =
        inference::infer_fields(&partitioned::without_declared_keys(source, &keys, &[]), &paths, progress, earlier)?;
    stored.report(&mut findings);
    stored.keys = if is_partitioned { Some(keys.clone()) } else { None };
    if !is_partitioned && is_first_run {
        let files = paths.list()?;
        findings.warnings.extend(partitioned::note_of_unused_keys(source, files.iter().map(|file| file.path.path())));
    }

    let of_files = partitioned::without_declared_keys(source, &keys, &stored.source_fields());
    let mut in_use = stored.clone();
    in_use.declare(&of_files.schema, source.format);
    in_use.resolve_ambiguous(&source.options);
    let mut fields = in_use.source_fields();
    let key_fields = partitioned::key_fields(source, &keys, &fields);
    findings.key_count = key_fields.len();
    fields.extend(key_fields);
    Ok(Box::new(TrackedFiles { source: of_files, paths, stored, in_use, fields, findings }))
}

/// The keys that the checkpoint has, with the types that they have there, and then those of new folders.
fn infer_keys(
    source: &FileSource,
    paths: &TrackedPaths,
    earlier: Option<&StoredFields>,
) -> Result<Vec<Field>, IoError> {
    let mut keys = earlier.and_then(|earlier| earlier.keys.clone()).unwrap_or_default();
    let files = paths.list()?;
    // Until there is a folder, nothing tells which fields of `schema:` are keys.
    if files.is_empty() && keys.is_empty() && paths.tracking.follows {
        return Err(IoError::NoDataYet(source.paths.join(", ")));
    }
    for key in partitioned::infer_keys(source, files.iter().map(|file| hive::folder_of(file.path.path()))) {
        if keys.iter().all(|known| known.name != key.name) {
            keys.push(key);
        }
    }
    Ok(keys)
}

struct TrackedFiles {
    source: FileSource,
    paths: Arc<TrackedPaths>,
    /// What the checkpoint is to store, once rows have been read.
    stored: StoredFields,
    /// The same with this run's `schema:` and options applied.
    in_use: StoredFields,
    fields: Vec<SourceField>,
    findings: Findings,
}

impl Source for TrackedFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        self.findings.clone()
    }

    fn reader(&self, request: &ReadRequest, resume: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        let prober = Prober::new(&self.source, self.in_use.clone(), request);
        Ok(Box::new(TrackedReader::new(self.paths.clone(), prober, &self.stored, resume)?))
    }

    fn would_read(&self, path: &str) -> bool {
        self.paths.would_read(path)
    }

    fn description(&self) -> SourceDescription {
        SourceDescription::Fields([self.in_use.to_entry()].into())
    }

    fn status(&self, progress: &Progress) -> Result<SourceStatus, IoError> {
        let prober = Prober::new(&self.source, self.in_use.clone(), &ReadRequest::default());
        status::describe(&self.paths, &prober, progress)
    }
}
