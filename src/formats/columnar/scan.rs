//! Decodes the requested columns of a file's parts, and converts them to the types of the source's fields.
//!
//! Fields are matched to a file's columns by name, so a field has one position in the source and another in each file.
//! With `rejects:`, the rows with a value that does not convert are taken out, and reported after their morsel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem, slice};

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use arrow::datatypes::FieldRef;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::convert::{Mode, convert_field, has_nanoseconds};
use super::predicate::ScanPredicate;
use super::{ColumnarCursor, Failure, Part, RawMorsel, RawMorsels, SliceFilter, Table, convert, types};
use crate::compute::format::json_objects;
use crate::compute::select;
use crate::data::{Field, Rows, Type, quote_name};
use crate::formats::{Found, Limit, Morsels, ReadRequest, ReadWarning};
use crate::plan::endpoint::SourceField;
use crate::plan::profile::Scanned;
use crate::support::{IoError, Rejection};

/// Starting in the middle of a part costs a page of each column. For slices shorter than this, that would cost more than
/// their rows do, so the cursor itself decodes the part in order.
pub(super) const MIN_SEEK_ROWS: u64 = 1 << 16;

/// A morsel of a very wide table has fewer rows, so that it has about this many values.
const MAX_MORSEL_VALUES: usize = 1 << 20;

/// The fields of a source, which each file's columns are converted to.
pub struct SourceColumns {
    pub fields: Vec<SourceField>,
    /// The fields of `schema:`.
    pub declared: Vec<Field>,
    /// With `rejects:`, the positions of the fields that a row must fit, whether they are requested or not.
    pub checked: Vec<usize>,
}

/// How a field of the source is read from one file.
#[derive(Clone)]
pub struct ColumnMapping {
    pub field: Field,
    /// The column's position in the file. Without one, the field is all nulls.
    pub in_file: Option<usize>,
    /// That column, as the file states it.
    stated: Option<FieldRef>,
    mode: Mode,
    warning: ReadWarning,
}

/// A columnar file, and what to decode of it.
#[derive(Clone)]
pub struct ColumnarFile {
    pub table: Arc<Table>,
    /// The positions in the file of the columns to decode, ascending.
    pub(super) projection: Vec<usize>,
    requested: Vec<ColumnMapping>,
    checked: Vec<ColumnMapping>,
    pub(super) predicate: Arc<ScanPredicate>,
    morsel_rows: usize,
    /// Whether parts are best decoded in order. That counts on getting every row, so none may be rejected.
    pub(super) has_short_slices: bool,
    /// The rows of the source's earlier files, from which this one's are numbered.
    pub rows_before: u64,
    /// How many threads would be idle if this file gave them no task.
    pub(super) threads: usize,
    numbers_rows: bool,
    scanned: Arc<Mutex<Scanned>>,
    /// Whether each part that has been counted was read, by the position of its first row.
    counted_parts: Arc<Mutex<HashMap<u64, bool>>>,
}

impl ColumnarFile {
    pub(super) fn new(table: &Arc<Table>, source: &SourceColumns, request: &ReadRequest) -> ColumnarFile {
        let positions: HashMap<&String, usize> = table.names.iter().zip(0..).collect();
        let mapping = |&position: &usize| {
            let SourceField { field, unreadable } = &source.fields[position];
            let in_file = if unreadable.is_none() { positions.get(&field.name).copied() } else { None };
            let is_declared = source.declared.iter().any(|declared| declared.name == field.name);
            ColumnMapping {
                field: field.clone(),
                in_file,
                stated: in_file.map(|column| table.schema.fields()[column].clone()),
                mode: if is_declared { Mode::Declared } else { Mode::Inferred },
                warning: request.warning.clone(),
            }
        };
        let requested: Vec<_> = request.columns.iter().map(mapping).collect();
        let mut checked: Vec<_> = source.checked.iter().map(mapping).collect();
        // The first value of a part with no type yet is no bad row.
        checked.iter_mut().for_each(|column| column.field.ty = column.field.ty.nulls_as_strings());
        let mut projection: Vec<usize> = requested.iter().chain(&checked).filter_map(|column| column.in_file).collect();
        projection.sort_unstable();
        projection.dedup();
        let partition_rows = request.batch_rows.map(|rows| rows.div_ceil(request.partitions.max(1).into()));
        ColumnarFile {
            table: table.clone(),
            // A row that does not fit is rejected even if the program would have filtered it out.
            predicate: if checked.is_empty() { Arc::new(ScanPredicate::new(request, mapping)) } else { Arc::default() },
            morsel_rows: request.morsel_rows.min(MAX_MORSEL_VALUES / projection.len().max(1)).max(1),
            has_short_slices: checked.is_empty() && partition_rows.is_some_and(|rows| rows < MIN_SEEK_ROWS),
            rows_before: 0,
            threads: 1,
            numbers_rows: request.pushdown.numbers_rows,
            scanned: request.pushdown.scanned.clone(),
            counted_parts: Arc::default(),
            projection,
            requested,
            checked,
        }
    }

    /// The file's own column names and its first row. `None` if it has no row, and no rows if a value cannot be read,
    /// which is an error only for a program that needs that value.
    ///
    /// Checkpoints store a hash of this, so it must never change. In it, binary columns and times of day are null.
    pub fn first_row(&self) -> Result<Option<(Vec<String>, Rows)>, IoError> {
        let mut fields = types::source_fields(slice::from_ref(&self.table), &[], &types::with_strings_for_nulls());
        for (source, stated) in fields.iter_mut().zip(self.table.schema.fields()) {
            if types::has_binary_or_time(stated.data_type()) {
                (source.field.ty, source.unreadable) = (Type::String, Some(String::new()));
            }
        }
        let request = ReadRequest { columns: (0..fields.len()).collect(), ..ReadRequest::default() };
        let columns = SourceColumns { fields, declared: Vec::new(), checked: Vec::new() };
        let mut file = ColumnarFile::new(&self.table, &columns, &request);
        file.requested.iter_mut().for_each(|column| column.mode = Mode::Fingerprint);
        let mut cursor = ColumnarCursor::new(file);
        if cursor.find_row()? != Found::Row {
            return Ok(None);
        }
        let row = cursor.take(Limit::Rows(1))?.morsels.next().and_then(Result::ok);
        Ok(Some((self.table.names.clone(), row.unwrap_or_default())))
    }

    /// Into how many tasks to cut each part, so that every thread has one even if few parts are wanted.
    pub(super) fn tasks_per_part(&self) -> usize {
        if self.threads < 2 || !self.table.is_described_by_footer {
            return 1;
        }
        let Ok(parts) = self.table.catch_errors(|| (self.table.parts)(&self.projection)) else { return 1 };
        let wanted = parts.flatten().filter(|part| !self.predicate.rules_out(&**part)).take(self.threads).count();
        self.threads / wanted.max(1)
    }

    /// Lazily decodes a range of a part's rows, of which the first is row `position` of the file. Rows that fail
    /// `predicate` may be left out. Only rejections are followed by more rows; any other error is the end.
    pub(super) fn morsels(
        self: Arc<Self>,
        part: Arc<dyn Part>,
        rows: Range<usize>,
        mut position: u64,
        predicate: Arc<ScanPredicate>,
    ) -> Morsels {
        let (mut left, mut rejections) = (rows.len(), Vec::new());
        let mut raw_morsels: Option<RawMorsels> = None;
        Box::new(iter::from_fn(move || {
            while left > 0 && rejections.is_empty() {
                let decoded = self.table.catch_errors(|| {
                    let morsels = match &mut raw_morsels {
                        Some(morsels) => morsels,
                        None => raw_morsels.insert(self.start_decoding(&*part, &rows, position, &predicate)?),
                    };
                    let next = morsels.next().transpose()?.filter(|raw| (1..=left).contains(&raw.scanned));
                    let raw = next.ok_or_else(|| self.wrong_row_count())?;
                    let first = position;
                    left -= raw.scanned;
                    position += raw.scanned as u64;
                    if raw.rows.len == 0 {
                        return Ok(raw.rows);
                    }
                    let numbers = if self.numbers_rows { Some(self.row_numbers(&raw, first)) } else { None };
                    let mut converted = self.convert_rows(&self.remove_rejected(raw.rows, first, &mut rejections))?;
                    converted.columns.extend(numbers);
                    Ok(converted)
                });
                match decoded {
                    Ok(rows) if rows.len == 0 => continue,
                    Ok(_) => {}
                    Err(_) => left = 0,
                }
                return Some(decoded);
            }
            if rejections.is_empty() { None } else { Some(Err(IoError::Rejected(mem::take(&mut rejections)))) }
        }))
    }

    fn start_decoding(
        &self,
        part: &dyn Part,
        rows: &Range<usize>,
        position: u64,
        predicate: &Arc<ScanPredicate>,
    ) -> Result<RawMorsels, Failure> {
        let filter = SliceFilter::new(predicate.clone(), part, rows.clone(), self.rows_before.wrapping_add(position));
        self.count_slice(rows, position, filter.ranges.iter().map(Range::len).sum());
        if filter.ranges.is_empty() {
            return Ok(Box::new(iter::once(Ok(RawMorsel { scanned: rows.len(), kept: None, rows: Rows::default() }))));
        }
        if self.projection.is_empty() {
            let (end, step) = (rows.end, self.morsel_rows);
            let morsel = move |start: usize| Ok(RawMorsel::whole(Rows::new(Vec::new(), step.min(end - start))));
            return Ok(Box::new(rows.clone().step_by(step).map(morsel)));
        }
        self.requested.iter().for_each(|column| column.warn_if_decoding_rounds(part));
        part.decode(rows.clone(), self.morsel_rows, &filter)
    }

    /// Of these rows of a part, which start at `position` in the file, only `read` are read. A part counts as skipped until
    /// one of its slices is read.
    pub(super) fn count_slice(&self, rows: &Range<usize>, position: u64, read: usize) {
        let (mut scanned, mut parts) = (self.scanned.lock(), self.counted_parts.lock());
        scanned.rows_read += read as u64;
        scanned.rows_skipped += (rows.len() - read) as u64;
        let was_read = parts.entry(position - rows.start as u64).or_insert_with(|| {
            scanned.row_groups_skipped += 1;
            false
        });
        if read > 0 && !*was_read {
            *was_read = true;
            scanned.row_groups_skipped -= 1;
            scanned.row_groups_read += 1;
        }
    }

    /// `position` is that of the first row that the morsel covers, in the file.
    fn row_numbers(&self, raw: &RawMorsel, position: u64) -> ArrayRef {
        let number = |row: u32| self.rows_before.wrapping_add(position).wrapping_add(row.into()) as i64;
        Arc::new(match &raw.kept {
            Some(kept) => Int64Array::from_iter_values(kept.values().iter().copied().map(number)),
            None => Int64Array::from_iter_values((0..raw.scanned as u32).map(number)),
        })
    }

    fn raw_array<'a>(&self, raw: &'a Rows, column: &ColumnMapping) -> Option<&'a ArrayRef> {
        raw.columns.get(self.projection.binary_search(&column.in_file?).ok()?)
    }

    fn convert_rows(&self, raw: &Rows) -> Result<Rows, Failure> {
        let array = |column: &ColumnMapping| match self.raw_array(raw, column) {
            Some(array) => column.convert(array).map_err(|message| self.table.file.bad_file(message)),
            None => Ok(new_null_array(&column.field.ty.to_arrow(), raw.len)),
        };
        Ok(Rows::new(self.requested.iter().map(array).collect::<Result<_, _>>()?, raw.len))
    }

    /// A rejection's line is the row's number in the file, and its text is the first value that does not fit, as JSON.
    fn remove_rejected(&self, raw: Rows, position: u64, rejections: &mut Vec<Rejection>) -> Rows {
        let mut by_row = BTreeMap::new();
        for column in &self.checked {
            let Some(array) = self.raw_array(&raw, column) else { continue };
            column.find_bad_values(array, 0, &mut |row, error| {
                let value = convert(&array.slice(row, 1), &Type::String, true);
                let names = slice::from_ref(&column.field.name);
                let text = value.map(|value| json_objects(names, &Rows::new(vec![value], 1)).concat());
                let line = position + row as u64 + 1;
                by_row.entry(row).or_insert(Rejection { line, error, text: text.unwrap_or_default() });
            });
        }
        if by_row.is_empty() {
            return raw;
        }
        let mut is_kept = vec![1; raw.len];
        by_row.keys().for_each(|&row| is_kept[row] = 0);
        rejections.extend(by_row.into_values());
        select::take_rows(&raw, &select::indices_of_bytes(&is_kept))
    }

    pub(super) fn wrong_row_count(&self) -> IoError {
        self.table.file.bad_file("the file is damaged: it does not have the number of rows that it states")
    }
}

impl ColumnMapping {
    pub fn convert(&self, array: &ArrayRef) -> Result<ArrayRef, String> {
        if self.may_warn() && has_nanoseconds(array) {
            self.warn_of_nanoseconds();
        }
        let stated = self.stated.as_ref().expect("the array is from the file");
        convert_field(stated, array, &self.field.ty, self.mode)
            .map_err(|reason| format!("field {}: {reason}", quote_name(&self.field.name)))
    }

    fn may_warn(&self) -> bool {
        self.mode == Mode::Inferred && !self.warning.is_given()
    }

    fn warn_if_decoding_rounds(&self, part: &dyn Part) {
        if self.may_warn() && self.in_file.is_some_and(|column| part.drops_nanoseconds(column)) {
            self.warn_of_nanoseconds();
        }
    }

    fn warn_of_nanoseconds(&self) {
        self.warning.give(format!(
            "field {} has nanoseconds, which are dropped; to accept that, give the source `schema: {{{}}}`",
            quote_name(&self.field.name),
            self.field
        ));
    }

    /// Halves the array until each value that does not convert is alone.
    fn find_bad_values(&self, array: &ArrayRef, first_row: usize, found: &mut dyn FnMut(usize, String)) {
        let Err(error) = self.convert(array) else { return };
        let half = array.len() / 2;
        if half == 0 {
            return found(first_row, error);
        }
        self.find_bad_values(&array.slice(0, half), first_row, found);
        self.find_bad_values(&array.slice(half, array.len() - half), first_row + half, found);
    }
}
