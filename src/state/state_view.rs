//! One state as it was at one txid.

use std::sync::Arc;

use super::packed::{ChangeSet, PackedRows};
use super::store::{StateDescriptor, StoreView};
use super::{FoundRows, Result, StateAccess, StateCodec, StateScan, errors};
use crate::data::Rows;
use crate::plan::state::{Role, State};

/// The packed rows of one state, in a view of its store.
#[derive(Clone)]
pub struct StateView {
    pub store_view: Arc<dyn StoreView>,
    pub descriptor: Arc<StateDescriptor>,
    /// The changes of a batch that the store may not have yet. They hide the store's rows of the same keys.
    pub overlay: Option<Arc<ChangeSet>>,
}

impl StateView {
    pub fn new(store_view: Arc<dyn StoreView>, descriptor: Arc<StateDescriptor>) -> StateView {
        StateView { store_view, descriptor, overlay: None }
    }

    /// Refuses a stored state whose fields are not those that the program was compiled for.
    pub fn check_schema(&self, state: &State, store_label: &str) -> Result<()> {
        let stored = &self.descriptor.schema;
        let compiled = &state.schema;
        // A program that only reads a state does not know its hidden fields.
        let hidden_fields_match = compiled.hidden.is_empty() || stored.hidden == compiled.hidden;
        if stored.keys != compiled.keys || stored.values != compiled.values || !hidden_fields_match {
            let error = errors::schema_changed(store_label, state, stored);
            let advice =
                "give the program that last wrote it; `trq check` says whether a run of this one can convert it";
            return Err(if state.role == Role::Written { error.help(advice) } else { error });
        }
        Ok(())
    }

    fn overlay_rows(&self) -> Option<&PackedRows> {
        self.overlay.as_deref().map(ChangeSet::in_key_order)
    }

    /// The value of each key, in the keys' order.
    pub(super) fn get(&self, keys: &PackedRows) -> Result<PackedRows> {
        let stored = self.store_view.get(&self.descriptor, keys)?;
        let Some(overlay) = self.overlay_rows() else { return Ok(stored) };
        let mut values = PackedRows::with_capacity(keys.len());
        for ((key, _), (_, stored_value)) in keys.iter().zip(stored.iter()) {
            values.push(&[], overlay.search(key).unwrap_or(stored_value));
        }
        Ok(values)
    }

    pub fn row_count(&self) -> Result<u64> {
        let stored = self.store_view.row_count(&self.descriptor)?;
        let Some(overlay) = self.overlay_rows() else { return Ok(stored) };
        let count_values = |rows: &PackedRows| rows.iter().filter(|(_, value)| value.is_some()).count() as u64;
        let hidden_by_overlay = count_values(&self.store_view.get(&self.descriptor, overlay)?);
        Ok((stored + count_values(overlay)).saturating_sub(hidden_by_overlay))
    }

    /// Every row, about `page_rows` at a time: first the store's rows that the overlay does not hide, then the overlay's.
    pub fn pages(self, page_rows: usize) -> impl Iterator<Item = Result<PackedRows>> + Send {
        let overlay_page = self.overlay.clone().into_iter().map(|overlay| {
            let puts = overlay.in_key_order().iter().filter(|(_, value)| value.is_some());
            Ok(puts.collect())
        });
        StoredPages { view: self, page_rows, cursor: None, is_finished: false }.chain(overlay_page)
    }
}

/// The store's pages of a [`StateView`], without the keys that its overlay has. It ends after an error.
struct StoredPages {
    view: StateView,
    page_rows: usize,
    cursor: Option<Vec<u8>>,
    is_finished: bool,
}

impl StoredPages {
    fn read_page(&mut self) -> Result<PackedRows> {
        let page = self.view.store_view.scan(&self.view.descriptor, self.cursor.as_deref(), self.page_rows)?;
        self.cursor = page.next_cursor;
        match self.view.overlay_rows() {
            Some(overlay) => Ok(page.rows.iter().filter(|(key, _)| overlay.search(key).is_none()).collect()),
            None => Ok(page.rows),
        }
    }
}

impl Iterator for StoredPages {
    type Item = Result<PackedRows>;

    fn next(&mut self) -> Option<Result<PackedRows>> {
        if self.is_finished {
            return None;
        }
        let page = self.read_page();
        self.is_finished = page.is_err() || self.cursor.is_none();
        Some(page)
    }
}

/// As [`StateView::get`], where `None` is an empty state.
pub(super) fn get_or_absent(view: Option<&StateView>, keys: &PackedRows) -> Result<PackedRows> {
    match view {
        Some(view) => view.get(keys),
        // Packed keys have no values, so they already say that each key is absent.
        None => Ok(keys.clone()),
    }
}

/// A state as a query sees it. Puts and deletions are discarded.
pub struct ReadOnlyState {
    pub codec: Arc<StateCodec>,
    /// `None` is an empty state.
    pub view: Option<StateView>,
}

impl StateAccess for ReadOnlyState {
    fn get(&self, keys: &Rows) -> Result<FoundRows> {
        let values = get_or_absent(self.view.as_ref(), &self.codec.pack_keys(keys))?;
        self.codec.unpack_found(&values)
    }

    fn scan(&self, morsel_rows: usize) -> Result<StateScan> {
        Ok(self.codec.scan(self.view.clone(), morsel_rows))
    }

    fn put(&self, _: Rows) {}

    fn delete(&self, _: Rows) {}
}
