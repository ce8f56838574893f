//! Turns the entries of closed windows into results, several small windows to a task.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray, UInt32Array};

use super::EntryAggregator;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::Result;
use crate::exec::operator_state::{TimeIndex, int_array, rows_within, sorted_by_time, times};
use crate::exec::operators::aggregate::AggregateTable;

/// A task has at most a morsel of windows, and about this many bytes of entries for each row of a morsel.
const TASK_BYTES_PER_ROW: usize = 64;
/// The windows of one task share the work on their blocks, so with those a task is larger.
const TASK_BYTES_PER_ROW_WITH_BLOCKS: usize = 512;

/// The windows that a batch has closed in one partition. There may be far more of them than entries.
pub struct ClosedWindows {
    /// From the narrowest entries to the widest. Each level sums up the same rows.
    pub levels: Arc<[Level]>,
    pub windows: Box<dyn Iterator<Item = ClosedWindow> + Send>,
}

pub struct ClosedWindow {
    pub bounds: Range<i64>,
    /// The times of this window's entries. Neither end is before that of the previous window.
    pub entry_times: Range<i64>,
}

pub struct Level {
    /// An entry stands for this long a stretch from its time on. It is 1 unless the entries are blocks of panes.
    pub width: i64,
    pub entries: TimeIndex,
}

impl Level {
    /// About how large the entries that reach into a span are.
    fn bytes_touching(&self, span: &Range<i64>) -> usize {
        self.entries.bytes_within(&(span.start.saturating_sub(self.width - 1)..span.end))
    }

    /// The part of a span that whole entries cover.
    fn covered_part(&self, span: &Range<i64>) -> Range<i64> {
        span.start + (-span.start).rem_euclid(self.width)..span.end - span.end.rem_euclid(self.width)
    }
}

pub struct EmitTask {
    levels: Arc<[Level]>,
    windows: Vec<ClosedWindow>,
}

impl ClosedWindows {
    pub fn into_tasks(mut self, morsel_rows: usize) -> impl Iterator<Item = EmitTask> + Send {
        std::iter::from_fn(move || self.next_task(morsel_rows))
    }

    fn next_task(&mut self, morsel_rows: usize) -> Option<EmitTask> {
        let widest = self.levels.last().expect("there is a level");
        let bytes_per_row = if self.levels.len() > 1 { TASK_BYTES_PER_ROW_WITH_BLOCKS } else { TASK_BYTES_PER_ROW };
        let (mut windows, mut bytes) = (Vec::new(), 0);
        while windows.len() < morsel_rows
            && bytes < morsel_rows * bytes_per_row
            && let Some(window) = self.windows.next()
        {
            bytes += widest.bytes_touching(&window.entry_times);
            windows.push(window);
        }
        if windows.is_empty() { None } else { Some(EmitTask { levels: self.levels.clone(), windows }) }
    }
}

impl EmitTask {
    /// A row for each window and key: the two bounds, the keys and the results.
    pub fn results(&self, aggregator: EntryAggregator, bound_type: &Type) -> Result<Rows> {
        let spans: Vec<Range<i64>> = self.windows.iter().map(|window| window.entry_times.clone()).collect();
        // In place of a time, each result has the position of its window.
        let results = sorted_by_time(aggregate_spans(&self.levels, &spans, aggregator)?.into_results()?);
        let bounds = || times(&results).iter().map(|&position| &self.windows[position as usize].bounds);
        let mut columns = vec![
            bound_column(bounds().map(|bounds| bounds.start), bound_type),
            bound_column(bounds().map(|bounds| bounds.end), bound_type),
        ];
        columns.extend_from_slice(&results.columns[1..]);
        Ok(Rows::new(columns, results.len))
    }
}

fn bound_column(bounds: impl Iterator<Item = i64>, ty: &Type) -> ArrayRef {
    match ty {
        // The bounds are row numbers, and there is no row before row 0.
        Type::Int => int_array(bounds.map(|row| row.max(0)).collect()),
        _ => Arc::new(TimestampMicrosecondArray::from_iter_values(bounds).with_data_type(ty.to_arrow())),
    }
}

/// Says that the entries with these times belong to the group whose first key is `position`.
struct SpanPart {
    position: i64,
    times: Range<i64>,
}

/// Aggregates each span's entries, in a table whose first key is the span's position.
///
/// The middle of a span is taken from the wider levels, and only its edges from this one. Neighbouring spans often have
/// the same middle, which is aggregated once for them all. With blocks of 4, the spans 1..10 and 2..11 share 4..8.
fn aggregate_spans(levels: &[Level], spans: &[Range<i64>], aggregator: EntryAggregator) -> Result<AggregateTable> {
    let (level, wider) = levels.split_first().expect("there is a level");
    let mut table = aggregator.new_table();
    let mut from_this_level = Vec::new();
    if let Some(next_level) = wider.first() {
        let (mut middles, mut from_middles) = (Vec::new(), Vec::new());
        for (position, span) in (0..).zip(spans) {
            let middle = next_level.covered_part(span);
            from_this_level.push(SpanPart { position, times: span.start..middle.start });
            from_this_level.push(SpanPart { position, times: middle.end..span.end });
            if middles.last() != Some(&middle) {
                middles.push(middle);
            }
            // A middle's partial results will have its position in place of a time.
            let middle_position = middles.len() as i64 - 1;
            from_middles.push(SpanPart { position, times: middle_position..middle_position + 1 });
        }
        let partials = sorted_by_time(aggregate_spans(wider, &middles, aggregator)?.into_partial()?);
        add_entries(&mut table, &partials, &from_middles, aggregator)?;
    } else {
        from_this_level.extend((0..).zip(spans).map(|(position, span)| SpanPart { position, times: span.clone() }));
    }
    for run in level.entries.runs() {
        add_entries(&mut table, &run, &from_this_level, aggregator)?;
    }
    Ok(table)
}

/// Adds the entries of each part to the table, in their order and a morsel at a time. The entries are sorted by time.
fn add_entries(table: &mut AggregateTable, entries: &Rows, parts: &[SpanPart], aggregator: EntryAggregator) -> Result {
    // Each part is searched for only among the entries that are between the first part and the last.
    let nearby = rows_within(times(entries), &(parts[0].times.start..parts[parts.len() - 1].times.end));
    let nearby_times = &times(entries)[nearby.clone()];
    if nearby_times.is_empty() {
        return Ok(());
    }
    let mut add_morsel = |positions: Vec<i64>, rows: Vec<u32>| {
        let rows = UInt32Array::from(rows);
        let mut columns = vec![int_array(positions)];
        columns.extend(entries.columns[1..].iter().map(|column| select::take(column, &rows)));
        let morsel = Rows::new(columns, rows.len());
        if aggregator.has_partials() { table.add_partials(&morsel) } else { table.add_rows(&morsel) }
    };
    let (mut positions, mut rows) = (Vec::new(), Vec::new());
    for part in parts.iter().filter(|part| !part.times.is_empty()) {
        let mut remaining = rows_within(nearby_times, &part.times);
        while !remaining.is_empty() {
            let first = nearby.start + remaining.start;
            let count = remaining.len().min(aggregator.morsel_rows - rows.len());
            positions.extend(std::iter::repeat_n(part.position, count));
            rows.extend(first as u32..(first + count) as u32);
            remaining.start += count;
            if rows.len() == aggregator.morsel_rows {
                add_morsel(std::mem::take(&mut positions), std::mem::take(&mut rows))?;
            }
        }
    }
    if !rows.is_empty() {
        add_morsel(positions, rows)?;
    }
    Ok(())
}
