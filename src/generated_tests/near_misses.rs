//! Starts a pipeline with a shape that a rule nearly fits, on data for which firing would show.
//!
//! Independent choices of operator reach these only once in thousands of programs, as each needs three or four in a
//! row.

use super::kinds::Kind;
use super::program::Generator;
use super::several_joins::several_joins;
use super::sources::{DIRECTORY, ParquetFile};
use super::stream::{Field, Stream};
use super::{local, repartitions};

/// A stream of one batch whose `counter` rises, and whose `key` repeats and is sometimes 0.
struct CounterStream {
    stream: Stream,
    counter: String,
    key: String,
}

type NearMiss = fn(&mut Generator, &mut CounterStream);

const NEAR_MISSES: &[(usize, NearMiss)] = &[
    (4, fallible_test_after_dropped_rows),
    (2, take_far_from_its_sort),
    (1, reducer_after_sort),
    (1, take_after_peek),
    (1, sort_key_that_reads_its_stage),
    (1, grouping_by_other_keys),
    (3, filter_after_scan),
    (3, join_after_scan),
    (3, top_after_scan),
    (4, extremes_after_scan),
    (4, |generator, started| several_joins(generator, &mut started.stream)),
];

/// For the rules that share work or divide it, which ordinary pipelines seldom fit.
const SHARED_WORK: &[(usize, NearMiss)] = &[
    (3, sums_with_constants),
    (2, distinct_count),
    (2, join_with_own_scan),
    (4, commonest_groups),
    (2, counted_words),
];

pub fn start(generator: &mut Generator) -> Stream {
    let mut started = counter_stream(generator);
    generator.random.weighted(NEAR_MISSES)(generator, &mut started);
    started.stream
}

pub fn start_with_shared_work(generator: &mut Generator) -> Stream {
    let mut started = counter_stream(generator);
    generator.random.weighted(SHARED_WORK)(generator, &mut started);
    started.stream
}

pub fn start_with_joins(generator: &mut Generator) -> Stream {
    let mut stream = counter_stream(generator).stream;
    several_joins(generator, &mut stream);
    stream
}

fn counter_stream(generator: &mut Generator) -> CounterStream {
    let random = generator.random;
    let fields = vec![generator.field(Kind::Int), generator.field(Kind::Int)];
    let (counter, key) = (fields[0].name.clone(), fields[1].name.clone());
    let (rows, keys) = (random.within(12..=30), random.within(2..=5));
    let records: Vec<String> = (0..rows).map(|n| format!("{{{counter}: {n}, {key}: {}}}", n % keys)).collect();
    let name = generator.name("file") + ".parquet";
    let mut stream = Stream::new(format!("from parquet('{DIRECTORY}/{name}')"), fields, false, rows);
    generator.files.push(ParquetFile {
        name,
        rows: format!("[{}]", records.join(", ")),
        group_rows: random.within(1..=4),
    });
    repartitions::hint(generator, &mut stream);
    CounterStream { stream, counter, key }
}

fn fallible_test_after_dropped_rows(generator: &mut Generator, CounterStream { stream, key, .. }: &mut CounterStream) {
    let list = format!("(if {key} != 0 then [{key}] else [])");
    match generator.random.below(7) {
        0..=1 => {
            stream.push(format!("global | filter {key} != 0 or partition_count() < 0"));
            stream.repartition(true, None);
        }
        2..=3 => {
            let element = generator.field(Kind::Int);
            stream.push(format!("each {} in {list}", element.name));
            stream.define(element);
        }
        4..=5 => {
            stream.push(format!("partition {list}"));
            stream.repartition(true, None);
        }
        _ => {
            stream.push(format!("group_by {key} | take 0"));
            stream.repartition(!generator.has_hints, None);
        }
    }
    stream.push(format!("filter 60 // {key} != 20"));
}

fn take_far_from_its_sort(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    stream.push(format!("sort {key} desc"));
    stream.repartition(true, None);
    let name = generator.name("f");
    match generator.random.below(3) {
        // A filter of a computed field cannot be pushed out of the way.
        0 => stream.push(format!("each {name} = {counter} // 4 | filter {name} != 0 | drop {name}")),
        1 => stream.push(format!("each {name} in range({counter} % 3) | drop {name}")),
        _ => local::peek(generator, stream),
    }
    stream.push(format!("take {}", generator.random.within(1..=4)));
}

fn reducer_after_sort(generator: &mut Generator, CounterStream { stream, counter, .. }: &mut CounterStream) {
    let (result, reducer) = (generator.field(Kind::Int), generator.random.pick(&["first", "last", "digest"]));
    stream.push(format!("sort {counter} desc | aggregate {} = {reducer}({counter})", result.name));
    stream.set_fields(vec![result]);
}

fn take_after_peek(generator: &mut Generator, CounterStream { stream, .. }: &mut CounterStream) {
    local::peek(generator, stream);
    stream.push(format!("take {}", generator.random.within(0..=3)));
    stream.repartition(true, None);
}

fn sort_key_that_reads_its_stage(generator: &mut Generator, CounterStream { stream, counter, .. }: &mut CounterStream) {
    let limit = generator.random.within(1..=3);
    stream.push(format!("take {limit} by if partition_count() == 1 then {counter} else -{counter}"));
    stream.repartition(true, None);
}

fn grouping_by_other_keys(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    stream.push(format!("partition_by {}", generator.random.pick(&[counter.clone(), format!("{key}, {counter}")])));
    repartitions::hint(generator, stream);
    let (key, total) = (Field { name: key.clone(), ..generator.field(Kind::Int) }, generator.field(Kind::Int));
    stream.push(format!("group_by {} | aggregate {} = sum({counter})", key.name, total.name));
    repartitions::hint(generator, stream);
    stream.repartition(!generator.has_hints, Some(vec![key.name.clone()]));
    stream.guarantees.order = false;
    stream.set_fields(vec![key, total]);
}

/// Some of the values are null, and the sums are of two fields.
fn sums_with_constants(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, value) = (generator.random, generator.name("value"));
    stream.push(format!("each {value} = if {key} == 1 then null else {counter}"));
    let results: Vec<Field> = (0..5).map(|_| generator.field(Kind::Int)).collect();
    let sum = |result: &Field| {
        let (field, constant) = (if random.percent(80) { &value } else { &*counter }, random.below(5));
        let [a, b] = if random.percent(75) {
            [field.clone(), constant.to_string()]
        } else {
            [constant.to_string(), field.clone()]
        };
        format!("{} = sum({a} {} {b})", result.name, random.pick(&["+", "+", "-"]))
    };
    stream.push(format!("global | aggregate {}", results.iter().map(sum).collect::<Vec<_>>().join(", ")));
    stream.repartition(true, None);
    stream.set_fields(results);
}

/// A null is no value, though it is a key of the `distinct` that the count becomes.
fn distinct_count(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, count) = (generator.random, generator.field(Kind::Int));
    let value = format!("if {counter} % {} == 0 then null else {counter} // 4", random.within(1..=3));
    let call = format!("{} = count_distinct({})", count.name, random.pick(&[&value, &value, &*key]));
    if random.percent(50) {
        stream.push(format!("filter {counter} < {} | global | aggregate {call}", random.pick(&[0, 9, 99])));
        stream.repartition(true, None);
        stream.set_fields(vec![count]);
        return;
    }
    let key = Field { name: key.clone(), ..generator.field(Kind::Int) };
    stream.push(format!("group_by {} | aggregate {call}", key.name));
    stream.repartition(!generator.has_hints, Some(vec![key.name.clone()]));
    stream.guarantees.order = false;
    stream.set_fields(vec![key, count]);
}

/// The groups have several sizes, and a step before the `take` may make winners of the rare ones.
fn commonest_groups(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, group, count) = (generator.random, generator.field(Kind::Int), generator.field(Kind::Int));
    let (g, n, mean) = (&group.name, &count.name, generator.name("mean"));
    let calls = ["count()".into(), format!("count_if({key} > 0)"), format!("sum({key} - 1)"), "count()".into()];
    let value = format!("{counter} * {counter} // {} % {}", random.within(1..=40), random.within(5..=13));
    stream.push(format!("group_by {g} = {value} | aggregate {mean} = avg({key}), {n} = {}", random.pick(&calls)));
    stream.repartition(!generator.has_hints, Some(vec![g.clone()]));
    if random.percent(20) {
        stream.push(format!("filter {n} < 3"));
    }
    let order = if random.percent(80) { "desc" } else { "asc" };
    stream.push(format!("take {} by {n} {order}, {g}, {mean} | project {g}, {n}", random.within(1..=3)));
    stream.repartition(true, None);
    stream.set_fields(vec![group, count]);
}

/// Some lines are null, some words are too long for a view, and the aggregate may need each word's row.
fn counted_words(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, word, total) = (generator.random, generator.name("word"), generator.field(Kind::Int));
    let line =
        format!("if {key} == 1 then null else ' a-rather-long-word' + string({key}) + ' a  ' + string({counter})");
    stream.push(format!("each {word} in split({line})"));
    if random.percent(40) {
        stream.push(format!("filter length({word}) != 2"));
    }
    let calls = [format!("count_distinct({word})"), format!("sum(length({word}))"), format!("sum({counter})")];
    stream.push(format!("global | aggregate {} = {}", total.name, random.pick(&calls)));
    stream.repartition(true, None);
    stream.set_fields(vec![total]);
}

fn join_with_own_scan(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, all, partner) = (generator.random, generator.name("all"), generator.name("partner"));
    generator.statements.push(format!("let {all} = {}", stream.text));
    stream.text = format!("from {all}");
    let few = format!("from {all} | filter {counter} < {} | map {partner} = {counter}", random.below(6));
    let (verb, own) = (random.pick(&["join", "semi_join", "anti_join", "left_join"]), random.pick(&[&*counter, &*key]));
    stream.push(format!("{verb} ({few}) on {own} == {partner} | project {counter}, {key}"));
    stream.repartition(!generator.has_hints, None);
    stream.guarantees.order = false;
}

/// Statistics can judge some of its parts, and not others.
fn filter_after_scan(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let random = generator.random;
    let comparison = || {
        let sides = random.shuffled([counter.clone(), random.below(12).to_string()]);
        sides.join(random.pick(&[" == ", " != ", " < ", " <= ", " > ", " >= "]))
    };
    let other = if random.percent(50) { comparison() } else { format!("{key} % 2 == 1") };
    let (negation, connective) = (random.pick(&["", "", "not "]), random.pick(&["and", "or"]));
    stream.push(format!("filter {negation}({} {connective} {other})", comparison()));
}

/// The scan may drop the rows that have no partner, unless they are kept or counted on the way.
fn join_after_scan(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, other, partner) = (generator.random, generator.name("few"), generator.field(Kind::Int));
    let partners: Vec<String> = random.several(1..=3, || format!("{{{}: {}}}", partner.name, random.below(6)));
    generator.statements.push(format!("let {other} = from rows([{}])", partners.join(", ")));
    if random.percent(15) {
        stream.push("take 7");
    }
    let (verb, own) =
        (random.pick(&["join", "join", "join", "left_join", "right_join"]), random.pick(&[&*counter, &*key]));
    stream.push(format!("{verb} {other} on {own} == {} | project {counter}, {key}", partner.name));
    stream.repartition(!generator.has_hints, None);
    stream.guarantees.order = false;
}

/// The scan may keep only the winners, unless rows are counted, copied or shown on the way.
fn top_after_scan(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    let (random, name) = (generator.random, generator.name("f"));
    match random.below(7) {
        0 => stream.push(format!("filter {counter} != {key}")),
        1 => stream.push(format!("each {name} = {counter} > 4 | filter {name} | drop {name}")),
        2 => stream.push(format!("each {name} in range({counter} % 3) | drop {name}")),
        3 => local::peek(generator, stream),
        _ => {}
    }
    let first = random.pick(&[&*counter, &*key]);
    stream.push(format!("take {} by {first}{}", random.within(1..=5), random.pick(&["", " desc"])));
    stream.repartition(true, None);
}

/// Footers answer it, unless a filter comes first.
fn extremes_after_scan(generator: &mut Generator, CounterStream { stream, counter, key }: &mut CounterStream) {
    if generator.random.percent(15) {
        stream.push(format!("filter {key} != 1"));
    }
    let results = vec![generator.field(Kind::Int), generator.field(Kind::Int), generator.field(Kind::Int)];
    let [rows, least, greatest] = [0, 1, 2].map(|result| &results[result].name);
    stream.push(format!("global | aggregate {rows} = count(), {least} = min({counter}), {greatest} = max({key})"));
    stream.repartition(true, None);
    stream.set_fields(results);
}
