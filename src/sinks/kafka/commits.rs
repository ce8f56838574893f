//! The topic in which each sink's transactions record their txid. A message's key is the transactional id, and its value
//! the txid in decimal. They are all in partition 0.

use std::time::Duration;

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::{Message, Offset};

use super::admin;
use crate::kafka::{Consumer, MetadataClient, READ_COMMITTED, READ_UNCOMMITTED, failure, failure_with_help};
use crate::plan::kafka::Topic;
use crate::support::IoError;
use crate::support::outage::Outage;

pub const TOPIC: &str = "_trq_commits";

/// The newest segment is never compacted, and a start reads all of it.
const SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "4194304"), ("segment.ms", "600000")];

/// The topic of commits on the sink's brokers.
fn commits_topic(topic: &Topic) -> Topic {
    Topic { name: TOPIC.into(), ..topic.clone() }
}

pub fn exists(sink: &Topic) -> Result<bool, IoError> {
    let client = MetadataClient::new(&commits_topic(sink), READ_COMMITTED)?;
    Ok(client.retry(|| client.count_brokers_and_partitions())?.1 > 0)
}

pub fn create_if_missing(sink: &Topic) -> Result<(), IoError> {
    let client = MetadataClient::new(&commits_topic(sink), READ_COMMITTED)?;
    let (brokers, partitions) = client.retry(|| client.count_brokers_and_partitions())?;
    if partitions > 0 {
        return Ok(());
    }
    let replicas = TopicReplication::Fixed(brokers.clamp(1, 3) as i32);
    let new = NewTopic { config: SETTINGS.to_vec(), ..NewTopic::new(TOPIC, 1, replicas) };
    if let Err(reason) = admin::create_topic(sink, &new) {
        let help = "create it by hand, with one partition and cleanup.policy=compact";
        return Err(failure_with_help(
            format!("cannot create the topic `{TOPIC}` at {}: {reason}", sink.brokers),
            help,
        ));
    }
    client.partitions().map(drop)
}

/// The txid of the last transaction that committed under this id, or 0. None may be open under it.
///
/// Committed records can be read only up to the oldest open transaction, which may be another program's. So this first
/// finds the id's last record of any kind, and waits only if that one is hidden.
pub fn last_txid(sink: &Topic, id: &str) -> Result<u64, IoError> {
    let topic = commits_topic(sink);
    let offsets = MetadataClient::new(&topic, READ_UNCOMMITTED)?.offset_ranges()?.swap_remove(0);
    // The offset and the value of the id's last record before `end`.
    let last_record = |isolation, end: i64| -> Result<Option<(i64, Vec<u8>)>, IoError> {
        let mut last = None;
        Consumer::new(&topic, isolation, None)?.read(std::slice::from_ref(&(offsets.start..end)), |message| {
            if message.key() == Some(id.as_bytes()) {
                last = Some((message.offset(), message.payload().unwrap_or(b"0").to_vec()));
            }
            true
        })?;
        Ok(last)
    };
    let Some((offset, _)) = last_record(READ_UNCOMMITTED, offsets.end)? else { return Ok(0) };
    let (client, mut outage) = (MetadataClient::new(&topic, READ_COMMITTED)?, Outage::default());
    let is_hidden = || client.retry(|| client.offsets(1, Offset::End)).map(|ends| ends[0] <= offset);
    while is_hidden()? {
        // A transaction that is just ending is not worth a warning.
        std::thread::sleep(Duration::from_millis(20));
        if is_hidden()? {
            outage.wait(&format_args!(
                "another program's open transaction in `{TOPIC}` hides how far {sink:?} has got"
            ))?;
        }
    }
    let Some((_, text)) = last_record(READ_COMMITTED, offset + 1)? else { return Ok(0) };
    let txid = std::str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
    txid.ok_or_else(|| failure(format!("`{TOPIC}` at {} holds something that trq did not write", sink.brokers)))
}
