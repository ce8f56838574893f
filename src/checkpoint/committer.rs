//! The steps of a commit: stage the sinks, commit to the checkpoint, commit to the other stores, publish the sinks.
//!
//! The checkpoint's transaction decides. Its redo record has all that the later steps need, so `recovery` can repeat them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::locked_store::LockedStore;
use super::metadata;
use super::sharing::Followers;
use super::stores::{CHECKPOINT_STORE, StoreIndex};
use crate::plan::state::StateId;
use crate::sinks::Publisher;
use crate::sources::ProgressChanges;
use crate::state::Result;
use crate::state::packed::ChangeSet;
use crate::state::store::{RandomId, StateDescriptor, StoreTransaction};
use crate::support::crash;

/// Where a state that this run writes is stored.
#[derive(Clone)]
pub struct StateLocation {
    pub store: StoreIndex,
    pub descriptor: Arc<StateDescriptor>,
}

/// What one batch has changed, apart from the rows that its sinks hold.
pub struct BatchChanges {
    pub txid: u64,
    /// By `StateId`.
    pub states: Vec<Arc<ChangeSet>>,
    /// By the source's key.
    pub progress: BTreeMap<String, ProgressChanges>,
}

/// A sink that has staged a batch's rows, and its record of how to publish them.
struct StagedSink {
    sink: Arc<dyn Publisher>,
    record: String,
}

pub struct Committer {
    pub checkpoint_id: RandomId,
    /// The stores that are written, the checkpoint's first. Without a checkpoint there are none.
    pub stores: Vec<LockedStore>,
    /// By `StateId`. `None` for a state that is not written, or not saved.
    pub locations: Vec<Option<StateLocation>>,
    pub sinks: Vec<Arc<dyn Publisher>>,
    /// The checkpoint still holds the redo record of the last batch, though every store and sink has that batch.
    pub has_redo_record: bool,
    pub followers: Option<Arc<Followers>>,
}

impl Committer {
    pub fn has_checkpoint(&self) -> bool {
        !self.stores.is_empty()
    }

    /// The last txid in the checkpoint, or 0.
    pub fn txid(&self) -> u64 {
        let head = self.stores.get(CHECKPOINT_STORE).and_then(|checkpoint| checkpoint.head);
        head.map_or(0, |head| head.txid)
    }

    /// `on_decided` is called as soon as no crash can undo the batch.
    pub fn commit(&mut self, batch: BatchChanges, on_decided: impl FnOnce()) -> Result<()> {
        let txid = batch.txid;
        let staged = self.stage_sinks(txid)?;
        let mut transactions = self.transactions(batch, &staged)?.into_iter();
        if let Some(transaction) = transactions.next() {
            crash::point("before a batch is committed to the checkpoint");
            self.commit_to(CHECKPOINT_STORE, txid, transaction)?;
            crash::point("after a batch is committed to the checkpoint");
        }
        on_decided();
        for (store, transaction) in self.other_stores().zip(transactions) {
            self.commit_to(store, txid, transaction)?;
            crash::point("after a batch is committed to another store");
        }
        for StagedSink { sink, record } in staged {
            sink.publish(&record)?;
            crash::point("after a sink is published");
        }
        Ok(())
    }

    /// Between batches: saves this progress and removes the last batch's redo record, if there is either.
    pub fn commit_between_batches(&mut self, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        let has_progress = progress.values().any(|changes| !changes.is_empty());
        if !self.has_checkpoint() || !(self.has_redo_record || has_progress) {
            return Ok(());
        }
        let mut transaction = StoreTransaction::default();
        metadata::clear_redo_record(&mut transaction);
        metadata::write_progress(&mut transaction, progress);
        self.commit_to(CHECKPOINT_STORE, self.txid(), transaction)?;
        self.has_redo_record = false;
        crash::point("after the checkpoint is settled");
        Ok(())
    }

    pub fn commit_to(&mut self, store: StoreIndex, txid: u64, transaction: StoreTransaction) -> Result<()> {
        self.stores[store].commit(self.checkpoint_id, txid, transaction)
    }

    /// The written stores other than the checkpoint's.
    pub fn other_stores(&self) -> std::ops::Range<StoreIndex> {
        CHECKPOINT_STORE + 1..self.stores.len()
    }

    /// Leaves out the sinks to which the batch wrote nothing.
    fn stage_sinks(&self, txid: u64) -> Result<Vec<StagedSink>> {
        let mut staged = Vec::new();
        for sink in &self.sinks {
            crash::point("before a sink is staged");
            if let Some(record) = sink.stage(txid)? {
                staged.push(StagedSink { sink: sink.clone(), record });
            }
        }
        Ok(staged)
    }

    /// One for each written store. The checkpoint's replaces the previous batch's redo record with this one's.
    fn transactions(&mut self, batch: BatchChanges, staged: &[StagedSink]) -> Result<Vec<StoreTransaction>> {
        let of_store = |store| StoreTransaction {
            changes: changes_in(store, &self.locations, &batch.states),
            ..StoreTransaction::default()
        };
        let mut transactions: Vec<StoreTransaction> = (0..self.stores.len()).map(of_store).collect();
        let Some(of_checkpoint) = transactions.first_mut() else { return Ok(transactions) };
        metadata::clear_redo_record(of_checkpoint);
        for StagedSink { sink, record } in staged {
            metadata::write_staged_sink(of_checkpoint, sink.name(), record, sink.carried()?);
        }
        add_to_redo_record(of_checkpoint, 0, &self.locations, &batch.states);
        self.has_redo_record = !of_checkpoint.metadata.is_empty();
        metadata::write_progress(of_checkpoint, batch.progress);
        if let Some(followers) = &self.followers {
            followers.add_changes(batch.txid, &self.stores[CHECKPOINT_STORE].owner, &mut transactions)?;
        }
        Ok(transactions)
    }
}

/// Adds one process's changes to the states outside the checkpoint's store. The leader has an entry for each such state.
pub fn add_to_redo_record(
    transaction: &mut StoreTransaction,
    process: usize,
    locations: &[Option<StateLocation>],
    changes: &[Arc<ChangeSet>],
) {
    for (location, changes) in locations.iter().zip(changes) {
        if let Some(location) = location
            && location.store != CHECKPOINT_STORE
            && (process == 0 || !changes.is_empty())
        {
            metadata::write_pending_changes(transaction, location.descriptor.id, process, changes);
        }
    }
}

/// The changes to the states that are in one store.
pub fn changes_in(
    store: StoreIndex,
    locations: &[Option<StateLocation>],
    changes: &[Arc<ChangeSet>],
) -> Vec<(Arc<StateDescriptor>, Arc<ChangeSet>)> {
    let mut in_store = Vec::new();
    for (location, changes) in locations.iter().zip(changes) {
        if let Some(location) = location
            && location.store == store
            && !changes.is_empty()
        {
            in_store.push((location.descriptor.clone(), changes.clone()));
        }
    }
    in_store
}

/// The state must be one that the run writes.
pub fn state_id_of(state: &StateDescriptor, locations: &[Option<StateLocation>]) -> StateId {
    let is_it = |location: &Option<StateLocation>| location.as_ref().is_some_and(|it| it.descriptor.id == state.id);
    locations.iter().position(is_it).expect("the state has a location")
}
