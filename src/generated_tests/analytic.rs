//! Writes `annotate` and `running`.

use super::aggregates::{combiner, group_by, reducer};
use super::kinds::Kind;
use super::local;
use super::program::Generator;
use super::repartitions::{deciding_keys, maybe_hint};
use super::stream::{Field, Stream, names};

/// Writes a `group_by` or none, and notes the repartition. Says whether there are keys.
fn gather(generator: &Generator, stream: &mut Stream) -> bool {
    if generator.random.percent(30) {
        stream.repartition(true, None);
        return false;
    }
    let keys = group_by(generator, stream);
    let is_ordered = stream.guarantees.order && stream.has_known_groups(&names(&keys));
    stream.repartition(!generator.has_hints, Some(names(&keys)));
    stream.guarantees.order = is_ordered;
    let old = names(&stream.fields);
    stream.fields.extend(keys.into_iter().filter(|key| !old.contains(&key.name)));
    true
}

fn items(generator: &Generator, calls: Vec<(String, Kind)>) -> (String, Vec<Field>) {
    let fields: Vec<Field> = calls.iter().map(|(_, kind)| generator.field(*kind)).collect();
    let items: Vec<String> =
        fields.iter().zip(calls).map(|(field, (call, _))| format!("{} = {call}", field.name)).collect();
    (items.join(", "), fields)
}

fn finish(generator: &mut Generator, stream: &mut Stream, fields: Vec<Field>, has_keys: bool) {
    stream.fields.extend(fields);
    stream.recent.clear();
    stream.guarantees.order &= !has_keys;
    stream.guarantees.zero_signs = false;
    maybe_hint(generator, stream);
    if generator.random.percent(50) {
        local::filter(generator, stream);
    }
}

pub fn annotate(generator: &mut Generator, stream: &mut Stream) {
    let (random, has_keys) = (generator.random, gather(generator, stream));
    let calls = random.several(1..=3, || {
        if stream.guarantees.order && random.percent(25) {
            reducer(generator, stream)
        } else {
            combiner(generator, stream)
        }
    });
    let (items, fields) = items(generator, calls);
    stream.push(format!("annotate {items}"));
    finish(generator, stream, fields, has_keys);
}

pub fn running(generator: &mut Generator, stream: &mut Stream) {
    let (random, has_keys) = (generator.random, gather(generator, stream));
    let is_ordered = stream.guarantees.order;
    let (mut clauses, mut is_by_time) = (String::new(), false);
    if is_ordered && random.percent(20) {
        clauses = format!(" by from_unix({} % 20), last: 3s", generator.over(stream).of(Kind::Int));
        is_by_time = true;
    } else if !is_ordered || random.percent(70) {
        clauses = format!(" by {}", deciding_keys(generator, stream));
    }
    if !is_by_time && random.percent(40) {
        clauses += &format!(", last: {}", random.pick(&[1, 2, 5]));
    }
    let mut calls = random.several(1..=3, || match random.below(10) {
        0..=3 => combiner(generator, stream),
        4 => reducer(generator, stream),
        5..=6 => (random.pick(&["rank()", "dense_rank()", "row_number()"]).to_owned(), Kind::Int),
        _ => {
            let Field { name, kind, .. } = random.pick(&stream.fields);
            (format!("{}({name}, {})", random.pick(&["lag", "lead"]), random.pick(&[0, 1, 1, 3])), kind)
        }
    });
    let keeps_first_rows = random.percent(35);
    if keeps_first_rows {
        calls.insert(0, (random.pick(&["row_number()", "row_number()", "row_number()", "rank()"]).into(), Kind::Int));
    }
    let (items, fields) = items(generator, calls);
    stream.push(format!("running {items}{clauses}"));
    if keeps_first_rows {
        stream.push(format!("filter {} {}", fields[0].name, random.pick(&["<= 2", "< 3", "== 1", "== 2", "> 1"])));
    }
    stream.guarantees.order = true;
    finish(generator, stream, fields, has_keys);
}
