//! The stores of a program, each once however it is spelled, and which of them has each state.

use std::sync::Arc;

use super::Result;
use super::store::{Store, StoredState, View};
use crate::plan::state::{Checkpoint, Role, State, StoreAddress};

/// Tests wrap the stores, to make them fail.
pub type Connect<'a> = &'a dyn Fn(&StoreAddress) -> Result<Arc<dyn Store>>;

/// The position of the checkpoint's store, if there is one.
pub const CHECKPOINT: usize = 0;

#[derive(Default)]
pub struct Places {
    /// The checkpoint's, then the others that are written, and then those that are only read.
    pub stores: Vec<Arc<dyn Store>>,
    /// How many are written.
    pub written: usize,
    /// By `StateId`. A memory state that is saved counts as in the checkpoint's store.
    pub of_state: Vec<Option<usize>>,
}

impl Places {
    pub fn find(connect: Connect, checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Places> {
        check_one_user_each(checkpoint.map(|it| &it.store).into_iter().chain(states.iter().map(|it| &it.store)))?;
        let mut places = Places::default();
        let written = states.iter().filter(|state| is_durable(state) && is_written(state)).map(|state| &state.store);
        for address in checkpoint.map(|checkpoint| &checkpoint.store).into_iter().chain(written) {
            places.add(connect, address)?;
        }
        places.written = places.stores.len();
        for state in states {
            let is_saved = checkpoint.is_some() && is_written(state);
            let place = if is_durable(state) {
                Some(places.add(connect, &state.store)?)
            } else {
                is_saved.then_some(CHECKPOINT)
            };
            places.of_state.push(place);
        }
        Ok(places)
    }

    pub fn add(&mut self, connect: Connect, address: &StoreAddress) -> Result<usize> {
        let store = connect(address)?;
        Ok(self.stores.iter().position(|known| known.identity() == store.identity()).unwrap_or_else(|| {
            self.stores.push(store);
            self.stores.len() - 1
        }))
    }

    pub fn views(&self) -> Result<Vec<Arc<dyn View>>> {
        self.stores.iter().map(|store| store.view()).collect()
    }
}

/// A database gets one connection, and its user decides which schema that sees.
fn check_one_user_each<'a>(addresses: impl Iterator<Item = &'a StoreAddress>) -> Result<()> {
    let mut users = std::collections::HashMap::new();
    for address in addresses {
        if let StoreAddress::Postgres(url) = address
            && *users.entry(url.identity()).or_insert(&url.user) != &url.user
        {
            return Err(super::StateError::new(format!(
                "{url} is named with two users, and a program can use only one"
            )));
        }
    }
    Ok(())
}

pub fn is_durable(state: &State) -> bool {
    state.store != StoreAddress::Memory
}

pub fn is_written(state: &State) -> bool {
    matches!(state.role, Role::Written | Role::Window)
}

/// `owner` is the checkpoint's name, which matters only for its copy of a memory state.
pub fn find_stored(view: &dyn View, owner: &str, state: &State) -> Result<Option<Arc<StoredState>>> {
    let is_it = |stored: &StoredState| {
        stored.name == state.name
            && stored.is_public == is_durable(state)
            && (stored.is_public || stored.owner == owner)
    };
    Ok(view.states()?.into_iter().find(is_it).map(Arc::new))
}
