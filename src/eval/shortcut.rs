//! Folds a combiner's values with built-in accumulators, when its `combine` is `+`, `least`, `greatest`, `and` or `or`,
//! or a record that has one of those for each field.
//!
//! The built-ins skip nulls, and those operators mostly do not, so values with a null are left to the general way.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};

use crate::compute::aggregates::{Accumulator, Builtin, Groups};
use crate::compute::functions::{Arithmetic, Function};
use crate::data::{Field, Type};
use crate::plan::aggregate::Clause;
use crate::plan::{Expr, ExprOp, FieldId};
use crate::support::diagnostic::Diagnostic;

#[derive(Clone)]
pub struct Shortcut {
    /// The fields, if the accumulator is a record.
    record: Option<Vec<Field>>,
    parts: Vec<(Builtin, Type)>,
}

impl Shortcut {
    pub fn of(combine: &Clause) -> Option<Shortcut> {
        let (body, sides) = (&combine.body, &combine.variables);
        let (ExprOp::Call(Function::MakeRecord), Type::Record(fields)) = (&body.op, &body.ty) else {
            return Some(Shortcut { record: None, parts: vec![builtin(body, sides, Expr::as_field)?] });
        };
        let part = |(position, item)| {
            let is_own = |it: &Expr| it.op == ExprOp::Call(Function::RecordField(position));
            builtin(item, sides, |operand| operand.args.first().filter(|_| is_own(operand))?.as_field())
        };
        Some(Shortcut {
            record: Some(fields.to_vec()),
            parts: body.args.iter().enumerate().map(part).collect::<Option<_>>()?,
        })
    }

    pub fn start(&self) -> Folding {
        let accumulator = |(builtin, ty): &(Builtin, Type)| builtin.accumulator(std::slice::from_ref(ty));
        Folding {
            record: self.record.clone(),
            accumulators: self.parts.iter().map(accumulator).collect(),
            is_used: false,
        }
    }
}

/// The built-in that does what this does to the two sides. `side_of` says which side an operand reads.
fn builtin(expr: &Expr, sides: &[FieldId], side_of: impl Fn(&Expr) -> Option<FieldId>) -> Option<(Builtin, Type)> {
    let builtin = match (&expr.op, &expr.ty) {
        (ExprOp::Call(Function::Arithmetic(Arithmetic::Add)), ty) if ty.is_number() || *ty == Type::Duration => {
            Builtin::Sum
        }
        (_, Type::List(_) | Type::Record(_) | Type::Null) => return None,
        (ExprOp::Call(Function::Least), _) => Builtin::Min,
        (ExprOp::Call(Function::Greatest), _) => Builtin::Max,
        (ExprOp::And, _) => Builtin::All,
        (ExprOp::Or, _) => Builtin::Any,
        _ => return None,
    };
    let read: Vec<FieldId> = expr.args.iter().map(side_of).collect::<Option<_>>()?;
    let keeps_type = expr.args.iter().all(|operand| operand.ty == expr.ty);
    (keeps_type && read.len() == 2 && sides.iter().all(|side| read.contains(side))).then(|| (builtin, expr.ty.clone()))
}

pub struct Folding {
    record: Option<Vec<Field>>,
    accumulators: Vec<Box<dyn Accumulator>>,
    is_used: bool,
}

impl Folding {
    /// Says whether it has taken the values.
    pub fn add(&mut self, groups: Groups, values: &ArrayRef) -> Result<bool, Diagnostic> {
        let parts = if self.record.is_some() { values.as_struct().columns() } else { std::slice::from_ref(values) };
        if values.is_empty() || parts.iter().chain([values]).any(|array| array.null_count() > 0) {
            return Ok(false);
        }
        self.is_used = true;
        let mut pairs = self.accumulators.iter_mut().zip(parts);
        pairs.try_for_each(|(accumulator, part)| accumulator.update(groups, std::slice::from_ref(part))).map(|()| true)
    }

    /// A value for every group, unless it has taken none. For a group that gave it none, that changes no other value.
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
