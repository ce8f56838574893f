//! Each part of a filter's `and` moves towards the sources, as far as it gives the same rows.
//!
//! ```text
//! left | join right on k | group_by k | aggregate n = count() | filter k > 0 and n > 1
//! left | filter k > 0 | join (right | filter k > 0) on k | group_by k | aggregate n = count() | filter n > 1
//! ```
//!
//! [`Obstacle`] lists what stops it. A part that can fail never moves to rows that it would not have seen, and all such
//! parts stay together, since one that is false forgives the failure of another. A part whose way is longer than
//! [`REACH`] stays where it is, or a chain of merges would get a copy of every later filter in each input.

use std::collections::BTreeMap;

use crate::compute::functions::Function;
use crate::data::Type;
use crate::optimize::{REACH, Rule, Walk, placement};
use crate::plan::properties::{Dependence, Properties};
use crate::plan::{ContextParts, Expr, ExprOp, FieldId, Join, Node, NodeId, Op, Plan, Repartition, Verb};

pub const RULE: Rule = Rule { name: "push_filter", walk: Walk::FromSources, apply };

/// Why a condition cannot move before an operator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The operator is a source, or computes what the condition tests.
    Origin,
    /// Other readers need the rows that it drops.
    Shared,
    /// Which rows the operator gives, shows or stores depends on the others: `take`, `peek`, an aggregate with no keys.
    /// Any row may move a window's watermark, or be saved in it.
    SeesAllRows,
    /// It can fail on a row that the operator drops.
    MayFail,
    /// It tests the side of an outer join whose missing rows become nulls.
    SeesNulls,
    /// It asks for its partition or its batch, and the operator moves rows to another.
    Context,
    /// A later result depends on where `shuffle` puts rows.
    Placement,
    /// It could tell `-0.0` from `0.0`, which are one key.
    TellsZerosApart,
}

/// A reader, and which of its inputs.
type Edge = (NodeId, usize);

/// One part of a filter's `and`, with the facts that decide how far it can move.
#[derive(Clone)]
struct Conjunct {
    condition: Expr,
    fields: Vec<FieldId>,
    can_fail: bool,
    context: ContextParts,
}

impl Conjunct {
    fn new(condition: Expr) -> Conjunct {
        Conjunct {
            fields: condition.fields(),
            can_fail: condition.can_fail(),
            context: condition.reads_context(),
            condition,
        }
    }

    /// The same test, with each field replaced by the expression that `source_of` gives for it, if any.
    fn replaced(&self, source_of: &impl Fn(FieldId) -> Option<Expr>) -> Conjunct {
        fn replace(expr: &mut Expr, source_of: &impl Fn(FieldId) -> Option<Expr>) {
            match expr.as_field().and_then(source_of) {
                Some(source) => *expr = Expr { span: expr.span, ..source },
                None => expr.args.iter_mut().for_each(|arg| replace(arg, source_of)),
            }
        }
        let mut condition = self.condition.clone();
        replace(&mut condition, source_of);
        Conjunct { can_fail: self.can_fail, ..Conjunct::new(condition) }
    }

    fn tells_zeros_apart(&self, plan: &Plan, keys: &[FieldId]) -> bool {
        use Function::{Compare, In, IsNull, Not};
        let is_float_key =
            |field: &FieldId| keys.contains(field) && plan.fields[*field].ty.contains(&|ty| *ty == Type::Float);
        let may_tell = |expr: &Expr| match &expr.op {
            ExprOp::Call(function) => !matches!(function, Compare(_) | In | IsNull | Not),
            _ => false,
        };
        self.fields.iter().any(is_float_key) && self.condition.any(&may_tell)
    }
}

/// Why this condition stays after the operator `id`, if it must.
pub fn obstacle(plan: &Plan, id: NodeId, condition: &Expr) -> Option<Obstacle> {
    pass(plan, id, &Conjunct::new(condition.clone())).err()
}

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Filter(condition) = &plan[id].op else { return false };
    let (fallible, safe): (Vec<Expr>, Vec<Expr>) = condition.conjuncts().into_iter().cloned().partition(Expr::can_fail);
    // The safe parts are in place first, so that the rest cannot pass them.
    let (mut any_moved, mut stayed) = move_up(plan, id, safe);
    if let Some(fallible) = Expr::all_of(fallible) {
        if stayed.is_empty() && move_up(plan, id, vec![fallible.clone()]).0 {
            any_moved = true;
        } else {
            stayed.push(fallible);
        }
    }
    if !any_moved {
        return false;
    }
    match Expr::all_of(stayed) {
        Some(rest) => plan[id].op = Op::Filter(rest),
        None => _ = plan.splice_out(id),
    }
    true
}

/// Puts each condition as far up as it can go. Says whether any moved, and gives back those that did not.
fn move_up(plan: &mut Plan, filter: NodeId, conditions: Vec<Expr>) -> (bool, Vec<Expr>) {
    let mut arrivals: BTreeMap<Edge, Vec<Expr>> = BTreeMap::new();
    for condition in conditions {
        let found = destinations(plan, (filter, 0), Conjunct::new(condition.clone()), REACH);
        for (edge, condition) in found.unwrap_or_else(|| vec![((filter, 0), condition)]) {
            arrivals.entry(edge).or_default().push(condition);
        }
    }
    let stayed = arrivals.remove(&(filter, 0)).unwrap_or_default();
    let moved = !arrivals.is_empty();
    for ((reader, port), conditions) in arrivals {
        let input = &plan[plan.inputs(reader)[port]];
        let op = Op::Filter(Expr::all_of(conditions).expect("an edge is listed for its conditions"));
        let node = Node {
            op,
            verb: Verb::Filter,
            fields: input.fields.clone(),
            partitions: input.partitions,
            span: plan[filter].span,
        };
        plan.insert_before(reader, port, node);
    }
    (moved, stayed)
}

/// Where a part ends up, and what it tests there, unless it would have to pass more than `reach` operators.
fn destinations(plan: &Plan, start: Edge, part: Conjunct, mut reach: usize) -> Option<Vec<(Edge, Expr)>> {
    // Passing another filter gains nothing by itself, so a part settles just above the last other operator it passed.
    let (mut settled, mut part, mut next) = (start, part, plan.inputs(start.0)[start.1]);
    while let Ok(pushdown) = pass(plan, next, &part) {
        reach = reach.checked_sub(1)?;
        match pushdown {
            Pushdown::Unchanged => {}
            Pushdown::Renamed(renamed) => part = renamed,
            Pushdown::Split(parts) => {
                let found = parts.into_iter().map(|(port, part)| destinations(plan, (next, port), part, reach));
                return Some(found.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect());
            }
        }
        if !matches!(plan[next].op, Op::Filter(_)) {
            settled = (next, 0);
        }
        next = plan.input(next);
    }
    Some(vec![(settled, part.condition)])
}

/// What a condition becomes when it moves before an operator.
enum Pushdown {
    Unchanged,
    Renamed(Conjunct),
    /// Into some of the inputs of a merge or a join.
    Split(Vec<(usize, Conjunct)>),
}

/// Whether a test of an operator's output can be made of its input instead.
fn pass(plan: &Plan, id: NodeId, part: &Conjunct) -> Result<Pushdown, Obstacle> {
    let op = &plan[id].op;
    if matches!(op, Op::Scan(_)) {
        return Err(Obstacle::Origin);
    }
    if plan.sole_reader(id).is_none() {
        return Err(Obstacle::Shared);
    }
    if part.context.overlaps(op.changes_context()) {
        return Err(Obstacle::Context);
    }
    // These operators rename fields or move rows. Every other is judged by its properties alone.
    match op {
        Op::Fused(_) => Err(Obstacle::Origin),
        Op::Each(assignments) => pass_each(assignments, part),
        Op::Merge(_) => Ok(split(plan, op, part, 0..plan.inputs(id).len())),
        Op::Join(join) if join.is_saved() => Err(Obstacle::SeesAllRows),
        Op::Join(join) => pass_join(plan, op, join, part),
        Op::Repartition(Repartition::Shuffle) if plan[id].partitions > 1 && placement::is_observed(plan, id) => {
            Err(Obstacle::Placement)
        }
        _ => pass_by_properties(plan, op, part),
    }
}

fn pass_by_properties(plan: &Plan, op: &Op, part: &Conjunct) -> Result<Pushdown, Obstacle> {
    let Properties { has_side_effects, depends_on, passes_fields, may_drop_input, .. } = op.properties();
    if has_side_effects {
        return Err(Obstacle::SeesAllRows);
    }
    let keys = match depends_on {
        Dependence::AllRows => return Err(Obstacle::SeesAllRows),
        Dependence::OwnRow => {
            if op.defines().iter().any(|field| part.fields.contains(field)) {
                return Err(Obstacle::Origin);
            }
            &[]
        }
        // A test of the keys alone keeps or drops whole groups.
        Dependence::Group(keys) => {
            if !part.fields.iter().all(|field| keys.contains(field)) {
                return Err(if passes_fields { Obstacle::SeesAllRows } else { Obstacle::Origin });
            }
            if keys.is_empty() {
                return Err(Obstacle::SeesAllRows);
            }
            keys
        }
    };
    if part.can_fail && may_drop_input {
        return Err(Obstacle::MayFail);
    }
    if part.tells_zeros_apart(plan, keys) {
        return Err(Obstacle::TellsZerosApart);
    }
    Ok(Pushdown::Unchanged)
}

/// A field that is only another's new name, or that one widened, costs nothing to test earlier.
fn pass_each(assignments: &[(FieldId, Expr)], part: &Conjunct) -> Result<Pushdown, Obstacle> {
    let mut renamed: Option<Conjunct> = None;
    for (field, value) in assignments.iter().rev() {
        let current = renamed.as_ref().unwrap_or(part);
        if current.fields.contains(field) {
            let is_widened =
                value.op == ExprOp::Call(Function::Widen) && value.args[0].as_field().is_some() && !value.can_fail();
            if value.as_field().is_none() && !is_widened {
                return Err(Obstacle::Origin);
            }
            renamed = Some(current.replaced(&|read| if read == *field { Some(value.clone()) } else { None }));
        }
    }
    Ok(renamed.map_or(Pushdown::Unchanged, Pushdown::Renamed))
}

fn pass_join(plan: &Plan, op: &Op, join: &Join, part: &Conjunct) -> Result<Pushdown, Obstacle> {
    let has_all = |port: &usize| {
        op.combined().all(|column| column.sources[*port].is_some() || !part.fields.contains(&column.field))
    };
    let keys: Vec<FieldId> = join.keys.iter().map(|key| key.field).collect();
    let sides: Vec<usize> = (0..2).filter(has_all).collect();
    match sides[..] {
        [] => Err(Obstacle::Origin),
        [side] if join.keeps_unmatched[1 - side] => Err(Obstacle::SeesNulls),
        _ if part.can_fail => Err(Obstacle::MayFail),
        _ if part.tells_zeros_apart(plan, &keys) => Err(Obstacle::TellsZerosApart),
        _ => Ok(split(plan, op, part, sides)),
    }
}

fn split(plan: &Plan, op: &Op, part: &Conjunct, ports: impl IntoIterator<Item = usize>) -> Pushdown {
    let source_at = |port: usize, field: FieldId| {
        let source = op.combined().find(|column| column.field == field)?.sources[port]?;
        Some(plan.fields.read(source, part.condition.span))
    };
    Pushdown::Split(ports.into_iter().map(|port| (port, part.replaced(&|field| source_at(port, field)))).collect())
}
