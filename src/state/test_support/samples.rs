//! Awkward values of every type. The fixture in `checkpoint/tests/format-1` holds them, so they do not change.

use std::fmt::Debug;

use crate::compute::calendar::{DATES, TIMESTAMPS};
use crate::data::{Field, Type, Value};

pub fn in_any_order<T: Debug>(mut items: Vec<T>) -> Vec<T> {
    items.sort_by_cached_key(|item| format!("{item:?}"));
    items
}

/// Each type, some distinct keys of it, and some values.
pub fn every_type() -> Vec<(Type, Vec<Value>, Vec<Value>)> {
    let mut all = Vec::new();
    for (ty, mut keys) in scalars() {
        keys.push(Value::Null);
        let values = [keys.clone(), if ty == Type::Float { vec![Value::Float(-0.0)] } else { vec![] }].concat();
        let lists = |items: &[Value]| {
            let singles = items.iter().map(|item| Value::List([item.clone()].into()));
            singles
                .chain([Value::List([items, items].concat().into()), Value::List([].into()), Value::Null])
                .collect::<Vec<_>>()
        };
        let records = |items: &[Value]| {
            let record = |item: &Value| Value::Record([item.clone(), Value::List([item.clone()].into())].into());
            items.iter().map(record).chain([Value::Null]).collect::<Vec<_>>()
        };
        let record = Type::record([Field::new("a\"", ty.clone()), Field::new("A\"", Type::list(ty.clone()))]);
        all.push((Type::list(record.clone()), lists(&records(&keys)), lists(&records(&values))));
        all.push((record, records(&keys), records(&values)));
        all.push((ty, keys, values));
    }
    let (mut deep, mut value) = (Type::Int, Value::Int(1));
    for _ in 0..140 {
        (deep, value) = (Type::list(deep), Value::List([value].into()));
    }
    all.push((deep, vec![value.clone()], vec![value]));
    let empties = vec![Value::Record([].into()), Value::Null];
    all.push((Type::record([]), empties.clone(), empties));
    all
}

fn scalars() -> Vec<(Type, Vec<Value>)> {
    let (widest, ints) = (10i128.pow(38) - 1, [i64::MIN, -1, 0, 1, 1_500_000, i64::MAX]);
    let floats =
        [0.0, 1.0, -2.5, 0.1 + 0.2, 5e-324, f64::MAX, 9007199254740993.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let strings = [
        "",
        "\0",
        "a",
        "a\0",
        "a\0b",
        "A",
        "007",
        "7",
        "null",
        "NaN",
        "\"],}\\\n",
        " é😀 ",
        "longer than sixteen bytes 1",
        "longer than sixteen bytes 2",
    ];
    let dates = [i32::MIN, DATES.start() - 1, *DATES.start(), -719_529, -1, 0, 19_753, *DATES.end(), DATES.end() + 1];
    let times = ints.into_iter().chain([*TIMESTAMPS.start(), *TIMESTAMPS.end(), TIMESTAMPS.end() + 1]);
    let decimals = || [-widest, -1, 0, 1, 150, widest].map(Value::Decimal).to_vec();
    vec![
        (Type::Null, vec![]),
        (Type::Bool, vec![Value::Bool(false), Value::Bool(true)]),
        (Type::Int, ints.map(Value::Int).into()),
        (Type::Float, floats.map(Value::Float).into()),
        (Type::wide_decimal(0), decimals()),
        (Type::wide_decimal(2), decimals()),
        (Type::wide_decimal(38), decimals()),
        (Type::String, strings.map(|text| Value::String(text.into())).into()),
        (Type::Date, dates.map(Value::Date).into()),
        (Type::Timestamp, times.map(Value::Timestamp).collect()),
        (Type::Duration, ints.map(Value::Duration).into()),
    ]
}
