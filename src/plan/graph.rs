//! The logical plan: a graph of operators, and the table of the fields that they speak of.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::stable_graph::{NodeIndex, StableDiGraph};
use petgraph::unionfind::UnionFind;
use petgraph::visit::{EdgeRef, NodeIndexable};

use super::aggregate::Combiner;
use super::endpoint::Sink;
use super::source::Source;
use super::state::{State, StateId};
use super::{Expr, ExprOp, Node, Op, Repartition};
use crate::data::{Field, TimeField, Type};
use crate::support::diagnostic::Span;
use crate::support::secrets::Secrets;

pub type NodeId = NodeIndex;

/// Stands for one value of a row. Replacing or renaming a field makes a new id, so no rewrite can capture the wrong
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FieldId(u32);

#[derive(Clone, Debug, Default)]
pub struct Fields {
    all: Vec<Field>,
    unnamed: HashSet<FieldId>,
    /// The parts of each field that hold a source's times unchanged. Only the binder reads this.
    times: HashMap<FieldId, Vec<TimeField>>,
}

impl Fields {
    pub fn add(&mut self, name: impl Into<String>, ty: Type) -> FieldId {
        self.all.push(Field::new(name, ty));
        FieldId(self.all.len() as u32 - 1)
    }

    /// A field that the program cannot name, such as an aggregate's argument. Its label says what it holds.
    pub fn add_unnamed(&mut self, label: String, ty: Type) -> FieldId {
        let id = self.add(label, ty);
        self.unnamed.insert(id);
        id
    }

    /// A new field with the name and type of another.
    pub fn add_like(&mut self, like: FieldId) -> FieldId {
        let Field { name, ty } = self[like].clone();
        if self.is_named(like) { self.add(name, ty) } else { self.add_unnamed(name, ty) }
    }

    pub fn times(&self, id: FieldId) -> &[TimeField] {
        self.times.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn set_times(&mut self, id: FieldId, times: Vec<TimeField>) {
        if !times.is_empty() {
            self.times.insert(id, times);
        }
    }

    pub fn is_named(&self, id: FieldId) -> bool {
        !self.unnamed.contains(&id)
    }

    pub fn rename(&mut self, id: FieldId, name: String) {
        self.all[id.0 as usize].name = name;
        self.unnamed.remove(&id);
    }

    /// The expression that reads a field.
    pub fn read(&self, id: FieldId, span: Span) -> Expr {
        Expr::new(ExprOp::Field(id), Vec::new(), self[id].ty.clone(), span)
    }

    pub fn list(&self, ids: &[FieldId]) -> Vec<Field> {
        ids.iter().map(|&id| self[id].clone()).collect()
    }

    pub fn types(&self, ids: &[FieldId]) -> Vec<Type> {
        ids.iter().map(|&id| self[id].ty.clone()).collect()
    }

    pub fn names<'a>(&'a self, ids: &'a [FieldId]) -> impl Iterator<Item = &'a str> {
        ids.iter().map(|&id| self[id].name.as_str())
    }
}

impl Index<FieldId> for Fields {
    type Output = Field;

    fn index(&self, id: FieldId) -> &Field {
        &self.all[id.0 as usize]
    }
}

/// The position of each wanted field among the fields of a row.
pub fn positions(row: &[FieldId], wanted: &[FieldId]) -> Vec<usize> {
    let position_of: HashMap<FieldId, usize> = row.iter().enumerate().map(|(position, &id)| (id, position)).collect();
    wanted.iter().map(|id| position_of[id]).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Edges follow the rows. An edge's weight is its *port*: its position among its target's inputs.
    graph: StableDiGraph<Node, usize>,
    /// Where pipelines end, in a sink or a state, in the order of the program. Every other node leads to one of them.
    pub sinks: Vec<NodeId>,
    pub fields: Fields,
    pub states: Vec<State>,
    /// Each combiner of the program that can take ints, typed for them, so that even an unused one can be checked.
    pub combiners_on_ints: Vec<Arc<Combiner>>,
    /// What a printed plan must hide.
    pub secrets: Secrets,
    /// The name of each `let`, at the operator that gives its rows. Only a printed plan uses them.
    let_names: HashMap<NodeId, String>,
}

/// A place outside the program that an operator writes rows to.
pub struct Destination<'a> {
    pub node: NodeId,
    pub sink: &'a Sink,
    pub fields: Vec<Field>,
}

impl Plan {
    pub fn new(secrets: Secrets) -> Plan {
        Plan { secrets, ..Plan::default() }
    }

    pub fn destinations(&self) -> impl Iterator<Item = Destination<'_>> {
        self.graph.node_indices().filter_map(|node| {
            let (sink, fields) = self[node].destination()?;
            Some(Destination { node, sink, fields: self.fields.list(fields) })
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.graph
            .node_weights()
            .filter_map(|node| if let Op::Scan(scan) = &node.op { Some(&*scan.source) } else { None })
    }

    pub fn add(&mut self, node: Node, inputs: &[NodeId]) -> NodeId {
        let id = self.graph.add_node(node);
        // The id may have been that of an operator which is gone.
        self.let_names.remove(&id);
        for (port, &input) in inputs.iter().enumerate() {
            self.graph.add_edge(input, id, port);
        }
        id
    }

    /// An operator that two `let`s end in keeps the first name.
    pub fn set_let_name(&mut self, id: NodeId, name: &str) {
        self.let_names.entry(id).or_insert_with(|| name.into());
    }

    pub fn let_name(&self, id: NodeId) -> Option<&str> {
        self.let_names.get(&id).map(String::as_str)
    }

    pub fn node_count(&self) -> usize {
        self.graph.node_count()
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.graph.contains_node(id)
    }

    pub fn inputs(&self, id: NodeId) -> Vec<NodeId> {
        let mut edges: Vec<_> =
            self.graph.edges_directed(id, Incoming).map(|edge| (*edge.weight(), edge.source())).collect();
        edges.sort_unstable();
        edges.into_iter().map(|(_, input)| input).collect()
    }

    /// The input of an operator that has exactly one.
    pub fn input(&self, id: NodeId) -> NodeId {
        self.graph.neighbors_directed(id, Incoming).next().expect("the operator has an input")
    }

    /// Each operator that reads this one, with the port at which it does.
    pub fn readers(&self, id: NodeId) -> Vec<(NodeId, usize)> {
        let mut readers: Vec<_> =
            self.graph.edges_directed(id, Outgoing).map(|edge| (edge.target(), *edge.weight())).collect();
        readers.sort_unstable();
        readers
    }

    /// The reader of an operator that has exactly one.
    pub fn sole_reader(&self, id: NodeId) -> Option<NodeId> {
        only(self.graph.neighbors_directed(id, Outgoing))
    }

    /// The one input of this operator, if nothing else reads it. Only such an input may be changed for its sake.
    pub fn own_input(&self, id: NodeId) -> Option<NodeId> {
        let input = only(self.graph.neighbors_directed(id, Incoming))?;
        if self.sole_reader(input).is_some() { Some(input) } else { None }
    }

    /// The operators before this one, nearest first, for as long as each is the [own input](Plan::own_input) of the
    /// last.
    pub fn chain_before(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.own_input(id), |&node| self.own_input(node))
    }

    /// The operators after this one, nearest first, for as long as each is the sole reader of the last.
    pub fn chain_after(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.sole_reader(id), |&node| self.sole_reader(node))
    }

    /// The exchange that feeds only this operator, if it places rows by nothing but these keys.
    pub fn exchange_by(&self, id: NodeId, keys: &[FieldId]) -> Option<NodeId> {
        let input = self.own_input(id)?;
        let Op::Repartition(repartition) = &self[input].op else { return None };
        let keeps_groups_together = match repartition {
            Repartition::By(by) => by.iter().all(|key| key.as_field().is_some_and(|key| keys.contains(&key))),
            Repartition::Global | Repartition::BatchGlobal => true,
            Repartition::Shuffle | Repartition::Broadcast | Repartition::Custom(_) => false,
        };
        if keeps_groups_together { Some(input) } else { None }
    }

    pub fn set_input(&mut self, reader: NodeId, port: usize, input: NodeId) {
        let edge = self.graph.edges_directed(reader, Incoming).find(|edge| *edge.weight() == port);
        self.graph.remove_edge(edge.expect("the reader has that input").id());
        self.graph.add_edge(input, reader, port);
    }

    /// Puts a new operator between `reader` and its input at `port`.
    pub fn insert_before(&mut self, reader: NodeId, port: usize, node: Node) -> NodeId {
        let id = self.add(node, &[self.inputs(reader)[port]]);
        self.set_input(reader, port, id);
        id
    }

    /// Takes out an operator that has one input, which its readers then read.
    pub fn splice_out(&mut self, id: NodeId) -> Node {
        let input = self.input(id);
        if let Some(name) = self.let_names.remove(&id)
            && self.sole_reader(input).is_some()
        {
            self.let_names.insert(input, name);
        }
        for (reader, port) in self.readers(id) {
            self.graph.add_edge(input, reader, port);
        }
        self.graph.remove_node(id).expect("the operator is in the plan")
    }

    /// Makes the readers of `old[0]` read `new`, and removes all of `old`.
    pub fn replace(&mut self, old: &[NodeId], new: NodeId) {
        if let Some(name) = self.let_names.remove(&old[0]) {
            self.let_names.insert(new, name);
        }
        for (reader, port) in self.readers(old[0]) {
            self.graph.add_edge(new, reader, port);
        }
        for &id in old {
            self.graph.remove_node(id);
        }
    }

    pub fn writer_of(&self, state: StateId) -> Option<NodeId> {
        let writes_it = |node: &NodeId| matches!(&self[*node].op, Op::Persist(persist) if persist.state == state);
        self.upstream_first().into_iter().find(writes_it)
    }

    pub fn has_join(&self) -> bool {
        self.graph.node_weights().any(|node| matches!(node.op, Op::Join(_)))
    }

    /// Every operator that leads to a sink, each after its inputs, in the order that they run.
    pub fn upstream_first(&self) -> Vec<NodeId> {
        let (mut order, mut seen) = (Vec::new(), HashSet::default());
        let mut stack: Vec<(NodeId, bool)> = self.sinks.iter().rev().map(|&sink| (sink, false)).collect();
        while let Some((id, inputs_are_listed)) = stack.pop() {
            if inputs_are_listed {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                let mut inputs = self.inputs(id);
                if let Op::Join(join) = &self[id].op {
                    inputs.rotate_left(join.first);
                }
                stack.extend(inputs.into_iter().rev().map(|input| (input, false)));
            }
        }
        order
    }

    /// The operators of each stage, upstream first. A merge unites the stages of its inputs, and a repartition is
    /// listed with the stage that it sends to.
    pub fn stages(&self) -> Vec<Vec<NodeId>> {
        let nodes = self.upstream_first();
        let mut same_stage = UnionFind::new(self.graph.node_bound());
        for &id in nodes.iter().filter(|&&id| !self[id].op.is_repartition()) {
            for input in self.inputs(id) {
                same_stage.union(id.index(), input.index());
            }
        }
        let mut stages: Vec<Vec<NodeId>> = Vec::new();
        let mut stage_of_root = HashMap::default();
        for id in nodes {
            let stage = *stage_of_root.entry(same_stage.find_mut(id.index())).or_insert(stages.len());
            if stage == stages.len() {
                stages.push(Vec::new());
            }
            stages[stage].push(id);
        }
        stages
    }
}

fn only(mut nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
    let first = nodes.next()?;
    if nodes.next().is_none() { Some(first) } else { None }
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }
}

impl IndexMut<NodeId> for Plan {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.graph[id]
    }
}
