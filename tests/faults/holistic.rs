//! `count_distinct`, `median` and `quantile` keep all their values. Over many batches they stay exact, and a commit
//! writes little more than the new values.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::Connection;

use crate::support::{Folder, MODES, trq};

const CALLS: &str = "d = count_distinct(v), s = count_distinct('a long prefix ' + string(v)), m = median(v), \
    q = quantile(v, 0.25)";

/// Key 0 has most rows, keys 1 to 3 have some, and each of the others has a few. Values repeat, and some are null.
fn events(end: i64, batch: i64) -> String {
    format!(
        "from range({end}, batch: {batch}) | each at = timestamp('2024-01-01') + n * 1s,
        k = if n % 2 == 0 then 0 else if n % 10 == 1 then 100 + n % 301 else 1 + n % 3,
        v = if n % 13 == 0 then null else n * n % 1009 - n % 7 * 100"
    )
}

fn key_of(n: i64) -> i64 {
    match (n % 2, n % 10) {
        (0, _) => 0,
        (_, 1) => 100 + n % 301,
        _ => 1 + n % 3,
    }
}

fn quantile(mut values: Vec<i64>, share: f64) -> String {
    values.sort_unstable();
    let Some(last) = values.len().checked_sub(1) else { return String::new() };
    let position = share * last as f64;
    let (low, high) = (values[position.floor() as usize] as f64, values[position.ceil() as usize] as f64);
    format!("{:?}", low + (high - low) * position.fract())
}

/// The results of [`CALLS`] over the rows before `end`, for each key that has a row from `start` on.
fn expected_rows(start: i64, end: i64) -> String {
    let mut text = String::new();
    for key in (start..end).map(key_of).collect::<BTreeSet<_>>() {
        let rows = (0..end).filter(|&n| key_of(n) == key && n % 13 != 0);
        let values: Vec<i64> = rows.map(|n| n * n % 1009 - n % 7 * 100).collect();
        let distinct = BTreeSet::from_iter(&values).len();
        text += &format!("{key},{distinct},{distinct},{},{}\n", quantile(values.clone(), 0.5), quantile(values, 0.25));
    }
    text
}

fn without_header(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rows)| rows)
}

fn state_program(store: &str, calls: &str, end: i64) -> String {
    format!(
        "checkpoint sqlite('c.db'); state totals = {store};
        {} | group_by k | persistent_aggregate {calls} into totals | project k, d, s, m, q | sort k;
        query all() = from totals | project k, d, s, m, q | sort k",
        events(end, 50)
    )
}

#[test]
fn a_state_is_exact_after_every_batch_and_restart() {
    let with_reducer = format!("avg(v), {CALLS}, first(v)");
    let other_modes: [&[&str]; 2] = [&["--processes", "2"], &["--memory-limit", "16MB"]];
    let stores = ["memory()", "sqlite('c.db')", "sqlite('s.db')"].into_iter().cycle();
    for (mode, store) in MODES.into_iter().chain(other_modes).zip(stores) {
        for calls in [CALLS, &with_reducer] {
            let folder = Folder::new();
            for (start, end) in [(0, 50), (50, 700), (700, 750), (750, 1500)] {
                let expected: String = (start..end).step_by(50).map(|first| expected_rows(first, first + 50)).collect();
                let outcome = folder.run_with(&state_program(store, calls, end), mode);
                assert_eq!(without_header(outcome.text()), expected, "{store} {mode:?}");
            }
            folder.write("p.trq", state_program(store, calls, 1500));
            assert_eq!(without_header(folder.trq(&["query", "p.trq", "all"]).text()), expected_rows(0, 1500));
        }
    }
}

#[test]
fn a_state_counts_values_of_any_type_as_an_aggregate_does() {
    let calls = "a = count_distinct({x: n % 50, y: [string(n % 3), null]}), b = count_distinct(null),
        c = count_distinct(f), d = count_distinct([f]), e = count_distinct(n % 2 == 0), low = quantile(f, 0),
        high = quantile(f, 1), middle = median(f)";
    let floats = "each f = if n % 5 == 0 then float(['NaN', '-0.0', '0.0', '-inf'][n % 4]) else float(n % 90)";
    let folder = Folder::new();
    for end in [200, 400] {
        let program = format!(
            "state s = sqlite('s.db'); query all() = from s;
            from range({end}, batch: 20) | {floats} | persistent_aggregate {calls} into s"
        );
        let expected = folder.run(&format!("from range({end}) | {floats} | aggregate {calls}"));
        assert_eq!(folder.run_with(&program, &["--query", "all"]).text(), expected.text());
    }
}

#[test]
fn groups_that_are_evicted_from_memory_are_read_again() {
    let padding = "x".repeat(400);
    let program = format!(
        "state s = sqlite('s.db'); query all() = from s | sort k;
        from range(36_000, batch: 2000) | each k = n // 2000 % 6, text = '{padding}' + string(n % 23_000)
        | group_by k | persistent_aggregate d = count_distinct(text) into s"
    );
    let outcome = Folder::new().run_with(&program, &["--query", "all", "--memory-limit", "16MB"]);
    outcome.has_rows("k,d / 0,5000 / 1,5000 / 2,5000 / 3,5000 / 4,5000 / 5,5000");
}

fn packed_tables(database: &Connection) -> Vec<String> {
    let mut tables = database.prepare("SELECT name FROM sqlite_master WHERE name GLOB '_trq_packed_*'").unwrap();
    tables.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// The table, key and value of every packed row.
fn packed_rows(folder: &Folder) -> BTreeSet<(String, Vec<u8>, Vec<u8>)> {
    let database = Connection::open(folder.path().join("c.db")).unwrap();
    let mut rows = BTreeSet::new();
    for table in packed_tables(&database) {
        let mut select = database.prepare(&format!("SELECT key, value FROM {table}")).unwrap();
        let found = select.query_map([], |row| Ok((table.clone(), row.get(0)?, row.get(1)?))).unwrap();
        rows.extend(found.map(Result::unwrap));
    }
    rows
}

#[test]
fn a_commit_writes_little_more_than_the_new_values() {
    let calls = "count_distinct(n), median(n)";
    for (state, step) in [
        ("state s = memory();", format!("persistent_aggregate {calls} into s")),
        ("state s = sqlite('c.db');", format!("persistent_aggregate {calls} into s")),
        ("", format!("window session(1h, on: timestamp('2024-01-01') + n * 1ms) | aggregate {calls}")),
    ] {
        let folder = Folder::new();
        let rows_after = |end: u32| {
            folder.run(&format!("checkpoint sqlite('c.db'); {state} from range({end}, batch: 10_000) | {step}")).text();
            packed_rows(&folder)
        };
        let (before, after) = (rows_after(20_000), rows_after(20_100));
        let written: usize = after.difference(&before).map(|(_, key, value)| key.len() + value.len()).sum();
        // Each of the two calls packs a value in 9 bytes.
        assert!((1800..2400).contains(&written), "{written} bytes for {state} {step}");
    }
}

#[test]
fn values_are_hidden_and_go_with_their_state() {
    let folder = Folder::new();
    let run = |store: &str, end: i64, flags: &[&str]| {
        folder.write("p.trq", state_program(store, CALLS, end));
        folder.trq(&[&["run", "p.trq"], flags].concat())
    };
    let all = || without_header(folder.trq(&["query", "p.trq", "all"]).text()).to_owned();
    run("memory()", 500, &[]).text();
    assert!(!folder.trq(&["status", "p.trq"]).text().contains("_trq_"));

    // The table is another state of the same name, in the same store.
    run("sqlite('c.db')", 1000, &[]).exits(1, &["the state `totals` was in memory, and its rows are not carried over"]);
    run("sqlite('c.db')", 500, &["--accept-change"]).text();
    run("memory()", 1000, &[]).text();
    assert_eq!(all(), expected_rows(0, 1000));

    folder.trq(&["reset", "p.trq", "--yes"]).text();
    assert!(packed_rows(&folder).is_empty());
    run("memory()", 300, &[]).text();
    assert_eq!(all(), expected_rows(0, 300));
}

#[test]
fn a_missing_chunk_of_values_is_an_error() {
    let folder = Folder::new();
    let program =
        |end: u32| format!("state s = sqlite('c.db'); from range({end}) | persistent_aggregate median(n) into s");
    folder.run(&program(5000)).text();
    let database = Connection::open(folder.path().join("c.db")).unwrap();
    for table in packed_tables(&database) {
        database.execute(&format!("DELETE FROM {table} WHERE key = x'028000000000000002'"), []).unwrap();
    }
    folder.run(&program(5001)).exits(1, &["a state is damaged", "trq reset"]);
}

#[test]
fn groups_that_were_stored_as_one_list_go_on() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-1-large-groups");
    let program = &fixture.join("program.trq").display().to_string();
    let folder = Folder::copy_of(&fixture.join("saved"));
    let expected = |end: u32| {
        let calls = "aggregate count_distinct(v), median(v) | sort k";
        folder.run(&format!("from range({end}) | each k = n % 2, v = n * n % 1009 | group_by k | {calls}"))
    };
    // The first run only reads, and the second gives a row to one of the two groups.
    for end in [600, 601, 900, 1500] {
        folder.trq(&["run", program, "--param", &format!("end={end}")]).text();
        for state in ["in_table", "in_memory"] {
            assert_eq!(folder.trq(&["query", program, state]).text(), expected(end).text());
        }
    }
    folder.trq(&["run", program, "--param", "end=1600", "--drain"]).text();
    assert_eq!(folder.read("sessions.csv"), expected(1600).text());
}

#[test]
fn a_crash_while_stored_lists_are_moved_loses_and_doubles_nothing() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-1-large-groups");
    let program = &fixture.join("program.trq").display().to_string();
    let run = ["run", program, "--param", "end=800"];
    let calls = "aggregate count_distinct(v), median(v) | sort k";
    let expected =
        Folder::new().run(&format!("from range(800) | each k = n % 2, v = n * n % 1009 | group_by k | {calls}"));
    for step in 1.. {
        let folder = Folder::copy_of(&fixture.join("saved"));
        let first = trq(folder.path(), &run).env("TRQ_CRASH_AT", step.to_string()).output().unwrap();
        folder.trq(&run).text();
        for state in ["in_table", "in_memory"] {
            assert_eq!(folder.trq(&["query", program, state]).text(), expected.text(), "after step {step}");
        }
        if first.status.success() {
            break;
        }
    }
}

#[test]
fn long_sessions_are_exact_across_batches_and_restarts() {
    let program = |end: i64| {
        let window =
            format!("window session(1d, on: at) | group_by k | aggregate {CALLS} | project k, d, s, m, q | sort k");
        format!("checkpoint sqlite('c.db'); {} | {window}", events(end, 50))
    };
    for mode in MODES {
        let folder = Folder::new();
        for end in [50, 700, 750, 2000] {
            folder.run_with(&program(end), mode).text();
        }
        let drained = folder.run_with(&program(3000), &[mode, &["--drain"]].concat());
        assert_eq!(without_header(drained.text()), expected_rows(0, 3000), "{mode:?}");
    }
}

#[test]
fn a_session_does_not_grow_with_values_that_repeat() {
    let folder = Folder::new();
    for end in (2000..=20_000).step_by(2000) {
        let window = "window session(1h, on: timestamp('2024-01-01') + n * 1ms) | aggregate count_distinct(n % 500)";
        folder.run(&format!("checkpoint sqlite('c.db'); from range({end}, batch: 1000) | {window}")).text();
        let saved: usize = packed_rows(&folder).iter().map(|(_, _, value)| value.len()).sum();
        assert!(saved < 5 * 500 * 9, "{saved} bytes after {end} rows");
    }
}

#[test]
fn distinct_strings_are_counted_under_a_memory_limit() {
    let strings = "from range(400_000) | each text = 'a string that is not inline ' + string(n % 300_000)";
    for (grouping, rows) in [("", "d / 300000"), ("group_by k = n % 2 |", "d / 150000 / 150000")] {
        let program = format!("{strings} | {grouping} aggregate d = count_distinct(text) | project d");
        Folder::new().run_with(&program, &["--memory-limit", "16MB"]).has_rows(rows);
    }
}
