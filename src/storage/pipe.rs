//! Input that can be read only once, and may be slow: standard input or a named pipe.
//!
//! A thread of its own reads the pipe into a channel of chunks, so that a reader can take the bytes that have come without
//! waiting for more. The bytes that were sampled to infer types are kept, and the stream starts with them.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::Stream;
use super::compression::ZipArchive;
use super::encoding::{Charset, decode, decode_pipe};
use super::hole::without_hole;
use super::input::Sample;

/// How long after its first bytes a pipe may take to fill a sample.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 << 10;
const MAX_QUEUED_CHUNKS: usize = 32;

type Chunk = io::Result<Vec<u8>>;
type Opener = Box<dyn FnOnce() -> io::Result<Stream> + Send>;

pub struct Pipe {
    /// Kept until bytes are wanted, since opening a named pipe waits for its writer.
    opener: Option<Opener>,
    chunks: Option<Receiver<Chunk>>,
    sampled: Vec<u8>,
    charset: Option<Arc<OnceLock<Charset>>>,
}

impl Pipe {
    pub fn new(opener: impl FnOnce() -> io::Result<Stream> + Send + 'static) -> Pipe {
        Pipe { opener: Some(Box::new(opener)), chunks: None, sampled: Vec::new(), charset: None }
    }

    /// Makes the pipe give UTF-8. Only the first call counts, since a program may be compiled twice.
    pub fn decode(&mut self, given: Option<Charset>) -> Arc<OnceLock<Charset>> {
        if let Some(charset) = &self.charset {
            return charset.clone();
        }
        let charset = Arc::new(given.map_or_else(OnceLock::new, OnceLock::from));
        if let Some(open) = self.opener.take() {
            let detected = charset.clone();
            self.opener = Some(Box::new(move || {
                let text = without_hole(open()?, given.map(|given| given.encoding))?;
                Ok(match given {
                    Some(given) => decode(text, given, false),
                    None => decode_pipe(text, detected),
                })
            }));
        }
        self.charset.insert(charset).clone()
    }

    pub fn sample(&mut self, limit: usize, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<Sample> {
        let chunks = self.take_receiver()?;
        let chunks = self.chunks.insert(chunks);
        let mut deadline: Option<Instant> = None;
        let mut is_whole = false;
        while self.sampled.len() < limit && !is_whole {
            let timeout = deadline.map_or(SAMPLE_TIMEOUT, |end| end.saturating_duration_since(Instant::now()));
            let chunk = match chunks.recv_timeout(timeout) {
                Err(RecvTimeoutError::Timeout) if is_enough(&self.sampled) => break,
                Err(RecvTimeoutError::Timeout) => chunks.recv().ok(),
                received => received.ok(),
            };
            deadline.get_or_insert_with(|| Instant::now() + SAMPLE_TIMEOUT);
            match chunk {
                Some(chunk) => self.sampled.extend(chunk?),
                None => is_whole = true,
            }
        }
        Ok(Sample { bytes: self.sampled[..self.sampled.len().min(limit)].to_vec(), is_whole })
    }

    /// The sample and then the rest. Each read gives all that has come, and waits only if nothing has.
    pub fn take_stream(&mut self) -> io::Result<Stream> {
        let chunks = self.take_receiver()?;
        Ok(Box::new(PipeReader { chunk: Cursor::new(mem::take(&mut self.sampled)), chunks }))
    }

    /// The first call starts the thread.
    fn take_receiver(&mut self) -> io::Result<Receiver<Chunk>> {
        let Some(opener) = self.opener.take() else {
            let message = "it can be read only once; name the source with `let` to use it twice";
            return self.chunks.take().ok_or_else(|| io::Error::new(ErrorKind::ResourceBusy, message));
        };
        let (sender, chunks) = sync_channel(MAX_QUEUED_CHUNKS);
        thread::Builder::new().name("pipe".into()).spawn(move || {
            let Err(error) = send_chunks(opener, &sender) else { return };
            let is_zip = ZipArchive::is_cause_of(&error);
            // Sending fails once the run is over. Until then every reader is refused, also after a sample was.
            let mut sent = sender.send(Err(error));
            while is_zip && sent.is_ok() {
                sent = sender.send(Err(io::Error::other(ZipArchive)));
            }
        })?;
        Ok(chunks)
    }
}

fn send_chunks(opener: Opener, sender: &SyncSender<Chunk>) -> io::Result<()> {
    let mut stream = opener()?;
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match stream.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => {
                if sender.send(Ok(buffer[..len].to_vec())).is_err() {
                    return Ok(());
                }
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

struct PipeReader {
    chunk: Cursor<Vec<u8>>,
    chunks: Receiver<Chunk>,
}

impl Read for PipeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.chunk.read(buffer)?;
        while filled < buffer.len() {
            let next = if filled == 0 { self.chunks.recv().ok() } else { self.chunks.try_recv().ok() };
            let Some(chunk) = next else { break };
            self.chunk = Cursor::new(chunk?);
            filled += self.chunk.read(&mut buffer[filled..])?;
        }
        Ok(filled)
    }
}
