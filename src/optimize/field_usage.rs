//! Tells each scan which of its fields the program uses, and how.
//!
//! That decides which rows a source rejects, so it must not depend on which rules are on. It is worked out once, from the
//! plan as it was written. In `from jsonl("a") | filter user.id > 0 | project n`, the fields `user` and `n` are used, and of
//! `user` only a named part. So a key that `user` gains later can be ignored.

use foldhash::HashSet;

use super::needed_fields_only;
use crate::compute::functions::Function;
use crate::data::Type;
use crate::plan::source::{Scan, SourceKind};
use crate::plan::{Expr, ExprOp, FieldId, NodeId, Op, Plan, positions};

pub fn mark_scans(plan: &mut Plan) {
    let is_concerned = |id: &NodeId| match &plan[*id].op {
        Op::Scan(scan) => has_fixed_types(scan) || scan.source.fields.iter().any(|source| has_record(&source.field.ty)),
        _ => false,
    };
    let scans: Vec<NodeId> = plan.upstream_first().into_iter().filter(is_concerned).collect();
    if scans.is_empty() {
        return;
    }
    let pruned = needed_fields_only(plan);
    let used_whole = records_used_whole(&pruned);
    let part_names = part_names(&pruned);
    for id in scans {
        let Op::Scan(scan) = &mut plan[id].op else { continue };
        let used = positions(&scan.offered, &pruned[id].fields);
        let offered = scan.offered.iter().enumerate();
        scan.usage.used_in_part = offered.filter(|(_, field)| !used_whole.contains(field)).map(|(at, _)| at).collect();
        scan.usage.part_names = part_names.clone();
        if has_fixed_types(scan) {
            scan.usage.used = Some(used);
        }
    }
}

/// Whether a value that does not fit its field costs its row or stops the run, and cannot just widen the type.
fn has_fixed_types(scan: &Scan) -> bool {
    match scan.source.kind {
        SourceKind::Files(..) => scan.source.is_tracked() || scan.source.extras.has_rejects,
        SourceKind::Kafka(..) => true,
        SourceKind::Literal(_) | SourceKind::Range { .. } | SourceKind::State(_) => false,
    }
}

fn has_record(ty: &Type) -> bool {
    ty.contains(&|part| matches!(part, Type::Record(_)))
}

/// At least the fields of which some operator takes a record as it is.
fn records_used_whole(plan: &Plan) -> HashSet<FieldId> {
    let mut fields = HashSet::default();
    for id in plan.upstream_first() {
        let node = &plan[id];
        match &node.op {
            Op::Each(_) | Op::Filter(_) => node.op.expressions().iter().for_each(|expr| add_whole(expr, &mut fields)),
            op => fields.extend((0..plan.inputs(id).len()).flat_map(|port| op.reads(port))),
        }
        if let Some((_, written)) = node.destination() {
            fields.extend(written);
        }
    }
    fields
}

fn part_names(plan: &Plan) -> Vec<String> {
    let mut names = Vec::new();
    for id in plan.upstream_first() {
        plan[id].op.expressions().iter().for_each(|expr| add_part_names(expr, &mut names));
    }
    names
}

fn add_part_names(expr: &Expr, names: &mut Vec<String>) {
    if let ExprOp::Call(Function::RecordField(position)) = expr.op
        && let Type::Record(fields) = &expr.args[0].ty
    {
        names.push(fields[position].name.clone());
    }
    expr.args.iter().for_each(|argument| add_part_names(argument, names));
}

fn add_whole(expr: &Expr, fields: &mut HashSet<FieldId>) {
    let mut base = expr;
    while let ExprOp::Call(Function::RecordField(_) | Function::Index) = base.op {
        base.args[1..].iter().for_each(|position| add_whole(position, fields));
        base = &base.args[0];
    }
    match base.as_field() {
        Some(field) if has_record(&expr.ty) => _ = fields.insert(field),
        Some(_) => {}
        None => base.args.iter().for_each(|argument| add_whole(argument, fields)),
    }
}
