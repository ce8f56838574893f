//! Random windows over random batches, against a model that follows the manual one row at a time.

use std::collections::BTreeMap;

use super::dice::Dice;
use super::run::{Mode, run};
use crate::data::{MICROS_PER_SECOND, Value};
use crate::runtime::{Program, parse};

const CASES: u64 = 400;

#[derive(Clone, Copy, Debug)]
pub struct Input {
    id: i64,
    key: Option<i64>,
    seconds: Option<i64>,
}

impl Input {
    pub fn cells(&self, null: &str) -> [String; 3] {
        [Some(self.id), self.key, self.seconds].map(|value| value.map_or(null.into(), |value| value.to_string()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Time,
    Session,
}

pub struct Case {
    kind: Kind,
    size: i64,
    every: i64,
    lateness: i64,
    is_grouped: bool,
    has_reducers: bool,
    pub batches: Vec<Vec<Input>>,
}

/// A row of a sink, with the batch that wrote it.
pub type Output = (u64, Vec<Value>);

/// A window's key, start and end, and its rows with their times, in order of arrival.
type Open = BTreeMap<(Option<i64>, i64, i64), Vec<(i64, i64)>>;

impl Case {
    pub fn new(dice: &Dice) -> Case {
        let size = dice.within(1..=dice.pick(&[3, 12, 90])) as i64;
        let kind = dice.pick(&[Kind::Count, Kind::Time, Kind::Time, Kind::Session]);
        let (mut id, mut now, disorder) = (0, -(dice.below(60) as i64), dice.pick(&[1, 5, 40]));
        let mut input = || {
            (id, now) = (id + 1, now + dice.weighted(&[(10, 0), (10, 1), (4, 4), (1, 70)]));
            let seconds = dice.percent(96).then(|| now - dice.below(disorder) as i64);
            Input { id, key: dice.percent(85).then(|| dice.below(3) as i64), seconds }
        };
        let most_rows = dice.pick(&[2, 8, 40]);
        let mut batches = dice.several(1..=10, || dice.several(0..=most_rows, &mut input));
        // This one gives the fields their types.
        batches[0].push(Input { id: 0, key: Some(0), seconds: Some(0) });
        Case {
            kind,
            size,
            every: dice.pick(&[1, size, dice.within(1..=size as usize) as i64]),
            lateness: if kind == Kind::Count { 0 } else { dice.pick(&[0, 0, 3, 25, 1000]) },
            is_grouped: dice.percent(70),
            has_reducers: dice.percent(40),
            batches,
        }
    }

    fn source(&self) -> String {
        let row = |row: &Input| {
            let [id, key, seconds] = row.cells("null");
            format!("{{id: {id}, k: {key}, s: {seconds}}}")
        };
        let batch = |rows: &Vec<Input>| format!("[{}]", rows.iter().map(row).collect::<Vec<_>>().join(", "));
        format!("from batches([{}])", self.batches.iter().map(batch).collect::<Vec<_>>().join(", "))
    }

    /// `out` and `late` are the paths of its sinks.
    pub fn text(&self, dice: &Dice, source: &str, out: &str, late: &str) -> String {
        let Case { size, every, lateness, .. } = self;
        let options = format!("on: from_unix(s), lateness: {lateness}s, late: jsonl({late:?})");
        let window = match self.kind {
            Kind::Count => format!("sliding({size}, {every})"),
            Kind::Time => format!("sliding({size}s, {every}s, {options})"),
            Kind::Session => format!("session({size}s, {options})"),
        };
        format!(
            "combiner squares(x) {{ init = x * x, combine(a, b) = a + b, zero = 0 }};
             {source} | parallelism_hint {} | window {window} | parallelism_hint {} {}
             | aggregate count(), squares(id), count_distinct(id % 5), min(id) {} | into jsonl({out:?})",
            dice.within(1..=3),
            dice.within(1..=3),
            if self.is_grouped { "| group_by k" } else { "" },
            if self.has_reducers { ", collect(id)" } else { "" },
        )
    }

    /// The windows and the late rows.
    pub fn model(&self) -> (Vec<Output>, Vec<Output>) {
        let (mut open, mut windows, mut late) = (Open::new(), Vec::new(), Vec::new());
        let (mut watermark, mut count) = (i64::MIN, 0);
        for (txid, batch) in (1..).zip(&self.batches) {
            let mut next_watermark = watermark;
            for row in batch {
                let time = if self.kind == Kind::Count { Some(count) } else { row.seconds };
                count += 1;
                if !time.is_some_and(|time| self.join(&mut open, row, time, watermark)) {
                    late.push((txid, [Some(row.id), row.key, row.seconds].map(int).to_vec()));
                }
                let reached = if self.kind == Kind::Count { Some(count) } else { time };
                next_watermark = next_watermark.max(reached.map_or(i64::MIN, |time| time - self.lateness));
            }
            watermark = if txid == self.batches.len() as u64 { i64::MAX } else { next_watermark };
            let closed = open.extract_if(.., |(_, _, end), _| *end <= watermark);
            windows.extend(closed.map(|(window, rows)| (txid, self.result(window, rows))));
        }
        (windows, late)
    }

    /// Says whether the row joined any window.
    fn join(&self, open: &mut Open, row: &Input, time: i64, watermark: i64) -> bool {
        let key = row.key.filter(|_| self.is_grouped);
        if self.kind != Kind::Session {
            let ends = (time + 1..=time + self.size).filter(|end| end % self.every == 0 && *end > watermark);
            return ends.map(|end| open.entry((key, end - self.size, end)).or_default().push((time, row.id))).count()
                > 0;
        }
        if time + self.size <= watermark {
            return false;
        }
        let is_near = |rows: &[(i64, i64)]| rows.iter().any(|(other, _)| (other - time).abs() < self.size);
        let mut rows: Vec<_> =
            open.extract_if(.., |id, rows| id.0 == key && is_near(rows)).flat_map(|it| it.1).collect();
        rows.push((time, row.id));
        let times = || rows.iter().map(|(time, _)| *time);
        open.insert((key, times().min().unwrap(), times().max().unwrap() + self.size), rows);
        true
    }

    fn result(&self, (key, start, end): (Option<i64>, i64, i64), mut rows: Vec<(i64, i64)>) -> Vec<Value> {
        rows.sort_by_key(|(time, _)| *time);
        let ids = || rows.iter().map(|(_, id)| *id);
        let bound = |bound: i64| match self.kind {
            Kind::Count => Value::Int(bound.max(0)),
            _ => Value::Timestamp(bound * MICROS_PER_SECOND),
        };
        let distinct = (0..5).filter(|rest| ids().any(|id| id % 5 == *rest)).count();
        let mut values = vec![bound(start), bound(end)];
        values.extend(self.is_grouped.then(|| int(key)));
        values.extend([rows.len() as i64, ids().map(|id| id * id).sum(), distinct as i64].map(Value::Int));
        values.push(int(ids().min()));
        values.extend(self.has_reducers.then(|| Value::List(ids().map(Value::Int).collect())));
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
        let dice = Dice::new(seed);
        let case = Case::new(&dice);
        let (text, (windows, late)) = (case.text(&dice, &case.source(), "out", "late"), case.model());
        let program = Program::compile(&parse(&text, &[]).unwrap()).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
        for mode in Mode::others(&dice).into_iter().take(3) {
            let mut seen = run(&program, &mode).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
            let mut rows_of = |sink: &str| -> Vec<Output> {
                seen.remove(sink).into_iter().flatten().map(|row| (row.txid, row.values)).collect()
            };
            assert_eq!(in_any_order(&rows_of("out")), in_any_order(&windows), "seed {seed}, {mode:?}\n{text}");
            assert_eq!(rows_of("late"), late, "seed {seed}, {mode:?}\n{text}");
        }
        (all_windows, all_late) = (all_windows + windows.len(), all_late + late.len());
    }
    assert!(all_windows > 10_000 && all_late > 500, "only {all_windows} windows and {all_late} late rows");
}
