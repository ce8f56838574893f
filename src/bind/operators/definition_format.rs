//! Formats the definition of an aggregation or an operator for the checkpoint, which refuses a program whose text differs.
//!
//! The words are part of the stored format, so they may never change. Layout, comments, quotes and needless brackets
//! make no difference to them. A param stays its name, and the definitions that are called are included.

use std::collections::BTreeMap;

use super::windowing::WindowSpec;
use crate::bind::expressions::definitions::{Callable, Definitions};
use crate::data::quote_name;
use crate::plan::join::JoinTiming;
use crate::plan::running::Frame;
use crate::plan::{FieldId, Fields, Verb};
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, FunctionDefinition, Item, Join, Literal, Name, UnaryOp};

/// As in `min(x), max(x) by city`. The names of the results are in the state's fields.
pub fn aggregation(definitions: &Definitions, keys: &[Item], items: &[Item]) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let text = formatter.aggregation(keys, items);
    formatter.with_definitions(text)
}

/// As in `tumbling(1m, on: at): count() by page`. Its sizes are given by their values, even if they are params.
pub fn window(definitions: &Definitions, window: &WindowSpec, keys: &[Item], items: &[Item]) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let mut label = window.label(window.on.as_ref().map(|(on, _)| formatter.expr(on)));
    if window.stream_time.is_some() {
        label += " of event time";
    }
    let text = format!("{label}: {}", formatter.aggregation(keys, items));
    formatter.with_definitions(text)
}

/// As in `dedupe id within 1h`.
pub fn dedupe(definitions: &Definitions, keys: &[Expr], within: Option<i64>) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let mut text = format!("dedupe {}", formatter.list(keys));
    if let Some(within) = within {
        text += &format!(" within {}", duration(within));
    }
    formatter.with_definitions(text)
}

/// As in `left_join of (id, page) and (id, cost) within 0d to 30m`. `held` has the fields of each side.
pub fn join(definitions: &Definitions, join: &Join, verb: Verb, timing: &JoinTiming, held: [String; 2]) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let mut text = format!("{verb} of ({}) and ({})", held[0], held[1]);
    if let Some(condition) = &join.condition {
        text += &format!(" where {}", formatter.expr(condition));
    }
    if let Some(least) = timing.least {
        text += &format!(" within {} to {}", duration(least), duration(timing.greatest));
    }
    formatter.with_definitions(text)
}

/// As in `running sum(x) by user of (user, at, x) last 5 keep 1h`.
pub fn running(
    definitions: &Definitions,
    keys: &[Item],
    items: &[Item],
    held: &str,
    frame: Frame,
    keep: Option<i64>,
) -> String {
    let mut formatter = DefinitionFormatter { definitions, called: BTreeMap::new() };
    let mut text = format!("running {} of ({held})", formatter.aggregation(keys, items));
    match frame {
        Frame::Unbounded => {}
        Frame::Rows(rows) => text += &format!(" last {rows}"),
        Frame::Time(micros) => text += &format!(" last {}", duration(micros)),
    }
    if let Some(keep) = keep {
        text += &format!(" keep {}", duration(keep));
    }
    formatter.with_definitions(text)
}

/// The names of those fields that the program can name. The label of any other may change from release to release.
pub fn named_fields(fields: &Fields, ids: &[FieldId]) -> String {
    let named = ids.iter().filter(|&&id| fields.is_named(id));
    named.map(|&id| quote_name(&fields[id].name)).collect::<Vec<_>>().join(", ")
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
