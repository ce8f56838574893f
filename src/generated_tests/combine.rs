//! Writes the operators that read named streams: `merge` and the joins.

use super::local;
use super::program::Generator;
use super::repartitions::maybe_hint;
use super::stream::{Field, Stream, names};

/// Names the stream, so that later pipelines may read it too.
pub fn share(generator: &mut Generator, stream: &mut Stream) {
    generator.define(stream);
}

pub fn merge(generator: &mut Generator, stream: &mut Stream) {
    let random = generator.random;
    let mut sides = Vec::new();
    for _ in 0..random.weighted(&[(4, 1), (1, 2)]) {
        sides.extend(if random.percent(40) {
            Some(same_stream(generator, stream))
        } else {
            matching_side(generator, stream)
        });
    }
    if sides.is_empty() || !stream.grow(1 + sides.len()) {
        return;
    }
    let mut read = Vec::new();
    for (mut side, columns) in sides {
        for (field, theirs) in stream.fields.iter_mut().zip(columns) {
            field.sums_exactly &= theirs.sums_exactly && theirs.kind == field.kind;
            field.is_guarded &= theirs.is_guarded && theirs.kind == field.kind;
            field.kind = field.kind.common(theirs.kind).expect("the side was made to match");
        }
        stream.guarantees.placement &= side.guarantees.placement;
        stream.guarantees.order &= side.guarantees.order;
        stream.guarantees.zero_signs &= side.guarantees.zero_signs;
        stream.rows = stream.rows.max(side.rows);
        read.push(generator.define(&mut side));
    }
    stream.push(format!("merge {}", read.join(", ")));
    stream.placed_by = None;
    stream.recent.clear();
    if random.percent(40) {
        local::filter(generator, stream);
    }
}

/// The stream itself, perhaps filtered, with its field for each of the stream's.
fn same_stream(generator: &mut Generator, stream: &mut Stream) -> (Stream, Vec<Field>) {
    generator.define(stream);
    let mut side = stream.clone();
    if generator.random.percent(70) {
        local::filter(generator, &mut side);
    }
    (side, stream.fields.clone())
}

/// Another stream, mapped to fields that match by name in any order, or else by position.
fn matching_side(generator: &mut Generator, stream: &Stream) -> Option<(Stream, Vec<Field>)> {
    let random = generator.random;
    let mut side = generator.side(stream.is_batched)?;
    let by_name = random.percent(60);
    let column = |own: &Field| {
        let field = generator.field(own.kind.or_related(random));
        if by_name { Field { name: own.name.clone(), ..field } } else { field }
    };
    let columns: Vec<Field> = stream.fields.iter().map(column).collect();
    let fields = if by_name { random.shuffled(columns.clone()) } else { columns.clone() };
    let item = |field: &Field| format!("{} = {}", field.name, generator.over(&mut side).of(field.kind));
    let items: Vec<String> = fields.iter().map(item).collect();
    side.push(format!("map {}", items.join(", ")));
    side.placed_by = None;
    side.set_fields(fields);
    Some((side, columns))
}

pub fn join(generator: &mut Generator, stream: &mut Stream) {
    let random = generator.random;
    if random.percent(25) {
        generator.define(stream);
    }
    let Some(mut side) = generator.side(stream.is_batched) else { return };
    if !stream.grow(side.rows / 3 + 2) {
        return;
    }
    stream.rows = stream.rows.max(side.rows);
    let own_keys = super::aggregates::key_fields(random, stream);
    let (conditions, their_keys) = prepare_side(generator, &mut side, stream, &own_keys);
    let operator = random.pick(&["join", "join", "left_join", "right_join", "full_join"]);
    let name = generator.define(&mut side);
    stream.push(format!("{operator} {name} on {}", conditions.join(", ")));

    let key = |(own, theirs): (&Field, &Field)| Field {
        name: own.name.clone(),
        kind: own.kind.common(theirs.kind).expect("the keys were made to match"),
        sums_exactly: false,
        is_guarded: own.kind == theirs.kind
            && match operator {
                "join" => own.is_guarded || theirs.is_guarded,
                "left_join" => own.is_guarded,
                "right_join" => theirs.is_guarded,
                _ => own.is_guarded && theirs.is_guarded,
            },
    };
    let keys: Vec<Field> = own_keys.iter().zip(&their_keys).map(key).collect();
    stream.fields = [keys.clone(), others(stream, &own_keys), others(&side, &their_keys)].concat();
    stream.repartition(!generator.has_hints, Some(names(&keys)));
    (stream.guarantees.order, stream.guarantees.zero_signs) = (false, false);
    maybe_hint(generator, stream);
    match keys.iter().filter(|key| key.is_guarded).find_map(Field::fallible_expr) {
        Some((fallible, _)) if random.percent(70) => stream.push(format!("filter {fallible} != 20")),
        _ if random.percent(50) => local::filter(generator, stream),
        _ => {}
    }
}

fn others(stream: &Stream, keys: &[Field]) -> Vec<Field> {
    stream.fields.iter().filter(|field| !names(keys).contains(&field.name)).cloned().collect()
}

/// Gives the side a key for each of `own_keys`, and no other name that the stream has. Returns what follows `on`,
/// and those keys.
fn prepare_side(
    generator: &Generator,
    side: &mut Stream,
    stream: &Stream,
    own_keys: &[Field],
) -> (Vec<String>, Vec<Field>) {
    let random = generator.random;
    let mut positions: Vec<usize> = Vec::new();
    for own in own_keys {
        let kind = own.kind.or_related(random);
        let free = (0..side.fields.len()).filter(|at| side.fields[*at].kind == kind && !positions.contains(at));
        positions.push(random.pick_any(free).unwrap_or_else(|| {
            let (field, value) = (generator.field(kind), generator.over(side).of(kind));
            side.push(format!("each {} = {value}", field.name));
            side.define(field);
            side.fields.len() - 1
        }));
    }
    if random.percent(35) {
        local::guard_field(generator, side, positions[0]);
    }
    let (mut old, mut new) = (Vec::new(), Vec::new());
    for (position, field) in side.fields.iter().enumerate() {
        match positions.iter().position(|&key| key == position) {
            Some(key) if random.percent(30) => new.push(own_keys[key].name.clone()),
            _ if names(&stream.fields).contains(&field.name) => new.push(generator.name("f")),
            _ => continue,
        }
        old.push(field.name.clone());
    }
    if !old.is_empty() {
        local::rename_all(side, &old, &new);
    }
    let keys: Vec<Field> = positions.iter().map(|&position| side.fields[position].clone()).collect();
    let condition = |(own, theirs): (&Field, &Field)| {
        if own.name == theirs.name { own.name.clone() } else { format!("{} == {}", own.name, theirs.name) }
    };
    (own_keys.iter().zip(&keys).map(condition).collect(), keys)
}
