//! An expression made ready to run: its fields turned into positions, and its kernels chosen.

use std::sync::OnceLock;

use arrow::array::ArrayRef;
use foldhash::HashMap;

use crate::compute::functions::{Function, Kernel, Reason, Role};
use crate::data::{Type, Value};
use crate::plan::aggregate::Clause;
use crate::plan::{Context, Expr, ExprOp, FieldId, Fields, describe};
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Evaluator {
    pub(super) root: Term,
    inputs: Vec<FieldId>,
}

impl Evaluator {
    /// Takes as its inputs just the fields that the expression reads.
    pub fn new(expr: &Expr) -> Evaluator {
        Evaluator::over(expr.fields(), expr)
    }

    /// Takes the clause's variables as its inputs.
    pub fn of_clause(clause: &Clause) -> Evaluator {
        Evaluator::over(clause.variables.clone(), &clause.body)
    }

    /// Takes a column for each field of the layout.
    pub fn over(inputs: Vec<FieldId>, expr: &Expr) -> Evaluator {
        let positions = inputs.iter().enumerate().map(|(position, &field)| (field, position)).collect();
        Evaluator { root: Term::new(expr, &positions), inputs }
    }

    pub fn inputs(&self) -> &[FieldId] {
        &self.inputs
    }

    pub fn ty(&self) -> &Type {
        &self.root.ty
    }
}

pub struct Term {
    pub kind: Kind,
    pub args: Vec<Term>,
    pub ty: Type,
    /// Whether it is worth setting aside the rows that do not need it.
    pub is_costly: bool,
    /// Whether it calls registered code, in which a row that fails costs very much.
    pub is_foreign: bool,
    /// Whether its value may give away a secret.
    is_secret: bool,
    span: Span,
}

pub enum Kind {
    Constant(Value, OnceLock<ArrayRef>),
    Input(usize),
    Context(Context),
    Call(Function, OnceLock<Kernel>),
    If,
    And,
    Or,
    Coalesce,
    Try,
}

impl Term {
    fn new(expr: &Expr, positions: &HashMap<FieldId, usize>) -> Term {
        let args: Vec<Term> = expr.args.iter().map(|arg| Term::new(arg, positions)).collect();
        let kind = match &expr.op {
            ExprOp::Field(field) => Kind::Input(positions[field]),
            ExprOp::Context(context) => Kind::Context(*context),
            ExprOp::Call(function) => Kind::Call(function.clone(), OnceLock::new()),
            ExprOp::If => Kind::If,
            ExprOp::And => Kind::And,
            ExprOp::Or => Kind::Or,
            ExprOp::Coalesce => Kind::Coalesce,
            ExprOp::Try => Kind::Try,
            ExprOp::Literal(_) | ExprOp::Exact { .. } | ExprOp::Secret { .. } => {
                Kind::Constant(expr.leaf_value().unwrap_or(Value::Null), OnceLock::new())
            }
        };
        Term {
            kind,
            is_costly: expr.op.is_costly() || args.iter().any(|arg| arg.is_costly),
            is_foreign: matches!(expr.op, ExprOp::Call(Function::Foreign(_))) || args.iter().any(|arg| arg.is_foreign),
            is_secret: matches!(expr.op, ExprOp::Secret { .. }) || args.iter().any(|arg| arg.is_secret),
            args,
            ty: expr.ty.clone(),
            span: expr.span,
        }
    }

    /// The kernel of a call. It is made when first needed, since the constants of a large `rows([…])` never need one.
    pub fn kernel<'a>(&self, function: &Function, kernel: &'a OnceLock<Kernel>) -> &'a Kernel {
        kernel.get_or_init(|| {
            let arguments = self.args.iter().map(|arg| crate::compute::functions::Argument {
                ty: &arg.ty,
                constant: if let Kind::Constant(value, _) = &arg.kind { Some(value) } else { None },
            });
            Kernel::new(function, &arguments.collect::<Vec<_>>(), &self.ty)
        })
    }

    pub fn inputs(&self, visit: &mut impl FnMut(usize)) {
        if let Kind::Input(position) = self.kind {
            visit(position);
        }
        self.args.iter().for_each(|arg| arg.inputs(visit));
    }

    /// The message for a call that failed on these values.
    pub fn failure(&self, reason: &Reason, values: Vec<Value>) -> Diagnostic {
        let Kind::Call(function, _) = &self.kind else { return Diagnostic::at(self.span, reason.text()) };
        let shown = |(arg, value): (&Term, Value)| match arg.is_secret {
            true => Expr::literal(Value::String("(secret)".into()), Type::String, arg.span),
            false => Expr::literal(value, arg.ty.clone(), arg.span),
        };
        let call =
            Expr::call(function.clone(), self.args.iter().zip(values).map(shown).collect(), self.ty.clone(), self.span);
        let call = describe::expression(&call, &Fields::default());
        if reason.is_defect() {
            return Diagnostic::at(self.span, reason.text()).label(format!("in {call}")).of_defect();
        }
        let can_be_tried = !matches!(function, Function::Foreign(it) if it.0.role != Role::Function);
        Diagnostic::at(self.span, format!("{}: {call}", reason.text()))
            .maybe_help(can_be_tried.then_some("`try(…)` gives null for the rows where this fails"))
    }
}
