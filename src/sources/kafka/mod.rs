//! A Kafka topic as a source. Each of its partitions is a split, whose position is the next offset to read.
//!
//! One thread polls the client, and copies each partition's messages into a `block`. A full block is a slice, which any
//! thread will `decode`. trq joins no consumer group: the `offsets` are committed with the checkpoint, and nowhere else.

mod block;
mod decode;
mod offsets;
mod reader;
mod sample;

use std::sync::Arc;

use self::decode::Decoder;
use self::offsets::Offsets;
use self::reader::TopicReader;
use super::stored_fields::StoredFields;
use super::{Progress, Resume, Source, SourceDescription, SplitReader};
use crate::formats::messages::MessageCodec;
use crate::formats::{self, Findings, ReadRequest};
use crate::kafka::{Cluster, failure};
use crate::plan::endpoint::SourceField;
use crate::plan::kafka::TopicSource;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, counted};

/// With `is_settled`, the fields are just those that `progress` remembers.
pub fn open_topic(source: &TopicSource, progress: &Progress, is_settled: bool) -> Result<Box<dyn Source>, IoError> {
    let cluster = Arc::new(Cluster::new(&source.topic, false)?);
    let own = match StoredFields::remembered(progress)? {
        Some(fields) if is_settled => fields,
        remembered => sample::choose_fields(source, &cluster, remembered)?,
    };
    let mut fields = own.source_fields();
    let metadata = if source.has_metadata { &decode::metadata_fields()[..] } else { &[] };
    for field in metadata.iter().cloned() {
        if fields.iter().any(|own| own.field.name == field.name) {
            return Err(failure(format!(
                "`metadata:` adds `{}`, which the messages of {:?} have",
                field.name, source.topic
            )));
        }
        fields.push(SourceField { field, unreadable: None });
    }
    Ok(Box::new(OpenTopic { source: source.clone(), cluster, own, fields }))
}

fn codec(source: &TopicSource) -> &'static dyn MessageCodec {
    formats::of(source.topic.format).message_codec().expect("the binder allows only the formats of messages")
}

fn no_messages(source: &TopicSource) -> String {
    format!("{:?} has no messages to learn its fields from", source.topic)
}

struct OpenTopic {
    source: TopicSource,
    cluster: Arc<Cluster>,
    /// Those of the messages.
    own: StoredFields,
    /// And then the metadata.
    fields: Vec<SourceField>,
}

impl Source for OpenTopic {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        if self.own.known.is_empty() {
            findings.warnings.push(Diagnostic::new(no_messages(&self.source)).help("`schema:` can give them"));
        }
        findings
    }

    fn reader(&self, request: &ReadRequest, resume: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        let decoder = Decoder::new(&self.source, &self.own, request);
        let offsets = Offsets::resume(&self.source, &self.cluster, &resume, request.share)?;
        let unsaved_fields = self.own.entry_unless_in(&resume.progress);
        let wake = if self.source.follows && !resume.drains { Some(resume.wake) } else { None };
        Ok(Box::new(TopicReader::new(self.cluster.clone(), offsets, decoder, request.clone(), wake, unsaved_fields)?))
    }

    fn description(&self) -> SourceDescription {
        SourceDescription::Fields([self.own.to_entry()].into())
    }

    fn status(&self, progress: &Progress) -> Result<Vec<String>, IoError> {
        let (earliest, ends) = self.cluster.extent()?;
        let line = |(partition, (earliest, end)): (usize, (i64, i64))| {
            let backlog = |next: i64| counted((end - next).max(0) as usize, "offset");
            Ok(match offsets::stored(&self.source.topic, partition, progress)? {
                None => format!("partition {partition}: not yet read, with a backlog of {}", backlog(earliest)),
                Some(next) if !(earliest..=end).contains(&next) => {
                    format!("partition {partition}: at offset {next}, which the broker no longer has")
                }
                Some(next) => format!("partition {partition}: at offset {next}, with a backlog of {}", backlog(next)),
            })
        };
        earliest.into_iter().zip(ends).enumerate().map(line).collect()
    }
}
