//! A directory sink. Each batch that has rows is a file, which is published by giving it a visible name.

use std::io;

use super::record::{PublishAction, SinkRecord};
use super::staging::{StagingSink, TXID_DIGITS, check_length, crash_point};
use crate::storage::output::OutputStore;

impl StagingSink {
    /// Removes what earlier runs published, but for the txids that this run has replaced. Other names are not trq's.
    pub fn clear_directory(&self, is_replaced: impl Fn(u64) -> bool) -> io::Result<()> {
        for (txid, name) in self.published_files()? {
            if !is_replaced(txid) || name != self.published_name(txid) {
                self.store.delete(&name)?;
            }
        }
        Ok(())
    }

    /// Refuses the file of any batch after `last`.
    pub fn check_directory(&self, last: Option<&SinkRecord>) -> io::Result<()> {
        let files = self.published_files()?;
        match &files[files.partition_point(|&(txid, _)| last.is_some_and(|last| txid <= last.txid))..] {
            [] => Ok(()),
            [(_, only)] => Err(foreign_file(only)),
            [(_, first), .., (_, end)] => Err(foreign_file(&format!("{first} to {end}"))),
        }
    }

    /// In order, each with its txid.
    fn published_files(&self) -> io::Result<Vec<(u64, String)>> {
        let extension = self.sink.format.properties().extension;
        let mut files: Vec<_> =
            self.store.list()?.into_iter().filter_map(|name| Some((published_txid(&name, extension)?, name))).collect();
        files.sort_unstable();
        Ok(files)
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

/// The txid of a file that is named as a directory sink names them: `TXID.csv`, or `TXID_0002.csv` if process 2 wrote it.
pub fn published_txid(name: &str, extension: &str) -> Option<u64> {
    let stem = name.strip_suffix(extension)?.strip_suffix('.')?;
    let (txid, process) = stem.split_once('_').unwrap_or((stem, "0000"));
    let is_number = |text: &str, digits: usize| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_number(txid, TXID_DIGITS) && is_number(process, 4) { txid.parse().ok() } else { None }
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
