//! Binds a join's `where`, and takes out the comparisons that spare the join from trying every pair.
//!
//! Those are the parts of its `and` that have one stream on each side. An `==` becomes one more key, and up to two
//! others become the join's inequalities. Their operands are computed before the join, once for each row.
//!
//! An `or` stays to be tried on each pair, but a comparison that is in all of its branches is taken out as well.

use super::join::PendingJoin;
use super::local::Assignments;
use super::options;
use crate::bind::Binder;
use crate::bind::expressions::coerce::{expect, mistyped, widen};
use crate::bind::expressions::constants::constant;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::operators;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::text_as_time;
use crate::compute::calendar::TIMESTAMPS;
use crate::compute::functions::{Arithmetic, Comparison, Function};
use crate::data::{Type, Value};
use crate::plan::join::{Inequality, JoinOutput, LEFT, RIGHT};
use crate::plan::{Expr, ExprOp, FieldId, Fields, Join, Verb, describe};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{self, BinaryOp, ExprKind, Options};

/// `operands[LEFT] comparison operands[RIGHT]`, each over the fields of its own input.
struct SideComparison {
    /// The test that it replaces. With none it only narrows the search, and its test stays.
    test: Option<Expr>,
    operands: [Expr; 2],
    comparison: Comparison,
}

impl SideComparison {
    fn of(test: &Expr, join: &Join, fields: &Fields) -> Option<SideComparison> {
        let ExprOp::Call(Function::Compare(comparison)) = test.op else { return None };
        // Decimals are compared at any two scales, but hashed and sorted at one.
        let ty = match test.args[0].ty.common(&test.args[1].ty)? {
            Type::List(_) | Type::Record(_) => return None,
            // Fields that have only nulls match nothing, in any type.
            Type::Null => Type::Int,
            ty => ty,
        };
        let is_one_sided = [LEFT, RIGHT].iter().any(|&port| join.on_side(test, port, fields).is_some());
        if comparison == Comparison::NotEqual || is_one_sided || test.reads_context().placement {
            return None;
        }
        let oriented = |left: &Expr, right: &Expr, comparison: Comparison| {
            let operands = [join.on_side(left, LEFT, fields)?, join.on_side(right, RIGHT, fields)?];
            let operands = operands.map(|operand| widen(operand, &ty));
            Some(SideComparison { test: Some(test.clone()), operands, comparison })
        };
        oriented(&test.args[0], &test.args[1], comparison)
            .or_else(|| oriented(&test.args[1], &test.args[0], comparison.flipped()))
    }

    /// For a test such as `u - t <= 5s`: `u <= t + 5s`, which every match passes too.
    fn of_difference(test: &Expr, join: &Join, fields: &Fields) -> Option<SideComparison> {
        let ExprOp::Call(Function::Compare(comparison)) = test.op else { return None };
        let (difference, bound, comparison) = match &test.args[..] {
            [difference, bound] if bound.as_literal().is_some() => (difference, bound, comparison),
            [bound, difference] => (difference, bound, comparison.flipped()),
            _ => return None,
        };
        let comparison = match comparison {
            Comparison::Less | Comparison::LessOrEqual => Comparison::LessOrEqual,
            Comparison::Greater | Comparison::GreaterOrEqual => Comparison::GreaterOrEqual,
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        let (ExprOp::Call(Function::Arithmetic(Arithmetic::Subtract)), [first, second]) =
            (&difference.op, &difference.args[..])
        else {
            return None;
        };
        if first.ty != second.ty {
            return None;
        }
        let operands = vec![first.clone(), saturating_add(second, bound)?];
        let implied = Expr::call(Function::Compare(comparison), operands, Type::Bool, test.span);
        Some(SideComparison { test: None, ..SideComparison::of(&implied, join, fields)? })
    }

    fn is_less(&self) -> bool {
        matches!(self.comparison, Comparison::Less | Comparison::LessOrEqual)
    }

    /// Whether the two bound one value from both ends, as `lo <= x and x < hi` or `lo <= x and x + 5 < hi` do.
    fn forms_band_with(&self, other: &SideComparison) -> bool {
        let reads_same_fields = |port: usize| self.operands[port].fields() == other.operands[port].fields();
        (reads_same_fields(LEFT) || reads_same_fields(RIGHT)) && self.is_less() != other.is_less()
    }
}

/// An int or a timestamp plus a constant, or the end of its type where that would overflow.
fn saturating_add(value: &Expr, constant: &Expr) -> Option<Expr> {
    let end = match (&value.ty, constant.as_literal()?) {
        (Type::Int, Value::Int(amount)) => Value::Int(if *amount < 0 { i64::MIN } else { i64::MAX }),
        (Type::Timestamp, Value::Duration(amount)) => {
            Value::Timestamp(if *amount < 0 { *TIMESTAMPS.start() } else { *TIMESTAMPS.end() })
        }
        _ => return None,
    };
    let (ty, span) = (&value.ty, value.span);
    let node = |op: ExprOp, args: Vec<Expr>| Expr::new(op, args, ty.clone(), span);
    let sum = operators::binary(BinaryOp::Add, value.clone(), constant.clone(), span).ok()?;
    let saturated = node(ExprOp::Coalesce, vec![node(ExprOp::Try, vec![sum]), Expr::literal(end, ty.clone(), span)]);
    let is_null = Expr::call(Function::IsNull, vec![value.clone()], Type::Bool, span);
    Some(node(ExprOp::If, vec![is_null, value.clone(), saturated]))
}

/// The tests that every match must pass, by one part of the `and`: that part, or for `(a and b) or (a and c)` just `a`.
/// An `a` that can fail is left out, since `b` and `c` may guard it.
fn necessary_tests(part: &Expr) -> Vec<&Expr> {
    if part.op != ExprOp::Or {
        return vec![part];
    }
    let mut branches = part.args.iter().map(|branch| branch.conjuncts().into_iter().flat_map(necessary_tests));
    let mut common: Vec<&Expr> = branches.next().into_iter().flatten().filter(|test| !test.can_fail()).collect();
    for branch in branches {
        let tests: Vec<&Expr> = branch.collect();
        common.retain(|test| tests.contains(test));
    }
    common
}

/// At most two of them, and a band if there is one.
fn narrowest(mut inequalities: Vec<SideComparison>) -> Vec<SideComparison> {
    for first in 0..inequalities.len() {
        let band_with = |&second: &usize| inequalities[first].forms_band_with(&inequalities[second]);
        if let Some(second) = (first + 1..inequalities.len()).find(band_with) {
            inequalities.swap(0, first);
            inequalities.swap(1, second);
            break;
        }
    }
    inequalities.truncate(2);
    inequalities
}

impl Binder<'_> {
    pub(super) fn bind_join_condition(
        &mut self,
        pending: &mut PendingJoin,
        written: &ast::Expr,
        visible: &Row,
        options: &Options,
    ) -> Result<(), Diagnostic> {
        let condition = expect(self.exprs().bind(written, Scope::Row(visible))?, &Type::Bool, "`where`")?;
        let parts = condition.conjuncts();
        let necessary = parts.iter().copied().flat_map(necessary_tests);
        let (join, fields) = (&pending.join, &self.plan.fields);
        let comparisons = necessary.filter_map(|test| {
            SideComparison::of(test, join, fields).or_else(|| SideComparison::of_difference(test, join, fields))
        });
        let (mut taken, inequalities): (Vec<_>, Vec<_>) =
            comparisons.partition(|found| found.comparison == Comparison::Equal);

        if pending.join.output == JoinOutput::Nearest {
            let ExprKind::Binary(_, first, second) = &written.kind else { return Err(wrong_asof(written)) };
            if inequalities.is_empty() || first.as_name().is_none() || second.as_name().is_none() {
                return Err(wrong_asof(written));
            }
            if let Some(within) = options::find(options, "within") {
                pending.join.condition = Some(self.bind_within(&condition, [first, second], within, visible)?);
            }
            self.add_comparisons(pending, &inequalities, &[]);
            return Ok(());
        }
        // A timed join searches by time.
        if pending.join.timed.is_none() {
            taken.extend(narrowest(inequalities));
        }
        let is_not_taken = |part: &&Expr| taken.iter().all(|comparison| comparison.test.as_ref() != Some(*part));
        let rest: Vec<Expr> = parts.into_iter().filter(is_not_taken).cloned().collect();
        self.add_comparisons(pending, &taken, &rest);
        pending.join.condition = Expr::all_of(rest);
        Ok(())
    }

    /// Makes keys and inequalities of the comparisons. `rest` is the other parts of the `and`.
    fn add_comparisons(&mut self, pending: &mut PendingJoin, comparisons: &[SideComparison], rest: &[Expr]) {
        let mut computed: [Assignments; 2] = Default::default();
        for SideComparison { operands, comparison, .. } in comparisons {
            let sources = [LEFT, RIGHT].map(|port| {
                let operand = guarded(&operands[port], port, rest, &pending.join, &self.plan.fields);
                self.operand_field(operand, &mut computed[port])
            });
            if *comparison == Comparison::Equal {
                pending.join.keys.push(self.combined(sources[LEFT], sources.map(Some).into()));
            } else {
                pending.join.inequalities.push(Inequality { sources, comparison: *comparison });
            }
        }
        for (side, computed) in pending.sides.iter_mut().zip(computed) {
            self.push_computed(side, computed, Verb::Each, pending.span);
        }
    }

    fn operand_field(&mut self, operand: Expr, computed: &mut Assignments) -> FieldId {
        let known = computed.iter().find(|(_, value)| *value == operand).map(|(field, _)| *field);
        if let Some(field) = operand.as_field().or(known) {
            return field;
        }
        let field = self.plan.fields.add_unnamed(describe::label(&operand, &self.plan.fields), operand.ty.clone());
        computed.push((field, operand));
        field
    }

    /// The test that the two fields of an `asof_join`'s `comparison` are at most `within` apart.
    fn bind_within(
        &mut self,
        comparison: &Expr,
        written: [&ast::Expr; 2],
        within: &ast::Expr,
        visible: &Row,
    ) -> Result<Expr, Diagnostic> {
        let span = within.span;
        let is_less =
            matches!(comparison.op, ExprOp::Call(Function::Compare(Comparison::Less | Comparison::LessOrEqual)));
        let [low, high] = if is_less { written } else { [written[1], written[0]] };
        let low = text_as_time(self.exprs().bind(low, Scope::Row(visible))?, &self.plan.fields);
        let high = text_as_time(self.exprs().bind(high, Scope::Row(visible))?, &self.plan.fields);
        let no_distance = mistyped(&high, "`within:`", "number or a time");
        let distance = operators::binary(BinaryOp::Subtract, high, low, span).map_err(|_| no_distance)?;

        let limit = self.exprs().bind(within, Scope::Constant)?;
        let is_of_times = distance.ty == Type::Duration;
        if is_of_times && limit.ty != Type::Duration {
            return Err(mistyped(&limit, "`within:`", "duration").help("the fields are times: write `within: 5s`"));
        }
        if !is_of_times && !limit.ty.is_number() {
            return Err(mistyped(&limit, "`within:`", "number").help("the fields are numbers: write `within: 5`"));
        }
        let is_negative = match constant(&limit, &limit.ty, "`within:`")? {
            Value::Int(amount) | Value::Duration(amount) => amount < 0,
            Value::Decimal(digits) => digits < 0,
            Value::Float(amount) => amount < 0.0,
            _ => false,
        };
        if is_negative {
            return Err(Diagnostic::at(span, "`within:` is a distance, and cannot be negative"));
        }
        // A distance that overflows is beyond any limit.
        let ty = distance.ty.clone();
        operators::binary(BinaryOp::LessOrEqual, Expr::new(ExprOp::Try, vec![distance], ty, span), limit, span)
    }
}

/// In `where s != "" and int(s) < x`, the first part forgives a failure of the second. So an operand that can fail is
/// computed only for the rows that pass the tests of their own side, and is null for the others.
fn guarded(operand: &Expr, port: usize, rest: &[Expr], join: &Join, fields: &Fields) -> Expr {
    let tests = rest.iter().filter(|test| !test.reads_context().placement);
    match Expr::all_of(tests.filter_map(|test| join.on_side(test, port, fields)).map(true_where_it_fails)) {
        Some(guard) if operand.can_fail() => {
            let (ty, span) = (operand.ty.clone(), operand.span);
            Expr::new(ExprOp::If, vec![guard, operand.clone(), Expr::literal(Value::Null, ty.clone(), span)], ty, span)
        }
        _ => operand.clone(),
    }
}

/// A guard meets rows that have no partner, on which the join's own test is never made, and so it must not fail.
fn true_where_it_fails(test: Expr) -> Expr {
    if !test.can_fail() {
        return test;
    }
    let span = test.span;
    let bool_of = |op, args| Expr::new(op, args, Type::Bool, span);
    let truth = |value| Expr::literal(Value::Bool(value), Type::Bool, span);
    let passes = bool_of(ExprOp::Coalesce, vec![test, truth(false)]);
    bool_of(ExprOp::Coalesce, vec![bool_of(ExprOp::Try, vec![passes]), truth(true)])
}

fn wrong_asof(written: &ast::Expr) -> Diagnostic {
    Diagnostic::at(
        written.span,
        "the `where` of `asof_join` is one `<`, `<=`, `>` or `>=` between a field of each stream",
    )
    .help("write `where at >= quoted_at`, with equal keys after `on` and the greatest distance as `, within: 5s`")
    .help("compute a value with `each` before the join, and test anything else with `filter`")
}
