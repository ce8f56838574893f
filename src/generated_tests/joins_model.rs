//! Random joins of every kind, against a model that tries every pair.

use super::random::Random;
use super::{Mode, run};
use crate::runtime::{Program, parse};

const CASES: u64 = 250;
const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];
/// Each keeps the order of the small ints that stand for its `#`.
const CONVERSIONS: [&str; 5] = ["#", "# / 4", "string(# + 100)", "decimal(#, 9, 2)", "from_unix(#)"];

/// A key, and two values.
type Row = [Option<i64>; 3];

/// A column of the left row, a comparison, and a column of the right.
#[derive(Clone, Copy)]
struct Test(usize, &'static str, usize);

impl Test {
    fn holds(self, left: &Row, right: &Row) -> bool {
        let (Some(a), Some(b)) = (left[self.0], right[self.2]) else { return false };
        let results = [a < b, a <= b, a > b, a >= b, a == b, a != b];
        COMPARISONS.iter().zip(results).any(|(comparison, result)| *comparison == self.1 && result)
    }
}

struct Case {
    kind: &'static str,
    sides: [Vec<Row>; 2],
    has_key: bool,
    tests: Vec<Test>,
    within: Option<i64>,
}

impl Case {
    fn new(random: &Random) -> Case {
        let kind =
            random.pick(&["join", "left_join", "right_join", "full_join", "semi_join", "anti_join", "asof_join"]);
        let value = |end: usize| if random.percent(8) { None } else { Some(random.below(end) as i64) };
        let (keys, values) = (random.pick(&[1, 3, 20]), random.pick(&[3, 12, 80]));
        let sides = [0, 1]
            .map(|_| random.several(0..=random.pick(&[3, 40, 70]), || [value(keys), value(values), value(values)]));
        let (is_asof, has_key) = (kind == "asof_join", random.percent(55));
        let comparisons = if is_asof { &COMPARISONS[..4] } else { &COMPARISONS };
        let count = if is_asof { 1..=1 } else { usize::from(!has_key)..=3 };
        let tests =
            random.several(count, || Test(random.within(1..=2), random.pick(comparisons), random.within(1..=2)));
        let within = if is_asof && random.percent(40) { Some(random.below(4) as i64) } else { None };
        Case { kind, sides, has_key, tests, within }
    }

    fn text(&self, random: &Random) -> String {
        let conversion = if self.within.is_some() { "#" } else { random.pick(&CONVERSIONS) };
        let source = |side: usize, name: &str| {
            let cell = |value: Option<i64>| value.map_or("null".into(), |value| value.to_string());
            let record = |(id, row): (usize, &Row)| {
                format!("{{{name}: {id}, k: {}, v1: {}, v2: {}}}", cell(row[0]), cell(row[1]), cell(row[2]))
            };
            let records: String = self.sides[side].iter().enumerate().map(|row| record(row) + ", ").collect();
            let (first, second) = (conversion.replace('#', "v1"), conversion.replace('#', "v2"));
            // The last record gives the fields their types.
            format!(
                "from rows([{records}{{{name}: -1, k: 0, v1: 0, v2: 0}}]) | filter {name} >= 0 | each v1 = {first}, v2 = {second}"
            )
        };
        let mut text = format!("{} | {} ({})", source(0, "a"), self.kind, source(1, "b"));
        if self.has_key {
            text += " on k";
        }
        let tests: Vec<String> =
            self.tests.iter().map(|Test(left, comparison, right)| format!("v{left} {comparison} r_v{right}")).collect();
        if !tests.is_empty() {
            text += &format!(" where {}", tests.join(" and "));
        }
        if let Some(within) = self.within {
            text += &format!(", within: {within}");
        }
        let partner = if matches!(self.kind, "semi_join" | "anti_join") { "-1" } else { "r_b" };
        format!(
            "{text}, prefix: 'r_' | parallelism_hint {} | map a = a ?? -1, b = {partner} ?? -1 | into jsonl('out')",
            random.pick(&[1, 3])
        )
    }

    /// The pairs of positions, with -1 for a missing partner.
    fn model(&self) -> Vec<[i64; 2]> {
        let [left, right] = &self.sides;
        let (mut pairs, mut is_matched) = (Vec::new(), vec![false; right.len()]);
        for (a, row) in (0..).zip(left) {
            let is_match = |&b: &usize| {
                (!self.has_key || Test(0, "==", 0).holds(row, &right[b]))
                    && self.tests.iter().all(|test| test.holds(row, &right[b]))
            };
            let mut matches: Vec<usize> = (0..right.len()).filter(is_match).collect();
            if self.kind == "asof_join" {
                let distance = |&b: &usize| (row[self.tests[0].0].unwrap() - right[b][self.tests[0].2].unwrap()).abs();
                let nearest = matches.iter().copied().rev().min_by_key(distance);
                matches = nearest.into_iter().filter(|b| distance(b) <= self.within.unwrap_or(i64::MAX)).collect();
            }
            match (self.kind, matches.is_empty()) {
                ("semi_join", false) | ("left_join" | "full_join" | "anti_join" | "asof_join", true) => {
                    pairs.push([a, -1])
                }
                ("anti_join", false) => {}
                _ => pairs.extend(matches.iter().map(|&b| [a, b as i64])),
            }
            matches.into_iter().for_each(|b| is_matched[b] = true);
        }
        if matches!(self.kind, "right_join" | "full_join") {
            pairs.extend((0..right.len()).filter(|&b| !is_matched[b]).map(|b| [-1, b as i64]));
        }
        pairs.sort();
        pairs
    }
}

#[test]
fn joins_agree_with_trying_every_pair() {
    let mut all_pairs = 0;
    for seed in 0..CASES {
        let random = Random::new(seed);
        let case = Case::new(&random);
        let (text, expected) = (case.text(&random), case.model());
        let program = Program::compile(&parse(&text, &[]).unwrap()).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
        for mode in Mode::others(&random).into_iter().take(if seed % 10 == 0 { 7 } else { 3 }) {
            let mut observed = run(&program, &mode).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
            let rows = observed.remove("out").unwrap_or_default();
            let mut found: Vec<[i64; 2]> =
                rows.iter().map(|row| [0, 1].map(|at| row.values[at].as_int().unwrap())).collect();
            found.sort();
            assert_eq!(found, expected, "seed {seed}, {mode:?}\n{text}");
        }
        all_pairs += expected.len();
    }
    assert!(all_pairs > 5000, "only {all_pairs} rows");
}
