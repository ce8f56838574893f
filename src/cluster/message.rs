//! What goes from one process to another: a body, and after it a trailer of fixed size that says what the body is.
//! The trailer comes last so that adding and removing it does not move the body.

use std::io::Write;

use timely::bytes::arc::Bytes;
use timely::communication::Push;
use timely::container::Accountable;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{self, ContainerBytes};

const WORD_BYTES: usize = size_of::<u64>();
/// The sender, the tag of the kind, and five words for that kind's fields.
const TRAILER_WORDS: usize = 7;

const ROWS: u64 = 0;
const BARRIER_PAYLOAD: u64 = 1;
const ACK: u64 = 2;
const WAKE: u64 = 3;
const FAILED: u64 = 4;
const REQUEST: u64 = 5;
const REPLY: u64 = 6;

/// Where a morsel belongs. Headers sort in the order that their rows have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MorselHeader {
    /// The vertex of the execution graph that is to take the morsel.
    pub vertex: u32,
    pub partition: u32,
    pub sender: u32,
    /// The morsel's position among those of its sender.
    pub sequence: [u64; 2],
    /// Which split the rows were read from, as the executor encodes that.
    pub split: u64,
}

pub enum MessageKind {
    /// The body is Arrow IPC.
    Rows(MorselHeader),
    /// The body is what the sender brings to this barrier.
    BarrierPayload {
        barrier: u64,
    },
    /// The sender now holds this many more bytes of the rows that were sent to it.
    Ack {
        bytes: u64,
    },
    /// The leader is to wake, and with `stops` to stop the run.
    Wake {
        stops: bool,
    },
    /// The sender has failed at this vertex, on its way to this barrier.
    Failed {
        barrier: u64,
        vertex: u64,
    },
    /// The body is for the receiver's handler of requests.
    Request {
        id: u64,
    },
    Reply {
        id: u64,
    },
}

#[derive(Clone, Default)]
pub struct Message {
    to: usize,
    bytes: Vec<u8>,
}

impl Message {
    pub fn new(from: usize, to: usize, kind: &MessageKind, body: Vec<u8>) -> Message {
        let from = from as u64;
        let trailer: [u64; TRAILER_WORDS] = match *kind {
            MessageKind::Rows(MorselHeader { vertex, partition, sequence, split, .. }) => {
                [from, ROWS, vertex.into(), partition.into(), sequence[0], sequence[1], split]
            }
            MessageKind::BarrierPayload { barrier } => [from, BARRIER_PAYLOAD, barrier, 0, 0, 0, 0],
            MessageKind::Ack { bytes } => [from, ACK, bytes, 0, 0, 0, 0],
            MessageKind::Wake { stops } => [from, WAKE, stops.into(), 0, 0, 0, 0],
            MessageKind::Failed { barrier, vertex } => [from, FAILED, barrier, vertex, 0, 0, 0],
            MessageKind::Request { id } => [from, REQUEST, id, 0, 0, 0, 0],
            MessageKind::Reply { id } => [from, REPLY, id, 0, 0, 0, 0],
        };
        let mut bytes = body;
        bytes.extend_from_slice(trailer.map(u64::to_le_bytes).as_flattened());
        Message { to, bytes }
    }

    /// Returns the sender, the kind and the body.
    pub fn decode(mut self) -> (usize, MessageKind, Vec<u8>) {
        let trailer = self.bytes.split_off(self.bytes.len() - TRAILER_WORDS * WORD_BYTES);
        let words: [u64; TRAILER_WORDS] = std::array::from_fn(|word| u64::from_le_bytes(trailer.as_chunks().0[word]));
        let [from, tag, fields @ ..] = words;
        let kind = match (tag, fields) {
            (ROWS, [vertex, partition, task, row, split]) => MessageKind::Rows(MorselHeader {
                vertex: vertex as u32,
                partition: partition as u32,
                sender: from as u32,
                sequence: [task, row],
                split,
            }),
            (BARRIER_PAYLOAD, [barrier, ..]) => MessageKind::BarrierPayload { barrier },
            (ACK, [bytes, ..]) => MessageKind::Ack { bytes },
            (WAKE, [stops, ..]) => MessageKind::Wake { stops: stops != 0 },
            (REQUEST, [id, ..]) => MessageKind::Request { id },
            (REPLY, [id, ..]) => MessageKind::Reply { id },
            (_failed, [barrier, vertex, ..]) => MessageKind::Failed { barrier, vertex },
        };
        (from as usize, kind, self.bytes)
    }
}

/// To timely, a message is a container of one record. The default one is empty.
impl Accountable for Message {
    fn record_count(&self) -> i64 {
        (!self.bytes.is_empty()).into()
    }
}

/// Timely wants whole words, so the bytes come after their length, and are padded.
impl ContainerBytes for Message {
    fn from_bytes(bytes: Bytes) -> Message {
        let (len, rest) = bytes.split_first_chunk().expect("a message starts with its length");
        Message { to: 0, bytes: rest[..u64::from_le_bytes(*len) as usize].to_vec() }
    }

    fn length_in_bytes(&self) -> usize {
        WORD_BYTES + self.bytes.len().next_multiple_of(WORD_BYTES)
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        let len = (self.bytes.len() as u64).to_le_bytes();
        let padding = &[0; WORD_BYTES][..self.length_in_bytes() - WORD_BYTES - self.bytes.len()];
        for part in [&len[..], &self.bytes, padding] {
            writer.write_all(part).expect("timely has made room for the message");
        }
    }
}

/// Tells timely to send each message to the process that it is addressed to.
pub struct RouteByAddress;

impl Distributor<Message> for RouteByAddress {
    fn partition<T: Clone, P: Push<channels::Message<T, Message>>>(
        &mut self,
        message: &mut Message,
        time: &channels::Stamp<T>,
        pushers: &mut [P],
    ) {
        let to = message.to;
        channels::Message::push_at(message, time.clone(), &mut pushers[to]);
        *message = Message::default();
    }

    fn flush<T: Clone, P: Push<channels::Message<T, Message>>>(&mut self, _: &channels::Stamp<T>, _: &mut [P]) {}
}
