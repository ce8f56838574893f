//! Puts JSON values into a column of a given type.
//!
//! Each value is read into a stated row. Rows that were passed over become null, and a row that is already there is
//! replaced. That one rule covers missing keys, keys in any order, and repeated keys.

use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, LargeListArray, NullArray, PrimitiveArray, StructArray,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    TimestampMicrosecondType,
};

use super::error::{JsonError, JsonErrorKind, JsonResult};
use super::inference::ObservedType;
use super::record::RecordDecoder;
use super::scalars;
use super::syntax::{JsonText, Next};
use crate::compute::parse::{parse_date, parse_duration};
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Type};

/// What a decoder may lose.
#[derive(Clone, Copy)]
pub struct DecodeOptions<'a> {
    /// Whether a long integer may become a float, and a timestamp lose its nanoseconds. True if the user chose the
    /// type.
    pub may_round: bool,
    /// With a sample, a key that neither it nor the type has is an error. Without, all other keys are ignored.
    pub sample: Option<&'a ObservedType>,
    /// Keys that are an error even without a sample, in a record that has their name only in another letter case.
    pub inexact_names: &'a [String],
    /// If given, the only keys of records that are used. Any other is null where its value does not fit.
    pub used_keys: Option<&'a [String]>,
}

impl<'a> DecodeOptions<'a> {
    pub const LENIENT: DecodeOptions<'static> =
        DecodeOptions { may_round: true, sample: None, inexact_names: &[], used_keys: None };

    fn inside(self, part: impl FnOnce(&'a ObservedType) -> &'a ObservedType) -> Self {
        DecodeOptions { sample: self.sample.map(part), ..self }
    }
}

pub struct JsonDecoder {
    ty: Type,
    len: usize,
    /// Runs of null rows, in order. A value that is not null then costs nothing here.
    nulls: Vec<Range<usize>>,
    values: ColumnBuilder,
}

enum ColumnBuilder {
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float { values: Vec<f64>, may_round: bool },
    Decimal { values: Vec<i128>, precision: u8, scale: u8 },
    String { values: ViewBuilder, scratch: String },
    Date(Vec<i32>),
    Timestamp { values: Vec<i64>, may_round: bool },
    Duration(Vec<i64>),
    List { offsets: Vec<i64>, elements: Box<JsonDecoder> },
    Record(Box<RecordDecoder>),
}

impl JsonDecoder {
    pub fn new(ty: &Type, options: DecodeOptions) -> JsonDecoder {
        let values = match ty {
            Type::Null => ColumnBuilder::Null,
            Type::Bool => ColumnBuilder::Bool(Vec::new()),
            Type::Int => ColumnBuilder::Int(Vec::new()),
            Type::Float => ColumnBuilder::Float { values: Vec::new(), may_round: options.may_round },
            &Type::Decimal { precision, scale } => ColumnBuilder::Decimal { values: Vec::new(), precision, scale },
            Type::String => ColumnBuilder::String { values: ViewBuilder::default(), scratch: String::new() },
            Type::Date => ColumnBuilder::Date(Vec::new()),
            Type::Timestamp => ColumnBuilder::Timestamp { values: Vec::new(), may_round: options.may_round },
            Type::Duration => ColumnBuilder::Duration(Vec::new()),
            Type::List(element) => {
                let elements = Box::new(JsonDecoder::new(element, options.inside(ObservedType::element)));
                ColumnBuilder::List { offsets: vec![0], elements }
            }
            Type::Record(fields) => {
                let options_of = |field: &Field| options.inside(|sample| sample.member(&field.name));
                return JsonDecoder::record(fields, options_of, options);
            }
        };
        JsonDecoder { ty: ty.clone(), len: 0, nulls: Vec::new(), values }
    }

    /// A decoder of records whose fields each have their own options. `options` are for the keys of the record itself.
    pub fn record<'a>(
        fields: &[Field],
        options_of: impl Fn(&Field) -> DecodeOptions<'a>,
        options: DecodeOptions,
    ) -> JsonDecoder {
        let columns = fields.iter().map(|field| JsonDecoder::new(&field.ty, options_of(field))).collect();
        let values = ColumnBuilder::Record(Box::new(RecordDecoder::new(fields, columns, options)));
        JsonDecoder { ty: Type::record(fields.iter().cloned()), len: 0, nulls: Vec::new(), values }
    }

    /// Makes room for rows. Call it only while there are none, and before [`JsonDecoder::share`].
    pub fn reserve(&mut self, rows: usize) {
        match &mut self.values {
            ColumnBuilder::Null => {}
            ColumnBuilder::Bool(values) => values.reserve(rows),
            ColumnBuilder::Int(values) | ColumnBuilder::Timestamp { values, .. } | ColumnBuilder::Duration(values) => {
                values.reserve(rows)
            }
            ColumnBuilder::Float { values, .. } => values.reserve(rows),
            ColumnBuilder::Decimal { values, .. } => values.reserve(rows),
            ColumnBuilder::String { values, .. } => *values = ViewBuilder::with_capacity(rows),
            ColumnBuilder::Date(values) => values.reserve(rows),
            ColumnBuilder::List { offsets, .. } => offsets.reserve(rows),
            ColumnBuilder::Record(record) => record.columns.iter_mut().for_each(|column| column.reserve(rows)),
        }
    }

    /// Until [`JsonDecoder::finish`], strings that lie in this buffer are pointed to and not copied.
    pub fn share(&mut self, buffer: &Buffer) {
        match &mut self.values {
            ColumnBuilder::String { values, .. } => values.share(buffer.clone()),
            ColumnBuilder::List { elements, .. } => elements.share(buffer),
            ColumnBuilder::Record(record) => record.columns.iter_mut().for_each(|column| column.share(buffer)),
            _ => {}
        }
    }

    /// Reads the value that starts at `at` into this row, and gives its end.
    /// After an error, [`JsonDecoder::truncate`] must drop the row before the decoder is used again.
    pub fn read(&mut self, text: &JsonText, at: usize, row: usize) -> JsonResult<usize> {
        self.read_nested(text, at, row, 0)
    }

    #[inline(always)]
    pub(super) fn read_nested(&mut self, text: &JsonText, at: usize, row: usize, depth: usize) -> JsonResult<usize> {
        if self.len != row {
            self.resize(row);
        }
        let first = text.byte(at);
        if first == b'n' {
            return text.skip_value(at, depth);
        }
        let end = match (&mut self.values, first) {
            (ColumnBuilder::String { values, scratch }, b'"') => push_string(values, scratch, text, at)?,
            (ColumnBuilder::String { values, .. }, _) => push_json(values, text, at, depth)?,
            (ColumnBuilder::Int(values), _) => push(values, scalars::int(text, at, depth)?),
            (ColumnBuilder::Float { values, may_round }, _) => {
                push(values, scalars::float(text, at, depth, *may_round)?)
            }
            (ColumnBuilder::Bool(values), b't' | b'f') => push(values, (first == b't', text.skip_value(at, depth)?)),
            (ColumnBuilder::Decimal { values, precision, scale }, _) => {
                push(values, scalars::decimal(text, at, depth, *precision, *scale)?)
            }
            (ColumnBuilder::Date(values), b'"') => {
                push(values, scalars::quoted(text, at, parse_date, "expected a date")?)
            }
            (ColumnBuilder::Timestamp { values, may_round }, b'"') => {
                push(values, scalars::timestamp(text, at, *may_round)?)
            }
            (ColumnBuilder::Duration(values), b'"') => {
                push(values, scalars::quoted(text, at, parse_duration, "expected a duration")?)
            }
            (ColumnBuilder::List { offsets, elements }, b'[') => {
                push(offsets, elements.read_elements(text, at, offsets[row] as usize, text.deeper(at, depth)?)?)
            }
            (ColumnBuilder::Record(record), b'{') => record.read(text, at, row, text.deeper(at, depth)?)?,
            _ => return Err(wrong_kind(text, at, depth, &self.ty)),
        };
        self.len = row + 1;
        Ok(end)
    }

    /// Reads an array's elements into the rows from `row` on. Gives the row after the last, and the array's end.
    #[inline(never)]
    fn read_elements(
        &mut self,
        text: &JsonText,
        start: usize,
        mut row: usize,
        depth: usize,
    ) -> JsonResult<(i64, usize)> {
        let mut at = start;
        loop {
            match text.item(at, at == start, b']')? {
                Next::More(value) => at = self.read_nested(text, value, row, depth)?,
                Next::End(end) => return Ok((row as i64, end)),
            }
            row += 1;
        }
    }

    /// Drops this row and those after it, with whatever an error left of them.
    pub fn truncate(&mut self, rows: usize) {
        self.len = self.len.min(rows);
        self.resize_values();
        while let Some(run) = self.nulls.last_mut().filter(|run| run.end > rows) {
            run.end = rows;
            if run.start >= rows {
                self.nulls.pop();
            }
        }
        match &mut self.values {
            ColumnBuilder::List { offsets, elements } => elements.truncate(offsets[self.len] as usize),
            ColumnBuilder::Record(record) => record.columns.iter_mut().for_each(|column| column.truncate(rows)),
            _ => {}
        }
    }

    /// Drops rows, or adds null ones. Parts of lists and records catch up when they are next used.
    fn resize(&mut self, rows: usize) {
        if rows <= self.len {
            return self.truncate(rows);
        }
        self.nulls.push(self.len..rows);
        self.len = rows;
        self.resize_values();
    }

    fn resize_values(&mut self) {
        let len = self.len;
        match &mut self.values {
            ColumnBuilder::Null | ColumnBuilder::Record(_) => {}
            ColumnBuilder::Bool(values) => values.resize(len, false),
            ColumnBuilder::Int(values) | ColumnBuilder::Timestamp { values, .. } | ColumnBuilder::Duration(values) => {
                values.resize(len, 0)
            }
            ColumnBuilder::Float { values, .. } => values.resize(len, 0.0),
            ColumnBuilder::Decimal { values, .. } => values.resize(len, 0),
            ColumnBuilder::String { values, .. } => {
                values.truncate(len);
                (values.len()..len).for_each(|_| values.push_null());
            }
            ColumnBuilder::Date(values) => values.resize(len, 0),
            ColumnBuilder::List { offsets, .. } => offsets.resize(len + 1, offsets[offsets.len() - 1]),
        }
    }

    /// Takes out an array of so many rows, and starts again from row 0.
    pub fn finish(&mut self, rows: usize) -> ArrayRef {
        if self.len != rows {
            self.resize(rows);
        }
        let nulls = self.take_nulls();
        self.len = 0;
        let ty = &self.ty;
        match &mut self.values {
            ColumnBuilder::Null => Arc::new(NullArray::new(rows)),
            ColumnBuilder::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            ColumnBuilder::Int(values) => primitives::<Int64Type>(values, nulls, ty),
            ColumnBuilder::Float { values, .. } => primitives::<Float64Type>(values, nulls, ty),
            ColumnBuilder::Decimal { values, .. } => primitives::<Decimal128Type>(values, nulls, ty),
            ColumnBuilder::String { values, .. } => take(values).finish_ref(),
            ColumnBuilder::Date(values) => primitives::<Date32Type>(values, nulls, ty),
            ColumnBuilder::Timestamp { values, .. } => primitives::<TimestampMicrosecondType>(values, nulls, ty),
            ColumnBuilder::Duration(values) => primitives::<DurationMicrosecondType>(values, nulls, ty),
            ColumnBuilder::List { offsets, elements } => {
                let values = elements.finish(offsets[rows] as usize);
                let offsets = OffsetBuffer::new(replace(offsets, vec![0]).into());
                Arc::new(LargeListArray::new(elements.ty.arrow_item(), offsets, values, nulls))
            }
            ColumnBuilder::Record(record) => {
                let columns = record.columns.iter_mut().map(|column| column.finish(rows)).collect();
                let fields = record.fields.iter().map(Field::to_arrow).collect();
                let array = StructArray::try_new_with_length(fields, columns, nulls, rows);
                Arc::new(array.expect("each column has its field's type and a value for each row"))
            }
        }
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len);
        valid.append_n(self.len, true);
        for row in self.nulls.drain(..).flatten() {
            valid.set_bit(row, false);
        }
        Some(valid.finish().into())
    }
}

#[cold]
fn wrong_kind(text: &JsonText, at: usize, depth: usize, ty: &Type) -> Box<JsonError> {
    let reason = match ty {
        Type::Bool => "expected true or false",
        Type::Date => "expected a date",
        Type::Timestamp => "expected a timestamp",
        Type::Duration => "expected a duration",
        Type::List(_) => "expected an array",
        Type::Record(_) => "expected an object",
        _ => "it has had only nulls so far",
    };
    match text.skip_value(at, depth) {
        Ok(_) => JsonErrorKind::Misfit(reason).at(at),
        Err(malformed) => malformed,
    }
}

#[inline(always)]
fn push<T>(values: &mut Vec<T>, (value, end): (T, usize)) -> usize {
    values.push(value);
    end
}

#[inline(always)]
fn push_string(values: &mut ViewBuilder, scratch: &mut String, text: &JsonText, at: usize) -> JsonResult<usize> {
    let string = text.string(at)?;
    if string.has_escapes {
        scratch.clear();
        text.unescape(string, scratch)?;
    }
    values.push(if string.has_escapes { scratch } else { text.between_quotes(string) });
    Ok(string.end)
}

#[inline(never)]
fn push_json(values: &mut ViewBuilder, text: &JsonText, at: usize, depth: usize) -> JsonResult<usize> {
    let json = text.value(at, depth)?;
    values.push(json);
    Ok(at + json.len())
}

fn primitives<T: ArrowPrimitiveType>(values: &mut Vec<T::Native>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(ty.to_arrow()))
}
