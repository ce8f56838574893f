//! Prints errors, warnings and notes on standard error, and chooses the exit status.

use std::io::IsTerminal;

use crate::runtime::{Error, MessageRenderer, ProgramText};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS};
use crate::support::{IoError, outage, screen};

pub const SUCCESS: u8 = 0;
pub const FAILURE: u8 = 1;
const WRONG_PROGRAM: u8 = 2;

/// Prints the error, and returns the exit status for it.
pub fn failure(error: &Error, text: &ProgramText) -> u8 {
    if matches!(error, Error::Io(IoError::ClosedPipe)) {
        return SUCCESS;
    }
    print_line(renderer(text).error(error));
    let Error::Program(errors) = error else { return FAILURE };
    if errors.len() > MAX_ERRORS {
        note(&format!("these are only the first {MAX_ERRORS} errors"), text);
    }
    WRONG_PROGRAM
}

/// As [`failure`], for an error that comes before any program is read.
pub fn failure_without_program(error: &Error) -> u8 {
    failure(error, &ProgramText::default())
}

pub fn warnings(warnings: &[Diagnostic], text: &ProgramText) {
    for diagnostic in warnings {
        warning(diagnostic, text);
    }
}

pub fn warning(warning: &Diagnostic, text: &ProgramText) {
    print_line(renderer(text).warning(warning));
}

pub fn note(message: &str, text: &ProgramText) {
    print_line(renderer(text).note(message));
}

/// From now on, prints a note when a service goes away or comes back.
pub fn note_outages(text: &ProgramText) {
    let text = text.clone();
    outage::set_listener(move |message| note(message, &text));
}

fn renderer(text: &ProgramText) -> MessageRenderer<'_> {
    let stderr = std::io::stderr();
    let has_color = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let width = terminal_size::terminal_size_of(&stderr).map(|(width, _)| width.0.into());
    MessageRenderer::new(text, has_color, width)
}

fn print_line(message: String) {
    screen::write_stderr((message + "\n").as_bytes());
}
