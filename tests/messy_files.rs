//! Sources' options, rejected rows, and files that change their mind after the sample.

use crate::support::{Folder, MODES};

/// More than a sample of rows, in each of which `%` stands for padding, and then `late`.
fn long(header: &str, row: &str, late: &[u8]) -> Vec<u8> {
    let row = row.replace('%', &"x".repeat(4000)) + "\n";
    [header.as_bytes(), row.repeat(300).as_bytes(), late].concat()
}

#[test]
fn what_was_detected_is_shown() {
    let folder = Folder::new();
    folder.write("in.csv", b"Umsatz;;\r\n\r\nTag;Ort;Betrag\r\n31.01.2024;K\xf6ln;1.234,5\r\n");
    folder.run("from csv('in.csv')").has_rows("Tag,Ort,Betrag / 2024-01-31,Köln,1234.5");
    folder.pipe(&folder.bytes("in.csv"), "from csv('-')").has_rows("Tag,Ort,Betrag / 2024-01-31,Köln,1234.5");
    let detected =
        r#"detected encoding: "windows-1252", delimiter: ";", skip: 2, dates have the day first, decimal_comma: true"#;
    for command in ["check", "explain"] {
        assert!(folder.trq(&[command, "-e", "from csv('in.csv')"]).text().contains(detected));
    }
}

#[test]
fn options_are_bound_and_checked() {
    let folder = Folder::with(&[("in", "x\n01/02/24:~1,234:5~:-\n")]);
    let options = "skip: 1, header: false, delimiter: ':', quote: '~', nulls: ['-'], date_format: '%d/%m/%y'";
    folder.prints(&[
        (&format!("from csv('in', {options})"), "c1,c2,c3 / 2024-02-01,\"1,234:5\","),
        ("from lines('in', encoding: 'latin-1', filename: 'path') | take 1", "line,path / x,in"),
    ]);
    folder.fails(
        2,
        &[
            ("from csv('in', delimiter: '::')", &["one ASCII character"]),
            ("from csv('in', delimiter: '\"')", &["cannot also be the quote"]),
            ("from csv('in', encoding: 'ebcdic')", &["\"ebcdic\" is unknown"]),
            ("from csv('in', date_format: '%d')", &["needs a year"]),
            ("from jsonl('in', delimiter: ';')", &["no option `delimiter`"]),
            ("from lines('in', filename: 'line')", &["already has a field `line`"]),
            ("from lines('in', rejects: 'bad')", &["takes a sink"]),
            ("from lines('in', rejects: csv('in'))", &["both an input and an output"]),
            ("table t by line = from lines('in', rejects: csv('bad')); from t", &["writes nothing"]),
        ],
    );
}

#[test]
fn rejected_rows_go_to_their_sink_whatever_the_plan() {
    let folder = Folder::with(&[("a.csv", "k,n\np,1\nq\nr,x\n"), ("b.csv", "n,k\n2,s\n3,t,u\n")]);
    let source = "from csv('*.csv', schema: {n: int}, filename: 'path', rejects: jsonl('bad.jsonl'))";
    for (rest, rows) in [("", "k,n,path / p,1,a.csv / s,2,b.csv"), ("| take 1 | project k", "k / p")] {
        for mode in MODES {
            let outcome = folder.run_with(&format!("{source} {rest}"), mode);
            outcome.has_rows(rows);
            outcome.exits(0, &["3 rejected rows"]);
            folder
                .run("from jsonl('bad.jsonl') | drop error")
                .has_rows("file,line,text / a.csv,3,q / a.csv,4,\"r,x\" / b.csv,3,\"3,t,u\"");
        }
    }
    folder.run("from rows([{n: '1'}, {n: 'x'}, {n: '3'}]) | into parquet('in.parquet')").text();
    folder.prints(&[
        (
            "from parquet('in.parquet', schema: {n: int}, batch: 2, rejects: csv('bad')) | aggregate count()",
            "count / 1 / 1",
        ),
        ("from csv('bad') | project file, line", "file,line / in.parquet,2"),
    ]);
}

#[test]
fn a_late_surprise_starts_the_run_again_if_nothing_was_shown() {
    let folder = Folder::new();
    folder.write("in.csv", long("a,b,c,pad\n", "1,2,x,%", b"0.5,2,x,z\n1,007,K\xf6ln,z\n"));
    folder.prints(&[
        ("from csv('in.csv') | aggregate sum(a), min(b), min(c)", "sum_a,min_b,min_c / 301.5,007,Köln"),
        ("from csv('in.csv') | take 1 by a | project a", "a / 0.5"),
    ]);
    folder.run("from csv('in.csv') | project a | into csv('out/a.csv')").exits(0, &["starting again"]);
    assert_eq!((folder.names("out"), folder.read("out/a.csv").lines().count()), (vec!["a.csv".into()], 303));
    let help: &[&str] = &["in.csv:302", "`schema: {a: float}`"];
    folder.fails(
        1,
        &[
            ("from csv('in.csv') | project a", help),
            ("from csv('in.csv') | project a | peek | aggregate sum(a)", help),
            ("from csv('in.csv', batch: 100) | aggregate sum(a)", help),
        ],
    );
    folder.pipe(&folder.bytes("in.csv"), "from csv('-') | aggregate sum(a)").exits(1, &["`schema: {a: float}`"]);
}

#[test]
fn what_the_sample_leaves_open_is_looked_for_in_the_rest() {
    let folder = Folder::new();
    folder.write("in.csv", long("day,n,pad\n", "01/02/2024,,%", b"13/02/2024,5,z\n"));
    folder.write("in.jsonl", long("", r#"{"id":1,"user":{},"pad":"%"}"#, br#"{"id":2,"user":{"age":7},"late":true}"#));
    folder.prints(&[
        ("from csv('in.csv') | take 1 | project day", "day / 2024-02-01"),
        ("from csv('in.csv') | aggregate sum(n)", "sum_n / 5"),
        ("from jsonl('in.jsonl') | filter late | map age = user.age", "age / 7"),
        ("from jsonl('in.jsonl') | drop pad, user | take 1 by id desc", "id,late / 2,true"),
    ]);
    // Without the optimizer `user` would be decoded too, and its new key would stop the run.
    folder.run("from jsonl('in.jsonl') | filter id > 1 | project id").has_rows("id / 2");
    folder.fails(1, &[("from jsonl('in.jsonl') | drop pad, user", &["in.jsonl:301", "`schema: {late: bool}`"])]);
    folder.fails(2, &[("from jsonl('in.jsonl') | project lat", &["no field `lat`", "late"])]);
}

#[test]
fn a_checkpoint_remembers_spellings_and_rejects_each_row_once() {
    let folder = Folder::with(&[("in/1.csv", "day;n\n31.01.2024;0,5\nshort\n")]);
    let program =
        "checkpoint sqlite('db'); from csv('in', filename: 'path', rejects: csv('bad.csv')) | into csv('out.csv')";
    folder.run(program).exits(0, &["1 rejected row"]);
    folder.write("in/1.csv", "day;n\n31.01.2024;0,5\nshort\nnever;1\n");
    folder.write("in/2.csv", "day;n\n01.02.2024;1.234\n");
    folder.run(program).exits(0, &["1 rejected row"]);
    folder.run(program).exits(0, &["nothing new"]);
    assert_eq!(folder.read("out.csv"), "day,n,path\n2024-01-31,0.5,in/1.csv\n2024-02-01,1234.0,in/2.csv\n");
    folder.run("from csv('bad.csv') | project line, text").has_rows("line,text / 3,short / 4,never;1");
}

#[test]
fn the_first_batch_of_a_checkpoint_may_start_again() {
    let folder = Folder::new();
    let text = long("a,b,pad\n", "1,x,%", b"0.5,K\xf6ln,z\n");
    let program =
        "state s = sqlite('db'); from csv('in.csv') | persistent_aggregate sum(a), min(b) into s; query q() = from s";
    folder.write("in.csv", &text);
    folder.run_with(program, &["--query", "q"]).has_rows("sum_a,min_b / 300.5,Köln");
    folder.write("in.csv", [&text[..], b"2,\xc4,z\n"].concat());
    folder.run_with(program, &["--query", "q"]).has_rows("sum_a,min_b / 302.5,Köln");
}

#[test]
fn an_option_settles_a_field_that_a_checkpoint_found_ambiguous() {
    let folder = Folder::with(&[("in.csv", "day,n\n01/02/2024,1\n")]);
    folder.run("checkpoint sqlite('db'); from csv('in.csv') | project n").has_rows("n / 1");
    folder.write("in.csv", "day,n\n01/02/2024,1\n03/04/2024,2\n");
    folder.run("checkpoint sqlite('db'); from csv('in.csv')").exits(1, &["date_format"]);
    folder.run("checkpoint sqlite('db'); from csv('in.csv', date_format: '%d/%m/%Y')").has_rows("day,n / 2024-04-03,2");
}

#[test]
fn a_guess_that_could_lose_something_is_said_once() {
    let cases = [
        ("Sales\n\na,b\n1,2\n", "skip: 2"),
        ("1,2\n3,4\n", "header: false"),
        ("a,b\n1,\"1,5\"\n", "decimal_comma: true"),
        ("a;b\n1.234;1,5\n950;2\n", "decimal_comma: true"),
        ("a,b\n1.234,\"1,5\"\n", "decimal_comma: false"),
    ];
    for (text, option) in cases {
        let folder = Folder::with(&[("1.csv", text), ("2.csv", text)]);
        let guessed = folder.run("from csv('*.csv')");
        guessed.exits(0, &["1.csv (and 1 more)", &format!("`{option}` if that is right")]);
        assert_eq!(guessed.stderr.matches("warning").count(), 1, "{text}");
        let told = folder.run(&format!("from csv('*.csv', {option})"));
        assert_eq!((told.text(), told.stderr.as_str()), (guessed.text(), ""));
    }
}

#[test]
fn names_that_differ_only_in_case_are_not_silently_mixed_up() {
    let folder = Folder::with(&[("1.csv", "id,cost\n1,5\n"), ("2.csv", "Cost,ID\n7,2\n")]);
    folder.run("from csv('*.csv') | aggregate sum(cost)").exits(0, &["letter case", "cost ?? Cost"]);
    folder.prints(&[
        ("from csv('*.csv') | each cost = cost ?? Cost | aggregate sum(cost)", "sum_cost / 12"),
        ("let b = from csv('2.csv'); from csv('1.csv') | merge b", "id,cost / 1,5 / 2,7"),
    ]);
    let partly = "let b = from rows([{ID: 1, x: 2}]); from rows([{cost: 5, id: 1}]) | merge b";
    folder.fails(2, &[(partly, &["two different positions"])]);
}

#[test]
fn a_year_of_two_digits_needs_its_own_format() {
    let folder = Folder::with(&[("in.csv", "day,n\n31/01/24,1\n")]);
    folder.fails(
        1,
        &[
            ("from csv('in.csv') | map d = date(day, '%d/%m/%Y')", &["`%y`"]),
            ("from csv('in.csv') | map d = date(string(240130 + n), '%Y%m%d')", &["`%y`"]),
            ("from csv('in.csv', date_format: '%d/%m/%Y')", &["31/01/24", "`%y`"]),
        ],
    );
    folder.prints(&[("from range(1) | map d = date('31/01/0024', '%d/%m/%Y')", "d / 0024-01-31")]);
}

#[test]
fn what_trq_writes_is_not_misread() {
    for row in [
        "a: 1.234, b: '1,5'",
        "`1`: 3, `2`: 4",
        "`true`: false",
        "`2024-01-31`: date('2024-02-01')",
        "`1`: null, b: 'x'",
    ] {
        let (folder, rows) = (Folder::new(), format!("from rows([{{{row}}}])"));
        folder.run(&format!("{rows} | into csv('o.csv')")).text();
        let json = |program: &str| folder.run_with(program, &["--format", "jsonl"]).text().to_owned();
        assert_eq!(json("from csv('o.csv')"), json(&rows));
    }
}

#[test]
fn errors_name_the_real_cause() {
    let folder = Folder::with(&[("bare", "1,2\n3,4\n"), ("book", "PK\x03\x04\x14\0"), ("json", "{\"a\":1,\"b\":2}\n")]);
    folder.write("late", long("a,pad\n", "1,%", b"x,z\n"));
    folder.run("from range(3) | into parquet('columns')").text();
    folder.run("from range(3) | into arrow('arrays')").text();
    folder.fails(
        1,
        &[
            ("from csv('columns')", &["this is Parquet"]),
            ("from csv('arrays')", &["this is Arrow"]),
            ("from csv('book')", &["xlsx"]),
            ("from csv('json')", &["`jsonl(…)`"]),
            ("from csv('bare', schema: {a: int})", &["`header: true`"]),
            ("from csv('late') | aggregate sum(a)", &["late:302", "`schema: {a: string}`", "`rejects:`"]),
        ],
    );
    folder.fails(
        2,
        &[
            ("from csv('bare') | project a", &["`header: true`"]),
            ("let b = from rows([{id: 1}]); from rows([{k: 1}]) | join b on id == k", &["`k == id`"]),
        ],
    );
}
