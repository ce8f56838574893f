//! From an array of any Arrow type to one of a type of the language. A value that would change is an error.
//!
//! Arrow's `cast` does the work wherever it is exact. It would silently round or truncate elsewhere, as from a long
//! decimal to a float or from a float to an int, so those conversions are checked here. Only nanoseconds are dropped.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, LargeListArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, max, min, take};
use arrow::datatypes::{
    DataType, Date32Type, Date64Type, Field as ArrowField, Float16Type, Float32Type, Float64Type, Int64Type, TimeUnit,
    UInt64Type,
};

use super::types::{counts_nanoseconds, language_type};
use super::{binary, floats};
use crate::compute::calendar::{DATES, TIMESTAMPS};
use crate::compute::{format, json, parse};
use crate::data::{Field, MICROS_PER_DAY, Type, Value};

/// The error says what is wrong with which value.
type Converted = Result<ArrayRef, String>;

/// How freely values may be rounded.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Only nanoseconds are dropped.
    Inferred,
    /// The user chose the type, so a long integer or a decimal may also be rounded to a float.
    Declared,
    /// For the first row by which a checkpoint knows a file, which must stay as it was stored: a short float is widened by
    /// its bits, and nanoseconds are an error.
    Fingerprint,
}

/// For values that have no source to warn of nanoseconds, which are therefore an error unless `may_round`.
pub fn convert(array: &ArrayRef, ty: &Type, may_round: bool) -> Converted {
    if !may_round && has_nanoseconds(array) {
        return Err(format!("it has nanoseconds, which are finer than a {ty}"));
    }
    convert_array(array, ty, if may_round { Mode::Declared } else { Mode::Inferred })
}

/// `stated` is the array's field in the file, which alone tells a UUID from other bytes.
pub fn convert_field(stated: &ArrowField, array: &ArrayRef, ty: &Type, mode: Mode) -> Converted {
    match array.as_fixed_size_binary_opt() {
        Some(uuids) if binary::is_uuid(stated) => convert_array(&binary::uuids_as_text(uuids), ty, mode),
        _ => convert_array(array, ty, mode),
    }
}

/// Whether some time in the array, at any depth, is not a whole number of microseconds.
pub fn has_nanoseconds(array: &ArrayRef) -> bool {
    if !counts_nanoseconds(array.data_type()) {
        return false;
    }
    if !array.data_type().is_primitive() {
        return array.to_data().child_data().iter().any(|child| has_nanoseconds(&make_array(child.clone())));
    }
    let Ok(counts) = cast(array, &DataType::Int64) else { return false };
    counts.as_primitive::<Int64Type>().iter().flatten().any(|nanos| nanos % 1000 != 0)
}

fn convert_array(array: &ArrayRef, ty: &Type, mode: Mode) -> Converted {
    use DataType::*;
    match (array.data_type(), ty) {
        (Null, _) => Ok(new_null_array(&ty.to_arrow(), array.len())),
        (Dictionary(_, value), Type::String) if matches!(**value, Utf8 | LargeUtf8) => cast(array, &Utf8View),
        (Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            let values = take(dictionary.values(), dictionary.keys(), None).map_err(|error| error.to_string())?;
            convert_array(&values, ty, mode)
        }
        (RunEndEncoded(_, value), _) => convert_array(&cast(array, value.data_type())?, ty, mode),
        (Map(entry, _), Type::List(element)) => {
            let map = array.as_map();
            let offsets = OffsetBuffer::new(map.offsets().iter().map(|&offset| i64::from(offset)).collect());
            let list =
                LargeListArray::new(entry.clone(), offsets, Arc::new(map.entries().clone()), map.nulls().cloned());
            convert_list(&list, element, mode)
        }
        (
            List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item),
            Type::List(element),
        ) => convert_list(cast(array, &LargeList(item.clone()))?.as_list(), element, mode),
        (Struct(_), Type::Record(fields)) => convert_record(array.as_struct(), fields, mode),
        (FixedSizeBinary(_), Type::String) => convert_array(&cast(array, &LargeBinary)?, ty, mode),
        (Binary | LargeBinary | BinaryView, Type::String) => {
            Ok(binary::as_text(cast(array, &BinaryView)?.as_binary_view()))
        }
        (Float32, Type::Float) if mode != Mode::Fingerprint => {
            Ok(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float64Type>(floats::widen_single)))
        }
        (Float16, Type::Float) if mode != Mode::Fingerprint => {
            Ok(Arc::new(array.as_primitive::<Float16Type>().unary::<_, Float64Type>(floats::widen_half)))
        }
        (Time32(unit), Type::Duration) => convert_time(&cast(array, &Int32)?, *unit, ty, mode),
        (Timestamp(unit, _), Type::Timestamp) | (Duration(unit) | Time64(unit), Type::Duration) => {
            convert_time(array, *unit, ty, mode)
        }
        (UInt64, Type::Float | Type::Decimal { .. } | Type::String) => {
            let wide = Type::Decimal { precision: 20, scale: 0 };
            match convert_array(array, &Type::Int, mode) {
                Ok(ints) => convert_language_type(&ints, &Type::Int, ty, mode),
                Err(error) if *ty == Type::Float && mode != Mode::Declared => Err(error),
                Err(_) => convert_language_type(&cast(array, &wide.to_arrow())?, &wide, ty, mode),
            }
        }
        (Date32 | Date64, Type::Date) => convert_date(array),
        (data_type, _) => match language_type(data_type) {
            None => Err(format!("it has the Arrow type {data_type}, which trq lacks")),
            Some(natural) if natural == *ty => cast(array, &ty.to_arrow()),
            Some(natural) => convert_language_type(&convert_array(array, &natural, mode)?, &natural, ty, mode),
        },
    }
}

fn cast(array: &ArrayRef, data_type: &DataType) -> Converted {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() }).map_err(|error| {
        match array.as_primitive_opt::<UInt64Type>().and_then(max) {
            Some(value) => format!("{value} is too large; `schema:` can make it a decimal(20, 0) or a string"),
            None => error.to_string(),
        }
    })
}

fn convert_list(list: &LargeListArray, element: &Type, mode: Mode) -> Converted {
    // A slice of a list array still holds the elements of the whole.
    let (first, last) = (list.offsets()[0], list.offsets()[list.len()]);
    let DataType::LargeList(item) = list.data_type() else { unreachable!("it is a large list") };
    let values = convert_field(item, &list.values().slice(first as usize, (last - first) as usize), element, mode)?;
    let offsets = OffsetBuffer::new(list.offsets().iter().map(|offset| offset - first).collect());
    Ok(Arc::new(LargeListArray::new(element.arrow_item(), offsets, values, list.nulls().cloned())))
}

fn convert_record(record: &StructArray, fields: &[Field], mode: Mode) -> Converted {
    // What a file holds under a null record means nothing, so it must not be taken for a value.
    let masked = |position: usize| {
        let (stated, column) = (record.fields()[position].clone(), record.column(position).clone());
        StructArray::new(vec![stated].into(), vec![column], record.nulls().cloned()).flatten().1.remove(0)
    };
    let column = |field: &Field| match record.fields().find(&field.name) {
        // The library cannot mask an array whose only type is null.
        Some((position, stated)) if !stated.data_type().is_null() => {
            convert_field(stated, &masked(position), &field.ty, mode)
        }
        _ => Ok(new_null_array(&field.ty.to_arrow(), record.len())),
    };
    let columns = fields.iter().map(column).collect::<Result<_, _>>()?;
    let fields = fields.iter().map(Field::to_arrow).collect();
    let record = StructArray::try_new_with_length(fields, columns, record.nulls().cloned(), record.len());
    Ok(Arc::new(record.map_err(|error| error.to_string())?))
}

/// Whatever zone a timestamp names, it counts from 1970 in UTC. One that names none is taken to be in UTC.
fn convert_time(array: &ArrayRef, unit: TimeUnit, ty: &Type, mode: Mode) -> Converted {
    let counts = cast(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let out_of_range = |count: i64| format!("{count} {unit:?}s is out of the range of a {ty}").to_lowercase();
    let times = |factor: i64| counts.try_unary(|count| count.checked_mul(factor).ok_or_else(|| out_of_range(count)));
    let micros: Int64Array = match unit {
        TimeUnit::Second => times(1_000_000)?,
        TimeUnit::Millisecond => times(1000)?,
        TimeUnit::Microsecond => counts.clone(),
        TimeUnit::Nanosecond if mode == Mode::Fingerprint && has_nanoseconds(array) => {
            return Err("it has nanoseconds".into());
        }
        TimeUnit::Nanosecond => counts.unary(|nanos| nanos.div_euclid(1000)),
    };
    if *ty == Type::Timestamp {
        let mut extremes = min(&micros).into_iter().chain(max(&micros));
        if let Some(micros) = extremes.find(|micros| !TIMESTAMPS.contains(micros)) {
            return Err(format!("{micros} microseconds from 1970 is out of the range of a timestamp"));
        }
    }
    cast(&(Arc::new(micros) as ArrayRef), &ty.to_arrow())
}

fn convert_date(array: &ArrayRef) -> Converted {
    let out_of_range = |days: i64| format!("{days} days from 1970 is out of the range of a date");
    if let Some(millis) = array.as_primitive_opt::<Date64Type>() {
        let days = millis.try_unary::<_, Date32Type, _>(|millis| {
            let days = millis.div_euclid(MICROS_PER_DAY / 1000);
            i32::try_from(days).map_err(|_| out_of_range(days))
        });
        return convert_date(&(Arc::new(days?) as ArrayRef));
    }
    let days = array.as_primitive::<Date32Type>();
    // This loop is vectorised. It also looks at what lies under nulls, so it cannot blame a row.
    if days.values().iter().fold(true, |all, days| all & DATES.contains(days)) {
        return Ok(array.clone());
    }
    match min(days).into_iter().chain(max(days)).find(|days| !DATES.contains(days)) {
        Some(days) => Err(out_of_range(days.into())),
        None => Ok(array.clone()),
    }
}

/// From one type of the language to another, because files differ or `schema:` says so.
fn convert_language_type(array: &ArrayRef, from: &Type, to: &Type, mode: Mode) -> Converted {
    match (from, to) {
        (Type::Int, Type::Float) if mode != Mode::Declared => {
            let mut ints = array.as_primitive::<Int64Type>().iter().flatten();
            match ints.find(|&int| !json::is_exact_float(int)) {
                Some(int) => Err(format!("a float cannot hold {int} exactly; `schema:` can make it a string")),
                None => cast(array, &DataType::Float64),
            }
        }
        (Type::Decimal { .. }, Type::Float) if mode != Mode::Declared => decimals_as_floats(array),
        (Type::Int | Type::Decimal { .. }, Type::Float) | (Type::Int, Type::Decimal { .. }) => {
            cast(array, &to.to_arrow())
        }
        (Type::Decimal { scale: old, .. }, Type::Decimal { scale: new, .. }) if old <= new => {
            cast(array, &to.to_arrow())
        }
        (Type::Date, Type::Timestamp) => {
            let days = array.as_primitive::<Date32Type>();
            let micros: Int64Array = days.unary(|days| i64::from(days).wrapping_mul(MICROS_PER_DAY));
            cast(&(Arc::new(micros) as ArrayRef), &to.to_arrow())
        }
        (_, Type::String) => Ok(format::to_text(array)),
        _ => parse_texts(&format::to_text(array), to),
    }
}

/// A float holds a decimal if it is written with the same digits.
fn decimals_as_floats(decimals: &ArrayRef) -> Converted {
    fn digits(number: &str) -> impl Iterator<Item = u8> {
        let mantissa = number.split('e').next().unwrap_or(number);
        mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
    }
    let to_float = |text: &str| match parse::parse_float(text.as_bytes()) {
        Some(float) if digits(text).eq(digits(ryu::Buffer::new().format(float))) => Ok(float),
        _ => Err(format!("a float cannot hold {text} exactly; `schema:` can make it a decimal or a string")),
    };
    let texts = format::to_text(decimals);
    let floats = texts.as_string_view().iter().map(|text| text.map(to_float).transpose());
    Ok(Arc::new(floats.collect::<Result<Float64Array, String>>()?))
}

/// The rare conversions go by way of text, where the strict parsers refuse whatever would change.
fn parse_texts(texts: &ArrayRef, ty: &Type) -> Converted {
    let texts = texts.as_string_view();
    let bad_text = |text: &str| format!("{:?} cannot be read as {ty}", text.chars().take(80).collect::<String>());
    if matches!(ty, Type::List(_) | Type::Record(_)) {
        let mut failed = None;
        let array = json::parse_column(texts, ty, &mut |row, _| failed = failed.or(Some(row)));
        return failed.map_or(Ok(array), |row| Err(bad_text(texts.value(row))));
    }
    let value = |text: Option<&str>| match text {
        Some(text) => parse_text(text.as_bytes(), ty).ok_or_else(|| bad_text(text)),
        None => Ok(Value::Null),
    };
    Ok(Value::array(&texts.iter().map(value).collect::<Result<Vec<_>, _>>()?, ty))
}

fn parse_text(text: &[u8], ty: &Type) -> Option<Value> {
    Some(match *ty {
        Type::Bool => Value::Bool(parse::parse_bool(text)?),
        Type::Int => Value::Int(parse::parse_decimal(text, 19, 0)?.try_into().ok()?),
        Type::Float => Value::Float(parse::parse_float(text)?),
        Type::Decimal { precision, scale } => Value::Decimal(parse::parse_decimal(text, precision, scale)?),
        Type::Date => {
            let micros = parse::parse_timestamp(text).filter(|micros| micros % MICROS_PER_DAY == 0)?;
            Value::Date((micros / MICROS_PER_DAY) as i32)
        }
        Type::Timestamp => Value::Timestamp(parse::parse_timestamp(text)?),
        Type::Duration => Value::Duration(parse::parse_duration(text)?),
        _ => return None,
    })
}
