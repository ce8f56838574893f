//! The steps of a commit: stage the sinks, commit to the checkpoint, bring the other stores up to it, publish the sinks.
//!
//! The checkpoint's transaction decides. It records all that the later steps need, so `recovery` can repeat them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::packed::Changes;
use super::places::CHECKPOINT;
use super::store::{Head, Id, Lease, Store, StoredState, Transaction};
use super::{Result, StateError, notes, patiently};
use crate::sinks::Publisher;
use crate::sources::ProgressChanges;
use crate::support::crash;

/// A store whose lock this run holds.
pub struct Writer {
    pub store: Arc<dyn Store>,
    pub owner: String,
    lease: Box<dyn Lease>,
    pub head: Option<Head>,
}

impl Writer {
    pub fn lock(store: &Arc<dyn Store>, owner: &str) -> Result<Writer> {
        let lease = store.lock(owner)?;
        Ok(Writer { head: store.glimpse()?.head(owner)?, store: store.clone(), owner: owner.into(), lease })
    }

    pub fn commit(&mut self, checkpoint_id: Id, txid: u64, transaction: Transaction) -> Result<()> {
        self.move_to(Some(Head { checkpoint_id, txid, stamp: Id::random() }), transaction)
    }

    pub fn move_to(&mut self, to: Option<Head>, transaction: Transaction) -> Result<()> {
        let Writer { store, owner, lease, head: from } = self;
        let (transaction, mut was_cut_off) = (Transaction { from: *from, to, ..transaction }, false);
        patiently(&**store, || {
            let Err(error) = lease.commit(&transaction) else { return Ok(()) };
            was_cut_off |= matches!(error, StateError::Unreachable(_));
            // It may be only the answer that was lost, of this try or an earlier one. No other transaction has this stamp.
            match store.glimpse().and_then(|view| view.head(owner)) {
                Ok(head) if head == to && (to.is_some() || was_cut_off) => Ok(()),
                Err(unknown @ StateError::Unreachable(_)) if was_cut_off => Err(unknown),
                _ => Err(error),
            }
        })?;
        self.head = to;
        Ok(())
    }
}

/// Where a state that this run writes is stored.
#[derive(Clone)]
pub struct Target {
    /// Among the writers.
    pub place: usize,
    pub state: Arc<StoredState>,
}

pub struct Batch {
    pub txid: u64,
    /// By `StateId`.
    pub changes: Vec<Arc<Changes>>,
    pub progress: BTreeMap<String, ProgressChanges>,
}

pub struct Committer {
    pub checkpoint_id: Id,
    /// The checkpoint's store is first. Without a checkpoint there are none.
    pub writers: Vec<Writer>,
    /// By `StateId`.
    pub targets: Vec<Option<Target>>,
    pub sinks: Vec<Arc<dyn Publisher>>,
    /// The checkpoint still holds the record of a batch that has reached every target.
    pub has_record: bool,
}

impl Committer {
    pub fn txid(&self) -> u64 {
        self.writers.get(CHECKPOINT).and_then(|writer| writer.head).map_or(0, |head| head.txid)
    }

    /// `decided` is called as soon as no crash can undo the batch.
    pub fn commit(&mut self, batch: Batch, decided: impl FnOnce()) -> Result<()> {
        let mut staged = Vec::new();
        for sink in &self.sinks {
            crash::point("before a sink is staged");
            staged.extend(sink.stage(batch.txid)?.map(|record| (sink.clone(), record)));
        }
        if !self.writers.is_empty() {
            let mut transaction = notes::after_pending();
            transaction.changes = self.changes_in(CHECKPOINT, &batch.changes);
            for (sink, record) in &staged {
                transaction.notes.extend(notes::staged_sink(sink.name(), record));
                transaction.notes.extend(notes::carried_rows(sink.name(), sink.carried()?));
            }
            for (target, changes) in self.targets.iter().zip(&batch.changes) {
                if let Some(target) = target.as_ref().filter(|target| target.place != CHECKPOINT) {
                    transaction.notes.extend(notes::pending_state(target.state.id, changes));
                }
            }
            self.has_record = !transaction.notes.is_empty();
            notes::write_progress(&mut transaction, batch.progress);
            crash::point("before a batch is committed to the checkpoint");
            self.writers[CHECKPOINT].commit(self.checkpoint_id, batch.txid, transaction)?;
            crash::point("after a batch is committed to the checkpoint");
        }
        decided();
        for place in 1..self.writers.len() {
            let transaction = Transaction { changes: self.changes_in(place, &batch.changes), ..Transaction::default() };
            self.writers[place].commit(self.checkpoint_id, batch.txid, transaction)?;
            crash::point("after a batch is committed to another store");
        }
        for (sink, record) in staged {
            sink.publish(&record)?;
            crash::point("after a sink is published");
        }
        Ok(())
    }

    fn changes_in(&self, place: usize, changes: &[Arc<Changes>]) -> Vec<(Arc<StoredState>, Arc<Changes>)> {
        let changed = self.targets.iter().zip(changes).filter(|(_, changes)| !changes.is_empty());
        let here =
            changed.filter_map(|(target, changes)| Some((target.as_ref().filter(|it| it.place == place)?, changes)));
        here.map(|(target, changes)| (target.state.clone(), changes.clone())).collect()
    }

    /// Between batches: saves this progress and removes the last batch's record, if there is either.
    pub fn settle(&mut self, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        if self.writers.is_empty() || (!self.has_record && progress.values().all(ProgressChanges::is_empty)) {
            return Ok(());
        }
        let (txid, mut transaction) = (self.txid(), notes::after_pending());
        notes::write_progress(&mut transaction, progress);
        self.writers[CHECKPOINT].commit(self.checkpoint_id, txid, transaction)?;
        self.has_record = false;
        crash::point("after the checkpoint is settled");
        Ok(())
    }
}
