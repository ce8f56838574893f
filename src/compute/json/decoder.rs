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

use super::fault::{Fault, Outcome, Problem};
use super::record::Record;
use super::scalars;
use super::shape::Shape;
use super::syntax::{Next, Text};
use crate::compute::parse::{parse_date, parse_duration};
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Type};

/// What a decoder may lose.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// Whether a long integer may become a float, and a timestamp lose its nanoseconds: so if the user chose the type.
    pub may_round: bool,
    /// With a sample, a key that neither it nor the type has is a fault. Without, all other keys are ignored.
    pub sample: Option<&'a Shape>,
}

impl<'a> Rules<'a> {
    pub const LENIENT: Rules<'static> = Rules { may_round: true, sample: None };

    fn inside(self, part: impl FnOnce(&'a Shape) -> &'a Shape) -> Self {
        Rules { sample: self.sample.map(part), ..self }
    }
}

pub struct Decoder {
    ty: Type,
    len: usize,
    /// Runs of null rows, in order. A value that is not null then costs nothing here.
    nulls: Vec<Range<usize>>,
    values: Values,
}

enum Values {
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float { values: Vec<f64>, may_round: bool },
    Decimal { values: Vec<i128>, precision: u8, scale: u8 },
    String { values: ViewBuilder, scratch: String },
    Date(Vec<i32>),
    Timestamp { values: Vec<i64>, may_round: bool },
    Duration(Vec<i64>),
    List { offsets: Vec<i64>, elements: Box<Decoder> },
    Record(Box<Record>),
}

impl Decoder {
    pub fn new(ty: &Type, rules: Rules) -> Decoder {
        let values = match ty {
            Type::Null => Values::Null,
            Type::Bool => Values::Bool(Vec::new()),
            Type::Int => Values::Int(Vec::new()),
            Type::Float => Values::Float { values: Vec::new(), may_round: rules.may_round },
            &Type::Decimal { precision, scale } => Values::Decimal { values: Vec::new(), precision, scale },
            Type::String => Values::String { values: ViewBuilder::default(), scratch: String::new() },
            Type::Date => Values::Date(Vec::new()),
            Type::Timestamp => Values::Timestamp { values: Vec::new(), may_round: rules.may_round },
            Type::Duration => Values::Duration(Vec::new()),
            Type::List(element) => {
                let elements = Box::new(Decoder::new(element, rules.inside(Shape::element)));
                Values::List { offsets: vec![0], elements }
            }
            Type::Record(fields) => {
                let rules_of = |field: &Field| rules.inside(|sample| sample.member(&field.name));
                return Decoder::record(fields, rules_of, rules.sample);
            }
        };
        Decoder { ty: ty.clone(), len: 0, nulls: Vec::new(), values }
    }

    /// A decoder of records whose fields each have their own rules. `sample` is as in [`Rules`].
    pub fn record<'a>(fields: &[Field], rules_of: impl Fn(&Field) -> Rules<'a>, sample: Option<&Shape>) -> Decoder {
        let columns = fields.iter().map(|field| Decoder::new(&field.ty, rules_of(field))).collect();
        let values = Values::Record(Box::new(Record::new(fields, columns, sample)));
        Decoder { ty: Type::record(fields.iter().cloned()), len: 0, nulls: Vec::new(), values }
    }

    /// Makes room for rows. Call it only while there are none, and before [`Decoder::share`].
    pub fn reserve(&mut self, rows: usize) {
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => values.reserve(rows),
            Values::Int(values) | Values::Timestamp { values, .. } | Values::Duration(values) => values.reserve(rows),
            Values::Float { values, .. } => values.reserve(rows),
            Values::Decimal { values, .. } => values.reserve(rows),
            Values::String { values, .. } => *values = ViewBuilder::with_capacity(rows),
            Values::Date(values) => values.reserve(rows),
            Values::List { offsets, .. } => offsets.reserve(rows),
            Values::Record(record) => record.columns.iter_mut().for_each(|column| column.reserve(rows)),
        }
    }

    /// Until [`Decoder::finish`], strings that lie in this buffer are pointed to and not copied.
    pub fn share(&mut self, buffer: &Buffer) {
        match &mut self.values {
            Values::String { values, .. } => values.share(buffer.clone()),
            Values::List { elements, .. } => elements.share(buffer),
            Values::Record(record) => record.columns.iter_mut().for_each(|column| column.share(buffer)),
            _ => {}
        }
    }

    /// Reads the value that starts at `at` into this row, and gives its end.
    /// After a fault, [`Decoder::truncate`] must drop the row before the decoder is used again.
    pub fn read(&mut self, text: &Text, at: usize, row: usize) -> Outcome<usize> {
        self.read_nested(text, at, row, 0)
    }

    #[inline(always)]
    pub(super) fn read_nested(&mut self, text: &Text, at: usize, row: usize, depth: usize) -> Outcome<usize> {
        if self.len != row {
            self.resize(row);
        }
        let first = text.byte(at);
        if first == b'n' {
            return text.skip_value(at, depth);
        }
        let end = match (&mut self.values, first) {
            (Values::String { values, scratch }, b'"') => push_string(values, scratch, text, at)?,
            (Values::String { values, .. }, _) => push_json(values, text, at, depth)?,
            (Values::Int(values), _) => push(values, scalars::int(text, at, depth)?),
            (Values::Float { values, may_round }, _) => push(values, scalars::float(text, at, depth, *may_round)?),
            (Values::Bool(values), b't' | b'f') => push(values, (first == b't', text.skip_value(at, depth)?)),
            (Values::Decimal { values, precision, scale }, _) => {
                push(values, scalars::decimal(text, at, depth, *precision, *scale)?)
            }
            (Values::Date(values), b'"') => push(values, scalars::quoted(text, at, parse_date, "expected a date")?),
            (Values::Timestamp { values, may_round }, b'"') => push(values, scalars::timestamp(text, at, *may_round)?),
            (Values::Duration(values), b'"') => {
                push(values, scalars::quoted(text, at, parse_duration, "expected a duration")?)
            }
            (Values::List { offsets, elements }, b'[') => {
                push(offsets, elements.read_elements(text, at, offsets[row] as usize, text.deeper(at, depth)?)?)
            }
            (Values::Record(record), b'{') => record.read(text, at, row, text.deeper(at, depth)?)?,
            _ => return Err(wrong_kind(text, at, depth, &self.ty)),
        };
        self.len = row + 1;
        Ok(end)
    }

    /// Reads an array's elements into the rows from `row` on. Gives the row after the last, and the array's end.
    #[inline(never)]
    fn read_elements(&mut self, text: &Text, start: usize, mut row: usize, depth: usize) -> Outcome<(i64, usize)> {
        let mut at = start;
        loop {
            match text.item(at, at == start, b']')? {
                Next::More(value) => at = self.read_nested(text, value, row, depth)?,
                Next::End(end) => return Ok((row as i64, end)),
            }
            row += 1;
        }
    }

    /// Drops this row and those after it, with whatever a fault left of them.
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
            Values::List { offsets, elements } => elements.truncate(offsets[self.len] as usize),
            Values::Record(record) => record.columns.iter_mut().for_each(|column| column.truncate(rows)),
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
            Values::Null | Values::Record(_) => {}
            Values::Bool(values) => values.resize(len, false),
            Values::Int(values) | Values::Timestamp { values, .. } | Values::Duration(values) => values.resize(len, 0),
            Values::Float { values, .. } => values.resize(len, 0.0),
            Values::Decimal { values, .. } => values.resize(len, 0),
            Values::String { values, .. } => {
                values.truncate(len);
                (values.len()..len).for_each(|_| values.push_null());
            }
            Values::Date(values) => values.resize(len, 0),
            Values::List { offsets, .. } => offsets.resize(len + 1, offsets[offsets.len() - 1]),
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
            Values::Null => Arc::new(NullArray::new(rows)),
            Values::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Int(values) => primitives::<Int64Type>(values, nulls, ty),
            Values::Float { values, .. } => primitives::<Float64Type>(values, nulls, ty),
            Values::Decimal { values, .. } => primitives::<Decimal128Type>(values, nulls, ty),
            Values::String { values, .. } => take(values).finish_ref(),
            Values::Date(values) => primitives::<Date32Type>(values, nulls, ty),
            Values::Timestamp { values, .. } => primitives::<TimestampMicrosecondType>(values, nulls, ty),
            Values::Duration(values) => primitives::<DurationMicrosecondType>(values, nulls, ty),
            Values::List { offsets, elements } => {
                let values = elements.finish(offsets[rows] as usize);
                let offsets = OffsetBuffer::new(replace(offsets, vec![0]).into());
                Arc::new(LargeListArray::new(elements.ty.arrow_item(), offsets, values, nulls))
            }
            Values::Record(record) => {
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
        self.nulls.drain(..).flatten().for_each(|row| valid.set_bit(row, false));
        Some(valid.finish().into())
    }
}

#[cold]
fn wrong_kind(text: &Text, at: usize, depth: usize, ty: &Type) -> Box<Fault> {
    let reason = match ty {
        Type::Bool => "expected true or false",
        Type::Date => "expected a date",
        Type::Timestamp => "expected a timestamp",
        Type::Duration => "expected a duration",
        Type::List(_) => "expected an array",
        Type::Record(_) => "expected an object",
        _ => "expected null",
    };
    text.skip_value(at, depth).err().unwrap_or_else(|| Problem::Misfit(reason).at(at))
}

#[inline(always)]
fn push<T>(values: &mut Vec<T>, (value, end): (T, usize)) -> usize {
    values.push(value);
    end
}

#[inline(always)]
fn push_string(values: &mut ViewBuilder, scratch: &mut String, text: &Text, at: usize) -> Outcome<usize> {
    let string = text.string(at)?;
    if string.has_escapes {
        scratch.clear();
        text.unescape(string, scratch)?;
    }
    values.push(if string.has_escapes { scratch } else { text.between_quotes(string) });
    Ok(string.end)
}

#[inline(never)]
fn push_json(values: &mut ViewBuilder, text: &Text, at: usize, depth: usize) -> Outcome<usize> {
    let json = text.value(at, depth)?;
    values.push(json);
    Ok(at + json.len())
}

fn primitives<T: ArrowPrimitiveType>(values: &mut Vec<T::Native>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(ty.to_arrow()))
}
