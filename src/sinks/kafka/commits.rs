//! The topic in which each sink's transactions record their txid. A message's key is the transactional id, and its value
//! the txid in decimal. They are all in partition 0.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use crate::kafka::{Cluster, Complaints, Consumer, Edge, config, failure, refusal};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::{CONNECT_TIME, Outage};

pub const TOPIC: &str = "_trq_commits";

/// The newest segment is never compacted, and a start reads all of it.
const SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "4194304"), ("segment.ms", "600000")];

fn beside(topic: &Topic) -> Topic {
    Topic { name: TOPIC.into(), ..topic.clone() }
}

pub fn create_if_missing(sink: &Topic) -> Result<(), IoError> {
    let cluster = Cluster::new(&beside(sink), false)?;
    let (brokers, 0) = cluster.insist(Cluster::count)? else { return Ok(()) };
    let cannot = |reason: &dyn std::fmt::Display| {
        let help = "create it by hand, with one partition and cleanup.policy=compact";
        refusal(format!("cannot create the topic `{TOPIC}` at {}: {reason}", sink.brokers), help)
    };
    let admin: AdminClient<_> =
        config(sink, &[]).create_with_context(Complaints::default()).map_err(|error| cannot(&error))?;
    let new = NewTopic::new(TOPIC, 1, TopicReplication::Fixed(brokers.clamp(1, 3) as i32));
    let new = SETTINGS.iter().fold(new, |new, (name, value)| new.set(name, value));
    let options = AdminOptions::new().request_timeout(Some(CONNECT_TIME)).operation_timeout(Some(CONNECT_TIME));
    let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(|error| cannot(&error))?;
    match runtime.block_on(admin.create_topics([&new], &options)).map_err(|error| cannot(&error))?.pop() {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(cannot(&code)),
        _ => cluster.partitions().map(drop),
    }
}

/// The txid of the last transaction that committed under this id, or 0. None may be open under it.
///
/// Committed records can be read only up to the oldest open transaction, which may be another program's. So this first
/// finds the id's last record of any kind, and waits only if that one is hidden.
pub fn last_txid(sink: &Topic, id: &str) -> Result<u64, IoError> {
    let topic = beside(sink);
    let (earliest, ends) = Cluster::new(&topic, true)?.extent()?;
    let last_of = |reads_uncommitted, end: i64| -> Result<Option<(i64, Vec<u8>)>, IoError> {
        let mut last = None;
        Consumer::new(&topic, reads_uncommitted, None)?.read(std::slice::from_ref(&(earliest[0]..end)), |message| {
            if message.key() == Some(id.as_bytes()) {
                last = Some((message.offset(), message.payload().unwrap_or(b"0").to_vec()));
            }
            true
        })?;
        Ok(last)
    };
    let Some((offset, _)) = last_of(true, ends[0])? else { return Ok(0) };
    let (cluster, mut outage) = (Cluster::new(&topic, false)?, Outage::default());
    while cluster.insist(|cluster| cluster.offsets(1, Edge::End))?[0] <= offset {
        std::thread::sleep(Duration::from_millis(20));
        if cluster.insist(|cluster| cluster.offsets(1, Edge::End))?[0] <= offset {
            outage
                .wait(&format_args!("another program's open transaction in `{TOPIC}` hides how far {sink:?} has got"));
        }
    }
    let Some((_, text)) = last_of(false, offset + 1)? else { return Ok(0) };
    let txid = std::str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
    txid.ok_or_else(|| failure(format!("`{TOPIC}` at {} holds something that trq did not write", sink.brokers)))
}
