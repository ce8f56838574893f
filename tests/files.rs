//! Sources and sinks.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::support::Folder;

const JSONL: &[&str] = &["--format", "jsonl"];

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_type_survives_every_format() {
    let rows = r#"rows([
        {b: true, i: -7, f: 2.0, m: decimal('1.5', 5, 2), s: 'a,"é"\n', d: date('2024-02-29'),
         t: timestamp('2024-02-29T08:00:00.5Z'), w: 90s, l: [1, null], r: {x: ''}},
        {b: null, i: null, f: null, m: null, s: null, d: null, t: null, w: null, l: null, r: null},
    ])"#;
    let expected = concat!(
        r#"{"b":true,"i":-7,"f":2.0,"m":1.50,"s":"a,\"é\"\n","d":"2024-02-29","#,
        r#""t":"2024-02-29T08:00:00.500Z","w":"90s","l":[1,null],"r":{"x":""}} / "#,
        r#"{"b":null,"i":null,"f":null,"m":null,"s":null,"d":null,"t":null,"w":null,"l":null,"r":null}"#,
    );
    let schemas = [
        ("csv", "{m: decimal(5, 2), w: duration, l: [int], r: {x: string}}"),
        ("jsonl", "{m: decimal(5, 2), w: duration}"),
        ("parquet", "{}"),
        ("arrow", "{}"),
    ];
    for (format, schema) in schemas {
        let folder = Folder::new();
        folder.run(&format!("from {rows} | into {format}('new/out')")).exits(0, &[]);
        folder.run_with(&format!("from {format}('new/out', schema: {schema})"), JSONL).has_rows(expected);

        folder.run(&format!("from range(0) | into {format}('empty')")).exits(0, &[]);
        folder.run(&format!("from {format}('empty') | aggregate count()")).has_rows("count / 0");
    }
}

#[test]
fn csv_types_lose_nothing() {
    let folder = Folder::with(&[
        ("types.csv", "b,i,f,d,t\r\ntrue,1,1,2024-01-02,2024-01-02\r\nNA,,2.5,NULL,2024-01-02T03:04:05Z"),
        ("text.csv", "zip,big,word,word,none\n007,99999999999999999999,NA,\"\",\n12,1,x,,\n"),
    ]);
    folder.run_with("from csv('types.csv')", JSONL).has_rows(concat!(
        r#"{"b":true,"i":1,"f":1.0,"d":"2024-01-02","t":"2024-01-02T00:00:00Z"} / "#,
        r#"{"b":null,"i":null,"f":2.5,"d":null,"t":"2024-01-02T03:04:05Z"}"#,
    ));
    folder.run_with("from csv('text.csv')", JSONL).has_rows(concat!(
        r#"{"zip":"007","big":"99999999999999999999","word":"NA","word_2":"","none":null} / "#,
        r#"{"zip":"12","big":"1","word":"x","word_2":null,"none":null}"#,
    ));
    folder.prints(&[
        ("from csv('text.csv', schema: {zip: int}) | aggregate sum(zip)", "sum_zip / 19"),
        ("from csv('types.csv', schema: {f: string}) | map f = f + '!'", "f / 1! / 2.5!"),
    ]);
}

#[test]
fn json_in_lines_or_in_an_array() {
    Folder::with(&[
        ("a.jsonl", "{\"id\":1,\"user\":{\"tags\":[\"x\",\"y\"]}}\n\n{\"extra\":true,\"id\":2.5}\n"),
        ("b.json", "[\n {\"v\": 1},\n {\"v\": \"two\"}\n]"),
    ])
    .prints(&[
        ("from jsonl('a.jsonl') | map id, tag = user.tags[-1], extra", "id,tag,extra / 1.0,y, / 2.5,,true"),
        ("from jsonl('a.jsonl', schema: {later: int}) | project id, later", "id,later / 1.0, / 2.5,"),
        ("from jsonl('b.json') | map v = v + '!'", "v / 1! / two!"),
    ]);
}

#[test]
fn lines_are_kept_as_they_are() {
    let folder = Folder::with(&[("in.txt", " a,\"b\r\n\nlast")]);
    folder.run("from lines('in.txt') | map n = length(line)").has_rows("n / 5 / 0 / 4");
    folder.run("from lines('in.txt') | into lines('out.txt')").exits(0, &[]);
    assert_eq!(folder.read("out.txt"), " a,\"b\n\nlast\n");
}

#[test]
fn many_files_are_read_in_name_order_with_fields_matched_by_name() {
    Folder::with(&[
        ("in/b.csv", "y,x\nq,2\nr,3\n"),
        ("in/a.csv", "x\n1\n"),
        ("in/.hidden.csv", "x\n8\n"),
        ("in/deep/c.csv", "x\n4\n"),
    ])
    .prints(&[
        ("from csv('in/*.csv')", "x,y / 1, / 2,q / 3,r"),
        ("from csv('in')", "x,y / 1, / 2,q / 3,r"),
        ("from csv(['in/b.csv', 'in/?.csv'])", "x,y / 1, / 2,q / 3,r"),
        ("from csv('in/**/*.csv') | project x", "x / 1 / 2 / 3 / 4"),
        ("from csv('in/**/*.csv', batch: 2) | aggregate sum(x)", "sum_x / 3 / 7"),
    ]);
}

#[test]
fn compression_is_known_by_content_on_the_way_in() {
    let folder = Folder::new();
    folder.write("1", [gzip("n\n1\n"), gzip("2\n")].concat());
    folder.write("2", zstd::encode_all(&b"n\n3\n"[..], 0).unwrap());
    folder.prints(&[("from csv('*')", "n / 1 / 2 / 3")]);

    let whole = gzip("n\n1\n2\n3\n");
    folder.write("cut.gz", &whole[..whole.len() - 6]);
    folder.run("from csv('cut.gz')").exits(1, &["cut.gz"]);
}

#[test]
fn compression_is_chosen_by_name_on_the_way_out() {
    let folder = Folder::new();
    folder.run("let s = from range(2); from s | into csv('a.csv.gz'); from s | into jsonl('b.zst')").exits(0, &[]);
    let mut text = String::new();
    MultiGzDecoder::new(&folder.bytes("a.csv.gz")[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text, "n\n0\n1\n");
    assert_eq!(zstd::decode_all(&folder.bytes("b.zst")[..]).unwrap(), b"{\"n\":0}\n{\"n\":1}\n");
}

#[test]
fn standard_input_in_every_format() {
    let folder = Folder::new();
    for format in ["csv", "jsonl", "arrow"] {
        let printed = folder.run_with("from range(5)", &["--format", format]).stdout;
        folder.pipe(&printed, &format!("from {format}('-', batch: 3) | aggregate sum(n)")).has_rows("sum_n / 3 / 7");
    }
    folder.pipe(&gzip("a\nb\n"), "from lines('-')").has_rows("line / a / b");
    folder.pipe(b"", "from lines('-') | aggregate count()").has_rows("count / 0");
}

#[test]
fn a_directory_gets_a_file_for_each_batch_with_rows() {
    let folder = Folder::with(&[("out/notes.txt", "mine")]);
    folder.run("from range(4, batch: 1) | into csv('out/')").exits(0, &[]);
    folder.run("from batches([[{a: 5}], [], [{a: 6}]]) | into csv('out/')").exits(0, &[]);
    assert_eq!(folder.names("out"), ["00000000000000000001.csv", "00000000000000000003.csv", "notes.txt"]);
    assert_eq!(folder.read("out/00000000000000000003.csv"), "a\n6\n");
}

#[test]
fn text_is_kept_from_a_spreadsheets_formulas() {
    let folder = Folder::new();
    folder.run("from rows([{s: '=1+1', n: -1}]) | into csv('out.csv', spreadsheet: true)").exits(0, &[]);
    assert_eq!(folder.read("out.csv"), "s,n\n'=1+1,-1\n");
}

#[test]
fn a_parquet_source_can_be_filtered_by_its_file_name() {
    let folder = Folder::new();
    folder.run("from range(2) | into parquet('a.parquet'); from range(3) | into parquet('b.parquet')").exits(0, &[]);
    let program = "from parquet('*.parquet', filename: 'f') | filter f == 'b.parquet' and n > 0 | aggregate count()";
    assert_eq!(folder.run_with(program, &["--format", "csv"]).text(), "count\n2\n");
}
