use serde_json::{Value as Json, json};

use super::*;
use crate::compute::format::to_json;
use crate::data::{Field, Value};

/// Each text as the type, formatted as JSON again, or why it failed.
fn parse_all(texts: &[&str], ty: &Type) -> Vec<Result<String, &'static str>> {
    let mut failures = Vec::new();
    let array = parse_column(&texts.to_vec().into(), ty, &mut |row, reason| failures.push((row, reason)));
    array.to_data().validate_full().unwrap();
    assert_eq!(*array.data_type(), ty.to_arrow());
    let formatted = to_json(&array);
    let format = |row| Ok(Value::at(&formatted, row).as_str().unwrap_or("null").to_owned());
    let mut results: Vec<_> = (0..texts.len()).map(format).collect();
    for (row, reason) in failures {
        assert_eq!(std::mem::replace(&mut results[row], Err(reason)).unwrap(), "null");
    }
    results
}

/// Puts the bad rows first, so that anything they leave behind shows in the good ones.
fn check(ty: &Type, good: &[(&str, &str)], bad: &[&str]) {
    let texts: Vec<&str> = bad.iter().copied().chain(good.iter().map(|case| case.0)).collect();
    let results = parse_all(&texts, ty);
    bad.iter().zip(&results).for_each(|(text, result)| assert!(result.is_err(), "{text} gave {result:?}"));
    for ((text, expected), result) in good.iter().zip(&results[bad.len()..]) {
        assert_eq!(result.as_deref(), Ok(*expected), "{text}");
    }
}

fn infer(texts: &[&str]) -> Type {
    let mut observed = ObservedType::default();
    for text in texts {
        assert_eq!(observed.observe(&JsonText::multiline(text), 0), Ok(text.len()));
    }
    observed.ty()
}

#[test]
fn numbers() {
    let ints = [(" -12 ", "-12"), ("9223372036854775807", "9223372036854775807"), ("2.0", "2"), ("1e3", "1000")];
    check(&Type::Int, &ints, &["9223372036854775808", "1.5", "01", "-", "+1", "\"1\"", "true", "1 2", "", "nul"]);
    let floats = [("1", "1.0"), ("-2.5E-1", "-0.25"), ("\"NaN\"", "\"NaN\""), ("-Infinity", "\"-inf\"")];
    check(&Type::Float, &floats, &["1.", ".5", "1e", "1e999", "\"1\"", "[1]"]);
    let decimals = [("12345678901234567890.12", "12345678901234567890.12"), ("\"1.5\"", "1.50"), ("1e2", "100.00")];
    check(&Type::Decimal { precision: 22, scale: 2 }, &decimals, &["1.234", "1e20", "NaN"]);
}

#[test]
fn times_and_bools() {
    check(&Type::Bool, &[("true", "true"), ("false", "false"), ("null", "null")], &["1", "tru", "truer"]);
    check(&Type::Date, &[("\"2024-01-3\\u0031\"", "\"2024-01-31\"")], &["\"2024-02-30\"", "5"]);
    check(&Type::Timestamp, &[("\"2024-01-31T09:00:00.5+01:00\"", "\"2024-01-31T08:00:00.500Z\"")], &["\"x\""]);
    check(&Type::Duration, &[("\"1.5s\"", "\"1.5s\"")], &["90"]);
}

#[test]
fn strings() {
    let good = [
        (r#""\ud83d\ude00 \u00e9\/\"\\\n and a long tail""#, r#""😀 é/\"\\\n and a long tail""#),
        (r#""long enough to be pointed to""#, r#""long enough to be pointed to""#),
        (r#""""#, r#""""#),
        ("[1, 2.50]", r#""[1, 2.50]""#),
    ];
    let bad = [r#""\ud83d""#, r#""\ude00\ud83d""#, r#""\x""#, r#""\u12""#, r#""\u+123""#, "\"a\tb\"", "\"a", "\"\\"];
    check(&Type::String, &good, &bad);
}

#[test]
fn records_match_keys_by_name_and_the_last_wins() {
    let inner = Type::record([Field::new("c", Type::String), Field::new("d", Type::Int)]);
    let ty = Type::record([Field::new("a", Type::Int), Field::new("b", Type::list(inner))]);
    let good = [
        ("{}", r#"{"a":null,"b":null}"#),
        (r#"{ "b" : [ ] , "z" : {"a": "}"}, "\u0061" : 1 }"#, r#"{"a":1,"b":[]}"#),
        (r#"{"a":1,"a":null,"b":[{"c":"x"},{"d":1}],"b":[{"d":2}]}"#, r#"{"a":null,"b":[{"c":null,"d":2}]}"#),
        (r#"{"a":"x","b":[{"c":"x"},5],"a":2,"b":[null]}"#, r#"{"a":2,"b":[null]}"#),
    ];
    let bad = [r#"{"a":1,}"#, r#"{"a":1{"a":1}"#, r#"{"z":[1,]}"#, "{a:1}", r#"{"a":1,"b":[{"c":"x","d":"y"}]}"#];
    check(&ty, &good, &bad);
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let results = parse_all(&[&nested(200), &nested(201), &"[".repeat(1_000_000)], &Type::String);
    assert!(results[0].is_ok());
    assert!(results[1..].iter().all(|result| result.as_ref().unwrap_err().contains("nest")));
    assert!(ObservedType::default().observe(&JsonText::lines(&nested(201)), 0).is_err());
    let ty = infer(&[&nested(200)]);
    JsonDecoder::new(&ty, DecodeOptions::LENIENT).read(&JsonText::lines(&nested(200)), 0, 0).unwrap();
}

#[test]
fn inference_changes_no_value() {
    let cases: [(&[&str], &str); 14] = [
        (&["null"], "null"),
        (&["1", "null", "9007199254740993"], "int"),
        (&["1", "2.5", "\"NaN\""], "float"),
        (&["\"NaN\""], "string"),
        (&["2.5", "9007199254740993"], "string"),
        (&["18446744073709551617"], "string"),
        (&["1e999"], "string"),
        (&["1", "true"], "string"),
        (&["\"2024-01-31\""], "date"),
        (&["\"2024-01-31\"", "\"2024-01-31T08:00:00.123456000Z\""], "timestamp"),
        (&["\"2024-01-31T08:00:00.123456789Z\""], "string"),
        (&["[]", "[[1], [2.5]]"], "[[float]]"),
        (&[r#"{"b":[]}"#, r#"{"a":"x","a":true}"#], "{b: [null], a: bool}"),
        (&["{}", "[]"], "string"),
    ];
    for (texts, expected) in cases {
        assert_eq!(infer(texts).to_string(), expected, "{texts:?}");
    }
    let maps: Vec<String> = (0..2000).map(|key| format!("{{\"{key}\":1}}")).collect();
    assert_eq!(infer(&maps.iter().map(String::as_str).collect::<Vec<_>>()), Type::String);
}

fn random_object(random: &mut fastrand::Rng) -> Json {
    let string = |random: &mut fastrand::Rng| -> String {
        (0..random.usize(..30)).map(|_| random.choice(['a', 'b', 'é', '"', '\\', '\n', '😀', '}']).unwrap()).collect()
    };
    let mut members = vec![
        ("i", json!(random.i64(..) >> random.u32(..64))),
        ("a key that is longer than a block: 1", json!(string(random))),
        ("a key that is longer than a block: 2", json!(f64::from(random.i32(..)) / 8.0)),
        ("l", (0..random.usize(..3)).map(|_| json!({"s": string(random)})).collect()),
    ];
    if random.bool() {
        random.shuffle(&mut members);
        members.pop();
    }
    members.into_iter().collect()
}

#[test]
fn random_values_read_as_serde_reads_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let objects: Vec<Json> = (0..500).map(|_| random_object(&mut random)).collect();
    let format = |json: &Json| if random.u8(..8) == 0 { format!("{json:#}") } else { json.to_string() };
    let texts: Vec<String> = objects.iter().map(format).collect();
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    for (result, object) in parse_all(&texts, &infer(&texts)).into_iter().zip(objects) {
        let mut read: Json = serde_json::from_str(&result.unwrap()).unwrap();
        read.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_eq!(read, object);
    }
}

#[test]
fn damaged_text_is_refused_exactly_when_serde_refuses_it() {
    let mut random = fastrand::Rng::with_seed(2);
    let damage = |_| {
        let mut text: Vec<char> = random_object(&mut random).to_string().chars().collect();
        let at = random.usize(..text.len());
        text.splice(at..at + random.usize(..2), random.choice("{}[]\",:\\ 0.-x\t".chars().collect::<Vec<_>>()));
        text.into_iter().collect()
    };
    let texts: Vec<String> = (0..4000).map(damage).collect();
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    for ty in [Type::record([]), Type::record([Field::new("i", Type::String)])] {
        for (result, text) in parse_all(&texts, &ty).into_iter().zip(&texts) {
            assert_eq!(result.is_ok(), serde_json::from_str::<Json>(text).is_ok(), "{text}");
        }
    }
}
