//! The command line: `check`, `explain`, formats, and what a run leaves behind when it is cut short.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, trq};

const REPORT: &str = "from csv('in.csv') | parallelism_hint 3 | filter a > 0 | each c = a * 2
    | group_by k | aggregate total = sum(c) | into csv('new/out.csv')";

fn report_folder() -> Folder {
    Folder::with(&[("in.csv", "k,a,unused\nx,1,u\nx,2,v\ny,0,w\n"), ("report.trq", REPORT)])
}

fn plan(flags: &[&str]) -> Value {
    serde_json::from_str(report_folder().trq(&[&["explain", "report.trq", "--format", "json"], flags].concat()).text())
        .unwrap()
}

fn ops(holder: &Value) -> Vec<&str> {
    holder["operators"].as_array().unwrap().iter().map(|operator| operator["op"].as_str().unwrap()).collect()
}

#[test]
fn only_run_creates_files() {
    let folder = report_folder();
    assert_eq!(
        folder.trq(&["check", "report.trq"]).text(),
        "sink csv \"new/out.csv\"\n  k: string\n  total: int\n  # depends on batches: `aggregate` starts afresh in each batch\n"
    );
    folder.trq(&["explain", "report.trq"]).exits(0, &[]);
    assert_eq!(folder.names("."), ["in.csv", "report.trq"]);
    assert_eq!(folder.trq(&["run", "report.trq"]).text(), "");
    assert_eq!(folder.read("new/out.csv"), "k,total\nx,6\n");
}

#[test]
fn explain_as_text() {
    let folder = report_folder();
    let cases: [(&str, &[&str]); 3] = [
        ("logical", &["3 of 3 fields", "filter a > 0", "each c = a * 2", "partition_by k", "total = sum(c)"]),
        ("optimized", &["2 of 3 fields", "fused", "partial aggregate", "partition_by k", "final aggregate"]),
        ("physical", &["stage 1 · 3 partitions", "fused", "exchange partition_by k", "stage 2 · 1 partition", "sink"]),
    ];
    for (plan, parts) in cases {
        let outcome = folder.trq(&["explain", "report.trq", "--plan", plan]);
        parts.iter().fold(outcome.text(), |rest, part| {
            rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or misplaced:\n{}", outcome.text())).1
        });
    }
}

#[test]
fn explain_as_json() {
    assert_eq!(ops(&plan(&["--plan", "logical"])), ["scan", "filter", "each", "partition_by", "aggregate", "sink"]);
    assert_eq!(
        ops(&plan(&["--plan", "optimized"])),
        ["scan", "fused", "partial_aggregate", "partition_by", "final_aggregate", "sink"]
    );
    let physical = plan(&[]);
    let (first, second, exchange) = (&physical["stages"][0], &physical["stages"][1], &physical["exchanges"][0]);
    assert_eq!(json!([first["id"], first["parallelism"], second["id"], second["parallelism"]]), json!([1, 3, 2, 1]));
    assert_eq!(ops(first), ["scan", "fused", "partial_aggregate"]);
    assert_eq!(first["operators"][0]["fields"], json!(["k", "a"]));
    assert_eq!(second["operators"][0]["fields"], json!(["k", "total"]));
    assert_eq!(json!([exchange["kind"], exchange["from"], exchange["to"]]), json!(["partition_by", 1, 2]));
}

#[test]
fn each_rule_can_be_turned_off() {
    let without = |rule| plan(&["--disable-rule", rule])["stages"][0].clone();
    assert_eq!(without("push_projection")["operators"][0]["fields"], json!(["k", "a", "unused"]));
    assert_eq!(ops(&without("split_combiner")), ["scan", "fused"]);
    assert_eq!(ops(&without("fuse_local")), ["scan", "filter", "each", "partial_aggregate"]);
    assert_eq!(ops(&plan(&["--no-optimize"])["stages"][0]), ["scan", "filter", "each"]);
}

#[test]
fn formats_of_standard_output() {
    let folder = Folder::new();
    let printed =
        |format| folder.run_with(r"from rows([{n: 10, s: 'a,\u{1b}'}])", &["--format", format]).text().to_owned();
    assert_eq!(printed("csv"), "n,s\n10,\"a,\x1b\"\n");
    assert_eq!(printed("tsv"), "n\ts\n10\ta,\x1b\n");
    assert_eq!(printed("jsonl"), "{\"n\":10,\"s\":\"a,\\u001b\"}\n");
    let table = printed("table");
    assert!(table.starts_with(" n  s\n") && table.contains("10  a,\\") && !table.contains('\x1b'), "{table}");
}

#[test]
fn a_wrong_command_line_exits_2() {
    let folder = report_folder();
    folder.trq(&["run"]).exits(2, &["PROGRAM"]);
    folder.trq(&["run", "from range(3)"]).exits(2, &["-e"]);
    folder.trq(&["run", "report.trq", "--threads", "0"]).exits(2, &["--threads"]);
    folder.trq(&["run", "report.trq", "--disable-rule", "fuse"]).exits(2, &["fuse_local"]);
    folder.trq(&["run", "report.trq", "-p", "x"]).exits(2, &["NAME=VALUE"]);
    folder.trq(&["run", "absent.trq"]).exits(1, &["absent.trq"]);
}

#[test]
fn a_secret_is_used_but_never_shown() {
    let folder = Folder::new();
    let with_secret = |command, program| {
        let mut command = trq(folder.path(), &[command, "-e", program]);
        Outcome::of(command.env("WORD", "marmalade").env_remove("UNSET"), b"")
    };
    let program = "from range(1) | map a = env('WORD'), b = env('UNSET')";
    with_secret("run", program).has_rows("a,b / marmalade,");
    assert!(!with_secret("explain", program).text().contains("marmalade"));
    let failed = with_secret("run", "from range(1) | map a = int(env('WORD'))");
    failed.exits(1, &["int"]);
    assert!(!failed.stderr.contains("marmalade"), "{}", failed.stderr);
    let refused = with_secret("run", "from range(1) | map a = captures(string(n), env('WORD') + '(')");
    refused.exits(2, &["not valid"]);
    assert!(!refused.stderr.contains("marmalade"), "{}", refused.stderr);
}

#[test]
fn a_failed_run_leaves_every_old_output() {
    for format in ["csv", "jsonl", "parquet", "arrow"] {
        let folder = Folder::with(&[("good", "old"), ("bad", "older")]);
        let program = format!(
            "from range(3) | into {format}('good');
             from range(3) | into {format}('new/');
             from range(3, batch: 1) | each x = 1 // (2 - n) | into {format}('bad')"
        );
        folder.run(&program).exits(1, &["division by zero"]);
        assert_eq!(folder.names("."), ["bad", "good"]);
        assert_eq!([folder.read("good"), folder.read("bad")], ["old", "older"]);
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::new();
    let mut child = trq(folder.path(), &["run", "-e", "from range(10_000_000)"]).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "n");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
}

#[test]
fn a_closed_pipe_does_not_cut_output_files_short() {
    let folder = Folder::new();
    let program = "let s = from range(200_000); from s; from s | aggregate count() | into csv('out.csv')";
    let mut child = trq(folder.path(), &["run", "-e", program]).spawn().unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(folder.read("out.csv"), "count\n200000\n");
}

#[test]
fn a_signal_leaves_the_old_output() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let folder = Folder::with(&[("out.csv", "old")]);
        let program = "from lines('-', batch: 1) | peek | into csv('out.csv')";
        let mut child = trq(folder.path(), &["run", "-e", program]).spawn().unwrap();
        // Input stays open, so the run cannot end by itself. The second peek shows that a batch has been written.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(b"a\nb\nc\n").unwrap();
        let mut peeks = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(peeks.nth(1).unwrap().unwrap().contains("\"txid\":2"));

        let kill = format!("kill -s {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(folder.names("."), ["out.csv"]);
        assert_eq!(folder.read("out.csv"), "old");
    }
}
