//! Calls that look like built-in functions but have no kernel. Each becomes an [`ExprOp`] of its own.

use super::constants::constant_text;
use crate::data::{Type, Value};
use crate::plan::{Context, Expr, ExprOp};
use crate::support::diagnostic::{Diagnostic, Span};

/// The first fields are as in [`FunctionDef`](crate::compute::functions::FunctionDef).
pub struct SpecialForm {
    pub name: &'static str,
    pub usage: &'static [&'static str],
    pub help: &'static str,
    pub arity: usize,
    pub bind: fn(Vec<Expr>, Span) -> Result<Expr, Diagnostic>,
}

pub const SPECIAL_FORMS: &[SpecialForm] = &[
    SpecialForm {
        name: "try",
        usage: &["try(E)"],
        help: "The value of E, or null for a row where computing it fails.",
        arity: 1,
        bind: bind_try,
    },
    SpecialForm {
        name: "txid",
        usage: &["txid()"],
        help: "The batch's number. In a query it is the committed txid, and in a table 0.",
        arity: 0,
        bind: |_, span| Ok(context(Context::Txid, span)),
    },
    SpecialForm {
        name: "now",
        usage: &["now()"],
        help: "The time at which the batch started.",
        arity: 0,
        bind: |_, span| Ok(Expr::new(ExprOp::Context(Context::Now), Vec::new(), Type::Timestamp, span)),
    },
    SpecialForm {
        name: "partition_index",
        usage: &["partition_index()"],
        help: "The number of the row's partition, from 0.",
        arity: 0,
        bind: |_, span| Ok(context(Context::PartitionIndex, span)),
    },
    SpecialForm {
        name: "partition_count",
        usage: &["partition_count()"],
        help: "How many partitions the row's stage has.",
        arity: 0,
        bind: |_, span| Ok(context(Context::PartitionCount, span)),
    },
    SpecialForm {
        name: "env",
        usage: &["env(\"NAME\")"],
        help: "An environment variable, or null if it is not set. Plans and messages hide its value.",
        arity: 1,
        bind: bind_env,
    },
];

fn bind_try(arguments: Vec<Expr>, span: Span) -> Result<Expr, Diagnostic> {
    let ty = arguments[0].ty.clone();
    Ok(Expr::new(ExprOp::Try, arguments, ty, span))
}

fn context(context: Context, span: Span) -> Expr {
    Expr::new(ExprOp::Context(context), Vec::new(), Type::Int, span)
}

/// `ExprBinder::resolve_secrets` then fills in the value.
fn bind_env(arguments: Vec<Expr>, span: Span) -> Result<Expr, Diagnostic> {
    let name = constant_text(&arguments[0], "the name of a variable")?;
    Ok(Expr::new(ExprOp::Secret { name: name.into(), value: Value::Null }, Vec::new(), Type::String, span))
}
