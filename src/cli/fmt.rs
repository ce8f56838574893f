//! `trq fmt`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use similar::TextDiff;

use super::report;
use crate::runtime::{Error, ProgramText};
use crate::storage::output::replace_file;
use crate::support::diagnostic::Diagnostic;
use crate::support::secrets::mask_passwords;
use crate::syntax;

#[derive(Args)]
pub struct Arguments {
    /// The programs to rewrite, or `-` to format standard input onto standard output
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// Change nothing: show what would change, and exit with status 1 if anything would
    #[arg(long, overrides_with = "check")]
    check: bool,
}

/// Goes on after a file that fails, and returns the highest exit status.
pub fn fmt(arguments: &Arguments) -> u8 {
    arguments.files.iter().map(|path| format_file(path, arguments.check)).max().unwrap_or(report::SUCCESS)
}

fn format_file(path: &Path, only_checks: bool) -> u8 {
    let read = if is_standard_input(path) {
        ProgramText::read(std::io::stdin(), "<stdin>")
    } else {
        ProgramText::read_file(path)
    };
    let text = match read {
        Ok(text) => text,
        Err(error) => return report::failure_without_program(&error),
    };
    let outcome = if only_checks { check(&text) } else { rewrite(path, &text) };
    outcome.unwrap_or_else(|error| report::failure(&error, &text))
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

fn check(text: &ProgramText) -> Result<u8, Error> {
    let formatted = format_text(text)?;
    if formatted == text.content {
        return Ok(report::SUCCESS);
    }
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&text.content, &formatted);
    let diff = diff.unified_diff().header(text.name(), text.name()).to_string();
    // The status must show the difference, also when nobody reads the diff to its end.
    let _ = super::print(&mask_passwords(&diff));
    Ok(report::FAILURE)
}

fn rewrite(path: &Path, text: &ProgramText) -> Result<u8, Error> {
    let formatted = format_text(text)?;
    if formatted != text.content || is_standard_input(path) {
        replace_file(path, formatted.as_bytes())?;
    }
    Ok(report::SUCCESS)
}

fn format_text(text: &ProgramText) -> Result<String, Error> {
    // An error without a span would not say which of the files it is about.
    let name_file = |error: Diagnostic| match error.details().span {
        Some(_) => error,
        None => error.help(format!("it is {}", text.name())),
    };
    syntax::format(&text.content).map_err(|errors| Error::Program(errors.into_iter().map(name_file).collect()))
}
