//! The options of an operator, which are written `, name: value` at its end.

use crate::bind::endpoints::options::unknown;
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::vocabulary::operator_options;
use crate::plan::Verb;
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{Expr, Options};

pub fn check_names(verb: Verb, options: &Options) -> Result<(), Diagnostic> {
    let known = operator_options(verb.name());
    check_distinct(options.iter().map(|(name, _)| name))?;
    let Some((name, _)) = options.iter().find(|(name, _)| !known.contains(&name.text.as_str())) else { return Ok(()) };
    let help = match name.text.as_str() {
        "within" | "tolerance" => Some("joins and `dedupe` take `within:`"),
        "watermark" | "delay" => Some("`event_time` takes `lateness:`, for how far out of order a row may be"),
        "keep" if verb == Verb::PartitionPersist => Some("the state takes `keep:`, as in `memory(keep: 30d)`"),
        "last" => Some("only `running` has a frame: `running x = sum(y) by t, last: 5`"),
        _ if matches!(verb, Verb::Annotate | Verb::Running) => Some("a field is named with `=`: `name = value`"),
        _ => None,
    };
    Err(unknown(name, format!("`{verb}` has no option `{}`", name.text), known).maybe_help(help))
}

pub fn find<'a>(options: &'a Options, name: &str) -> Option<&'a Expr> {
    options.iter().find(|(option, _)| option.text == name).map(|(_, value)| value)
}
