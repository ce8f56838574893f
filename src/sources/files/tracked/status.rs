//! What the user is told of a source's files, during a run and by `trq status`.

use super::discovery::discover;
use super::listing::TrackedPaths;
use super::matcher::identify;
use super::offsets::{FileOffsets, IgnoredFile, ReadState, Reason, StoredPath, TrackedFile};
use super::probe::Prober;
use crate::support::IoError;

/// How many files with rows waiting are listed one by one.
const MAX_LISTED: usize = 20;

pub struct Remark {
    pub kind: &'static str,
    pub text: String,
}

pub fn of_known(known: &TrackedFile) -> Option<Remark> {
    match known.state {
        ReadState::Held(bytes) => {
            let (path, bytes) = (&known.path, count(bytes, "byte"));
            let text =
                format!("{path}: the last row is unfinished ({bytes}) and is held back; --drain reads it as it is");
            Some(Remark { kind: "held", text })
        }
        ReadState::CutShort => Some(cut_short(&known.path)),
        _ => None,
    }
}

pub fn of_passed(path: &StoredPath, passed: &IgnoredFile, offsets: &FileOffsets) -> Option<Remark> {
    match passed.reason {
        Reason::NoRows => None,
        Reason::CutShort => Some(cut_short(path)),
        Reason::Beginning(of) | Reason::Copy { of, .. } => {
            let original = offsets.files().get(&of).map(|known| &known.path).filter(|original| *original != path);
            let original = original.map_or("what has already been read".into(), StoredPath::to_string);
            Some(Remark { kind: "copy", text: format!("{path} is a copy of {original}, and gives no rows") })
        }
    }
}

fn cut_short(path: &StoredPath) -> Remark {
    Remark { kind: "cut short", text: format!("{path} ends early, so it is still being written; it waits") }
}

pub fn describe(paths: &TrackedPaths, prober: &Prober, mut offsets: FileOffsets) -> Result<Vec<String>, IoError> {
    let refusal =
        discover(paths, prober, &offsets).and_then(|survey| identify(survey, prober, &mut offsets, false)).err();
    let present = || offsets.files().values().filter(|known| known.is_present());
    let waiting: Vec<&TrackedFile> = present().filter(|known| known.state == ReadState::Waiting).collect();
    let read: Vec<&TrackedFile> = offsets.files().values().filter(|known| !known.is_unread()).collect();
    let size = |bytes: u64, files: usize| format!("{} in {}", count(bytes, "byte"), count(files as u64, "file"));
    let mut lines = vec![
        format!("position: {} read", size(read.iter().map(|known| known.offset()).sum(), read.len())),
        format!("backlog: {}", size(waiting.iter().map(|known| known.waiting_bytes()).sum(), waiting.len())),
    ];
    let listed = if present().count() <= MAX_LISTED { present().collect() } else { waiting };
    lines.extend(listed.iter().take(MAX_LISTED).map(|known| position(known)));
    lines.extend(present().filter_map(of_known).map(|remark| remark.text));
    lines.extend(offsets.passed().iter().filter_map(|(path, it)| of_passed(path, it, &offsets)).map(|it| it.text));
    lines.extend(paths.pipes.iter().map(|pipe| format!("{} has no position: it is always new rows", pipe.name)));
    lines.extend(refusal.map(|error| format!("the next run stops: {error}")));
    Ok(lines)
}

fn position(known: &TrackedFile) -> String {
    let at = match known.rows {
        _ if known.is_unread() => "not started".into(),
        Some(rows) => format!("{} read", count(rows, "row")),
        None => format!("at byte {}", known.offset()),
    };
    let rest = if known.state == ReadState::Waiting { ", with more waiting" } else { "" };
    format!("{}: {at}{rest}", known.path)
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
