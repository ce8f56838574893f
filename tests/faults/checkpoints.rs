//! Checkpoints that are shared by mistake, changed or damaged, and what a run says of a late row.

use std::fs;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::types::Value;

use crate::background::{Running, Server, eventually};
use crate::support::{Folder, MODES, Outcome};

fn open(folder: &Folder, name: &str) -> Connection {
    Connection::open(folder.path().join(name)).unwrap()
}

/// Adds a row to `in.csv`, and runs the rest of a program that reads it under a checkpoint.
fn run_next(folder: &Folder, rest: &str, flags: &[&str]) -> Outcome {
    folder.append("in.csv", "1\n");
    folder.run_with(&format!("param day = 'mon'; checkpoint sqlite('c.db'); from {rest}"), flags)
}

#[track_caller]
fn is_quiet(outcome: Outcome) {
    outcome.exits(0, &[]);
    assert!(!outcome.stderr.contains("name:"), "{}", outcome.stderr);
}

#[test]
fn a_new_sink_is_warned_and_one_that_comes_back_is_refused() {
    let programs = [
        "csv('in.csv') | into csv('NAME.csv')",
        "csv('in.csv') | into parquet('NAME/')",
        "csv('in.csv', rejects: jsonl('NAME.jsonl')) | into discard()",
        "csv('in.csv') | window tumbling(1s, on: from_unix(n), late: csv('NAME.csv')) | aggregate count() | into discard()",
    ];
    for program in programs {
        let folder = Folder::with(&[("in.csv", "n\n")]);
        let run = |name: &str, flags: &[&str]| run_next(&folder, &program.replace("NAME", name), flags);
        is_quiet(run("north", &[]));
        run("south", &[]).exits(0, &["the sink south", "is new", "up to txid 1", "`name:`"]);
        is_quiet(run("south", &[]));
        run("north", &[]).exits(1, &["the sink north", "after txid 1", "up to txid 3", "--accept-change", "`name:`"]);
        is_quiet(run("south", &[]));
        is_quiet(run("north", &["--accept-change"]));
        is_quiet(run("north", &[]));
    }
}

#[test]
fn a_sink_that_has_missed_no_batch_may_come_back() {
    let folder = Folder::with(&[("in.csv", "n\n")]);
    is_quiet(run_next(&folder, "csv('in.csv') | into csv('a.csv')", &[]));
    is_quiet(folder.run("checkpoint sqlite('c.db'); from csv('in.csv') | into discard()"));
    is_quiet(run_next(&folder, "csv('in.csv') | into csv('./a.csv')", &[]));
    assert_eq!(folder.read("a.csv"), "n\n1\n1\n");
}

#[test]
fn standard_output_is_warned_and_never_refused() {
    let folder = Folder::with(&[("in.csv", "n\n")]);
    is_quiet(run_next(&folder, "csv('in.csv') | into discard()", &[]));
    run_next(&folder, "csv('in.csv')", &[]).exits(0, &["standard output is new", "`name:`"]);
    is_quiet(run_next(&folder, "csv('in.csv') | into jsonl('-')", &[]));
    is_quiet(run_next(&folder, "csv('in.csv') | into discard()", &[]));
    run_next(&folder, "csv('in.csv')", &[]).exits(0, &["standard output was left out", "`name:`"]);
}

#[test]
fn a_sink_is_known_by_its_path_as_written() {
    let folder = Folder::with(&[("in.csv", "n\n")]);
    is_quiet(run_next(&folder, "csv('in.csv') | into csv('mon.csv')", &[]));
    for day in ["day=mon", "day=tue", "day=wed", "day=mon"] {
        is_quiet(run_next(&folder, "csv('in.csv') | into csv($day + '.csv')", &["-p", day]));
    }
    assert_eq!([folder.read("mon.csv"), folder.read("tue.csv")], ["n\n1\n1\n1\n", "n\n1\n"]);
}

#[test]
fn a_checkpoint_with_no_list_of_sinks_goes_on() {
    let folder = Folder::with(&[("in.csv", "n\n")]);
    let daily = "csv('in.csv', rejects: jsonl('bad.jsonl')) | into csv($day + '.csv')";
    is_quiet(run_next(&folder, daily, &[]));
    assert_eq!(open(&folder, "c.db").execute("DELETE FROM _trq_notes WHERE topic = 'outputs'", []).unwrap(), 1);
    for day in ["day=tue", "day=wed", "day=mon"] {
        is_quiet(run_next(&folder, daily, &["-p", day]));
    }
    run_next(&folder, "csv('in.csv') | into csv('other.csv')", &[]).exits(0, &["other.csv is new"]);
}

fn windowed(window: &str, aggregate: &str) -> String {
    format!("checkpoint sqlite('c.db'); from csv('in.csv') | window {window} | {aggregate} | project low")
}

#[test]
fn a_changed_window_keeps_its_watermark() {
    let changes = [
        ("tumbling(60s, OPTIONS)", "aggregate low = min(s), collect(k)"),
        ("tumbling(60s, OPTIONS)", "group_by k | aggregate low = min(s)"),
        ("sliding(20s, 20s, OPTIONS)", "aggregate low = min(s)"),
        ("session(5s, OPTIONS)", "aggregate low = min(s)"),
    ];
    for (window, aggregate) in changes {
        let folder = Folder::with(&[("in.csv", "k,s\na,10\na,130\n")]);
        let program = |window: &str, aggregate| {
            windowed(&window.replace("OPTIONS", "on: from_unix(s), late: discard()"), aggregate)
        };
        folder.run(&program("tumbling(60s, OPTIONS)", "aggregate low = min(s)")).has_rows("low / 10");
        // The watermark survives a run that commits no batch.
        folder.run_with(&program(window, aggregate), &["--accept-change"]).exits(0, &[]);
        folder.append("in.csv", "a,20\na,200\n");
        let outcome = folder.run_with(&program(window, aggregate), &["--drain"]);
        outcome.has_rows("low / 200");
        outcome.exits(0, &["1 late row"]);
    }
}

#[test]
fn a_window_by_count_goes_on_counting_and_takes_over_no_time() {
    let folder = Folder::with(&[("in.csv", "s\n500\n600\n")]);
    let numbered = |window: &str, rows: &str| {
        folder.append("in.csv", rows);
        let aggregate = "aggregate count() | each low = window_start";
        folder.run_with(&windowed(window, aggregate), &["--accept-change"])
    };
    folder.run(&windowed("tumbling(10s, on: from_unix(s))", "aggregate low = min(s)")).has_rows("low / 500");
    numbered("tumbling(2)", "1\n2\n").has_rows("low / 0");
    numbered("tumbling(1)", "3\n").has_rows("low / 2");
}

const TOTALS: &str =
    "state totals = sqlite('c.db'); from csv('in.csv') | group_by k | persistent_aggregate sum(n) into totals;
                      query all() = from totals | aggregate sum(sum_n)";

fn with_totals(keys: usize, key_bytes: usize) -> Folder {
    let rows: String = (0..keys).map(|key| format!("k{key:0key_bytes$},1\n")).collect();
    let folder = Folder::with(&[("in.csv", &format!("k,n\n{rows}"))]);
    folder.run(TOTALS).exits(0, &[]);
    folder
}

#[track_caller]
fn is_refused_and_reset(folder: &Folder, keys: usize) {
    let damaged = folder.bytes("c.db");
    for command in [&["run", "-e", TOTALS][..], &["status", "-e", TOTALS], &["query", "-e", TOTALS, "all"]] {
        folder.trq(command).exits(1, &["c.db is damaged", "backup", "trq reset"]);
    }
    folder.trq(&["reset", "-e", TOTALS]).exits(1, &["will be set aside", "other checkpoints", "nothing was deleted"]);
    folder
        .trq(&["reset", "--yes", "-e", TOTALS])
        .exits(0, &["renamed to c.db.damaged", "other checkpoints and tables"]);
    assert!(folder.bytes("c.db.damaged") == damaged);
    folder.run_with(TOTALS, &["--query", "all"]).has_rows(&format!("sum_sum_n / {keys}"));
}

#[test]
fn a_damaged_database_is_refused_and_reset_sets_it_aside() {
    let damages: [fn(&mut Vec<u8>); 7] = [
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.truncate(bytes.len() - 700),
        |bytes| bytes.truncate(bytes.len() - 4096),
        |bytes| bytes.truncate(60),
        |bytes| bytes.truncate(9),
        |bytes| bytes[..100].fill(b'x'),
        |bytes| bytes.iter_mut().rev().take(700).for_each(|byte| *byte = 0),
    ];
    for damage in damages {
        let folder = with_totals(1000, 8);
        let mut bytes = folder.bytes("c.db");
        damage(&mut bytes);
        folder.write("c.db", bytes);
        is_refused_and_reset(&folder, 1000);
    }
}

#[test]
fn a_large_database_that_is_cut_short_is_refused_also_beside_its_log() {
    let folder = with_totals(7000, 800);
    // As after a crash, the log has pages that the file lacks.
    let client = open(&folder, "c.db");
    client.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    client.execute_batch("CREATE TABLE mine (x); INSERT INTO mine VALUES (zeroblob(50000))").unwrap();
    drop(client);
    let (file, log) = (folder.bytes("c.db"), folder.bytes("c.db-wal"));
    folder.trq(&["query", "-e", TOTALS, "all"]).has_rows("sum_sum_n / 7000");
    folder.write("c.db", &file[..file.len() - 300]);
    folder.write("c.db-wal", log);
    is_refused_and_reset(&folder, 7000);
}

#[test]
fn a_damaged_store_is_reset_with_its_checkpoint_and_other_tables_stay() {
    let program = &format!("checkpoint sqlite('main.db'); {TOTALS}");
    let folder = Folder::with(&[("in.csv", "k,n\na,2\n")]);
    folder.run(program).exits(0, &[]);
    open(&folder, "main.db").execute_batch("CREATE TABLE mine (x)").unwrap();
    folder.write("c.db", &folder.bytes("c.db")[..5000]);
    folder.write("c.db.damaged", "an earlier one");
    folder.trq(&["reset", "--yes", "-e", program]).exits(0, &["renamed to c.db.damaged-2"]);
    open(&folder, "main.db").execute_batch("INSERT INTO mine VALUES (1)").unwrap();
    folder.run_with(program, &["--query", "all"]).has_rows("sum_sum_n / 2");
}

#[test]
fn reset_leaves_a_file_that_was_never_a_database_or_is_in_use() {
    let folder = Folder::with(&[("c.db", "my own notes, and no database"), ("log", "a\n")]);
    folder.trq(&["reset", "--yes", "-e", TOTALS]).exits(1, &["not an SQLite database"]);
    fs::remove_file(folder.path().join("c.db")).unwrap();

    let other = "checkpoint sqlite('c.db') name: 'other'; from lines('log', follow: true) | into lines('out')";
    let _running = Running::start(&folder, other, &[]);
    eventually(|| match fs::read_to_string(folder.path().join("out")) {
        Ok(text) if text == "a\n" => Ok(()),
        other => Err(format!("{other:?}")),
    });
    open(&folder, "c.db").execute_batch("INSERT INTO _trq_heads VALUES ('main', 'no id', 1, '')").unwrap();
    folder.trq(&["reset", "--yes", "-e", TOTALS]).exits(1, &["another run is using c.db"]);
}

#[test]
fn reset_lists_states_by_name() {
    let states = ["d", "b", "e", "a", "c"]
        .map(|name| format!("state {name} = sqlite('c.db'); from input | persistent_aggregate count() into {name};"));
    let program = &format!("let input = from range(1); {}", states.concat());
    let folder = Folder::new();
    folder.run(program).exits(0, &[]);
    folder.trq(&["reset", "--yes", "-e", program]).exits(0, &["`a`, `b`, `c`, `d`"]);
}

#[test]
fn the_manuals_sql_orders_and_sums_decimals_and_times() {
    let rows = "item,price,at\na,9.50,0.5\nb,100.00,0\nc,-3.10,0.500001\nd,20.00,2\ne,-20.00,1\nf,-0.25,3\ng,-7.00,4\n";
    let folder = Folder::with(&[("in.csv", rows)]);
    let program = "state sales = sqlite('c.db'); from csv('in.csv', schema: {price: decimal(10, 2)}) | group_by item
                   | persistent_aggregate total = sum(price), latest = max(from_unix(at)) into sales";
    folder.run(program).exits(0, &[]);
    let database = open(&folder, "c.db");
    let first_column = |block: &str| {
        let mut statement = database.prepare(block.split("```").next().unwrap()).unwrap();
        let show = |value: rusqlite::Result<Value>| match value.unwrap() {
            Value::Text(text) => text,
            other => format!("{other:?}"),
        };
        statement.query_map([], |row| row.get(0)).unwrap().map(show).collect::<String>()
    };
    let answers: Vec<String> =
        include_str!("../../docs/state.md").split("```sql\n").skip(1).map(first_column).collect();
    assert_eq!(answers, ["bdafcge", "bdafcge", "Integer(9915)", "bacedfg"]);
}

const WINDOW: &str = "window tumbling(10s, on: from_unix(s)) | aggregate count()";

#[test]
fn a_late_row_is_named_by_its_file_and_line() {
    let folder = Folder::with(&[
        ("in.csv", "s,note\n50,a\n60,b\n\n70,\"two\nlines\"\nbad,x\n2,skip\n\n3,c\n80,d\n"),
        ("in.jsonl", "{\"s\": 50}\n\n{\"s\": 60}\n{\"s\": 70}\n{\"s\": 3}\n"),
        ("in.json", "[\n{\"s\": null},\n{\"s\": 1}\n]\n"),
        ("last.json", "[\n{\"s\": 1},\n{\n\"s\": null\n}\n]\n"),
        ("in.txt", "50\n60 70\n80 90 3\n"),
    ]);
    let csv = "csv('in.csv', batch: 2, schema: {s: int}, rejects: discard()) | filter note != 'skip'";
    let cases = [
        (csv.to_owned(), "in.csv:10"),
        (format!("{} | partition_by note | parallelism_hint 3", csv.replace("batch: 2", "batch: 3")), "in.csv:10"),
        ("jsonl('in.jsonl', batch: 2) | shuffle | parallelism_hint 2".to_owned(), "in.jsonl:5"),
        ("jsonl('in.json')".to_owned(), "in.json:2"),
        ("jsonl('last.json')".to_owned(), "last.json:3"),
        ("lines('in.txt', batch: 1) | each word in split(line) | map s = int(word)".to_owned(), "in.txt:3"),
    ];
    for (source, place) in cases {
        for mode in MODES {
            folder.run_with(&format!("from {source} | {WINDOW}"), mode).exits(1, &[&format!("{place}: a row is late")]);
        }
    }
    folder.pipe(b"s,k\n1,a\n,b\n", &format!("from csv('-') | {WINDOW}")).exits(1, &[":3: a row is late"]);
}

#[test]
fn a_late_row_is_found_far_into_a_file_and_after_a_restart() {
    let rows = "100,some text to fill several chunks\n".repeat(80_000);
    let folder = Folder::with(&[("in.csv", &format!("s,note\n{rows},no time\n{rows}")), ("log.csv", "s,note\n50,a\n")]);
    folder.run(&format!("from csv('in.csv') | {WINDOW}")).exits(1, &["in.csv:80002: a row is late"]);
    let program = &format!("checkpoint sqlite('c.db'); from csv('log.csv') | {WINDOW}");
    folder.run(program).exits(0, &[]);
    folder.append("log.csv", &format!("{rows}3,late\n"));
    folder.run(program).exits(1, &["log.csv:80003: a row is late"]);
}

#[test]
fn a_late_row_with_no_line_is_named_by_its_file_or_its_source() {
    let folder = Folder::with(&[("in.csv", "s\n50\n3\n")]);
    folder.run("from csv('in.csv') | into parquet('in.parquet')").exits(0, &[]);
    folder.run(&format!("from parquet('in.parquet', batch: 1) | {WINDOW}")).exits(1, &["in.parquet: a row is late"]);
    let aggregated = format!("from csv('in.csv', batch: 1) | aggregate s = max(s) | {WINDOW}");
    folder.run(&aggregated).exits(1, &["error: a row is late", "stems from csv \"in.csv\""]);
}

#[test]
fn two_unnamed_sources_of_one_path_have_a_metric_each() {
    let folder = Folder::with(&[("log", "a\n")]);
    let pipeline = "from lines('log', follow: true) | into discard();";
    let mut server = Server::start(&folder, &pipeline.repeat(2));
    let samples = eventually(|| {
        let metrics = server.get("/metrics");
        let samples: Vec<_> = metrics.lines().filter(|line| line.starts_with("trq_backlog_bytes{")).collect();
        if samples.is_empty() { Err(metrics) } else { Ok(samples.join("\n")) }
    });
    assert!(samples.contains(r#"{source="lines \"log\""}"#) && samples.contains(r#"\"log\" #2"}"#), "{samples}");
    server.run.stop();
}
