//! Reads a source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Site;
use super::dealing::{self, SplitTask};
use super::extras::ExtraColumns;
use crate::data::Share;
use crate::exec::driver::{Driver, Output};
use crate::exec::generated::Generated;
use crate::exec::lanes::SplitId;
use crate::exec::{BatchReport, Endpoints, Morsel, Operator, Result, RunError};
use crate::plan::distribution::Sharing;
use crate::plan::source::{self, Source, SourceKind};
use crate::plan::{NodeId, positions};
use crate::sources::{Opened, PieceReader, ProgressChanges, ReadRequest, Reader, Task};
use crate::support::IoError;

pub struct Scan<'a> {
    id: NodeId,
    source: &'a Source,
    /// `None` once it has been stopped.
    reading: Mutex<Option<Reading>>,
    sharing: Option<Sharing>,
    /// In a process that is dealt pieces, which has no reader.
    dealt: Option<(PieceReader, ReadRequest)>,
    extras: ExtraColumns,
    morsel_rows: usize,
    rows: AtomicU64,
    rejected_rows: AtomicU64,
    rows_of_run: Arc<AtomicU64>,
    /// A batch of no more than a morsel is done sooner than another thread can be woken.
    is_small: bool,
}

struct Reading {
    reader: Box<dyn Reader>,
    /// Whether the reader has started a batch that is not yet read.
    has_batch: bool,
    /// That of the batches read, taken before the reader was asked for another.
    progress: ProgressChanges,
}

impl<'a> Scan<'a> {
    pub fn new(
        site: Site,
        scan: &'a source::Scan,
        sharing: Option<Sharing>,
        endpoints: &Endpoints,
    ) -> Result<Scan<'a>> {
        let source = &*scan.source;
        let share = endpoints.link.filter(|_| sharing.is_some()).map_or(Share::ALL, |link| link.share);
        let own_rows =
            |rows| if sharing == Some(Sharing::Partitions) { share.owned(rows).count() as u64 } else { rows };
        let morsel_rows = site.settings.morsel_rows;
        let extras = ExtraColumns::new(source, &positions(&scan.offered, &site.node.fields), morsel_rows);
        let request = ReadRequest {
            columns: extras.decoded.clone(),
            minds_new_fields: scan.minds_new_fields,
            conditions: scan.conditions.clone(),
            joined: scan.joined.iter().map(|joined| (joined.column, site.links.join_keys.of(joined.key))).collect(),
            batch_rows: source.batch_rows.map(own_rows),
            share,
            partitions: site.node.partitions,
            morsel_rows,
            chunk_bytes: site.settings.chunk_bytes,
        };
        let is_small = request.batch_rows.is_some_and(|rows| rows <= request.morsel_rows as u64);
        let resume = || (endpoints.resume)(source.progress_key.as_deref());
        let generated = |generated: Generated| -> Result<Box<dyn Reader>> {
            Ok(Box::new(if source.is_tracked() { generated.resumed(&resume(), source.title())? } else { generated }))
        };
        let mut dealt = None;
        let reading = match &source.kind {
            SourceKind::Literal(batches) => Some((generated(Generated::literal(batches, request))?, false)),
            SourceKind::Range { start, end } => Some((generated(Generated::range(*start, *end, request))?, false)),
            SourceKind::Files(input, _) | SourceKind::Kafka(input, _) => match &endpoints.inputs[*input] {
                Opened::Whole(input) => Some((input.reader(request)?, true)),
                Opened::Tracked(input) => Some((input.resume(request, resume())?, false)),
                Opened::Dealt(reader) => {
                    dealt = Some((reader.clone(), request));
                    None
                }
                Opened::Elsewhere => unreachable!("its scan is not shared"),
            },
            SourceKind::State(_) => unreachable!("a state has an operator of its own"),
        };
        let reading = Mutex::new(reading.map(|(reader, has_batch)| Reading {
            reader,
            has_batch,
            progress: ProgressChanges::new(),
        }));
        Ok(Scan {
            id: site.id,
            source,
            reading,
            sharing,
            dealt,
            extras,
            morsel_rows,
            rows: AtomicU64::new(0),
            rejected_rows: AtomicU64::new(0),
            rows_of_run: endpoints.rows_read.clone(),
            is_small,
        })
    }

    fn decode(&self, (task, lane): SplitTask, out: &Output) -> Result {
        let Task { partition, path, mut morsels } = task?;
        morsels.try_for_each(|rows| {
            out.check_wanted()?;
            if let Err(IoError::Rejected(rejections)) = rows {
                self.rejected_rows.fetch_add(rejections.len() as u64, Relaxed);
                let mut morsels = rejections.chunks(self.morsel_rows);
                return morsels.try_for_each(|rejections| out.send(partition, self.extras.rows_of(rejections, &path)));
            }
            let rows = self.extras.add_to(rows?, &path);
            self.rows.fetch_add(rows.len as u64, Relaxed);
            self.rows_of_run.fetch_add(rows.len as u64, Relaxed);
            out.in_lane(Some(lane)).send(partition, rows)
        })
    }

    fn read_batch(&self, reader: &mut dyn Reader, driver: &Driver) -> Result {
        let mut has_failed = false;
        let tasks = std::iter::from_fn(|| {
            let task = if has_failed { None } else { reader.next_task().transpose() }?;
            has_failed |= task.is_err();
            let lane = SplitId::new(self.id, reader.lane());
            driver.lanes().read.insert(lane);
            Some(((task, lane), reader.piece()))
        });
        if self.sharing == Some(Sharing::Pieces) {
            return dealing::deal(tasks.fuse(), driver, |task, out| self.decode(task, out));
        }
        let tasks = tasks.map(|(task, _)| task);
        match self.is_small {
            true => driver.run(std::iter::once(tasks), |mut tasks, out| tasks.try_for_each(|it| self.decode(it, out))),
            false => driver.run(tasks, |task, out| self.decode(task, out)),
        }
    }
}

impl Operator for Scan<'_> {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("a scan has no input")
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        if let Some((reader, request)) = &self.dealt {
            return dealing::take_deals(reader, request, driver, |task, out| self.decode(task, out));
        }
        let mut slot = self.reading.lock();
        if let Some(reading) = slot.as_mut().filter(|reading| reading.has_batch) {
            match self.read_batch(reading.reader.as_mut(), driver) {
                Err(RunError::Satisfied) => *slot = None,
                result => {
                    result?;
                    reading.has_batch = false;
                    reading.progress.extend(reading.reader.take_progress());
                }
            }
        } else if self.sharing == Some(Sharing::Pieces) {
            dealing::deal(std::iter::empty(), driver, |task, out| self.decode(task, out))?;
        }
        if let Some(reading) =
            slot.as_ref().filter(|_| self.source.is_followed || matches!(self.source.kind, SourceKind::Kafka(..)))
        {
            let waiting = reading.reader.backlog().lanes.into_iter();
            driver.lanes().waiting.extend(waiting.map(|file| SplitId::new(self.id, file)));
        }
        Ok(())
    }

    fn has_next_batch(&self) -> Result<bool> {
        let mut slot = self.reading.lock();
        let Some(reading) = slot.as_mut() else { return Ok(false) };
        reading.has_batch = reading.has_batch || reading.reader.next_batch()?;
        Ok(reading.has_batch)
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.rows += self.rows.swap(0, Relaxed);
        report.rejected_rows += self.rejected_rows.swap(0, Relaxed);
        let mut slot = self.reading.lock();
        let Some(Reading { reader, has_batch, progress }) = slot.as_mut() else { return };
        report.notices.extend(reader.take_notices());
        if !self.source.is_tracked() {
            return;
        }
        report.is_followed |= reader.is_followed();
        report.holds_piped_rows |= reader.holds_piped_rows();
        report.backlogs.push((self.source.title().to_owned(), reader.backlog().bytes));
        let mut progress = std::mem::take(progress);
        if !*has_batch {
            progress.extend(reader.take_progress());
        }
        report.progress.extend(self.source.progress_key.clone().filter(|_| !progress.is_empty()).zip(Some(progress)));
    }
}
