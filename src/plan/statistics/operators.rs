//! An operator's statistics, from those of its inputs.

use foldhash::HashSet;

use super::selectivity::field_of;
use super::{FieldStatistics, MAX_ROWS, Statistics, UNKNOWN_SOURCE_ROWS, joins};
use crate::compute::functions::{Arithmetic, Function};
use crate::data::{Type, Value};
use crate::plan::properties::Cardinality;
use crate::plan::source::{Scan, SourceKind};
use crate::plan::{Combined, Expr, ExprOp, FieldId, Node, Op};

const LIST_LENGTH: f64 = 5.0;
const MICROS_PER_YEAR: f64 = 365.25 * 86_400e6;

/// Only the `tested` fields are described.
pub fn estimate(node: &Node, inputs: &[&Statistics], tested: &HashSet<FieldId>) -> Statistics {
    let mut output = match &node.op {
        Op::Scan(scan) => of_scan(scan),
        Op::Join(join) => joins::estimate(join, inputs),
        Op::Merge(columns) => of_merge(columns, inputs, tested),
        _ => inputs[0].clone(),
    };
    let (rows, partitions) = (output.rows, f64::from(node.partitions));
    let rows = match (&node.op, node.op.properties().cardinality) {
        (Op::Filter(condition), _) => rows * output.narrow(condition),
        (Op::Top(top), _) if !top.groups.is_empty() => rows.min(group_count(&output, &top.groups) * top.limit as f64),
        (Op::Skip(skipped), _) => rows - *skipped as f64 * partitions,
        (_, Cardinality::Grouped(keys)) => rows.min(group_count(&output, keys)),
        (_, Cardinality::Expanded) => rows * LIST_LENGTH,
        (_, Cardinality::Broadcast) => rows * partitions,
        (_, Cardinality::OnePerPartition) => partitions,
        (_, Cardinality::AtMostPerPartition(limit)) => rows.min(limit as f64 * partitions),
        (_, Cardinality::OnePerRow | Cardinality::Filtered | Cardinality::Unknown) => rows,
    };
    output.rows = if rows >= 1.0 { rows.min(MAX_ROWS) } else { 1.0 };

    if let Op::Each(assignments) = &node.op {
        for (id, value) in assignments.iter().filter(|(id, _)| tested.contains(id)) {
            let field = of_expression(value, &output);
            output.fields.insert(*id, field);
        }
    }
    for id in node.op.defines().into_iter().filter(|id| tested.contains(id)) {
        output.fields.entry(id).or_insert(FieldStatistics::unknown(output.rows));
    }
    // Otherwise a long pipeline would carry every field that it ever had.
    if output.fields.len() > node.fields.len() {
        output.fields = node.fields.iter().filter_map(|id| Some((*id, *output.fields.get(id)?))).collect();
    }
    output
}

fn of_scan(scan: &Scan) -> Statistics {
    let source = &scan.source;
    let known_rows = scan.statistics.rows.or(source.estimated_rows);
    let all_rows = known_rows.map_or(UNKNOWN_SOURCE_ROWS, |rows| rows as f64);
    let mut output = Statistics {
        rows: source.batch_rows.map_or(all_rows, |most| all_rows.min(most as f64)),
        has_unknown_source: known_rows.is_none() && source.batch_rows.is_none(),
        fields: scan.statistics.fields.iter().map(|(position, field)| (scan.offered[*position], *field)).collect(),
    };
    if let SourceKind::Range { start, end } = source.kind
        && start < end
    {
        let counter = FieldStatistics::unknown(all_rows).with_distinct(all_rows);
        let range = Some([start as f64, (end - 1) as f64]);
        output.fields.entry(scan.offered[0]).or_insert(FieldStatistics { range, ..counter });
    }
    output
}

fn of_merge(columns: &[Combined], inputs: &[&Statistics], tested: &HashSet<FieldId>) -> Statistics {
    let merged = |column: &Combined| {
        let fields = column.sources.iter().zip(inputs).filter_map(|(source, input)| Some(input.field((*source)?)));
        Some((column.field, fields.reduce(|all, next| all.union(&next))?))
    };
    Statistics {
        rows: inputs.iter().map(|input| input.rows).sum(),
        has_unknown_source: inputs.iter().any(|input| input.has_unknown_source),
        fields: columns.iter().filter(|column| tested.contains(&column.field)).filter_map(merged).collect(),
    }
}

fn group_count(input: &Statistics, keys: &[FieldId]) -> f64 {
    keys.iter().map(|&key| input.field(key).groups()).product::<f64>().min(MAX_ROWS)
}

fn of_expression(expr: &Expr, input: &Statistics) -> FieldStatistics {
    if let Some(id) = field_of(expr) {
        return input.field(id);
    }
    // A function has no more values than its arguments have together.
    let read: Vec<FieldStatistics> = expr.fields().into_iter().map(|id| input.field(id)).collect();
    let source_rows = read.iter().map(|field| field.source_rows).reduce(f64::max).unwrap_or(input.rows);
    let most = |field: &FieldStatistics| if field.is_counted { field.distinct } else { field.source_rows };
    let most_values = read.iter().map(most).product::<f64>().min(source_rows);
    let unknown = FieldStatistics::unknown(source_rows);
    let counted = |values: f64| unknown.with_distinct(values.min(most_values));
    let first_range = || of_expression(&expr.args[0], input).range;
    match (&expr.op, expr.args.get(1).and_then(Expr::as_literal)) {
        _ if expr.ty == Type::Bool => counted(2.0),
        (ExprOp::Call(Function::Arithmetic(Arithmetic::Modulo)), Some(&Value::Int(divisor @ 1..))) => {
            FieldStatistics { range: Some([0.0, (divisor - 1) as f64]), ..counted(divisor as f64) }
        }
        (ExprOp::Call(Function::Arithmetic(Arithmetic::FloorDivide)), Some(&Value::Int(divisor @ 1..))) => {
            match first_range().map(|range| range.map(|end| (end / divisor as f64).floor())) {
                Some(range) => FieldStatistics { range: Some(range), ..counted(range[1] - range[0] + 1.0) },
                None => unknown,
            }
        }
        (ExprOp::Call(Function::Builtin(function, _)), _) if function.name == "year" => match first_range() {
            Some([least, greatest]) => counted(((greatest - least) / MICROS_PER_YEAR).floor() + 1.0),
            None => unknown,
        },
        _ if most_values < source_rows => counted(most_values),
        _ => unknown,
    }
}
