//! Reads a source.

use parking_lot::Mutex;

use super::Site;
use crate::exec::driver::{Driver, Output};
use crate::exec::generated::Generated;
use crate::exec::{Morsel, Operator, Result, RunError};
use crate::io::IoError;
use crate::io::read::{Input, ReadRequest, Reader, Task};
use crate::plan::positions;
use crate::plan::source::{self, SourceKind};

pub struct Scan {
    /// `None` once it has been stopped.
    reader: Mutex<Option<Box<dyn Reader>>>,
    /// A batch of no more than a morsel is done sooner than another thread can be woken.
    is_small: bool,
}

impl Scan {
    pub fn new(site: Site, scan: &source::Scan, inputs: &[Box<dyn Input>]) -> Result<Scan> {
        let request = ReadRequest {
            columns: positions(&scan.offered, &site.node.fields),
            conditions: scan.conditions.clone(),
            batch_rows: scan.source.batch_rows,
            partitions: site.node.partitions,
            morsel_rows: site.settings.morsel_rows,
            chunk_bytes: site.settings.chunk_bytes,
        };
        let is_small = request.batch_rows.is_some_and(|rows| rows <= request.morsel_rows as u64);
        let reader: Box<dyn Reader> = match &scan.source.kind {
            SourceKind::Literal(batches) => Box::new(Generated::literal(batches, request)),
            SourceKind::Range { start, end } => Box::new(Generated::range(*start, *end, request)),
            SourceKind::Files(input, _) => inputs[*input].reader(request)?,
        };
        Ok(Scan { reader: Mutex::new(Some(reader)), is_small })
    }
}

fn decode(task: std::result::Result<Task, IoError>, out: &Output) -> Result {
    let Task { partition, mut morsels } = task?;
    morsels.try_for_each(|rows| out.check_wanted().and_then(|()| out.send(partition, rows?)))
}

impl Operator for Scan {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("a scan has no input")
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut slot = self.reader.lock();
        let Some(reader) = slot.as_mut() else { return Ok(()) };
        let mut has_failed = false;
        let tasks = std::iter::from_fn(|| {
            let task = if has_failed { None } else { reader.next_task().transpose() };
            has_failed |= matches!(task, Some(Err(_)));
            task
        });
        let result = match self.is_small {
            true => driver.run(std::iter::once(tasks), |mut tasks, out| tasks.try_for_each(|task| decode(task, out))),
            false => driver.run(tasks, decode),
        };
        if let Err(RunError::Satisfied) = result {
            *slot = None;
            return Ok(());
        }
        result
    }

    fn has_next_batch(&self) -> Result<bool> {
        Ok(self.reader.lock().as_mut().map_or(Ok(false), |reader| reader.next_batch())?)
    }
}
