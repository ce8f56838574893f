//! Computes an expression for one row. The commonest operations are done here; every other, and every one that fails,
//! goes to its kernel as an array of one row.

use std::cmp::Ordering;

use super::EvalContext;
use super::comprehension::TOO_LARGE;
use super::term::{Evaluator, PreparedCall, Term, TermKind};
use crate::compute::functions::{Arithmetic, Comparison, Failures, Function, Intrinsic, MAX_RESULT_BYTES};
use crate::compute::order::compare_values;
use crate::data::{Column, Type, Value};
use crate::support::diagnostic::Diagnostic;

impl Evaluator {
    pub fn value(&self, inputs: &[Value], context: EvalContext) -> Result<Value, Diagnostic> {
        ScalarEval { inputs, context }.eval(&self.root)
    }
}

struct ScalarEval<'a> {
    inputs: &'a [Value],
    context: EvalContext,
}

impl ScalarEval<'_> {
    fn eval(&self, term: &Term) -> Result<Value, Diagnostic> {
        let args = &term.args;
        match &term.kind {
            TermKind::Constant(value, _) => Ok(value.clone()),
            TermKind::Input(position) => Ok(self.inputs[*position].clone()),
            TermKind::Context(wanted) => Ok(self.context.value(*wanted)),
            TermKind::If => {
                self.eval(if matches!(self.eval(&args[0])?, Value::Bool(true)) { &args[1] } else { &args[2] })
            }
            TermKind::Coalesce => match self.eval(&args[0])? {
                Value::Null => self.eval(&args[1]),
                value => Ok(value),
            },
            TermKind::And => self.and_or(args, false),
            TermKind::Or => self.and_or(args, true),
            TermKind::Try => match self.eval(&args[0]) {
                Err(error) if !error.details().is_defect => Ok(Value::Null),
                outcome => outcome,
            },
            TermKind::Call(call) => self.call(term, call),
            TermKind::Comprehension(inputs) => self.comprehension(term, inputs.variable),
        }
    }

    /// `variable` is the position of the variable among the inputs.
    fn comprehension(&self, term: &Term, variable: usize) -> Result<Value, Diagnostic> {
        let Value::List(elements) = self.eval(&term.args[0])? else { return Ok(Value::Null) };
        let mut inputs = self.inputs.to_vec();
        inputs.resize(variable + 1, Value::Null);
        let (mut results, mut bytes) = (Vec::new(), 0);
        for element in elements.iter() {
            inputs[variable] = element.clone();
            let inner = ScalarEval { inputs: &inputs, context: self.context };
            if let Some(condition) = term.args.get(2)
                && inner.eval(condition)? != Value::Bool(true)
            {
                continue;
            }
            let result = inner.eval(&term.args[1])?;
            bytes += result.bytes();
            if bytes > MAX_RESULT_BYTES {
                return Err(term.failure(&TOO_LARGE, Vec::new()));
            }
            results.push(result);
        }
        Ok(Value::List(results.into()))
    }

    #[inline]
    fn call(&self, term: &Term, call: &PreparedCall) -> Result<Value, Diagnostic> {
        match (&call.function, &term.args[..]) {
            (Function::MakeList, args) => Ok(Value::List(self.eval_all(args)?.into())),
            (Function::MakeRecord, args) => Ok(Value::Record(self.eval_all(args)?.into())),
            (_, [only]) => {
                let value = self.eval(only)?;
                match unary(call, &value, &term.ty) {
                    Some(result) => Ok(result),
                    None => call_kernel(term, call, vec![value]),
                }
            }
            (_, [left, right]) => {
                let (a, b) = (self.eval(left)?, self.eval(right)?);
                if left.ty == right.ty
                    && let Some(result) = binary(call, &a, &b)
                {
                    return Ok(result);
                }
                call_kernel(term, call, vec![a, b])
            }
            (_, args) => call_kernel(term, call, self.eval_all(args)?),
        }
    }

    fn eval_all(&self, terms: &[Term]) -> Result<Vec<Value>, Diagnostic> {
        terms.iter().map(|term| self.eval(term)).collect()
    }

    /// `or` if `decisive` is true, and `and` if it is false. When either side has that value, the other may fail.
    fn and_or(&self, args: &[Term], decisive: bool) -> Result<Value, Diagnostic> {
        let decides = |side: &Result<Value, Diagnostic>| matches!(side, Ok(Value::Bool(value)) if *value == decisive);
        let left = self.eval(&args[0]);
        if decides(&left) {
            return left;
        }
        let right = self.eval(&args[1]);
        if decides(&right) {
            return right;
        }
        let (left, right) = (left?, right?);
        Ok(if left.is_null() { left } else { right })
    }
}

/// Runs a call's kernel on one row of values.
fn call_kernel(term: &Term, call: &PreparedCall, values: Vec<Value>) -> Result<Value, Diagnostic> {
    if call.is_strict && values.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let arguments: Vec<Column> = term.args.iter().zip(&values).map(|(arg, value)| arg.column_of(value)).collect();
    let mut failures = Failures::default();
    let array = term.kernel(call).call(&arguments, 1, &mut failures);
    match failures.0.first() {
        Some((_, reason)) => Err(term.failure(reason, values)),
        None => Ok(Value::at(&array, 0)),
    }
}

/// `None` leaves the call to its kernel.
fn unary(call: &PreparedCall, value: &Value, result: &Type) -> Option<Value> {
    Some(match (&call.function, call.intrinsic, value) {
        (Function::IsNull, ..) => Value::Bool(value.is_null()),
        (Function::Not, _, Value::Bool(value)) => Value::Bool(!value),
        (Function::Negate, _, Value::Int(value)) => Value::Int(value.checked_neg()?),
        (Function::Negate, _, Value::Float(value)) => Value::Float(-value),
        (Function::RecordField(position), _, Value::Record(parts)) => parts[*position].clone(),
        (Function::Widen, _, Value::Null) => Value::Null,
        (Function::Widen, _, Value::Int(value)) if *result == Type::Float => Value::Float(*value as f64),
        (_, Some(Intrinsic::ToFloat), Value::Int(value)) => Value::Float(*value as f64),
        (_, Some(Intrinsic::Abs), Value::Int(value)) => Value::Int(value.checked_abs()?),
        (_, Some(Intrinsic::Abs), Value::Float(value)) => Value::Float(value.abs()),
        (_, Some(Intrinsic::Length), Value::List(elements)) => Value::Int(elements.len() as i64),
        _ => return None,
    })
}

/// For two values of one type. `None` leaves the call to its kernel.
fn binary(call: &PreparedCall, a: &Value, b: &Value) -> Option<Value> {
    Some(match (&call.function, a, b) {
        (_, Value::Null, _) | (_, _, Value::Null) => return None,
        (Function::Arithmetic(op), Value::Int(a), Value::Int(b)) => Value::Int(match op {
            Arithmetic::Add => a.checked_add(*b)?,
            Arithmetic::Subtract => a.checked_sub(*b)?,
            Arithmetic::Multiply => a.checked_mul(*b)?,
            Arithmetic::FloorDivide if *b > 0 => a.div_euclid(*b),
            Arithmetic::Modulo if *b > 0 => a.rem_euclid(*b),
            _ => return None,
        }),
        (Function::Arithmetic(op), Value::Float(a), Value::Float(b)) => {
            let result = match op {
                Arithmetic::Add => a + b,
                Arithmetic::Subtract => a - b,
                Arithmetic::Multiply => a * b,
                Arithmetic::Divide => a / b,
                _ => return None,
            };
            // It may be a division by zero.
            if !result.is_finite() {
                return None;
            }
            Value::Float(result)
        }
        (Function::Compare(comparison), ..) => Value::Bool(holds(*comparison, compare_values(a, b))),
        _ if call.intrinsic == Some(Intrinsic::Least) => extreme(a, b, Ordering::Less),
        _ if call.intrinsic == Some(Intrinsic::Greatest) => extreme(a, b, Ordering::Greater),
        (Function::Concat, Value::String(a), Value::String(b)) if a.len() + b.len() < MAX_QUICK_CONCAT => {
            Value::String([&a[..], &b[..]].concat().into())
        }
        (Function::Concat, Value::List(a), Value::List(b)) if a.len() + b.len() < MAX_QUICK_CONCAT => {
            Value::List(a.iter().chain(b.iter()).cloned().collect())
        }
        _ => return None,
    })
}

/// Of equal values, such as `0.0` and `-0.0`, the first wins.
fn extreme(first: &Value, second: &Value, wanted: Ordering) -> Value {
    if compare_values(second, first) == wanted { second.clone() } else { first.clone() }
}

/// Longer strings and lists are left to the kernels, which know the limits.
const MAX_QUICK_CONCAT: usize = 1 << 20;

fn holds(comparison: Comparison, ordering: Ordering) -> bool {
    match comparison {
        Comparison::Equal => ordering.is_eq(),
        Comparison::NotEqual => ordering.is_ne(),
        Comparison::Less => ordering.is_lt(),
        Comparison::LessOrEqual => ordering.is_le(),
        Comparison::Greater => ordering.is_gt(),
        Comparison::GreaterOrEqual => ordering.is_ge(),
    }
}
