//! Answers what a reader of a physical plan would ask: why this was not done, and what will be slow.

use super::View;
use super::operator::field_list;
use crate::optimize::{Obstacle, obstacle};
use crate::plan::aggregate::{Aggregate, AggregateScope, Phase};
use crate::plan::distribution::{Distribution, Move, Sharing};
use crate::plan::profile::Measured;
use crate::plan::source::Source;
use crate::plan::window::Window;
use crate::plan::{Expr, NodeId, Op, Plan, Repartition, describe};

/// A partition with this many times its even share holds up the rest.
const SKEWED: f64 = 1.6;
const MIN_ROWS_FOR_SKEW: u64 = 100;

pub fn notes(view: &View, id: NodeId) -> Vec<String> {
    let Some(physical) = view.physical else { return Vec::new() };
    let plan = view.plan;
    let mut notes: Vec<String> = match &plan[id].op {
        Op::Scan(scan) => detected(&scan.source).into_iter().collect(),
        Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) => not_split(aggregate).into_iter().collect(),
        Op::Emit(emit) if emit.scope == AggregateScope::Batch => {
            vec![format!("not split: `{}` is an aggregator", emit.aggregator.name)]
        }
        Op::Join(join)
            if join.keys.is_empty()
                && join.inequalities.is_empty()
                && join.condition.is_some()
                && join.timed.is_none() =>
        {
            vec!["tries every pair of rows: no `==`, `<` or `>` has one stream on each side".into()]
        }
        Op::Repartition(repartition) => {
            let skew = view.measured(id).and_then(|measured| skew(plan, id, repartition, measured));
            reset_hint(plan, id, repartition).into_iter().chain(skew).collect()
        }
        _ => staying_filters(plan, id),
    };
    notes.extend(super::holding::note(&plan[id].op));
    if let Some(distribution) = &physical.distribution {
        notes.extend(among_processes(plan, distribution, id));
    }
    if physical.holds.contains(&id) {
        notes.push("waits for its whole input, to keep the partitions in order".into());
    }
    notes.iter().map(|note| plan.secrets.hide(note)).collect()
}

fn among_processes(plan: &Plan, distribution: &Distribution, id: NodeId) -> Vec<String> {
    if let Op::Scan(_) = plan[id].op {
        let note = match distribution.sharings.get(&id) {
            None => "process 0 reads it all",
            Some(Sharing::Runs) => "each process reads a run of it",
            Some(Sharing::Pieces) => "process 0 deals out pieces of its large text files",
            Some(Sharing::Partitions) => "each process reads some of its partitions",
        };
        return vec![note.into()];
    }
    let note = |how: &Move| match how {
        Move::ByKey(keys) if distribution.by_owner.contains(&id) => {
            format!("its rows come to the process that keeps their {}", field_list(keys, &plan.fields))
        }
        Move::Leader => "its rows come to process 0".into(),
        Move::ByPartition => "its rows come to the process that has their partition".into(),
        Move::ByKey(keys) => format!("its rows come to a process by {}", field_list(keys, &plan.fields)),
    };
    let moves = (0..plan.inputs(id).len()).filter_map(|port| distribution.moves.get(&(id, port)));
    let mut notes: Vec<String> = moves.map(note).collect();
    notes.dedup();
    if distribution.restores_order.contains(&id) {
        notes.push("what it gives goes to process 0, to be put back in order".into());
    }
    if distribution.shared_sinks.contains(&id) {
        notes.push("each process writes files of its own".into());
    }
    notes
}

pub fn detected(source: &Source) -> Option<String> {
    if source.detected.is_empty() { None } else { Some(format!("detected {}", source.detected.join(", "))) }
}

/// Why `split_combiner` has left an aggregate whole, if one of its calls is the reason.
fn not_split(aggregate: &Aggregate) -> Option<String> {
    if aggregate.phase != Phase::Whole || aggregate.scope == AggregateScope::Partition {
        return None;
    }
    for function in aggregate.calls.iter().map(|call| &call.function) {
        if !function.is_combiner() {
            return Some(format!("not split: `{}` is a reducer", function.name()));
        }
        if function.reads_context(false).placement {
            return Some(format!("not split: `{}` asks which partition it is in", function.name()));
        }
    }
    None
}

fn reset_hint(plan: &Plan, id: NodeId, repartition: &Repartition) -> Option<String> {
    let senders = plan[plan.input(id)].partitions;
    if senders == 1 || plan[id].partitions > 1 || repartition.gathers() {
        return None;
    }
    Some(format!(
        "this resets the hint of {senders}: the next stage has 1 partition, unless it gets a `parallelism_hint` of its own"
    ))
}

fn skew(plan: &Plan, id: NodeId, repartition: &Repartition, measured: &Measured) -> Option<String> {
    let (partition, rows) = measured.rows_by_partition.iter().max_by_key(|(_, rows)| **rows)?;
    let (share, partitions) = (*rows as f64 / measured.rows as f64, plan[id].partitions);
    if repartition.gathers() || *rows < MIN_ROWS_FOR_SKEW || share * f64::from(partitions) < SKEWED {
        return None;
    }
    let mut note = format!("skew: partition {partition} of {partitions} gets {:.0}% of the rows", 100.0 * share);
    // A key may have been computed from a secret, in a way that `hide` would not recognise.
    if plan.secrets.is_empty()
        && let Repartition::By(keys) = repartition
        && let Some((values, key_share)) = &measured.commonest_key
    {
        let key = |(key, value): (&Expr, _)| {
            format!("{} = {}", describe::expression(key, &plan.fields), describe::value(value, &key.ty))
        };
        let key = keys.iter().zip(values).map(key).collect::<Vec<_>>().join(", ");
        note += &format!("; about {:.0}% of all have the key {key}", 100.0 * key_share);
    }
    Some(note)
}

/// Why the filters at the start of an operator, and those after a `peek` within it, were not pushed further.
fn staying_filters(plan: &Plan, id: NodeId) -> Vec<String> {
    let (steps, mut notes) = (plan[id].steps(), Vec::new());
    let conditions =
        steps.iter().map_while(|step| if let Op::Filter(condition) = &step.op { Some(condition) } else { None });
    for part in conditions.flat_map(Expr::conjuncts) {
        let input = plan.input(id);
        if let Some(reason) = obstacle(plan, input, part).and_then(|obstacle| reason(plan, input, part, obstacle)) {
            notes.push(format!(
                "filter stays after `{}`: {reason}",
                plan[input].steps().last().map_or("", |step| step.verb.name())
            ));
        }
    }
    if steps.windows(2).any(|pair| matches!((&pair[0].op, &pair[1].op), (Op::Peek { .. }, Op::Filter(_)))) {
        notes.push("filter stays after `peek`: that must show every row".into());
    }
    notes.dedup();
    notes
}

fn reason(plan: &Plan, input: NodeId, part: &Expr, obstacle: Obstacle) -> Option<String> {
    Some(match (obstacle, &plan[input].op) {
        (Obstacle::Origin, Op::Aggregate(_) | Op::Emit(_) | Op::Window(_)) => {
            format!("it tests more than the keys ({})", field_list(&part.fields(), &plan.fields))
        }
        (Obstacle::Origin, Op::Join(_)) => "it tests fields of both sides".into(),
        (Obstacle::Origin, _) | (Obstacle::MayFail, Op::Filter(_)) => return None,
        (Obstacle::Shared, _) => "other readers need the rows that it drops".into(),
        (Obstacle::SeesAllRows, Op::Peek { .. }) => "that must show every row".into(),
        (Obstacle::SeesAllRows, Op::Persist(_)) => "that must store every row".into(),
        (Obstacle::SeesAllRows, Op::AssignTimestamps(_)) => "any row may close a window".into(),
        (Obstacle::SeesAllRows, Op::EventTime(_)) => "any row may make later ones late".into(),
        (Obstacle::SeesAllRows, op) if op.properties().spans_batches && op.properties().has_side_effects => {
            "that must save every row".into()
        }
        (Obstacle::SeesAllRows, _) => "what that gives depends on all of its rows".into(),
        (Obstacle::MayFail, _) => "it could fail on a row that is dropped there".into(),
        (Obstacle::SeesNulls, _) => "it must see the nulls of the rows that match nothing".into(),
        (Obstacle::Context, Op::Repartition(_)) | (Obstacle::Placement, _) => {
            "a result depends on which partition a row is in".into()
        }
        (Obstacle::Context, _) => "it calls `txid()`, and a row may leave that in a later batch".into(),
        (Obstacle::TellsZerosApart, _) => "it could tell -0.0 from 0.0, which are one key".into(),
    })
}
