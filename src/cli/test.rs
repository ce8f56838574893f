//! `trq test`: finds the programs, and compares what each of their tests gives with its snapshot file.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use clap::{Args, ValueHint};
use similar::TextDiff;

use super::report;
use crate::runtime::{self, Error, ProgramText, TestOutcome};
use crate::storage::output::replace_file;
use crate::support::diagnostic::{Diagnostic, counted};
use crate::support::printable::printable;
use crate::support::{IoError, screen};
use crate::syntax::{self, Token};

#[derive(Args)]
pub struct Arguments {
    /// Programs, or folders to look for them in [default: the current folder]
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Write the snapshots that are missing or differ
    #[arg(long, overrides_with = "update")]
    update: bool,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    updated: usize,
    failed: usize,
    status: u8,
}

impl Tally {
    fn fail(&mut self, status: u8) {
        (self.failed, self.status) = (self.failed + 1, self.status.max(status));
    }
}

/// Goes on after a test that fails, and returns the highest exit status.
pub fn test(arguments: &Arguments) -> u8 {
    let mut tally = Tally::default();
    let here = [PathBuf::new()];
    for path in if arguments.paths.is_empty() { &here } else { &arguments.paths[..] } {
        match find_programs(path) {
            Ok(programs) => programs.iter().for_each(|program| test_file(program, arguments.update, &mut tally)),
            Err(error) => tally.fail(report::failure_without_program(&error.into())),
        }
    }
    let total = tally.passed + tally.updated + tally.failed;
    if total == 0 {
        let help = "a test is a statement in a .trq file: `test small(orders: rows([{n: 1}]));`";
        return report::failure_without_program(&Error::Data(Diagnostic::new("there are no tests here").help(help)));
    }
    let counts = [(tally.passed, "passed"), (tally.updated, "updated"), (tally.failed, "failed")];
    let counts: Vec<String> = counts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
    print_line(&format!("{}: {}", counted(total, "test"), counts.join(", ")));
    tally.status
}

/// The status must show a failure, also when nobody reads the results to their end.
fn print_line(line: &str) {
    let _ = super::print_report(&format!("{line}\n"));
}

/// A file stands for itself. In a folder, hidden names and links to folders are passed over.
fn find_programs(path: &Path) -> Result<Vec<PathBuf>, IoError> {
    let folder = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    if !folder.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|source| IoError::reading(folder.display(), source))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut programs = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = path.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            programs.extend(find_programs(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "trq") && path.is_file() && may_have_test(&path)
        {
            programs.push(path);
        }
    }
    Ok(programs)
}

/// A program that has no test need not be right. One that cannot be read may have one.
fn may_have_test(path: &Path) -> bool {
    let Ok(text) = ProgramText::read_file(path) else { return true };
    let tokens = syntax::tokens(&text.content);
    let starts_test = |pair: &[syntax::Spanned]| {
        matches!(&pair[0].token, Token::Word(word) if word == "test") && pair[1].token.is_name()
    };
    tokens.windows(2).any(starts_test) || text.content.lines().any(|line| line.starts_with("test "))
}

fn test_file(path: &Path, updates: bool, tally: &mut Tally) {
    let text = match ProgramText::read_file(path) {
        Ok(text) => text.with_imports(Some(path)),
        Err(error) => return tally.fail(report::failure_without_program(&error)),
    };
    let names = match runtime::test_names(&text) {
        Ok(names) => names,
        Err(error) => {
            print_line(&format!("FAILED   {}", path.display()));
            return tally.fail(report::failure(&error, &text));
        }
    };
    for name in names {
        let outcome = check_snapshot(&text, path, &name, updates);
        let word = match outcome {
            Ok(Verdict::Same) => "ok",
            Ok(Verdict::Updated) => "updated",
            Ok(Verdict::Differs(..)) | Err(_) => "FAILED",
        };
        print_line(&format!("{word:8} {} {name}", path.display()));
        match outcome {
            Ok(Verdict::Same) => tally.passed += 1,
            Ok(Verdict::Updated) => tally.updated += 1,
            Ok(Verdict::Differs(error, diff)) => {
                screen::write_stderr(printable(&diff).as_bytes());
                tally.fail(report::failure(&Error::Data(error), &text));
            }
            Err(error) => tally.fail(report::failure(&error, &text)),
        }
    }
}

enum Verdict {
    Same,
    Updated,
    /// With a diff.
    Differs(Diagnostic, String),
}

fn check_snapshot(text: &ProgramText, program: &Path, name: &str, updates: bool) -> Result<Verdict, Error> {
    let outcome = run_test(text, name, program.parent().unwrap_or(Path::new("")))?;
    if let Some(other) = outcome.disagreement {
        let error = Diagnostic::new(format!("the test `{name}` gives other rows {}", other.how))
            .help("a step that goes by the order of its rows, such as `take` or `first`, may need a `sort` before it");
        return Ok(Verdict::Differs(error, diff(&other.expected, &other.found, ["as written", &other.how])));
    }
    let path = program.with_extension(format!("{name}.snap"));
    let (file, stored) = (path.display().to_string(), read_snapshot(&path)?);
    if stored.as_ref() == Some(&outcome.snapshot) {
        return Ok(Verdict::Same);
    }
    if updates {
        replace_file(&path, outcome.snapshot.as_bytes())?;
        return Ok(Verdict::Updated);
    }
    let message = match stored {
        Some(_) => format!("the test `{name}` differs from its snapshot, {file}"),
        None => format!("the test `{name}` has no snapshot, {file}"),
    };
    let error = Diagnostic::new(message).help("if what it gives now is right, keep that with `trq test --update`");
    Ok(Verdict::Differs(error, diff(&stored.unwrap_or_default(), &outcome.snapshot, [&file, "now"])))
}

/// A program whose files are not found from the current folder is taken to be one that runs in its own.
fn run_test(text: &ProgramText, name: &str, folder: &Path) -> Result<TestOutcome, Error> {
    let outcome = runtime::run_test(text, name, folder);
    let (Err(Error::Io(IoError::NoMatch(_))), Ok(current)) = (&outcome, env::current_dir()) else { return outcome };
    if env::set_current_dir(folder).is_err() {
        return outcome;
    }
    let outcome = runtime::run_test(text, name, Path::new(""));
    env::set_current_dir(&current).map_err(|source| IoError::reading(current.display(), source))?;
    outcome
}

/// Git or an editor may have changed the ends of its lines.
fn read_snapshot(path: &Path) -> Result<Option<String>, IoError> {
    let Some(bytes) = crate::storage::unless_absent(fs::read(path), path)? else { return Ok(None) };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Some(text.trim_end().lines().map(|line| format!("{}\n", line.trim_end())).collect()))
}

fn diff(old: &str, new: &str, [old_name, new_name]: [&str; 2]) -> String {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    diff.unified_diff().header(old_name, new_name).to_string()
}
