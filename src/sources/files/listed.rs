//! A source that reads a fixed list of files from start to end, and keeps no position.
//!
//! In a cluster every process opens the same files, checks them against process 0's [`FileSignature`]s, and skips the
//! rows that are not its share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::vec;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{partitioned, paths};
use crate::formats::statistics::{self, WantedField};
use crate::formats::{self, Body, FileCursor, Findings, Found, InferredFiles, Limit, Morsels, ReadRequest, Slice};
use crate::plan::endpoint::{FileSource, SourceField};
use crate::plan::statistics::FieldStatistics;
use crate::sources::unread::first_rows;
use crate::sources::{
    Backlog, BatchSize, Divisibility, Resume, Source, SourceDescription, Split, SplitReader, UnreadSplits, Waiting,
};
use crate::storage::{self, InputFile};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// How much text a preview reads at a time.
const PREVIEW_CHUNK_BYTES: usize = 64 << 10;

pub struct ListedFiles {
    files: Vec<Arc<InputFile>>,
    inferred: Box<dyn InferredFiles>,
    samples_all: bool,
    note: Option<Diagnostic>,
}

/// Enough for another process to check that it has the same file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileSignature {
    path: String,
    size: u64,
    ends: Option<u64>,
}

impl ListedFiles {
    pub fn find(source: &FileSource) -> Result<Vec<Arc<InputFile>>, IoError> {
        open_all(paths::find_files(&source.paths)?)
    }

    /// The files as process 0 has found them. What they have grown by since is left out, as it is there.
    pub fn find_again(signatures: &[FileSignature]) -> Result<Vec<Arc<InputFile>>, IoError> {
        let mut files = Vec::new();
        for signature in signatures {
            let mut file = InputFile::new(signature.path.clone().into())?;
            if file.size < signature.size {
                return Err(file.bad_file("the file is shorter than process 0 finds it"));
            }
            file.size = signature.size;
            if hash_ends(&file) != signature.ends {
                return Err(file.bad_file("the file is not the same as process 0 finds it"));
            }
            files.push(Arc::new(file));
        }
        Ok(files)
    }

    /// Learns the files' fields from a sample of each.
    pub fn open(source: &FileSource, files: Vec<Arc<InputFile>>) -> Result<ListedFiles, IoError> {
        let inferred = formats::infer(source, files.clone())?;
        let note = partitioned::note_of_unused_keys(source, files.iter().filter_map(|file| file.path.as_deref()));
        Ok(ListedFiles { files, inferred, samples_all: source.options.samples_all, note })
    }

    pub fn new(files: Vec<Arc<InputFile>>, inferred: Box<dyn InferredFiles>) -> ListedFiles {
        ListedFiles { files, inferred, samples_all: false, note: None }
    }

    pub fn with_note(self, note: Option<Diagnostic>) -> ListedFiles {
        ListedFiles { note, ..self }
    }
}

pub(super) fn open_all(paths: Vec<PathBuf>) -> Result<Vec<Arc<InputFile>>, IoError> {
    let files: Vec<_> = paths.into_par_iter().map(InputFile::new).collect();
    files.into_iter().map(|file| file.map(Arc::new)).collect()
}

fn hash_ends(file: &InputFile) -> Option<u64> {
    storage::hash_ends::<4096>(&*file.object().ok()?, file.size).ok()
}

impl Source for ListedFiles {
    fn fields(&self) -> &[SourceField] {
        self.inferred.fields()
    }

    fn findings(&self) -> Findings {
        let mut findings = self.inferred.findings();
        findings.warnings.extend(self.note.clone());
        findings
    }

    fn reader(&self, request: &ReadRequest, _: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        Ok(reader(self.inferred.bodies(request), request))
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.inferred.estimated_rows()
    }

    fn statistics(&self, wanted: &[WantedField]) -> Vec<(usize, FieldStatistics)> {
        statistics::gather(&*self.inferred, wanted)
    }

    fn listed_files(&self) -> Option<Vec<&str>> {
        Some(self.files.iter().filter(|file| file.path.is_some()).map(|file| file.name.as_str()).collect())
    }

    fn would_read(&self, path: &str) -> bool {
        if storage::for_path(path).kind(Path::new(path)).is_none() {
            return false;
        }
        let target = paths::resolve(Path::new(path));
        self.files.iter().any(|file| {
            let Some(resolved) = file.path.as_deref().map(paths::resolve) else { return false };
            (resolved == target && !file.is_pipe()) || resolved.parent() == Some(&target)
        })
    }

    fn is_shareable(&self) -> bool {
        const PER_PROCESS: [&str; 3] = ["/dev/stdin", "/dev/fd", "/proc"];
        let is_common = |path: &Path| path.to_str().is_some() && !PER_PROCESS.iter().any(|own| path.starts_with(own));
        self.files.iter().all(|file| !file.is_pipe() && file.path.as_deref().is_some_and(is_common))
    }

    fn description(&self) -> SourceDescription {
        let signature =
            |file: &Arc<InputFile>| FileSignature { path: file.name.clone(), size: file.size, ends: hash_ends(file) };
        SourceDescription::Files { files: self.files.iter().map(signature).collect(), samples_all: self.samples_all }
    }
}

pub(super) fn reader(bodies: Vec<Body>, request: &ReadRequest) -> Box<dyn SplitReader> {
    Box::new(ListedReader {
        waiting: size_of(&bodies),
        may_block: bodies.iter().any(is_read_once),
        later_error: None,
        bodies: bodies.into_iter(),
        request: request.clone(),
        current: None,
        opened_files: 0,
        reported_finished: None,
        uncounted_bytes: 0,
        has_started: false,
        notices: Vec::new(),
    })
}

/// Whether it is a pipe or an embedder's feed.
fn is_read_once(body: &Body) -> bool {
    body.file().is_pipe() || body.file().path.is_none()
}

/// Columnar files state their rows. Text would have to be read to count them, so it is measured in bytes.
fn size_of(bodies: &[Body]) -> Waiting {
    let mut rows: u64 = 0;
    for body in bodies {
        match body {
            Body::Columnar(file) => rows = rows.saturating_add(file.table.rows.unwrap_or(0)),
            Body::Text(_) => return Waiting::Bytes(bodies.iter().map(|body| body.file().size).sum()),
        }
    }
    Waiting::Rows(rows)
}

struct ListedReader {
    waiting: Waiting,
    bodies: vec::IntoIter<Body>,
    request: ReadRequest,
    current: Option<CurrentFile>,
    opened_files: u32,
    /// How many files were finished when `event_time` was last told.
    reported_finished: Option<u32>,
    /// The bytes of finished files that no slice has counted.
    uncounted_bytes: u64,
    has_started: bool,
    /// Whether it reads a pipe or an embedder's feed, where looking for a row may wait for a long time.
    may_block: bool,
    /// An error after the end of a full batch. That batch still ends well, and the next one fails.
    later_error: Option<IoError>,
    notices: Vec<String>,
}

struct CurrentFile {
    cursor: FileCursor,
    /// Kept for a preview, until a row has been given out.
    unread_body: Option<Body>,
    name: String,
    divisibility: Divisibility,
    /// The stored bytes that its slices have yet to count.
    bytes_left: u64,
}

impl ListedReader {
    /// Moves on until the current file has rows, and says whether there is such a file.
    fn find_row(&mut self) -> Result<bool, IoError> {
        loop {
            if let Some(file) = &mut self.current {
                if file.cursor.find_row()? == Found::Row {
                    return Ok(true);
                }
                self.notices.extend(file.cursor.take_notices());
                self.uncounted_bytes += file.bytes_left;
                self.current = None;
            }
            let Some(body) = self.bodies.next() else { return Ok(false) };
            let is_stream = matches!(&body, Body::Columnar(file) if file.table.rows.is_none());
            let file = body.file().clone();
            self.opened_files += 1;
            self.current = Some(CurrentFile {
                unread_body: Some(body.clone()),
                cursor: FileCursor::new(body, &self.request),
                name: file.name.clone(),
                divisibility: if file.is_seekable() && !is_stream {
                    Divisibility::Divisible
                } else {
                    Divisibility::Whole
                },
                bytes_left: file.size,
            });
        }
    }

    fn slice(&mut self, cut: impl FnOnce(&mut FileCursor) -> Result<Slice, IoError>) -> Result<Slice, IoError> {
        let file = self.current.as_mut().expect("a split was named");
        file.unread_body = None;
        let mut slice = cut(&mut file.cursor)?;
        // A file that is not divisible lies where its first byte falls, so its bytes count only once it has ended.
        if file.divisibility != Divisibility::Divisible {
            slice.bytes = 0;
        }
        file.bytes_left = file.bytes_left.saturating_sub(slice.bytes);
        Ok(slice)
    }
}

impl SplitReader for ListedReader {
    /// The first batch is there even if it has no row.
    fn start_batch(&mut self) -> Result<Option<Waiting>, IoError> {
        if let Some(error) = self.later_error.take() {
            return Err(error);
        }
        let is_first = !std::mem::replace(&mut self.has_started, true);
        Ok(if is_first || self.find_row()? { Some(self.waiting) } else { None })
    }

    fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        self.find_row()?;
        let Some(file) = &self.current else { return Ok(None) };
        let (id, uncounted_bytes) = (self.opened_files - 1, std::mem::take(&mut self.uncounted_bytes));
        Ok(Some(Split { id, name: file.name.clone(), divisibility: file.divisibility, uncounted_bytes }))
    }

    fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.slice(|cursor| cursor.take(limit))
    }

    fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.slice(|cursor| cursor.skip(limit))
    }

    /// The backlog should name a file only if it has a row, so this looks for one.
    fn end_batch(&mut self, batch: &BatchSize) {
        if batch.is_full && !self.may_block {
            self.later_error = self.find_row().err();
        }
    }

    fn backlog(&self) -> Backlog {
        let mut splits = Vec::new();
        if self.current.is_some() {
            splits.push(self.opened_files - 1);
        }
        if self.bodies.len() > 0 {
            splits.push(self.opened_files);
        }
        // Only tracked sources report their bytes.
        Backlog { bytes: 0, splits }
    }

    fn take_unread_splits(&mut self) -> UnreadSplits {
        let finished = self.opened_files - u32::from(self.current.is_some());
        let mut unread = UnreadSplits::as_of_now([]);
        match self.reported_finished.replace(finished) {
            Some(before) => unread.finished_files = (before..finished).collect(),
            None => unread.listed_files = Some((finished..self.opened_files + self.bodies.len() as u32).collect()),
        }
        unread
    }

    fn preview(&self, file: u32) -> Option<(String, Morsels)> {
        let body = match file.checked_sub(self.opened_files) {
            Some(position) => self.bodies.as_slice().get(position as usize)?,
            None => self.current.as_ref()?.unread_body.as_ref()?,
        };
        if is_read_once(body) {
            return None;
        }
        // With a limit on rows, the cursor counts them.
        let request = ReadRequest { batch_rows: Some(1), chunk_bytes: PREVIEW_CHUNK_BYTES, ..self.request.clone() };
        let mut cursor = FileCursor::new(body.clone(), &request);
        let name = body.file().name.clone();
        let rows = first_rows(move |limit| match cursor.find_row()? {
            Found::Row => cursor.take(limit).map(Some),
            _ => Ok(None),
        });
        Some((name, rows))
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn is_replicated(&self) -> bool {
        true
    }
}
