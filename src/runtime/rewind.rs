//! `trq rewind`: sets a program's saved watermarks back.

use super::operator_status::format_time;
use super::{Error, Program};
use crate::checkpoint::operator_states::Edit;
use crate::exec::{self, Settings};
use crate::plan::Op;
use crate::plan::event_time::reads_stream_time;
use crate::support::diagnostic::Diagnostic;

/// What the user is told of a rewind.
pub struct RewindReport {
    pub notes: Vec<String>,
    /// It is `None` if nothing was changed.
    pub warning: Option<Diagnostic>,
}

pub fn rewind(program: &Program, time: i64, settings: Settings) -> Result<RewindReport, Error> {
    let unchanged = |note: String| Ok(RewindReport { notes: vec![note], warning: None });
    let plan = &program.logical;
    let Some(checkpoint) = &program.checkpoint else {
        return unchanged("the program has no checkpoint, so no watermark is saved".into());
    };
    let mut rewound = Vec::new();
    if let Some(edit) = Edit::begin(checkpoint, &plan.states)? {
        rewound = exec::rewind(plan, &edit.states(), time, settings)?;
        edit.commit()?;
    }
    let time = format_time(time);
    if rewound.is_empty() {
        return unchanged(format!("no watermark is past {time}, so nothing was changed"));
    }

    let mut notes = Vec::new();
    for operator in &rewound {
        let name = &operator.name;
        notes.push(match operator.watermark {
            Some(old) => format!("set the watermark of the {name} back from {} to {time}", format_time(old)),
            None => format!("set the latest time of the {name} back to {time}"),
        });
    }
    if let Some(latest) = rewound.iter().filter_map(|operator| operator.latest_held).max() {
        let latest = format_time(latest);
        notes.push(format!(
            "what is held for times up to {latest} stays held; `--drain` would give it, and move the watermark past it again"
        ));
    }
    let mut warning =
        Diagnostic::new(format!("closed windows that end after {time} may come again, without all their earlier rows"));
    let is_timed_operator = |op: &Op| reads_stream_time(op) && !matches!(op, Op::Window(_));
    if plan.upstream_first().into_iter().any(|id| is_timed_operator(&plan[id].op)) {
        warning = warning.help("what a join, `dedupe` or `running` has given or forgotten does not come back");
    }
    Ok(RewindReport { notes, warning: Some(warning) })
}
