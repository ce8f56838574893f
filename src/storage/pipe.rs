//! Input that can be read only once, and may be slow: standard input or a named pipe.
//!
//! A thread of its own reads it, so that we can take what has come without waiting for more.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::Stream;
use super::encoding::{Charset, decode, decode_pipe};
use super::input::Sample;

/// How long after its first bytes a pipe may take to fill a sample.
const SAMPLE_PATIENCE: Duration = Duration::from_secs(1);
const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 32;

type Piece = io::Result<Vec<u8>>;
type Opener = Box<dyn FnOnce() -> io::Result<Stream> + Send>;

pub struct Pipe {
    /// Kept until bytes are wanted, since opening a named pipe waits for its writer.
    opener: Option<Opener>,
    pieces: Option<Receiver<Piece>>,
    sampled: Vec<u8>,
    charset: Option<Arc<OnceLock<Charset>>>,
}

impl Pipe {
    pub fn new(opener: impl FnOnce() -> io::Result<Stream> + Send + 'static) -> Pipe {
        Pipe { opener: Some(Box::new(opener)), pieces: None, sampled: Vec::new(), charset: None }
    }

    /// Makes it give UTF-8. Only the first call counts, since a program may be compiled twice.
    pub fn decode(&mut self, given: Option<Charset>) -> Arc<OnceLock<Charset>> {
        let start_decoding = || {
            let charset = Arc::new(given.map_or_else(OnceLock::new, OnceLock::from));
            let detected = charset.clone();
            let decoded = move |raw| match given {
                Some(charset) => decode(raw, charset, false),
                None => decode_pipe(raw, detected),
            };
            self.opener = self.opener.take().map(|open| Box::new(move || open().map(decoded)) as Opener);
            charset
        };
        self.charset.get_or_insert_with(start_decoding).clone()
    }

    pub fn sample(&mut self, limit: usize, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<Sample> {
        let pieces = self.take_pieces()?;
        let pieces = self.pieces.insert(pieces);
        let mut deadline: Option<Instant> = None;
        let mut is_whole = false;
        while self.sampled.len() < limit && !is_whole {
            let patience = deadline.map_or(SAMPLE_PATIENCE, |end| end.saturating_duration_since(Instant::now()));
            let piece = match pieces.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) if is_enough(&self.sampled) => break,
                Err(RecvTimeoutError::Timeout) => pieces.recv().ok(),
                received => received.ok(),
            };
            deadline.get_or_insert_with(|| Instant::now() + SAMPLE_PATIENCE);
            match piece {
                Some(piece) => self.sampled.extend(piece?),
                None => is_whole = true,
            }
        }
        Ok(Sample { bytes: self.sampled[..self.sampled.len().min(limit)].to_vec(), is_whole })
    }

    /// The sample and then the rest. Each read gives all that has come, and waits only if nothing has.
    pub fn take_stream(&mut self) -> io::Result<Stream> {
        let pieces = self.take_pieces()?;
        Ok(Box::new(Arrivals { piece: Cursor::new(mem::take(&mut self.sampled)), pieces }))
    }

    fn take_pieces(&mut self) -> io::Result<Receiver<Piece>> {
        let Some(opener) = self.opener.take() else {
            let message = "it can be read only once; name the source with `let` to use it twice";
            return self.pieces.take().ok_or_else(|| io::Error::new(ErrorKind::ResourceBusy, message));
        };
        let (sender, pieces) = sync_channel(PIECES_AHEAD);
        thread::Builder::new().name("pipe".into()).spawn(move || {
            if let Err(error) = pump(opener, &sender) {
                // This fails only if the run is already over.
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(pieces)
    }
}

fn pump(opener: Opener, sender: &SyncSender<Piece>) -> io::Result<()> {
    let mut stream = opener()?;
    let mut buffer = vec![0; PIECE_BYTES];
    loop {
        match stream.read(&mut buffer) {
            Ok(len) if len == 0 || sender.send(Ok(buffer[..len].to_vec())).is_err() => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

struct Arrivals {
    piece: Cursor<Vec<u8>>,
    pieces: Receiver<Piece>,
}

impl Read for Arrivals {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.piece.read(buffer)?;
        while filled < buffer.len() {
            let next = if filled == 0 { self.pieces.recv().ok() } else { self.pieces.try_recv().ok() };
            let Some(piece) = next else { break };
            self.piece = Cursor::new(piece?);
            filled += self.piece.read(&mut buffer[filled..])?;
        }
        Ok(filled)
    }
}
