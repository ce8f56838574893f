//! Choosing a tracked source's fields: those that the checkpoint has, then those of new files, then `schema:`.
//!
//! A stored type never changes by inference, since states and outputs already hold values of it. Only a field that has had
//! no value still waits for its type, and a record gains fields as a row does. Files are sampled as an untracked source's
//! are, but only up to their last whole row: the `1` of a `1.5` being written must not mean `int`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::appended::infer_appended;
use super::listing::{ListedFile, TrackedPaths};
use super::offsets::{FileOffsets, IgnoreReason, ReadState};
use super::open_file::OpenFile;
use super::probe::{Probe, Prober};
use crate::formats::text::{MAX_ROW_BYTES, TextFormat, sample_bytes, whole_records_so_far};
use crate::formats::{self, Body, Findings, InferredFiles, KnownField, ReadRequest};
use crate::plan::endpoint::{FieldOrigin, FileSource, ReadOptions, SourceField};
use crate::sources::Progress;
use crate::sources::stored_fields::StoredFields;
use crate::storage::InputFile;
use crate::storage::encoding::Basis;
use crate::support::IoError;

const MAX_HEADER_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 1 << 20;
/// Further files are sampled by their path, since a process may open only so many.
const MAX_HELD_OPEN: usize = 128;
/// How often the sample is taken if files are truncated or removed meanwhile.
const ATTEMPTS: usize = 16;

/// The fields for the checkpoint to store, and what any new sample showed.
type Inferred = (StoredFields, Findings);

pub fn infer_fields(source: &FileSource, paths: &TrackedPaths, progress: &Progress) -> Result<Inferred, IoError> {
    let offsets = FileOffsets::load(progress)?;
    let mut files = paths.list()?;
    if !paths.tracking.follows {
        refuse_unmatched_path(paths, &files, &offsets)?;
    }
    let (stored, mut findings) = (StoredFields::load(progress)?, Findings::default());
    if source.format.fields() == FieldOrigin::Fixed {
        findings.is_partial = stored.is_none();
        let is_late = stored.map_or_else(|| has_late_encoding(source, &files), |stored| stored.has_late_encoding);
        return Ok((fields_of(source, Some(formats::infer(source, Vec::new())?), is_late), findings));
    }
    let Some(mut stored) = stored else { return infer_first_fields(source, paths, files) };
    stored.apply(&source.options.inference);
    if !stored.blank_fields().is_empty() {
        if source.options.samples_all {
            fill_blanks(&mut stored, source, paths, &files, &offsets);
        } else {
            findings.is_partial = true;
        }
    }
    if !stored.is_only_schema {
        if let Some(appended) = infer_appended(source, &files, &offsets, &stored) {
            stored.add_from(appended.as_ref());
            findings.is_partial |= appended.findings().is_partial;
        }
        let read = offsets.present().filter(|(_, entry)| !entry.is_unread());
        let read: HashSet<u64> = read.map(|(_, entry)| entry.stat.inode).collect();
        let is_ignored = |file: &ListedFile| offsets.ignored().get(&file.path).is_some_and(|old| old.stat == file.stat);
        files.retain(|file| !read.contains(&file.stat.inode) && !is_ignored(file));
        // What is wrong with a new file is reported when its turn comes.
        let mut source = FileSource { schema: Vec::new(), ..source.clone() };
        source.options.known_fields = stored.known.iter().map(|known| known.source.field.clone()).collect();
        let mut sample = Sample::new(&source, Vec::new());
        if sample.add_files(&files, paths.tracking.follows, stored.has_late_encoding).is_ok()
            && !sample.with_rows.is_empty()
            && let Ok(inferred) = formats::infer(&source, sample.with_rows.clone())
        {
            stored.add_from(inferred.as_ref());
            findings.warnings = inferred.findings().warnings;
            findings.is_partial |= inferred.findings().is_partial || sample.is_partial;
        }
    }
    Ok((stored, findings))
}

/// Looks in all of each file that has unread rows for values of the fields that have no type yet.
fn fill_blanks(
    stored: &mut StoredFields,
    source: &FileSource,
    paths: &TrackedPaths,
    files: &[ListedFile],
    offsets: &FileOffsets,
) {
    let read = offsets.present().filter(|(_, entry)| entry.state == ReadState::Read);
    let read: HashMap<u64, _> = read.map(|(_, entry)| (entry.stat.inode, &entry.stat)).collect();
    let unread: Vec<_> = files.iter().filter(|file| read.get(&file.stat.inode) != Some(&&file.stat)).cloned().collect();
    let source = FileSource { schema: Vec::new(), ..source.clone() };
    let mut sample = Sample::new(&source, paths.pipes.clone());
    // What is wrong with a file is reported when its turn comes, and must not hide the values in the files before it.
    for file in unread.chunks(1) {
        let _ = sample.add_files(file, paths.tracking.follows, stored.has_late_encoding);
    }
    let infer = |files: &[Arc<InputFile>]| formats::infer(&source, files.to_vec()).ok();
    let samples = match &sample.with_rows[..] {
        [] => Vec::new(),
        files => infer(files).map_or_else(|| files.chunks(1).filter_map(infer).collect(), |all| vec![all]),
    };
    for inferred in samples {
        let field = |(column, source): (usize, &SourceField)| KnownField {
            source: source.clone(),
            is_declared: false,
            details: inferred.details(column),
        };
        stored.fill_blanks(inferred.fields().iter().enumerate().map(field).collect(), inferred.findings().time_fields);
    }
}

/// Whether some file starts as ASCII and is not UTF-8 further on. Only a sample of all of it can show that.
fn has_late_encoding(source: &FileSource, files: &[ListedFile]) -> bool {
    let start_only = ReadOptions { encoding: source.options.encoding, ..ReadOptions::default() };
    let is_late = |file: Arc<InputFile>| {
        let charset = |options| file.as_text(options, sample_bytes(1)).charset();
        charset(&start_only).basis == Basis::Assumed && !charset(&source.options).is_utf8()
    };
    let mut opened = files.iter().filter_map(|listed| InputFile::new(listed.path.path().into()).ok());
    source.options.samples_all && source.format.is_text() && opened.any(|file| is_late(Arc::new(file)))
}

/// A path must match a file, or have matched one: files may be taken away once they have been read.
fn refuse_unmatched_path(paths: &TrackedPaths, files: &[ListedFile], offsets: &FileOffsets) -> Result<(), IoError> {
    for pattern in &paths.patterns {
        let stored = offsets.entries().map(|(_, entry)| entry.source_path());
        let mut known = files.iter().map(|file| &file.path).chain(stored);
        if !known.any(|path| pattern.matches(path.path())) && pattern.list()?.is_empty() {
            return Err(IoError::NoMatch(pattern.text.clone()));
        }
    }
    Ok(())
}

fn infer_first_fields(
    source: &FileSource,
    paths: &TrackedPaths,
    mut files: Vec<ListedFile>,
) -> Result<Inferred, IoError> {
    // Later, a value that does not fit is rejected. One that is there already should widen its type.
    let mut source = source.clone();
    source.options.samples_all |= source.options.has_rejects;
    let may_start_empty = paths.tracking.follows && !source.schema.is_empty();
    let mut pipes = paths.pipes.clone();
    if source.format.is_text() {
        pipes = pipes.iter().map(|pipe| pipe.as_text(&source.options, 0)).collect();
    }
    if may_start_empty {
        pipes.retain(|pipe| pipe.sample(1, |_| true).map_or(true, |start| !start.bytes.is_empty()));
    }
    let is_late = has_late_encoding(&source, &files);
    for attempt in 1.. {
        let mut sample = Sample::new(&source, pipes.clone());
        let inferred = sample.add_files(&files, paths.tracking.follows, is_late).and_then(|()| sample.infer());
        if attempt == ATTEMPTS || !sample.has_missed_a_file && sample.held.iter().all(OpenFile::is_intact) {
            let inferred = inferred?;
            if paths.tracking.follows && sample.with_rows.is_empty() && !may_start_empty {
                return Err(IoError::NoDataYet(source.paths.join(", ")));
            }
            let mut findings = inferred.as_ref().map(|inferred| inferred.findings()).unwrap_or_default();
            findings.is_partial |= sample.is_partial;
            return Ok((fields_of(&source, inferred, is_late), findings));
        }
        files = paths.list()?;
    }
    unreachable!("the last attempt returns")
}

fn fields_of(source: &FileSource, inferred: Option<Box<dyn InferredFiles>>, has_late_encoding: bool) -> StoredFields {
    let mut fields = StoredFields { has_late_encoding, ..StoredFields::default() };
    match inferred {
        Some(inferred) => fields.add_from(inferred.as_ref()),
        None => fields.is_only_schema = !source.schema.is_empty(),
    }
    fields.declare(&source.schema, source.format);
    fields
}

/// Files to infer fields from, without the rows that are still being written.
struct Sample<'a> {
    source: &'a FileSource,
    with_rows: Vec<Arc<InputFile>>,
    /// The files with only a header or an unfinished row, which are better than nothing.
    without_rows: Vec<Arc<InputFile>>,
    held: Vec<OpenFile>,
    is_partial: bool,
    has_missed_a_file: bool,
}

impl Sample<'_> {
    fn new(source: &FileSource, pipes: Vec<Arc<InputFile>>) -> Sample<'_> {
        let (without_rows, held) = (Vec::new(), Vec::new());
        Sample { source, with_rows: pipes, without_rows, held, is_partial: false, has_missed_a_file: false }
    }

    fn infer(&self) -> Result<Option<Box<dyn InferredFiles>>, IoError> {
        match (&self.with_rows[..], &self.without_rows[..]) {
            ([], []) => Ok(None),
            ([], files) => Ok(formats::infer(self.source, files.to_vec()).ok()),
            (files, _) => formats::infer(self.source, files.to_vec()).map(Some),
        }
    }

    fn add_files(&mut self, files: &[ListedFile], follows: bool, has_late_encoding: bool) -> Result<(), IoError> {
        let no_fields = StoredFields { has_late_encoding, ..StoredFields::default() };
        let prober = Prober::new(self.source, no_fields, &ReadRequest::default());
        for listed in files {
            let Some(opened) = OpenFile::open(&listed.path, &prober)? else {
                self.has_missed_a_file = true;
                continue;
            };
            let part = prober.probe(&opened).and_then(|probe| match probe {
                Ok(probe) if !probe.start.is_row_partial => {
                    Ok(Some((self.sample_end(&probe, sample_bytes(files.len()))?, true)))
                }
                Err(IgnoreReason::CutShort) => Ok(None),
                // A run that ends must have fields to compile with, even if it then holds its only row back.
                _ if opened.stat().size > 0 && (!follows || has_header(self.source, &opened)) => {
                    Ok(Some((None, false)))
                }
                _ => Ok(None),
            });
            self.has_missed_a_file |= !opened.is_intact();
            let Some((cut_at, has_rows)) = part? else { continue };
            let mut file = InputFile::clone(&opened.file);
            file.cut_at = cut_at;
            if self.held.len() < MAX_HELD_OPEN {
                self.held.push(opened);
            } else {
                file.handle = None;
            }
            let list = if has_rows { &mut self.with_rows } else { &mut self.without_rows };
            list.push(Arc::new(file));
        }
        Ok(())
    }

    /// Where to cut a file so that its sample of about so many bytes ends with a whole row, if it needs cutting.
    fn sample_end(&mut self, probe: &Probe, bytes: usize) -> Result<Option<u64>, IoError> {
        let (start, Body::Text(text)) = (probe.start.offset, &probe.opened.body) else { return Ok(None) };
        // An unfinished row is among the last rows, which the format leaves out of its sample.
        if text.format.skipped_last_rows() > 0 {
            return Ok(None);
        }
        if self.source.options.samples_all {
            return end_of_rows(probe.file, start, &*text.format);
        }
        let limit = bytes.max(probe.head.len() + 1);
        let longer = probe.file.read_at(start, limit).ok();
        let data = longer.as_ref().unwrap_or(&probe.head);
        self.is_partial |= data.len() >= limit;
        let (records, rest) = data.split_at(text.format.whole_records(data));
        let is_finished = longer.is_some() && data.len() < limit && text.format.is_finished(rest);
        Ok(if is_finished { None } else { Some(start + records.len() as u64) })
    }
}

/// Whether a file with no row has all of its header.
fn has_header(source: &FileSource, opened: &OpenFile) -> bool {
    source.format.fields() == FieldOrigin::Header
        && opened.read_at(0, MAX_HEADER_BYTES).is_ok_and(|start| matches!(start[..], [.., b'\n' | b'\r']))
}

/// Where a file's last whole row ends, unless that is where the file does.
fn end_of_rows(opened: &OpenFile, mut end: u64, format: &dyn TextFormat) -> Result<Option<u64>, IoError> {
    let (mut stream, mut rest) = (opened.file.open_at(end)?, Vec::new());
    while rest.len() <= MAX_ROW_BYTES {
        match opened.read_next(&mut stream, rest.len().max(READ_BYTES)) {
            Ok(more) if !more.is_empty() => rest.extend(more),
            Ok(_) if format.is_finished(&rest) => return Ok(None),
            _ => return Ok(Some(end + whole_records_so_far(format, &rest) as u64)),
        }
        end += rest.drain(..format.whole_records(&rest)).len() as u64;
    }
    // With `rejects:` the rows go on after one that is too long.
    Ok(if format.has_rejects() { None } else { Some(end) })
}
