//! A Kafka topic as a source. Each of its partitions is a split, whose position is the next offset to read.
//!
//! One thread polls the client, and copies each partition's messages into a block. A full block is a slice, which any
//! thread will `decode`. trq joins no consumer group: the `offsets` are committed with the checkpoint, and nowhere else.

mod decode;
mod offsets;
mod reader;
mod sample;

use std::sync::Arc;

pub use self::decode::added_fields;
use self::offsets::Offsets;
use self::reader::TopicReader;
use super::stored_fields::StoredFields;
use super::{Progress, Resume, Source, SourceDescription, SourceStatus, SplitReader};
use crate::formats::messages::{MessageCodec, codec_for};
use crate::formats::{Findings, ReadRequest};
use crate::kafka::{MetadataClient, READ_COMMITTED, failure};
use crate::plan::endpoint::{ReadOptions, SourceField};
use crate::plan::kafka::TopicSource;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, counted};

/// `sampling` says how to choose the fields. Without it, they are just those that `progress` remembers.
pub fn open_topic(
    source: &TopicSource,
    progress: &Progress,
    sampling: Option<&ReadOptions>,
) -> Result<Box<dyn Source>, IoError> {
    let client = Arc::new(MetadataClient::new(&source.topic, READ_COMMITTED)?);
    let codec = codec_for(&source.topic);
    let message_fields = match sampling {
        Some(options) => sample::choose_fields(source, &*codec, &client, progress, options)?,
        None => StoredFields::load(progress)?.unwrap_or_default(),
    };
    let mut fields = message_fields.source_fields();
    for field in added_fields(source) {
        if fields.iter().any(|other| other.field.name == field.name) {
            let (option, name) = (if field.name == decode::HEADERS_NAME { "headers" } else { "metadata" }, field.name);
            return Err(failure(format!("`{option}:` adds `{name}`, which the messages of {:?} have", source.topic)));
        }
        fields.push(SourceField { field, unreadable: None });
    }
    Ok(Box::new(OpenTopic { source: source.clone(), client, codec, message_fields, fields }))
}

fn no_messages(source: &TopicSource) -> String {
    format!("{:?} has no messages to learn its fields from", source.topic)
}

struct OpenTopic {
    source: TopicSource,
    client: Arc<MetadataClient>,
    codec: Box<dyn MessageCodec>,
    message_fields: StoredFields,
    /// The messages' fields, and then the metadata.
    fields: Vec<SourceField>,
}

impl Source for OpenTopic {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        self.message_fields.report(&mut findings);
        findings.is_partial = !findings.blank_fields.is_empty();
        if self.message_fields.known.is_empty() {
            findings.warnings.push(Diagnostic::new(no_messages(&self.source)).help("`schema:` can give them"));
        }
        findings
    }

    fn reader(&self, request: &ReadRequest, resume: Resume) -> Result<Box<dyn SplitReader>, IoError> {
        Ok(Box::new(TopicReader::new(self, request, resume)?))
    }

    fn description(&self) -> SourceDescription {
        SourceDescription::Fields([self.message_fields.to_entry()].into())
    }

    fn status(&self, progress: &Progress) -> Result<SourceStatus, IoError> {
        let resume = Resume { progress: progress.clone(), ..Resume::from_the_start() };
        let refusal = Offsets::resume(&self.source, &self.client, &resume, ReadRequest::default().share).err();
        let mut status = SourceStatus {
            unit: "offsets",
            refusal: refusal.as_ref().map(Diagnostic::from),
            ..SourceStatus::default()
        };
        let ranges = self.client.offset_ranges()?;
        let topic_id = self.client.retry(|| self.client.topic_id())?;
        if offsets::is_recreated(&self.source.topic, topic_id.as_ref(), progress) {
            status.backlog = ranges.iter().map(|range| (range.end - range.start) as u64).sum();
            let backlog = counted(status.backlog as usize, "offset");
            status.lines.push(format!("the topic was deleted and made anew, with a backlog of {backlog}"));
            return Ok(status);
        }
        for (partition, range) in ranges.into_iter().enumerate() {
            let stored = offsets::stored(&self.source.topic, partition, progress)?;
            let kept = stored.filter(|next| (range.start..=range.end).contains(next));
            let waiting = (range.end - kept.unwrap_or(range.start)) as u64;
            let backlog = counted(waiting as usize, "offset");
            status.backlog += waiting;
            status.lines.push(match (stored, kept) {
                (None, _) => format!("partition {partition}: not yet read, with a backlog of {backlog}"),
                (Some(next), None) => {
                    format!("partition {partition}: at offset {next}, which the broker no longer has")
                }
                (_, Some(next)) => format!("partition {partition}: at offset {next}, with a backlog of {backlog}"),
            });
        }
        Ok(status)
    }
}
