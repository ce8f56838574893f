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

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, new_null_array};
use arrow::buffer::OffsetBuffer;

use super::segment::Segment;
use crate::data::{Rows, Type};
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

    /// The segments in order, with positions from 0.
    pub fn load(&self, time_column: Option<usize>, memory: &MemoryPool) -> Result<Vec<Segment>> {
        let (mut segments, mut bitmaps) = (BTreeMap::new(), Vec::new());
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
                segments.insert(id, Segment::new(id, 0, &Rows::new(columns, len), time_column, memory)?);
            }
        }
        for (id, words) in bitmaps {
            let Some(segment) = segments.get_mut(&id).filter(|segment| segment.removed.len() == words.len()) else {
                return Err(errors::held_rows_damaged().into());
            };
            for row in (0..segment.rows.len).filter(|row| words[row / 64] >> (row % 64) & 1 == 1) {
                segment.remove(row as u32);
            }
        }
        let mut start = 0;
        for segment in segments.values_mut() {
            segment.start_at(start);
            segment.saved_live = Some(segment.live);
            start = segment.end();
        }
        Ok(segments.into_values().collect())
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
