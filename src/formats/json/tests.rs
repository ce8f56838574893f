use crate::data::{Field, Type, Value};
use crate::formats::ReadRequest;
use crate::formats::text::sample_bytes;
use crate::plan::endpoint::{FileFormat, ReadOptions};
use crate::sources::Source;
use crate::sources::tests::{Outcome, describe, folder, open, open_with, read, read_every_way, request};

fn with_input<T>(files: &[(&str, &[u8])], schema: &[Field], check: impl FnOnce(&dyn Source) -> T) -> Result<T, String> {
    let folder = folder(files);
    Ok(check(&*open(FileFormat::Jsonl, folder.path(), &["*"], schema).map_err(describe)?))
}

/// The fields and rows, which must be the same however the file is cut.
fn read_text(text: &str, schema: &[Field]) -> Result<(String, Vec<Vec<Value>>), String> {
    with_input(&[("in", text.as_bytes())], schema, |input| {
        let whole = read(input, request(input, 1 << 20));
        assert_eq!(whole.error, None);
        for chunk_bytes in [1, 2, 3, 7, 16, 50] {
            assert_eq!(read(input, ReadRequest { morsel_rows: 2, ..request(input, chunk_bytes) }), whole);
            let batches = read(input, ReadRequest { batch_rows: Some(2), ..request(input, chunk_bytes) });
            assert_eq!((batches.rows(), batches.batches.len()), (whole.rows(), whole.rows().len().div_ceil(2).max(1)));
        }
        (Type::record(input.fields().iter().map(|source| source.field.clone())).to_string(), whole.rows())
    })
}

/// Reads `tail` after enough good rows to fill the sample. They are spaced out so that they are few.
fn read_late(is_array: bool, tail: &[u8], schema: &[Field], columns: &[usize]) -> Outcome {
    let row = r#"{"n":1,"x":0.5,"r":{"a":1}}"#.to_owned() + &" ".repeat(sample_bytes(1) / 4);
    let head = if is_array { format!("[{}", format!("{row},\n").repeat(4)) } else { format!("{row}\n").repeat(4) };
    let outcome = with_input(&[("in", &[head.as_bytes(), tail].concat())], schema, |input| {
        let read = |chunk_bytes| {
            read(
                input,
                ReadRequest {
                    columns: columns.to_vec(),
                    uses_new_fields: columns.len() == input.fields().len(),
                    ..request(input, chunk_bytes)
                },
            )
        };
        let whole = read(1 << 22);
        for cut in [0, 3, tail.len().saturating_sub(1)] {
            assert_eq!(read(head.len() + cut), whole);
        }
        whole
    });
    outcome.unwrap()
}

fn text(text: &str) -> Value {
    Value::String(text.into())
}

#[test]
fn lines_as_people_save_them() {
    let file = "\u{feff}{\"a\":1,\"s\":\"é long enough for a buffer\"}\r\n\r\n  \n {\"s\":\"\\n\", \"a\":2.5} \r{}";
    let rows = vec![
        vec![Value::Float(1.0), text("é long enough for a buffer")],
        vec![Value::Float(2.5), text("\n")],
        vec![Value::Null, Value::Null],
    ];
    assert_eq!(read_text(file, &[]), Ok(("{a: float, s: string}".into(), rows)));
}

#[test]
fn one_array_over_any_lines() {
    let file =
        "\u{feff} \n[\n {\"a\":\n \"],\\\"{\\\\\"},{\"a\": [1,\n2]}\n,\n{\"\\u0061\": 18446744073709551617}\n]\n";
    let rows = vec![vec![text("],\"{\\")], vec![text("[1,\n2]")], vec![text("18446744073709551617")]];
    assert_eq!(read_text(file, &[]), Ok(("{a: string}".into(), rows)));
    for empty in ["", "\n", "[]", " [\n]\n"] {
        assert_eq!(read_text(empty, &[]), Ok(("{}".into(), vec![])));
    }
}

#[test]
fn a_schema_sets_some_types_and_adds_fields() {
    let schema = [
        Field::new("more", Type::Int),
        Field::new("p", Type::wide_decimal(2)),
        Field::new("r", Type::record([Field::new("a", Type::String)])),
    ];
    let (fields, rows) = read_text(r#"{"p":0.1,"r":{"a":1,"b":2},"d":"1970-01-02"}"#, &schema).unwrap();
    assert_eq!(fields, "{p: decimal(38, 2), r: {a: string}, d: date, more: int}");
    assert_eq!(rows, [[Value::Decimal(10), Value::Record([text("1")].into()), Value::Date(1), Value::Null]]);
}

#[test]
fn every_file_is_sampled() {
    let files: [(&str, &[u8]); 2] = [("1", b"{\"a\":1}\n"), ("2", b"[{\"b\":true,\"a\":1.5}]")];
    let rows = with_input(&files, &[], |input| read(input, request(input, 4)).rows()).unwrap();
    assert_eq!(rows, [[Value::Float(1.0), Value::Null], [Value::Float(1.5), Value::Bool(true)]]);
}

#[test]
fn a_first_row_longer_than_the_sample_gives_its_fields() {
    let file = format!("{{\"s\":\"{}\",\"n\":1}}\n", "x".repeat(sample_bytes(1)));
    assert_eq!(with_input(&[("in", file.as_bytes())], &[], |input| input.fields().len()), Ok(2));
}

#[test]
fn a_late_value_that_does_not_fit_gives_the_schema_that_would() {
    let error =
        |tail: &str, schema: &[Field], columns: &[usize]| read_late(false, tail.as_bytes(), schema, columns).error;
    assert_eq!(
        error(r#"{"n":2.5}"#, &[Field::new("x", Type::Float)], &[0]).unwrap(),
        "in:5: field n cannot hold 2.5: expected a whole number within 64 bits (it is read as n: int) \
         | read it with `schema: {x: float, n: float}`"
    );
    assert_eq!(
        error(r#"{"r":{"b":[true]}}"#, &[], &[2]).unwrap(),
        "in:5: field r.b is not in the rows that were sampled, but here it has the value [true] \
         | read it with `schema: {r: {a: int, b: [bool]}}`, or leave new keys out with `unknown: \"ignore\"`"
    );
    assert!(error(r#"{"x":9007199254740993}"#, &[], &[1]).unwrap().ends_with("`schema: {x: string}`"));
    assert_eq!(error(r#"{"x":9007199254740993}"#, &[Field::new("x", Type::Float)], &[1]), None);
    assert!(
        error(r#"{"new key":1}"#, &[], &[0, 1, 2])
            .unwrap()
            .ends_with(r#"`schema: {`new key`: int}`, or leave new keys out with `unknown: "ignore"`"#)
    );
    assert_eq!(error(r#"{"new key":1,"n":"x","r":{"b":1}}"#, &[], &[1]), None);
}

#[test]
fn a_malformed_row_is_an_error_whichever_columns_are_read() {
    let lines: [(&[u8], &str); 7] = [
        (b"{\"n\":1,\n\"x\":2}", "unfinished"),
        (b"{\"n\":\"no int\",\"x\":01}", "leading zero"),
        (b"{\"n\":1}{\"n\":2}", "text follows"),
        (b"true\n", "expected a JSON object"),
        (b"{\"r\":{\"a\":tru}}", "at column 11: {\"r\":{\"a\":tru}}"),
        (b"{\"x\":\"\xff\"}", "UTF-8"),
        (b"\xff", "UTF-8"),
    ];
    let arrays: [(&[u8], &str); 6] = [
        (b"", "expected a JSON object"),
        (b"]", "expected a JSON object"),
        (b"{}", "never closed"),
        (b"{} {}]", "expected `,` or `]`"),
        (b"{}] x", "text follows"),
        (b"{}],{}]", "text follows"),
    ];
    for (is_array, cases) in [(false, &lines[..]), (true, &arrays[..])] {
        for (tail, expected) in cases {
            for columns in [&[][..], &[0, 1, 2]] {
                let error = read_late(is_array, tail, &[], columns).error.unwrap_or_default();
                assert!(error.starts_with("in:5: ") && error.contains(expected), "{expected}: {error}");
            }
        }
    }
}

#[test]
fn a_malformed_sample_is_refused_at_once() {
    assert!(read_text("{}\n\na,b\n", &[]).unwrap_err().starts_with("in:3: expected a JSON object"));
    assert!(read_text(&format!("{{\"a\":{}", "[".repeat(100_000)), &[]).unwrap_err().contains("nest"));
}

#[test]
fn rejected_rows_leave_no_trace() {
    let lines: &[u8] = b"[note] x\r\n{\"n\":1,\"s\":\"\xc3\xa9\"}\r\n\n{\"ghost\":1\n{\"n\":\"x\"}\r{\"s\":\"\xff\"}\n{\"n\":2} 3\n{\"n\":4}";
    let array: &[u8] = b"[{\"n\":1,\"s\":\"\"},\n 7,\n {\"ghost\":nope},\n {\"n\":4},\n {\"n\":\"x\"}\n]\n";
    let cases: [(_, &[&str]); 2] = [
        (lines, &["1: [note] x", "4: {\"ghost\":1", "5: {\"n\":\"x\"}", "6: {\"s\":\"\u{fffd}\"}", "7: {\"n\":2} 3"]),
        (array, &["2: 7", "3: {\"ghost\":nope}", "5: {\"n\":\"x\"}"]),
    ];
    let options = ReadOptions { has_rejects: true, ..ReadOptions::default() };
    for (text, rejects) in cases {
        let folder = folder(&[("in", text)]);
        let input =
            open_with(FileFormat::Jsonl, folder.path(), &["in"], &[Field::new("n", Type::Int)], &options).unwrap();
        assert_eq!(input.fields().len(), 2);
        for columns in [vec![], vec![1], vec![0, 1]] {
            let outcome = read_every_way(&*input, |request| request.columns = columns.clone());
            assert_eq!((outcome.rows().len(), &outcome.error), (2, &None));
            assert_eq!(outcome.rejects, rejects);
        }
    }
}

#[test]
fn a_damaged_array_gives_the_same_rows_however_it_is_cut() {
    let parts =
        [r#",{"n":1}"#, r#",{"n":2,"m":[3,4]}"#, r#" {"n":5,"m":6}"#, ",", "]", "[", "}", " ", "\n", ",7", "\""];
    let options = ReadOptions { has_rejects: true, ..ReadOptions::default() };
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..400 {
        let mut text = String::from(["[{}", "[]"][usize::from(random.u8(..8) == 0)]);
        for _ in 0..random.usize(1..9) {
            let choices = if random.bool() { 2 } else { parts.len() };
            text += parts[random.usize(..choices)];
        }
        text += ["]", ""][usize::from(random.u8(..4) == 0)];
        let folder = folder(&[("in", text.as_bytes())]);
        let input = open_with(FileFormat::Jsonl, folder.path(), &["in"], &[], &options).unwrap();
        let outcome = |chunk_bytes, batch_rows| {
            let outcome = read(&*input, ReadRequest { batch_rows, ..request(&*input, chunk_bytes) });
            (outcome.rows(), outcome.rejects, outcome.error)
        };
        for (chunk_bytes, batch_rows) in [(1, None), (5, None), (13, None), (1, Some(1)), (99, Some(2))] {
            assert_eq!(outcome(chunk_bytes, batch_rows), outcome(1 << 20, None), "{text}");
        }
    }
}

#[test]
fn all_of_a_file_can_be_sampled() {
    let early = format!("{{\"n\":1,\"r\":{{}}}}{}\n", " ".repeat(sample_bytes(1) / 2)).repeat(3);
    let folder = folder(&[("in", &[early.as_bytes(), b"{\"n\":0.5,\"r\":{\"a\":[1]},\"s\":\"K\xf6ln\"}"].concat())]);
    let options = ReadOptions { samples_all: true, ..ReadOptions::default() };
    let input = open_with(FileFormat::Jsonl, folder.path(), &["in"], &[], &options).unwrap();
    let fields = Type::record(input.fields().iter().map(|source| source.field.clone()));
    assert_eq!(fields.to_string(), "{n: float, r: {a: [int]}, s: string}");
    assert_eq!(read(&*input, request(&*input, 1 << 20)).rows()[3][2], text("Köln"));
}

#[test]
fn too_many_keys_are_refused_as_fields_and_kept_as_text_in_one() {
    let object = format!("{{{}}}", (0..100_010).map(|key| format!("\"{key}\":0")).collect::<Vec<_>>().join(","));
    let types = |text: &str| with_input(&[("in", text.as_bytes())], &[], |input| input.fields()[0].field.to_string());
    assert_eq!(types(&object).unwrap_err(), "in: there are more fields than the limit of 100000");
    assert_eq!(types(&format!("{{\"m\":{object}}}")).unwrap(), "m: string");
}
