//! An object on a server, read through a cache of the ranges that were fetched.
//!
//! Formats read a little at a time, and each request costs many milliseconds. So a read that goes on where a **piece** ended
//! fetches a larger one, and reading a piece starts the next in the background. A columnar format says beforehand which ranges
//! it will want. Those are fetched together, and nothing beyond them is.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::storage::input::RangeStream;
use crate::storage::{FileStat, Object, Stream};
use crate::support::http::{self, ServerError};

const MIN_PIECE_BYTES: u64 = 64 << 10;
const MAX_PIECE_BYTES: u64 = 4 << 20;
/// Wanted ranges that lie this close are fetched as one.
const MAX_GAP_BYTES: u64 = 16 << 10;
const KEPT_BYTES_PER_THREAD: u64 = 24 << 20;

pub type Fetch = dyn Fn(Range<u64>) -> Result<Bytes, ServerError> + Send + Sync;

/// Keeps the latest pieces of all objects alive, and counts their bytes. A piece is found only through its own object, so
/// nothing passes between two engines.
static KEPT: Mutex<(VecDeque<Arc<Piece>>, u64)> = Mutex::new((VecDeque::new(), 0));

pub struct RemoteObject {
    stat: FileStat,
    fetch: Arc<Fetch>,
    pieces: Mutex<Vec<Weak<Piece>>>,
}

struct Piece {
    range: Range<u64>,
    /// How far to read ahead from here.
    ahead_until: u64,
    /// Whether a format has said that it wants this range, and so would have said if it wanted the next.
    is_announced: bool,
    bytes: Mutex<Option<Bytes>>,
}

impl Piece {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whoever comes first fetches it, and the others wait.
    fn bytes(&self, fetch: &Fetch) -> Result<Bytes, ServerError> {
        let mut bytes = self.bytes.lock();
        if let Some(bytes) = &*bytes {
            return Ok(bytes.clone());
        }
        let fetched = fetch(self.range.clone())?;
        if fetched.len() as u64 != self.len() {
            return Err(ServerError::refusal("the server gave other bytes than were asked for"));
        }
        Ok(bytes.insert(fetched).clone())
    }
}

fn covering(pieces: &[Weak<Piece>], offset: u64) -> Option<Arc<Piece>> {
    pieces.iter().rev().filter_map(Weak::upgrade).find(|piece| piece.range.contains(&offset))
}

fn add_piece(pieces: &mut Vec<Weak<Piece>>, range: Range<u64>, ahead_until: u64, is_announced: bool) -> Arc<Piece> {
    let piece = Arc::new(Piece { range, ahead_until, is_announced, bytes: Mutex::default() });
    pieces.retain(|old| old.strong_count() > 0);
    pieces.push(Arc::downgrade(&piece));
    let (kept, bytes) = &mut *KEPT.lock();
    kept.push_back(piece.clone());
    *bytes += piece.len();
    while *bytes > KEPT_BYTES_PER_THREAD * rayon::current_num_threads().max(2) as u64
        && let Some(oldest) = kept.pop_front()
    {
        *bytes -= oldest.len();
    }
    piece
}

impl RemoteObject {
    pub fn new(stat: FileStat, fetch: Arc<Fetch>) -> RemoteObject {
        RemoteObject { stat, fetch, pieces: Mutex::default() }
    }

    pub fn into_stream(self, offset: u64) -> Stream {
        Box::new(RangeStream { at: offset, end: self.stat.size, object: Arc::new(self) })
    }

    /// The piece that has the first of `len` bytes that are about to be read.
    fn piece_at(&self, offset: u64, len: u64) -> Arc<Piece> {
        let (mut pieces, size) = (self.pieces.lock(), self.stat.size);
        let piece = covering(&pieces, offset).unwrap_or_else(|| {
            let before = offset.checked_sub(1).and_then(|last| covering(&pieces, last));
            let before = before.filter(|before| !before.is_announced);
            let wanted = before.as_ref().map_or(len, |before| len.max(4 * before.len()));
            let end = size.min(offset + wanted.clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES));
            // A footer is read from its end backwards.
            let start = if before.is_some() { offset } else { offset.min(size.saturating_sub(MIN_PIECE_BYTES)) };
            let ahead_until = if wanted >= MAX_PIECE_BYTES && before.is_some() { size } else { end };
            add_piece(&mut pieces, start..end, ahead_until, false)
        });
        self.fetch_ahead(&mut pieces, piece.range.end..piece.ahead_until, piece.is_announced);
        piece
    }

    /// Starts to fetch the first piece of a range, unless that is there.
    fn fetch_ahead(&self, pieces: &mut Vec<Weak<Piece>>, range: Range<u64>, is_announced: bool) {
        let first = range.start..range.end.min(range.start + MAX_PIECE_BYTES);
        if first.is_empty() || covering(pieces, first.start).is_some_and(|piece| piece.range.end >= first.end) {
            return;
        }
        let (piece, fetch) = (add_piece(pieces, first, range.end, is_announced), self.fetch.clone());
        // A failure is met again by whoever reads the piece.
        http::in_background(move || _ = piece.bytes(&*fetch));
    }
}

impl Object for RemoteObject {
    fn stat(&self) -> io::Result<FileStat> {
        Ok(self.stat)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.stat.size || buffer.is_empty() {
            return Ok(0);
        }
        let piece = self.piece_at(offset, buffer.len() as u64);
        let bytes = piece.bytes(&*self.fetch)?;
        (&bytes[(offset - piece.range.start) as usize..]).read(buffer)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset + filled as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(())
    }

    fn is_immutable(&self) -> bool {
        true
    }

    fn prefetch(&self, ranges: &[Range<u64>]) {
        let mut joined: Vec<Range<u64>> = Vec::new();
        for range in ranges {
            match joined.last_mut() {
                Some(last)
                    if range.start.checked_sub(last.end).is_some_and(|gap| gap <= MAX_GAP_BYTES)
                        && range.end - last.start <= MAX_PIECE_BYTES =>
                {
                    last.end = range.end;
                }
                _ => joined.push(range.clone()),
            }
        }
        let mut pieces = self.pieces.lock();
        // What would not be kept until it is read is left for its reader to fetch.
        let mut room = KEPT_BYTES_PER_THREAD;
        for range in joined {
            let Some(left) = room.checked_sub(MAX_PIECE_BYTES.min(range.end - range.start)) else { break };
            room = left;
            self.fetch_ahead(&mut pieces, range.start..range.end.min(self.stat.size), true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object whose byte at each offset is that offset's remainder by 251, and the ranges that are fetched of it.
    fn counted_object(size: u64) -> (RemoteObject, Arc<Mutex<Vec<Range<u64>>>>) {
        let fetched = Arc::new(Mutex::new(Vec::new()));
        let log = fetched.clone();
        let fetch = move |range: Range<u64>| {
            log.lock().push(range.clone());
            Ok(range.map(|offset| (offset % 251) as u8).collect())
        };
        (RemoteObject::new(FileStat { inode: 1, size, mtime: 0, ctime: 0 }, Arc::new(fetch)), fetched)
    }

    #[test]
    fn a_stream_fetches_each_byte_once_in_few_requests() {
        let size = 10_000_000;
        let (object, fetched) = counted_object(size);
        let mut bytes = Vec::new();
        io::copy(&mut object.into_stream(0), &mut bytes).unwrap();
        assert!(bytes.iter().copied().eq((0..size).map(|offset| (offset % 251) as u8)));
        assert_eq!(fetched.lock().iter().map(|range| range.end - range.start).sum::<u64>(), size);
        assert!(fetched.lock().len() <= 7, "{fetched:?}");
    }

    #[test]
    fn nothing_is_fetched_beyond_announced_ranges() {
        let (object, fetched) = counted_object(50_000_000);
        let ranges = [1000..200_000, 200_100..300_000, 9_000_000..9_100_000];
        object.prefetch(&ranges);
        for offset in ranges.into_iter().flat_map(|range| range.step_by(100)) {
            let mut bytes = [0; 100];
            object.read_exact_at(&mut bytes, offset).unwrap();
            assert_eq!(u64::from(bytes[99]), (offset + 99) % 251);
        }
        fetched.lock().sort_by_key(|range| range.start);
        assert_eq!(*fetched.lock(), [1000..300_000, 9_000_000..9_100_000]);
    }
}
