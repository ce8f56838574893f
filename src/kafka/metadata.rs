//! Requests for a topic's partitions and offsets. They have a connection of their own, since on a consumer's they would
//! wait behind its fetch.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{ClientErrors, config, create_consumer, failure_with_help, is_permanent, topic_id};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::CONNECT_TIMEOUT;

/// For one request. A client that finds no broker says so only when its time is up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

pub struct MetadataClient {
    pub topic: Topic,
    client: BaseConsumer<ClientErrors>,
}

impl MetadataClient {
    pub fn new(topic: &Topic, isolation: &str) -> Result<MetadataClient, IoError> {
        let client = create_consumer(topic, config(topic, &[]).remove("group.id"), isolation)?;
        Ok(MetadataClient { topic: topic.clone(), client })
    }

    /// Repeats a request until it succeeds, for as long as a service may take at the start.
    pub fn retry<T>(&self, request: impl Fn() -> KafkaResult<T>) -> Result<T, IoError> {
        let start = Instant::now();
        loop {
            let error = match request() {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let code = self.poll_errors().or(error.rdkafka_error_code());
            let is_final = code.is_some_and(|code| is_permanent(code) || code == RDKafkaErrorCode::SSL);
            if is_final || start.elapsed() + REQUEST_TIMEOUT > CONNECT_TIMEOUT {
                let reason = self.client.context().explain(&error);
                let help =
                    "check the address, and that `security.protocol` and `sasl.*` in `options:` suit its listener";
                return Err(failure_with_help(format!("cannot reach Kafka at {}: {reason}", self.topic.brokers), help));
            }
            std::thread::sleep(REQUEST_TIMEOUT / 20);
        }
    }

    /// Empties the client's queue of errors, which grows unless it is polled. Gives the code of the last one.
    pub fn poll_errors(&self) -> Option<RDKafkaErrorCode> {
        std::iter::from_fn(|| self.client.poll(Duration::from_millis(2))).take(1000).for_each(drop);
        self.client.context().last.lock().as_ref().map(|(code, _)| *code)
    }

    /// How many brokers there are, and how many partitions the topic has, which is none if it does not exist.
    pub fn count_brokers_and_partitions(&self) -> KafkaResult<(usize, usize)> {
        let metadata = self.client.fetch_metadata(Some(&self.topic.name), REQUEST_TIMEOUT)?;
        let topic = metadata.topics().first().ok_or(KafkaError::NoMessageReceived)?;
        match topic.error().map(RDKafkaErrorCode::from) {
            None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                Ok((metadata.brokers().len(), topic.partitions().len()))
            }
            Some(code) => Err(KafkaError::MetadataFetch(code)),
        }
    }

    /// Refuses a topic that does not exist. One that was just made takes a moment to be known.
    pub fn partitions(&self) -> Result<usize, IoError> {
        for _ in 0..5 {
            match self.retry(|| self.count_brokers_and_partitions())?.1 {
                0 => std::thread::sleep(REQUEST_TIMEOUT / 5),
                partitions => return Ok(partitions),
            }
        }
        let Topic { name, brokers, .. } = &self.topic;
        let help = "create it first, as with `kafka-topics.sh --create`";
        Err(failure_with_help(format!("Kafka at {brokers} has no topic \"{name}\""), help))
    }

    /// Where each of the first partitions has its `Offset::Beginning` or its `Offset::End`.
    pub fn offsets(&self, partitions: usize, at: Offset) -> KafkaResult<Vec<i64>> {
        let mut request = TopicPartitionList::new();
        for partition in 0..partitions as i32 {
            request.add_partition_offset(&self.topic.name, partition, at)?;
        }
        let mut offsets = Vec::new();
        for answer in self.client.offsets_for_times(request, REQUEST_TIMEOUT)?.elements() {
            answer.error()?;
            let Offset::Offset(offset) = answer.offset() else { return Err(KafkaError::NoMessageReceived) };
            offsets.push(offset);
        }
        Ok(offsets)
    }

    /// The offsets that each partition has now.
    pub fn offset_ranges(&self) -> Result<Vec<Range<i64>>, IoError> {
        let count = self.partitions()?;
        let (starts, ends) =
            self.retry(|| Ok((self.offsets(count, Offset::Beginning)?, self.offsets(count, Offset::End)?)))?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    /// `None` if the topic does not exist, or the brokers give topics no ids.
    pub fn topic_id(&self) -> KafkaResult<Option<String>> {
        topic_id::fetch(self.client.client(), &self.topic.name, REQUEST_TIMEOUT)
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.client.client().fetch_cluster_id(REQUEST_TIMEOUT)
    }
}
