//! Finds what a run would refuse or warn of as it starts, with no lock and no change. Another run may be going on.

use super::compatibility::{another_program_warning, plan_recovery, sink_refusals};
use super::stores::{CHECKPOINT_STORE, ProgramStores};
use super::{RunSpec, owner_name};
use crate::state::store::{self, StoreHead};
use crate::state::{Result, StateError};

#[derive(Default)]
pub struct Preflight {
    /// The last txid in the checkpoint, or 0.
    pub txid: u64,
    pub refusals: Vec<StateError>,
    pub warnings: Vec<String>,
}

/// The program must have a checkpoint.
pub fn preflight(spec: &RunSpec) -> Result<Preflight> {
    let stores = ProgramStores::connect(&store::connect, spec.checkpoint, spec.states)?;
    let read_head = || stores.all[CHECKPOINT_STORE].read_committed_view()?.head(owner_name(spec.checkpoint));
    let head = read_head()?;
    let found = look(&stores, spec, head, false);
    let is_refused = found.as_ref().map_or(true, |found| !found.refusals.is_empty());
    // After a commit meanwhile, the stores and the sinks may only have seemed out of step.
    if is_refused && read_head()? != head { look(&stores, spec, read_head()?, true) } else { found }
}

fn look(stores: &ProgramStores, spec: &RunSpec, head: Option<StoreHead>, is_live: bool) -> Result<Preflight> {
    let plan = plan_recovery(stores, spec, is_live)?;
    let of_sinks = sink_refusals(spec, &plan, head.map(|head| head.checkpoint_id), is_live);
    let other = another_program_warning(&*stores.all[CHECKPOINT_STORE], owner_name(spec.checkpoint), spec.states)?;
    let acceptable = plan.refusals.acceptable.into_iter().map(|change| change.refusal);
    Ok(Preflight {
        txid: plan.txid,
        refusals: plan.refusals.firm.into_iter().chain(of_sinks).chain(acceptable).collect(),
        warnings: other.into_iter().chain(plan.sink_list.warnings).collect(),
    })
}
