//! Chooses a topic's fields: those that the checkpoint remembers, those of its first and last messages, and `schema:`.

use std::ops::Range;

use rdkafka::Message;

use super::{codec, no_messages};
use crate::data::Field;
use crate::formats::KnownField;
use crate::formats::text::MAX_FIELDS;
use crate::kafka::{Cluster, Consumer, failure, refusal};
use crate::plan::endpoint::FieldOrigin;
use crate::plan::kafka::TopicSource;
use crate::sources::stored_fields::StoredFields;
use crate::support::IoError;

/// At each end, of all partitions together.
const MESSAGES: usize = 4096;
const LEAST_PER_PARTITION: usize = 16;
const MAX_BYTES: usize = 8 << 20;

pub fn choose_fields(
    source: &TopicSource,
    cluster: &Cluster,
    remembered: Option<StoredFields>,
) -> Result<StoredFields, IoError> {
    let extent = cluster.extent()?;
    if source.topic.format.fields() == FieldOrigin::Fixed {
        let fields = codec(source).infer(&[]).unwrap_or_default();
        return Ok(StoredFields {
            known: fields.into_iter().map(KnownField::inferred).collect(),
            ..StoredFields::default()
        });
    }
    let sampled = if remembered.as_ref().is_some_and(|it| it.is_only_schema) { None } else { sample(source, extent)? };
    let mut fields = match (remembered, &sampled) {
        // Waiting for them would put its first messages before the start.
        (None, None) if source.schema.is_empty() && source.follows && source.starts_at_latest => {
            return Err(refusal(no_messages(source), "give them with `schema:`, or leave out `start:`"));
        }
        (None, None) if source.schema.is_empty() && source.follows => {
            return Err(IoError::NoDataYet(source.topic.name.clone()));
        }
        (remembered, _) => {
            remembered.unwrap_or(StoredFields { is_only_schema: sampled.is_none(), ..StoredFields::default() })
        }
    };
    for field in sampled.unwrap_or_default() {
        if fields.known.iter().all(|known| known.source.field.name != field.name) {
            fields.known.push(KnownField::inferred(field));
        }
    }
    fields.declare(&source.schema, source.topic.format);
    Ok(fields)
}

/// `None` if no message can be read. Those that cannot are reported when they are read.
fn sample(source: &TopicSource, (earliest, ends): (Vec<i64>, Vec<i64>)) -> Result<Option<Vec<Field>>, IoError> {
    let each = (MESSAGES / ends.len()).max(LEAST_PER_PARTITION) as i64;
    let ranges = |range: fn(i64, i64, i64) -> Range<i64>| -> Vec<Range<i64>> {
        earliest.iter().zip(&ends).map(|(&earliest, &end)| range(earliest, end, each)).collect()
    };
    let consumer = Consumer::new(&source.topic, false, None)?;
    let mut sample = Vec::new();
    let first = ranges(|earliest, end, each| earliest..end.min(earliest + each));
    for ranges in [first, ranges(|earliest, end, each| (earliest + each).max(end - each)..end)] {
        // Fields are listed as they turn up, which must not depend on which partition answers first.
        let (mut messages, mut bytes) = (vec![Vec::new(); ends.len()], 0);
        consumer.read(&ranges, |message| {
            let own = &mut messages[message.partition() as usize];
            if own.iter().map(Vec::len).sum::<usize>() < MAX_BYTES / ends.len() {
                own.extend(message.payload().map(<[u8]>::to_vec));
                bytes += message.payload_len();
            }
            bytes < 16 * MAX_BYTES
        })?;
        sample.extend(messages.into_iter().flatten());
    }
    let fields = codec(source).infer(&sample);
    if fields.as_ref().is_some_and(|fields| fields.len() > MAX_FIELDS) {
        return Err(failure(format!("{:?} has more fields than the limit of {MAX_FIELDS}", source.topic)));
    }
    Ok(fields)
}
