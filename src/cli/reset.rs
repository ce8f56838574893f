//! `trq reset`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::runtime::{Error, ProgramText, Stores};
use crate::support::diagnostic::{Diagnostic, name_list};

const WHOLE: &str = "with any other checkpoints and tables that it holds";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub fn reset(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let parsed = arguments.program.parse(text)?;
    let stores = Stores::of(&parsed)?;
    let Some(checkpoint) = &stores.checkpoint else {
        report::note("the program has no checkpoint, so there is nothing to delete", text);
        return Ok(());
    };
    let damaged = stores.damaged_databases();
    // The states of an earlier version of the program are deleted too, so the checkpoint is asked, and not the program.
    let written = if damaged.is_empty() { stores.written_states()? } else { Vec::new() };
    let latest = if written.is_empty() {
        String::new()
    } else {
        format!(" (last {})", name_list(written.iter().map(String::as_str)))
    };
    let what = format!("the checkpoint {checkpoint} and every state that was written under it{latest}");
    let mut question = String::new();
    for database in &damaged {
        question += &format!("{} is damaged, and will be set aside {WHOLE}.\n", database.label());
    }
    question += &format!("Delete {what}?");
    if !arguments.yes && !is_confirmed(&text.secrets.hide(&question)) {
        return Err(Error::Data(Diagnostic::new("nothing was deleted").help("answer `y`, or add --yes")));
    }
    for database in &damaged {
        let (label, new_name) = (database.label(), database.set_aside()?);
        report::note(&format!("{label} is damaged, so it was renamed to {new_name}, {WHOLE}"), text);
    }
    stores.reset()?;
    report::note(&format!("deleted {what}; any output files are left, and a new run will not append to them"), text);
    Ok(())
}

fn is_confirmed(question: &str) -> bool {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
