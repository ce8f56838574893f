//! Folds a combiner's values with built-in accumulators, when its `combine` is `+`, `least`, `greatest`, `and` or `or`,
//! or a record that has one of those for each field.
//!
//! The built-ins skip nulls, and those operators mostly do not, so values with a null are left to the `combine` clause.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};

use crate::compute::aggregates::{ALL, ANY, Accumulator, BuiltinAggregate, Groups, MAX, MIN, SUM};
use crate::compute::functions::{Arithmetic, Function, Intrinsic};
use crate::data::{Field, Type};
use crate::plan::aggregate::Clause;
use crate::plan::{Expr, ExprOp, FieldId};
use crate::support::diagnostic::Diagnostic;

/// The built-in aggregates that do what a `combine` clause does.
pub struct BuiltinCombine {
    /// The fields, if the accumulator is a record.
    record: Option<Vec<Field>>,
    parts: Vec<(BuiltinAggregate, Type)>,
}

impl BuiltinCombine {
    pub fn of(combine: &Clause) -> Option<BuiltinCombine> {
        let (body, sides) = (&combine.body, &combine.variables);
        let (ExprOp::Call(Function::MakeRecord), Type::Record(fields)) = (&body.op, &body.ty) else {
            return Some(BuiltinCombine {
                record: None,
                parts: vec![equivalent_aggregate(body, sides, Expr::as_field)?],
            });
        };
        let mut parts = Vec::new();
        for (position, item) in body.args.iter().enumerate() {
            // Each field must be made from the same field of both sides, as in `{n: a.n + b.n}`.
            let same_field = ExprOp::Call(Function::RecordField(position));
            let side_of = |operand: &Expr| if operand.op == same_field { operand.args[0].as_field() } else { None };
            parts.push(equivalent_aggregate(item, sides, side_of)?);
        }
        Some(BuiltinCombine { record: Some(fields.to_vec()), parts })
    }

    pub fn start(&self) -> BuiltinAccumulators {
        let accumulator = |(builtin, ty): &(BuiltinAggregate, Type)| builtin.accumulator(std::slice::from_ref(ty));
        BuiltinAccumulators {
            record: self.record.clone(),
            accumulators: self.parts.iter().map(accumulator).collect(),
            is_used: false,
        }
    }
}

/// The aggregate that does what `expr` does to the two sides. `side_of` says which side an operand reads.
fn equivalent_aggregate(
    expr: &Expr,
    sides: &[FieldId],
    side_of: impl Fn(&Expr) -> Option<FieldId>,
) -> Option<(BuiltinAggregate, Type)> {
    let definition = match (&expr.op, &expr.ty) {
        (_, Type::List(_) | Type::Record(_) | Type::Null) => return None,
        (ExprOp::Call(Function::Arithmetic(Arithmetic::Add)), ty) if ty.is_number() || *ty == Type::Duration => &SUM,
        (ExprOp::Call(function), _) => match function.properties().intrinsic? {
            Intrinsic::Least => &MIN,
            Intrinsic::Greatest => &MAX,
            Intrinsic::Abs | Intrinsic::Length | Intrinsic::ToFloat | Intrinsic::Split => return None,
        },
        (ExprOp::And, _) => &ALL,
        (ExprOp::Or, _) => &ANY,
        _ => return None,
    };
    let read: Vec<FieldId> = expr.args.iter().map(side_of).collect::<Option<_>>()?;
    let reads_both_sides = read.len() == 2 && sides.iter().all(|side| read.contains(side));
    let keeps_type = expr.args.iter().all(|operand| operand.ty == expr.ty);
    if reads_both_sides && keeps_type { Some((BuiltinAggregate::new(definition), expr.ty.clone())) } else { None }
}

pub struct BuiltinAccumulators {
    record: Option<Vec<Field>>,
    accumulators: Vec<Box<dyn Accumulator>>,
    is_used: bool,
}

impl BuiltinAccumulators {
    /// Takes the values unless one has a null, and says whether it did.
    pub fn try_add(&mut self, groups: Groups, values: &ArrayRef) -> Result<bool, Diagnostic> {
        let parts = if self.record.is_some() { values.as_struct().columns() } else { std::slice::from_ref(values) };
        if values.is_empty() || parts.iter().chain([values]).any(|array| array.null_count() > 0) {
            return Ok(false);
        }
        self.is_used = true;
        for (accumulator, part) in self.accumulators.iter_mut().zip(parts) {
            accumulator.update(groups, std::slice::from_ref(part))?;
        }
        Ok(true)
    }

    /// A value for every group, or `None` if it took no values. A group that had none gets the operator's identity.
    pub fn finish(mut self, group_count: usize) -> Result<Option<ArrayRef>, Diagnostic> {
        if !self.is_used {
            return Ok(None);
        }
        let parts = self.accumulators.iter_mut().map(|accumulator| accumulator.finish(group_count));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        let Some(fields) = self.record else { return Ok(parts.pop()) };
        let record =
            StructArray::try_new_with_length(fields.iter().map(Field::to_arrow).collect(), parts, None, group_count);
        Ok(Some(Arc::new(record.expect("each built-in keeps the type of its field"))))
    }

    pub fn extra_bytes(&self) -> usize {
        self.accumulators.iter().map(|accumulator| accumulator.extra_bytes()).sum()
    }
}
