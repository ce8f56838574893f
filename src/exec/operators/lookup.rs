//! Reads a state for each row of a morsel. A key that repeats in the morsel is read once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::compute::groups::group_rows;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::Result;
use crate::state::StateAccess;

/// After a morsel in which few keys repeat, this many are read without looking for repeats.
const MORSELS_BETWEEN_TRIALS: usize = 16;

pub struct StateLookup {
    state: Arc<dyn StateAccess>,
    key_types: Vec<Type>,
    morsels_until_trial: AtomicUsize,
}

impl StateLookup {
    pub fn new(state: Arc<dyn StateAccess>, key_types: Vec<Type>) -> StateLookup {
        StateLookup { state, key_types, morsels_until_trial: AtomicUsize::new(0) }
    }

    /// The values for each key, or nulls.
    pub fn get(&self, keys: &Rows) -> Result<Rows> {
        let is_trial = self.morsels_until_trial.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_err();
        if is_trial {
            let (groups, distinct_rows) = group_rows(keys, &self.key_types);
            if 4 * distinct_rows.len() <= 3 * keys.len {
                let found = self.state.get(&select::take_rows(keys, &distinct_rows.into()))?;
                return Ok(select::take_rows(&found.rows, &groups.into()));
            }
            self.morsels_until_trial.store(MORSELS_BETWEEN_TRIALS, Relaxed);
        }
        Ok(self.state.get(keys)?.rows)
    }
}
