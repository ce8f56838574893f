//! The files that have rows waiting, in order of the time that each has got to. A batch costs only what it has changed.

use std::collections::BTreeSet;

use foldhash::HashMap;

#[derive(Default)]
pub struct QueuedFiles {
    /// No row that a file has yet to give is on time if it is more than `lateness:` before this.
    times: HashMap<u32, i64>,
    by_time: BTreeSet<(i64, u32)>,
}

impl QueuedFiles {
    /// Makes these the only files. Those that were here before keep their times.
    pub fn replace(&mut self, files: &[u32]) {
        let time_of = |file: &u32| self.times.get(file).copied().unwrap_or(i64::MIN);
        self.by_time = files.iter().map(|file| (time_of(file), *file)).collect();
        self.times = self.by_time.iter().map(|&(time, file)| (file, time)).collect();
    }

    pub fn remove(&mut self, file: u32) {
        if let Some(time) = self.times.remove(&file) {
            self.by_time.remove(&(time, file));
        }
    }

    /// Does nothing unless the file is here, with an earlier time.
    pub fn advance(&mut self, file: u32, time: i64) {
        if let Some(known) = self.times.get_mut(&file)
            && *known < time
        {
            self.by_time.remove(&(*known, file));
            self.by_time.insert((time, file));
            *known = time;
        }
    }

    /// The least time, and its file.
    pub fn slowest(&self) -> Option<(i64, u32)> {
        self.by_time.first().copied()
    }
}
