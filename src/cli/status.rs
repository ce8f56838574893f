//! `trq status`.

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::program::ProgramArguments;
use crate::runtime::{self, Error, ProgramText};
use crate::support::secrets::Secrets;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// Text for people, or one JSON object for programs
    #[arg(long, default_value = "text", overrides_with = "format")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn status(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let status = runtime::status(&arguments.program.parse(text)?)?;
    match arguments.format {
        Format::Text => super::print_report(&text.secrets.hide(&status.to_string())),
        Format::Json => {
            let mut json = serde_json::to_value(status).expect("a status is strings and numbers");
            hide_secrets(&mut json, &text.secrets);
            super::print(&format!("{json:#}\n"))
        }
    }
}

/// It goes by each string, since JSON may escape a part of a secret.
fn hide_secrets(json: &mut Value, secrets: &Secrets) {
    match json {
        Value::String(text) => *text = secrets.hide(text),
        Value::Array(elements) => elements.iter_mut().for_each(|element| hide_secrets(element, secrets)),
        Value::Object(members) => members.values_mut().for_each(|member| hide_secrets(member, secrets)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
