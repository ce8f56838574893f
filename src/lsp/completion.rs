//! What may be written at a place. The editor itself narrows the list down to what has been typed.

use serde_json::{Value, json};

use super::cursor::{Cursor, is_callable, is_stream};
use crate::bind::vocabulary::{self, STATE_OPTIONS, STORES, TYPES, WINDOW_OPTIONS, WINDOWS};
use crate::data::{Field, quote_name};
use crate::syntax::ast::Statement;
use crate::syntax::{Token, keywords};

/// It is put into the text at the cursor, so that there is a word there and its step may parse.
pub const PLACEHOLDER: &str = "_x";
const OPERATORS_WITH_AGGREGATES: [&str; 5] =
    ["aggregate", "partition_aggregate", "persistent_aggregate", "annotate", "running"];

/// The protocol's numbers.
#[derive(Clone, Copy)]
enum Kind {
    Function = 3,
    Field = 5,
    Variable = 6,
    Option = 10,
    Keyword = 14,
    Type = 25,
}

fn item(label: &str, kind: Kind) -> Value {
    json!({"label": label, "kind": kind as u8})
}

fn items<'a>(labels: impl IntoIterator<Item = &'a str>, kind: Kind) -> Vec<Value> {
    labels.into_iter().map(|label| item(label, kind)).collect()
}

fn typed_items(fields: &[Field], kind: Kind) -> Vec<Value> {
    fields
        .iter()
        .map(|field| json!({"label": quote_name(&field.name), "kind": kind as u8, "detail": field.ty.to_string()}))
        .collect()
}

fn option_items(names: &[&str]) -> Vec<Value> {
    names
        .iter()
        .map(|name| json!({"label": name, "kind": Kind::Option as u8, "insertText": format!("{name}: ")}))
        .collect()
}

fn defined_items(cursor: Cursor, is_wanted: fn(&Statement) -> bool, kind: Kind) -> Vec<Value> {
    let names = cursor.analysis.statements.iter().filter(|statement| is_wanted(statement)).filter_map(Statement::name);
    names.filter(|name| name.span.end < cursor.span().start).map(|name| item(&quote_name(&name.text), kind)).collect()
}

/// The likeliest come first.
pub fn complete(cursor: Cursor) -> Vec<Value> {
    let mut items = if cursor.name().is_some() { candidates(cursor) } else { Vec::new() };
    let mut seen = foldhash::HashSet::default();
    items.retain(|item| seen.insert(format!("{} {}", item["label"], item["kind"])));
    for (rank, item) in items.iter_mut().enumerate() {
        item["sortText"] = format!("{rank:05}").into();
    }
    items
}

fn candidates(cursor: Cursor) -> Vec<Value> {
    let Some(previous) = cursor.previous() else { return items(keywords::statements(), Kind::Keyword) };
    let (statement, is_first_argument) = (cursor.statement_start(), previous.follows(Token::Pipe));
    if let Some(parts) = cursor.record() {
        return typed_items(parts, Kind::Field);
    }
    if let Some(options) = options_of_endpoint(cursor) {
        return option_items(&options);
    }
    match previous.token() {
        Token::Pipe => items(keywords::operators(), Kind::Keyword),
        Token::Dollar => {
            let arguments = items(cursor.query_arguments().iter().map(|(name, _)| name.text.as_str()), Kind::Variable);
            [arguments, typed_items(&cursor.analysis.params, Kind::Variable)].concat()
        }
        Token::OpenRound | Token::Comma
            if statement.is_word("test") && cursor.open_bracket().is_some_and(|it| it.open_bracket().is_none()) =>
        {
            defined_items(cursor, |it| is_stream(it) || matches!(it, Statement::Param { .. }), Kind::Variable)
        }
        Token::Colon if takes_type(cursor) => items(TYPES, Kind::Type),
        Token::Colon if previous.previous().is_some_and(is_sink_option) => items(vocabulary::sinks(), Kind::Function),
        Token::Colon
            if statement.is_word("test")
                && previous.open_bracket().is_some_and(|it| *it.token() == Token::OpenRound) =>
        {
            items(vocabulary::sources(), Kind::Function)
        }
        Token::Assign if statement.is_word("state") => items(STORES, Kind::Function),
        Token::Assign
            if cursor.operator().is_none() && ["let", "table", "query"].iter().any(|word| statement.is_word(word)) =>
        {
            items(["from"], Kind::Keyword)
        }
        _ if previous.is_word("checkpoint") && previous.previous().is_none() => items(STORES, Kind::Function),
        _ if previous.is_word("into") && is_first_argument => items(vocabulary::sinks(), Kind::Function),
        _ if previous.is_word("window") && is_first_argument => items(WINDOWS, Kind::Function),
        _ if cursor.names_stream() => {
            let sources = if previous.is_word("from") { vocabulary::sources() } else { Vec::new() };
            [defined_items(cursor, is_stream, Kind::Variable), items(sources, Kind::Function)].concat()
        }
        _ => in_expression(cursor),
    }
}

fn is_sink_option(name: Cursor) -> bool {
    name.is_word("late") || name.is_word("rejects")
}

/// After a comma in the brackets of a source, a sink, a store or a window.
fn options_of_endpoint(cursor: Cursor) -> Option<Vec<&'static str>> {
    let bracket = cursor.open_bracket().filter(|bracket| *bracket.token() == Token::OpenRound)?;
    let callee = bracket.previous()?;
    let (name, before) = (callee.name()?, callee.previous()?);
    if !cursor.follows(Token::Comma) && name != "memory" {
        return None;
    }
    let is_option_value = *before.token() == Token::Colon;
    if before.is_word("into") || (is_option_value && before.previous().is_some_and(is_sink_option)) {
        Some(vocabulary::sink_options(name))
    } else if (before.is_word("from") || is_option_value) && vocabulary::sources().contains(&name) {
        Some(vocabulary::source_options(name))
    } else if before.is_word("window") {
        Some(WINDOW_OPTIONS.to_vec())
    } else if STORES.contains(&name) && cursor.statement_start().is_word("state") {
        Some(STATE_OPTIONS.to_vec())
    } else {
        None
    }
}

/// After the colon of a param, of a query's argument, or of a field in `schema:`, `key:` or `value:`.
fn takes_type(cursor: Cursor) -> bool {
    let mut brackets = std::iter::successors(cursor.open_bracket(), |bracket| bracket.open_bracket());
    let declares_fields = |bracket: Cursor| {
        let option = bracket.previous().and_then(Cursor::previous).filter(|_| bracket.follows(Token::Colon));
        option.is_some_and(|option| ["schema", "key", "value"].iter().any(|word| option.is_word(word)))
    };
    let is_in_head = cursor.earlier().all(|earlier| *earlier.token() != Token::Assign);
    let statement = cursor.statement_start();
    (is_in_head && (statement.is_word("param") || statement.is_word("query"))) || brackets.any(declares_fields)
}

/// Whether its step comes after a `window`, with at most a `group_by` in between.
fn is_in_window(cursor: Cursor) -> bool {
    let mut earlier_steps = cursor.earlier().filter(|earlier| earlier.follows(Token::Pipe)).skip(1);
    earlier_steps.find(|step| !step.is_word("group_by")).is_some_and(|step| step.is_word("window"))
}

fn in_expression(cursor: Cursor) -> Vec<Value> {
    let operator = cursor.operator().and_then(Cursor::name).unwrap_or_default();
    let mut all = [cursor.fields_before(), cursor.fields_of_other_input()]
        .map(|fields| typed_items(fields, Kind::Field))
        .concat();
    if operator == "each" {
        all.extend(items(cursor.earlier_items().filter_map(Cursor::name), Kind::Field));
    }
    if operator == "aggregate" && is_in_window(cursor) {
        all.extend(items(["window_start", "window_end"], Kind::Field));
    }
    let functions = vocabulary::functions();
    if cursor.follows(Token::Comma) {
        let callee = cursor.open_bracket().and_then(Cursor::previous).and_then(Cursor::name);
        match callee {
            None if cursor.operator().is_none() && cursor.statement_start().is_word("table") => {
                return option_items(vocabulary::operator_options("table"));
            }
            None => all.extend(option_items(vocabulary::operator_options(operator))),
            Some(name) if functions.iter().any(|it| it.name == name && it.takes_zone) => {
                all.extend(option_items(&["zone"]))
            }
            Some(_) => {}
        }
    }
    if ["project", "drop", "rename", "unpivot"].contains(&operator) {
        return all;
    }
    all.extend(items(cursor.parameters().iter().filter_map(|parameter| parameter.name()), Kind::Variable));
    all.extend(defined_items(cursor, is_callable, Kind::Function));
    for function in functions.iter().filter(|it| !it.is_aggregate || OPERATORS_WITH_AGGREGATES.contains(&operator)) {
        let (kind, usage) = (Kind::Function as u8, function.usage.join(", "));
        all.push(json!({"label": function.name, "kind": kind, "detail": usage, "documentation": function.help}));
    }
    all
}
