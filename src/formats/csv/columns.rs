//! From cells to arrays, one column of a strip at a time, so that each loop parses only one type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, new_empty_array, new_null_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int8Type,
    Int64Type, TimestampMicrosecondType,
};

use super::dates::ParsedTime;
use super::dialect::{Dialect, Padding};
use super::notation::Notation;
use super::numbers::{lossless_float, lossless_int, lossless_timestamp, short_float, short_int};
use super::scan::CellIndex;
use crate::compute::json;
use crate::compute::parse::{
    parse_bool, parse_date, parse_decimal, parse_duration, parse_float, parse_int, parse_timestamp,
};
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Type};
use crate::plan::endpoint::SourceField;

/// Where a field's type came from, which decides what else fits it. Checkpoints store it.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TypeOrigin {
    /// From `schema:`. The user has said what the cells mean, so `007` is 7.
    Declared,
    /// From the sample, so a value fits only if nothing of it is lost. `""` and `"NA"` are text, unless the column's
    /// values are in quotes too.
    Inferred { has_quoted_values: bool },
    /// A column in which the sample has `NA` and no text. Later text would show that `NA` was not null.
    OnlyNulls,
}

/// How to read a field from one file.
#[derive(Clone)]
pub struct FileColumn {
    pub field: Field,
    pub origin: TypeOrigin,
    /// Which cell of each row holds the field. Without one, the field is all nulls.
    pub position: Option<usize>,
    pub notation: Notation,
}

impl FileColumn {
    pub fn new(source: &SourceField, origin: TypeOrigin, column: Option<(usize, Notation)>) -> FileColumn {
        let (position, notation) = if source.unreadable.is_some() { (None, None) } else { column.unzip() };
        FileColumn { field: source.field.clone(), origin, position, notation: notation.unwrap_or_default() }
    }
}

/// One column of a strip.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub text: &'a str,
    pub index: &'a CellIndex,
    pub dialect: &'a Dialect,
    /// The number of each row's first cell.
    pub rows: &'a [u32],
    /// Which cell of each row is the column's, and whether that is the last.
    pub position: usize,
    pub is_last: bool,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.index.span(self.text.as_bytes(), self.rows[row] as usize + self.position, self.is_last)
    }

    #[inline(always)]
    fn spans(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        self.index.column_spans(self.text.as_bytes(), self.rows, self.position, self.is_last)
    }

    /// A cell as it is written, with any quotes.
    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a str {
        &self.text[self.span(row)]
    }

    /// What is between a quoted cell's quotes, if that is known to be all that it stands for.
    #[inline(always)]
    fn simply_quoted(&self, cell: &'a str) -> Option<&'a str> {
        let is_simple = !self.index.has_inner_quotes && cell.as_bytes().last() == Some(&self.dialect.quote);
        if is_simple { cell.get(1..cell.len() - 1) } else { None }
    }
}

pub trait ColumnBuilder {
    /// Adds the cells up to the first that does not fit, and gives that one's row.
    fn append(&mut self, cells: Cells) -> Result<(), usize>;

    fn finish(self: Box<Self>) -> ArrayRef;
}

/// A builder for about `rows` cells that lie in `source`.
pub fn builder(column: &FileColumn, source: &Buffer, rows: usize) -> Box<dyn ColumnBuilder> {
    let is_declared = column.origin == TypeOrigin::Declared;
    let Notation { numbers, dates } = column.notation.clone();
    match column.field.ty {
        Type::Int => {
            let parse = move |text: &[u8]| if is_declared { parse_int(text) } else { lossless_int(text) };
            primitives::<Int64Type>(column, rows, short_int, move |text| numbers.read(text, parse))
        }
        Type::Float => {
            let parse = move |text: &[u8]| if is_declared { parse_float(text) } else { lossless_float(text) };
            let parse = move |text: &[u8]| numbers.read(text, parse);
            if numbers.has_points() {
                primitives::<Float64Type>(column, rows, short_float, parse)
            } else {
                primitives::<Float64Type>(column, rows, no_fast_path, parse)
            }
        }
        Type::Timestamp => {
            let iso = move |text: &[u8]| if is_declared { parse_timestamp(text) } else { lossless_timestamp(text) };
            let parse = move |text: &[u8]| dates.read_as(text, iso, |time| Some(time.micros));
            primitives::<TimestampMicrosecondType>(column, rows, no_fast_path, parse)
        }
        Type::Duration => primitives::<DurationMicrosecondType>(column, rows, no_fast_path, parse_duration),
        Type::Date => {
            let parse = move |text: &[u8]| dates.read_as(text, parse_date, ParsedTime::date);
            primitives::<Date32Type>(column, rows, no_fast_path, parse)
        }
        Type::Decimal { precision, scale } => {
            let parse = move |text: &[u8]| numbers.read(text, |text| parse_decimal(text, precision, scale));
            primitives::<Decimal128Type>(column, rows, no_fast_path, parse)
        }
        Type::Bool => {
            let parse = move |text: &[u8]| match text {
                [digit @ (b'0' | b'1')] if is_declared => Some(*digit == b'1'),
                _ => parse_bool(text),
            };
            primitives::<Int8Type>(column, rows, no_fast_path, move |text| parse(text).map(i8::from))
        }
        Type::String if column.origin != TypeOrigin::OnlyNulls => {
            let mut views = ViewBuilder::with_capacity(rows);
            views.share(source.clone());
            Box::new(StringColumn(views))
        }
        Type::List(_) | Type::Record(_) => {
            let ty = column.field.ty.clone();
            Box::new(JsonColumn { strips: vec![new_empty_array(&ty.to_arrow())], ty, source: source.clone() })
        }
        Type::String | Type::Null => primitives::<Int8Type>(column, rows, no_fast_path, |_| None),
    }
}

fn no_fast_path<T>(_: &[u8], _: Range<usize>) -> Option<T> {
    None
}

fn primitives<T: ArrowPrimitiveType>(
    column: &FileColumn,
    rows: usize,
    fast_path: impl Fn(&[u8], Range<usize>) -> Option<T::Native> + 'static,
    parse: impl Fn(&[u8]) -> Option<T::Native> + 'static,
) -> Box<dyn ColumnBuilder> {
    let (values, ty, origin) = (Vec::with_capacity(rows), column.field.ty.to_arrow(), column.origin);
    Box::new(PrimitiveColumn::<T, _, _> { values, null_rows: Vec::new(), ty, origin, fast_path, parse })
}

/// A column of fixed-size values. Bools, and columns that may hold only nulls, are bytes until they are finished.
struct PrimitiveColumn<T: ArrowPrimitiveType, Fast, Parse> {
    values: Vec<T::Native>,
    null_rows: Vec<usize>,
    ty: DataType,
    origin: TypeOrigin,
    /// Parses the commonest cells. It gets the whole text and a span, as it may load bytes past the cell's end.
    fast_path: Fast,
    parse: Parse,
}

impl<T: ArrowPrimitiveType, Fast, Parse> ColumnBuilder for PrimitiveColumn<T, Fast, Parse>
where
    Fast: Fn(&[u8], Range<usize>) -> Option<T::Native>,
    Parse: Fn(&[u8]) -> Option<T::Native>,
{
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        let (text, before) = (cells.text.as_bytes(), self.values.len());
        self.values.resize(before + cells.rows.len(), T::Native::default());
        // A number that `nulls:` names must not be taken for one.
        let may_use_fast_path = cells.dialect.nulls.is_none();
        for (row, (slot, span)) in self.values[before..].iter_mut().zip(cells.spans()).enumerate() {
            if may_use_fast_path && let Some(value) = (self.fast_path)(text, span.clone()) {
                *slot = value;
            } else if let Some(value) = parse_cell(&cells, span, self.origin, &self.parse).ok_or(row)? {
                *slot = value;
            } else {
                self.null_rows.push(before + row);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        let PrimitiveColumn { values, null_rows, ty, .. } = *self;
        let mut valid = NullBufferBuilder::new(values.len());
        valid.append_n_non_nulls(values.len());
        null_rows.into_iter().for_each(|row| valid.set_bit(row, false));
        let array = PrimitiveArray::<T>::new(values.into(), valid.finish());
        match ty {
            DataType::Boolean => Arc::new(BooleanArray::from_unary(&array, |byte| byte != T::Native::default())),
            ty if ty.is_primitive() => Arc::new(array.with_data_type(ty)),
            ty => new_null_array(&ty, array.len()),
        }
    }
}

/// `None` if the cell does not fit, and `Some(None)` if it is null.
#[inline(never)]
fn parse_cell<T>(
    cells: &Cells,
    span: Range<usize>,
    origin: TypeOrigin,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Option<Option<T>> {
    let cell = cells.dialect.without_padding(&cells.text[span]);
    let is_quoted = cells.dialect.is_quoted(cell);
    // No value of these types has a quote in it, so there is nothing to unescape.
    let text =
        if is_quoted { cell[1..].trim_end_matches(' ').strip_suffix(char::from(cells.dialect.quote))? } else { cell };
    let text = if is_quoted && origin != TypeOrigin::Declared { text } else { text.trim_ascii() };
    if cells.dialect.is_given_null(text) {
        return Some(None);
    }
    if let Some(value) = parse(text.as_bytes()) {
        return Some(Some(value));
    }
    let can_be_null =
        !is_quoted || matches!(origin, TypeOrigin::Declared | TypeOrigin::Inferred { has_quoted_values: true });
    if can_be_null && cells.dialect.means_null(text) { Some(None) } else { None }
}

struct StringColumn(ViewBuilder);

impl StringColumn {
    fn append_with_padding_or_nulls(&mut self, cells: Cells) -> Result<(), usize> {
        for row in 0..cells.rows.len() {
            let cell = cells.dialect.without_padding(cells.get(row));
            let text = cells.dialect.unquote(cell).ok_or(row)?;
            self.0.push_option(Some(&*text).filter(|text| !cell.is_empty() && !cells.dialect.is_given_null(text)));
        }
        Ok(())
    }
}

impl ColumnBuilder for StringColumn {
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        if cells.dialect.nulls.is_some() || cells.dialect.padding != Padding::None {
            return self.append_with_padding_or_nulls(cells);
        }
        for (row, span) in cells.spans().enumerate() {
            let cell = &cells.text[span];
            if cell.is_empty() {
                self.0.push_null();
            } else if !cells.dialect.is_quoted(cell) {
                self.0.push(cell);
            } else if let Some(text) = cells.simply_quoted(cell) {
                self.0.push(text);
            } else {
                self.0.push(&cells.dialect.unquote(cell).ok_or(row)?);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        self.0.finish_ref()
    }
}

/// Lists or records, written as JSON.
struct JsonColumn {
    ty: Type,
    source: Buffer,
    strips: Vec<ArrayRef>,
}

impl ColumnBuilder for JsonColumn {
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        let mut texts = ViewBuilder::with_capacity(cells.rows.len());
        texts.share(self.source.clone());
        for text in (0..cells.rows.len()).map_while(|row| cells.dialect.unquote(cells.get(row))) {
            texts.push_option(Some(&*text).filter(|text| !cells.dialect.means_null(text)));
        }
        let mut fitting = texts.len();
        self.strips.push(json::parse_column(&texts.finish(), &self.ty, &mut |row, _| fitting = fitting.min(row)));
        if fitting < cells.rows.len() { Err(fitting) } else { Ok(()) }
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        let strips: Vec<&dyn Array> = self.strips.iter().map(AsRef::as_ref).collect();
        arrow::compute::concat(&strips).expect("there is at least one strip, and all have one type")
    }
}
