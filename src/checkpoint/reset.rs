//! Deletes a checkpoint and its states.

use std::sync::Arc;

use super::locked_store::LockedStore;
use super::metadata::{self, MetadataReader, RegisteredState};
use super::refusals;
use super::stores::{CHECKPOINT_STORE, Connect, ProgramStores, is_written};
use crate::plan::state::{Checkpoint, State, StoreAddress};
use crate::state::store::{self, DamagedDatabase, OwnedNames, RandomId, StoreTransaction, parse_address};
use crate::state::{Result, StateError};
use crate::support::crash;

/// The damaged ones among the SQLite databases that the program writes. They must be set aside before a [`reset`].
pub fn damaged_databases(checkpoint: &Checkpoint, states: &[State]) -> Vec<DamagedDatabase> {
    let mut addresses = vec![&checkpoint.store];
    for state in states {
        if is_written(state) && !addresses.contains(&&state.store) {
            addresses.push(&state.store);
        }
    }
    let mut damaged: Vec<DamagedDatabase> = Vec::new();
    for database in addresses.into_iter().filter_map(find_damage) {
        if damaged.iter().all(|known| known.path() != database.path()) {
            damaged.push(database);
        }
    }
    damaged
}

fn find_damage(address: &StoreAddress) -> Option<DamagedDatabase> {
    match address {
        StoreAddress::Sqlite(path) => DamagedDatabase::find(path),
        StoreAddress::Memory | StoreAddress::Postgres(_) | StoreAddress::Redis(_) => None,
    }
}

/// Deletes the checkpoint and every state that it owns, and nothing else in their stores. It is refused during a run.
/// The states' schemas are not looked at.
pub fn reset(checkpoint: &Checkpoint, states: &[State]) -> Result<()> {
    reset_with(&store::connect, checkpoint, states)
}

pub(super) fn reset_with(connect: Connect, checkpoint: &Checkpoint, states: &[State]) -> Result<()> {
    let owner = checkpoint.name.as_str();
    let mut stores = ProgramStores::connect(connect, Some(checkpoint), states)?;
    stores.all.truncate(stores.written_count);
    let registered = registered_states(&stores, owner)?;
    clear_remnants(&stores, owner, states, &registered)?;
    let checkpoint_store = stores.all[CHECKPOINT_STORE].clone();
    let view = checkpoint_store.view()?;
    let metadata = MetadataReader::new(view.clone(), checkpoint_store.label(), owner);
    if let Some(location) = metadata.checkpoint_location()? {
        return Err(refusals::checkpoint_is_elsewhere(checkpoint_store.label(), owner, &location));
    }
    // States that the program no longer has may be in stores that it no longer names.
    // Such a store is left alone if it is damaged, since no run of this program will open it.
    for address in registered.iter().filter_map(|state| parse_address(&state.store)) {
        let is_named = states.iter().any(|state| is_written(state) && state.store == address);
        if !is_named && find_damage(&address).is_none() {
            stores.add(connect, &address)?;
        }
    }
    let checkpoint_id = view.head(owner)?.map(|head| head.checkpoint_id);
    // For an open view, Redis would keep a copy of what is deleted.
    drop((view, metadata));
    let mut locked = lock_own_stores(&stores, owner, checkpoint_id)?;
    // The checkpoint's store goes last. Until then the checkpoint refuses a run, and can be reset again.
    for locked in locked.iter_mut().rev() {
        delete_all_of_owner(locked)?;
        crash::point("after a store is reset");
    }
    Ok(())
}

/// There are none if the list is among what the checkpoint's store has lost.
fn registered_states(stores: &ProgramStores, owner: &str) -> Result<Vec<RegisteredState>> {
    match MetadataReader::open(&*stores.all[CHECKPOINT_STORE], owner)?.readable_states() {
        Err(StateError::Store { .. }) => Ok(Vec::new()),
        registered => registered,
    }
}

/// Deletes what is left in the stores that have lost part of the checkpoint's data, since no commit can be made to those.
fn clear_remnants(stores: &ProgramStores, owner: &str, states: &[State], registered: &[RegisteredState]) -> Result<()> {
    for (index, store) in stores.written().iter().enumerate() {
        let mut names = OwnedNames { written: Vec::new(), registered: Vec::new() };
        for (state, &state_store) in states.iter().zip(&stores.of_state) {
            if state_store == Some(index) && is_written(state) && store::is_public(state) {
                names.written.push(state.name.clone());
            }
        }
        for state in registered {
            if state.store == store.identity() && !state.name.starts_with("_trq_") {
                names.registered.push(state.name.clone());
            }
        }
        store.clear_remnants(owner, &names)?;
    }
    Ok(())
}

/// Locks the stores that this checkpoint has written. One that another checkpoint of the same name has written is refused
/// if the program writes it too, and is otherwise left alone.
fn lock_own_stores(stores: &ProgramStores, owner: &str, checkpoint_id: Option<RandomId>) -> Result<Vec<LockedStore>> {
    let checkpoint_identity = stores.all[CHECKPOINT_STORE].identity();
    let mut locked = Vec::new();
    for (index, view) in stores.views()?.into_iter().enumerate() {
        let Some(head) = view.head(owner)? else { continue };
        let label = stores.label(index);
        let location = MetadataReader::new(view, label, owner).checkpoint_location()?;
        // The location still tells when the checkpoint itself has been deleted, and its id with it.
        if Some(head.checkpoint_id) == checkpoint_id || location.as_deref() == Some(checkpoint_identity) {
            locked.push(LockedStore::lock(&stores.all[index], owner)?);
        } else if index < stores.written_count {
            return Err(refusals::checkpoint_is_elsewhere(label, owner, location.as_deref().unwrap_or(label)));
        }
    }
    Ok(locked)
}

fn delete_all_of_owner(locked: &mut LockedStore) -> Result<()> {
    let states = locked.store.view()?.states()?;
    let dropped = states.into_iter().filter(|state| state.owner == locked.owner).map(Arc::new).collect();
    let mut transaction = StoreTransaction { dropped, ..StoreTransaction::default() };
    metadata::clear_all(&mut transaction);
    locked.commit_and_remove_head(transaction)
}
