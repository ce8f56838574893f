//! Chooses where lines end.
//!
//! A break that the author made is kept wherever one may stand. A stretch that has none, and is too long, is broken at
//! its loosest break points. The breaks that this adds are the author's on the next run, so that run changes nothing.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::items::{Break, Gap, Item};
use super::lines::Lines;
use crate::syntax::lexer::Token;

const WIDTH: usize = 120;
const INDENT: usize = 4;

pub fn lay_out<'a>(items: &[Item<'a>], last_gap: &Gap<'a>) -> Lines<'a> {
    let mut breaker = LineBreaker { items, lines: Lines::default() };
    if let Some(first) = items.first() {
        breaker.lines.end_line(&first.gap, 0, 0);
        breaker.stretch(0..items.len(), true);
    }
    breaker.lines.end_line(last_gap, 0, 0);
    breaker.lines
}

struct LineBreaker<'l, 'a> {
    items: &'l [Item<'a>],
    lines: Lines<'a>,
}

impl LineBreaker<'_, '_> {
    /// Writes items whose brackets match. The caller has seen to the gap before the first.
    ///
    /// Between brackets that stay on their lines, a new break would make the next run move those. So `may_wrap` is
    /// false.
    fn stretch(&mut self, range: Range<usize>, may_wrap: bool) {
        let kinds = self.outermost(range.clone()).skip(1).filter_map(|at| self.items[at].may_break);
        match kinds.min() {
            Some(kind) => self.parts(range, kind, may_wrap),
            None => self.term(range),
        }
    }

    /// The positions of the items that are in none of the range's brackets, the closing ones aside.
    fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let next = |&at: &usize| self.items.get(at).map(|item| item.end + 1);
        std::iter::successors(Some(range.start), next).take_while(move |&at| at < range.end)
    }

    /// Writes a stretch as the parts between its break points of this kind, and decides which of them start a line.
    fn parts(&mut self, range: Range<usize>, kind: Break, may_wrap: bool) {
        let break_points = self.outermost(range.clone()).skip(1).filter(|&at| self.items[at].may_break == Some(kind));
        let bounds: Vec<usize> = [range.start].into_iter().chain(break_points).chain([range.end]).collect();
        let parts: Vec<Range<usize>> = bounds.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let is_broken_here = parts[1..].iter().any(|part| self.items[part.start].gap.is_broken());
        let is_too_long = may_wrap && !self.has_break(range.clone()) && !self.fits(range.clone());
        // Names and literals fill their lines, and anything longer has one to itself.
        let fills = parts[1..].iter().all(|part| part.len() <= 2);
        let breaks_all = match kind {
            Break::Statement => true,
            Break::Step => is_too_long || (may_wrap && self.has_break(range.clone())),
            Break::Clause => is_too_long,
            Break::Else => is_too_long || is_broken_here,
            // A call had better be broken inside its brackets.
            Break::Value => {
                is_too_long && self.outermost(parts[1].clone()).skip(1).any(|at| self.items[at].may_break.is_some())
            }
            _ => is_too_long && !fills,
        };
        let wraps = match kind {
            Break::Value => false,
            // A clause that does not fit had better start a line than be broken inside.
            Break::Clause => may_wrap || is_broken_here,
            _ => is_too_long || is_broken_here,
        };
        let stays_level = self.lines.is_at_line_start() && matches!(kind, Break::List | Break::Else | Break::Clause);
        let indent = match kind {
            Break::Statement => 0,
            Break::Step => self.lines.indent(),
            _ if stays_level && self.items[range.start].token != Token::Pipe && self.lines.indent() > 0 => {
                self.lines.indent()
            }
            _ => self.lines.indent() + INDENT,
        };
        for part in parts {
            let item = &self.items[part.start];
            if part.start > range.start {
                let heads_list =
                    kind == Break::List && is_broken_here && !fills && self.items[part.start - 1].token != Token::Comma;
                if breaks_all || heads_list || item.gap.is_broken() || (wraps && !self.fits(part.clone())) {
                    self.lines.end_line(&item.gap, indent, indent);
                }
            }
            self.stretch(part, may_wrap);
        }
    }

    /// Writes items that can be broken only inside their brackets.
    fn term(&mut self, range: Range<usize>) {
        for at in self.outermost(range.clone()).collect::<Vec<_>>() {
            self.lines.write(&self.items[at]);
            if self.items[at].token.opens() {
                self.brackets(at, range.end);
            }
        }
    }

    /// Writes what follows an opening bracket, up to its partner. The line goes on at least until `line_end`.
    fn brackets(&mut self, open: usize, line_end: usize) {
        let close = self.items[open].end;
        let inside = open + 1..close;
        let is_broken_here = self.outermost(inside.clone()).chain([close]).any(|at| self.items[at].gap.is_broken());
        let tail = (close + 1..line_end).find(|&at| self.items[at].token.opens()).map_or(line_end, |next| next + 1);
        // Neither one token nor one more pair of brackets gains from a line of its own.
        let is_one_piece = self.outermost(inside.clone()).nth(1).is_none();
        let is_too_long = !is_one_piece && !self.has_break(open..close) && !self.fits(open + 1..tail);
        let (is_broken, indent) = (is_broken_here || is_too_long, self.lines.indent());
        if !inside.is_empty() {
            if is_broken {
                self.lines.end_line(&self.items[open + 1].gap, indent + INDENT, indent + INDENT);
            }
            self.stretch(inside, is_broken);
        }
        if is_broken {
            self.lines.end_line(&self.items[close].gap, indent + INDENT, indent);
        }
        self.lines.write(&self.items[close]);
    }

    fn has_break(&self, range: Range<usize>) -> bool {
        self.items[range].iter().skip(1).any(|item| item.gap.is_broken())
    }

    /// Whether the items fit on the current line, up to the first break among them.
    fn fits(&self, range: Range<usize>) -> bool {
        let Some((first, rest)) = self.items[range].split_first() else { return true };
        let mut column =
            self.lines.column() + usize::from(first.has_space && !self.lines.is_at_line_start()) + first.text.width();
        column <= WIDTH
            && rest.iter().take_while(|item| !item.gap.is_broken()).all(|item| {
                column += usize::from(item.has_space) + item.text.width();
                column <= WIDTH
            })
    }
}
