//! The operator that reads a source.
//!
//! For each batch it takes tasks from the source's [`Assigner`], in order, and any thread decodes them and sends the
//! rows on. After the batch it reports how far the source has been read, for the checkpoint to commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::BuildContext;
use super::event_time::Preview;
use super::extra_columns::ExtraColumns;
use super::scan_groups::GroupFilters;
use super::scan_pieces::{assign_pieces, read_assigned_pieces};
use super::scan_top::TopRows;
use crate::data::{Rows, Share, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::splits::{SplitId, TimedBacklog};
use crate::exec::{BatchReport, Endpoints, Morsel, Operator, Result, RunError};
use crate::formats::pushdown::Pushdown;
use crate::formats::{ReadRequest, ReadWarning};
use crate::plan::distribution::Sharing;
use crate::plan::event_time::event_times_of;
use crate::plan::profile::{Measured, Scanned};
use crate::plan::source::{self, JoinedKey, Source, SourceKind};
use crate::plan::{NodeId, positions};
use crate::sources::files::PieceReader;
use crate::sources::generated::Generated;
use crate::sources::{Assigner, ProgressChanges, SourceHandle, SplitReader, Task};
use crate::support::IoError;

pub struct Scan<'a> {
    id: NodeId,
    source: &'a Source,
    /// `None` once no more rows are wanted, as after `take`.
    reading: Mutex<Option<Reading>>,
    sharing: Option<Sharing>,
    /// Set in a process that is assigned pieces of files, and so has no `reading`.
    pieces: Option<(PieceReader, ReadRequest)>,
    /// For a top-N, the pass that chooses the rows to read, until it has run.
    first_pass: Mutex<Option<(TopRows, Assigner)>>,
    /// The types of the partial results that a footer gives in place of rows.
    summary_types: Vec<Type>,
    scanned: Arc<Mutex<Scanned>>,
    extras: ExtraColumns,
    group_filters: GroupFilters,
    warning: ReadWarning,
    morsel_rows: usize,
    rows: AtomicU64,
    rejected_rows: AtomicU64,
    rows_of_run: Arc<AtomicU64>,
    /// A batch of no more than a morsel is done sooner than another thread can be woken.
    is_small: bool,
    /// Whether the plan has a window, whose watermark must not pass the rows that this source has yet to give.
    holds_watermark: bool,
    /// The `event_time`s that get their rows from here.
    event_times: Vec<(NodeId, Option<Preview>)>,
}

struct Reading {
    assigner: Assigner,
    /// The positions after the batches that were read. They are taken before the reader starts another batch.
    progress: ProgressChanges,
    /// The files that had rows waiting when they were last listed. None is previewed twice.
    listed_files: HashSet<u32>,
}

#[expect(clippy::large_enum_variant, reason = "a scan has just one")]
enum Input {
    Reader(Box<dyn SplitReader>),
    Pieces(PieceReader),
}

fn open(source: &Source, request: &ReadRequest, endpoints: &Endpoints) -> Result<Input> {
    let resume = || (endpoints.resume)(source.progress_key.as_deref());
    let mut generated = match &source.kind {
        SourceKind::Literal(batches) => Generated::literal(batches, request),
        SourceKind::Range { start, end } => Generated::range(*start, *end, request),
        SourceKind::Files(input, _) | SourceKind::Kafka(input, _) => {
            return Ok(match &endpoints.inputs[*input] {
                SourceHandle::Open(source) => Input::Reader(source.reader(request, resume())?),
                SourceHandle::Pieces(reader) => Input::Pieces(reader.clone()),
                SourceHandle::Elsewhere => unreachable!("its scan is not shared"),
            });
        }
        SourceKind::State(_) => unreachable!("a state has an operator of its own"),
    };
    if source.is_tracked() {
        generated.resume(&resume(), source.title())?;
    }
    Ok(Input::Reader(Box::new(generated)))
}

fn pushdown(context: BuildContext, scan: &source::Scan) -> Pushdown {
    let subscribe =
        |joined: &JoinedKey| (joined.column, context.links.join_keys.subscribe(joined.key, joined.position));
    Pushdown {
        tests: scan.tests.clone(),
        joined: scan.joined.iter().map(subscribe).collect(),
        summary: scan.summary.clone(),
        ..Pushdown::default()
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        context: BuildContext,
        scan: &'a source::Scan,
        sharing: Option<Sharing>,
        endpoints: &Endpoints,
    ) -> Result<Scan<'a>> {
        let source = &*scan.source;
        let share = match endpoints.link {
            Some(link) if sharing.is_some() => link.share,
            _ => Share::ALL,
        };
        // Each process fills its own part of a topic's batch.
        let own_rows =
            |rows| if sharing == Some(Sharing::Partitions) { share.owned(rows).count() as u64 } else { rows };
        let morsel_rows = context.settings.morsel_rows;
        let extras = ExtraColumns::new(scan, &positions(&scan.offered, &context.node.fields), morsel_rows);
        let warning = ReadWarning::default();
        let pushdown = pushdown(context, scan);
        let scanned = pushdown.scanned.clone();
        let group_filters = GroupFilters::new(context, scan, &pushdown.joined);
        let mut request = ReadRequest {
            columns: extras.decoded.clone(),
            uses_new_fields: scan.uses_new_fields,
            usage: scan.usage.clone(),
            warning: warning.clone(),
            conditions: scan.conditions.clone(),
            folder_filters: scan.folder_filters.clone(),
            pushdown,
            batch_rows: source.batch_rows.map(own_rows),
            share,
            partitions: context.node.partitions,
            morsel_rows,
            chunk_bytes: context.settings.chunk_bytes,
        };
        let mut first_pass = None;
        if let Some(top) = &scan.top {
            let (top_rows, request) = TopRows::new(scan, top, &mut request);
            if let Input::Reader(reader) = open(source, &request, endpoints)? {
                first_pass = Some((top_rows, Assigner::new(reader, &request)));
            }
        }
        let summary_types = match context.plan.sole_reader(context.id) {
            Some(aggregate) if !scan.summary.is_empty() => context.plan.fields.types(&context.plan[aggregate].fields),
            _ => Vec::new(),
        };
        let is_small = request.batch_rows.is_some_and(|rows| rows <= request.morsel_rows as u64);
        let event_times = event_times_of(context.plan, context.id).into_iter();
        let (mut reading, mut pieces) = (None, None);
        match open(source, &request, endpoints)? {
            Input::Reader(reader) => {
                let assigner = Assigner::new(reader, &request);
                reading =
                    Some(Reading { assigner, progress: ProgressChanges::new(), listed_files: HashSet::default() });
            }
            Input::Pieces(reader) => pieces = Some((reader, request)),
        }
        Ok(Scan {
            id: context.id,
            source,
            reading: Mutex::new(reading),
            sharing,
            pieces,
            first_pass: Mutex::new(first_pass),
            summary_types,
            scanned,
            extras,
            group_filters,
            warning,
            morsel_rows,
            rows: AtomicU64::new(0),
            rejected_rows: AtomicU64::new(0),
            rows_of_run: endpoints.rows_read.clone(),
            is_small,
            holds_watermark: context.plan_has_watermark,
            event_times: event_times.map(|id| (id, Preview::of(context.plan, id))).collect(),
        })
    }

    fn decode(&self, task: std::result::Result<Task, IoError>, out: &Output) -> Result {
        let Task { partition, split, path, morsels, locator, statistics, .. } = task?;
        if let Some(summary) = statistics.summary {
            let columns = summary.iter().zip(&self.summary_types).map(|(value, ty)| value.to_array(ty));
            return out.send_past_consumer(partition, Rows::new(columns.collect(), 1));
        }
        let locate = |row: usize| match &locator {
            Some(locator) => locator(row),
            None if matches!(self.source.kind, SourceKind::Files(..)) => Some(path.clone()),
            None => None,
        };
        let mut rows_sent = 0;
        for rows in morsels {
            out.check_cancelled()?;
            if let Err(IoError::Rejected(rejections)) = rows {
                self.rejected_rows.fetch_add(rejections.len() as u64, Relaxed);
                for rejections in rejections.chunks(self.morsel_rows) {
                    out.send(partition, self.extras.rows_of(rejections, &path))?;
                }
                continue;
            }
            let rows = self.extras.add_to(rows?, &path)?;
            self.rows.fetch_add(rows.len as u64, Relaxed);
            self.rows_of_run.fetch_add(rows.len as u64, Relaxed);
            let first = rows_sent;
            rows_sent += rows.len;
            let (rows, kept) = self.group_filters.apply(rows);
            let locate = |row: usize| locate(first + kept.as_ref().map_or(row, |kept| kept.value(row) as usize));
            out.with_split(Some(SplitId::new(self.id, split))).send_located(partition, rows, &locate)?;
        }
        Ok(())
    }

    fn read_batch(&self, assigner: &mut Assigner, driver: &Driver) -> Result {
        let first_pass = self.first_pass.lock().take();
        if let Some((top_rows, first_pass)) = first_pass {
            top_rows.choose(first_pass, driver)?;
        }
        let mut has_failed = false;
        let tasks = std::iter::from_fn(|| {
            if has_failed {
                return None;
            }
            let task = assigner.next_task().transpose()?;
            match &task {
                Ok(task) => _ = driver.split_activity().read.insert(SplitId::new(self.id, task.split)),
                Err(_) => has_failed = true,
            }
            Some(task)
        });
        if self.sharing == Some(Sharing::Pieces) {
            assign_pieces(tasks, driver, |task, out| self.decode(task, out))
        } else if self.is_small {
            driver.run(std::iter::once(tasks), |mut tasks, out| tasks.try_for_each(|task| self.decode(task, out)))
        } else {
            driver.run(tasks, |task, out| self.decode(task, out))
        }
    }

    /// Tells each `event_time` what it must wait for.
    fn report_to_event_times(&self, reading: &mut Reading, driver: &Driver) -> Result {
        let reader = &mut reading.assigner.reader;
        let unread = reader.take_unread_splits();
        let mut new_files = Vec::new();
        if let Some(files) = &unread.listed_files {
            new_files.extend(files.iter().copied().filter(|file| !reading.listed_files.contains(file)));
            reading.listed_files = files.iter().copied().collect();
        }
        for (id, preview) in &self.event_times {
            let first_time = |&file: &u32| {
                let preview = preview.as_ref()?;
                let (path, morsels) = reader.preview(file)?;
                let morsels = morsels.map(|rows| rows.and_then(|rows| self.extras.add_to(rows, &path)));
                Some((file, preview.first_time(morsels, driver.eval_context(0))?))
            };
            let first_times = new_files.iter().filter_map(first_time).collect();
            driver.split_activity().timed_backlogs.insert(*id, TimedBacklog { unread: unread.clone(), first_times });
        }
        if reader.is_followed() || self.source.progress_key.is_some() {
            let awaited = reader.awaited_splits().into_iter();
            driver.split_activity().awaited.extend(awaited.map(|split| SplitId::new(self.id, split)));
        } else if !reading.assigner.next_batch()? {
            driver.split_activity().ended.insert(self.id.index());
        }
        Ok(())
    }
}

impl Operator for Scan<'_> {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("a scan has no input")
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        if let Some((reader, request)) = &self.pieces {
            return read_assigned_pieces(reader, request, driver, |task, out| self.decode(task, out));
        }
        let mut slot = self.reading.lock();
        if let Some(reading) = slot.as_mut()
            && reading.assigner.has_batch()
        {
            match self.read_batch(&mut reading.assigner, driver) {
                Err(RunError::Satisfied) => *slot = None,
                result => {
                    result?;
                    let skipped = reading.assigner.skipped_splits.iter();
                    driver.split_activity().read.extend(skipped.map(|&split| SplitId::new(self.id, split)));
                    reading.progress.extend(reading.assigner.reader.take_progress());
                }
            }
        } else if self.sharing == Some(Sharing::Pieces) {
            assign_pieces(std::iter::empty(), driver, |task, out| self.decode(task, out))?;
        }
        if self.holds_watermark
            && let Some(reading) = slot.as_ref()
        {
            let waiting = reading.assigner.reader.backlog().splits.into_iter();
            driver.split_activity().waiting.extend(waiting.map(|split| SplitId::new(self.id, split)));
        }
        if !self.event_times.is_empty()
            && let Some(reading) = slot.as_mut()
        {
            self.report_to_event_times(reading, driver)?;
        }
        Ok(())
    }

    fn has_next_batch(&self) -> Result<bool> {
        let mut slot = self.reading.lock();
        let Some(reading) = slot.as_mut() else { return Ok(false) };
        Ok(reading.assigner.next_batch()?)
    }

    fn split_name(&self, split: u32) -> Option<String> {
        if matches!(self.source.kind, SourceKind::Kafka(..)) {
            return Some(format!("partition {split}"));
        }
        self.reading.lock().as_ref()?.assigner.reader.split_name(split)
    }

    fn report_profile(&self, measured: &mut Measured) {
        if self.source.takes_predicates() {
            measured.scanned = Some(*self.scanned.lock());
        }
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.rows += self.rows.swap(0, Relaxed);
        report.rejected_rows += self.rejected_rows.swap(0, Relaxed);
        report.notices.extend(self.warning.take());
        let mut slot = self.reading.lock();
        let Some(Reading { assigner, progress, .. }) = slot.as_mut() else { return };
        let has_batch = assigner.has_batch();
        let reader = &mut assigner.reader;
        report.notices.extend(reader.take_notices());
        if !self.source.is_tracked() {
            return;
        }
        report.is_followed |= reader.is_followed();
        report.holds_piped_rows |= reader.holds_piped_rows();
        report.backlogs.push((self.source.title().to_owned(), reader.backlog_bytes()));
        let mut progress = std::mem::take(progress);
        if !has_batch {
            progress.extend(reader.take_progress());
        }
        if let Some(key) = &self.source.progress_key
            && !progress.is_empty()
        {
            report.progress.insert(key.clone(), progress);
        }
    }
}
