//! Chooses a topic's fields: those that the checkpoint remembers, those of its first and last messages, and `schema:`.

use std::ops::Range;

use rdkafka::Message;

use crate::compute::json::{Shape, Text};
use crate::data::{Field, Type};
use crate::kafka::{Cluster, Consumer, failure};
use crate::plan::endpoint::{FileFormat, SourceField};
use crate::plan::kafka::{MessageFormat, TopicSource};
use crate::sources::KnownField;
use crate::sources::text::MAX_FIELDS;
use crate::sources::tracked::fields::Fields;
use crate::support::IoError;

/// At each end, of all partitions together.
const MESSAGES: usize = 4096;
const LEAST_PER_PARTITION: usize = 16;
const MOST_BYTES: usize = 8 << 20;

fn inferred(field: Field) -> KnownField {
    KnownField { source: SourceField { field, unreadable: None }, is_declared: false, details: serde_json::Value::Null }
}

pub fn choose_fields(source: &TopicSource, cluster: &Cluster, remembered: Option<Fields>) -> Result<Fields, IoError> {
    let extent = cluster.extent()?;
    if source.topic.format == MessageFormat::Lines {
        return Ok(Fields { known: vec![inferred(Field::new("line", Type::String))], ..Fields::default() });
    }
    let sampled = if remembered.as_ref().is_some_and(|it| it.is_only_schema) { None } else { sample(source, extent)? };
    let mut fields = match (remembered, &sampled) {
        // Waiting for them would put its first messages before the start.
        (None, None) if source.schema.is_empty() && source.follows && source.starts_at_latest => {
            let message = format!("{:?} has no messages to learn its fields from", source.topic);
            return Err(crate::kafka::refusal(message, "give them with `schema:`, or leave out `start:`"));
        }
        (None, None) if source.schema.is_empty() && source.follows => {
            return Err(IoError::NoDataYet(source.topic.name.clone()));
        }
        (remembered, _) => remembered.unwrap_or(Fields { is_only_schema: sampled.is_none(), ..Fields::default() }),
    };
    for field in sampled.unwrap_or_default() {
        if fields.known.iter().all(|known| known.source.field.name != field.name) {
            fields.known.push(inferred(field));
        }
    }
    fields.declare(&source.schema, FileFormat::Jsonl);
    Ok(fields)
}

/// `None` if no message is a JSON object. Those that are not are reported when they are read.
fn sample(source: &TopicSource, (earliest, ends): (Vec<i64>, Vec<i64>)) -> Result<Option<Vec<Field>>, IoError> {
    let each = (MESSAGES / ends.len()).max(LEAST_PER_PARTITION) as i64;
    let ranges = |range: fn(i64, i64, i64) -> Range<i64>| -> Vec<Range<i64>> {
        earliest.iter().zip(&ends).map(|(&earliest, &end)| range(earliest, end, each)).collect()
    };
    let (consumer, mut shape, mut objects) = (Consumer::new(&source.topic, false, None)?, Shape::default(), 0);
    let first = ranges(|earliest, end, each| earliest..end.min(earliest + each));
    for ranges in [first, ranges(|earliest, end, each| (earliest + each).max(end - each)..end)] {
        // Fields are listed as they turn up, which must not depend on which partition answers first.
        let (mut messages, mut bytes) = (vec![Vec::new(); ends.len()], 0);
        consumer.read(&ranges, |message| {
            let own = &mut messages[message.partition() as usize];
            if own.iter().map(Vec::len).sum::<usize>() < MOST_BYTES / ends.len() {
                own.extend(message.payload().map(<[u8]>::to_vec));
                bytes += message.payload_len();
            }
            bytes < 16 * MOST_BYTES
        })?;
        objects += messages.iter().flatten().filter(|message| observe(message, &mut shape).is_some()).count();
    }
    if shape.keys().len() > MAX_FIELDS {
        return Err(failure(format!("{:?} has more fields than the limit of {MAX_FIELDS}", source.topic)));
    }
    Ok((objects > 0).then(|| shape.fields()))
}

fn observe(message: &[u8], shape: &mut Shape) -> Option<()> {
    let json = std::str::from_utf8(message).ok()?.trim_start_matches('\u{feff}').trim();
    let text = Text::multiline(json);
    let is_object = json.starts_with('{') && text.value(0, 0).ok()?.len() == json.len();
    is_object.then(|| shape.observe(&text, 0).ok().map(drop))?
}
