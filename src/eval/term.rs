//! An expression made ready to run: its fields turned into positions, and its kernels chosen.

use std::sync::OnceLock;

use arrow::array::ArrayRef;
use foldhash::HashMap;

use crate::compute::functions::{Argument, FailureReason, ForeignRole, Function, Intrinsic, Kernel};
use crate::data::{Column, Type, Value};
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

    /// Takes these fields as its inputs, in this order.
    pub fn over(inputs: Vec<FieldId>, expr: &Expr) -> Evaluator {
        let fields = inputs.iter().enumerate().map(|(position, &field)| (field, position)).collect();
        let mut positions = InputPositions { fields, field_count: inputs.len(), variables: Vec::new() };
        Evaluator { root: Term::new(expr, &mut positions), inputs }
    }

    pub fn inputs(&self) -> &[FieldId] {
        &self.inputs
    }

    pub fn ty(&self) -> &Type {
        &self.root.ty
    }
}

/// Where each name's value is among the inputs. The variables of comprehensions come after the fields.
struct InputPositions {
    fields: HashMap<FieldId, usize>,
    field_count: usize,
    /// Those that are in scope, outermost first.
    variables: Vec<ScopedVariable>,
}

struct ScopedVariable {
    id: FieldId,
    /// Whether its list may give away a secret.
    is_secret: bool,
}

/// One node of an evaluator's expression.
pub struct Term {
    pub kind: TermKind,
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

pub enum TermKind {
    /// With the value as an array of one row, which is made when first needed.
    Constant(Value, OnceLock<ArrayRef>),
    Input(usize),
    Context(Context),
    Call(PreparedCall),
    If,
    And,
    Or,
    Coalesce,
    Try,
    Comprehension(ElementInputs),
}

/// The inputs of a comprehension's element and condition.
pub struct ElementInputs {
    /// The position of its variable, which is after every input of the comprehension itself.
    pub variable: usize,
    /// The positions of the other inputs that they read, each once.
    pub captured: Vec<usize>,
}

impl ElementInputs {
    fn new(variable: usize, readers: &[Term]) -> ElementInputs {
        let mut captured = Vec::new();
        readers.iter().for_each(|term| term.visit_inputs(&mut |position| captured.push(position)));
        captured.retain(|&position| position != variable);
        captured.sort_unstable();
        captured.dedup();
        ElementInputs { variable, captured }
    }
}

/// A function, with those of its properties that are asked for every row.
pub struct PreparedCall {
    pub function: Function,
    pub is_strict: bool,
    pub intrinsic: Option<Intrinsic>,
    kernel: OnceLock<Kernel>,
}

impl PreparedCall {
    fn new(function: &Function) -> PreparedCall {
        let properties = function.properties();
        PreparedCall {
            function: function.clone(),
            is_strict: properties.is_strict,
            intrinsic: properties.intrinsic,
            kernel: OnceLock::new(),
        }
    }
}

impl Term {
    fn new(expr: &Expr, positions: &mut InputPositions) -> Term {
        let (mut args, outer_variables) = (Vec::<Term>::with_capacity(expr.args.len()), positions.variables.len());
        for arg in &expr.args {
            // A variable is in scope in the arguments after its list.
            if let (ExprOp::Comprehension(variable), 1) = (&expr.op, args.len()) {
                positions.variables.push(ScopedVariable { id: variable.id, is_secret: args[0].is_secret });
            }
            args.push(Term::new(arg, positions));
        }
        positions.variables.truncate(outer_variables);
        let mut is_secret = matches!(expr.op, ExprOp::Secret { .. }) || args.iter().any(|arg| arg.is_secret);
        let kind = match &expr.op {
            ExprOp::Field(field) => TermKind::Input(positions.fields[field]),
            ExprOp::Variable(variable) => {
                let depth = positions.variables.iter().rposition(|scoped| scoped.id == variable.id);
                let depth = depth.expect("a variable is read only in its comprehension");
                is_secret = positions.variables[depth].is_secret;
                TermKind::Input(positions.field_count + depth)
            }
            ExprOp::Comprehension(_) => {
                TermKind::Comprehension(ElementInputs::new(positions.field_count + outer_variables, &args[1..]))
            }
            ExprOp::Context(context) => TermKind::Context(*context),
            ExprOp::Call(function) => TermKind::Call(PreparedCall::new(function)),
            ExprOp::If => TermKind::If,
            ExprOp::And => TermKind::And,
            ExprOp::Or => TermKind::Or,
            ExprOp::Coalesce => TermKind::Coalesce,
            ExprOp::Try => TermKind::Try,
            ExprOp::Literal(_) | ExprOp::Exact { .. } | ExprOp::Secret { .. } => {
                TermKind::Constant(expr.leaf_value().unwrap_or(Value::Null), OnceLock::new())
            }
        };
        Term {
            kind,
            is_costly: expr.op.is_costly() || args.iter().any(|arg| arg.is_costly),
            is_foreign: matches!(expr.op, ExprOp::Call(Function::Foreign(_))) || args.iter().any(|arg| arg.is_foreign),
            is_secret,
            args,
            ty: expr.ty.clone(),
            span: expr.span,
        }
    }

    /// The kernel of a call. It is made when first needed, since the constants of a large `rows([…])` never need one.
    pub fn kernel<'a>(&self, call: &'a PreparedCall) -> &'a Kernel {
        call.kernel.get_or_init(|| {
            let arguments = self.args.iter().map(|arg| Argument {
                ty: &arg.ty,
                constant: if let TermKind::Constant(value, _) = &arg.kind { Some(value) } else { None },
            });
            Kernel::new(&call.function, &arguments.collect::<Vec<_>>(), &self.ty)
        })
    }

    /// A value of this term as an argument of a kernel.
    pub fn column_of(&self, value: &Value) -> Column {
        Column::Constant(match &self.kind {
            TermKind::Constant(_, array) => array.get_or_init(|| value.to_array(&self.ty)).clone(),
            _ => value.to_array(&self.ty),
        })
    }

    /// Calls `visit` with the position of each input that it reads.
    pub fn visit_inputs(&self, visit: &mut impl FnMut(usize)) {
        match &self.kind {
            &TermKind::Input(position) => visit(position),
            TermKind::Comprehension(inputs) => {
                self.args[0].visit_inputs(visit);
                inputs.captured.iter().for_each(|&position| visit(position));
            }
            _ => self.args.iter().for_each(|arg| arg.visit_inputs(visit)),
        }
    }

    /// The message for a call that failed on these values.
    pub fn failure(&self, reason: &FailureReason, values: Vec<Value>) -> Diagnostic {
        let TermKind::Call(PreparedCall { function, .. }) = &self.kind else {
            return Diagnostic::at(self.span, reason.text());
        };
        let shown = |(arg, value): (&Term, Value)| {
            if arg.is_secret {
                Expr::literal(Value::String("(secret)".into()), Type::String, arg.span)
            } else {
                Expr::literal(value, arg.ty.clone(), arg.span)
            }
        };
        let call =
            Expr::call(function.clone(), self.args.iter().zip(values).map(shown).collect(), self.ty.clone(), self.span);
        let call = describe::expression(&call, &Fields::default());
        if reason.is_defect() {
            return Diagnostic::at(self.span, reason.text()).label(format!("in {call}")).of_defect();
        }
        let error = Diagnostic::at(self.span, format!("{}: {call}", reason.text()));
        match function {
            // A program cannot write `try` around a registered combiner's clause, or around a partitioner.
            Function::Foreign(foreign) if foreign.0.role != ForeignRole::Function => error,
            _ => error.help("`try(…)` gives null for the rows where this fails"),
        }
    }
}
