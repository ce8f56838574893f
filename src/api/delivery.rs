//! Runs work on the engine's threads, and hands the rows that it prints to a closure on the caller's.
//!
//! The channel between them has no buffer, so a send returns only when the closure has finished with all before it.
//! A batch ends by sending a barrier, and so cannot commit before its rows have been taken.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{panic, thread};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::context::ProgramContext;
use super::{BoxError, Error};
use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, columnar};
use crate::plan::endpoint::Sink;
use crate::runtime::{self, Console, RunControl};
use crate::sinks::SinkWriter;
use crate::support::IoError;

enum Delivery {
    Rows { txid: u64, batch: RecordBatch },
    Barrier,
}

/// Returns when `work` has. An error from `take` stops the run, and is the one that is returned.
pub fn deliver(
    context: &ProgramContext,
    control: &RunControl,
    work: impl FnOnce(&dyn Console) -> Result<(), runtime::Error> + Send,
    take: impl FnMut(u64, RecordBatch) -> Result<(), BoxError>,
) -> Result<(), Error> {
    let (sender, receiver) = sync_channel(0);
    let console = CallerConsole { context, sender };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, move || context.on_threads(|| work(&console)));
        let worker = worker.map_err(|source| {
            context.error(&IoError::System { action: "start", path: "a thread".into(), source }.into())
        })?;
        let stop = StopOnDrop(control);
        let taken = receive_all(receiver, take);
        drop(stop);
        let outcome = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        taken.map_err(Error::from_callback)?;
        outcome
    })
}

/// Drops the receiver when it returns, which fails the send that the run may be blocked in.
fn receive_all(
    receiver: Receiver<Delivery>,
    mut take: impl FnMut(u64, RecordBatch) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    for delivery in receiver {
        if let Delivery::Rows { txid, batch } = delivery {
            take(txid, batch)?;
        }
    }
    Ok(())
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
}

impl Console for CallerConsole<'_> {
    fn open(&self, _: &Sink, fields: &[Field]) -> Result<Box<dyn SinkWriter>, IoError> {
        let (schema, sender) = (columnar::schema(fields), self.sender.clone());
        Ok(Box::new(ChannelWriter { schema, sender, has_streamed: AtomicBool::new(false) }))
    }

    fn peek(&self, lines: &[u8]) {
        for line in String::from_utf8_lossy(lines).lines() {
            self.context.send_to_listener(line);
        }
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
        self.send(Delivery::Barrier)
    }

    fn finish(&self) -> Result<(), IoError> {
        self.send(Delivery::Barrier)
    }

    fn has_streamed(&self) -> bool {
        self.has_streamed.load(Relaxed)
    }
}
