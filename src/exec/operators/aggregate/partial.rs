//! The first step of an aggregation: each worker aggregates its own morsels into tables of its own.
//!
//! That is wasted work if few keys repeat. So a worker's first rows are a **trial**, and if nearly each of them makes a
//! new group, the worker passes rows on ungrouped for a while before it tries again.

use std::collections::BTreeMap;

use super::{AggregateSpec, AggregateTable};
use crate::compute::aggregates::Holistic;
use crate::exec::driver::{Driver, Output};
use crate::exec::per_worker::PerWorker;
use crate::exec::{Morsel, Result, Settings};
use crate::plan::aggregate::Aggregate;

/// A trial fails if more than this share of its rows start a new group.
const MAX_SHARE_OF_NEW_GROUPS: f64 = 0.8;
/// After a failed trial, this many times as many rows pass ungrouped. The next trial is twice as long.
const UNGROUPED_ROWS_PER_TRIAL_ROW: usize = 8;
/// Giving out a quantile's values copies them. With no keys, that is done while they are in the cache.
const MAX_BYTES_WITHOUT_KEYS: usize = 1 << 20;

pub struct PartialStep {
    workers: PerWorker<WorkerTables>,
    settings: Settings,
}

#[derive(Default)]
struct WorkerTables {
    /// By partition.
    tables: BTreeMap<u32, AggregateTable>,
    /// These three are totals over the tables.
    rows: usize,
    groups: usize,
    bytes: usize,
    failed_trials: u32,
    rows_to_pass_ungrouped: usize,
}

impl WorkerTables {
    fn add(&mut self, spec: &AggregateSpec, morsel: &Morsel, out: &Output) -> Result {
        let table =
            self.tables.entry(morsel.partition).or_insert_with(|| spec.new_table(out.eval_context(morsel.partition)));
        let (groups_before, bytes_before) = (table.group_count(), table.bytes());
        table.add_rows(&morsel.rows)?;
        self.rows += morsel.rows.len;
        self.groups += table.group_count() - groups_before;
        self.bytes = (self.bytes + table.bytes()).saturating_sub(bytes_before);
        Ok(())
    }

    fn take_partials(&mut self) -> Result<Vec<Morsel>> {
        (self.rows, self.groups, self.bytes) = (0, 0, 0);
        let tables = std::mem::take(&mut self.tables).into_iter();
        tables.map(|(partition, table)| Ok(Morsel { partition, rows: table.into_partial()? })).collect()
    }
}

/// Whether a larger table would make the partial results no smaller.
fn only_gathers_values(aggregate: &Aggregate) -> bool {
    let has = |kind: Holistic| aggregate.calls.iter().any(|call| call.function.holistic() == Some(kind));
    aggregate.keys.is_empty() && has(Holistic::Quantile) && !has(Holistic::CountDistinct)
}

impl PartialStep {
    pub fn new(settings: Settings) -> PartialStep {
        PartialStep { workers: PerWorker::default(), settings }
    }

    /// Aggregates a morsel, and returns any partial results that should be sent on now.
    pub fn add(&self, spec: &AggregateSpec, morsel: Morsel, out: &Output) -> Result<Vec<Morsel>> {
        let mut worker = self.workers.own(out);
        if worker.rows_to_pass_ungrouped > 0 {
            worker.rows_to_pass_ungrouped = worker.rows_to_pass_ungrouped.saturating_sub(morsel.rows.len);
            let rows = spec.ungrouped_partials(&morsel.rows, out.eval_context(morsel.partition))?;
            return Ok(vec![Morsel { rows, ..morsel }]);
        }
        worker.add(spec, &morsel, out)?;

        let trial_rows = (self.settings.trial_rows << worker.failed_trials.min(16)).min(self.settings.partial_groups);
        let has_failed_trial =
            worker.rows >= trial_rows && worker.groups as f64 > MAX_SHARE_OF_NEW_GROUPS * worker.rows as f64;
        if has_failed_trial {
            worker.failed_trials += 1;
            worker.rows_to_pass_ungrouped = UNGROUPED_ROWS_PER_TRIAL_ROW * worker.rows;
        }
        let is_full = worker.groups >= self.settings.partial_groups || worker.bytes > out.memory().working_bytes() / 2;
        let has_values_to_give = worker.bytes > MAX_BYTES_WITHOUT_KEYS && only_gathers_values(spec.aggregate);
        if has_failed_trial || is_full || has_values_to_give { worker.take_partials() } else { Ok(Vec::new()) }
    }

    /// At the end of a batch, runs a task for each table that is left, which gives its partial results to `forward`.
    pub fn flush(&self, driver: &Driver, forward: impl Fn(Morsel, &Output) -> Result + Sync) -> Result {
        let tables: Vec<(u32, AggregateTable)> = self.workers.take_all().flat_map(|worker| worker.tables).collect();
        driver.run(tables.into_iter(), |(partition, table), out| {
            forward(Morsel { partition, rows: table.into_partial()? }, out)
        })
    }
}
