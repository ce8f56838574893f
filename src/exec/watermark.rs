//! Watermarks: how far time has got on each stream.
//!
//! A stream's watermark W says that whatever ends at or before W is complete, and may be given out. It is in the unit
//! of the stream's timestamps, and never goes back during a run.
//!
//! The operator that assigns timestamps produces the watermark, and saves it. Once in each batch the executor carries
//! it along the edges of the graph. An operator passes on the least of its inputs' watermarks, unless it overrides
//! `Operator::output_watermark`, and any operator that ends after the scans may ask `Driver::input_watermark`.
//!
//! ```text
//! scan ──none──▶ assign timestamps ──10:05──▶ repartition ──10:05──▶ window: closes what ends by 10:05
//! ```
//!
//! In a cluster, the operators that produce a watermark run in the leader, and those that hold one back may run everywhere.
//! After each of them the processes **agree**: all take the least watermark of those that run it.

use std::sync::atomic::Ordering::Relaxed;

use super::driver::RunningBatch;
use super::graph::Vertex;
use super::operators::{SourceTime, SourceTimes};
use super::{Coordinator, Result};
use crate::cluster::Recipients;
use crate::plan::NodeId;

pub type Watermark = i64;

/// The watermark of a stream that has no timestamps, or whose time has not started. It is less than any other.
pub const NO_WATERMARK: Watermark = i64::MIN;

/// For the error about a row that is behind a watermark. Only one that is saved outlives the run, and can be set back.
pub fn rewind_help(is_saved: bool) -> Option<&'static str> {
    let help = "if an earlier batch had a row with a wrong time, `trq rewind PROGRAM TIME` sets the watermark back";
    if is_saved { Some(help) } else { None }
}

/// The least watermark of the vertices at these indices. A source has no inputs, and so no watermark.
pub fn least(vertices: &[Vertex], inputs: &[usize]) -> Watermark {
    inputs.iter().map(|&input| vertices[input].watermark.load(Relaxed)).min().unwrap_or(NO_WATERMARK)
}

pub struct Agreement {
    pub node: NodeId,
    /// Whether the operator runs in this process.
    pub has_say: bool,
}

/// Every process must call this for the vertex at once. How far an `event_time`'s source has got comes along, for `keep:`.
pub fn agree(vertex: &Vertex, coordinator: &Coordinator, source_times: &SourceTimes) -> Result {
    let Some(Agreement { node, has_say }) = vertex.agreement else { return Ok(()) };
    let own: (Watermark, Option<SourceTime>) = (vertex.watermark.load(Relaxed), source_times.get(node));
    let mut least = if has_say { own.0 } else { Watermark::MAX };
    for (watermark, source_time) in coordinator.barrier(if has_say { Some((Recipients::All, &own)) } else { None })? {
        least = least.min(watermark);
        if let Some(time) = source_time {
            source_times.publish(node, time);
        }
    }
    vertex.watermark.store(least, Relaxed);
    Ok(())
}

/// Brings the watermark of a vertex's output up to date. Those of its inputs must be up to date already.
pub fn propagate<'a>(batch: &'a RunningBatch<'a>, index: usize) -> Result {
    batch.drive(index, |operator, driver| {
        operator.advance_watermark(driver)?;
        batch.vertices[index].watermark.store(operator.output_watermark(driver.input_watermark()), Relaxed);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::exec::{Endpoints, Executor, Settings};
    use crate::plan::endpoint::Sink;
    use crate::runtime::{Program, Rules, parse};
    use crate::sinks::{CommitMode, StdoutFormat, open_sink};
    use crate::sources::Resume;

    /// The watermark at the program's one sink, after each batch.
    fn watermarks_at_sink(text: &str) -> Vec<Watermark> {
        let program = Program::compile(&parse(text, &[]).unwrap()).unwrap();
        let physical = Rules::matching(|_| true).physical(program.logical);
        let discard = open_sink(&Sink::Discard, &[], CommitMode::AtEnd, StdoutFormat::Csv).unwrap().writer;
        let endpoints = Endpoints {
            inputs: &[],
            resume: &|_| Resume::from_the_start(),
            states: &[],
            writers: &HashMap::from([(physical.plan.sinks[0], discard)]),
            peeks: &|_| {},
            rows_read: Default::default(),
            link: None,
        };
        let executor = Executor::new(&physical, &endpoints, Settings::default()).unwrap();
        let sink = executor.graph.vertices.last().unwrap();
        let mut watermarks = Vec::new();
        while executor.next_batch().unwrap() {
            executor.run_batch(watermarks.len() as u64 + 1, true).unwrap();
            watermarks.push(sink.watermark.load(Relaxed));
        }
        watermarks
    }

    /// These windows count rows, so the watermark is the number of the next row.
    const SLOW: &str = "from range(25, batch: 10) | window tumbling(4) | aggregate n = count() | map n";
    const FAST: &str = "from range(300, batch: 100) | window tumbling(4) | aggregate n = count() | map n";

    #[test]
    fn a_watermark_reaches_the_sink_and_the_last_batch_moves_it_past_every_window() {
        assert_eq!(watermarks_at_sink(&format!("{SLOW} | filter n > 0 | into discard()")), [10, 20, 28]);
    }

    #[test]
    fn an_operator_with_several_inputs_has_the_least_of_their_watermarks() {
        let timed = format!("let slow = {SLOW}; {FAST} | merge slow | into discard()");
        assert_eq!(watermarks_at_sink(&timed), [10, 20, 28]);
        let untimed = format!("let plain = from range(1); {FAST} | merge plain | into discard()");
        assert_eq!(watermarks_at_sink(&untimed), [NO_WATERMARK; 3]);
    }
}
