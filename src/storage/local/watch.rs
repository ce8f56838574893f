//! The system's events for local directories.

use std::path::Path;

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};

use crate::storage::{Change, DirectoryWatcher};

pub fn start(on_change: Box<dyn Fn(Change) + Send>) -> Option<Box<dyn DirectoryWatcher>> {
    let on_event = move |event| {
        if let Some(change) = change_of(event) {
            on_change(change);
        }
    };
    Some(Box::new(notify::recommended_watcher(on_event).ok()?))
}

/// `None` if a file was only read.
fn change_of(event: notify::Result<Event>) -> Option<Change> {
    let Event { kind, paths, .. } = match event {
        Ok(event) if !event.need_rescan() => event,
        _ => return Some(Change::Unknown),
    };
    match kind {
        EventKind::Modify(ModifyKind::Data(_)) => Some(Change::Written { paths, is_closed: false }),
        EventKind::Access(AccessKind::Close(AccessMode::Write)) => Some(Change::Written { paths, is_closed: true }),
        EventKind::Access(_) => None,
        _ => Some(Change::Listing { paths, is_new_directory: kind == EventKind::Create(CreateKind::Folder) }),
    }
}

impl DirectoryWatcher for RecommendedWatcher {
    fn watch(&mut self, directory: &Path) -> bool {
        Watcher::watch(self, directory, RecursiveMode::NonRecursive).is_ok()
    }

    fn unwatch(&mut self, directory: &Path) {
        // The system has already dropped the watch of a directory that is gone.
        let _ = Watcher::unwatch(self, directory);
    }
}
