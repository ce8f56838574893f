//! Timed streams, from the command line. `src/generated_tests/timed_model.rs` compares their operators with a model.

use crate::background::Running;
use crate::support::{Folder, MODES};

const CHECKPOINT: &str = "checkpoint sqlite('c.db');";

/// Two timed streams, `a` with the fields `k` and `s`, and `b` with `k` and `t`. Their times are in seconds.
fn streams(batch: usize) -> String {
    format!(
        "let a = from csv('a.csv', batch: {batch}) | event_time from_unix(s), lateness: 5s, late: discard();
         let b = from csv('b.csv', batch: {batch}) | event_time from_unix(t), lateness: 5s, late: discard();"
    )
}

/// The row at 3 is late, since one at 14 comes before it.
fn two_files() -> Folder {
    Folder::with(&[("a.csv", "k,s\nx,1\ny,4\nx,2\nx,14\nx,3\ny,31\n"), ("b.csv", "k,t\nx,2\nz,7\ny,9\nx,30\n")])
}

/// The printed rows without their header, sorted, with ` / ` between them.
fn sorted_rows(folder: &Folder, program: &str, flags: &[&str]) -> String {
    let outcome = folder.run_with(program, flags);
    let mut rows: Vec<&str> = outcome.text().lines().skip(1).collect();
    rows.sort_unstable();
    rows.join(" / ")
}

/// Steps after `from a`, and their rows over `two_files`.
const CASES: [(&str, &str); 13] = [
    ("join b on k, within: [0s, 5s]", "x,1,2 / x,2,2 / y,4,9"),
    ("join b on k where s != t, within: 1s", "x,1,2"),
    ("left_join b on k, within: [0s, 5s]", "x,1,2 / x,14, / x,2,2 / y,31, / y,4,9"),
    ("right_join b on k, within: [0s, 5s]", "x,,30 / x,1,2 / x,2,2 / y,4,9 / z,,7"),
    ("full_join b on k, within: [1s, 4s]", "x,,30 / x,1,2 / x,14, / x,2, / y,,9 / y,31, / y,4, / z,,7"),
    ("semi_join b on k, within: [-12s, -1s]", "x,14"),
    ("anti_join b on k, within: 5s", "x,14 / y,31"),
    ("asof_join b on k, within: 20s", "x,1, / x,14,2 / x,2,2 / y,31, / y,4,"),
    ("dedupe k, within: 13s", "x,1 / y,31 / y,4"),
    ("group_by k | running sum(s), lead(s), keep: 12s", "x,1,1,2 / x,14,17, / x,2,3,14 / y,31,31, / y,4,4,"),
    ("rename t = s | merge b | window session(6s) | aggregate n = count() | project n", "2 / 7"),
    ("window tumbling(2s) | aggregate n = count() | window tumbling(20s) | aggregate m = count() | project m", "1 / 4"),
    (
        "window tumbling(20s) | group_by k | aggregate n = count() | group_by window_end | take 1 by n desc | project k, n",
        "x,3 / y,1",
    ),
];

#[test]
fn batches_and_modes_change_no_row() {
    let folder = two_files();
    for (steps, rows) in CASES {
        for (batch, mode) in [1, 2, 100].into_iter().zip(MODES) {
            let program = format!("{} from a | {steps}", streams(batch));
            assert_eq!(sorted_rows(&folder, &program, mode), rows, "{program}");
        }
    }
}

#[test]
fn three_processes_give_the_same_rows() {
    let folder = two_files();
    for (steps, rows) in CASES {
        let program = format!("{} from a | {steps} | parallelism_hint 4", streams(2));
        assert_eq!(sorted_rows(&folder, &program, &["--processes", "3"]), rows, "{program}");
    }
}

#[test]
fn queries_and_tables_give_all_that_they_hold_and_save_nothing() {
    let folder = two_files();
    let a = "from csv('a.csv') | event_time from_unix(s), lateness: 5s, late: discard()";
    let b = "from csv('b.csv') | event_time from_unix(t)";
    let program = format!(
        "{CHECKPOINT}
         query alone() = {a} | anti_join ({b}) on k, within: 5s | sort s;
         table totals by s = {a} | running total = sum(s) | project s, total;
         from csv('b.csv') | state_query totals by t + 1 | filter total is not null"
    );
    let outcome = folder.run(&program);
    outcome.has_rows("k,t,total / x,30,52");
    assert!(!outcome.stderr.contains("warning"), "a query is one batch, so its `sort` needs no warning");
    for _ in 0..2 {
        folder.trq(&["query", "-e", &program, "alone"]).has_rows("k,s / x,14 / y,31");
    }
}

#[test]
fn a_checkpoint_holds_rows_for_the_next_run_and_draining_gives_them() {
    let folder = Folder::with(&[("a.csv", "k,s\nx,1\ny,2\n"), ("b.csv", "k,t\nz,0\n")]);
    let program = format!("{CHECKPOINT} {} from a | left_join b on k, within: [0s, 10s]", streams(100));
    folder.run(&program).exits(0, &["some rows are held", "--drain"]);
    folder.append("b.csv", "x,8\n");
    assert_eq!(sorted_rows(&folder, &program, &[]), "x,1,8");
    assert_eq!(sorted_rows(&folder, &program, &["--drain"]), "y,2,");
    assert_eq!(sorted_rows(&folder, &program, &["--drain"]), "");

    // This would match the row that has been given as unmatched.
    folder.append("b.csv", "y,12\n");
    folder.run(&program).exits(0, &["1 late row"]);
}

#[test]
fn no_window_comes_twice_after_draining() {
    let folder = Folder::with(&[("a.csv", "s\n1\n12\n")]);
    let program = format!(
        "{CHECKPOINT} from csv('a.csv') | event_time from_unix(s), late: csv('late.csv')
         | window tumbling(10s) | aggregate s = sum(s) | window tumbling(30s) | aggregate s = sum(s) | project s"
    );
    folder.run_with(&program, &["--drain"]).has_rows("s / 13");
    folder.append("a.csv", "29\n30\n");
    folder.run_with(&program, &["--drain"]).has_rows("s / 30");
    assert_eq!(folder.read("late.csv"), "s\n29\n");
}

#[test]
fn what_is_remembered_outlasts_draining() {
    for (steps, rows) in [("dedupe k", "w,100"), ("running sum(s)", "w,100,101 / x,101,202")] {
        let folder = Folder::with(&[("a.csv", "k,s\nx,1\n")]);
        let program = format!("{CHECKPOINT} from csv('a.csv') | event_time from_unix(s) | {steps}");
        folder.run_with(&program, &["--drain"]).exits(0, &[]);
        folder.append("a.csv", "w,100\nx,101\n");
        assert_eq!(sorted_rows(&folder, &program, &["--drain"]), rows);
    }
}

#[test]
fn late_rows_go_to_their_sink_with_all_their_fields() {
    let folder = Folder::with(&[("a.csv", "id,s\n1,10\n2,8\n3,7\n4,\n5,99999999999\n6,11\n")]);
    for batch in [1, 4, 100] {
        let outcome = folder.run(&format!(
            "from csv('a.csv', batch: {batch}) | event_time from_unix(s), lateness: 2s, late: csv('late.csv') | project id"
        ));
        outcome.has_rows("id / 1 / 2 / 6");
        outcome.exits(0, &["3 late rows"]);
        assert_eq!(folder.read("late.csv"), "id,s\n3,7\n4,\n5,99999999999\n");
    }
}

#[test]
fn each_file_is_judged_by_its_own_rows() {
    let folder = Folder::with(&[("in/a.csv", "s\n100\n101\n102\n"), ("in/b.csv", "s\n1\n2\n3\n")]);
    for start in ["", CHECKPOINT] {
        let program = format!("{start} from csv('in/', batch: 2) | event_time from_unix(s) | running sum(s) | drop s");
        folder.run_with(&program, &["--drain"]).has_rows("sum_s / 1 / 3 / 6 / 106 / 207 / 309");
    }
}

#[test]
fn the_error_for_a_late_row_says_where_and_why() {
    for (cell, why) in [
        ("7", "3s before that of an earlier row"),
        ("", "its time is null"),
        ("99999999999", "more than 10m past the clock"),
    ] {
        let folder = Folder::with(&[("a.csv", &format!("id,s\n1,10\n2,{cell}\n"))]);
        for flags in [&[][..], &["--processes", "3"]] {
            let outcome = folder.run_with("from csv('a.csv') | event_time from_unix(s), lateness: 2s", flags);
            outcome.exits(1, &["a.csv:3: a row is late", why, "late: discard()"]);
        }
    }

    let folder = Folder::with(&[("in/a.csv", "s\n10\n")]);
    let program = format!("{CHECKPOINT} from csv('in/') | event_time from_unix(s)");
    folder.run(&program).exits(0, &[]);
    folder.write("in/b.csv", "s\n9\n");
    folder.run(&program).exits(1, &["b.csv:2: a row is late", "the watermark has reached"]);
}

#[test]
fn an_idle_source_lets_the_last_window_close() {
    let folder = Folder::with(&[("a.csv", "s\n1\n1\n")]);
    let program = "from csv('a.csv', follow: true) | event_time from_unix(s), idle: 50ms, late: discard()
                   | window tumbling(100ms) | aggregate n = count() | project n | into csv('out.csv')";
    let mut run = Running::start(&folder, program, &[]);
    run.reaches("n / 2", || std::fs::read_to_string(folder.path().join("out.csv")).unwrap_or_default());
    run.stop();
}

#[test]
fn a_changed_operator_is_refused_until_its_rows_may_be_discarded() {
    for (old, new, rows) in [
        ("dedupe k, within: 1h", "dedupe k, within: 2h", "x,3"),
        ("running sum(s)", "running sum(s), last: 5", "x,3,3"),
        ("left_join b on k, within: 9s", "left_join b on k, within: 8s", "x,3,"),
        ("left_join b on k, within: 9s", "each z = 0 | left_join b on k, within: 9s", "x,3,0,"),
        ("filter true", "dedupe k", "x,3"),
    ] {
        let folder = Folder::with(&[("a.csv", "k,s\nx,1\n"), ("b.csv", "k,t\nx,2\n")]);
        let program = |steps: &str| format!("{CHECKPOINT} {} from a | {steps}", streams(100));
        folder.run(&program(old)).exits(0, &[]);
        folder.append("a.csv", "x,3\n");
        folder.run(&program(new)).exits(1, &["--accept-change"]);
        assert_eq!(sorted_rows(&folder, &program(new), &["--accept-change", "--drain"]), rows, "{new}");
    }
}

#[test]
fn a_refusal_shows_both_definitions_and_no_layout() {
    let folder = two_files();
    folder.run(&format!("{CHECKPOINT} from csv('a.csv') | dedupe k")).exits(0, &[]);
    let outcome = folder.run(&format!("{CHECKPOINT} from csv('a.csv') | dedupe k, s"));
    outcome.exits(1, &["stored:  dedupe k\n", "program: dedupe k, s\n"]);
}

#[test]
fn a_window_is_known_by_its_start_under_any_name() {
    let steps = "window tumbling(20s) | group_by k | aggregate n = count() | rename w = window_start | map start = w, n
                 | group_by start | max_by n | window tumbling(1m) | aggregate n = sum(n) | project n";
    let outcome = two_files().run(&format!("{} from a | {steps}", streams(1)));
    outcome.has_rows("n / 4");
    assert!(!outcome.stderr.contains("starts afresh"), "{}", outcome.stderr);
}

#[test]
fn event_time_and_later_steps_may_change_freely() {
    let folder = Folder::with(&[("a.csv", "k,s\nx,10\ny,20\n")]);
    let run = |options: &str, end: &str| {
        let start = format!("{CHECKPOINT} from csv('a.csv') | event_time from_unix(s), late: discard(){options}");
        sorted_rows(&folder, &format!("{start} | running total = sum(s) | {end}"), &[])
    };
    assert_eq!(run("", "filter k == 'x' | project total"), "10");
    // The watermark stays at 20.
    folder.append("a.csv", "z,19\nz,90\n");
    assert_eq!(run(", lateness: 1m", "project k, total"), "y,30");
}

#[test]
fn check_says_whether_batches_can_change_each_output() {
    let folder = two_files();
    let verdict = |steps: &str| {
        let outcome = folder.trq(&["check", "-e", &format!("{} {steps}", streams(2))]);
        outcome.text().lines().last().unwrap().to_owned()
    };
    for (steps, _) in CASES {
        assert_eq!(verdict(&format!("from a | {steps}")), "  # does not depend on batches", "{steps}");
    }
    // A window gives one row for each key and time, so its keys leave no ties.
    let counts = "from a | window tumbling(9s) | group_by k | aggregate c = count()";
    for steps in [format!("{counts} | group_by k | running lag(c)"), format!("from b | asof_join ({counts}) on k")] {
        assert_eq!(verdict(&steps), "  # does not depend on batches", "{steps}");
    }
    for (steps, cause) in [
        ("from a | sort s", "`sort` starts afresh in each batch"),
        ("from a | each at = now()", "`each` asks for the clock, its batch or its partition"),
        ("from a | shuffle | dedupe k", "the order of arrival after `shuffle` decides which rows `dedupe` keeps"),
        (
            "state s = memory(); from a | merge a | persistent_aggregate last(k) into s",
            "the order of arrival after `merge` decides what a reducer gives",
        ),
        (
            "state s = memory(); from a | merge a | partition_persist s by k",
            "the order of arrival after `merge` decides which row of a key is the last",
        ),
        (
            "from a | running n = lead(s), keep: 9s | dedupe s",
            "the order of arrival after `lead` decides which rows `dedupe` keeps",
        ),
        (
            "from a | window tumbling(9s) | group_by k | aggregate c = count() | running lag(c)",
            "the order of arrival after `window` decides ties in time for `running`",
        ),
        ("from range(3) | event_time from_unix(n), idle: 1m", "`idle:` goes by the clock"),
        ("from range(3) | join (from range(3)) on n", "`join` matches rows only within a batch"),
        (
            "from a | window session(1s) | group_by k | aggregate count() | group_by window_start | take 1",
            "`take` starts afresh in each batch",
        ),
    ] {
        assert_eq!(verdict(steps), format!("  # depends on batches: {cause}"));
    }
}

#[test]
fn explain_says_what_is_held_and_warns_if_that_is_for_ever() {
    let folder = two_files();
    for (steps, note) in [
        ("dedupe k, within: 1h", "# holds each key until the watermark is 1h past its row"),
        ("dedupe k", "# warning: holds every key for ever"),
        ("join b on k, within: [-1m, 30m]", "until the watermark is 30m past it, and one of the other 1m"),
        ("asof_join b on k", "latest of each key for ever; `within:` bounds that"),
        ("running sum(s)", "for ever; `keep:` bounds that"),
        ("running sum(s), keep: 1d", "until it has been quiet for 1d"),
        ("window tumbling(1m) | aggregate count()", "# holds each window until the watermark reaches its end"),
    ] {
        let outcome = folder.trq(&["explain", "-e", &format!("{} from a | {steps}", streams(2))]);
        assert!(outcome.text().contains(note), "{}", outcome.text());
    }
}

#[test]
fn a_join_goes_on_when_its_sides_get_their_types() {
    let folder = Folder::with(&[("a.csv", "k,at,x\n1,2024-01-01T00:00:00Z,\n"), ("b.csv", "k,seen,y\n")]);
    let program = format!(
        "{CHECKPOINT} from csv('a.csv', name: 'a') | event_time at
         | join (from csv('b.csv', name: 'b') | event_time seen) on k, within: 1h | project k, x, y"
    );
    folder.run(&program).exits(0, &[]);
    folder.write("a.csv", "k,at,x\n1,2024-01-01T00:00:00Z,\n1,2024-01-01T00:00:01Z,5\n");
    folder.write("b.csv", "k,seen,y\n1,2024-01-01T00:10:00Z,z\n");
    assert_eq!(sorted_rows(&folder, &program, &[]), "1,,z / 1,5,z");
}
