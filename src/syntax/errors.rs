//! Turns the parser's complaint into a message for a person, with no token names from the grammar.

use lalrpop_util::ParseError;

use super::keywords::{self, Keyword};
use super::lexer::{Spanned, Token};
use crate::diagnostic::{Diagnostic, Span};

pub fn explain(text: &str, tokens: &[Spanned], error: ParseError<usize, Token, Diagnostic>) -> Diagnostic {
    let (start, expected) = match error {
        ParseError::User { error } => return error,
        ParseError::UnrecognizedToken { token: (start, ..), expected } => (start, expected),
        ParseError::ExtraToken { token: (start, ..) } | ParseError::InvalidToken { location: start } => (start, vec![]),
        ParseError::UnrecognizedEof { expected, .. } => (text.len(), expected),
    };
    let (before, after) = tokens.split_at(tokens.partition_point(|token| (token.span.start as usize) < start));
    let place = Place { text, before, after };
    let wanted = wanted(&expected, &place);
    let error = match after.first() {
        Some(found) => Diagnostic::at(found.span, format!("expected {wanted}, but found `{}`", place.text_of(found))),
        None => {
            let last = before.last().map_or(Span::default(), |token| token.span);
            Diagnostic::at(last, format!("expected {wanted} after this, but the statement ends"))
        }
    };
    let error = match place.open_bracket() {
        Some(open) if after.first().is_none_or(|found| found.token == Token::Pipe || found.token.closes()) => {
            if Some(open.span) == error.details().span { error } else { error.related(open.span, "this is still open") }
        }
        _ => error,
    };
    error.maybe_help(place.hint(&expected))
}

/// A statement's tokens, cut where the parser stopped.
struct Place<'a> {
    text: &'a str,
    before: &'a [Spanned],
    after: &'a [Spanned],
}

fn expects(expected: &[String], terminal: &str) -> bool {
    expected.iter().any(|name| name.trim_matches('"') == terminal)
}

fn wanted(expected: &[String], place: &Place) -> String {
    let has = |terminal| expects(expected, terminal);
    if !has("literal") && place.lacks_else() {
        return "`else`".into();
    }
    if has("literal") {
        return "a value".into();
    }
    if has("filter") {
        return "an operator".into();
    }
    if has("let") {
        return "a statement".into();
    }
    if has("word") {
        return "a name".into();
    }
    let closer = place.open_bracket().map(|open| match open.token {
        Token::OpenRound => ")",
        Token::OpenSquare => "]",
        _ => "}",
    });
    // After a value any binary operator could follow, and naming those would bury what is missing.
    let notable = ["then", "else", "into", ",", closer.unwrap_or("|")];
    let all = ["from", "=", ":", "(", "{", "null", "in", "by", "on", "into", ",", closer.unwrap_or("|")];
    let candidates: &[&str] = if has("+") || has("or") { &notable } else { &all };
    let named: Vec<String> = candidates.iter().filter(|name| has(name)).map(|name| format!("`{name}`")).collect();
    if named.is_empty() { "the end of the statement".into() } else { named.join(" or ") }
}

impl Place<'_> {
    fn text_of(&self, token: &Spanned) -> &str {
        let text = &self.text[token.span.range()];
        text.char_indices().nth(40).map_or(text, |(end, _)| &text[..end])
    }

    fn open_bracket(&self) -> Option<&Spanned> {
        let mut open = Vec::new();
        for token in self.before {
            if token.token.opens() {
                open.push(token);
            } else if token.token.closes() {
                open.pop();
            }
        }
        open.pop()
    }

    fn operator(&self) -> Option<Keyword> {
        let after_pipe = self.before.windows(2).rev().find(|pair| pair[0].token == Token::Pipe)?;
        if let Token::Keyword(keyword) = after_pipe[1].token { Some(keyword) } else { None }
    }

    fn lacks_else(&self) -> bool {
        let count = |wanted: Token| self.before.iter().filter(|token| token.token == wanted).count();
        count(Token::Then) > count(Token::Else)
    }

    fn is_in_join_or_merge(&self) -> bool {
        use Keyword::*;
        matches!(self.operator(), Some(Merge | Join | LeftJoin | RightJoin | FullJoin))
    }

    fn hint(&self, expected: &[String]) -> Option<String> {
        use Token::*;
        let previous = self.before.last().map(|token| &token.token);
        let Some(found) = self.after.first() else {
            if self.operator() == Some(self::Keyword::PersistentAggregate) && expects(expected, "into") {
                return Some(
                    "name the state that keeps the results: `persistent_aggregate count() into counts`".into(),
                );
            }
            return self.lacks_else().then(|| "an `if` needs an `else`; `else null` will do".into());
        };
        let next = self.after.get(1).map(|token| &token.token);
        let hint = match (previous, &found.token) {
            (Some(OpenRound), Star) if next == Some(&CloseRound) => "`count()` counts all rows",
            (_, Assign)
                if self.open_bracket().is_some_and(|open| open.token == OpenCurly) && expects(expected, ":") =>
            {
                "a record's fields are written `{name: value}`"
            }
            (_, Assign) if self.operator() == Some(self::Keyword::Project) => {
                "`map` computes fields; `project` keeps them"
            }
            (_, Assign) if expects(expected, "==") && self.open_bracket().is_some() => {
                "write `==` to compare, or `name: value` for an option"
            }
            (_, Assign) if expects(expected, "==") => "write `==` to compare",
            (_, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual) if expects(expected, "and") => {
                "comparisons do not chain: write `a < b and b < c`"
            }
            (_, If | Not) if expects(expected, "literal") => "put round brackets around it",
            (_, OpenRound | Dot | And | Less | Greater | NotEqual) if self.is_in_join_or_merge() => {
                "name the other stream with `let`; a join's keys are plain fields: `join other on id, x == y`"
            }
            (Some(Keyword(_)), Star) => "every field is kept unless an operator removes it",
            (Some(Keyword(self::Keyword::Distinct)), _) => "`distinct` compares whole rows: put `project` before it",
            (Some(Keyword(_)), OpenRound) if !expects(expected, "(") => "an operator takes no round brackets",
            (Some(Keyword(self::Keyword::From)), Literal(_)) => r#"name the file's format: from csv("file.csv")"#,
            (Some(Keyword(self::Keyword::Into)), Literal(_)) => r#"name the file's format: into csv("file.csv")"#,
            (_, Dot) if expects(expected, "|") => "operators are joined with `|`",
            (_, Comma) if self.open_bracket().is_some_and(|open| open.token == OpenRound) => {
                "a list is written `[1, 2]`"
            }
            _ if self.operator() == Some(self::Keyword::Project)
                && !found.token.is_name()
                && expects(expected, "|") =>
            {
                "`map` computes fields; `project` keeps them"
            }
            (_, DoubleSlash) => "a comment starts with `#`",
            (_, Pipe) if self.lacks_else() => "an `if` needs an `else`; `else null` will do",
            (_, Word(word)) => return self.hint_for_word(word, expected),
            (_, And | Or | Not | In | Is | If | Then | Else | Null) if expects(expected, "word") => {
                return Some(format!("this word is reserved; as a name it needs backticks: `{}`", self.text_of(found)));
            }
            _ => return None,
        };
        Some(hint.into())
    }

    fn hint_for_word(&self, word: &str, expected: &[String]) -> Option<String> {
        let previous = self.before.last().map_or("", |token| self.text_of(token));
        let lower = word.to_lowercase();
        Some(match lower.as_str() {
            _ if previous == "by" && self.operator() == Some(Keyword::Sort) => "write `sort KEY`, with no `by`".into(),
            _ if previous.eq_ignore_ascii_case("distinct") => "write `count_distinct(x)`".into(),
            _ if previous.eq_ignore_ascii_case("case") => "write `if C then A else B`".into(),
            _ if keywords::is_operator(word) && expects(expected, "|") => format!("is a `|` missing before `{word}`?"),
            _ if keywords::starts_statement(word) => format!("is a `;` missing before `{word}`?"),
            "as" => "the name comes first: `name = value`".into(),
            "like" | "ilike" => "use `contains`, `starts_with`, `ends_with` or `matches`".into(),
            "between" => "write `x >= low and x <= high`".into(),
            "and" | "or" | "not" | "in" | "is" | "null" | "asc" | "desc" => format!("write `{lower}` in small letters"),
            _ => match keywords::habit(word) {
                Some(habit) => format!("{habit}, after a `|`"),
                None if self.before.last()?.token.is_name() => "a name with a space in it needs backticks".into(),
                None => return None,
            },
        })
    }
}
