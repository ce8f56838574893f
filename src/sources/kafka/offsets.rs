//! How far each partition has been read. In the checkpoint, the entry `TOPIC/PARTITION` is the next offset to read.
//!
//! Offsets mean nothing in another topic of the same name, so the entry `id:TOPIC` has the topic's id. Older checkpoints
//! lack it, and older brokers give none.

use std::ops::Range;

use super::decode::Block;
use crate::data::Share;
use crate::kafka::{MetadataClient, failure, failure_with_help};
use crate::plan::kafka::{Topic, TopicSource};
use crate::sources::{Progress, ProgressChanges, Resume};
use crate::support::IoError;

/// The entry that has the cluster's id. Another cluster's offsets would mean other messages.
const CLUSTER_KEY: &str = "cluster";

pub struct Offsets {
    topic: Topic,
    /// The id of the topic that the offsets are in.
    pub topic_id: Option<String>,
    share: Share,
    pub partitions: Vec<PartitionState>,
    changes: ProgressChanges,
    pub notices: Vec<String>,
}

#[derive(Default)]
pub struct PartitionState {
    /// If not, another process reads the partition.
    pub is_local: bool,
    /// Whether the consumer reads the partition now.
    pub is_assigned: bool,
    /// The messages that were polled and are not yet given out.
    pub block: Block,
    /// The offset after all that was polled.
    pub next: i64,
    /// The `next` that the checkpoint has.
    saved: Option<i64>,
    /// The end offset that the broker last reported.
    pub end: i64,
    /// Whether the consumer has reported the partition's end since its last message.
    pub is_at_eof: bool,
    /// An end up to which there proved to be nothing, as when the last messages were compacted away.
    pub empty_until: i64,
}

impl PartitionState {
    pub fn backlog(&self) -> i64 {
        self.backlog_before(self.end)
    }

    pub fn backlog_before(&self, end: i64) -> i64 {
        if self.is_local { (end - self.next.max(self.empty_until)).max(0) } else { 0 }
    }
}

fn key(topic: &Topic, partition: usize) -> String {
    format!("{}/{partition}", topic.name)
}

fn id_key(topic: &Topic) -> String {
    format!("id:{}", topic.name)
}

/// Two ids differ only if both are known.
pub fn ids_differ(old: Option<&String>, new: Option<&String>) -> bool {
    old.is_some() && new.is_some() && old != new
}

/// Whether the checkpoint has read another topic of this name than the one with this id.
pub fn is_recreated(topic: &Topic, id: Option<&String>, progress: &Progress) -> bool {
    ids_differ(progress.get(&id_key(topic)), id)
}

pub fn stored(topic: &Topic, partition: usize, progress: &Progress) -> Result<Option<i64>, IoError> {
    let damaged = || failure(format!("the checkpoint's offsets of {topic:?} are damaged"));
    let parse = |text: &String| text.parse().ok().filter(|offset| *offset >= 0).ok_or_else(damaged);
    progress.get(&key(topic, partition)).map(parse).transpose()
}

impl Offsets {
    /// Refuses stored offsets that the topic does not have, unless `--accept-change` was given.
    pub fn resume(
        source: &TopicSource,
        client: &MetadataClient,
        resume: &Resume,
        share: Share,
    ) -> Result<Offsets, IoError> {
        let (topic, progress, ranges) = (&source.topic, &resume.progress, client.offset_ranges()?);
        let (partitions, changes, notices) = Default::default();
        let topic_id = client.retry(|| client.topic_id())?;
        let mut offsets =
            Offsets { topic: topic.clone(), topic_id: topic_id.clone(), share, partitions, changes, notices };
        let prefix = format!("{}/", topic.name);
        let stored_keys: Vec<&String> = progress.keys().filter(|key| key.starts_with(&prefix)).collect();

        let (cluster_id, stored_id) = (client.cluster_id(), progress.get(CLUSTER_KEY));
        let difference = if ids_differ(stored_id, cluster_id.as_ref()) {
            Some("is in another cluster than before")
        } else if stored(topic, ranges.len(), progress)?.is_some() {
            Some("has fewer partitions than before")
        } else if is_recreated(topic, topic_id.as_ref(), progress) {
            Some("was deleted and made anew")
        } else {
            None
        };
        let is_other_topic = difference.is_some();
        if let Some(what) = difference {
            let problem = format!("{topic:?} {what}, so the checkpoint's offsets are not its own");
            offsets.accept_change(resume, problem, "from its earliest messages")?;
            for &stored_key in &stored_keys {
                if !(0..ranges.len()).any(|partition| *stored_key == key(topic, partition)) {
                    offsets.changes.insert(stored_key.clone(), None);
                }
            }
        }
        if cluster_id.is_some() && cluster_id.as_ref() != stored_id {
            offsets.changes.insert(CLUSTER_KEY.into(), cluster_id);
        }
        if is_other_topic || (topic_id.is_some() && topic_id.as_ref() != progress.get(&id_key(topic))) {
            offsets.changes.insert(id_key(topic), topic_id);
        }

        for (partition, Range { start, end }) in ranges.into_iter().enumerate() {
            let stored = stored(topic, partition, progress)?;
            let saved = if is_other_topic { None } else { stored };
            let next = match saved {
                Some(next) if (start..=end).contains(&next) => next,
                Some(next) => {
                    let (expired, lost) =
                        ("they have expired or were deleted", "it was made anew or has lost messages");
                    let problem = format!(
                        "partition {partition} of {topic:?} has the offsets {start} to {end}, and the checkpoint is at {next}: {}",
                        if next < start { expired } else { lost }
                    );
                    offsets.accept_change(resume, problem, &format!("from offset {start}"))?;
                    start
                }
                // Only the first run skips. A partition that is added later has only new messages.
                None if source.starts_at_latest && stored_keys.is_empty() => end,
                None => start,
            };
            offsets.add_partition(next, saved, end);
        }
        Ok(offsets)
    }

    fn accept_change(&mut self, resume: &Resume, problem: String, instead: &str) -> Result<(), IoError> {
        if !resume.accepts_change {
            return Err(failure_with_help(problem, &format!("`--accept-change` goes on {instead}")));
        }
        self.notices.push(format!("{problem}; going on {instead}"));
        Ok(())
    }

    pub fn add_partition(&mut self, next: i64, saved: Option<i64>, end: i64) {
        let is_local = self.partitions.len() % self.share.count == self.share.index;
        self.partitions.push(PartitionState { is_local, next, saved, end, ..PartitionState::default() });
    }

    pub fn take_changes(&mut self) -> ProgressChanges {
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            if partition.is_local && partition.saved.replace(partition.next) != Some(partition.next) {
                self.changes.insert(key(&self.topic, number), Some(partition.next.to_string()));
            }
        }
        std::mem::take(&mut self.changes)
    }
}
