//! The stores of a program, each once however its address is written, and which of them has each state.

use std::collections::HashMap;
use std::sync::Arc;

use crate::plan::state::{Checkpoint, Role, State, StoreAddress};
use crate::state::store::{Store, StoreView, is_durable};
use crate::state::{Result, StateError};

/// Makes the store at an address. Tests wrap the real stores, to make them fail.
pub type Connect<'a> = &'a dyn Fn(&StoreAddress) -> Result<Arc<dyn Store>>;

/// A position in [`ProgramStores::all`], and in any list that has an item for each store or each written store.
pub type StoreIndex = usize;

/// The checkpoint's store, if the program has a checkpoint.
pub const CHECKPOINT_STORE: StoreIndex = 0;

#[derive(Default)]
pub struct ProgramStores {
    /// The checkpoint's, then the others that are written, and then those that are only read.
    pub all: Vec<Arc<dyn Store>>,
    pub written_count: usize,
    /// By `StateId`. A memory state that is saved counts as in the checkpoint's store, and one that is not has `None`.
    pub of_state: Vec<Option<StoreIndex>>,
}

impl ProgramStores {
    /// Creates and locks nothing.
    pub fn connect(connect: Connect, checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<ProgramStores> {
        check_one_user_per_database(checkpoint, states)?;
        let mut stores = ProgramStores::default();
        if let Some(checkpoint) = checkpoint {
            stores.add(connect, &checkpoint.store)?;
        }
        for state in states.iter().filter(|state| is_durable(state) && is_written(state)) {
            stores.add(connect, &state.store)?;
        }
        stores.written_count = stores.all.len();
        for state in states {
            let index = if is_durable(state) {
                Some(stores.add(connect, &state.store)?)
            } else if checkpoint.is_some() && is_written(state) {
                Some(CHECKPOINT_STORE)
            } else {
                None
            };
            stores.of_state.push(index);
        }
        Ok(stores)
    }

    /// Adds the store at an address unless it is known already, and gives its index.
    pub fn add(&mut self, connect: Connect, address: &StoreAddress) -> Result<StoreIndex> {
        let store = connect(address)?;
        if let Some(index) = self.all.iter().position(|known| known.identity() == store.identity()) {
            return Ok(index);
        }
        self.all.push(store);
        Ok(self.all.len() - 1)
    }

    pub fn written(&self) -> &[Arc<dyn Store>] {
        &self.all[..self.written_count]
    }

    pub fn label(&self, index: StoreIndex) -> &str {
        self.all[index].label()
    }

    /// Opens a view of each store, the checkpoint's first.
    pub fn views(&self) -> Result<Vec<Arc<dyn StoreView>>> {
        self.all.iter().map(|store| store.view()).collect()
    }
}

/// Whether batches write the state.
pub fn is_written(state: &State) -> bool {
    matches!(state.role, Role::Written | Role::Window | Role::Held | Role::ValueLog | Role::Expiry(_))
}

/// A PostgreSQL database counts as one store, but its user decides which schema a connection sees.
fn check_one_user_per_database(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<()> {
    let checkpoint_address = checkpoint.map(|checkpoint| &checkpoint.store);
    let mut users = HashMap::new();
    for address in checkpoint_address.into_iter().chain(states.iter().map(|state| &state.store)) {
        let StoreAddress::Postgres(url) = address else { continue };
        let first_user = *users.entry(url.identity()).or_insert(url.user());
        if first_user != url.user() {
            return Err(StateError::new(format!("{url} is named with two users, and a program can use only one")));
        }
    }
    Ok(())
}
