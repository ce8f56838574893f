//! Writes the operators that handle each row by itself.

use super::kinds::Kind;
use super::program::Generator;
use super::repartitions;
use super::stream::{Field, Stream, names};

pub fn filter(generator: &mut Generator, stream: &mut Stream) {
    let condition = generator.over(stream).condition();
    stream.push(format!("filter {condition}"));
}

/// A filter that makes a fallible expression safe, and often, a little later, that expression.
pub fn guard(generator: &mut Generator, stream: &mut Stream) {
    let random = generator.random;
    let Some(fallible) = guard_field(generator, stream, random.below(stream.fields.len())) else { return };
    if random.percent(30) {
        repartitions::repartition(generator, stream);
    }
    if random.percent(60) {
        stream.push(format!("filter {fallible} != 20"));
    }
}

/// Gives the fallible expression that is now safe, if the field has one.
pub fn guard_field(generator: &Generator, stream: &mut Stream, position: usize) -> Option<String> {
    let (fallible, guard) = stream.fields[position].fallible_expr()?;
    // A guard that reads the context cannot move as far as what it guards could.
    let context_test = if generator.random.percent(30) { " or partition_count() < 0" } else { "" };
    stream.push(format!("filter {guard}{context_test}"));
    stream.fields[position].is_guarded = true;
    Some(fallible)
}

/// A new field, or one that takes the name of an old one.
fn target(generator: &Generator, stream: &Stream, kind: Kind) -> Field {
    let field = generator.field(kind);
    match &stream.placed_by {
        Some(keys) if generator.random.percent(30) => Field { name: generator.random.pick(keys), ..field },
        _ if generator.random.percent(20) => Field { name: generator.random.pick(&stream.fields).name, ..field },
        _ => field,
    }
}

pub fn each(generator: &mut Generator, stream: &mut Stream) {
    let mut assigned = Vec::new();
    let mut items = Vec::new();
    for _ in 0..generator.random.within(1..=3) {
        let field = target(generator, stream, Kind::any(generator.random));
        if !assigned.contains(&field.name) {
            items.push(format!("{} = {}", field.name, generator.over(stream).of(field.kind)));
            assigned.push(field.name.clone());
            stream.define(field);
        }
    }
    stream.push(format!("each {}", items.join(", ")));
}

pub fn map(generator: &mut Generator, stream: &mut Stream) {
    let mut fields = generator.random.some_of(&stream.fields, 3);
    let mut items = names(&fields);
    for _ in 0..generator.random.within(1..=3) {
        let field = generator.field(Kind::any(generator.random));
        items.push(format!("{} = {}", field.name, generator.over(stream).of(field.kind)));
        fields.push(field);
    }
    stream.push(format!("map {}", items.join(", ")));
    stream.set_fields(fields);
}

pub fn choose_fields(generator: &mut Generator, stream: &mut Stream) {
    let mut fields = stream.fields.clone();
    if fields.len() > 1 && generator.random.percent(40) {
        stream.push(format!("drop {}", fields.remove(generator.random.below(fields.len())).name));
    } else {
        fields = generator.random.some_of(&fields, 4);
        stream.push(format!("project {}", names(&fields).join(", ")));
    }
    stream.set_fields(fields);
}

/// Gives one field a new name, or has two trade theirs.
pub fn rename(generator: &mut Generator, stream: &mut Stream) {
    let old = names(&generator.random.some_of(&stream.fields, 2));
    let new = if let [a, b] = &old[..] { vec![b.clone(), a.clone()] } else { vec![generator.name("f")] };
    rename_all(stream, &old, &new);
}

pub fn rename_all(stream: &mut Stream, old: &[String], new: &[String]) {
    let items: Vec<String> = new.iter().zip(old).map(|(new, old)| format!("{new} = {old}")).collect();
    stream.push(format!("rename {}", items.join(", ")));
    for name in stream.fields.iter_mut().map(|field| &mut field.name).chain(stream.placed_by.iter_mut().flatten()) {
        if let Some(position) = old.iter().position(|old| old == name) {
            name.clone_from(&new[position]);
        }
    }
    stream.recent.clear();
}

pub fn expand(generator: &mut Generator, stream: &mut Stream) {
    if !stream.grow(3) {
        return;
    }
    let mut expressions = generator.over(stream);
    let (list, kinds): (String, &[Kind]) = match generator.random.below(5) {
        0..=2 => (expressions.of(Kind::Ints), &[Kind::Int]),
        3 => (expressions.of(Kind::Texts), &[Kind::Text]),
        _ => {
            (format!("[{}, {}]", expressions.of(Kind::Record), expressions.of(Kind::Record)), &[Kind::Int, Kind::Text])
        }
    };
    let mut fields: Vec<Field> = kinds.iter().map(|&kind| generator.field(kind)).collect();
    if generator.random.percent(20) {
        stream.push(format!("flat_map {} in {list}", names(&fields).join(", ")));
        return stream.set_fields(fields);
    }
    fields[0] = target(generator, stream, kinds[0]);
    stream.push(format!("each {} in {list}", names(&fields).join(", ")));
    for field in fields {
        stream.define(field);
    }
}

pub fn unpivot(generator: &mut Generator, stream: &mut Stream) {
    let kind = generator.random.pick(&stream.fields).kind;
    let alike: Vec<_> = stream.fields.iter().filter(|field| field.kind == kind).cloned().collect();
    let listed = names(&generator.random.some_of(&alike, 3));
    if !stream.grow(listed.len()) {
        return;
    }
    let (name, value) = (generator.field(Kind::Text), generator.field(kind));
    stream.push(format!("unpivot {} into {}, {}", listed.join(", "), name.name, value.name));
    let kept = stream.fields.iter().filter(|field| !listed.contains(&field.name)).cloned();
    stream.set_fields(kept.chain([name, value]).collect());
}

pub fn peek(generator: &mut Generator, stream: &mut Stream) {
    let label = generator.observe("peek", stream);
    stream.push(format!("peek '{label}'"));
}

/// A sink does not show where its rows were, unless a field says so.
pub fn show_placement(generator: &mut Generator, stream: &mut Stream) {
    let field = generator.field(Kind::Int);
    let index = if stream.guarantees.placement { "partition_index()" } else { "0" };
    stream.push(format!("each {} = partition_count() * 100 + {index}", field.name));
    stream.define(field);
}
