//! A directory sink. Each batch that has rows is a file, which is published by giving it a visible name.

use std::io;

use super::record::{PublishAction, SinkRecord};
use super::staging::{StagingSink, check_length, crash_point};
use crate::storage::output::OutputStore;

impl StagingSink {
    /// Removes what earlier runs published, but for the txids that this run has replaced. Other names are not trq's.
    pub fn clear_directory(&self, is_replaced: impl Fn(u64) -> bool) -> io::Result<()> {
        for txid in self.stored_txids(|txid| self.published_name(txid))? {
            if !is_replaced(txid) {
                self.store.delete(&self.published_name(txid))?;
            }
        }
        Ok(())
    }

    /// Refuses the file of any batch after `last`.
    pub fn check_directory(&self, last: Option<&SinkRecord>) -> io::Result<()> {
        let txids = self.stored_txids(|txid| self.published_name(txid))?;
        match &txids[txids.partition_point(|&txid| last.is_some_and(|last| txid <= last.txid))..] {
            [] => Ok(()),
            [only] => Err(foreign_file(&self.published_name(*only))),
            [first, .., end] => {
                Err(foreign_file(&format!("{} to {}", self.published_name(*first), self.published_name(*end))))
            }
        }
    }

    pub fn plan_rename(&self, txid: u64) -> io::Result<PublishAction> {
        let to = self.published_name(txid);
        if self.store.exists(&to)? { Err(foreign_file(&to)) } else { Ok(PublishAction::Rename { to }) }
    }

    pub fn rename_batch(&self, record: &SinkRecord, to: &str) -> io::Result<()> {
        publish_once(&*self.store, &record.staged, record.length, to)?;
        // Even if it was renamed before: that run may have died just here.
        self.sync_directory()?;
        crash_point("sink: published a file")
    }
}

/// Gives a committed file its name, unless it has that already.
pub fn publish_once(store: &dyn OutputStore, staged: &str, length: u64, to: &str) -> io::Result<()> {
    if !store.exists(staged)? {
        return Ok(());
    }
    check_length(store, staged, length)?;
    if !store.exists(to)? {
        store.publish(staged, to)?;
    } else if store.is_half_published(staged, to)? {
        store.delete(staged)?;
    } else {
        return Err(foreign_file(to));
    }
    crash_point("sink: renamed a staged file")
}

pub fn foreign_file(name: &str) -> io::Error {
    io::Error::other(format!(
        "it holds {name}, which this checkpoint did not write; move such files away, or write to another directory"
    ))
}
