//! Ten times the files must cost about ten times the work. Work is counted in system calls and comparisons, not in time.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use super::*;
use crate::plan::endpoint::Tracking;
use crate::sources::files::tracked::fingerprint::FirstRow;
use crate::sources::files::tracked::index::EntryIndex;
use crate::sources::files::tracked::listing::TrackedPaths;
use crate::sources::files::tracked::offsets::FileOffsets;

const BANNER: &str = "# log opened\n";

fn count_calls(work: impl FnOnce()) -> usize {
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    with_interference(move || counted.set(counted.get() + 1), work);
    calls.get()
}

/// So many files have been read that start with the banner, and as many that have nothing else.
fn after_reading_logs(files: usize) -> Fixture {
    let mut fixture = Fixture::lines("*");
    for file in 0..files {
        fixture.write(&format!("old-{file}"), format!("{BANNER}a long line of the old file {file}\n"));
        fixture.write(&format!("quiet-{file}"), BANNER);
    }
    fixture.expect_count(3 * files);
    fixture
}

#[test]
fn files_that_share_a_first_line_are_not_opened_for_each_other() {
    let [few, many] = [10, 100].map(|files| {
        let mut fixture = after_reading_logs(files);
        (0..files).for_each(|file| fixture.write(&format!("new-{file}"), format!("{BANNER}new {file}\n")));
        count_calls(|| fixture.expect_count(2 * files))
    });
    assert!(many < 11 * few, "{few} calls, and then {many}");
}

#[test]
fn files_that_share_a_first_line_are_not_compared_with_each_other() {
    let offsets = FileOffsets::load(&after_reading_logs(100).progress).unwrap();
    let unchanged: HashSet<_> = offsets.entries().map(|(id, _)| id).collect();
    let paths = TrackedPaths::new(&[], &Tracking { follows: false, every: None, by_path: false }, false).unwrap();
    let mut index = EntryIndex::new(&offsets, &paths);
    for rest in ["", "new\n", "a long line of the old file 7\nmore\n"] {
        let head = format!("{BANNER}{rest}");
        let candidates = index.by_content(Vec::new(), FirstRow::of(BANNER.as_bytes()), head.as_bytes(), &unchanged);
        assert!(candidates.len() < 10, "{} for {rest:?}", candidates.len());
    }
}

#[test]
fn copies_and_rotations_are_still_found_among_many_alike() {
    let mut fixture = after_reading_logs(20);
    fixture.write("copy", fixture.read("old-3"));
    fixture.write("start", BANNER);
    fixture.append("old-5", "rest\n");
    fixture.write("old-5.gz", gzip(fixture.read("old-5")));
    fixture.remove("old-5");
    fixture.expect(&["rest"]);
}

#[test]
fn a_small_batch_does_not_go_through_all_the_files_that_wait() {
    let mut fixture = Fixture::lines("*");
    fixture.request.batch_rows = Some(1);
    (0..50).for_each(|file| fixture.write(&format!("{file}"), format!("{file:02}\n")));
    let mut reader = fixture.start().unwrap();
    for left in (0..50).rev() {
        fixture.step(&mut reader).unwrap();
        let backlog = reader.reader.backlog();
        assert_eq!((backlog.bytes, backlog.splits.len() as u64), (3 * left, left.min(2)));
        let unread = reader.reader.take_unread_splits();
        let changes = (unread.listed_files.map(|files| files.len()), unread.finished_files.len());
        assert_eq!(changes, if left == 49 { (Some(49), 0) } else { (None, 1) });
    }
}
