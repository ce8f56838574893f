//! Lays out what runs a plan: its operators, and between them the buffers that keep order and the transfers that move rows.

use std::collections::{HashMap, HashSet};

use super::buffer::Buffer;
use super::operators::{self, Absent, Links, Transfer};
use super::profile::Meter;
use super::{Endpoints, Operator, Result, Settings};
use crate::plan::distribution::{Placement, Sharing};
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Profile;
use crate::plan::{NodeId, Op, Plan};

/// An operator, and where its rows go.
pub struct Slot<'a> {
    pub operator: Box<dyn Operator + 'a>,
    pub partitions: u32,
    /// Each reader's slot and port.
    pub readers: Vec<(usize, usize)>,
    /// The operator of the plan that it runs, or holds or moves rows for.
    node: NodeId,
    /// Whether it is that operator itself.
    is_planned: bool,
    pub meter: Option<Meter>,
    pub placement: Placement,
    /// Whether it reads partitions of a topic that process 0 does not.
    pub reads_own_partitions: bool,
}

impl Slot<'_> {
    pub fn report(&self, profile: &mut Profile) {
        let Some(meter) = &self.meter else { return };
        let measured = profile.entry(self.node).or_default();
        measured.time += meter.time();
        if self.is_planned {
            meter.report(measured, self.readers.is_empty());
        }
        self.operator.report(measured);
    }
}

/// Each comes after its inputs. They are at the same places in every process.
pub fn build<'a>(physical: &'a PhysicalPlan, endpoints: &Endpoints<'a>, settings: Settings) -> Result<Vec<Slot<'a>>> {
    let (plan, links, spread) = (&physical.plan, Links::default(), physical.spread.as_ref().zip(endpoints.link));
    let mut slots: Vec<Slot> = Vec::new();
    let mut add = |operator: &mut dyn FnMut(usize) -> Result<Box<dyn Operator + 'a>>,
                   node,
                   partitions,
                   is_planned,
                   inputs: &[usize]| {
        let slot = slots.len();
        inputs.iter().enumerate().for_each(|(port, &input)| slots[input].readers.push((slot, port)));
        let placement = spread.map_or(Placement::Home, |(spread, _)| spread.placements[&node]);
        let reads_own_partitions =
            is_planned && spread.is_some_and(|(it, _)| it.sharings.get(&node) == Some(&Sharing::Partitions));
        let (operator, meter) = (operator(slot)?, settings.measures.then(Meter::default));
        slots.push(Slot {
            operator,
            partitions,
            readers: Vec::new(),
            node,
            is_planned,
            meter,
            placement,
            reads_own_partitions,
        });
        Result::Ok(slot)
    };
    // The slot that gives each operator's port its rows.
    let mut feeders: HashMap<(NodeId, usize), usize> = HashMap::new();
    for id in windows_last(plan) {
        let mut inputs: Vec<usize> = (0..plan.inputs(id).len()).map(|port| feeders[&(id, port)]).collect();
        let moved = |port: &(NodeId, usize)| spread.and_then(|(spread, link)| Some((spread.moves.get(port)?, link)));
        // A transfer has put them in order already.
        if physical.holds.contains(&id) && moved(&(id, 0)).is_none() {
            inputs = vec![add(
                &mut |_| Ok(Box::new(Buffer::default())),
                id,
                plan[plan.input(id)].partitions,
                false,
                &inputs,
            )?];
        }
        let is_absent =
            spread.is_some_and(|(spread, link)| link.share.index > 0 && spread.placements[&id] == Placement::Home);
        let mut operator = |_| {
            if is_absent {
                Ok(Box::new(Absent) as _)
            } else {
                operators::build(physical, id, endpoints, &links, settings)
            }
        };
        let slot = add(&mut operator, id, plan[id].partitions, true, &inputs)?;
        // Straight after it, so that one side of a join has arrived before the other is read.
        for (reader, port) in plan.readers(id) {
            let Some((how, link)) = moved(&(reader, port)) else {
                feeders.insert((reader, port), slot);
                continue;
            };
            let (keeps_order, must_hold) = (physical.needs_order.contains(&reader), physical.holds.contains(&reader));
            let shown_at = if matches!(plan[id].op, Op::Repartition(_)) { id } else { reader };
            let mut transfer =
                |slot| Ok(Box::new(Transfer::new(link, slot, how, &plan[id], keeps_order, must_hold)) as _);
            feeders.insert((reader, port), add(&mut transfer, shown_at, plan[id].partitions, false, &[slot])?);
        }
    }
    Ok(slots)
}

/// Each operator after its inputs, and windows after every scan: only then can they know that a batch is the last.
fn windows_last(plan: &Plan) -> Vec<NodeId> {
    let (mut order, mut waiting) = (plan.upstream_first(), HashSet::new());
    for &id in &order {
        if matches!(plan[id].op, Op::Window(_)) || plan.inputs(id).iter().any(|input| waiting.contains(input)) {
            waiting.insert(id);
        }
    }
    order.sort_by_key(|id| waiting.contains(id));
    order
}
