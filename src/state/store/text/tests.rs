//! The bytes of format version 1. Users' stores hold them, so an expected text here never changes.

use super::{format_tuple, format_value, parse_tuple, parse_value};
use crate::data::{Field, MICROS_PER_DAY, Type, Value};
use crate::plan::state::StateSchema;
use crate::state::packed::{RowCodec, Unpacker};
use crate::state::test_support::rows_of;

/// The days of -9999-01-01 and of 9999-12-31.
const FIRST_DAY: i32 = -4_371_587;
const LAST_DAY: i32 = 2_932_896;

fn pack(fields: &[Field], row: Vec<Value>) -> Vec<u8> {
    let schema = StateSchema { values: fields.to_vec(), ..StateSchema::default() };
    RowCodec::new(&schema).pack_rows(&rows_of(fields, &[row])).value(0).unwrap().to_vec()
}

/// The value is stored as this text, and the text reads back as the value.
#[track_caller]
fn assert_stored_as(ty: &Type, value: Value, text: &str) {
    let packed = pack(&[Field::new("v", ty.clone())], vec![value]);
    let (mut formatted, mut parsed) = (Vec::new(), Vec::new());
    format_value(ty, &mut Unpacker(&packed[1..]), &mut formatted).unwrap();
    assert_eq!(String::from_utf8(formatted).unwrap(), text);
    parse_value(ty, text, &mut parsed).unwrap();
    assert_eq!(parsed, packed, "{text}");
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect::<Vec<_>>().into())
}

fn record(values: impl IntoIterator<Item = Value>) -> Value {
    Value::Record(values.into_iter().collect::<Vec<_>>().into())
}

#[test]
fn bools_ints_and_durations() {
    assert_stored_as(&Type::Bool, Value::Bool(true), "true");
    assert_stored_as(&Type::Bool, Value::Bool(false), "false");
    let numbers = [
        (0, "0"),
        (-1, "-1"),
        (1_500_000, "1500000"),
        (i64::MIN, "-9223372036854775808"),
        (i64::MAX, "9223372036854775807"),
    ];
    for (number, text) in numbers {
        assert_stored_as(&Type::Int, Value::Int(number), text);
        assert_stored_as(&Type::Duration, Value::Duration(number), text);
    }
}

#[test]
fn floats() {
    let floats = [
        (0.0, "0.0"),
        (-0.0, "-0.0"),
        (1.0, "1.0"),
        (-2.5, "-2.5"),
        (0.1 + 0.2, "0.30000000000000004"),
        (1e15, "1000000000000000.0"),
        (9007199254740992.0, "9007199254740992.0"),
        (1e16, "1e16"),
        (1.25e21, "1.25e21"),
        (1e-5, "0.00001"),
        (1e-6, "1e-6"),
        (-1.5e-7, "-1.5e-7"),
        (5e-324, "5e-324"),
        (f64::MIN_POSITIVE, "2.2250738585072014e-308"),
        (f64::MAX, "1.7976931348623157e308"),
        (f64::INFINITY, "inf"),
        (f64::NEG_INFINITY, "-inf"),
        (f64::NAN, "NaN"),
    ];
    for (float, text) in floats {
        assert_stored_as(&Type::Float, Value::Float(float), text);
    }
}

#[test]
fn decimals() {
    let widest = 10i128.pow(38) - 1;
    let decimals = [
        (0, 0, "0"),
        (0, 2, "0.00"),
        (-1, 2, "-0.01"),
        (50, 2, "0.50"),
        (1250, 2, "12.50"),
        (-1200, 0, "-1200"),
        (u64::MAX.into(), 3, "18446744073709551.615"),
        (i128::from(u64::MAX) + 1, 3, "18446744073709551.616"),
        (widest, 0, "99999999999999999999999999999999999999"),
        (-widest, 38, "-0.99999999999999999999999999999999999999"),
        (1, 38, "0.00000000000000000000000000000000000001"),
    ];
    for (digits, scale, text) in decimals {
        assert_stored_as(&Type::wide_decimal(scale), Value::Decimal(digits), text);
    }
}

#[test]
fn dates() {
    let dates = [
        (0, "1970-01-01"),
        (-1, "1969-12-31"),
        (11_016, "2000-02-29"),
        (19_753, "2024-01-31"),
        (-719_528, "0000-01-01"),
        (-719_529, "-000001-12-31"),
        (FIRST_DAY, "-009999-01-01"),
        (LAST_DAY, "9999-12-31"),
        (FIRST_DAY - 1, "-4371588"),
        (LAST_DAY + 1, "2932897"),
        (i32::MIN, "-2147483648"),
        (i32::MAX, "2147483647"),
    ];
    for (days, text) in dates {
        assert_stored_as(&Type::Date, Value::Date(days), text);
    }
}

#[test]
fn timestamps() {
    let first = i64::from(FIRST_DAY) * MICROS_PER_DAY;
    let last = i64::from(LAST_DAY + 1) * MICROS_PER_DAY - 1;
    let timestamps = [
        (0, "1970-01-01T00:00:00Z"),
        (1, "1970-01-01T00:00:00.000001Z"),
        (10, "1970-01-01T00:00:00.000010Z"),
        (1000, "1970-01-01T00:00:00.001Z"),
        (1_500_000, "1970-01-01T00:00:01.500Z"),
        (-1, "1969-12-31T23:59:59.999999Z"),
        (1_706_688_306_000_000, "2024-01-31T08:05:06Z"),
        (first, "-009999-01-01T00:00:00Z"),
        (last, "9999-12-31T23:59:59.999999Z"),
        (first - 1, "-377705116800000001"),
        (last + 1, "253402300800000000"),
        (i64::MIN, "-9223372036854775808"),
        (i64::MAX, "9223372036854775807"),
    ];
    for (micros, text) in timestamps {
        assert_stored_as(&Type::Timestamp, Value::Timestamp(micros), text);
    }
}

#[test]
fn a_string_is_escaped_only_within_json() {
    let strings = [
        ("", r#"[""]"#),
        ("null", r#"["null"]"#),
        ("a,", r#"["a,"]"#),
        ("\"],}\\/", r#"["\"],}\\/"]"#),
        ("\u{8}\t\n\u{c}\r", r#"["\b\t\n\f\r"]"#),
        ("\0\u{b}\u{1f}", r#"["\u0000\u000b\u001f"]"#),
        (" é😀\u{7f}\u{2028}\u{ffff}", "[\" é😀\u{7f}\u{2028}\u{ffff}\"]"),
        ("\né😀\u{7f}\u{2028}", "[\"\\né😀\u{7f}\u{2028}\"]"),
    ];
    for (string, in_a_list) in strings {
        assert_stored_as(&Type::String, Value::String(string.into()), string);
        assert_stored_as(&Type::list(Type::String), list([Value::String(string.into())]), in_a_list);
    }
}

#[test]
fn lists_of_every_type() {
    let floats = [1.0, -0.0, 1e16, f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Value::Float);
    let lists = [
        (Type::Int, list([]), "[]"),
        (Type::Null, list([Value::Null, Value::Null]), "[null,null]"),
        (Type::Bool, list([Value::Bool(true), Value::Null, Value::Bool(false)]), "[true,null,false]"),
        (Type::Int, list([-1, i64::MAX].map(Value::Int)), "[-1,9223372036854775807]"),
        (Type::Float, list(floats), r#"[1.0,-0.0,1e16,"NaN","inf","-inf"]"#),
        (Type::wide_decimal(2), list([-50, 1200].map(Value::Decimal)), "[-0.50,12.00]"),
        (Type::Date, list([0, i32::MAX].map(Value::Date)), r#"["1970-01-01","2147483647"]"#),
        (
            Type::Timestamp,
            list([1000, i64::MIN].map(Value::Timestamp)),
            r#"["1970-01-01T00:00:00.001Z","-9223372036854775808"]"#,
        ),
        (Type::Duration, list([Value::Duration(1_500_000)]), "[1500000]"),
        (Type::list(Type::Int), list([list([]), Value::Null, list([1, 2].map(Value::Int))]), "[[],null,[1,2]]"),
    ];
    for (element, value, text) in lists {
        assert_stored_as(&Type::list(element), value, text);
    }
}

#[test]
fn records_keep_the_order_of_their_fields() {
    assert_stored_as(&Type::record([]), record([]), "{}");
    let point = Type::record([Field::new("y", Type::Float), Field::new("x", Type::Date)]);
    let ty = Type::record([
        Field::new("z", Type::Int),
        Field::new("a \"é\"\n", Type::list(point.clone())),
        Field::new("", point),
    ]);
    let points = list([record([Value::Float(0.5), Value::Date(1)]), Value::Null]);
    let value = record([Value::Null, points, record([Value::Null, Value::Null])]);
    let text = r#"{"z":null,"a \"é\"\n":[{"y":0.5,"x":"1970-01-02"},null],"":{"y":null,"x":null}}"#;
    assert_stored_as(&ty, value, text);
}

#[test]
fn tuples_are_arrays() {
    let fields = [Type::String, Type::Int, Type::Date, Type::list(Type::Bool)].map(|ty| Field::new("k", ty));
    let row = [Value::String("a\"".into()), Value::Null, Value::Date(0), list([Value::Bool(true)])];
    for (length, text) in [(0, "[]"), (1, r#"["a\""]"#), (4, r#"["a\"",null,"1970-01-01",[true]]"#)] {
        let packed = pack(&fields[..length], row[..length].to_vec());
        let (mut formatted, mut parsed) = (Vec::new(), Vec::new());
        format_tuple(&fields[..length], &mut Unpacker(&packed), &mut formatted).unwrap();
        assert_eq!(String::from_utf8(formatted).unwrap(), text);
        parse_tuple(&fields[..length], text, &mut parsed).unwrap();
        assert_eq!(parsed, packed);
    }
}

#[test]
fn text_of_another_type_is_not_read() {
    let point = Type::record([Field::new("x", Type::Int)]);
    let wrong = [
        (Type::Int, "1.5"),
        (Type::Date, "2024-02-30"),
        (Type::wide_decimal(1), "0.25"),
        (Type::list(Type::Int), "[1"),
        (Type::list(Type::Int), "[1]]"),
        (point, r#"{"y":1}"#),
    ];
    for (ty, text) in wrong {
        assert_eq!(parse_value(&ty, text, &mut Vec::new()), None, "{text}");
    }
}
