//! Sources that are followed.

use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use super::*;
use crate::data::{Field, Type};

/// Only so that a fault is no hang.
const PATIENCE: Duration = Duration::from_secs(60);

struct Follower {
    fixture: Fixture,
    reader: Assigner,
    wakes: Receiver<()>,
}

impl Follower {
    fn new(mut fixture: Fixture) -> Follower {
        fixture.tracking.follows = true;
        let (sender, wakes) = channel();
        let reader =
            fixture.resume(fixture.inspect().unwrap().as_ref(), Arc::new(move || _ = sender.send(()))).unwrap();
        Follower { fixture, reader, wakes }
    }

    fn try_batch(&mut self) -> Option<Vec<String>> {
        self.fixture.step(&mut self.reader).unwrap()
    }

    /// As a run does, this asks again only when it is woken.
    #[track_caller]
    fn expect(&mut self, expected: &[&str]) {
        let (mut rows, started) = (Vec::new(), std::time::Instant::now());
        while rows.len() < expected.len() && started.elapsed() < PATIENCE {
            match self.try_batch() {
                Some(batch) => rows.extend(batch),
                None => self.wakes.recv_timeout(PATIENCE).unwrap(),
            }
        }
        assert_eq!(rows, expected);
    }
}

#[test]
fn rows_come_from_directories_that_are_made_later() {
    for path in ["x/y/a.log", "x/y", "x/*/*.log", "**/*.log"] {
        let mut follower = Follower::new(Fixture::lines(path));
        assert_eq!(follower.try_batch(), None);
        follower.fixture.write("x/y/a.log", "1\n2");
        follower.expect(&["1"]);
        follower.fixture.append("x/y/a.log", "2\n");
        follower.expect(&["22"]);
        assert!(follower.reader.reader.is_followed());
    }
}

#[test]
fn a_writer_may_finish_its_line_in_the_rotated_file() {
    let mut follower = Follower::new(Fixture::lines("a"));
    follower.fixture.write("a", "1\ntw");
    follower.expect(&["1"]);
    follower.fixture.rename("a", "a.1");
    assert_eq!(follower.try_batch(), None);
    follower.fixture.append("a.1", "o\nnever finished");
    follower.expect(&["two", "never finished"]);
}

#[test]
fn without_rows_there_are_no_fields_unless_a_schema_gives_them() {
    let mut fixture = Fixture::new(FileFormat::Jsonl, "a");
    fixture.tracking.follows = true;
    fixture.write("a", r#"{"n": 1"#);
    assert!(matches!(fixture.inspect(), Err(IoError::NoDataYet(_))));
    fixture.source.schema.push(Field::new("n", Type::Int));
    let mut follower = Follower::new(fixture);
    follower.fixture.append("a", r#", "other": 2}"#);
    follower.expect(&["1"]);
}

#[test]
fn the_backlog_names_just_the_files_that_have_rows_waiting() {
    let mut fixture = Fixture::lines("*");
    fixture.request.batch_rows = Some(2);
    fixture.write("a", "1\n2\n3\n4\nhalf");
    fixture.write("b", "5\n");
    let mut follower = Follower::new(fixture);
    for (splits_read, waiting, bytes) in [(&[0, 0][..], &[0, 1][..], 10), (&[0, 0], &[1], 6), (&[1], &[], 4)] {
        assert!(follower.reader.next_batch().unwrap());
        let mut split_of_each_row = Vec::new();
        while let Some(task) = follower.reader.next_task().unwrap() {
            let rows: usize = task.morsels.map(|morsel| morsel.unwrap().len).sum();
            split_of_each_row.extend(vec![task.split; rows]);
        }
        let backlog = follower.reader.reader.backlog();
        assert_eq!((&split_of_each_row[..], &backlog.splits[..], backlog.bytes), (splits_read, waiting, bytes));
    }
}

#[test]
fn every_holds_back_only_a_batch_that_is_not_full() {
    let mut fixture = Fixture::lines("a");
    (fixture.request.batch_rows, fixture.tracking.every) = (Some(3), Some(Duration::from_secs(3600)));
    fixture.write("a", "1\n");
    let mut follower = Follower::new(fixture);
    follower.expect(&["1"]);
    follower.fixture.append("a", "2\n");
    follower.wakes.recv_timeout(PATIENCE).unwrap();
    assert_eq!(follower.try_batch(), None);
    follower.fixture.append("a", "3\n4\n");
    follower.expect(&["2", "3", "4"]);
}

#[test]
fn a_pipe_is_followed_until_it_is_closed_and_has_no_position() {
    let mut fixture = Fixture::lines("pipe");
    assert!(Command::new("mkfifo").arg(fixture.path("pipe")).status().unwrap().success());
    for _ in 0..2 {
        let mut follower = Follower::new(fixture);
        assert_eq!(follower.try_batch(), None);
        let mut pipe = File::options().write(true).open(follower.fixture.path("pipe")).unwrap();
        pipe.write_all(b"1\nha").unwrap();
        follower.expect(&["1"]);
        pipe.write_all(b"lf").unwrap();
        drop(pipe);
        follower.expect(&["half"]);
        while follower.reader.reader.is_followed() {
            follower.wakes.recv_timeout(PATIENCE).unwrap();
        }
        fixture = follower.fixture;
    }
}
