//! Learning when a followed source is worth another look: from the system's events, and by the clock where those fail.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::listing::{Wanted, resolve};
use super::{Source, Wake};
use crate::support::IoError;

/// A network file system sends no events, so the files are looked at this often in any case.
const POLL: Duration = Duration::from_secs(1);
/// The same, while some directory cannot be watched.
const UNWATCHED_POLL: Duration = Duration::from_millis(200);
/// A poll that takes long is followed by this many times as long a rest, up to a limit.
const REST_FACTOR: u32 = 100;
const MAX_REST: Duration = Duration::from_secs(30);
const MAX_WRITTEN: usize = 1024;

/// What has happened since it was last asked.
#[derive(Default)]
pub struct News {
    /// Whether anything but writing has.
    pub needs_survey: bool,
    pub written: HashSet<PathBuf>,
}

#[derive(Default)]
struct Inbox {
    news: News,
    /// The names of files that matter although the source's paths do not match them.
    other_names: HashSet<OsString>,
}

pub struct Watch {
    watcher: Option<RecommendedWatcher>,
    /// With the inode of each, since a watch does not pass to a directory's replacement.
    watched: BTreeSet<(PathBuf, u64)>,
    is_complete: bool,
    inbox: Arc<Mutex<Inbox>>,
    next_poll: Instant,
    alarm: Sender<Instant>,
    alarm_at: Option<Instant>,
}

impl Watch {
    pub fn start(source: &Source, wake: Wake) -> Result<Watch, IoError> {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let (wanted, shared, on_event) = (source.wanted.clone(), inbox.clone(), wake.clone());
        let handle = move |event: notify::Result<Event>| {
            let is_news = shared.lock().receive(event, &wanted);
            if is_news {
                on_event();
            }
        };
        let watcher = (!source.wanted.is_empty()).then(|| notify::recommended_watcher(handle).ok()).flatten();
        let alarm =
            start_alarm(wake).map_err(|source| IoError::System { action: "follow", path: "files".into(), source })?;
        let (watched, next_poll) = (BTreeSet::new(), Instant::now());
        Ok(Watch { watcher, watched, is_complete: false, inbox, next_poll, alarm, alarm_at: None })
    }

    pub fn take_news(&mut self) -> News {
        let mut news = mem::take(&mut self.inbox.lock().news);
        news.needs_survey |= Instant::now() >= self.next_poll;
        news
    }

    /// Watches the source's directories as they are now, and those of `others`. Says whether any is newly watched.
    pub fn update<'a>(&mut self, source: &Source, others: impl Iterator<Item = &'a Path>) -> bool {
        let others: Vec<PathBuf> = others.map(resolve).collect();
        self.inbox.lock().other_names = others.iter().filter_map(|path| path.file_name()).map(Into::into).collect();
        let Some(watcher) = &mut self.watcher else { return false };
        let directories = source.wanted.iter().flat_map(Wanted::directories).map(|directory| resolve(&directory));
        let directories = directories.chain(others.iter().filter_map(|path| path.parent()).map(Into::into));
        let wanted: BTreeSet<_> =
            directories.filter_map(|path| Some((path.clone(), path.metadata().ok()?.ino()))).collect();
        for (directory, _) in self.watched.difference(&wanted) {
            // The system has already dropped the watch of a directory that is gone.
            let _ = watcher.unwatch(directory);
        }
        self.watched.retain(|directory| wanted.contains(directory));
        let (before, count) = (self.watched.len(), wanted.len());
        for directory in wanted {
            if !self.watched.contains(&directory) && watcher.watch(&directory.0, RecursiveMode::NonRecursive).is_ok() {
                self.watched.insert(directory);
            }
        }
        self.is_complete = self.watched.len() == count;
        self.watched.len() > before
    }

    /// Sets the time of the next poll, given how long it takes to list the files.
    pub fn surveyed(&mut self, listing_time: Duration) {
        let least = if self.is_complete { POLL } else { UNWATCHED_POLL };
        self.next_poll = Instant::now() + (listing_time * REST_FACTOR).clamp(least, MAX_REST);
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
    fn receive(&mut self, event: notify::Result<Event>, wanted: &[Wanted]) -> bool {
        let Some(Event { kind, paths, .. }) = event.ok().filter(|event| !event.need_rescan()) else {
            self.news.needs_survey = true;
            return true;
        };
        let is_ours = |path: &PathBuf| {
            path.file_name().is_some_and(|name| self.other_names.contains(name))
                || wanted.iter().any(|wanted| wanted.may_match_name(path))
        };
        let is_written = match kind {
            // Such a file is of no use until it is complete, and each look at it would decompress it.
            EventKind::Modify(ModifyKind::Data(_)) if paths.iter().all(|path| is_written_whole(path)) => return false,
            EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(AccessKind::Close(AccessMode::Write)) => true,
            EventKind::Access(_) => return false,
            _ => false,
        };
        if !paths.iter().any(is_ours) {
            let is_directory = kind == EventKind::Create(CreateKind::Folder) || paths.iter().any(|path| path.is_dir());
            if is_written || !is_directory {
                return false;
            }
        }
        if is_written && self.news.written.len() < MAX_WRITTEN {
            self.news.written.extend(paths);
        } else {
            self.news.needs_survey = true;
        }
        true
    }
}

fn is_written_whole(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["gz", "zst", "parquet"].iter().any(|known| extension == *known))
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
