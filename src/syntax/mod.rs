//! From text to a syntax tree, and back to tidy text.
//!
//! Almost no word is reserved, so that a field may be called `from` or `desc`. The lexer therefore gives plain words,
//! and a second pass marks those that stand where only a keyword can:
//!
//! ```text
//! text        from    orders  |  sort     desc  desc
//! lexer       word    word    |  word     word  word
//! keywords    FROM    word    |  SORT     word  DESC
//! ```
//!
//! The grammar, `grammar/trq.lalrpop`, then parses one statement at a time into the tree of [`ast`], and checks no name
//! or type. Where it stops, the tokens around that point are used to say what is wrong and to guess what was meant,
//! often something from SQL. Parsing goes on from the next step or statement, so that one run reports each mistake.

pub mod ast;
mod errors;
mod format;
mod hints;
pub mod keywords;
mod lexer;
pub mod names;
mod other_languages;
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

pub use lexer::{Spanned, Token};
pub use statements::split as split_statements;

use crate::support::diagnostic::{Diagnostic, in_order};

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

/// Whatever parses of a program that is being written.
pub fn parse_leniently(text: &str) -> Vec<ast::Statement> {
    statements::parse_leniently(text, &tokens(text))
}

/// The tokens, with no keyword marked. There are none if the text is too long, or a quote in it is left open for lines.
pub fn tokens(text: &str) -> Vec<Spanned> {
    if text.len() > MAX_PROGRAM_BYTES {
        return Vec::new();
    }
    lexer::tokenize(text).map_or_else(|_| Vec::new(), |(tokens, _)| tokens)
}

/// Parses one expression, such as the value of a `--param`.
pub fn parse_expression(text: &str) -> Option<ast::Expr> {
    let (tokens, errors) = lexer::tokenize(text).ok()?;
    if !errors.is_empty() {
        return None;
    }
    grammar::ExprParser::new().parse(triples(&tokens)).ok()
}

/// The tokens in the form that the generated parser takes.
fn triples(tokens: &[Spanned]) -> impl Iterator<Item = Result<(usize, lexer::Token, usize), Diagnostic>> {
    tokens.iter().map(|token| Ok((token.span.start as usize, token.token.clone(), token.span.end as usize)))
}
