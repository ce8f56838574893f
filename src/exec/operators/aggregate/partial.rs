//! The first step of an aggregation: each worker aggregates its own morsels into tables of its own.

use std::collections::BTreeMap;

use super::table::{Recipe, Table};
use crate::exec::driver::{Output, PerWorker};
use crate::exec::{Morsel, Result, Settings};

/// When more than this share of rows start a new group, looking them up here is work wasted.
const MOST_NEW_GROUPS: f64 = 0.8;
/// After a trial that did not pay, this many times as many rows skip the table. The next trial is twice as long.
const SKIPPED_PER_TRIAL_ROW: usize = 8;

pub struct Partials {
    workers: PerWorker<Worker>,
    settings: Settings,
}

#[derive(Default)]
struct Worker {
    tables: BTreeMap<u32, Table>,
    rows: usize,
    groups: usize,
    bytes: usize,
    failed_trials: u32,
    rows_to_skip: usize,
}

impl Partials {
    pub fn new(settings: Settings) -> Partials {
        Partials { workers: PerWorker::default(), settings }
    }

    /// Gives back the partial results that should be sent on now.
    pub fn add(&self, recipe: &Recipe, morsel: Morsel, out: &Output) -> Result<Vec<Morsel>> {
        let (worker, place) = (&mut *self.workers.own(out), out.place(morsel.partition));
        if worker.rows_to_skip > 0 {
            worker.rows_to_skip = worker.rows_to_skip.saturating_sub(morsel.rows.len);
            return Ok(vec![Morsel { rows: recipe.ungrouped_partial(&morsel.rows, place)?, ..morsel }]);
        }
        let table = worker.tables.entry(morsel.partition).or_insert_with(|| recipe.table(place));
        let before = (table.group_count(), table.bytes());
        table.add_rows(&morsel.rows)?;
        worker.groups += table.group_count() - before.0;
        worker.bytes = (worker.bytes + table.bytes()).saturating_sub(before.1);
        worker.rows += morsel.rows.len;

        let trial_rows = (self.settings.trial_rows << worker.failed_trials.min(16)).min(self.settings.partial_groups);
        if worker.rows >= trial_rows && worker.groups as f64 > MOST_NEW_GROUPS * worker.rows as f64 {
            worker.failed_trials += 1;
            worker.rows_to_skip = SKIPPED_PER_TRIAL_ROW * worker.rows;
        } else if worker.groups < self.settings.partial_groups && worker.bytes <= out.memory().working_bytes() / 2 {
            return Ok(Vec::new());
        }
        (worker.rows, worker.groups, worker.bytes) = (0, 0, 0);
        let tables = std::mem::take(&mut worker.tables).into_iter();
        tables.map(|(partition, table)| Ok(Morsel { partition, rows: table.into_partial()? })).collect()
    }

    /// Every table that is left, with its partition.
    pub fn take(&self) -> Vec<(u32, Table)> {
        self.workers.take_all().flat_map(|worker| worker.tables).collect()
    }
}
