//! Opens the sinks of a plan, and publishes what they have written.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Console, Program};
use crate::plan::endpoint::Sink;
use crate::plan::{Destination, NodeId, Plan};
use crate::sinks::{self, Publisher, StdoutFormat, Writer};
use crate::support::IoError;

#[derive(Default)]
pub struct Outputs {
    pub writers: HashMap<NodeId, Box<dyn Writer>>,
    /// For the sinks whose rows appear batch by batch, as each commits.
    pub publishers: Vec<Arc<dyn Publisher>>,
    /// The keys of `writers`, in the order of the plan.
    nodes: Vec<NodeId>,
}

impl Outputs {
    /// Without a console, what would be printed is discarded.
    pub fn open(program: &Program, plan: &Plan, console: Option<&dyn Console>) -> Result<Outputs, IoError> {
        let mut outputs = Outputs::default();
        // A run that has other outputs to finish goes on when the reader of its standard output has gone.
        let outlives_pipe = !program.is_live() && (plan.sinks.len() > 1 || plan.destinations().count() > 1);
        for Destination { node, sink, fields } in plan.destinations() {
            let writer = match sink {
                _ if sink.prints() => match console {
                    Some(console) if outlives_pipe => sinks::until_closed(console.open(sink, &fields)?),
                    Some(console) => console.open(sink, &fields)?,
                    None => discarding_writer()?,
                },
                Sink::File(file) if program.is_live() => {
                    let (writer, publisher) = sinks::open_live(file, &fields, program.checkpoint.is_some())?;
                    outputs.publishers.push(publisher);
                    writer
                }
                Sink::Kafka(topic) if program.is_live() => {
                    let (writer, publisher) = sinks::open_live_topic(topic, &fields)?;
                    outputs.publishers.push(publisher);
                    writer
                }
                _ => sinks::open(sink, &fields, StdoutFormat::Csv)?,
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

    pub fn single(node: NodeId, writer: Box<dyn Writer>) -> Outputs {
        let mut outputs = Outputs::default();
        outputs.add(node, writer);
        outputs
    }

    fn add(&mut self, node: NodeId, writer: Box<dyn Writer>) {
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

fn discarding_writer() -> Result<Box<dyn Writer>, IoError> {
    sinks::open(&Sink::Discard, &[], StdoutFormat::Csv)
}
