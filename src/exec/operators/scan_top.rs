//! Finds which rows of a Parquet source a top-N will keep, so that the scan reads its other fields only for those.
//!
//! This first pass reads just the fields of the filters and the sort keys, with each row's number. It takes the row
//! groups with the best statistics first. Once it has N rows, the worst of their first keys is a **bound**, by which the
//! reader skips row groups and pages. The row's number is the last key, so the winners are those of a stable sort, in
//! whatever order the tasks run.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parking_lot::{Mutex, RwLock};

use crate::compute::order::compare_values;
use crate::compute::ranking::Ranking;
use crate::compute::{footprint, select};
use crate::data::{Rows, Type, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::exec::Result;
use crate::exec::driver::Driver;
use crate::formats::ReadRequest;
use crate::formats::pushdown::{Pushdown, TopBound};
use crate::plan::source::{Scan, ScanTop};
use crate::plan::{Expr, FieldId, positions};
use crate::sources::{Assigner, Task};

/// A task holds its file open, so the tasks of only this many files are put in order at a time.
const MAX_OPEN_FILES: usize = 24;

pub struct TopRows {
    filters: Vec<Evaluator>,
    keys: Vec<Evaluator>,
    ranking: Ranking,
    is_descending: bool,
    limit: usize,
    /// The keys and the numbers of the rows that may still win.
    candidates: Mutex<Vec<Rows>>,
    /// The lead and the first key of the worst of the best rows so far, once there are enough.
    threshold: AtomicI64,
    worst: Arc<RwLock<Value>>,
    chosen_rows: Arc<OnceLock<Vec<u64>>>,
}

impl TopRows {
    /// Also gives the request for the first pass. It leaves `request` asking for nothing but the chosen rows.
    pub fn new(scan: &Scan, top: &ScanTop, request: &mut ReadRequest) -> (TopRows, ReadRequest) {
        let mut columns = positions(&scan.offered, &top.reads());
        columns.sort_unstable();
        let fields: Vec<FieldId> = columns.iter().map(|&column| scan.offered[column]).collect();
        let evaluator = |expr: &Expr| Evaluator::over(fields.clone(), expr);
        let (descending, worst) = (top.order[0].descending, Arc::new(RwLock::new(Value::Null)));
        let bounded = top.order[0].value.as_field().and_then(|field| scan.flat_column(field));
        let first_pass = ReadRequest {
            columns,
            conditions: std::mem::take(&mut request.conditions),
            pushdown: Pushdown {
                bound: bounded.map(|column| TopBound { column, descending, worst: worst.clone() }),
                numbers_rows: true,
                ..std::mem::take(&mut request.pushdown)
            },
            ..request.clone()
        };
        let key_types = top.order.iter().map(|key| (&key.value.ty, key.descending));
        let top_rows = TopRows {
            filters: top.filters.iter().map(evaluator).collect(),
            keys: top.order.iter().map(|key| evaluator(&key.value)).collect(),
            ranking: Ranking::new(key_types.chain([(&Type::Int, false)])),
            is_descending: descending,
            limit: top.limit as usize,
            candidates: Mutex::default(),
            threshold: AtomicI64::new(i64::MAX),
            worst,
            chosen_rows: request.pushdown.chosen_rows.clone(),
        };
        (top_rows, first_pass)
    }

    /// Runs the first pass, and tells the second which rows to read.
    pub fn choose(self, mut first_pass: Assigner, driver: &Driver) -> Result {
        first_pass.next_batch()?;
        while first_pass.has_batch() {
            let mut tasks = next_tasks(&mut first_pass)?;
            tasks.sort_by(|a, b| self.likelier(a, b));
            driver.run(tasks.into_iter(), |task, out| {
                for rows in task.morsels {
                    out.check_cancelled()?;
                    if let Some(contenders) = self.contenders(rows?)? {
                        self.offer(contenders);
                    }
                }
                Ok(())
            })?;
        }
        let (candidates, mut numbers) = (self.candidates.lock(), Vec::new());
        if !candidates.is_empty() {
            let best = self.best_of(&select::concat_rows(&candidates));
            let column = best.columns[self.keys.len()].as_primitive::<Int64Type>();
            numbers.extend(column.values().iter().map(|&number| number as u64));
        }
        numbers.sort_unstable();
        self.chosen_rows.get_or_init(|| numbers);
        Ok(())
    }

    /// A task with no statistics comes last, when there is a bound to drop its rows by.
    fn likelier(&self, a: &Task, b: &Task) -> Ordering {
        match (&a.statistics.best_key, &b.statistics.best_key) {
            (Some(a), Some(b)) if self.is_descending => compare_values(b, a),
            (Some(a), Some(b)) => compare_values(a, b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    /// The keys and the numbers of those rows of a morsel that may win, if any may.
    fn contenders(&self, mut rows: Rows) -> Result<Option<Rows>> {
        let (context, field_count) = (EvalContext::default(), rows.columns.len() - 1);
        for filter in &self.filters {
            let passed = filter.mask(&rows.columns[..field_count], rows.len, context, None)?;
            if passed.count_set_bits() < rows.len {
                rows = select::filter_rows(&rows, &passed);
            }
            if rows.len == 0 {
                return Ok(None);
            }
        }
        let mut keys = Vec::new();
        for key in &self.keys {
            keys.push(key.array(&rows.columns[..field_count], rows.len, context)?);
        }
        keys.push(rows.columns[field_count].clone());
        let threshold = self.threshold.load(Relaxed);
        let may_win: Vec<u8> = self.ranking.leads(&keys[0]).iter().map(|&lead| u8::from(lead <= threshold)).collect();
        let contenders = select::take_rows(&Rows::new(keys, rows.len), &select::indices_of_bytes(&may_win));
        Ok(match contenders.len {
            0 => None,
            len if len > self.limit => Some(self.best_of(&contenders)),
            _ => Some(contenders),
        })
    }

    fn offer(&self, contenders: Rows) {
        let contenders = footprint::compact_rows(&contenders);
        let mut candidates = self.candidates.lock();
        candidates.push(contenders);
        // After the first time, picking the best waits for enough new rows to be worth it.
        let enough = if self.worst.read().is_null() { self.limit } else { self.limit + self.limit / 4 };
        if candidates.iter().map(|rows| rows.len).sum::<usize>() < enough {
            return;
        }
        let best = footprint::compact_rows(&self.best_of(&select::concat_rows(&candidates)));
        let worst = best.columns[0].slice(self.limit - 1, 1);
        self.threshold.store(self.ranking.leads(&worst)[0], Relaxed);
        *self.worst.write() = Value::at(&worst, 0);
        *candidates = vec![best];
    }

    /// The best comes first.
    fn best_of(&self, rows: &Rows) -> Rows {
        let best = self.ranking.best_rows(&rows.columns, &vec![0; rows.len], 1, self.limit, true);
        select::take_rows(rows, &best.rows.into())
    }
}

fn next_tasks(assigner: &mut Assigner) -> Result<Vec<Task>> {
    let (mut tasks, mut files) = (Vec::<Task>::new(), 0);
    while files < MAX_OPEN_FILES
        && let Some(task) = assigner.next_task()?
    {
        files += usize::from(tasks.last().is_none_or(|last| last.split != task.split));
        tasks.push(task);
    }
    Ok(tasks)
}
