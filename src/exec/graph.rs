//! The execution graph: a plan's operators, and between them the buffers that keep order and the transfers that move
//! rows to other processes.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicI64;

use super::morsel_buffer::MorselBuffer;
use super::operators::{self, BuildContext, LeaderOnly, OperatorLinks, PassColumns, Sort, SourceTimes, Transfer};
use super::profile::{OperatorMeter, memory_use};
use super::{Coordinator, Endpoints, Operator, Result, Settings, watermark};
use crate::cluster::Link;
use crate::data::{Share, Type};
use crate::plan::distribution::{Distribution, Move, Placement, Sharing};
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Profile;
use crate::plan::{NodeId, Op, Plan, positions};
use crate::spill::MemoryPool;

pub struct ExecutionGraph<'a> {
    /// Each comes after its inputs. A vertex has the same index in every process.
    pub vertices: Vec<Vertex<'a>>,
    /// The index of the first vertex that reads a watermark, or else the number of vertices. Every scan is before it.
    pub first_watermark_reader: usize,
    pub source_times: SourceTimes,
}

/// An operator, and its edges.
pub struct Vertex<'a> {
    pub operator: Box<dyn Operator + 'a>,
    /// The index of the vertex at each port.
    pub inputs: Vec<usize>,
    /// The index and the port of each vertex that takes this one's rows.
    pub consumers: Vec<(usize, usize)>,
    pub partitions: u32,
    /// The watermark of its output.
    pub watermark: AtomicI64,
    /// Set if the processes must agree on that watermark.
    pub agreement: Option<watermark::Agreement>,
    pub placement: Placement,
    /// Whether it is a scan of which each process reads different splits: the partitions of a topic.
    pub reads_own_splits: bool,
    pub meter: Option<OperatorMeter>,
    /// The executor's pool. In a measured run it has a meter, which the vertices of one node share.
    pub memory: MemoryPool,
    role: VertexRole,
}

/// How a vertex relates to the node of the plan under which it is profiled.
#[derive(Clone, Copy)]
enum VertexRole {
    Runs(NodeId),
    /// It buffers or transfers rows for that node.
    Serves(NodeId),
}

impl Vertex<'_> {
    pub fn runs(&self, node: NodeId) -> bool {
        matches!(self.role, VertexRole::Runs(own) if own == node)
    }

    pub fn add_to_profile(&self, profile: &mut Profile) {
        let Some(meter) = &self.meter else { return };
        let (VertexRole::Runs(node) | VertexRole::Serves(node)) = self.role;
        let measured = profile.operators.entry(node).or_default();
        measured.time += meter.time();
        measured.memory = memory_use(&self.memory);
        if let VertexRole::Runs(_) = self.role {
            meter.report_rows(measured, self.consumers.is_empty());
        }
        self.operator.report_profile(measured);
    }
}

impl<'a> ExecutionGraph<'a> {
    pub fn build(
        physical: &'a PhysicalPlan,
        endpoints: &Endpoints<'a>,
        settings: Settings,
        memory: &MemoryPool,
        coordinator: Option<&Coordinator>,
    ) -> Result<Self> {
        let distribution = match (&physical.distribution, endpoints.link) {
            (Some(distribution), Some(link)) => Some((distribution, link)),
            _ => None,
        };
        let plan = &physical.plan;
        let has_watermark = plan.upstream_first().into_iter().any(|id| matches!(plan[id].op, Op::AssignTimestamps(_)));
        let pool_of_node = |id: NodeId| (id, if settings.measures { memory.with_meter() } else { memory.clone() });
        let mut builder = GraphBuilder {
            physical,
            endpoints,
            settings,
            pools: plan.upstream_first().into_iter().map(pool_of_node).collect(),
            distribution,
            coordinator,
            has_watermark,
            links: OperatorLinks::default(),
            vertices: Vec::new(),
            producers: HashMap::new(),
        };
        let (with_scans, after_scans) = order_nodes(plan);
        for id in with_scans {
            builder.add_node(id)?;
        }
        let first_watermark_reader = builder.vertices.len();
        for id in after_scans {
            builder.add_node(id)?;
        }
        Ok(ExecutionGraph {
            vertices: builder.vertices,
            first_watermark_reader,
            source_times: builder.links.source_times,
        })
    }
}

/// The nodes in two groups, with each node after its inputs. The second group has those that read a watermark, and all
/// that follow them. They must end after every scan, because the watermark depends on whether a batch is the last.
fn order_nodes(plan: &Plan) -> (Vec<NodeId>, Vec<NodeId>) {
    let nodes = plan.upstream_first();
    let mut after_scans = HashSet::new();
    for &id in &nodes {
        let follows_one = plan.inputs(id).iter().any(|input| after_scans.contains(input));
        if follows_one || plan[id].op.properties().spans_batches {
            after_scans.insert(id);
        }
    }
    nodes.into_iter().partition(|id| !after_scans.contains(id))
}

struct GraphBuilder<'a, 'b> {
    physical: &'a PhysicalPlan,
    endpoints: &'b Endpoints<'a>,
    settings: Settings,
    pools: HashMap<NodeId, MemoryPool>,
    /// `None` if this is the only process.
    distribution: Option<(&'a Distribution, &'a Link)>,
    coordinator: Option<&'b Coordinator<'b>>,
    has_watermark: bool,
    links: OperatorLinks,
    vertices: Vec<Vertex<'a>>,
    /// The vertex that gives its rows to each node's port.
    producers: HashMap<(NodeId, usize), usize>,
}

impl<'a> GraphBuilder<'a, '_> {
    /// Adds a node's operator, with a buffer before it and transfers after it where the plan asks for those.
    fn add_node(&mut self, id: NodeId) -> Result {
        let plan = &self.physical.plan;
        let mut inputs: Vec<usize> = (0..plan.inputs(id).len()).map(|port| self.producers[&(id, port)]).collect();
        // Rows that come through a transfer have been put in order by it.
        if self.physical.holds.contains(&id) && self.move_to(id, 0).is_none() {
            let buffer = Box::new(MorselBuffer::default());
            inputs = vec![self.add_vertex(buffer, VertexRole::Serves(id), plan[plan.input(id)].partitions, inputs)];
        }
        let operator = self.build_operator(id, &inputs)?;
        let mut vertex =
            if matches!(plan[id].op, Op::Persist(_)) && self.is_by_owner(id) && self.move_to(id, 0).is_some() {
                self.add_on_copy(id, operator, inputs[0])
            } else {
                self.add_vertex(operator, VertexRole::Runs(id), plan[id].partitions, inputs)
            };
        self.agree_on_watermark(id, vertex)?;
        if self.restores_order(id) {
            vertex = self.add_order_restoration(id, vertex);
        }
        // A transfer comes straight after its producer, so that one side of a join arrives before the other is read.
        for (consumer, port) in plan.readers(id) {
            let producer = self.add_transfer_if_needed(id, vertex, consumer, port);
            self.producers.insert((consumer, port), producer);
        }
        Ok(())
    }

    /// Gives an operator the rows of a transfer, and has its readers take the rows that stayed, which are in order.
    fn add_on_copy(&mut self, id: NodeId, operator: Box<dyn Operator + 'a>, transfer: usize) -> usize {
        let (plan, source) = (&self.physical.plan, self.vertices[transfer].inputs.clone());
        self.add_vertex(operator, VertexRole::Serves(id), plan[id].partitions, vec![transfer]);
        let passed = PassColumns(positions(&plan[plan.input(id)].fields, &plan[id].fields));
        self.add_vertex(Box::new(passed), VertexRole::Runs(id), plan[id].partitions, source)
    }

    /// Brings a node's rows to the leader, and sorts them there by the columns that it has added for that.
    fn add_order_restoration(&mut self, id: NodeId, vertex: usize) -> usize {
        let (node, (_, link)) = (&self.physical.plan[id], self.distribution.expect("the plan is distributed"));
        let transfer = Transfer::new(link, self.vertices.len(), &Move::Leader, node, true, false);
        let transfer = self.add_vertex(Box::new(transfer), VertexRole::Serves(id), node.partitions, vec![vertex]);
        let types = if matches!(node.op, Op::Dedupe(_)) { vec![Type::Int, Type::Int] } else { vec![Type::Timestamp] };
        let sort = Sort::by_last_columns(node.fields.len(), &types, self.settings.morsel_rows);
        self.add_vertex(Box::new(sort), VertexRole::Serves(id), node.partitions, vec![transfer])
    }

    /// The readers of a node must start from the same watermark in every process.
    fn agree_on_watermark(&mut self, id: NodeId, vertex: usize) -> Result {
        let (Some((distribution, _)), Some(coordinator)) = (self.distribution, self.coordinator) else { return Ok(()) };
        if !distribution.agrees_watermark.contains(&id) {
            return Ok(());
        }
        self.vertices[vertex].agreement = Some(watermark::Agreement { node: id, has_say: self.runs_here(id) });
        watermark::agree(&self.vertices[vertex], coordinator, &self.links.source_times)
    }

    fn is_by_owner(&self, id: NodeId) -> bool {
        self.distribution.is_some_and(|(distribution, _)| distribution.by_owner.contains(&id))
    }

    fn restores_order(&self, id: NodeId) -> bool {
        self.distribution.is_some_and(|(distribution, _)| distribution.restores_order.contains(&id))
    }

    fn runs_here(&self, id: NodeId) -> bool {
        let Some((distribution, link)) = self.distribution else { return true };
        link.is_leader() || distribution.placements[&id] != Placement::Leader || self.is_by_owner(id)
    }

    fn build_operator(&self, id: NodeId, inputs: &[usize]) -> Result<Box<dyn Operator + 'a>> {
        if !self.runs_here(id) {
            return Ok(Box::new(LeaderOnly));
        }
        let plan = &self.physical.plan;
        let input: &[_] = match plan.inputs(id).first() {
            Some(&input) => &plan[input].fields,
            None => &[],
        };
        let context = BuildContext {
            plan,
            id,
            node: &plan[id],
            input,
            input_watermark: watermark::least(&self.vertices, inputs),
            plan_has_watermark: self.has_watermark,
            needs_order: self.physical.needs_order.contains(&id),
            share: match self.distribution {
                Some((_, link)) if self.is_by_owner(id) => link.share,
                _ => Share::ALL,
            },
            restores_order: self.restores_order(id),
            states: self.endpoints.states,
            links: &self.links,
            settings: self.settings,
            memory: &self.pools[&id],
        };
        operators::build(self.physical, context, self.endpoints)
    }

    /// Returns the vertex from which the consumer gets the rows of the node `id`: a new transfer, or else `vertex`.
    fn add_transfer_if_needed(&mut self, id: NodeId, vertex: usize, consumer: NodeId, port: usize) -> usize {
        let Some((how, link)) = self.move_to(consumer, port) else { return vertex };
        let node = &self.physical.plan[id];
        let keeps_order = self.physical.needs_order.contains(&consumer);
        let must_hold = self.physical.holds.contains(&consumer);
        let mut transfer = Transfer::new(link, self.vertices.len(), how, node, keeps_order, must_hold);
        if self.restores_order(consumer) && matches!(self.physical.plan[consumer].op, Op::Dedupe(_)) {
            transfer = transfer.numbering_rows();
        }
        let profiled_as = if matches!(node.op, Op::Repartition(_)) { id } else { consumer };
        self.add_vertex(Box::new(transfer), VertexRole::Serves(profiled_as), node.partitions, vec![vertex])
    }

    /// How rows move between processes on their way to a node's port, if they do.
    fn move_to(&self, id: NodeId, port: usize) -> Option<(&'a Move, &'a Link)> {
        let (distribution, link) = self.distribution?;
        Some((distribution.moves.get(&(id, port))?, link))
    }

    fn add_vertex(
        &mut self,
        operator: Box<dyn Operator + 'a>,
        role: VertexRole,
        partitions: u32,
        inputs: Vec<usize>,
    ) -> usize {
        let index = self.vertices.len();
        for (port, &input) in inputs.iter().enumerate() {
            self.vertices[input].consumers.push((index, port));
        }
        let (placement, reads_own_splits) = match (self.distribution, role) {
            (None, _) => (Placement::Leader, false),
            (Some((distribution, _)), VertexRole::Serves(node)) => (distribution.placements[&node], false),
            (Some((distribution, _)), VertexRole::Runs(node)) => {
                (distribution.placements[&node], distribution.sharings.get(&node) == Some(&Sharing::Partitions))
            }
        };
        // A watermark that an earlier run has saved reaches its readers before the first batch does.
        let watermark = operator.output_watermark(watermark::least(&self.vertices, &inputs));
        let (VertexRole::Runs(node) | VertexRole::Serves(node)) = role;
        self.vertices.push(Vertex {
            operator,
            inputs,
            consumers: Vec::new(),
            partitions,
            watermark: AtomicI64::new(watermark),
            agreement: None,
            placement,
            reads_own_splits,
            meter: if self.settings.measures { Some(OperatorMeter::default()) } else { None },
            memory: self.pools[&node].clone(),
            role,
        });
        index
    }
}
