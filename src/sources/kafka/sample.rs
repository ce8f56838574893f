//! Chooses a topic's fields: those that the checkpoint remembers, those of its first, next and last messages, and
//! `schema:`.

use std::ops::Range;

use rdkafka::Message;

use super::{no_messages, offsets};
use crate::data::{Field, TimeField};
use crate::formats::KnownField;
use crate::formats::messages::MessageCodec;
use crate::formats::text::MAX_FIELDS;
use crate::kafka::{Consumer, MetadataClient, READ_COMMITTED, failure, failure_with_help};
use crate::plan::endpoint::{FieldOrigin, ReadOptions};
use crate::plan::kafka::TopicSource;
use crate::sources::Progress;
use crate::sources::stored_fields::StoredFields;
use crate::support::IoError;

/// How many messages are sampled at each end, of all partitions together.
const MESSAGES: usize = 4096;
const LEAST_PER_PARTITION: usize = 16;
const MAX_BYTES: usize = 8 << 20;

pub fn choose_fields(
    source: &TopicSource,
    codec: &dyn MessageCodec,
    client: &MetadataClient,
    progress: &Progress,
    options: &ReadOptions,
) -> Result<StoredFields, IoError> {
    let remembered = StoredFields::load(progress)?;
    let offsets = client.offset_ranges()?;
    if source.topic.format.fields() == FieldOrigin::Fixed {
        let fields = codec.infer(&[]).unwrap_or_default();
        let known = fields.into_iter().map(KnownField::inferred).collect();
        return Ok(StoredFields { known, ..StoredFields::default() });
    }
    let sampled = match &remembered {
        Some(fields) if fields.is_only_schema || (source.ignores_unknown && !fields.known.is_empty()) => None,
        _ => sample(source, codec, &offsets, progress)?,
    };
    let mut fields = match (remembered, &sampled) {
        // Waiting for a sample would put the topic's first messages before the start.
        (None, None) if source.schema.is_empty() && source.follows && source.starts_at_latest => {
            return Err(failure_with_help(no_messages(source), "give them with `schema:`, or leave out `start:`"));
        }
        (None, None) if source.schema.is_empty() && source.follows => {
            return Err(IoError::NoDataYet(source.topic.name.clone()));
        }
        (None, _) => StoredFields { is_only_schema: sampled.is_none(), ..StoredFields::default() },
        (Some(fields), _) => fields,
    };
    let (sampled, time_fields) = sampled.unwrap_or_default();
    fields.add_time_fields(time_fields);
    fields.add(sampled.into_iter().map(KnownField::inferred));
    fields.declare(&source.schema, source.topic.format);
    fields.apply(&options.inference);
    if options.samples_all && !fields.blank_fields().is_empty() {
        fill_blanks(&mut fields, source, codec, &offsets, progress)?;
    }
    Ok(fields)
}

/// Looks through the unread messages for values of the fields that have no type yet, until all have one.
fn fill_blanks(
    fields: &mut StoredFields,
    source: &TopicSource,
    codec: &dyn MessageCodec,
    all: &[Range<i64>],
    progress: &Progress,
) -> Result<(), IoError> {
    let mut unread = Vec::new();
    for (partition, range) in all.iter().enumerate() {
        let first = if source.starts_at_latest { range.end } else { range.start };
        let next = offsets::stored(&source.topic, partition, progress)?.unwrap_or(first);
        unread.push(if next > range.end { range.clone() } else { next.max(range.start)..range.end });
    }
    // Says whether some field still has no type.
    let mut fill = |messages: &mut Vec<Vec<u8>>| {
        let sampled = codec.infer(messages).unwrap_or_default();
        let sampled = sampled.into_iter().map(KnownField::inferred).collect();
        fields.fill_blanks(sampled, codec.time_fields(messages));
        messages.clear();
        !fields.blank_fields().is_empty()
    };
    let (mut messages, mut bytes) = (Vec::new(), 0);
    Consumer::new(&source.topic, READ_COMMITTED, None)?.read(&unread, |message| {
        messages.extend(message.payload().map(<[u8]>::to_vec));
        bytes += message.payload_len();
        if bytes < MAX_BYTES {
            return true;
        }
        bytes = 0;
        fill(&mut messages)
    })?;
    fill(&mut messages);
    Ok(())
}

type Sampled = (Vec<Field>, Vec<TimeField>);

/// `None` if no message can be read. Those that cannot are reported when they are read.
fn sample(
    source: &TopicSource,
    codec: &dyn MessageCodec,
    offsets: &[Range<i64>],
    progress: &Progress,
) -> Result<Option<Sampled>, IoError> {
    let count = (MESSAGES / offsets.len()).max(LEAST_PER_PARTITION) as i64;
    let first: Vec<_> = offsets.iter().map(|all| all.start..all.end.min(all.start + count)).collect();
    let last: Vec<_> = offsets.iter().map(|all| (all.start + count).max(all.end - count)..all.end).collect();
    // A new field is most needed in the messages that this run reads first.
    let mut next = Vec::new();
    for (partition, (first, last)) in first.iter().zip(&last).enumerate() {
        let stored = offsets::stored(&source.topic, partition, progress)?;
        next.push(stored.map_or(0..0, |stored| stored.max(first.end)..stored.saturating_add(count).min(last.start)));
    }
    let consumer = Consumer::new(&source.topic, READ_COMMITTED, None)?;
    let mut sample = Vec::new();
    for ranges in [first, next, last] {
        // Fields are listed as they turn up, which must not depend on which partition answers first.
        let (mut messages, mut bytes) = (vec![Vec::new(); offsets.len()], 0);
        consumer.read(&ranges, |message| {
            let of_partition = &mut messages[message.partition() as usize];
            if of_partition.iter().map(Vec::len).sum::<usize>() < MAX_BYTES / offsets.len() {
                of_partition.extend(message.payload().map(<[u8]>::to_vec));
                bytes += message.payload_len();
            }
            bytes < 16 * MAX_BYTES
        })?;
        sample.extend(messages.into_iter().flatten());
    }
    codec.check_sample(&sample).map_err(|reason| failure(format!("{:?}: {reason}", source.topic)))?;
    let fields = codec.infer(&sample);
    if fields.as_ref().is_some_and(|fields| fields.len() > MAX_FIELDS) {
        return Err(failure(format!("{:?} has more fields than the limit of {MAX_FIELDS}", source.topic)));
    }
    Ok(fields.map(|fields| (fields, codec.time_fields(&sample))))
}
