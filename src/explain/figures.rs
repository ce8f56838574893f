//! What is shown beside an operator's line: the rows that were estimated, and what a run has measured.
//!
//! ```text
//! filter n > 1  (~300 rows)
//! filter n > 1  (998 rows, ~300 estimated, 8.0 kB, 0.1 ms, 12%)        with `--analyze`
//! ```

use std::time::Duration;

use super::View;
use super::streams::Streams;
use crate::plan::join::{LEFT, RIGHT};
use crate::plan::profile::{Measured, MemoryUse};
use crate::plan::properties::Cardinality;
use crate::plan::{Node, NodeId, Op};
use crate::support::diagnostic::counted;

/// A view, with what has to be worked out once for the whole plan.
pub struct Figures<'a> {
    pub view: &'a View<'a>,
    pub streams: Streams,
    /// The time of all operators.
    total_time: Duration,
}

impl<'a> Figures<'a> {
    pub fn new(view: &'a View<'a>) -> Figures<'a> {
        let all_measured = view.profile.iter().flat_map(|profile| profile.operators.values());
        let total_time = all_measured.map(|measured| measured.time).sum();
        Figures { view, streams: Streams::new(view.plan), total_time }
    }

    /// It is `None` after a source of unknown size.
    pub fn estimated_rows(&self, id: NodeId) -> Option<u64> {
        self.view.estimated_rows?.get(&id)?.last().copied()
    }

    pub fn estimated_rows_of_step(&self, id: NodeId, step: usize) -> Option<u64> {
        self.view.estimated_rows?.get(&id)?.get(step).copied()
    }

    /// From 0 to 1.
    pub fn time_share(&self, time: Duration) -> f64 {
        if self.total_time.is_zero() { 0.0 } else { time.div_duration_f64(self.total_time) }
    }

    /// The port whose rows a join is to put in its table. Lowering chooses it, and a timed join has none.
    pub fn build_side(&self, id: NodeId) -> Option<usize> {
        match &self.view.plan[id].op {
            Op::Join(join) if join.timed.is_none() && self.view.physical.is_some() => Some(join.first),
            _ => None,
        }
    }

    /// The clause of a join's line that names its build side. It is empty for any other operator.
    pub fn builds(&self, id: NodeId) -> String {
        self.build_side(id).map_or_else(String::new, |port| format!(" · builds {}", self.input_name(id, port)))
    }

    fn input_name(&self, id: NodeId, port: usize) -> &str {
        self.streams.name(self.view.plan.inputs(id)[port])
    }

    pub fn of_operator(&self, id: NodeId) -> Option<String> {
        let node = &self.view.plan[id];
        // The steps of a fused operator show their own estimates.
        let shows_estimate = !matches!(node.op, Op::Fused(_)) && self.shows_estimate(node);
        let estimate = if shows_estimate { self.estimated_rows(id) } else { None };
        let Some(measured) = self.view.measured(id) else { return estimate.map(about_rows) };
        let (rows_given, time) = (self.actual_rows(measured.rows, estimate), self.time(measured.time));
        let mut parts = vec![format!("{rows_given}, {}, {time}", bytes(measured.bytes))];
        if let Some(scanned) = measured.scanned {
            let groups = |count: u64| counted(count as usize, "row group");
            parts.push(format!("read {}, {}", groups(scanned.row_groups_read), rows(scanned.rows_read)));
            parts.push(format!("skipped {}, {}", groups(scanned.row_groups_skipped), rows(scanned.rows_skipped)));
        }
        parts.extend(self.built(id, measured));
        parts.extend(memory_use(measured.memory));
        if let Some((count, size)) = measured.crossed {
            parts.push(format!("between processes: {}, {}", rows(count), bytes(size)));
        }
        Some(parts.join("; "))
    }

    /// For one step of a fused operator.
    pub fn of_step(&self, id: NodeId, step: usize) -> Option<String> {
        let shows_estimate = self.shows_estimate(&self.view.plan[id].steps()[step]);
        let estimate = if shows_estimate { self.estimated_rows_of_step(id, step) } else { None };
        match self.view.measured(id).and_then(|measured| measured.steps.get(step)) {
            Some(&(count, time)) => Some(format!("{}, {}", self.actual_rows(count, estimate), self.time(time))),
            None => estimate.map(about_rows),
        }
    }

    /// The few figures that a tree of joins has room for.
    pub fn in_tree(&self, id: NodeId) -> Option<String> {
        let estimate = self.estimated_rows(id);
        let Some(measured) = self.view.measured(id) else { return estimate.map(about_rows) };
        let rows = self.actual_rows(measured.rows, estimate);
        let is_as_planned = self.build_side(id).is_some_and(|port| measured.built_rows[1 - port] == 0);
        match self.built(id, measured) {
            Some(built) if !is_as_planned => Some(format!("{rows}; {built}")),
            _ => Some(rows),
        }
    }

    /// A line about the whole run, if there was one.
    pub fn of_run(&self) -> Option<String> {
        let run = &self.view.profile?.run;
        let batches = if run.batches == 1 { "1 batch".into() } else { format!("{} batches", run.batches) };
        let mut text = format!("run · {batches} in {}", milliseconds(run.elapsed));
        if let Some(peak) = run.peak_resident_bytes {
            text += &format!(" · peak memory {}", bytes(peak));
        }
        let MemoryUse { peak_bytes, spilled_bytes } = run.memory;
        Some(format!("{text} · operators held {} · spilled {}", bytes(peak_bytes), bytes(spilled_bytes)))
    }

    /// Only the lines that change the number of rows have an estimate, and only in a plan as it runs.
    fn shows_estimate(&self, step: &Node) -> bool {
        let is_as_it_runs = self.view.physical.is_some() || self.view.profile.is_some();
        is_as_it_runs && changes_row_count(step)
    }

    fn actual_rows(&self, count: u64, estimate: Option<u64>) -> String {
        let Some(estimate) = estimate else { return rows(count) };
        let has_several_batches = self.view.profile.is_some_and(|profile| profile.run.batches > 1);
        let per_batch = if has_several_batches { " per batch" } else { "" };
        format!("{}, ~{} estimated{per_batch}", rows(count), rounded(estimate))
    }

    fn time(&self, time: Duration) -> String {
        format!("{}, {:.0}%", milliseconds(time), 100.0 * self.time_share(time))
    }

    /// The sides that a join has really put in tables. It chooses anew in each batch, process and spilled part.
    fn built(&self, id: NodeId, measured: &Measured) -> Option<String> {
        match measured.built_rows {
            [0, 0] => None,
            [_, 0] => Some(format!("built {}", self.input_name(id, LEFT))),
            [0, _] => Some(format!("built {}", self.input_name(id, RIGHT))),
            _ => Some("built parts of both sides".into()),
        }
    }
}

pub fn changes_row_count(step: &Node) -> bool {
    match step.op {
        Op::Merge(_) => true,
        // They drop only late rows, which no estimate foresees.
        Op::EventTime(_) | Op::AssignTimestamps(_) => false,
        _ => !matches!(step.op.properties().cardinality, Cardinality::OnePerRow),
    }
}

/// Figures as they follow a line of text.
pub fn bracketed(figures: Option<String>) -> String {
    figures.map_or_else(String::new, |figures| format!("  ({figures})"))
}

fn memory_use(memory: MemoryUse) -> Option<String> {
    match memory {
        MemoryUse { peak_bytes: 0, spilled_bytes: 0 } => None,
        MemoryUse { peak_bytes, spilled_bytes: 0 } => Some(format!("held {}", bytes(peak_bytes))),
        MemoryUse { peak_bytes, spilled_bytes } => {
            Some(format!("held {}, spilled {}", bytes(peak_bytes), bytes(spilled_bytes)))
        }
    }
}

fn about_rows(estimate: u64) -> String {
    format!("~{} {}", rounded(estimate), if estimate == 1 { "row" } else { "rows" })
}

/// A count with no more digits than an estimate deserves.
fn rounded(count: u64) -> String {
    match count as f64 {
        ..1e4 => count.to_string(),
        count @ ..999_500.0 => format!("{:.0}k", count / 1e3),
        count @ ..999_950_000.0 => format!("{:.1}M", count / 1e6),
        count => format!("{count:.1e}"),
    }
}

fn bytes(count: u64) -> String {
    match count as f64 {
        bytes @ ..1e3 => format!("{bytes} B"),
        bytes @ ..1e6 => format!("{:.1} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.1} GB", bytes / 1e9),
    }
}

fn rows(count: u64) -> String {
    counted(count as usize, "row")
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    #[test]
    fn estimates_are_rounded() {
        let counts = [0, 9999, 10_000, 999_499, 999_500, 6_001_215, 999_950_000, u64::MAX];
        assert_eq!(counts.map(super::rounded), ["0", "9999", "10k", "999k", "1.0M", "6.0M", "1.0e9", "1.8e19"]);
    }
}
