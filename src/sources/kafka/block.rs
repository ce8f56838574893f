//! Messages of one partition, copied out of the client so that any thread can decode them.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

#[derive(Default)]
pub struct Block {
    pub partition: usize,
    /// The values, each followed by a line end.
    pub text: Vec<u8>,
    pub messages: Vec<Entry>,
    /// Only where the metadata is wanted.
    pub metadata: Vec<Metadata>,
    pub keys: Vec<u8>,
}

pub struct Entry {
    pub offset: i64,
    /// Where its value ends in the text, before the line end.
    pub end: usize,
    pub is_tombstone: bool,
}

pub struct Metadata {
    pub key: Option<std::ops::Range<usize>>,
    pub millis: Option<i64>,
}

impl Block {
    #[inline]
    pub fn push(&mut self, message: &BorrowedMessage, keeps_metadata: bool) {
        let value = message.payload();
        self.text.extend_from_slice(value.unwrap_or_default());
        self.messages.push(Entry { offset: message.offset(), end: self.text.len(), is_tombstone: value.is_none() });
        self.text.push(b'\n');
        if keeps_metadata {
            let start = self.keys.len();
            self.keys.extend_from_slice(message.key().unwrap_or_default());
            let key = message.key().map(|_| start..self.keys.len());
            self.metadata.push(Metadata { key, millis: message.timestamp().to_millis() });
        }
    }

    pub fn value(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |before| self.messages[before].end + 1);
        &self.text[start..self.messages[row].end]
    }
}
