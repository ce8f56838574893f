//! Writes hints, repartitions, and the operators that order or pick whole rows without grouping.

use super::kinds::Kind;
use super::program::{Generator, Step};
use super::stream::{Stream, names};
use super::{aggregates, local};

const MAX_PARTITIONS: usize = 5;

pub fn hint(generator: &mut Generator, stream: &mut Stream) {
    if generator.has_hints {
        // Stages often have the same count, since only then can a repartition between them be dropped.
        let partitions = generator.random.weighted(&[(1, 1), (2, 2), (8, 3), (1, MAX_PARTITIONS)]);
        stream.push(format!("parallelism_hint {partitions}"));
    }
}

pub fn maybe_hint(generator: &mut Generator, stream: &mut Stream) {
    if generator.random.percent(65) {
        hint(generator, stream);
    }
}

pub fn repartition(generator: &mut Generator, stream: &mut Stream) {
    let (random, is_single) = (generator.random, !generator.has_hints);
    let (operator, is_determined, placed_by) = match random.below(16) {
        0..=1 => ("shuffle".into(), is_single, None),
        2..=3 if stream.grow(MAX_PARTITIONS) => ("broadcast".into(), true, None),
        2..=4 => ("global".into(), true, None),
        5 => ("batch_global".into(), true, None),
        6..=7 => (format!("partition ({} ?? 1)", generator.over(stream).of(Kind::Int)), true, None),
        8 if stream.grow(2) => {
            (format!("partition range(({} ?? 2) % 3)", generator.over(stream).of(Kind::Int)), true, None)
        }
        8..=9 => (format!("partition_by {}", generator.over(stream).of(Kind::any(random))), is_single, None),
        _ => {
            let keys = aggregates::key_fields(random, stream);
            (format!("partition_by {}", names(&keys).join(", ")), is_single, Some(names(&keys)))
        }
    };
    stream.push(operator);
    stream.repartition(is_determined, placed_by);
    maybe_hint(generator, stream);
}

/// Keys that may leave ties.
fn some_keys(generator: &Generator, stream: &mut Stream) -> Vec<String> {
    let random = generator.random;
    random.several(1..=2, || {
        let mut expressions = generator.over(stream);
        let key = if random.percent(70) { expressions.field().name } else { expressions.of(Kind::any(random)) };
        key + random.pick(&["", " asc", " desc", " desc"])
    })
}

/// Keys by which a stable sort has one result. If the rows come in no known order, only equal rows may tie.
pub fn deciding_keys(generator: &Generator, stream: &mut Stream) -> String {
    let mut keys = some_keys(generator, stream);
    if !stream.guarantees.order {
        keys.extend(names(&stream.fields));
        stream.guarantees.zero_signs = false;
        stream.recent.clear();
    }
    keys.join(", ")
}

pub fn sort(generator: &mut Generator, stream: &mut Stream) {
    stream.repartition(true, None);
    if generator.random.percent(15) {
        let keys = some_keys(generator, stream).join(", ");
        return stream.push(format!("sort {keys}"));
    }
    let keys = deciding_keys(generator, stream);
    stream.push(format!("sort {keys}"));
    stream.guarantees.order = true;
    // `top_n` meets a filter only when `push_filter` is off, so that takes many tries.
    let between: [(usize, Step); 7] = [
        (2, skip),
        (5, local::filter),
        (1, local::each),
        (1, local::choose_fields),
        (1, local::expand),
        (1, local::peek),
        (1, hint),
    ];
    let has_step_between = generator.random.percent(60);
    if has_step_between {
        generator.random.weighted(&between)(generator, stream);
    }
    if generator.random.percent(if has_step_between { 85 } else { 50 }) {
        take(generator, stream);
    }
}

pub fn take(generator: &mut Generator, stream: &mut Stream) {
    stream.repartition(true, None);
    let limit = generator.random.weighted(&[(1, 0), (5, 1), (12, 3), (12, 5), (8, 9), (2, 1000)]);
    if stream.guarantees.order && generator.random.percent(70) {
        stream.push(format!("take {limit}"));
    } else {
        let keys = deciding_keys(generator, stream);
        stream.push(format!("take {limit} by {keys}"));
    }
    stream.guarantees.order = true;
    stream.rows = stream.rows.min(limit);
}

pub fn skip(generator: &mut Generator, stream: &mut Stream) {
    if stream.guarantees.has_total_order() {
        stream.repartition(true, None);
        stream.push(format!("skip {}", generator.random.pick(&[0, 1, 2, 5])));
    }
}

pub fn distinct(generator: &mut Generator, stream: &mut Stream) {
    if generator.random.percent(60) {
        local::choose_fields(generator, stream);
    }
    stream.push("distinct");
    stream.repartition(!generator.has_hints, Some(names(&stream.fields)));
    (stream.guarantees.order, stream.guarantees.zero_signs) = (false, false);
    maybe_hint(generator, stream);
}

/// `min_by` or `max_by`, of each partition.
pub fn extreme_row(generator: &mut Generator, stream: &mut Stream) {
    if stream.guarantees.placement {
        let keys = deciding_keys(generator, stream);
        stream.push(format!("{} {keys}", generator.random.pick(&["min_by", "max_by"])));
        stream.guarantees.order = true;
    }
}
