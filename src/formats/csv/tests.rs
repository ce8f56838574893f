use super::SAMPLE_BYTES;
use crate::data::{Field, Type, Value};
use crate::plan::endpoint::FileFormat::Csv;
use crate::plan::endpoint::ReadOptions;
use crate::sources::tests::{Outcome, describe, folder, gzip, open, open_with, read, read_every_way, request};

/// The fields, and then each row, and then any error.
fn table_of(files: &[(&str, &[u8])], schema: &[Field]) -> Vec<String> {
    table_with(files, schema, &ReadOptions::default())
}

/// Rejected rows come before the error.
pub fn table_with(files: &[(&str, &[u8])], schema: &[Field], options: &ReadOptions) -> Vec<String> {
    let folder = folder(files);
    let input = match open_with(Csv, folder.path(), &[""], schema, options) {
        Ok(input) => input,
        Err(error) => return vec![describe(error)],
    };
    let outcome = read_every_way(&*input, |_| ());
    let batched = read_every_way(&*input, |request| request.batch_rows = Some(2));
    assert_eq!((batched.rows(), &batched.rejects, &batched.error), (outcome.rows(), &outcome.rejects, &outcome.error));
    let fields: Vec<String> = input
        .fields()
        .iter()
        .map(|source| {
            source.unreadable.as_ref().map_or_else(|| source.field.to_string(), |_| format!("{}?", source.field.name))
        })
        .collect();
    let rows = outcome.rows().into_iter().map(|row| row.iter().map(show).collect::<Vec<_>>().join(" "));
    [fields.join(", ")].into_iter().chain(rows).chain(outcome.rejects).chain(outcome.error).collect()
}

fn show(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Int(int) => int.to_string(),
        Value::Float(float) => format!("{float:?}"),
        Value::String(text) => format!("<{text}>"),
        Value::Date(days) => jiff::Timestamp::from_second(i64::from(*days) * 86_400).unwrap().to_string()[..10].into(),
        Value::Timestamp(micros) => jiff::Timestamp::from_microsecond(*micros).unwrap().to_string(),
        other => format!("{other:?}"),
    }
}

fn table(text: &str) -> Vec<String> {
    table_of(&[("in", text.as_bytes())], &[])
}

#[test]
fn quotes_line_ends_and_blank_lines() {
    let text = "\u{feff}\r\n\"id\", name \r\n1,\"a,\"\"b\"\"\r\nc\"\r\n\r\n \n2,12\" record\n\"3\",\"\"\n4,\n5,é";
    let rows = ["1 <a,\"b\"\r\nc>", "2 <12\" record>", "3 <>", "4 -", "5 <é>"];
    assert_eq!(table(text), [&["id: int, name: string"], &rows[..]].concat());
    assert_eq!(table_of(&[("in", &gzip(text.as_bytes()))], &[]), table(text));
}

#[test]
fn a_blank_line_is_a_null_when_there_is_one_column() {
    assert_eq!(table("a\n1\n\r\n3\n"), ["a: int", "1", "-", "3"]);
}

#[test]
fn headers() {
    assert_eq!(table("a,b"), ["a: null, b: null"]);
    assert_eq!(table("a,a,a_2,,a\n"), ["a: null, a_3: null, a_2: null, c4: null, a_4: null"]);
    assert_eq!(table(""), [""]);
    assert_eq!(table_of(&[("in", b"\n")], &[Field::new("a", Type::Int)]), ["a: int"]);
    assert!(table("\na,\"b\n1,2\n")[0].starts_with("in:2: a quote opens and never closes"));
    assert!(table(&",".repeat(100_000))[0].contains("the limit of 100000"));
}

#[test]
fn files_are_matched_by_name() {
    let files = [("1", &b"a,b\n1,2\n"[..]), ("2", b""), ("3", b"b,c,a\n3,x,4.5\n")];
    assert_eq!(table_of(&files, &[]), ["a: float, b: int, c: string", "1.0 2 -", "4.5 3 <x>"]);
}

#[test]
fn inferred_types_lose_nothing() {
    let cases = [
        ("int", "0|-12|9223372036854775807|NA|N/A|NULL|null|\\N|"),
        ("int", "\"1\"|\"\"|\"NA\""),
        ("float", "1|0.5|-1e3|NaN|-inf|9007199254740992"),
        ("bool", "true|FALSE|NA"),
        ("date", "2024-01-31|NA"),
        ("timestamp", "2024-01-31|2024-01-31T08:00:00.123456000+01:00"),
        ("string", "1|007"),
        ("string", "0.5|01.5"),
        ("string", "1|+4412345"),
        ("string", "1|9223372036854775808"),
        ("string", "9007199254740993|0.5"),
        ("string", "0.5|9007199254740993"),
        ("string", "0.5|1e999"),
        ("string", "0.5|1e-999"),
        ("string", "Nan"),
        ("string", "1|true"),
        ("string", "1|\"\""),
        ("string", "2024-01-31T08:00:00.123456789Z"),
    ];
    for (ty, cells) in cases {
        let table = table(&format!("a\n{}\n", cells.replace('|', "\n")));
        assert_eq!(table[0], format!("a: {ty}"), "{cells}");
        assert_eq!(table.len(), cells.split('|').count() + 1, "{cells}");
        assert!(!table.last().unwrap().starts_with("in:"), "{table:?}");
    }
    assert_eq!(table("a,b,c\nNA,NA,NA\nFR,4,\n"), ["a: string, b: int, c: null", "<NA> - -", "<FR> 4 -"]);
}

#[test]
fn a_schema_says_what_cells_mean() {
    let decimal = Type::Decimal { precision: 5, scale: 2 };
    let types = [("ZIP", Type::String), ("n", Type::Int), ("d", decimal), ("t", Type::Duration), ("b", Type::Bool)];
    let schema = types.map(|(name, ty)| Field::new(name, ty));
    let table = table_of(&[("in", b"zip,n,d,t,b\n12, 007,1.5,2s,1\nNA,\"\",NA,,false\n1,1,1.234,1s,0\n")], &schema);
    assert_eq!(table[0], "zip: string, n: int, d: decimal(5, 2), t: duration, b: bool");
    assert_eq!(table[1..3], ["<12> 7 Decimal(150) Duration(2000000) Bool(true)", "<NA> - - - Bool(false)"]);
    assert!(table[3].starts_with("in:4: field d has the value \"1.234\", which does not fit decimal(5, 2)"));
    let misspelt = table_of(&[("in", b"id,amount\n")], &[Field::new("amuont", Type::Int)]);
    assert_eq!(misspelt, ["in: `schema:` names amuont, which is not in the header; did you mean amount?"]);
}

#[test]
fn lists_and_records_are_json() {
    let schema =
        [Field::new("a", Type::list(Type::Int)), Field::new("b", Type::record([Field::new("x", Type::String)]))];
    let table = table_of(&[("in", b"a,b\n\"[1,2]\",\"{\"\"x\"\":\"\"y\"\"}\"\n[],\n[x],NA\n")], &schema);
    assert_eq!(table[1..3], ["List([Int(1), Int(2)]) Record([String(\"y\")])", "List([]) -"]);
    assert!(table[3].starts_with("in:4: field a has the value \"[x]\", which does not fit [int]"));
}

#[test]
fn a_late_mismatch_gives_the_schema_that_fixes_it() {
    let cases = [
        ("1", "0.5", "float"),
        ("1", "007", "string"),
        ("1", "\"\"", "string"),
        ("0.5", "9007199254740993", "string"),
        ("2024-01-31", "2024-01-31 08:00", "timestamp"),
        ("NA", "5", "int"),
    ];
    let padding = "x".repeat(1000);
    let rows = SAMPLE_BYTES / padding.len() + 1;
    for (early, late, ty) in cases {
        let text = format!("my x,pad\n{}{late},z\n", format!("{early},{padding}\n").repeat(rows));
        let folder = folder(&[("in", text.as_bytes())]);
        let input = open(Csv, folder.path(), &["in"], &[]).unwrap();
        let error = read(&*input, request(&*input, 100_000)).error.unwrap();
        let start = format!("in:{}: field `my x` has the value \"{}\"", rows + 2, late.trim_matches('"'));
        assert!(error.starts_with(&start) && error.ends_with(&format!("`schema: {{`my x`: {ty}}}`")), "{error}");
    }
}

#[test]
fn bad_rows_are_errors_even_when_no_field_is_read() {
    let cases: [(&[u8], &str); 4] = [
        (b"a,b\n\"1\n\",2\n3,4,5\n6,7\n", "in:4: the row has 3 cells, but the header has 2: 3,4,5"),
        (b"a,b\n1,2\n\n3", "in:4: the row has 1 cell, but"),
        (b"a,b\n1,x\n\"2\n\",\"never\n3,z\n", "in:4: a quote opens and never closes: \"never"),
        (b"a,b\n1,\xc3\xa9\n2,\xe9\n3\n", "in:3: the byte 0xE9"),
    ];
    for (text, expected) in cases {
        let folder = folder(&[("in", text)]);
        let outcome =
            read_every_way(&*open(Csv, folder.path(), &["in"], &[]).unwrap(), |request| request.columns.clear());
        assert_eq!(outcome.rows().len(), 1);
        assert!(outcome.error.as_ref().unwrap().starts_with(expected), "{outcome:?}");
        assert!(table_of(&[("in", &gzip(text))], &[])[2].starts_with(expected));
    }
    assert!(table("a,b\n1,\"say \"hi\" now\"\n")[1].starts_with("in:2: field b has text after its closing quote"));
}

#[test]
fn blank_lines_do_not_count_towards_a_batch() {
    let folder = folder(&[("in", b"a,b\n\n1,2\n\n\n3,\"\n\"\n5,6\n7,8\n\n\n")]);
    let input = open(Csv, folder.path(), &["in"], &[]).unwrap();
    let Outcome { batches, .. } = read_every_way(&*input, |request| request.batch_rows = Some(2));
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
}

#[test]
fn random_tables_read_back() {
    let mut random = fastrand::Rng::with_seed(3);
    for rows in [1, 5, 30, 30, 30, 700] {
        let mut text = String::from("a,b,c\n");
        let mut expected = Vec::new();
        for _ in 0..rows {
            let words: String =
                (0..random.usize(..50)).map(|_| random.choice(['x', 'é', '"', ',', '\n', '\r']).unwrap()).collect();
            let (int, float) =
                (random.i64(..) >> random.u32(..64), f64::from(random.i32(..) >> random.u32(..32)) / 100.0);
            let line_end = random.choice(["\n", "\r\n", "\n\n"]).unwrap();
            text += &format!("{int},\"{}\",{float:?}{line_end}", words.replace('"', "\"\""));
            expected.push(format!("{int} <{words}> {float:?}"));
        }
        assert_eq!(table(&text)[1..], expected);
    }
}

#[test]
fn any_bytes_read_the_same_every_way() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let header = random.choice([&b""[..], b"a\n", b"a,b\n"]).unwrap();
        let noise = (0..random.usize(..40)).map(|_| *random.choice(b"\"\",,,\n\n\r11x.; \xc3\xa9").unwrap());
        let text: Vec<u8> = header.iter().copied().chain(noise).collect();
        table_of(&[("in", &text)], &[]);
        table_with(&[("in", &text)], &[], &ReadOptions { has_rejects: true, ..ReadOptions::default() });
    }
}
