//! Writes the operators that read named streams: `merge` and the joins.

use super::kinds::Kind;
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

/// Any kind of join, with keys, a `where` or both.
pub fn join_with_condition(generator: &mut Generator, stream: &mut Stream) {
    let random = generator.random;
    let Some(mut side) = generator.side(stream.is_batched) else { return };
    let kinds = ["join", "left_join", "right_join", "full_join", "semi_join", "anti_join", "cross_join", "asof_join"];
    let mut operator = random.pick(&kinds);
    if operator == "asof_join" && !side.guarantees.has_total_order() {
        operator = "semi_join";
    }
    let keeps_own_fields = matches!(operator, "semi_join" | "anti_join");
    if !keeps_own_fields && operator != "asof_join" && !stream.grow(side.rows + 1) {
        return;
    }
    stream.rows = stream.rows.max(side.rows);
    let has_keys = operator != "cross_join" && random.percent(55);
    let own_keys = if has_keys { super::aggregates::key_fields(random, stream) } else { Vec::new() };
    let (keys, their_keys) = prepare_side(generator, &mut side, stream, &own_keys);
    let mut clauses = if has_keys { format!(" on {}", keys.join(", ")) } else { String::new() };
    if operator != "cross_join" && (!has_keys || operator == "asof_join" || random.percent(85)) {
        let sides = [(&mut *stream, &own_keys[..]), (&mut side, &their_keys[..])];
        clauses += &format!(" where {}", condition(generator, sides, operator == "asof_join"));
    }
    let other = if random.percent(40) { format!("({})", side.text) } else { generator.define(&mut side) };
    stream.push(format!("{operator} {other}{clauses}"));

    if !keeps_own_fields {
        let key = |(own, theirs): (&Field, &Field)| Field {
            name: own.name.clone(),
            ..generator.field(own.kind.common(theirs.kind).expect("the keys were made to match"))
        };
        let keys: Vec<Field> = own_keys.iter().zip(&their_keys).map(key).collect();
        stream.fields = [keys, others(stream, &own_keys), others(&side, &their_keys)].concat();
    }
    stream.repartition(!generator.has_hints, None);
    (stream.guarantees.order, stream.guarantees.zero_signs) = (false, false);
    maybe_hint(generator, stream);
    if random.percent(50) {
        local::filter(generator, stream);
    }
}

/// Gives each side, which comes with its keys, new fields to compare.
fn condition(generator: &Generator, mut sides: [(&mut Stream, &[Field]); 2], is_asof: bool) -> String {
    let random = generator.random;
    let kind = random.pick(&[Kind::Int, Kind::Int, Kind::Float, Kind::Text, Kind::Decimal, Kind::Timestamp]);
    let mut parts = Vec::new();
    for _ in 0..if is_asof { 1 } else { random.within(1..=3) } {
        let compared = sides.each_mut().map(|(side, _)| {
            let (field, value) = (generator.field(kind), generator.over(side).of(kind));
            side.push(format!("each {} = {value}", field.name));
            side.define(field.clone());
            field.name
        });
        let comparisons = ["<", "<=", ">", ">=", "==", "!="];
        let comparison = random.pick(if is_asof { &comparisons[..4] } else { &comparisons });
        parts.push(random.shuffled(compared).join(&format!(" {comparison} ")));
    }
    if is_asof {
        return parts.remove(0) + if kind == Kind::Int && random.percent(40) { ", within: 2" } else { "" };
    }
    for (side, keys) in sides {
        if random.percent(40) {
            let mut tested = Stream { fields: others(side, keys), recent: Vec::new(), ..side.clone() };
            tested.guarantees.placement = false;
            parts.push(generator.over(&mut tested).condition());
        }
    }
    parts.join(" and ")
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
    if !positions.is_empty() && random.percent(35) {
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
