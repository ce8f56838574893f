//! CSV and JSON files. Whether one is accepted, and its rows, must not depend on where its chunks are cut.

use fastrand::Rng;

use super::fuzz;
use super::mutate::mutate;
use crate::data::Value;
use crate::generated_tests::rows_in_chunks_of;
use crate::runtime::{Program, parse};

const CSV: &[&[u8]] = &[
    include_bytes!("../../examples/data/orders.csv"),
    b"a,b,c\n1,2.5,true\n-7,1e3,false\n,NA,\n",
    b"\xef\xbb\xbf\"a\",\"b\"\r\n1,\"two\r\nlines, \"\"quoted\"\"\"\r\n2,\"\"\r\n3,12\" record",
    b"Title;;\r\n;;\r\na; b ;c\r\n31.01.2024;K\xf6ln;1.234,50\r\n\r\n01.02.2024;x;7,25\r\n",
    b"sep=|\ra|b\r1|x,y\r2|z",
    b"a\tb\n2024-01-31\t2024-01-31T08:00:00.123+01:00\n1999-12-31\t2024-02-29 23:59:59\n",
    b"\xff\xfea\0\t\0b\0\r\0\n\x001\0\t\0\xe9\0\r\0\n\0",
    b"a\n1\n\n007\n",
    b"a,b\n1.50,\"[1,2]\"\n-0.05,[]\n",
];

const JSON: &[&[u8]] = &[
    br#"{"a": 1, "b": "x"}
{"b": null, "a": 2.5e3, "c": true}

{"a": -0.05, "b": [1, 2]}"#,
    br#"{"a":{"b":[{"c":"2024-01-31"},{}],"d":[[],[null]]},"b":"2024-01-31T08:00:00Z"}
{"a":{"b":[]},"a":null}
"#,
    br#"[
  {"a": "\ud83d\ude00 \"q\" \\", "b": {"a": "}"}},
  {"b": null, "\u0061": "x\n"}
]"#,
    b"\xef\xbb\xbf{\"a\": 9007199254740993, \"b\": 18446744073709551617}\r\n{\"a\": \"NaN\", \"b\": [3]}\r\n",
];

#[rustfmt::skip]
const WORDS: &[&[u8]] = &[
    b",", b";", b"\t", b"|", b"\"", b"\"\"", b"'", b"\n", b"\r", b"\r\n", b" ", b"\0", b"\\", b"\\u", b"\\ud800", b"\xff", b"\xc3",
    b"\xef\xbb\xbf", b"\xff\xfe", b"\x1f\x8b", b"{", b"}", b"[", b"]", b":", b"{}", b"[]", b"null", b"true", b"NA", b"NaN", b"-", b".",
    b"0", b"00", b"13", b"32", b"1e999", b"1,234", b"9223372036854775808", b"999999999999999999999999999999999999999",
    b"01/02/2024", b"9999-12-31T23:59:60Z", b"\xe6\x9d\xb1",
];

/// Each reads other fields, or reads them as other types.
const OPTIONS_AND_STEPS: &[(&str, &str)] = &[
    ("", ""),
    ("", "| aggregate count()"),
    ("", "| project b"),
    (", batch: 2", ""),
    (", rejects: discard()", ""),
    (", schema: {a: string}", ""),
    (", schema: {a: decimal(9, 2), b: [int]}", ""),
];

/// `None` if the file is refused.
fn read(format: &str, bytes: &[u8], (options, steps): (&str, &str), random: &mut Rng) -> Option<Vec<Vec<Value>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let text = format!("from {format}({:?}{options}) {steps}", file.path());
    let rows = |chunk_bytes| rows_in_chunks_of(&Program::compile(&parse(&text, &[]).unwrap())?, chunk_bytes);
    let chunk_bytes = random.choice([1, 2, 3, 7, 64]).unwrap();
    let (whole, cut) = (rows(1 << 16), rows(chunk_bytes));
    assert_eq!(whole.as_ref().ok(), cut.as_ref().ok(), "{text} in chunks of {chunk_bytes}: {whole:?}, {cut:?}");
    whole.ok()
}

#[test]
fn damaged_csv_is_read_or_refused() {
    let check = |bytes: &[u8], random: &mut Rng| {
        read("csv", bytes, *random.choice(OPTIONS_AND_STEPS).unwrap(), random).is_some()
    };
    fuzz(1000, |random| mutate(CSV, WORDS, random), check);
}

#[test]
fn damaged_json_is_read_or_refused() {
    let check = |bytes: &[u8], random: &mut Rng| {
        let variant = *random.choice(OPTIONS_AND_STEPS).unwrap();
        let rows = read("jsonl", bytes, variant, random);
        // What another parser takes for an object on each line must be read, with a row for each.
        let lines = bytes.split(|byte| b"\n\r".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
        let objects: Result<Vec<serde_json::Map<_, _>>, _> = lines.map(serde_json::from_slice).collect();
        if let (Ok(objects), ("", "")) = (objects, variant) {
            assert_eq!(rows.as_ref().map(Vec::len), Some(objects.len()));
        }
        rows.is_some()
    };
    fuzz(1000, |random| mutate(JSON, WORDS, random), check);
}
