//! From cells to arrays, a column and a strip at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, PrimitiveArray, new_empty_array, new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    TimestampMicrosecondType,
};

use super::dates::Moment;
use super::dialect::Dialect;
use super::infer::{Column, Typing};
use super::numbers::{lossless_float, lossless_int, lossless_timestamp, short_float, short_int};
use super::scan::Index;
use super::spelling::Spelling;
use crate::compute::json;
use crate::compute::parse::{
    parse_bool, parse_date, parse_decimal, parse_duration, parse_float, parse_int, parse_timestamp,
};
use crate::compute::views::ViewBuilder;
use crate::data::Type;

/// One column of a strip.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub text: &'a str,
    pub index: &'a Index,
    pub dialect: &'a Dialect,
    /// The number of each row's first cell.
    pub rows: &'a [u32],
    /// The column's place in its file, and whether that is the last.
    pub place: usize,
    pub is_last: bool,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.index.span(self.text.as_bytes(), self.rows[row] as usize + self.place, self.is_last)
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
        cell.get(1..cell.len() - 1).filter(|_| is_simple)
    }
}

pub trait ColumnBuilder {
    /// Adds the cells up to the first that does not fit, and gives that one's row.
    fn append(&mut self, cells: Cells) -> Result<(), usize>;

    fn finish(self: Box<Self>) -> ArrayRef;
}

/// A builder for about `rows` cells that lie in `source`.
pub fn builder(column: &Column, spelling: &Spelling, source: &Buffer, rows: usize) -> Box<dyn ColumnBuilder> {
    let is_declared = column.typing == Typing::Declared;
    let Spelling { numbers, dates } = spelling.clone();
    let none = |_: &[u8], _| None;
    match column.field.ty {
        Type::Int => {
            let parse = move |text: &[u8]| if is_declared { parse_int(text) } else { lossless_int(text) };
            primitives::<Int64Type>(column, rows, short_int, move |text| numbers.read(text, parse))
        }
        Type::Float => {
            let parse = move |text: &[u8]| if is_declared { parse_float(text) } else { lossless_float(text) };
            let parse = move |text: &[u8]| numbers.read(text, parse);
            match numbers.has_points() {
                true => primitives::<Float64Type>(column, rows, short_float, parse),
                false => primitives::<Float64Type>(column, rows, |_, _| None, parse),
            }
        }
        Type::Timestamp => {
            let iso = move |text: &[u8]| if is_declared { parse_timestamp(text) } else { lossless_timestamp(text) };
            let parse = move |text: &[u8]| dates.read_as(text, iso, |moment| Some(moment.micros));
            primitives::<TimestampMicrosecondType>(column, rows, none, parse)
        }
        Type::Duration => primitives::<DurationMicrosecondType>(column, rows, none, parse_duration),
        Type::Date => primitives::<Date32Type>(
            column,
            rows,
            |_, _| None,
            move |text| dates.read_as(text, parse_date, Moment::date),
        ),
        Type::Decimal { precision, scale } => {
            let parse = move |text: &[u8]| numbers.read(text, |text| parse_decimal(text, precision, scale));
            primitives::<Decimal128Type>(column, rows, |_, _| None, parse)
        }
        Type::Bool => {
            let parse = move |text: &[u8]| match text {
                [digit @ (b'0' | b'1')] if is_declared => Some(*digit == b'1'),
                _ => parse_bool(text),
            };
            let finish = |values: Vec<bool>, nulls| Arc::new(BooleanArray::new(values.into(), nulls)) as ArrayRef;
            parsed(column, rows, |_, _| None, parse, finish)
        }
        Type::String if column.typing != Typing::OnlyNulls => {
            let mut views = ViewBuilder::with_capacity(rows);
            views.share(source.clone());
            Box::new(Strings(views))
        }
        Type::List(_) | Type::Record(_) => {
            let ty = column.field.ty.clone();
            Box::new(Nested { strips: vec![new_empty_array(&ty.to_arrow())], ty, source: source.clone() })
        }
        Type::String | Type::Null => {
            let ty = column.field.ty.to_arrow();
            let finish = move |values: Vec<()>, _| new_null_array(&ty, values.len());
            parsed(column, rows, |_, _| None, |_| None, finish)
        }
    }
}

fn primitives<T: ArrowPrimitiveType>(
    column: &Column,
    rows: usize,
    quick: impl Fn(&[u8], Range<usize>) -> Option<T::Native> + 'static,
    parse: impl Fn(&[u8]) -> Option<T::Native> + 'static,
) -> Box<dyn ColumnBuilder> {
    let ty = column.field.ty.to_arrow();
    let finish = move |values: Vec<T::Native>, nulls| {
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty)) as ArrayRef
    };
    parsed(column, rows, quick, parse, finish)
}

fn parsed<T: Copy + Default + 'static>(
    column: &Column,
    rows: usize,
    quick: impl Fn(&[u8], Range<usize>) -> Option<T> + 'static,
    parse: impl Fn(&[u8]) -> Option<T> + 'static,
    finish: impl FnOnce(Vec<T>, Option<NullBuffer>) -> ArrayRef + 'static,
) -> Box<dyn ColumnBuilder> {
    let typing = column.typing;
    Box::new(Parsed { values: Vec::with_capacity(rows), null_rows: Vec::new(), typing, quick, parse, finish })
}

/// A column of any type but text.
struct Parsed<T, Quick, Parse, Finish> {
    values: Vec<T>,
    null_rows: Vec<usize>,
    typing: Typing,
    /// A shortcut for the commonest cells, which may look past their end.
    quick: Quick,
    parse: Parse,
    finish: Finish,
}

impl<T, Quick, Parse, Finish> ColumnBuilder for Parsed<T, Quick, Parse, Finish>
where
    T: Copy + Default,
    Quick: Fn(&[u8], Range<usize>) -> Option<T>,
    Parse: Fn(&[u8]) -> Option<T>,
    Finish: FnOnce(Vec<T>, Option<NullBuffer>) -> ArrayRef,
{
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        let (text, before) = (cells.text.as_bytes(), self.values.len());
        self.values.resize(before + cells.rows.len(), T::default());
        // A number that `nulls:` names must not be taken for one.
        let is_quick = cells.dialect.nulls.is_none();
        for (row, slot) in self.values[before..].iter_mut().enumerate() {
            let span = cells.span(row);
            if is_quick && let Some(value) = (self.quick)(text, span.clone()) {
                *slot = value;
            } else if let Some(value) = parse_cell(&cells, span, self.typing, &self.parse).ok_or(row)? {
                *slot = value;
            } else {
                self.null_rows.push(before + row);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.values.len());
            valid.append_n(self.values.len(), true);
            self.null_rows.iter().for_each(|&row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        (self.finish)(self.values, nulls)
    }
}

/// A cell's value or null, if it fits.
#[inline(never)]
fn parse_cell<T>(
    cells: &Cells,
    span: Range<usize>,
    typing: Typing,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Option<Option<T>> {
    let cell = &cells.text[span];
    let is_quoted = cells.dialect.is_quoted(cell);
    // No value of these types has a quote in it, so there is nothing to unescape.
    let text =
        if is_quoted { cell[1..].trim_end_matches(' ').strip_suffix(char::from(cells.dialect.quote))? } else { cell };
    let text = if is_quoted && typing != Typing::Declared { text } else { text.trim_ascii() };
    if cells.dialect.is_given_null(text) {
        return Some(None);
    }
    if let Some(value) = parse(text.as_bytes()) {
        return Some(Some(value));
    }
    let can_be_null = !is_quoted || matches!(typing, Typing::Declared | Typing::Inferred { has_quoted_values: true });
    (can_be_null && cells.dialect.spells_null(text)).then_some(None)
}

struct Strings(ViewBuilder);

impl Strings {
    fn append_with_given_nulls(&mut self, cells: Cells) -> Result<(), usize> {
        for row in 0..cells.rows.len() {
            let cell = cells.get(row);
            let text = cells.dialect.unquote(cell).ok_or(row)?;
            self.0.push_option(Some(&*text).filter(|text| !cell.is_empty() && !cells.dialect.is_given_null(text)));
        }
        Ok(())
    }
}

impl ColumnBuilder for Strings {
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        if cells.dialect.nulls.is_some() {
            return self.append_with_given_nulls(cells);
        }
        for row in 0..cells.rows.len() {
            let cell = cells.get(row);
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
struct Nested {
    ty: Type,
    source: Buffer,
    strips: Vec<ArrayRef>,
}

impl ColumnBuilder for Nested {
    fn append(&mut self, cells: Cells) -> Result<(), usize> {
        let mut texts = ViewBuilder::with_capacity(cells.rows.len());
        texts.share(self.source.clone());
        for text in (0..cells.rows.len()).map_while(|row| cells.dialect.unquote(cells.get(row))) {
            texts.push_option(Some(&*text).filter(|text| !cells.dialect.spells_null(text)));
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
