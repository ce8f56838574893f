//! Compares a program with what its stores hold, and refuses it or says what must be done first. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::committer::{Target, Writer};
use super::notes::{Member, Notes};
use super::packed::Changes;
use super::places::{CHECKPOINT, Places, find_stored, is_durable, is_written};
use super::store::{Id, StoredState, View};
use super::{Result, refusals};
use crate::plan::state::{Role, State};
use crate::sinks::Publisher;
use crate::sources::Progress;

pub struct Survey {
    pub txid: u64,
    /// By `StateId`, for the states that are written.
    pub findings: Vec<Option<Finding>>,
    pub members: BTreeMap<Id, Member>,
    /// The changes that the last batch recorded for states outside the checkpoint's store.
    pub pending_states: BTreeMap<Id, Changes>,
    pub has_record: bool,
    pub sink_records: BTreeMap<String, String>,
    /// By the name of their sink.
    pub carried_rows: BTreeMap<String, Vec<Vec<u8>>>,
    pub progress: BTreeMap<String, Progress>,
}

pub struct Finding {
    pub target: Target,
    pub must_be_created: bool,
    /// What is stored under its name, and is to be dropped.
    pub replaces: Option<Arc<StoredState>>,
}

pub struct Wanted<'a> {
    pub states: &'a [State],
    pub sinks: &'a [Arc<dyn Publisher>],
    pub accepts_change: bool,
}

struct Surveyor<'a> {
    writers: &'a [Writer],
    views: Vec<Arc<dyn View>>,
    txid: u64,
    members: BTreeMap<Id, Member>,
    pending_states: BTreeMap<Id, Changes>,
    accepts_change: bool,
}

pub fn survey(writers: &[Writer], places: &Places, wanted: &Wanted) -> Result<Survey> {
    let views = writers.iter().map(|writer| writer.store.view()).collect::<Result<Vec<_>>>()?;
    let (checkpoint, view) = (&writers[CHECKPOINT], views[CHECKPOINT].clone());
    let notes = Notes { view: &*view, owner: &checkpoint.owner, label: checkpoint.store.label() };
    if let Some(home) = notes.home()? {
        return Err(refusals::checkpoint_is_elsewhere(notes.label, notes.owner, &home));
    }
    let (members, pending_states, pending_sinks) = (notes.members()?, notes.pending_states()?, notes.pending_sinks()?);
    let txid = checkpoint.head.map_or(0, |head| head.txid);
    let surveyor = Surveyor { writers, views, txid, members, pending_states, accepts_change: wanted.accepts_change };
    (1..writers.len()).try_for_each(|place| surveyor.check_store(place))?;

    let written = wanted
        .states
        .iter()
        .zip(&places.of_state)
        .map(|(state, place)| Some(state).zip(place.filter(|_| is_written(state))));
    let written: Vec<Option<(&State, usize)>> = written.collect();
    surveyor.check_pending_states(written.iter().flatten().copied())?;
    if let Some(gone) = pending_sinks.iter().find(|name| wanted.sinks.iter().all(|sink| sink.name() != *name)) {
        return Err(refusals::target_changed(&format!("the sink {gone}"), txid));
    }
    let findings = written.into_iter().map(|it| it.map(|(state, place)| surveyor.examine(state, place)).transpose());
    let findings = findings.collect::<Result<_>>()?;

    let Surveyor { members, pending_states, .. } = surveyor;
    let has_record = !pending_states.is_empty() || !pending_sinks.is_empty();
    Ok(Survey {
        txid,
        findings,
        members,
        pending_states,
        has_record,
        sink_records: notes.sinks()?,
        carried_rows: pending_sinks
            .into_iter()
            .map(|sink| notes.carried_rows(&sink).map(|rows| (sink, rows)))
            .collect::<Result<_>>()?,
        progress: notes.progress("")?,
    })
}

impl Surveyor<'_> {
    fn owner(&self) -> &str {
        &self.writers[CHECKPOINT].owner
    }

    fn label(&self, place: usize) -> &str {
        self.writers[place].store.label()
    }

    /// Refuses a store that is not in step with the checkpoint, and that the pending record would not bring in step.
    fn check_store(&self, place: usize) -> Result<()> {
        let Some(head) = self.writers[place].head else { return Ok(()) };
        if self.writers[CHECKPOINT].head.is_none_or(|own| own.checkpoint_id != head.checkpoint_id) {
            return Err(refusals::of_another_checkpoint(self.label(place), self.owner(), self.label(CHECKPOINT)));
        }
        let lacks_a_batch = |state: &StoredState| {
            let Some(member) = self.members.get(&state.id) else { return false };
            head.txid + u64::from(self.pending_states.contains_key(&state.id)) < member.left_at.unwrap_or(self.txid)
        };
        if head.txid > self.txid || self.views[place].states()?.iter().any(lacks_a_batch) {
            return Err(refusals::out_of_step(self.label(place), head.txid, self.label(CHECKPOINT), self.txid));
        }
        Ok(())
    }

    fn check_pending_states<'s>(&self, written: impl Iterator<Item = (&'s State, usize)>) -> Result<()> {
        let mut reached = Vec::new();
        for (state, place) in written {
            reached.extend(self.find(state, place)?.map(|stored| stored.id));
        }
        let Some(gone) = self.pending_states.keys().find(|id| !reached.contains(id)) else { return Ok(()) };
        let target = self.members.get(gone).map(|member| format!("the state `{}` in {}", member.name, member.store));
        Err(refusals::target_changed(target.as_deref().unwrap_or("a state"), self.txid))
    }

    /// Refuses a state that should be stored, and is not.
    fn find(&self, state: &State, place: usize) -> Result<Option<Arc<StoredState>>> {
        let stored = find_stored(&*self.views[place], self.owner(), state)?;
        match stored.is_none() && self.txid > 0 && self.members.values().any(|member| member.is(state)) {
            true => Err(refusals::state_gone(self.label(place), &state.name)),
            false => Ok(stored),
        }
    }

    fn examine(&self, state: &State, place: usize) -> Result<Finding> {
        let (view, label) = (&self.views[place], self.label(place));
        let Some(stored) = self.find(state, place)? else {
            if is_durable(state) && view.is_foreign(&state.name)? {
                return Err(refusals::foreign_table(label, &state.name));
            }
            self.allow_gap(state, 0)?;
            return Ok(self.create(state, place, None));
        };
        if stored.owner != self.owner() {
            return Err(refusals::owned_by_another(label, &state.name, &stored.owner));
        }
        let member = self.members.get(&stored.id);
        // With no batch in it, as when the first failed, there is nothing to keep.
        let is_unused = (self.txid == 0 || member.is_none()) && view.size(&stored)? == 0;
        if is_unused {
            self.allow_gap(state, 0)?;
        }
        if stored.schema != state.schema {
            return match is_unused || (state.role == Role::Window && self.accepts_change) {
                true => Ok(self.create(state, place, Some(stored))),
                false => Err(refusals::changed(label, state, &stored.schema)),
            };
        }
        // Finds a table that was dropped or altered before any batch is run.
        view.scan(&stored, None, 1).map_err(|error| error.help(refusals::START_AGAIN))?;
        self.allow_gap(state, member.map_or(0, |member| member.left_at.unwrap_or(self.txid)))?;
        Ok(Finding { target: Target { place, state: stored }, must_be_created: false, replaces: None })
    }

    fn allow_gap(&self, state: &State, since: u64) -> Result<()> {
        if since == self.txid || self.accepts_change {
            Ok(())
        } else {
            Err(refusals::misses_rows(state, since, self.txid))
        }
    }

    fn create(&self, state: &State, place: usize, replaces: Option<Arc<StoredState>>) -> Finding {
        let (name, owner, schema) = (state.name.clone(), self.owner().into(), state.schema.clone());
        let state = Arc::new(StoredState { id: Id::random(), name, owner, is_public: is_durable(state), schema });
        Finding { target: Target { place, state }, must_be_created: true, replaces }
    }
}
