//! Compares a program with what its stores hold, and plans its recovery or says what stands in the way. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::committer::StateLocation;
use super::metadata::{MetadataReader, RegisteredState};
use super::refusals::{self, Refusals};
use super::sink_list::{self, SinkListUpdate};
use super::state_plans::{StatePlan, StatePlanner};
use super::stores::{CHECKPOINT_STORE, ProgramStores, StoreIndex, is_written};
use super::{RunSpec, owner_name};
use crate::plan::state::State;
use crate::sinks::SinkCheckpoint;
use crate::sources::Progress;
use crate::state::packed::ChangeSet;
use crate::state::store::{RandomId, StateDescriptor, Store, StoreHead, StoreView, find_state};
use crate::state::{Result, StateError, StateView, errors};
use crate::support::diagnostic::name_list;

/// What the checkpoint holds, and what must be created before the first batch.
pub struct RecoveryPlan {
    /// The last txid in the checkpoint, or 0.
    pub txid: u64,
    /// By `StateId`. `None` for a state that is not written.
    pub states: Vec<Option<StatePlan>>,
    /// The stored states that are to be dropped, with nothing in their place.
    pub obsolete: Vec<StateLocation>,
    pub registered: BTreeMap<RandomId, RegisteredState>,
    pub has_redo_record: bool,
    /// The redo record's changes, for the states outside the checkpoint's store.
    pub pending_changes: BTreeMap<RandomId, ChangeSet>,
    /// The redo record's rows, by the name of their sink.
    pub pending_rows: BTreeMap<String, Vec<Vec<u8>>>,
    /// By the sink's name.
    pub sink_records: BTreeMap<String, String>,
    pub sink_list: SinkListUpdate,
    /// By the source's key.
    pub progress: BTreeMap<String, Progress>,
    /// The plan may be carried out only once these are dealt with.
    pub refusals: Refusals,
}

/// Plans as if every change were accepted. With `is_live`, another run may be committing, so the stores need not be in step.
pub fn plan_recovery(stores: &ProgramStores, spec: &RunSpec, is_live: bool) -> Result<RecoveryPlan> {
    let views = stores.written().iter().map(|store| store.view()).collect::<Result<Vec<_>>>()?;
    let (label, owner) = (stores.label(CHECKPOINT_STORE), owner_name(spec.checkpoint));
    let metadata = MetadataReader::new(views[CHECKPOINT_STORE].clone(), label, owner);
    if let Some(location) = metadata.checkpoint_location()? {
        return Err(refusals::checkpoint_is_elsewhere(label, owner, &location));
    }
    let heads = views.iter().map(|view| view.head(owner)).collect::<Result<Vec<_>>>()?;
    let txid = heads[CHECKPOINT_STORE].map_or(0, |head| head.txid);
    let (registered, pending_changes) = (metadata.registered_states()?, metadata.pending_changes()?);
    let pending_sinks = metadata.pending_sinks()?;

    let stored = StoredProgram { spec, stores, owner, views, heads, txid, registered, pending_changes };
    for store in CHECKPOINT_STORE + 1..stored.views.len() {
        stored.check_store_is_in_step(store, is_live)?;
    }
    let mut refusals = Refusals::default();
    if !is_live {
        stored.check_pending_states_are_written()?;
        stored.check_pending_sinks_are_written(&pending_sinks)?;
    }
    let (states, obsolete) = StatePlanner::plan(&stored, &mut refusals)?;
    let StoredProgram { registered, pending_changes, .. } = stored;

    let has_redo_record = !pending_changes.is_empty() || !pending_sinks.is_empty();
    let sink_records = metadata.sink_records()?;
    let sink_list = sink_list::plan_update(metadata.sink_list()?, sink_records.keys(), spec, txid, &mut refusals);
    let mut pending_rows = BTreeMap::new();
    for sink in pending_sinks {
        let rows = metadata.pending_rows(&sink)?;
        pending_rows.insert(sink, rows);
    }
    let progress = metadata.progress("")?;
    Ok(RecoveryPlan {
        txid,
        states,
        obsolete,
        registered,
        has_redo_record,
        pending_changes,
        pending_rows,
        sink_records,
        sink_list,
        progress,
        refusals,
    })
}

/// What the sinks would refuse as they recover. A checkpoint that has no id yet has written nothing.
pub fn sink_refusals(
    spec: &RunSpec,
    plan: &RecoveryPlan,
    checkpoint_id: Option<RandomId>,
    is_live: bool,
) -> Vec<StateError> {
    let mut refusals = Vec::new();
    for sink in &spec.sinks {
        let carried = plan.pending_rows.get(sink.name()).cloned().unwrap_or_default();
        let id = checkpoint_id.unwrap_or_else(RandomId::generate).to_string();
        let checkpoint = SinkCheckpoint { id, carried, accepts_change: spec.accepts_change };
        let record = plan.sink_records.get(sink.name()).map(String::as_str);
        refusals.extend(sink.check(record, &checkpoint, is_live).err().map(StateError::Io));
    }
    refusals
}

/// A warning if the program writes none of the states that its checkpoint's last run wrote. It may well be another
/// program, which would go on from that one's positions.
///
/// This takes no lock, so that the warning is also given when that other program is still running.
pub fn another_program_warning(store: &dyn Store, owner: &str, states: &[State]) -> Result<Option<String>> {
    let last_written = MetadataReader::open(store, owner)?.last_written_states()?;
    let shares_a_state = states.iter().any(|state| is_written(state) && last_written.contains(&state.name));
    if last_written.is_empty() || shares_a_state {
        return Ok(None);
    }
    let names = name_list(last_written.iter().map(String::as_str));
    let hint = errors::IF_ANOTHER_PROGRAM;
    Ok(Some(format!("this checkpoint's last run wrote {names}, which this program does not; {hint}")))
}

/// A program, and what its stores hold.
pub struct StoredProgram<'a> {
    pub spec: &'a RunSpec<'a>,
    pub stores: &'a ProgramStores,
    pub owner: &'a str,
    /// One for each written store, and so are the heads.
    pub views: Vec<Arc<dyn StoreView>>,
    heads: Vec<Option<StoreHead>>,
    /// The checkpoint's.
    pub txid: u64,
    pub registered: BTreeMap<RandomId, RegisteredState>,
    pending_changes: BTreeMap<RandomId, ChangeSet>,
}

impl StoredProgram<'_> {
    /// The states that batches write, each with its `StateId` and its store.
    pub fn written_states(&self) -> impl Iterator<Item = (usize, &State, StoreIndex)> {
        let written = self.spec.states.iter().enumerate().filter(|(_, state)| is_written(state));
        written.filter_map(|(id, state)| Some((id, state, self.stores.of_state[id]?)))
    }

    /// A stored state as it will be once the redo record has been applied.
    pub fn view_of(&self, store: StoreIndex, descriptor: &Arc<StateDescriptor>) -> StateView {
        let is_behind = self.heads[store].is_some_and(|head| head.txid < self.txid);
        let pending = self.pending_changes.get(&descriptor.id).filter(|_| is_behind);
        let overlay = pending.map(|changes| Arc::new(ChangeSet::new(vec![changes.in_key_order().clone()])));
        StateView { store_view: self.views[store].clone(), descriptor: descriptor.clone(), overlay }
    }

    /// The value logs that are stored for a state.
    pub fn value_logs_of(&self, state: &State, store: StoreIndex) -> Result<Vec<Arc<StateDescriptor>>> {
        let stored = self.views[store].states()?.into_iter();
        Ok(stored.filter(|log| log.owner == self.owner && state.has_value_log(&log.name)).map(Arc::new).collect())
    }

    /// The txid of the last batch that was committed to a state, or 0 if the checkpoint has never written it.
    pub fn last_txid_of(&self, id: RandomId) -> u64 {
        match self.registered.get(&id) {
            Some(registered) => registered.left_at.unwrap_or(self.txid),
            None => 0,
        }
    }

    /// Refuses a store that is not in step with the checkpoint, and that the redo record would not bring in step.
    fn check_store_is_in_step(&self, store: StoreIndex, is_live: bool) -> Result<()> {
        let Some(head) = self.heads[store] else { return Ok(()) };
        let (label, checkpoint_label) = (self.stores.label(store), self.stores.label(CHECKPOINT_STORE));
        let checkpoint_id = self.heads[CHECKPOINT_STORE].map(|head| head.checkpoint_id);
        if checkpoint_id != Some(head.checkpoint_id) {
            return Err(refusals::of_another_checkpoint(label, self.owner, checkpoint_label));
        }
        let lacks_a_batch = |state: &StateDescriptor| {
            let txid_after_redo = head.txid + u64::from(self.pending_changes.contains_key(&state.id));
            txid_after_redo < self.last_txid_of(state.id)
        };
        if !is_live && (head.txid > self.txid || self.views[store].states()?.iter().any(lacks_a_batch)) {
            return Err(refusals::out_of_step(label, head.txid, checkpoint_label, self.txid));
        }
        Ok(())
    }

    /// Refuses a program that no longer writes a state of the redo record, since that commit could never be finished.
    fn check_pending_states_are_written(&self) -> Result<()> {
        let mut written_ids = Vec::new();
        for (_, state, store) in self.written_states() {
            if let Some(stored) = self.find_stored(state, store)? {
                written_ids.push(stored.id);
                written_ids.extend(self.value_logs_of(state, store)?.iter().map(|log| log.id));
            }
        }
        let Some(removed) = self.pending_changes.keys().find(|id| !written_ids.contains(id)) else { return Ok(()) };
        let target = match self.registered.get(removed) {
            Some(state) => format!("the state `{}` in {}", state.name, state.store),
            None => "a state".into(),
        };
        Err(refusals::pending_target_removed(&target, self.txid))
    }

    /// The same, for the sinks of the redo record.
    fn check_pending_sinks_are_written(&self, pending_sinks: &[String]) -> Result<()> {
        for name in pending_sinks {
            if !self.spec.sinks.iter().any(|sink| sink.name() == name) {
                return Err(refusals::pending_target_removed(&format!("the sink {name}"), self.txid));
            }
        }
        Ok(())
    }

    /// `None` for a new state. One that has had batches and is no longer in its store is refused.
    pub fn find_stored(&self, state: &State, store: StoreIndex) -> Result<Option<Arc<StateDescriptor>>> {
        let stored = find_state(&*self.views[store], self.owner, state)?;
        let must_exist = self.txid > 0 && self.registered.values().any(|registered| registered.is_current_for(state));
        if stored.is_none() && must_exist {
            return Err(errors::state_missing(self.stores.label(store), &state.name));
        }
        Ok(stored)
    }
}
