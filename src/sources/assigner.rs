//! The one place that cuts a source's rows into batches, partitions and the shares of processes.
//!
//! A batch is a line, measured in rows or, where counting them would mean reading them, in bytes. Partitions lie along it
//! in order, and so do the shares of processes. The assigner asks the reader for no more than fits before the next of
//! those boundaries, so each slice has one partition and one process. A row of text goes where its last byte falls.

use super::{BatchSize, Divisibility, Split, SplitReader, Waiting};
use crate::data::Share;
use crate::formats::pushdown::SliceStatistics;
use crate::formats::text::Chunk;
use crate::formats::{Limit, Morsels, ReadRequest, RowLocator, Slice};
use crate::support::IoError;

/// Rows of one split for one partition, which any thread may decode.
pub struct Task {
    /// Within a batch, tasks come in order of partition.
    pub partition: u32,
    pub split: u32,
    /// The name of the split.
    pub path: String,
    pub morsels: Morsels,
    /// The text of the rows, if it has been read. Another process can then be assigned them as a piece.
    pub records: Option<Chunk>,
    pub locator: Option<RowLocator>,
    pub statistics: SliceStatistics,
}

pub struct Assigner {
    pub reader: Box<dyn SplitReader>,
    batch_rows: Option<u64>,
    partitions: u64,
    share: Share,
    /// `None` between batches.
    batch: Option<Batch>,
    /// The splits of this batch whose rows were left to other processes.
    pub skipped_splits: Vec<u32>,
}

impl Assigner {
    /// It is between batches: [`Assigner::next_batch`] starts the first.
    pub fn new(reader: Box<dyn SplitReader>, request: &ReadRequest) -> Assigner {
        Assigner {
            batch_rows: request.batch_rows.map(|rows| rows.max(1)),
            partitions: request.partitions.max(1).into(),
            share: if reader.is_replicated() { request.share } else { Share::ALL },
            batch: None,
            skipped_splits: Vec::new(),
            reader,
        }
    }

    pub fn has_batch(&self) -> bool {
        self.batch.is_some()
    }

    /// Starts a batch if none is in hand and one is due, and says whether there is one now.
    pub fn next_batch(&mut self) -> Result<bool, IoError> {
        if self.batch.is_none() {
            self.skipped_splits.clear();
            let waiting = self.reader.start_batch()?;
            self.batch = waiting.map(|waiting| Batch::new(waiting, self.batch_rows, self.partitions));
        }
        Ok(self.batch.is_some())
    }

    /// This process's next task of the batch, or `None` at its end.
    pub fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        while let Some(batch) = &mut self.batch {
            let split = if batch.size.is_full { None } else { self.reader.next_split()? };
            let Some(split) = split else {
                self.reader.end_batch(&batch.size);
                self.batch = None;
                break;
            };
            batch.size.bytes += split.uncounted_bytes;
            let partition = batch.partition_of(&split);
            let is_own = self.share.owns(batch.position(), batch.total);
            let limit = batch.limit(split.divisibility, self.share);
            let slice = if is_own { self.reader.take(limit)? } else { self.reader.skip(limit)? };
            batch.add(slice.rows, slice.bytes);
            if is_own {
                let (Slice { morsels, records, locator, statistics, .. }, path) = (slice, split.name);
                return Ok(Some(Task { partition, split: split.id, path, morsels, records, locator, statistics }));
            }
            if self.skipped_splits.last() != Some(&split.id) {
                self.skipped_splits.push(split.id);
            }
        }
        Ok(None)
    }
}

struct Batch {
    size: BatchSize,
    max_rows: u64,
    is_in_bytes: bool,
    /// How long the batch is expected to be, which processes share.
    total: u64,
    partitions: u64,
    /// The length of each partition, and how many of the first are one longer. The last takes whatever is left.
    partition_len: u64,
    longer_partitions: u64,
    /// The partition and the split of the last slice.
    partition: u64,
    split: Option<u32>,
}

impl Batch {
    fn new(waiting: Waiting, batch_rows: Option<u64>, partitions: u64) -> Batch {
        let mut max_rows = batch_rows.unwrap_or(u64::MAX);
        let (total, partition_len, longer_partitions) = match (waiting, batch_rows) {
            (Waiting::Bytes(bytes), None) => (bytes, bytes / partitions + 1, 0),
            (Waiting::Bytes(_), Some(limit)) => (limit, limit.div_ceil(partitions), 0),
            (Waiting::Rows(rows), None) => (rows, rows.max(1).div_ceil(partitions), 0),
            (Waiting::Rows(rows), Some(limit)) => (rows.min(limit), limit.div_ceil(partitions), 0),
            (Waiting::ExactRows(rows), _) => {
                max_rows = max_rows.min(rows);
                (max_rows, max_rows / partitions, max_rows % partitions)
            }
        };
        Batch {
            size: BatchSize { is_full: max_rows == 0, ..BatchSize::default() },
            max_rows,
            is_in_bytes: matches!((waiting, batch_rows), (Waiting::Bytes(_), None)),
            total,
            partitions,
            partition_len,
            longer_partitions,
            partition: 0,
            split: None,
        }
    }

    fn position(&self) -> u64 {
        if self.is_in_bytes { self.size.bytes } else { self.size.rows }
    }

    fn add(&mut self, rows: u64, bytes: u64) {
        self.size.rows += rows;
        self.size.bytes += bytes;
        self.size.is_full = self.size.rows >= self.max_rows;
    }

    fn end_of_partition(&self) -> u64 {
        let through = self.partition + 1;
        if through == self.partitions {
            return u64::MAX;
        }
        self.partition_len.saturating_mul(through).saturating_add(self.longer_partitions.min(through))
    }

    /// Where the share ends of the process that owns the next row. The last process takes whatever is left.
    fn end_of_share(&self, share: Share) -> u64 {
        let owner = Share { index: share.owner(self.position(), self.total), ..share };
        if owner.index + 1 == owner.count || self.total == 0 { u64::MAX } else { owner.owned(self.total).end }
    }

    fn partition_of(&mut self, split: &Split) -> u32 {
        let is_same_split = self.split.replace(split.id) == Some(split.id);
        match split.divisibility {
            Divisibility::ById => self.partition = u64::from(split.id) % self.partitions,
            Divisibility::Whole if is_same_split => {}
            Divisibility::Whole | Divisibility::Divisible => {
                while self.position() >= self.end_of_partition() {
                    self.partition += 1;
                }
            }
        }
        self.partition as u32
    }

    /// How much fits before the next boundary. A split that is not divisible fills its partition past its share.
    fn limit(&self, divisibility: Divisibility, share: Share) -> Limit {
        let position = self.position();
        let mut end = u64::MAX;
        if divisibility == Divisibility::Divisible {
            end = self.end_of_partition().min(self.end_of_share(share));
        }
        match end {
            _ if !self.is_in_bytes => Limit::Rows(end.min(self.max_rows) - position),
            u64::MAX => Limit::NONE,
            _ => Limit::Bytes(end - position),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::UnreadSplits;

    /// Splits of so many rows, of ten bytes each. It gives a row at a time, and names the row as its split.
    struct Counting {
        splits: Vec<(Divisibility, u64)>,
        waiting: fn(u64) -> Waiting,
        given: u64,
    }

    impl Counting {
        fn left(&self) -> u64 {
            self.splits.iter().map(|(_, rows)| rows).sum()
        }
    }

    impl SplitReader for Counting {
        fn start_batch(&mut self) -> Result<Option<Waiting>, IoError> {
            Ok(if self.left() > 0 { Some((self.waiting)(self.left())) } else { None })
        }

        fn next_split(&mut self) -> Result<Option<Split>, IoError> {
            let id = self.splits.iter().position(|(_, rows)| *rows > 0);
            Ok(id.map(|id| Split::new(id as u32, self.given.to_string(), self.splits[id].0)))
        }

        fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
            assert!(matches!(limit, Limit::Rows(1..) | Limit::Bytes(1..)));
            self.splits.iter_mut().find(|(_, rows)| *rows > 0).unwrap().1 -= 1;
            self.given += 1;
            Ok(Slice::skipped(1, 10))
        }

        fn take_unread_splits(&mut self) -> UnreadSplits {
            UnreadSplits::default()
        }

        fn is_replicated(&self) -> bool {
            true
        }
    }

    /// For each batch, each row's number and partition.
    fn assign(
        splits: &[(Divisibility, u64)],
        waiting: fn(u64) -> Waiting,
        request: ReadRequest,
    ) -> Vec<Vec<(String, u32)>> {
        let mut assigner = Assigner::new(Box::new(Counting { splits: splits.to_vec(), waiting, given: 0 }), &request);
        let mut batches = Vec::new();
        while assigner.next_batch().unwrap() {
            let tasks = std::iter::from_fn(|| assigner.next_task().unwrap());
            batches.push(tasks.map(|task| (task.path, task.partition)).collect());
        }
        batches
    }

    const IN_BYTES: fn(u64) -> Waiting = |rows| Waiting::Bytes(10 * rows);

    #[test]
    fn batches_and_partitions_are_cut_by_what_is_waiting() {
        use Divisibility::*;
        type Case<'a> = (&'a [(Divisibility, u64)], fn(u64) -> Waiting, Option<u64>, &'a str);
        let cases: [Case; 8] = [
            (&[(Divisible, 7)], Waiting::Rows, None, "0001112"),
            (&[(Divisible, 7)], Waiting::ExactRows, None, "0001122"),
            (&[(Divisible, 2), (Divisible, 5)], IN_BYTES, None, "0001122"),
            (&[(Divisible, 7)], IN_BYTES, Some(5), "00112 00"),
            (&[(Divisible, 7)], Waiting::ExactRows, Some(5), "00112 01"),
            (&[(Whole, 5), (Divisible, 2)], Waiting::Rows, None, "0000012"),
            (&[(Divisible, 2), (Whole, 5)], IN_BYTES, Some(4), "0011 000"),
            (&[(ById, 1), (ById, 0), (ById, 3)], Waiting::Rows, None, "0222"),
        ];
        for (splits, waiting, batch_rows, expected) in cases {
            let batches = assign(splits, waiting, ReadRequest { batch_rows, partitions: 3, ..ReadRequest::default() });
            let digits = |batch: &Vec<(String, u32)>| batch.iter().map(|row| row.1.to_string()).collect::<String>();
            assert_eq!(batches.iter().map(digits).collect::<Vec<_>>().join(" "), expected);
        }
    }

    #[test]
    fn the_shares_of_processes_make_up_each_batch_in_order() {
        let splits = [(Divisibility::Divisible, 9), (Divisibility::Divisible, 14)];
        for waiting in [Waiting::Rows, Waiting::ExactRows, IN_BYTES] {
            for (batch_rows, count) in [(None, 2), (None, 5), (Some(10), 3), (Some(2), 4)] {
                let request = |share| ReadRequest { batch_rows, partitions: 4, share, ..ReadRequest::default() };
                let shares: Vec<_> =
                    (0..count).map(|index| assign(&splits, waiting, request(Share { index, count }))).collect();
                for (number, batch) in assign(&splits, waiting, request(Share::ALL)).into_iter().enumerate() {
                    assert_eq!(shares.iter().flat_map(|share| share[number].clone()).collect::<Vec<_>>(), batch);
                }
            }
        }
    }
}
