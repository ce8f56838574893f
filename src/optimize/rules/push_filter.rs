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
use crate::plan::{Expr, ExprOp, FieldId, Node, NodeId, Op, Plan, Repartition};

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
    /// It asks for its partition, or a later result depends on where `shuffle` puts rows.
    Placement,
    /// It could tell `-0.0` from `0.0`, which are one key.
    TellsZerosApart,
}

/// A reader, and which of its inputs.
type Edge = (NodeId, usize);

/// A condition on its way.
#[derive(Clone)]
struct Part {
    condition: Expr,
    fields: Vec<FieldId>,
    can_fail: bool,
    reads_placement: bool,
}

impl Part {
    fn new(condition: Expr) -> Part {
        Part {
            fields: condition.fields(),
            can_fail: condition.can_fail(),
            reads_placement: condition.reads_placement(),
            condition,
        }
    }

    /// The same test of what its fields came from.
    fn replaced(&self, source_of: &impl Fn(FieldId) -> Option<Expr>) -> Part {
        fn replace(expr: &mut Expr, source_of: &impl Fn(FieldId) -> Option<Expr>) {
            match expr.as_field().and_then(source_of) {
                Some(source) => *expr = Expr { span: expr.span, ..source },
                None => expr.args.iter_mut().for_each(|arg| replace(arg, source_of)),
            }
        }
        let mut condition = self.condition.clone();
        replace(&mut condition, source_of);
        Part { can_fail: self.can_fail, ..Part::new(condition) }
    }

    fn tells_zeros_apart(&self, plan: &Plan, keys: &[FieldId]) -> bool {
        use Function::{Compare, In, IsNull, Not};
        let is_float_key =
            |field: &FieldId| keys.contains(field) && plan.fields[*field].ty.contains(&|ty| *ty == Type::Float);
        let may_tell = |expr: &Expr| matches!(&expr.op, ExprOp::Call(function) if !matches!(function, Compare(_) | In | IsNull | Not));
        self.fields.iter().any(is_float_key) && self.condition.any(&may_tell)
    }
}

/// Why this condition stays after the operator `id`, if it must.
pub fn obstacle(plan: &Plan, id: NodeId, condition: &Expr) -> Option<Obstacle> {
    pass(plan, id, &Part::new(condition.clone())).err()
}

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Filter(condition) = &plan[id].op else { return false };
    let (fallible, safe): (Vec<&Expr>, Vec<&Expr>) =
        condition.conjuncts().into_iter().partition(|part| part.can_fail());
    let fallible = Expr::all_of(fallible.into_iter().cloned());
    let safe: Vec<Expr> = safe.into_iter().cloned().collect();
    // The safe parts are in place first, so that the rest cannot pass them.
    let (safe_moved, mut stayed) = move_up(plan, id, safe);
    let fallible_moved =
        stayed.is_empty() && fallible.clone().is_some_and(|fallible| move_up(plan, id, vec![fallible]).0);
    if !safe_moved && !fallible_moved {
        return false;
    }
    stayed.extend(fallible.filter(|_| !fallible_moved));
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
        let found = destinations(plan, (filter, 0), Part::new(condition.clone()), REACH);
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
            verb: "filter",
            fields: input.fields.clone(),
            partitions: input.partitions,
            span: plan[filter].span,
        };
        plan.insert_before(reader, port, node);
    }
    (moved, stayed)
}

/// Where a part ends up, and what it tests there, unless it would have to pass more than `reach` operators.
fn destinations(plan: &Plan, start: Edge, part: Part, mut reach: usize) -> Option<Vec<(Edge, Expr)>> {
    // Passing another filter gains nothing by itself, so a part settles just above the last other operator it passed.
    let (mut settled, mut part, mut next) = (start, part, plan.inputs(start.0)[start.1]);
    while let Ok(passage) = pass(plan, next, &part) {
        reach = reach.checked_sub(1)?;
        match passage {
            Passage::Unchanged => {}
            Passage::Renamed(renamed) => part = renamed,
            Passage::Split(parts) => {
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

enum Passage {
    Unchanged,
    Renamed(Part),
    /// Into some of the inputs of a merge or a join.
    Split(Vec<(usize, Part)>),
}

/// Whether a test of an operator's output can be made of its input instead.
fn pass(plan: &Plan, id: NodeId, part: &Part) -> Result<Passage, Obstacle> {
    let unless = |is_stopped: bool, obstacle| if is_stopped { Err(obstacle) } else { Ok(Passage::Unchanged) };
    let op = &plan[id].op;
    if matches!(op, Op::Scan(_)) {
        return Err(Obstacle::Origin);
    }
    unless(plan.sole_reader(id).is_none(), Obstacle::Shared)?;
    match op {
        Op::Project | Op::Sort(_) => Ok(Passage::Unchanged),
        Op::Filter(_) => unless(part.can_fail, Obstacle::MayFail),
        Op::Each(assignments) => pass_each(assignments, part),
        Op::Expand { into, .. } => {
            unless(into.fields().iter().any(|field| part.fields.contains(field)), Obstacle::Origin)?;
            unless(part.can_fail, Obstacle::MayFail)
        }
        Op::Repartition(_) if part.reads_placement => Err(Obstacle::Placement),
        Op::Repartition(Repartition::Shuffle) => {
            unless(plan[id].partitions > 1 && placement::is_observed(plan, id), Obstacle::Placement)
        }
        Op::Repartition(Repartition::Custom(_)) => unless(part.can_fail, Obstacle::MayFail),
        Op::Repartition(_) => Ok(Passage::Unchanged),
        Op::Aggregate(aggregate) => pass_groups(plan, &aggregate.keys, part, false),
        Op::Emit(emit) => pass_groups(plan, &emit.keys, part, true),
        Op::Top(top) => pass_groups(plan, &top.groups, part, top.limit == 0).map_err(|obstacle| match obstacle {
            Obstacle::Origin => Obstacle::SeesAllRows,
            other => other,
        }),
        Op::Merge(_) => Ok(split(plan, op, part, 0..plan.inputs(id).len())),
        Op::Join(join) => pass_join(plan, op, join, part),
        Op::Lookup(lookup) => unless(lookup.values.iter().any(|value| part.fields.contains(value)), Obstacle::Origin),
        Op::Window(window) if window.state.is_none() => pass_groups(plan, window.keys(), part, true),
        Op::Peek { .. } | Op::Persist(_) | Op::Stamp(_) | Op::Window(_) => Err(Obstacle::SeesAllRows),
        Op::Scan(_) | Op::Fused(_) | Op::Sink(_) => Err(Obstacle::Origin),
    }
}

/// A field that is only another's new name, or that one widened, costs nothing to test earlier.
fn pass_each(assignments: &[(FieldId, Expr)], part: &Part) -> Result<Passage, Obstacle> {
    let mut renamed: Option<Part> = None;
    for (field, value) in assignments.iter().rev() {
        let current = renamed.as_ref().unwrap_or(part);
        if current.fields.contains(field) {
            let is_widened =
                value.op == ExprOp::Call(Function::Widen) && value.args[0].as_field().is_some() && !value.can_fail();
            if value.as_field().is_none() && !is_widened {
                return Err(Obstacle::Origin);
            }
            renamed = Some(current.replaced(&|read| (read == *field).then(|| value.clone())));
        }
    }
    Ok(renamed.map_or(Passage::Unchanged, Passage::Renamed))
}

/// A test of the keys alone keeps or drops whole groups.
fn pass_groups(plan: &Plan, keys: &[FieldId], part: &Part, may_drop_groups: bool) -> Result<Passage, Obstacle> {
    match () {
        _ if !part.fields.iter().all(|field| keys.contains(field)) => Err(Obstacle::Origin),
        _ if keys.is_empty() => Err(Obstacle::SeesAllRows),
        _ if part.can_fail && may_drop_groups => Err(Obstacle::MayFail),
        _ if part.tells_zeros_apart(plan, keys) => Err(Obstacle::TellsZerosApart),
        _ => Ok(Passage::Unchanged),
    }
}

fn pass_join(plan: &Plan, op: &Op, join: &crate::plan::Join, part: &Part) -> Result<Passage, Obstacle> {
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

fn split(plan: &Plan, op: &Op, part: &Part, ports: impl IntoIterator<Item = usize>) -> Passage {
    let source_at = |port: usize, field: FieldId| {
        let source = op.combined().find(|column| column.field == field)?.sources[port]?;
        Some(plan.fields.read(source, part.condition.span))
    };
    Passage::Split(ports.into_iter().map(|port| (port, part.replaced(&|field| source_at(port, field)))).collect())
}
