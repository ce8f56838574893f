//! Names of files that hold one batch each.

use std::path::Path;
use std::{fs, io};

use crate::plan::endpoint::FileFormat;

/// Enough for any txid, so that the order of names is the order of batches.
const TXID_DIGITS: usize = 20;

/// What stands before and after the txid.
#[derive(Clone)]
pub struct TxidNames {
    pub prefix: String,
    pub suffix: String,
}

impl TxidNames {
    /// The files of a directory sink.
    pub fn of_batches(format: FileFormat) -> TxidNames {
        let extension = if format == FileFormat::Lines { "txt" } else { format.name() };
        TxidNames { prefix: String::new(), suffix: format!(".{extension}") }
    }

    pub fn of(&self, txid: u64) -> String {
        format!("{}{txid:0TXID_DIGITS$}{}", self.prefix, self.suffix)
    }

    pub fn txid_of(&self, name: &str) -> Option<u64> {
        let txid = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?.parse().ok()?;
        (self.of(txid) == name).then_some(txid)
    }

    /// The txids that have a file in the directory, in order.
    pub fn find_in(&self, directory: &Path) -> io::Result<Vec<u64>> {
        let mut txids = Vec::new();
        for entry in fs::read_dir(directory)? {
            txids.extend(entry?.file_name().to_str().and_then(|name| self.txid_of(name)));
        }
        txids.sort_unstable();
        Ok(txids)
    }
}
