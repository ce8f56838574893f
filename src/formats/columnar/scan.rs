//! Decodes the wanted columns of a file's parts, and with `rejects:` takes out the rows that do not fit.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use hashbrown::HashMap;

use super::convert::convert;
use super::prune::Pruner;
use super::{Batches, Column, Decoded, Part, ScanPredicate, TableFile};
use crate::compute::format::json_objects;
use crate::compute::select;
use crate::data::{Field, Rows, Type, quote_name};
use crate::formats::{Morsels, ReadRequest};
use crate::plan::endpoint::SourceField;
use crate::support::{IoError, Rejection};

/// Starting in the middle of a part costs a page of each column. For slices shorter than this, that would cost more than
/// their rows do, so the cursor itself decodes the part in order.
const MIN_SEEK_ROWS: u64 = 1 << 16;

/// The fields of a source, which each file's columns are converted to.
pub struct SourceColumns {
    pub fields: Vec<SourceField>,
    /// Those of `schema:`.
    pub declared: Vec<Field>,
    /// With `rejects:`, the positions of the fields that a row must fit, whether they are wanted or not.
    pub checked: Vec<usize>,
}

/// What to decode of one file.
pub struct Scan {
    pub file: Arc<TableFile>,
    /// The positions in the file to decode, ascending.
    pub stored: Vec<usize>,
    columns: Vec<Column>,
    checked: Vec<Column>,
    pub pruner: Pruner,
    sieve: Arc<ScanPredicate>,
    morsel_rows: usize,
    /// Whether parts are best decoded in order. That counts on getting every row, so none may be rejected.
    pub has_short_slices: bool,
}

impl Scan {
    pub fn new(source: &SourceColumns, file: &Arc<TableFile>, request: &ReadRequest) -> Scan {
        let positions: HashMap<&String, usize> = file.names.iter().zip(0..).collect();
        let column = |&position: &usize| {
            let SourceField { field, unreadable } = &source.fields[position];
            Column {
                field: field.clone(),
                stored: if unreadable.is_none() { positions.get(&field.name).copied() } else { None },
                is_declared: source.declared.iter().any(|declared| declared.name == field.name),
            }
        };
        let columns: Vec<Column> = request.columns.iter().map(column).collect();
        let checked: Vec<Column> = source.checked.iter().map(column).collect();
        let mut stored: Vec<usize> = columns.iter().chain(&checked).filter_map(|column| column.stored).collect();
        stored.sort_unstable();
        stored.dedup();
        let partition_rows = request.batch_rows.map(|rows| rows.div_ceil(request.partitions.max(1).into()));
        let has_short_slices = checked.is_empty() && partition_rows.is_some_and(|rows| rows < MIN_SEEK_ROWS);
        let conditions = if checked.is_empty() { &request.conditions[..] } else { &[] };
        let pruner = Pruner::new(conditions, &|at| column(&at));
        let sieve =
            if checked.is_empty() { ScanPredicate::new(request, &|at| column(&at)) } else { ScanPredicate::default() };
        Scan {
            file: file.clone(),
            stored,
            columns,
            checked,
            pruner,
            sieve: Arc::new(sieve),
            morsel_rows: request.morsel_rows.max(1),
            has_short_slices,
        }
    }

    /// `len` rows of a part, rejected ones included, or an error and then nothing. With `may_drop`, it may leave out some
    /// that fail the conditions. No work is done until they are asked for.
    pub fn morsels(
        self: &Arc<Self>,
        part: &Arc<dyn Part>,
        rows_before: u64,
        rows: Range<usize>,
        may_drop: bool,
    ) -> Morsels {
        let (start, len) = (rows.start, rows.len());
        let sieve = if may_drop { self.sieve.clone() } else { Arc::default() };
        let (scan, part) = (self.clone(), part.clone());
        let mut batches: Option<Batches> = None;
        let (mut left, mut rejections) = (len, Vec::new());
        Box::new(iter::from_fn(move || {
            while left > 0 && rejections.is_empty() {
                let mut decode = || {
                    if scan.stored.is_empty() {
                        return Ok((left.min(scan.morsel_rows), scan.rows(None, left.min(scan.morsel_rows))?));
                    }
                    let batch = scan.file.guarded(|| {
                        let batches = match &mut batches {
                            Some(batches) => batches,
                            None => batches.insert(part.decode(start, len, scan.morsel_rows, &sieve)?),
                        };
                        batches.next().transpose()
                    })?;
                    let batch = batch.filter(|batch| (1..=left).contains(&batch.passed));
                    let Decoded { passed, rows: batch } = batch.ok_or_else(|| scan.wrong_row_count())?;
                    scan.file.guarded(|| {
                        let rows_before = rows_before + (start + len - left) as u64;
                        rejections = scan.rejections(&batch, rows_before);
                        let sound = without(&batch, &rejections, rows_before);
                        Ok((passed, scan.rows(Some(&sound), sound.len)?))
                    })
                };
                let decoded = decode();
                left = decoded.as_ref().map_or(0, |(taken, _)| left - taken);
                if !decoded.as_ref().is_ok_and(|(_, rows)| rows.len == 0) {
                    return Some(decoded.map(|(_, rows)| rows));
                }
            }
            (!rejections.is_empty()).then(|| Err(IoError::Rejected(std::mem::take(&mut rejections))))
        }))
    }

    fn decoded<'a>(&self, batch: &'a Rows, column: &Column) -> Option<&'a ArrayRef> {
        batch.columns.get(self.stored.binary_search(&column.stored?).ok()?)
    }

    fn rows(&self, batch: Option<&Rows>, len: usize) -> Result<Rows, IoError> {
        let array = |column: &Column| match batch.and_then(|batch| self.decoded(batch, column)) {
            Some(array) => column.convert(array).map_err(|message| self.file.file.bad_file(message)),
            None => Ok(new_null_array(&column.field.ty.to_arrow(), len)),
        };
        Ok(Rows::new(self.columns.iter().map(array).collect::<Result<_, _>>()?, len))
    }

    /// A row's line is its number in the file, and its text is the value that does not fit, as JSON.
    fn rejections(&self, batch: &Rows, rows_before: u64) -> Vec<Rejection> {
        let mut found = BTreeMap::new();
        for column in &self.checked {
            let Some(array) = self.decoded(batch, column) else { continue };
            column.find_misfits(array, 0, &mut |row, error| {
                let value = convert(&array.slice(row, 1), &Type::String, true);
                let names = std::slice::from_ref(&column.field.name);
                let text = value.map(|value| json_objects(names, &Rows::new(vec![value], 1)).concat());
                let line = rows_before + row as u64 + 1;
                found.entry(row).or_insert(Rejection { line, error, text: text.unwrap_or_default() });
            });
        }
        found.into_values().collect()
    }

    pub fn wrong_row_count(&self) -> IoError {
        self.file.file.bad_file("the file is damaged: it does not have the number of rows that it states")
    }
}

fn without(batch: &Rows, rejections: &[Rejection], rows_before: u64) -> Rows {
    if rejections.is_empty() {
        return batch.clone();
    }
    let mut is_kept = vec![1; batch.len];
    rejections.iter().for_each(|rejection| is_kept[(rejection.line - 1 - rows_before) as usize] = 0);
    select::take_rows(batch, &select::indices_of_bytes(&is_kept))
}

impl Column {
    fn convert(&self, array: &ArrayRef) -> Result<ArrayRef, String> {
        convert(array, &self.field.ty, self.is_declared)
            .map_err(|reason| format!("field {}: {reason}", quote_name(&self.field.name)))
    }

    /// Halves the array until each misfit is alone.
    fn find_misfits(&self, array: &ArrayRef, first_row: usize, found: &mut dyn FnMut(usize, String)) {
        match (self.convert(array), array.len() / 2) {
            (Ok(_), _) => {}
            (Err(error), 0) => found(first_row, error),
            (Err(_), half) => {
                self.find_misfits(&array.slice(0, half), first_row, found);
                self.find_misfits(&array.slice(half, array.len() - half), first_row + half, found);
            }
        }
    }
}
