//! What a name means, in Markdown.

use super::cursor::{Cursor, fields_of};
use super::definition::{defining_statement, query_argument};
use crate::bind::vocabulary;
use crate::data::{Field, quote_name};
use crate::runtime::editor::Analysis;
use crate::syntax::ast::Statement;
use crate::syntax::{self, Token};

const MAX_SHOWN_FIELDS: usize = 60;

pub fn hover(cursor: Cursor) -> Option<String> {
    let (name, analysis) = (cursor.name()?, cursor.analysis);
    if let Some((_, ty)) = query_argument(cursor) {
        let ty = ty.as_ref().map_or("string", |ty| &analysis.text.content[ty.span.range()]);
        return Some(code(&format!("{name}: {ty}")));
    }
    match defining_statement(cursor) {
        Some(Statement::Param { .. }) => {
            let param = analysis.params.iter().find(|param| param.name == name)?;
            return Some(code(&format!("param {param}")));
        }
        Some(statement @ (Statement::Function(_) | Statement::Aggregator(_))) => {
            return as_written(analysis, statement);
        }
        Some(stream) => return rows(fields_of(analysis, stream)).or_else(|| as_written(analysis, stream)),
        None => {}
    }
    if cursor.follows(Token::Pipe) || cursor.previous().is_none() || cursor.names_stream() {
        return rows(cursor.fields_after());
    }
    if cursor.precedes(Token::OpenRound) {
        let function = vocabulary::functions().into_iter().find(|function| function.name == name)?;
        return Some(format!("{}\n\n{}", code(&function.usage.join("\n")), function.help));
    }
    Some(code(&format!("{}: {}", quote_name(name), cursor.ty()?)))
}

fn code(text: &str) -> String {
    format!("```trq\n{text}\n```")
}

fn rows(fields: &[Field]) -> Option<String> {
    let mut lines: Vec<String> = fields.iter().take(MAX_SHOWN_FIELDS).map(Field::to_string).collect();
    if fields.len() > lines.len() {
        lines.push(format!("# and {} more", fields.len() - lines.len()));
    }
    if lines.is_empty() { None } else { Some(code(&lines.join("\n"))) }
}

/// A statement's text, with the comment right above it as its help.
fn as_written(analysis: &Analysis, statement: &Statement) -> Option<String> {
    let (text, name) = (&analysis.text.content, statement.name()?.span);
    let statements = syntax::split_statements(&analysis.tokens);
    let tokens = statements.into_iter().find(|tokens| tokens.iter().any(|token| token.span == name))?;
    let range = tokens[0].span.to(tokens[tokens.len() - 1].span).range();
    let above =
        text[..range.start].lines().rev().map(|line| line.rsplit_once(";;").map_or(line, |(_, own)| own).trim());
    let mut comment: Vec<&str> = above.map_while(|line| Some(line.strip_prefix('#')?.trim())).collect();
    comment.reverse();
    Some(format!("{}\n\n{}", code(&text[range]), comment.join("\n")).trim_end().to_owned())
}
