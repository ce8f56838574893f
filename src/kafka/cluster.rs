//! Questions about a topic. They have a connection of their own, since on a consumer's they would wait behind its fetch.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{Complaints, config, failure, is_lasting, refusal};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::CONNECT_TIMEOUT;

/// For one question. A client that finds no broker says so only when its time is up.
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub topic: Topic,
    client: BaseConsumer<Complaints>,
}

#[derive(Clone, Copy)]
pub enum Edge {
    Earliest,
    /// Of the committed records, that is where the oldest open transaction starts.
    End,
}

impl Cluster {
    /// Nothing is connected yet.
    pub fn new(topic: &Topic, reads_uncommitted: bool) -> Result<Cluster, IoError> {
        let level = if reads_uncommitted { "read_uncommitted" } else { "read_committed" };
        let client = config(topic, &[])
            .remove("group.id")
            .set("isolation.level", level)
            .create_with_context(Complaints::default());
        let client = client.map_err(|error| failure(format!("cannot set up a client of {topic:?}: {error}")))?;
        Ok(Cluster { topic: topic.clone(), client })
    }

    /// Asks until there is an answer, for as long as a service may take at the start.
    pub fn insist<T>(&self, ask: impl Fn(&Cluster) -> KafkaResult<T>) -> Result<T, IoError> {
        let start = Instant::now();
        loop {
            let error = match ask(self) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let complaint = self.hear().map(|(code, _)| code);
            let is_final = |code| is_lasting(code) || code == RDKafkaErrorCode::SSL;
            if start.elapsed() + ANSWER_TIME > CONNECT_TIMEOUT
                || complaint.or(error.rdkafka_error_code()).is_some_and(is_final)
            {
                let reason = self.client.context().explain(&error);
                let help =
                    "check the address, and that `security.protocol` and `sasl.*` in `options:` suit its listener";
                return Err(refusal(format!("cannot reach Kafka at {}: {reason}", self.topic.brokers), help));
            }
            std::thread::sleep(ANSWER_TIME / 20);
        }
    }

    /// A client's complaints pile up until they are heard.
    pub fn hear(&self) -> Option<(RDKafkaErrorCode, String)> {
        (0..1000).find(|_| self.client.poll(Duration::from_millis(2)).is_none());
        self.client.context().last()
    }

    /// How many brokers there are, and how many partitions the topic has, which is none if it does not exist.
    pub fn count(&self) -> KafkaResult<(usize, usize)> {
        let metadata = self.client.fetch_metadata(Some(&self.topic.name), ANSWER_TIME)?;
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
            match self.insist(Cluster::count)?.1 {
                0 => std::thread::sleep(ANSWER_TIME / 5),
                partitions => return Ok(partitions),
            }
        }
        let Topic { name, brokers, .. } = &self.topic;
        Err(refusal(
            format!("Kafka at {brokers} has no topic \"{name}\""),
            "create it first, as with `kafka-topics.sh --create`",
        ))
    }

    /// The offset at this edge of each of the first partitions.
    pub fn offsets(&self, partitions: usize, edge: Edge) -> KafkaResult<Vec<i64>> {
        let (mut asked, at) =
            (TopicPartitionList::new(), if let Edge::End = edge { Offset::End } else { Offset::Beginning });
        (0..partitions as i32).try_for_each(|partition| asked.add_partition_offset(&self.topic.name, partition, at))?;
        let answered = self.client.offsets_for_times(asked, ANSWER_TIME)?;
        let offset = |it: &rdkafka::topic_partition_list::TopicPartitionListElem| match (it.error(), it.offset()) {
            (Ok(()), Offset::Offset(offset)) => Ok(offset),
            (failed, _) => Err(failed.err().unwrap_or(KafkaError::NoMessageReceived)),
        };
        answered.elements().iter().map(offset).collect()
    }

    /// The earliest offsets and the ends of all partitions.
    pub fn extent(&self) -> Result<(Vec<i64>, Vec<i64>), IoError> {
        let partitions = self.partitions()?;
        self.insist(|cluster| {
            Ok((cluster.offsets(partitions, Edge::Earliest)?, cluster.offsets(partitions, Edge::End)?))
        })
    }

    pub fn id(&self) -> Option<String> {
        self.client.client().fetch_cluster_id(ANSWER_TIME)
    }
}
