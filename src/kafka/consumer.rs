//! Reads chosen partitions from chosen offsets. It joins no group and commits nothing: offsets are the checkpoint's.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Complaints, config, failure, is_lasting, refusal};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::CONNECT_TIMEOUT;

/// The library's own pause when its queue is full, a second, would leave it empty most of the time.
const DEFAULTS: [(&str, &str); 3] =
    [("group.id", "trq"), ("fetch.queue.backoff.ms", "5"), ("queued.min.messages", "250000")];

pub struct Consumer {
    topic: Topic,
    client: BaseConsumer<Complaints>,
}

pub enum Event<'a> {
    Message(BorrowedMessage<'a>),
    /// The partition had no more, some time after it was assigned.
    End(usize),
    /// The client is trying again by itself.
    Trouble(String),
}

impl Consumer {
    /// `wake` is called when there is something to poll. Without it, no fetch waits long for messages that may yet come.
    pub fn new(
        topic: &Topic,
        reads_uncommitted: bool,
        wake: Option<Box<dyn Fn() + Send + Sync>>,
    ) -> Result<Consumer, IoError> {
        let wait = ("fetch.wait.max.ms", if wake.is_some() { "200" } else { "10" });
        let mut client: BaseConsumer<Complaints> = config(topic, &[&DEFAULTS[..], &[wait]].concat())
            .set("isolation.level", if reads_uncommitted { "read_uncommitted" } else { "read_committed" })
            .set("auto.offset.reset", "error")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true")
            .create_with_context(Complaints::default())
            .map_err(|error| failure(format!("cannot set up a client of {topic:?}: {error}")))?;
        wake.into_iter().for_each(|wake| client.set_nonempty_callback(wake));
        Ok(Consumer { topic: topic.clone(), client })
    }

    fn failed(&self, error: KafkaError) -> IoError {
        failure(format!("cannot read {:?}: {}", self.topic, self.client.context().explain(&error)))
    }

    fn list(&self, offsets: impl IntoIterator<Item = (usize, i64)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic.name, partition as i32, Offset::Offset(offset))
                .expect("no offset is negative");
        }
        list
    }

    /// Starts on these partitions too, each at its offset.
    pub fn add(&self, offsets: impl IntoIterator<Item = (usize, i64)>) -> Result<(), IoError> {
        let list = self.list(offsets);
        if list.count() == 0 {
            Ok(())
        } else {
            self.client.incremental_assign(&list).map_err(|error| self.failed(error))
        }
    }

    pub fn remove(&self, partition: usize) -> Result<(), IoError> {
        self.client.incremental_unassign(&self.list([(partition, 0)])).map_err(|error| self.failed(error))
    }

    /// For the partitions that have given anything: the offset after the last message polled, or transaction marker passed.
    pub fn positions(&self) -> Vec<(usize, i64)> {
        let list = self.client.position().unwrap_or_default();
        let known = |it: &rdkafka::topic_partition_list::TopicPartitionListElem| match it.offset() {
            Offset::Offset(offset) => Some((it.partition() as usize, offset)),
            _ => None,
        };
        list.elements().iter().filter_map(known).collect()
    }

    #[inline]
    pub fn poll(&self, wait: Duration) -> Result<Option<Event<'_>>, IoError> {
        match self.client.poll(wait) {
            None => Ok(None),
            Some(Ok(message)) => Ok(Some(Event::Message(message))),
            Some(Err(error)) => self.interpret(error),
        }
    }

    #[cold]
    fn interpret(&self, error: KafkaError) -> Result<Option<Event<'_>>, IoError> {
        use RDKafkaErrorCode::*;
        match (&error, error.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(partition), _) => Ok(Some(Event::End(*partition as usize))),
            (_, Some(AutoOffsetReset | OffsetOutOfRange)) => Err(refusal(
                format!(
                    "{:?} no longer has the offsets to go on from: {}",
                    self.topic,
                    self.client.context().explain(&error)
                ),
                "`--accept-change` goes on from the earliest messages that it has",
            )),
            // The library asks for the group's coordinator, which nothing here needs.
            (_, Some(GroupAuthorizationFailed)) => Ok(None),
            (KafkaError::MessageConsumptionFatal(_), _) => Err(self.failed(error)),
            (_, Some(code)) if is_lasting(code) => Err(self.failed(error)),
            _ => Ok(Some(Event::Trouble(self.failed(error).to_string()))),
        }
    }

    /// Shows `take` the messages at these offsets of each partition, until it says false. The broker must not stay silent.
    pub fn read(&self, ranges: &[Range<i64>], mut take: impl FnMut(&BorrowedMessage) -> bool) -> Result<(), IoError> {
        let mut is_open: Vec<bool> = ranges.iter().map(|range| !range.is_empty()).collect();
        self.add(ranges.iter().map(|range| range.start).enumerate().filter(|(partition, _)| is_open[*partition]))?;
        let (mut open, mut heard_at) = (is_open.iter().filter(|is_open| **is_open).count(), Instant::now());
        while open > 0 {
            let ended = match self.poll(CONNECT_TIMEOUT / 10)? {
                Some(Event::Message(message)) => {
                    let (partition, end) = (message.partition() as usize, ranges[message.partition() as usize].end);
                    if message.offset() < end && !take(&message) {
                        break;
                    }
                    (message.offset() + 1 >= end).then_some(partition)
                }
                Some(Event::End(partition)) => Some(partition),
                _ if heard_at.elapsed() < CONNECT_TIMEOUT => continue,
                _ => return Err(failure(format!("cannot read {:?}: its brokers do not answer", self.topic))),
            };
            heard_at = Instant::now();
            if let Some(partition) = ended.filter(|&partition| std::mem::take(&mut is_open[partition])) {
                self.remove(partition)?;
                open -= 1;
            }
        }
        (0..ranges.len()).filter(|&partition| is_open[partition]).try_for_each(|partition| self.remove(partition))
    }
}

/// The library would look only ten times a second whether it has closed.
impl Drop for Consumer {
    fn drop(&mut self) {
        if self.client.close_queue().is_ok() {
            while !self.client.closed() {
                self.client.poll(Duration::from_millis(1));
            }
        }
    }
}
