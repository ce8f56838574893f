//! What one file shows of itself: its layout, its names, and the evidence on each column.

use std::collections::HashSet;
use std::sync::Arc;

use super::decode::{CsvFormat, FileColumn};
use super::dialect::{Dialect, without_end_mark};
use super::guesses::Guess;
use super::header::{Head, read_head};
use super::infer::Evidence;
use super::scan::Index;
use super::settle::Habits;
use crate::data::{Field, Type};
use crate::formats::text::{Chunk, TextFile, sample_all, split_at_bad_text, valid_utf8};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

/// What is known of a source before its files are looked at.
pub struct Surveyor<'a> {
    pub options: &'a ReadOptions,
    pub sample_bytes: usize,
    /// The names that the source is already known to have.
    pub known: HashSet<&'a str>,
    /// In lower case, the names of the fields that must be something other than text.
    pub typed: HashSet<String>,
}

pub fn typed_names<'a>(fields: impl IntoIterator<Item = &'a Field>) -> HashSet<String> {
    fields.into_iter().filter(|field| field.ty != Type::String).map(|field| field.name.to_lowercase()).collect()
}

pub struct CsvFile {
    pub file: Arc<InputFile>,
    pub dialect: Dialect,
    /// The offset after the header.
    pub start: u64,
    pub width: usize,
    pub facts: Vec<String>,
    pub guesses: Vec<Guess>,
    pub estimated_rows: Option<u64>,
    pub is_partly_sampled: bool,
}

pub struct Survey {
    pub csv: CsvFile,
    pub names: Vec<String>,
    pub evidence: Vec<Evidence>,
    /// Of all its columns.
    pub habits: Habits,
}

impl Surveyor<'_> {
    pub fn survey(&self, file: Arc<InputFile>) -> Result<Survey, IoError> {
        let Head { layout, names, sample } = read_head(&file, self.options, &self.known, self.sample_bytes)?;
        let (sample_len, is_whole) = (sample.bytes.len() as u64, sample.ends_file);
        let reads_on = !is_whole && self.options.samples_all && !file.is_pipe();
        let mut csv = CsvFile {
            file,
            dialect: layout.dialect,
            start: sample.offset,
            width: names.len(),
            facts: layout.facts,
            guesses: layout.guesses,
            estimated_rows: None,
            is_partly_sampled: !is_whole && !reads_on,
        };
        let is_declared: Vec<bool> = names.iter().map(|name| self.typed.contains(&name.to_lowercase())).collect();
        let format = Arc::new(csv.format(Vec::new(), None, 1));
        let (mut evidence, rows) = examine(&format, sample, &is_declared);
        let row_bytes = (sample_len / rows.max(1)).max(1);
        csv.estimated_rows =
            if is_whole { Some(rows) } else { csv.file.estimated_bytes().map(|bytes| bytes / row_bytes) };
        if reads_on {
            let rest = TextFile { file: csv.file.clone(), start: csv.start + sample_len, format: format.clone() };
            let merge =
                |later: Vec<Evidence>| evidence.iter_mut().zip(later).for_each(|(seen, later)| seen.merge(later));
            sample_all(rest, |chunk| Ok(examine(&format, chunk, &is_declared).0), merge)?;
        }
        let mut habits = Habits::default();
        evidence.iter().for_each(|seen| habits.add(seen));
        Ok(Survey { csv, names, evidence, habits })
    }
}

impl CsvFile {
    /// Whether that was a guess.
    pub fn lacks_header(&self) -> bool {
        self.guesses.iter().any(|guess| matches!(guess, Guess::NoHeader))
    }

    pub fn format(&self, wanted: Vec<FileColumn>, checked: Option<Vec<FileColumn>>, morsel_rows: usize) -> CsvFormat {
        let (dialect, width, is_partly_sampled) = (self.dialect.clone(), self.width.max(1), self.is_partly_sampled);
        CsvFormat { dialect, width, wanted, checked, is_partly_sampled, morsel_rows }
    }
}

/// Also gives the number of rows. Those that cannot be read are left for the run to report.
fn examine(format: &CsvFormat, chunk: Chunk, is_declared: &[bool]) -> (Vec<Evidence>, u64) {
    let mut evidence: Vec<_> =
        is_declared.iter().map(|&is_declared| Evidence { is_declared, ..Evidence::default() }).collect();
    let (mut index, mut rows) = (Index::default(), 0);
    for piece in split_at_bad_text(format, chunk).into_iter().flatten() {
        let mut text = valid_utf8(without_end_mark(&piece.bytes));
        loop {
            index.scan(text.as_bytes(), &format.dialect, usize::MAX);
            if index.records == 0 {
                break;
            }
            for cells in index.record_cells().filter(|cells| cells.len() == format.width) {
                rows += 1;
                for (cell, seen) in cells.clone().zip(&mut evidence) {
                    seen.add(text, index.span(text.as_bytes(), cell, cell + 1 == cells.end), &format.dialect);
                }
            }
            text = &text[index.len(text.as_bytes())..];
        }
    }
    (evidence, rows)
}
