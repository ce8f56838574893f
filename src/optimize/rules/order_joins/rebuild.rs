//! Makes operators of a tree of joins. Each step of the graph goes at the first place that has what it needs.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::extract::substitute;
use super::graph::{InputSet, JoinGraph, JoinTree, Step, StepKind, is_within};
use crate::compute::functions::{Comparison, Function};
use crate::data::Type;
use crate::plan::join::{Inequality, JoinOutput, LEFT, RIGHT};
use crate::plan::{Combined, Expr, FieldId, Join, Node, NodeId, Op, Plan, Repartition, Verb};
use crate::support::diagnostic::Span;

const MAX_INEQUALITIES: usize = 2;

pub fn replace_region(plan: &mut Plan, graph: &JoinGraph, tree: &JoinTree) {
    let span = plan[graph.operators[0]].span;
    let pending = graph.steps.iter().collect();
    let mut builder = Builder { plan, graph, pending, unclaimed: graph.outputs.clone() };
    let mut stream = builder.stream(tree);
    // Two outputs that have one variable need a field each.
    let copy =
        |&(field, variable): &(FieldId, FieldId)| (field, builder.plan.fields.read(stream.fields[&variable], span));
    let copies: Vec<(FieldId, Expr)> = builder.unclaimed.iter().map(copy).collect();
    if !copies.is_empty() {
        builder.push(&mut stream, Op::Each(copies), Verb::Each, span);
    }
    plan[stream.node].fields = graph.outputs.iter().map(|(field, _)| *field).collect();
    plan.replace(&graph.operators, stream.node);
}

struct Builder<'a> {
    plan: &'a mut Plan,
    graph: &'a JoinGraph,
    /// The steps that have no place yet.
    pending: Vec<&'a Step>,
    /// The outputs that no new operator defines yet.
    unclaimed: Vec<(FieldId, FieldId)>,
}

/// The operators that have been made of a part of the tree.
struct Stream {
    node: NodeId,
    inputs: InputSet,
    span: Span,
    /// The field that holds each variable. Variables that are known to be equal have the same one.
    fields: HashMap<FieldId, FieldId>,
}

/// What makes two rows match, over variables.
struct Matching {
    keys: Vec<[FieldId; 2]>,
    inequalities: Vec<Inequality>,
    condition: Option<Expr>,
    output: JoinOutput,
}

impl Builder<'_> {
    fn stream(&mut self, tree: &JoinTree) -> Stream {
        let mut stream = match tree {
            JoinTree::Input(position) => {
                let input = &self.graph.inputs[*position];
                let fields = input.variables.iter().copied().collect();
                Stream { node: input.node, inputs: tree.inputs(), span: input.span, fields }
            }
            JoinTree::Join(sides) => {
                let sides = [self.stream(&sides[LEFT]), self.stream(&sides[RIGHT])];
                let matching = self.matching(&sides);
                self.join(sides, matching)
            }
        };
        self.add_ready_steps(&mut stream);
        stream
    }

    /// The steps keep their written order, and equalities go first, since either may guard a step that can fail.
    fn add_ready_steps(&mut self, stream: &mut Stream) {
        self.test_equalities(stream);
        let ready: Vec<&Step> = self.pending.extract_if(.., |step| is_within(step.needs, stream.inputs)).collect();
        for step in ready {
            let (expr, span) = (substitute(&step.expr, &stream.fields), step.expr.span);
            match step.kind {
                StepKind::Test { .. } => self.push(stream, Op::Filter(expr), Verb::Filter, span),
                StepKind::Compute(variable) => {
                    let field = self.new_field(&[variable], variable, stream.inputs);
                    self.push(stream, Op::Each(vec![(field, expr)]), Verb::Each, span);
                    stream.fields.insert(variable, field);
                    self.test_equalities(stream);
                }
            }
        }
    }

    /// Filters by the equalities that no join has tested, as between two fields of one input.
    fn test_equalities(&mut self, stream: &mut Stream) {
        let span = stream.span;
        for class in &self.graph.classes {
            let Some(first) = class.iter().find_map(|variable| stream.fields.get(variable).copied()) else { continue };
            for variable in class {
                let Some(&field) = stream.fields.get(variable).filter(|field| **field != first) else { continue };
                let operands = [first, field].map(|field| self.plan.fields.read(field, span)).into();
                let test = Expr::call(Function::Compare(Comparison::Equal), operands, Type::Bool, span);
                self.push(stream, Op::Filter(test), Verb::Filter, span);
                stream.fields.values_mut().filter(|held| **held == field).for_each(|held| *held = first);
            }
        }
    }

    fn matching(&mut self, [left, right]: &[Stream; 2]) -> Matching {
        if let Some(test) = self.graph.existence_test(right.inputs) {
            let (keys, inequalities) = (test.keys.clone(), test.inequalities.clone());
            return Matching { keys, inequalities, condition: test.condition.clone(), output: test.output };
        }
        let member = |class: &[FieldId], side: &Stream| class.iter().copied().find(|id| side.fields.contains_key(id));
        let key = |class: &Vec<FieldId>| Some([member(class, left)?, member(class, right)?]);
        let keys: Vec<[FieldId; 2]> = self.graph.classes.iter().filter_map(key).collect();
        let mut inequalities = Vec::new();
        // A join with keys searches only by what the program gave it, since a sorted table costs more than a hashed one.
        for wants_searched in [true, false].into_iter().take(if keys.is_empty() { 2 } else { 1 }) {
            self.pending.retain(|step| {
                let is_wanted =
                    matches!(step.kind, StepKind::Test { is_searched, .. } if is_searched == wants_searched);
                match step.inequality().and_then(|found| oriented(found, left, right)) {
                    Some(inequality) if is_wanted && inequalities.len() < MAX_INEQUALITIES => {
                        inequalities.push(inequality);
                        false
                    }
                    _ => true,
                }
            });
        }
        Matching { keys, inequalities, condition: None, output: JoinOutput::Pairs }
    }

    fn join(&mut self, mut sides: [Stream; 2], matching: Matching) -> Stream {
        let (inputs, span, output) = (sides[LEFT].inputs | sides[RIGHT].inputs, sides[RIGHT].span, matching.output);
        let sources_of = |variables: [FieldId; 2]| [LEFT, RIGHT].map(|port| sides[port].fields[&variables[port]]);
        let key_sources: Vec<[FieldId; 2]> = matching.keys.iter().map(|key| sources_of(*key)).collect();
        let inequalities: Vec<Inequality> = (matching.inequalities.iter())
            .map(|inequality| Inequality { sources: sources_of(inequality.sources), ..*inequality })
            .collect();

        // The variables that each field of a side holds. The ids give them an order that is the same in every process.
        let mut held = sides.each_ref().map(|side| {
            let mut held: BTreeMap<FieldId, Vec<FieldId>> = BTreeMap::new();
            side.fields.iter().for_each(|(variable, field)| held.entry(*field).or_default().push(*variable));
            held
        });
        let (mut fields, mut keys, mut others, mut given) = (HashMap::default(), Vec::new(), Vec::new(), Vec::new());
        for sources in &key_sources {
            let variables = [LEFT, RIGHT].map(|port| held[port].remove(&sources[port]).unwrap_or_default()).concat();
            let field = self.new_field(&variables, sources[LEFT], inputs);
            fields.extend(variables.into_iter().map(|variable| (variable, field)));
            keys.push(Combined { field, sources: sources.map(Some).into() });
            given.push(field);
        }
        for (port, held) in held.into_iter().enumerate() {
            for (source, variables) in held {
                let field = self.new_field(&variables, source, inputs);
                fields.extend(variables.into_iter().map(|variable| (variable, field)));
                let mut sources = vec![None, None];
                sources[port] = Some(source);
                others.push(Combined { field, sources });
                if port == LEFT || output == JoinOutput::Pairs {
                    given.push(field);
                }
            }
        }
        let condition = matching.condition.map(|condition| substitute(&condition, &fields));
        if output.tests_existence() {
            fields.retain(|variable, _| sides[LEFT].fields.contains_key(variable));
        }

        let verb = match output {
            JoinOutput::LeftRow => Verb::SemiJoin,
            JoinOutput::Nothing => Verb::AntiJoin,
            _ if keys.is_empty() && inequalities.is_empty() => Verb::CrossJoin,
            _ => Verb::Join,
        };
        for (port, side) in sides.iter_mut().enumerate() {
            let by: Vec<Expr> = key_sources.iter().map(|key| self.plan.fields.read(key[port], span)).collect();
            let repartition = if by.is_empty() { Repartition::Global } else { Repartition::By(by) };
            self.push(side, Op::Repartition(repartition), verb, span);
            self.plan[side.node].partitions = 1;
        }
        let join = Join {
            keys,
            others,
            inequalities,
            condition,
            output,
            keeps_unmatched: [output == JoinOutput::Nothing, false],
            first: LEFT,
            second_rows: u64::MAX,
            timed: None,
        };
        let node = Node { op: Op::Join(join), verb, fields: given, partitions: 1, span };
        Stream { node: self.plan.add(node, &sides.map(|side| side.node)), inputs, span, fields }
    }

    /// A field to hold these variables. Once all inputs are joined, it is the region's own output for one of them, if any.
    fn new_field(&mut self, variables: &[FieldId], like: FieldId, inputs: InputSet) -> FieldId {
        if inputs == self.graph.all_inputs()
            && let Some(position) = self.unclaimed.iter().position(|(_, variable)| variables.contains(variable))
        {
            return self.unclaimed.remove(position).0;
        }
        self.plan.fields.add_like(like)
    }

    /// Appends an operator that passes all fields on.
    fn push(&mut self, stream: &mut Stream, op: Op, verb: Verb, span: Span) {
        let input = &self.plan[stream.node];
        let fields = [input.fields.clone(), op.defines()].concat();
        let node = Node { op, verb, fields, partitions: input.partitions, span };
        stream.node = self.plan.add(node, &[stream.node]);
    }
}

/// The inequality with its left side's variable first, if it has a variable of each side.
fn oriented(
    Inequality { sources: [a, b], comparison }: Inequality,
    left: &Stream,
    right: &Stream,
) -> Option<Inequality> {
    let both_ways =
        [Inequality { sources: [a, b], comparison }, Inequality { sources: [b, a], comparison: comparison.flipped() }];
    both_ways.into_iter().find(|Inequality { sources, .. }| {
        left.fields.contains_key(&sources[LEFT]) && right.fields.contains_key(&sources[RIGHT])
    })
}
