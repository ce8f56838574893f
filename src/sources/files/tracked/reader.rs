//! Gives the rows of tracked files and then of pipes, and decides when a batch starts.
//!
//! A run that ends discovers its files once. A followed source does so whenever `watch` has seen more than known files
//! growing, and with `every:` it holds a batch back until that is due or full.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::listing::{ListedFile, TrackedPaths};
use super::pipe::PipeSplit;
use super::probe::Prober;
use super::queue::{FileQueue, UNDECIDED_SPLIT};
use super::watch::Watch;
use crate::formats::{Limit, Morsels, Slice};
use crate::sources::stored_fields::StoredFields;
use crate::sources::{
    Backlog, BatchSize, Divisibility, ProgressChanges, Resume, Split, SplitReader, UnreadSplits, Waiting,
};
use crate::support::{IoError, clock};

pub struct TrackedReader {
    paths: Arc<TrackedPaths>,
    batch_rows: Option<u64>,
    files: FileQueue,
    pipes: Vec<PipeSplit>,
    /// The pipe that has the next rows, unless a file has.
    current_pipe: Option<usize>,
    /// Present if the source is followed.
    watch: Option<Watch>,
    has_started: bool,
    /// The entry of the fields, if the checkpoint lacks it. Types are binding only once a row was read with them.
    unsaved_fields: Option<(String, String)>,
    /// With `every:`, a batch that is not full waits until then.
    due: Option<Instant>,
    /// The bytes of a row in the last batch, to guess whether a full batch is waiting.
    row_bytes: u64,
    /// The quickest that the files have lately been discovered, which is what a poll that finds nothing costs.
    discovery_time: Duration,
    /// An error after the end of a full batch. That batch is still committed, and the next one fails.
    later_error: Option<IoError>,
}

impl TrackedReader {
    pub fn new(
        paths: Arc<TrackedPaths>,
        prober: Prober,
        fields: &StoredFields,
        resume: Resume,
    ) -> Result<Self, IoError> {
        let prober = Arc::new(prober);
        let files = FileQueue::new(paths.clone(), prober.clone(), &resume)?;
        let start_pipe = |pipe: &Arc<_>| PipeSplit::start(Arc::clone(pipe), prober.clone(), &resume);
        let pipes = paths.pipes.iter().map(start_pipe).collect::<Result<_, _>>()?;
        let follows = paths.tracking.follows && !resume.drains;
        Ok(TrackedReader {
            batch_rows: prober.request.batch_rows,
            files,
            pipes,
            current_pipe: None,
            watch: if follows { Some(Watch::start(&paths, resume.wake.clone())?) } else { None },
            has_started: false,
            unsaved_fields: fields.entry_unless_in(&resume.progress),
            due: None,
            row_bytes: 1,
            discovery_time: Duration::ZERO,
            later_error: None,
            paths,
        })
    }

    /// A run that ends looks once, so that it does end although files keep growing.
    fn look_for_rows(&mut self) -> Result<(), IoError> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let Some(watch) = &mut self.watch else { return if is_first { self.files.discover() } else { Ok(()) } };
        let events = watch.take_events();
        let written: Option<Vec<ListedFile>> =
            events.written.iter().map(|path| ListedFile::at(path, true).ok()?).collect();
        if !events.needs_discovery && written.is_some_and(|written| self.files.note_growth(&written)) {
            return Ok(());
        }
        loop {
            let started = Instant::now();
            self.files.discover()?;
            self.discovery_time = started.elapsed().min(2 * self.discovery_time + Duration::from_millis(5));
            // What happened in a directory before it was watched has sent no event.
            if !watch.update(&self.paths, self.files.unmatched_paths()) {
                watch.schedule_poll(self.discovery_time);
                return Ok(());
            }
        }
    }

    fn waiting_bytes(&self) -> u64 {
        self.files.waiting_bytes() + self.pipes.iter().map(PipeSplit::waiting_bytes).sum::<u64>()
    }

    fn waiting_pipes(&self) -> Vec<u32> {
        let mut splits = Vec::new();
        for (position, pipe) in self.pipes.iter().enumerate() {
            // A run that ends reads all of a pipe, so its result must not depend on what has come so far.
            let has_rows = if self.watch.is_some() { pipe.waiting_bytes() > 0 } else { !pipe.has_ended() };
            if has_rows {
                splits.push(pipe_id(position));
            }
        }
        splits
    }

    /// Whether `every:` holds the next batch back.
    fn must_wait(&self) -> bool {
        let full_batch = self.batch_rows.unwrap_or(u64::MAX).saturating_mul(self.row_bytes);
        let is_closed = self.paths.patterns.is_empty() && self.pipes.iter().all(PipeSplit::is_closed);
        let is_ending = is_closed || self.pipes.iter().any(PipeSplit::is_stopping);
        let is_early = self.due.is_some_and(|due| Instant::now() < due);
        is_early && !is_ending && self.waiting_bytes() < full_batch && !self.pipes.iter().any(PipeSplit::is_full)
    }
}

/// The ids of files count up from 0, so those of pipes count down.
fn pipe_id(position: usize) -> u32 {
    u32::MAX - position as u32
}

impl SplitReader for TrackedReader {
    fn start_batch(&mut self) -> Result<Option<Waiting>, IoError> {
        if let Some(error) = self.later_error.take() {
            return Err(error);
        }
        self.look_for_rows()?;
        let must_wait = self.must_wait();
        if let Some(watch) = &mut self.watch {
            watch.set_alarm(if must_wait { self.due } else { None });
        }
        if must_wait || self.next_split()?.is_none() {
            return Ok(None);
        }
        Ok(Some(Waiting::Bytes(self.files.waiting_bytes())))
    }

    fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        self.current_pipe = None;
        if let Some(split) = self.files.next_split()? {
            return Ok(Some(split));
        }
        for (position, pipe) in self.pipes.iter_mut().enumerate() {
            if pipe.find_row(self.watch.is_none())? {
                self.current_pipe = Some(position);
                return Ok(Some(Split::new(pipe_id(position), pipe.name.clone(), Divisibility::Whole)));
            }
        }
        Ok(None)
    }

    fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let slice = match self.current_pipe {
            Some(position) => self.pipes[position].take(limit),
            None => self.files.take(limit)?,
        };
        if let Some((key, fields)) = self.unsaved_fields.take() {
            self.files.offsets.set(&key, fields);
        }
        Ok(slice)
    }

    fn end_batch(&mut self, batch: &BatchSize) {
        // The backlog must name a file only if it has a row, so look for one now.
        if batch.is_full {
            self.later_error = self.files.next_split().err();
        }
        self.files.save_position();
        self.row_bytes = (batch.bytes / batch.rows.max(1)).max(1);
        self.due = match self.paths.tracking.every {
            Some(every) if self.watch.is_some() && !batch.is_full => Instant::now().checked_add(every),
            _ => None,
        };
    }

    fn take_progress(&mut self) -> ProgressChanges {
        self.files.save_position();
        self.files.offsets.take_changes()
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.files.notices)
    }

    fn backlog(&self) -> Backlog {
        Backlog { bytes: self.backlog_bytes(), splits: [self.files.waiting_splits(), self.waiting_pipes()].concat() }
    }

    fn take_unread_splits(&mut self) -> UnreadSplits {
        let mut unread = self.files.take_unread_splits();
        // A pipe is read all the time.
        if self.paths.patterns.is_empty() {
            unread.looked_at = Some(clock());
        }
        unread.others.extend(self.waiting_pipes());
        // The error may have hidden a file, whose rows must not be late in the run that gets past it.
        if self.later_error.is_some() {
            unread.others.insert(UNDECIDED_SPLIT);
        }
        unread
    }

    fn preview(&self, file: u32) -> Option<(String, Morsels)> {
        self.files.preview(file.into())
    }

    fn backlog_bytes(&self) -> u64 {
        self.waiting_bytes() + self.files.held_bytes()
    }

    fn split_name(&self, split: u32) -> Option<String> {
        match self.pipes.iter().enumerate().find(|(position, _)| pipe_id(*position) == split) {
            Some((_, pipe)) => Some(pipe.name.clone()),
            None => Some(self.files.offsets.get(split.into())?.path.to_string()),
        }
    }

    fn is_followed(&self) -> bool {
        self.watch.is_some() && !(self.paths.patterns.is_empty() && self.pipes.iter().all(PipeSplit::has_ended))
    }

    fn holds_piped_rows(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe.waiting_bytes() > 0)
    }
}
