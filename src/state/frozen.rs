//! One state as it was at one txid.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::packed::{Changes, Codec, Entries};
use super::store::{StoredState, View};
use super::{Found, Result, Scan, StateAccess, StateError, refusals};
use crate::data::Rows;
use crate::plan::state::State;

/// A state in a view of its store.
#[derive(Clone)]
pub struct Stored {
    pub view: Arc<dyn View>,
    pub state: Arc<StoredState>,
    /// A committed batch that the view may not have yet.
    pub overlay: Option<Arc<Changes>>,
}

impl Stored {
    pub fn new(view: Arc<dyn View>, state: Arc<StoredState>) -> Stored {
        Stored { view, state, overlay: None }
    }

    /// Refuses a state whose fields are not those that the program was compiled for.
    pub fn checked(self, state: &State, label: &str) -> Result<Stored> {
        let (has, wanted) = (&self.state.schema, &state.schema);
        let is_usable = has.keys == wanted.keys
            && has.values == wanted.values
            && (wanted.hidden.is_empty() || has.hidden == wanted.hidden);
        if is_usable { Ok(self) } else { Err(refusals::changed(label, state, has)) }
    }

    fn overlay(&self) -> Option<&Entries> {
        self.overlay.as_deref().map(Changes::in_key_order)
    }

    pub fn get(&self, keys: &Entries) -> Result<Entries> {
        let values = self.view.get(&self.state, keys)?;
        let Some(overlay) = self.overlay() else { return Ok(values) };
        let latest =
            keys.iter().zip(values.iter()).map(|((key, _), (none, old))| (none, overlay.search(key).unwrap_or(old)));
        Ok(latest.collect())
    }

    pub fn size(&self) -> Result<u64> {
        let size = self.view.size(&self.state)?;
        let Some(overlay) = self.overlay() else { return Ok(size) };
        let count = |entries: &Entries| entries.iter().filter(|(_, value)| value.is_some()).count() as u64;
        Ok((size + count(overlay)).saturating_sub(count(&self.view.get(&self.state, overlay)?)))
    }

    /// Every entry, about `rows` at a time.
    pub fn pages(self, rows: usize) -> impl Iterator<Item = Result<Entries>> + Send {
        let (overlay, mut cursor) = (self.overlay.clone(), Some(None));
        let stored = std::iter::from_fn(move || {
            let page = self.view.scan(&self.state, cursor.take()?.as_deref(), rows);
            Some(page.map(|page| {
                cursor = page.next.map(Some);
                match self.overlay() {
                    Some(overlay) => page.entries.iter().filter(|(key, _)| overlay.search(key).is_none()).collect(),
                    None => page.entries,
                }
            }))
        });
        let put =
            |changes: Arc<Changes>| Ok(changes.in_key_order().iter().filter(|(_, value)| value.is_some()).collect());
        stored.chain(overlay.into_iter().map(put))
    }
}

/// Turns what a store gives into arrays.
pub struct Shape {
    name: String,
    pub codec: Codec,
}

impl Shape {
    pub fn of(state: &State) -> Arc<Shape> {
        Arc::new(Shape { name: state.name.clone(), codec: Codec::new(&state.schema) })
    }

    fn damaged(&self) -> StateError {
        refusals::damaged(&format!("the state `{}`", self.name), "a row")
    }

    pub fn found(&self, values: &Entries) -> Result<Found> {
        let rows = self.codec.unpack_values(values.iter()).ok_or_else(|| self.damaged())?;
        Ok(Found { rows, is_found: BooleanBuffer::collect_bool(values.len(), |row| values.at(row).1.is_some()) })
    }

    pub fn scan(self: &Arc<Self>, stored: Option<Stored>, morsel_rows: usize) -> Scan {
        let (shape, morsel_rows) = (self.clone(), morsel_rows.max(1));
        let morsels = move |page: Result<Entries>| -> Vec<Result<Rows>> {
            match page.and_then(|page| shape.codec.unpack_rows(page.iter()).ok_or_else(|| shape.damaged())) {
                Ok(rows) => rows.chunks(morsel_rows).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        };
        Box::new(stored.into_iter().flat_map(move |stored| stored.pages(morsel_rows)).flat_map(morsels))
    }
}

/// With nothing stored, the keys are their own answer, as they have no values.
pub fn get_or_absent(stored: Option<&Stored>, keys: &Entries) -> Result<Entries> {
    stored.map_or_else(|| Ok(keys.clone()), |stored| stored.get(keys))
}

/// What is put into it is discarded.
pub struct Frozen {
    pub shape: Arc<Shape>,
    /// `None` is an empty state.
    pub stored: Option<Stored>,
}

impl StateAccess for Frozen {
    fn get(&self, keys: &Rows) -> Result<Found> {
        self.shape.found(&get_or_absent(self.stored.as_ref(), &self.shape.codec.pack_keys(keys))?)
    }

    fn scan(&self, morsel_rows: usize) -> Result<Scan> {
        Ok(self.shape.scan(self.stored.clone(), morsel_rows))
    }

    fn put(&self, _: Rows) {}

    fn delete(&self, _: Rows) {}
}
