//! Learning when a followed source's files may have changed.
//!
//! The system's events say so at once. They can be lost, and network file systems send none, so a clock also asks for
//! a poll. Either one only wakes the run: what has changed is always learnt from the files themselves.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::listing::{PathPattern, TrackedPaths};
use crate::sources::Wake;
use crate::sources::files::paths::{is_directory, resolve};
use crate::storage::{self, Change, DirectoryWatcher};
use crate::support::IoError;

/// A network file system sends no events, so the files are looked at this often in any case.
const POLL: Duration = Duration::from_secs(1);
/// The same, while some directory cannot be watched.
const UNWATCHED_POLL: Duration = Duration::from_millis(200);
/// A poll that takes long is followed by this many times as long a pause, up to a limit.
const PAUSE_FACTOR: u32 = 100;
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_WRITTEN: usize = 1024;

/// What has happened since the last [`Watch::take_events`].
#[derive(Default)]
pub struct Events {
    /// Whether anything has happened but writes to the files in `written`.
    pub needs_discovery: bool,
    pub written: HashSet<PathBuf>,
}

#[derive(Default)]
struct Inbox {
    events: Events,
    /// The names of files that matter although the source's paths do not match them.
    other_names: HashSet<OsString>,
}

pub struct Watch {
    watcher: Option<Box<dyn DirectoryWatcher>>,
    /// With the inode of each, since a watch does not pass to a directory's replacement.
    watched: BTreeSet<(PathBuf, u64)>,
    /// Whether every directory that matters is watched.
    is_complete: bool,
    inbox: Arc<Mutex<Inbox>>,
    next_poll: Instant,
    alarm: Sender<Instant>,
    alarm_at: Option<Instant>,
}

impl Watch {
    pub fn start(paths: &TrackedPaths, wake: Wake) -> Result<Watch, IoError> {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let (patterns, shared, on_event) = (paths.patterns.clone(), inbox.clone(), wake.clone());
        let on_change = move |change| {
            let matters = shared.lock().receive(change, &patterns);
            if matters {
                on_event();
            }
        };
        let watcher =
            paths.patterns.first().and_then(|first| storage::for_path(&first.text).watch(Box::new(on_change)));
        let alarm =
            start_alarm(wake).map_err(|source| IoError::System { action: "follow", path: "files".into(), source })?;
        let (watched, next_poll) = (BTreeSet::new(), Instant::now());
        Ok(Watch { watcher, watched, is_complete: false, inbox, next_poll, alarm, alarm_at: None })
    }

    pub fn take_events(&mut self) -> Events {
        let mut events = mem::take(&mut self.inbox.lock().events);
        events.needs_discovery |= Instant::now() >= self.next_poll;
        events
    }

    /// Watches the source's directories as they are now, and those of `others`. Says whether any is newly watched.
    pub fn update<'a>(&mut self, paths: &TrackedPaths, others: impl Iterator<Item = &'a Path>) -> bool {
        let others: Vec<PathBuf> = others.map(resolve).collect();
        self.inbox.lock().other_names = others.iter().filter_map(|path| path.file_name()).map(Into::into).collect();
        let Some(watcher) = &mut self.watcher else { return false };
        let directories = paths.patterns.iter().flat_map(PathPattern::directories).map(|directory| resolve(&directory));
        let directories = directories.chain(others.iter().filter_map(|path| path.parent()).map(Into::into));
        let wanted: BTreeSet<_> = directories
            .filter_map(|path| Some((path.clone(), storage::for_path(&path).metadata(&path).ok()?.stat.inode)))
            .collect();
        for (directory, _) in self.watched.difference(&wanted) {
            watcher.unwatch(directory);
        }
        self.watched.retain(|directory| wanted.contains(directory));
        let (before, count) = (self.watched.len(), wanted.len());
        for directory in wanted {
            if !self.watched.contains(&directory) && watcher.watch(&directory.0) {
                self.watched.insert(directory);
            }
        }
        self.is_complete = self.watched.len() == count;
        self.watched.len() > before
    }

    /// Sets the time of the next poll, given how long it takes to list the files.
    pub fn schedule_poll(&mut self, listing_time: Duration) {
        let least = if self.is_complete { POLL } else { UNWATCHED_POLL };
        self.next_poll = Instant::now() + (listing_time * PAUSE_FACTOR).clamp(least, MAX_PAUSE);
    }

    /// Asks to be woken for the next poll, or at `due` if that is sooner.
    pub fn set_alarm(&mut self, due: Option<Instant>) {
        let at = due.map_or(self.next_poll, |due| due.min(self.next_poll));
        if self.alarm_at.replace(at) != Some(at) {
            // The thread ends only when this is dropped.
            let _ = self.alarm.send(at);
        }
    }
}

impl Inbox {
    /// Says whether the event matters.
    fn receive(&mut self, change: Change, patterns: &[PathPattern]) -> bool {
        let is_ours = |path: &PathBuf| {
            path.file_name().is_some_and(|name| self.other_names.contains(name))
                || patterns.iter().any(|pattern| pattern.may_match_name(path))
        };
        let matters = match &change {
            // Such a file is of no use until it is complete, and each look at it would decompress it.
            Change::Written { paths, is_closed: false } if paths.iter().all(|path| is_written_whole(path)) => false,
            Change::Written { paths, .. } => paths.iter().any(is_ours),
            Change::Listing { paths, is_new_directory } => {
                *is_new_directory || paths.iter().any(|path| is_ours(path) || is_directory(path))
            }
            Change::Unknown => true,
        };
        match change {
            _ if !matters => {}
            Change::Written { paths, .. } if self.events.written.len() < MAX_WRITTEN => {
                self.events.written.extend(paths)
            }
            _ => self.events.needs_discovery = true,
        }
        matters
    }
}

fn is_written_whole(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["gz", "zst", "xz", "bz2", "parquet"].iter().any(|known| extension == *known))
}

/// A thread that wakes the run at the last time that it was sent.
fn start_alarm(wake: Wake) -> std::io::Result<Sender<Instant>> {
    let (sender, times) = channel::<Instant>();
    let mut at = Instant::now() + POLL;
    thread::Builder::new().name("follow-clock".into()).spawn(move || {
        loop {
            match times.recv_timeout(at.saturating_duration_since(Instant::now())) {
                Ok(time) => at = time,
                Err(RecvTimeoutError::Timeout) => {
                    wake();
                    at = Instant::now() + POLL;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    })?;
    Ok(sender)
}
