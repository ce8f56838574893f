//! Gives each state of a run its backend: memory, or a store with or without a cache.

use std::sync::Arc;

use super::committer::StateLocation;
use super::stores::ProgramStores;
use crate::data::Share;
use crate::plan::expiry::ExpiryPart;
use crate::plan::state::{Role, State};
use crate::state::store::{is_durable, is_public};
use crate::state::{
    BatchState, ExternalState, ExternalStore, MemoryState, OwnedState, Result, StateBackend, StateView,
};

/// The states in databases share this equally, in each process.
pub const CACHE_BYTES: usize = 256 << 20;
/// A hidden state is read once, into its operator's memory. Its cache is only for the commit under way.
const HIDDEN_STATE_CACHE_BYTES: usize = 1 << 20;

/// Whether batches look their rows' keys up in a database, so that a cache pays.
fn is_read_by_key(state: &State) -> bool {
    is_public(state) || (is_durable(state) && state.role == Role::Expiry(ExpiryPart::Times))
}

/// Whether one of its rows may have keys of several processes, so that none of them should keep it all in memory.
fn is_mixed(state: &State, share: Share) -> bool {
    share != Share::ALL && state.owning_key_count().is_none()
}

/// Of the saved memory states, it reads back the keys that this process owns.
pub fn open_states(
    states: &[State],
    stores: &ProgramStores,
    locations: &[Option<StateLocation>],
    total_cache_bytes: usize,
    share: Share,
) -> Result<Vec<Arc<BatchState>>> {
    let cache_bytes = total_cache_bytes / states.iter().filter(|state| is_read_by_key(state)).count().max(1);
    let external_stores: Vec<_> = stores.all.iter().cloned().map(ExternalStore::new).collect();
    let mut opened = Vec::new();
    for (id, state) in states.iter().enumerate() {
        let backend = match (locations[id].clone(), stores.of_state[id]) {
            (Some(StateLocation { store, descriptor }), _) if matches!(state.role, Role::Held | Role::Window) => {
                StateBackend::Owned(OwnedState::uncached(stores.all[store].clone(), descriptor))
            }
            (Some(StateLocation { store, descriptor }), _) if is_durable(state) || is_mixed(state, share) => {
                let cache_bytes = if is_read_by_key(state) { cache_bytes } else { HIDDEN_STATE_CACHE_BYTES };
                StateBackend::Owned(OwnedState::open(stores.all[store].clone(), descriptor, cache_bytes)?)
            }
            (Some(StateLocation { store, descriptor }), _) => {
                let saved = StateView::new(stores.all[store].view()?, descriptor);
                StateBackend::Memory(MemoryState::restore(state, saved, share)?)
            }
            (None, Some(store)) => {
                StateBackend::External(ExternalState::new(external_stores[store].clone(), state, cache_bytes))
            }
            (None, None) => StateBackend::Memory(MemoryState::empty(state)?),
        };
        opened.push(Arc::new(BatchState::new(state, backend)));
    }
    Ok(opened)
}
