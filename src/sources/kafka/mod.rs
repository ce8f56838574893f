//! A Kafka topic as a source.
//!
//! `sample` learns its fields. `offsets` keeps how far each partition has been read, the `reader` cuts what arrives into
//! batches, and a `block` holds messages of one partition until some thread will `decode` them.

mod block;
mod decode;
mod offsets;
mod reader;
mod sample;

use std::sync::Arc;

use self::decode::Decoder;
use self::offsets::Offsets;
use self::reader::TopicReader;
use super::tracked::fields::Fields;
use super::{Findings, Progress, ReadRequest, Reader, Resume, TrackedInput};
use crate::kafka::{Cluster, failure};
use crate::plan::endpoint::SourceField;
use crate::plan::kafka::TopicSource;
use crate::support::IoError;
use crate::support::diagnostic::{Diagnostic, counted};

/// With `is_settled`, the fields are just those that `progress` remembers.
pub fn inspect_topic(
    source: &TopicSource,
    progress: &Progress,
    is_settled: bool,
) -> Result<Box<dyn TrackedInput>, IoError> {
    let cluster = Arc::new(Cluster::new(&source.topic, false)?);
    let own = match Fields::remembered(progress)? {
        Some(fields) if is_settled => fields,
        remembered => sample::choose_fields(source, &cluster, remembered)?,
    };
    let metadata = decode::metadata_fields().into_iter().filter(|_| source.has_metadata);
    let mut fields: Vec<SourceField> = own.known.iter().map(|known| known.source.clone()).collect();
    for field in metadata {
        if fields.iter().any(|own| own.field.name == field.name) {
            return Err(failure(format!(
                "`metadata:` adds `{}`, which the messages of {:?} have",
                field.name, source.topic
            )));
        }
        fields.push(SourceField { field, unreadable: None });
    }
    Ok(Box::new(Inspected { source: source.clone(), cluster, own, fields }))
}

struct Inspected {
    source: TopicSource,
    cluster: Arc<Cluster>,
    /// Those of the messages.
    own: Fields,
    /// And then the metadata.
    fields: Vec<SourceField>,
}

impl TrackedInput for Inspected {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        let message = format!("{:?} has no messages to learn its fields from", self.source.topic);
        let warning = self.own.known.is_empty().then(|| Diagnostic::new(message).help("`schema:` can give them"));
        Findings { warnings: warning.into_iter().collect(), ..Findings::default() }
    }

    fn remembered(&self) -> Progress {
        [self.own.to_entry()].into()
    }

    fn would_read(&self, _: &str) -> bool {
        false
    }

    fn resume(&self, request: ReadRequest, resume: Resume) -> Result<Box<dyn Reader>, IoError> {
        let decoder = Decoder::new(&self.source, &self.own, &request);
        let offsets = Offsets::resume(&self.source, &self.cluster, &resume, request.share)?;
        let unsaved = Some(self.own.to_entry()).filter(|(key, text)| resume.progress.get(key) != Some(text));
        let follows = self.source.follows && !resume.drains;
        Ok(Box::new(TopicReader::new(
            self.cluster.clone(),
            offsets,
            decoder,
            request,
            follows.then_some(resume.wake),
            unsaved,
        )?))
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
