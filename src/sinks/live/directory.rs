//! A directory sink: a batch is published by giving its staged file a visible name.

use std::{fs, io};

use super::Destination;
use super::batches::{Batches, StagedBatch};
use super::folder::{Folder, step};
use super::record::{Action, Record, damaged};
use crate::plan::endpoint::FileFormat;
use crate::sinks::format::Format;
use crate::sinks::txid_names::TxidNames;

pub struct Directory {
    folder: Folder,
    names: TxidNames,
}

impl Directory {
    pub fn new(folder: Folder, format: FileFormat) -> Directory {
        Directory { folder, names: TxidNames::of_batches(format) }
    }

    pub fn batches(&self, sink: &str, format: Box<dyn Format>) -> Batches {
        let hidden = TxidNames { prefix: ".".to_owned(), suffix: format!("{}.staged", self.names.suffix) };
        Batches::new(sink, format, self.folder.clone(), hidden, None)
    }

    fn check_free(&self, name: &str) -> io::Result<()> {
        if self.folder.has(name)? { Err(foreign(name)) } else { Ok(()) }
    }
}

fn foreign(name: &str) -> io::Error {
    io::Error::other(format!(
        "it holds {name}, which this checkpoint did not write; move such files away, or write to another directory"
    ))
}

impl Destination for Directory {
    fn clear(&self) -> io::Result<()> {
        let txids = self.names.find_in(self.folder.path())?;
        txids.into_iter().try_for_each(|txid| fs::remove_file(self.folder.join(&self.names.of(txid))))
    }

    fn resume(&self, last: Option<&Record>) -> io::Result<()> {
        let txids = self.names.find_in(self.folder.path())?;
        match txids.into_iter().find(|&txid| last.is_none_or(|last| txid > last.txid)) {
            Some(txid) => Err(foreign(&self.names.of(txid))),
            None => Ok(()),
        }
    }

    fn plan(&self, batch: &StagedBatch) -> io::Result<Record> {
        let to = self.names.of(batch.txid);
        self.check_free(&to)?;
        let action = Action::Rename { to };
        Ok(Record { txid: batch.txid, staged: batch.name.clone(), length: batch.length()?, action })
    }

    fn publish(&self, record: &Record) -> io::Result<()> {
        let Action::Rename { to } = &record.action else { return Err(damaged()) };
        if self.folder.has(&record.staged)? {
            self.folder.check_length(&record.staged, record.length)?;
            self.check_free(to)?;
            fs::rename(self.folder.join(&record.staged), self.folder.join(to))?;
            step("sink: renamed a staged file")?;
        }
        // Even if it was renamed before: that run may have died just here.
        self.folder.sync()?;
        step("sink: published a file")
    }
}
