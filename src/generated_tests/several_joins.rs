//! Writes several joins in a row, with what programs put between them, and gives a plan statistics that are wrong.

use super::kinds::Kind;
use super::program::Generator;
use super::random::Random;
use super::stream::{Field, Stream, names};
use crate::plan::statistics::{FieldStatistics, SourceStatistics};
use crate::plan::{Op, Plan};

/// Joins a small stream of one batch, whose fields are all ints, with a few tables. Those have few values, so that rows
/// match, and zeros, so that a division fails if it meets a row that the program has dropped.
pub fn several_joins(generator: &mut Generator, stream: &mut Stream) {
    let random = generator.random;
    let small: Vec<String> = stream.fields.iter().map(|field| format!("{0} = {0} % 4", field.name)).collect();
    stream.push(format!("each {}", small.join(", ")));
    let mut tables: Vec<String> = Vec::new();
    for _ in 0..random.weighted(&[(1, 1), (4, 2), (4, 3), (3, 4), (1, 7)]) {
        let table = match random.pick_any(&tables) {
            Some(table) if random.percent(30) => table.clone(),
            _ => define_table(generator),
        };
        join(generator, stream, &table);
        tables.push(table);
        for _ in 0..random.below(3) {
            step_between(generator, stream);
        }
    }
    stream.rows = 400;
    stream.repartition(!generator.has_hints, None);
    stream.guarantees.order = false;
}

/// Its field `a` is mostly unique, so that a chain of joins stays small.
fn define_table(generator: &mut Generator) -> String {
    let (random, name) = (generator.random, generator.name("table"));
    let value = |percent_null| if random.percent(percent_null) { "null".into() } else { random.below(4).to_string() };
    let mut rows: Vec<String> = (0..4).map(|a| format!("{{a: {a}, b: {}}}", random.below(4))).collect();
    rows.extend(random.several(0..=2, || format!("{{a: {}, b: {}}}", value(30), value(30))));
    generator.add_statement(format!("let {name} = from rows([{}])", rows.join(", ")));
    name
}

fn join(generator: &Generator, stream: &mut Stream, table: &str) {
    let random = generator.random;
    let theirs = [generator.field(Kind::Int), generator.field(Kind::Int)];
    let (a, b) = (&theirs[0].name, &theirs[1].name);
    let [x, y] = two_fields(random, stream);
    let mut other = format!("from {table} | map {a} = a, {b} = b");
    if random.percent(15) {
        other += &format!(" | join (from {table} | map {a} = b) on {a}");
    }
    let condition = match random.below(10) {
        0 => format!(" where {y} <= {b}"),
        1 => format!(" where {y} != {b}"),
        2 => format!(" where {b} != 0 and 6 // {b} >= {y}"),
        3 => format!(" where {y} == {b}"),
        _ => String::new(),
    };
    match random.below(12) {
        0..=2 => {
            let verb = random.pick(&["semi_join", "semi_join", "anti_join"]);
            let test = if verb == "anti_join" { "== 1" } else { random.pick(&["!= 0", "!= 1"]) };
            let side = format!("{other} | filter {a} {test}");
            stream.push(format!("{verb} ({side}) on {x} == {a}{condition}"));
            if test == "!= 0" {
                stream.push(format!("filter 6 // {x} != 7"));
            }
            return;
        }
        3 => stream.push(format!("cross_join ({other}) | filter {x} == {a}")),
        4 => stream.push(format!("cross_join ({other}) | filter string({a}) == string({x}) and {y} >= {b}")),
        5 => stream.push(format!(
            "cross_join ({other}) | filter ({x} == {a} and {b} == 1 and {y} > 0) or ({x} == {a} and {b} > 1 and {y} < 3)"
        )),
        6 => stream.push(format!("left_join ({other} | each key = {a}) on {x} == key")),
        7 => stream.push(format!("join ({other}) where {x} >= {a} and {x} <= {a}")),
        8 => stream.push(format!("join ({other} | filter {a} != 0) where {x} == {a} | filter 6 // {x} != 7")),
        _ => stream.push(format!("join ({other} | each key = {a}) on {x} == key{condition}")),
    }
    stream.fields.extend(theirs);
}

/// They differ, if the stream has two.
fn two_fields(random: &Random, stream: &Stream) -> [String; 2] {
    let names = random.shuffled(names(&stream.fields));
    [names[0].clone(), names[names.len() - 1].clone()]
}

fn step_between(generator: &Generator, stream: &mut Stream) {
    let (random, new) = (generator.random, generator.field(Kind::Int));
    let [x, y] = two_fields(random, stream);
    let value = match random.below(8) {
        0 => return stream.push(format!("filter {x} {} {y}", random.pick(&["==", "!=", "<=", "<=", ">=", ">="]))),
        1 => return stream.push(format!("filter {x} != 1 or {y} == 2")),
        2 => {
            stream.fields = random.some_of(&stream.fields, 4);
            return stream.push(format!("project {}", names(&stream.fields).join(", ")));
        }
        3 => x,
        4 => format!("{x} ?? {y}"),
        5 => format!("if {x} > {y} then 1 else 2"),
        6 => format!("{x} % 3"),
        _ => {
            stream.push(format!("filter {x} != 0 or {y} > 100"));
            format!("3 // {x}")
        }
    };
    stream.push(format!("each {} = {value}", new.name));
    stream.define(Field { sums_exactly: true, ..new });
}

/// Gives every scan statistics that have nothing to do with its rows.
pub fn falsify_statistics(plan: &mut Plan, random: &Random) {
    let count = || random.pick(&[1, 2, 10, 1_000, 1_000_000, u64::MAX]);
    let field = || FieldStatistics {
        range: random.pick(&[None, Some([0.0, 0.0]), Some([-5.0, 1.0]), Some([1e9, 2e9]), Some([f64::MIN, f64::MAX])]),
        distinct: count() as f64,
        is_counted: random.percent(70),
        null_share: random.pick(&[0.0, 0.0, 0.5, 1.0]),
        source_rows: count() as f64,
    };
    for id in plan.upstream_first() {
        if let Op::Scan(scan) = &mut plan[id].op {
            let fields = (0..scan.offered.len()).map(|position| (position, field())).collect();
            scan.statistics = SourceStatistics { rows: Some(if random.percent(10) { 0 } else { count() }), fields };
        }
    }
}
