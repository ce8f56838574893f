//! How far each partition has been read. In the checkpoint, the entry `TOPIC/PARTITION` is the next offset to read.

use crate::data::Share;
use crate::kafka::{Cluster, failure, refusal};
use crate::plan::kafka::{Topic, TopicSource};
use crate::sources::{Progress, ProgressChanges, Resume};
use crate::support::IoError;

/// The entry that has the cluster's id. Another cluster's offsets would mean other messages.
const CLUSTER: &str = "cluster";

pub struct Offsets {
    topic: Topic,
    share: Share,
    pub partitions: Vec<Partition>,
    changes: ProgressChanges,
    pub notices: Vec<String>,
}

pub struct Partition {
    /// If not, another process reads it.
    pub is_own: bool,
    /// After all that has been given out, or passed over as no row.
    pub next: i64,
    saved: Option<i64>,
    /// As the broker last told it.
    pub end: i64,
    /// Whether the consumer has found no more since its last message.
    pub has_run_dry: bool,
    /// An end up to which there proved to be nothing, as when the last messages were compacted away.
    pub empty_until: i64,
}

impl Partition {
    pub fn backlog(&self) -> i64 {
        if self.is_own { (self.end - self.next.max(self.empty_until)).max(0) } else { 0 }
    }
}

fn key(topic: &Topic, partition: usize) -> String {
    format!("{}/{partition}", topic.name)
}

pub fn stored(topic: &Topic, partition: usize, progress: &Progress) -> Result<Option<i64>, IoError> {
    let damaged = || failure(format!("the checkpoint's offsets of {topic:?} are damaged"));
    let parse = |text: &String| text.parse().ok().filter(|offset| *offset >= 0).ok_or_else(damaged);
    progress.get(&key(topic, partition)).map(parse).transpose()
}

impl Offsets {
    pub fn resume(source: &TopicSource, cluster: &Cluster, resume: &Resume, share: Share) -> Result<Offsets, IoError> {
        let (topic, progress, (earliest, ends)) = (&source.topic, &resume.progress, cluster.extent()?);
        let mut offsets = Offsets {
            topic: topic.clone(),
            share,
            partitions: Vec::new(),
            changes: ProgressChanges::new(),
            notices: Vec::new(),
        };
        let mut accept = |problem: String, instead: &str| match resume.accepts_change {
            true => {
                offsets.notices.push(format!("{problem}; going on {instead}"));
                Ok(())
            }
            false => Err(refusal(problem, &format!("`--accept-change` goes on {instead}"))),
        };
        let (id, has_shrunk) = (cluster.id(), stored(topic, ends.len(), progress)?.is_some());
        let has_moved = progress.get(CLUSTER).zip(id.as_ref()).is_some_and(|(was, is)| was != is);
        if has_moved || has_shrunk {
            let what = if has_moved { "is in another cluster than before" } else { "has fewer partitions than before" };
            accept(
                format!("{topic:?} {what}, so the checkpoint's offsets are not its own"),
                "from its earliest messages",
            )?;
            let own = progress.keys().filter(|key| key.starts_with(&format!("{}/", topic.name)));
            let is_gone = |key: &&String| !(0..ends.len()).any(|partition| **key == self::key(topic, partition));
            offsets.changes.extend(own.filter(is_gone).map(|key| (key.clone(), None)));
        }
        // A partition that is added later has only new messages, wherever the others started.
        let skips_to_end =
            source.starts_at_latest && !progress.keys().any(|key| key.starts_with(&format!("{}/", topic.name)));
        let mut starts = Vec::new();
        for (partition, (earliest, end)) in earliest.into_iter().zip(ends).enumerate() {
            let saved = stored(topic, partition, progress)?.filter(|_| !has_moved && !has_shrunk);
            let next = match saved {
                Some(next) if (earliest..=end).contains(&next) => next,
                Some(next) => {
                    let why = if next < earliest {
                        "they have expired or were deleted"
                    } else {
                        "it was made anew or has lost messages"
                    };
                    let problem = format!(
                        "partition {partition} of {topic:?} has the offsets {earliest} to {end}, and the checkpoint is at {next}: {why}"
                    );
                    accept(problem, &format!("from offset {earliest}")).map(|()| earliest)?
                }
                None if skips_to_end => end,
                None => earliest,
            };
            starts.push((next, saved, end));
        }
        starts.into_iter().for_each(|(next, saved, end)| offsets.push(next, saved, end));
        offsets.changes.extend(id.filter(|id| progress.get(CLUSTER) != Some(id)).map(|id| (CLUSTER.into(), Some(id))));
        Ok(offsets)
    }

    pub fn add_partition(&mut self, earliest: i64) {
        self.push(earliest, None, earliest);
    }

    fn push(&mut self, next: i64, saved: Option<i64>, end: i64) {
        let is_own = self.partitions.len() % self.share.count == self.share.index;
        self.partitions.push(Partition { is_own, next, saved, end, has_run_dry: false, empty_until: 0 });
    }

    pub fn take_changes(&mut self) -> ProgressChanges {
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            if partition.is_own && partition.saved.replace(partition.next) != Some(partition.next) {
                self.changes.insert(key(&self.topic, number), Some(partition.next.to_string()));
            }
        }
        std::mem::take(&mut self.changes)
    }
}
