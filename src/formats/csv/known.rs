//! Opening one CSV file of a source whose fields are already known.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::decode::{FileColumn, Place};
use super::dialect::Dialect;
use super::header::name_by_place;
use super::infer::{Column, Typing};
use super::settle::{Habits, settle};
use super::survey::{Survey, Surveyor, typed_names};
use super::{MIN_FILE_SAMPLE_BYTES, find_alike};
use crate::formats::text::{TextFile, with_rejects};
use crate::formats::{Body, KnownField, KnownSchema, OpenedFile};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

/// What a checkpoint keeps of a column besides its type.
#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    pub typing: Typing,
    pub habits: Habits,
}

impl Details {
    fn of(known: &KnownField) -> Details {
        let plain = Details { typing: Typing::Inferred { has_quoted_values: false }, habits: Habits::default() };
        let details = Details::deserialize(&known.details).unwrap_or(plain);
        if known.is_declared { Details { typing: Typing::Declared, ..details } } else { details }
    }
}

pub fn open(file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
    let KnownSchema { fields: known, options, request } = reading;
    let Survey { csv, names, evidence, habits } = survey(file, known, options)?;
    let cells: HashMap<&String, usize> = names.iter().zip(0..).collect();
    let cell_of = |known: &KnownField| {
        let name = &known.source.field.name;
        let alike = || find_alike(names.iter().map(String::as_str), name).ok();
        cells.get(name).copied().or_else(|| known.is_declared.then(alike)?)
    };
    let cells: Vec<Option<usize>> = known.iter().map(cell_of).collect();

    let column = |position: usize| {
        let (source, details) = (&known[position].source, Details::of(&known[position]));
        let place = cells[position].filter(|_| source.unreadable.is_none()).map(|cell| Place {
            cell,
            spelling: settle(&evidence[cell], &csv.dialect, habits.around(&evidence[cell], details.habits)).spelling,
        });
        FileColumn { column: Arc::new(Column { field: source.field.clone(), typing: details.typing }), place }
    };
    let checked = options.has_rejects.then(|| (0..known.len()).map(column).collect());
    let format = csv.format(request.columns.iter().copied().map(column).collect(), checked, request.morsel_rows);

    let mut is_new = vec![true; names.len()];
    cells.iter().flatten().for_each(|&cell| is_new[cell] = false);
    let new_field = |cell: usize| {
        let ty = settle(&evidence[cell], &csv.dialect, habits).ty;
        evidence[cell].signs.into_column(names[cell].clone(), ty).field
    };
    let new_fields = (0..names.len()).filter(|&cell| is_new[cell]).map(new_field).collect();
    let text = TextFile { file: csv.file.clone(), start: csv.start, format: with_rejects(format, options) };
    Ok(OpenedFile { body: Body::Text(text), new_fields })
}

/// Opens a file whose text so far is all in hand. An unfinished last line has no say in how its header is understood.
/// `None` if the header itself is unfinished.
pub fn open_short(file: Arc<InputFile>, text: &[u8], reading: KnownSchema) -> Result<Option<OpenedFile>, IoError> {
    let Some(line_end) = memchr::memrchr2(b'\n', b'\r', text) else { return Ok(open(file, reading).ok()) };
    let mut opened = match open(file.cut_at(Some(line_end as u64 + 1)), reading) {
        Err(IoError::BadRow { .. }) if has_no_whole_record(text) => return Ok(None),
        opened => opened?,
    };
    if let Body::Text(body) = &mut opened.body {
        body.file = file;
    }
    Ok(Some(opened))
}

/// Whether every line end of a file is within a quote, so that even its header is unfinished.
fn has_no_whole_record(text: &[u8]) -> bool {
    Dialect::new(b',', b'"', &ReadOptions::default()).whole_records(text.trim_ascii_start()) == 0
}

fn survey(file: Arc<InputFile>, known: &[KnownField], options: &ReadOptions) -> Result<Survey, IoError> {
    let fields = || known.iter().map(|known| &known.source.field);
    // Otherwise a file that starts with a row of only text would lose it.
    let has_no_header =
        !known.is_empty() && fields().enumerate().all(|(place, field)| field.name == name_by_place(place));
    let names = fields().map(|field| field.name.as_str()).collect();
    let options = ReadOptions { samples_all: false, ..options.clone() };
    let surveyor =
        Surveyor { options: &options, sample_bytes: MIN_FILE_SAMPLE_BYTES, known: names, typed: typed_names(fields()) };
    let survey = surveyor.survey(file.clone())?;
    if has_no_header && options.header.is_none() && !survey.names.iter().eq(fields().map(|field| &field.name)) {
        return Surveyor { options: &ReadOptions { header: Some(false), ..options.clone() }, ..surveyor }.survey(file);
    }
    Ok(survey)
}
