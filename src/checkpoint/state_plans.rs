//! Decides for each state of a program whether the stored one is kept, or one is created, and with which rows.

use std::sync::Arc;

use super::committer::StateLocation;
use super::compatibility::StoredProgram;
use super::metadata::RegisteredState;
use super::migration::{self, Migration, Obstacle};
use super::refusals::{self, Refusals};
use super::stores::StoreIndex;
use super::{changed_window, widened_totals};
use crate::plan::expiry::ExpiryPart;
use crate::plan::state::{Role, State, StateId};
use crate::state::packed::PackedRows;
use crate::state::store::{RandomId, StateDescriptor, is_public};
use crate::state::{Result, StateError, errors};

pub struct StatePlan {
    pub location: StateLocation,
    pub must_be_created: bool,
    /// What is stored under the state's name, and is to be dropped.
    pub replaces: Option<Arc<StateDescriptor>>,
    /// What a state that is created keeps of the one that it replaces.
    pub kept_rows: PackedRows,
}

impl StatePlan {
    fn keeping(store: StoreIndex, descriptor: Arc<StateDescriptor>) -> StatePlan {
        let location = StateLocation { store, descriptor };
        StatePlan { location, must_be_created: false, replaces: None, kept_rows: PackedRows::default() }
    }
}

pub struct StatePlanner<'a> {
    program: &'a StoredProgram<'a>,
    refusals: &'a mut Refusals,
    plans: Vec<Option<StatePlan>>,
    obsolete: Vec<StateLocation>,
}

impl<'a> StatePlanner<'a> {
    /// Gives the plans by `StateId`, and the stored states that are obsolete. A state that is refused for good gets no plan.
    pub fn plan(
        program: &'a StoredProgram<'a>,
        refusals: &'a mut Refusals,
    ) -> Result<(Vec<Option<StatePlan>>, Vec<StateLocation>)> {
        let plans = program.spec.states.iter().map(|_| None).collect();
        let mut planner = StatePlanner { program, refusals, plans, obsolete: Vec::new() };
        let mut refused: Vec<&State> = Vec::new();
        for (id, state, store) in program.written_states() {
            // A state comes before its hidden states, and may have settled them.
            if planner.plans[id].is_some() || refused.iter().any(|other| is_part_of(state, other)) {
                continue;
            }
            match planner.plan_state(state, store) {
                Ok(plan) => planner.plans[id] = Some(plan),
                Err(error @ StateError::Store { .. }) => {
                    planner.refusals.firm.push(error);
                    refused.push(state);
                }
                Err(error) => return Err(error),
            }
        }
        planner.find_obsolete_expiry()?;
        Ok((planner.plans, planner.obsolete))
    }

    /// What `keep:` has stored for the states that no longer have it. Those times would be stale if it came back.
    fn find_obsolete_expiry(&mut self) -> Result<()> {
        let program = self.program;
        for (_, state, store) in program.written_states().filter(|(_, state, _)| state.role == Role::Written) {
            let names = ExpiryPart::ALL.map(|part| part.name_for(state));
            if program.spec.states.iter().any(|other| names.contains(&other.name)) {
                continue;
            }
            for stored in program.views[store].states()? {
                if stored.owner == program.owner && names.contains(&stored.name) {
                    self.obsolete.push(StateLocation { store, descriptor: Arc::new(stored) });
                }
            }
        }
        Ok(())
    }

    fn plan_state(&mut self, state: &State, store: StoreIndex) -> Result<StatePlan> {
        let program = self.program;
        let (view, label) = (&program.views[store], program.stores.label(store));
        let Some(stored) = program.find_stored(state, store)? else {
            if is_public(state) && view.has_foreign_object(&state.name)? {
                return Err(refusals::foreign_table(label, &state.name));
            }
            let plan = self.creation(state, store, None, PackedRows::default());
            view.check_creation(&plan.location.descriptor, None)?;
            let is_it = |old: &&RegisteredState| old.name == state.name && old.left_at.is_none();
            match program.registered.values().find(is_it) {
                Some(old) if program.txid > 0 && state.role == Role::Written => {
                    self.refusals.acceptable.push(refusals::moved(state, &old.store));
                }
                _ => self.check_no_batch_is_missed(state, 0),
            }
            return Ok(plan);
        };
        if stored.owner != program.owner {
            return Err(errors::owned_by_another(label, &state.name, &stored.owner));
        }
        // A state that no batch has reached, as when the first batch failed, has nothing to keep.
        let has_had_batches = program.txid > 0 && program.registered.contains_key(&stored.id);
        let is_unused = !has_had_batches && view.row_count(&stored)? == 0;
        let last_txid = program.last_txid_of(stored.id);
        let plan = if stored.schema == state.schema {
            // Reading one row finds a table that was dropped or altered, before any batch is run.
            view.scan(&stored, None, 1).map_err(|error| error.help(errors::START_AGAIN))?;
            StatePlan::keeping(store, stored)
        } else {
            let mut plan = self.creation(state, store, Some(stored.clone()), PackedRows::default());
            view.check_creation(&plan.location.descriptor, Some(&stored))?;
            if !is_unused {
                plan.kept_rows = self.rows_after_change(state, store, &stored)?;
            }
            plan
        };
        self.check_no_batch_is_missed(state, last_txid);
        Ok(plan)
    }

    /// The rows with which a state goes on, although it was stored with another schema.
    fn rows_after_change(
        &mut self,
        state: &State,
        store: StoreIndex,
        stored: &Arc<StateDescriptor>,
    ) -> Result<PackedRows> {
        let (old, label) = (self.program.view_of(store, stored), self.program.stores.label(store));
        let changed = || errors::schema_changed(label, state, &stored.schema);
        let refuse = |obstacle| match obstacle {
            Obstacle::Change(reason) => refusals::cannot_migrate(changed(), &reason),
            Obstacle::UnknownOrder => changed().help("run the old program once with this trq, and then change it"),
            Obstacle::Store(error) => error,
        };
        if matches!(state.role, Role::Expiry(_) | Role::ValueLog)
            && migration::only_widens(&stored.schema, &state.schema)
        {
            return migration::widen_hidden(old, state).map_err(refuse);
        }
        // `keep:` has changed between event time and the clock, so every key counts from the next batch.
        if matches!(state.role, Role::Expiry(_)) {
            return Ok(PackedRows::default());
        }
        if let Some(rows) = widened_totals::converted_rows(old.clone(), &state.schema)? {
            return Ok(rows);
        }
        match state.role {
            Role::Written => {
                let (rows, summary) = self.migrate(state, store, stored).map_err(refuse)?;
                self.refusals.acceptable.push(refusals::migrates(changed(), state, &summary));
                Ok(rows)
            }
            Role::Window => {
                self.refusals.acceptable.push(refusals::discards(changed(), "those"));
                changed_window::kept_rows(&*old.store_view, stored, &state.schema)
            }
            Role::Held => {
                self.refusals.acceptable.push(refusals::discards(changed(), "those rows"));
                Ok(PackedRows::default())
            }
            Role::Read | Role::Table | Role::ValueLog | Role::Expiry(_) => Err(changed()),
        }
    }

    /// Gives the state's new rows and what has changed, and plans its value logs.
    fn migrate(
        &mut self,
        state: &State,
        store: StoreIndex,
        stored: &Arc<StateDescriptor>,
    ) -> std::result::Result<(PackedRows, String), Obstacle> {
        let item_positions = self.program.registered.get(&stored.id).and_then(|it| it.item_positions.as_deref());
        let migration = Migration::between(&stored.schema, item_positions, state)?;
        let rows = migration.convert(self.program.view_of(store, stored), self.program.txid)?;
        self.migrate_value_logs(state, store, &migration.value_logs())?;
        Ok((rows, migration.summary()))
    }

    /// A log is named by the number of its call, so it may have to move, and another may have had its name.
    fn migrate_value_logs(
        &mut self,
        state: &State,
        store: StoreIndex,
        logs: &[(StateId, Option<String>)],
    ) -> std::result::Result<(), Obstacle> {
        let (states, old_logs) = (self.program.spec.states, self.program.value_logs_of(state, store)?);
        let old_log = |name: &String| old_logs.iter().find(|log| log.name == *name);
        for (id, source) in logs {
            let (log, source) = (&states[*id], source.as_ref().and_then(old_log));
            self.plans[*id] = Some(match source {
                Some(source) if source.name == log.name && source.schema == log.schema => {
                    StatePlan::keeping(store, source.clone())
                }
                _ => {
                    let rows = source.map(|source| migration::widen_hidden(self.program.view_of(store, source), log));
                    self.creation(log, store, old_log(&log.name).cloned(), rows.transpose()?.unwrap_or_default())
                }
            });
        }
        let unused = old_logs.iter().filter(|old| logs.iter().all(|(id, _)| states[*id].name != old.name));
        self.obsolete.extend(unused.map(|old| StateLocation { store, descriptor: old.clone() }));
        Ok(())
    }

    fn check_no_batch_is_missed(&mut self, state: &State, last_txid: u64) {
        // A value log and `keep:` may be added at any time, and otherwise miss only the batches that their state does.
        if last_txid != self.program.txid && !matches!(state.role, Role::ValueLog | Role::Expiry(_)) {
            self.refusals.acceptable.push(refusals::misses_rows(state, last_txid, self.program.txid));
        }
    }

    fn creation(
        &self,
        state: &State,
        store: StoreIndex,
        replaces: Option<Arc<StateDescriptor>>,
        kept_rows: PackedRows,
    ) -> StatePlan {
        let descriptor = Arc::new(StateDescriptor {
            id: RandomId::generate(),
            name: state.name.clone(),
            owner: self.program.owner.into(),
            is_public: is_public(state),
            schema: state.schema.clone(),
        });
        StatePlan { location: StateLocation { store, descriptor }, must_be_created: true, replaces, kept_rows }
    }
}

fn is_part_of(hidden: &State, state: &State) -> bool {
    state.has_value_log(&hidden.name) || ExpiryPart::ALL.iter().any(|part| part.name_for(state) == hidden.name)
}
