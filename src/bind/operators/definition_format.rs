//! Formats the definition of an aggregation or a window for the checkpoint, which refuses a program whose text differs.
//!
//! The words are part of the stored format, so they may never change. Layout, comments, quotes and needless brackets
//! make no difference to them. A param stays its name, and the definitions that are called are included.

use std::collections::BTreeMap;

use super::windowing::WindowSpec;
use crate::bind::expressions::definitions::{Callable, Definitions};
use crate::data::quote_name;
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, FunctionDefinition, Item, Literal, Name, UnaryOp};

/// As in `min(x), max(x) by city`. The names of the results are in the state's fields.
pub fn aggregation(definitions: &Definitions, keys: &[Item], items: &[Item]) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let text = formatter.aggregation(keys, items);
    formatter.with_definitions(text)
}

/// As in `tumbling(1m, on: at): count() by page`. Its sizes are given by their values, even if they are params.
pub fn window(definitions: &Definitions, window: &WindowSpec, keys: &[Item], items: &[Item]) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let label = window.label(window.on.as_ref().map(|(on, _)| formatter.expr(on)));
    let text = format!("{label}: {}", formatter.aggregation(keys, items));
    formatter.with_definitions(text)
}

/// What a checkpoint knows a sink's path or topic by, if that is computed. `None` for a literal.
pub fn computed(definitions: &Definitions, expr: &Expr) -> Option<String> {
    match expr.kind {
        ExprKind::Literal(_) => None,
        _ => Some(DefinitionFormatter { definitions, called: BTreeMap::new() }.expr(expr)),
    }
}

/// A duration, in the largest unit that it is a whole number of.
pub fn duration(micros: i64) -> String {
    let units = [("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1_000)];
    let (unit, size) = units.into_iter().find(|(_, size)| micros % size == 0).unwrap_or(("us", 1));
    format!("{}{unit}", micros / size)
}

struct DefinitionFormatter<'a> {
    definitions: &'a Definitions<'a>,
    /// The text of each function and aggregator that has been called, by its name.
    called: BTreeMap<String, String>,
}

fn names(names: &[Name]) -> String {
    names.iter().map(|name| quote_name(&name.text)).collect::<Vec<_>>().join(", ")
}

impl DefinitionFormatter<'_> {
    fn aggregation(&mut self, keys: &[Item], items: &[Item]) -> String {
        let text = self.list(items.iter().map(|item| &item.value));
        if keys.is_empty() { text } else { format!("{text} by {}", self.list(keys.iter().map(|key| &key.value))) }
    }

    fn with_definitions(self, text: String) -> String {
        self.called.into_values().fold(text, |text, definition| format!("{text}; {definition}"))
    }

    fn list<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> String {
        exprs.into_iter().map(|expr| self.expr(expr)).collect::<Vec<_>>().join(", ")
    }

    fn named(&mut self, pairs: &[(Name, Expr)]) -> Vec<String> {
        pairs.iter().map(|(name, value)| format!("{}: {}", quote_name(&name.text), self.expr(value))).collect()
    }

    fn operand(&mut self, expr: &Expr) -> String {
        let needs_brackets = matches!(expr.kind, ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::If(..));
        if needs_brackets { format!("({})", self.expr(expr)) } else { self.expr(expr) }
    }

    fn expr(&mut self, expr: &Expr) -> String {
        match &expr.kind {
            ExprKind::Literal(value) => literal(value),
            ExprKind::Name(name) => quote_name(name).into(),
            ExprKind::Param(name) => format!("${}", quote_name(name)),
            ExprKind::List(elements) => format!("[{}]", self.list(elements)),
            ExprKind::Comprehension(parts) => {
                let (element, list) = (self.operand(&parts.element), self.operand(&parts.list));
                let condition = parts.condition.as_ref().map(|condition| format!(" if {}", self.operand(condition)));
                format!(
                    "[{element} for {} in {list}{}]",
                    quote_name(&parts.variable.text),
                    condition.unwrap_or_default()
                )
            }
            ExprKind::Record(fields) => format!("{{{}}}", self.named(fields).join(", ")),
            ExprKind::Call(name, arguments) => {
                self.note_call(name);
                let positional: Vec<String> = arguments.positional.iter().map(|argument| self.expr(argument)).collect();
                format!(
                    "{}({})",
                    quote_name(&name.text),
                    [positional, self.named(&arguments.named)].concat().join(", ")
                )
            }
            ExprKind::Field(record, name) => format!("{}.{}", self.operand(record), quote_name(&name.text)),
            ExprKind::Index(list, position) => format!("{}[{}]", self.operand(list), self.expr(position)),
            ExprKind::Unary(UnaryOp::Not, operand) => format!("not {}", self.operand(operand)),
            ExprKind::Unary(UnaryOp::Negate, operand) => format!("-{}", self.operand(operand)),
            ExprKind::Unary(UnaryOp::IsNull, operand) => format!("{} is null", self.operand(operand)),
            ExprKind::Unary(UnaryOp::IsNotNull, operand) => format!("{} is not null", self.operand(operand)),
            ExprKind::Binary(op, left, right) => {
                format!("{} {} {}", self.operand(left), symbol(*op), self.operand(right))
            }
            ExprKind::If(condition, then, otherwise) => {
                format!("if {} then {} else {}", self.operand(condition), self.operand(then), self.operand(otherwise))
            }
        }
    }

    fn note_call(&mut self, name: &Name) {
        if self.called.contains_key(&name.text) {
            return;
        }
        let definition = match self.definitions.callable(name) {
            None => return,
            Some(Callable::Function(function)) => format!("fn {}", self.function(function)),
            Some(Callable::Aggregator(aggregator)) => {
                let mut clauses: Vec<String> = aggregator.clauses.iter().map(|clause| self.function(clause)).collect();
                clauses.sort();
                let (kind, parameters) = (aggregator.kind.name(), names(&aggregator.parameters));
                format!("{kind} {}({parameters}) {{{}}}", quote_name(&name.text), clauses.join(", "))
            }
        };
        self.called.insert(name.text.clone(), definition);
    }

    fn function(&mut self, function: &FunctionDefinition) -> String {
        format!("{}({}) = {}", quote_name(&function.name.text), names(&function.parameters), self.expr(&function.body))
    }
}

fn literal(literal: &Literal) -> String {
    match literal {
        Literal::Null => "null".into(),
        Literal::Bool(value) => value.to_string(),
        Literal::Int(value) => value.to_string(),
        Literal::Exact { digits, scale } => {
            let digits = format!("{digits:0width$}", width = usize::from(*scale) + 1);
            let (whole, fraction) = digits.split_at(digits.len() - usize::from(*scale));
            format!("{whole}.{fraction}")
        }
        Literal::Float(value) => format!("{value:e}"),
        Literal::String(text) => serde_json::json!(text).to_string(),
        Literal::Duration(micros) => format!("{micros}us"),
    }
}

fn symbol(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Or => "or",
        BinaryOp::And => "and",
        BinaryOp::Equal => "==",
        BinaryOp::NotEqual => "!=",
        BinaryOp::Less => "<",
        BinaryOp::LessOrEqual => "<=",
        BinaryOp::Greater => ">",
        BinaryOp::GreaterOrEqual => ">=",
        BinaryOp::In => "in",
        BinaryOp::NotIn => "not in",
        BinaryOp::Coalesce => "??",
        BinaryOp::Add => "+",
        BinaryOp::Subtract => "-",
        BinaryOp::Multiply => "*",
        BinaryOp::Divide => "/",
        BinaryOp::FloorDivide => "//",
        BinaryOp::Modulo => "%",
    }
}
