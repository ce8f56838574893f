//! Reads chosen partitions from chosen offsets. It joins no group and commits nothing: offsets are the checkpoint's.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{ClientErrors, config, create_consumer, failure, failure_with_help, is_permanent};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::CONNECT_TIMEOUT;

/// The library's own pause when its queue is full, a second, would leave it empty most of the time.
const DEFAULTS: [(&str, &str); 3] =
    [("group.id", "trq"), ("fetch.queue.backoff.ms", "5"), ("queued.min.messages", "250000")];

pub struct Consumer {
    topic: Topic,
    client: BaseConsumer<ClientErrors>,
}

pub enum Event<'a> {
    Message(BorrowedMessage<'a>),
    /// The partition had no more, some time after it was assigned.
    End(usize),
    /// The client is trying again by itself.
    Retrying(String),
}

impl Consumer {
    /// `wake` is called when there is something to poll. Without it, no fetch waits long for messages that may yet come.
    pub fn new(topic: &Topic, isolation: &str, wake: Option<Arc<dyn Fn() + Send + Sync>>) -> Result<Consumer, IoError> {
        let wait = ("fetch.wait.max.ms", if wake.is_some() { "200" } else { "10" });
        let mut config = config(topic, &[&DEFAULTS[..], &[wait]].concat());
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        let mut client = create_consumer(topic, &mut config, isolation)?;
        if let Some(wake) = wake {
            client.set_nonempty_callback(move || wake());
        }
        Ok(Consumer { topic: topic.clone(), client })
    }

    fn failed(&self, error: KafkaError) -> IoError {
        failure(format!("cannot read {:?}: {}", self.topic, self.client.context().explain(&error)))
    }

    fn partition_list(&self, offsets: impl IntoIterator<Item = (usize, i64)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic.name, partition as i32, Offset::Offset(offset))
                .expect("no offset is negative");
        }
        list
    }

    /// Starts to read these partitions too, each at its offset.
    pub fn assign(&self, offsets: impl IntoIterator<Item = (usize, i64)>) -> Result<(), IoError> {
        let list = self.partition_list(offsets);
        if list.count() > 0 {
            self.client.incremental_assign(&list).map_err(|error| self.failed(error))?;
        }
        Ok(())
    }

    pub fn unassign(&self, partition: usize) -> Result<(), IoError> {
        self.client.incremental_unassign(&self.partition_list([(partition, 0)])).map_err(|error| self.failed(error))
    }

    /// For the partitions that have given anything: the offset after the last message polled, or transaction marker passed.
    pub fn positions(&self) -> Vec<(usize, i64)> {
        let mut positions = Vec::new();
        for element in self.client.position().unwrap_or_default().elements() {
            if let Offset::Offset(offset) = element.offset() {
                positions.push((element.partition() as usize, offset));
            }
        }
        positions
    }

    #[inline]
    pub fn poll(&self, wait: Duration) -> Result<Option<Event<'_>>, IoError> {
        match self.client.poll(wait) {
            None => Ok(None),
            Some(Ok(message)) => Ok(Some(Event::Message(message))),
            Some(Err(error)) => self.event_of_error(error),
        }
    }

    #[cold]
    fn event_of_error(&self, error: KafkaError) -> Result<Option<Event<'_>>, IoError> {
        use RDKafkaErrorCode::*;
        match (&error, error.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(partition), _) => Ok(Some(Event::End(*partition as usize))),
            (_, Some(AutoOffsetReset | OffsetOutOfRange)) => {
                let reason = self.client.context().explain(&error);
                let message = format!("{:?} no longer has the offsets to go on from: {reason}", self.topic);
                Err(failure_with_help(message, "`--accept-change` goes on from the earliest messages that it has"))
            }
            // The library asks for the group's coordinator, which nothing here needs.
            (_, Some(GroupAuthorizationFailed)) => Ok(None),
            (KafkaError::MessageConsumptionFatal(_), _) => Err(self.failed(error)),
            (_, Some(code)) if is_permanent(code) => Err(self.failed(error)),
            _ => Ok(Some(Event::Retrying(self.failed(error).to_string()))),
        }
    }

    /// Calls `take` with the messages in each partition's range, until it returns false. Silent brokers are an error.
    pub fn read(&self, ranges: &[Range<i64>], mut take: impl FnMut(&BorrowedMessage) -> bool) -> Result<(), IoError> {
        let mut unfinished: BTreeSet<usize> = (0..ranges.len()).filter(|&number| !ranges[number].is_empty()).collect();
        self.assign(unfinished.iter().map(|&partition| (partition, ranges[partition].start)))?;
        let mut last_event = Instant::now();
        while !unfinished.is_empty() {
            let (partition, has_ended) = match self.poll(CONNECT_TIMEOUT / 10)? {
                Some(Event::Message(message)) => {
                    let partition = message.partition() as usize;
                    if message.offset() < ranges[partition].end && !take(&message) {
                        break;
                    }
                    (partition, message.offset() + 1 >= ranges[partition].end)
                }
                Some(Event::End(partition)) => (partition, true),
                _ if last_event.elapsed() < CONNECT_TIMEOUT => continue,
                _ => return Err(failure(format!("cannot read {:?}: its brokers do not answer", self.topic))),
            };
            last_event = Instant::now();
            if has_ended && unfinished.remove(&partition) {
                self.unassign(partition)?;
            }
        }
        unfinished.into_iter().try_for_each(|partition| self.unassign(partition))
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
