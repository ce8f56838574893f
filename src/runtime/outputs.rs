//! Opens the sinks of a plan, and publishes what they have written.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Console, Program};
use crate::cluster::LEADER;
use crate::plan::endpoint::{FileSink, Sink};
use crate::plan::physical::PhysicalPlan;
use crate::plan::{Destination, NodeId, Plan};
use crate::sinks::{CommitMode, Publisher, SinkWriter, StdoutFormat, open_shared_sink, open_sink};
use crate::support::IoError;

#[derive(Default)]
pub struct Outputs {
    pub writers: HashMap<NodeId, Box<dyn SinkWriter>>,
    /// For the sinks whose rows appear batch by batch, as each commits.
    pub publishers: Vec<Arc<dyn Publisher>>,
    /// The keys of `writers`, in the order of the plan.
    nodes: Vec<NodeId>,
}

impl Outputs {
    /// Without a console, what would be printed is discarded.
    pub fn open(program: &Program, physical: &PhysicalPlan, console: Option<&dyn Console>) -> Result<Outputs, IoError> {
        let (plan, mode) = (&physical.plan, commit_mode(program));
        // A run that has other outputs to finish goes on when the reader of its standard output has gone.
        let outlives_pipe = !program.is_live() && (plan.sinks.len() > 1 || plan.destinations().count() > 1);
        let mut outputs = Outputs::default();
        for Destination { node, sink, fields } in plan.destinations() {
            let explain = |error| if fields.is_empty() { blame_source_without_fields(plan, error) } else { error };
            if !sink.prints() {
                let opened = match shared_directory(physical, node, sink) {
                    Some(directory) => open_shared_sink(directory, &fields, mode, LEADER),
                    None => open_sink(sink, &fields, mode, StdoutFormat::Csv),
                };
                let opened = opened.map_err(explain)?;
                outputs.publishers.extend(opened.publisher);
                outputs.add(node, opened.writer);
            } else if let Some(console) = console {
                let mut writer = console.open(sink, &fields).map_err(explain)?;
                if outlives_pipe {
                    writer.ignore_closed_pipe();
                }
                outputs.add(node, writer);
            } else {
                outputs.add(node, discarding_writer()?);
            }
        }
        Ok(outputs)
    }

    /// A follower writes only to the directories that all processes share, and with no mode not even to those.
    pub fn of_follower(physical: &PhysicalPlan, mode: Option<CommitMode>, process: usize) -> Result<Outputs, IoError> {
        let mut outputs = Outputs::default();
        for Destination { node, sink, fields } in physical.plan.destinations() {
            let writer = match (shared_directory(physical, node, sink), mode) {
                (Some(directory), Some(mode)) => open_shared_sink(directory, &fields, mode, process)?.writer,
                _ => discarding_writer()?,
            };
            outputs.add(node, writer);
        }
        Ok(outputs)
    }

    pub fn discarding(plan: &Plan) -> Result<Outputs, IoError> {
        let mut outputs = Outputs::default();
        for destination in plan.destinations() {
            outputs.add(destination.node, discarding_writer()?);
        }
        Ok(outputs)
    }

    pub fn single(node: NodeId, writer: Box<dyn SinkWriter>) -> Outputs {
        let mut outputs = Outputs::default();
        outputs.add(node, writer);
        outputs
    }

    fn add(&mut self, node: NodeId, writer: Box<dyn SinkWriter>) {
        self.nodes.push(node);
        self.writers.insert(node, writer);
    }

    /// Whether any sink has begun to write where nothing can be taken back: to standard output, a pipe or a device.
    pub fn has_streamed(&self) -> bool {
        self.writers.values().any(|writer| writer.has_streamed())
    }

    /// No old file is replaced until every new one is whole.
    pub fn publish(&self) -> Result<(), IoError> {
        for node in &self.nodes {
            self.writers[node].finish()?;
        }
        for node in &self.nodes {
            self.writers[node].publish()?;
        }
        Ok(())
    }
}

pub fn commit_mode(program: &Program) -> CommitMode {
    if program.checkpoint.is_some() {
        CommitMode::Checkpointed
    } else if program.is_live() {
        CommitMode::EachBatch
    } else {
        CommitMode::AtEnd
    }
}

fn shared_directory<'a>(physical: &PhysicalPlan, node: NodeId, sink: &'a Sink) -> Option<&'a FileSink> {
    let Sink::File(directory) = sink else { return None };
    if physical.distribution.as_ref()?.shared_sinks.contains(&node) { Some(directory) } else { None }
}

/// Some formats cannot hold rows with no fields. If a source has none, that is the cause, and not the sink.
fn blame_source_without_fields(plan: &Plan, error: IoError) -> IoError {
    let Some(source) = plan.sources().find(|source| source.fields.is_empty()) else { return error };
    let message = format!("the input names no fields, as when it is empty; `schema:` can name them ({error})");
    IoError::BadFile { path: source.label.clone(), message }
}

fn discarding_writer() -> Result<Box<dyn SinkWriter>, IoError> {
    Ok(open_sink(&Sink::Discard, &[], CommitMode::AtEnd, StdoutFormat::Csv)?.writer)
}
