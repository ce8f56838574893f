//! What goes from one process to another: some bytes, and after them a fixed trailer that says what they are.

use std::io::Write;

use timely::bytes::arc::Bytes;
use timely::communication::Push;
use timely::container::Accountable;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message as TimelyMessage, Stamp};

const WORD: usize = size_of::<u64>();
const TRAILER_WORDS: usize = 7;

/// Where a morsel belongs. They sort in the order that its rows have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    /// The step of the plan that is to take it.
    pub slot: u32,
    pub partition: u32,
    pub process: u32,
    pub order: [u64; 2],
    /// Means nothing here.
    pub origin: u64,
}

pub enum Kind {
    /// In Arrow IPC.
    Rows(Label),
    /// For the barrier of this number.
    Note(u64),
    /// So many bytes of rows have been put away.
    Receipt(u64),
    /// Whether it asks the run to stop, and not only to wake.
    Nudge(bool),
    /// Its sender has failed in this step, on the way to this barrier.
    Alarm { barrier: u64, step: u64 },
}

#[derive(Clone, Default)]
pub struct Message {
    to: usize,
    bytes: Vec<u8>,
}

impl Message {
    pub fn new(from: usize, to: usize, kind: &Kind, mut bytes: Vec<u8>) -> Message {
        let [tag, a, b, c, d, e] = match *kind {
            Kind::Rows(Label { slot, partition, order, origin, .. }) => {
                [0, slot.into(), partition.into(), order[0], order[1], origin]
            }
            Kind::Note(barrier) => [1, barrier, 0, 0, 0, 0],
            Kind::Receipt(bytes) => [2, bytes, 0, 0, 0, 0],
            Kind::Nudge(stops) => [3, stops.into(), 0, 0, 0, 0],
            Kind::Alarm { barrier, step } => [4, barrier, step, 0, 0, 0],
        };
        bytes.extend_from_slice([from as u64, tag, a, b, c, d, e].map(u64::to_le_bytes).as_flattened());
        Message { to, bytes }
    }

    /// Its sender, its kind and its bytes.
    pub fn open(mut self) -> (usize, Kind, Vec<u8>) {
        let trailer = self.bytes.split_off(self.bytes.len() - TRAILER_WORDS * WORD);
        let [from, tag, a, b, c, d, origin] = std::array::from_fn(|at| u64::from_le_bytes(trailer.as_chunks().0[at]));
        let kind = match tag {
            0 => Kind::Rows(Label { slot: a as u32, partition: b as u32, process: from as u32, order: [c, d], origin }),
            1 => Kind::Note(a),
            2 => Kind::Receipt(a),
            3 => Kind::Nudge(a != 0),
            _ => Kind::Alarm { barrier: a, step: b },
        };
        (from as usize, kind, self.bytes)
    }
}

impl Accountable for Message {
    fn record_count(&self) -> i64 {
        (!self.bytes.is_empty()).into()
    }
}

/// Timely wants whole words, so the bytes come after their length, and are padded.
impl ContainerBytes for Message {
    fn from_bytes(bytes: Bytes) -> Message {
        let (len, rest) = bytes.split_first_chunk().expect("a parcel starts with its length");
        Message { to: 0, bytes: rest[..u64::from_le_bytes(*len) as usize].to_vec() }
    }

    fn length_in_bytes(&self) -> usize {
        WORD + self.bytes.len().next_multiple_of(WORD)
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        let padding = &[0; WORD][..self.length_in_bytes() - WORD - self.bytes.len()];
        for part in [&(self.bytes.len() as u64).to_le_bytes()[..], &self.bytes, padding] {
            writer.write_all(part).expect("timely has made room for it");
        }
    }
}

/// Sends each parcel to the process that it is for.
pub struct Addressed;

impl Distributor<Message> for Addressed {
    fn partition<T: Clone, P: Push<TimelyMessage<T, Message>>>(
        &mut self,
        parcel: &mut Message,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let to = parcel.to;
        TimelyMessage::push_at(parcel, stamp.clone(), &mut pushers[to]);
        *parcel = Message::default();
    }

    fn flush<T: Clone, P: Push<TimelyMessage<T, Message>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}
