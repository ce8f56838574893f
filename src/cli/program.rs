//! The arguments that name a program and say how to compile it, which all commands share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::report;
use crate::bind::Parsed;
use crate::exec::Settings;
use crate::runtime::{self, Error, Program, Rules};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;
use crate::syntax::MAX_PROGRAM_BYTES;
use crate::{optimize, spill};

/// Below this, spilling would only write smaller pieces: the process itself takes more.
const LOWEST_MEMORY_LIMIT: usize = 16 << 20;

#[derive(Args)]
pub struct ProgramArguments {
    /// A .trq file
    #[arg(value_name = "PROGRAM", required_unless_present = "text", value_hint = clap::ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The program itself, in place of a file
    #[arg(short = 'e', value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// Set a param
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), overrides_with = "threads")]
    pub threads: Option<u16>,
    /// Past this much memory, such as 512MB or 2GiB, work spills to disk [default: 80% of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = size, overrides_with = "memory_limit")]
    memory_limit: Option<usize>,
    /// Apply no rule: the same results, more slowly
    #[arg(long, overrides_with = "no_optimize")]
    no_optimize: bool,
    /// Leave out one rule
    #[arg(long = "disable-rule", value_name = "NAME", value_parser = PossibleValuesParser::new(optimize::rule_names()))]
    disabled_rules: Vec<String>,
}

/// A program's text, and what messages call it.
#[derive(Default)]
pub struct Text {
    pub name: String,
    pub content: String,
}

impl Text {
    pub fn of_file(path: &Path) -> Result<Text, Error> {
        let name = path.display().to_string();
        Text::read(File::open(path).map_err(|source| IoError::reading(&name, source))?, name)
    }

    pub fn of_standard_input() -> Result<Text, Error> {
        Text::read(std::io::stdin(), "<stdin>".into())
    }

    fn read(input: impl Read, name: String) -> Result<Text, Error> {
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the parser to refuse it.
        let read = input.take(MAX_PROGRAM_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|source| IoError::reading(&name, source))?;
        if bytes.len() > MAX_PROGRAM_BYTES {
            return Ok(Text { name, content: String::from_utf8_lossy(&bytes).into() });
        }
        let not_text = |_| Error::Program(vec![Diagnostic::new(format!("{name} is not UTF-8 text"))]);
        let content = String::from_utf8(bytes).map_err(not_text)?;
        Ok(Text { content: content.strip_prefix('\u{feff}').unwrap_or(&content).into(), name })
    }
}

fn name_and_value(argument: &str) -> Result<(String, String), &'static str> {
    argument.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

fn size(argument: &str) -> Result<usize, &'static str> {
    let (number, unit) = argument.split_at(argument.find(char::is_alphabetic).unwrap_or(argument.len()));
    let unit = unit.to_lowercase();
    let power = unit.chars().next().and_then(|letter| "kmgt".find(letter)).map_or(0, |position| position + 1);
    let base: Option<f64> = match &unit[power.min(1)..] {
        "b" => Some(1000.0),
        "" | "i" | "ib" => Some(1024.0),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(base).map(|(number, base)| number * base.powi(power as i32));
    bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes as usize).ok_or("write a size such as 512MB or 2GiB")
}

impl ProgramArguments {
    /// With `-e`, the first positional argument is not a file.
    pub fn take_spare_positional(&mut self) -> Option<String> {
        self.file.take_if(|_| self.text.is_some()).map(|word| word.to_string_lossy().into_owned())
    }

    pub fn read(&self) -> Result<Text, Error> {
        if self.file.is_some() && self.text.is_some() {
            return Err(Error::Program(vec![Diagnostic::new("give either a program's file or `-e`, and not both")]));
        }
        let Some(path) = &self.file else {
            return Ok(Text { name: "-e".into(), content: self.text.clone().unwrap_or_default() });
        };
        if path.to_string_lossy().starts_with("from ") && !path.exists() {
            return Err(Error::Program(vec![
                Diagnostic::new("this is a program, not the name of a file").help("put `-e` before it"),
            ]));
        }
        Text::of_file(path)
    }

    pub fn parse(&self, text: &Text) -> Result<Arc<Parsed>, Error> {
        runtime::parse(&text.content, &self.params)
    }

    pub fn compile(&self, text: &Text) -> Result<Program, Error> {
        let program = Program::compile(&self.parse(text)?)?;
        program.warnings.iter().for_each(|warning| report::warning(warning, text));
        Ok(program)
    }

    pub fn settings(&self) -> Settings {
        self.settings_among(1)
    }

    /// For one of several processes on this machine.
    pub fn settings_among(&self, processes: usize) -> Settings {
        let memory_limit =
            self.memory_limit.unwrap_or_else(|| spill::default_limit() / processes).max(LOWEST_MEMORY_LIMIT);
        Settings { memory_limit, ..Settings::default() }
    }

    pub fn rules(&self) -> Rules {
        Rules::matching(|rule| !self.no_optimize && !self.disabled_rules.iter().any(|disabled| disabled == rule))
    }
}
