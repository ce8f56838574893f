//! Keyed tables that last from batch to batch, and the stores that keep them.
//!
//! A **state** maps keys to values. Operators use it through [`StateAccess`], a whole morsel of keys at a time. A batch
//! reads the state as the previous batch left it, and its own writes are buffered until it ends. So no result depends on
//! which thread ran first:
//!
//! ```text
//! batch 1    get(cow) → absent    put(cow, 1)    get(cow) → absent
//! batch 2    get(cow) → 1         put(cow, 2)
//! ```
//!
//! Below [`StateAccess`], rows are [`packed`] into bytes. A state in `memory()` is a hash map of those. A state in a
//! database is a [`store`] with a cache in front of it:
//!
//! ```text
//! operator ─get→ BatchState ─→ StateCache ─on a miss→ StoreView
//!          ─put→ BatchState ─at the batch's end→ ChangeSet ─→ StateCache, and the checkpoint's next commit
//! ```
//!
//! This module does not decide when changes become durable. That is the job of `checkpoint`, which imports it.

mod batch_state;
mod cache;
mod codec;
pub mod errors;
pub mod expiry_queue;
mod keymap;
mod memory_state;
pub mod packed;
mod state_view;
pub mod store;
#[cfg(test)]
pub mod test_support;

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

pub use self::batch_state::{BatchState, ExternalState, ExternalStore, OwnedState, StateBackend};
pub use self::codec::StateCodec;
pub use self::errors::{Result, StateError};
pub use self::memory_state::{MemoryState, MemoryTable};
pub use self::state_view::{ReadOnlyState, StateView};
use crate::data::Rows;

/// One state, as a batch or a query sees it. Any number of threads use it at once.
pub trait StateAccess: Send + Sync {
    /// For each row of keys, its values and hidden fields as they were before this batch. Keys may repeat, and may be null.
    fn get(&self, keys: &Rows) -> Result<FoundRows>;

    /// As [`StateAccess::get`], but with what this batch has written so far. No other thread may be writing.
    fn get_with_writes(&self, keys: &Rows) -> Result<FoundRows> {
        self.get(keys)
    }

    /// Whole rows as they were before this batch, at most `morsel_rows` at a time.
    fn scan(&self, morsel_rows: usize) -> Result<StateScan>;

    /// Stores whole rows, for the next batch to see. Of the rows with one key, the one that is put last wins.
    fn put(&self, rows: Rows);

    /// Removes these keys, for the next batch. Puts and deletions take effect in the order of the calls.
    fn delete(&self, keys: Rows);
}

/// The answer to [`StateAccess::get`], with one row for each key.
pub struct FoundRows {
    /// The values and hidden fields. They are null where nothing was found.
    pub rows: Rows,
    pub is_found: BooleanBuffer,
}

/// The morsels of [`StateAccess::scan`].
pub type StateScan = Box<dyn Iterator<Item = Result<Rows>> + Send>;

/// All of a program's states at one committed txid.
pub struct Snapshot {
    pub txid: u64,
    /// By `StateId`.
    pub states: Vec<Arc<dyn StateAccess>>,
}
