//! The arguments that name a program and say how to compile it, which all commands share.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::report;
use crate::bind::{Parsed, Registry};
use crate::exec::Settings;
use crate::runtime::{self, Error, Program, ProgramText, Rules};
use crate::support::diagnostic::Diagnostic;
use crate::support::parse_size;
use crate::{optimize, spill};

#[derive(Args)]
pub struct ProgramArguments {
    /// A .trq file
    #[arg(value_name = "PROGRAM", required_unless_present = "text", value_hint = clap::ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The program itself, in place of a file
    #[arg(short = 'e', value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// Set a param
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, String)>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), overrides_with = "threads")]
    threads: Option<u16>,
    /// Past this much memory, such as 512MB or 2GiB, work spills to disk [default: 80% of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, overrides_with = "memory_limit")]
    memory_limit: Option<usize>,
    /// Apply no rule: the same results, more slowly
    #[arg(long, overrides_with = "no_optimize")]
    no_optimize: bool,
    /// Leave out one rule
    #[arg(long = "disable-rule", value_name = "NAME", value_parser = PossibleValuesParser::new(optimize::rule_names()))]
    disabled_rules: Vec<String>,
}

impl ProgramArguments {
    /// With `-e`, the first positional argument is not a file, and belongs to the command.
    pub fn take_spare_positional(&mut self) -> Option<String> {
        self.text.as_ref()?;
        Some(self.file.take()?.to_string_lossy().into_owned())
    }

    pub fn read(&self) -> Result<ProgramText, Error> {
        match (&self.file, &self.text) {
            (Some(_), Some(_)) => {
                Err(Error::wrong_program(Diagnostic::new("give either a program's file or `-e`, and not both")))
            }
            (Some(path), None) if path.to_string_lossy().starts_with("from ") && !path.exists() => {
                let error = Diagnostic::new("this is a program, not the name of a file").help("put `-e` before it");
                Err(Error::wrong_program(error))
            }
            (Some(path), None) => Ok(ProgramText::read_file(path)?.with_imports(Some(path))),
            (None, text) => Ok(ProgramText::new("-e", text.clone().unwrap_or_default()).with_imports(None)),
        }
    }

    pub fn parse(&self, text: &ProgramText) -> Result<Arc<Parsed>, Error> {
        runtime::parse_with(text, &self.params, Registry::default())
    }

    /// Compiles the program, and prints its warnings.
    pub fn compile(&self, text: &ProgramText) -> Result<Program, Error> {
        let program = Program::compile(&self.parse(text)?)?;
        report::warnings(&program.warnings, text);
        Ok(program)
    }

    pub fn threads(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }

    /// The processes on this machine share the default memory limit. One that is given is for each.
    pub fn settings(&self, local_processes: usize) -> Settings {
        let memory_limit = self.memory_limit.unwrap_or_else(|| spill::default_limit() / local_processes);
        Settings::with_memory_limit(memory_limit)
    }

    pub fn rules(&self) -> Rules {
        Rules::matching(|rule| !self.no_optimize && !self.disabled_rules.iter().any(|disabled| disabled == rule))
    }
}

fn parse_param(argument: &str) -> Result<(String, String), &'static str> {
    match argument.split_once('=') {
        // With its name left out, a URL would be taken for one, and a later message would show it.
        Some((name, value)) if !name.contains([':', '@']) => Ok((name.into(), value.into())),
        _ => Err("write it as NAME=VALUE"),
    }
}
