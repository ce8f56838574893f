//! A log is written and rotated at random between any two system calls of runs that are killed at random.
//!
//! `TRQ_HISTORIES` sets how many histories are tried, and `TRQ_FIRST_SEED` the first.

use std::collections::HashSet;
use std::rc::Rc;

use fastrand::Rng;

use super::*;
use crate::data::{Field, Type};

/// The writer and the rotator of `log`. Its generations are `log.1`, `log.2`, and so on.
struct Logger {
    disk: Rc<Disk>,
    random: Rng,
    format: FileFormat,
    /// If not, only `log` is matched, and a generation that no run has seen may not be rotated.
    is_glob: bool,
    /// With these, files outgrow the two ends that are checked.
    has_long_rows: bool,
    written: Vec<String>,
    /// What is missing from the last row.
    unwritten: Vec<u8>,
    generation: usize,
    /// The generations of which a row has been committed.
    known: HashSet<usize>,
    /// The rotated files that are not compressed.
    plain: Vec<(usize, String)>,
    /// What ends a copy or a compression that has begun.
    unfinished: Option<Step>,
    steps_left: usize,
}

enum Step {
    Truncate,
    Pack { from: String, to: String, bytes: Vec<u8> },
    Remove(String),
}

impl Logger {
    fn act(&mut self) {
        if self.steps_left == 0 {
            return;
        }
        self.steps_left -= 1;
        let may_rotate = self.is_glob || self.known.contains(&self.generation);
        match self.random.u8(..12) {
            0..7 => self.append(),
            _ if self.unfinished.is_some() => self.finish(),
            7 | 8 if may_rotate && self.disk.path("log").exists() => {
                self.end_row();
                self.disk.rename("log", &format!("log.{}", self.generation));
                self.next_generation();
            }
            9 if may_rotate && self.disk.path("log").exists() => self.begin_copy(),
            10 => self.begin_packing(),
            11 if !self.plain.is_empty() => {
                let (_, name) = self.random.choice(&mut self.plain).unwrap();
                self.disk.rename(name, &format!("{name}0x"));
                name.push_str("0x");
            }
            _ => {}
        }
    }

    fn append(&mut self) {
        let mut bytes = std::mem::take(&mut self.unwritten);
        if self.format == FileFormat::Csv
            && bytes.is_empty()
            && !self.disk.path("log").metadata().is_ok_and(|file| file.len() > 0)
        {
            bytes.extend(b"line\n");
        }
        let mut last = 0;
        for _ in 0..self.random.usize(1..5) {
            let padding = "x".repeat(if self.has_long_rows && self.random.u8(..15) == 0 {
                36_000
            } else {
                self.random.usize(..9)
            });
            let row = format!("{}-{}{padding}", self.generation, self.written.len());
            let (row, text) = match self.format {
                FileFormat::Csv => (format!("{row}\n."), format!("\"{row}\n.\"\n")),
                FileFormat::Jsonl => (row.clone(), format!("{{\"line\":\"{row}\"}}\n")),
                _ => (row.clone(), format!("{row}\n")),
            };
            self.written.push(row);
            bytes.extend(text.as_bytes());
            last = text.len();
        }
        let missing = [0, 0, 1, self.random.usize(..last)][self.random.usize(..4)];
        self.unwritten = bytes.split_off(bytes.len() - missing);
        self.disk.append("log", bytes);
    }

    /// A rotated file may lack its last line end, and nothing else.
    fn end_row(&mut self) {
        let unwritten = std::mem::take(&mut self.unwritten);
        if unwritten.len() > 1 {
            self.disk.append("log", &unwritten[..unwritten.len() - self.random.usize(..2)]);
        }
    }

    fn next_generation(&mut self) {
        self.plain.push((self.generation, format!("log.{}", self.generation)));
        self.generation += 1;
    }

    /// Two files that are first seen together are distinct, so only a known file may be seen beside its copy.
    fn begin_copy(&mut self) {
        self.unfinished = Some(Step::Truncate);
        if !self.known.contains(&self.generation) {
            return self.finish();
        }
        let bytes = self.disk.read("log");
        let len = if self.random.bool() { bytes.len() } else { self.random.usize(..=bytes.len()) };
        self.disk.write(&format!("log.{}", self.generation), &bytes[..len]);
    }

    fn begin_packing(&mut self) {
        let Some((generation, from)) = self.plain.pop() else { return };
        let bytes = self.disk.read(&from);
        let (to, bytes) =
            if self.random.bool() { (format!("{from}.gz"), gzip(bytes)) } else { (format!("{from}.zst"), zstd(bytes)) };
        if self.known.contains(&generation) && self.random.bool() {
            self.disk.write(&to, bytes);
            self.unfinished = Some(Step::Remove(from));
        } else {
            self.disk.write(&to, &bytes[..self.random.usize(4..bytes.len())]);
            self.unfinished = Some(Step::Pack { from, to, bytes });
        }
    }

    fn finish(&mut self) {
        match self.unfinished.take() {
            Some(Step::Truncate) => {
                self.end_row();
                self.complete(&format!("log.{}", self.generation), &self.disk.read("log"));
                self.disk.write("log", "");
                self.next_generation();
                // The new content may be as long as the old by the time that anybody looks.
                (0..self.random.usize(..3)).for_each(|_| self.append());
            }
            Some(Step::Pack { from, to, bytes }) => {
                self.complete(&to, &bytes);
                self.disk.remove(&from);
            }
            Some(Step::Remove(name)) => self.disk.remove(&name),
            None => {}
        }
    }

    fn complete(&self, name: &str, bytes: &[u8]) {
        let len = self.disk.path(name).metadata().map_or(0, |file| file.len() as usize);
        self.disk.append(name, &bytes[len..]);
    }
}

fn short(row: &str) -> &str {
    &row[..row.len().min(12)]
}

fn check_history(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let format = random.choice([FileFormat::Lines, FileFormat::Csv, FileFormat::Jsonl]).unwrap();
    let (is_glob, has_long_rows) = (random.bool(), random.u8(..10) == 0);
    let mut fixture = Fixture::new(format, if is_glob { "log*" } else { "log" });
    fixture.source.schema.push(Field::new("line", Type::String));
    let (written, unwritten, known, plain) = Default::default();
    let (disk, unfinished) = (fixture.disk.clone(), None);
    let logger = Logger {
        disk,
        random: random.fork(),
        format,
        is_glob,
        has_long_rows,
        written,
        unwritten,
        generation: 1,
        known,
        plain,
        unfinished,
        steps_left: 50,
    };
    let logger = Rc::new(RefCell::new(logger));
    logger.borrow_mut().append();

    let mut committed: Vec<String> = Vec::new();
    while logger.borrow().steps_left > 0 {
        (0..random.usize(..4)).for_each(|_| logger.borrow_mut().act());
        fixture.request.batch_rows = if random.bool() { Some(random.u64(1..6)) } else { None };
        fixture.request.chunk_bytes = random.choice([10, 40, 900]).unwrap() * if has_long_rows { 100 } else { 1 };
        fixture.tracking.follows = random.u8(..8) == 0;
        let (meddler, mut dice, rarity) = (logger.clone(), random.fork(), random.choice([6, 20, 100, 400]).unwrap());
        let mut steps = random.usize(1..6);
        let meddle = move || {
            if steps > 0 && dice.u32(..rarity) == 0 {
                steps -= 1;
                meddler.borrow_mut().act();
            }
        };
        fixture.log(format!("run from {:?}", fixture.progress));
        let run = with_interference(meddle, || {
            let mut reader = fixture.start()?;
            for _ in 0..random.usize(1..8) {
                let rows = fixture.step(&mut reader)?.unwrap_or_default();
                let generation = |row: &String| row.split('-').next().and_then(|number| number.parse::<usize>().ok());
                logger.borrow_mut().known.extend(rows.iter().filter_map(generation));
                fixture.log(format!("committed {:?}", Vec::from_iter(rows.iter().map(|row| short(row)))));
                committed.extend(rows);
            }
            Ok::<(), IoError>(())
        });
        // A run that starts in the middle of a rotation may find no file at all.
        let history = &logger.borrow().disk.history;
        assert!(matches!(run, Ok(()) | Err(IoError::NoMatch(_))), "seed {seed}: {run:?}\n{}", history.borrow());
    }
    let mut logger = logger.borrow_mut();
    logger.finish();
    logger.end_row();
    (fixture.drains, fixture.tracking.follows) = (true, false);
    committed.extend(fixture.try_run().unwrap_or_else(|error| panic!("seed {seed}: {error}")));

    let times = |rows: &[String], row: &String| rows.iter().filter(|other| *other == row).count();
    let wrong =
        logger.written.iter().chain(&committed).filter(|row| times(&committed, row) != times(&logger.written, row));
    let wrong: Vec<_> = wrong.map(|row| (short(row), times(&committed, row))).collect();
    assert!(
        wrong.is_empty(),
        "seed {seed}, {format:?}, glob {is_glob}: rows and how often they were read: {wrong:?}\n{}",
        fixture.history.borrow()
    );
}

#[test]
fn each_row_is_read_exactly_once() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("TRQ_FIRST_SEED", 0);
    (first..first + setting("TRQ_HISTORIES", 40)).for_each(check_history);
}
