//! CSV as people write it, and bad rows of any text format, which must cost no other row.

use std::io::Write;

use crate::support::Folder;

const MIB: usize = 1 << 20;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The text gives these rows as a plain file, compressed, piped and tracked.
#[track_caller]
fn reads_every_way(text: &str, options: &str, rest: &str, rows: &str) {
    let folder = Folder::with(&[("in.csv", text)]);
    folder.write("in.gz", gzip(text));
    let program = |path: &str| format!("from csv('{path}'{options}) | {rest}");
    folder.prints(&[(&program("in.csv"), rows)]);
    folder.run(&program("in.gz")).has_rows(rows);
    folder.pipe(text.as_bytes(), &program("-")).has_rows(rows);
    folder.run(&format!("checkpoint sqlite('c.db'); {}", program("in.csv"))).has_rows(rows);
}

fn numbered_rows(count: usize) -> String {
    (1..=count).map(|id| format!("{id},a rather ordinary item,2\n")).collect()
}

#[test]
fn a_stray_quote_costs_its_own_line() {
    let text = "id,note\n1,\"open\n2,\"two\nlines\"\n3,\"5 inch\n4,\"\"\n5,\"a, b\"\n6,z\n";
    for batch in ["", ", batch: 1", ", batch: 3"] {
        reads_every_way(text, &format!(", rejects: discard(){batch}"), "map id", "id / 2 / 4 / 5 / 6");
    }
    let folder = Folder::with(&[("in.csv", "id,note\r\n1,\"open\r\n2,x\r\n")]);
    folder.run("from csv('in.csv', rejects: csv('bad.csv')) | map id").has_rows("id / 2");
    assert!(folder.read("bad.csv").ends_with("in.csv,2,\"a quote opens and never closes: \"\"open\",\"1,\"\"open\"\n"));
    folder.run("from csv('in.csv')").exits(1, &["never closes"]);
}

#[test]
fn a_growing_file_waits_for_a_mebibyte_of_lines_after_an_open_quote() {
    let start = "id,item,n\n0,tea,1\n0,\"open,1\n";
    let folder = Folder::with(&[("in.csv", &format!("{start}{}", numbered_rows(100)))]);
    let program = "checkpoint sqlite('c.db'); from csv('in.csv', rejects: discard()) | aggregate n = count()";
    folder.run(program).has_rows("n / 1");
    folder.write("in.csv", format!("{start}{}", numbered_rows(40_000)));
    folder.run(program).has_rows("n / 40000");

    let first_is_stray = format!("id,item,n\n0,\"open,1\n{}", numbered_rows(40_000));
    reads_every_way(&first_is_stray, ", rejects: discard()", "aggregate n = sum(n)", "n / 80000");
    let long_cell = format!("id,item\n1,\"{}\"\n2,x\n", "a,b\n".repeat(MIB / 2));
    reads_every_way(&long_cell, ", rejects: discard()", "map id", "id / 1 / 2");
}

#[test]
fn a_row_over_the_limit_is_rejected_and_passed() {
    let (long, lines) = ("x".repeat(65 * MIB), format!("{}\n", "x".repeat(1023)).repeat(65 << 10));
    let cases = [
        ("lines", "line", format!("1\r\n{long}\r\n3\r\n")),
        ("csv", "a", format!("a,b\n1,x\n2,\"{lines}\"\n3,y\n")),
        ("jsonl", "a", format!("{{\"a\":\"{long}\"}}\n{{\"a\":1}}\n{{\"a\":3}}\n")),
        ("jsonl", "a", format!("[{{\"a\":1}},\n{{\"b\":\"],\\\"{long}\"}},{{\"a\":3}}]")),
    ];
    for (format, field, text) in cases {
        let folder = Folder::with(&[("in", &text)]);
        folder.run(&format!("from {format}('in', rejects: csv('bad.csv')) | map a = {field}")).has_rows("a / 1 / 3");
        let rejects = folder.read("bad.csv");
        assert!(rejects.lines().count() == 2 && rejects.contains("longer than the limit of 64 MiB"), "{rejects}");
    }
}

#[test]
fn a_checkpoint_goes_past_a_row_over_the_limit_once_it_has_ended() {
    let start = format!("1\n{}", "x".repeat(65 * MIB));
    let folder = Folder::new();
    let program = "checkpoint sqlite('c.db'); from lines('in', rejects: discard())";
    for (end, rows) in [("", "line / 1"), ("x\n3\n", "line / 3"), ("x\n3\n4\n", "line / 4")] {
        folder.write("in", format!("{start}{end}"));
        folder.run(program).has_rows(rows);
    }
}

#[test]
fn other_dialects_are_detected() {
    let cases = [
        (
            "Name, first;Pay, net\nLee, Al;2,5\nNg, Bo;,75\n",
            "\"Name, first\",\"Pay, net\" / \"Lee, Al\",2.5 / \"Ng, Bo\",0.75",
        ),
        ("\"k\", \"to, from\", \"n\"\n1, \"a, b\", 5\n2, c, \n", "k,\"to, from\",n / 1,\"a, b\",5 / 2,c,"),
        ("k | v | n\n1 | a b | 2\n", "k,v,n / 1,a b,2"),
        ("k,v\n1, a\n2, b\n", "k,v / 1, a / 2, b"),
        ("k,v\n1,\"5\\\", \\\"x\\\"\n\\\\\"\n2,\"c:\\d\"\n", "k,v / 1,\"5\"\", \"\"x\"\"\n\\\" / 2,c:\\d"),
        ("k,v\n\"c:\\\",1\n\"d:\\\",2\n", "k,v / c:\\,1 / d:\\,2"),
        ("k\tv\n1\t\"A\" or \"B\"\n2\t\"c\td\"\n", "k,v / 1,\"\"\"A\"\" or \"\"B\"\"\" / 2,c\td"),
        ("7:30 AM,up\n9:00 PM,down\n", "c1,c2 / 7:30 AM,up / 9:00 PM,down"),
        ("10.0.0.1,up\n10.0.0.2,down\n", "c1,c2 / 10.0.0.1,up / 10.0.0.2,down"),
        ("k,v,w\na,#DIV/0!,n/a\nb,1.5,n/a\n", "k,v,w / a,,\"n/a\" / b,1.5,\"n/a\""),
    ];
    for (text, rows) in cases {
        reads_every_way(text, "", "filter true", rows);
        reads_every_way(text, ", rejects: discard(), batch: 1", "filter true", rows);
    }
}

#[test]
fn later_files_are_read_as_the_first_ones_were() {
    let folder = Folder::with(&[("in/1.csv", "a,1\nb,2\n"), ("q/1.csv", "k,v\n1,\"\\\"a\\\"\"\n")]);
    let (parts, quotes) = ("checkpoint sqlite('c.db'); from csv('in')", "checkpoint sqlite('q.db'); from csv('q')");
    folder.run(parts).has_rows("c1,c2 / a,1 / b,2");
    folder.run(quotes).has_rows("k,v / 1,\"\"\"a\"\"\"");
    folder.write("in/0.csv", "c,NA\nd,3\n");
    folder.write("q/2.csv", "k,v\n2,\"a\\\\b\"\n");
    folder.run(parts).has_rows("c1,c2 / c, / d,3");
    folder.run(quotes).has_rows("k,v / 2,a\\b");
    folder.run("from csv('in')").has_rows("c1,c2 / c, / d,3 / a,1 / b,2");
    folder.run("from csv('in/0.csv')").exits(0, &["`header: false`"]);
}

#[test]
fn doubtful_last_rows_are_pointed_out_in_a_file_of_any_size() {
    for count in [3, 30_000] {
        let rows = format!("id,item,n\n{}", numbered_rows(count));
        let endings = [(format!("Total,,{}\n", 2 * count), "`skip_last: 1`"), (",,\n,,\n\n".into(), "`skip_last: 2`")];
        for (ending, help) in endings {
            let text = format!("{rows}{ending}");
            let folder = Folder::with(&[("in.csv", &text)]);
            folder.write("in.gz", gzip(&text));
            let program = |path: &str| format!("from csv('{path}') | aggregate sum(n)");
            for (checkpoint, path) in [("a", "in.csv"), ("b", "in.gz")] {
                folder.run(&program(path)).exits(0, &[help]);
                folder.run(&format!("checkpoint sqlite('{checkpoint}.db'); {}", program(path))).exits(0, &[help]);
            }
            folder.pipe(text.as_bytes(), &program("-")).exits(0, &[help]);
            assert_eq!(folder.run("from csv('in.csv', skip_last: 0) | aggregate sum(n)").stderr, "");
        }
    }
    for text in ["firm,n\nShell,4\nBP,5\nTotal,7\n", "k,n\na,1\nb,2\nc,3\n", "k,n\na,1\nb,2\n,3\n"] {
        assert_eq!(Folder::with(&[("in.csv", text)]).run("from csv('in.csv')").stderr, "", "{text}");
    }
}

#[test]
fn skip_last_leaves_out_the_last_rows_of_each_file() {
    let text = format!("id,item,n\n{}Total,,80000\n\n\"Made\nby hand\"", numbered_rows(40_000));
    reads_every_way(&text, ", skip_last: 2", "aggregate id = max(id), n = sum(n)", "id,n / 40000,80000");

    let folder = Folder::with(&[("in/1.csv", "k,n\n1,2\nSum,2\n"), ("in/2.csv", "k,n\n2,0.5\nSum,0.5")]);
    let program = "checkpoint sqlite('c.db'); from csv('in', skip_last: 1) | sort k";
    folder.run(program).has_rows("k,n / 1,2.0 / 2,0.5");
    folder.write("in/1.csv", "k,n\n1,2\n3,4\nSum,6\n");
    folder.run(program).has_rows("k,n / 3,4.0");
}

#[test]
fn a_word_that_is_null_in_one_field_and_text_in_another_is_pointed_out() {
    let folder = Folder::with(&[("in.csv", "n,code\n1,FR\nNULL,NULL\n")]);
    folder.run("from csv('in.csv')").exits(0, &["field code", "`nulls: [\"NULL\"]`"]);
    assert_eq!(folder.run("from csv('in.csv', schema: {code: string})").stderr, "");
}

#[test]
fn a_spreadsheet_is_not_given_a_formula_after_a_tab_or_return() {
    let folder = Folder::new();
    folder.run(r#"from rows([{a: "\t=1", b: "\r=2"}]) | into csv("out.csv", spreadsheet: true)"#).exits(0, &[]);
    assert!(folder.read("out.csv").ends_with("'\t=1,\"'\r=2\"\n"));
}

#[test]
fn a_padded_file_may_have_no_space_before_a_quote() {
    reads_every_way("id, city, note\n1, Oslo,\"a, b\"\n2, Lyon, c\n", "", "project city", "city / Oslo / Lyon");
}

#[test]
fn times_above_empty_columns_are_names() {
    reads_every_way("room,08:00,09:00\nA,,x\nB,,\n", "", "aggregate n = count()", "n / 2");
}

#[test]
fn a_file_is_cut_so_that_it_has_the_names_in_the_checkpoint() {
    let first = "Ort, Land;Betrag, netto\nGraz, AT;1,5\n";
    let folder = Folder::with(&[("a.csv", first)]);
    let program = |options| format!("checkpoint sqlite('c.db'); from csv('a.csv'{options}) | project Ort");
    folder.run(&program(", delimiter: ','")).has_rows("Ort / Graz");
    folder.write("a.csv", format!("{first}Bern, CH;2,25\n"));
    folder.run(&program("")).has_rows("Ort / Bern");
}

#[test]
fn a_total_of_amounts_with_a_currency_is_pointed_out() {
    let folder = Folder::with(&[("a.csv", "item,price\ntea,$10\njam,$20\nTotal,$30\n")]);
    folder.run("from csv('a.csv')").exits(0, &["totals", "`skip_last: 1`"]);
}
