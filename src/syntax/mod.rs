//! From text to a syntax tree.
//!
//! `lexer` cuts the text into tokens. Almost no word is reserved, so `keywords` then decides by position which names
//! are keywords. `grammar/trq.lalrpop` builds the tree of `ast`, and `errors` says what went wrong in a user's terms.

pub mod ast;
mod errors;
mod keywords;
mod lexer;
#[cfg(test)]
mod tests;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unused_imports)]
    grammar,
    "/trq.rs"
);

use crate::diagnostic::Diagnostic;
use lexer::Spanned;

pub const MAX_PROGRAM_BYTES: usize = 1 << 20;

/// Gives the statements, or an error for each statement that is not well formed.
pub fn parse(text: &str) -> Result<Vec<ast::Statement>, Vec<Diagnostic>> {
    if text.len() > MAX_PROGRAM_BYTES {
        return Err(vec![Diagnostic::new("the program is larger than the limit of 1 MiB")]);
    }
    let tokens = lexer::tokenize(text)?;
    let (mut statements, mut errors) = (Vec::new(), Vec::new());
    for statement in tokens.split(|token| token.token == lexer::Token::Semicolon).filter(|tokens| !tokens.is_empty()) {
        match parse_statement(text, statement) {
            Ok(statement) => statements.push(statement),
            Err(error) => errors.push(error),
        }
    }
    if errors.is_empty() { Ok(statements) } else { Err(errors) }
}

fn parse_statement(text: &str, tokens: &[Spanned]) -> Result<ast::Statement, Diagnostic> {
    let tokens = keywords::classify(tokens)?;
    grammar::StatementParser::new().parse(triples(&tokens)).map_err(|error| errors::explain(text, &tokens, error))
}

/// Parses one expression, such as the value of a `--param`.
pub fn parse_expression(text: &str) -> Option<ast::Expr> {
    grammar::ExprParser::new().parse(triples(&lexer::tokenize(text).ok()?)).ok()
}

fn triples(tokens: &[Spanned]) -> impl Iterator<Item = Result<(usize, lexer::Token, usize), Diagnostic>> {
    tokens.iter().map(|token| Ok((token.span.start as usize, token.token.clone(), token.span.end as usize)))
}
