//! Polls a topic, and gives its messages in blocks.
//!
//! An offset counts as read once it is polled, so no more is polled than the batch has room for.
//! A followed batch starts with a message, and takes what the broker had by then, up to its size. A source that ends reads
//! up to the offsets that the topic had at the start. Either way, tasks must come in the order of trq's partitions. So a
//! batch of limited size is gathered first, and any other reads the topic's partitions for one of trq's at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;

use super::block::Block;
use super::decode::Decoder;
use super::offsets::Offsets;
use crate::formats::{Limit, ReadRequest, Slice};
use crate::kafka::{Cluster, Consumer, Edge, Event, failure};
use crate::sources::{Backlog, BatchSize, Placement, ProgressChanges, Split, SplitReader, Waiting};
use crate::support::IoError;
use crate::support::Ticker;
use crate::support::outage::Outage;

/// How often a followed topic is asked whether it has new partitions.
const METADATA_PERIOD: Duration = Duration::from_secs(1);
/// A followed batch closes if the messages that the broker told of do not come for this long.
const STALL: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(1);
const POLL: Duration = Duration::from_millis(20);
/// Bounds the memory of blocks that are not yet full, however many partitions there are.
const MAX_OPEN_BYTES: usize = 16 << 20;

pub struct TopicReader {
    cluster: Arc<Cluster>,
    consumer: Consumer,
    offsets: Offsets,
    decoder: Arc<Decoder>,
    request: ReadRequest,
    following: Option<Following>,
    /// By partition: whether the consumer reads it.
    is_assigned: Vec<bool>,
    /// How many of those are yet to reach their ends, in a source that ends.
    unfinished: usize,
    open: Vec<Block>,
    open_bytes: usize,
    ready: VecDeque<Block>,
    /// How many rows the batch in hand has taken.
    rows: u64,
    is_filling: bool,
    message_bytes: usize,
    /// Types are binding only once a row was read with them.
    unsaved_fields: Option<(String, String)>,
    has_read: bool,
    outage: Outage,
}

struct Following {
    /// The earliest offset of each partition, once there are more than at the start.
    grown: Arc<Mutex<Vec<i64>>>,
    /// The partitions that the last batch told of as having a backlog.
    held_back_by: Vec<u32>,
    _ticker: Ticker,
}

impl Following {
    fn start(cluster: Arc<Cluster>, mut known: usize, wake: Arc<dyn Fn() + Send + Sync>) -> Result<Following, IoError> {
        let grown = Arc::new(Mutex::new(Vec::new()));
        let (shared, mut absence) = (grown.clone(), Outage::default());
        let look = move || {
            let partitions = cluster.count().map(|(_, partitions)| partitions);
            if let Ok(0) = partitions {
                absence.note(&format_args!("{:?} no longer exists", cluster.topic));
            }
            let partitions = partitions.unwrap_or(0);
            if let Some(Ok(earliest)) = (partitions > known).then(|| cluster.offsets(partitions, Edge::Earliest)) {
                (known, *shared.lock()) = (partitions, earliest);
            }
            cluster.hear();
            wake();
        };
        let ticker =
            Ticker::start(METADATA_PERIOD, look).map_err(|error| failure(format!("cannot start a thread: {error}")))?;
        Ok(Following { grown, held_back_by: Vec::new(), _ticker: ticker })
    }
}

impl TopicReader {
    /// With `wake` it follows.
    pub fn new(
        cluster: Arc<Cluster>,
        offsets: Offsets,
        decoder: Decoder,
        request: ReadRequest,
        wake: Option<Arc<dyn Fn() + Send + Sync>>,
        unsaved_fields: Option<(String, String)>,
    ) -> Result<TopicReader, IoError> {
        let on_message = wake.clone().map(|wake| Box::new(move || wake()) as Box<dyn Fn() + Send + Sync>);
        Ok(TopicReader {
            consumer: Consumer::new(&cluster.topic, false, on_message)?,
            following: wake
                .map(|wake| Following::start(cluster.clone(), offsets.partitions.len(), wake))
                .transpose()?,
            cluster,
            offsets,
            decoder: Arc::new(decoder),
            request,
            is_assigned: Vec::new(),
            unfinished: 0,
            open: Vec::new(),
            open_bytes: 0,
            ready: VecDeque::new(),
            rows: 0,
            is_filling: false,
            message_bytes: 1,
            unsaved_fields,
            has_read: false,
            outage: Outage::default(),
        })
    }

    fn place_of(&self, partition: usize) -> u32 {
        partition as u32 % self.request.partitions.max(1)
    }

    /// Starts on the partitions whose turn it is, and says whether any is being read.
    fn assign(&mut self) -> Result<bool, IoError> {
        let grown = self.following.as_ref().map(|following| std::mem::take(&mut *following.grown.lock()));
        grown
            .unwrap_or_default()
            .into_iter()
            .skip(self.offsets.partitions.len())
            .for_each(|it| self.offsets.add_partition(it));
        let (partitions, follows) = (&self.offsets.partitions, self.following.is_some());
        if self.unfinished > 0 || (follows && self.is_assigned.len() == partitions.len()) {
            return Ok(true);
        }
        self.is_assigned.resize(partitions.len(), false);
        self.open.resize_with(partitions.len(), Block::default);
        let mut due: Vec<usize> = (0..partitions.len())
            .filter(|&it| partitions[it].is_own && !self.is_assigned[it] && (follows || partitions[it].backlog() > 0))
            .collect();
        if self.request.batch_rows.is_none() {
            let first = due.iter().map(|&partition| self.place_of(partition)).min();
            due.retain(|&partition| Some(self.place_of(partition)) == first);
        }
        self.consumer.add(due.iter().map(|&partition| (partition, partitions[partition].next)))?;
        due.iter().for_each(|&partition| self.is_assigned[partition] = true);
        self.unfinished = if follows { 0 } else { due.len() };
        Ok(follows || !due.is_empty())
    }

    /// Takes in one event, and says whether there was any.
    #[inline]
    fn poll(&mut self, wait: Duration) -> Result<bool, IoError> {
        let follows = self.following.is_some();
        let (number, has_ended) = match self.consumer.poll(wait)? {
            Some(Event::Message(message)) => {
                let number = message.partition() as usize;
                let (partition, block) = (&mut self.offsets.partitions[number], &mut self.open[number]);
                if follows || message.offset() < partition.end {
                    (partition.next, partition.has_run_dry) = (message.offset() + 1, false);
                    if message.payload().is_some() || self.decoder.keeps_tombstones {
                        block.push(&message, self.decoder.wants_metadata());
                        (self.rows, self.open_bytes) = (self.rows + 1, self.open_bytes + message.payload_len());
                    }
                }
                (number, message.offset() + 1 >= partition.end)
            }
            Some(Event::End(number)) => {
                self.offsets.partitions[number].has_run_dry = true;
                (number, true)
            }
            Some(Event::Trouble(trouble)) => {
                self.outage.note(&trouble);
                return Ok(true);
            }
            None => return Ok(false),
        };
        if has_ended && !follows {
            self.finish(number)?;
        }
        let block = &self.open[number];
        if block.values.len() >= self.request.morsel_rows || block.values.bytes() >= self.request.chunk_bytes {
            self.close_block(number);
        } else if self.open_bytes > MAX_OPEN_BYTES {
            (0..self.open.len()).for_each(|number| self.close_block(number));
        }
        Ok(true)
    }

    fn finish(&mut self, number: usize) -> Result<(), IoError> {
        if std::mem::take(&mut self.is_assigned[number]) {
            self.offsets.partitions[number].next = self.offsets.partitions[number].end;
            self.unfinished -= 1;
            self.close_block(number);
            self.consumer.remove(number)?;
        }
        Ok(())
    }

    fn close_block(&mut self, partition: usize) {
        let values = &self.open[partition].values;
        if values.len() > 0 {
            self.open_bytes -= values.bytes();
            self.message_bytes = values.bytes() / values.len() + 1;
            self.ready.push_back(Block { partition, ..std::mem::take(&mut self.open[partition]) });
        }
    }

    /// Moves a followed source past the markers of transactions, and the aborted records before them.
    fn pass_markers(&mut self) {
        for (number, position) in self.following.iter().flat_map(|_| self.consumer.positions()) {
            let partition = &mut self.offsets.partitions[number];
            partition.next = partition.next.max(position);
        }
    }

    fn splits_with_backlog(&self) -> Vec<u32> {
        (0..)
            .zip(&self.offsets.partitions)
            .filter(|(_, partition)| partition.backlog() > 0)
            .map(|(split, _)| split)
            .collect()
    }

    /// Waits for an event that is due in this batch, and says whether there was one.
    fn wait_for_more(&mut self) -> Result<bool, IoError> {
        let start = Instant::now();
        loop {
            self.pass_markers();
            let has_more =
                if self.following.is_some() { !self.splits_with_backlog().is_empty() } else { self.assign()? };
            if !has_more {
                return Ok(false);
            } else if self.poll(POLL)? {
                return Ok(true);
            } else if self.following.is_some() && start.elapsed() > STALL {
                self.offsets.partitions.iter_mut().filter(|it| it.has_run_dry).for_each(|it| it.empty_until = it.end);
                return Ok(false);
            }
        }
    }

    /// Goes on until the batch is complete, or until a block can be given out.
    fn fill(&mut self) -> Result<(), IoError> {
        let gathers = self.request.batch_rows.is_some() && self.request.partitions > 1;
        while self.is_filling && (gathers || self.ready.is_empty()) {
            let has_room = self.rows < self.request.batch_rows.unwrap_or(u64::MAX);
            if !(has_room && (self.poll(Duration::ZERO)? || self.wait_for_more()?)) {
                self.stop_filling();
            }
        }
        Ok(())
    }

    /// Makes all that was polled ready, in the order of trq's partitions.
    fn stop_filling(&mut self) {
        self.is_filling = false;
        self.pass_markers();
        (0..self.open.len()).for_each(|number| self.close_block(number));
        let places = self.request.partitions.max(1) as usize;
        self.ready.make_contiguous().sort_by_key(|block| block.partition % places);
        let with_backlog = self.splits_with_backlog();
        if let Some(following) = &mut self.following {
            following.held_back_by = with_backlog;
        }
    }

    /// Also starts a batch with no rows, if a backlog that has held windows back proves to have none.
    fn start_followed_batch(&mut self) -> Result<bool, IoError> {
        self.assign()?;
        // With no time to wait, a poll that meets an event of the client's own says that there is nothing.
        while self.rows == 0 && self.poll(GLANCE)? {}
        let held_back_by = self.following.as_ref().map_or(Vec::new(), |following| following.held_back_by.clone());
        while self.rows == 0 && !held_back_by.is_empty() && self.wait_for_more()? {}
        if self.rows == 0 {
            self.pass_markers();
            return Ok(held_back_by.iter().any(|&split| self.offsets.partitions[split as usize].backlog() == 0));
        }
        self.learn_ends();
        Ok(true)
    }

    /// A batch cannot go on without them, since a partition whose backlog is unknown would not hold windows back.
    fn learn_ends(&mut self) {
        let ends = loop {
            match self.cluster.offsets(self.offsets.partitions.len(), Edge::End) {
                Ok(ends) => break ends,
                Err(error) => self.outage.wait(&format_args!("cannot read {:?}: {error}", self.cluster.topic)),
            }
        };
        for (partition, end) in self.offsets.partitions.iter_mut().zip(ends) {
            partition.has_run_dry &= end <= partition.end;
            partition.end = end;
        }
    }
}

impl SplitReader for TopicReader {
    fn start_batch(&mut self) -> Result<Option<Waiting>, IoError> {
        if self.following.is_some() {
            self.is_filling = self.start_followed_batch()?;
        } else {
            while self.rows == 0 && self.wait_for_more()? {}
            self.is_filling = self.rows > 0;
        }
        Ok(if self.is_filling { Some(Waiting::Rows(self.rows)) } else { None })
    }

    fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        self.fill()?;
        let partition = self.ready.front().map(|block| block.partition);
        Ok(partition.map(|partition| Split::new(partition as u32, self.decoder.path(partition), Placement::ById)))
    }

    fn take(&mut self, _: Limit) -> Result<Slice, IoError> {
        let block = self.ready.pop_front().expect("a split was named");
        self.has_read = true;
        self.outage.end(&format_args!("Kafka at {}", self.cluster.topic.brokers));
        let (rows, bytes, decoder) = (block.values.len(), block.values.bytes(), self.decoder.clone());
        let morsels = std::iter::once_with(move || decoder.decode(&block)).flatten();
        Ok(Slice::new(rows as u64, bytes as u64, Box::new(morsels)))
    }

    fn end_batch(&mut self, _: &BatchSize) {
        if self.is_filling {
            self.stop_filling();
        }
        self.rows = 0;
    }

    fn take_progress(&mut self) -> ProgressChanges {
        let mut changes = self.offsets.take_changes();
        changes.extend(self.unsaved_fields.take_if(|_| self.has_read).map(|(key, text)| (key, Some(text))));
        changes
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.offsets.notices)
    }

    fn backlog(&self) -> Backlog {
        let messages: i64 = self.offsets.partitions.iter().map(|partition| partition.backlog()).sum();
        Backlog { bytes: messages as u64 * self.message_bytes as u64, splits: self.splits_with_backlog() }
    }

    fn is_followed(&self) -> bool {
        self.following.is_some()
    }
}
