//! Changes of type: the widening that happens by itself, and the conversions that a program asks for.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::ArrowNativeType;

use super::call::{Body, Call, OVERFLOW, Values, body, bools};
use super::decimal::{Digits, power_of_ten, to_float};
use super::definition::{CallSite, FunctionDef, FunctionProperties, Intrinsic, always, never};
use super::loops::{map, map_checked, test};
use super::{Argument, Failures, Function, Kernel, lists, time};
use crate::compute::parse::{parse_bool, parse_float, parse_int, parse_rounded_decimal};
use crate::compute::signature::{UncheckedCall, decimal_type};
use crate::compute::{format, json};
use crate::data::{Column, Field, Type};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "int",
        usage: &["int(x)"],
        help: "An int from a number (dropping its fraction), a bool, or a string of digits.",
        arity: 1..=1,
        signature: |call| number_signature(call, Type::Int),
        can_fail: conversion_can_fail,
        kernel: conversion,
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "float",
        usage: &["float(x)"],
        help: "A float from a number, a bool or a string.",
        arity: 1..=1,
        signature: |call| number_signature(call, Type::Float),
        can_fail: conversion_can_fail,
        kernel: conversion,
        properties: FunctionProperties::intrinsic(Intrinsic::ToFloat),
    },
    FunctionDef {
        name: "decimal",
        usage: &["decimal(x, P, S)"],
        help: "A decimal of P digits, S of them after the point, from a number, a bool or a string.",
        arity: 3..=3,
        signature: decimal_signature,
        can_fail: conversion_can_fail,
        kernel: conversion,
        properties: FunctionProperties {
            arity_help: Some("write `decimal(x, digits, digits after the point)`"),
            ..FunctionProperties::DEFAULT
        },
    },
    FunctionDef {
        name: "bool",
        usage: &["bool(x)"],
        help: "A bool from the text `true` or `false` in any case, or from an int, where only 0 is false.",
        arity: 1..=1,
        signature: bool_signature,
        can_fail: conversion_can_fail,
        kernel: conversion,
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "string",
        usage: &["string(x)"],
        help: "Any value as text, as it is written to files.",
        arity: 1..=1,
        signature: |_| Ok(Type::String),
        can_fail: never,
        kernel: conversion,
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "parse_json",
        usage: &["parse_json(s, TYPE)"],
        help: "JSON text as a value of the type. Missing keys are null and other keys are ignored.",
        arity: 2..=2,
        signature: parse_json_signature,
        can_fail: always,
        kernel: |site| parse_json(site.result.clone()),
        properties: FunctionProperties { takes_type: true, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "to_json",
        usage: &["to_json(x)"],
        help: "Any value as compact JSON text.",
        arity: 1..=1,
        signature: |_| Ok(Type::String),
        can_fail: never,
        kernel: |_| body(to_json),
        properties: FunctionProperties::DEFAULT,
    },
];

fn number_signature(call: &mut dyn UncheckedCall, result: Type) -> Result<Type, Diagnostic> {
    let from = call.ty(0);
    if !from.is_number() && !matches!(from, Type::Null | Type::Bool | Type::String) {
        return Err(inconvertible(call, "number, a bool or a string"));
    }
    // A literal's own digits are converted, not the float nearest to them.
    call.keep_exact_digits(0, &result);
    Ok(result)
}

fn decimal_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let precision = call.fold_constant(1, Type::Int, "a precision")?.as_int().unwrap_or_default();
    let scale = call.fold_constant(2, Type::Int, "a scale")?.as_int().unwrap_or_default();
    let result = decimal_type(precision, scale, call.span())?;
    number_signature(call, result)
}

fn bool_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match call.ty(0) {
        Type::Null | Type::Bool | Type::Int | Type::String => Ok(Type::Bool),
        _ => Err(inconvertible(call, "string or an int")),
    }
}

fn inconvertible(call: &dyn UncheckedCall, wanted: &str) -> Diagnostic {
    let error = call.mistyped(0, wanted);
    match call.ty(0) {
        Type::Date | Type::Timestamp | Type::Duration => error.help("for seconds, use `to_unix(t)` or `d / 1s`"),
        _ => error,
    }
}

fn parse_json_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    call.coerce(0, &Type::String)?;
    call.type_argument()
}

pub fn conversion_can_fail(site: &CallSite) -> bool {
    can_fail_between(site.ty(0), site.result)
}

fn can_fail_between(from: &Type, to: &Type) -> bool {
    use Type::*;
    let (source, target) = (Digits::of(from), Digits::of(to));
    match (from, to) {
        _ if from == to => false,
        (Null, _) | (_, String) | (Date, Timestamp) | (Int, Bool) | (Bool, Int) => false,
        (Bool | Int | Decimal { .. }, Float) => false,
        (Decimal { .. }, Int) => source.whole() >= Digits::INT.whole(),
        (Int | Decimal { .. }, Decimal { .. }) => {
            // Rounding up can add a digit.
            let is_rounded = source.scale > target.scale;
            source.whole() + u8::from(is_rounded) > target.whole()
        }
        (List(from), List(to)) => can_fail_between(from, to),
        (Record(from), Record(to)) => to.iter().any(|field| {
            from.iter().find(|old| old.name == field.name).is_none_or(|old| can_fail_between(&old.ty, &field.ty))
        }),
        _ => true,
    }
}

/// Converts the first argument to the type of the result.
pub fn conversion(site: &CallSite) -> Body {
    use Type::*;
    let (from, to) = (site.ty(0), site.result);
    let (source, target) = (Digits::of(from), Digits::of(to));
    match (from, to) {
        _ if from == to => body(|call| call.array(0)),
        (_, String) => body(|call| format::to_text(&call.array(0))),
        (String, _) => from_text(to),
        (Bool, _) => from_bool(to),
        (Int, Bool) => body(|call| bools(test(call.values(0), Values(&[0i64]), |a, b| a != b))),
        (Int, Float) => body(|call| map(call, |value: i64| value as f64)),
        (Int, Decimal { .. }) => try_map(move |value: i64| target.rescale(value as i128, 0)),
        (Float, Int) => body(|call| {
            let ints = i64::MIN as f64..-(i64::MIN as f64);
            map_checked(call, "overflow: no int is near this", |value: f64| (value as i64, !ints.contains(&value)))
        }),
        (Float, Decimal { .. }) => try_map(move |value| float_to_decimal(value, target)),
        (Decimal { .. }, Int) => {
            try_map(move |value: i128| i64::try_from(value / power_of_ten(source.scale)).map_err(|_| OVERFLOW))
        }
        (Decimal { .. }, Float) => body(move |call| map(call, |value| to_float(value, source.scale))),
        (Decimal { .. }, Decimal { .. }) => try_map(move |value| target.rescale(value, source.scale)),
        (Date, Timestamp) => body(|call| map(call, time::midnight)),
        (List(from), List(to)) => widen_list(widening(from, to)),
        (Record(from), Record(to)) => widen_record(from, to),
        _ => unreachable!("the binder does not convert {from} to {to}"),
    }
}

/// Maps the first argument with a computation that may fail.
pub fn try_map<A: ArrowNativeType, O: ArrowNativeType>(
    compute: impl Fn(A) -> Result<O, &'static str> + Send + Sync + 'static,
) -> Body {
    body(move |call| {
        let values = call.values(0);
        call.try_numbers(|row| compute(values.get(row)))
    })
}

/// Rounds the digits that the float is shown with, so 1.005 is a half although the float is a little less.
pub fn float_to_decimal(value: f64, target: Digits) -> Result<i128, &'static str> {
    if let (scaled, true) = scale_exactly(value, target.scale)
        && i128::from(scaled).abs() < power_of_ten(target.precision)
    {
        return Ok(scaled.into());
    }
    let mut buffer = ryu::Buffer::new();
    let reason = if value.is_nan() { "not a number" } else { OVERFLOW };
    parse_rounded_decimal(buffer.format(value).as_bytes(), target.precision, target.scale).ok_or(reason)
}

/// The float times ten to the `scale`, as an int, and whether that is sure to be what its digits round to.
///
/// It is if the int, scaled back, gives the same float, and floats of that size are less than half a unit apart.
#[inline]
pub fn scale_exactly(value: f64, scale: u8) -> (i64, bool) {
    const MAX_SCALED: f64 = (1u64 << 51) as f64;
    /// Adding this leaves no bits for a fraction, so it rounds, and leaves the int in the lowest bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    /// No higher power of ten is a float.
    const MAX_SCALE: u8 = 22;
    let factor = 10f64.powi(scale.into());
    let shifted = value * factor + ROUNDER;
    let scaled = shifted - ROUNDER;
    let is_exact = (scaled.abs() < MAX_SCALED) & (scaled / factor == value) & (scale <= MAX_SCALE);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64, is_exact)
}

fn from_bool(to: &Type) -> Body {
    let from_int = widening(&Type::Int, to);
    body(move |call| {
        let ints = arrow::compute::cast(&call.array(0), &Type::Int.to_arrow()).expect("a bool can be cast to an int");
        widen_parts(call, &from_int, ints, |row| row)
    })
}

fn from_text(to: &Type) -> Body {
    fn parsing<T: ArrowNativeType>(
        reason: &'static str,
        parse: impl Fn(&[u8]) -> Option<T> + Send + Sync + 'static,
    ) -> Body {
        body(move |call| {
            let texts = call.texts(0);
            call.try_numbers(|row| {
                let text = texts.get(row);
                parse(text.as_bytes()).or_else(|| parse(text.trim().as_bytes())).ok_or(reason)
            })
        })
    }
    match *to {
        Type::Int => parsing("not an int", parse_int),
        Type::Float => parsing("not a float", parse_float),
        Type::Decimal { precision, scale } => {
            parsing("not a decimal of this size", move |text| parse_rounded_decimal(text, precision, scale))
        }
        _ => body(|call| {
            let texts = call.texts(0);
            bools(BooleanBuffer::collect_bool(call.rows, |row| {
                parse_bool(texts.get(row).trim().as_bytes()).unwrap_or_else(|| {
                    call.fail(row, "not true or false");
                    false
                })
            }))
        }),
    }
}

fn widening(from: &Type, to: &Type) -> Kernel {
    Kernel::new(&Function::Widen, &[Argument { ty: from, constant: None }], to)
}

/// Widens the parts of some values. `row_of` says which row a part belongs to.
fn widen_parts(call: &mut Call, kernel: &Kernel, parts: ArrayRef, row_of: impl Fn(usize) -> usize) -> ArrayRef {
    let (len, mut failures) = (parts.len(), Failures::default());
    let widened = kernel.call(&[Column::Array(parts)], len, &mut failures);
    for (part, reason) in failures.0 {
        call.fail(row_of(part as usize), reason);
    }
    widened
}

fn widen_list(kernel: Kernel) -> Body {
    body(move |call| {
        let lists = call.lists(0);
        let offsets = OffsetBuffer::<i64>::from_lengths((0..call.rows).map(|row| lists.get(row).len()));
        let elements = lists.elements.slice(lists.get(0).start, offsets[call.rows] as usize);
        let row_of = |element: usize| offsets.partition_point(|&start| start as usize <= element) - 1;
        let elements = widen_parts(call, &kernel, elements, row_of);
        call.list(offsets, elements)
    })
}

fn widen_record(from: &[Field], to: &[Field]) -> Body {
    let source_of = |field: &Field| {
        let position =
            from.iter().position(|source| source.name == field.name).expect("the records have the same names");
        (position, widening(&from[position].ty, &field.ty))
    };
    let sources: Vec<(usize, Kernel)> = to.iter().map(source_of).collect();
    body(move |call| {
        let records = call.array(0);
        let widen = |(position, kernel): &(usize, Kernel)| {
            widen_parts(call, kernel, records.as_struct().column(*position).clone(), |row| row)
        };
        let fields = sources.iter().map(widen).collect();
        lists::record(call, fields, None)
    })
}

fn parse_json(ty: Type) -> Body {
    body(move |call| json::parse_column(call.texts(0).array, &ty, &mut |row, reason| call.fail(row, reason)))
}

fn to_json(call: &mut Call) -> ArrayRef {
    format::to_json(&call.array(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_that_is_scaled_exactly_has_the_digits_that_it_is_shown_with() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut exact = 0;
        for _ in 0..100_000 {
            let value = (random.i64(..) >> random.u32(8..60)) as f64 / 10f64.powi(random.i32(0..10));
            let scale = random.u8(0..25);
            if let (scaled, true) = scale_exactly(value, scale) {
                let shown = parse_rounded_decimal(ryu::Buffer::new().format(value).as_bytes(), 38, scale);
                assert_eq!(Some(i128::from(scaled)), shown, "{value} {scale}");
                exact += 1;
            }
        }
        assert!(exact > 10_000, "{exact}");
        assert!([f64::NAN, f64::INFINITY, 1e300].iter().all(|&value| !scale_exactly(value, 6).1));
    }
}
