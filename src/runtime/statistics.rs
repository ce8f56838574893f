//! Gives a plan's scans their statistics, from the sources and states that they read.

use rayon::prelude::*;

use crate::checkpoint::committed;
use crate::formats::statistics::{Sample, WantedField};
use crate::plan::source::{Scan, SourceKind};
use crate::plan::state::{Checkpoint, Role, State, StateId};
use crate::plan::statistics::{SourceStatistics, TestedFields};
use crate::plan::{NodeId, Op, Plan};
use crate::sources::SourceHandle;

/// Says how many rows a state has, if that is known.
pub type StateRows<'a> = &'a dyn Fn(StateId) -> Option<u64>;

/// The committed rows of a state. A table has none until it is filled, and a store that fails here is reported by the run.
pub fn stored_rows(checkpoint: Option<&Checkpoint>, state: &State) -> Option<u64> {
    if state.role == Role::Table {
        return None;
    }
    let (_, sizes) = committed::sizes(checkpoint, std::slice::from_ref(state)).ok()?;
    sizes.first().copied()
}

/// Only joins are planned by statistics, so a plan with none is spared the reads.
pub fn gather_for_joins(plan: &mut Plan, inputs: &[SourceHandle], state_rows: StateRows) {
    if plan.has_join() {
        gather(plan, inputs, state_rows);
    }
}

pub fn gather(plan: &mut Plan, inputs: &[SourceHandle], state_rows: StateRows) {
    let tested = TestedFields::of(plan, &plan.upstream_first());
    let scans = scans_of(plan);
    let sources: Vec<_> = inputs.iter().map(SourceHandle::source).collect();
    let of_scan = |(_, scan): &(NodeId, &Scan)| {
        let wanted = wanted_fields(scan, &tested);
        let fields = match &scan.source.kind {
            _ if wanted.is_empty() => Vec::new(),
            SourceKind::Files(input, _) => sources[*input].map_or(Vec::new(), |source| source.statistics(&wanted)),
            SourceKind::Literal(batches) => {
                let mut sample = Sample::default();
                batches.iter().for_each(|rows| sample.add(rows.clone()));
                sample.is_whole = true;
                let rows = batches.iter().map(|rows| rows.len).sum::<usize>() as f64;
                let field = |at: usize| (at, sample.field(at, &scan.source.fields[at].field.ty, rows, None));
                wanted.iter().map(|wanted| field(wanted.position)).collect()
            }
            SourceKind::Range { .. } | SourceKind::Kafka(..) | SourceKind::State(_) => Vec::new(),
        };
        SourceStatistics { rows: None, fields }
    };
    let mut gathered: Vec<SourceStatistics> = scans.par_iter().map(of_scan).collect();
    for (statistics, (_, scan)) in gathered.iter_mut().zip(&scans) {
        if let SourceKind::State(state) = scan.source.kind {
            statistics.rows = state_rows(state);
        }
    }
    set(plan, gathered);
}

fn wanted_fields(scan: &Scan, tested: &TestedFields) -> Vec<WantedField> {
    let fields = scan.stored().iter().enumerate().filter(|(_, id)| tested.all.contains(id));
    fields.map(|(position, id)| WantedField { position, is_key: tested.keys.contains(id) }).collect()
}

fn scans_of(plan: &Plan) -> Vec<(NodeId, &Scan)> {
    let scan = |id: NodeId| if let Op::Scan(scan) = &plan[id].op { Some((id, scan)) } else { None };
    plan.upstream_first().into_iter().filter_map(scan).collect()
}

/// Those of each scan, from which another process makes the same plan.
pub fn of(plan: &Plan) -> Vec<SourceStatistics> {
    scans_of(plan).into_iter().map(|(_, scan)| scan.statistics.clone()).collect()
}

/// Takes them in the order that [`of`] gives them.
pub fn set(plan: &mut Plan, statistics: Vec<SourceStatistics>) {
    let ids: Vec<NodeId> = scans_of(plan).into_iter().map(|(id, _)| id).collect();
    for (id, statistics) in ids.into_iter().zip(statistics) {
        if let Op::Scan(scan) = &mut plan[id].op {
            scan.statistics = statistics;
        }
    }
}
