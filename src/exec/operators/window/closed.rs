//! Turns the entries of closed windows into results, several small windows to a task.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray, UInt32Array};

use super::entries::{Tools, int_array, sorted_by, times};
use super::level::{Level, rows_within};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::Result;
use crate::exec::operators::aggregate::table::Table;

/// A task has at most a morsel of windows, and about this many bytes of entries for each row of a morsel.
const TASK_BYTES_PER_ROW: usize = 512;

/// Windows that a batch has closed in one partition. There may be far more of them than entries.
pub struct Closed {
    /// From the narrowest entries to the widest.
    pub levels: Arc<[Level]>,
    pub windows: Box<dyn Iterator<Item = Due> + Send>,
}

pub struct Due {
    pub bounds: Range<i64>,
    /// Those of its entries. Neither end is before that of the window before.
    pub times: Range<i64>,
}

pub struct Task {
    levels: Arc<[Level]>,
    windows: Vec<Due>,
}

impl Closed {
    pub fn tasks(mut self, morsel_rows: usize) -> impl Iterator<Item = Task> + Send {
        std::iter::from_fn(move || {
            let (widest, mut windows, mut bytes) = (&self.levels[self.levels.len() - 1], Vec::new(), 0);
            while windows.len() < morsel_rows
                && bytes < morsel_rows * TASK_BYTES_PER_ROW
                && let Some(window) = self.windows.next()
            {
                bytes += widest.bytes_touching(&window.times);
                windows.push(window);
            }
            (!windows.is_empty()).then(|| Task { levels: self.levels.clone(), windows })
        })
    }
}

impl Task {
    /// The bounds, which have this type, and then the keys and the results.
    pub fn results(&self, tools: Tools, bounds: &Type) -> Result<Rows> {
        let spans: Vec<Range<i64>> = self.windows.iter().map(|window| window.times.clone()).collect();
        let results = sorted_by(fold(&self.levels, &spans, tools)?.into_results()?, times);
        let bound = |of: fn(&Due) -> i64| -> ArrayRef {
            let values = times(&results).iter().map(|&window| of(&self.windows[window as usize]));
            match bounds {
                // There is no row before row 0.
                Type::Int => int_array(values.map(|row| row.max(0)).collect()),
                _ => Arc::new(TimestampMicrosecondArray::from_iter_values(values).with_data_type(bounds.to_arrow())),
            }
        };
        let bounds = [bound(|window| window.bounds.start), bound(|window| window.bounds.end)];
        Ok(Rows::new([&bounds, &results.columns[1..]].concat(), results.len))
    }
}

/// Aggregates each span's entries, in a table whose first key is the span's position. Neighbouring spans have the same
/// middle in the next level, which is therefore aggregated only once for them.
fn fold(levels: &[Level], spans: &[Range<i64>], tools: Tools) -> Result<Table> {
    let (level, wider) = levels.split_first().expect("there is a level");
    let (mut table, mut own) = (tools.recipe.table(tools.place), Vec::new());
    if let Some(next) = wider.first() {
        let (mut middles, mut takers) = (Vec::new(), Vec::new());
        for (position, span) in (0..).zip(spans) {
            let middle = next.covered(span);
            own.extend([(position, span.start..middle.start), (position, middle.end..span.end)]);
            if middles.last() != Some(&middle) {
                middles.push(middle);
            }
            takers.push((position, middles.len() as i64 - 1..middles.len() as i64));
        }
        feed(&mut table, &sorted_by(fold(wider, &middles, tools)?.into_partial()?, times), &takers, tools)?;
    } else {
        own.extend((0..).zip(spans.iter().cloned()));
    }
    level.runs.iter().try_for_each(|run| feed(&mut table, &run.entries, &own, tools))?;
    Ok(table)
}

/// Adds the entries of each span, in their order, under the first key that stands beside it.
fn feed(table: &mut Table, entries: &Rows, spans: &[(i64, Range<i64>)], tools: Tools) -> Result {
    let near = rows_within(times(entries), &(spans[0].1.start..spans[spans.len() - 1].1.end));
    let times = &times(entries)[near.clone()];
    let (mut owners, mut rows) = (Vec::new(), Vec::new());
    let mut add = |owners: Vec<i64>, rows: Vec<u32>| {
        let (count, rows) = (rows.len(), UInt32Array::from(rows));
        let rest = entries.columns[1..].iter().map(|column| select::take(column, &rows));
        let rows = Rows::new(std::iter::once(int_array(owners)).chain(rest).collect(), count);
        if tools.combines() { table.add_partials(&rows) } else { table.add_rows(&rows) }
    };
    for (owner, span) in spans.iter().filter(|(_, span)| !span.is_empty() && !times.is_empty()) {
        let mut within = rows_within(times, span);
        while !within.is_empty() {
            let (first, count) = (near.start + within.start, within.len().min(tools.morsel_rows - rows.len()));
            owners.extend(std::iter::repeat_n(*owner, count));
            rows.extend(first as u32..(first + count) as u32);
            within.start += count;
            if rows.len() == tools.morsel_rows {
                add(std::mem::take(&mut owners), std::mem::take(&mut rows))?;
            }
        }
    }
    if rows.is_empty() { Ok(()) } else { add(owners, rows) }
}
