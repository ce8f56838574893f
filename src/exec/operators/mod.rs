//! The implementation of each operator of a plan. [`build`] picks one for a node.
//!
//! They are of three kinds, by what they do with a morsel that is pushed to them:
//!
//! - A **streaming** operator, such as a filter or an exchange, sends rows on at once, on whichever thread has them.
//! - An **ordered** one, such as a sink or `take`, enqueues the morsel, and does its work in `push_in_order`.
//! - A **blocking** one, such as a sort or an aggregate, holds what it needs, and sends its result in `end_batch`.
//!   One that spans batches, such as a timed join, then works through its input in `slices`.

mod aggregate;
mod annotate;
mod block_chain;
mod dedupe;
mod emit;
mod event_time;
mod exchange;
mod expiry;
mod extra_columns;
mod frame;
mod join;
mod local;
mod lookup;
mod merge;
mod persist;
mod rewind;
mod running;
mod scan;
mod scan_groups;
mod scan_pieces;
mod scan_state;
mod scan_top;
mod sink;
mod skip;
mod slices;
mod sort;
mod take;
mod top;
mod transfer;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use event_time::{SourceTime, SourceTimes};
use foldhash::HashSet;
use parking_lot::Mutex;
pub use rewind::rewind;
pub use sort::Sort;
pub use transfer::{LeaderOnly, PassColumns, Transfer};

use super::operator_state::{LogShape, OperatorState, RowLog};
use super::watermark::Watermark;
use super::{Endpoints, Operator, Result, Settings};
use crate::compute::key_filter::SharedKeyFilter;
use crate::data::Share;
use crate::plan::physical::PhysicalPlan;
use crate::plan::source::SourceKind;
use crate::plan::state::StateId;
use crate::plan::{FieldId, Node, NodeId, Op, Plan, positions};
use crate::spill::MemoryPool;
use crate::state::StateAccess;

/// To keep more than this many morsels of rows, a sort is quicker than pruning candidates, and it can spill.
const MAX_TOP_MORSELS: u64 = 16;

/// Connects, while they are built, the operators that share something other than rows.
#[derive(Default)]
pub struct OperatorLinks {
    join_keys: JoinKeyFilters,
    pub source_times: SourceTimes,
}

/// The keys on the build side of each join, which the join shares with the scans of its probe side.
#[derive(Default)]
struct JoinKeyFilters(Mutex<BTreeMap<(FieldId, usize), SharedKeyFilter>>);

impl JoinKeyFilters {
    /// For a scan. A join is identified by the field of its first key, and `position` is among its keys.
    fn subscribe(&self, first_key: FieldId, position: usize) -> SharedKeyFilter {
        self.0.lock().entry((first_key, position)).or_default().clone()
    }

    /// For a join, which is built after its scans: the keys that they have subscribed to, by position.
    fn subscribed(&self, first_key: FieldId) -> Vec<(usize, SharedKeyFilter)> {
        let all = self.0.lock();
        let own = all.range((first_key, 0)..=(first_key, usize::MAX));
        own.map(|(&(_, position), filter)| (position, filter.clone())).collect()
    }
}

/// What an operator is built from.
#[derive(Clone, Copy)]
pub struct BuildContext<'a> {
    pub plan: &'a Plan,
    pub id: NodeId,
    pub node: &'a Node,
    /// The fields of its input, or of its first input if it has several.
    pub input: &'a [FieldId],
    /// The watermark at which its input stood when the last run ended.
    pub input_watermark: Watermark,
    pub plan_has_watermark: bool,
    /// Whether a result depends on the order of its input.
    pub needs_order: bool,
    /// Which keys it keeps in this process.
    pub share: Share,
    /// Whether it gives more columns than its fields, by which the leader puts its rows in order.
    pub restores_order: bool,
    pub states: &'a [Arc<dyn StateAccess>],
    pub links: &'a OperatorLinks,
    pub settings: Settings,
    pub memory: &'a MemoryPool,
}

impl BuildContext<'_> {
    /// The columns of the input that the operator passes on.
    fn passed_columns(&self) -> Vec<usize> {
        positions(self.input, &self.node.fields)
    }

    /// `saved_in` is the state that the binder has set aside for the operator, if the program has a checkpoint.
    fn operator_state(&self, saved_in: Option<StateId>) -> OperatorState {
        match saved_in {
            Some(id) => {
                OperatorState::saved_in(self.states[id].clone(), &self.plan.states[id].schema).shared(self.share)
            }
            None => OperatorState::unsaved(),
        }
    }

    fn declare_log(&self, saved_in: Option<StateId>, shape: LogShape) -> Result<RowLog> {
        self.operator_state(saved_in).declare_log(shape, self.settings.morsel_rows, self.memory)
    }
}

/// The fields in their order, without repeats.
fn each_once(fields: impl Iterator<Item = FieldId>) -> Vec<FieldId> {
    let mut seen = HashSet::default();
    fields.filter(|&field| seen.insert(field)).collect()
}

pub fn build<'a>(
    physical: &'a PhysicalPlan,
    context: BuildContext,
    endpoints: &Endpoints<'a>,
) -> Result<Box<dyn Operator + 'a>> {
    let (plan, id) = (&physical.plan, context.id);
    let inputs = plan.inputs(id);
    Ok(match &plan[id].op {
        Op::Scan(scan) => match scan.source.kind {
            SourceKind::State(state) => Box::new(scan_state::ScanState::new(context, scan, state)),
            _ => {
                let sharing =
                    physical.distribution.as_ref().and_then(|distribution| distribution.sharings.get(&id)).copied();
                Box::new(scan::Scan::new(context, scan, sharing, endpoints)?)
            }
        },
        Op::Persist(persist) => Box::new(persist::Persist::new(context, persist)?),
        Op::Each(_)
        | Op::Filter(_)
        | Op::Expand { .. }
        | Op::Project
        | Op::Peek { .. }
        | Op::Lookup(_)
        | Op::Fused(_) => Box::new(local::Local::new(context, endpoints.peeks)),
        Op::Repartition(repartition) => {
            Box::new(exchange::Exchange::new(context, repartition, plan[inputs[0]].partitions))
        }
        Op::Aggregate(aggregate) => aggregate::build(context, aggregate),
        Op::Emit(emit) => Box::new(emit::Emit::new(context, emit)),
        Op::EventTime(event_time) => {
            Box::new(event_time::EventTime::new(context, plan, event_time, endpoints.writers)?)
        }
        Op::Dedupe(dedupe) => Box::new(dedupe::Dedupe::new(context, dedupe)?),
        Op::AssignTimestamps(assign) => Box::new(window::AssignTimestamps::new(context, assign, endpoints.writers)?),
        Op::Window(window) => Box::new(window::Window::new(context, window)?),
        Op::Sort(order) => Box::new(sort::Sort::new(context, order, u64::MAX)),
        Op::Top(top) if top.is_prefix() => Box::new(take::Take::new(context, top)),
        Op::Top(top) if top.groups.is_empty() && top.limit > MAX_TOP_MORSELS * context.settings.morsel_rows as u64 => {
            Box::new(sort::Sort::new(context, &top.order, top.limit))
        }
        Op::Top(top) => Box::new(top::Top::new(context, top)),
        Op::Skip(rows) => {
            let keeps_order = plan.readers(id).iter().any(|(reader, _)| physical.needs_order.contains(reader));
            Box::new(skip::Skip::new(context, *rows, keeps_order))
        }
        Op::Annotate(aggregate) => Box::new(annotate::Annotate::new(context, aggregate)),
        Op::Running(running) => match &running.timed {
            Some(timed) => Box::new(running::TimedRunning::new(context, running, timed)?),
            None => Box::new(running::Running::new(context, running)),
        },
        Op::Merge(_) => Box::new(merge::Merge::new(context, &inputs)),
        Op::Join(join) => match &join.timed {
            Some(timed) => join::build_timed(context, join, timed)?,
            None => Box::new(join::Join::new(context, join, &inputs)),
        },
        Op::Sink(sink) => {
            let is_shared = physical.distribution.as_ref().is_some_and(|it| it.shared_sinks.contains(&id));
            Box::new(sink::Sink::new(context, sink, endpoints.writers[&id].as_ref(), is_shared))
        }
    })
}
