use super::*;
use crate::data::{Field, Type, Value};

fn strings(array: ArrayRef) -> Vec<Option<String>> {
    array.as_string_view().iter().map(|text| text.map(str::to_owned)).collect()
}

fn text(value: Value, ty: Type) -> String {
    strings(to_text(&value.to_array(&ty))).remove(0).unwrap()
}

fn json(value: Value, ty: Type) -> String {
    strings(to_json(&value.to_array(&ty))).remove(0).unwrap()
}

#[test]
fn floats_have_a_point_or_an_exponent() {
    for (float, formatted) in [(1.0, "1.0"), (-0.0, "-0.0"), (0.1, "0.1"), (1e21, "1e21"), (1.5e-9, "1.5e-9")] {
        assert_eq!(json(Value::Float(float), Type::Float), formatted);
    }
    for (float, formatted) in [(f64::NAN, "NaN"), (f64::INFINITY, "inf"), (f64::NEG_INFINITY, "-inf")] {
        assert_eq!(text(Value::Float(float), Type::Float), formatted);
        assert_eq!(json(Value::Float(float), Type::Float), format!("\"{formatted}\""));
    }
}

#[test]
fn decimals_show_their_full_scale() {
    let cases = [(1500, 3, "1.500"), (-5, 3, "-0.005"), (0, 2, "0.00"), (0, 0, "0"), (-12, 0, "-12"), (25, 2, "0.25")];
    for (digits, scale, formatted) in cases {
        assert_eq!(json(Value::Decimal(digits), Type::wide_decimal(scale)), formatted);
    }
    assert_eq!(text(Value::Decimal(10i128.pow(38) - 1), Type::wide_decimal(38)), format!("0.{}", "9".repeat(38)));
}

#[test]
fn times_have_the_decimals_that_they_need() {
    assert_eq!(json(Value::Timestamp(1_706_688_000_000_000), Type::Timestamp), "\"2024-01-31T08:00:00Z\"");
    assert_eq!(text(Value::Timestamp(500_000), Type::Timestamp), "1970-01-01T00:00:00.500Z");
    assert_eq!(text(Value::Timestamp(-1), Type::Timestamp), "1969-12-31T23:59:59.999999Z");
    assert_eq!(text(Value::Timestamp(i64::MAX), Type::Timestamp), "+294247-01-10T04:00:54.775807Z");
    for (micros, formatted) in [(90_000_000, "90s"), (1_500_000, "1.5s"), (0, "0s"), (-10, "-0.00001s")] {
        assert_eq!(text(Value::Duration(micros), Type::Duration), formatted);
    }
}

#[test]
fn dates_agree_with_jiff() {
    let mut random = fastrand::Rng::with_seed(1);
    for days in (10_900..11_800).chain((0..5000).map(|_| random.i32(-4_000_000..2_900_000))) {
        let expected = jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(days);
        assert_eq!(text(Value::Date(days), Type::Date), expected.to_string());
    }
}

#[test]
fn lists_and_records_are_json() {
    let ty = Type::record([Field::new("a\"", Type::list(Type::String)), Field::new("b", Type::Null)]);
    let list = Value::List([Value::String("é\n\\\u{1}".into()), Value::Null].into());
    let records = [Value::Record([].into()), Value::Record([list, Value::Null].into()), Value::Null];
    let formatted = strings(to_text(&Value::array(&records, &ty).slice(1, 2)));
    assert_eq!(formatted, [Some(r#"{"a\"":["é\n\\\u0001",null],"b":null}"#.to_owned()), None]);
    assert_eq!(text(Value::Record([].into()), Type::record([])), "{}");
    assert_eq!(strings(to_json(&Value::Null.to_array(&Type::Null))), [None]);
}

#[test]
fn rows_are_objects() {
    let rows = Rows::new(vec![Value::array(&[Value::Int(-1), Value::Null], &Type::Int)], 2);
    assert_eq!(json_objects(&["n".to_owned()], &rows), [r#"{"n":-1}"#, r#"{"n":null}"#]);
}
