//! `trq explain`: its notes, names, trees and estimates, `--trace`, `--analyze` and the diagrams.
//! `commands` has the three plans as text and JSON.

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
        ("take 4 | filter n > 1", "filter stays after `take`"),
        ("peek | filter n > 1", "filter stays after `peek`"),
        (
            "group_by n | aggregate count() | filter count > 1",
            "filter stays after `aggregate`: it tests more than the keys",
        ),
        ("left_join b on n | filter y is null", "filter stays after `left_join`: it must see the nulls"),
        ("join b on n | filter x > y", "filter stays after `join`: it tests fields of both sides"),
        ("join b on n | filter 1 // y > 0", "filter stays after `join`: it could fail"),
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

/// Every operator and exchange of a physical plan in JSON.
fn operators(plan: &Value) -> Vec<&Value> {
    let stages = plan["stages"].as_array().unwrap().iter();
    let lists = stages.map(|stage| &stage["operators"]).chain([&plan["exchanges"]]);
    lists.flat_map(|list| list.as_array().unwrap()).collect()
}

fn only_join(plan: &Value) -> &Value {
    operators(plan).into_iter().find(|operator| operator["id"] == plan["join_order"][0]).unwrap()
}

/// The trees of joins, without their figures.
fn trees(text: &str) -> String {
    let lines = text.split_once("\njoins\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    lines.map(|line| format!("{}\n", &line[2..line.rfind("  (").unwrap_or(line.len())])).collect()
}

#[test]
fn joins_are_a_tree_with_the_built_side_on_the_right() {
    let program = "let few = from range(3) | map a = n;
        let some = from range(100) | map a = n % 5, b = n | left_join few on a;
        let keys = from range(50) | map c = n;
        from range(100000) | map b = n % 100, c = n | left_join some on b
        | group_by c | aggregate count() | left_join keys on c";
    let text = explain(program, &[]);
    has(&text, &["left_join on c · from join_1, keys · builds keys"]);
    assert_eq!(
        trees(&text),
        "┌ range (2)
│ ┌ range
│ │ ┌ range · as few
│ ├─┴ left_join on a · builds few · as some
├─┴ left_join on b · builds some
├ aggregate · as join_1
│ ┌ range · as keys
└─┴ left_join on c · builds keys
"
    );
}

#[test]
fn a_tree_says_which_side_is_the_left_if_that_is_built() {
    let program = "let few = from range(3); let many = from range(100000); from few | left_join many on n";
    assert_eq!(
        trees(&explain(program, &[])),
        "┌ range · as many\n│ ┌ range · as few\n└─┴ left_join on n · from few, many · builds few\n"
    );
}

#[test]
fn a_shared_join_has_a_tree_of_its_own() {
    let program = "let a = from range(9); let b = from range(3); let both = from a | left_join b on n;
        from both | left_join (from both | take 1) on n";
    let trees = trees(&explain(program, &[]));
    assert_eq!(trees.matches("builds b ").count(), 1, "{trees}");
    has(&trees, &["└─┴ left_join on n · builds b · as both\n┌ both\n│ ┌ both (2) | take\n"]);
}

#[test]
fn a_stream_keeps_the_name_of_its_let_through_the_rules() {
    let folder = Folder::with(&[("data/sales.csv", "n,v\n1,2\n")]);
    let program = "let `odd ones` = from range(9) | each y = n | sort y | filter n % 2 == 1;
        let top = from range(9) | sort n | take 2 | project n;
        from csv('data/sales.csv') | left_join `odd ones` on n | left_join top on n;
        query all() = from top | left_join `odd ones` on n";
    for plan in ["logical", "optimized", "physical"] {
        let outcome = folder.trq(&["explain", "--plan", plan, "-e", program]);
        has(outcome.text(), &["from sales.csv, `odd ones`", "from join_1, top", "from top, `odd ones`"]);
        assert!(!outcome.text().contains('@'), "{}", outcome.text());
    }
}

#[test]
fn long_chains_of_joins_stay_on_the_screen() {
    const JOINS: usize = 2000;
    let probing = format!("from range(100) {}", "| left_join (from range(1)) on n ".repeat(JOINS));
    let nest = |level: usize| format!("let s{level} = from range(1_000_000) | left_join s{} on n | take 1;", level - 1);
    let built = format!("let s0 = from range(1); {} from s{JOINS}", (1..=JOINS).map(nest).collect::<String>());
    for program in [probing, built] {
        let outcome = Folder::with(&[("long.trq", &program)]).trq(&["explain", "long.trq"]);
        let trees = trees(outcome.text());
        assert_eq!(trees.matches('┴').count(), JOINS);
        assert!(trees.lines().count() < 4 * JOINS && trees.lines().all(|line| line.chars().count() < 100));
    }
}

#[test]
fn every_operator_has_estimated_rows() {
    has(&explain(EVENS, &[]), &["· n  (~10 rows)\n", "filter n % 2 == 0  (~", "each m = n * 3\n"]);
    let plan = as_json(EVENS, &[]);
    assert!(operators(&plan).iter().all(|operator| operator["estimated_rows"].is_u64()));
    assert_eq!(plan["stages"][0]["operators"][0]["estimated_rows"], 10);
    assert!(plan["stages"][0]["operators"][1]["steps"][0]["estimated_rows"].is_u64());
    assert_eq!(as_json(EVENS, &["--plan", "optimized"])["operators"][0]["estimated_rows"], 10);
    for plan in ["logical", "optimized"] {
        assert!(!explain(EVENS, &["--plan", plan]).contains('~'));
    }
}

#[test]
fn a_source_of_unknown_size_gives_no_estimates() {
    let program = "from lines('-') | filter line != '' | aggregate count()";
    let text = explain(program, &[]);
    assert!(!text.contains('~'), "{text}");
    assert_eq!(as_json(program, &[])["stages"][0]["operators"][0].get("estimated_rows"), Some(&Value::Null));
}

#[test]
fn analyze_names_the_side_that_was_really_built() {
    // No planner can tell that the filter drops nothing.
    let program = "let many = from range(30000) | filter length(string(n)) < 9; let fewer = from range(29000);
        from many | left_join fewer on n";
    let text = explain(program, &["--analyze"]);
    has(&text, &["builds many  (30000 rows, ", "; built fewer; held ", "; built fewer)\n"]);
    let plan = as_json(program, &["--analyze"]);
    assert_eq!(only_join(&plan)["build_side"], "left");
    assert_eq!(only_join(&plan)["built_rows"], json!({"left": 0, "right": 29000}));
}

#[test]
fn analyze_shares_out_the_time_and_counts_batches() {
    let plan = as_json(EVENS, &["--analyze"]);
    let total: f64 = operators(&plan).iter().map(|operator| operator["time_share"].as_f64().unwrap()).sum();
    assert!((total - 1.0).abs() < 1e-6, "{total}");
    has(&explain(EVENS, &["--analyze"]), &["\nrun · 1 batch in ", "spilled 0 B\n"]);
    let batched = explain("from range(10, batch: 4)", &["--analyze"]);
    has(&batched, &["(10 rows, ~4 estimated per batch, ", "run · 3 batches in "]);
}

#[test]
fn analyze_gives_memory_and_spills_to_the_operator_that_has_them() {
    let program = "from range(2_000_000) | sort n desc";
    let measure = |flags: &[&str]| {
        let plan = as_json(program, &[&["--analyze"], flags].concat());
        let figures = |of: &Value| ["peak_held_bytes", "spilled_bytes"].map(|key| of[key].as_u64().unwrap());
        let of_operator = |op| figures(operators(&plan).into_iter().find(|operator| operator["op"] == op).unwrap());
        assert_eq!(of_operator("scan"), [0, 0]);
        assert_eq!(of_operator("sort"), figures(&plan["run"]));
        assert!(!cfg!(target_os = "linux") || plan["run"]["peak_memory_bytes"].as_u64().unwrap() > 1_000_000);
        of_operator("sort")
    };
    let [held, spilled] = measure(&[]);
    assert!(held >= 16_000_000 && spilled == 0, "{held}, {spilled}");
    let [held, spilled] = measure(&["--memory-limit", "16MiB", "--threads", "2"]);
    assert!(held <= 8 << 20 && spilled >= 7_000_000, "{held}, {spilled}");
}

#[test]
fn analyze_sums_tables_and_memory_across_processes() {
    let program = "let few = from range(50000); from range(200000) | left_join few on n";
    let plan = as_json(program, &["--analyze", "--processes", "2"]);
    assert_eq!(only_join(&plan)["built_rows"], json!({"left": 0, "right": 50000}));
    // A table takes 40 bytes for a row with one int.
    for held in [&only_join(&plan)["peak_held_bytes"], &plan["run"]["peak_held_bytes"]] {
        assert!(held.as_u64().unwrap() >= 40 * 50000, "{held}");
    }
    assert_eq!(plan["run"]["batches"], 1);
}

#[test]
fn only_a_trace_is_wrapped_in_a_pipe() {
    let fields: Vec<String> = (0..40).map(|field| format!("field{field} = n + {field}")).collect();
    let program = format!("from range(9) | each {} | filter n > 1", fields.join(", "));
    let widest = |flags: &[&str]| explain(&program, flags).lines().map(|line| line.chars().count()).max().unwrap();
    assert!(widest(&[]) > 400);
    assert!((90..=100).contains(&widest(&["--trace"])));
}

#[test]
fn trace_names_each_rule_with_its_change() {
    let text = explain(EVENS, &["--trace"]);
    has(&text, &["rule push_filter\n", "  + [2] filter n % 2 == 0", "  - [1] filter n % 2 == 0"]);
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(unwrapped(&text).ends_with(&unwrapped(&explain(EVENS, &[]))));
    let rules = |flags: &[&str]| each(&as_json(EVENS, &[&["--trace"], flags].concat())["trace"], "rule");
    assert_eq!(rules(&[])[0], "push_filter");
    assert!(!rules(&["--disable-rule", "push_filter"]).as_array().unwrap().contains(&json!("push_filter")));
    has(&explain(EVENS, &["--trace", "--no-optimize"]), &["no rule fired"]);
}

#[test]
fn analyze_counts_the_rows_of_each_line() {
    has(&explain(EVENS, &["--analyze"]), &["(10 rows, ~10 estimated, 80 B, ", "== 0  (5 rows, ~", " ms, ", "%)\n"]);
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

#[test]
fn no_name_shows_a_piece_of_a_secret() {
    let folder = Folder::with(&[("orchard/quince.csv", "n\n1\n")]);
    let program = "from csv(env('FILE')) | join (from csv('orchard/quince.csv')) on n";
    for format in ["text", "json", "dot", "mermaid"] {
        let mut command = trq(folder.path(), &["explain", "--trace", "--analyze", "--format", format, "-e", program]);
        let outcome = Outcome::of(command.env("FILE", "orchard/quince.csv"), b"");
        assert!(!outcome.text().contains("quince"), "{}", outcome.text());
    }
}

#[test]
fn each_step_of_a_chain_on_numbers_has_its_own_count() {
    let program = "from range(1000) | filter n % 2 == 0 | each m = n * 3 | filter m + n < 400 | aggregate sum(m)";
    let outcome = Folder::new().trq(&["explain", "--analyze", "-e", program]);
    for (step, rows) in [("filter n % 2", "(500 rows"), ("each m", "(500 rows"), ("filter m + n", "(50 rows")] {
        let line = outcome.text().lines().find(|line| line.trim_start().starts_with(step)).unwrap();
        assert!(line.contains(rows), "{line}");
    }
}

#[test]
fn one_very_common_value_does_not_hide_the_many_rare_ones() {
    let folder = Folder::new();
    let phrases = "from range(100_000) | map p = if n % 8 == 0 then 'p' + string(n) else 'none' | into csv('p.csv')";
    folder.run(phrases).exits(0, &[]);
    let outcome =
        folder.trq(&["explain", "--format", "json", "--plan", "optimized", "-e", "from csv('p.csv') | distinct"]);
    let plan: Value = serde_json::from_str(outcome.text()).unwrap();
    let distinct = plan["operators"].as_array().unwrap().last().unwrap()["estimated_rows"].as_u64().unwrap();
    assert!((4000..40_000).contains(&distinct), "{distinct} for 12,501");
}
