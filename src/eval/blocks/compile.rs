//! Turns expressions into instructions. Each method gives `None` for what only the evaluator can compute.

use foldhash::HashMap;

use super::{BlockProgram, FloatOperator, Instruction, IntOperator, Register, Relation};
use crate::compute::functions::{Arithmetic, Comparison, Divisor, Function, Intrinsic};
use crate::data::{Type, Value};
use crate::plan::{Expr, ExprOp, FieldId};

/// More registers than this would not fit the first cache.
const MAX_INSTRUCTIONS: usize = 48;
/// A decimal of this many digits holds any 64 bits.
const DIGITS_OF_64_BITS: u8 = 19;

#[derive(Clone, Default)]
pub struct BlockCompiler {
    inputs: Vec<FieldId>,
    assigned: Vec<(FieldId, Type)>,
    registers: HashMap<FieldId, Register>,
    instructions: Vec<Instruction>,
}

fn is_number(ty: &Type) -> bool {
    matches!(ty, Type::Int | Type::Float | Type::Decimal { .. } | Type::Date | Type::Timestamp | Type::Duration)
}

fn scale_of(ty: &Type) -> u8 {
    if let Type::Decimal { scale, .. } = ty { *scale } else { 0 }
}

/// Whether every value of a register is one of this type, so that a result needs no check of its range.
fn holds_any_int(ty: &Type) -> bool {
    match ty {
        Type::Decimal { precision, .. } => *precision >= DIGITS_OF_64_BITS,
        _ => matches!(ty, Type::Int | Type::Duration),
    }
}

impl BlockCompiler {
    pub fn filter(&mut self, condition: &Expr) -> Option<()> {
        let passes = self.expression(condition)?;
        self.push(Instruction::Keep(passes)).map(drop)
    }

    pub fn assign(&mut self, field: FieldId, value: &Expr) -> Option<()> {
        if !is_number(&value.ty) {
            return None;
        }
        let register = self.expression(value)?;
        self.registers.insert(field, register);
        self.assigned.push((field, value.ty.clone()));
        if self.assigned.len() <= MAX_INSTRUCTIONS { Some(()) } else { None }
    }

    /// The program that gives the assigned fields among `live`. `None` if there is no value in between to save.
    pub fn finish(mut self, live: &[FieldId]) -> Option<BlockProgram> {
        let computes = |instruction: &&Instruction| {
            !matches!(
                instruction,
                Instruction::Input(_) | Instruction::Constant(_) | Instruction::Not(_) | Instruction::Keep(_)
            )
        };
        if self.instructions.iter().filter(computes).count() < 2 {
            return None;
        }
        self.assigned.retain(|(field, _)| live.contains(field));
        Some(BlockProgram {
            inputs: self.inputs,
            outputs: self.assigned.iter().map(|(field, _)| *field).collect(),
            results: self.assigned.into_iter().map(|(field, ty)| (self.registers[&field], ty)).collect(),
            instructions: self.instructions,
        })
    }

    fn push(&mut self, instruction: Instruction) -> Option<Register> {
        if self.instructions.len() == MAX_INSTRUCTIONS {
            return None;
        }
        self.instructions.push(instruction);
        Some(self.instructions.len() - 1)
    }

    fn expression(&mut self, expr: &Expr) -> Option<Register> {
        let instruction = match (&expr.op, &expr.args[..]) {
            (&ExprOp::Field(field), _) if is_number(&expr.ty) => return self.field(field),
            (ExprOp::Call(function), _) => return self.call(function, &expr.args, &expr.ty),
            (ExprOp::And, [left, right]) => Instruction::And(self.expression(left)?, self.expression(right)?),
            (ExprOp::Or, [left, right]) => Instruction::Or(self.expression(left)?, self.expression(right)?),
            (ExprOp::If, [condition, then, otherwise]) if is_number(&expr.ty) => {
                Instruction::If(self.expression(condition)?, self.expression(then)?, self.expression(otherwise)?)
            }
            _ => Instruction::Constant(match expr.leaf_value()? {
                Value::Int(value) | Value::Timestamp(value) | Value::Duration(value) => value,
                Value::Float(value) => value.to_bits() as i64,
                Value::Decimal(digits) => digits.try_into().ok()?,
                Value::Date(days) => days.into(),
                Value::Null | Value::Bool(_) | Value::String(_) | Value::List(_) | Value::Record(_) => return None,
            }),
        };
        self.push(instruction)
    }

    fn field(&mut self, field: FieldId) -> Option<Register> {
        if let Some(&register) = self.registers.get(&field) {
            return Some(register);
        }
        let register = self.push(Instruction::Input(self.inputs.len()))?;
        self.inputs.push(field);
        self.registers.insert(field, register);
        Some(register)
    }

    fn call(&mut self, function: &Function, args: &[Expr], ty: &Type) -> Option<Register> {
        let converts = *function == Function::Widen || function.properties().intrinsic == Some(Intrinsic::ToFloat);
        match (function, args) {
            (&Function::Arithmetic(operator), [left, right]) if left.ty == Type::Float => {
                self.float_arithmetic(operator, left, right)
            }
            (&Function::Arithmetic(operator), [left, right]) if holds_any_int(ty) => {
                self.int_arithmetic(operator, left, right, scale_of(ty))
            }
            (&Function::Compare(comparison), [left, right]) if is_number(&left.ty) => {
                self.compare(comparison, left, right)
            }
            (Function::Not, [condition]) => {
                let holds = self.expression(condition)?;
                self.push(Instruction::Not(holds))
            }
            (Function::Negate, [value]) if *ty == Type::Float => {
                let value = self.expression(value)?;
                self.push(Instruction::FloatNegate(value))
            }
            (Function::Negate, [value]) => {
                let (zero, value) = (self.push(Instruction::Constant(0))?, self.expression(value)?);
                self.push(Instruction::Int(IntOperator::Subtract, zero, value))
            }
            (_, [value]) if converts && matches!(value.ty, Type::Int | Type::Decimal { .. }) => match ty {
                Type::Float => self.float_of(value),
                Type::Decimal { scale, .. } if holds_any_int(ty) => self.at_scale(value, *scale),
                _ => None,
            },
            _ => None,
        }
    }

    fn float_arithmetic(&mut self, operator: Arithmetic, left: &Expr, right: &Expr) -> Option<Register> {
        let operator = match operator {
            Arithmetic::Add => FloatOperator::Add,
            Arithmetic::Subtract => FloatOperator::Subtract,
            Arithmetic::Multiply => FloatOperator::Multiply,
            Arithmetic::Divide => FloatOperator::Divide,
            Arithmetic::FloorDivide | Arithmetic::Modulo => return None,
        };
        let (left, right) = (self.expression(left)?, self.expression(right)?);
        self.push(Instruction::Float(operator, left, right))
    }

    /// `scale` is the result's.
    fn int_arithmetic(&mut self, operator: Arithmetic, left: &Expr, right: &Expr, scale: u8) -> Option<Register> {
        let divisor = || Divisor::new(right.leaf_value()?.as_int()?);
        let instruction = match operator {
            Arithmetic::Add => {
                Instruction::Int(IntOperator::Add, self.at_scale(left, scale)?, self.at_scale(right, scale)?)
            }
            Arithmetic::Subtract => {
                Instruction::Int(IntOperator::Subtract, self.at_scale(left, scale)?, self.at_scale(right, scale)?)
            }
            Arithmetic::Multiply if scale == scale_of(&left.ty) + scale_of(&right.ty) => {
                Instruction::Int(IntOperator::Multiply, self.expression(left)?, self.expression(right)?)
            }
            Arithmetic::FloorDivide => Instruction::FloorDivide(self.expression(left)?, divisor()?),
            Arithmetic::Modulo => Instruction::Modulo(self.expression(left)?, divisor()?),
            Arithmetic::Multiply | Arithmetic::Divide => return None,
        };
        self.push(instruction)
    }

    fn compare(&mut self, comparison: Comparison, left: &Expr, right: &Expr) -> Option<Register> {
        use Comparison::*;
        let (equal, less) = match left.ty {
            Type::Float => (Relation::FloatEqual, Relation::FloatLess),
            _ => (Relation::IntEqual, Relation::IntLess),
        };
        let scale = scale_of(&left.ty).max(scale_of(&right.ty));
        let (left, right) = (self.at_scale(left, scale)?, self.at_scale(right, scale)?);
        let holds = self.push(match comparison {
            Equal | NotEqual => Instruction::Compare(equal, left, right),
            Less | GreaterOrEqual => Instruction::Compare(less, left, right),
            Greater | LessOrEqual => Instruction::Compare(less, right, left),
        })?;
        if matches!(comparison, Equal | Less | Greater) { Some(holds) } else { self.push(Instruction::Not(holds)) }
    }

    /// The digits of a number, with zeros appended up to this scale.
    fn at_scale(&mut self, value: &Expr, scale: u8) -> Option<Register> {
        let factor = 10i64.checked_pow(scale.checked_sub(scale_of(&value.ty))?.into())?;
        let digits = self.expression(value)?;
        if factor == 1 {
            return Some(digits);
        }
        // A literal's register is its own, where that of a field which is a constant may have other readers.
        if let Instruction::Constant(constant) = self.instructions[digits]
            && value.leaf_value().is_some()
        {
            self.instructions[digits] = Instruction::Constant(constant.checked_mul(factor)?);
            return Some(digits);
        }
        let factor = self.push(Instruction::Constant(factor))?;
        self.push(Instruction::Int(IntOperator::Multiply, digits, factor))
    }

    /// Of an int or a decimal. A division of two exact floats is correctly rounded.
    fn float_of(&mut self, value: &Expr) -> Option<Register> {
        let unit = 10i64.checked_pow(scale_of(&value.ty).into())?;
        let digits = self.expression(value)?;
        let float = self.push(Instruction::ToFloat(digits))?;
        if unit == 1 {
            return Some(float);
        }
        let unit = self.push(Instruction::Constant((unit as f64).to_bits() as i64))?;
        self.push(Instruction::Float(FloatOperator::Divide, float, unit))
    }
}
