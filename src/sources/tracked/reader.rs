//! Cutting the rows of files and pipes into batches and partitions, and deciding when a followed batch starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::Room;
use super::files::Files;
use super::format::Format;
use super::ledger::FIELDS_KEY;
use super::listing::Seen;
use super::piped::Piped;
use super::watch::Watch;
use super::{Backlog, FilePiece, ProgressChanges, Resume, Source};
use crate::sources::{Reader, Task};
use crate::support::IoError;

pub struct TrackedReader {
    source: Arc<Source>,
    format: Arc<Format>,
    files: Files,
    pipes: Vec<Piped>,
    /// Present if the source is followed.
    watch: Option<Watch>,
    has_started: bool,
    /// `None` between batches.
    batch: Option<Batch>,
    lane: u32,
    piece: Option<FilePiece>,
    /// The entry of the fields, if the checkpoint lacks it. Types are binding only once a row was read with them.
    unsaved_fields: Option<String>,
    /// With `every:`, a batch that is not full waits until then.
    due: Option<Instant>,
    /// The bytes of a row in the last batch, to guess whether a full batch is waiting.
    row_bytes: u64,
    /// The quickest that the files have lately been surveyed, which is what a poll that finds nothing costs.
    survey_time: Duration,
    /// Met while looking beyond a full batch, which is still good.
    later_error: Option<IoError>,
}

#[derive(Default)]
struct Batch {
    rows: u64,
    bytes: u64,
    /// Without a limit on rows, partitions get equal shares of the bytes that were waiting.
    partition_bytes: u64,
    partition: u64,
    /// The lane of the last task.
    lane: Option<u32>,
}

enum Origin {
    Files,
    Pipe(usize),
}

impl TrackedReader {
    pub fn new(source: Arc<Source>, format: Format, fields: String, resume: Resume) -> Result<TrackedReader, IoError> {
        let format = Arc::new(format);
        let start = |pipe: &Arc<_>| Piped::start(Arc::clone(pipe), format.clone(), &resume);
        let follows = source.tracking.follows && !resume.drains;
        Ok(TrackedReader {
            files: Files::new(source.clone(), format.clone(), &resume)?,
            pipes: source.pipes.iter().map(start).collect::<Result<_, _>>()?,
            watch: follows.then(|| Watch::start(&source, resume.wake.clone())).transpose()?,
            unsaved_fields: Some(fields).filter(|fields| resume.progress.get(FIELDS_KEY) != Some(fields)),
            source,
            format,
            has_started: false,
            batch: None,
            lane: 0,
            piece: None,
            due: None,
            row_bytes: 1,
            survey_time: Duration::ZERO,
            later_error: None,
        })
    }

    /// A run that ends looks once, so that it does end although files keep growing.
    fn look(&mut self) -> Result<(), IoError> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let Some(watch) = &mut self.watch else { return if is_first { self.files.survey() } else { Ok(()) } };
        let news = watch.take_news();
        let written: Option<Vec<Seen>> = news.written.iter().map(|path| Seen::at(path, true).ok()?).collect();
        if !news.needs_survey && written.is_some_and(|written| self.files.note_growth(&written)) {
            return Ok(());
        }
        loop {
            let started = Instant::now();
            self.files.survey()?;
            self.survey_time = started.elapsed().min(2 * self.survey_time + Duration::from_millis(5));
            let rotated = self.files.ledger.files().values().filter(|known| known.is_present() && known.was.is_some());
            let others = rotated.map(|known| &known.path).chain(&self.files.links).map(|place| place.path());
            // What happened in a directory before it was watched has sent no event.
            if !watch.update(&self.source, others) {
                watch.surveyed(self.survey_time);
                return Ok(());
            }
        }
    }

    fn must_wait(&self) -> bool {
        let full_batch = self.format.request.batch_rows.unwrap_or(u64::MAX).saturating_mul(self.row_bytes);
        let is_closed = self.source.wanted.is_empty() && self.pipes.iter().all(Piped::is_closed);
        let is_ending = is_closed || self.pipes.iter().any(Piped::is_stopping);
        let is_early = self.due.is_some_and(|due| Instant::now() < due);
        is_early && !is_ending && self.backlog().bytes < full_batch && !self.pipes.iter().any(Piped::is_full)
    }

    fn partitions(&self) -> u64 {
        self.format.request.partitions.max(1).into()
    }

    /// The partition of the next rows, and how many it takes. Rows that may not be split fill it past its share.
    fn place(&self, batch: &Batch, may_split: bool) -> (u64, Room) {
        let last = self.partitions() - 1;
        let Some(batch_rows) = self.format.request.batch_rows.map(|rows| rows.max(1)) else {
            let partition = (batch.bytes / batch.partition_bytes).min(last);
            let share_left = batch.partition_bytes - batch.bytes % batch.partition_bytes;
            return (
                partition,
                Room { rows: None, bytes: if may_split && partition < last { share_left } else { u64::MAX } },
            );
        };
        let share = batch_rows.div_ceil(self.partitions());
        let share_left = if may_split { share - batch.rows % share } else { u64::MAX };
        ((batch.rows / share).min(last), Room { rows: Some(share_left.min(batch_rows - batch.rows)), bytes: u64::MAX })
    }

    fn find_row(&mut self) -> Result<Option<Origin>, IoError> {
        if self.files.find_row()? {
            return Ok(Some(Origin::Files));
        }
        for (position, pipe) in self.pipes.iter_mut().enumerate() {
            if pipe.find_row(self.watch.is_none())? {
                return Ok(Some(Origin::Pipe(position)));
            }
        }
        Ok(None)
    }

    fn deal(&mut self, batch: &mut Batch, origin: Origin) -> Result<Task, IoError> {
        let (lane, may_split) = match origin {
            Origin::Files => (self.files.current_id().unwrap_or_default() as u32, self.files.may_split()),
            Origin::Pipe(position) => (pipe_lane(position), false),
        };
        let (partition, room) = self.place(batch, may_split);
        let run = match origin {
            Origin::Files => self.files.take(room)?,
            Origin::Pipe(position) => self.pipes[position].take(room),
        };
        if may_split || batch.lane != Some(lane) {
            batch.partition = partition;
        }
        (batch.rows, batch.bytes, batch.lane, self.lane) =
            (batch.rows + run.rows, batch.bytes + run.bytes, Some(lane), lane);
        if let Some(fields) = self.unsaved_fields.take() {
            self.files.ledger.set(FIELDS_KEY, fields);
        }
        self.piece = run.piece;
        Ok(Task { partition: batch.partition as u32, path: run.path, morsels: run.morsels })
    }

    fn close(&mut self, batch: &Batch, is_full: bool) {
        // The backlog must name a file only if it has a row, so look for one now.
        if is_full {
            self.later_error = self.files.find_row().err();
        }
        self.files.record();
        self.row_bytes = (batch.bytes / batch.rows.max(1)).max(1);
        let every = self.source.tracking.every.filter(|_| self.watch.is_some() && !is_full);
        self.due = every.and_then(|every| Instant::now().checked_add(every));
    }
}

fn pipe_lane(position: usize) -> u32 {
    u32::MAX - position as u32
}

impl Reader for TrackedReader {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        let Some(mut batch) = self.batch.take() else { return Ok(None) };
        let is_full = self.format.request.batch_rows.is_some_and(|limit| batch.rows >= limit.max(1));
        let Some(origin) = (if is_full { None } else { self.find_row()? }) else {
            self.close(&batch, is_full);
            return Ok(None);
        };
        let task = self.deal(&mut batch, origin)?;
        self.batch = Some(batch);
        Ok(Some(task))
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        self.later_error.take().map_or(Ok(()), Err)?;
        if self.batch.is_some() {
            return Ok(true);
        }
        self.look()?;
        let must_wait = self.must_wait();
        if let Some(watch) = &mut self.watch {
            watch.set_alarm(self.due.filter(|_| must_wait));
        }
        if !must_wait && self.find_row()?.is_some() {
            let partition_bytes = self.files.backlog().bytes / self.partitions() + 1;
            self.batch = Some(Batch { partition_bytes, ..Batch::default() });
        }
        Ok(self.batch.is_some())
    }

    fn take_progress(&mut self) -> ProgressChanges {
        self.files.record();
        self.files.ledger.take_changes()
    }

    fn take_notices(&mut self) -> Vec<String> {
        self.files.take_notices()
    }

    fn backlog(&self) -> Backlog {
        let mut backlog = self.files.backlog();
        for (position, bytes) in self.pipes.iter().map(Piped::waiting_bytes).enumerate() {
            backlog.bytes += bytes;
            backlog.lanes.extend((bytes > 0).then(|| pipe_lane(position)));
        }
        backlog
    }

    fn is_followed(&self) -> bool {
        self.watch.is_some() && !(self.source.wanted.is_empty() && self.pipes.iter().all(Piped::has_ended))
    }

    fn holds_piped_rows(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe.waiting_bytes() > 0)
    }

    fn piece(&mut self) -> Option<FilePiece> {
        self.piece.take()
    }

    fn lane(&self) -> u32 {
        self.lane
    }
}
