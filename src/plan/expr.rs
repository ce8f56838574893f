//! Typed expressions, with every name resolved and every `fn` expanded.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::FieldId;
use crate::compute::functions::{Argument, Function};
use crate::data::{Type, Value};
use crate::support::diagnostic::Span;

/// Two expressions are equal when they compute the same, wherever they were written.
#[derive(Clone, Debug)]
pub struct Expr {
    pub op: ExprOp,
    pub args: Vec<Expr>,
    pub ty: Type,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprOp {
    Literal(Value),
    /// A float literal that remembers its digits, since beside a decimal it becomes one.
    Exact {
        digits: i128,
        scale: u8,
    },
    /// `env(name)`: a constant that is never shown.
    Secret {
        name: Arc<str>,
        value: Value,
    },
    Field(FieldId),
    Context(Context),
    /// Computes all of its arguments.
    Call(Function),
    /// This and those below are guards: an argument that a row does not need cannot fail that row.
    If,
    And,
    Or,
    Coalesce,
    Try,
    /// The list, the element and perhaps a condition. The last two are computed for each value of the variable.
    Comprehension(Variable),
    /// The current element of the list of a comprehension around it.
    Variable(Variable),
}

/// The variable of a list comprehension. No row has a field with its id, so it is not among [`Expr::fields`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub id: FieldId,
    pub name: Arc<str>,
}

impl ExprOp {
    /// Whether computing it for a row costs much more than copying that row would.
    pub fn is_costly(&self) -> bool {
        match self {
            ExprOp::Call(function) => !function.properties().is_cheap,
            ExprOp::Comprehension(_) => true,
            ExprOp::Literal(_)
            | ExprOp::Exact { .. }
            | ExprOp::Secret { .. }
            | ExprOp::Field(_)
            | ExprOp::Variable(_)
            | ExprOp::Context(_) => false,
            ExprOp::If | ExprOp::And | ExprOp::Or | ExprOp::Coalesce | ExprOp::Try => false,
        }
    }
}

/// A value that comes from where the expression runs, and not from the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    Txid,
    Now,
    PartitionIndex,
    PartitionCount,
}

/// Some parts of the context: those that an expression reads, or those that differ on the two sides of an operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContextParts {
    /// `txid()` and `now()`.
    pub batch: bool,
    /// `partition_index()` and `partition_count()`.
    pub placement: bool,
}

impl ContextParts {
    pub fn read_by<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ContextParts {
        let mut all = ContextParts::default();
        for parts in exprs.into_iter().map(Expr::reads_context) {
            all.batch |= parts.batch;
            all.placement |= parts.placement;
        }
        all
    }

    pub fn overlaps(self, other: ContextParts) -> bool {
        (self.batch && other.batch) || (self.placement && other.placement)
    }
}

impl Expr {
    pub fn new(op: ExprOp, args: Vec<Expr>, ty: Type, span: Span) -> Expr {
        Expr { op, args, ty, span }
    }

    pub fn literal(value: Value, ty: Type, span: Span) -> Expr {
        Expr::new(ExprOp::Literal(value), Vec::new(), ty, span)
    }

    pub fn call(function: Function, args: Vec<Expr>, ty: Type, span: Span) -> Expr {
        Expr::new(ExprOp::Call(function), args, ty, span)
    }

    pub fn as_field(&self) -> Option<FieldId> {
        if let ExprOp::Field(id) = self.op { Some(id) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let ExprOp::Literal(value) = &self.op { Some(value) } else { None }
    }

    /// The value of a leaf that is the same for every row.
    pub fn leaf_value(&self) -> Option<Value> {
        match &self.op {
            ExprOp::Literal(value) | ExprOp::Secret { value, .. } => Some(value.clone()),
            // Parsing rounds correctly, which dividing by a power of ten may not.
            ExprOp::Exact { digits, scale } => format!("{digits}e-{scale}").parse().ok().map(Value::Float),
            _ => None,
        }
    }

    /// Calls `visit` on this and on every part, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The fields that it reads, each once, in order of id.
    pub fn fields(&self) -> Vec<FieldId> {
        let mut fields = Vec::new();
        self.walk(&mut |part| fields.extend(part.as_field()));
        fields.sort_unstable();
        fields.dedup();
        fields
    }

    /// The parts of an `and`, however it is bracketed.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        let (mut parts, mut pending) = (Vec::new(), vec![self]);
        while let Some(expr) = pending.pop() {
            if expr.op == ExprOp::And { pending.extend(expr.args.iter().rev()) } else { parts.push(expr) }
        }
        parts
    }

    /// The `and` of some conditions, if there are any.
    pub fn all_of(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
        conditions.into_iter().reduce(|all, next| {
            let span = all.span.to(next.span);
            Expr::new(ExprOp::And, vec![all, next], Type::Bool, span)
        })
    }

    pub fn is_constant(&self) -> bool {
        !self.any(&|part| matches!(part.op, ExprOp::Field(_) | ExprOp::Context(_)))
            && !self.has_free_variable(&mut Vec::new())
    }

    /// Whether it reads a variable that is not among `bound`, and is of no comprehension within it.
    fn has_free_variable(&self, bound: &mut Vec<FieldId>) -> bool {
        match &self.op {
            ExprOp::Variable(variable) => !bound.contains(&variable.id),
            ExprOp::Comprehension(variable) => {
                let is_in_list = self.args[0].has_free_variable(bound);
                bound.push(variable.id);
                let is_in_rest = self.args[1..].iter().any(|arg| arg.has_free_variable(bound));
                bound.pop();
                is_in_list || is_in_rest
            }
            _ => self.args.iter().any(|arg| arg.has_free_variable(bound)),
        }
    }

    pub fn has_secret(&self) -> bool {
        self.any(&|part| matches!(part.op, ExprOp::Secret { .. }))
    }

    /// The parts of its context that its value depends on. A rule that moves it must keep those the same.
    pub fn reads_context(&self) -> ContextParts {
        ContextParts {
            batch: self.any(&|part| matches!(part.op, ExprOp::Context(Context::Txid | Context::Now))),
            placement: self
                .any(&|part| matches!(part.op, ExprOp::Context(Context::PartitionIndex | Context::PartitionCount))),
        }
    }

    /// Whether computing it could stop the run, for any row.
    pub fn can_fail(&self) -> bool {
        match &self.op {
            // `try` does not forgive a defect in foreign code.
            ExprOp::Try => self.any(&|part| matches!(part.op, ExprOp::Call(Function::Foreign(_)))),
            ExprOp::Call(function) if self.with_arguments(|args| function.can_fail(args, &self.ty)) => true,
            _ => self.args.iter().any(Expr::can_fail),
        }
    }

    /// Calls `inspect` with what is known of the arguments before any row is read.
    pub fn with_arguments<T>(&self, inspect: impl FnOnce(&[Argument]) -> T) -> T {
        let values: Vec<Option<Value>> = self.args.iter().map(Expr::leaf_value).collect();
        let arguments =
            self.args.iter().zip(&values).map(|(arg, value)| Argument { ty: &arg.ty, constant: value.as_ref() });
        inspect(&arguments.collect::<Vec<_>>())
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        self.op == other.op && self.ty == other.ty && self.args == other.args
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.op.hash(state);
        self.args.hash(state);
    }
}
