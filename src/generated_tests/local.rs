//! Writes the operators that handle each row by itself.

use super::kinds::Kind;
use super::program::Generator;
use super::repartitions;
use super::stream::{Field, Stream, names};

pub fn filter(generator: &mut Generator, stream: &mut Stream) {
    let condition = generator.over(stream).condition();
    stream.push(format!("filter {condition}"));
}

/// A filter that makes a hazard safe, and often, a little later, the hazard.
pub fn guard(generator: &mut Generator, stream: &mut Stream) {
    let dice = generator.dice;
    let Some(hazard) = guard_field(generator, stream, dice.below(stream.fields.len())) else { return };
    if dice.percent(30) {
        repartitions::repartition(generator, stream);
    }
    if dice.percent(60) {
        stream.push(format!("filter {hazard} != 20"));
    }
}

/// Gives the hazard that is now safe, if the field has one.
pub fn guard_field(generator: &Generator, stream: &mut Stream, position: usize) -> Option<String> {
    let (hazard, guard) = stream.fields[position].hazard()?;
    // A guard that reads the context cannot move as far as what it guards could.
    let anchor = if generator.dice.percent(30) { " or partition_count() < 0" } else { "" };
    stream.push(format!("filter {guard}{anchor}"));
    stream.fields[position].is_guarded = true;
    Some(hazard)
}

/// A new field, or one that takes the name of an old one.
fn target(generator: &Generator, stream: &Stream, kind: Kind) -> Field {
    let field = generator.field(kind);
    let placing = stream.placed_by.as_ref().filter(|_| generator.dice.percent(30));
    match placing {
        Some(keys) => Field { name: generator.dice.pick(keys), ..field },
        None if generator.dice.percent(20) => Field { name: generator.dice.pick(&stream.fields).name, ..field },
        None => field,
    }
}

pub fn each(generator: &mut Generator, stream: &mut Stream) {
    let mut assigned = Vec::new();
    let mut items = Vec::new();
    for _ in 0..generator.dice.within(1..=3) {
        let field = target(generator, stream, Kind::any(generator.dice));
        if !assigned.contains(&field.name) {
            items.push(format!("{} = {}", field.name, generator.over(stream).of(field.kind)));
            assigned.push(field.name.clone());
            stream.define(field);
        }
    }
    stream.push(format!("each {}", items.join(", ")));
}

pub fn map(generator: &mut Generator, stream: &mut Stream) {
    let mut fields = generator.dice.some_of(&stream.fields, 3);
    let mut items = names(&fields);
    for _ in 0..generator.dice.within(1..=3) {
        let field = generator.field(Kind::any(generator.dice));
        items.push(format!("{} = {}", field.name, generator.over(stream).of(field.kind)));
        fields.push(field);
    }
    stream.push(format!("map {}", items.join(", ")));
    stream.set_fields(fields);
}

pub fn choose_fields(generator: &mut Generator, stream: &mut Stream) {
    let mut fields = stream.fields.clone();
    if fields.len() > 1 && generator.dice.percent(40) {
        stream.push(format!("drop {}", fields.remove(generator.dice.below(fields.len())).name));
    } else {
        fields = generator.dice.some_of(&fields, 4);
        stream.push(format!("project {}", names(&fields).join(", ")));
    }
    stream.set_fields(fields);
}

/// Gives one field a new name, or has two trade theirs.
pub fn rename(generator: &mut Generator, stream: &mut Stream) {
    let old = names(&generator.dice.some_of(&stream.fields, 2));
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
    let (list, kinds): (String, &[Kind]) = match generator.dice.below(5) {
        0..=2 => (expressions.of(Kind::Ints), &[Kind::Int]),
        3 => (expressions.of(Kind::Texts), &[Kind::Text]),
        _ => {
            (format!("[{}, {}]", expressions.of(Kind::Record), expressions.of(Kind::Record)), &[Kind::Int, Kind::Text])
        }
    };
    let mut fields: Vec<Field> = kinds.iter().map(|&kind| generator.field(kind)).collect();
    if generator.dice.percent(20) {
        stream.push(format!("flat_map {} in {list}", names(&fields).join(", ")));
        return stream.set_fields(fields);
    }
    fields[0] = target(generator, stream, kinds[0]);
    stream.push(format!("each {} in {list}", names(&fields).join(", ")));
    fields.into_iter().for_each(|field| stream.define(field));
}

pub fn peek(generator: &mut Generator, stream: &mut Stream) {
    let label = generator.observe("peek", stream);
    stream.push(format!("peek '{label}'"));
}

/// A sink does not show where its rows were, unless a field says so.
pub fn show_placement(generator: &mut Generator, stream: &mut Stream) {
    let field = generator.field(Kind::Int);
    let index = if stream.promise.placement { "partition_index()" } else { "0" };
    stream.push(format!("each {} = partition_count() * 100 + {index}", field.name));
    stream.define(field);
}
