//! Runs that are left running: they follow files as those grow and rotate, can be read meanwhile, and stop on a signal.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use crate::background::Running;
use crate::support::Folder;

fn counting(source: &str) -> String {
    format!(
        "state counts = sqlite('counts.db');
         from {source} | group_by line | persistent_aggregate count() into counts;
         query all() = from counts | sort line;"
    )
}

fn counts(folder: &Folder) -> impl Fn() -> String {
    || folder.sql("counts.db", "SELECT * FROM counts ORDER BY line")
}

#[test]
fn new_lines_and_new_files_are_seen_by_any_client_during_the_run() {
    let (folder, program) = (Folder::new(), counting("lines('logs/*.txt', follow: true)"));
    let mut run = Running::start(&folder, &program, &[]);
    folder.write("logs/1.txt", "a\n");
    run.reaches("a,1", counts(&folder));
    folder.append("logs/1.txt", "b\na\n");
    folder.write("logs/2.txt", "c\n");
    run.reaches("a,2 / b,1 / c,1", counts(&folder));
    folder.trq(&["query", "-e", &program, "all"]).has_rows("line,count / a,2 / b,1 / c,1");
    assert!(folder.trq(&["status", "-e", &program]).text().contains("3 rows"));
    run.stop();

    folder.append("logs/2.txt", "c\n");
    Running::start(&folder, &program, &[]).reaches("a,2 / b,1 / c,2", counts(&folder));
}

#[test]
fn half_a_line_waits_for_its_end_across_runs() {
    let (folder, program) = (Folder::with(&[("log", "a\nha")]), counting("lines('log', follow: true)"));
    let mut run = Running::start(&folder, &program, &[]);
    run.says("held back");
    run.reaches("a,1", counts(&folder));
    folder.append("log", "lf\nla");
    run.reaches("a,1 / half,1", counts(&folder));
    run.stop();
    folder.append("log", "st");
    folder.run_with(&program, &["--drain", "--query", "all"]).has_rows("line,count / a,1 / half,1 / last,1");
}

#[test]
fn every_kind_of_rotation_counts_each_line_once() {
    for path in ["logs/app.log*", "logs/app.log", "logs/"] {
        let folder = Folder::with(&[("logs/app.log", "a\n")]);
        let mut run = Running::start(&folder, &counting(&format!("lines('{path}', follow: true)")), &[]);
        run.reaches("a,1", counts(&folder));

        // The writer goes on with its old file for a while.
        folder.rename("logs/app.log", "logs/app.log.1");
        folder.append("logs/app.log.1", "a\n");
        folder.write("logs/app.log", "b\n");
        run.reaches("a,2 / b,1", counts(&folder));

        folder.compress("logs/app.log.1");
        folder.append("logs/app.log", "b\n");
        folder.write("logs/app.log.2", folder.bytes("logs/app.log"));
        folder.write("logs/app.log", "c\n");
        run.reaches("a,2 / b,2 / c,1", counts(&folder));

        // All of this happens between two looks.
        run.signal("STOP");
        folder.append("logs/app.log", "c\n");
        folder.rename("logs/app.log", "logs/app.log.3");
        folder.compress("logs/app.log.3");
        folder.write("logs/app.log", "d\n");
        run.signal("CONT");
        run.reaches("a,2 / b,2 / c,2 / d,1", counts(&folder));
        run.stop();
        assert_eq!(counts(&folder)(), "a,2\nb,2\nc,2\nd,1\n");
    }
}

#[test]
fn a_source_with_no_schema_waits_for_its_first_row() {
    let (folder, program) =
        (Folder::new(), "from csv('in.csv', follow: true) | map twice = 2 * n | into csv('out.csv')");
    let mut stopped_early = Running::start(&folder, program, &[]);
    stopped_early.says("waiting");
    stopped_early.stop();

    let mut run = Running::start(&folder, program, &[]);
    run.says("waiting");
    folder.write("in.csv", "n\n21\n");
    run.reaches("twice / 42", || fs::read_to_string(folder.path().join("out.csv")).unwrap_or_default());
    run.stop();
}

#[test]
fn a_bad_row_ends_the_run_and_keeps_the_batches_before_it() {
    let folder = Folder::with(&[("log", "1\n")]);
    let program = counting("lines('log', follow: true) | map line = int(line)");
    let mut run = Running::start(&folder, &program, &[]);
    run.reaches("1,1", counts(&folder));
    folder.append("log", "2\nthree\n");
    assert_eq!(run.end().code(), Some(1));
    run.says("three");
    let mended = counting("lines('log') | map line = int(replace(line, 'three', '3'))");
    folder.run_with(&mended, &["--query", "all"]).has_rows("line,count / 1,1 / 2,1 / 3,1");
}

#[test]
fn a_window_of_arrival_closes_while_no_rows_come() {
    let folder = Folder::with(&[("log", "a\nb\n")]);
    let program = "state closed = sqlite('w.db');
        from lines('log', follow: true) | window tumbling(50ms) | aggregate count()
        | partition_persist closed by window_start";
    Running::start(&folder, program, &[]).reaches("2", || folder.sql("w.db", "SELECT count FROM closed"));
}

/// A batch prints far more than a pipe holds, so it stays in hand for as long as nobody reads.
const PRINTING: &str = "
    state total = sqlite('total.db');
    let numbers = from range(1_000_000_000, batch: 100_000);
    from numbers | persistent_aggregate count() into total;
    from numbers;";

fn start_a_batch(folder: &Folder) -> (Running, impl BufRead + use<>) {
    let mut run = Running::start(folder, PRINTING, &[]);
    let (mut stdout, mut start) = (BufReader::new(run.child.stdout.take().unwrap()), [0; 4]);
    stdout.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"n\n0\n");
    (run, stdout)
}

#[test]
fn a_signal_lets_the_batch_in_hand_finish() {
    for signal in ["INT", "TERM"] {
        let folder = Folder::new();
        let (mut run, stdout) = start_a_batch(&folder);
        run.signal(signal);
        let printed = 1 + stdout.lines().count();
        assert_eq!(run.end().code(), Some(0));
        assert_eq!(printed % 100_000, 0);
        assert_eq!(folder.sql("total.db", "SELECT * FROM total"), format!("{printed}\n"));
    }
}

#[test]
fn a_second_signal_ends_the_run_at_once() {
    let folder = Folder::new();
    let (mut run, _unread) = start_a_batch(&folder);
    // Two of one kind may arrive as one.
    run.signal("INT");
    run.signal("TERM");
    assert!(matches!(run.end().code(), Some(130 | 143)));
    assert_eq!(folder.sql("total.db", "SELECT * FROM total"), "");
    start_a_batch(&folder);
}

#[test]
fn a_signal_ends_a_run_that_waits_on_standard_input() {
    for source in ["lines('-', follow: true)", "lines('-')"] {
        let folder = Folder::new();
        let mut run = Running::start(&folder, &counting(&format!("{source} | peek")), &[]);
        run.child.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
        run.says(r#""line":"a""#);
        run.stop();
        assert_eq!(counts(&folder)(), "a,1\n");
    }
}

#[test]
fn a_signal_ends_a_run_whose_pipe_has_given_nothing_yet() {
    let folder = Folder::new();
    assert!(Command::new("mkfifo").arg("pipe").current_dir(folder.path()).status().unwrap().success());
    let mut run = Running::start(&folder, &counting("csv('pipe')"), &[]);
    // This returns once the run has opened the other end.
    let _writer = fs::File::options().write(true).open(folder.path().join("pipe")).unwrap();
    run.stop();
}

#[test]
fn a_run_that_is_stopped_counts_what_it_has_taken_from_a_pipe() {
    let folder = Folder::new();
    let mut run = Running::start(&folder, &counting("lines('-', follow: true, batch: 2, every: 1h) | peek"), &[]);
    run.child.stdin.as_mut().unwrap().write_all("a\n".repeat(101).as_bytes()).unwrap();
    run.says(r#""line":"a""#);
    run.stop();
    assert_eq!(counts(&folder)(), "a,101\n");
}
