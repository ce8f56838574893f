use super::super::Function::*;
use super::*;

#[test]
fn lists_and_records_hold_any_type() {
    let samples = [int(1), text("longer than twelve bytes"), null(Type::Null), ints(&[1, 2]), record(&[])];
    for value in samples.into_iter().chain([record(&[("a", null(Type::Null))]), boolean(true)]) {
        let repeated = |count| list(value.1.clone(), vec![value.clone(); count]);
        for count in 0..3 {
            gives(MakeList, &vec![value.clone(); count], repeated(count));
            gives(Concat, &[repeated(count), repeated(1)], repeated(count + 1));
            gives(named("length"), &[repeated(count)], int(count as i64));
            gives(Index, &[repeated(count), int(1)], if count > 1 { value.clone() } else { null(value.1.clone()) });
        }
        gives(MakeRecord, std::slice::from_ref(&value), record(&[("x", value.clone())]));
        gives(RecordField(1), &[record(&[("w", int(0)), ("x", value.clone())])], value.clone());
        gives(IsNull, std::slice::from_ref(&value), boolean(value.0.is_null()));
        gives(named("greatest"), &[null(value.1.clone()), value.clone(), null(value.1.clone())], value.clone());
    }
    gives(MakeRecord, &[], record(&[]));
}

#[test]
fn indexes_count_from_either_end() {
    gives(Index, &[ints(&[4, 5, 6]), int(-1)], int(6));
    for outside in [3, -4, i64::MIN, i64::MAX] {
        gives(Index, &[ints(&[4, 5, 6]), int(outside)], null(Type::Int));
    }
}

#[test]
fn null_elements_match_nothing() {
    let some = list(Type::Int, [int(1), null(Type::Int)]);
    gives(In, &[int(0), some.clone()], boolean(false));
    gives(In, &[null(Type::Int), some.clone()], null(Type::Bool));
    gives(In, &[int(0), ints(&[])], boolean(false));
    gives(named("contains"), &[some, int(1)], boolean(true));
}

#[test]
fn ranges_are_bounded() {
    gives(named("range"), &[int(-1), int(2)], ints(&[-1, 0, 1]));
    gives(named("range"), &[int(i64::MAX), int(i64::MIN)], ints(&[]));
    fails(named("range"), &[int(i64::MIN), int(i64::MAX)], Type::list(Type::Int), "list");
    fails(named("range"), &[int(0), int(100_000_001)], Type::list(Type::Int), "list");
}

#[test]
fn widening_goes_by_parts() {
    let narrow = record(&[("a", ints(&[1])), ("b", null(Type::Null)), ("c", date("2024-01-31"))]);
    let wide = [("c", timestamp("2024-01-31")), ("a", list(Type::Float, [float(1.0)])), ("b", null(Type::String))];
    gives(Widen, &[narrow], record(&wide));
    gives(Widen, &[list(Type::Null, [])], ints(&[]));
    fails(Widen, &[ints(&[1, i64::MAX, i64::MAX])], Type::list(Type::wide_decimal(30)), "overflow");
}

#[test]
fn json() {
    gives(named("to_json"), &[record(&[("a", ints(&[1, 2]))])], text(r#"{"a":[1,2]}"#));
    gives(named("parse_json"), &[text("[1, 2]")], ints(&[1, 2]));
    fails(named("parse_json"), &[text("[1,")], Type::list(Type::Int), "");
}
