//! Compares a program with what its stores hold, and either refuses the run or plans its recovery. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::committer::StateLocation;
use super::locked_store::LockedStore;
use super::metadata::{MetadataReader, RegisteredState};
use super::sink_list::{self, SinkListUpdate};
use super::stores::{CHECKPOINT_STORE, ProgramStores, StoreIndex, is_written};
use super::{RunSpec, changed_window, refusals, widened_totals};
use crate::plan::expiry::ExpiryPart;
use crate::plan::state::{Role, State};
use crate::sources::Progress;
use crate::state::packed::{ChangeSet, PackedRows};
use crate::state::store::{RandomId, StateDescriptor, Store, StoreView, find_state, is_public};
use crate::state::{Result, errors};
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
}

pub struct StatePlan {
    pub location: StateLocation,
    pub must_be_created: bool,
    /// What is stored under the state's name, and is to be dropped.
    pub replaces: Option<Arc<StateDescriptor>>,
    /// What a state that is created keeps of the one that it replaces.
    pub kept_rows: PackedRows,
}

/// `locked` are the written ones among `stores`.
pub fn plan_recovery(locked: &[LockedStore], stores: &ProgramStores, spec: &RunSpec) -> Result<RecoveryPlan> {
    let views = locked.iter().map(|locked| locked.store.view()).collect::<Result<Vec<_>>>()?;
    let checkpoint = &locked[CHECKPOINT_STORE];
    let (label, owner) = (checkpoint.store.label(), &checkpoint.owner);
    let metadata = MetadataReader::new(views[CHECKPOINT_STORE].clone(), label, owner);
    if let Some(location) = metadata.checkpoint_location()? {
        return Err(refusals::checkpoint_is_elsewhere(label, owner, &location));
    }
    let txid = checkpoint.head.map_or(0, |head| head.txid);
    let registered = metadata.registered_states()?;
    let pending_changes = metadata.pending_changes()?;
    let pending_sinks = metadata.pending_sinks()?;

    let check = CompatibilityCheck {
        spec,
        stores,
        locked,
        views,
        txid,
        registered: &registered,
        pending_changes: &pending_changes,
    };
    for store in CHECKPOINT_STORE + 1..locked.len() {
        check.check_store_is_in_step(store)?;
    }
    check.check_pending_states_are_written()?;
    check.check_pending_sinks_are_written(&pending_sinks)?;
    let states = check.plan_states()?;
    let obsolete = check.find_obsolete_states()?;

    let has_redo_record = !pending_changes.is_empty() || !pending_sinks.is_empty();
    let sink_records = metadata.sink_records()?;
    let sink_list = sink_list::plan_update(metadata.sink_list()?, sink_records.keys(), spec, txid)?;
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
    })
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

struct CompatibilityCheck<'a> {
    spec: &'a RunSpec<'a>,
    stores: &'a ProgramStores,
    locked: &'a [LockedStore],
    /// One for each locked store.
    views: Vec<Arc<dyn StoreView>>,
    /// The checkpoint's.
    txid: u64,
    registered: &'a BTreeMap<RandomId, RegisteredState>,
    pending_changes: &'a BTreeMap<RandomId, ChangeSet>,
}

impl CompatibilityCheck<'_> {
    fn owner(&self) -> &str {
        &self.locked[CHECKPOINT_STORE].owner
    }

    /// The states that batches write, each with its `StateId` and its store.
    fn written_states(&self) -> impl Iterator<Item = (usize, &State, StoreIndex)> {
        let written = self.spec.states.iter().enumerate().filter(|(_, state)| is_written(state));
        written.filter_map(|(id, state)| Some((id, state, self.stores.of_state[id]?)))
    }

    /// The txid of the last batch that was committed to a state, or 0 if the checkpoint has never written it.
    fn last_txid_of(&self, id: RandomId) -> u64 {
        match self.registered.get(&id) {
            Some(registered) => registered.left_at.unwrap_or(self.txid),
            None => 0,
        }
    }

    /// Refuses a store that is not in step with the checkpoint, and that the redo record would not bring in step.
    fn check_store_is_in_step(&self, store: StoreIndex) -> Result<()> {
        let Some(head) = self.locked[store].head else { return Ok(()) };
        let (label, checkpoint_label) = (self.stores.label(store), self.stores.label(CHECKPOINT_STORE));
        let checkpoint_id = self.locked[CHECKPOINT_STORE].head.map(|head| head.checkpoint_id);
        if checkpoint_id != Some(head.checkpoint_id) {
            return Err(refusals::of_another_checkpoint(label, self.owner(), checkpoint_label));
        }
        let lacks_a_batch = |state: &StateDescriptor| {
            let txid_after_redo = head.txid + u64::from(self.pending_changes.contains_key(&state.id));
            txid_after_redo < self.last_txid_of(state.id)
        };
        if head.txid > self.txid || self.views[store].states()?.iter().any(lacks_a_batch) {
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
    fn find_stored(&self, state: &State, store: StoreIndex) -> Result<Option<Arc<StateDescriptor>>> {
        let stored = find_state(&*self.views[store], self.owner(), state)?;
        let must_exist = self.txid > 0 && self.registered.values().any(|registered| registered.is_current_for(state));
        if stored.is_none() && must_exist {
            return Err(errors::state_missing(self.stores.label(store), &state.name));
        }
        Ok(stored)
    }

    fn plan_states(&self) -> Result<Vec<Option<StatePlan>>> {
        let mut plans: Vec<_> = self.spec.states.iter().map(|_| None).collect();
        for (id, state, store) in self.written_states() {
            plans[id] = Some(match self.find_stored(state, store)? {
                Some(stored) => self.plan_stored_state(state, store, stored)?,
                None => self.plan_new_state(state, store)?,
            });
        }
        Ok(plans)
    }

    /// What `keep:` has stored for the states that no longer have it. Those times would be stale if it came back.
    fn find_obsolete_states(&self) -> Result<Vec<StateLocation>> {
        let mut obsolete = Vec::new();
        for (_, state, store) in self.written_states().filter(|(_, state, _)| state.role == Role::Written) {
            let names = ExpiryPart::ALL.map(|part| part.name_for(state));
            if self.spec.states.iter().any(|other| names.contains(&other.name)) {
                continue;
            }
            for stored in self.views[store].states()? {
                if stored.owner == self.owner() && names.contains(&stored.name) {
                    obsolete.push(StateLocation { store, descriptor: Arc::new(stored) });
                }
            }
        }
        Ok(obsolete)
    }

    fn plan_new_state(&self, state: &State, store: StoreIndex) -> Result<StatePlan> {
        if is_public(state) && self.views[store].has_foreign_object(&state.name)? {
            return Err(refusals::foreign_table(self.stores.label(store), &state.name));
        }
        self.check_no_batch_is_missed(state, 0)?;
        Ok(self.plan_creation(state, store, None))
    }

    fn plan_stored_state(&self, state: &State, store: StoreIndex, stored: Arc<StateDescriptor>) -> Result<StatePlan> {
        let (view, label) = (&self.views[store], self.stores.label(store));
        if stored.owner != self.owner() {
            return Err(errors::owned_by_another(label, &state.name, &stored.owner));
        }
        // A state that no batch has reached, as when the first batch failed, has nothing to keep.
        let has_had_batches = self.txid > 0 && self.registered.contains_key(&stored.id);
        let is_unused = !has_had_batches && view.row_count(&stored)? == 0;
        if is_unused {
            self.check_no_batch_is_missed(state, 0)?;
        }
        if stored.schema != state.schema {
            // `keep:` has changed between event time and the clock, so every key counts from the next batch.
            if matches!(state.role, Role::Expiry(_)) {
                return Ok(self.plan_creation(state, store, Some(stored)));
            }
            let pending = self.pending_changes.get(&stored.id);
            if !is_unused
                && let Some(kept_rows) = widened_totals::converted_rows(&**view, &stored, pending, &state.schema)?
            {
                self.check_no_batch_is_missed(state, self.last_txid_of(stored.id))?;
                return Ok(StatePlan { kept_rows, ..self.plan_creation(state, store, Some(stored)) });
            }
            let may_discard =
                is_unused || (matches!(state.role, Role::Window | Role::Held) && self.spec.accepts_change);
            if !may_discard {
                return Err(errors::schema_changed(label, state, &stored.schema));
            }
            let kept_rows = if is_unused || state.role == Role::Held {
                PackedRows::default()
            } else {
                changed_window::kept_rows(&**view, &stored, &state.schema)?
            };
            return Ok(StatePlan { kept_rows, ..self.plan_creation(state, store, Some(stored)) });
        }
        // Reading one row finds a table that was dropped or altered, before any batch is run.
        view.scan(&stored, None, 1).map_err(|error| error.help(errors::START_AGAIN))?;
        self.check_no_batch_is_missed(state, self.last_txid_of(stored.id))?;
        Ok(StatePlan {
            location: StateLocation { store, descriptor: stored },
            must_be_created: false,
            replaces: None,
            kept_rows: PackedRows::default(),
        })
    }

    /// Refuses a state that is behind the checkpoint, unless the user has accepted that.
    fn check_no_batch_is_missed(&self, state: &State, last_txid: u64) -> Result<()> {
        // A state that was stored without a value log has all its values in its own rows, so a new log misses none.
        if state.role == Role::ValueLog && last_txid == 0 {
            return Ok(());
        }
        // `keep:` may be added at any time, and otherwise misses only the batches that its state does.
        if matches!(state.role, Role::Expiry(_)) {
            return Ok(());
        }
        if last_txid != self.txid && !self.spec.accepts_change {
            return Err(refusals::misses_rows(state, last_txid, self.txid));
        }
        Ok(())
    }

    fn plan_creation(&self, state: &State, store: StoreIndex, replaces: Option<Arc<StateDescriptor>>) -> StatePlan {
        let descriptor = Arc::new(StateDescriptor {
            id: RandomId::generate(),
            name: state.name.clone(),
            owner: self.owner().into(),
            is_public: is_public(state),
            schema: state.schema.clone(),
        });
        StatePlan {
            location: StateLocation { store, descriptor },
            must_be_created: true,
            replaces,
            kept_rows: PackedRows::default(),
        }
    }
}
