//! Whether an output would be the same however its input were cut into batches, for `trq check`.

use foldhash::{HashMap, HashSet};

use crate::plan::aggregate::AggregateScope;
use crate::plan::join::RIGHT;
use crate::plan::properties::{Cardinality, Dependence};
use crate::plan::source::SourceKind;
use crate::plan::state::Role;
use crate::plan::window::{Measure, WindowShape};
use crate::plan::{FieldId, Node, NodeId, Op, Plan, Repartition, Verb};

/// What is known of each operator's output.
#[derive(Clone, Default)]
struct Facts {
    /// The first thing on its way that lets batches change it.
    cause: Option<String>,
    /// The step after which its rows arrive in no fixed order.
    unordered_by: Option<String>,
    /// The bounds of windows whose rows are all in one batch.
    window_bounds: HashSet<FieldId>,
    /// Keys in which any two rows of the same time differ. Each is the set of the fields that hold its value.
    unique_keys: Option<Vec<HashSet<FieldId>>>,
}

impl Facts {
    /// Whether two rows that agree in these fields may have the same time.
    fn may_tie(&self, groups: &[FieldId]) -> bool {
        let Some(keys) = &self.unique_keys else { return true };
        !keys.iter().all(|copies| groups.iter().any(|field| copies.contains(field)))
    }

    fn note_copy(&mut self, source: FieldId, copy: FieldId) {
        for fields in self.unique_keys.iter_mut().flatten().chain([&mut self.window_bounds]) {
            if fields.contains(&source) {
                fields.insert(copy);
            }
        }
    }
}

pub struct BatchDependence(HashMap<NodeId, Facts>);

impl BatchDependence {
    /// The plan must be as it was written.
    pub fn of(plan: &Plan) -> BatchDependence {
        let mut all: HashMap<NodeId, Facts> = HashMap::default();
        for id in plan.upstream_first() {
            let (node, mut facts) = (&plan[id], Facts::default());
            let inputs: Vec<&Facts> = plan.inputs(id).iter().map(|input| &all[input]).collect();
            for input in inputs.iter().copied().cloned() {
                facts.cause = facts.cause.or(input.cause);
                facts.unordered_by = facts.unordered_by.or(input.unordered_by);
                facts.window_bounds.extend(input.window_bounds);
                facts.unique_keys = input.unique_keys;
            }
            // Of an as-of join's inputs, only the right one's order can change which rows match.
            let deciding = if node.verb == Verb::AsofJoin && inputs.len() == 2 { inputs[RIGHT] } else { &facts };
            facts.cause = facts.cause.clone().or_else(|| cause_in(plan, node, deciding));
            facts.unordered_by = facts.unordered_by.or_else(|| reordering(node));
            let cardinality = node.op.properties().cardinality;
            if inputs.len() != 1 || !matches!(cardinality, Cardinality::OnePerRow | Cardinality::Filtered) {
                facts.unique_keys = None;
            }
            match &node.op {
                Op::Window(window) => {
                    facts.unique_keys = Some(window.keys().iter().map(|&key| HashSet::from_iter([key])).collect());
                    if matches!(window.windowing.shape, WindowShape::Sliding(_)) {
                        facts.window_bounds = HashSet::from_iter([window.start, window.end]);
                    }
                }
                Op::Running(running) if running.longest_wait() > 0 => facts.window_bounds.clear(),
                Op::Each(assignments) => {
                    for (field, value) in assignments {
                        if let Some(source) = value.as_field() {
                            facts.note_copy(source, *field);
                        }
                    }
                }
                _ => {}
            }
            all.insert(id, facts);
        }
        BatchDependence(all)
    }

    /// Why batches may change the rows that an operator gives, if they may.
    pub fn of_rows(&self, id: NodeId) -> Option<String> {
        self.0[&id].cause.clone()
    }

    /// The same, for the state that an operator writes.
    pub fn of_state(&self, plan: &Plan, writer: NodeId) -> Option<String> {
        if matches!(&plan[writer].op, Op::Persist(persist) if persist.expiry.is_some()) {
            return Some("`keep:` deletes keys only at the end of a batch".into());
        }
        let input = plan.input(writer);
        match &self.0[&input] {
            Facts { cause: None, unordered_by: Some(step), .. } if plan[writer].verb != Verb::Persist => {
                Some(format!("the order of arrival {step} decides which row of a key is the last"))
            }
            _ => self.of_rows(input),
        }
    }
}

/// The line that `trq check` prints for such a cause.
pub fn dependence_line(cause: Option<String>) -> String {
    match cause {
        Some(cause) => format!("  # depends on batches: {cause}\n"),
        None => "  # does not depend on batches\n".into(),
    }
}

fn cause_in(plan: &Plan, node: &Node, input: &Facts) -> Option<String> {
    let verb = node.verb;
    for expr in node.op.expressions() {
        let context = expr.reads_context();
        if context.batch || context.placement {
            return Some(format!("`{verb}` asks for the clock, its batch or its partition"));
        }
    }
    let by_arrival = |what: &str| {
        let step = input.unordered_by.as_ref()?;
        Some(format!("the order of arrival {step} decides {what}"))
    };
    let by_ties = |groups: &[FieldId], what: &str| {
        if input.may_tie(groups) { by_arrival(&format!("ties in time for {what}")) } else { None }
    };
    let reads_state = |state: usize| {
        let state = &plan.states[state];
        if state.role != Role::Table {
            return Some(format!("it reads the state `{}`", state.name));
        }
        state.refresh.map(|_| format!("the table `{}` is read again by the clock", state.name))
    };
    match &node.op {
        Op::Scan(scan) => match scan.source.kind {
            SourceKind::State(state) => reads_state(state),
            _ => None,
        },
        Op::Lookup(lookup) => reads_state(lookup.state),
        Op::EventTime(event_time) => event_time.idle.map(|_| "`idle:` goes by the clock".into()),
        Op::AssignTimestamps(assign) => match assign.windowing.measure {
            Measure::Stream(_) => None,
            Measure::Rows => by_arrival("which rows a window counts"),
            Measure::Event(_) => {
                Some("a window with `on:` finds rows late batch by batch, where `event_time` would not".into())
            }
            Measure::Arrival => Some("a window with no time goes by the clock".into()),
        },
        Op::Window(window) if window.aggregate.has_reducer() => by_ties(window.keys(), "a reducer"),
        Op::Dedupe(_) => by_arrival("which rows `dedupe` keeps"),
        Op::Running(running) if running.timed.is_some() => by_ties(&running.groups, "`running`"),
        Op::Join(join) if join.timed.is_some() && verb == Verb::AsofJoin => {
            let keys: Vec<FieldId> = join.keys.iter().filter_map(|key| key.sources[RIGHT]).collect();
            by_ties(&keys, "`asof_join`")
        }
        Op::Join(join) if join.timed.is_some() => None,
        Op::Join(_) => Some(format!("`{verb}` matches rows only within a batch")),
        // What it gives on the way is told by the operator that stores its rows.
        Op::Aggregate(aggregate) if aggregate.resumes.is_some() && aggregate.has_reducer() => {
            by_arrival("what a reducer gives")
        }
        Op::Aggregate(aggregate) if aggregate.resumes.is_some() => None,
        Op::Persist(_) if verb == Verb::Persist => {
            Some("`persistent_aggregate` gives its totals after each batch".into())
        }
        Op::Aggregate(aggregate) if aggregate.scope == AggregateScope::Partition => {
            Some(format!("`{verb}` starts afresh in each batch"))
        }
        Op::Aggregate(_) | Op::Emit(_) | Op::Top(_) | Op::Annotate(_) | Op::Running(_) | Op::Sort(_) | Op::Skip(_) => {
            match node.op.properties().depends_on {
                Dependence::Group(keys) if keys.iter().any(|key| input.window_bounds.contains(key)) => None,
                _ => Some(format!("`{verb}` starts afresh in each batch")),
            }
        }
        _ => None,
    }
}

/// Says where, if the operator's rows come in an order that batches can change.
fn reordering(node: &Node) -> Option<String> {
    match &node.op {
        Op::Scan(scan) if matches!(scan.source.kind, SourceKind::Kafka(..)) => Some("from a topic's partitions".into()),
        Op::Merge(_) | Op::Join(_) | Op::Window(_) => Some(format!("after `{}`", node.verb)),
        Op::Running(running) if running.longest_wait() > 0 => Some("after `lead`".into()),
        Op::Repartition(how) if node.verb == how.verb() && *how != Repartition::Global => {
            Some(format!("after `{}`", node.verb))
        }
        _ => None,
    }
}
