//! Rows that an operator holds: in memory while there is room, and on disk after that.

use super::file::Extent;
use super::{MemoryPool, Reservation, Result};
use crate::compute::{footprint, select};
use crate::data::Rows;

pub struct SpillableRows {
    pub len: usize,
    /// What the rows take when they are in memory.
    pub bytes: usize,
    location: Location,
}

enum Location {
    Memory { rows: Rows, _reservation: Reservation },
    Disk(Extent),
}

impl MemoryPool {
    /// Keeps the rows in memory if there is room, and otherwise spills them.
    pub fn hold(&self, rows: &Rows) -> Result<SpillableRows> {
        let bytes = footprint::bytes_of_rows(rows);
        let mut reservation = self.new_reservation();
        if !reservation.try_resize(bytes) {
            return self.spill(rows);
        }
        let rows = footprint::compact_rows(rows);
        let unused_bytes = footprint::unused_string_bytes(&rows);
        if !reservation.try_resize(bytes + unused_bytes) {
            return self.spill(&rows);
        }
        Ok(SpillableRows { len: rows.len, bytes, location: Location::Memory { rows, _reservation: reservation } })
    }

    /// As [`MemoryPool::hold`], for a piece of some rows whose other pieces are held too.
    pub fn hold_piece(&self, rows: &Rows) -> Result<SpillableRows> {
        if !self.has_plenty() {
            return self.hold(rows);
        }
        let (bytes, mut reservation) = (footprint::bytes_of_rows(rows), self.new_reservation());
        reservation.resize(bytes);
        let location = Location::Memory { rows: rows.clone(), _reservation: reservation };
        Ok(SpillableRows { len: rows.len, bytes, location })
    }

    /// Writes the rows to disk, whatever room there is.
    pub fn spill(&self, rows: &Rows) -> Result<SpillableRows> {
        let extent = self.state.files.write(rows)?;
        if let Some(meter) = self.meter() {
            meter.record_spill(extent.length);
        }
        let location = Location::Disk(extent);
        Ok(SpillableRows { len: rows.len, bytes: footprint::bytes_of_rows(rows), location })
    }
}

impl SpillableRows {
    pub fn load(&self) -> Result<Rows> {
        match &self.location {
            Location::Memory { rows, .. } => Ok(rows.clone()),
            Location::Disk(extent) => extent.read(),
        }
    }
}

/// Any number of rows in their order, as pieces that are each in memory or on disk.
#[derive(Default)]
pub struct SpillBuffer {
    pieces: Vec<SpillableRows>,
    pub len: usize,
    pub bytes: usize,
}

impl SpillBuffer {
    pub fn push(&mut self, piece: SpillableRows) {
        self.len += piece.len;
        self.bytes += piece.bytes;
        self.pieces.push(piece);
    }

    pub fn pieces(&self) -> &[SpillableRows] {
        &self.pieces
    }

    pub fn into_pieces(self) -> impl Iterator<Item = SpillableRows> {
        self.pieces.into_iter()
    }

    /// Loads each piece in turn, and frees its reservation or its space on disk.
    pub fn into_loaded(self) -> impl Iterator<Item = Result<Rows>> {
        self.into_pieces().map(|piece| piece.load())
    }

    pub fn load(&self) -> Result<Rows> {
        Ok(select::concat_rows(&self.pieces.iter().map(SpillableRows::load).collect::<Result<Vec<_>>>()?))
    }

    pub fn into_rows(self) -> Result<Rows> {
        Ok(select::concat_rows(&self.into_loaded().collect::<Result<Vec<_>>>()?))
    }

    /// Cuts the buffer into consecutive chunks. None is larger than `max_bytes`, unless it is a single piece.
    pub fn into_chunks(self, max_bytes: usize) -> Vec<SpillBuffer> {
        let mut chunks: Vec<SpillBuffer> = Vec::new();
        for piece in self.pieces {
            match chunks.last_mut() {
                Some(chunk) if chunk.bytes + piece.bytes <= max_bytes => chunk.push(piece),
                _ => chunks.push(SpillBuffer::from_iter([piece])),
            }
        }
        chunks
    }
}

impl FromIterator<SpillableRows> for SpillBuffer {
    fn from_iter<I: IntoIterator<Item = SpillableRows>>(pieces: I) -> SpillBuffer {
        let mut buffer = SpillBuffer::default();
        for piece in pieces {
            buffer.push(piece);
        }
        buffer
    }
}
