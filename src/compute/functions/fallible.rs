//! Which calls can fail.

use super::decimal::Digits;
use super::{Argument, Arithmetic, Function, check_constants};
use crate::data::{MICROS_PER_DAY, Type, Value};

/// Whether any row could make this call fail. The optimizer's safety rests on this never being wrongly false.
///
/// Running out of memory does not count, and nor does a change of case that takes a string past two gigabytes.
pub fn can_fail(function: &Function, arguments: &[Argument], result: &Type) -> bool {
    use Function::*;
    let first = arguments.first().map_or(&Type::Null, |argument| argument.ty);
    let second = arguments.get(1).and_then(|argument| argument.constant);
    match function {
        Arithmetic(operator) => arithmetic_can_fail(*operator, arguments, result),
        Negate | Abs => matches!(first, Type::Int | Type::Duration),
        Widen | Convert => conversion_can_fail(first, result),
        ToDate(zone) | ToTimestamp(zone) => *first == Type::String || (zone.is_some() && first != result),
        Matches | Extract | ExtractAll | Captures => second.is_none() || check_constants(function, arguments).is_err(),
        Round if *first == Type::Int => arguments.len() == 2 && !matches!(second, Some(Value::Int(0..))),
        // Rounding up can add a digit.
        Round | Floor | Ceil => {
            let has_room = Digits::of(result).whole() > Digits::of(first).whole() && arguments.len() == 1;
            matches!(first, Type::Decimal { .. }) && !has_room
        }
        // Other units may reach back past the first day.
        Truncate(zone) => match (first, second) {
            (Type::Date, Some(&Value::Duration(unit))) => unit != MICROS_PER_DAY,
            (_, Some(&Value::Duration(unit @ 1..))) => zone.is_some() || MICROS_PER_DAY % unit != 0,
            _ => true,
        },
        TruncateTo(_, zone) => zone.is_some() && *first != Type::Date,
        Concat | Replace | Join | ReplaceAll | Range | ParseJson | FormatTime(_) | FromUnix | Foreign(_) => true,
        Compare(_) | Not | IsNull | In | MakeList | MakeRecord | RecordField(_) | Index | ToJson => false,
        Lower | Upper | Trim | Length | Substring | Contains | StartsWith | EndsWith | Split => false,
        Sqrt | Ln | Exp | Pow | Least | Greatest | TimePart(..) | ToUnix => false,
    }
}

fn arithmetic_can_fail(operator: Arithmetic, arguments: &[Argument], result: &Type) -> bool {
    use Arithmetic::*;
    let (left, right) = (Digits::of(arguments[0].ty), Digits::of(arguments[1].ty));
    match (operator, result) {
        (Divide | FloorDivide | Modulo, _) => match arguments[1].constant {
            Some(&Value::Float(divisor)) => divisor == 0.0,
            Some(&Value::Int(divisor) | &Value::Duration(divisor)) => {
                divisor == 0 || (divisor == -1 && operator == FloorDivide)
            }
            _ => true,
        },
        (_, Type::Float) => false,
        (Multiply, &Type::Decimal { scale, .. }) => {
            scale != left.scale + right.scale || left.whole() + right.whole() > Digits::of(result).whole()
        }
        (_, Type::Decimal { .. }) => left.whole().max(right.whole()) >= Digits::of(result).whole(),
        // Two timestamps are never further apart than a duration can say.
        (Subtract, Type::Duration) => *arguments[0].ty != Type::Timestamp,
        _ => true,
    }
}

fn conversion_can_fail(from: &Type, to: &Type) -> bool {
    use Type::*;
    let (source, target) = (Digits::of(from), Digits::of(to));
    match (from, to) {
        _ if from == to => false,
        (Null, _) | (_, String) | (Date, Timestamp) | (Int, Bool) | (Bool, Int) => false,
        (Bool | Int | Decimal { .. }, Float) => false,
        (Decimal { .. }, Int) => source.whole() >= Digits::INT.whole(),
        (Int | Decimal { .. }, Decimal { .. }) => source.whole() + (source.scale > target.scale) as u8 > target.whole(),
        (List(from), List(to)) => conversion_can_fail(from, to),
        (Record(from), Record(to)) => to.iter().any(|field| {
            from.iter().find(|twin| twin.name == field.name).is_none_or(|twin| conversion_can_fail(&twin.ty, &field.ty))
        }),
        _ => true,
    }
}
