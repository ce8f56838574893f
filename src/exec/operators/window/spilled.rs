//! Open windows that do not fit in memory.
//!
//! Their entries wait on disk. When the watermark moves, those that may belong to a closed window are split into parts by
//! key. A task brings one part into memory, emits its closed windows as for any other batch, and puts back the entries
//! that are still needed. The entries of a common key come a range of time after another, and the task's watermark
//! follows them, so that the task holds only the windows that are open at that time.
//!
//! ```text
//! ranges of one part     10:00–10:07   10:07–10:12   10:12–10:14        the input's watermark is 10:15
//! the task's watermark         10:07         10:12         10:15
//! ```

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{OpenWindows, Window};
use crate::exec::Result;
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{Part, RowsOnDisk, TakenRows};
use crate::exec::watermark::Watermark;
use crate::plan::window::WindowShape;
use crate::spill::SpillBuffer;

/// The open windows of one partition.
pub struct SpilledWindows {
    pub entries: RowsOnDisk,
    /// No window ends before this.
    pub next_end: Option<i128>,
}

/// Only entries before this time can be in a window that ends after the watermark `from` and no later than `to`.
fn closing_bound(shape: WindowShape, from: Watermark, to: Watermark) -> i128 {
    match shape {
        WindowShape::Sliding(sliding) if sliding.end_after(from.into()) <= to.into() => {
            sliding.end_after(to.into()) - i128::from(sliding.every)
        }
        WindowShape::Session { .. } if from < to => to.into(),
        _ => i128::MIN,
    }
}

/// The earliest that a window can end, if it is open at the watermark and has an entry of this time.
fn earliest_end(shape: WindowShape, time: i64, watermark: Watermark) -> i128 {
    match shape {
        WindowShape::Sliding(sliding) => sliding.end_after(time.max(watermark).into()),
        WindowShape::Session { .. } => shape.last_end(time).max(i128::from(watermark) + 1),
    }
}

impl Window<'_> {
    /// Does for windows on disk what `advance` and `emit` do for those in memory.
    pub(super) fn advance_on_disk(
        &self,
        mut new_entries: BTreeMap<u32, SpillBuffer>,
        from: Watermark,
        to: Watermark,
        driver: &Driver,
    ) -> Result {
        let mut spilled = self.spill_open_windows(driver)?;
        for &partition in new_entries.keys() {
            spilled.entry(partition).or_insert_with(|| self.no_spilled_windows());
        }

        let shape = self.plan.windowing.shape;
        let taken = Mutex::new(BTreeMap::<u32, TakenRows>::new());
        let tasks = spilled
            .iter_mut()
            .map(|(&partition, windows)| (partition, windows, new_entries.remove(&partition).unwrap_or_default()));
        driver.run(tasks, |(partition, windows, new), out| {
            let rows = windows.entries.take_before(closing_bound(shape, from, to), new, out.memory())?;
            windows.next_end = windows.entries.first_time().map(|time| earliest_end(shape, time, to));
            taken.lock().insert(partition, rows);
            Ok(())
        })?;

        let mut parts = Vec::new();
        for (partition, rows) in taken.into_inner() {
            parts.extend(rows.into_parts(driver.memory())?.into_iter().map(|part| (partition, part)));
        }
        let spilled = Mutex::new(spilled);
        driver.run(parts.into_iter(), |(partition, part), out| {
            let open = self.emit_part(partition, part, from, to, out)?;
            let (next_end, entries) = (open.next_end(to), open.into_entries());
            let mut spilled = spilled.lock();
            let windows = spilled.get_mut(&partition).expect("a part's entries were taken from its partition");
            windows.next_end = windows.next_end.into_iter().chain(next_end).min();
            entries.into_iter().try_for_each(|rows| windows.entries.insert(rows, out.memory()))
        })?;
        self.keep_or_load(spilled.into_inner(), to, driver)
    }

    fn no_spilled_windows(&self) -> SpilledWindows {
        SpilledWindows { entries: self.entries.on_disk(self.key_types.clone()), next_end: None }
    }

    /// Moves any windows that are in memory to disk, and takes all that are on disk out of the operator.
    fn spill_open_windows(&self, driver: &Driver) -> Result<BTreeMap<u32, SpilledWindows>> {
        let mut spilled = std::mem::take(&mut *self.spilled.lock());
        for (partition, open) in std::mem::take(&mut *self.open.lock()) {
            let windows = spilled.entry(partition).or_insert_with(|| self.no_spilled_windows());
            for rows in open.into_entries() {
                windows.entries.insert(rows, driver.memory())?;
            }
        }
        self.reservation.lock().resize(0);
        Ok(spilled)
    }

    /// Emits the windows of a part that end after the watermark `from` and no later than `to`, and returns the others.
    fn emit_part(
        &self,
        partition: u32,
        part: Part,
        mut from: Watermark,
        to: Watermark,
        out: &Output,
    ) -> Result<OpenWindows> {
        // Most entries will be gone by the last range, so saving them after each range would be wasted.
        let mut open = self.no_open_windows(&self.entries.deferring_saves());
        let mut ranges = part.into_ranges();
        while let Some(entries) = ranges.next() {
            let entries = entries?;
            let latest = entries.times().iter().copied().fold(i64::MIN, i64::max);
            // This may be before `from`, since a later range may extend a session that seems to have ended by then.
            let reached = if ranges.len() == 0 { to } else { latest.min(to) };
            if let Some(closed) = open.advance(entries, from, reached, self.aggregator(out.eval_context(partition)))? {
                for task in closed.into_tasks(self.morsel_rows) {
                    self.send_results(partition, &task, out)?;
                }
            }
            from = from.max(reached);
        }
        Ok(open)
    }

    /// Ends a batch. The windows go back into memory if they have room there to double.
    fn keep_or_load(&self, mut spilled: BTreeMap<u32, SpilledWindows>, to: Watermark, driver: &Driver) -> Result {
        spilled.retain(|_, windows| windows.next_end.is_some());
        let mut peak_bytes = 0;
        for (&partition, windows) in &mut spilled {
            if let Some(merger) = self.aggregator(driver.eval_context(partition)).merger() {
                windows.entries.merge_if_doubled(merger, driver.memory())?;
            }
            peak_bytes += self.peak_bytes_of_entries(windows.entries.row_count(), windows.entries.bytes());
        }
        if !self.try_reserve(2 * peak_bytes, driver.memory()) {
            *self.spilled.lock() = spilled;
            return Ok(());
        }
        for (partition, windows) in spilled {
            self.load(windows.entries.into_rows()?, to, driver.eval_context(partition))?;
        }
        Ok(())
    }
}
