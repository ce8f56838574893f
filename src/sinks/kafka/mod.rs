//! A Kafka topic as a sink, which a consumer of committed records sees each row of once.
//!
//! A batch's `messages` are set aside until it commits, and a checkpoint carries them in its record. The `sender` then
//! produces them in one transaction, which also writes the txid to the topic of `commits`. After any doubt it fences all
//! earlier transactions, reads that txid, and sends again only if it is behind.

mod commits;
mod limits;
mod messages;
mod sender;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::limits::Limits;
use self::messages::{Encoder, Spool};
use self::sender::Sender;
use super::live::LiveSink;
use super::{Membership, Piece, Publisher, Writer};
use crate::data::{Field, Rows};
use crate::kafka::{Cluster, failure, refusal};
use crate::plan::kafka::{Topic, TopicSink};
use crate::support::IoError;

/// For a run that ends and has no checkpoint. Like its files, all its messages appear at once, if it succeeds.
pub fn open_topic(sink: &TopicSink, fields: &[Field]) -> Result<Box<dyn Writer>, IoError> {
    Ok(Box::new(TopicWriter::new(sink, fields, false)?))
}

pub fn open_live_topic(sink: &TopicSink, fields: &[Field]) -> Result<LiveSink, IoError> {
    let writer = TopicWriter::new(sink, fields, true)?;
    Ok((Box::new(writer.clone()), writer))
}

/// What the checkpoint keeps of the last batch that had rows. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Record {
    txid: u64,
    /// That of the batch before it that had rows, or 0.
    previous: u64,
}

struct TopicWriter {
    name: String,
    topic: Topic,
    encoder: Encoder,
    is_live: bool,
    /// By txid, or all under 0 unless it is live.
    spools: Mutex<BTreeMap<u64, Spool>>,
    publishing: Mutex<Publishing>,
}

#[derive(Default)]
struct Publishing {
    checkpoint: Option<Membership>,
    sender: Option<Sender>,
    staged: Spool,
    last_txid: u64,
}

impl TopicWriter {
    fn new(sink: &TopicSink, fields: &[Field], is_live: bool) -> Result<Arc<TopicWriter>, IoError> {
        Cluster::new(&sink.topic, false)?.partitions()?;
        let limits = Limits::of(&sink.topic);
        let (mut topic, encoder) = (sink.topic.clone(), Encoder::new(sink, fields, limits));
        topic.options.push(("message.max.bytes".into(), limits.most_bytes.to_string()));
        let (spools, publishing) = Default::default();
        Ok(Arc::new(TopicWriter { name: format!("kafka:{}", topic.name), topic, encoder, is_live, spools, publishing }))
    }

    fn parse(&self, record: &str) -> Result<Record, IoError> {
        serde_json::from_str(record)
            .map_err(|_| failure(format!("the checkpoint's record of {:?} is damaged", self.topic)))
    }

    fn send_staged(&self, txid: u64) -> Result<(), IoError> {
        let Publishing { sender, staged, last_txid, .. } = &mut *self.publishing.lock();
        sender.as_mut().expect("a sink recovers first").send(txid, &mut std::mem::take(staged))?;
        *last_txid = txid;
        Ok(())
    }

    fn out_of_step(&self, sent: u64, committed: u64) -> IoError {
        let message = format!(
            "by the topic `{}`, {:?} has the batches up to txid {sent}, but by the checkpoint up to txid {committed}",
            commits::TOPIC,
            self.topic
        );
        let help = "one of them was deleted or restored; `--accept-change` goes on all the same, and rows may be missing or doubled";
        refusal(message, help)
    }
}

impl Writer for Arc<TopicWriter> {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        self.encoder.encode(&rows).map(Piece::Text)
    }

    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError> {
        let Piece::Text(part) = piece else { unreachable!("messages are bytes") };
        self.spools.lock().entry(if self.is_live { txid } else { 0 }).or_default().push(&part)
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        Ok(())
    }

    fn finish(&self) -> Result<(), IoError> {
        if self.is_live { Ok(()) } else { self.recover(None) }
    }

    fn publish(&self) -> Result<(), IoError> {
        if !self.is_live && self.stage(0)?.is_some() { self.send_staged(1) } else { Ok(()) }
    }
}

impl Publisher for TopicWriter {
    fn name(&self) -> &str {
        &self.name
    }

    fn join(&self, checkpoint: Membership) {
        self.publishing.lock().checkpoint = Some(checkpoint);
    }

    fn recover(&self, committed: Option<&str>) -> Result<(), IoError> {
        let publishing = &mut *self.publishing.lock();
        let checkpoint = publishing.checkpoint.take();
        let (mut sender, sent) = Sender::start(&self.topic, checkpoint.as_ref().map(|it| it.id.as_str()))?;
        let Record { txid, previous } = committed.map_or(Ok(Record { txid: 0, previous: 0 }), |it| self.parse(it))?;
        if let Some(Membership { carried, accepts_change, .. }) = checkpoint.filter(|_| sent != txid) {
            if !accepts_change && (carried.is_empty() || sent != previous) {
                return Err(self.out_of_step(sent, txid));
            }
            let mut spool = Spool::default();
            carried.iter().try_for_each(|part| spool.push(part))?;
            sender.send(txid, &mut spool)?;
        }
        (publishing.sender, publishing.last_txid) = (Some(sender), txid);
        Ok(())
    }

    fn stage(&self, txid: u64) -> Result<Option<String>, IoError> {
        let Some(spool) = self.spools.lock().remove(&txid) else { return Ok(None) };
        let publishing = &mut *self.publishing.lock();
        publishing.staged = spool;
        Ok(serde_json::to_string(&Record { txid, previous: publishing.last_txid }).ok())
    }

    fn carried(&self) -> Result<Vec<Vec<u8>>, IoError> {
        self.publishing.lock().staged.parts().collect()
    }

    fn publish(&self, record: &str) -> Result<(), IoError> {
        self.send_staged(self.parse(record)?.txid)
    }
}
