//! Renders errors, warnings and notes as text. The command prints that text, and the Rust API hands it to its caller.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Error, ProgramText};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS};
use crate::support::printable::is_unprintable;
use crate::support::secrets::mask_passwords;

const WIDTH_OFF_TERMINAL: usize = 200;

/// Renders the messages about one program. None of them ends in a newline.
pub struct MessageRenderer<'a> {
    program: &'a ProgramText,
    renderer: Renderer,
}

impl<'a> MessageRenderer<'a> {
    /// Renders as for a standard error that is no terminal.
    pub fn plain(program: &'a ProgramText) -> MessageRenderer<'a> {
        MessageRenderer::new(program, false, None)
    }

    pub fn new(program: &'a ProgramText, has_color: bool, terminal_width: Option<usize>) -> MessageRenderer<'a> {
        let renderer = if has_color { Renderer::styled() } else { Renderer::plain() };
        MessageRenderer { program, renderer: renderer.term_width(terminal_width.unwrap_or(WIDTH_OFF_TERMINAL)) }
    }

    /// The first [`MAX_ERRORS`] diagnostics of the error, with empty lines between them.
    pub fn error(&self, error: &Error) -> String {
        let diagnostics = error.diagnostics();
        let rendered: Vec<String> =
            diagnostics.iter().take(MAX_ERRORS).map(|diagnostic| self.render(Level::ERROR, diagnostic)).collect();
        rendered.join("\n\n")
    }

    pub fn warning(&self, warning: &Diagnostic) -> String {
        self.render(Level::WARNING, warning)
    }

    pub fn note(&self, message: &str) -> String {
        self.render(Level::NOTE, &Diagnostic::new(message))
    }

    fn render(&self, level: Level, diagnostic: &Diagnostic) -> String {
        let ProgramText { map, secrets, .. } = self.program;
        let details = diagnostic.details();
        // The renderer itself shows ASCII's control characters as pictures.
        let shown = |text: &str| secrets.hide(text).replace(|c: char| is_unprintable(c) && !c.is_ascii(), "\u{fffd}");
        let mut group = Group::with_title(level.primary_title(elide_middle(shown(&details.message))));
        if let Some(span) = details.span {
            let snippet_of =
                |file: usize| Snippet::source(mask_passwords(&map.files[file].content)).path(&map.files[file].name);
            let (file, range) = map.locate(span);
            let label = details.label.as_deref().map(shown);
            let mut snippet = snippet_of(file).annotation(AnnotationKind::Primary.span(range.clone()).label(label));
            let mut in_other_files = Vec::new();
            for (related, label) in &details.related {
                let (other_file, other) = map.locate(*related);
                let annotation = AnnotationKind::Context.span(other.clone()).label(shown(label));
                if other_file != file {
                    in_other_files.push(snippet_of(other_file).annotation(annotation));
                } else if can_show_both(&range, &other, &map.files[file].content) {
                    snippet = snippet.annotation(annotation);
                }
            }
            group = group.element(snippet).elements(in_other_files);
        }
        for help in &details.help {
            group = group.element(Level::HELP.message(replace_control_characters(&secrets.hide(help))));
        }
        self.renderer.render(&[group])
    }
}

/// The renderer cuts a long line only outside what it underlines, so it would print all that lies between two spans.
fn can_show_both(a: &Range<usize>, b: &Range<usize>, content: &str) -> bool {
    const MAX_BYTES_ON_ONE_LINE: usize = 400;
    content
        .get(a.start.min(b.start)..a.end.max(b.end))
        .is_some_and(|both| both.len() <= MAX_BYTES_ON_ONE_LINE || both.contains('\n'))
}

/// A message quotes names and values, which can be of any length.
fn elide_middle(message: String) -> String {
    const CHARS_AT_EACH_END: usize = 1000;
    let head_end = message.char_indices().nth(CHARS_AT_EACH_END);
    let tail_start = message.char_indices().nth_back(CHARS_AT_EACH_END);
    match (head_end, tail_start) {
        (Some((head, _)), Some((tail, _))) if head < tail => format!("{} … {}", &message[..head], &message[tail..]),
        _ => message,
    }
}

/// Help quotes names from files, and the renderer would pass their escape sequences on to the terminal.
fn replace_control_characters(help: &str) -> String {
    help.replace(|c: char| is_unprintable(c) && c != '\n', "\u{fffd}")
}
