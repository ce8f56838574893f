//! How files, pipes and written rows move the watermark of `event_time`. Kafka's partitions are in `services/`.

use std::fs;
use std::io::Write;
use std::thread;
use std::time::Duration;

use crate::background::{Running, eventually};
use crate::support::{Folder, MODES};

const CHECKPOINT: &str = "checkpoint sqlite('checkpoint.db');";
/// With no `late:`, a row that the watermark has passed stops the run.
const TIMED: &str = "event_time from_unix(s)";
/// A followed source must say where late rows go.
const FOLLOWED: &str = "event_time from_unix(s), late: discard()";
const BY_TENS: &str = "window tumbling(10s) | aggregate first = min(s), n = count()";

fn seconds(times: impl IntoIterator<Item = i64>) -> String {
    times.into_iter().map(|time| format!("{{\"s\":{time}}}\n")).collect()
}

/// Files that are read in this order, whether that goes by name or by age.
fn folder_of(files: impl IntoIterator<Item = String>) -> Folder {
    let folder = Folder::new();
    for (number, text) in files.into_iter().enumerate() {
        folder.write(&format!("in/{number:02}.jsonl"), text);
    }
    folder
}

/// The rows of `out.csv` so far, without its header.
fn written(folder: &Folder) -> String {
    let text = fs::read_to_string(folder.path().join("out.csv")).unwrap_or_default();
    text.lines().skip(1).collect::<Vec<_>>().join(" / ")
}

/// Gives the first time of each window, and the batch that closed it.
fn closing_batches(source: &str, before: &str) -> String {
    format!("from {source} | {before} | {BY_TENS} | map first, batch = txid() | sort first")
}

#[test]
fn files_that_overlap_in_time_give_the_same_rows_at_any_batch_size() {
    let folder = folder_of([seconds([10, 21, 32]), seconds([22, 33, 44]), seconds([3, 14, 25, 46]), seconds([47])]);
    for start in ["", CHECKPOINT] {
        for batch in [1, 2, 3, 5, 100] {
            let program = format!("{start} from jsonl('in/', batch: {batch}) | {TIMED} | {BY_TENS} | map first, n");
            Folder::copy_of(folder.path())
                .run_with(&program, &["--drain"])
                .has_rows("first,n / 3,1 / 10,2 / 21,3 / 32,2 / 44,3");
        }
    }
}

#[test]
fn windows_close_on_the_way_through_files_that_follow_one_another() {
    for start in ["", CHECKPOINT] {
        let folder = folder_of((0..50).map(|file| seconds([10 * file, 10 * file + 5])));
        let program = format!("{start} {}", closing_batches("jsonl('in/', batch: 2)", TIMED));
        let rows: String = (0..50).map(|file| format!(" / {},{}", 10 * file, file + 1)).collect();
        folder.run_with(&program, &["--drain"]).has_rows(&format!("first,batch{rows}"));
    }
}

#[test]
fn every_format_shows_the_first_time_of_an_unread_file() {
    for (format, extension) in [("csv", "csv"), ("jsonl", "jsonl.gz"), ("parquet", "parquet"), ("arrow", "arrow")] {
        let folder = Folder::new();
        fs::create_dir(folder.path().join("in")).unwrap();
        for file in 0..3 {
            let rows = format!("from range(2) | map s = 10 * {file} + n");
            folder.run(&format!("{rows} | into {format}('in/{file}.{extension}')")).text();
        }
        for start in ["", CHECKPOINT] {
            let program = format!("{start} {}", closing_batches(&format!("{format}('in/', batch: 2)"), TIMED));
            folder.run_with(&program, &["--drain"]).has_rows("first,batch / 0,1 / 10,2 / 20,3");
        }
    }
}

#[test]
fn the_first_row_of_an_unread_file_goes_through_the_operators_before_event_time() {
    let folder = folder_of([seconds([0, 1]), seconds([10, 11]), seconds([20, 21])]);
    let (source, as_it_goes) = ("jsonl('in/', batch: 2, filename: 'file')", "first,batch / 0,1 / 10,2 / 20,3");
    let after = |steps: &str| closing_batches(source, &format!("{steps} | {TIMED}"));
    let table = "table t by k = from rows([{k: 1, v: 0}]);";
    folder.prints(&[
        (&after("each s = s + 100"), "first,batch / 100,1 / 110,2 / 120,3"),
        (&after("filter s % 10 == 1"), "first,batch / 1,1 / 11,2 / 21,3"),
        (&after("filter file != 'in/01.jsonl'"), "first,batch / 0,2 / 20,3"),
        (&after("flat_map x in [s, s] | map s = x"), as_it_goes),
        (&after("each unused = now()"), as_it_goes),
        (&format!("{table} {}", after("state_query t by 1")), as_it_goes),
        // What these give may change before the file is read, so it holds the watermark until then.
        (&after("filter txid() > 0"), "first,batch / 0,3 / 10,3 / 20,3"),
        (&format!("{table} {}", after("state_query t by 1 | each s = s + v")), "first,batch / 0,3 / 10,3 / 20,3"),
    ]);
    for mode in MODES {
        let outcome = folder.run_with(&after("peek"), mode);
        outcome.has_rows(as_it_goes);
        assert_eq!(outcome.stderr.matches("\"peek\"").count(), 6);
    }
}

#[test]
fn a_first_row_that_is_null_too_far_ahead_or_rejected_does_not_count() {
    for bad in ["{\"s\":null}\n", "{\"s\":99999999999}\n", "{\"s\":\n"] {
        for start in ["", CHECKPOINT] {
            let folder = folder_of([seconds([0, 30]), bad.to_owned() + &seconds([11]), seconds([40])]);
            let source = "jsonl('in/', batch: 2, schema: {s: int}, rejects: jsonl('bad.jsonl'))";
            let program = closing_batches(source, &format!("{TIMED}, late: jsonl('late.jsonl')"));
            let outcome = folder.run_with(&format!("{start} {program}"), &["--drain"]);
            outcome.has_rows("first,batch / 0,1 / 11,2 / 30,2 / 40,3");
            let set_aside = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default().lines().count();
            assert_eq!(set_aside("bad.jsonl") + set_aside("late.jsonl"), 1);
        }
    }
}

#[test]
fn a_first_row_that_fails_does_so_in_its_turn_and_is_not_late_afterwards() {
    let folder = folder_of([seconds([10, 25]), seconds([30, 45]), seconds([7])]);
    let program = |filter: &str| {
        format!("{CHECKPOINT} from jsonl('in/', batch: 2) | {filter} | {TIMED} | map s | into csv('out.csv')")
    };
    folder.run(&program("filter 1 % (s - 7) >= 0")).exits(1, &["zero"]);
    assert_eq!(written(&folder), "10 / 25 / 30 / 45");
    folder.run(&program("filter s > 0")).text();
    assert_eq!(written(&folder), "10 / 25 / 30 / 45 / 7");
}

#[test]
fn after_a_restart_each_file_that_was_started_still_holds_the_watermark() {
    // The first run leaves two files started, at 50 and at 60, and one unread.
    let folder = folder_of([seconds([50]), seconds([60]), seconds([1])]);
    let program = |filter: &str| {
        format!("{CHECKPOINT} from jsonl('in/', batch: 1) | {filter} | {TIMED} | map s | into csv('out.csv')")
    };
    folder.run(&program("filter 1 % (s - 1) >= 0")).exits(1, &["zero"]);
    folder.rename("in/00.jsonl", "in/00.jsonl.1");
    folder.append("in/00.jsonl.1", &seconds([51, 52]));
    folder.append("in/01.jsonl", &seconds([61]));
    folder.run(&program("filter s > 0")).text();
    let mut rows: Vec<i64> = written(&folder).split(" / ").map(|row| row.parse().unwrap()).collect();
    rows.sort_unstable();
    assert_eq!(rows, [1, 50, 51, 52, 60, 61]);
}

#[test]
fn a_file_keeps_its_latest_time_through_a_restart_and_a_rotation() {
    let folder = folder_of([seconds([50]), seconds([1])]);
    let program = |filter: &str| {
        let timed = format!("{TIMED}, late: discard()");
        format!("{CHECKPOINT} from jsonl('in/', batch: 1) | {filter} | {timed} | map s | into csv('out.csv')")
    };
    folder.run(&program("filter 1 % (s - 1) >= 0")).exits(1, &["zero"]);
    folder.append("in/00.jsonl", &seconds([40, 55]));
    folder.rename("in/00.jsonl", "in/00.jsonl.1");
    folder.write("in/00.jsonl", seconds([30]));
    folder.run(&program("filter s > 0")).exits(0, &["1 late row"]);
    assert_eq!(written(&folder), "50 / 55 / 1 / 30");
}

#[test]
fn a_file_that_cannot_be_opened_holds_the_watermark_for_the_run_that_can_read_it() {
    let folder = Folder::with(&[("in/a.csv", "s\n1\n")]);
    let source = format!("from csv('in/', batch: 1, follow: true) | {FOLLOWED}");
    let program = format!("{CHECKPOINT} {source} | peek | map s | into csv('out.csv')");
    let mut run = Running::start(&folder, &program, &[]);
    run.reaches("1", || written(&folder));
    // Both files appear in one look.
    run.signal("STOP");
    folder.append("in/a.csv", "50\n");
    folder.write("in/b.csv", "s,new\n2,x\n");
    run.signal("CONT");
    assert_eq!(run.end().code(), Some(1));
    folder.run_with(&program.replace("batch: 1", "batch: 1, schema: {new: string}"), &["--drain"]).text();
    assert_eq!(written(&folder), "1 / 50 / 2");
}

#[test]
fn a_pipe_and_written_rows_each_count_as_one_file() {
    let folder = Folder::new();
    for start in ["", CHECKPOINT] {
        let program = format!("{start} from jsonl('-', batch: 1) | {TIMED}, late: discard() | map s");
        folder.pipe(seconds([5, 20, 10, 21]).as_bytes(), &program).has_rows("s / 5 / 20 / 21");
    }
    // A source with batches to come is not idle, so the other source does not carry its watermark off.
    let slow = "from range(3, batch: 1) | map s = n";
    let fast = "from range(3, batch: 1) | map s = 100 + n";
    let program = format!("let fast = {fast} | {TIMED}; {slow} | {TIMED}, idle: 0s | merge fast | {BY_TENS} | map n");
    folder.run(&program).has_rows("n / 3 / 3");
}

fn merged(options: &str, idle: &str) -> String {
    format!(
        "{CHECKPOINT}
         let quiet = from jsonl('quiet/', schema: {{s: int}}{options}) | {FOLLOWED}, idle: {idle};
         let busy = from jsonl('busy.jsonl'{options}) | {FOLLOWED};
         from busy | merge quiet | {BY_TENS} | map first, n | into csv('out.csv')"
    )
}

#[test]
fn a_followed_source_that_is_idle_holds_no_other_back() {
    let folder = Folder::with(&[("quiet/a.jsonl", &seconds([1])), ("busy.jsonl", &seconds([2, 15, 25]))]);
    let mut run = Running::start(&folder, &merged(", follow: true", "100ms"), &[]);
    run.reaches("1,2 / 15,1", || written(&folder));
    run.stop();
}

#[test]
fn when_every_followed_source_is_idle_the_clock_moves_the_watermark() {
    let folder = folder_of([seconds([1, 9])]);
    let source = format!("from jsonl('in/', follow: true) | {FOLLOWED}, idle: 100ms");
    let mut run = Running::start(&folder, &format!("{source} | {BY_TENS} | map first, n | into csv('out.csv')"), &[]);
    run.reaches("1,2", || written(&folder));
    run.stop();
}

#[test]
fn a_followed_pipe_that_has_closed_holds_no_other_back_without_a_checkpoint() {
    let folder = Folder::with(&[("busy.jsonl", &seconds([2]))]);
    let program = format!(
        "let piped = from jsonl('-', schema: {{s: int}}, follow: true) | {FOLLOWED};
         from jsonl('busy.jsonl', follow: true) | {FOLLOWED} | merge piped
         | {BY_TENS} | map first, n | into csv('out.csv')"
    );
    let mut run = Running::start(&folder, &program, &[]);
    run.child.stdin.take().unwrap().write_all(seconds([1]).as_bytes()).unwrap();
    eventually(|| {
        folder.append("busy.jsonl", &seconds([15]));
        if written(&folder) == "1,2" { Ok(()) } else { Err(run.stderr()) }
    });
    run.stop();
}

/// Only the clock can make a source idle, so this lets some of it pass.
fn run_later(folder: &Folder, program: &str) {
    thread::sleep(Duration::from_millis(20));
    folder.run(program).text();
}

#[test]
fn from_cron_a_source_is_idle_in_a_later_run_unless_it_has_a_backlog() {
    let folder = Folder::with(&[("quiet/a.jsonl", &seconds([1])), ("busy.jsonl", &seconds([2, 15, 25]))]);
    let program = merged("", "10ms");
    folder.run(&program).text();
    assert_eq!(written(&folder), "");
    folder.append("quiet/a.jsonl", &seconds([3]));
    run_later(&folder, &program);
    assert_eq!(written(&folder), "");
    run_later(&folder, &program);
    assert_eq!(written(&folder), "1,3 / 15,1");
}

#[test]
fn a_source_whose_directory_is_away_is_not_idle() {
    for path in ["quiet/", "quiet", "quiet/*.jsonl", "quiet/a.jsonl"] {
        let folder = Folder::with(&[("quiet/a.jsonl", &seconds([1])), ("busy.jsonl", &seconds([2, 15, 25]))]);
        let program = merged("", "10ms").replace("quiet/", path);
        folder.run(&program).text();
        folder.rename("quiet", "away");
        folder.append("away/a.jsonl", &seconds([3]));
        run_later(&folder, &program);
        assert_eq!(written(&folder), "", "{path}");
        folder.rename("away", "quiet");
        run_later(&folder, &program);
        run_later(&folder, &program);
        assert_eq!(written(&folder), "1,3 / 15,1", "{path}");
    }
}
