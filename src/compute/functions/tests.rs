//! Every case runs with each mix of constant and sliced arguments, beside rows that are null.

mod numbers;
mod structures;
mod text;
mod time;

use arrow::array::{Array, BooleanArray};

use super::function::Zone;
use super::searcher::capture_names;
use super::*;
use crate::compute::parse::{parse_date, parse_decimal, parse_duration, parse_timestamp};
use crate::data::{Column, Field, Type, Value};

type Typed = (Value, Type);

fn named(name: &str) -> Function {
    zoned(name, None)
}

fn zoned(name: &str, zone: Zone) -> Function {
    Function::Builtin(FunctionDef::named(name).unwrap(), zone)
}

fn int(value: i64) -> Typed {
    (Value::Int(value), Type::Int)
}

fn float(value: f64) -> Typed {
    (Value::Float(value), Type::Float)
}

fn boolean(value: bool) -> Typed {
    (Value::Bool(value), Type::Bool)
}

fn text(value: &str) -> Typed {
    (Value::String(value.into()), Type::String)
}

fn decimal(value: &str, precision: u8, scale: u8) -> Typed {
    (Value::Decimal(parse_decimal(value.as_bytes(), precision, scale).unwrap()), Type::Decimal { precision, scale })
}

fn date(value: &str) -> Typed {
    (Value::Date(parse_date(value.as_bytes()).unwrap()), Type::Date)
}

fn timestamp(value: &str) -> Typed {
    (Value::Timestamp(parse_timestamp(value.as_bytes()).unwrap()), Type::Timestamp)
}

fn duration(value: &str) -> Typed {
    (Value::Duration(parse_duration(value.as_bytes()).unwrap()), Type::Duration)
}

fn null(ty: Type) -> Typed {
    (Value::Null, ty)
}

fn list(element: Type, elements: impl IntoIterator<Item = Typed>) -> Typed {
    (Value::List(elements.into_iter().map(|(value, _)| value).collect()), Type::list(element))
}

fn ints(values: &[i64]) -> Typed {
    list(Type::Int, values.iter().copied().map(int))
}

fn texts(values: &[&str]) -> Typed {
    list(Type::String, values.iter().copied().map(text))
}

fn record(fields: &[(&str, Typed)]) -> Typed {
    let ty = Type::record(fields.iter().map(|(name, (_, ty))| Field::new(*name, ty.clone())));
    (Value::Record(fields.iter().map(|(_, (value, _))| value.clone()).collect()), ty)
}

fn constants(values: &[Typed]) -> Vec<Argument<'_>> {
    values.iter().map(|(value, ty)| Argument { ty, constant: Some(value) }).collect()
}

#[track_caller]
fn gives(function: Function, values: &[Typed], expected: Typed) {
    check(&function, values, &expected, None);
}

#[track_caller]
fn fails(function: Function, values: &[Typed], result: Type, reason: &str) {
    check(&function, values, &null(result), Some(reason));
}

/// Three rows of a longer array. The middle one is null, and hides the value.
fn sliced((value, ty): &Typed) -> Column {
    let hidden = BooleanArray::from(vec![false, false, true, false, false]);
    Column::Array(arrow::compute::nullif(&Value::array([value; 5], ty), &hidden).unwrap().slice(1, 3))
}

#[track_caller]
fn check(function: &Function, values: &[Typed], (expected, result): &Typed, reason: Option<&str>) {
    for arrays in 0..1 << values.len() {
        let mut arguments = constants(values);
        let mut columns: Vec<_> = values.iter().map(|(value, ty)| Column::Constant(value.to_array(ty))).collect();
        for position in (0..values.len()).filter(|position| arrays >> position & 1 == 1) {
            (arguments[position].constant, columns[position]) = (None, sliced(&values[position]));
        }
        if function.check_constants(&arguments, result).is_err() {
            assert!(reason.is_some(), "{function:?} refuses {values:?}");
            continue;
        }
        // The signatures see to it that these are constants.
        let needs_constant = match function {
            Function::Builtin(definition, _) if definition.name == "truncate" => values[1].1 == Type::String,
            _ => *function == named("captures"),
        };
        if needs_constant && arguments[1].constant.is_none() {
            continue;
        }
        let (kernel, mut failures) = (Kernel::new(function, &arguments, result), Failures::default());
        let output = kernel.call(&columns, 3, &mut failures);
        output.to_data().validate_full().unwrap();
        assert_eq!((output.len(), output.data_type()), (3, &result.to_arrow()));
        let rows: &[u32] = if arrays == 0 { &[0, 1, 2] } else { &[0, 2] };
        for &row in rows {
            assert_eq!(&Value::at(&output, row as usize), expected, "{function:?} of {values:?}, arrays {arrays:b}");
        }
        assert!(arrays == 0 || !kernel.is_strict || Value::at(&output, 1).is_null());
        let failed: Vec<u32> = failures.0.iter().map(|&(row, _)| row).collect();
        assert_eq!(failed, if reason.is_some() { rows } else { &[] }, "{function:?} of {values:?}");
        if let Some(reason) = reason {
            assert!(failures.0[0].1.text().contains(reason), "{failures:?}");
            assert!(function.can_fail(&arguments, result), "{function:?} of {values:?} is said not to fail");
        }
    }
}

/// The results for rows that differ, none of which may fail.
fn over_rows(function: Function, columns: &[Vec<Typed>], result: &Type) -> Vec<Value> {
    let rows = columns.iter().map(Vec::len).max().unwrap();
    let arguments: Vec<_> = columns.iter().map(|column| Argument { ty: &column[0].1, constant: None }).collect();
    let column = |values: &Vec<Typed>| {
        let array = Value::array(values.iter().map(|(value, _)| value), &values[0].1);
        if values.len() == rows { Column::Array(array) } else { Column::Constant(array) }
    };
    let (columns, mut failures) = (columns.iter().map(column).collect::<Vec<_>>(), Failures::default());
    let output = Kernel::new(&function, &arguments, result).call(&columns, rows, &mut failures);
    assert_eq!(failures.0, []);
    (0..rows).map(|row| Value::at(&output, row)).collect()
}

#[test]
fn no_rows_give_an_empty_array_and_no_failure() {
    let values = [int(1), int(0)];
    let columns: Vec<_> = values.iter().map(|(value, ty)| Column::Constant(value.to_array(ty))).collect();
    let kernel = Kernel::new(&Function::Arithmetic(Arithmetic::Modulo), &constants(&values), &Type::Int);
    let mut failures = Failures::default();
    assert_eq!((kernel.call(&columns, 0, &mut failures).len(), failures.0.len()), (0, 0));
}

#[test]
fn safe_calls_are_known_to_be_safe() {
    let is_safe = |function: Function, ty: Type, constant: Typed, result: Type| {
        let arguments =
            [Argument { ty: &ty, constant: None }, Argument { ty: &constant.1, constant: Some(&constant.0) }];
        !function.can_fail(&arguments, &result)
    };
    let money = Type::Decimal { precision: 15, scale: 2 };
    assert!(is_safe(Function::Arithmetic(Arithmetic::Divide), Type::Float, float(60.0), Type::Float));
    assert!(is_safe(Function::Arithmetic(Arithmetic::Modulo), Type::Int, int(-1), Type::Int));
    assert!(is_safe(Function::Arithmetic(Arithmetic::Multiply), money, decimal("1.5", 2, 1), Type::wide_decimal(3)));
    assert!(is_safe(named("matches"), Type::String, text("a+"), Type::Bool));
    assert!(is_safe(named("truncate"), Type::Timestamp, duration("1h"), Type::Timestamp));
    assert!(!Function::Widen.can_fail(&[Argument { ty: &Type::Int, constant: None }], &Type::wide_decimal(2)));
}

#[test]
fn bad_constants_are_refused_with_their_position() {
    let position = |function: Function, values: &[Typed]| {
        function.check_constants(&constants(values), &Type::Null).unwrap_err().position
    };
    assert_eq!(position(named("matches"), &[text(""), text("(")]), Some(1));
    assert_eq!(position(named("captures"), &[text(""), text("(a)")]), Some(1));
    assert_eq!(position(named("replace_all"), &[text(""), text("(a)"), text("$2")]), Some(2));
    assert_eq!(position(named("format_time"), &[date("2024-01-01"), text("%!")]), Some(1));
    assert_eq!(position(named("date"), &[text(""), text("%H:%M")]), Some(1));
    assert_eq!(position(zoned("date", Some("Mars/Olympus".into())), &[text("")]), None);
}
