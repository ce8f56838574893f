//! CSV files, as people save them.
//!
//! Inference makes a `survey` of each file. `layout` finds its dialect, and with `table` and `titles` its
//! `header`. `infer` notes what each column's values show, and from that `settle` chooses its `spelling` of numbers and
//! `dates`. A field has one type, but each file has its own dialect and spellings. `guesses` words the warnings.
//!
//! At run time `dialect` finds where a chunk may end, `scan` finds its cells with the vector instructions in `kernels`,
//! `decode` checks its rows (or `sift` does, with `rejects:`), and `columns` turns the wanted cells into arrays. The
//! other cells are never touched.

mod columns;
mod dates;
mod decode;
mod dialect;
mod faults;
mod guesses;
mod header;
mod infer;
mod kernels;
mod known;
mod layout;
#[cfg(test)]
mod messy_tests;
mod numbers;
mod scan;
mod settle;
mod sift;
mod spelling;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod titles;
mod write;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use hashbrown::HashMap;

use self::decode::{FileColumn, Place};
use self::guesses::Guess;
use self::infer::{Column, Signs, Typing, common};
use self::known::Details;
use self::settle::{Habits, Settled, settle};
use self::survey::{CsvFile, Survey, Surveyor, typed_names};
use super::text::{MAX_FIELDS, TextFile, summarize, with_rejects};
use super::write::{Encoder, WriteOptions};
use super::{Body, Findings, Format, InferredFiles, KnownSchema, OpenedFile, ReadRequest};
use crate::data::{Field, Type, quote_name};
use crate::plan::endpoint::{FileSource, ReadOptions, SourceField};
use crate::storage::InputFile;
use crate::support::IoError;

/// The files share this much sample, but each gets at least the minimum.
const SAMPLE_BYTES: usize = 512 << 10;
const MIN_FILE_SAMPLE_BYTES: usize = 32 << 10;

pub struct Csv;

impl Format for Csv {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        infer_fields(files, source)
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        known::open(file, reading)
    }

    fn open_growing(
        &self,
        file: Arc<InputFile>,
        whole_text: Option<&[u8]>,
        reading: KnownSchema,
    ) -> Result<Option<OpenedFile>, IoError> {
        match whole_text {
            Some(text) => known::open_short(file, text, reading),
            None => known::open(file, reading).map(Some),
        }
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        write::encoder(fields, options)
    }
}

fn infer_fields(files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
    let sample_bytes = (SAMPLE_BYTES / files.len()).max(MIN_FILE_SAMPLE_BYTES);
    let typed = typed_names(&source.schema);
    let surveyor = Surveyor { options: &source.options, sample_bytes, known: HashSet::new(), typed };
    let mut totals = Totals::default();
    let survey = |file| surveyor.survey(file).and_then(|survey| Ok((totals.add(&survey)?, survey)));
    let surveys: Vec<(Vec<usize>, Survey)> = files.into_iter().map(survey).collect::<Result<_, _>>()?;
    let settled: Vec<Vec<Settled>> =
        surveys.iter().map(|(positions, survey)| totals.settle(survey, positions)).collect();

    let blank_fields = totals.columns.iter().filter(|total| total.ty.is_none()).map(|it| it.name.clone()).collect();
    let mut columns: Vec<Column> =
        totals.columns.into_iter().map(|total| total.signs.into_column(total.name, total.ty)).collect();
    match surveys.iter().find(|(positions, _)| !positions.is_empty()) {
        Some((_, first)) => declare(&mut columns, &totals.positions, &source.schema).map_err(|message| match first
            .csv
            .lacks_header()
        {
            true => first.csv.file.bad_file(format!("{message} If the first row has the names, give `header: true`")),
            false => first.csv.file.bad_file(message),
        })?,
        None => {
            columns.extend(source.schema.iter().map(|field| Column { field: field.clone(), typing: Typing::Declared }))
        }
    }
    let mut input = CsvFiles {
        files: Vec::new(),
        fields: columns.iter().map(|column| SourceField { field: column.field.clone(), unreadable: None }).collect(),
        habits: vec![Habits::default(); columns.len()],
        columns: columns.into_iter().map(Arc::new).collect(),
        blank_fields,
        options: source.options.clone(),
    };
    for ((positions, survey), settled) in surveys.into_iter().zip(settled) {
        input.add(survey.csv, positions, settled);
    }
    Ok(Box::new(input))
}

/// The columns of the files seen so far, in the order in which they first appear.
#[derive(Default)]
struct Totals {
    columns: Vec<Total>,
    positions: HashMap<String, usize>,
}

#[derive(Default)]
struct Total {
    name: String,
    habits: Habits,
    signs: Signs,
    ty: Option<Type>,
}

impl Totals {
    /// Gives the position of each of the file's columns among the source's.
    fn add(&mut self, survey: &Survey) -> Result<Vec<usize>, IoError> {
        let mut positions = Vec::new();
        for (name, seen) in survey.names.iter().zip(&survey.evidence) {
            let position = *self.positions.entry_ref(name).or_insert_with(|| {
                self.columns.push(Total { name: name.clone(), ..Total::default() });
                self.columns.len() - 1
            });
            self.columns[position].habits.add(seen);
            self.columns[position].signs.add(seen.signs);
            positions.push(position);
        }
        if self.columns.len() > MAX_FIELDS {
            return Err(survey
                .csv
                .file
                .bad_file(format!("with this file the source has more than {MAX_FIELDS} fields")));
        }
        Ok(positions)
    }

    /// Called once all files are added, since a column that leaves a doubt in one may leave none in another.
    fn settle(&mut self, survey: &Survey, positions: &[usize]) -> Vec<Settled> {
        let settle_column = |(seen, &position): (_, &usize)| {
            let total = &mut self.columns[position];
            let settled = settle(seen, &survey.csv.dialect, survey.habits.around(seen, total.habits));
            total.ty = settled.ty.clone().map(|own| common(total.ty.as_ref(), own)).or(total.ty.take());
            settled
        };
        survey.evidence.iter().zip(positions).map(settle_column).collect()
    }
}

struct CsvFiles {
    /// Each file, and where it has which of the source's columns.
    files: Vec<(CsvFile, HashMap<usize, Place>)>,
    columns: Vec<Arc<Column>>,
    fields: Vec<SourceField>,
    /// How each column was spelled.
    habits: Vec<Habits>,
    blank_fields: Vec<String>,
    options: ReadOptions,
}

impl CsvFiles {
    fn add(&mut self, mut csv: CsvFile, positions: Vec<usize>, settled: Vec<Settled>) {
        let mut places = HashMap::with_capacity(positions.len());
        for (cell, (position, settled)) in positions.into_iter().zip(settled).enumerate() {
            let SourceField { field, unreadable } = &mut self.fields[position];
            if let Some(doubt) = settled.doubt(&field.ty) {
                unreadable.get_or_insert_with(|| format!("in {}, {doubt}", csv.file.name));
            }
            let fact =
                settled.fact(&field.ty, &csv.dialect).filter(|fact| !csv.facts.iter().any(|other| other == fact));
            csv.facts.extend(fact.map(String::from));
            let guess = settled.guess.filter(|_| field.ty.is_number());
            csv.guesses.extend(guess.map(|guess| Guess::Number { field: field.name.clone(), guess }));
            self.habits[position].adopt(&settled.spelling);
            places.insert(position, Place { cell, spelling: settled.spelling });
        }
        self.files.push((csv, places));
    }
}

impl InferredFiles for CsvFiles {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().map(|(csv, _)| csv.estimated_rows).sum()
    }

    fn findings(&self) -> Findings {
        let guesses = self.files.iter().flat_map(|(csv, _)| csv.guesses.iter().map(|guess| (&*csv.file.name, guess)));
        Findings {
            warnings: guesses::warnings(guesses),
            lacks_header: self.files.iter().any(|(csv, _)| csv.lacks_header()),
            detected: summarize(self.files.iter().map(|(csv, _)| (&*csv.file, &csv.facts[..]))),
            is_partial: self.files.iter().any(|(csv, _)| csv.is_partly_sampled && !csv.file.is_pipe()),
            blank_fields: self.blank_fields.clone(),
        }
    }

    fn details(&self, column: usize) -> serde_json::Value {
        serde_json::json!(Details { typing: self.columns[column].typing, habits: self.habits[column] })
    }

    fn bodies(&self, request: &ReadRequest) -> Vec<Body> {
        let is_declared = |&position: &usize| self.columns[position].typing == Typing::Declared;
        let checked: Option<Vec<usize>> =
            self.options.has_rejects.then(|| (0..self.columns.len()).filter(is_declared).collect());
        let body = |(csv, places): &(CsvFile, HashMap<usize, Place>)| {
            let column = |&position: &usize| FileColumn {
                column: self.columns[position].clone(),
                place: places.get(&position).filter(|_| self.fields[position].unreadable.is_none()).cloned(),
            };
            let columns = |positions: &[usize]| positions.iter().map(column).collect();
            let format = csv.format(columns(&request.columns), checked.as_deref().map(columns), request.morsel_rows);
            Body::Text(TextFile {
                file: csv.file.clone(),
                start: csv.start,
                format: with_rejects(format, &self.options),
            })
        };
        self.files.iter().filter(|(csv, _)| csv.width > 0).map(body).collect()
    }
}

/// Gives the columns that `schema:` names their types.
fn declare(columns: &mut [Column], positions: &HashMap<String, usize>, schema: &[Field]) -> Result<(), String> {
    for given in schema {
        let names = columns.iter().map(|column| column.field.name.as_str());
        let position = positions.get(&given.name).map_or_else(|| find_alike(names, &given.name), |&exact| Ok(exact))?;
        columns[position].field.ty = given.ty.clone();
        columns[position].typing = Typing::Declared;
    }
    Ok(())
}

/// As anywhere in a program, a name may differ in letter case if only one field then matches it.
fn find_alike<'a>(all: impl Iterator<Item = &'a str> + Clone, name: &str) -> Result<usize, String> {
    let names = || all.clone();
    let lower = name.to_lowercase();
    let mut alike = names().enumerate().filter(|(_, other)| other.to_lowercase() == lower);
    if let (Some((position, _)), None) = (alike.next(), alike.next()) {
        return Ok(position);
    }
    let nearest = names().min_by_key(|other| strsim::osa_distance(&lower, &other.to_lowercase())).unwrap_or_default();
    Err(format!(
        "`schema:` names {}, which is not in the header; did you mean {}?",
        quote_name(name),
        quote_name(nearest)
    ))
}
