//! Files as people save them. Each is read with chunks of every size, down to one byte.

use super::SAMPLE_BYTES;
use super::tests::table_with;
use crate::data::{Field, Type};
use crate::plan::endpoint::FileFormat::Csv;
use crate::plan::endpoint::ReadOptions;
use crate::sources::tests::{folder, gzip, open, open_with, read, request};

fn table(text: impl AsRef<[u8]>) -> String {
    with(text, |_| ())
}

fn with(text: impl AsRef<[u8]>, set: impl Fn(&mut ReadOptions)) -> String {
    let mut options = ReadOptions::default();
    set(&mut options);
    table_with(&[("in", text.as_ref())], &[], &options).join(" / ")
}

const CLEAN: &str = "day,city,amount\n2024-01-31,Köln,1234.5\n2024-02-01,Gießen,7.25\n";

#[test]
fn other_ways_to_save_a_table_read_like_the_clean_one() {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let texts = [
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 1).replacen("5\n", "5\r", 1),
        CLEAN.replace(',', "\t"),
        format!("sep=|\n{}", CLEAN.replace(',', "|").trim_end()),
        format!("Sales, 2024\nMade on Monday\n\n{CLEAN}\n\n"),
        format!("# exported\n{CLEAN}"),
        "\u{feff}Sales,,\r\n,,\r\n day , city,\"amount\"\r\n1/31/2024,Köln,\"1,234.50\"\r\n,,\r\n2/1/2024,Gießen,7.25\r\n".into(),
        "day;city;amount\n31.01.2024;Köln;1.234,50\n;;\n01.02.2024;Gießen;7,25\n".into(),
        "day;city;amount\n31 Jan 2024;Köln;1\u{202f}234,5\n1 Feb 2024;Gießen; 7,25\n".into(),
        "'day','city','amount'\n2024/01/31,'Köln',1234.5\n2024/02/01,'Gießen',7.25\n".into(),
    ];
    let expected = "day: date, city: string, amount: float / 2024-01-31 <Köln> 1234.5 / 2024-02-01 <Gießen> 7.25";
    for text in texts.iter().map(String::as_str).chain([CLEAN]) {
        let mut forms = vec![text.into(), utf16(text, u16::to_le_bytes), gzip(&utf16(text, u16::to_be_bytes))];
        if let (bytes, _, false) = encoding_rs::WINDOWS_1252.encode(text) {
            forms.push(bytes.into());
        }
        forms.iter().for_each(|bytes| assert_eq!(table(bytes), expected, "{}", bytes.escape_ascii()));
    }
}

#[test]
fn what_only_looks_messy_is_kept() {
    let cases = [
        ("a,b\n1,2\n,\n", "a: int, b: int / 1 2 / - -"),
        ("a,b\nx;y,p|q\n", "a: string, b: string / <x;y> <p|q>"),
        ("tags\nred;green\nblue\n", "tags: string / <red;green> / <blue>"),
        ("a,b\nx,\ny,z\n", "a: string, b: string / <x> - / <y> <z>"),
        ("city,2023,2024\nRome,1,2\n", "city: string, `2023`: int, `2024`: int / <Rome> 1 2"),
        ("a;b\n10.100.200.101;1,5\n", "a: string, b: float / <10.100.200.101> 1.5"),
        ("a,b\n555 123 456,\"1,2\"\n1,3\n", "a: string, b: float / <555 123 456> 1.2 / <1> 3.0"),
        ("a\n13/01/2024\n01/13/2024\n", "a: string / <13/01/2024> / <01/13/2024>"),
        ("a\n\nx\n1\n", "a: string / - / <x> / <1>"),
        ("Monthly sales\n\na\n1\n", "a: int / 1"),
        ("1,x\n2,y\n", "c1: int, c2: string / 1 <x> / 2 <y>"),
        ("a,b\n1,\"3,10\"\n2,\"3,1\"\n", "a: int, b: string / 1 <3,10> / 2 <3,1>"),
        ("a,b\n1,\"3,0\"\n2,\"3,25\"\n", "a: int, b: float / 1 3.0 / 2 3.25"),
        ("\"1,5\",x\n2,y\n", "c1: float, c2: string / 1.5 <x> / 2.0 <y>"),
        ("a,b\r\n1,2\r\n\x1a", "a: int, b: int / 1 2"),
        ("a\n1\n2\n\x1a", "a: int / 1 / 2"),
        ("a,b\n\x1a,1\nx,2\x1a", "a: string, b: int / <\x1a> 1 / <x> 2"),
        ("a\n1,5\n2,25\n", "a: float / 1.5 / 2.25"),
    ];
    cases.iter().for_each(|(text, expected)| assert_eq!(table(text), *expected, "{text}"));
}

#[test]
fn titles_are_left_out() {
    let titles = ["Sales, January\n\n", "Exported,2024-01-31\n\n", "Sales, May, 2024\n\n", "By:,Ann\n\n", "Sales\n"];
    for title in titles {
        assert_eq!(table(format!("{title}name,qty\nx,1\ny,2\n")), "name: string, qty: int / <x> 1 / <y> 2", "{title}");
        assert_eq!(table(format!("{title}a,b\nx,p\ny,q\n")), "a: string, b: string / <x> <p> / <y> <q>", "{title}");
    }
    assert_eq!(table("Sales;2024;\r\na;b;c\r\nx;1;2\r\ny;2;3\r\n"), "a: string, b: int, c: int / <x> 1 2 / <y> 2 3");
    assert!(
        table("Customers;;\r\na;b;c\r\nBob;Lyon;x\r\nCy;Rome;y\r\n").starts_with("a: string, b: string, c: string /")
    );
}

#[test]
fn a_header_is_not_taken_for_a_title() {
    let cases = [
        ("name,,\nAnn,none,none\nBob,3,4\nCy,5,6\n", "name: string, c2: string, c3: string / <Ann>"),
        ("name,,\nAnn,Oslo,x\nBob,Oslo,y\nCy,Rome,z\n", "name: string, c2: string, c3: string / <Ann>"),
        ("name,qty\n\nAnn,many\nBob,3\nCy,5\n", "name: string, qty: string / <Ann>"),
        ("name,qty\nAnn,Oslo,x\nBob,3,4\nCy,5,6\n", "in:2: the row has 3 cells"),
        ("name,qty\nAnn,Oslo,x,y\nBob,3,4,5\n", "in:2: the row has 4 cells"),
        ("name,qty\n\nAnn,Oslo,x\n\nBob,3,4\n", "in:3: the row has 3 cells"),
        ("id,note\nA,hello, world\nB,3,4\n", "in:2: the row has 3 cells"),
    ];
    cases.iter().for_each(|(text, expected)| assert!(table(text).contains(expected), "{text}{}", table(text)));
}

#[test]
fn an_ambiguous_field_is_unreadable_until_something_resolves_it() {
    assert_eq!(table("a,b,c\n01/02/2024,\"1,234\",1\n"), "a?, b?, c: int / - - 1");
    assert_eq!(table("a;b\n1.234;x\n"), "a?, b: string / - <x>");
    assert_eq!(table("a;b\n48.123;1,2\n47.500;3,4\n"), "a?, b: float / - 1.2 / - 3.4");
    assert_eq!(table("a;b\n1.234;1.000,5\n"), "a: int, b: float / 1234 1000.5");
    assert_eq!(table("a;b\n1.234;0,5\n950;1\n"), "a: int, b: float / 1234 0.5 / 950 1.0");
    assert_eq!(table("a,b\r\n1.234,\"1,5\"\r\n"), "a?, b: float / - 1.5");
    assert_eq!(table("a,b\n01/02/2024,31/01/2024\n"), "a: date, b: date / 2024-02-01 2024-01-31");
    let files = [("1", &b"a\n01/02/2024\n"[..]), ("2", b"a\n01/31/2024\n")];
    assert_eq!(table_with(&files, &[], &ReadOptions::default()), ["a: date", "2024-01-02", "2024-01-31"]);
}

#[test]
fn each_file_has_its_own_notation() {
    let files = [("1", &b"a,b\n1.5,1/31/2024\n"[..]), ("2", b"b;a\n31.1.2024;1.000,5\n")];
    assert_eq!(table_with(&files, &[], &ReadOptions::default())[1..], ["1.5 2024-01-31", "1000.5 2024-01-31"]);
    let folder = folder(&files);
    let detected = open(Csv, folder.path(), &[""], &[]).unwrap().findings().detected.join(", ");
    let expected =
        "dates have the month first (1), delimiter: \";\" (2), dates have the day first (2), decimal_comma: true (2)";
    assert_eq!(detected.replace(&format!("{}/", folder.path().display()), ""), expected);
}

#[test]
fn options_overrule_detection() {
    assert_eq!(with("a:b\n1:2\n", |options| options.delimiter = Some(b':')), "a: int, b: int / 1 2");
    assert_eq!(with("a,b\n\"x,y\"\n", |options| options.quote = Some(None)), "a: string, b: string / <\"x> <y\">");
    assert_eq!(with("a,b\n", |options| options.header = Some(false)), "c1: string, c2: string / <a> <b>");
    assert_eq!(with("1,2\n3,4\n", |options| options.header = Some(true)), "`1`: int, `2`: int / 3 4");
    assert_eq!(with("x,\"\r\na,b\n1,2\n", |options| options.skip = Some(1)), "a: int, b: int / 1 2");
    let nulls = |options: &mut ReadOptions| options.nulls = Some(["-99".into(), "?".into()].into());
    assert_eq!(with("a,b\n-99,?\n1,NA\n2,padding\n", nulls), "a: int, b: string / - - / 1 <NA> / 2 <padding>");
    assert_eq!(
        with("a;b\n1,234;1.234\n", |options| options.decimal_comma = Some(true)),
        "a: float, b: int / 1.234 1234"
    );
    assert_eq!(
        with("a;b\n1,234;1.234\n", |options| options.decimal_comma = Some(false)),
        "a: int, b: float / 1234 1.234"
    );
    let format = |options: &mut ReadOptions| options.date_format = Some("%Y%m%d".into());
    assert_eq!(
        with("a,b\n20240131,20240131\n20240201,7\n", format),
        "a: date, b: int / 2024-01-31 20240131 / 2024-02-01 7"
    );
    assert_eq!(
        with(b"a\n\xcf\xf0\xe8\n", |options| options.encoding = Some(encoding_rs::WINDOWS_1251)),
        "a: string / <При>"
    );
}

#[test]
fn a_late_mismatch_is_an_error_unless_all_is_sampled() {
    let cases: [(&str, &[u8], &str); 5] = [
        ("1", b"0.5", "a: float"),
        ("1", b"1,5", "a: float"),
        ("01/01/2024", b"01/02/2024;x\n13/02/2024", "a: date"),
        ("NA", b"text", "a: string"),
        ("x", b"K\xf6ln", "a: string"),
    ];
    for (early, late, expected) in cases {
        let rows = format!("{early};{}\n", "x".repeat(1000)).repeat(3 * SAMPLE_BYTES / 1000);
        let folder = folder(&[("in", &[b"a;pad\n", rows.as_bytes(), late, b";z\n"].concat())]);
        for samples_all in [false, true] {
            let options = ReadOptions { samples_all, ..ReadOptions::default() };
            let input = open_with(Csv, folder.path(), &["in"], &[], &options).unwrap();
            assert_eq!(read(&*input, request(&*input, 100_000)).error.is_none(), samples_all, "{early}");
            assert!(!samples_all || input.fields()[0].field.to_string() == expected, "{early}");
        }
    }
}

#[test]
fn rejected_rows_do_not_depend_on_the_fields_that_are_read() {
    let text = b"a,b\r\n1,\xc3\xa9\r\n\r\n2\rx,\"two\nlines\"\n3,\xff\n4,\"q\"r\n5,ok\n6,\"open\n7,z\n";
    let (schema, options) = ([Field::new("a", Type::Int)], ReadOptions { has_rejects: true, ..ReadOptions::default() });
    let rejects = ["4: 2", "5: x,\"two\nlines\"", "7: 3,\u{fffd}", "8: 4,\"q\"r", "10: 6,\"open"];
    assert_eq!(
        table_with(&[("in", text)], &schema, &options)[1..],
        [&["1 <é>", "5 <ok>", "7 <z>"][..], &rejects].concat()
    );
    let folder = folder(&[("in", text)]);
    let input = open_with(Csv, folder.path(), &["in"], &schema, &options).unwrap();
    let mut request = request(&*input, 100);
    request.columns.clear();
    assert_eq!(read(&*input, request).rejects, rejects);
}

#[test]
fn a_row_of_too_many_cells_is_refused_without_listing_them() {
    let folder = folder(&[("in", format!("a,b\n1,2\n{}\n", "1,".repeat(100_200)).as_bytes())]);
    let input = open(Csv, folder.path(), &["in"], &[]).unwrap();
    let error = read(&*input, request(&*input, 100_000)).error.unwrap();
    assert!(error.starts_with("in:3: the row has more than 100000 cells"), "{error}");
}
