//! Tells the scans of the side that runs second which keys the first side has.

use std::sync::Arc;

use super::Join;
use crate::compute::key_filter::KeyFilter;
use crate::exec::Result;
use crate::exec::driver::Driver;

impl Join<'_> {
    /// `side` has ended, and the other has not. Its rows are all in the table, or else all held, perhaps on disk.
    pub(super) fn publish_keys(&self, side: usize, driver: &Driver) -> Result {
        if side != self.plan.first || self.shared_keys.is_empty() {
            return Ok(());
        }
        let (build, max_bytes) = (self.batch.lock().build_side.clone(), driver.memory().part_bytes());
        let mut filters = Vec::new();
        if let Some(build) = build {
            // A table has this set only if there is one key.
            let exact = build.table.keys().and_then(|keys| keys.present.clone());
            for (key, _) in &self.shared_keys {
                filters.push(KeyFilter::of(&build.rows.columns[*key], exact.clone(), max_bytes));
            }
        } else {
            let held = &self.sides[side].held;
            filters.resize_with(self.shared_keys.len(), || KeyFilter::with_capacity(held.row_count(), max_bytes));
            held.for_each(|rows| {
                for (filter, (key, _)) in filters.iter_mut().zip(&self.shared_keys) {
                    filter.add(&rows.columns[*key]);
                }
            })?;
        }
        for (filter, (_, shared)) in filters.into_iter().zip(&self.shared_keys) {
            *shared.write() = Some(Arc::new(filter));
        }
        Ok(())
    }
}
