//! Writes `group_by` and the operators that follow it, with aggregates of every kind.

use super::kinds::Kind::{self, *};
use super::local;
use super::program::Generator;
use super::random::Random;
use super::repartitions::{deciding_keys, maybe_hint};
use super::stream::{Field, Stream, names};

struct AggregateStep {
    word: &'static str,
    /// Whether the step takes an aggregator.
    may_emit: bool,
}

const AGGREGATE: AggregateStep = AggregateStep { word: "aggregate", may_emit: true };
const PARTITION: AggregateStep = AggregateStep { word: "partition_aggregate", may_emit: true };
const PERSISTENT: AggregateStep = AggregateStep { word: "persistent_aggregate", may_emit: false };
const IN_WINDOW: AggregateStep = AggregateStep { word: "aggregate", may_emit: false };

/// Each definition, after the text by which a call to it is found. The combiners obey their laws, and none of these can
/// fail.
pub const DEFINITIONS: &[(&str, &str)] = &[
    ("longest(", "combiner longest(s) { init = length(s) ?? 0, combine(a, b) = greatest(a, b), zero = 0 }"),
    ("product(", "combiner product(x) { init = (x ?? 1) % 101, combine(a, b) = a * b % 101, zero = 1 }"),
    (
        "mean(",
        "combiner mean(x) { init = {s: (x ?? 0) % 100, n: 1}, combine(a, b) = {s: a.s + b.s, n: a.n + b.n},
                   zero = {s: 0, n: 0}, finish(a) = if a.n > 0 then a.s / a.n else null }",
    ),
    (
        "staged(",
        "combiner staged(x) { init = partition_count(), combine(a, b) = a + b, zero = 0, finish(a) = a * 9 + txid() }",
    ),
    ("dated(", "combiner dated(x) { init = txid(), combine(a, b) = a + b, zero = 0 }"),
    ("digest(", "reducer digest(x) { init = partition_count(), reduce(acc) = (acc * 31 + (x ?? 5) % 97) % 1009 }"),
    (
        "running(",
        "aggregator running(x) { init = 0, begin(s) = [-1], aggregate(s) = s + (x ?? 1) % 9,
                        emit(s) = if s % 3 == 0 then [] else [s], complete(s) = [s, partition_count()] }",
    ),
];

/// Often the fields that the rows are already placed by, or nearly those.
pub fn key_fields(random: &Random, stream: &Stream) -> Vec<Field> {
    let placing = stream.placed_by.as_deref().unwrap_or_default();
    let (placing, others): (Vec<Field>, Vec<Field>) =
        stream.fields.iter().cloned().partition(|field| placing.contains(&field.name));
    match random.below(10) {
        _ if placing.is_empty() => random.some_of(&others, 2),
        0..=4 => random.shuffled(placing),
        5..=6 => placing.into_iter().chain(random.pick_any(others)).collect(),
        7 => random.some_of(&placing, 1),
        _ => random.some_of(&stream.fields, 2),
    }
}

/// Writes `group_by`, and gives its keys.
pub fn group_by(generator: &Generator, stream: &mut Stream) -> Vec<Field> {
    let mut keys = key_fields(generator.random, stream);
    let mut items = names(&keys);
    if generator.random.percent(20) {
        let key = generator.field(Kind::any(generator.random));
        items.push(format!("{} = {}", key.name, generator.over(stream).of(key.kind)));
        keys.push(key);
    }
    stream.push(format!("group_by {}", items.join(", ")));
    keys
}

pub fn top_of_groups(generator: &mut Generator, stream: &mut Stream) {
    let keys = group_by(generator, stream);
    let is_ordered = stream.guarantees.order && stream.has_known_groups(&names(&keys));
    stream.repartition(!generator.has_hints, Some(names(&keys)));
    stream.guarantees.order = is_ordered;
    let operator = generator.random.pick(&["min_by", "max_by", "take 1 by", "take 2 by", "take 3 by"]);
    if is_ordered && generator.random.percent(20) {
        stream.push("take 2");
    } else {
        let order = deciding_keys(generator, stream);
        stream.push(format!("{operator} {order}"));
    }
    let old = names(&stream.fields);
    stream.fields.extend(keys.into_iter().filter(|key| !old.contains(&key.name)));
    stream.guarantees.order = false;
    maybe_hint(generator, stream);
}

pub fn aggregate(generator: &mut Generator, stream: &mut Stream) {
    let keys = if generator.random.percent(72) { group_by(generator, stream) } else { Vec::new() };
    let is_ordered = stream.guarantees.order && stream.has_known_groups(&names(&keys));
    if generator.random.percent(15) {
        push_aggregates(generator, stream, PERSISTENT, &keys, is_ordered);
        stream.text += &format!(" into {}", generator.state());
    } else {
        push_aggregates(generator, stream, AGGREGATE, &keys, is_ordered);
    }
    stream.guarantees.placement = keys.is_empty() || !generator.has_hints;
    stream.placed_by = if keys.is_empty() { None } else { Some(names(&keys)) };
    maybe_hint(generator, stream);
    if generator.random.percent(30) {
        local::filter(generator, stream);
    }
}

pub fn window(generator: &mut Generator, stream: &mut Stream) {
    if !stream.grow(3) {
        return;
    }
    let random = generator.random;
    let window = if stream.guarantees.has_total_order() && random.percent(40) {
        random.pick(&["tumbling(3)", "sliding(5, 2)"]).to_owned()
    } else {
        let shape = random.pick(&["tumbling(4s", "sliding(5s, 2s", "session(3s"]);
        format!("{shape}, on: from_unix({} % 20), lateness: 6s, late: discard())", generator.over(stream).of(Int))
    };
    stream.push(format!("window {window}"));
    let keys = if random.percent(72) { group_by(generator, stream) } else { Vec::new() };
    let is_ordered = stream.guarantees.order && stream.has_known_groups(&names(&keys));
    push_aggregates(generator, stream, IN_WINDOW, &keys, is_ordered);
    stream.push("drop window_start, window_end");
    (stream.guarantees.order, stream.guarantees.placement) = (false, keys.is_empty() || !generator.has_hints);
    stream.placed_by = if keys.is_empty() { None } else { Some(names(&keys)) };
    maybe_hint(generator, stream);
    after_spanning_batches(generator, stream);
}

/// Every step that holds rows for a later batch ends with this, since `txid()` differs on its two sides.
fn after_spanning_batches(generator: &mut Generator, stream: &mut Stream) {
    match generator.random.below(10) {
        0..=2 => local::filter(generator, stream),
        3..=5 => stream.push(generator.random.pick(&["filter txid() != 1", "filter txid() % 2 == 1"])),
        6 if stream.guarantees.placement => stream.push("filter (txid() + partition_index()) % 2 == 0"),
        7 => stream.push("filter txid() < partition_count() + 1"),
        _ => {}
    }
}

pub fn partition_aggregate(generator: &mut Generator, stream: &mut Stream) {
    let mut grouped = stream.clone();
    let keys = if generator.random.percent(60) { group_by(generator, &mut grouped) } else { Vec::new() };
    if grouped.has_known_groups(&names(&keys)) {
        *stream = grouped;
        push_aggregates(generator, stream, PARTITION, &keys, stream.guarantees.order);
    }
}

/// `is_ordered` says whether each group's rows come in a known order.
fn push_aggregates(
    generator: &Generator,
    stream: &mut Stream,
    operator: AggregateStep,
    keys: &[Field],
    is_ordered: bool,
) {
    let (random, mut fields) = (generator.random, keys.to_vec());
    let mut items = Vec::new();
    if is_ordered && operator.may_emit && random.percent(12) && stream.grow(4) {
        let field = generator.field(Int);
        items.push(format!("{} in running({})", field.name, generator.over(stream).of(Int)));
        fields.push(field);
    } else {
        let has_reducers = is_ordered && random.percent(40);
        for _ in 0..random.within(1..=3) {
            let is_reducer = has_reducers && random.percent(60);
            let (call, kind) = if is_reducer { reducer(generator, stream) } else { combiner(generator, stream) };
            let mut field = generator.field(kind);
            // A result may hide a field of the input.
            let hidden = random.pick(&stream.fields).name;
            if random.percent(20) && !names(&fields).contains(&hidden) {
                stream.placed_by.take_if(|keys| keys.contains(&hidden));
                field.name = hidden;
            }
            items.push(format!("{} = {call}", field.name));
            fields.push(field);
        }
    }
    stream.push(format!("{} {}", operator.word, items.join(", ")));
    stream.set_fields(fields);
    stream.rows = stream.rows.max(5);
    (stream.guarantees.order, stream.guarantees.zero_signs) = (keys.is_empty(), false);
}

/// Floats whose sum is the same in any order.
fn exact_floats(generator: &Generator, stream: &mut Stream) -> String {
    let mut expressions = generator.over(stream);
    match expressions.field_of(Float) {
        Some(field) if field.sums_exactly => field.name,
        _ => format!("{} % 50 / 4", expressions.of(Int)),
    }
}

pub fn combiner(generator: &Generator, stream: &mut Stream) -> (String, Kind) {
    let random = generator.random;
    let any = if random.percent(70) { random.pick(&stream.fields).kind } else { Kind::any(random) };
    #[rustfmt::skip]
    let calls = [
        ("count(_)", any, Int), ("count_distinct(_)", any, Int), ("count_if(_)", Bool, Int),
        ("min(_)", any, any), ("max(_)", any, any), ("any(_)", Bool, Bool), ("all(_)", Bool, Bool),
        ("sum(_)", Int, Int), ("sum(_ % 1000)", Int, Int), ("sum(_)", Decimal, Decimal), ("sum(_)", Duration, Duration),
        ("avg(_)", Int, Float), ("avg(_)", Decimal, Float), ("median(_)", Float, Float),
        ("quantile(_, 0.25)", Int, Float), ("try(sum(_ % 7) // count())", Int, Int),
        ("longest(_)", Text, Int), ("product(_)", Int, Int), ("mean(_)", Int, Float), ("staged(_)", Int, Int),
        ("dated(_)", Int, Int), ("mode(_)", any, any),
    ];
    match random.below(13) {
        0..=1 => ("count()".into(), Int),
        2 => (format!("{}({})", random.pick(&["sum", "avg"]), exact_floats(generator, stream)), Float),
        3 => {
            let (value, by) = (generator.over(stream).of(any), generator.over(stream).of(Kind::any(random)));
            (format!("{}({value}, {by})", random.pick(&["arg_min", "arg_max"])), any)
        }
        _ => call(generator, stream, random.pick(&calls)),
    }
}

pub fn reducer(generator: &Generator, stream: &mut Stream) -> (String, Kind) {
    let any = generator.random.pick(&stream.fields).kind;
    let calls = [
        ("first(_)", any, any),
        ("last(_)", any, any),
        ("collect(_)", Int, Ints),
        ("collect(_)", Text, Texts),
        ("digest(_)", Int, Int),
    ];
    // A collected list may be expanded again.
    let fitting = if stream.rows > 100 { &calls[..2] } else { &calls };
    call(generator, stream, generator.random.pick(fitting))
}

fn call(generator: &Generator, stream: &mut Stream, (form, argument, result): (&str, Kind, Kind)) -> (String, Kind) {
    (form.replacen("(_", &format!("({}", generator.over(stream).of(argument)), 1), result)
}

/// Aggregates whose last digits are left open. Only a sink may follow.
pub fn rounded_aggregate(generator: &mut Generator, stream: &mut Stream) {
    let keys = if generator.random.percent(60) { group_by(generator, stream) } else { Vec::new() };
    let floats = exact_floats(generator, stream);
    let of_population = generator.random.pick(&["variance_pop", "stddev_pop"]);
    let of_pairs = generator.random.pick(&["covariance", "corr"]);
    stream.push(format!(
        "aggregate v = variance({floats}), s = stddev({floats}), t = sum({floats} / 3), \
         p = {of_population}({floats}), c = {of_pairs}({floats}, {floats} * -2)"
    ));
    let guarantees = &mut stream.guarantees;
    (guarantees.order, guarantees.zero_signs, guarantees.last_digits) = (keys.is_empty(), false, false);
}
