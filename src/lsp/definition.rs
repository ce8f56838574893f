//! Where a name is defined.

use std::ops::Range;

use super::cursor::{Cursor, is_callable};
use crate::runtime::editor::Analysis;
use crate::support::diagnostic::Span;
use crate::syntax::Token;
use crate::syntax::ast::{Expr, Name, Pipeline, Statement};

/// For the name of a param, a function, a stream or a state, also where a test or its own statement has it.
pub fn defining_statement(cursor: Cursor<'_>) -> Option<&Statement> {
    let is_param = |statement: &Statement| matches!(statement, Statement::Param { .. });
    let is_own = |statement: &Statement| statement.name().is_some_and(|name| name.span == cursor.span());
    if cursor.follows(Token::Dollar) {
        cursor.statement(is_param)
    } else if let Some(own) = cursor.statement(is_own) {
        Some(own)
    } else if cursor.precedes(Token::OpenRound) {
        cursor.statement(is_callable)
    } else if cursor.names_stream() {
        cursor.stream()
    } else if cursor.statement_start().is_word("test") && cursor.precedes(Token::Colon) {
        cursor.stream().or_else(|| cursor.statement(is_param))
    } else {
        None
    }
}

/// For `$name` in a query that has such an argument: its name, and its type if it has one.
pub fn query_argument(cursor: Cursor<'_>) -> Option<&(Name, Option<Expr>)> {
    let arguments = if cursor.follows(Token::Dollar) { cursor.query_arguments() } else { &[] };
    arguments.iter().find(|(name, _)| Some(name.text.as_str()) == cursor.name())
}

/// The position of a file among the program's, and some bytes of it.
pub fn definition(cursor: Cursor) -> Option<(usize, Range<usize>)> {
    let map = &cursor.analysis.text.map;
    if let Some(file) = map.files.iter().position(|file| file.imported_at == Some(cursor.span())) {
        return Some((file, 0..0));
    }
    let name = cursor.name()?;
    if let Some((argument, _)) = query_argument(cursor) {
        return Some(map.locate(argument.span));
    }
    let span = match defining_statement(cursor) {
        Some(statement) => statement.name()?.span,
        None if cursor.follows(Token::Dot) || cursor.precedes(Token::OpenRound) => return None,
        None => match cursor.parameters().into_iter().find(|parameter| parameter.name() == Some(name)) {
            Some(parameter) => parameter.span(),
            None => field_definition(cursor, name)?,
        },
    };
    Some(map.locate(span))
}

/// The last `name =` in the steps before, here or in the streams that this one is read from. Failing that, the source.
fn field_definition(cursor: Cursor, name: &str) -> Option<Span> {
    let analysis = cursor.analysis;
    let pipelines = || analysis.statements.iter().filter_map(|statement| Some((statement, statement.pipeline()?)));
    let (_, mut pipeline) = pipelines().rfind(|(_, pipeline)| pipeline.source.span.start < cursor.span().start)?;
    let mut end = if cursor.precedes(Token::Assign) {
        u32::min(cursor.span().end, pipeline.span().end)
    } else {
        cursor.operator()?.span().start
    };
    loop {
        if let Some(assigned) = last_assignment(analysis, pipeline, end, name) {
            return Some(assigned);
        }
        let source = &pipeline.source;
        let is_read = |(statement, earlier): &(&Statement, &Pipeline)| {
            earlier.span().end < source.span.start && statement.name().is_some_and(|name| name.text == source.name.text)
        };
        let Some((_, earlier)) = pipelines().find(is_read).filter(|_| source.arguments.is_none()) else {
            return analysis.rows.get(&source.span.end)?.iter().any(|field| field.name == name).then_some(source.span);
        };
        (pipeline, end) = (earlier, earlier.span().end);
    }
}

fn last_assignment(analysis: &Analysis, pipeline: &Pipeline, end: u32, name: &str) -> Option<Span> {
    let mut pairs = analysis
        .tokens
        .windows(2)
        .filter(|pair| pair[0].span.start >= pipeline.source.span.end && pair[0].span.end <= end);
    pairs.rfind(|pair| pair[0].token.name() == Some(name) && pair[1].token == Token::Assign).map(|pair| pair[0].span)
}
