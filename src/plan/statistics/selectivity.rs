//! Selectivity: the share of the rows that pass a condition.

use super::{FieldStatistics, Statistics, number_of, spacing_of};
use crate::compute::functions::{Comparison, Function};
use crate::data::Value;
use crate::plan::{Expr, ExprOp, FieldId};

/// The guesses for `==`, for `<` and the like, and for any other test, where the statistics do not tell.
const EQUAL: f64 = 0.1;
pub(super) const INEQUALITY: f64 = 0.3;
const OTHER_TEST: f64 = 0.2;

/// A sample may have missed values, so no condition is taken to drop every row.
const LEAST: f64 = 1e-9;
const LEAST_OF_RANGE: f64 = 1e-4;

impl Statistics {
    pub fn selectivity(&self, condition: &Expr) -> f64 {
        let fields = condition.fields().into_iter().map(|id| (id, self.field(id))).collect();
        Statistics { fields, ..*self }.narrow(condition)
    }

    /// Gives the condition's selectivity, and leaves the fields as they are in the rows that pass it. So the second part of
    /// `x > 3 and x < 5` is judged by what the first has left.
    pub fn narrow(&mut self, condition: &Expr) -> f64 {
        let args = &condition.args;
        let share = match &condition.op {
            ExprOp::And => args.iter().map(|part| self.narrow(part)).product(),
            ExprOp::Or => 1.0 - args.iter().map(|branch| 1.0 - self.selectivity(branch)).product::<f64>(),
            ExprOp::Call(Function::Not) => 1.0 - self.selectivity(&args[0]),
            ExprOp::Call(Function::IsNull) => match field_of(&args[0]).map(|id| self.field(id)) {
                Some(field) if field.is_counted || field.null_share > 0.0 => field.null_share,
                _ => EQUAL,
            },
            ExprOp::Call(Function::In) => match (field_of(&args[0]), args[1].as_literal()) {
                (Some(id), Some(list)) => self.keep_values(id, list.parts().len()),
                _ => OTHER_TEST,
            },
            ExprOp::Call(Function::Compare(comparison)) => self.compare(&args[0], *comparison, &args[1]),
            ExprOp::Literal(value) => f64::from(*value == Value::Bool(true)),
            ExprOp::Field(_) => 0.5,
            _ => OTHER_TEST,
        };
        share.clamp(LEAST, 1.0)
    }

    fn compare(&mut self, left: &Expr, comparison: Comparison, right: &Expr) -> f64 {
        if left.is_constant() && !right.is_constant() {
            return self.compare(right, comparison.flipped(), left);
        }
        match (comparison, field_of(left), field_of(right)) {
            (Comparison::Equal, Some(id), _) if right.is_constant() => self.keep_values(id, 1),
            (Comparison::NotEqual, Some(id), _) if right.is_constant() => {
                let field = self.field(id);
                (1.0 - field.null_share) * (1.0 - share_of_one_value(&field)).max(EQUAL)
            }
            (Comparison::Equal, Some(a), Some(b)) => 1.0 / self.field(a).common_domain(&self.field(b)),
            (Comparison::Equal, ..) => EQUAL,
            (Comparison::NotEqual, ..) => 1.0 - EQUAL,
            (_, Some(id), None) => self.keep_range(id, left, comparison, right).unwrap_or(INEQUALITY),
            (_, Some(_), Some(_)) => 0.5,
            (_, None, _) => INEQUALITY,
        }
    }

    /// For a test that the field is one of `count` constants.
    fn keep_values(&mut self, id: FieldId, count: usize) -> f64 {
        let field = self.field(id);
        let share = (count as f64 * share_of_one_value(&field)).min(1.0);
        let distinct = if field.is_counted { field.distinct.min(count as f64) } else { count as f64 };
        let source_rows = (field.source_rows * share).max(1.0);
        self.fields.insert(id, FieldStatistics { null_share: 0.0, source_rows, ..field.with_distinct(distinct) });
        share * (1.0 - field.null_share)
    }

    /// For an inequality between `operand`, which reads the field, and a constant.
    fn keep_range(&mut self, id: FieldId, operand: &Expr, comparison: Comparison, constant: &Expr) -> Option<f64> {
        // A value from `env` may differ between processes, and an estimate that is shown would tell of it.
        if constant.has_secret() {
            return None;
        }
        let field = self.field(id);
        let ([least, greatest], bound) = (field.range?, number_of(&constant.leaf_value()?, &constant.ty)?);
        let spacing = spacing_of(&operand.ty).unwrap_or(0.0);
        let [from, to] = match comparison {
            Comparison::Less => [least, greatest.min(bound - spacing)],
            Comparison::LessOrEqual => [least, greatest.min(bound)],
            Comparison::Greater => [least.max(bound + spacing), greatest],
            Comparison::GreaterOrEqual => [least.max(bound), greatest],
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        if from > to {
            return Some(LEAST_OF_RANGE);
        }
        let share = (to - from + spacing) / (greatest - least + spacing);
        // The range is one float, or too wide for a float.
        if share.is_nan() {
            return None;
        }
        let share = share.max(LEAST);
        let [distinct, source_rows] = [field.distinct, field.source_rows].map(|count| (count * share).max(1.0));
        self.fields
            .insert(id, FieldStatistics { range: Some([from, to]), distinct, source_rows, null_share: 0.0, ..field });
        Some(share * (1.0 - field.null_share))
    }
}

fn share_of_one_value(field: &FieldStatistics) -> f64 {
    if field.is_counted { 1.0 / field.distinct } else { EQUAL.min(1.0 / field.distinct) }
}

/// The field that an expression reads, as it is or widened.
pub(super) fn field_of(expr: &Expr) -> Option<FieldId> {
    if expr.op == ExprOp::Call(Function::Widen) { expr.args[0].as_field() } else { expr.as_field() }
}
