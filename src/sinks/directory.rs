//! A directory sink. Each batch that has rows is a file, which is published by giving it a visible name.

use std::io;
use std::sync::Arc;

use super::encoding::SinkEncoding;
use super::record::{PublishAction, SinkRecord, damaged};
use super::staging::{PublishTarget, StagingArea, StagingSink, crash_point};
use super::txid_names::TxidNames;
use super::{CommitMode, OpenSink};
use crate::plan::endpoint::FileSink;
use crate::storage::output::OutputStore;

pub fn open(
    sink: &FileSink,
    encoding: SinkEncoding,
    store: Arc<dyn OutputStore>,
    mode: CommitMode,
) -> io::Result<OpenSink> {
    let names = TxidNames { prefix: String::new(), suffix: format!(".{}", sink.format.properties().extension) };
    let staged_names = TxidNames { prefix: ".".to_owned(), suffix: format!("{}.staged", names.suffix) };
    let area = StagingArea { store, mode, staged_names };
    StagingSink::open(sink, encoding, area.clone(), Box::new(DirectoryTarget { area, names }))
}

struct DirectoryTarget {
    area: StagingArea,
    names: TxidNames,
}

impl DirectoryTarget {
    fn check_free(&self, name: &str) -> io::Result<()> {
        if self.area.store.exists(name)? { Err(foreign_file(name)) } else { Ok(()) }
    }
}

impl PublishTarget for DirectoryTarget {
    fn name_for(&self, txid: u64) -> String {
        self.names.name_of(txid)
    }

    /// Files with other names are not trq's to remove.
    fn clear(&self, is_replaced: &dyn Fn(u64) -> bool) -> io::Result<()> {
        for txid in self.names.find_in(&*self.area.store)? {
            if !is_replaced(txid) {
                self.area.store.delete(&self.name_for(txid))?;
            }
        }
        Ok(())
    }

    fn resume(&self, last: Option<&SinkRecord>) -> io::Result<()> {
        let txids = self.names.find_in(&*self.area.store)?;
        match txids.into_iter().find(|&txid| last.is_none_or(|last| txid > last.txid)) {
            Some(txid) => Err(foreign_file(&self.name_for(txid))),
            None => Ok(()),
        }
    }

    fn plan(&self, txid: u64) -> io::Result<PublishAction> {
        let to = self.name_for(txid);
        self.check_free(&to)?;
        Ok(PublishAction::Rename { to })
    }

    fn publish(&self, record: &SinkRecord) -> io::Result<()> {
        let PublishAction::Rename { to } = &record.action else { return Err(damaged()) };
        if self.area.store.exists(&record.staged)? {
            self.area.check_length(&record.staged, record.length)?;
            self.check_free(to)?;
            self.area.store.publish(&record.staged, to)?;
            crash_point("sink: renamed a staged file")?;
        }
        // Even if it was renamed before: that run may have died just here.
        self.area.sync()?;
        crash_point("sink: published a file")
    }
}

fn foreign_file(name: &str) -> io::Error {
    io::Error::other(format!(
        "it holds {name}, which this checkpoint did not write; move such files away, or write to another directory"
    ))
}
