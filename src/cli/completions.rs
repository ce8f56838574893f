//! `trq completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::runtime::Error;

#[derive(Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn completions(arguments: &Arguments) -> Result<(), Error> {
    // The generator panics if a write fails, so it is given nothing that can.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::Cli::command(), "trq", &mut script);
    super::print(&String::from_utf8_lossy(&script))
}
