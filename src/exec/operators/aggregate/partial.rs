//! The first step of an aggregation: each worker aggregates its own morsels into tables of its own.
//!
//! A table that outgrows the cache is slow, and pays only if later rows find their keys in it. So a worker's first rows are
//! a **trial**, after which it may do without a large table for a while, and then try again:
//!
//! | In the trial | As with | For a while |
//! | --- | --- | --- |
//! | Nearly each row makes a new group. | Ids | Rows pass ungrouped. |
//! | Groups come as fast as when the table was small. | A user's clicks, which lie together | Tables are sent on while they are small. |

use std::collections::BTreeMap;

use super::{AggregateSpec, AggregateTable};
use crate::compute::aggregates::Holistic;
use crate::exec::driver::{Driver, Output};
use crate::exec::per_worker::PerWorker;
use crate::exec::{Morsel, Result, Settings};
use crate::plan::aggregate::Aggregate;

/// A trial fails if more than this share of its rows start a new group.
const MAX_SHARE_OF_NEW_GROUPS: f64 = 0.8;
/// It also fails if the rate of new groups is still more than this share of what it was in a small table.
const MAX_SHARE_OF_EARLY_RATE: f64 = 0.85;
/// The next trial comes after this many times the rows of a failed one, and is twice as long.
const ROWS_BETWEEN_TRIALS_PER_TRIAL_ROW: usize = 8;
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
    /// The groups for each row, when the tables stopped being small.
    early_rate: Option<f64>,
    failed_trials: u32,
    mode: Mode,
    /// Before the next trial, if the last has failed.
    rows_left: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    /// Tables grow, for as long as they pass their trial.
    #[default]
    Growing,
    SmallTables,
    Ungrouped,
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

    /// How to go on, by what the growing tables have seen so far.
    fn judge_trial(&mut self, settings: &Settings) -> Mode {
        let lengthened = |count: usize| (count << self.failed_trials.min(16)).min(settings.partial_groups);
        let rate = self.groups as f64 / self.rows as f64;
        if self.rows >= lengthened(settings.trial_rows) && rate > MAX_SHARE_OF_NEW_GROUPS {
            return Mode::Ungrouped;
        }
        if self.groups < settings.small_table_groups {
            return Mode::Growing;
        }
        let early_rate = *self.early_rate.get_or_insert(rate);
        let has_grown = self.groups >= lengthened(2 * settings.small_table_groups);
        if has_grown && early_rate <= MAX_SHARE_OF_NEW_GROUPS && rate > MAX_SHARE_OF_EARLY_RATE * early_rate {
            return Mode::SmallTables;
        }
        Mode::Growing
    }

    fn take_partials(&mut self) -> Result<Vec<Morsel>> {
        (self.rows, self.groups, self.bytes, self.early_rate) = (0, 0, 0, None);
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
        let mode = if worker.rows_left == 0 { Mode::Growing } else { worker.mode };
        worker.rows_left = worker.rows_left.saturating_sub(morsel.rows.len);
        if mode == Mode::Ungrouped {
            let rows = spec.ungrouped_partials(&morsel.rows, out.eval_context(morsel.partition))?;
            return Ok(vec![Morsel { rows, ..morsel }]);
        }
        worker.add(spec, &morsel, out)?;

        if mode == Mode::Growing {
            worker.mode = worker.judge_trial(&self.settings);
            if worker.mode != Mode::Growing {
                worker.failed_trials += 1;
                worker.rows_left = ROWS_BETWEEN_TRIALS_PER_TRIAL_ROW * worker.rows;
                return worker.take_partials();
            }
        }
        let max_groups =
            if mode == Mode::SmallTables { self.settings.small_table_groups } else { self.settings.partial_groups };
        let is_full = worker.groups >= max_groups || worker.bytes > out.memory().working_bytes() / 2;
        let has_values_to_give = worker.bytes > MAX_BYTES_WITHOUT_KEYS && only_gathers_values(spec.aggregate);
        if is_full || has_values_to_give { worker.take_partials() } else { Ok(Vec::new()) }
    }

    /// At the end of a batch, runs a task for each table that is left, which gives its partial results to `forward`.
    pub fn flush(&self, driver: &Driver, forward: impl Fn(Morsel, &Output) -> Result + Sync) -> Result {
        let tables: Vec<(u32, AggregateTable)> = self.workers.take_all().flat_map(|worker| worker.tables).collect();
        driver.run(tables.into_iter(), |(partition, table), out| {
            forward(Morsel { partition, rows: table.into_partial()? }, out)
        })
    }
}
