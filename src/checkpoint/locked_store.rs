//! Commits to one store, and finds out what happened when the answer to a commit is lost.

use std::sync::Arc;

use crate::state::store::{Lease, RandomId, Store, StoreHead, StoreTransaction, retry_while_unreachable};
use crate::state::{Result, StateError};

/// A store whose lock this run holds.
pub struct LockedStore {
    pub store: Arc<dyn Store>,
    /// The checkpoint's name.
    pub owner: String,
    lease: Box<dyn Lease>,
    /// As this run found it or last wrote it. `None` if the checkpoint has never written this store.
    pub head: Option<StoreHead>,
}

impl LockedStore {
    pub fn lock(store: &Arc<dyn Store>, owner: &str) -> Result<LockedStore> {
        let lease = store.lock(owner)?;
        let head = store.read_committed_view()?.head(owner)?;
        Ok(LockedStore { store: store.clone(), owner: owner.into(), lease, head })
    }

    /// Commits a transaction that leaves the store at this txid.
    pub fn commit(&mut self, checkpoint_id: RandomId, txid: u64, transaction: StoreTransaction) -> Result<()> {
        let head = StoreHead { checkpoint_id, txid, commit_id: RandomId::generate() };
        self.commit_with_head(Some(head), transaction)
    }

    /// Commits a transaction after which the store has no head for this checkpoint, as if it had never been written.
    pub fn commit_and_remove_head(&mut self, transaction: StoreTransaction) -> Result<()> {
        self.commit_with_head(None, transaction)
    }

    fn commit_with_head(&mut self, new_head: Option<StoreHead>, transaction: StoreTransaction) -> Result<()> {
        let transaction = StoreTransaction { expected_head: self.head, new_head, ..transaction };
        let mut was_disconnected = false;
        retry_while_unreachable(&*self.store, || {
            let Err(error) = self.lease.commit(&transaction) else { return Ok(()) };
            was_disconnected |= matches!(error, StateError::Unreachable(_));
            // Perhaps only the answer was lost, of this try or an earlier one. No other transaction has this commit id,
            // so the head tells. A removed head has no id, and counts only if an answer may indeed have been lost.
            match self.store.read_committed_view().and_then(|view| view.head(&self.owner)) {
                Ok(head) if head == new_head && (new_head.is_some() || was_disconnected) => Ok(()),
                Err(still_unreachable @ StateError::Unreachable(_)) if was_disconnected => Err(still_unreachable),
                _ => Err(error),
            }
        })?;
        self.head = new_head;
        Ok(())
    }
}
