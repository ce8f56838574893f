//! Choosing a source's fields: the remembered ones, then those of files that are new, then `schema:`.

use std::collections::HashSet;
use std::sync::Arc;

use super::listing::{ListedFile, TrackedPaths};
use super::offsets::FileOffsets;
use super::open_file::OpenFile;
use super::probe::{Content, Prober};
use crate::formats::text::{MAX_ROW_BYTES, TextFormat, sample_bytes};
use crate::formats::{self, Body, Findings, InferredFiles, ReadRequest};
use crate::plan::endpoint::{FieldOrigin, FileSource, ReadOptions};
use crate::sources::Progress;
use crate::sources::stored_fields::StoredFields;
use crate::storage::InputFile;
use crate::storage::encoding::Basis;
use crate::support::IoError;

/// The least and the most that are read at once.
const MIN_READ_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: usize = 1 << 20;
/// Further files are sampled by their path, since a process may open only so many.
const MAX_HELD_OPEN: usize = 128;
const ATTEMPTS: usize = 16;

pub struct Choice {
    /// What this run reads with.
    pub fields: StoredFields,
    /// What the checkpoint is to remember, once rows have been read with it.
    pub to_remember: StoredFields,
    /// Nothing, once the fields are remembered.
    pub findings: Findings,
}

pub fn choose_fields(declared: &FileSource, paths: &TrackedPaths, progress: &Progress) -> Result<Choice, IoError> {
    let offsets = FileOffsets::load(progress)?;
    let files = paths.list()?;
    if !paths.tracking.follows {
        refuse_unmatched_path(paths, &files, &offsets)?;
    }
    let mut findings = Findings::default();
    let to_remember = match StoredFields::remembered(progress)? {
        remembered if declared.format.fields() == FieldOrigin::Fixed => {
            findings.is_partial = remembered.is_none();
            let has_late_encoding =
                remembered.map_or_else(|| has_late_encoding(declared, &files), |it| it.has_late_encoding);
            StoredFields { has_late_encoding, ..fields_of(declared, Some(formats::infer(declared, Vec::new())?)) }
        }
        Some(remembered) if remembered.is_only_schema => remembered,
        Some(mut remembered) => {
            let read: HashSet<u64> = (offsets.files().values())
                .filter(|known| known.is_present() && !known.is_unread())
                .map(|known| known.stat.inode)
                .collect();
            let is_passed = |file: &ListedFile| offsets.passed().get(&file.path).is_some_and(|it| it.stat == file.stat);
            let new: Vec<ListedFile> =
                files.into_iter().filter(|it| !read.contains(&it.stat.inode) && !is_passed(it)).collect();
            // What is wrong with a file is reported when its turn comes.
            let undeclared = FileSource { schema: Vec::new(), ..declared.clone() };
            if let Ok(Some(input)) =
                Sampler::new(&undeclared, paths, false, remembered.has_late_encoding).sample(&new, &[])
            {
                remembered.add_from(input.as_ref());
                findings.warnings = input.findings().warnings;
            }
            remembered
        }
        None => {
            // Later, a value that does not fit is rejected. One that is there already should widen its type.
            let samples_all = declared.options.samples_all || declared.options.has_rejects;
            let options = ReadOptions { samples_all, ..declared.options.clone() };
            first_fields(&FileSource { options, ..declared.clone() }, paths, files, &mut findings)?
        }
    };
    let mut fields = to_remember.clone();
    fields.declare(&declared.schema, declared.format);
    fields.settle(&declared.options);
    Ok(Choice { fields, to_remember, findings })
}

/// It is asked only if all is sampled.
fn has_late_encoding(declared: &FileSource, files: &[ListedFile]) -> bool {
    let start_only = ReadOptions { encoding: declared.options.encoding, ..ReadOptions::default() };
    let is_late = |file: Arc<InputFile>| {
        let charset = |options| file.as_text(options, sample_bytes(1)).charset();
        charset(&start_only).basis == Basis::Assumed && !charset(&declared.options).is_utf8()
    };
    let mut opened = files.iter().filter_map(|seen| InputFile::new(seen.path.path().into()).ok());
    declared.options.samples_all && declared.format.is_text() && opened.any(|file| is_late(Arc::new(file)))
}

/// Once a path's files have been read, they may be taken away.
fn refuse_unmatched_path(paths: &TrackedPaths, files: &[ListedFile], offsets: &FileOffsets) -> Result<(), IoError> {
    for wanted in &paths.patterns {
        let mut paths = files.iter().map(|file| &file.path).chain(offsets.files().values().map(|known| known.home()));
        if !paths.any(|path| wanted.matches(path.path())) && wanted.list()?.is_empty() {
            return Err(IoError::NoMatch(wanted.text.clone()));
        }
    }
    Ok(())
}

fn first_fields(
    declared: &FileSource,
    paths: &TrackedPaths,
    mut files: Vec<ListedFile>,
    findings: &mut Findings,
) -> Result<StoredFields, IoError> {
    let may_start_empty = paths.tracking.follows && !declared.schema.is_empty();
    let mut pipes = paths.pipes.clone();
    if declared.format.is_text() {
        pipes = pipes.iter().map(|pipe| pipe.as_text(&declared.options, 0)).collect();
    }
    if may_start_empty {
        pipes.retain(|pipe| pipe.sample(1, |_| true).map_or(true, |start| !start.bytes.is_empty()));
    }
    let has_late_encoding = has_late_encoding(declared, &files);
    for attempt in 1.. {
        let mut sampler = Sampler::new(declared, paths, true, has_late_encoding);
        let input = sampler.sample(&files, &pipes);
        if !sampler.was_disturbed() || attempt == ATTEMPTS {
            if paths.tracking.follows && !sampler.has_rows && !may_start_empty {
                return Err(input.err().unwrap_or_else(|| IoError::NoDataYet(declared.paths.join(", "))));
            }
            let input = input?;
            *findings = input.as_ref().map(|input| input.findings()).unwrap_or_default();
            findings.is_partial |= sampler.is_partial;
            return Ok(StoredFields { has_late_encoding, ..fields_of(declared, input) });
        }
        files = paths.list()?;
    }
    unreachable!("the last attempt returns")
}

fn fields_of(declared: &FileSource, input: Option<Box<dyn InferredFiles>>) -> StoredFields {
    let mut fields =
        StoredFields { is_only_schema: input.is_none() && !declared.schema.is_empty(), ..StoredFields::default() };
    input.iter().for_each(|input| fields.add_from(input.as_ref()));
    fields.declare(&declared.schema, declared.format);
    fields
}

/// Inspects files as an untracked source would, but without the rows that are still being written.
struct Sampler<'a> {
    declared: &'a FileSource,
    prober: Prober,
    /// Whether a header alone, or a lone unfinished row, is better than nothing.
    takes_scraps: bool,
    follows: bool,
    held: Vec<OpenFile>,
    has_rows: bool,
    is_partial: bool,
    has_missed_a_file: bool,
}

impl<'a> Sampler<'a> {
    fn new(declared: &'a FileSource, paths: &TrackedPaths, takes_scraps: bool, has_late_encoding: bool) -> Sampler<'a> {
        let prober = Prober::new(
            declared,
            StoredFields { has_late_encoding, ..StoredFields::default() },
            &ReadRequest::default(),
        );
        let follows = paths.tracking.follows;
        Sampler {
            declared,
            prober,
            takes_scraps,
            follows,
            held: vec![],
            has_rows: false,
            is_partial: false,
            has_missed_a_file: false,
        }
    }

    fn was_disturbed(&self) -> bool {
        self.has_missed_a_file || !self.held.iter().all(OpenFile::is_intact)
    }

    fn sample(
        &mut self,
        files: &[ListedFile],
        pipes: &[Arc<InputFile>],
    ) -> Result<Option<Box<dyn InferredFiles>>, IoError> {
        let bytes = sample_bytes(files.len());
        let (mut with_rows, mut scraps) = (pipes.to_vec(), Vec::new());
        for seen in files {
            let Some(opened) = OpenFile::open(&seen.path, &self.prober)? else {
                self.has_missed_a_file = true;
                continue;
            };
            let part = self.finished_part(&opened, bytes);
            self.has_missed_a_file |= !opened.is_intact();
            let Some((mut file, has_rows)) = part? else { continue };
            if self.held.len() < MAX_HELD_OPEN {
                self.held.push(opened);
            } else if let Some(file) = Arc::get_mut(&mut file) {
                file.handle = None;
            }
            if has_rows { &mut with_rows } else { &mut scraps }.push(file);
        }
        self.has_rows = !with_rows.is_empty();
        if self.has_rows {
            return formats::infer(self.declared, with_rows).map(Some);
        }
        let has_scraps = self.takes_scraps && !scraps.is_empty();
        Ok(has_scraps.then(|| formats::infer(self.declared, scraps).ok()).flatten())
    }

    /// The file up to the end of a whole row, and whether it has one.
    fn finished_part(&mut self, opened: &OpenFile, bytes: usize) -> Result<Option<(Arc<InputFile>, bool)>, IoError> {
        let probe = match self.prober.probe(opened)? {
            Content::Rows(probe) => probe,
            Content::NoRows if opened.stat().size > 0 => return self.scrap(opened),
            Content::NoRows | Content::CutShort => return Ok(None),
        };
        let Body::Text(text) = &probe.opened.body else { return Ok(Some((opened.file.cut_at(None), true))) };
        if probe.is_stub {
            return self.scrap(opened);
        }
        if self.declared.options.samples_all {
            return Ok(Some((opened.file.cut_at(end_of_rows(opened, probe.start, &*text.format)?), true)));
        }
        let limit = bytes.max(probe.head.len() + 1);
        let longer = opened.read_at(probe.start, limit).ok();
        let data = longer.as_ref().unwrap_or(&probe.head);
        self.is_partial |= data.len() >= limit;
        let (records, rest) = data.split_at(text.format.whole_records(data));
        let is_finished = longer.as_ref().is_some_and(|data| data.len() < limit) && text.format.is_finished(rest);
        let end = (!is_finished).then_some(probe.start + records.len() as u64);
        Ok(Some((opened.file.cut_at(end), true)))
    }

    /// A run that ends must have fields to compile with, even if it then holds its only row back.
    fn scrap(&self, opened: &OpenFile) -> Result<Option<(Arc<InputFile>, bool)>, IoError> {
        let has_header =
            || opened.read_at(0, MIN_READ_BYTES).is_ok_and(|start| matches!(start[..], [.., b'\n' | b'\r']));
        let is_usable = !self.follows || self.declared.format.fields() == FieldOrigin::Header && has_header();
        Ok(is_usable.then(|| (opened.file.cut_at(None), false)))
    }
}

/// Where a file's last whole row ends, unless that is where the file does.
fn end_of_rows(opened: &OpenFile, mut end: u64, layout: &dyn TextFormat) -> Result<Option<u64>, IoError> {
    let (mut stream, mut rest) = (opened.file.open_at(end)?, Vec::new());
    while rest.len() <= MAX_ROW_BYTES {
        match opened.read_next(&mut stream, rest.len().max(MAX_READ_BYTES)) {
            Ok(more) if more.is_empty() => return Ok((!layout.is_finished(&rest)).then_some(end)),
            Ok(more) => rest.extend(more),
            Err(_) => break,
        }
        end += rest.drain(..layout.whole_records(&rest)).len() as u64;
    }
    Ok(Some(end))
}
