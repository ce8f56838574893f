//! What must be true of every plan. Debug builds check it after binding and after each rule.

use foldhash::HashSet;

use super::aggregate::Phase;
use super::properties::Arity;
use super::{Expr, ExprOp, FieldId, Node, NodeId, Op, Plan};
use crate::data::Type;

/// Gives the first invariant that does not hold.
pub fn check(plan: &Plan) -> Result<(), String> {
    let nodes = plan.upstream_first();
    ensure(nodes.len() == plan.node_count(), "an operator leads to no sink")?;
    for id in nodes {
        check_node(plan, id).map_err(|problem| format!("`{}`: {problem}", plan[id].verb))?;
    }
    Ok(())
}

fn ensure(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn check_node(plan: &Plan, id: NodeId) -> Result<(), String> {
    let (node, inputs) = (&plan[id], plan.inputs(id));
    let has_its_inputs = match node.op.properties().arity {
        Arity::Zero => inputs.is_empty(),
        Arity::One => inputs.len() == 1,
        Arity::Two => inputs.len() == 2,
        Arity::TwoOrMore => inputs.len() >= 2,
    };
    ensure(has_its_inputs, "it has the wrong number of inputs")?;
    check_combined(plan, node, &inputs)?;
    let keeps_partitions = inputs.iter().all(|&input| plan[input].partitions == node.partitions);
    ensure(keeps_partitions || node.op.is_repartition(), "only a repartition may change the partition count")?;
    check_partial_results(plan, id)?;
    let mut row = inputs.first().map_or(&[][..], |&input| &plan[input].fields);
    for step in node.steps() {
        check_fields(plan, step, row)?;
        row = &step.fields;
    }
    ensure(row == node.fields, "it gives other fields than its last step")
}

fn check_combined(plan: &Plan, node: &Node, inputs: &[NodeId]) -> Result<(), String> {
    let problem = "it takes a field that an input lacks, or has in another type";
    for column in node.op.combined() {
        ensure(column.sources.len() == inputs.len(), problem)?;
        for (source, &input) in column.sources.iter().zip(inputs) {
            let Some(source) = *source else { continue };
            let has_same_type = plan.fields[source].ty == plan.fields[column.field].ty;
            ensure(plan[input].fields.contains(&source) && has_same_type, problem)?;
        }
    }
    let Op::Join(join) = &node.op else { return Ok(()) };
    for inequality in &join.inequalities {
        let [left, right] = inequality.sources;
        let are_there = plan[inputs[0]].fields.contains(&left) && plan[inputs[1]].fields.contains(&right);
        ensure(are_there && plan.fields[left].ty == plan.fields[right].ty, problem)?;
    }
    let defined = node.op.defines();
    let mut read = join.condition.iter().flat_map(Expr::fields);
    ensure(read.all(|field| defined.contains(&field)), "its condition reads a field that it lacks")
}

fn check_fields(plan: &Plan, node: &Node, input: &[FieldId]) -> Result<(), String> {
    let mut known: HashSet<FieldId> = input.iter().copied().collect();
    if let Op::Each(assignments) = &node.op {
        for (field, value) in assignments {
            ensure(value.fields().iter().all(|read| known.contains(read)), "it reads a field that is not there yet")?;
            ensure(known.insert(*field) && plan.fields[*field].ty == value.ty, "it redefines a field, or mistypes it")?;
        }
    }
    ensure(node.op.reads(0).iter().all(|read| known.contains(read)), "it reads a field that its input lacks")?;
    node.op.expressions().into_iter().try_for_each(|expr| check_types(plan, expr))?;
    if !node.op.properties().passes_fields {
        known.clear();
    }
    known.extend(node.op.defines());
    ensure(node.fields.iter().all(|field| known.remove(field)), "it gives a field that it lacks, or gives one twice")?;
    ensure(!matches!(&node.op, Op::Filter(condition) if condition.ty != Type::Bool), "its condition is not a bool")
}

fn check_types(plan: &Plan, expr: &Expr) -> Result<(), String> {
    let all_match = |args: &[Expr]| args.iter().all(|arg| arg.ty == expr.ty);
    let is_well_typed = match &expr.op {
        ExprOp::Field(id) => plan.fields[*id].ty == expr.ty,
        ExprOp::If => expr.args[0].ty == Type::Bool && all_match(&expr.args[1..]),
        ExprOp::And | ExprOp::Or => expr.ty == Type::Bool && all_match(&expr.args),
        ExprOp::Coalesce | ExprOp::Try => all_match(&expr.args),
        ExprOp::Comprehension(_) => {
            let has_bool_condition = expr.args.get(2).is_none_or(|condition| condition.ty == Type::Bool);
            expr.ty == Type::list(expr.args[1].ty.clone()) && has_bool_condition
        }
        _ => true,
    };
    ensure(is_well_typed, "an expression's type does not fit its parts")?;
    expr.args.iter().try_for_each(|arg| check_types(plan, arg))
}

fn check_partial_results(plan: &Plan, id: NodeId) -> Result<(), String> {
    let Some(aggregate) = plan[id].op.aggregate() else { return Ok(()) };
    ensure(aggregate.phase == Phase::Whole || !aggregate.has_reducer(), "a reducer is split")?;
    let exchange = plan.sole_reader(id).filter(|&reader| plan[reader].op.is_repartition());
    let receiver = exchange.and_then(|exchange| plan.sole_reader(exchange)).map(|receiver| &plan[receiver].op);
    let is_finished = receiver.and_then(Op::aggregate).is_some_and(|last| last.phase == Phase::Final);
    ensure(aggregate.phase != Phase::Partial || is_finished, "its partial results do not go to a final aggregate")
}
