//! The sources that need no file: `range`, `rows` and `batches`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use crate::data::Rows;
use crate::io::IoError;
use crate::io::read::{ReadRequest, Reader, Task};

const MORSELS_PER_TASK: u64 = 4;

/// Makes the rows at some positions of the whole source.
type MakeRows = Arc<dyn Fn(Range<u64>) -> Rows + Send + Sync>;

pub struct Generated {
    make_rows: MakeRows,
    request: ReadRequest,
    /// The sizes of the batches that the program wrote, less what has been started.
    unread: VecDeque<u64>,
    batch: Range<u64>,
    next_row: u64,
    partition: u32,
}

impl Generated {
    pub fn range(start: i64, end: i64, request: ReadRequest) -> Generated {
        let width = request.columns.len();
        let make_rows = move |rows: Range<u64>| {
            let len = (rows.end - rows.start) as usize;
            let first = start.wrapping_add_unsigned(rows.start);
            let column = |_| Arc::new(Int64Array::from_iter_values((0..len as i64).map(|row| first + row))) as ArrayRef;
            Rows::new((0..width).map(column).collect(), len)
        };
        Generated::new(Arc::new(make_rows), [if end > start { end.abs_diff(start) } else { 0 }].into(), request)
    }

    pub fn literal(batches: &[Rows], request: ReadRequest) -> Generated {
        let all = crate::compute::select::concat_rows(
            &batches.iter().map(|rows| rows.select(&request.columns)).collect::<Vec<_>>(),
        );
        let make_rows = move |rows: Range<u64>| all.slice(rows.start as usize, (rows.end - rows.start) as usize);
        Generated::new(Arc::new(make_rows), batches.iter().map(|rows| rows.len as u64).collect(), request)
    }

    fn new(make_rows: MakeRows, unread: VecDeque<u64>, request: ReadRequest) -> Generated {
        let mut generated = Generated { make_rows, request, unread, batch: 0..0, next_row: 0, partition: 0 };
        generated.start_batch();
        generated
    }

    fn start_batch(&mut self) -> bool {
        let Some(unread) = self.unread.pop_front() else { return false };
        let size = unread.min(self.request.batch_rows.unwrap_or(u64::MAX));
        if size < unread {
            self.unread.push_front(unread - size);
        }
        self.batch = self.batch.end..self.batch.end + size;
        (self.next_row, self.partition) = (self.batch.start, 0);
        true
    }

    /// The first partitions take one more row each, when the batch does not divide.
    fn end_of_partition(&self) -> u64 {
        let (size, partitions, through) =
            (self.batch.end - self.batch.start, u64::from(self.request.partitions), u64::from(self.partition) + 1);
        self.batch.start + size / partitions * through + (size % partitions).min(through)
    }
}

impl Reader for Generated {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        if self.next_row == self.batch.end {
            return Ok(None);
        }
        if self.next_row == self.end_of_partition() {
            self.partition += 1;
        }
        let (start, size) = (self.next_row, self.request.morsel_rows as u64);
        let end = self.end_of_partition().min(start.saturating_add(MORSELS_PER_TASK * size));
        self.next_row = end;
        let make_rows = self.make_rows.clone();
        let morsels = (start..end)
            .step_by(size as usize)
            .map(move |first| Ok(make_rows(first..end.min(first.saturating_add(size)))));
        Ok(Some(Task { partition: self.partition, morsels: Box::new(morsels) }))
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        Ok(self.start_batch())
    }
}
