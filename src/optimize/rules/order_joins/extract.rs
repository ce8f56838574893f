//! Takes a region of a plan apart into a [`JoinGraph`].

use foldhash::{HashMap, HashSet};

use super::graph::{ExistenceTest, Input, JoinGraph, JoinTree, MAX_INPUTS, is_interchangeable};
use crate::compute::functions::Function;
use crate::data::Type;
use crate::optimize::REACH;
use crate::plan::join::{Inequality, JoinOutput, LEFT, RIGHT};
use crate::plan::statistics::Estimates;
use crate::plan::{Expr, ExprOp, FieldId, Join, NodeId, Op, Plan};
use crate::support::diagnostic::Span;

/// The joins that may change places, and the filters and computations that follow them. `nodes` is upstream first.
pub fn movable_operators(plan: &Plan, nodes: &[NodeId]) -> HashSet<NodeId> {
    // For each, how many operators it is after its join.
    let mut distances: HashMap<NodeId, usize> = HashMap::default();
    for &id in nodes {
        let node = &plan[id];
        let distance = match &node.op {
            Op::Join(join) if is_movable(plan, join) => Some(0),
            Op::Filter(_) | Op::Each(_) | Op::Project => {
                plan.own_input(id).and_then(|input| distances.get(&input)).map(|distance| distance + 1)
            }
            _ => None,
        };
        let Some(distance @ ..=REACH) = distance else { continue };
        // With several partitions, the keys of the last join decide which partition a row is in.
        if node.partitions == 1 && !node.op.expressions().iter().any(|expr| expr.reads_context().placement) {
            distances.insert(id, distance);
        }
    }
    distances.into_keys().collect()
}

fn is_movable(plan: &Plan, join: &Join) -> bool {
    let is_inner = join.output == JoinOutput::Pairs && join.keeps_unmatched == [false, false];
    let has_plain_keys = join.keys.iter().all(|key| is_interchangeable(&plan.fields[key.field].ty));
    join.timed.is_none() && (is_inner || join.output.tests_existence()) && has_plain_keys
}

/// The region that ends at `last`, and the tree in which its joins were written.
pub fn region(
    plan: &mut Plan,
    estimates: &Estimates,
    movable: &HashSet<NodeId>,
    last: NodeId,
) -> (JoinGraph, JoinTree) {
    let mut extractor = Extractor { plan, estimates, movable, graph: JoinGraph::default(), joins: 0 };
    let Subtree { tree, variables } = extractor.operator(last);
    let mut graph = extractor.graph;
    graph.outputs = plan[last].fields.iter().map(|field| (*field, variables[field])).collect();
    (graph, tree)
}

struct Extractor<'a> {
    plan: &'a mut Plan,
    estimates: &'a Estimates,
    movable: &'a HashSet<NodeId>,
    graph: JoinGraph,
    joins: usize,
}

/// The joins up to some operator, and the variable for each field there.
struct Subtree {
    tree: JoinTree,
    variables: HashMap<FieldId, FieldId>,
}

impl Extractor<'_> {
    /// Adds an operator to the region if it can be a part of it, and otherwise as an input.
    fn operator_or_input(&mut self, id: NodeId, span: Span) -> Subtree {
        let has_room = self.joins + 1 < MAX_INPUTS;
        if has_room && self.movable.contains(&id) && self.plan.sole_reader(id).is_some() {
            self.operator(id)
        } else {
            self.input(id, span)
        }
    }

    fn input(&mut self, node: NodeId, span: Span) -> Subtree {
        let (position, statistics) = (self.graph.inputs.len(), &self.estimates.by_node[&node]);
        let mut variables = Vec::new();
        for field in self.plan[node].fields.clone() {
            let variable = self.plan.fields.add_like(field);
            self.graph.needs.insert(variable, 1 << position);
            self.graph.statistics.fields.insert(variable, statistics.field(field));
            variables.push((variable, field));
        }
        self.graph.statistics.has_unknown_source |= statistics.has_unknown_source;
        let by_field = variables.iter().map(|&(variable, field)| (field, variable)).collect();
        self.graph.inputs.push(Input { node, rows: statistics.rows, variables, span, existence: None });
        Subtree { tree: JoinTree::Input(position), variables: by_field }
    }

    fn operator(&mut self, id: NodeId) -> Subtree {
        self.graph.operators.push(id);
        let op = self.plan[id].op.clone();
        if let Op::Join(join) = &op {
            return self.join(id, join);
        }
        let mut subtree = self.operator(self.plan.input(id));
        let before = subtree.tree.inputs();
        match op {
            Op::Filter(condition) => {
                self.graph.add_condition(&substitute(&condition, &subtree.variables), before, &mut self.plan.fields);
            }
            Op::Each(assignments) => {
                for (field, value) in assignments {
                    let value = substitute(&value, &subtree.variables);
                    let variable = value.as_field().unwrap_or_else(|| {
                        let variable = self.plan.fields.add_like(field);
                        self.graph.add_computation(variable, value, before, self.estimates.by_node[&id].field(field));
                        variable
                    });
                    subtree.variables.insert(field, variable);
                }
            }
            _ => {}
        }
        subtree
    }

    /// The operator that a join reads at a port, past the repartition that the join implies.
    fn side(&mut self, join: NodeId, port: usize) -> NodeId {
        let input = self.plan.inputs(join)[port];
        let node = &self.plan[input];
        if node.op.is_repartition() && node.verb == self.plan[join].verb && self.plan.sole_reader(input).is_some() {
            self.graph.operators.push(input);
            return self.plan.input(input);
        }
        input
    }

    fn join(&mut self, id: NodeId, join: &Join) -> Subtree {
        self.joins += 1;
        let ([left_node, right_node], span) = ([LEFT, RIGHT].map(|port| self.side(id, port)), self.plan[id].span);
        let left = self.operator_or_input(left_node, span);
        let tests_existence = join.output.tests_existence();
        let right =
            if tests_existence { self.input(right_node, span) } else { self.operator_or_input(right_node, span) };

        let sides = [&left.variables, &right.variables];
        let variable_at = |port: usize, field: Option<FieldId>| Some(sides[port][&field?]);
        let mut variables = HashMap::default();
        for column in join.keys.iter().chain(&join.others) {
            let variable = variable_at(LEFT, column.sources[LEFT]).or(variable_at(RIGHT, column.sources[RIGHT]));
            variables.insert(column.field, variable.expect("a join's field has a source"));
        }
        let pair = |sources: &[Option<FieldId>]| {
            [LEFT, RIGHT].map(|port| variable_at(port, sources[port]).expect("a comparison has two sides"))
        };
        let keys: Vec<[FieldId; 2]> = join.keys.iter().map(|key| pair(&key.sources)).collect();
        let inequalities: Vec<Inequality> = (join.inequalities.iter())
            .map(|written| Inequality { sources: pair(&written.sources.map(Some)), ..*written })
            .collect();
        let condition = join.condition.as_ref().map(|condition| substitute(condition, &variables));

        let (left_inputs, right_inputs) = (left.tree.inputs(), right.tree.inputs());
        if tests_existence {
            let mut read: Vec<FieldId> = keys.iter().map(|key| key[LEFT]).collect();
            read.extend(inequalities.iter().map(|inequality| inequality.sources[LEFT]));
            read.extend(condition.iter().flat_map(Expr::fields));
            let mut needs = read.iter().fold(0, |all, variable| all | self.graph.needs[variable]) & left_inputs;
            if needs == 0 || condition.as_ref().is_some_and(Expr::can_fail) {
                needs = left_inputs;
            }
            let selectivity = (self.estimates.by_node[&id].rows / self.estimates.by_node[&left_node].rows).min(1.0);
            let test = ExistenceTest { output: join.output, keys, inequalities, condition, needs, selectivity };
            self.graph.inputs[right_inputs.trailing_zeros() as usize].existence = Some(test);
        } else {
            let before = left_inputs | right_inputs;
            for [left_key, right_key] in keys {
                self.graph.equate(left_key, right_key);
            }
            for Inequality { sources, comparison } in inequalities {
                let operands = sources.map(|variable| self.plan.fields.read(variable, span)).into();
                self.graph.add_test(
                    Expr::call(Function::Compare(comparison), operands, Type::Bool, span),
                    before,
                    true,
                );
            }
            if let Some(condition) = condition {
                self.graph.add_condition(&condition, before, &mut self.plan.fields);
            }
        }
        Subtree { tree: JoinTree::join(left.tree, right.tree), variables }
    }
}

/// The expression with each field replaced by another.
pub fn substitute(expr: &Expr, replacements: &HashMap<FieldId, FieldId>) -> Expr {
    let op = match expr.as_field() {
        Some(field) => ExprOp::Field(replacements[&field]),
        None => expr.op.clone(),
    };
    Expr::new(op, expr.args.iter().map(|arg| substitute(arg, replacements)).collect(), expr.ty.clone(), expr.span)
}
