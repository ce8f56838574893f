//! Names of files that hold one batch each, such as `00000000000000000007.csv`.

use std::io;

use crate::storage::output::OutputStore;

/// Enough for any txid, so that the order of names is the order of batches.
const TXID_DIGITS: usize = 20;

/// What stands before and after the txid.
#[derive(Clone)]
pub struct TxidNames {
    pub prefix: String,
    pub suffix: String,
}

impl TxidNames {
    pub fn name_of(&self, txid: u64) -> String {
        format!("{}{txid:0TXID_DIGITS$}{}", self.prefix, self.suffix)
    }

    pub fn txid_of(&self, name: &str) -> Option<u64> {
        let txid = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?.parse().ok()?;
        if self.name_of(txid) == name { Some(txid) } else { None }
    }

    /// The txids that have a file in the store, in order.
    pub fn find_in(&self, store: &dyn OutputStore) -> io::Result<Vec<u64>> {
        let mut txids: Vec<u64> = store.list()?.iter().filter_map(|name| self.txid_of(name)).collect();
        txids.sort_unstable();
        Ok(txids)
    }
}
