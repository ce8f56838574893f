//! Uses of a source's times for which their type is not enough. See [`TimeField`].
//!
//! **Time text** is a string that holds times, as when they are finer than a microsecond. It is copied, grouped and
//! searched as text, and converted where it is used as a time: `hour(at)` becomes `hour(timestamp(at))`.
//!
//! A timestamp that was read from text with no offset is a **local time**, which `timestamp(at, zone: …)` places.
//!
//! Both facts follow a value for as long as it is unchanged: through `rename`, `merge`, `max` or `??`, for instance.

use super::expr::ExprBinder;
use super::signature::BuiltinCall;
use crate::compute::functions::{EXACT_TIME, Function, FunctionDef, LOCAL_TIMESTAMP};
use crate::compute::parse::parse_timestamp;
use crate::compute::signature::Signature;
use crate::data::{Offsets, TimeField, Type, Value};
use crate::plan::{Expr, ExprOp, FieldId, Fields};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::BinaryOp;

/// The parts of a value that are a source's times.
pub fn times_of(expr: &Expr, fields: &Fields) -> Vec<TimeField> {
    match &expr.op {
        ExprOp::Field(id) => fields.times(*id).to_vec(),
        ExprOp::Variable(variable) => fields.times(variable.id).to_vec(),
        ExprOp::Comprehension(_) => times_of(&expr.args[1], fields),
        ExprOp::Call(Function::Builtin(definition, _)) if definition.properties.picks_elements => {
            if expr.args[0].ty == Type::String { Vec::new() } else { times_of(&expr.args[0], fields) }
        }
        ExprOp::Call(Function::RecordField(position)) => match &expr.args[0].ty {
            Type::Record(parts) => TimeField::under(&times_of(&expr.args[0], fields), &parts[*position].name),
            _ => Vec::new(),
        },
        ExprOp::Call(Function::Index) | ExprOp::Try => times_of(&expr.args[0], fields),
        ExprOp::Call(Function::MakeRecord) => {
            let Type::Record(parts) = &expr.ty else { return Vec::new() };
            let mut times = Vec::new();
            for (part, value) in parts.iter().zip(&expr.args) {
                times.extend(TimeField::within(&times_of(value, fields), &part.name));
            }
            times
        }
        ExprOp::Coalesce | ExprOp::Call(Function::MakeList) => times_of_all(&expr.args, fields),
        ExprOp::If => times_of_all(&expr.args[1..], fields),
        _ => Vec::new(),
    }
}

/// The parts that are times in whichever of these values is chosen.
fn times_of_all(choices: &[Expr], fields: &Fields) -> Vec<TimeField> {
    let with_values = choices.iter().filter(|choice| choice.as_literal() != Some(&Value::Null));
    with_values.map(|choice| times_of(choice, fields)).reduce(times_of_both).unwrap_or_default()
}

/// The same for a field that takes its values from any of these.
pub fn times_of_fields(sources: impl Iterator<Item = FieldId>, fields: &Fields) -> Vec<TimeField> {
    sources.map(|source| fields.times(source).to_vec()).reduce(times_of_both).unwrap_or_default()
}

fn times_of_both(mut own: Vec<TimeField>, others: Vec<TimeField>) -> Vec<TimeField> {
    own.retain_mut(|time| {
        let Some(other) = others.iter().find(|other| other.path == time.path) else { return false };
        time.offsets.merge(other.offsets);
        true
    });
    own
}

/// `None` unless the value itself is one of a source's times.
fn offsets_of(expr: &Expr, fields: &Fields) -> Option<Offsets> {
    times_of(expr, fields).iter().find(|time| time.path.is_empty()).map(|time| time.offsets)
}

pub fn is_time_text(expr: &Expr, fields: &Fields) -> bool {
    expr.ty == Type::String && offsets_of(expr, fields).is_some()
}

fn spells_time(expr: &Expr) -> bool {
    expr.as_literal().and_then(Value::as_str).is_some_and(|text| parse_timestamp(text.as_bytes()).is_some())
}

fn is_time(ty: &Type) -> bool {
    matches!(ty, Type::Date | Type::Timestamp)
}

fn call_on_text(definition: &'static FunctionDef, text: Expr) -> Expr {
    let span = text.span;
    let mut call = BuiltinCall::new(definition.name, vec![text], span);
    let ty = (definition.signature)(&mut call).expect("the function takes a string");
    Expr::call(Function::Builtin(definition, None), call.arguments, ty, span)
}

/// Time text as a timestamp. Any other value stays as it is.
pub fn text_as_time(expr: Expr, fields: &Fields) -> Expr {
    if !is_time_text(&expr, fields) {
        return expr;
    }
    call_on_text(FunctionDef::named("timestamp").expect("it is built in"), expr)
}

/// Converts the time text among the operands, if the operator uses it as a time.
pub(super) fn operands(op: BinaryOp, left: Expr, right: Expr, fields: &Fields) -> (Expr, Expr) {
    use BinaryOp::*;
    if !is_time_text(&left, fields) && !is_time_text(&right, fields) {
        return (left, right);
    }
    let is_comparison = matches!(op, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual);
    let is_text_of_time = |side: &Expr| spells_time(side) || is_time_text(side, fields);
    // A timestamp would drop the digits that tell two such texts apart.
    if is_comparison && is_text_of_time(&left) && is_text_of_time(&right) {
        return (call_on_text(&EXACT_TIME, left), call_on_text(&EXACT_TIME, right));
    }
    let is_search = matches!(op, In | NotIn);
    let is_written_list = right.op == ExprOp::Call(Function::MakeList) && !right.args.is_empty();
    if is_search && is_written_list && right.args.iter().all(is_text_of_time) {
        let value = call_on_text(&EXACT_TIME, left);
        let elements = right.args.into_iter().map(|element| call_on_text(&EXACT_TIME, element)).collect();
        let list = Expr::call(Function::MakeList, elements, Type::list(value.ty.clone()), right.span);
        return (value, list);
    }
    let is_used_as_time = match op {
        Subtract => true,
        Add => left.ty == Type::Duration || right.ty == Type::Duration,
        In | NotIn => matches!(&right.ty, Type::List(element) if is_time(element)),
        _ => is_time(&left.ty) || is_time(&right.ty),
    };
    if is_used_as_time { (text_as_time(left, fields), text_as_time(right, fields)) } else { (left, right) }
}

/// The same for the branches of an `if`.
pub(super) fn branches(then: Expr, otherwise: Expr, fields: &Fields) -> (Expr, Expr) {
    if is_time(&then.ty) || is_time(&otherwise.ty) {
        (text_as_time(then, fields), text_as_time(otherwise, fields))
    } else {
        (then, otherwise)
    }
}

/// The warning for a key of `sort`, `max` or the like, if it is time text.
pub fn order_warning(key: &Expr, fields: &Fields, span: Span) -> Option<Diagnostic> {
    if !is_time_text(key, fields) {
        return None;
    }
    let message = "these times are read as text, to keep every digit, and so are sorted as text";
    let help = "that is the order of time only if all are written alike; `timestamp(…)` orders them to the microsecond";
    Some(Diagnostic::at(span, message).help(help))
}

/// Whether this is a call of `timestamp` with a zone on a timestamp, whose result depends on how that was written.
pub fn is_zone_on_timestamp(expr: &Expr) -> bool {
    let ExprOp::Call(Function::Builtin(definition, Some(_)) | Function::ZonePerRow(definition)) = &expr.op else {
        return false;
    };
    (definition.name == "timestamp" || **definition == LOCAL_TIMESTAMP) && expr.args[0].ty == Type::Timestamp
}

impl ExprBinder<'_> {
    /// Checks a call by its signature. Time text is converted only if the function does not take it as it is.
    pub(super) fn check_call(&self, signature: Signature, call: &mut BuiltinCall) -> Result<Type, Diagnostic> {
        if !call.arguments.iter().any(|argument| is_time_text(argument, self.fields)) {
            return signature(call);
        }
        let written = call.arguments.clone();
        signature(call).or_else(|error| {
            call.arguments = written.into_iter().map(|argument| text_as_time(argument, self.fields)).collect();
            signature(call).map_err(|_| error)
        })
    }

    /// Makes `timestamp(at, zone: …)` place local times in the zone. Any other call stays as it is.
    pub(super) fn apply_zone(&self, mut call: Expr) -> Result<Expr, Diagnostic> {
        if !is_zone_on_timestamp(&call) {
            return Ok(call);
        }
        let help = "give the field the type `string` in the source's `schema:`, and its text will be read in the zone";
        match offsets_of(&call.args[0], self.fields) {
            None => {
                let message = "`zone:` changes nothing here, since this is a timestamp already";
                self.definitions
                    .warn(Diagnostic::at(call.span, message).help(format!("if it holds local times, {help}")));
            }
            Some(offsets) if offsets.is_mixed() => {
                let message = "some of these times had an offset and some had none, so `zone:` fits only some";
                return Err(Diagnostic::at(call.span, message).of_mixed_offsets().help(help));
            }
            Some(offsets) => {
                if offsets.some_lack
                    && let ExprOp::Call(Function::Builtin(definition, _) | Function::ZonePerRow(definition)) =
                        &mut call.op
                {
                    *definition = &LOCAL_TIMESTAMP;
                }
            }
        }
        Ok(call)
    }
}
