//! Gets the stores and sinks ready for a run: finishes an interrupted commit, and then creates what is new.
//!
//! A crash at any step leaves something that the next recovery accepts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::committer::Committer;
use super::compatibility::{RecoveryPlan, plan_recovery, sink_refusals};
use super::locked_store::LockedStore;
use super::metadata::{self, RegisteredState};
use super::refusals::Refusals;
use super::state_plans::StatePlan;
use super::stores::{CHECKPOINT_STORE, ProgramStores, StoreIndex};
use super::{RunSpec, refusals};
use crate::plan::state::State;
use crate::sinks::SinkCheckpoint;
use crate::sources::Progress;
use crate::state::Result;
use crate::state::packed::ChangeSet;
use crate::state::store::{RandomId, StoreTransaction};
use crate::support::crash;

pub struct Recovered {
    pub committer: Committer,
    /// By the source's key.
    pub progress: BTreeMap<String, Progress>,
    pub warnings: Vec<String>,
}

/// Locks the written stores and recovers.
pub fn recover(stores: &ProgramStores, spec: &RunSpec) -> Result<Recovered> {
    let Some(checkpoint) = spec.checkpoint else {
        let committer = start_without_checkpoint(stores, spec)?;
        return Ok(Recovered { committer, progress: BTreeMap::new(), warnings: Vec::new() });
    };
    let locked = stores.written().iter().map(|store| LockedStore::lock(store, &checkpoint.name));
    let locked = locked.collect::<Result<Vec<_>>>()?;
    let mut plan = plan_recovery(stores, spec, false)?;
    let accepted = refuse_or_accept(spec, &mut plan, locked[CHECKPOINT_STORE].head.map(|head| head.checkpoint_id))?;
    let mut committer = Committer {
        checkpoint_id: locked[CHECKPOINT_STORE].head.map_or_else(RandomId::generate, |head| head.checkpoint_id),
        stores: locked,
        locations: plan.states.iter().map(|state| state.as_ref().map(|state| state.location.clone())).collect(),
        sinks: spec.sinks.clone(),
        has_redo_record: false,
        followers: None,
    };
    fence_previous_run(&mut committer, &plan)?;
    redo_state_changes(&mut committer, &mut plan)?;
    recover_sinks(&committer, &mut plan, spec.accepts_change)?;
    announce_replacements(&mut committer, &mut plan, spec.states)?;
    prepare_other_stores(&mut committer, &plan)?;
    prepare_checkpoint(&mut committer, &plan, spec.states)?;
    Ok(Recovered { committer, progress: plan.progress, warnings: [accepted, plan.sink_list.warnings].concat() })
}

/// Gives a note on each change that is accepted. What `--accept-change` would not pass is refused first, so that the flag is
/// never advised in vain.
fn refuse_or_accept(spec: &RunSpec, plan: &mut RecoveryPlan, checkpoint_id: Option<RandomId>) -> Result<Vec<String>> {
    let Refusals { mut firm, mut acceptable } = std::mem::take(&mut plan.refusals);
    if !firm.is_empty() {
        return Err(firm.remove(0));
    }
    if spec.accepts_change || acceptable.is_empty() {
        return Ok(acceptable.into_iter().map(|change| change.note).collect());
    }
    let accepting = RunSpec { accepts_change: true, sinks: spec.sinks.clone(), ..*spec };
    match sink_refusals(&accepting, plan, checkpoint_id, false).into_iter().next() {
        Some(of_sink) => Err(of_sink),
        None => Err(acceptable.remove(0).refusal),
    }
}

fn start_without_checkpoint(stores: &ProgramStores, spec: &RunSpec) -> Result<Committer> {
    if let Some(store) = stores.written().first() {
        return Err(refusals::needs_checkpoint(store.label()));
    }
    for sink in &spec.sinks {
        sink.recover(None, None)?;
    }
    Ok(Committer {
        checkpoint_id: RandomId::generate(),
        stores: Vec::new(),
        locations: vec![None; spec.states.len()],
        sinks: spec.sinks.clone(),
        has_redo_record: false,
        followers: None,
    })
}

/// Makes an empty commit to the checkpoint, in two cases.
///
/// The previous run may have died between writing its redo record and syncing it. This commit syncs the record, so that no
/// other store gets ahead of it. Or that run may be alive without its lock. This commit changes the head that it expects,
/// so it can never commit the staged files that recovery is about to remove.
fn fence_previous_run(committer: &mut Committer, plan: &RecoveryPlan) -> Result<()> {
    let checkpoint = &committer.stores[CHECKPOINT_STORE];
    let previous_run_may_live = checkpoint.store.can_lose_lock() && checkpoint.head.is_some();
    if plan.has_redo_record || previous_run_may_live {
        committer.commit_to(CHECKPOINT_STORE, plan.txid, StoreTransaction::default())?;
        crash::point("after recovery has synced the checkpoint");
    }
    Ok(())
}

/// Applies the redo record to each store that is behind the checkpoint.
fn redo_state_changes(committer: &mut Committer, plan: &mut RecoveryPlan) -> Result<()> {
    for store in committer.other_stores() {
        let mut changes = Vec::new();
        let states = plan.states.iter().flatten().filter(|state| state.location.store == store);
        let stored = states.map(|state| state.replaces.as_ref().unwrap_or(&state.location.descriptor));
        let obsolete = plan.obsolete.iter().filter(|obsolete| obsolete.store == store);
        for descriptor in stored.chain(obsolete.map(|obsolete| &obsolete.descriptor)) {
            if let Some(pending) = plan.pending_changes.remove(&descriptor.id) {
                changes.push((descriptor.clone(), Arc::new(pending)));
            }
        }
        let is_behind = committer.stores[store].head.is_some_and(|head| head.txid < plan.txid);
        if is_behind && !changes.is_empty() {
            committer.commit_to(store, plan.txid, StoreTransaction { changes, ..StoreTransaction::default() })?;
            crash::point("after recovery has applied the record to a store");
        }
    }
    Ok(())
}

/// Has each sink publish its last committed batch if it has not, and remove what it staged after that.
fn recover_sinks(committer: &Committer, plan: &mut RecoveryPlan, accepts_change: bool) -> Result<()> {
    for (name, record) in &plan.sink_records {
        if committer.sinks.iter().all(|sink| sink.name() != name) {
            crate::sinks::roll_former_sink(name, record)?;
        }
    }
    for sink in &committer.sinks {
        let carried = plan.pending_rows.remove(sink.name()).unwrap_or_default();
        let checkpoint = SinkCheckpoint { id: committer.checkpoint_id.to_string(), carried, accepts_change };
        sink.recover(plan.sink_records.get(sink.name()).map(String::as_str), Some(checkpoint))?;
        crash::point("after a sink has recovered");
    }
    Ok(())
}

/// Makes the checkpoint fit both the old and the new states of the other stores, since each of those changes by itself.
///
/// A new state is registered with the batches of the one that it replaces. The redo record, which names the old ones, goes.
fn announce_replacements(committer: &mut Committer, plan: &mut RecoveryPlan, states: &[State]) -> Result<()> {
    let mut announced = Vec::new();
    for (state, state_plan) in states.iter().zip(&plan.states) {
        if let Some(StatePlan { location, replaces: Some(replaced), .. }) = state_plan
            && let Some(&RegisteredState { left_at, .. }) = plan.registered.get(&replaced.id)
            && location.store != CHECKPOINT_STORE
        {
            announced.push((location.descriptor.id, RegisteredState { left_at, ..RegisteredState::of(state) }));
        }
    }
    for obsolete in plan.obsolete.iter().filter(|obsolete| obsolete.store != CHECKPOINT_STORE) {
        if let Some(mut registered) = plan.registered.get(&obsolete.descriptor.id).cloned() {
            registered.left_at.get_or_insert(plan.txid);
            announced.push((obsolete.descriptor.id, registered));
        }
    }
    if announced.is_empty() {
        return Ok(());
    }
    let mut transaction = StoreTransaction::default();
    metadata::clear_redo_record(&mut transaction);
    for (id, state) in announced {
        metadata::register_state(&mut transaction, id, &state);
        plan.registered.insert(id, state);
    }
    committer.commit_to(CHECKPOINT_STORE, plan.txid, transaction)?;
    crash::point("after the replacements are announced");
    Ok(())
}

/// A transaction that creates one store's new states, drops those that are replaced or obsolete, and removes any redo record.
fn create_states_in(store: StoreIndex, plan: &RecoveryPlan) -> StoreTransaction {
    let mut transaction = StoreTransaction::default();
    metadata::clear_redo_record(&mut transaction);
    for obsolete in plan.obsolete.iter().filter(|obsolete| obsolete.store == store) {
        transaction.dropped.push(obsolete.descriptor.clone());
    }
    for state in plan.states.iter().flatten() {
        if state.must_be_created && state.location.store == store {
            transaction.dropped.extend(state.replaces.clone());
            transaction.created.push(state.location.descriptor.clone());
            if !state.kept_rows.is_empty() {
                let rows = ChangeSet::new(vec![state.kept_rows.clone()]);
                transaction.changes.push((state.location.descriptor.clone(), Arc::new(rows)));
            }
        }
    }
    transaction
}

/// Creates the new states outside the checkpoint's store, and brings their stores to the checkpoint's txid.
///
/// This comes before the checkpoint registers those states, so a state that is registered and missing has been deleted.
fn prepare_other_stores(committer: &mut Committer, plan: &RecoveryPlan) -> Result<()> {
    for store in committer.other_stores() {
        // The checkpoint's id must be saved before another store refers to it.
        if committer.stores[CHECKPOINT_STORE].head.is_none() {
            committer.commit_to(CHECKPOINT_STORE, 0, StoreTransaction::default())?;
            crash::point("after the checkpoint is begun");
        }
        let mut transaction = create_states_in(store, plan);
        let is_in_step = committer.stores[store].head.is_some_and(|head| head.txid == plan.txid);
        if !transaction.created.is_empty() || !transaction.dropped.is_empty() || !is_in_step {
            metadata::write_checkpoint_location(&mut transaction, committer.stores[CHECKPOINT_STORE].store.identity());
            committer.commit_to(store, plan.txid, transaction)?;
            crash::point("after another store is prepared");
        }
    }
    Ok(())
}

/// Creates the new states in the checkpoint's store, registers the program's states and sinks, and removes the redo record.
fn prepare_checkpoint(committer: &mut Committer, plan: &RecoveryPlan, states: &[State]) -> Result<()> {
    let mut transaction = create_states_in(CHECKPOINT_STORE, plan);
    update_registered_states(&mut transaction, plan, states);
    if let Some(sinks) = &plan.sink_list.new_list {
        metadata::write_sink_list(&mut transaction, sinks);
    }
    let is_new = committer.stores[CHECKPOINT_STORE].head.is_none();
    if plan.has_redo_record || is_new || !transaction.metadata.is_empty() || !transaction.removed_metadata.is_empty() {
        committer.commit_to(CHECKPOINT_STORE, plan.txid, transaction)?;
        crash::point("after the checkpoint is prepared");
    }
    Ok(())
}

/// Registers the states that the program writes, and marks all others as left out. Only differences are written.
fn update_registered_states(transaction: &mut StoreTransaction, plan: &RecoveryPlan, states: &[State]) {
    let mut registered = plan.registered.clone();
    for state in registered.values_mut() {
        state.left_at.get_or_insert(plan.txid);
    }
    for obsolete in &plan.obsolete {
        registered.remove(&obsolete.descriptor.id);
        metadata::unregister_state(transaction, obsolete.descriptor.id);
    }
    for (state, state_plan) in states.iter().zip(&plan.states) {
        let Some(state_plan) = state_plan else { continue };
        if let Some(replaced) = &state_plan.replaces {
            registered.remove(&replaced.id);
            metadata::unregister_state(transaction, replaced.id);
        }
        registered.insert(state_plan.location.descriptor.id, RegisteredState::of(state));
    }
    for (id, state) in &registered {
        if plan.registered.get(id) != Some(state) {
            metadata::register_state(transaction, *id, state);
        }
    }
}
