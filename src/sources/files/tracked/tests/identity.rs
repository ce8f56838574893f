//! What a file is taken for, after each thing that can happen to it between two runs.

use std::cell::Cell;
use std::rc::Rc;

use super::*;
use crate::sources::files::tracked::offsets::MAX_GONE;

fn after_reading(path: &str, name: &str, text: &str) -> Fixture {
    let mut fixture = Fixture::lines(path);
    fixture.write(name, text);
    fixture.try_run().unwrap();
    fixture
}

#[test]
fn only_what_is_new_is_read_and_only_its_entry_changes() {
    let mut fixture = after_reading("*", "a", "1\n2\n");
    fixture.expect(&[]);
    fixture.write("0", "3\n");
    fixture.append("a", "4\n");
    fixture.expect(&["4", "3"]);
    fixture.append("0", "5\n");
    let mut reader = fixture.start().unwrap();
    assert!(reader.next_batch().unwrap());
    read_batch(&mut reader).unwrap();
    assert_eq!(Vec::from_iter(reader.reader.take_progress().keys()), ["file:1"]);
}

#[test]
fn new_files_go_by_time_and_equal_ones_are_distinct_across_a_restart() {
    let mut fixture = Fixture::lines("*");
    ["c", "b"].iter().for_each(|name| fixture.write(name, "same\n"));
    fixture.write("a", "last\n");
    fixture.request.batch_rows = Some(1);
    assert_eq!(fixture.step(&mut fixture.start().unwrap()).unwrap().unwrap(), ["same"]);
    fixture.expect(&["same", "last"]);
}

#[test]
fn a_rotated_file_is_finished_first_wherever_it_went() {
    let rotations: [fn(&Fixture); 6] = [
        |fixture| fixture.rename("app.log", "app.log.1"),
        |fixture| fixture.rename("app.log", "elsewhere"),
        |fixture| fixture.write("app.log.1", fixture.read("app.log")),
        |fixture| fixture.write("app-2024.log", fixture.read("app.log")),
        |fixture| fixture.write("app.log.1.gz", gzip(fixture.read("app.log"))),
        |fixture| fixture.write("app.log.1.zst", zstd(fixture.read("app.log"))),
    ];
    for (rotate, path, rows) in
        rotations.iter().flat_map(|&rotate| [(rotate, "app.log", 1), (rotate, "*", 1), (rotate, "*", 9000)])
    {
        let mut fixture = after_reading(path, "app.log", &numbered(0..rows));
        fixture.append("app.log", "end\nhalf");
        rotate(&fixture);
        fixture.write("app.log", "new\n");
        fixture.expect(&["end", "half", "new"]);
        fixture.expect(&[]);
    }
}

#[test]
fn a_file_rotated_out_of_the_paths_is_still_written_to_and_rotated_again() {
    let mut fixture = after_reading("app.log", "app.log", "1\n");
    fixture.rename("app.log", "app.log.1");
    fixture.expect(&[]);
    fixture.append("app.log.1", "2\n");
    fixture.expect(&["2"]);
    fixture.append("app.log.1", "3\n");
    fixture.write("app.log.2.gz", gzip(fixture.read("app.log.1")));
    fixture.remove("app.log.1");
    fixture.expect(&["3"]);
}

#[test]
fn a_copy_gives_no_rows_until_its_original_is_gone() {
    let mut fixture = after_reading("*", "a", "1\n2\n3");
    fixture.write("equal", "1\n2\n3");
    fixture.write("shorter", "1\n");
    fixture.expect(&[]);
    fixture.expect_notice("equal is a copy of a");
    fixture.expect_notice("shorter is a copy of a");
    let status = fixture.inspect().unwrap().status(&fixture.progress).unwrap().lines;
    assert_eq!(status[..2], ["position: 4 bytes in 1 file read", "backlog: 1 byte in 1 file"]);
    assert_eq!(status.iter().filter(|line| line.contains("is a copy")).count(), 2);
    fixture.remove("a");
    fixture.expect(&["3"]);
}

#[test]
fn files_that_only_start_alike_are_new() {
    let mut fixture = after_reading("*", "a", "title\n");
    fixture.append("a", "1\n");
    fixture.write("b", "title\n2\n");
    fixture.expect(&["1", "title", "2"]);

    let mut fixture = after_reading("*", "a", &numbered(0..9000));
    fixture.write("b", numbered(0..8990) + "other\n");
    fixture.expect_count(8991);
}

#[test]
fn a_file_that_comes_back_is_not_read_again() {
    let mut fixture = after_reading("in/", "in/a", "1\n2\n");
    fixture.remove("in/a");
    fixture.expect(&[]);
    fixture.write("in/b", "1\n2\n3\n");
    fixture.expect(&["3"]);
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
        let mut fixture = after_reading("a", "a", &text);
        fixture.write("a", &edited);
        fixture.expect_error("a: the file was edited");
        fixture.accepts_change = true;
        fixture.expect_count(edited.lines().count());
        fixture.accepts_change = false;
        fixture.expect(&[]);
    }
}

#[test]
fn a_file_that_grew_is_checked_at_its_ends_and_an_unchanged_one_is_not_opened() {
    let text = numbered(0..20_000);
    let mut fixture = after_reading("a", "a", &text);
    fixture.write("a", text.replace("number 10000\n", "NUMBER 10000\n") + "more\n");
    fixture.expect(&["more"]);

    let mut fixture = Fixture::new(FileFormat::Csv, "*");
    (0..50).for_each(|file| fixture.write(&format!("{file}.csv"), format!("n\n{}", "1\n".repeat(file % 5))));
    fixture.expect_count(100);
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    with_interference(move || counted.set(counted.get() + 1), || fixture.expect(&[]));
    // A listing looks twice for a file that is named `*`, expands the glob, and looks at each match.
    assert_eq!(calls.get(), 2 * (3 + 50), "the inspection and the run each list the files, and do no more");
}

#[test]
fn a_file_that_is_written_again_waits_until_it_has_caught_up() {
    let mut fixture = after_reading("a", "a", &numbered(0..9000));
    fixture.write("a", numbered(0..5000));
    fixture.expect(&[]);
    fixture.write("a", numbered(0..9001));
    fixture.expect(&["row number 9000"]);
}

#[test]
fn a_missed_rotation_stops_the_run() {
    let mut fixture = Fixture::lines("app.log");
    fixture.write("app.log.7", "from before the first run\n");
    fixture.write("app.log", "1\n");
    fixture.expect(&["1"]);
    fixture.rename("app.log", "app.log.2");
    fixture.write("app.log.1", "missed\n");
    fixture.write("app.log", "3\n");
    fixture.expect_error("app.log.1: a whole rotation");
    fixture.accepts_change = true;
    fixture.expect(&["3"]);
    fixture.accepts_change = false;
    fixture.rename("app.log", "app.log.0");
    fixture.write("app.log", "");
    fixture.expect(&[]);
    fixture.write("app.log.00", "missed while the file was last seen empty\n");
    fixture.expect_error("app.log.00: a whole rotation");
}

#[test]
fn the_programs_own_output_is_never_its_rotated_input() {
    let mut fixture = after_reading("in", "in", "1\n");
    fixture.write("in.out", "1\nwritten\n");
    fixture.write("in", "2\n");
    let input = fixture.inspect().unwrap();
    assert!(!input.would_read(fixture.path("in.out").to_str().unwrap()));
    let mut reader = fixture.resume(input.as_ref(), Arc::new(|| ())).unwrap();
    assert_eq!(fixture.step(&mut reader).unwrap().unwrap(), ["2"]);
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
        let mut fixture = Fixture::lines(path);
        fixture.tracking.follows = true;
        let would_read = fixture.inspect().unwrap().would_read(fixture.path(target).to_str().unwrap());
        assert_eq!(would_read, expected, "{path} and {target}");
    }
}

#[test]
fn by_path_equal_deliveries_are_all_read() {
    let mut fixture = Fixture::lines("*");
    fixture.tracking.by_path = true;
    fixture.write("a", "1\n");
    fixture.expect(&["1"]);
    fixture.write("b", "1\n");
    fixture.expect(&["1"]);
    fixture.rename("a", "c");
    fixture.append("b", "2\n");
    fixture.expect(&["2", "1"]);
}

#[test]
fn a_link_to_a_file_is_not_a_second_file() {
    let mut fixture = Fixture::lines("*");
    fixture.write("log-1", "1\n");
    std::os::unix::fs::symlink("log-1", fixture.path("current")).unwrap();
    fixture.expect(&["1"]);
}

#[test]
fn a_path_must_match_until_something_has_been_read_there() {
    let mut fixture = Fixture::lines("*.log");
    fixture.expect_error("no file matches");
    fixture.write("a.log", "1\n");
    fixture.expect(&["1"]);
    fixture.remove("a.log");
    fixture.expect(&[]);
    fixture.source.paths[0].push('s');
    fixture.expect_error("no file matches");
}

#[test]
fn files_that_are_gone_are_forgotten_only_as_new_ones_come() {
    let mut fixture = after_reading("*", "a", "1\n");
    fixture.remove("a");
    fixture.expect(&[]);
    let entry = fixture.progress["file:0"].clone();
    fixture.progress.extend((1..MAX_GONE + 10).map(|id| (format!("file:{id}"), entry.clone())));
    fixture.write("b", "2\n");
    fixture.expect(&["2"]);
    assert_eq!(fixture.progress.keys().filter(|key| key.starts_with("file:")).count(), MAX_GONE + 9);
    assert!(!fixture.progress.contains_key("file:1") && fixture.progress.contains_key("file:2"));
}

#[test]
fn entries_of_the_first_version_are_understood_and_newer_ones_refused() {
    let mut fixture = Fixture::new(FileFormat::Csv, "*");
    fixture.progress = serde_json::from_str(include_str!("version_1.json")).unwrap();
    fixture.write("renamed.csv", "id,price\n1,2.5\n2,3\n3,4\n");
    fixture.expect(&["3,Float(4.0)"]);
    fixture.progress.insert("version".into(), "2".into());
    fixture.expect_error("a newer release");
}
