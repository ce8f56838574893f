//! An expression that a run of row-by-row operators repeats is computed once, where it is first certain to be needed.
//!
//! ```text
//! filter lower(city) != "" | each a = length(lower(city)), b = lower(city) + "!"
//! each _shared1 = lower(city) | filter _shared1 != "" | each a = length(_shared1), b = _shared1 + "!"
//! ```
//!
//! One inside a branch of `if`, a side of `and` or `or`, the right of `??`, `try`, or a comprehension's element or
//! condition, may use a value that is there already, but is never the reason for computing one:
//! `if d != 0 then 10 // d else 0` twice stays as it is.

use foldhash::{HashMap, HashSet};

use crate::compute::functions::Function;
use crate::data::Type;
use crate::optimize::{Rule, Walk};
use crate::plan::{Expr, ExprOp, FieldId, Fields, Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "share_subexpressions", walk: Walk::FromSources, apply };

/// The shape of an expression, with one number for each set of equal parts.
struct Numbered {
    number: usize,
    args: Vec<Numbered>,
    /// Whether it reads a field.
    varies: bool,
}

/// Value numbering: equal expressions get the same number, so that comparing two takes no walk.
#[derive(Default)]
struct Numbering<'a>(HashMap<(&'a ExprOp, &'a Type, Vec<usize>), usize>);

impl<'a> Numbering<'a> {
    fn number(&mut self, expr: &'a Expr) -> Numbered {
        let args: Vec<Numbered> = expr.args.iter().map(|arg| self.number(arg)).collect();
        let next = self.0.len();
        let number = *self.0.entry((&expr.op, &expr.ty, args.iter().map(|arg| arg.number).collect())).or_insert(next);
        Numbered { number, varies: expr.as_field().is_some() || args.iter().any(|arg| arg.varies), args }
    }
}

/// Whether some rows may not need the argument at this position, or may be forgiven its failure.
fn is_guarded(parent: &ExprOp, position: usize) -> bool {
    match parent {
        ExprOp::If | ExprOp::Coalesce | ExprOp::Comprehension(_) => position > 0,
        ExprOp::And | ExprOp::Or | ExprOp::Try => true,
        _ => false,
    }
}

/// A filter's own `and` forgives more than the same value in a field would: a row for which one side is null.
fn root_is_guarded(op: &Op, root: &Expr) -> bool {
    matches!(op, Op::Filter(_)) && root.op == ExprOp::And
}

fn is_worth_sharing(expr: &Expr, numbered: &Numbered) -> bool {
    use Function::{IsNull, Not, RecordField, Widen};
    let is_trivial = matches!(expr.op, ExprOp::Call(IsNull | Not | RecordField(_) | Widen));
    numbered.varies && !expr.args.is_empty() && !is_trivial
}

/// Fires at the last operator of a run, and rewrites the whole run.
fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let is_local = |node: &NodeId| plan[*node].op.properties().is_row_by_row;
    if !is_local(&id) || plan.sole_reader(id).is_some_and(|reader| is_local(&reader)) {
        return false;
    }
    let mut run: Vec<NodeId> = std::iter::successors(Some(id), |&node| plan.own_input(node).filter(is_local)).collect();
    run.reverse();

    let (mut numbering, mut finder, mut shapes) = (Numbering::default(), RepeatFinder::default(), Vec::new());
    for op in run.iter().map(|&node| &plan[node].op) {
        let numbered = op.expressions().into_iter().map(|root| {
            let numbered = numbering.number(root);
            finder.visit(root, &numbered, root_is_guarded(op, root));
            numbered
        });
        shapes.push(numbered.collect::<Vec<_>>());
    }
    if finder.repeated.is_empty() {
        return false;
    }
    let mut rewriter = Rewriter { repeated: finder.repeated, shared: HashMap::default(), computed: Vec::new() };
    let mut carried = Vec::new();
    for (&node, shapes) in run.iter().zip(shapes) {
        rewriter.rewrite_operator(plan, node, &shapes, &mut carried);
        if node != id {
            carry(&mut plan[node], &carried);
        }
    }
    true
}

/// Makes the node output these fields too, for the operators later in the run.
fn carry(node: &mut Node, fields: &[FieldId]) {
    let own: HashSet<FieldId> = node.fields.iter().copied().collect();
    node.fields.extend(fields.iter().filter(|field| !own.contains(field)));
}

#[derive(Default)]
struct RepeatFinder {
    /// The numbers of the expressions that every row has computed so far.
    computed: HashSet<usize>,
    /// The numbers of those that came again afterwards.
    repeated: HashSet<usize>,
}

impl RepeatFinder {
    fn visit(&mut self, expr: &Expr, numbered: &Numbered, guarded: bool) {
        if self.computed.contains(&numbered.number) {
            self.repeated.insert(numbered.number);
            return;
        }
        for (position, (arg, numbered)) in expr.args.iter().zip(&numbered.args).enumerate() {
            self.visit(arg, numbered, guarded || is_guarded(&expr.op, position));
        }
        if !guarded && is_worth_sharing(expr, numbered) {
            self.computed.insert(numbered.number);
        }
    }
}

/// Walks the expressions as [`RepeatFinder`] did, and replaces each repeated one by a field.
struct Rewriter {
    repeated: HashSet<usize>,
    /// The field that holds each repeated expression, once that is computed.
    shared: HashMap<usize, FieldId>,
    /// The new fields that must be computed before the current expression.
    computed: Vec<(FieldId, Expr)>,
}

impl Rewriter {
    fn rewrite_operator(&mut self, plan: &mut Plan, id: NodeId, shapes: &[Numbered], carried: &mut Vec<FieldId>) {
        let mut op = std::mem::replace(&mut plan[id].op, Op::Project);
        if let Op::Each(assignments) = &mut op {
            for ((field, mut value), numbered) in std::mem::take(assignments).into_iter().zip(shapes) {
                // A whole value that is repeated later is in a field already.
                if self.repeated.contains(&numbered.number) && !self.shared.contains_key(&numbered.number) {
                    self.rewrite_args(&mut value, numbered, false, &mut plan.fields);
                    self.shared.insert(numbered.number, field);
                    carried.push(field);
                } else {
                    self.rewrite(&mut value, numbered, false, &mut plan.fields);
                }
                carried.extend(self.computed.iter().map(|(field, _)| *field));
                assignments.append(&mut self.computed);
                assignments.push((field, value));
            }
        } else if let Some(numbered) = shapes.first() {
            let guarded = root_is_guarded(&op, op.expressions()[0]);
            self.rewrite(op.expressions_mut()[0], numbered, guarded, &mut plan.fields);
        }
        plan[id].op = op;
        if !self.computed.is_empty() {
            carried.extend(self.computed.iter().map(|(field, _)| *field));
            let op = Op::Each(std::mem::take(&mut self.computed));
            let mut each = Node { op, verb: Verb::Each, fields: plan[plan.input(id)].fields.clone(), ..plan[id] };
            carry(&mut each, carried);
            plan.insert_before(id, 0, each);
        }
    }

    fn rewrite(&mut self, expr: &mut Expr, numbered: &Numbered, guarded: bool, fields: &mut Fields) {
        if !self.shared.contains_key(&numbered.number) {
            self.rewrite_args(expr, numbered, guarded, fields);
            if guarded || !self.repeated.contains(&numbered.number) {
                return;
            }
            let field = fields.add(format!("_shared{}", self.shared.len() + 1), expr.ty.clone());
            self.shared.insert(numbered.number, field);
            self.computed.push((field, expr.clone()));
        }
        *expr = fields.read(self.shared[&numbered.number], expr.span);
    }

    fn rewrite_args(&mut self, expr: &mut Expr, numbered: &Numbered, guarded: bool, fields: &mut Fields) {
        for (position, (arg, numbered)) in expr.args.iter_mut().zip(&numbered.args).enumerate() {
            self.rewrite(arg, numbered, guarded || is_guarded(&expr.op, position), fields);
        }
    }
}
