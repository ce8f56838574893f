//! A full disk, a locked database and a second run: each is a clear error, and the next run is right.

use std::process::{Command, Stdio};

use crate::background::Running;
use crate::support::{Folder, Outcome, files_under};

/// Every file grows with each batch, at a rate that its param sets.
const GROWING: &str = "
    param one = 1; param two = 1; param file = 1; param folder = 1;
    checkpoint sqlite('one.db');
    state one = sqlite('one.db');
    state two = sqlite('two.db');
    fn text(length) = string(range(length));
    let numbers = from range(200, batch: 10);
    from numbers | group_by n | persistent_aggregate rows = count(), text = max(text($one)) into one;
    from numbers | group_by n | persistent_aggregate rows = count(), text = max(text($two)) into two;
    from numbers | each text = text($file) | into csv('out/rows.csv');
    from numbers | each text = text(if n < 100 then 1 else $folder) | into jsonl('out/batches/');
    query totals() = from one | map n, once = rows | state_query two by n
        | aggregate keys = count(), once = count_if(once == 1 and rows == 1);";

/// No file may grow past 1 MiB, which fails a write much as a full disk does.
fn run_on_small_disk(folder: &Folder, program: &str, flags: &[&str]) -> Outcome {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -f 2048 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_trq"), "run", "-e", program]);
    command.args(flags).current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Outcome::of(&mut command, b"")
}

fn sinks(folder: &Folder) -> Vec<(String, String)> {
    let names = files_under(&folder.path().join("out")).into_iter();
    names.map(|name| (name.clone(), folder.read(&format!("out/{name}")))).collect()
}

#[test]
fn a_full_disk_is_an_error_and_the_next_run_is_right() {
    let cases =
        [("one=2000", "one.db"), ("two=2000", ".db"), ("file=2000", "out/rows.csv"), ("folder=25000", "out/batches/")];
    for (param, full) in cases {
        let (folder, undisturbed) = (Folder::new(), Folder::new());
        for _ in 0..2 {
            run_on_small_disk(&folder, GROWING, &["-p", param]).exits(1, &["cannot write", full]);
        }
        for folder in [&folder, &undisturbed] {
            folder.run_with(GROWING, &["-p", param, "--query", "totals"]).has_rows("keys,once / 200,200");
        }
        assert!(sinks(&folder) == sinks(&undisturbed), "the sinks differ with {param}");
    }
}

#[test]
fn a_full_disk_leaves_the_old_output_of_a_run_with_no_checkpoint() {
    let folder = Folder::with(&[("out.csv", "old")]);
    run_on_small_disk(&folder, "from range(500_000) | into csv('out.csv')", &[]).exits(1, &["cannot write", "out.csv"]);
    assert_eq!((folder.names("."), folder.read("out.csv")), (vec!["out.csv".into()], "old".into()));
}

const COUNTS: &str = "
    param follow = false;
    checkpoint sqlite('one.db');
    state one = sqlite('one.db');
    state two = sqlite('two.db');
    let log = from lines('log', follow: $follow);
    from log | persistent_aggregate first = count() into one;
    from log | persistent_aggregate second = count() into two;
    query both() = from one | state_query two;";

/// Each waits as long as trq does for a lock, so they wait side by side.
#[test]
fn a_locked_database_is_an_error_and_the_next_run_is_right() {
    let lock = |database: &'static str| {
        let folder = Folder::with(&[("log", "a\n")]);
        folder.run(COUNTS).text();
        folder.append("log", "b\n");
        let other = folder.database(database).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        folder.run(COUNTS).exits(1, &[database, "locked"]);
        drop(other);
        folder.append("log", "c\n");
        folder.run_with(COUNTS, &["--query", "both"]).has_rows("first,second / 3,3");
    };
    std::thread::scope(|scope| ["one.db", "two.db"].map(|database| scope.spawn(move || lock(database))).map(drop));
}

#[test]
fn a_reader_with_an_open_transaction_holds_up_no_run() {
    let folder = Folder::with(&[("log", "a\n")]);
    folder.run(COUNTS).text();
    let other = folder.database("one.db").unwrap();
    other.execute_batch("BEGIN").unwrap();
    let count = || other.query_row("SELECT first FROM one", [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(count(), 1);
    folder.append("log", "b\n");
    folder.run_with(COUNTS, &["--query", "both"]).has_rows("first,second / 2,2");
    assert_eq!(count(), 1);
}

#[test]
fn a_second_run_is_refused_while_the_first_is_alive() {
    let folder = Folder::with(&[("log", "a\n")]);
    let mut first = Running::start(&folder, COUNTS, &["-p", "follow=true"]);
    first.reaches("1", || folder.sql("two.db", "SELECT * FROM two"));
    // One that is stopped is alive, and may go on at any moment.
    first.signal("STOP");
    std::thread::scope(|scope| {
        scope.spawn(|| folder.run(COUNTS).exits(1, &["another run", "one.db"]));
        folder.trq(&["reset", "--yes", "-e", COUNTS]).exits(1, &["another run", "one.db"]);
    });
    first.signal("CONT");
    folder.append("log", "b\n");
    first.reaches("2", || folder.sql("two.db", "SELECT * FROM two"));
    first.stop();
}

#[test]
fn a_second_run_is_never_refused_because_of_a_dead_one() {
    let folder = Folder::with(&[("log", "")]);
    // They are not waited for, so each may still be dying when the next starts.
    let mut killed = Vec::new();
    for lines in 1..=10 {
        folder.append("log", "a\n");
        let mut run = Running::start(&folder, COUNTS, &["-p", "follow=true"]);
        run.reaches(&lines.to_string(), || folder.sql("one.db", "SELECT * FROM one"));
        run.child.kill().unwrap();
        killed.push(run);
    }
    folder.run_with(COUNTS, &["--query", "both"]).has_rows("first,second / 10,10");
}

#[test]
fn a_store_is_neither_an_input_nor_an_output() {
    let folder = Folder::with(&[("logs/1.txt", "a\n")]);
    let count = "persistent_aggregate count() into total";
    folder.fails(
        2,
        &[
            (&format!("state total = sqlite('logs/s.db'); from lines('logs') | {count}"), &["logs/s.db", "reads"]),
            ("checkpoint sqlite('./logs/s.db'); from lines('logs/*', follow: true)", &["logs/s.db", "reads"]),
            ("checkpoint sqlite('s.db'); from lines('logs') | into csv('./s.db')", &["both a store and an output"]),
        ],
    );
    assert_eq!(files_under(folder.path()), ["logs/1.txt"]);
    folder.run("checkpoint sqlite('logs/s.db'); from lines('logs/*.txt')").has_rows("line / a");
}
