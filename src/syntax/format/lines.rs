//! The lines of a formatted program.

use unicode_width::UnicodeWidthStr;

use super::items::{Gap, Item};

#[derive(Default)]
pub struct Lines<'a> {
    done: Vec<Line<'a>>,
    current: Line<'a>,
}

#[derive(Default)]
struct Line<'a> {
    indent: usize,
    code: String,
    width: usize,
    comment: Option<&'a str>,
}

impl Line<'_> {
    fn is_blank(&self) -> bool {
        self.code.is_empty() && self.comment.is_none()
    }

    fn has_code_and_comment(&self) -> bool {
        !self.code.is_empty() && self.comment.is_some()
    }
}

impl<'a> Lines<'a> {
    pub fn indent(&self) -> usize {
        self.current.indent
    }

    pub fn column(&self) -> usize {
        self.current.indent + self.current.width
    }

    pub fn is_at_line_start(&self) -> bool {
        self.current.code.is_empty()
    }

    pub fn write(&mut self, item: &Item) {
        let space = if item.has_space && !self.is_at_line_start() { " " } else { "" };
        self.current.code.extend([space, item.text]);
        self.current.width += space.len() + item.text.width();
    }

    /// Writes the gap's comments, with at most one blank line wherever it has any, and starts a new line.
    pub fn end_line(&mut self, gap: &Gap<'a>, comment_indent: usize, indent: usize) {
        for comment in &gap.comments {
            if comment.line_ends > 0 {
                self.start_line(comment.line_ends, comment_indent);
            }
            self.current.comment = Some(comment.text);
        }
        self.start_line(gap.line_ends, indent);
    }

    fn start_line(&mut self, line_ends: usize, indent: usize) {
        let line = std::mem::replace(&mut self.current, Line { indent, ..Line::default() });
        if !line.is_blank() {
            self.done.push(line);
            if line_ends > 1 {
                self.done.push(Line::default());
            }
        }
    }

    /// The comments that end neighbouring lines are set one under the other.
    pub fn finish(mut self, line_end: &str) -> String {
        self.done.pop_if(|line| line.is_blank());
        let mut text = String::new();
        for lines in self.done.chunk_by(|a, b| a.has_code_and_comment() && b.has_code_and_comment()) {
            let widest = lines.iter().map(|line| line.indent + line.width).max().unwrap_or(0);
            for line in lines {
                let padding = if line.has_code_and_comment() { widest + 2 - line.indent - line.width } else { 0 };
                let (indent, padding) = (" ".repeat(line.indent), " ".repeat(padding));
                text.extend([&indent, &line.code, &padding, line.comment.unwrap_or_default(), line_end]);
            }
        }
        text
    }
}
