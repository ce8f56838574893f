//! Binds an expression: looks up its names, expands its `fn` calls, and keeps it within the limits.

use std::ops::RangeInclusive;

use super::aggregate_call::Collected;
use super::definitions::{Callable, Definitions, check_distinct};
use super::functions::BuiltinFunction;
use super::registered::{Registered, misplaced_partitioner};
use super::row::Row;
use super::{operators, times};
use crate::compute::aggregates::AggregateDef;
use crate::compute::functions::Function;
use crate::data::{Field, MAX_NESTING, Type};
use crate::plan::running::Positional;
use crate::plan::{Context, Expr, ExprOp, Fields, Variable};
use crate::support::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, Arguments, ExprKind, FunctionDefinition, Literal, MAX_HEIGHT, Name, UnaryOp};

const MAX_NODES: usize = 1_000_000;
/// A short program could otherwise fill the memory with expressions that are each just within the limit.
const MAX_NODES_IN_ALL: usize = 4 * MAX_NODES;

/// What the names in an expression mean.
#[derive(Clone, Copy)]
pub enum Scope<'s> {
    /// There is no row, as in an option.
    Constant,
    Row(&'s Row),
    /// An item of an aggregate: names are keys, and the arguments of aggregate calls see the input.
    Group {
        keys: &'s Row,
        input: &'s Row,
    },
    /// An item of `annotate` or `running`: names are of the row so far, and the arguments of calls see the input.
    Analytic {
        row: &'s Row,
        input: &'s Row,
        is_ordered: bool,
    },
    /// The body of a definition, which sees its variables.
    Body(&'s [(&'s str, Expr)]),
}

pub struct ExprBinder<'a> {
    pub definitions: &'a Definitions<'a>,
    pub fields: &'a mut Fields,
    /// The aggregate calls met under [`Scope::Group`] or [`Scope::Analytic`].
    pub collected: Collected,
    /// While an accumulator's type is being found, `null + 1s` must not be guessed to be a duration.
    pub(super) null_is_unknown: bool,
    /// The variables of the comprehensions around the node that is being bound, outermost first.
    pub(super) variables: Vec<Variable>,
    /// How many nodes this binder has made.
    nodes: usize,
    /// How deep the node that is being bound lies, with functions expanded.
    depth: u32,
}

impl<'a> ExprBinder<'a> {
    pub fn new(definitions: &'a Definitions<'a>, fields: &'a mut Fields) -> Self {
        ExprBinder {
            definitions,
            fields,
            collected: Collected::default(),
            null_is_unknown: false,
            variables: Vec::new(),
            nodes: 0,
            depth: 0,
        }
    }

    pub fn bind(&mut self, expr: &ast::Expr, scope: Scope) -> Result<Expr, Diagnostic> {
        self.check_size(1, 1, expr.span)?;
        self.warn_of_quoted_field(expr, scope);
        self.depth += 1;
        let bound = self.bind_kind(&expr.kind, expr.span, scope);
        self.depth -= 1;
        if let (Scope::Constant, 0, Ok(constant)) = (scope, self.depth, &bound) {
            check_reads_no_clock(constant)?;
        }
        bound
    }

    pub fn bind_all(&mut self, exprs: &[ast::Expr], scope: Scope) -> Result<Vec<Expr>, Diagnostic> {
        exprs.iter().map(|expr| self.bind(expr, scope)).collect()
    }

    /// The argument that leaves a call's type unknown for now.
    pub(super) fn unknown_among<'e>(&self, arguments: impl IntoIterator<Item = &'e Expr>) -> Option<Expr> {
        arguments.into_iter().find(|argument| self.null_is_unknown && argument.ty == Type::Null).cloned()
    }

    /// Counts a tree that is about to be made here against the limits on size and depth.
    fn check_size(&mut self, nodes: usize, height: u32, span: Span) -> Result<(), Diagnostic> {
        self.nodes += nodes;
        let nodes_in_all = self.definitions.count_nodes(nodes);
        let problem = if self.nodes > MAX_NODES {
            "has over a million nodes"
        } else if nodes_in_all > MAX_NODES_IN_ALL {
            "takes the program past four million nodes"
        } else if self.depth + height > MAX_HEIGHT + 1 {
            "is nested too deeply"
        } else {
            return Ok(());
        };
        // One such error is enough, and looking for more would take as long each time.
        self.definitions.count_nodes(MAX_NODES_IN_ALL);
        let error = Diagnostic::at(span, format!("this expression {problem} once its functions are expanded"));
        Err(error.help("compute a part of it first, with `each`"))
    }

    /// Whether so much has been bound that any further expression would be refused.
    pub fn is_spent(&self) -> bool {
        self.definitions.count_nodes(0) > MAX_NODES_IN_ALL
    }

    /// A copy of a param or of an argument, counted against the limits.
    fn copy(&mut self, expr: &Expr, span: Span) -> Result<Expr, Diagnostic> {
        /// The number of nodes, and the height.
        fn measure(expr: &Expr) -> (usize, u32) {
            let (mut nodes, mut height) = (1, 0);
            for (arg_nodes, arg_height) in expr.args.iter().map(measure) {
                nodes += arg_nodes;
                height = height.max(arg_height + 1);
            }
            (nodes, height)
        }
        let (nodes, height) = measure(expr);
        self.check_size(nodes - 1, height, span)?;
        Ok(expr.clone())
    }

    fn bind_kind(&mut self, kind: &ExprKind, span: Span, scope: Scope) -> Result<Expr, Diagnostic> {
        match kind {
            ExprKind::Literal(literal) => operators::literal(literal, span),
            ExprKind::Name(name) => self.bind_name(name, span, scope),
            ExprKind::Param(name) => Ok(Expr { span, ..self.copy(self.definitions.param(name, span)?, span)? }),
            ExprKind::List(elements) => within_limits(operators::make_list(self.bind_all(elements, scope)?, span)?),
            ExprKind::Comprehension(written) => self.bind_comprehension(written, span, scope),
            ExprKind::Record(fields) => self.bind_record(fields, span, scope),
            ExprKind::Call(name, arguments) => self
                .bind_call(name, arguments, span, scope)
                .map_err(|error| self.with_earlier_item_help(error, arguments, scope)),
            ExprKind::Field(record, name) => operators::record_field(self.bind(record, scope)?, name, span),
            ExprKind::Index(list, position) => {
                operators::index(self.bind(list, scope)?, self.bind(position, scope)?, span)
            }
            ExprKind::Unary(op, operand) => match (op, &operand.kind) {
                (UnaryOp::Negate, ExprKind::Literal(Literal::Int(value))) => {
                    operators::literal(&Literal::Int(-value), span)
                }
                _ => operators::unary(*op, self.bind(operand, scope)?, span),
            },
            ExprKind::Binary(op, left, right) => {
                operators::check_misleading(*op, left, right, span)?;
                let left = self.bind(left, scope)?;
                let right = self
                    .bind(right, scope)
                    .map_err(|error| error.maybe_help(operators::quotes_help(*op, &left, right)))?;
                if op.is_arithmetic()
                    && let Some(unknown) = self.unknown_among([&left, &right])
                {
                    return Ok(unknown);
                }
                let (left, right) = times::operands(*op, left, right, self.fields);
                operators::binary(*op, left, right, span)
            }
            ExprKind::If(condition, then, otherwise) => {
                let condition = self.bind(condition, scope)?;
                let (then, otherwise) = (self.bind(then, scope)?, self.bind(otherwise, scope)?);
                let (then, otherwise) = times::branches(then, otherwise, self.fields);
                operators::conditional(condition, then, otherwise, span)
            }
        }
    }

    fn bind_name(&mut self, name: &str, span: Span, scope: Scope) -> Result<Expr, Diagnostic> {
        if let Some(variable) = self.read_variable(name, span) {
            return Ok(variable);
        }
        let found = match scope {
            Scope::Row(row) | Scope::Analytic { row, .. } => row.find(name, span, self.fields),
            Scope::Group { keys, input } => {
                keys.find(name, span, self.fields).map_err(|_| match input.find(name, span, self.fields) {
                    Ok(_) => Diagnostic::at(span, format!("`{name}` is neither a key nor inside an aggregate call"))
                        .help(format!("add it to `group_by`, or aggregate it, as in `max({name})`")),
                    Err(unknown) if AggregateDef::named(name).is_some() => {
                        unknown.help(format!("a call needs brackets: `{name}(…)`"))
                    }
                    Err(unknown) => unknown,
                })
            }
            Scope::Body(variables) => {
                let (_, value) =
                    variables.iter().find(|(variable, _)| *variable == name).expect("the body's names are checked");
                return self.copy(value, span);
            }
            Scope::Constant => {
                Err(Diagnostic::at(span, format!("`{name}` is not a constant, and there is no row here"))
                    .help(format!("text needs quotes: \"{name}\"")))
            }
        };
        let help = match name.to_lowercase().as_str() {
            _ if self.definitions.has_param(name) => Some(format!("the param is written `${name}`")),
            word @ ("null" | "true" | "false") => Some(format!("write `{word}` in small letters")),
            "none" | "nil" => Some("a missing value is written `null`".into()),
            _ => None,
        };
        Ok(self.fields.read(found.map_err(|error| error.maybe_help(help))?, span))
    }

    fn bind_record(&mut self, fields: &[(Name, ast::Expr)], span: Span, scope: Scope) -> Result<Expr, Diagnostic> {
        check_distinct(fields.iter().map(|(name, _)| name))?;
        let values = fields.iter().map(|(_, value)| self.bind(value, scope)).collect::<Result<Vec<_>, _>>()?;
        let ty =
            Type::record(fields.iter().zip(&values).map(|((name, _), value)| Field::new(&name.text, value.ty.clone())));
        within_limits(Expr::call(Function::MakeRecord, values, ty, span))
    }

    fn bind_call(&mut self, name: &Name, arguments: &Arguments, span: Span, scope: Scope) -> Result<Expr, Diagnostic> {
        match self.definitions.registered(name) {
            Some(Registered::Function(function)) => return self.bind_foreign_call(function, arguments, span, scope),
            Some(Registered::Combiner(_)) => return self.bind_aggregate_call(name, arguments, span, scope),
            Some(Registered::Partitioner(_)) => return Err(misplaced_partitioner(name, span)),
            None => {}
        }
        match self.definitions.callable(name) {
            Some(Callable::Function(function)) => self.expand(function, arguments, span, scope),
            Some(Callable::Aggregator(_)) => self.bind_aggregate_call(name, arguments, span, scope),
            None if AggregateDef::named(&name.text).is_some() => self.bind_aggregate_call(name, arguments, span, scope),
            None if Positional::NAMES.contains(&name.text.as_str()) => {
                self.bind_positional_call(name, arguments, span, scope)
            }
            None => match BuiltinFunction::named(&name.text) {
                Some(function) => self.bind_builtin(function, arguments, span, scope),
                None => Err(self.definitions.unknown_function(name)),
            },
        }
    }

    /// For `annotate a = x + 1, b = sum(a)`, where the call cannot see `a`.
    fn with_earlier_item_help(&self, error: Diagnostic, arguments: &Arguments, scope: Scope) -> Diagnostic {
        let Scope::Analytic { row, input, .. } = scope else { return error };
        let is_failed_item = |part: &ast::Expr| {
            matches!(&part.kind, ExprKind::Name(name) if row.has(name) && !input.has(name))
                && error.details().span == Some(part.span)
        };
        if error.details().is_missing_field && arguments.values().any(|argument| argument.contains(is_failed_item)) {
            let span = error.details().span.unwrap_or_default();
            return Diagnostic::at(span, "a call that looks at other rows cannot use an item of its own step")
                .help("compute that item in a step before this one");
        }
        error
    }

    /// Puts the arguments into a copy of the body, so that a function costs nothing and its guards protect them.
    fn expand(
        &mut self,
        function: &FunctionDefinition,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        check_arguments(&function.name.text, arguments, function.parameters.len()..=function.parameters.len(), span)?;
        let values = self.bind_all(&arguments.positional, scope)?;
        let variables: Vec<(&str, Expr)> =
            function.parameters.iter().map(|name| name.text.as_str()).zip(values).collect();
        let body = self.without_variables(|binder| binder.bind(&function.body, Scope::Body(&variables)));
        body.map_err(|error| if matches!(scope, Scope::Body(_)) { error } else { error.related(span, "in this call") })
    }
}

/// Params and options are computed once, before there is a batch for `now()` to give the time of.
fn check_reads_no_clock(constant: &Expr) -> Result<(), Diagnostic> {
    if !constant.any(&|part| part.op == ExprOp::Context(Context::Now)) {
        return Ok(());
    }
    Err(Diagnostic::at(constant.span, "this must be a constant, but `now()` changes with each batch")
        .help("call it in a step, as in `each at = now()`, or pass the time as a `param`"))
}

/// Checks the number of arguments of a call that takes no option.
pub(super) fn check_arguments(
    name: &str,
    arguments: &Arguments,
    counts: RangeInclusive<usize>,
    span: Span,
) -> Result<(), Diagnostic> {
    match arguments.named.first() {
        Some((option, _)) => Err(Diagnostic::at(option.span, format!("`{name}` has no option `{}`", option.text))),
        None => check_count(name, arguments.positional.len(), counts, span),
    }
}

pub fn check_count(name: &str, given: usize, counts: RangeInclusive<usize>, span: Span) -> Result<(), Diagnostic> {
    if counts.contains(&given) {
        return Ok(());
    }
    let wanted = match (*counts.start(), *counts.end()) {
        (least, usize::MAX) => format!("at least {}", counted(least, "argument")),
        (least, most) if least == most => counted(least, "argument"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(Diagnostic::at(span, format!("`{name}` takes {wanted}, but is given {given}")))
}

/// Refuses a type that is too deep or too large. Wrapping a field again and again could otherwise make a type of any
/// depth, or double its size each time.
pub(super) fn within_limits(expr: Expr) -> Result<Expr, Diagnostic> {
    const MAX_TYPE_PARTS: usize = 100_002;
    fn fits(ty: &Type, depth: usize, parts: &mut usize) -> bool {
        *parts += 1;
        if depth > MAX_NESTING || *parts > MAX_TYPE_PARTS {
            return false;
        }
        match ty {
            Type::List(element) => fits(element, depth + 1, parts),
            Type::Record(fields) => fields.iter().all(|field| fits(&field.ty, depth + 1, parts)),
            _ => true,
        }
    }
    if fits(&expr.ty, 0, &mut 0) {
        return Ok(expr);
    }
    Err(Diagnostic::at(
        expr.span,
        format!("this value is nested more than {MAX_NESTING} levels deep, or has over 100,000 fields"),
    ))
}
