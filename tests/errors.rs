//! What a wrong program (status 2) and bad data (status 1) are told.

use crate::support::Folder;

#[test]
fn a_compile_error_shows_its_place() {
    let folder = Folder::with(&[("p.trq", "from rows([{price: 1}])\n| filter prise > 0\n")]);
    for command in ["run", "check", "explain"] {
        let outcome = folder.trq(&[command, "p.trq"]);
        outcome.exits(2, &["p.trq:2:10", "2 | | filter prise > 0\n  |          ^^^^^\n", "did you mean `price`"]);
        assert!(outcome.stdout.is_empty());
    }
}

#[test]
fn a_misspelling_gets_a_suggestion() {
    Folder::new().fails(
        2,
        &[
            ("from range(1) | fliter n > 0", &["`filter`"]),
            ("from rnage(1)", &["`range`"]),
            ("from range(1, bacth: 2)", &["`batch`"]),
            ("from range(1) | each s = lenght('a')", &["`length`"]),
            ("from range(1) | each s = coalesce(n, 0)", &["??"]),
            ("from range(1) | into parqet('x')", &["`parquet`"]),
            ("from range(1) | filter n == null", &["is null"]),
            ("from range(1) | filter n = 1", &["=="]),
        ],
    );
}

#[test]
fn wrong_programs() {
    Folder::with(&[("in.csv", "a\n1\n")]).fails(
        2,
        &[
            ("from range(1) | each s = 'open", &["string"]),
            (r"from range(1) | each s = '\d'", &["escape"]),
            ("from range(1) | filter 0 < n < 2", &["and"]),
            ("from range(1) | each x = n ?? 0 + 1", &["brackets"]),
            ("from range(1) | each x = n + 'a'", &["int", "string"]),
            ("from range(1) | filter n", &["bool", "int"]),
            ("from range(1) | each x = sum(n)", &["aggregate"]),
            ("from range(1) | each x = matches('a', '(')", &["regular expression"]),
            ("from range(1) | each x = hour(from_unix(n), zone: 'Mars/Olympus')", &["Mars/Olympus"]),
            ("from range(1) | each m = 1 | rename n = m", &["`n`"]),
            ("from range(1) | group_by n | filter n > 0", &["group_by", "aggregate"]),
            ("from range(1) | aggregate x = n + count()", &["`n`"]),
            ("from range(1) | parallelism_hint 4097", &["4096"]),
            ("fn f(x) = f(x); from range(1) | each y = f(n)", &["`f`", "itself"]),
            ("combiner c(x) { init = x, zero = 0 }; from range(1) | aggregate y = c(n)", &["combine"]),
            ("from range(1); from range(2)", &["only one pipeline"]),
            ("from csv('in.csv') | into csv('./in.csv')", &["input", "output"]),
        ],
    );
}

#[test]
fn programs_past_the_limits_are_refused() {
    let doublings: String = (1..30).map(|n| format!("fn f{n}(x) = f{0}(x) + f{0}(x);", n - 1)).collect();
    let fields = |count| (0..count).map(|n| format!("f{n}=1")).collect::<Vec<_>>().join(",");
    let cases = [
        (format!("from range(1) | each x = {}1{}", "[".repeat(201), "]".repeat(201)), "200"),
        (format!("from range(1) | each x = n{}", " + n".repeat(10_001)), "10000"),
        (format!("fn f0(x) = x; {doublings} from range(1) | each x = f29(n)"), "million"),
        (format!("from range(1) | each x = {}1", "-".repeat(900_000)), "200"),
        (format!("from range(1){}", " | aggregate n = collect(n)".repeat(300)), "200"),
        (format!("from range(1) | each {}", fields(100_000)), "100000 fields"),
        (format!("from range(1) | each {}{}", fields(50_000), "|shuffle".repeat(40_000)), "fields in all"),
        (format!("fn f0(x) = x; {doublings} from range(1){}", " | filter f16(n) > 0".repeat(300)), "four million"),
        (format!("from range(1) | filter {}", "x".repeat(1_000_000)), "no field"),
        (format!("from range(1) #{}", "x".repeat(1 << 20)), "1 MiB"),
    ];
    for (program, limit) in cases {
        let outcome = Folder::with(&[("p.trq", &program)]).trq(&["run", "p.trq"]);
        outcome.exits(2, &[]);
        assert!(outcome.stderr.lines().next().unwrap().contains(limit), "{}", outcome.stderr);
        assert!(outcome.stderr.matches("error: ").count() == 1 && outcome.stderr.len() < 5000, "{}", outcome.stderr);
    }
}

#[test]
fn a_failing_expression_shows_its_values() {
    Folder::new().fails(
        1,
        &[
            ("from range(3) | each x = 12 % (n - 1)", &["division by zero", "12 % 0", "^^^"]),
            ("from range(3) | each x = 9223372036854775806 + n", &["overflow", "9223372036854775806 + 2"]),
            ("from rows([{s: '1'}, {s: 'a dozen'}]) | map x = int(upper(s))", &["A DOZEN", "try"]),
            ("from rows([{x: 9223372036854775807}, {x: 1}]) | aggregate sum(x)", &["overflow"]),
            ("from rows([{p: 1}, {p: null}]) | partition p | parallelism_hint 2", &["null"]),
        ],
    );
}

#[test]
fn bad_data_is_named_by_file_and_line() {
    Folder::with(&[
        ("cell.csv", "note,amount\n\"two\nlines\",1\nx,lots\n"),
        ("short.csv", "a,b\n1,2\n3\n"),
        ("quote.csv", "a,b\n1,\"open\n2,3\n"),
        ("rows.jsonl", "{\"a\":1}\n{\"a\":\"one\"}\n"),
        ("broken.jsonl", "{\"a\":1}\n{\"a\":}\n"),
    ])
    .fails(
        1,
        &[
            ("from csv('cell.csv', schema: {amount: int})", &["cell.csv:4", "amount", "lots"]),
            ("from csv('short.csv')", &["short.csv:3"]),
            ("from csv('quote.csv')", &["quote.csv:2", "quote"]),
            ("from jsonl('rows.jsonl', schema: {a: int})", &["rows.jsonl:2", "one"]),
            ("from jsonl('broken.jsonl')", &["broken.jsonl:2"]),
            ("from parquet('short.csv')", &["short.csv"]),
            ("from arrow('short.csv')", &["short.csv"]),
            ("from csv('absent.csv')", &["absent.csv"]),
            ("from csv(['short.csv', '*.tsv'])", &["*.tsv"]),
        ],
    );
}

#[test]
fn a_value_that_the_sample_missed_gets_the_schema_that_reads_it() {
    let folder = Folder::with(&[("in.csv", &format!("x\n{}0.5\n", "1000000\n".repeat(100_000)))]);
    folder.run("from csv('in.csv')").exits(1, &["in.csv:100002", "0.5", "schema: {x: float}"]);
    folder.run("from csv('in.csv', schema: {x: float}) | aggregate min(x)").has_rows("min_x / 0.5");
}

#[test]
fn an_element_that_is_late_is_traced_to_its_line() {
    let folder = Folder::with(&[("in.txt", &format!("{}\n5 1 5\n5\n", "5 5 5\n".repeat(5000)))]);
    folder
        .run("from lines('in.txt') | flat_map w in split(line) | event_time from_unix(int(w))")
        .exits(1, &["in.txt:5002"]);
}
