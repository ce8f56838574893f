//! Choosing a source's fields: the remembered ones, then those of files that are new, then `schema:`.

use std::collections::HashSet;
use std::sync::Arc;

use super::fields::Fields;
use super::format::{Body, Content, Format};
use super::ledger::FileOffsets;
use super::listing::Seen;
use super::opened::Opened;
use super::{Progress, Source};
use crate::plan::endpoint::{FileFormat, FileSource, ReadOptions};
use crate::sources::encoding::Basis;
use crate::sources::file::SourceFile;
use crate::sources::text::{MAX_ROW_BYTES, TextFormat, sample_bytes};
use crate::sources::{Findings, Input, inspect_files, lines};
use crate::support::IoError;

/// The files share this much sample, within these bounds for each.
const SAMPLE_BUDGET: usize = 8 << 20;
const SAMPLE_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=1 << 20;
/// Further files are sampled by their path, since a process may open only so many.
const MAX_HELD_OPEN: usize = 128;
const ATTEMPTS: usize = 16;

pub struct Choice {
    /// What this run reads with.
    pub fields: Fields,
    /// What the checkpoint is to remember, once rows have been read with it.
    pub to_remember: Fields,
    /// Nothing, once the fields are remembered.
    pub findings: Findings,
}

pub fn choose_fields(declared: &FileSource, source: &Source, progress: &Progress) -> Result<Choice, IoError> {
    let ledger = FileOffsets::load(progress)?;
    let files = source.list()?;
    if !source.tracking.follows {
        refuse_unmatched_path(source, &files, &ledger)?;
    }
    let mut findings = Findings::default();
    let to_remember = match Fields::remembered(progress)? {
        remembered if declared.format == FileFormat::Lines => {
            findings.is_partial = remembered.is_none();
            let has_late_encoding =
                remembered.map_or_else(|| has_late_encoding(declared, &files), |it| it.has_late_encoding);
            Fields { has_late_encoding, ..fields_of(declared, Some(lines::inspect(Vec::new(), declared)?)) }
        }
        Some(remembered) if remembered.is_only_schema => remembered,
        Some(mut remembered) => {
            let read: HashSet<u64> = (ledger.files().values())
                .filter(|known| known.is_present() && !known.is_unread())
                .map(|known| known.stamp.inode)
                .collect();
            let is_passed = |file: &Seen| ledger.passed().get(&file.path).is_some_and(|it| it.stamp == file.stamp);
            let new: Vec<Seen> =
                files.into_iter().filter(|it| !read.contains(&it.stamp.inode) && !is_passed(it)).collect();
            // What is wrong with a file is reported when its turn comes.
            let undeclared = FileSource { schema: Vec::new(), ..declared.clone() };
            if let Ok(Some(input)) =
                Sampler::new(&undeclared, source, false, remembered.has_late_encoding).sample(&new, &[])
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
            first_fields(&FileSource { options, ..declared.clone() }, source, files, &mut findings)?
        }
    };
    let mut fields = to_remember.clone();
    fields.declare(&declared.schema, declared.format);
    fields.settle(&declared.options);
    Ok(Choice { fields, to_remember, findings })
}

/// It is asked only if all is sampled.
fn has_late_encoding(declared: &FileSource, files: &[Seen]) -> bool {
    let start_only = ReadOptions { encoding: declared.options.encoding, ..ReadOptions::default() };
    let is_late = |file: Arc<SourceFile>| {
        let charset = |options| file.as_text(options, sample_bytes(1)).charset();
        charset(&start_only).basis == Basis::Assumed && !charset(&declared.options).is_utf8()
    };
    let mut opened = files.iter().filter_map(|seen| SourceFile::new(seen.path.path().into()).ok());
    declared.options.samples_all && declared.format.is_text() && opened.any(|file| is_late(Arc::new(file)))
}

/// Once a path's files have been read, they may be taken away.
fn refuse_unmatched_path(source: &Source, files: &[Seen], ledger: &FileOffsets) -> Result<(), IoError> {
    for wanted in &source.wanted {
        let mut paths = files.iter().map(|file| &file.path).chain(ledger.files().values().map(|known| known.home()));
        if !paths.any(|path| wanted.matches(path.path())) && wanted.list()?.is_empty() {
            return Err(IoError::NoMatch(wanted.text.clone()));
        }
    }
    Ok(())
}

fn first_fields(
    declared: &FileSource,
    source: &Source,
    mut files: Vec<Seen>,
    findings: &mut Findings,
) -> Result<Fields, IoError> {
    let may_start_empty = source.tracking.follows && !declared.schema.is_empty();
    let mut pipes = source.pipes.clone();
    if declared.format.is_text() {
        pipes = pipes.iter().map(|pipe| pipe.as_text(&declared.options, 0)).collect();
    }
    if may_start_empty {
        pipes.retain(|pipe| pipe.sample(1, |_| true).map_or(true, |start| !start.bytes.is_empty()));
    }
    let has_late_encoding = has_late_encoding(declared, &files);
    for attempt in 1.. {
        let mut sampler = Sampler::new(declared, source, true, has_late_encoding);
        let input = sampler.sample(&files, &pipes);
        if !sampler.was_disturbed() || attempt == ATTEMPTS {
            if source.tracking.follows && !sampler.has_rows && !may_start_empty {
                return Err(input.err().unwrap_or_else(|| IoError::NoDataYet(declared.paths.join(", "))));
            }
            let input = input?;
            *findings = input.as_ref().map(|input| input.findings()).unwrap_or_default();
            findings.is_partial |= sampler.is_partial;
            return Ok(Fields { has_late_encoding, ..fields_of(declared, input) });
        }
        files = source.list()?;
    }
    unreachable!("the last attempt returns")
}

fn fields_of(declared: &FileSource, input: Option<Box<dyn Input>>) -> Fields {
    let mut fields = Fields { is_only_schema: input.is_none() && !declared.schema.is_empty(), ..Fields::default() };
    input.iter().for_each(|input| fields.add_from(input.as_ref()));
    fields.declare(&declared.schema, declared.format);
    fields
}

/// Inspects files as an untracked source would, but without the rows that are still being written.
struct Sampler<'a> {
    declared: &'a FileSource,
    format: Format,
    /// Whether a header alone, or a lone unfinished row, is better than nothing.
    takes_scraps: bool,
    follows: bool,
    held: Vec<Opened>,
    has_rows: bool,
    is_partial: bool,
    has_missed_a_file: bool,
}

impl<'a> Sampler<'a> {
    fn new(declared: &'a FileSource, source: &Source, takes_scraps: bool, has_late_encoding: bool) -> Sampler<'a> {
        let format = Format::without_columns(declared, Fields { has_late_encoding, ..Fields::default() });
        let follows = source.tracking.follows;
        Sampler {
            declared,
            format,
            takes_scraps,
            follows,
            held: vec![],
            has_rows: false,
            is_partial: false,
            has_missed_a_file: false,
        }
    }

    fn was_disturbed(&self) -> bool {
        self.has_missed_a_file || !self.held.iter().all(Opened::is_intact)
    }

    fn sample(&mut self, files: &[Seen], pipes: &[Arc<SourceFile>]) -> Result<Option<Box<dyn Input>>, IoError> {
        let bytes = (SAMPLE_BUDGET / files.len().max(1)).clamp(*SAMPLE_BYTES.start(), *SAMPLE_BYTES.end());
        let (mut with_rows, mut scraps) = (pipes.to_vec(), Vec::new());
        for seen in files {
            let Some(opened) = Opened::open(&seen.path, &self.format)? else {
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
            return inspect_files(self.declared, with_rows).map(Some);
        }
        let has_scraps = self.takes_scraps && !scraps.is_empty();
        Ok(has_scraps.then(|| inspect_files(self.declared, scraps).ok()).flatten())
    }

    /// The file up to the end of a whole row, and whether it has one.
    fn finished_part(&mut self, opened: &Opened, bytes: usize) -> Result<Option<(Arc<SourceFile>, bool)>, IoError> {
        let probe = match self.format.probe(opened)? {
            Content::Rows(probe) => probe,
            Content::NoRows if opened.stamp().size > 0 => return self.scrap(opened),
            Content::NoRows | Content::CutShort => return Ok(None),
        };
        let Body::Text(text) = &probe.body else { return Ok(Some((opened.cut_at(None), true))) };
        if probe.is_stub {
            return self.scrap(opened);
        }
        if self.declared.options.samples_all {
            return Ok(Some((opened.cut_at(end_of_rows(opened, probe.start, &*text.format)?), true)));
        }
        let limit = bytes.max(probe.head.len() + 1);
        let longer = opened.read_at(probe.start, limit).ok();
        let data = longer.as_ref().unwrap_or(&probe.head);
        self.is_partial |= data.len() >= limit;
        let (records, rest) = data.split_at(text.format.whole_records(data));
        let is_finished = longer.as_ref().is_some_and(|data| data.len() < limit) && text.format.is_finished(rest);
        let end = (!is_finished).then_some(probe.start + records.len() as u64);
        Ok(Some((opened.cut_at(end), true)))
    }

    /// A run that ends must have fields to compile with, even if it then holds its only row back.
    fn scrap(&self, opened: &Opened) -> Result<Option<(Arc<SourceFile>, bool)>, IoError> {
        let has_header =
            || opened.read_at(0, *SAMPLE_BYTES.start()).is_ok_and(|start| matches!(start[..], [.., b'\n' | b'\r']));
        let is_usable = !self.follows || self.declared.format == FileFormat::Csv && has_header();
        Ok(is_usable.then(|| (opened.cut_at(None), false)))
    }
}

/// Where a file's last whole row ends, unless that is where the file does.
fn end_of_rows(opened: &Opened, mut end: u64, layout: &dyn TextFormat) -> Result<Option<u64>, IoError> {
    let (mut stream, mut rest) = (opened.file.open_at(end)?, Vec::new());
    while rest.len() <= MAX_ROW_BYTES {
        match opened.read_next(&mut stream, rest.len().max(*SAMPLE_BYTES.end())) {
            Ok(more) if more.is_empty() => return Ok((!layout.is_finished(&rest)).then_some(end)),
            Ok(more) => rest.extend(more),
            Err(_) => break,
        }
        end += rest.drain(..layout.whole_records(&rest)).len() as u64;
    }
    Ok(Some(end))
}
