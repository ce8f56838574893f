//! Parses statement after statement, and goes on after an error from the next step or statement.

use lalrpop_util::ParseError;

use super::ast::{Statement, Step};
use super::lexer::{Spanned, Token, starts_line};
use super::{errors, grammar, keywords, other_languages, triples};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, Span};

/// Where parsing can start.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Statement,
    /// At the `|` of a step.
    Pipe,
    /// At a step whose `|` was forgotten.
    Operator,
}

pub fn parse_all(text: &str, tokens: &[Spanned], errors: &mut Vec<Diagnostic>) -> Vec<Statement> {
    let parser = Parser { text, tokens, is_enclosed: enclosed(tokens) };
    let mut statements = Vec::new();
    let mut next = Some((0, Start::Statement));
    while let Some((first, start)) = next
        && errors.len() <= MAX_ERRORS
    {
        let end = (first..tokens.len()).find(|&at| parser.ends_statement(at)).unwrap_or(tokens.len());
        next = if end < tokens.len() { Some((end + 1, Start::Statement)) } else { None };
        if first == end {
            continue;
        }
        match parser.parse(&tokens[first..end], start) {
            Ok(statement) => statements.push(statement),
            Err((offset, error)) => {
                errors.extend(error);
                let failed = tokens.partition_point(|token| token.span.start < offset).max(first + 1);
                // The rest of a statement of SQL is SQL too, and one error says enough about it.
                if matches!(&tokens[first].token, Token::Word(word) if other_languages::starts_sql(word)) {
                    continue;
                }
                next = (failed..end).find_map(|at| Some((at, parser.start_at(at)?))).or(next);
            }
        }
    }
    statements
}

/// The tokens of each statement, with its `;` if it has one.
pub fn split(tokens: &[Spanned]) -> Vec<&[Spanned]> {
    let mut is_enclosed = enclosed(tokens).into_iter();
    tokens.split_inclusive(|token| !is_enclosed.next().unwrap_or(false) && token.token == Token::Semicolon).collect()
}

/// What can be made of a program that is being written: the statements that parse, each without the steps that do not.
/// A statement that lacks its `;` ends where a line starts with the next one.
pub fn parse_leniently(text: &str, tokens: &[Spanned]) -> Vec<Statement> {
    let parser = Parser { text, tokens, is_enclosed: enclosed(tokens) };
    let (mut statements, mut first) = (Vec::new(), 0);
    while first < tokens.len() {
        let end = (first..tokens.len()).find(|&at| parser.ends_statement(at)).unwrap_or(tokens.len());
        match parser.try_parse(&tokens[first..end], Start::Statement) {
            Some(statement) => statements.push(statement),
            None => {
                let starts: Vec<usize> = (first + 1..end).filter(|&at| parser.may_start_statement(at)).collect();
                let bounds = [&[first], &starts[..], &[end]].concat();
                statements.extend(bounds.windows(2).filter_map(|part| parser.parse_by_steps(part[0], part[1])));
            }
        }
        first = end + 1;
    }
    statements
}

struct Parser<'a> {
    text: &'a str,
    tokens: &'a [Spanned],
    is_enclosed: Vec<bool>,
}

impl Parser<'_> {
    fn ends_statement(&self, at: usize) -> bool {
        self.tokens[at].token == Token::Semicolon && !self.is_enclosed[at]
    }

    fn may_start_statement(&self, at: usize) -> bool {
        let Spanned { token: Token::Word(word), span } = &self.tokens[at] else { return false };
        let has_name_after = self.tokens.get(at + 1).is_some_and(|next| next.token.is_name());
        let goes_on = self.tokens[at - 1].token == Token::Assign && word == "from";
        keywords::starts_statement(word) && has_name_after && !goes_on && starts_line(self.text, *span)
    }

    fn try_parse(&self, tokens: &[Spanned], start: Start) -> Option<Statement> {
        tokens.first()?;
        grammar::StatementParser::new().parse(triples(&classified(tokens, start))).ok()
    }

    fn parse_by_steps(&self, first: usize, end: usize) -> Option<Statement> {
        let pipes = (first + 1..end).filter(|&at| self.tokens[at].token == Token::Pipe && !self.is_enclosed[at]);
        let bounds: Vec<usize> = [first].into_iter().chain(pipes).chain([end]).collect();
        let mut statement = self.try_parse(&self.tokens[first..bounds[1]], Start::Statement)?;
        if let Some(pipeline) = statement.pipeline_mut() {
            pipeline.steps.extend(bounds[1..].windows(2).filter_map(|step| self.parse_step(step[0], step[1])));
        }
        Some(statement)
    }

    fn parse_step(&self, pipe: usize, end: usize) -> Option<Step> {
        self.try_parse(&self.tokens[pipe..end], Start::Pipe)?.pipeline_mut()?.steps.pop()
    }

    /// A failure has its offset in the text, and a message unless the lexer has given one.
    fn parse(&self, tokens: &[Spanned], start: Start) -> Result<Statement, (u32, Option<Diagnostic>)> {
        let tokens = classified(tokens, start);
        grammar::StatementParser::new().parse(triples(&tokens)).map_err(|error| match error {
            ParseError::User { error } => (error.details().span.map_or(u32::MAX, |span| span.end), Some(error)),
            ParseError::UnrecognizedToken { token: (offset, Token::Invalid, _), .. } => (offset as u32, None),
            ParseError::UnrecognizedToken { token: (offset, _, end), expected } => {
                let found = tokens.iter().rposition(|token| token.span == Span::new(offset, end)).unwrap_or(0);
                (offset as u32, Some(errors::explain(self.text, &tokens, found, &expected)))
            }
            ParseError::UnrecognizedEof { expected, .. } => {
                (u32::MAX, Some(errors::explain(self.text, &tokens, tokens.len(), &expected)))
            }
            ParseError::ExtraToken { .. } | ParseError::InvalidToken { .. } => {
                unreachable!("the grammar takes all of its input, and the lexer is ours")
            }
        })
    }

    /// Whether parsing can go on from this token. Without a `|`, a word is taken to start something only if it starts
    /// a line, and the line before ends in a value.
    fn start_at(&self, at: usize) -> Option<Start> {
        let (previous, token) = (&self.tokens[at - 1], &self.tokens[at]);
        if self.is_enclosed[at] {
            return None;
        }
        if token.token == Token::Pipe {
            return Some(Start::Pipe);
        }
        if !previous.token.ends_value() || !starts_line(self.text, token.span) {
            return None;
        }
        match &token.token {
            Token::Word(word) if keywords::is_operator(word) => Some(Start::Operator),
            Token::Word(word) if keywords::starts_statement(word) => Some(Start::Statement),
            _ => None,
        }
    }
}

/// Steps are parsed as those of a made-up pipeline.
fn classified(tokens: &[Spanned], start: Start) -> Vec<Spanned> {
    let head = [Token::Word("from".into()), Token::Word("_".into()), Token::Pipe];
    let missing = match start {
        Start::Statement => 0,
        Start::Pipe => 2,
        Start::Operator => 3,
    };
    let span = Span { start: tokens[0].span.start, end: tokens[0].span.start };
    let head = head.into_iter().take(missing).map(|token| Spanned { token, span });
    keywords::classify(&head.chain(tokens.iter().cloned()).collect::<Vec<_>>())
}

/// For each token, whether it is between brackets that match.
fn enclosed(tokens: &[Spanned]) -> Vec<bool> {
    let (mut open, mut depth_changes) = (Vec::<usize>::new(), vec![0i32; tokens.len()]);
    for (at, Spanned { token, .. }) in tokens.iter().enumerate() {
        if token.opens() {
            open.push(at);
        } else if let Some(opening) = open.pop_if(|opening| tokens[*opening].token.closer().as_ref() == Some(token)) {
            depth_changes[opening] += 1;
            depth_changes[at] -= 1;
        }
    }
    let (mut is_enclosed, mut depth) = (Vec::new(), 0);
    for change in depth_changes {
        depth += change;
        is_enclosed.push(depth > 0);
    }
    is_enclosed
}
