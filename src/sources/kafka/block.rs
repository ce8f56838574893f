//! Messages of one partition, copied out of the client so that any thread can decode them.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::formats::messages::Messages;

#[derive(Default)]
pub struct Block {
    pub partition: usize,
    pub values: Messages,
    pub offsets: Vec<i64>,
    /// Only where the metadata is wanted.
    pub metadata: Vec<Metadata>,
    pub keys: Vec<u8>,
}

pub struct Metadata {
    /// Where its key is among the block's.
    pub key: Option<std::ops::Range<usize>>,
    pub millis: Option<i64>,
}

impl Block {
    #[inline]
    pub fn push(&mut self, message: &BorrowedMessage, keeps_metadata: bool) {
        self.values.push(message.payload());
        self.offsets.push(message.offset());
        if keeps_metadata {
            let start = self.keys.len();
            self.keys.extend_from_slice(message.key().unwrap_or_default());
            let key = message.key().map(|_| start..self.keys.len());
            self.metadata.push(Metadata { key, millis: message.timestamp().to_millis() });
        }
    }
}
