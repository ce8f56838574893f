//! Draws errors and warnings on standard error.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::program::Text;
use crate::diagnostic::Diagnostic;
use crate::io::IoError;
use crate::runtime::Error;
use crate::secrets::hide;

const WRONG_PROGRAM: u8 = 2;
const MOST_ERRORS: usize = 20;

/// Says what went wrong, and gives the exit status for it.
pub fn failure(error: &Error, text: &Text) -> ExitCode {
    match error {
        Error::Program(errors) => {
            errors.iter().take(MOST_ERRORS).for_each(|error| show(Level::ERROR, error, text));
            return ExitCode::from(WRONG_PROGRAM);
        }
        Error::Io(IoError::ClosedPipe) => return ExitCode::SUCCESS,
        Error::Data(error) => show(Level::ERROR, error, text),
        Error::OverLimit(message) => show(Level::ERROR, &Diagnostic::new(message), text),
        Error::Io(error) => {
            let help = if let IoError::BadRow { help, .. } = error { help.clone() } else { None };
            show(Level::ERROR, &Diagnostic::new(error.to_string()).maybe_help(help), text);
        }
    }
    ExitCode::FAILURE
}

pub fn warning(warning: &Diagnostic, text: &Text) {
    show(Level::WARNING, warning, text);
}

/// Tells what is neither an error nor a doubt about the program.
pub fn note(message: &str) {
    show(Level::NOTE, &Diagnostic::new(message), &Text::default());
}

fn show(level: Level, diagnostic: &Diagnostic, text: &Text) {
    let details = diagnostic.details();
    let mut group = Group::with_title(level.primary_title(hide(&details.message)));
    if let Some(span) = details.span {
        let primary = AnnotationKind::Primary.span(span.range()).label(details.label.as_deref().map(hide));
        let related =
            details.related.iter().map(|(span, label)| AnnotationKind::Context.span(span.range()).label(hide(label)));
        group = group.element(Snippet::source(&text.content).path(&text.name).annotation(primary).annotations(related));
    }
    let group = group.elements(details.help.iter().map(|help| Level::HELP.message(hide(help))));
    let mut stderr = std::io::stderr();
    let has_color = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let renderer = if has_color { Renderer::styled() } else { Renderer::plain() };
    let width = terminal_size::terminal_size_of(&stderr).map_or(200, |(width, _)| width.0.into());
    // There is nowhere left to say that this failed.
    let _ = writeln!(stderr, "{}", renderer.term_width(width).render(&[group]));
}
