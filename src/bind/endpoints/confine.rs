//! Keeps the files that a client's request reads below the folder that the program names.
//!
//! In `query day(d) = from csv("../logs/" + $d + ".csv")`, the program fixes the folder `../logs/`. What follows it
//! comes from the client, and may go down but not up.

use crate::data::{Field, Rows, Type, Value};
use crate::eval;
use crate::plan::endpoint::{is_remote, is_web_url};
use crate::plan::{Expr, ExprOp};
use crate::support::diagnostic::Diagnostic;

/// `written` is the path or list of paths, with the values of the request's arguments in it as literals.
pub fn check_paths(written: &Expr, paths: &[String], request: &(Vec<Field>, Rows)) -> Result<(), Diagnostic> {
    let other = with_other_arguments(written, request);
    let other_paths = if other.as_str().is_some() { std::slice::from_ref(&other) } else { other.parts() };
    for (position, path) in paths.iter().enumerate() {
        let other_path = other_paths.get(position).and_then(Value::as_str).unwrap_or_default();
        if path != other_path && (leaves_fixed_folder(path, other_path) || leaves_fixed_server(path, other_path)) {
            let message = "an argument leads out of the folder that the query reads";
            return Err(Diagnostic::at(written.span, message)
                .help("over HTTP, it may not hold `..`, start at `/` or choose a server"));
        }
    }
    Ok(())
}

/// What stays the same when the arguments change is the program's own.
pub fn with_other_arguments(written: &Expr, (fields, row): &(Vec<Field>, Rows)) -> Value {
    let arguments = fields.iter().zip(&row.columns).filter(|(field, _)| field.ty.contains(&|ty| *ty == Type::String));
    let arguments: Vec<Value> = arguments.map(|(_, column)| Value::at(column, 0)).collect();
    let mut other = written.clone();
    replace_arguments(&mut other, &arguments);
    eval::constant(&other).unwrap_or(Value::Null)
}

fn replace_arguments(expr: &mut Expr, arguments: &[Value]) {
    if let ExprOp::Literal(value) = &mut expr.op
        && arguments.contains(value)
    {
        *value = with_other_text(value);
    }
    for operand in &mut expr.args {
        replace_arguments(operand, arguments);
    }
}

/// The value with each string replaced by one that is no part of a path, and reads as a date.
fn with_other_text(value: &Value) -> Value {
    match value {
        Value::String(_) => Value::String("2001-01-01".into()),
        Value::List(elements) => Value::List(elements.iter().map(with_other_text).collect()),
        Value::Record(parts) => Value::Record(parts.iter().map(with_other_text).collect()),
        other => other.clone(),
    }
}

fn leaves_fixed_folder(path: &str, other_path: &str) -> bool {
    let mut other_names = other_path.split('/');
    let mut names = path.split('/').skip_while(|name| other_names.next() == Some(name));
    // A glob that starts with a dot, such as `.*`, matches `..`.
    let may_go_up = |name: &str| name == ".." || (name.starts_with('.') && name.contains(['*', '?', '[']));
    let is_rooted_by_argument = path.starts_with('/') && !other_path.starts_with('/');
    is_rooted_by_argument || names.any(may_go_up)
}

/// The scheme and the host or bucket must be the program's. A web server takes `%2e%2e` and `\` for a way up too.
fn leaves_fixed_server(path: &str, other_path: &str) -> bool {
    let has_same_server = path.split('/').take(3).eq(other_path.split('/').take(3));
    let escapes = |path: &str| path.matches(['%', '\\', '\t', '\n', '\r', '?', '#']).count();
    is_remote(path) && (!has_same_server || is_web_url(path) && escapes(path) > escapes(other_path))
}
