//! Windows as a user meets them. Their arithmetic is checked against a model in `src/generated_tests/windows.rs`.

use std::io::{BufRead, BufReader};

use crate::support::{Folder, MODES, prints, prints_after, trq};

const WITH_A_LATE_ROW: &str =
    r#"from batches([[{s: 5, u: "a"}, {s: 25, u: "b"}], [{s: 12, u: "c"}, {s: null, u: "d"}]])"#;

#[test]
fn windows_count_rows_in_order_and_before_grouping() {
    prints_after(
        "from range(5, batch: 2)",
        &[
            ("window tumbling(3) | aggregate sum(n)", "window_start,window_end,sum_n / 0,3,3 / 3,6,7"),
            (
                "window tumbling(4) | group_by odd = n % 2 | aggregate sum(n) | sort window_end, odd",
                "window_start,window_end,odd,sum_n / 0,4,0,2 / 0,4,1,4 / 4,8,0,4",
            ),
            (
                "partition n | parallelism_hint 2 | filter n > 0 | window tumbling(2) | aggregate first(n) | project first_n",
                "first_n / 1 / 3",
            ),
            (
                "window tumbling(5) | aggregate share = sum(n) / (window_end - window_start) | project share",
                "share / 2.0",
            ),
            ("filter n > 9 | window tumbling(2) | aggregate count()", "window_start,window_end,count"),
        ],
    );
}

#[test]
fn a_hint_after_window_counts_for_the_stage_of_its_aggregate() {
    prints(&[(
        "from range(2) | each before = partition_count() | window tumbling(2) | parallelism_hint 3
         | aggregate before = max(before) | map before, after = partition_count(), place = partition_index()",
        "before,after,place / 1,3,0",
    )]);
}

#[test]
fn a_filter_on_keys_does_not_change_what_is_counted_or_late() {
    prints(&[(
        "from range(6) | window tumbling(3) | group_by k = n % 2 | aggregate count() | filter k == 0 | sort window_end",
        "window_start,window_end,k,count / 0,3,0,2 / 3,6,0,1",
    )]);
}

#[test]
fn late_rows_keep_their_fields_are_counted_and_compute_nothing() {
    let program = format!(
        r#"{WITH_A_LATE_ROW} | window tumbling(10s, on: from_unix(s), late: csv("late.csv"))
           | aggregate x = sum(100 // (s - 12)) | project x"#
    );
    for mode in MODES {
        let folder = Folder::new();
        let outcome = folder.run_with(&program, mode);
        outcome.has_rows("x / -15 / 7");
        outcome.exits(0, &["2 late rows"]);
        assert_eq!(folder.read("late.csv"), "s,u\n12,c\n,d\n");
    }
}

#[test]
fn a_late_row_with_no_sink_stops_the_run_and_says_why() {
    let old = format!("{WITH_A_LATE_ROW} | window tumbling(10s, on: from_unix(s)) | aggregate count()");
    let at = |time: &str| format!("from rows([{{t: {time}}}]) | window tumbling(1d, on: t) | aggregate count()");
    Folder::new().fails(
        1,
        &[
            (&old, &["late", "1970-01-01T00:00:12Z", "1970-01-01T00:00:25Z", "lateness:", "late: discard()"]),
            (&at("null"), &["its time is null"]),
            (&at(r#"date("9999-12-31")"#), &["outside the years"]),
        ],
    );
}

#[test]
fn a_time_far_ahead_is_late_only_with_a_checkpoint() {
    let folder = Folder::with(&[("in.csv", "t\n2020-01-01\n2999-01-01\n")]);
    let program = |start: &str, options: &str| {
        format!(
            r#"{start} from csv("in.csv") | window tumbling(1d, on: t{options}) | aggregate count() | project count"#
        )
    };
    folder.run(&program("", "")).has_rows("count / 1 / 1");
    folder.run(&program(r#"checkpoint sqlite("a.db");"#, "")).exits(1, &["more than 1d past the clock", "max_ahead:"]);
    folder.run_with(&program(r#"checkpoint sqlite("a.db");"#, ", late: discard()"), &["--drain"]).has_rows("count / 1");
    folder.run(&program(r#"checkpoint sqlite("b.db");"#, ", max_ahead: 365_000d")).has_rows("count / 1");
}

#[test]
fn extreme_sizes_and_gaps_in_time_neither_overflow_nor_hang() {
    let far_apart = r#"from rows([{t: timestamp("0001-01-01T00:00:00Z")}, {t: timestamp("9000-01-01T00:00:00Z")}])"#;
    prints_after(
        far_apart,
        &[
            ("window sliding(2ms, 1ms, on: t) | aggregate count() | aggregate n = count()", "n / 4"),
            (
                "window session(365_000d, on: t, lateness: 100_000_000d) | aggregate count() | project count",
                "count / 1 / 1",
            ),
        ],
    );
    prints(&[
        (
            "from range(3) | window tumbling(9_223_372_036_854_775_807) | aggregate count()",
            "window_start,window_end,count / 0,9223372036854775807,3",
        ),
        (
            "from range(20_000) | window sliding(20_000, 1) | aggregate n = count() | aggregate count(), sum(n)",
            "count,sum_n / 39999,400000000",
        ),
    ]);
    let too_far =
        "from range(2) | window sliding(9_223_372_036_854_775_807, 2_305_843_009_213_693_952) | aggregate count()";
    Folder::new().fails(1, &[(too_far, &["does not fit in an int"])]);
}

#[test]
fn each_misuse_is_a_compile_error() {
    let folder = Folder::with(&[("in.csv", "t,n\n2020-01-01,1\n")]);
    for (rest, said) in [
        ("window 5 | aggregate count()", "the kind of window"),
        ("window tumblng(5) | aggregate count()", "tumbling"),
        ("window sliding(5) | aggregate count()", "2 arguments"),
        ("window tumbling(0) | aggregate count()", "more than zero"),
        ("window tumbling(-1s) | aggregate count()", "more than zero"),
        ("window tumbling(1.5) | aggregate count()", "int or a duration"),
        ("window tumbling(365_001d) | aggregate count()", "at most 365000d"),
        ("window sliding(2, 3) | aggregate count()", "may not exceed"),
        ("window sliding(2s, 1) | aggregate count()", "both be ints"),
        ("window sliding(1d, 1ms) | aggregate count()", "86400000 windows"),
        ("window session(5, on: t) | aggregate count()", "must be a duration"),
        ("window tumbling(5, on: t) | aggregate count()", "takes no `on:`"),
        ("window tumbling(5s, on: n) | aggregate count()", "from_unix"),
        ("window tumbling(5s, lateness: -1s) | aggregate count()", "cannot be negative"),
        ("window tumbling(5s, max_ahead: 1s) | aggregate count()", "has none"),
        ("window tumbling(5s, latenes: 1s) | aggregate count()", "lateness"),
        ("window tumbling(5s, on: t, late: 3) | aggregate count()", "needs a sink"),
        ("window tumbling(5s, on: t, late: stdout()) | aggregate count()", "standard output"),
        (r#"window tumbling(5s, on: t, late: csv("in.csv")) | aggregate count()"#, "both an input and an output"),
        (r#"window tumbling(5s, on: t, late: csv("o.csv")) | aggregate count() | into csv("o.csv")"#, "this path"),
        ("window tumbling(5)", "follow it with"),
        ("window tumbling(5) | filter n > 0 | aggregate count()", "follow it with"),
        ("window tumbling(5) | group_by n | partition_aggregate count()", "follow it with"),
        ("group_by n | window tumbling(5) | aggregate count()", "group_by"),
        ("window tumbling(5) | group_by window_end = n | aggregate count()", "two fields called `window_end`"),
        ("window tumbling(5) | aggregate x in running(n)", "combiners and reducers"),
    ] {
        folder.run(&format!(r#"from csv("in.csv") | {rest}"#)).exits(2, &[said]);
    }
    let followed = r#"from csv("in.csv", follow: true) | window tumbling(5s, on: t) | aggregate count()"#;
    let writing =
        r#"query q() = from csv("in.csv") | window tumbling(5s, on: t, late: csv("l.csv")) | aggregate count()"#;
    folder.fails(2, &[(followed, &["late: discard()"]), (writing, &["writes nothing"])]);
}

#[test]
fn a_window_in_a_query_is_over_its_one_batch() {
    let program = "query q() = from range(3) | window tumbling(2) | aggregate count() | project count";
    Folder::new().trq(&["query", "-e", program, "q"]).has_rows("count / 2 / 1");
}

#[test]
fn a_table_may_be_made_of_windows_and_is_outside_the_checkpoint() {
    let program = r#"checkpoint sqlite("c.db");
        table sums by window_start = from range(5) | window tumbling(2) | aggregate total = sum(n);
        from range(3, 5) | state_query sums by n | project total"#;
    Folder::new().run(program).has_rows("total /  / 4");
}

#[test]
fn the_last_batch_of_all_sources_empties_chained_windows() {
    let folder = Folder::new();
    let program = r#"from range(5) | window tumbling(2) | aggregate s = sum(n) | window tumbling(9) | aggregate s = sum(s)
                     | map s, batch = txid();
                     from range(3, batch: 1) | into discard()"#;
    folder.prints(&[(program, "s,batch / 10,3")]);
}

#[test]
fn a_window_by_arrival_closes_while_no_rows_come() {
    let folder = Folder::with(&[("in.txt", "a\nb\n")]);
    let program = r#"from lines("in.txt", follow: true) | window tumbling(50ms) | aggregate n = count() | project n"#;
    let mut run = trq(folder.path(), &["run", "--format", "jsonl", "-e", program]).spawn().unwrap();
    let line = BufReader::new(run.stdout.take().unwrap()).lines().next();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(line.unwrap().unwrap(), r#"{"n":2}"#);
}

#[test]
fn a_file_with_a_backlog_holds_the_watermark() {
    let times = "s\n0\n10\n20\n30\n";
    let folder = Folder::with(&[("in/a.csv", times), ("in/b.csv", &times.replace("0\n", "1\n"))]);
    let program = r#"from csv("in/", follow: true, batch: 2) | window tumbling(20s, on: from_unix(s), late: discard())
                     | aggregate count() | project count"#;
    folder.run_with(program, &["--drain"]).has_rows("count / 4 / 4");
}

#[test]
fn a_changed_window_is_refused_and_draining_moves_the_watermark() {
    let folder = Folder::with(&[("in.csv", "s\n1\n2\n")]);
    let run = |window: &str, flags: &[&str]| {
        let program = format!(
            r#"checkpoint sqlite("c.db"); from csv("in.csv") | window {window} | aggregate sum(s) | project sum_s"#
        );
        folder.run_with(&program, flags)
    };
    run("tumbling(10s, on: from_unix(s))", &[]).exits(0, &[]);
    run("tumbling(20s, on: from_unix(s))", &[]).exits(1, &["--accept-change"]);
    run("sliding(10s, 10s, on: from_unix(s), late: discard())", &["--drain"]).has_rows("sum_s / 3");
    folder.write("in.csv", "s\n1\n2\n9\n");
    run("tumbling(10s, on: from_unix(s))", &[]).exits(1, &["a row is late"]);
}

#[test]
fn a_restart_between_batches_changes_nothing() {
    let windows = ["sliding(7, 3)", "sliding(20s, 6s, OPTIONS)", "session(5s, OPTIONS)"];
    let aggregates = ["count(), avg(id), median(id), max(k), count_distinct(s)", "sum(id), collect(id), last(k)"];
    for (seed, (window, aggregates)) in (0..).zip(windows.iter().flat_map(|window| aggregates.map(|it| (window, it)))) {
        let mut dice = fastrand::Rng::with_seed(seed);
        let window = window.replace("OPTIONS", "on: from_unix(s), lateness: 9s, late: discard()");
        let folder = Folder::new();
        let rows_of = |start: &str, hint: u32, flags: &[&str]| -> Vec<String> {
            let program = format!(
                r#"{start} from csv("in.csv", batch: 8) | window {window} | group_by k | aggregate {aggregates}
                   | parallelism_hint {hint}"#
            );
            folder
                .run_with(&program, &[&["--format", "jsonl"], flags].concat())
                .text()
                .lines()
                .map(Into::into)
                .collect()
        };
        let (checkpoint, mut input, mut restarted) =
            (r#"checkpoint sqlite("c.db");"#, "id,k,s\n".to_owned(), Vec::new());
        for id in 0..64 {
            input += &format!("{id},{},{}\n", ["a", "", "a key that is long"][dice.usize(..3)], id + dice.i32(0..20));
            if id % 8 == 7 && dice.u8(..4) > 0 || id == 63 {
                folder.write("in.csv", &input);
                restarted.extend(rows_of(checkpoint, dice.u32(1..4), MODES[dice.usize(..3)]));
            }
        }
        restarted.extend(rows_of(checkpoint, 2, &["--drain"]));
        let mut unbroken = rows_of("", 1, &[]);
        restarted.sort();
        unbroken.sort();
        assert!(unbroken.len() > 5);
        assert_eq!(restarted, unbroken, "{window} | {aggregates}");
    }
}
