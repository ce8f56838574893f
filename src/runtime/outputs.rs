//! Opens and closes the sinks of a run.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Console, Program};
use crate::plan::endpoint::Sink;
use crate::plan::{Destination, NodeId, Plan};
use crate::sinks as write;
use crate::sinks::{Publisher, StdoutFormat, Writer};
use crate::support::IoError;

#[derive(Default)]
pub struct Outputs {
    pub writers: HashMap<NodeId, Box<dyn Writer>>,
    /// Those whose batches appear as they commit.
    pub publishers: Vec<Arc<dyn Publisher>>,
    /// In the order of the plan.
    nodes: Vec<NodeId>,
}

impl Outputs {
    /// Without a console, what would be printed is discarded.
    pub fn open(program: &Program, plan: &Plan, console: Option<&dyn Console>) -> Result<Outputs, IoError> {
        let mut outputs = Outputs::default();
        // Such a run has other files to finish, whoever reads what it prints.
        let outlives_pipe = !program.is_live() && (plan.sinks.len() > 1 || plan.destinations().count() > 1);
        for Destination { node, sink, fields } in plan.destinations() {
            let writer = match (sink, console) {
                (_, None) if sink.prints() => discard()?,
                (_, Some(console)) if sink.prints() && outlives_pipe => {
                    write::until_closed(console.open(sink, &fields)?)
                }
                (_, Some(console)) if sink.prints() => console.open(sink, &fields)?,
                (Sink::File(file), _) if program.is_live() => {
                    let (writer, publisher) = write::open_live(file, &fields, program.checkpoint.is_some())?;
                    outputs.publishers.push(publisher);
                    writer
                }
                (Sink::Kafka(topic), _) if program.is_live() => {
                    let (writer, publisher) = write::open_live_topic(topic, &fields)?;
                    outputs.publishers.push(publisher);
                    writer
                }
                _ => write::open(sink, &fields, StdoutFormat::Csv)?,
            };
            outputs.add(node, writer);
        }
        Ok(outputs)
    }

    pub fn discarding(plan: &Plan) -> Result<Outputs, IoError> {
        let mut outputs = Outputs::default();
        for destination in plan.destinations() {
            outputs.add(destination.node, discard()?);
        }
        Ok(outputs)
    }

    fn add(&mut self, node: NodeId, writer: Box<dyn Writer>) {
        self.nodes.push(node);
        self.writers.insert(node, writer);
    }

    /// No old file is replaced until every new one is whole.
    pub fn publish(&self) -> Result<(), IoError> {
        self.nodes.iter().try_for_each(|node| self.writers[node].finish())?;
        self.nodes.iter().try_for_each(|node| self.writers[node].publish())
    }
}

fn discard() -> Result<Box<dyn Writer>, IoError> {
    write::open(&Sink::Discard, &[], StdoutFormat::Csv)
}
