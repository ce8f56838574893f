//! The tokens as the formatter sees them, each with what stands before it.

use std::mem;

use crate::syntax::keywords::{self, Keyword};
use crate::syntax::lexer::{Spanned, Token};

/// A kind of place to break a line. A stretch of text is broken at the first kind that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Break {
    Statement,
    Step,
    /// Before a join's `where`, the `by` of `running`, and the `for` and `if` of a list.
    Clause,
    /// After a comma, and between an operator and its first item.
    List,
    /// After `=`.
    Value,
    Else,
    Then,
    Or,
    And,
    Coalesce,
    Sum,
    Product,
    /// Where a line ends only because of a comment.
    Comment,
    /// Just inside a bracket.
    Bracket,
}

pub struct Item<'a> {
    pub text: &'a str,
    pub token: Token,
    pub has_space: bool,
    pub may_break: Option<Break>,
    pub gap: Gap<'a>,
    /// For an opening bracket, the position of its partner. For any other, its own.
    pub end: usize,
}

/// What the author left between two tokens.
#[derive(Default)]
pub struct Gap<'a> {
    pub comments: Vec<Comment<'a>>,
    /// The line ends after the last comment, or in the whole gap if it has none.
    pub line_ends: usize,
}

pub struct Comment<'a> {
    pub text: &'a str,
    /// The line ends before the comment. With none, it ends a line of code.
    pub line_ends: usize,
}

impl<'a> Gap<'a> {
    fn new(mut text: &'a str) -> Gap<'a> {
        let count = |space: &str| space.matches(['\n', '\r']).count() - space.matches("\r\n").count();
        let mut comments = Vec::new();
        while let Some(start) = text.find('#') {
            let end = text[start..].find(['\n', '\r']).map_or(text.len(), |length| start + length);
            comments.push(Comment { text: text[start..end].trim_end(), line_ends: count(&text[..start]) });
            text = &text[end..];
        }
        Gap { comments, line_ends: count(text) }
    }

    /// This gap and a later one as one, as if the token between them were not there.
    fn joined_with(mut self, mut later: Gap<'a>) -> Gap<'a> {
        let first = later.comments.first_mut().map_or(&mut later.line_ends, |comment| &mut comment.line_ends);
        *first = self.line_ends.max(*first);
        self.comments.append(&mut later.comments);
        Gap { comments: self.comments, line_ends: later.line_ends }
    }

    pub fn is_broken(&self) -> bool {
        self.line_ends > 0
    }
}

/// The items, and the gap after the last one. The program must be one that parses.
pub fn from_tokens<'a>(text: &'a str, tokens: &[Spanned]) -> (Vec<Item<'a>>, Gap<'a>) {
    let statements = tokens.split_inclusive(|token| token.token == Token::Semicolon);
    let tokens = statements.flat_map(keywords::classify).filter(|token| !token.token.is_marker());
    let (mut items, mut open, mut offset) = (Vec::<Item>::new(), Vec::<usize>::new(), 0);
    for (position, Spanned { token, span }) in tokens.enumerate() {
        if let Some(opening) = open.pop_if(|_| token.closes()) {
            items[opening].end = position;
        }
        if token.opens() {
            open.push(position);
        }
        let gap = Gap::new(&text[offset..span.range().start]);
        offset = span.range().end;
        items.push(Item { text: &text[span.range()], token, has_space: false, may_break: None, gap, end: position });
    }
    let mut last_gap = Gap::new(&text[offset..]);
    move_gaps(&mut items, &mut last_gap);
    for position in 1..items.len() {
        (items[position].has_space, items[position].may_break) = space_and_break(&items, position);
    }
    space_clauses(&mut items);
    for item in items.iter_mut().skip(1).filter(|item| item.may_break.is_none()) {
        if item.gap.comments.is_empty() {
            item.gap.line_ends = 0;
        } else {
            item.may_break = Some(Break::Comment);
        }
    }
    (items, last_gap)
}

/// A line ends after `,` and `;`, and before `|` and the operators, whichever side the author chose.
fn move_gaps<'a>(items: &mut [Item<'a>], last_gap: &mut Gap<'a>) {
    for position in 1..items.len() {
        if matches!(items[position].token, Token::Comma | Token::Semicolon) {
            let before = mem::take(&mut items[position].gap);
            let after = items.get_mut(position + 1).map_or(&mut *last_gap, |next| &mut next.gap);
            *after = before.joined_with(mem::take(after));
        } else if leading_break(items, position).is_some() {
            let after = mem::take(&mut items[position + 1].gap);
            items[position].gap = mem::take(&mut items[position].gap).joined_with(after);
        }
    }
}

/// The kind of break before a token such as `|` or `and`, which starts the new line if the line is broken there.
fn leading_break(items: &[Item], position: usize) -> Option<Break> {
    Some(match items[position].token {
        Token::Pipe => Break::Step,
        Token::Keyword(Keyword::Where | Keyword::For) => Break::Clause,
        Token::Keyword(Keyword::By) if is_in_running(&items[..position]) => Break::Clause,
        Token::If if items[position - 1].token.ends_value() => Break::Clause,
        Token::Else => Break::Else,
        Token::Then => Break::Then,
        Token::Or => Break::Or,
        Token::And => Break::And,
        Token::Coalesce => Break::Coalesce,
        Token::Plus | Token::Minus if items[position - 1].token.ends_value() => Break::Sum,
        Token::Star | Token::Slash | Token::DoubleSlash | Token::Percent => Break::Product,
        _ => return None,
    })
}

/// Whether the last step of these items is a `running`.
fn is_in_running(items: &[Item]) -> bool {
    let step = items.rsplit(|item| matches!(item.token, Token::Pipe | Token::Semicolon)).next().unwrap_or_default();
    step.first().is_some_and(|operator| operator.token == Token::Keyword(Keyword::Running))
}

/// Whether a space stands before an item, and whether a line break may.
fn space_and_break(items: &[Item], position: usize) -> (bool, Option<Break>) {
    use Token::*;
    let (previous, item) = (&items[position - 1].token, &items[position]);
    let is_sign = *previous == Minus && leading_break(items, position - 1).is_none();
    let starts_items =
        || matches!(previous, Keyword(self::Keyword::By | self::Keyword::On)) || items[position - 2].token == Pipe;
    match (previous, &item.token) {
        (_, Comma | Semicolon | Colon | Dot) | (Dot | Dollar, _) => (false, None),
        (Semicolon, _) => (true, Some(Break::Statement)),
        (open, close) if open.opens() && close.closes() && item.gap.comments.is_empty() => (false, None),
        (open, close) if open.opens() || close.closes() => (false, Some(Break::Bracket)),
        (_, OpenRound | OpenSquare) if previous.ends_value() => (false, None),
        _ if is_sign => (item.token == Minus, None),
        _ if leading_break(items, position).is_some() => (true, leading_break(items, position)),
        (Comma, _) => (true, Some(Break::List)),
        (Assign, Keyword(_)) => (true, None),
        (Assign, _) => (true, Some(Break::Value)),
        (Keyword(keyword), _) if keyword.is_join() || leading_break(items, position - 1).is_some() => (true, None),
        (Keyword(_), _) if position > 1 && starts_items() && (item.gap.is_broken() || has_comma(items, position)) => {
            (true, Some(Break::List))
        }
        _ => (true, None),
    }
}

/// Whether the items that start here are several.
fn has_comma(items: &[Item], start: usize) -> bool {
    let outermost = std::iter::successors(items.get(start), |item| items.get(item.end + 1)).map(|item| &item.token);
    let is_end = |token: &Token| {
        matches!(token, Token::Pipe | Token::Semicolon | Token::Keyword(Keyword::By | Keyword::On | Keyword::Where))
    };
    outermost.take_while(|token| !is_end(token) && !token.closes()).any(|token| *token == Token::Comma)
}

/// The braces around an aggregator's clauses have spaces inside them. Only those follow a `)`.
fn space_clauses(items: &mut [Item]) {
    for position in 1..items.len() {
        let end = items[position].end;
        if items[position].token == Token::OpenCurly
            && items[position - 1].token == Token::CloseRound
            && end > position + 1
        {
            items[position + 1].has_space = true;
            items[end].has_space = true;
        }
    }
}
