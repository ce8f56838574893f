//! Cuts a program's text into tokens.

use logos::{Lexer, Logos};

use super::ast::{Literal, too_deep};
use super::keywords::Keyword;
use super::other_languages;
use crate::data::{MAX_DECIMAL_DIGITS, MAX_NESTING, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct Spanned {
    pub token: Token,
    pub span: Span,
}

/// `None` for a character that starts no token.
type LexError = Option<Diagnostic>;

#[derive(Logos, Clone, Debug, PartialEq)]
#[logos(error = LexError, skip r"[\s\u{feff}]+")]
#[logos(skip(r"#[^\n\r]*", allow_greedy = true))]
pub enum Token {
    #[regex(r"[\p{Alphabetic}_][\p{Alphabetic}\p{M}\p{Nd}_]*", |lexer| lexer.slice().to_owned())]
    Word(String),
    /// Never a keyword.
    #[token("`", quoted_name)]
    QuotedName(String),
    #[regex(r"[0-9][0-9_]*(\.[0-9][0-9_]*)?([eE][+-]?[0-9]+)?", number)]
    #[regex(r#"["']"#, string)]
    #[regex(r#"r["']"#, raw_string)]
    #[token("true", |_| Literal::Bool(true))]
    #[token("false", |_| Literal::Bool(false))]
    Literal(Literal),

    /// Made from a word by `keywords::classify`.
    Keyword(Keyword),
    /// Put by `keywords::classify` before the names of `x, y in LIST`, which otherwise look like expressions.
    Binding,
    /// Put by `keywords::classify` before the comma of an operator's `, name: value`, which otherwise continues a list.
    StepOption,

    #[token("and")]
    And,
    #[token("or")]
    Or,
    #[token("not")]
    Not,
    #[token("in")]
    In,
    #[token("is")]
    Is,
    #[token("if")]
    If,
    #[token("then")]
    Then,
    #[token("else")]
    Else,
    #[token("null")]
    Null,

    #[token("|")]
    Pipe,
    #[token(";")]
    Semicolon,
    #[token(",")]
    Comma,
    #[token(":")]
    Colon,
    #[token(".")]
    Dot,
    #[token("$")]
    Dollar,
    #[token("=")]
    Assign,
    #[token("==")]
    Equal,
    #[token("!=")]
    NotEqual,
    #[token("<")]
    Less,
    #[token("<=")]
    LessOrEqual,
    #[token(">")]
    Greater,
    #[token(">=")]
    GreaterOrEqual,
    #[token("??")]
    Coalesce,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
    #[token("/")]
    Slash,
    #[token("//")]
    DoubleSlash,
    #[token("%")]
    Percent,
    #[token("(")]
    OpenRound,
    #[token(")")]
    CloseRound,
    #[token("[")]
    OpenSquare,
    #[token("]")]
    CloseSquare,
    #[token("{")]
    OpenCurly,
    #[token("}")]
    CloseCurly,

    /// Stands for text that has had its error, so that the parser adds none. Other languages' signs are taken whole.
    #[regex(r"&&|\|\||<>|===|!==|\*\*|=>|->|\|>|%>%|::|:=|\.\.|~=|=~")]
    #[regex(r"[“„‘]([^“”‘’\n]*[“”’])?")]
    Invalid,
}

impl Token {
    pub fn name(&self) -> Option<&str> {
        if let Token::Word(name) | Token::QuotedName(name) = self { Some(name) } else { None }
    }

    pub fn opens(&self) -> bool {
        matches!(self, Token::OpenRound | Token::OpenSquare | Token::OpenCurly)
    }

    pub fn closes(&self) -> bool {
        matches!(self, Token::CloseRound | Token::CloseSquare | Token::CloseCurly)
    }

    /// The bracket that closes this one.
    pub fn closer(&self) -> Option<Token> {
        match self {
            Token::OpenRound => Some(Token::CloseRound),
            Token::OpenSquare => Some(Token::CloseSquare),
            Token::OpenCurly => Some(Token::CloseCurly),
            _ => None,
        }
    }

    pub fn keyword(&self) -> Option<Keyword> {
        if let Token::Keyword(keyword) = self { Some(*keyword) } else { None }
    }

    /// Whether it is one that `keywords::classify` adds, and so has no text.
    pub fn is_marker(&self) -> bool {
        matches!(self, Token::Binding | Token::StepOption)
    }

    pub fn is_name(&self) -> bool {
        matches!(self, Token::Word(_) | Token::QuotedName(_))
    }

    /// Whether an expression can end with this token.
    pub fn ends_value(&self) -> bool {
        self.is_name() || self.closes() || matches!(self, Token::Literal(_) | Token::Null)
    }
}

/// Whether only white space comes before the span on its line.
pub fn starts_line(text: &str, span: Span) -> bool {
    text[..span.start as usize].trim_end_matches([' ', '\t']).ends_with(['\n', '\r'])
}

/// The tokens, with an error for each that is [`Token::Invalid`]. It fails outright if none of them can be trusted.
pub fn tokenize(text: &str) -> Result<(Vec<Spanned>, Vec<Diagnostic>), Diagnostic> {
    let (mut tokens, mut errors) = (Vec::<Spanned>::new(), Vec::new());
    let (mut depth, mut prefixes) = (0usize, 0);
    let mut lexer = Token::lexer(text);
    while let Some(token) = lexer.next() {
        let span = Span::new(lexer.span().start, lexer.span().end);
        let starts_statement = tokens.last().is_none_or(|last| last.token == Token::Semicolon);
        let error = match (foreign_comment_length(&text[lexer.span().start..], starts_statement), token) {
            (Some(length), _) => {
                lexer.bump(length - lexer.slice().len());
                other_languages::foreign_comment(Span { end: span.start + 2, ..span })
            }
            (None, Ok(Token::Invalid) | Err(None)) => {
                tokens.push(Spanned { token: Token::Invalid, span });
                unknown_sign(lexer.slice(), span)
            }
            (None, Err(Some(error))) => {
                if lexer.remainder().is_empty()
                    && let Some(error) = unclosed_earlier_string(text, &tokens)
                {
                    return Err(error);
                }
                tokens.push(Spanned { token: Token::Invalid, span });
                error.or_at(span)
            }
            (None, Ok(token)) => {
                depth = (depth + usize::from(token.opens())).saturating_sub(usize::from(token.closes()));
                // The parser would hold all of `- - - … x` before it could tell how deep that is.
                prefixes = if matches!(token, Token::Minus | Token::Not | Token::If) { prefixes + 1 } else { 0 };
                if depth > MAX_NESTING || prefixes > MAX_NESTING + 1 {
                    return Err(too_deep(span));
                }
                tokens.push(Spanned { token, span });
                continue;
            }
        };
        if errors.len() <= MAX_ERRORS {
            errors.push(error);
        }
    }
    Ok((tokens, errors))
}

/// The length of another language's comment that the text starts with, where it cannot be operators.
fn foreign_comment_length(text: &str, starts_statement: bool) -> Option<usize> {
    if let Some(inside) = text.strip_prefix("/*") {
        return Some(inside.find("*/").map_or(text.len(), |end| end + 4));
    }
    let is_comment = starts_statement && (text.starts_with("--") || text.starts_with("//"));
    if is_comment { Some(text.find(['\n', '\r']).unwrap_or(text.len())) } else { None }
}

/// A string that lacks its closing quote ends at the next one, and turns all later strings inside out.
fn unclosed_earlier_string(text: &str, tokens: &[Spanned]) -> Option<Diagnostic> {
    let span = tokens.iter().map(|token| token.span).find(|span| text[span.range()].contains('\n'))?;
    let first_line = Span::new(span.start as usize, span.start as usize + text[span.range()].lines().next()?.len());
    let error = Diagnostic::at(first_line, "this is not closed on its line, and a later quote is left over");
    Some(error.help("is its closing quote missing?"))
}

fn unknown_sign(text: &str, span: Span) -> Diagnostic {
    let shown: String = text.chars().take(40).collect();
    let shown = if shown == "\\" { shown } else { shown.escape_debug().to_string() };
    Diagnostic::at(span, format!("`{shown}` is not part of the language")).maybe_help(other_languages::sign(text))
}

fn quoted_name(lexer: &mut Lexer<Token>) -> Result<String, LexError> {
    until_closed(lexer, '`', "name")
}

fn raw_string(lexer: &mut Lexer<Token>) -> Result<Literal, LexError> {
    let quote = if lexer.slice().ends_with('"') { '"' } else { '\'' };
    until_closed(lexer, quote, "string").map(Literal::String)
}

fn until_closed(lexer: &mut Lexer<Token>, quote: char, what: &str) -> Result<String, LexError> {
    let rest = lexer.remainder();
    let length = rest.find(quote).ok_or_else(|| unclosed(lexer, quote, what))?;
    lexer.bump(length + 1);
    Ok(rest[..length].to_owned())
}

fn unclosed(lexer: &mut Lexer<Token>, quote: char, what: &str) -> LexError {
    let opening = Span::new(lexer.span().start, lexer.span().end);
    lexer.bump(lexer.remainder().len());
    Some(Diagnostic::at(opening, format!("this {what} is never closed")).help(format!("end it with {quote}")))
}

fn string(lexer: &mut Lexer<Token>) -> Result<Literal, LexError> {
    let quote = if lexer.slice() == "\"" { '"' } else { '\'' };
    let (mut rest, mut value, mut error) = (lexer.remainder(), String::new(), None);
    let offset = |rest: &str| lexer.source().len() - rest.len();
    loop {
        let Some(stop) = rest.find([quote, '\\']) else { return Err(unclosed(lexer, quote, "string")) };
        value.push_str(&rest[..stop]);
        let is_end = rest[stop..].starts_with(quote);
        rest = &rest[stop + 1..];
        if is_end {
            lexer.bump(lexer.remainder().len() - rest.len());
            return if error.is_some() { Err(error) } else { Ok(Literal::String(value)) };
        }
        match escape(rest) {
            Some((character, length)) => {
                value.push(character);
                rest = &rest[length..];
            }
            None => {
                let letter = rest.chars().next().unwrap_or(' ');
                let span = Span::new(offset(rest) - 1, offset(rest) + letter.len_utf8().min(rest.len()));
                let help = r#"the escapes are \n \t \r \\ \" \' and \u{…}; a raw string has none: r"\d+""#;
                error.get_or_insert(Diagnostic::at(span, format!("unknown escape `\\{letter}`")).help(help));
            }
        }
    }
}

/// The character that the text after a backslash stands for, and how many bytes say so.
fn escape(text: &str) -> Option<(char, usize)> {
    match text.chars().next()? {
        'n' => Some(('\n', 1)),
        't' => Some(('\t', 1)),
        'r' => Some(('\r', 1)),
        same @ ('\\' | '"' | '\'') => Some((same, 1)),
        _ => {
            let inside = text.strip_prefix("u{")?;
            let digits = inside.bytes().take_while(u8::is_ascii_hexdigit).count();
            inside[digits..].strip_prefix('}')?;
            Some((char::from_u32(u32::from_str_radix(&inside[..digits], 16).ok()?)?, digits + 3))
        }
    }
}

fn number(lexer: &mut Lexer<Token>) -> Result<Literal, LexError> {
    let text = lexer.slice().replace('_', "");
    let rest = lexer.remainder();
    let unit = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
    lexer.bump(unit.len());
    let too_large = || Some(Diagnostic::new("this number is too large"));
    let is_int = !text.contains(['.', 'e', 'E']);
    let literal = match exact(&text) {
        Some((digits, _)) if is_int => Literal::Int(digits),
        Some((digits, scale)) => Literal::Exact { digits, scale },
        None if is_int => return Err(too_large()),
        None => Literal::Float(text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(too_large)?),
    };
    if unit.is_empty() { Ok(literal) } else { duration(&text, unit).map_err(Some) }
}

/// The digits and scale of a number with no exponent that a decimal can hold.
fn exact(text: &str) -> Option<(i128, u8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let fits = digits < 10i128.pow(MAX_DECIMAL_DIGITS.into()) && fraction.len() <= MAX_DECIMAL_DIGITS.into();
    if fits { Some((digits, fraction.len() as u8)) } else { None }
}

fn duration(amount: &str, unit: &str) -> Result<Literal, Diagnostic> {
    let unit_micros = match unit {
        "ms" => MICROS_PER_SECOND / 1000,
        "s" => MICROS_PER_SECOND,
        "m" => 60 * MICROS_PER_SECOND,
        "h" => 3600 * MICROS_PER_SECOND,
        "d" => MICROS_PER_DAY,
        _ => {
            return Err(Diagnostic::new(format!("`{unit}` is not a unit of time"))
                .help("the units are ms, s, m, h and d, as in `90m`")
                .help("a name that starts with a digit needs backticks"));
        }
    };
    let micros = || {
        let (digits, scale) = exact(amount)?;
        let (scaled, divisor) = (digits.checked_mul(unit_micros.into())?, 10i128.pow(scale.into()));
        if scaled % divisor == 0 { i64::try_from(scaled / divisor).ok() } else { None }
    };
    micros()
        .map(Literal::Duration)
        .ok_or_else(|| Diagnostic::new("this duration is too long, or finer than a microsecond"))
}
