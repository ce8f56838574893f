//! What runs each operator of a plan.

mod aggregate;
mod dealing;
mod emit;
mod exchange;
mod extras;
mod frame;
mod join;
mod local;
mod merge;
mod persist;
mod scan;
mod scan_state;
mod sink;
mod sort;
mod take;
mod top;
mod transfer;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
pub use transfer::{Absent, Transfer};
use window::SharedProgress;

use super::{Endpoints, Operator, Result, Settings};
use crate::compute::int_set::SharedIntSet;
use crate::plan::physical::PhysicalPlan;
use crate::plan::source::SourceKind;
use crate::plan::{FieldId, Node, NodeId, Op, Plan, positions};
use crate::state::StateAccess;

/// To keep more rows than this, a sort is quicker than thinning candidates, and it can spill.
const MOST_TOP_MORSELS: u64 = 16;

/// Brings together, while they are built, the operators that share something other than rows.
#[derive(Default)]
pub struct Links {
    /// A window is known by the field that has its rows' times, and a join by that of its first key.
    watermarks: ByField<SharedProgress>,
    join_keys: ByField<SharedIntSet>,
}

/// A shared value for each field, made when it is first asked for.
#[derive(Default)]
struct ByField<T>(Mutex<BTreeMap<FieldId, T>>);

impl<T: Clone + Default> ByField<T> {
    fn of(&self, field: FieldId) -> T {
        self.0.lock().entry(field).or_default().clone()
    }
}

/// What an operator is built from.
#[derive(Clone, Copy)]
struct Site<'a> {
    plan: &'a Plan,
    id: NodeId,
    node: &'a Node,
    /// The fields of the morsels that it is given, by its first input if it has several.
    input: &'a [FieldId],
    /// Whether a result can tell the order of its input.
    needs_order: bool,
    states: &'a [Arc<dyn StateAccess>],
    links: &'a Links,
    settings: Settings,
}

impl Site<'_> {
    /// The columns of its input that it gives out.
    fn passed(&self) -> Vec<usize> {
        positions(self.input, &self.node.fields)
    }
}

pub fn build<'a>(
    physical: &'a PhysicalPlan,
    id: NodeId,
    endpoints: &Endpoints<'a>,
    links: &Links,
    settings: Settings,
) -> Result<Box<dyn Operator + 'a>> {
    let (plan, inputs) = (&physical.plan, physical.plan.inputs(id));
    let input = inputs.first().map_or(&[][..], |&input| &plan[input].fields);
    let needs_order = physical.needs_order.contains(&id);
    let site = Site { plan, id, node: &plan[id], input, needs_order, states: endpoints.states, links, settings };
    Ok(match &plan[id].op {
        Op::Scan(scan) => match scan.source.kind {
            SourceKind::State(state) => Box::new(scan_state::ScanState::new(site, scan, state)),
            _ => {
                let sharing = physical.spread.as_ref().and_then(|spread| spread.sharings.get(&id)).copied();
                Box::new(scan::Scan::new(site, scan, sharing, endpoints)?)
            }
        },
        Op::Persist(persist) => Box::new(persist::Persist::new(site, persist)),
        Op::Each(_)
        | Op::Filter(_)
        | Op::Expand { .. }
        | Op::Project
        | Op::Peek { .. }
        | Op::Lookup(_)
        | Op::Fused(_) => Box::new(local::Local::new(site, endpoints.peeks)),
        Op::Repartition(repartition) => {
            Box::new(exchange::Exchange::new(site, repartition, plan[inputs[0]].partitions))
        }
        Op::Aggregate(aggregate) => aggregate::build(site, aggregate),
        Op::Emit(emit) => Box::new(emit::Emit::new(site, emit)),
        Op::Stamp(stamp) => Box::new(window::Stamp::new(site, stamp, endpoints.writers)),
        Op::Window(window) => Box::new(window::Window::new(site, window)?),
        Op::Sort(order) => Box::new(sort::Sort::new(site, order, u64::MAX)),
        Op::Top(top) if top.is_prefix() => Box::new(take::Take::new(site, top)),
        Op::Top(top) if top.groups.is_empty() && top.limit > MOST_TOP_MORSELS * settings.morsel_rows as u64 => {
            Box::new(sort::Sort::new(site, &top.order, top.limit))
        }
        Op::Top(top) => Box::new(top::Top::new(site, top)),
        Op::Merge(_) => Box::new(merge::Merge::new(site, &inputs)),
        Op::Join(join) => Box::new(join::Join::new(site, join, &inputs)),
        Op::Sink(sink) => Box::new(sink::Sink::new(site, sink, endpoints.writers[&id].as_ref())),
    })
}
