//! Text for values that is stored, or whose hash is, so that no byte of it may change.
//!
//! State stores look keys up by the text of [`scalars`]. A checkpoint recognizes literal rows and columnar files by a
//! hash of [`rows_as_text`], and would read them again if that differed. So nothing here is shared with
//! `compute::format`, which is free to change how values are displayed.

pub mod scalars;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::calendar::civil_from_days;
use crate::data::{MICROS_PER_DAY, Rows, Value};

/// Each row as a JSON object, with nothing between them: `{"n":1}{"n":2}`.
pub fn rows_as_text(names: &[String], rows: &Rows) -> Vec<u8> {
    let mut out = Vec::new();
    for row in 0..rows.len {
        object(names.iter(), &rows.columns, row, &mut out);
    }
    out
}

fn object<'a>(names: impl Iterator<Item = &'a String>, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, column) in names.zip(columns) {
        scalars::json_string(name, out);
        out.push(b':');
        value(column, row, out);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

fn value(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    match array.data_type() {
        _ if array.is_null(row) => out.extend_from_slice(b"null"),
        DataType::Utf8View => scalars::json_string(array.as_string_view().value(row), out),
        DataType::Struct(fields) => {
            object(fields.iter().map(|field| field.name()), array.as_struct().columns(), row, out);
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            out.push(b'[');
            for element in list.offsets()[row]..list.offsets()[row + 1] {
                value(list.values(), element as usize, out);
                out.push(b',');
            }
            out.pop_if(|last| *last == b',');
            out.push(b']');
        }
        ty => match (Value::at(array, row), ty) {
            (Value::Bool(flag), _) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            (Value::Int(int), _) => scalars::int(int, out),
            (Value::Float(float), _) if float.is_finite() => scalars::float(float, out),
            (Value::Float(float), _) => quoted(out, |out| scalars::float(float, out)),
            (Value::Decimal(digits), DataType::Decimal128(_, scale)) => scalars::decimal(digits, *scale as usize, out),
            (Value::Date(days), _) => quoted(out, |out| time(days.into(), 1, scalars::date, out)),
            (Value::Timestamp(micros), _) => quoted(out, |out| time(micros, MICROS_PER_DAY, scalars::timestamp, out)),
            (Value::Duration(micros), _) => quoted(out, |out| duration(micros, out)),
            _ => out.extend_from_slice(b"null"),
        },
    }
}

fn quoted(out: &mut Vec<u8>, format: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    format(out);
    out.push(b'"');
}

/// A date or a timestamp of any year. A year outside 0 to 9999 has a sign and six digits or more.
fn time(value: i64, units_per_day: i64, format: fn(i64, &mut Vec<u8>), out: &mut Vec<u8>) {
    // The calendar repeats every 400 years, so only the year differs from that of a time soon after 1970.
    let cycle = 146_097 * units_per_day;
    let (start, near) = (out.len(), value.rem_euclid(cycle));
    format(near, out);
    if near != value {
        let year = i64::from(civil_from_days((near / units_per_day) as i32).0) + 400 * value.div_euclid(cycle);
        let year = if (0..=9999).contains(&year) { format!("{year:04}") } else { format!("{year:+07}") };
        out.splice(start..start + 4, year.bytes());
    }
}

/// `90s` or `1.5s`.
fn duration(micros: i64, out: &mut Vec<u8>) {
    scalars::decimal(micros.into(), 6, out);
    while out.pop_if(|last| *last == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
    out.push(b's');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Field, Type};

    /// Checkpoints hold hashes of these bytes, so an expected text here never changes.
    #[test]
    fn the_text_of_rows_is_pinned() {
        let record = Type::Record([Field::new("a\"", Type::list(Type::Int)), Field::new("b", Type::Null)].into());
        let list = Value::List([Value::Int(1), Value::Null].into());
        let cases = [
            (Type::Bool, Value::Bool(true), "true"),
            (Type::Int, Value::Int(i64::MIN), "-9223372036854775808"),
            (Type::Float, Value::Float(1.0), "1.0"),
            (Type::Float, Value::Float(1e300), "1e300"),
            (Type::Float, Value::Float(f64::NAN), r#""NaN""#),
            (Type::Float, Value::Float(f64::NEG_INFINITY), r#""-inf""#),
            (Type::Decimal { precision: 8, scale: 2 }, Value::Decimal(-50), "-0.50"),
            (Type::String, Value::String("é\"\n\u{1},".into()), r#""é\"\n\u0001,""#),
            (Type::Date, Value::Date(19_753), r#""2024-01-31""#),
            (Type::Date, Value::Date(-719_528), r#""0000-01-01""#),
            (Type::Date, Value::Date(-719_529), r#""-000001-12-31""#),
            (Type::Date, Value::Date(2_932_897), r#""+010000-01-01""#),
            (Type::Date, Value::Date(i32::MAX), r#""+5881580-07-11""#),
            (Type::Timestamp, Value::Timestamp(1_500_000), r#""1970-01-01T00:00:01.500Z""#),
            (Type::Timestamp, Value::Timestamp(-1), r#""1969-12-31T23:59:59.999999Z""#),
            (Type::Timestamp, Value::Timestamp(i64::MIN), r#""-290308-12-21T19:59:05.224192Z""#),
            (Type::Duration, Value::Duration(0), r#""0s""#),
            (Type::Duration, Value::Duration(90_000_000), r#""90s""#),
            (Type::Duration, Value::Duration(-1_500_000), r#""-1.5s""#),
            (Type::list(Type::Int), Value::List([].into()), "[]"),
            (record, Value::Record([list, Value::Null].into()), r#"{"a\"":[1,null],"b":null}"#),
        ];
        for (ty, value, text) in cases {
            let rows = Rows::new(vec![Value::array([&value, &Value::Null], &ty)], 2);
            let formatted = String::from_utf8(rows_as_text(&["v".into()], &rows)).unwrap();
            assert_eq!(formatted, format!(r#"{{"v":{text}}}{{"v":null}}"#));
        }
    }
}
