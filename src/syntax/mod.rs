//! From text to a syntax tree, and back to tidy text.
//!
//! `lexer` cuts the text into tokens. Almost no word is reserved, so `keywords` then decides by position which names
//! are keywords. `grammar/trq.lalrpop` builds the tree of `ast`. Where it cannot, `errors` says what went wrong in a
//! user's terms, `hints` and `habits` guess what was meant, and `statements` finds where to go on. `format` is `trq fmt`.

pub mod ast;
mod errors;
mod format;
mod habits;
mod hints;
mod keywords;
mod lexer;
mod statements;
#[cfg(test)]
mod tests;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unused_imports)]
    grammar,
    "/trq.rs"
);

pub use format::format;
#[cfg(test)]
pub use format::tests::{checked_format, scattered};

use crate::support::diagnostic::{Diagnostic, in_order};
use lexer::Spanned;

pub const MAX_PROGRAM_BYTES: usize = 1 << 20;

/// Gives the statements, or every error that does not just follow from another.
pub fn parse(text: &str) -> Result<Vec<ast::Statement>, Vec<Diagnostic>> {
    if text.len() > MAX_PROGRAM_BYTES {
        let help = "keep data in a file, and read it with a source or a `table`";
        return Err(vec![Diagnostic::new("the program is larger than the limit of 1 MiB").help(help)]);
    }
    let (tokens, mut errors) = lexer::tokenize(text).map_err(|error| vec![error])?;
    let statements = statements::parse_all(text, &tokens, &mut errors);
    if errors.is_empty() { Ok(statements) } else { Err(in_order(errors)) }
}

/// Parses one expression, such as the value of a `--param`.
pub fn parse_expression(text: &str) -> Option<ast::Expr> {
    let (tokens, _) = lexer::tokenize(text).ok().filter(|(_, errors)| errors.is_empty())?;
    grammar::ExprParser::new().parse(triples(&tokens)).ok()
}

fn triples(tokens: &[Spanned]) -> impl Iterator<Item = Result<(usize, lexer::Token, usize), Diagnostic>> {
    tokens.iter().map(|token| Ok((token.span.start as usize, token.token.clone(), token.span.end as usize)))
}
