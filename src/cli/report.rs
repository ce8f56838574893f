//! Draws errors and warnings on standard error.

use std::io::IsTerminal;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::program::Text;
use crate::runtime::Error;
use crate::support::diagnostic::{Diagnostic, MOST_ERRORS, Span};
use crate::support::secrets::{hide, mask_passwords};
use crate::support::{IoError, screen};

const FAILURE: u8 = 1;
const WRONG_PROGRAM: u8 = 2;
const WIDTH_OFF_TERMINAL: usize = 200;

/// Says what went wrong, and gives the exit status for it.
pub fn failure(error: &Error, text: &Text) -> u8 {
    if matches!(error, Error::Io(IoError::ClosedPipe)) {
        return 0;
    }
    for (position, error) in diagnostics(error).iter().enumerate() {
        if position > 0 {
            screen::tell(b"\n");
        }
        show(Level::ERROR, error, text);
    }
    let Error::Program(errors) = error else { return FAILURE };
    if errors.len() > MOST_ERRORS {
        note(&format!("these are only the first {MOST_ERRORS} errors"));
    }
    WRONG_PROGRAM
}

fn diagnostics(error: &Error) -> Vec<Diagnostic> {
    match error {
        Error::Program(errors) => errors.iter().take(MOST_ERRORS).cloned().collect(),
        Error::Data(error) => vec![error.clone()],
        Error::OverLimit(message) => vec![Diagnostic::new(message)],
        Error::Io(error) => vec![Diagnostic::new(error.to_string()).maybe_help(error.help())],
    }
}

pub fn warning(warning: &Diagnostic, text: &Text) {
    show(Level::WARNING, warning, text);
}

/// Tells what is neither an error nor a doubt about the program.
pub fn note(message: &str) {
    show(Level::NOTE, &Diagnostic::new(message), &Text::default());
}

/// This and the next two give what would be written if standard error were no terminal.
pub fn failure_text(error: &Error, text: &Text) -> String {
    diagnostics(error).iter().map(|error| plain(Level::ERROR, error, text)).collect::<Vec<_>>().join("\n\n")
}

pub fn warning_text(warning: &Diagnostic, text: &Text) -> String {
    plain(Level::WARNING, warning, text)
}

pub fn note_text(message: &str) -> String {
    plain(Level::NOTE, &Diagnostic::new(message), &Text::default())
}

fn plain(level: Level, diagnostic: &Diagnostic, text: &Text) -> String {
    draw(level, diagnostic, text, &Renderer::plain().term_width(WIDTH_OFF_TERMINAL))
}

fn draw(level: Level, diagnostic: &Diagnostic, text: &Text, renderer: &Renderer) -> String {
    let details = diagnostic.details();
    let mut group = Group::with_title(level.primary_title(shortened(hide(&details.message))));
    if let Some(span) = details.span {
        let primary = AnnotationKind::Primary.span(span.range()).label(details.label.as_deref().map(hide));
        let related = details
            .related
            .iter()
            .filter(|(other, _)| can_show_both(span, *other, text))
            .map(|(span, label)| AnnotationKind::Context.span(span.range()).label(hide(label)));
        group = group.element(
            Snippet::source(mask_passwords(&text.content)).path(&text.name).annotation(primary).annotations(related),
        );
    }
    renderer.render(&[group.elements(details.help.iter().map(|help| Level::HELP.message(harmless(&hide(help)))))])
}

fn show(level: Level, diagnostic: &Diagnostic, text: &Text) {
    let stderr = std::io::stderr();
    let has_color = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let renderer = if has_color { Renderer::styled() } else { Renderer::plain() };
    let width = terminal_size::terminal_size_of(&stderr).map_or(WIDTH_OFF_TERMINAL, |(width, _)| width.0.into());
    screen::tell((draw(level, diagnostic, text, &renderer.term_width(width)) + "\n").as_bytes());
}

/// The renderer cuts a long line only outside what it underlines, so it would print all that lies between the two.
fn can_show_both(a: Span, b: Span, text: &Text) -> bool {
    const FARTHEST: usize = 400;
    text.content.get(a.to(b).range()).is_some_and(|both| both.len() <= FARTHEST || both.contains('\n'))
}

/// A message quotes names and values, which can be of any length.
fn shortened(message: String) -> String {
    const KEPT: usize = 1000;
    let (head, tail) = (message.char_indices().nth(KEPT), message.char_indices().nth_back(KEPT));
    match head.zip(tail) {
        Some(((head, _), (tail, _))) if head < tail => format!("{} … {}", &message[..head], &message[tail..]),
        _ => message,
    }
}

/// Help quotes names from files, and the renderer would let those command the terminal.
fn harmless(help: &str) -> String {
    help.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}
