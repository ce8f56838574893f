//! Computes an expression for one row. The commonest operations are done here; every other, and every one that fails,
//! goes to its kernel as an array of one row.

use std::cmp::Ordering;

use super::Place;
use super::term::{Evaluator, Kind, Term};
use super::vector::call_on_values;
use crate::compute::functions::{Arithmetic, Comparison, Function};
use crate::compute::order::compare_values;
use crate::data::{Type, Value};
use crate::support::diagnostic::Diagnostic;

impl Evaluator {
    pub fn value(&self, inputs: &[Value], place: Place) -> Result<Value, Diagnostic> {
        Row { inputs, place }.eval(&self.root)
    }
}

struct Row<'a> {
    inputs: &'a [Value],
    place: Place,
}

impl Row<'_> {
    fn eval(&self, term: &Term) -> Result<Value, Diagnostic> {
        let args = &term.args;
        match &term.kind {
            Kind::Constant(value, _) => Ok(value.clone()),
            Kind::Input(position) => Ok(self.inputs[*position].clone()),
            Kind::Context(context) => Ok(self.place.value(*context)),
            Kind::If => self.eval(if matches!(self.eval(&args[0])?, Value::Bool(true)) { &args[1] } else { &args[2] }),
            Kind::Coalesce => match self.eval(&args[0])? {
                Value::Null => self.eval(&args[1]),
                value => Ok(value),
            },
            Kind::And => self.connect(args, false),
            Kind::Or => self.connect(args, true),
            Kind::Try => self
                .eval(&args[0])
                .or_else(|error| if error.details().is_defect { Err(error) } else { Ok(Value::Null) }),
            Kind::Call(Function::MakeList, _) => Ok(Value::List(self.eval_all(args)?.into())),
            Kind::Call(Function::MakeRecord, _) => Ok(Value::Record(self.eval_all(args)?.into())),
            Kind::Call(function, _) => match &args[..] {
                [only] => {
                    let value = self.eval(only)?;
                    unary(function, &value, &term.ty).map_or_else(|| call_on_values(term, vec![value]), Ok)
                }
                [left, right] => {
                    let (a, b) = (self.eval(left)?, self.eval(right)?);
                    let quick = if left.ty == right.ty { binary(function, &a, &b) } else { None };
                    quick.map_or_else(|| call_on_values(term, vec![a, b]), Ok)
                }
                _ => call_on_values(term, self.eval_all(args)?),
            },
        }
    }

    fn eval_all(&self, terms: &[Term]) -> Result<Vec<Value>, Diagnostic> {
        terms.iter().map(|term| self.eval(term)).collect()
    }

    /// `and` or `or`. When either side is `decisive`, the other may fail.
    fn connect(&self, args: &[Term], decisive: bool) -> Result<Value, Diagnostic> {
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

fn unary(function: &Function, value: &Value, result: &Type) -> Option<Value> {
    Some(match (function, value) {
        (Function::IsNull, _) => Value::Bool(value.is_null()),
        (Function::Not, Value::Bool(value)) => Value::Bool(!value),
        (Function::Negate, Value::Int(value)) => Value::Int(value.checked_neg()?),
        (Function::Negate, Value::Float(value)) => Value::Float(-value),
        (Function::Abs, Value::Int(value)) => Value::Int(value.checked_abs()?),
        (Function::Abs, Value::Float(value)) => Value::Float(value.abs()),
        (Function::RecordField(position), Value::Record(parts)) => parts[*position].clone(),
        (Function::Length, Value::List(elements)) => Value::Int(elements.len() as i64),
        (Function::Widen, Value::Null) => Value::Null,
        (Function::Widen | Function::Convert, Value::Int(value)) if *result == Type::Float => {
            Value::Float(*value as f64)
        }
        _ => return None,
    })
}

/// For two values of one type.
fn binary(function: &Function, a: &Value, b: &Value) -> Option<Value> {
    Some(match (function, a, b) {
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
            result.is_finite().then_some(Value::Float(result))?
        }
        (Function::Compare(comparison), ..) => Value::Bool(holds(*comparison, compare_values(a, b))),
        (Function::Least | Function::Greatest, ..) => match (compare_values(a, b), function) {
            (Ordering::Equal, _) if a != b => return None,
            (Ordering::Less, Function::Least) | (Ordering::Greater, Function::Greatest) => a.clone(),
            _ => b.clone(),
        },
        (Function::Concat, Value::String(a), Value::String(b)) if a.len() + b.len() < SHORT => {
            Value::String([&a[..], &b[..]].concat().into())
        }
        (Function::Concat, Value::List(a), Value::List(b)) if a.len() + b.len() < SHORT => {
            Value::List(a.iter().chain(b.iter()).cloned().collect())
        }
        _ => return None,
    })
}

/// Longer strings and lists are left to the kernels, which know the limits.
const SHORT: usize = 1 << 20;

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
