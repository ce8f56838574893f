//! A message that points at a place in the program. It is data, which `runtime` renders.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// No more errors than this are shown, so the search for errors can stop at one more.
pub const MAX_ERRORS: usize = 20;

/// A range of bytes in the program's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Span {
        Span { start: start as u32, end: end as u32 }
    }

    /// The smallest span that covers both.
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start.min(last.start), end: self.end.max(last.end) }
    }

    /// Both of its ends count.
    pub fn touches(self, offset: u32) -> bool {
        (self.start..=self.end).contains(&offset)
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// An error or a warning. Its details are boxed, so that a `Result` which may hold one stays small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub message: String,
    /// Whether registered Rust code is at fault, which `try` does not forgive.
    pub is_defect: bool,
    pub span: Option<Span>,
    /// A few words beside the underlined text.
    pub label: Option<String>,
    /// Other places that bear on the message, each with its label.
    pub related: Vec<(Span, String)>,
    pub help: Vec<String>,
    /// Whether the message is about a field that is not there, which a larger sample might yet show.
    pub is_missing_field: bool,
    /// Whether the message is about a name that nothing has.
    pub is_unknown_name: bool,
    /// Whether the message is about times with and without offsets, which only their text tells apart.
    pub is_mixed_offsets: bool,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Diagnostic {
        Diagnostic(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    pub fn at(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).or_at(span)
    }

    /// Sets the span, unless there is one.
    pub fn or_at(mut self, span: Span) -> Diagnostic {
        self.0.span.get_or_insert(span);
        self
    }

    pub fn of_missing_field(mut self) -> Diagnostic {
        self.0.is_missing_field = true;
        self
    }

    pub fn of_mixed_offsets(mut self) -> Diagnostic {
        self.0.is_mixed_offsets = true;
        self
    }

    pub fn label(mut self, label: impl Into<String>) -> Diagnostic {
        self.0.label = Some(label.into());
        self
    }

    pub fn related(mut self, span: Span, label: impl Into<String>) -> Diagnostic {
        self.0.related.push((span, label.into()));
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.0.help.push(help.into());
        self
    }

    pub fn maybe_help(self, help: Option<impl Into<String>>) -> Diagnostic {
        match help {
            Some(help) => self.help(help),
            None => self,
        }
    }

    /// Suggests the candidate that `name` is most likely a misspelling of, if there is one.
    pub fn suggest<'a>(mut self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        self.0.is_unknown_name = true;
        self.maybe_help(nearest(name, candidates).map(|nearest| format!("did you mean `{nearest}`?")))
    }

    /// The name that its help says was probably meant.
    pub fn suggestion(&self) -> Option<&str> {
        self.0.help.iter().find_map(|help| help.strip_prefix("did you mean `")?.strip_suffix("`?"))
    }

    /// The same message about text that has been moved on by this many bytes.
    pub fn shifted(mut self, bytes: u32) -> Diagnostic {
        let Details { span, related, .. } = &mut *self.0;
        for span in span.iter_mut().chain(related.iter_mut().map(|(span, _)| span)) {
            (span.start, span.end) = (span.start + bytes, span.end + bytes);
        }
        self
    }

    pub fn prefixed(mut self, words: &str) -> Diagnostic {
        self.0.message.insert_str(0, words);
        self
    }

    pub fn of_defect(mut self) -> Diagnostic {
        self.0.is_defect = true;
        self
    }

    pub fn details(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Sorts errors by their place in the text, and drops duplicates.
pub fn in_order(mut errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
    errors.sort_by_key(|error| error.0.span.map(|span| span.start));
    errors.dedup_by(|a, b| (a.0.span, &a.0.message) == (b.0.span, &b.0.message));
    errors
}

/// The candidate that `name` is a likely slip for, ignoring letter case: one edit away for each three letters.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_COMPARED_BYTES: usize = 200;
    let name = name.to_lowercase();
    let max_edits = name.chars().count() / 3;
    let mut near = Vec::new();
    for candidate in candidates.into_iter().filter(|candidate| name.len().max(candidate.len()) <= MAX_COMPARED_BYTES) {
        let lower = candidate.to_lowercase();
        let edits = strsim::osa_distance(&name, &lower);
        if edits <= max_edits && !is_another_word(&name, &lower) {
            near.push((edits, candidate));
        }
    }
    near.into_iter().min().map(|(_, candidate)| candidate)
}

/// A short word with another first letter, such as `sin` beside `min`, is seldom a slip.
fn is_another_word(name: &str, candidate: &str) -> bool {
    name.chars().count() < 5 && name != candidate && name.chars().skip(1).eq(candidate.chars().skip(1))
}

/// Names for a message: "`a`, `b`, `c`", cut short when there are very many.
pub fn name_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_SHOWN: usize = 24;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(MAX_SHOWN).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 field", "2 fields".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
