//! Comparisons, `not`, `is null`, `least` and `greatest`, and the order of values that they share.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};

use super::Comparison;
use super::call::{Call, Texts, Values, body, bools};
use super::decimal::scale_up;
use super::definition::{FunctionDef, FunctionProperties, Intrinsic, never};
use super::loops::{test, zip};
use crate::compute::views::INLINE_BYTES;
use crate::data::Column;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "least",
        usage: &["least(a, b, …)"],
        help: "The lowest of the arguments that are not null.",
        arity: 1..=usize::MAX,
        signature: |call| call.coerce_to_common_type(),
        can_fail: never,
        kernel: |_| body(|call| extreme(call, Ordering::Less)),
        properties: FunctionProperties { is_strict: false, ..FunctionProperties::intrinsic(Intrinsic::Least) },
    },
    FunctionDef {
        name: "greatest",
        usage: &["greatest(a, b, …)"],
        help: "The highest of the arguments that are not null.",
        arity: 1..=usize::MAX,
        signature: |call| call.coerce_to_common_type(),
        can_fail: never,
        kernel: |_| body(|call| extreme(call, Ordering::Greater)),
        properties: FunctionProperties { is_strict: false, ..FunctionProperties::intrinsic(Intrinsic::Greatest) },
    },
];

pub fn not(call: &mut Call) -> ArrayRef {
    bools(!call.array(0).as_boolean().values())
}

pub fn is_null(call: &mut Call) -> ArrayRef {
    bools(match call.array(0).logical_nulls() {
        Some(nulls) => !nulls.inner(),
        None => BooleanBuffer::new_unset(call.rows),
    })
}

/// The order is total, so every comparison is one of these, perhaps swapped or negated.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Equal,
    Less,
}

pub fn compare(call: &mut Call, comparison: Comparison) -> ArrayRef {
    use Comparison::*;
    let (left, right) = (&call.arguments[0], &call.arguments[1]);
    let holds = match comparison {
        Equal | NotEqual => relate(Relation::Equal, left, right, call.rows),
        Less | GreaterOrEqual => relate(Relation::Less, left, right, call.rows),
        Greater | LessOrEqual => relate(Relation::Less, right, left, call.rows),
    };
    bools(if matches!(comparison, Equal | Less | Greater) { holds } else { !&holds })
}

/// The bit of a row with a null on either side means nothing.
pub fn relate(relation: Relation, left: &Column, right: &Column, rows: usize) -> BooleanBuffer {
    let (a, b) = (left.stored(), right.stored());
    match (a.data_type(), b.data_type(), relation) {
        (DataType::Int64 | DataType::Timestamp(..) | DataType::Duration(_), ..) => {
            relate_integers::<i64>(relation, Values::of(a), Values::of(b))
        }
        (DataType::Date32, ..) => relate_integers::<i32>(relation, Values::of(a), Values::of(b)),
        (DataType::Float64, _, Relation::Equal) => test(Values::of(a), Values::of(b), floats_equal),
        (DataType::Float64, _, Relation::Less) => test(Values::of(a), Values::of(b), float_less),
        (&DataType::Decimal128(_, x), &DataType::Decimal128(_, y), _) => {
            let scaled = |array| -> Vec<i128> {
                Values::of(array).0.iter().map(|&value| scale_up(value, x.abs_diff(y))).collect()
            };
            match x.cmp(&y) {
                Ordering::Less => relate_integers(relation, Values(&scaled(a)), Values::of(b)),
                Ordering::Equal => relate_integers::<i128>(relation, Values::of(a), Values::of(b)),
                Ordering::Greater => relate_integers(relation, Values::of(a), Values(&scaled(b))),
            }
        }
        (DataType::Utf8View, _, Relation::Equal) => texts_equal(Texts::of(a), Texts::of(b), rows),
        (DataType::Utf8View, _, Relation::Less) => texts_less(Texts::of(a), Texts::of(b), rows),
        _ => {
            let order = order(a, b);
            let wanted = if relation == Relation::Equal { Ordering::Equal } else { Ordering::Less };
            BooleanBuffer::collect_bool(rows, |row| order(left.index(row), right.index(row)) == wanted)
        }
    }
}

fn relate_integers<T: Copy + Ord>(relation: Relation, left: Values<T>, right: Values<T>) -> BooleanBuffer {
    match relation {
        Relation::Equal => test(left, right, |a, b| a == b),
        Relation::Less => test(left, right, |a, b| a < b),
    }
}

#[inline]
pub fn floats_equal(a: f64, b: f64) -> bool {
    (a == b) | (a.is_nan() & b.is_nan())
}

#[inline]
pub fn float_less(a: f64, b: f64) -> bool {
    (a < b) | (!a.is_nan() & b.is_nan())
}

fn texts_equal(left: Texts, right: Texts, rows: usize) -> BooleanBuffer {
    let (a, b) = (left.views(), right.views());
    let is_inline = |view: u128| view as u32 as usize <= INLINE_BYTES;
    if a.constant().or(b.constant()).is_some_and(is_inline) {
        return test(a, b, |a, b| a == b);
    }
    BooleanBuffer::collect_bool(rows, |row| {
        let (a, b) = (a.get(row), b.get(row));
        // The low half of a view is the length and the first four bytes.
        if is_inline(a) { a == b } else { a as u64 == b as u64 && left.get(row) == right.get(row) }
    })
}

fn texts_less(left: Texts, right: Texts, rows: usize) -> BooleanBuffer {
    // The first four bytes, which a view holds, as a number that orders as they do.
    let prefix = |texts: Texts, row| ((texts.views().get(row) >> 32) as u32).swap_bytes();
    BooleanBuffer::collect_bool(rows, |row| {
        let (a, b) = (prefix(left, row), prefix(right, row));
        if a == b { left.get(row) < right.get(row) } else { a < b }
    })
}

/// Compares a row of one array with a row of another.
pub type Comparator<'a> = Box<dyn Fn(usize, usize) -> Ordering + 'a>;

/// The order of two arrays of one type. Nulls are equal, and greater than values.
pub fn order<'a>(left: &'a ArrayRef, right: &'a ArrayRef) -> Comparator<'a> {
    let of_values = order_of_values(left, right);
    if left.null_count() + right.null_count() == 0 {
        return of_values;
    }
    Box::new(move |i, j| match (left.is_null(i), right.is_null(j)) {
        (false, false) => of_values(i, j),
        (a, b) => a.cmp(&b),
    })
}

fn order_of_values<'a>(left: &'a ArrayRef, right: &'a ArrayRef) -> Comparator<'a> {
    fn integers<'a, T: ArrowNativeType + Ord>(left: &'a ArrayRef, right: &'a ArrayRef) -> Comparator<'a> {
        let (left, right) = (Values::<T>::of(left).0, Values::<T>::of(right).0);
        Box::new(move |i, j| left[i].cmp(&right[j]))
    }
    match left.data_type() {
        DataType::Null => Box::new(|_, _| Ordering::Equal),
        DataType::Boolean => {
            let (left, right) = (left.as_boolean(), right.as_boolean());
            Box::new(move |i, j| left.value(i).cmp(&right.value(j)))
        }
        DataType::Float64 => {
            let (left, right) = (Values::<f64>::of(left).0, Values::<f64>::of(right).0);
            Box::new(move |i, j| float_less(right[j], left[i]).cmp(&float_less(left[i], right[j])))
        }
        DataType::Utf8View => {
            let (left, right) = (left.as_string_view(), right.as_string_view());
            Box::new(move |i, j| left.value(i).cmp(right.value(j)))
        }
        DataType::LargeList(_) => {
            let (left, right) = (left.as_list::<i64>(), right.as_list::<i64>());
            let elements = order(left.values(), right.values());
            let range = |offsets: &[i64], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
            Box::new(move |i, j| {
                let (a, b) = (range(left.offsets(), i), range(right.offsets(), j));
                let by_length = a.len().cmp(&b.len());
                a.zip(b).map(|(i, j)| elements(i, j)).find(|order| order.is_ne()).unwrap_or(by_length)
            })
        }
        DataType::Struct(_) => {
            let pairs = left.as_struct().columns().iter().zip(right.as_struct().columns());
            let fields: Vec<Comparator> = pairs.map(|(left, right)| order(left, right)).collect();
            Box::new(move |i, j| {
                fields.iter().map(|field| field(i, j)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            })
        }
        DataType::Date32 => integers::<i32>(left, right),
        DataType::Decimal128(..) => integers::<i128>(left, right),
        _ => integers::<i64>(left, right),
    }
}

/// `least` when `wanted` is `Less`, and `greatest` when it is `Greater`. Of equal values the first wins.
fn extreme(call: &mut Call, wanted: Ordering) -> ArrayRef {
    let is_plain_pair = call.arguments.len() == 2 && call.arguments.iter().all(|side| side.stored().null_count() == 0);
    match (call.result, wanted) {
        (DataType::Null, _) => call.array(0),
        (DataType::Int64, Ordering::Less) if is_plain_pair => zip(call, i64::min),
        (DataType::Int64, _) if is_plain_pair => zip(call, i64::max),
        _ => {
            let pick = |best: Column, next: &Column| Column::Array(extreme_of_two(&best, next, wanted, call.rows));
            call.arguments[1..].iter().fold(Column::Array(call.array(0)), pick).to_array(call.rows)
        }
    }
}

fn extreme_of_two(first: &Column, second: &Column, wanted: Ordering, rows: usize) -> ArrayRef {
    let (low, high) = if wanted == Ordering::Less { (second, first) } else { (first, second) };
    let second_wins = relate(Relation::Less, low, high, rows);
    let (a, b) = (first.stored(), second.stored());
    let pick = |row| {
        let (i, j) = (first.index(row), second.index(row));
        if a.is_null(i) || (b.is_valid(j) && second_wins.value(row)) { (1, j) } else { (0, i) }
    };
    let picks: Vec<_> = (0..rows).map(pick).collect();
    arrow::compute::interleave(&[a, b], &picks).expect("the arguments have one type")
}
