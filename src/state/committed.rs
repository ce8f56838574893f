//! Reads what is committed, with no lock, and creates nothing. Another process may be running the program.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::frozen::{Frozen, Shape, Stored};
use super::notes::Notes;
use super::packed::{Changes, Entries};
use super::places::{CHECKPOINT, Connect, Places, find_stored, is_written};
use super::store::{self, Head, Id, StoredState, View};
use super::working::InMemory;
use super::{Found, Result, Scan, Snapshot, StateAccess, refusals};
use crate::data::Rows;
use crate::plan::state::{Checkpoint, Role, State, StateSchema};
use crate::sources::Progress;

/// `None` if the state is not stored yet. One in `memory()` is looked for in the checkpoint.
pub fn schema(checkpoint: Option<&Checkpoint>, state: &State) -> Result<Option<StateSchema>> {
    let places = Places::find(&store::connect, checkpoint, std::slice::from_ref(state))?;
    let Some(place) = places.of_state[0] else { return Ok(None) };
    let stored = find_stored(&*places.stores[place].view()?, owner(checkpoint), state)?;
    Ok(stored.map(|stored| stored.schema.clone()))
}

pub fn progress(checkpoint: &Checkpoint, source: &str) -> Result<Progress> {
    let store = store::connect(&checkpoint.store)?;
    let notes = Notes { view: &*store.view()?, owner: &checkpoint.name, label: store.label() };
    Ok(notes.progress(source)?.remove(source).unwrap_or_default())
}

/// The names of the states that the checkpoint's last run wrote, without those of windows.
pub fn written_states(checkpoint: &Checkpoint) -> Result<Vec<String>> {
    let store = store::connect(&checkpoint.store)?;
    let members = Notes { view: &*store.view()?, owner: &checkpoint.name, label: store.label() }.members()?;
    let current = members.into_values().filter(|it| it.left_at.is_none() && !it.name.starts_with("_trq_"));
    Ok(current.map(|member| member.name).collect())
}

/// A program that shares no state with its checkpoint may well be another, which would go on from that one's rows.
pub fn doubt_owner(checkpoint: &Checkpoint, states: &[State]) -> Result<Option<String>> {
    let written = written_states(checkpoint)?;
    let is_shared = states.iter().any(|state| is_written(state) && written.contains(&state.name));
    Ok((!written.is_empty() && !is_shared).then(|| {
        let (names, hint) = (
            crate::support::diagnostic::name_list(written.iter().map(String::as_str)),
            super::refusals::IF_ANOTHER_PROGRAM,
        );
        format!("this checkpoint's last run wrote {names}, which this program does not; {hint}")
    }))
}

/// A state that is not stored is empty in it. So is a table, but what is put into that is seen at once.
pub fn snapshot(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Snapshot> {
    snapshot_with(&store::connect, checkpoint, states)
}

pub(super) fn snapshot_with(connect: Connect, checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Snapshot> {
    let (txid, stored) = freeze(connect, checkpoint, states)?;
    let access = |(state, stored): (&State, Option<(Stored, String)>)| -> Result<Arc<dyn StateAccess>> {
        let shape = Shape::of(state);
        Ok(match state.role {
            Role::Table => Arc::new(Table { shape, memory: InMemory::new(state)? }),
            _ => Arc::new(Frozen { shape, stored: stored.map(|(it, label)| it.checked(state, &label)).transpose()? }),
        })
    };
    Ok(Snapshot { txid, states: states.iter().zip(stored).map(access).collect::<Result<_>>()? })
}

/// The last txid, and how many rows each state has.
pub fn sizes(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<(u64, Vec<u64>)> {
    let (txid, stored) = freeze(&store::connect, checkpoint, states)?;
    Ok((txid, stored.into_iter().map(|it| it.map_or(Ok(0), |(stored, _)| stored.size())).collect::<Result<_>>()?))
}

fn owner(checkpoint: Option<&Checkpoint>) -> &str {
    checkpoint.map_or("", |checkpoint| &checkpoint.name)
}

/// A txid, and each state as it was then, with its store's label.
type Moment = (u64, Vec<Option<(Stored, String)>>);

/// The checkpoint's view is opened first. A store that is ahead of it means that a commit came between, so it is tried
/// again; only if the checkpoint has not moved meanwhile do they truly disagree.
fn freeze(connect: Connect, checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Moment> {
    let (places, owner) = (Places::find(connect, checkpoint, states)?, owner(checkpoint));
    let mut failed_at = None;
    loop {
        let views = places.views()?;
        let head = checkpoint.map(|_| views[CHECKPOINT].head(owner)).transpose()?.flatten();
        let mut reading = Reading { places: &places, views, owner, head, pending: None };
        let read =
            |(state, place): (&State, &Option<usize>)| place.map_or(Ok(None), |place| reading.state(state, place));
        match states.iter().zip(&places.of_state).map(read).collect::<Result<_>>() {
            Err(_) if failed_at.replace(head) != Some(head) => {}
            outcome => return Ok((head.map_or(0, |head| head.txid), outcome?)),
        }
    }
}

struct Reading<'a> {
    places: &'a Places,
    views: Vec<Arc<dyn View>>,
    owner: &'a str,
    /// The checkpoint's.
    head: Option<Head>,
    /// Read when a store is first found to be behind.
    pending: Option<BTreeMap<Id, Changes>>,
}

impl Reading<'_> {
    fn state(&mut self, state: &State, place: usize) -> Result<Option<(Stored, String)>> {
        let view = self.views[place].clone();
        let stored = find_stored(&*view, self.owner, state)?;
        let overlay = match is_written(state) && place != CHECKPOINT {
            true => self.what_it_lacks(state, stored.as_deref(), place)?,
            false => None,
        };
        Ok(stored.map(|state| (Stored { view, state, overlay }, self.places.stores[place].label().into())))
    }

    /// The recorded changes that bring a state outside the checkpoint's store to the checkpoint's txid.
    fn what_it_lacks(
        &mut self,
        state: &State,
        stored: Option<&StoredState>,
        place: usize,
    ) -> Result<Option<Arc<Changes>>> {
        let (owner, label, txid) =
            (self.owner, self.places.stores[place].label(), self.head.map_or(0, |head| head.txid));
        let notes = Notes { view: &*self.views[CHECKPOINT], owner, label: self.places.stores[CHECKPOINT].label() };
        let members = notes.members()?;
        let Some(stored) = stored else {
            let is_gone = txid > 0 && members.values().any(|member| member.is(state));
            return if is_gone { Err(refusals::state_gone(label, &state.name)) } else { Ok(None) };
        };
        if stored.owner != owner {
            return Ok(None);
        }
        let own = self.views[place]
            .head(owner)?
            .filter(|own| self.head.is_some_and(|it| it.checkpoint_id == own.checkpoint_id));
        let own = own.ok_or_else(|| refusals::of_another_checkpoint(label, owner, notes.label))?;
        let is_current = members.get(&stored.id).is_some_and(|member| member.left_at.is_none());
        if own.txid == txid || (own.txid < txid && !is_current) {
            return Ok(None);
        }
        let pending = match &mut self.pending {
            Some(pending) => pending,
            none => none.insert(notes.pending_states()?),
        };
        let changes = pending.remove(&stored.id).filter(|_| own.txid + 1 == txid);
        Ok(Some(Arc::new(changes.ok_or_else(|| refusals::out_of_step(label, own.txid, notes.label, txid))?)))
    }
}

struct Table {
    shape: Arc<Shape>,
    memory: InMemory,
}

impl Table {
    fn write(&self, entries: Entries) {
        self.memory.write(Arc::new(Changes::new(vec![entries])));
    }
}

impl StateAccess for Table {
    fn get(&self, keys: &Rows) -> Result<Found> {
        self.shape.found(&self.memory.latest().get(&self.shape.codec.pack_keys(keys))?)
    }

    fn scan(&self, morsel_rows: usize) -> Result<Scan> {
        Ok(self.shape.scan(Some(self.memory.latest()), morsel_rows))
    }

    fn put(&self, rows: Rows) {
        self.write(self.shape.codec.pack_rows(&rows));
    }

    fn delete(&self, keys: Rows) {
        self.write(self.shape.codec.pack_keys(&keys));
    }
}
