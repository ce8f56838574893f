//! `trq fmt`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use similar::TextDiff;

use super::program::Text;
use super::report;
use crate::runtime::Error;
use crate::sinks as write;
use crate::support::diagnostic::Diagnostic;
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

/// Goes on after a file that fails, and gives the highest status.
pub fn fmt(arguments: &Arguments) -> u8 {
    let status_of =
        |path: &PathBuf| match if path == Path::new("-") { Text::of_standard_input() } else { Text::of_file(path) } {
            Ok(text) => {
                format_file(path, &text, arguments.check).unwrap_or_else(|error| report::failure(&error, &text))
            }
            Err(error) => super::failure(error),
        };
    arguments.files.iter().map(status_of).max().unwrap_or(0)
}

fn format_file(path: &Path, text: &Text, only_checks: bool) -> Result<u8, Error> {
    let formatted = syntax::format(&text.content).map_err(|errors| {
        let place = |error: Diagnostic| match error.details().span {
            Some(_) => error,
            None => error.help(format!("it is {}", text.name)),
        };
        Error::Program(errors.into_iter().map(place).collect())
    })?;
    let differs = formatted != text.content;
    if only_checks && differs {
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&text.content, &formatted);
        // The status must tell, also when nobody reads to the end.
        let _ = super::print(&crate::support::secrets::mask_passwords(
            &diff.unified_diff().header(&text.name, &text.name).to_string(),
        ));
        return Ok(1);
    }
    if !only_checks && (differs || path == Path::new("-")) {
        write::replace_file(path, formatted.as_bytes())?;
    }
    Ok(0)
}
