//! Rows that are put aside: in memory while there is room, and on disk after that.

use super::file::Extent;
use super::{Lease, Memory, Result};
use crate::compute::select;
use crate::data::Rows;

pub struct Kept {
    pub len: usize,
    /// What the rows take in memory.
    pub bytes: usize,
    place: Place,
}

enum Place {
    Memory { rows: Rows, _lease: Lease },
    Disk(Extent),
}

impl Memory {
    pub fn keep(&self, rows: &Rows) -> Result<Kept> {
        let (bytes, mut lease) = (select::bytes_of_rows(rows), self.lease());
        match lease.resize(bytes) {
            true => Ok(Kept {
                len: rows.len,
                bytes,
                place: Place::Memory { rows: select::compact_rows(rows), _lease: lease },
            }),
            false => self.write(rows),
        }
    }

    /// Puts them on disk whatever room there is.
    pub fn write(&self, rows: &Rows) -> Result<Kept> {
        Ok(Kept { len: rows.len, bytes: select::bytes_of_rows(rows), place: Place::Disk(self.0.files.write(rows)?) })
    }
}

impl Kept {
    pub fn load(&self) -> Result<Rows> {
        match &self.place {
            Place::Memory { rows, .. } => Ok(rows.clone()),
            Place::Disk(extent) => extent.read(),
        }
    }
}

/// Rows in their order, as pieces.
#[derive(Default)]
pub struct SpillBuffer {
    pieces: Vec<Kept>,
    pub len: usize,
    pub bytes: usize,
}

impl SpillBuffer {
    pub fn push(&mut self, piece: Kept) {
        self.len += piece.len;
        self.bytes += piece.bytes;
        self.pieces.push(piece);
    }

    pub fn pieces(&self) -> &[Kept] {
        &self.pieces
    }

    pub fn into_pieces(self) -> impl Iterator<Item = Kept> {
        self.pieces.into_iter()
    }

    /// Each piece in turn, which is then no longer kept.
    pub fn into_loaded(self) -> impl Iterator<Item = Result<Rows>> {
        self.into_pieces().map(|piece| piece.load())
    }

    pub fn into_rows(self) -> Result<Rows> {
        Ok(select::concat_rows(&self.into_loaded().collect::<Result<Vec<_>>>()?))
    }

    /// Consecutive piles of about this size.
    pub fn into_chunks(self, bytes: usize) -> Vec<SpillBuffer> {
        let mut chunks: Vec<SpillBuffer> = Vec::new();
        for piece in self.pieces {
            match chunks.last_mut().filter(|chunk| chunk.bytes + piece.bytes <= bytes) {
                Some(chunk) => chunk.push(piece),
                None => chunks.push([piece].into_iter().collect()),
            }
        }
        chunks
    }
}

impl FromIterator<Kept> for SpillBuffer {
    fn from_iter<I: IntoIterator<Item = Kept>>(pieces: I) -> SpillBuffer {
        let mut pile = SpillBuffer::default();
        pieces.into_iter().for_each(|piece| pile.push(piece));
        pile
    }
}
