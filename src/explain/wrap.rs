//! Breaks the long lines of a plan, so that it fits a terminal and keeps its shape.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What a line may start with before its words: indentation, the sign of a change or a note, and a tree's branches.
const MARGIN: &str = " +-#│┌├└─┴";
const HANGING_INDENT: &str = "    ";

pub fn wrap(text: &str, columns: usize) -> String {
    let mut wrapped = String::new();
    for line in text.lines() {
        if line.width() <= columns {
            wrapped += line;
        } else {
            wrap_line(line, columns, &mut wrapped);
        }
        wrapped.push('\n');
    }
    wrapped
}

fn wrap_line(line: &str, columns: usize, wrapped: &mut String) {
    let margin = &line[..line.find(|c| !MARGIN.contains(c)).unwrap_or(line.len())];
    // The branches of a tree go on past the broken line.
    let below = |c: char| if "│┌├".contains(c) { '│' } else { ' ' };
    let indent: String = margin.chars().map(below).chain(HANGING_INDENT.chars()).take(columns / 2).collect();

    let (first, mut rest) = split_at_width(line, columns, margin.len());
    *wrapped += first;
    while !rest.is_empty() {
        let (next, after) = split_at_width(rest, columns - indent.width(), 0);
        *wrapped += &format!("\n{indent}{next}");
        rest = after;
    }
}

/// The words that fit in `columns`, and the others. It breaks at no space within the first `margin` bytes, and within a
/// word only if that is too long. The first part is never empty.
fn split_at_width(text: &str, columns: usize, margin: usize) -> (&str, &str) {
    let (mut width, mut last_space) = (0, None);
    for (offset, c) in text.char_indices() {
        if c == ' ' && offset > margin {
            last_space = Some(offset);
        }
        width += c.width().unwrap_or(0);
        if width > columns && offset > 0 {
            let (first, rest) = text.split_at(last_space.unwrap_or(offset));
            return (first.trim_end(), rest.trim_start());
        }
    }
    (text, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_goes_on_under_its_words() {
        assert_eq!(wrap("ok\n  + filter a > 0 and b > 0\n", 18), "ok\n  + filter a > 0\n        and b > 0\n");
        assert_eq!(wrap("│ ├─┴ join on customer, city\n", 24), "│ ├─┴ join on customer,\n│ │       city\n");
    }

    #[test]
    fn any_width_loses_nothing() {
        let line = "  - scan \"東京/a-very-long-name-without-spaces.csv\" · a, b";
        let letters = |text: &str| text.replace([' ', '\n'], "");
        for columns in 0..70 {
            let wrapped = wrap(line, columns);
            assert_eq!(letters(&wrapped), letters(line));
            assert!(columns < 4 || wrapped.lines().all(|line| line.width() <= columns), "{columns}:\n{wrapped}");
        }
    }
}
