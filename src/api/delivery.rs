//! Runs work on the engine's threads, and hands the rows that it prints to a closure on the caller's.
//!
//! The channel between them has no buffer, so a send returns only when the closure has finished with all before it.
//! A batch ends by sending a flush and then a barrier, and so cannot commit before its rows have been taken.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::context::ProgramContext;
use super::{BoxError, Error};
use crate::compute::footprint;
use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, columnar};
use crate::plan::endpoint::Sink;
use crate::runtime::{self, Console, RunControl};
use crate::sinks::SinkWriter;
use crate::support::IoError;

/// How often a run that waits for rows looks whether it is cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A batch that is larger or slower than this is handed over in parts.
const MAX_GATHERED_BYTES: usize = 16 << 20;
const MAX_GATHERING_TIME: Duration = Duration::from_millis(200);

enum Delivery {
    Rows { txid: u64, batch: RecordBatch },
    Flush,
    Barrier,
}

/// What is handed over in one call.
#[derive(Clone, Copy, PartialEq)]
pub enum Gathering {
    /// Each record batch by itself.
    Nothing,
    /// The record batches of one txid.
    Batches,
}

/// Returns when `work` has, with the fields of its output. An error from `take` stops the run, and is the one that is returned.
pub fn deliver(
    context: &ProgramContext,
    control: &RunControl,
    gathering: Gathering,
    work: impl FnOnce(&dyn Console) -> Result<(), runtime::Error> + Send,
    take: impl FnMut(u64, Vec<RecordBatch>) -> Result<(), BoxError>,
) -> Result<Option<SchemaRef>, Error> {
    let (sender, receiver) = sync_channel(0);
    let console = CallerConsole { context, sender, schema: Mutex::default() };
    thread::scope(|scope| {
        let run = move || context.on_threads(|| work(&console)).map(|()| console.schema.into_inner());
        let worker = thread::Builder::new().spawn_scoped(scope, run).map_err(|source| {
            context.error(&IoError::System { action: "start", path: "a thread".into(), source }.into())
        })?;
        let stop = StopOnDrop(control);
        let taken = receive_all(context, receiver, gathering, take);
        drop(stop);
        let outcome = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        taken.map_err(Error::from_callback)?;
        outcome
    })
}

/// Drops the receiver when it returns, which fails the send that the run may be blocked in.
fn receive_all(
    context: &ProgramContext,
    receiver: Receiver<Delivery>,
    gathering: Gathering,
    mut take: impl FnMut(u64, Vec<RecordBatch>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let mut gathered = Gathered::default();
    loop {
        let delivery = receiver.recv_timeout(POLL_INTERVAL);
        if context.is_cancelled() {
            return Ok(());
        }
        let must_flush = match delivery {
            Ok(Delivery::Rows { txid, batch }) => {
                gathered.push(txid, batch);
                gathering == Gathering::Nothing
            }
            Ok(Delivery::Flush) => true,
            Ok(Delivery::Barrier) | Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        if !gathered.batches.is_empty() && (must_flush || gathered.is_due()) {
            let Gathered { txid, batches, .. } = mem::take(&mut gathered);
            take(txid, batches)?;
        }
    }
}

#[derive(Default)]
struct Gathered {
    txid: u64,
    batches: Vec<RecordBatch>,
    bytes: usize,
    since: Option<Instant>,
}

impl Gathered {
    fn push(&mut self, txid: u64, batch: RecordBatch) {
        self.txid = txid;
        self.bytes += batch.columns().iter().map(footprint::used_bytes).sum::<usize>();
        self.since.get_or_insert_with(Instant::now);
        self.batches.push(batch);
    }

    fn is_due(&self) -> bool {
        self.bytes >= MAX_GATHERED_BYTES || self.since.is_some_and(|since| since.elapsed() >= MAX_GATHERING_TIME)
    }
}

/// A run that waits for rows must end when the closure fails or panics.
struct StopOnDrop<'a>(&'a RunControl);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

struct CallerConsole<'a> {
    context: &'a ProgramContext,
    sender: SyncSender<Delivery>,
    /// That of the output, once it is open.
    schema: Mutex<Option<SchemaRef>>,
}

impl Console for CallerConsole<'_> {
    fn open(&self, _: &Sink, fields: &[Field]) -> Result<Box<dyn SinkWriter>, IoError> {
        let (schema, sender) = (columnar::schema(fields), self.sender.clone());
        *self.schema.lock() = Some(schema.clone());
        Ok(Box::new(ChannelWriter { schema, sender, has_streamed: AtomicBool::new(false) }))
    }

    fn peek(&self, lines: &[u8]) {
        self.context.peek(lines);
    }
}

struct ChannelWriter {
    schema: SchemaRef,
    sender: SyncSender<Delivery>,
    has_streamed: AtomicBool,
}

fn delivery_error(source: io::Error) -> IoError {
    IoError::System { action: "deliver", path: "the rows".into(), source }
}

impl ChannelWriter {
    fn send(&self, delivery: Delivery) -> Result<(), IoError> {
        self.sender.send(delivery).map_err(|_| delivery_error(io::ErrorKind::BrokenPipe.into()))
    }
}

impl SinkWriter for ChannelWriter {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        columnar::compact(&rows).map(EncodedRows::Rows).map_err(delivery_error)
    }

    fn write(&self, txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        match encoded {
            EncodedRows::Rows(rows) if rows.len > 0 => {
                self.has_streamed.store(true, Relaxed);
                self.send(Delivery::Rows { txid, batch: rows.to_record_batch(&self.schema) })
            }
            _ => Ok(()),
        }
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.finish()
    }

    fn finish(&self) -> Result<(), IoError> {
        self.send(Delivery::Flush)?;
        self.send(Delivery::Barrier)
    }

    fn has_streamed(&self) -> bool {
        self.has_streamed.load(Relaxed)
    }
}
