//! How a log is stored. This is a stored format.
//!
//! It is one hidden state, whose schema the binder makes. A segment is a row with a positive id and a list for each
//! column. If some of its rows are removed, the row with the negated id has their bitmap, 64 rows to an int, lowest first.
//!
//! ```text
//! id   removed   c1                       c2
//!  7   null      ["ann", "bob", "eve"]    [10:00, 10:01, 10:02]
//! -7   [5]       null                     null                       only "bob" is left
//! ```
//!
//! In a cluster, a process loads the segments of the keys that it owns. After a change in the number of processes a segment has
//! keys of several owners. Each of those then saves its own rows anew, in the first commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, new_null_array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};

use super::LogShape;
use super::segment::Segment;
use crate::compute::{hash, select};
use crate::data::{IdSequence, Rows, Share, Type};
use crate::exec::Result;
use crate::exec::operator_state::layout::id_rows;
use crate::exec::operator_state::{int_array, ints};
use crate::spill::MemoryPool;
use crate::state::{StateAccess, errors};

const SEGMENTS_PER_READ: usize = 8;

pub struct StoredSegments {
    state: Arc<dyn StateAccess>,
    types: Vec<Type>,
    /// The ids to delete at the next save.
    dropped: Vec<i64>,
}

/// A stored segment as this process sees it.
struct LoadedSegment {
    /// Which of the stored rows have keys that it owns.
    is_own: BooleanBuffer,
    /// Those rows, unless there are none.
    segment: Option<Segment>,
}

impl LoadedSegment {
    fn is_mixed(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.rows.len < self.is_own.len())
    }
}

fn one_list(values: ArrayRef, element: &Type) -> ArrayRef {
    Arc::new(LargeListArray::new(element.arrow_item(), OffsetBuffer::from_lengths([values.len()]), values, None))
}

fn null_list(element: &Type) -> ArrayRef {
    new_null_array(&Type::list(element.clone()).to_arrow(), 1)
}

impl StoredSegments {
    pub fn new(state: Arc<dyn StateAccess>, types: Vec<Type>) -> StoredSegments {
        StoredSegments { state, types, dropped: Vec::new() }
    }

    /// This process's segments in order, with positions from 0, and the ids for later ones.
    pub fn load(&mut self, shape: &LogShape, share: Share, memory: &MemoryPool) -> Result<(Vec<Segment>, IdSequence)> {
        let loaded = self.read(shape, share, memory)?;
        let mut ids = share.ids_after(loaded.last_key_value().map_or(0, |(&id, _)| id));
        // Ids ascend with the order of arrival, so if one segment needs a new id then all do.
        let is_saved_anew = loaded.values().any(LoadedSegment::is_mixed);
        let (mut segments, mut start) = (Vec::new(), 0);
        for (id, LoadedSegment { is_own, segment }) in loaded {
            let Some(mut segment) = segment else { continue };
            if is_saved_anew {
                segment.id = ids.next_id();
                // No two processes may write one key, so the owner of its first row deletes it.
                if is_own.value(0) {
                    self.dropped.extend([id, -id]);
                }
            } else {
                segment.saved_live = Some(segment.live);
            }
            segment.start_at(start);
            start = segment.end();
            segments.push(segment);
        }
        Ok((segments, ids))
    }

    /// Every stored segment, by its id.
    fn read(&self, shape: &LogShape, share: Share, memory: &MemoryPool) -> Result<BTreeMap<i64, LoadedSegment>> {
        let (mut loaded, mut bitmaps) = (BTreeMap::new(), Vec::new());
        for page in self.state.scan(SEGMENTS_PER_READ)? {
            let page = page?;
            for (row, &id) in ints(&page.columns[0]).iter().enumerate() {
                let list = |column: &ArrayRef| column.as_list::<i64>().value(row);
                if id < 0 {
                    bitmaps.push((-id, ints(&list(&page.columns[1])).to_vec()));
                    continue;
                }
                let columns: Vec<ArrayRef> = page.columns[2..].iter().map(list).collect();
                let len = columns[0].len();
                if len == 0 || columns.iter().any(|column| column.len() != len) {
                    return Err(errors::held_rows_damaged().into());
                }
                let is_own = hash::owned_rows(&columns[..shape.key_count], len, share);
                let own = select::filter_rows(&Rows::new(columns, len), &is_own);
                let segment =
                    if own.len == 0 { None } else { Some(Segment::new(id, 0, &own, shape.time_column(), memory)?) };
                loaded.insert(id, LoadedSegment { is_own, segment });
            }
        }
        for (id, words) in bitmaps {
            let Some(stored) = loaded.get_mut(&id).filter(|stored| stored.is_own.len().div_ceil(64) == words.len())
            else {
                return Err(errors::held_rows_damaged().into());
            };
            let Some(segment) = &mut stored.segment else { continue };
            for (own_row, row) in (0..).zip(stored.is_own.set_indices()) {
                if words[row / 64] >> (row % 64) & 1 == 1 {
                    segment.remove(own_row);
                }
            }
        }
        Ok(loaded)
    }

    pub fn note_dropped(&mut self, segment: &Segment) {
        if let Some(saved_live) = segment.saved_live {
            self.dropped.push(segment.id);
            if saved_live < segment.rows.len {
                self.dropped.push(-segment.id);
            }
        }
    }

    pub fn save(&mut self, segments: &mut [Segment]) -> Result {
        // This comes first, since a merged segment has the id of one that was dropped.
        if !self.dropped.is_empty() {
            self.state.delete(id_rows(std::mem::take(&mut self.dropped)));
        }
        for segment in segments {
            if segment.saved_live.is_none() {
                let columns = segment.rows.load()?.columns.into_iter().zip(&self.types);
                self.put(segment.id, null_list(&Type::Int), columns.map(|(values, ty)| one_list(values, ty)));
            }
            if segment.live < segment.saved_live.unwrap_or(segment.rows.len) {
                let words = int_array(segment.removed.iter().map(|&word| word as i64).collect());
                self.put(-segment.id, one_list(words, &Type::Int), self.types.iter().map(null_list));
            }
            segment.saved_live = Some(segment.live);
        }
        Ok(())
    }

    fn put(&self, id: i64, removed: ArrayRef, columns: impl Iterator<Item = ArrayRef>) {
        let mut row = id_rows(vec![id]);
        row.columns.push(removed);
        row.columns.extend(columns);
        self.state.put(row);
    }
}
