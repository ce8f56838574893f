//! Names come from files, and may hold characters that a terminal would obey.

use std::borrow::Cow;

/// Whether a character would move the cursor, command the terminal or reorder the line.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes every such character but the line ends, in the way of JSON, so that JSON stays valid and means the same.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_escaped = |c: char| is_unprintable(c) && c != '\n';
    if !text.contains(is_escaped) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if is_escaped(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown.into()
}
