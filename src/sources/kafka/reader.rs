//! Polls a topic, and gives its messages in blocks.
//!
//! An offset counts as read once it is polled, so no more is polled than the batch has room for. A followed batch starts
//! with a message, and takes what the broker had by then, up to its size. A source that ends reads up to the offsets that
//! the topic had at the start.
//!
//! Kafka's partition P goes to trq's partition `P % N`, and blocks must come in the order of trq's partitions. So a batch
//! of limited size is polled whole and then sorted. Any other reads only the Kafka partitions of one of trq's at a time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::{Message, Offset};

use super::OpenTopic;
use super::decode::{Block, BlockDecoder};
use super::offsets::{Offsets, ids_differ};
use crate::formats::{Limit, ReadRequest, Slice};
use crate::kafka::{Consumer, Event, MetadataClient, READ_COMMITTED, failure, failure_with_help, is_permanent};
use crate::sources::{
    Backlog, BatchSize, Divisibility, ProgressChanges, Resume, Split, SplitReader, UnreadSplits, Waiting, Wake,
};
use crate::support::Ticker;
use crate::support::outage::Outage;
use crate::support::{IoError, clock};

/// How often a followed topic is asked whether it has new partitions, or a new id.
const METADATA_PERIOD: Duration = Duration::from_secs(1);
/// A followed batch closes if the messages that the broker reported do not come for this long.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a check of the topic's id holds. Deleting a topic, making it anew and fetching from it takes longer.
const ID_CHECK_PERIOD: Duration = Duration::from_millis(50);
const SHORT_POLL: Duration = Duration::from_millis(1);
const LONG_POLL: Duration = Duration::from_millis(20);
/// Bounds the memory of blocks that are not yet full, however many partitions there are.
const MAX_OPEN_BYTES: usize = 16 << 20;

pub struct TopicReader {
    client: Arc<MetadataClient>,
    consumer: Consumer,
    offsets: Offsets,
    decoder: Arc<BlockDecoder>,
    request: ReadRequest,
    following: Option<Following>,
    /// The clock before the brokers were first asked where the partitions end.
    started_at: i64,
    /// How many assigned partitions are yet to reach their ends, in a source that ends.
    unfinished: usize,
    /// The size of the partitions' blocks.
    open_bytes: usize,
    /// The blocks that are closed, and can be given out.
    ready: VecDeque<Block>,
    /// How many rows the current batch has taken.
    rows: u64,
    is_filling: bool,
    /// The mean size of a message in the last block, to estimate the backlog.
    message_bytes: usize,
    /// Types are binding only once a row was read with them.
    unsaved_fields: Option<(String, String)>,
    has_read: bool,
    id_checked_at: Instant,
    outage: Outage,
}

struct Following {
    /// The earliest offset of each partition, once there are more than at the start.
    start_offsets: Arc<Mutex<Vec<i64>>>,
    /// Set once the topic has another id than at the start.
    is_recreated: Arc<AtomicBool>,
    /// The partitions that had a backlog after the last batch, and so hold the watermark back.
    held_back_by: Vec<u32>,
    /// `None` until `event_time` asks for it, since it costs a request in each period.
    last_look: Arc<Mutex<Option<Look>>>,
    _ticker: Ticker,
}

/// Where the partitions ended. A consumer that gives no message cannot tell a quiet topic from an outage, and this can.
#[derive(Default)]
struct Look {
    /// The clock before the request, or `None` if the brokers did not answer.
    at: Option<i64>,
    ends: Vec<i64>,
}

impl Look {
    fn take(client: &MetadataClient, partitions: usize) -> Look {
        let at = Some(clock());
        client.offsets(partitions, Offset::End).map_or_else(|_| Look::default(), |ends| Look { at, ends })
    }
}

impl Following {
    fn start(client: Arc<MetadataClient>, offsets: &Offsets, wake: Wake) -> Result<Following, IoError> {
        let (mut known, topic_id) = (offsets.partitions.len(), offsets.topic_id.clone());
        let is_recreated = Arc::new(AtomicBool::new(false));
        let shared_is_recreated = is_recreated.clone();
        let start_offsets = Arc::new(Mutex::new(Vec::new()));
        let (shared, mut outage) = (start_offsets.clone(), Outage::default());
        let last_look = Arc::new(Mutex::new(None));
        let shared_look = last_look.clone();
        let ticker = Ticker::start(METADATA_PERIOD, move || {
            if shared_look.lock().is_some() {
                let look = Look::take(&client, known);
                *shared_look.lock() = Some(look);
            }
            match client.count_brokers_and_partitions() {
                Ok((_, 0)) => outage.note(&format_args!("{:?} no longer exists", client.topic)),
                Ok((_, partitions)) if partitions > known => {
                    if let Ok(starts) = client.offsets(partitions, Offset::Beginning) {
                        (known, *shared.lock()) = (partitions, starts);
                    }
                }
                _ => {}
            }
            if topic_id.is_some() && client.topic_id().is_ok_and(|id| ids_differ(topic_id.as_ref(), id.as_ref())) {
                shared_is_recreated.store(true, Relaxed);
            }
            client.poll_errors();
            wake();
        });
        let _ticker = ticker.map_err(|error| failure(format!("cannot start a thread: {error}")))?;
        Ok(Following { start_offsets, is_recreated, held_back_by: Vec::new(), last_look, _ticker })
    }
}

impl TopicReader {
    pub(super) fn new(topic: &OpenTopic, request: &ReadRequest, resume: Resume) -> Result<TopicReader, IoError> {
        let OpenTopic { source, client, codec, message_fields, .. } = topic;
        let started_at = clock();
        let offsets = Offsets::resume(source, client, &resume, request.share)?;
        let wake = if source.follows && !resume.drains { Some(resume.wake) } else { None };
        let start_following = |wake| Following::start(client.clone(), &offsets, wake);
        Ok(TopicReader {
            consumer: Consumer::new(&source.topic, READ_COMMITTED, wake.clone())?,
            following: wake.map(start_following).transpose()?,
            started_at,
            client: client.clone(),
            offsets,
            decoder: Arc::new(BlockDecoder::new(source, &**codec, message_fields, request)),
            request: request.clone(),
            unfinished: 0,
            open_bytes: 0,
            ready: VecDeque::new(),
            rows: 0,
            is_filling: false,
            message_bytes: 1,
            unsaved_fields: message_fields.entry_unless_in(&resume.progress),
            has_read: false,
            id_checked_at: Instant::now(),
            outage: Outage::default(),
        })
    }

    /// Has the consumer start on the partitions that are next, and says whether any is being read.
    fn assign(&mut self) -> Result<bool, IoError> {
        if let Some(following) = &self.following {
            for start in following.start_offsets.lock().drain(..).skip(self.offsets.partitions.len()) {
                self.offsets.add_partition(start, None, start);
            }
        }
        if self.unfinished > 0 {
            return Ok(true);
        }
        let (partitions, follows) = (&mut self.offsets.partitions, self.following.is_some());
        let mut due: Vec<usize> = (0..partitions.len()).collect();
        due.retain(|&number| {
            let partition = &partitions[number];
            partition.is_local && !partition.is_assigned && (follows || partition.backlog() > 0)
        });
        // A followed source always has a limit, so it reads all its partitions at once.
        if self.request.batch_rows.is_none() {
            let targets = self.request.partitions.max(1) as usize;
            let first = due.iter().map(|number| number % targets).min();
            due.retain(|number| Some(number % targets) == first);
        }
        self.consumer.assign(due.iter().map(|&number| (number, partitions[number].next)))?;
        for &number in &due {
            partitions[number].is_assigned = true;
        }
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
                let partition = &mut self.offsets.partitions[number];
                if follows || message.offset() < partition.end {
                    (partition.next, partition.is_at_eof) = (message.offset() + 1, false);
                    if !self.decoder.is_tombstone(&message) || self.decoder.keeps_tombstones {
                        partition.block.push(&message, &self.decoder);
                        (self.rows, self.open_bytes) = (self.rows + 1, self.open_bytes + message.payload_len());
                    }
                }
                (number, message.offset() + 1 >= partition.end)
            }
            Some(Event::End(number)) => {
                self.offsets.partitions[number].is_at_eof = true;
                (number, true)
            }
            Some(Event::Retrying(reason)) => {
                self.outage.note(&reason);
                return Ok(true);
            }
            None => return Ok(false),
        };
        let partition = &mut self.offsets.partitions[number];
        let values = &partition.block.values;
        if has_ended && !follows && partition.is_assigned {
            (partition.is_assigned, partition.next) = (false, partition.end);
            self.unfinished -= 1;
            self.close_block(number);
            self.consumer.unassign(number)?;
        } else if values.len() >= self.request.morsel_rows || values.bytes() >= self.request.chunk_bytes {
            self.close_block(number);
        } else if self.open_bytes > MAX_OPEN_BYTES {
            (0..self.offsets.partitions.len()).for_each(|number| self.close_block(number));
        }
        Ok(true)
    }

    fn close_block(&mut self, partition: usize) {
        let block = &mut self.offsets.partitions[partition].block;
        if block.values.len() > 0 {
            self.open_bytes -= block.values.bytes();
            self.message_bytes = block.values.bytes() / block.values.len() + 1;
            let mut block = std::mem::take(block);
            block.partition = partition;
            self.ready.push_back(block);
        }
    }

    /// Moves a followed source past the markers of transactions, and the aborted records before them.
    fn skip_markers(&mut self) {
        if self.following.is_some() {
            for (number, position) in self.consumer.positions() {
                let partition = &mut self.offsets.partitions[number];
                partition.next = partition.next.max(position);
            }
        }
    }

    fn splits_with_backlog(&self) -> Vec<u32> {
        let partitions = &self.offsets.partitions;
        (0..partitions.len() as u32).filter(|&split| partitions[split as usize].backlog() > 0).collect()
    }

    /// Waits for an event that is due in this batch, and says whether there was one.
    fn wait_for_more(&mut self) -> Result<bool, IoError> {
        let start = Instant::now();
        loop {
            self.skip_markers();
            let has_more =
                if self.following.is_some() { !self.splits_with_backlog().is_empty() } else { self.assign()? };
            if !has_more {
                return Ok(false);
            } else if self.poll(LONG_POLL)? {
                return Ok(true);
            } else if self.following.is_some() && start.elapsed() > STALL_TIMEOUT {
                for partition in self.offsets.partitions.iter_mut().filter(|partition| partition.is_at_eof) {
                    partition.empty_until = partition.end;
                }
                return Ok(false);
            }
        }
    }

    /// Goes on until the batch is complete, or until a block can be given out.
    fn fill(&mut self) -> Result<(), IoError> {
        let must_sort = self.request.batch_rows.is_some() && self.request.partitions > 1;
        let max_rows = self.request.batch_rows.unwrap_or(u64::MAX);
        while self.is_filling && (must_sort || self.ready.is_empty() || self.rows >= max_rows) {
            if !(self.rows < max_rows && (self.poll(Duration::ZERO)? || self.wait_for_more()?)) {
                self.check_topic_id()?;
                self.stop_filling();
            }
        }
        Ok(())
    }

    /// The client follows a topic's name, and so would go on at the old offsets in a topic that was made anew. This comes
    /// after a batch's last poll, so that no such message is committed.
    fn check_topic_id(&mut self) -> Result<(), IoError> {
        if self.offsets.topic_id.is_none() || self.id_checked_at.elapsed() < ID_CHECK_PERIOD {
            return Ok(());
        }
        let id = loop {
            self.id_checked_at = Instant::now();
            match self.client.topic_id() {
                Ok(id) => break id,
                Err(error) if error.rdkafka_error_code().is_some_and(is_permanent) => {
                    return Err(failure(format!("cannot read {:?}: {error}", self.client.topic)));
                }
                Err(error) => self.outage.wait(&format_args!("cannot read {:?}: {error}", self.client.topic))?,
            }
        };
        if ids_differ(self.offsets.topic_id.as_ref(), id.as_ref()) { Err(self.recreated()) } else { Ok(()) }
    }

    fn recreated(&self) -> IoError {
        let message = format!("{:?} was deleted and made anew during the run", self.client.topic);
        failure_with_help(message, "with a checkpoint, `--accept-change` goes on from its earliest messages")
    }

    /// Makes all that was polled ready, in the order of trq's partitions.
    fn stop_filling(&mut self) {
        self.is_filling = false;
        self.skip_markers();
        (0..self.offsets.partitions.len()).for_each(|number| self.close_block(number));
        let targets = self.request.partitions.max(1) as usize;
        self.ready.make_contiguous().sort_by_key(|block| block.partition % targets);
        let with_backlog = self.splits_with_backlog();
        if let Some(following) = &mut self.following {
            following.held_back_by = with_backlog;
        }
    }

    /// Also starts a batch with no rows, if a backlog that has held windows back proves to have none.
    fn start_followed_batch(&mut self) -> Result<bool, IoError> {
        if self.following.as_ref().is_some_and(|following| following.is_recreated.load(Relaxed)) {
            return Err(self.recreated());
        }
        self.assign()?;
        // With no time to wait, a poll that meets an event of the client's own says that there is nothing.
        while self.rows == 0 && self.poll(SHORT_POLL)? {}
        let held_back_by = self.following.as_ref().map_or(Vec::new(), |following| following.held_back_by.clone());
        while self.rows == 0 && !held_back_by.is_empty() && self.wait_for_more()? {}
        if self.rows == 0 {
            self.skip_markers();
            return Ok(held_back_by.iter().any(|&split| self.offsets.partitions[split as usize].backlog() == 0));
        }
        self.fetch_end_offsets()?;
        Ok(true)
    }

    /// Retries until the brokers answer, since a partition whose backlog is unknown would not hold windows back.
    fn fetch_end_offsets(&mut self) -> Result<(), IoError> {
        let ends = loop {
            match self.client.offsets(self.offsets.partitions.len(), Offset::End) {
                Ok(ends) => break ends,
                Err(error) => self.outage.wait(&format_args!("cannot read {:?}: {error}", self.client.topic))?,
            }
        };
        for (partition, end) in self.offsets.partitions.iter_mut().zip(ends) {
            partition.is_at_eof &= end <= partition.end;
            partition.end = end;
        }
        Ok(())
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
        Ok(partition
            .map(|partition| Split::new(partition as u32, self.decoder.split_name(partition), Divisibility::ById)))
    }

    fn take(&mut self, _: Limit) -> Result<Slice, IoError> {
        let block = self.ready.pop_front().expect("a split was named");
        self.has_read = true;
        self.outage.end(&format_args!("Kafka at {}", self.client.topic.brokers));
        let (rows, bytes, decoder) = (block.values.len(), block.values.bytes(), self.decoder.clone());
        let shared = Arc::new((decoder, block));
        let located = shared.clone();
        let morsels = std::iter::once_with(move || shared.0.decode(&shared.1)).flatten();
        let slice = Slice::new(rows as u64, bytes as u64, Box::new(morsels));
        Ok(slice.with_locator(move |row| located.0.locate(&located.1, row)))
    }

    fn end_batch(&mut self, _: &BatchSize) {
        if self.is_filling {
            self.stop_filling();
        }
        self.rows = 0;
    }

    fn take_progress(&mut self) -> ProgressChanges {
        let mut changes = self.offsets.take_changes();
        if self.has_read
            && let Some((key, text)) = self.unsaved_fields.take()
        {
            changes.insert(key, Some(text));
        }
        changes
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.offsets.notices)
    }

    fn backlog(&self) -> Backlog {
        let messages: i64 = self.offsets.partitions.iter().map(|partition| partition.backlog()).sum();
        Backlog { bytes: messages as u64 * self.message_bytes as u64, splits: self.splits_with_backlog() }
    }

    fn take_unread_splits(&mut self) -> UnreadSplits {
        let mut others: BTreeSet<u32> = self.splits_with_backlog().into_iter().collect();
        let mut looked_at = Some(self.started_at);
        if let Some(following) = &self.following {
            let mut look = following.last_look.lock();
            let look = look.get_or_insert(Look { at: looked_at, ends: Vec::new() });
            looked_at = look.at;
            for (number, (partition, &end)) in self.offsets.partitions.iter().zip(&look.ends).enumerate() {
                if partition.backlog_before(end) > 0 {
                    others.insert(number as u32);
                }
            }
        }
        UnreadSplits { others, looked_at, ..UnreadSplits::default() }
    }

    fn awaited_splits(&self) -> Vec<u32> {
        (0..self.offsets.partitions.len() as u32).collect()
    }

    fn is_followed(&self) -> bool {
        self.following.is_some()
    }
}
