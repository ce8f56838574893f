//! What the user is told of a source's files, during a run and by `trq status`.

use super::listing::TrackedPaths;
use super::matcher::refresh;
use super::offsets::{FileEntry, FileOffsets, IgnoreReason, ReadState, StoredPath};
use super::probe::Prober;
use crate::sources::{Progress, SourceStatus};
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, counted};

/// How many files with rows waiting are listed one by one.
const MAX_LISTED: usize = 20;

/// Why some of a file is not read: its path, the kind of reason, and the message.
pub type Notice = (StoredPath, &'static str, String);

pub fn entry_notice(entry: &FileEntry) -> Option<Notice> {
    match entry.state {
        ReadState::Held(bytes) => {
            let (path, bytes) = (&entry.path, counted(bytes as usize, "byte"));
            let text =
                format!("{path}: the last row is unfinished ({bytes}) and is held back; --drain reads it as it is");
            Some((path.clone(), "held", text))
        }
        ReadState::CutShort => Some(cut_short(&entry.path)),
        _ => None,
    }
}

pub fn ignored_notices(offsets: &FileOffsets) -> impl Iterator<Item = Notice> {
    offsets.ignored().iter().filter_map(|(path, ignored)| match ignored.reason {
        IgnoreReason::NoRows => None,
        IgnoreReason::CutShort => Some(cut_short(path)),
        IgnoreReason::Prefix(of) | IgnoreReason::Copy { of, .. } => {
            let original = offsets.get(of).map(|entry| &entry.path).filter(|original| *original != path);
            let original = original.map_or("what has already been read".into(), StoredPath::to_string);
            Some((path.clone(), "copy", format!("{path} is a copy of {original}, and gives no rows")))
        }
    })
}

fn cut_short(path: &StoredPath) -> Notice {
    (path.clone(), "cut short", format!("{path} ends early, so it is still being written; it waits"))
}

/// The files are discovered as a run would, but nothing is committed.
pub fn describe(paths: &TrackedPaths, prober: &Prober, progress: &Progress) -> Result<SourceStatus, IoError> {
    let mut offsets = FileOffsets::load(progress)?;
    let refusal = refresh(paths, prober, &mut offsets, false).err();
    let present = || offsets.present().map(|(_, entry)| entry);
    let waiting: Vec<&FileEntry> = present().filter(|entry| entry.state == ReadState::Waiting).collect();
    let held: Vec<u64> = present().map(FileEntry::held_bytes).filter(|&bytes| bytes > 0).collect();
    let backlog = waiting.iter().map(|entry| entry.waiting_bytes()).sum::<u64>() + held.iter().sum::<u64>();
    let read: Vec<&FileEntry> = offsets.entries().map(|(_, entry)| entry).filter(|entry| !entry.is_unread()).collect();
    let size = |bytes: u64, files: usize| format!("{} in {}", counted(bytes as usize, "byte"), counted(files, "file"));
    let mut lines = vec![
        format!("position: {} read", size(read.iter().map(|entry| entry.offset()).sum(), read.len())),
        format!("backlog: {}", size(backlog, waiting.len() + held.len())),
    ];
    let listed = if present().count() <= MAX_LISTED { present().collect() } else { waiting };
    lines.extend(listed.into_iter().take(MAX_LISTED).map(position));
    lines.extend(present().filter_map(entry_notice).chain(ignored_notices(&offsets)).map(|(.., text)| text));
    lines.extend(paths.pipes.iter().map(|pipe| format!("{} has no position: it is always new rows", pipe.name)));
    Ok(SourceStatus { lines, backlog, unit: "bytes", refusal: refusal.as_ref().map(Diagnostic::from) })
}

fn position(entry: &FileEntry) -> String {
    let at = match entry.rows {
        _ if entry.is_unread() => "not started".into(),
        Some(rows) => format!("{} read", counted(rows as usize, "row")),
        None => format!("at byte {}", entry.offset()),
    };
    let rest = if entry.state == ReadState::Waiting { ", with more waiting" } else { "" };
    format!("{}: {at}{rest}", entry.path)
}
