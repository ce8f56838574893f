//! Random uses of `running` and `annotate`, against a plain `aggregate` of each row's frame, which a model lists.

use super::aggregates::DEFINITIONS;
use super::random::Random;
use super::{Mode, run};
use crate::data::Value;
use crate::runtime::{Program, parse};

const CASES: u64 = 120;
#[rustfmt::skip]
pub const CALLS: &[&str] = &[
    "count()", "count(v)", "count_if(v > 1)", "sum(v)", "sum(v / 4)", "sum(decimal(v, 9, 2))", "avg(v)", "avg(v * 1s)",
    "min(v)", "max(v / 2)", "min(string(v))", "max([v])", "any(v == 1)", "all(v > 0)", "first(v)", "last(v)", "collect(v)",
    "count_distinct(v)", "count_distinct(string(v))", "median(v)", "quantile(v, 0.3)", "round(variance(v) + 0.00001, 3)",
    "product(v)", "mean(v)", "longest(string(v))", "digest(v)", "mode(v)", "arg_min(v, v % 3)", "arg_max(string(v), v // 2)",
];

#[derive(Clone, Copy)]
struct Row {
    id: usize,
    group: Option<i64>,
    time: Option<i64>,
    value: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Frame {
    WholeGroup,
    Unbounded,
    Rows(usize),
    Seconds(i64),
}

struct Case {
    rows: Vec<Row>,
    is_grouped: bool,
    /// Whether `by` descends, if there is one.
    order: Option<bool>,
    frame: Frame,
    offset: usize,
}

fn cell(value: Option<i64>) -> String {
    value.map_or("[0][1]".into(), |value| value.to_string())
}

impl Case {
    fn new(random: &Random) -> Case {
        let null_percent = random.pick(&[0, 10]);
        let value = |end: usize| if random.percent(null_percent) { None } else { Some(random.below(end) as i64) };
        let groups = random.pick(&[1, 2, 8]);
        let row = |id| Row { id, group: value(groups), time: value(25), value: value(12) };
        let mut rows: Vec<Row> = (0..random.within(1..=50)).map(row).collect();
        if random.percent(15) {
            let mut times: Vec<Option<i64>> = rows.iter().map(|row| row.time).collect();
            times.sort();
            rows.iter_mut().zip(times).for_each(|(row, time)| row.time = time);
        }
        let sized = [Frame::Rows(random.pick(&[1, 2, 5, 20])), Frame::Seconds(random.pick(&[0, 2, 9]))];
        let frame = random.pick(&[Frame::WholeGroup, Frame::Unbounded, Frame::Unbounded, sized[0], sized[1]]);
        let order = match frame {
            Frame::WholeGroup => None,
            Frame::Seconds(_) => Some(false),
            _ => random.pick(&[None, Some(false), Some(true)]),
        };
        Case { rows, is_grouped: random.percent(65), order, frame, offset: random.pick(&[0, 1, 2, 11]) }
    }

    fn step(&self, items: &str) -> String {
        let group_by = if self.is_grouped { "group_by k | " } else { "" };
        let by = match self.order {
            None => "",
            Some(false) => " by from_unix(t)",
            Some(true) => " by t desc",
        };
        let last = match self.frame {
            Frame::WholeGroup => return format!("{group_by}annotate {items}"),
            Frame::Unbounded => String::new(),
            Frame::Rows(rows) => format!(", last: {rows}"),
            Frame::Seconds(seconds) => format!(", last: {seconds}s"),
        };
        let offset = self.offset;
        let positional = format!(
            "p1 = row_number(), p2 = rank(), p3 = dense_rank(), p4 = lag(id, {offset}), p5 = lead(id, {offset})"
        );
        format!("{group_by}running {positional}, {items}{by}{last}")
    }

    /// The row's group, in its order.
    fn group_of(&self, row: &Row) -> Vec<Row> {
        let mut group: Vec<Row> =
            self.rows.iter().filter(|other| !self.is_grouped || other.group == row.group).copied().collect();
        group.sort_by_key(|row| self.key(row));
        group
    }

    fn key(&self, row: &Row) -> i64 {
        match (self.order, row.time) {
            (None, _) => 0,
            (_, None) => i64::MAX,
            (Some(is_descending), Some(time)) => {
                if is_descending {
                    -time
                } else {
                    time
                }
            }
        }
    }

    /// A record for each row of this row's frame, with this row's id and the results of its positional functions.
    fn frame_records(&self, row: &Row) -> String {
        let group = self.group_of(row);
        let at = group.iter().position(|other| other.id == row.id).unwrap();
        let frame = match self.frame {
            Frame::WholeGroup => &group[..],
            Frame::Unbounded => &group[..=at],
            Frame::Rows(rows) => &group[(at + 1).saturating_sub(rows)..=at],
            Frame::Seconds(seconds) => {
                &group[group.partition_point(|other| self.key(other) < self.key(row) - seconds)..=at]
            }
        };
        let rank = group.partition_point(|other| self.key(other) < self.key(row)) + 1;
        let dense_rank = group[..=at].chunk_by(|a, b| self.key(a) == self.key(b)).count();
        let id_at = |position: Option<usize>| cell(position.and_then(|position| Some(group.get(position)?.id as i64)));
        let (lag, lead) = (id_at(at.checked_sub(self.offset)), id_at(Some(at + self.offset)));
        let own = format!("id: {}, p1: {}, p2: {rank}, p3: {dense_rank}, p4: {lag}, p5: {lead}", row.id, at + 1);
        let values: Vec<String> = frame.iter().map(|other| cell(other.value)).collect();
        format!("{{{own}, values: [{}]}}", values.join(", "))
    }
}

fn rows_of(program: &Program, mode: &Mode) -> Vec<Vec<Value>> {
    run(program, mode).unwrap().remove("out").unwrap().into_iter().map(|row| row.values).collect()
}

#[test]
fn running_and_annotate_agree_with_aggregating_each_frame() {
    let definitions: String = DEFINITIONS.iter().map(|(_, definition)| format!("{definition};\n")).collect();
    let compile = |text: &str| {
        let text = format!("{definitions}{text} | sort id | into jsonl('out')");
        Program::compile(&parse(&text, &[]).unwrap()).unwrap_or_else(|error| panic!("{text}\n{error:?}"))
    };
    for seed in 0..CASES {
        let random = Random::new(seed);
        let case = Case::new(&random);
        let items: Vec<String> = (0..4).map(|number| format!("r{number} = {}", random.pick(CALLS))).collect();
        let (items, keys) =
            (items.join(", "), if case.frame == Frame::WholeGroup { "id" } else { "id, p1, p2, p3, p4, p5" });
        let frames: Vec<String> = case.rows.iter().map(|row| case.frame_records(row)).collect();
        let model =
            format!("from rows([{}]) | each v in values | group_by {keys} | aggregate {items}", frames.join(", "));
        let expected = rows_of(&compile(&model), &Mode::reference());

        let record = |row: &Row| {
            format!("{{id: {}, k: {}, t: {}, v: {}}}", row.id, cell(row.group), cell(row.time), cell(row.value))
        };
        let records: Vec<String> = case.rows.iter().map(record).collect();
        let text = format!("from rows([{}]) | {} | drop k, t, v", records.join(", "), case.step(&items));
        let program = compile(&text);
        for mode in Mode::others(&random).into_iter().take(if seed % 10 == 0 { 7 } else { 3 }) {
            assert_eq!(rows_of(&program, &mode), expected, "seed {seed}, {mode:?}\n{text}");
        }
    }
}
