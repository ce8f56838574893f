//! Writes expressions as a program would, for `explain` and for messages.

use arrow::array::AsArray;

use super::{Context, Expr, ExprOp, FieldId, Fields, Variable};
use crate::compute::format;
use crate::compute::functions::{Arithmetic, Comparison, Function};
use crate::data::{Field, Type, Value, quote_name};

/// How tightly an operator binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    If,
    Or,
    And,
    Not,
    Comparison,
    Coalesce,
    Sum,
    Product,
    Sign,
    Term,
}

pub fn expression(expr: &Expr, fields: &Fields) -> String {
    let mut formatter = ExprFormatter { text: String::new(), fields, variables: Vec::new() };
    formatter.write(expr, Precedence::If);
    formatter.text
}

/// What to call an unnamed field that holds this expression.
pub fn label(expr: &Expr, fields: &Fields) -> String {
    const LONGEST: usize = 60;
    let text = expression(expr, fields);
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub fn field(id: FieldId, fields: &Fields) -> String {
    if fields.is_named(id) { quote_name(&fields[id].name).into() } else { fields[id].name.clone() }
}

/// A value as a literal, or as the call that makes it. Long ones are cut short.
pub fn value(value: &Value, ty: &Type) -> String {
    const LONGEST_TEXT: usize = 200;
    const MAX_ELEMENTS: usize = 20;
    let formatted = || format::to_text(&value.to_array(ty)).as_string_view().value(0).to_owned();
    match (value, ty) {
        (Value::Null, _) => "null".into(),
        (Value::String(text), _) => match text.char_indices().nth(LONGEST_TEXT) {
            Some((end, _)) => format!("{:?}…", &text[..end]),
            None => format!("{text:?}"),
        },
        (Value::Date(_) | Value::Timestamp(_), _) => format!("{ty}(\"{}\")", formatted()),
        (Value::Duration(micros), _) => {
            let units = [("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000)];
            let whole = units.into_iter().find(|(_, size)| *micros != 0 && micros % size == 0);
            whole.map_or_else(formatted, |(unit, size)| format!("{}{unit}", micros / size))
        }
        (Value::List(elements), Type::List(element)) => {
            let shown: Vec<String> =
                elements.iter().take(MAX_ELEMENTS).map(|item| self::value(item, element)).collect();
            format!("[{}{}]", shown.join(", "), if elements.len() > MAX_ELEMENTS { ", …" } else { "" })
        }
        (Value::Record(parts), Type::Record(fields)) => {
            let part = |(part, field): (&Value, &Field)| {
                format!("{}: {}", quote_name(&field.name), self::value(part, &field.ty))
            };
            format!("{{{}}}", parts.iter().zip(fields.iter()).map(part).collect::<Vec<_>>().join(", "))
        }
        _ => formatted(),
    }
}

struct ExprFormatter<'a> {
    text: String,
    fields: &'a Fields,
    /// The variables that are in scope, each with the name that it is shown by.
    variables: Vec<(FieldId, String)>,
}

impl ExprFormatter<'_> {
    /// Puts brackets around an expression that binds less tightly than its place needs.
    fn write(&mut self, expr: &Expr, needed: Precedence) {
        if expr.op == ExprOp::Call(Function::Widen) {
            return self.write(&expr.args[0], needed);
        }
        if precedence(expr) < needed {
            self.text.push('(');
            self.write_bare(expr);
            self.text.push(')');
        } else {
            self.write_bare(expr);
        }
    }

    fn write_after(&mut self, text: &str, expr: &Expr, needed: Precedence) {
        self.text.push_str(text);
        self.write(expr, needed);
    }

    fn write_bare(&mut self, expr: &Expr) {
        let args = &expr.args;
        if let Some((symbol, _, left, right)) = infix(&expr.op) {
            self.write(&args[0], left);
            return self.write_after(&format!(" {symbol} "), &args[1], right);
        }
        match &expr.op {
            ExprOp::Secret { name, .. } => self.text.push_str(&format!("env({name:?})")),
            ExprOp::Exact { digits, scale } => {
                self.text.push_str(&value(&Value::Decimal(*digits), &Type::wide_decimal(*scale)))
            }
            ExprOp::Field(id) => self.text.push_str(&field(*id, self.fields)),
            ExprOp::Context(Context::Txid) => self.text.push_str("txid()"),
            ExprOp::Context(Context::Now) => self.text.push_str("now()"),
            ExprOp::Context(Context::PartitionIndex) => self.text.push_str("partition_index()"),
            ExprOp::Context(Context::PartitionCount) => self.text.push_str("partition_count()"),
            ExprOp::If => {
                self.write_after("if ", &args[0], Precedence::Or);
                self.write_after(" then ", &args[1], Precedence::Or);
                self.write_after(" else ", &args[2], Precedence::If);
            }
            ExprOp::Try => self.write_list("try(", args, ")"),
            ExprOp::Comprehension(variable) => self.write_comprehension(variable, args),
            ExprOp::Variable(variable) => self.text.push_str(&self.name_of(variable)),
            ExprOp::Call(function) => self.write_call(function, expr),
            _ => self.text.push_str(&value(&expr.leaf_value().unwrap_or(Value::Null), &expr.ty)),
        }
    }

    fn name_of(&self, variable: &Variable) -> String {
        match self.variables.iter().rfind(|(id, _)| *id == variable.id) {
            Some((_, name)) => name.clone(),
            None => quote_name(&variable.name).into(),
        }
    }

    /// Once a `fn` is expanded, its variable may have the name of something else that it reads. It then gets another.
    fn unambiguous_name(&self, variable: &Variable, scope: &[Expr]) -> String {
        let mut name = variable.name.to_string();
        loop {
            let shown = quote_name(&name);
            let has_name = |part: &Expr| match &part.op {
                ExprOp::Field(id) => field(*id, self.fields) == shown,
                ExprOp::Variable(other) => self.variables.iter().any(|(id, name)| *id == other.id && *name == shown),
                _ => false,
            };
            if !scope.iter().any(|expr| expr.any(&has_name)) {
                return shown.into();
            }
            name.push('_');
        }
    }

    fn write_comprehension(&mut self, variable: &Variable, args: &[Expr]) {
        let name = self.unambiguous_name(variable, &args[1..]);
        self.variables.push((variable.id, name.clone()));
        self.write_after("[", &args[1], Precedence::If);
        self.write_after(&format!(" for {name} in "), &args[0], Precedence::Or);
        if let Some(condition) = args.get(2) {
            self.write_after(" if ", condition, Precedence::Or);
        }
        self.text.push(']');
        self.variables.pop();
    }

    fn write_call(&mut self, function: &Function, expr: &Expr) {
        let args = &expr.args;
        match (function, &expr.ty) {
            (Function::Negate, _) => self.write_after("-", &args[0], Precedence::Term),
            (Function::Not, _) if args[0].op == ExprOp::Call(Function::IsNull) => {
                self.write(&args[0].args[0], Precedence::Coalesce);
                self.text.push_str(" is not null");
            }
            (Function::Not, _) => self.write_after("not ", &args[0], Precedence::Coalesce),
            (Function::IsNull, _) => {
                self.write(&args[0], Precedence::Coalesce);
                self.text.push_str(" is null");
            }
            (Function::MakeList, _) => self.write_list("[", args, "]"),
            (Function::MakeRecord, Type::Record(fields)) => {
                self.text.push('{');
                for (position, (field, arg)) in fields.iter().zip(args).enumerate() {
                    let comma = if position == 0 { "" } else { ", " };
                    self.write_after(&format!("{comma}{}: ", quote_name(&field.name)), arg, Precedence::If);
                }
                self.text.push('}');
            }
            (Function::RecordField(position), _) => {
                self.write(&args[0], Precedence::Term);
                if let Type::Record(fields) = &args[0].ty {
                    self.text.push_str(&format!(".{}", quote_name(&fields[*position].name)));
                }
            }
            (Function::Index, _) => {
                self.write(&args[0], Precedence::Term);
                self.write_list("[", &args[1..], "]");
            }
            (Function::ZonePerRow(definition), _) => {
                let (zone, own) = args.split_last().expect("the zone is an argument");
                self.write_list(&format!("{}(", definition.name), own, "");
                self.write_after(", zone: ", zone, Precedence::If);
                self.text.push(')');
            }
            _ => {
                let (name, rest) = name_and_rest(function, &expr.ty);
                self.write_list(&format!("{name}("), args, &format!("{rest})"));
            }
        }
    }

    fn write_list(&mut self, open: &str, items: &[Expr], close: &str) {
        self.text.push_str(open);
        for (position, item) in items.iter().enumerate() {
            self.write_after(if position == 0 { "" } else { ", " }, item, Precedence::If);
        }
        self.text.push_str(close);
    }
}

fn precedence(expr: &Expr) -> Precedence {
    match &expr.op {
        ExprOp::If => Precedence::If,
        ExprOp::Call(Function::Not) => Precedence::Not,
        ExprOp::Call(Function::IsNull) => Precedence::Comparison,
        ExprOp::Call(Function::Negate) => Precedence::Sign,
        op => infix(op).map_or(Precedence::Term, |(_, precedence, ..)| precedence),
    }
}

/// A binary operator's symbol, its precedence, and the precedence that each of its operands needs.
fn infix(op: &ExprOp) -> Option<(&'static str, Precedence, Precedence, Precedence)> {
    let comparison = |symbol| (symbol, Precedence::Comparison, Precedence::Coalesce, Precedence::Coalesce);
    let sum = |symbol| (symbol, Precedence::Sum, Precedence::Sum, Precedence::Product);
    let product = |symbol| (symbol, Precedence::Product, Precedence::Product, Precedence::Sign);
    let function = match op {
        ExprOp::Or => return Some(("or", Precedence::Or, Precedence::Or, Precedence::And)),
        ExprOp::And => return Some(("and", Precedence::And, Precedence::And, Precedence::Not)),
        ExprOp::Coalesce => return Some(("??", Precedence::Coalesce, Precedence::Sign, Precedence::Sign)),
        ExprOp::Call(function) => function,
        _ => return None,
    };
    Some(match function {
        Function::Compare(Comparison::Equal) => comparison("=="),
        Function::Compare(Comparison::NotEqual) => comparison("!="),
        Function::Compare(Comparison::Less) => comparison("<"),
        Function::Compare(Comparison::LessOrEqual) => comparison("<="),
        Function::Compare(Comparison::Greater) => comparison(">"),
        Function::Compare(Comparison::GreaterOrEqual) => comparison(">="),
        Function::In => comparison("in"),
        Function::Arithmetic(Arithmetic::Add) | Function::Concat => sum("+"),
        Function::Arithmetic(Arithmetic::Subtract) => sum("-"),
        Function::Arithmetic(Arithmetic::Multiply) => product("*"),
        Function::Arithmetic(Arithmetic::Divide) => product("/"),
        Function::Arithmetic(Arithmetic::FloorDivide) => product("//"),
        Function::Arithmetic(Arithmetic::Modulo) => product("%"),
        _ => return None,
    })
}

/// A function's name, and the arguments that the binder took into the function itself.
fn name_and_rest(function: &Function, result: &Type) -> (String, String) {
    match function {
        Function::Builtin(definition, zone) => {
            let mut rest = String::new();
            if definition.properties.takes_type {
                rest += &format!(", {result}");
            }
            if let Some(zone) = zone {
                rest += &format!(", zone: {zone:?}");
            }
            (definition.name.into(), rest)
        }
        Function::Foreign(function) => (function.0.name.clone(), String::new()),
        operator => unreachable!("{operator:?} has a syntax of its own"),
    }
}
