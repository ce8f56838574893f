//! Reads and changes the hidden states of operators, outside a run. They are all in the checkpoint's store.

use std::sync::Arc;

use super::locked_store::LockedStore;
use crate::plan::state::{Checkpoint, Role, State};
use crate::state::store::{self, StateDescriptor, StoreTransaction, StoreView, find_state};
use crate::state::{
    BatchState, OwnedState, ReadOnlyState, Result, StateAccess, StateBackend, StateCodec, StateError, StateView,
};
use crate::support::crash;

pub struct SavedState {
    /// Its rows have the fields that they were stored with, which the program may since have changed.
    pub access: Arc<dyn StateAccess>,
    pub row_count: u64,
}

fn find(view: &dyn StoreView, checkpoint: &Checkpoint, state: &State) -> Result<Option<Arc<StateDescriptor>>> {
    if !matches!(state.role, Role::Window | Role::Held) {
        return Ok(None);
    }
    find_state(view, &checkpoint.name, state)
}

/// By `StateId`, with `None` for a state that is not an operator's, or is not saved. It takes no lock, and reads no row.
pub fn read(checkpoint: &Checkpoint, states: &[State]) -> Result<Vec<Option<SavedState>>> {
    let view = store::connect(&checkpoint.store)?.view()?;
    let mut saved = Vec::new();
    for state in states {
        let Some(descriptor) = find(&*view, checkpoint, state)? else {
            saved.push(None);
            continue;
        };
        let row_count = view.row_count(&descriptor)?;
        let codec = StateCodec::new(&State { schema: descriptor.schema.clone(), ..state.clone() });
        let access = Arc::new(ReadOnlyState { codec, view: Some(StateView::new(view.clone(), descriptor)) });
        saved.push(Some(SavedState { access, row_count }));
    }
    Ok(saved)
}

/// Changes to the operators' states, under the checkpoint's lock. Dropping it discards them.
pub struct Edit {
    locked: LockedStore,
    /// By `StateId`.
    states: Vec<Option<(Arc<StateDescriptor>, Arc<BatchState>)>>,
}

impl Edit {
    /// It is refused during a run. It gives `None`, and creates nothing, if no run has used the checkpoint.
    pub fn begin(checkpoint: &Checkpoint, states: &[State]) -> Result<Option<Edit>> {
        let store = store::connect(&checkpoint.store)?;
        if store.read_committed_view()?.head(&checkpoint.name)?.is_none() {
            return Ok(None);
        }
        let locked = LockedStore::lock(&store, &checkpoint.name)?;
        let (view, mut opened) = (store.view()?, Vec::new());
        for state in states {
            let Some(descriptor) = find(&*view, checkpoint, state)? else {
                opened.push(None);
                continue;
            };
            if descriptor.schema != state.schema {
                let message = format!("an operator has changed since the last run that used {}", store.label());
                return Err(StateError::new(message).help("give the program as it was in that run"));
            }
            let backend = StateBackend::Owned(OwnedState::uncached(store.clone(), descriptor.clone()));
            opened.push(Some((descriptor, Arc::new(BatchState::new(state, backend)))));
        }
        Ok(Some(Edit { locked, states: opened }))
    }

    /// By `StateId`, with `None` for a state that is not an operator's, or is not saved.
    pub fn states(&self) -> Vec<Option<Arc<dyn StateAccess>>> {
        let mut states: Vec<Option<Arc<dyn StateAccess>>> = vec![None; self.states.len()];
        for (slot, opened) in states.iter_mut().zip(&self.states) {
            if let Some((_, state)) = opened {
                *slot = Some(state.clone());
            }
        }
        states
    }

    /// Commits all changes in one transaction. The txid stays, and so does any redo record, for the next run to finish.
    pub fn commit(mut self) -> Result<()> {
        let mut transaction = StoreTransaction::default();
        for (descriptor, state) in self.states.into_iter().flatten() {
            let changes = state.end_batch();
            if !changes.is_empty() {
                transaction.changes.push((descriptor, changes));
            }
        }
        if let Some(head) = self.locked.head
            && !transaction.changes.is_empty()
        {
            self.locked.commit(head.checkpoint_id, head.txid, transaction)?;
            crash::point("after the operators' states are changed");
        }
        Ok(())
    }
}
