//! Converts between the arrays that operators use and the packed rows of one state.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::packed::{PackedRows, RowCodec};
use super::{FoundRows, Result, StateError, StateScan, StateView, errors};
use crate::compute::hash;
use crate::data::{Rows, Share};
use crate::plan::state::State;

/// A [`RowCodec`] that knows its state's name, and so can report a damaged row.
pub struct StateCodec {
    state_name: String,
    rows: RowCodec,
}

impl StateCodec {
    pub fn new(state: &State) -> Arc<StateCodec> {
        Arc::new(StateCodec { state_name: state.name.clone(), rows: RowCodec::new(&state.schema) })
    }

    pub(super) fn pack_keys(&self, keys: &Rows) -> PackedRows {
        self.rows.pack_keys(keys)
    }

    pub(super) fn pack_rows(&self, rows: &Rows) -> PackedRows {
        self.rows.pack_rows(rows)
    }

    /// Unpacks the values that a lookup gave.
    pub(super) fn unpack_found(&self, values: &PackedRows) -> Result<FoundRows> {
        let rows = self.rows.unpack_values(values.iter()).ok_or_else(|| self.damaged())?;
        let is_found = BooleanBuffer::collect_bool(values.len(), |row| values.value(row).is_some());
        Ok(FoundRows { rows, is_found })
    }

    /// The rows whose first `key_count` keys this process owns.
    pub(super) fn owned_rows(&self, rows: &PackedRows, key_count: usize, share: Share) -> Result<PackedRows> {
        let keys = self.rows.unpack_keys(rows, key_count).ok_or_else(|| self.damaged())?;
        Ok(hash::owned_rows(&keys.columns, keys.len, share).set_indices().map(|row| rows.at(row)).collect())
    }

    /// Unpacks every row of a view, page by page. `None` is an empty state.
    pub(super) fn scan(self: &Arc<Self>, view: Option<StateView>, morsel_rows: usize) -> StateScan {
        let Some(view) = view else { return Box::new(std::iter::empty()) };
        let codec = self.clone();
        let morsel_rows = morsel_rows.max(1);
        let to_morsels = move |page: Result<PackedRows>| -> Vec<Result<Rows>> {
            match page.and_then(|page| codec.unpack_page(&page)) {
                Ok(rows) => rows.chunks(morsel_rows).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        };
        Box::new(view.pages(morsel_rows).flat_map(to_morsels))
    }

    fn unpack_page(&self, page: &PackedRows) -> Result<Rows> {
        self.rows.unpack_rows(page.iter()).ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> StateError {
        errors::damaged(&format!("the state `{}`", self.state_name), "a row")
    }
}
