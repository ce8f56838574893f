//! Choosing a tracked source's fields: those that the checkpoint has, then those of new files, then `schema:`.
//!
//! A stored type never changes by inference, since states and outputs already hold values of it. Only a field that has had
//! no value still waits for its type, and a record gains fields as a row does. Files are sampled as an untracked source's
//! are, but only up to their last whole row: the `1` of a `1.5` being written must not mean `int`.

use std::sync::Arc;

use super::appended::infer_appended;
use super::listing::{ListedFile, TrackedPaths};
use super::matcher::refresh;
use super::offsets::{FileEntry, FileOffsets, IgnoreReason, ReadState};
use super::open_file::OpenFile;
use super::probe::{Probe, Prober};
use crate::formats::text::{MAX_ROW_BYTES, TextFormat, sample_bytes, whole_records_so_far};
use crate::formats::{self, Body, Findings, InferredFiles, ReadRequest};
use crate::plan::endpoint::{FieldOrigin, FileSource, ReadOptions};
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

pub fn infer_fields(
    source: &FileSource,
    paths: &TrackedPaths,
    progress: &Progress,
    stored: Option<StoredFields>,
) -> Result<Inferred, IoError> {
    let (mut stored, findings) = infer_from_whole_rows(source, paths, progress, stored)?;
    // An unfinished row may be torn, so it gives a type only to a field that has none.
    if source.options.is_drained && !stored.blank_fields().is_empty() {
        let mut unread = UnreadRows::find(source, paths, &stored, FileOffsets::load(progress)?);
        (unread.is_final, unread.source.options.samples_all) = (true, true);
        let sampled = unread.sample(&stored, &mut Findings::default());
        stored.fill_blanks(sampled.known, sampled.time_fields);
    }
    Ok((stored, findings))
}

fn infer_from_whole_rows(
    source: &FileSource,
    paths: &TrackedPaths,
    progress: &Progress,
    stored: Option<StoredFields>,
) -> Result<Inferred, IoError> {
    let offsets = FileOffsets::load(progress)?;
    let mut findings = Findings::default();
    // A later run finds its files by discovery.
    let files = if stored.is_none() { paths.list()? } else { Vec::new() };
    if !paths.tracking.follows {
        refuse_unmatched_path(paths, &files, &offsets)?;
    }
    if source.format.fields() == FieldOrigin::Fixed {
        findings.is_partial = stored.is_none();
        let is_late = stored.map_or_else(|| has_late_encoding(source, &files), |stored| stored.has_late_encoding);
        return Ok((fields_of(source, Some(formats::infer(source, Vec::new())?), is_late), findings));
    }
    let Some(mut stored) = stored else { return infer_first_fields(source, paths, files) };
    stored.apply(&source.options.inference);
    if !stored.is_only_schema {
        let unread = UnreadRows::find(source, paths, &stored, offsets);
        let sampled = unread.sample(&stored, &mut findings);
        if source.options.samples_all {
            stored.fill_blanks(sampled.known.clone(), sampled.time_fields.clone());
        } else {
            findings.is_partial |= !stored.blank_fields().is_empty();
        }
        if !source.options.ignores_unknown || stored.known.is_empty() {
            stored.add_time_fields(sampled.time_fields);
            stored.add(sampled.known.into_iter());
        }
    }
    Ok((stored, findings))
}

/// The rows that the next run will read. They are found as the run finds them, so those in a rotated file are among them.
/// What is wrong with a file or a row is passed over here, and reported by the run.
struct UnreadRows {
    source: FileSource,
    offsets: FileOffsets,
    pipes: Vec<Arc<InputFile>>,
    follows: bool,
    /// Whether unfinished last rows are among them.
    is_final: bool,
}

impl UnreadRows {
    fn find(source: &FileSource, paths: &TrackedPaths, stored: &StoredFields, mut offsets: FileOffsets) -> UnreadRows {
        let mut declared = stored.clone();
        declared.declare(&source.schema, source.format);
        let _ = refresh(paths, &Prober::new(source, declared, &ReadRequest::default()), &mut offsets, true);

        let mut source = FileSource { schema: Vec::new(), ..source.clone() };
        source.options.known_fields = stored.known.iter().map(|known| known.source.field.clone()).collect();
        source.options.has_rejects = true;
        // Sampling a pipe waits for its writer.
        let needs_pipes = source.options.samples_all && !stored.blank_fields().is_empty();
        let pipes = if needs_pipes { paths.pipes.clone() } else { Vec::new() };
        UnreadRows { source, offsets, pipes, follows: paths.tracking.follows, is_final: false }
    }

    /// The fields that they have. Only new files give warnings, since the others gave theirs in an earlier run.
    fn sample(&self, stored: &StoredFields, findings: &mut Findings) -> StoredFields {
        let mut entries = Vec::from_iter(self.offsets.present().map(|(_, entry)| entry));
        entries.retain(|entry| entry.state != ReadState::Read);
        entries.sort_by_key(|entry| &entry.path);
        let (new, started): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_unread());

        let of_started = if self.source.options.samples_all {
            self.infer(&started, Vec::new(), stored, findings)
        } else {
            let listed = started.iter().filter_map(|entry| ListedFile::at(entry.path.path(), true).ok()?);
            Vec::from_iter(infer_appended(&self.source, &Vec::from_iter(listed), &self.offsets, stored))
        };
        let of_new = self.infer(&new, self.pipes.clone(), stored, findings);
        findings.warnings = of_new.iter().flat_map(|inferred| inferred.findings().warnings).collect();
        let mut sampled = StoredFields::default();
        for inferred in of_started.iter().chain(&of_new) {
            findings.is_partial |= inferred.findings().is_partial;
            sampled.widen_from(inferred.as_ref());
        }
        sampled
    }

    /// Infers from all of these at once, or else from each that can be read.
    fn infer(
        &self,
        entries: &[&FileEntry],
        pipes: Vec<Arc<InputFile>>,
        stored: &StoredFields,
        findings: &mut Findings,
    ) -> Vec<Box<dyn InferredFiles>> {
        let mut sample = Sample::new(&self.source, pipes, self.follows, stored.clone());
        for entry in entries {
            let _ = sample.add_entry(
                entry,
                self.is_final || entry.is_rotated || entry.path.is_written_whole(),
                sample_bytes(entries.len()),
            );
        }
        findings.is_partial |= sample.is_partial;
        let infer = |files: &[Arc<InputFile>]| formats::infer(&self.source, files.to_vec()).ok();
        match &sample.with_rows[..] {
            [] => Vec::new(),
            files => infer(files).map_or_else(|| files.chunks(1).filter_map(infer).collect(), |all| vec![all]),
        }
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
        let no_fields = StoredFields { has_late_encoding: is_late, ..StoredFields::default() };
        let mut sample = Sample::new(&source, pipes.clone(), paths.tracking.follows, no_fields);
        let inferred = sample.add_files(&files).and_then(|()| sample.infer());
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
        Some(inferred) => fields.widen_from(inferred.as_ref()),
        None => fields.is_only_schema = !source.schema.is_empty(),
    }
    fields.declare(&source.schema, source.format);
    fields
}

/// Files to infer fields from, without the rows that are still being written.
struct Sample<'a> {
    source: &'a FileSource,
    prober: Prober,
    follows: bool,
    with_rows: Vec<Arc<InputFile>>,
    /// The files with only a header or an unfinished row, which are better than nothing.
    without_rows: Vec<Arc<InputFile>>,
    held: Vec<OpenFile>,
    is_partial: bool,
    has_missed_a_file: bool,
}

impl Sample<'_> {
    fn new(source: &FileSource, pipes: Vec<Arc<InputFile>>, follows: bool, known: StoredFields) -> Sample<'_> {
        Sample {
            source,
            prober: Prober::new(source, known, &ReadRequest::default()),
            follows,
            with_rows: pipes,
            without_rows: Vec::new(),
            held: Vec::new(),
            is_partial: false,
            has_missed_a_file: false,
        }
    }

    fn infer(&self) -> Result<Option<Box<dyn InferredFiles>>, IoError> {
        match (&self.with_rows[..], &self.without_rows[..]) {
            ([], []) => Ok(None),
            ([], files) => Ok(formats::infer(self.source, files.to_vec()).ok()),
            (files, _) => formats::infer(self.source, files.to_vec()).map(Some),
        }
    }

    fn add_files(&mut self, files: &[ListedFile]) -> Result<(), IoError> {
        for listed in files {
            match OpenFile::open(&listed.path, &self.prober)? {
                Some(opened) => self.add(opened, 0, listed.path.is_written_whole(), sample_bytes(files.len()))?,
                None => self.has_missed_a_file = true,
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &FileEntry, is_final: bool, bytes: usize) -> Result<(), IoError> {
        let Some(opened) = OpenFile::open_as(&entry.path, &self.prober, entry.decoding)? else { return Ok(()) };
        let unread_from = if entry.is_unread() { 0 } else { entry.offset() };
        self.add(opened, unread_from, is_final, bytes)
    }

    /// `is_final` says that the file's last row will be read as it is.
    fn add(&mut self, opened: OpenFile, unread_from: u64, is_final: bool, bytes: usize) -> Result<(), IoError> {
        let part = self.prober.probe(&opened).and_then(|probe| match probe {
            Ok(_) if is_final => Ok(Some((None, true))),
            Ok(probe) if !probe.start.is_row_partial => Ok(Some((self.sample_end(&probe, unread_from, bytes)?, true))),
            Err(IgnoreReason::CutShort) => Ok(None),
            // A run that ends must have fields to compile with, even if it then holds its only row back.
            _ if opened.stat().size > 0 && (!self.follows || has_header(self.source, &opened)) => {
                Ok(Some((None, false)))
            }
            _ => Ok(None),
        });
        self.has_missed_a_file |= !opened.is_intact();
        let Some((cut_at, has_rows)) = part? else { return Ok(()) };
        let mut file = InputFile::clone(&opened.file);
        (file.cut_at, file.unread_from) = (cut_at, unread_from);
        if self.held.len() < MAX_HELD_OPEN {
            self.held.push(opened);
        } else {
            file.handle = None;
        }
        let list = if has_rows { &mut self.with_rows } else { &mut self.without_rows };
        list.push(Arc::new(file));
        Ok(())
    }

    /// Where to cut a file so that its sample of about so many bytes ends with a whole row, if it needs cutting.
    fn sample_end(&mut self, probe: &Probe, unread_from: u64, bytes: usize) -> Result<Option<u64>, IoError> {
        let (start, Body::Text(text)) = (probe.start.offset, &probe.opened.body) else { return Ok(None) };
        // An unfinished row is among the last rows, which the format leaves out of its sample.
        if text.format.skipped_last_rows() > 0 {
            return Ok(None);
        }
        if self.source.options.samples_all {
            return end_of_rows(probe.file, start.max(unread_from), &*text.format);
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
