//! CSV files with a header.
//!
//! [`inspect`] reads each file's `header` and a sample, from which `infer` chooses types. At run time `dialect` finds
//! where a chunk may end, `scan` finds its cells with the vector instructions in `kernels`, `decode` checks its rows,
//! and `columns` turns the wanted cells into arrays. The other cells are never touched.

mod columns;
mod decode;
mod dialect;
mod faults;
mod header;
mod infer;
mod kernels;
pub(super) mod known;
mod numbers;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use self::decode::CsvFormat;
use self::dialect::Dialect;
use self::header::{Head, MAX_FIELDS, read_head};
use self::infer::{Column, Evidence, Typing};
use self::scan::Index;
use super::file::SourceFile;
use super::text::{TextFile, text_reader, valid_utf8};
use super::{Input, ReadRequest, Reader};
use crate::data::{Field, quote_name};
use crate::io::IoError;
use crate::plan::endpoint::SourceField;

/// The files share this much sample, but each gets at least the minimum.
const SAMPLE_BYTES: usize = 512 << 10;
const MIN_FILE_SAMPLE_BYTES: usize = 32 << 10;

pub fn inspect(files: Vec<Arc<SourceFile>>, schema: &[Field]) -> Result<Box<dyn Input>, IoError> {
    let sample_bytes = (SAMPLE_BYTES / files.len()).max(MIN_FILE_SAMPLE_BYTES);
    let mut survey = Survey::default();
    let files: Vec<CsvFile> = files.into_iter().map(|file| survey.add(file, sample_bytes)).collect::<Result<_, _>>()?;
    let mut columns: Vec<Column> = survey.columns.into_iter().map(|(name, seen)| seen.into_column(name)).collect();
    match files.iter().find(|csv| !csv.columns.is_empty()) {
        Some(csv) => declare(&mut columns, schema).map_err(|message| csv.file.bad_file(message))?,
        None => columns.extend(schema.iter().map(|field| Column { field: field.clone(), typing: Typing::Declared })),
    }
    let fields = columns.iter().map(|column| SourceField { field: column.field.clone(), unreadable: None }).collect();
    Ok(Box::new(CsvInput { files, columns, fields }))
}

struct CsvInput {
    files: Vec<CsvFile>,
    columns: Vec<Column>,
    fields: Vec<SourceField>,
}

struct CsvFile {
    file: Arc<SourceFile>,
    dialect: Dialect,
    /// The offset after the header.
    start: u64,
    /// For each name in the header, its position among the source's columns.
    columns: Vec<usize>,
    estimated_rows: Option<u64>,
}

impl Input for CsvInput {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().filter_map(|csv| csv.file.path.clone()).collect()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().map(|csv| csv.estimated_rows).sum()
    }

    fn details(&self, column: usize) -> serde_json::Value {
        serde_json::json!(self.columns[column].typing)
    }

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        let columns: Arc<[Column]> = request.columns.iter().map(|&column| self.columns[column].clone()).collect();
        let text_file = |csv: &CsvFile| {
            let mut places = vec![None; columns.len()];
            for (place, column) in csv.columns.iter().enumerate() {
                if let Ok(wanted) = request.columns.binary_search(column) {
                    places[wanted] = Some(place);
                }
            }
            let (dialect, width, morsel_rows) = (csv.dialect.clone(), csv.columns.len(), request.morsel_rows);
            let format = Arc::new(CsvFormat { dialect, width, columns: columns.clone(), places, morsel_rows });
            TextFile { file: csv.file.clone(), start: csv.start, format }
        };
        Ok(text_reader(self.files.iter().filter(|csv| !csv.columns.is_empty()).map(text_file).collect(), &request))
    }
}

/// The columns of the files seen so far, in the order in which they first appear.
#[derive(Default)]
struct Survey {
    columns: Vec<(String, Evidence)>,
    positions: HashMap<String, usize>,
}

impl Survey {
    fn add(&mut self, file: Arc<SourceFile>, sample_bytes: usize) -> Result<CsvFile, IoError> {
        let dialect = Dialect::default();
        let Head { names, sample, is_whole } = read_head(&file, &dialect, sample_bytes)?;
        let columns: Vec<usize> = names.into_iter().map(|name| self.position(name)).collect();
        if self.columns.len() > MAX_FIELDS {
            return Err(file.bad_file(format!("with this file the source has more than {MAX_FIELDS} fields")));
        }
        let rows = self.add_rows(valid_utf8(&sample.bytes), &dialect, &columns);
        let row_bytes = (sample.bytes.len() as u64 / rows.max(1)).max(1);
        let estimated_rows = if is_whole { Some(rows) } else { file.estimated_bytes().map(|bytes| bytes / row_bytes) };
        Ok(CsvFile { file, dialect, start: sample.offset, columns, estimated_rows })
    }

    fn position(&mut self, name: String) -> usize {
        *self.positions.entry(name).or_insert_with_key(|name| {
            self.columns.push((name.clone(), Evidence::default()));
            self.columns.len() - 1
        })
    }

    /// Gives the number of rows. Those that cannot be read are left for the run to report.
    fn add_rows(&mut self, mut text: &str, dialect: &Dialect, columns: &[usize]) -> u64 {
        let mut index = Index::default();
        let mut rows = 0;
        loop {
            index.scan(text.as_bytes(), dialect, usize::MAX);
            if index.records == 0 {
                return rows;
            }
            for cells in index.record_cells().filter(|cells| cells.len() == columns.len()) {
                rows += 1;
                for (cell, &column) in cells.clone().zip(columns) {
                    self.columns[column].1.add(text, index.span(text.as_bytes(), cell, cell + 1 == cells.end), dialect);
                }
            }
            text = &text[index.len(text.as_bytes())..];
        }
    }
}

/// Gives the columns that `schema:` names their types.
fn declare(columns: &mut [Column], schema: &[Field]) -> Result<(), String> {
    for given in schema {
        let position = find_column(columns, &given.name)?;
        columns[position].field.ty = given.ty.clone();
        columns[position].typing = Typing::Declared;
    }
    Ok(())
}

/// As anywhere in a program, a name may differ in letter case if only one field then matches it.
fn find_column(columns: &[Column], name: &str) -> Result<usize, String> {
    let names = || columns.iter().map(|column| column.field.name.as_str());
    if let Some(position) = names().position(|other| other == name) {
        return Ok(position);
    }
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
