//! `trq explain`: its notes, `--trace`, `--analyze` and the diagrams. `commands` has the three plans as text and JSON.

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, trq};

const EVENS: &str = "from range(10) | parallelism_hint 2 | each m = n * 3 | shuffle | filter n % 2 == 0 | project m";

fn explain(program: &str, flags: &[&str]) -> String {
    Folder::new().trq(&[&["explain", "-e", program], flags].concat()).text().into()
}

fn as_json(program: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&explain(program, &[flags, &["--format", "json"]].concat())).unwrap()
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing from:\n{text}"));
}

#[test]
fn notes_say_why() {
    let start = "reducer total(x) { init = 0, reduce(acc) = acc + x };
        aggregator echo(x) { init = 0, aggregate(s) = x, emit(s) = [s] };
        let b = from range(3) | each y = n; from range(9) | each x = n";
    for (rest, note) in [
        ("aggregate count(), total(n)", "not split: `total` is a reducer"),
        ("aggregate e in echo(n)", "not split: `echo` is an aggregator"),
        ("take 4 | filter n > 1", "filter stays above `take`"),
        ("peek | filter n > 1", "filter stays above `peek`"),
        (
            "group_by n | aggregate count() | filter count > 1",
            "filter stays above `aggregate`: it tests more than the keys",
        ),
        ("left_join b on n | filter y is null", "filter stays above `left_join`: it must see the nulls"),
        ("join b on n | filter x > y", "filter stays above `join`: it tests fields of both sides"),
        ("join b on n | filter 1 // y > 0", "filter stays above `join`: it could fail"),
        ("parallelism_hint 6 | shuffle", "this resets the hint of 6"),
    ] {
        has(&explain(&format!("{start} | {rest}"), &[]), &[&format!("# {note}")]);
    }
    let plain = explain("from range(9) | filter n > 1 | group_by n | aggregate count()", &[]);
    assert!(!plain.contains('#'), "{plain}");
}

#[test]
fn a_join_has_two_exchanges_into_its_stage() {
    let plan = as_json(
        "let b = from range(3) | each y = n, unused = 0; from range(9) | join b on n | parallelism_hint 4 | project y",
        &[],
    );
    assert_eq!(each(&plan["stages"], "parallelism"), json!([1, 1, 4]));
    assert_eq!(each(&plan["exchanges"], "kind"), json!(["partition_by", "partition_by"]));
    assert_eq!(each(&plan["exchanges"], "to"), json!([3, 3]));
    assert_eq!(each(&plan["exchanges"], "fields"), json!([["n", "y"], ["n"]]));
    assert_eq!(plan["stages"][2]["operators"][0]["op"], "join");
}

#[test]
fn trace_names_each_rule_with_its_change() {
    let text = explain(EVENS, &["--trace"]);
    has(&text, &["rule push_filter\n", "  + [2] filter n % 2 == 0", "  - [1] filter n % 2 == 0"]);
    assert!(text.ends_with(&explain(EVENS, &[])));
    let rules = |flags: &[&str]| each(&as_json(EVENS, &[&["--trace"], flags].concat())["trace"], "rule");
    assert_eq!(rules(&[])[0], "push_filter");
    assert!(!rules(&["--disable-rule", "push_filter"]).as_array().unwrap().contains(&json!("push_filter")));
    has(&explain(EVENS, &["--trace", "--no-optimize"]), &["no rule fired"]);
}

#[test]
fn analyze_counts_the_rows_of_each_line() {
    has(&explain(EVENS, &["--analyze"]), &["(10 rows, 80 B, ", "filter n % 2 == 0  (5 rows, ", " ms)"]);
    let plan = as_json(EVENS, &["--analyze"]);
    assert_eq!(each(&plan["stages"][0]["operators"], "rows"), json!([10, 5]));
    assert_eq!(each(&plan["exchanges"], "bytes"), json!([40]));
    assert!(plan["exchanges"][0]["seconds"].is_f64());
}

#[test]
fn analyze_runs_the_program_but_writes_nothing() {
    let folder = Folder::with(&[("old.csv", "kept\n")]);
    let analyze = |program| folder.trq(&["explain", "--analyze", "-e", program]);
    has(
        analyze("from range(3) | into csv('old.csv'); from range(4) | into csv('new/')").text(),
        &["(3 rows", "(4 rows"],
    );
    assert_eq!((folder.names("."), folder.read("old.csv")), (vec!["old.csv".into()], "kept\n".into()));
    analyze("from range(3) | map x = 1 // n").exits(1, &["division by zero"]);
    folder.trq(&["explain", "--analyze", "--plan", "logical", "-e", EVENS]).exits(2, &["--no-optimize"]);
}

#[test]
fn analyze_names_a_key_that_skews_its_partitions() {
    let analyzed = |key: &str| {
        explain(&format!("from range(2000) | each k = {key} | partition_by k | parallelism_hint 4"), &["--analyze"])
    };
    for key in ["if n < 1500 then -1 else n", "if n < 500 then n else -1", "if n % 4 == 0 then n else -1"] {
        let text = analyzed(key);
        has(&text, &["# skew: partition ", "of all have the key k = -1"]);
        let share: u32 = text.split_once("about ").unwrap().1.split_once('%').unwrap().0.parse().unwrap();
        assert!((60..=90).contains(&share), "three quarters have it:\n{text}");
    }
    assert!(!analyzed("n").contains("skew"));
}

#[test]
fn diagrams_have_every_stage_and_edge_and_escape_their_labels() {
    let program = r#"let b = from range(2); from range(3) | merge b | filter string(n) < 'a"b' | shuffle"#;
    let dot = explain(program, &["--format", "dot", "--no-optimize"]);
    assert!(dot.starts_with("digraph plan {") && dot.ends_with("}\n"), "{dot}");
    has(&dot, &[r#"< \"a\\\"b\""#]);
    assert_eq!((dot.matches("subgraph").count(), dot.matches(" -> ").count()), (2, 5));

    let mermaid = explain(program, &["--format", "mermaid", "--no-optimize"]);
    assert!(mermaid.starts_with("flowchart TD\n"), "{mermaid}");
    has(&mermaid, &["#60; #34;a#92;#34;b#34;"]);
    assert_eq!((mermaid.matches("subgraph").count(), mermaid.matches(" --> ").count()), (2, 5));
}

#[test]
fn no_format_shows_a_secret() {
    let program =
        "from range(500) | each k = upper(env('KEY') + string(n * 0)) | filter k != trim(env('KEY')) | partition_by k
        | parallelism_hint 4";
    let folder = Folder::new();
    for format in ["text", "json", "dot", "mermaid"] {
        let mut command = trq(folder.path(), &["explain", "--trace", "--analyze", "--format", format, "-e", program]);
        let outcome = Outcome::of(command.env("KEY", "quince"), b"");
        has(outcome.text(), &["skew"]);
        assert!(!outcome.text().to_lowercase().contains("quince"), "{}", outcome.text());
    }
}
