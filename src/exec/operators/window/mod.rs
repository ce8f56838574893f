//! Windows.
//!
//! `stamp` stands before the repartition. It gives rows their times, with `admission` to say which are late, and moves
//! the `watermark`. After the repartition, a batch's rows become `entries`, which each partition adds to its `panes` or
//! its `sessions`. Those give back the windows that have `closed`, whose entries are found by time in a `level`.

mod admission;
mod closed;
mod entries;
mod level;
mod panes;
mod sessions;
mod stamp;
mod watermark;

pub use stamp::Stamp;
pub use watermark::SharedProgress;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Site;
use super::aggregate::merging::Merging;
use super::aggregate::partial::Partials;
use super::aggregate::table::Recipe;
use crate::compute::{hash, select};
use crate::data::{Rows, Type};
use crate::eval::Place;
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::aggregate::Phase;
use crate::plan::positions;
use crate::plan::window::{self, Measure, Shape};
use closed::Closed;
use entries::{Saved, Tools};
use panes::Panes;
use sessions::Sessions;
use watermark::Progress;

/// Microseconds since 1970.
fn clock() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

pub struct Window<'a> {
    plan: &'a window::Window,
    recipe: Recipe<'a>,
    key_types: Vec<Type>,
    bounds: Type,
    output: Vec<usize>,
    morsel_rows: usize,
    intake: Intake,
    progress: SharedProgress,
    saved: Saved,
    /// The progress at the end of the last batch.
    before: Mutex<Progress>,
    /// By partition, for those that have an open window.
    open: Mutex<BTreeMap<u32, Open>>,
}

/// Where a batch's rows wait for its end.
enum Intake {
    /// They need no `Partials` if that step was before the repartition.
    Combiners(Option<Partials>, Merging),
    InOrder(Buffer),
}

enum Open {
    Panes(Panes),
    Sessions(Sessions),
}

impl Open {
    fn advance(&mut self, new: Rows, from: i64, to: i64, tools: Tools) -> Result<Option<Closed>> {
        match self {
            Open::Panes(panes) => panes.advance(new, from, to, tools),
            Open::Sessions(sessions) => sessions.advance(new, to, tools),
        }
    }

    fn next_end(&self, watermark: i64) -> Option<i128> {
        match self {
            Open::Panes(panes) => panes.next_end(watermark),
            Open::Sessions(sessions) => sessions.next_end(),
        }
    }
}

impl<'a> Window<'a> {
    pub fn new(site: Site, plan: &'a window::Window) -> Result<Window<'a>> {
        let (aggregate, fields) = (&plan.aggregate, &site.plan.fields);
        let partials = (aggregate.phase == Phase::Whole).then(|| Partials::new(site.settings));
        let (saved, progress, entries) = match plan.state {
            Some(state) => Saved::open(site.states[state].clone(), plan.entry_types(fields))?,
            None => (Saved::nowhere(), Progress::default(), Rows::default()),
        };
        let window = Window {
            plan,
            recipe: Recipe::without_output(site, aggregate),
            key_types: fields.types(plan.keys()),
            bounds: fields[plan.start].ty.clone(),
            output: positions(&plan.outputs(), &site.node.fields),
            morsel_rows: site.settings.morsel_rows,
            intake: match aggregate.has_reducer() {
                true => Intake::InOrder(Buffer::default()),
                false => Intake::Combiners(partials, Merging::new(site, aggregate)),
            },
            progress: site.links.watermarks.of(plan.time),
            saved,
            before: Mutex::new(progress),
            open: Mutex::default(),
        };
        *window.progress.lock() = progress;
        window.restore(entries, progress.watermark, site.node.partitions)?;
        Ok(window)
    }

    /// Deals saved entries as the repartition would, since the number of partitions may have changed.
    fn restore(&self, entries: Rows, watermark: i64, partitions: u32) -> Result {
        if entries.len == 0 {
            return Ok(());
        }
        let count = if self.key_types.is_empty() { 1 } else { partitions as usize };
        let hashes = hash::hash_rows(&entries.columns[1..=self.key_types.len()], entries.len).into_iter();
        let targets: Vec<u32> = hashes.map(|hash| hash::bucket(hash, count)).collect();
        for (partition, entries) in select::split_rows(&entries, &targets, count) {
            let (mut open, place) = (self.nothing_open(), Place { txid: 0, partition, partitions });
            open.advance(entries, watermark, watermark, self.tools(place))?;
            self.open.lock().insert(partition, open);
        }
        Ok(())
    }

    fn nothing_open(&self) -> Open {
        match self.plan.windowing.shape {
            Shape::Sliding(sliding) => Open::Panes(Panes::new(sliding, !self.plan.aggregate.has_reducer())),
            Shape::Session { gap } => Open::Sessions(Sessions::new(gap, self.key_types.clone())),
        }
    }

    fn tools(&self, place: Place) -> Tools<'_> {
        Tools { recipe: &self.recipe, saved: &self.saved, place, morsel_rows: self.morsel_rows }
    }

    /// The batch's rows or partial results, by partition.
    fn take_new(&self, driver: &Driver) -> Result<BTreeMap<u32, Vec<Rows>>> {
        let new = Mutex::new(BTreeMap::<u32, Vec<Rows>>::new());
        let add = |partition, rows| new.lock().entry(partition).or_default().push(rows);
        match &self.intake {
            Intake::InOrder(buffer) => buffer
                .take()
                .into_iter()
                .try_for_each(|(partition, kept)| kept.load().map(|rows| add(partition, rows)))?,
            Intake::Combiners(partials, merging) => {
                let tables = partials.as_ref().map_or_else(Vec::new, Partials::take);
                driver.run(tables.into_iter(), |(partition, table), out| {
                    merging.add(&self.recipe, Morsel { partition, rows: table.into_partial()? }, out)
                })?;
                merging.finish_with(&self.recipe, driver, |partition, table, _| {
                    let rows = table.into_partial()?;
                    add(partition, rows);
                    Ok(())
                })?;
            }
        }
        Ok(new.into_inner())
    }

    /// Brings each partition up to the watermark, and gives what has closed in it.
    fn advance(&self, from: i64, to: i64, driver: &Driver) -> Result<BTreeMap<u32, Closed>> {
        let (mut new, mut open) = (self.take_new(driver)?, self.open.lock());
        new.keys().for_each(|&partition| _ = open.entry(partition).or_insert_with(|| self.nothing_open()));
        let tasks = open.iter_mut().map(|(partition, open)| (*partition, open, new.remove(partition)));
        let has_work = |(_, open, new): &(u32, &mut Open, Option<Vec<Rows>>)| {
            new.is_some() || open.next_end(from).is_some_and(|end| end <= to.into())
        };
        let closed = Mutex::new(BTreeMap::new());
        driver.run(tasks.filter(has_work).collect::<Vec<_>>().into_iter(), |(partition, open, new), out| {
            let new = entries::unsaved(select::concat_rows(&new.unwrap_or_default()));
            let windows = open.advance(new, from, to, self.tools(out.place(partition)))?;
            closed.lock().extend(windows.map(|windows| (partition, windows)));
            Ok(())
        })?;
        open.retain(|_, open| open.next_end(to).is_some());
        Ok(closed.into_inner())
    }

    /// When the clock will close a window.
    fn deadline(&self) -> Option<Instant> {
        let windowing = Some(&self.plan.windowing).filter(|it| it.measure == Measure::Arrival)?;
        let watermark = self.before.lock().watermark;
        let end = self.open.lock().values().filter_map(|open| open.next_end(watermark)).min()?;
        let wait = (end + i128::from(windowing.lateness) - i128::from(clock())).max(0);
        Instant::now().checked_add(Duration::from_micros(wait.try_into().ok()?))
    }

    fn emit(&self, closed: BTreeMap<u32, Closed>, driver: &Driver) -> Result {
        let tasks_of =
            |(partition, closed): (u32, Closed)| closed.tasks(self.morsel_rows).map(move |it| (partition, it));
        let mut tasks = closed.into_iter().flat_map(tasks_of).peekable();
        let work = |(partition, task): (u32, closed::Task), out: &Output| {
            let results = task.results(self.tools(out.place(partition)), &self.bounds)?;
            out.send(partition, results.select(&self.output))
        };
        // Most batches of a live run make one task or none, and need wake no thread.
        let first = tasks.next().into_iter();
        if tasks.peek().is_none() { driver.run(first, work) } else { driver.run(first.chain(tasks), work) }
    }
}

impl Operator for Window<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.recipe.input), ..morsel };
        match &self.intake {
            Intake::InOrder(buffer) => buffer.add(morsel, out),
            Intake::Combiners(None, merging) => merging.add(&self.recipe, morsel, out),
            Intake::Combiners(Some(partials), merging) => partials
                .add(&self.recipe, morsel, out)?
                .into_iter()
                .try_for_each(|it| merging.add(&self.recipe, it, out)),
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut progress = *self.progress.lock();
        if let Some(latest) = progress.latest
            && driver.flushes_windows()?
        {
            // The stamp has let in no row whose windows end beyond an int.
            progress.watermark = progress.watermark.max(self.plan.windowing.shape.last_end(latest) as i64);
            *self.progress.lock() = progress;
        }
        let before = std::mem::replace(&mut *self.before.lock(), progress);
        let closed = self.advance(before.watermark, progress.watermark, driver)?;
        if progress != before {
            self.saved.set_progress(progress);
        }
        self.emit(closed, driver)
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.has_open_windows |= !self.open.lock().is_empty();
        report.deadline = report.deadline.into_iter().chain(self.deadline()).min();
    }
}
