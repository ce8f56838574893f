//! What a file is taken for, after each thing that can happen to it between two runs.

use std::cell::Cell;
use std::rc::Rc;

use super::*;
use crate::sources::files::tracked::offsets::MAX_GONE;

fn after_reading(path: &str, name: &str, text: &str) -> Bench {
    let mut bench = Bench::lines(path);
    bench.write(name, text);
    bench.try_run().unwrap();
    bench
}

#[test]
fn only_what_is_new_is_read_and_only_its_entry_changes() {
    let mut bench = after_reading("*", "a", "1\n2\n");
    bench.expect(&[]);
    bench.write("0", "3\n");
    bench.append("a", "4\n");
    bench.expect(&["4", "3"]);
    bench.append("0", "5\n");
    let mut reader = bench.start().unwrap();
    assert!(reader.next_batch().unwrap());
    read_batch(&mut reader).unwrap();
    assert_eq!(Vec::from_iter(reader.reader.take_progress().keys()), ["file:1"]);
}

#[test]
fn new_files_go_by_time_and_equal_ones_are_distinct_across_a_restart() {
    let mut bench = Bench::lines("*");
    ["c", "b"].iter().for_each(|name| bench.write(name, "same\n"));
    bench.write("a", "last\n");
    bench.request.batch_rows = Some(1);
    assert_eq!(bench.step(&mut bench.start().unwrap()).unwrap().unwrap(), ["same"]);
    bench.expect(&["same", "last"]);
}

#[test]
fn a_rotated_file_is_finished_first_wherever_it_went() {
    let rotations: [fn(&Bench); 6] = [
        |bench| bench.rename("app.log", "app.log.1"),
        |bench| bench.rename("app.log", "elsewhere"),
        |bench| bench.write("app.log.1", bench.read("app.log")),
        |bench| bench.write("app-2024.log", bench.read("app.log")),
        |bench| bench.write("app.log.1.gz", gzip(bench.read("app.log"))),
        |bench| bench.write("app.log.1.zst", zstd(bench.read("app.log"))),
    ];
    for (rotate, path, rows) in rotations.iter().flat_map(|it| [(it, "app.log", 1), (it, "*", 1), (it, "*", 9000)]) {
        let mut bench = after_reading(path, "app.log", &numbered(0..rows));
        bench.append("app.log", "end\nhalf");
        rotate(&bench);
        bench.write("app.log", "new\n");
        bench.expect(&["end", "half", "new"]);
        bench.expect(&[]);
    }
}

#[test]
fn a_file_rotated_out_of_the_paths_is_still_written_to_and_rotated_again() {
    let mut bench = after_reading("app.log", "app.log", "1\n");
    bench.rename("app.log", "app.log.1");
    bench.expect(&[]);
    bench.append("app.log.1", "2\n");
    bench.expect(&["2"]);
    bench.append("app.log.1", "3\n");
    bench.write("app.log.2.gz", gzip(bench.read("app.log.1")));
    bench.remove("app.log.1");
    bench.expect(&["3"]);
}

#[test]
fn a_copy_gives_no_rows_until_its_original_is_gone() {
    let mut bench = after_reading("*", "a", "1\n2\n");
    bench.write("longer", "1\n2\n3\n");
    bench.write("shorter", "1\n");
    bench.expect(&[]);
    bench.expect_notice("longer is a copy of a");
    bench.expect_notice("shorter is a copy of a");
    let status = bench.inspect().unwrap().status(&bench.progress).unwrap();
    assert_eq!(status[..2], ["position: 4 bytes in 1 file read", "backlog: 0 bytes in 0 files"]);
    assert_eq!(status.iter().filter(|line| line.contains("is a copy")).count(), 2);
    bench.remove("a");
    bench.expect(&["3"]);
}

#[test]
fn files_that_only_start_alike_are_new() {
    let mut bench = after_reading("*", "a", "title\n");
    bench.append("a", "1\n");
    bench.write("b", "title\n2\n");
    bench.expect(&["1", "title", "2"]);

    let mut bench = after_reading("*", "a", &numbered(0..9000));
    bench.write("b", numbered(0..8990) + "other\n");
    bench.expect_count(8991);
}

#[test]
fn a_file_that_comes_back_is_not_read_again() {
    let mut bench = after_reading("in/", "in/a", "1\n2\n");
    bench.remove("in/a");
    bench.expect(&[]);
    bench.write("in/b", "1\n2\n3\n");
    bench.expect(&["3"]);
}

#[test]
fn an_edit_is_refused_until_it_is_accepted() {
    let text = numbered(0..20_000);
    for edited in [
        text.replace("number 10000\n", "NUMBER 10000\n"),
        text.replace("row number 19000\n", ""),
        text.replace("number 7\n", "NUMBER 7\n") + "more\n",
        text.replace("number 19999\n", "NUMBER 19999\n") + "more\n",
    ] {
        let mut bench = after_reading("a", "a", &text);
        bench.write("a", &edited);
        bench.expect_error("a: the file was edited");
        bench.accepts_change = true;
        bench.expect_count(edited.lines().count());
        bench.accepts_change = false;
        bench.expect(&[]);
    }
}

#[test]
fn a_file_that_grew_is_checked_at_its_ends_and_an_unchanged_one_is_not_opened() {
    let text = numbered(0..20_000);
    let mut bench = after_reading("a", "a", &text);
    bench.write("a", text.replace("number 10000\n", "NUMBER 10000\n") + "more\n");
    bench.expect(&["more"]);

    let mut bench = Bench::new(FileFormat::Csv, "*");
    (0..50).for_each(|file| bench.write(&format!("{file}.csv"), format!("n\n{}", "1\n".repeat(file % 5))));
    bench.expect_count(100);
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    with_interference(move || counted.set(counted.get() + 1), || bench.expect(&[]));
    // A listing looks twice for a file that is named `*`, expands the glob, and looks at each match.
    assert_eq!(calls.get(), 2 * (3 + 50), "the inspection and the run each list the files, and do no more");
}

#[test]
fn a_file_that_is_written_again_waits_until_it_has_caught_up() {
    let mut bench = after_reading("a", "a", &numbered(0..9000));
    bench.write("a", numbered(0..5000));
    bench.expect(&[]);
    bench.write("a", numbered(0..9001));
    bench.expect(&["row number 9000"]);
}

#[test]
fn a_missed_rotation_stops_the_run() {
    let mut bench = Bench::lines("app.log");
    bench.write("app.log.7", "from before the first run\n");
    bench.write("app.log", "1\n");
    bench.expect(&["1"]);
    bench.rename("app.log", "app.log.2");
    bench.write("app.log.1", "missed\n");
    bench.write("app.log", "3\n");
    bench.expect_error("app.log.1: a whole rotation");
    bench.accepts_change = true;
    bench.expect(&["3"]);
    bench.accepts_change = false;
    bench.rename("app.log", "app.log.0");
    bench.write("app.log", "");
    bench.expect(&[]);
    bench.write("app.log.00", "missed while the file was last seen empty\n");
    bench.expect_error("app.log.00: a whole rotation");
}

#[test]
fn the_programs_own_output_is_never_its_rotated_input() {
    let mut bench = after_reading("in", "in", "1\n");
    bench.write("in.out", "1\nwritten\n");
    bench.write("in", "2\n");
    let input = bench.inspect().unwrap();
    assert!(!input.would_read(bench.path("in.out").to_str().unwrap()));
    let mut reader = bench.resume(input.as_ref(), Arc::new(|| ())).unwrap();
    assert_eq!(bench.step(&mut reader).unwrap().unwrap(), ["2"]);
}

#[test]
fn would_read_knows_files_that_are_not_there_yet() {
    for (path, target, expected) in [
        ("in/", "in/out.csv", true),
        ("in", "in/", true),
        ("in/", "in/deeper/out.csv", false),
        ("in/", "in/.hidden", false),
        ("in/*.csv", "./in/out.csv", true),
        ("in/*.csv", "in/", true),
        ("in/*.log", "in/", false),
        ("*/a.csv", "x/a.csv", true),
        ("in/**/*.csv", "in/x/y/a.csv", true),
        ("a.csv", "./a.csv", true),
        ("a.csv", "b.csv", false),
    ] {
        let mut bench = Bench::lines(path);
        bench.tracking.follows = true;
        let would_read = bench.inspect().unwrap().would_read(bench.path(target).to_str().unwrap());
        assert_eq!(would_read, expected, "{path} and {target}");
    }
}

#[test]
fn by_path_equal_deliveries_are_all_read() {
    let mut bench = Bench::lines("*");
    bench.tracking.by_path = true;
    bench.write("a", "1\n");
    bench.expect(&["1"]);
    bench.write("b", "1\n");
    bench.expect(&["1"]);
    bench.rename("a", "c");
    bench.append("b", "2\n");
    bench.expect(&["2", "1"]);
}

#[test]
fn a_link_to_a_file_is_not_a_second_file() {
    let mut bench = Bench::lines("*");
    bench.write("log-1", "1\n");
    std::os::unix::fs::symlink("log-1", bench.path("current")).unwrap();
    bench.expect(&["1"]);
}

#[test]
fn a_path_must_match_until_something_has_been_read_there() {
    let mut bench = Bench::lines("*.log");
    bench.expect_error("no file matches");
    bench.write("a.log", "1\n");
    bench.expect(&["1"]);
    bench.remove("a.log");
    bench.expect(&[]);
    bench.source.paths[0].push('s');
    bench.expect_error("no file matches");
}

#[test]
fn files_that_are_gone_are_forgotten_only_as_new_ones_come() {
    let mut bench = after_reading("*", "a", "1\n");
    bench.remove("a");
    bench.expect(&[]);
    let entry = bench.progress["file:0"].clone();
    bench.progress.extend((1..MAX_GONE + 10).map(|id| (format!("file:{id}"), entry.clone())));
    bench.write("b", "2\n");
    bench.expect(&["2"]);
    assert_eq!(bench.progress.keys().filter(|key| key.starts_with("file:")).count(), MAX_GONE + 9);
    assert!(!bench.progress.contains_key("file:1") && bench.progress.contains_key("file:2"));
}

#[test]
fn entries_of_the_first_version_are_understood_and_newer_ones_refused() {
    let mut bench = Bench::new(FileFormat::Csv, "*");
    bench.progress = serde_json::from_str(include_str!("version_1.json")).unwrap();
    bench.write("renamed.csv", "id,price\n1,2.5\n2,3\n3,4\n");
    bench.expect(&["3,Float(4.0)"]);
    bench.progress.insert("version".into(), "2".into());
    bench.expect_error("a newer release");
}
