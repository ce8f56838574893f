//! What an operator holds from batch to batch, and for how long.

use super::operator::duration;
use crate::plan::Op;
use crate::plan::join::{JoinOutput, JoinTiming};
use crate::plan::running::{Frame, Running, RunningTiming};
use crate::plan::window::Measure;

pub fn note(op: &Op) -> Option<String> {
    let held = match op {
        Op::Dedupe(dedupe) => match dedupe.within {
            Some(within) => format!("holds each key until the watermark is {} past its row", duration(within.distance)),
            None => "warning: holds every key for ever; on a timed stream, `within:` bounds that".into(),
        },
        Op::Join(join) if join.output == JoinOutput::Nearest => of_asof_join(join.timed.as_ref()?),
        Op::Join(join) => {
            let timed = join.timed.as_ref()?;
            let [own, other] = [timed.greatest, -timed.least?].map(|wait| duration(wait.max(0)));
            format!("holds a row of this stream until the watermark is {own} past it, and one of the other {other}")
        }
        Op::Running(running) => of_running(running, running.timed.as_ref()?),
        Op::Window(window) if matches!(window.windowing.measure, Measure::Stream(_)) => {
            return Some("holds each window until the watermark reaches its end".into());
        }
        Op::Persist(persist) => {
            let keep = duration(persist.expiry.as_ref()?.keep);
            return Some(match persist.time() {
                Some(_) => format!("deletes a key once the watermark is more than {keep} past its latest row"),
                None => format!("deletes a key once the clock is more than {keep} past its last write"),
            });
        }
        _ => return None,
    };
    Some(if op.properties().has_side_effects { held + " · saved with the checkpoint" } else { held })
}

const UNTIL_PASSED: &str = "holds each row until the watermark passes it";

fn of_asof_join(timed: &JoinTiming) -> String {
    match timed.least {
        Some(least) => format!("{UNTIL_PASSED}, and the other stream's latest of each key for {}", duration(-least)),
        None => format!(
            "warning: {UNTIL_PASSED}, and the other stream's latest of each key for ever; `within:` bounds that"
        ),
    }
}

fn of_running(running: &Running, timed: &RunningTiming) -> String {
    match (timed.keep, running.frame) {
        (Some(keep), _) => {
            format!("{UNTIL_PASSED}, and what each key needs until it has been quiet for {}", duration(keep))
        }
        (None, Frame::Time(frame)) if running.positional.is_empty() => {
            format!("{UNTIL_PASSED}, and its values for {} more", duration(frame))
        }
        (None, _) => format!("warning: {UNTIL_PASSED}, and what each key needs for ever; `keep:` bounds that"),
    }
}
