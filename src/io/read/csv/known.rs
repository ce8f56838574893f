//! Opening one CSV file of a source whose fields are already known.

use std::collections::HashMap;
use std::sync::Arc;

use super::decode::CsvFormat;
use super::infer::{Column, Typing};
use super::{MIN_FILE_SAMPLE_BYTES, Survey, find_column};
use crate::data::Field;
use crate::io::IoError;
use crate::io::read::file::SourceFile;
use crate::io::read::text::TextFile;
use crate::io::read::{KnownField, ReadRequest};

/// Gives the file, and the fields of its header that the source lacks.
pub(in crate::io::read) fn text_file(
    file: Arc<SourceFile>,
    known: &[KnownField],
    request: &ReadRequest,
) -> Result<(TextFile, Vec<Field>), IoError> {
    let mut survey = Survey::default();
    let csv = survey.add(file, MIN_FILE_SAMPLE_BYTES)?;
    let own: Vec<Column> = survey.columns.into_iter().map(|(name, seen)| seen.into_column(name)).collect();
    let place = |known: &KnownField| place(known, &own, &survey.positions);
    let places: Vec<Option<usize>> = known.iter().map(place).collect();

    let mut new_fields: Vec<Option<Field>> = own.iter().map(|column| Some(column.field.clone())).collect();
    places.iter().flatten().for_each(|&place| new_fields[place] = None);
    let format = CsvFormat {
        dialect: csv.dialect,
        width: own.len().max(1),
        columns: request.columns.iter().map(|&wanted| column(&known[wanted])).collect(),
        places: request.columns.iter().map(|&wanted| places[wanted]).collect(),
        morsel_rows: request.morsel_rows,
    };
    let text = TextFile { file: csv.file, start: csv.start, format: Arc::new(format) };
    Ok((text, new_fields.into_iter().flatten().collect()))
}

/// Whether every line end of a file is within a quote, so that even its header is unfinished.
pub(in crate::io::read) fn has_no_whole_record(text: &[u8]) -> bool {
    super::Dialect::default().whole_records(text.trim_ascii_start()) == 0
}

fn place(known: &KnownField, own: &[Column], positions: &HashMap<String, usize>) -> Option<usize> {
    let name = &known.source.field.name;
    positions.get(name).copied().or_else(|| known.is_declared.then(|| find_column(own, name).ok())?)
}

fn column(known: &KnownField) -> Column {
    let typing = match known.is_declared {
        true => Typing::Declared,
        false => serde_json::from_value(known.details.clone()).unwrap_or(Typing::Inferred { has_quoted_values: false }),
    };
    Column { field: known.source.field.clone(), typing }
}
