//! Random timed programs, each run with several cuts into batches and with restarts. All must give the rows of a program
//! that is not timed, and that has just the rows which are not late, in one batch.

use std::fs;
use std::path::Path;

use super::aggregates::DEFINITIONS;
use super::frames_model::CALLS;
use super::random::Random;
use super::run::{Mode, run_live};
use super::setting;

#[derive(Clone, Copy)]
struct Event {
    id: usize,
    key: Option<usize>,
    time: i64,
    value: Option<usize>,
}

fn events(random: &Random, keys: usize) -> Vec<Event> {
    let (mut clock, step) = (100, random.pick(&[2, 4, 9]));
    let maybe = |end: usize| if random.percent(10) { None } else { Some(random.below(end)) };
    let event = |id| {
        clock += random.below(step) as i64;
        Event { id, key: maybe(keys), time: clock - random.pick(&[0, 0, 0, 1, 3, 5, 6, 12]), value: maybe(12) }
    };
    (0..random.within(1..=60)).map(event).collect()
}

fn on_time(events: &[Event], lateness: i64) -> Vec<Event> {
    let mut latest = 0;
    let is_on_time = |event: &Event| {
        latest = latest.max(event.time);
        event.time >= latest - lateness
    };
    events.iter().copied().filter(is_on_time).collect()
}

/// `label` gives the last cell of each row, which only the model reads.
fn csv(header: &str, events: &[Event], label: impl Fn(&Event) -> i64) -> String {
    let cell = |value: Option<usize>| value.map(|value| value.to_string()).unwrap_or_default();
    let line = |event: &Event| {
        format!("{},{},{},{},{}\n", event.id, cell(event.key), event.time, cell(event.value), label(event))
    };
    format!("{header}\n{}", events.iter().map(line).collect::<String>())
}

/// As `digest`, which also reads the number of partitions.
const CHECKSUM: &str = "reducer checksum(x) { init = 1, reduce(acc) = (acc * 31 + (x ?? 5)) % 1009 };\n";
const HEADERS: [&str; 2] = ["id,k,t,v,label", "bid,k,u,w,blabel"];

/// What a model reads of a row of `a`, beyond its own fields.
#[derive(Clone, Copy)]
enum Label {
    None,
    /// The time at which its run starts, given whether rows are grouped, and `keep:`.
    RunStart(bool, i64),
    /// 1 if `dedupe k` gives it, with this `within:`.
    IsGiven(i64),
}

impl Label {
    fn of(self, event: &Event, all: &[Event]) -> i64 {
        match self {
            Label::None => 0,
            Label::RunStart(is_grouped, keep) => {
                let group = all.iter().filter(|other| !is_grouped || other.key == event.key);
                let mut times: Vec<i64> = group.map(|other| other.time).filter(|&time| time < event.time).collect();
                times.sort();
                times.into_iter().rev().fold(event.time, |start, time| if start - time <= keep { time } else { start })
            }
            Label::IsGiven(within) => {
                let mut given: Vec<&Event> = Vec::new();
                for next in all.iter().filter(|other| other.key == event.key) {
                    if given.iter().all(|earlier| (earlier.time - next.time).abs() > within) {
                        given.push(next);
                    }
                }
                given.iter().any(|given| given.id == event.id).into()
            }
        }
    }
}

/// Steps after `from a`, as a timed program writes them and as the model does.
struct Steps {
    timed: String,
    model: String,
    label: Label,
    /// The model's expression for the time of each row that they give, and the fields that both have.
    time: &'static str,
    fields: String,
}

fn join(random: &Random) -> Steps {
    let kind = random.pick(&["join", "left_join", "right_join", "full_join", "semi_join", "anti_join"]);
    let least = random.pick(&[-20, -2, 0, 0, 3]);
    let greatest = least + random.pick(&[0, 2, 11, 40]);
    let (keys, prefix) = if random.percent(80) { (" on k", "") } else { ("", " | drop k") };
    let test = random.pick(&["true", "true", "v < w", "v % 3 == w % 3", "w > 3"]);
    let has_both = !matches!(kind, "semi_join" | "anti_join");
    Steps {
        timed: format!("{kind} (from b{prefix}){keys} where {test}, within: [{least}s, {greatest}s]"),
        model: format!("{kind} (from b{prefix}){keys} where ({test}) and t + {least} <= u and u <= t + {greatest}"),
        label: Label::None,
        time: if has_both { "t ?? u" } else { "t" },
        fields: if has_both { "id, k, bid, w" } else { "id, k" }.into(),
    }
}

fn asof_join(random: &Random) -> Steps {
    let other = random.pick(&["b on k", "b on k", "(from b | drop k)"]);
    let within = random.pick(&[None, Some(0), Some(6)]);
    let option = |unit: &str| within.map(|within| format!(", within: {within}{unit}")).unwrap_or_default();
    Steps {
        timed: format!("asof_join {other}{}", option("s")),
        model: format!("asof_join {other} where t >= u{}", option("")),
        label: Label::None,
        time: "t",
        fields: "id, k, bid, w".into(),
    }
}

fn dedupe(random: &Random) -> Steps {
    let within = random.pick(&[None, Some(0), Some(3), Some(15)]);
    Steps {
        timed: format!("dedupe k{}", within.map(|within| format!(", within: {within}s")).unwrap_or_default()),
        model: "filter label == 1".into(),
        label: Label::IsGiven(within.unwrap_or(i64::MAX)),
        time: "t",
        fields: "id, k".into(),
    }
}

fn running(random: &Random) -> Steps {
    let (is_grouped, keep) = (random.percent(80), random.pick(&[None, Some(0), Some(4), Some(15)]));
    let mut calls = random.several(1..=3, || random.pick(CALLS).replace("digest", "checksum"));
    let offset = random.pick(&[0, 1, 1, 3]);
    let mut positional =
        vec!["row_number()".into(), "rank()".into(), "dense_rank()".into(), format!("lag(id, {offset})")];
    if keep.is_some() {
        positional.extend([format!("lead(id, {offset})"), "lead(string(v))".into()]);
    }
    calls.extend(positional.into_iter().filter(|_| random.percent(30)));
    let names: Vec<String> = (0..calls.len()).map(|number| format!("r{number}")).collect();
    let items: Vec<String> = names.iter().zip(calls).map(|(name, call)| format!("{name} = {call}")).collect();
    let (items, last) =
        (items.join(", "), random.pick(&["", "", ", last: 1", ", last: 4", ", last: 0s", ", last: 9s"]));
    let keep_option = keep.map(|keep| format!(", keep: {keep}s")).unwrap_or_default();
    let (group_by, model_keys) = if is_grouped { ("group_by k | ", "k, label") } else { ("", "label") };
    Steps {
        timed: format!("{group_by}running {items}{last}{keep_option}"),
        model: format!("group_by {model_keys} | running {items} by from_unix(t){last}"),
        label: Label::RunStart(is_grouped, keep.unwrap_or(i64::MAX)),
        time: "t",
        fields: format!("id, k, {}", names.join(", ")),
    }
}

fn merge(_: &Random) -> Steps {
    let steps = "merge renamed".to_owned();
    Steps { timed: steps.clone(), model: steps, label: Label::None, time: "t", fields: "id, k".into() }
}

/// The whole of both pipelines after `from a`. The steps may be followed by windows, which test the watermark.
fn pipelines(random: &Random, steps: &Steps) -> [String; 2] {
    let Steps { timed, model, time, fields, .. } = steps;
    if random.percent(50) {
        return [timed, model].map(|steps| format!("{steps} | project {fields}"));
    }
    let window = random.pick(&["tumbling(10s", "sliding(15s, 5s", "session(4s"]);
    let counted = "group_by k | aggregate n = count(), ids = sum(id)";
    let mut both = [
        format!("{timed} | project {fields} | window {window}) | {counted}"),
        format!("{model} | window {window}, on: from_unix({time})) | {counted}"),
    ];
    if !window.starts_with("session") && random.percent(50) {
        let per_window = random.pick(&["take 1 by n desc, k", "aggregate n = max(n)", "annotate all = sum(n)"]);
        both = both.map(|steps| format!("{steps} | group_by window_end | {per_window}"));
    }
    if random.percent(40) {
        both[0] += " | window tumbling(20s) | aggregate n = sum(n)";
        both[1] += " | window tumbling(20s, on: window_end - 1ms) | aggregate n = sum(n)";
    }
    both
}

struct Case<'a> {
    directory: &'a Path,
    random: &'a Random,
    lateness: i64,
}

impl Case<'_> {
    fn path(&self, name: &str) -> String {
        self.directory.join(name).display().to_string()
    }

    fn program(&self, pipeline: &str, is_timed: bool, out: &str) -> String {
        let mut text: String = DEFINITIONS.iter().map(|(_, definition)| format!("{definition};\n")).collect();
        text += CHECKSUM;
        for (name, time, value) in [("a", "t", "v"), ("b", "u", "w")] {
            let batch = if is_timed { self.random.pick(&[", batch: 1", ", batch: 4", ", batch: 17", ""]) } else { "" };
            text += &format!("let {name} = from csv({:?}, schema: {{k: int, {value}: int}}{batch})", self.path(name));
            if is_timed {
                text += &format!(" | event_time from_unix({time}), lateness: {}s, late: discard()", self.lateness);
            }
            text += ";\n";
        }
        let partitions = if is_timed { self.random.pick(&[1, 1, 3]) } else { 1 };
        text += "let renamed = from b | map id = bid, k, t = u, v = w, label = blabel;\n";
        let pipeline = pipeline.replacen(" | project", &format!(" | parallelism_hint {partitions} | project"), 1);
        format!("{text}from a | {pipeline} | into jsonl({:?})", self.path(out))
    }

    fn write_inputs(&self, inputs: [&[Event]; 2], label: Label) {
        fs::write(self.path("a"), csv(HEADERS[0], inputs[0], |event| label.of(event, inputs[0]))).unwrap();
        fs::write(self.path("b"), csv(HEADERS[1], inputs[1], |_| 0)).unwrap();
    }

    /// Gives what a failure should show.
    fn run(&self, program: &str, mode: &Mode, drains: bool) -> String {
        let context = format!("{mode:?}\n{}", &program[program.find("let a").unwrap()..]);
        run_live(program, mode, drains).unwrap_or_else(|error| panic!("{context}\n{error:?}"));
        context
    }

    fn any_mode(&self) -> Mode {
        let count = if self.random.percent(70) { 7 } else { 5 };
        self.random.pick_any(Mode::others(self.random).into_iter().take(count)).unwrap()
    }

    fn sorted_lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }
}

#[test]
fn timed_programs_give_the_same_rows_however_they_are_cut() {
    let (first, count) = (setting("TRQ_FIRST_SEED", 0), setting("TRQ_PROGRAMS", 120));
    for seed in first..first + count {
        let (random, directory) = (Random::new(seed), tempfile::tempdir().unwrap());
        let case = Case { directory: directory.path(), random: &random, lateness: random.pick(&[0, 5, 5, 1000]) };
        let keys = random.pick(&[1, 3, 12]);
        let [a, b] = [events(&random, keys), events(&random, keys)];
        let steps = random.pick(&[join, join, join, asof_join, dedupe, running, running, running, merge])(&random);
        let [timed, model] = pipelines(&random, &steps);
        case.write_inputs([&on_time(&a, case.lateness), &on_time(&b, case.lateness)], steps.label);
        case.run(&case.program(&model, false, "expected"), &Mode::reference(), false);
        let expected = case.sorted_lines("expected");

        case.write_inputs([&a, &b], Label::None);
        for _ in 0..2 {
            let context = case.run(&case.program(&timed, true, "out"), &case.any_mode(), false);
            assert_eq!(case.sorted_lines("out"), expected, "seed {seed}, {context}");
        }

        let (mut lengths, mut contexts) = ([1, 1], String::new());
        for drains in [false, false, false, true] {
            for (length, all) in lengths.iter_mut().zip([a.len(), b.len()]) {
                *length = if drains { all } else { random.within(*length..=all) };
            }
            case.write_inputs([&a[..lengths[0]], &b[..lengths[1]]], Label::None);
            let program =
                format!("checkpoint sqlite({:?});\n{}", case.path("c.db"), case.program(&timed, true, "resumed"));
            contexts += &format!("\n{lengths:?} rows, {}", case.run(&program, &case.any_mode(), drains));
        }
        assert_eq!(case.sorted_lines("resumed"), expected, "seed {seed}, with restarts{contexts}");
    }
}
