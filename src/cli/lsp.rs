//! `trq lsp`.

use clap::Args;

use super::report;
use crate::support::IoError;

#[derive(Args)]
pub struct Arguments {
    /// Changes nothing; some editors give it to every server
    #[arg(long)]
    stdio: bool,
}

/// As the protocol has it, an end with no `shutdown` before it is a failure.
pub fn lsp(_: &Arguments) -> u8 {
    match crate::lsp::serve() {
        Ok(true) => report::SUCCESS,
        Ok(false) => report::FAILURE,
        Err(source) => report::failure_without_program(
            &IoError::System { action: "answer", path: "the editor".into(), source }.into(),
        ),
    }
}
