//! What `trq status` and the metrics say of watermarks and held rows, and `trq rewind`.
//!
//! Times are written as seconds since 1970. A row at 31536000, which is 1971, is one with a wrong clock.

use std::path::Path;

use crate::background::{Server, eventually};
use crate::support::{Folder, Outcome};

/// A checkpoint, the timed streams `a` and `b` if it uses them, and the rest of a program.
fn timed(rest: &str) -> String {
    let mut program = "checkpoint sqlite('db');".to_owned();
    for name in ["a", "b"].into_iter().filter(|name| *name == "a" || rest.contains("join b")) {
        program += &format!("let {name} = from csv('{name}.csv', name: '{name}') | event_time from_unix({name}t);");
    }
    format!("{program} from a | {rest}")
}

fn rewind(folder: &Folder, program: &str, second: u32) -> Outcome {
    folder.trq(&["rewind", "-e", program, &format!("1970-01-01T00:00:{second:02}Z")])
}

#[track_caller]
fn status_has(folder: &Folder, program: &str, lines: &str) {
    let status = folder.trq(&["status", "-e", program]);
    assert!(status.text().contains(&(lines.replace(" / ", "\n  ") + "\n")), "no {lines:?} in:\n{}", status.text());
}

#[test]
fn status_shows_watermarks_held_rows_and_the_slowest_source() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,10\n2,20\n2,30\n"), ("b.csv", "k,bt\n1,12\n")]);
    let program = &timed("dedupe k, within: 1m | left_join b on k, within: 1m | map k");
    status_has(&folder, program, "event_time of a / watermark: none yet");
    status_has(&folder, program, "dedupe of a / holds 0 rows");
    assert_eq!(folder.names(""), ["a.csv", "b.csv"]);

    folder.run(program).has_rows("k / 1");
    status_has(&folder, program, "event_time of a / watermark: 1970-01-01T00:00:30Z / waits for a later row in a");
    status_has(&folder, program, "event_time of b / watermark: 1970-01-01T00:00:12Z");
    status_has(&folder, program, "dedupe of a / holds 2 rows");
    status_has(&folder, program, "left_join of a and b / holds 3 rows / held back by the event_time of b");
    let status = folder.trq(&["status", "-e", program]);
    let time = status.text().split_once("txid 1\n  last commit: ").unwrap().1.lines().next().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time.parse().unwrap()).as_secs().abs() < 600, "{time}");
}

#[test]
fn status_names_the_file_whose_backlog_holds_a_watermark_back() {
    for (rest, name) in [
        ("event_time from_unix(at) | window tumbling(10s)", "event_time"),
        ("each time = from_unix(at) | window tumbling(10s, on: time)", "window tumbling(10s, on: time)"),
    ] {
        // The second batch fails, and so leaves a backlog.
        let folder = Folder::with(&[("in/1.csv", "at\n10\n20\n0\n")]);
        let source = "from csv('in/*.csv', batch: 2, name: 'log')";
        let program = &format!("checkpoint sqlite('db'); {source} | {rest} | aggregate n = count()");
        folder.run(program).exits(1, &["a row is late"]);
        let lines = "watermark: 1970-01-01T00:00:20Z / held back by the backlog in in/1.csv of log";
        status_has(&folder, program, &format!("{name} of log / {lines}"));
    }
}

#[test]
fn the_metrics_and_status_follow_a_run_which_refuses_a_rewind() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,10\n2,20\n"), ("b.csv", "k,bt\n1,5\n")]);
    let program = "checkpoint sqlite('db');
        let a = from csv('a.csv', follow: true, name: 'a') | event_time from_unix(at), late: discard();
        let b = from csv('b.csv', follow: true, name: 'b') | event_time from_unix(bt), late: discard(), idle: 10ms;
        from a | left_join b on k, within: 1h | window session(1h) | aggregate n = count() | into discard()";
    let lines = [
        r#"trq_watermark_timestamp_seconds{operator="event_time of a"} 20"#,
        r#"trq_watermark_timestamp_seconds{operator="event_time of b"} 20"#,
        r#"trq_watermark_wait{operator="event_time of a",reason="next_row",source="a",split=""} 1"#,
        r#"trq_watermark_wait{operator="event_time of b",reason="idle",source="b",split=""} 1"#,
        r#"trq_held_rows{operator="left_join of a and b"} 3"#,
        r#"trq_held_rows{operator="window session(1h) of a and b"} 1"#,
        "# TYPE trq_last_commit_timestamp_seconds gauge",
    ];
    for _restart in 0..2 {
        let mut server = Server::start(&folder, program);
        for line in lines {
            eventually(|| match server.get("/metrics") {
                all if all.lines().any(|it| it == line) => Ok(()),
                all => Err(format!("no {line:?} in:\n{all}")),
            });
        }
        status_has(&folder, program, "left_join of a and b / holds 3 rows");
        rewind(&folder, program, 1).exits(1, &["wait for it to end"]);
        server.run.stop();
    }
    status_has(&folder, program, "b is idle, and holds nothing back");
}

#[test]
fn after_a_rewind_windows_take_rows_again_and_a_drain_gives_the_wrong_one() {
    let results = "aggregate n = count() | map start = int(to_unix(window_start)), n | sort start";
    for shape in ["tumbling(10s", "session(10s"] {
        let with_on = format!("checkpoint sqlite('db'); from csv('a.csv') | window {shape}, on: from_unix(at))");
        for program in [&format!("{with_on} | {results}"), &timed(&format!("window {shape}) | {results}"))] {
            let folder = Folder::with(&[("a.csv", "at\n0\n31536000\n")]);
            folder.run(program).has_rows("start,n / 0,1");
            folder.append("a.csv", "20\n21\n50\n");
            folder.run(program).exits(1, &["a row is late", "trq rewind PROGRAM TIME"]);

            let said = ["back from 1971-01-01T00:00:00Z to 1970-01-01T00:00:15Z", "may come again", "stays held"];
            rewind(&folder, program, 15).exits(0, &said);
            rewind(&folder, program, 15).exits(0, &["nothing was changed"]);
            rewind(&folder, program, 12).exits(0, &["stays held"]);
            status_has(&folder, program, "watermark: 1970-01-01T00:00:12Z");
            folder.run(program).has_rows("start,n / 20,2");
            folder.run_with(program, &["--drain"]).has_rows("start,n / 50,1 / 31536000,1");

            // Nothing is held now, so no later drain goes back to 1971.
            rewind(&folder, program, 59).exits(0, &[]);
            folder.append("a.csv", "70\n");
            folder.run_with(program, &["--drain"]).has_rows("start,n / 70,1");
            folder.append("a.csv", "90\n");
            folder.run_with(program, &["--drain"]).has_rows("start,n / 90,1");
        }
    }
}

#[test]
fn a_rewind_sets_back_the_latest_time_of_a_file_whose_watermark_is_held_back() {
    let program = "checkpoint sqlite('db'); from csv('*.csv', batch: 2) | event_time from_unix(at)";
    // The second batch fails, and so leaves a backlog.
    let folder = Folder::with(&[("1.csv", "at\n0\n31536000\n"), ("2.csv", "at\n2\n1\n")]);
    folder.run(program).exits(1, &["a row is late"]);
    rewind(&folder, program, 5).exits(0, &["set the latest time of the event_time"]);
    folder.append("1.csv", "6\n");
    folder.run(&format!("{program}, late: discard()")).has_rows("at / 6 / 2");
}

#[test]
fn a_wrong_row_that_running_still_holds_comes_last() {
    let folder = Folder::with(&[("a.csv", "at\n1\n31536000\n")]);
    let program = &timed("running n = count(), before = lag(at)");
    folder.run(program).has_rows("at,n,before / 1,1,");
    rewind(&folder, program, 1).exits(0, &["does not come back"]);
    folder.append("a.csv", "2\n3\n");
    folder.run(program).has_rows("at,n,before / 2,2,1");
    folder.run_with(program, &["--drain"]).has_rows("at,n,before / 3,3,2 / 31536000,4,3");
}

#[test]
fn a_wrong_row_that_running_has_given_counts_as_of_the_rewind() {
    for options in ["last: 10s", "keep: 10s"] {
        let folder = Folder::with(&[("a.csv", "at\n1\n31536000\n")]);
        let program = &timed(&format!("running n = count(), {options}"));
        folder.run_with(program, &["--drain"]).has_rows("at,n / 1,1 / 31536000,1");
        rewind(&folder, program, 5).exits(0, &[]);
        folder.append("a.csv", "6\n20\n21\n");
        folder.run_with(program, &["--drain"]).has_rows("at,n / 6,2 / 20,1 / 21,2");
    }
}

#[test]
fn a_row_that_waits_for_lead_is_given_after_a_rewind() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,31536000\n2,31536001\n")]);
    let program = &timed("group_by k | running next = lead(at), keep: 10s | map at, next | sort at");
    folder.run(program).exits(0, &[]);
    rewind(&folder, program, 5).exits(0, &[]);
    folder.append("a.csv", "3,6\n3,7\n");
    folder.run_with(program, &["--drain"]).has_rows("at,next / 6,7 / 7, / 31536000, / 31536001,");
}

#[test]
fn an_asof_join_keeps_a_right_row_that_is_after_the_rewind() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,31536000\n"), ("b.csv", "k,bt\n2,3\n1,30\n1,31536000\n")]);
    let program = &timed("asof_join b on k | map at, bt");
    folder.run(program).exits(0, &[]);
    rewind(&folder, program, 10).exits(0, &[]);
    folder.append("a.csv", "1,21\n2,22\n1,35\n");
    folder.append("b.csv", "1,20\n");
    folder.run_with(program, &["--drain"]).has_rows("at,bt / 21,20 / 22,3 / 35,30 / 31536000,31536000");
}

#[test]
fn a_join_and_dedupe_go_on_after_a_rewind() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,31536000\n"), ("b.csv", "k,bt\n1,1\n")]);
    let program = &timed("dedupe k, within: 5s | left_join b on k, within: 5s | map at, bt | sort at");
    folder.run(program).exits(0, &[]);
    rewind(&folder, program, 2).exits(0, &[]);
    folder.append("a.csv", "1,3\n1,4\n2,20\n");
    folder.run_with(program, &["--drain"]).has_rows("at,bt / 3,1 / 20, / 31536000,");
}

#[test]
fn a_wrong_row_on_one_side_of_a_join_does_not_drop_what_the_other_holds() {
    let folder = Folder::with(&[("a.csv", "k,at\n1,1\n2,2\n"), ("b.csv", "k,bt\n9,31536000\n")]);
    let program = &timed("join b on k, within: [0s, 30s] | map at, bt | sort at");
    folder.run(program).exits(0, &[]);
    rewind(&folder, program, 2).exits(0, &[]);
    folder.append("b.csv", "1,5\n2,6\n");
    folder.run_with(program, &["--drain"]).has_rows("at,bt / 1,5 / 2,6");
}

#[test]
fn a_join_does_not_hold_a_stream_that_lags_far_behind_the_other() {
    let times = |range: std::ops::Range<u32>| range.map(|time| format!("{time},{time}\n")).collect::<String>();
    let (behind, ahead) = (format!("k,at\n{}", times(0..100)), format!("k,bt\n{}", times(0..1000)));
    let folder = Folder::with(&[("a.csv", &behind), ("b.csv", &ahead)]);
    let program = &timed("join b on k, within: [0s, 300s] | aggregate n = count()");
    folder.run(program).has_rows("n / 100");
    // Those of `b` from the time 99 on, and none of `a`.
    status_has(&folder, program, "holds 901 rows");
}

#[test]
fn idle_time_counts_from_the_rewind() {
    let program = "checkpoint sqlite('db'); from csv('a.csv') | event_time from_unix(at), idle: 1h
        | window tumbling(10s) | aggregate n = count() | map n";
    let folder = Folder::with(&[("a.csv", "at\n31536000\n")]);
    folder.run(program).exits(0, &[]);
    // The last row came in 1970, by the clock.
    let database = rusqlite::Connection::open(folder.path().join("db")).unwrap();
    let state = "SELECT id FROM _trq_states WHERE name LIKE '_trq_event_time%'";
    let id: String = database.query_row(state, [], |row| row.get(0)).unwrap();
    let update = format!("UPDATE _trq_packed_{id} SET value = x'028000000000000000' WHERE key = x'027ffffffffffffffd'");
    assert_eq!(database.execute(&update, []).unwrap(), 1);
    drop(database);

    rewind(&folder, program, 5).exits(0, &[]);
    folder.run(program).exits(0, &[]);
    status_has(&folder, program, "watermark: 1970-01-01T00:00:05Z");
}

#[test]
fn a_checkpoint_of_format_version_1_is_shown_and_set_back() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-1");
    let program = &fixture.join("program.trq").display().to_string();
    let folder = Folder::copy_of(&fixture.join("saved"));
    let status = || folder.trq(&["status", program]).text().to_owned();
    let before = status();
    assert!(before.contains("watermark: 1970-01-01T00:00:31Z\n  holds "), "{before}");

    let rewound = folder.trq(&["rewind", program, "1970-01-01T00:00:01Z"]);
    assert_eq!(rewound.stderr.matches("set the watermark").count(), 4, "{}", rewound.stderr);
    let after = status();
    assert_eq!(after.matches("watermark: 1970-01-01T00:00:01Z").count(), 4, "{after}");
    let other_lines = |text: &str| text.lines().filter(|line| !line.contains("watermark:")).collect::<String>();
    assert_eq!(other_lines(&before), other_lines(&after));

    // The commit that was cut short is still finished, and a row of the first window is no longer late.
    folder.append("in/events.csv", "false,1.5,3.00,33\n3,a,false,4.0,0.10,4\n");
    folder.trq(&["run", program, "--param", "more=2", "--drain"]).text();
    assert!(!folder.read("out/late.jsonl").contains("\"second\":4,"), "{}", folder.read("out/late.jsonl"));
    assert!(folder.read("out/late.jsonl").contains("\"second\":2,"), "{}", folder.read("out/late.jsonl"));
}

#[test]
fn a_rewind_that_cannot_be_done_says_why() {
    let folder = Folder::with(&[("a.csv", "at\n10\n")]);
    let program = &timed("window tumbling(10s) | aggregate n = count()");
    folder.trq(&["rewind", "-e", program]).exits(2, &["say which time"]);
    folder.trq(&["rewind", "-e", program, "noon"]).exits(2, &["\"noon\" is not a time"]);
    rewind(&folder, "from range(1)", 1).exits(0, &["no checkpoint"]);
    rewind(&folder, program, 1).exits(0, &["nothing was changed"]);
    assert_eq!(folder.names(""), ["a.csv"]);

    folder.run(program).exits(0, &[]);
    let changed = &timed("window tumbling(10s) | aggregate n = max(string(at))");
    rewind(&folder, changed, 1).exits(1, &["has changed since the last run"]);
    status_has(&folder, changed, "watermark: 1970-01-01T00:00:10Z");
}
