//! A Kafka topic as a sink, which a consumer of committed records sees each row of once.
//!
//! A batch's messages are spooled until it commits, and a checkpoint carries them in its record. They are then produced
//! in one transaction, which also writes the txid to the topic `_trq_commits`. After a crash or a lost answer, the sink
//! fences all earlier transactions, reads that txid, and sends the batch again only if the topic lacks it:
//!
//! ```text
//! checkpoint: txid 7, previous 5     _trq_commits: 7 → done    5 → send 7 again    3 → refuse
//! ```

mod admin;
mod commits;
mod messages;
mod sender;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::admin::TopicLimits;
use self::messages::MessageSpool;
use self::sender::TransactionalSender;
use super::{CommitMode, OpenSink, Publisher, SinkCheckpoint, SinkWriter};
use crate::data::{Field, Rows};
use crate::formats::messages::{MessageCodec, codec_for};
use crate::formats::write::EncodedRows;
use crate::kafka::{MetadataClient, READ_COMMITTED, failure, failure_with_help};
use crate::plan::kafka::TopicSink;
use crate::support::IoError;

/// A run that commits at its end sends all its rows as one batch, with this txid.
const WHOLE_RUN: u64 = 1;

pub fn open(sink: &TopicSink, fields: &[Field], mode: CommitMode) -> Result<OpenSink, IoError> {
    let codec = codec_for(&sink.topic);
    let in_value = messages::value_positions(sink, fields).into_iter().map(|position| fields[position].clone());
    codec.check_fields(&Vec::from_iter(in_value)).map_err(failure)?;
    // Refuses a topic that does not exist.
    MetadataClient::new(&sink.topic, READ_COMMITTED)?.partitions()?;
    let limits = TopicLimits::of(&sink.topic);
    let mut sink = sink.clone();
    sink.topic.options.push(("message.max.bytes".into(), limits.max_bytes.to_string()));
    let sink = Arc::new(KafkaSink {
        name: super::identity::topic_name(&sink.topic.name),
        sink,
        codec,
        limits,
        fields: fields.to_vec(),
        commits_at_end: mode == CommitMode::AtEnd,
        spools: Mutex::default(),
        publishing: Mutex::default(),
    });
    Ok(OpenSink { writer: Box::new(sink.clone()), publisher: if sink.commits_at_end { None } else { Some(sink) } })
}

/// What the checkpoint keeps of the last batch that had rows. It is a stored format.
#[derive(Serialize, Deserialize)]
struct TopicRecord {
    txid: u64,
    /// The txid of the last batch before this one that had rows, or 0.
    previous: u64,
}

struct KafkaSink {
    name: String,
    sink: TopicSink,
    codec: Box<dyn MessageCodec>,
    limits: TopicLimits,
    fields: Vec<Field>,
    commits_at_end: bool,
    /// By txid.
    spools: Mutex<BTreeMap<u64, MessageSpool>>,
    publishing: Mutex<Publishing>,
}

/// What only the committing thread uses.
#[derive(Default)]
struct Publishing {
    sender: Option<TransactionalSender>,
    staged: MessageSpool,
    last_txid: u64,
}

impl KafkaSink {
    fn parse(&self, record: &str) -> Result<TopicRecord, IoError> {
        serde_json::from_str(record)
            .map_err(|_| failure(format!("the checkpoint's record of {:?} is damaged", self.sink.topic)))
    }

    fn send_staged(&self, txid: u64) -> Result<(), IoError> {
        let Publishing { sender, staged, last_txid, .. } = &mut *self.publishing.lock();
        sender.as_mut().expect("a sink recovers first").send(txid, &mut std::mem::take(staged))?;
        *last_txid = txid;
        Ok(())
    }

    fn txid_mismatch(&self, sent: u64, committed: u64) -> IoError {
        let message = format!(
            "by the topic `{}`, {:?} has the batches up to txid {sent}, but by the checkpoint up to txid {committed}",
            commits::TOPIC,
            self.sink.topic
        );
        let help = "one of them was deleted or restored; `--accept-change` goes on all the same, and rows may be missing or doubled";
        failure_with_help(message, help)
    }
}

impl SinkWriter for Arc<KafkaSink> {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        messages::encode(&self.sink, &*self.codec, self.limits, &self.fields, &rows).map(EncodedRows::Text)
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        let txid = if self.commits_at_end { WHOLE_RUN } else { txid };
        self.spools.lock().entry(txid).or_default().push(&encoded.into_text())
    }

    /// Connects now, so that brokers that take no transactions fail the run before any other sink is published.
    fn finish(&self) -> Result<(), IoError> {
        if self.commits_at_end { self.recover(None, None) } else { Ok(()) }
    }

    fn publish(&self) -> Result<(), IoError> {
        if self.commits_at_end && self.stage(WHOLE_RUN)?.is_some() { self.send_staged(WHOLE_RUN) } else { Ok(()) }
    }
}

impl Publisher for KafkaSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn recover(&self, committed: Option<&str>, checkpoint: Option<SinkCheckpoint>) -> Result<(), IoError> {
        let publishing = &mut *self.publishing.lock();
        let checkpoint_id = checkpoint.as_ref().map(|checkpoint| checkpoint.id.as_str());
        let (mut sender, sent) = TransactionalSender::start(&self.sink.topic, checkpoint_id)?;
        let TopicRecord { txid, previous } = match committed {
            Some(record) => self.parse(record)?,
            None => TopicRecord { txid: 0, previous: 0 },
        };
        if let Some(SinkCheckpoint { carried, accepts_change, .. }) = checkpoint
            && sent != txid
        {
            if !accepts_change && (carried.is_empty() || sent != previous) {
                return Err(self.txid_mismatch(sent, txid));
            }
            let mut spool = MessageSpool::default();
            carried.iter().try_for_each(|part| spool.push(part))?;
            sender.send(txid, &mut spool)?;
        }
        (publishing.sender, publishing.last_txid) = (Some(sender), txid);
        Ok(())
    }

    fn check(&self, committed: Option<&str>, checkpoint: &SinkCheckpoint, is_live: bool) -> Result<(), IoError> {
        // While a batch is pending its transaction may be open, and only a run may end that.
        if is_live || checkpoint.accepts_change || !checkpoint.carried.is_empty() {
            return Ok(());
        }
        let txid = committed.map(|record| self.parse(record)).transpose()?.map_or(0, |record| record.txid);
        let sent = sender::sent_txid(&self.sink.topic, &checkpoint.id)?;
        if sent == txid { Ok(()) } else { Err(self.txid_mismatch(sent, txid)) }
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        let Some(spool) = self.spools.lock().remove(&txid) else { return Ok(None) };
        let publishing = &mut *self.publishing.lock();
        publishing.staged = spool;
        Ok(serde_json::to_string(&TopicRecord { txid, previous: publishing.last_txid }).ok())
    }

    fn carried(&self) -> Result<Vec<Vec<u8>>, IoError> {
        self.publishing.lock().staged.parts().collect()
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        self.send_staged(self.parse(record)?.txid)
    }
}
