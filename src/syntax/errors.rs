//! Turns the parser's complaint into a message for a person, with no token names from the grammar.

use super::keywords::{self, Keyword};
use super::lexer::{Spanned, Token, starts_line};
use super::{hints, other_languages};
use crate::support::diagnostic::{Diagnostic, Span, name_list, nearest};

/// `stop` is the position of the token that the parser could not take, or the number of tokens if it needed another.
pub fn explain(text: &str, tokens: &[Spanned], stop: usize, expected: &[String]) -> Diagnostic {
    let (before, after) = tokens.split_at(stop);
    let context = ErrorContext { text, before, after, expected };
    if let Some(comment) = context.foreign_comment() {
        return other_languages::foreign_comment(comment);
    }
    match (context.previous(), after.first()) {
        (None, Some(Spanned { token: Token::Word(word), span })) => unknown_statement(word, *span),
        (None, Some(Spanned { token: Token::Pipe, span })) => Diagnostic::at(*span, "this step belongs to no pipeline")
            .help("a pipeline starts with `from`, and a `;` ends it"),
        (Some(Token::Pipe), Some(Spanned { token: Token::Word(word), span })) => unknown_operator(word, *span),
        _ => context.missing_separator().unwrap_or_else(|| context.unexpected()),
    }
}

fn unknown_statement(word: &str, span: Span) -> Diagnostic {
    let error = Diagnostic::at(span, format!("a statement cannot start with `{word}`"));
    match other_languages::statement(word) {
        Some(help) => error.help(help),
        None if keywords::is_operator(word) => error
            .help(format!("an operator follows a source and a `|`: from csv(\"file.csv\") | {word} …"))
            .help("a `;` ends a pipeline, so none stands between its steps"),
        None if nearest(word, keywords::statements()).is_some() => error.suggest(word, keywords::statements()),
        None => error
            .help(r#"a pipeline starts with its source: from csv("file.csv") | …"#)
            .help(format!("a statement starts with one of {}", name_list(keywords::statements()))),
    }
}

fn unknown_operator(word: &str, span: Span) -> Diagnostic {
    let error = Diagnostic::at(span, format!("there is no operator `{word}`"));
    match other_languages::operator(word) {
        Some(help) => error.help(help),
        None if keywords::starts_statement(word) => error.help("it starts a statement: put `;` in place of the `|`"),
        None if nearest(word, keywords::operators()).is_some() => error.suggest(word, keywords::operators()),
        None => error.help(format!("the operators are {}", keywords::operators().collect::<Vec<_>>().join(", "))),
    }
}

/// A statement's tokens, cut where the parser stopped.
pub struct ErrorContext<'a> {
    text: &'a str,
    pub before: &'a [Spanned],
    pub after: &'a [Spanned],
    /// The grammar's names of the tokens that could have come.
    expected: &'a [String],
}

impl ErrorContext<'_> {
    fn unexpected(&self) -> Diagnostic {
        let wanted = self.wanted();
        let mut error = match self.after.first() {
            Some(found) if found.token.closes() && self.open_bracket().is_none() && !self.expects("literal") => {
                return Diagnostic::at(found.span, format!("this `{}` closes nothing", self.text_of(found)));
            }
            Some(found) => {
                Diagnostic::at(found.span, format!("expected {wanted}, but found `{}`", self.text_of(found)))
            }
            None => {
                let last = self.before.last().map_or(Span::default(), |token| token.span);
                Diagnostic::at(last, format!("expected {wanted} after this, but the statement ends"))
            }
        };
        let ends_something =
            self.found().is_none_or(|found| matches!(found, Token::Pipe | Token::Semicolon) || found.closes());
        if let Some(open) = self.open_bracket()
            && ends_something
            && !self.closes_later()
            && open.token.closer().as_ref() != self.found()
            && Some(open.span) != error.details().span
        {
            error = error.related(open.span, "this is still open");
        }
        error.maybe_help(hints::hint(self))
    }

    /// A forgotten `|` or `;`.
    fn missing_separator(&self) -> Option<Diagnostic> {
        let (found, last) = (self.after.first()?, self.before.last()?);
        // `peek` takes the next line's operator for its label, and so the parser stops one token late.
        let is_late = self.follows(&[Token::Keyword(Keyword::Peek)], 1) && starts_line(self.text, last.span);
        let (found, last) = if is_late { (last, &self.before[self.before.len() - 2]) } else { (found, last) };
        let Token::Word(word) = &found.token else { return None };
        let could_end_here = self.open_bracket().is_none() && !self.expects("word") && !self.lacks_else();
        let starts_its_line = starts_line(self.text, found.span);
        let has_more = self.after.get(1).is_some_and(|next| !matches!(next.token, Token::Pipe | Token::Comma));
        if !could_end_here || !(starts_its_line || has_more) {
            return None;
        }
        if keywords::is_operator(word) && self.is_in_pipeline() {
            let error = Diagnostic::at(found.span, format!("a `|` is missing before `{word}`"));
            return Some(error.help("each step of a pipeline starts with `|`"));
        }
        if keywords::starts_statement(word) {
            let error = Diagnostic::at(last.span, "a `;` is missing after this");
            return Some(error.related(found.span, "the next statement").help("statements are separated by `;`"));
        }
        None
    }

    /// `--` and `//` are operators too, so the parser stops only somewhere among the words after them.
    fn foreign_comment(&self) -> Option<Span> {
        let stop = self.after.first().or(self.before.last())?.span;
        let line_start = self.text[..stop.start as usize].rfind(['\n', '\r']).map_or(0, |at| at as u32);
        let on_line = self.before.iter().chain(self.after.first()).filter(|token| token.span.start >= line_start);
        for token in on_line {
            let rest = &self.text[token.span.start as usize..];
            let is_prose = || matches!(self.found(), Some(Token::Word(_))) || token.span == stop;
            let is_mark = match token.token {
                Token::Minus => rest.starts_with("-- "),
                Token::DoubleSlash => is_prose() && !self.after.is_empty(),
                _ => false,
            };
            if is_mark {
                return Some(Span { start: token.span.start, end: token.span.start + 2 });
            }
        }
        None
    }

    /// What could have come, in a user's words.
    fn wanted(&self) -> String {
        let classes = [("literal", "a value"), ("filter", "an operator"), ("let", "a statement"), ("word", "a name")];
        if let Some((_, class)) = classes.iter().find(|(terminal, _)| self.expects(terminal)) {
            return (*class).into();
        }
        // The parser's tables merge contexts, so they allow more than could really come.
        let closer = self.open_bracket().map(|open| match open.token {
            Token::OpenRound => ")",
            Token::OpenSquare => "]",
            _ => "}",
        });
        let candidates: &[&str] = if self.lacks_then() && self.expects("then") {
            &["then"]
        } else if self.lacks_else() && self.expects("else") {
            &["else"]
        } else if self.expects("+") || self.expects("or") {
            // After a value any binary operator could follow, and naming those would bury what is missing.
            &["into", ",", closer.unwrap_or("|")]
        } else {
            &["from", "=", ":", "(", "{", "null", "in", "by", "on", "into", ",", closer.unwrap_or("|")]
        };
        let possible = candidates.iter().filter(|terminal| self.expects(terminal));
        let named: Vec<String> = possible.map(|terminal| format!("`{terminal}`")).collect();
        match &named[..] {
            [] => "the end of the statement".into(),
            [only] if only == "`|`" => "the end of the step".into(),
            _ => named.join(" or "),
        }
    }

    pub fn expects(&self, terminal: &str) -> bool {
        self.expected.iter().any(|name| name.trim_matches('"') == terminal)
    }

    pub fn previous(&self) -> Option<&Token> {
        self.before.last().map(|token| &token.token)
    }

    pub fn found(&self) -> Option<&Token> {
        self.after.first().map(|token| &token.token)
    }

    /// Whether these tokens come just before the last `skipped` ones.
    pub fn follows(&self, tokens: &[Token], skipped: usize) -> bool {
        self.before.iter().rev().skip(skipped).take(tokens.len()).map(|token| &token.token).eq(tokens.iter().rev())
    }

    /// A token's text, cut short if it is long.
    pub fn text_of(&self, token: &Spanned) -> &str {
        let text = self.text[token.span.range()].lines().next().unwrap_or_default();
        text.char_indices().nth(40).map_or(text, |(end, _)| &text[..end])
    }

    pub fn open_bracket(&self) -> Option<&Spanned> {
        self.open_position().map(|position| &self.before[position])
    }

    /// The token before the innermost open bracket.
    pub fn before_bracket(&self) -> Option<&Token> {
        Some(&self.before[self.open_position()?.checked_sub(1)?].token)
    }

    /// Whether the innermost open bracket has its partner further on.
    pub fn closes_later(&self) -> bool {
        let Some(open) = self.open_bracket() else { return false };
        let mut depth = 0;
        let closing = self.after.iter().find(|token| {
            depth += i32::from(token.token.opens()) - i32::from(token.token.closes());
            depth < 0
        });
        closing.is_some_and(|closing| open.token.closer().as_ref() == Some(&closing.token))
    }

    fn open_position(&self) -> Option<usize> {
        let mut depth = 0;
        self.before.iter().rposition(|token| {
            depth += i32::from(token.token.closes()) - i32::from(token.token.opens());
            depth < 0
        })
    }

    pub fn statement(&self) -> Option<Keyword> {
        self.before.first()?.token.keyword()
    }

    /// The tokens of the step that is being read, after its `|`. A pipeline in brackets that has ended is part of it.
    fn step(&self) -> Option<&[Spanned]> {
        let mut closed = 0usize;
        let pipe = self.before.iter().rposition(|token| {
            closed = (closed + usize::from(token.token.closes())).saturating_sub(usize::from(token.token.opens()));
            closed == 0 && token.token == Token::Pipe
        })?;
        Some(&self.before[pipe + 1..])
    }

    pub fn operator(&self) -> Option<Keyword> {
        // No operator has come yet in `join (from …`.
        let inside_bracket = self.open_position().map_or(&[][..], |open| &self.before[open + 1..]);
        let starts_pipeline = inside_bracket.first().is_some_and(|first| first.token == Token::Keyword(Keyword::From));
        if starts_pipeline && inside_bracket.iter().all(|token| token.token != Token::Pipe) {
            return None;
        }
        self.step()?.first()?.token.keyword()
    }

    pub fn is_after_where(&self) -> bool {
        self.step().unwrap_or_default().iter().any(|token| token.token == Token::Keyword(Keyword::Where))
    }

    fn is_in_pipeline(&self) -> bool {
        self.count(Token::Keyword(Keyword::From)) > 0
    }

    fn count(&self, wanted: Token) -> usize {
        self.before.iter().filter(|token| token.token == wanted).count()
    }

    pub fn lacks_then(&self) -> bool {
        // The `if` of a comprehension follows a value, and has no `then`.
        let is_filter = |pair: &&[Spanned]| pair[0].token.ends_value() && pair[1].token == Token::If;
        self.count(Token::If) - self.before.windows(2).filter(is_filter).count() > self.count(Token::Then)
    }

    pub fn lacks_else(&self) -> bool {
        self.count(Token::Then) > self.count(Token::Else)
    }
}
