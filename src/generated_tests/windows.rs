//! Random windows over random batches, against a model that follows the manual one row at a time.

use std::collections::BTreeMap;

use super::random::Random;
use super::run::{Mode, run};
use crate::data::{MICROS_PER_SECOND, Value};
use crate::runtime::{Program, parse};

const CASES: u64 = 400;

#[derive(Clone, Copy, Debug)]
pub struct InputRow {
    id: i64,
    key: Option<i64>,
    seconds: Option<i64>,
}

impl InputRow {
    pub fn cells(&self, null: &str) -> [String; 3] {
        [Some(self.id), self.key, self.seconds].map(|value| value.map_or(null.into(), |value| value.to_string()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WindowKind {
    Count,
    Time,
    Session,
}

pub struct Case {
    kind: WindowKind,
    size: i64,
    every: i64,
    lateness: i64,
    is_grouped: bool,
    has_reducers: bool,
    pub batches: Vec<Vec<InputRow>>,
}

/// A row of a sink, with the batch that wrote it.
pub type Output = (u64, Vec<Value>);

/// A window's key, start and end, and its rows with their times, in order of arrival.
type OpenWindows = BTreeMap<(Option<i64>, i64, i64), Vec<(i64, i64)>>;

impl Case {
    pub fn new(random: &Random) -> Case {
        let size = random.within(1..=random.pick(&[3, 12, 90])) as i64;
        let kind = random.pick(&[WindowKind::Count, WindowKind::Time, WindowKind::Time, WindowKind::Session]);
        let (mut id, mut now, disorder) = (0, -(random.below(60) as i64), random.pick(&[1, 5, 40]));
        let mut input = || {
            (id, now) = (id + 1, now + random.weighted(&[(10, 0), (10, 1), (4, 4), (1, 70)]));
            let seconds = if random.percent(96) { Some(now - random.below(disorder) as i64) } else { None };
            let key = if random.percent(85) { Some(random.below(3) as i64) } else { None };
            InputRow { id, key, seconds }
        };
        let most_rows = random.pick(&[2, 8, 40]);
        let mut batches = random.several(1..=10, || random.several(0..=most_rows, &mut input));
        // This one gives the fields their types.
        batches[0].push(InputRow { id: 0, key: Some(0), seconds: Some(0) });
        Case {
            kind,
            size,
            every: random.pick(&[1, size, random.within(1..=size as usize) as i64]),
            lateness: if kind == WindowKind::Count { 0 } else { random.pick(&[0, 0, 3, 25, 1000]) },
            is_grouped: random.percent(70),
            has_reducers: random.percent(40),
            batches,
        }
    }

    fn source(&self) -> String {
        let row = |row: &InputRow| {
            let [id, key, seconds] = row.cells("null");
            format!("{{id: {id}, k: {key}, s: {seconds}}}")
        };
        let batch = |rows: &Vec<InputRow>| format!("[{}]", rows.iter().map(row).collect::<Vec<_>>().join(", "));
        format!("from batches([{}])", self.batches.iter().map(batch).collect::<Vec<_>>().join(", "))
    }

    /// `out` and `late` are the paths of its sinks.
    pub fn text(&self, random: &Random, source: &str, out: &str, late: &str) -> String {
        let Case { size, every, lateness, .. } = self;
        let options = format!("on: from_unix(s), lateness: {lateness}s, late: jsonl({late:?})");
        let window = match self.kind {
            WindowKind::Count => format!("sliding({size}, {every})"),
            WindowKind::Time => format!("sliding({size}s, {every}s, {options})"),
            WindowKind::Session => format!("session({size}s, {options})"),
        };
        format!(
            "combiner squares(x) {{ init = x * x, combine(a, b) = a + b, zero = 0 }};
             {source} | parallelism_hint {} | window {window} | parallelism_hint {} {}
             | aggregate count(), squares(id), count_distinct(id % 5), min(id) {} | into jsonl({out:?})",
            random.within(1..=3),
            random.within(1..=3),
            if self.is_grouped { "| group_by k" } else { "" },
            if self.has_reducers { ", collect(id)" } else { "" },
        )
    }

    /// The windows and the late rows.
    pub fn model(&self) -> (Vec<Output>, Vec<Output>) {
        let (mut open, mut windows, mut late) = (OpenWindows::new(), Vec::new(), Vec::new());
        let (mut watermark, mut count) = (i64::MIN, 0);
        for (txid, batch) in (1..).zip(&self.batches) {
            let mut next_watermark = watermark;
            for row in batch {
                let time = if self.kind == WindowKind::Count { Some(count) } else { row.seconds };
                count += 1;
                if !time.is_some_and(|time| self.add_to_windows(&mut open, row, time, watermark)) {
                    late.push((txid, [Some(row.id), row.key, row.seconds].map(int).to_vec()));
                }
                let reached = if self.kind == WindowKind::Count { Some(count) } else { time };
                next_watermark = next_watermark.max(reached.map_or(i64::MIN, |time| time - self.lateness));
            }
            watermark = if txid == self.batches.len() as u64 { i64::MAX } else { next_watermark };
            let closed = open.extract_if(.., |(_, _, end), _| *end <= watermark);
            windows.extend(closed.map(|(window, rows)| (txid, self.result(window, rows))));
        }
        (windows, late)
    }

    /// Says whether any of the row's windows was still open.
    fn add_to_windows(&self, open: &mut OpenWindows, row: &InputRow, time: i64, watermark: i64) -> bool {
        let key = if self.is_grouped { row.key } else { None };
        if self.kind != WindowKind::Session {
            let is_open_end = |end: &i64| end % self.every == 0 && *end > watermark;
            let ends: Vec<i64> = (time + 1..=time + self.size).filter(is_open_end).collect();
            for &end in &ends {
                open.entry((key, end - self.size, end)).or_default().push((time, row.id));
            }
            return !ends.is_empty();
        }
        if time + self.size <= watermark {
            return false;
        }
        let is_near = |rows: &[(i64, i64)]| rows.iter().any(|(other, _)| (other - time).abs() < self.size);
        let mut rows: Vec<_> =
            open.extract_if(.., |id, rows| id.0 == key && is_near(rows)).flat_map(|(_, rows)| rows).collect();
        rows.push((time, row.id));
        let times = || rows.iter().map(|(time, _)| *time);
        open.insert((key, times().min().unwrap(), times().max().unwrap() + self.size), rows);
        true
    }

    fn result(&self, (key, start, end): (Option<i64>, i64, i64), mut rows: Vec<(i64, i64)>) -> Vec<Value> {
        rows.sort_by_key(|(time, _)| *time);
        let ids = || rows.iter().map(|(_, id)| *id);
        let bound = |bound: i64| match self.kind {
            WindowKind::Count => Value::Int(bound.max(0)),
            _ => Value::Timestamp(bound * MICROS_PER_SECOND),
        };
        let distinct = (0..5).filter(|rest| ids().any(|id| id % 5 == *rest)).count();
        let mut values = vec![bound(start), bound(end)];
        if self.is_grouped {
            values.push(int(key));
        }
        values.extend([rows.len() as i64, ids().map(|id| id * id).sum(), distinct as i64].map(Value::Int));
        values.push(int(ids().min()));
        if self.has_reducers {
            values.push(Value::List(ids().map(Value::Int).collect()));
        }
        values
    }
}

fn int(value: Option<i64>) -> Value {
    value.map_or(Value::Null, Value::Int)
}

fn in_any_order(rows: &[Output]) -> Vec<String> {
    let mut rows: Vec<String> = rows.iter().map(|row| format!("{row:?}")).collect();
    rows.sort();
    rows
}

#[test]
fn windows_agree_with_a_row_by_row_model() {
    let (mut all_windows, mut all_late) = (0, 0);
    for seed in 0..CASES {
        let random = Random::new(seed);
        let case = Case::new(&random);
        let (text, (windows, late)) = (case.text(&random, &case.source(), "out", "late"), case.model());
        let program = Program::compile(&parse(&text, &[]).unwrap()).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
        for mode in Mode::others(&random).into_iter().take(3) {
            let mut observed = run(&program, &mode).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
            let mut rows_of = |sink: &str| -> Vec<Output> {
                observed.remove(sink).into_iter().flatten().map(|row| (row.txid, row.values)).collect()
            };
            assert_eq!(in_any_order(&rows_of("out")), in_any_order(&windows), "seed {seed}, {mode:?}\n{text}");
            assert_eq!(rows_of("late"), late, "seed {seed}, {mode:?}\n{text}");
        }
        (all_windows, all_late) = (all_windows + windows.len(), all_late + late.len());
    }
    assert!(all_windows > 10_000 && all_late > 500, "only {all_windows} windows and {all_late} late rows");
}
