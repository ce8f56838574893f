//! Runs work on the engine's threads, and hands the rows that it prints to a closure on the caller's.
//!
//! The channel between them holds nothing, so a send returns only when the closure has finished with all before it.
//! A batch ends with an empty send, and so cannot commit before its rows have been taken.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{panic, thread};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::engine::Context;
use super::{BoxError, Error};
use crate::data::{Field, Rows};
use crate::plan::endpoint::Sink;
use crate::runtime::{self, Console, Control};
use crate::sinks::{Piece, Writer, columnar};
use crate::support::IoError;

type Parcel = Option<(u64, RecordBatch)>;

pub fn deliver(
    context: &Context,
    control: &Control,
    work: impl FnOnce(&dyn Console) -> Result<(), runtime::Error> + Send,
    mut take: impl FnMut(u64, RecordBatch) -> Result<(), BoxError>,
) -> Result<(), Error> {
    let (sender, parcels) = sync_channel(0);
    let console = Caller { context, sender };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, move || context.on_threads(|| work(&console)));
        let worker = worker.map_err(|source| {
            context.error(&IoError::System { action: "start", path: "a thread".into(), source }.into())
        })?;
        let stop = StopOnDrop(control);
        let taken = parcels.into_iter().flatten().try_for_each(|(txid, batch)| take(txid, batch));
        drop(stop);
        let outcome = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        taken.map_err(Error::of_callback).and(outcome)
    })
}

/// A run that waits for rows must end when the closure fails or panics.
struct StopOnDrop<'a>(&'a Control);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

struct Caller<'a> {
    context: &'a Context,
    sender: SyncSender<Parcel>,
}

impl Console for Caller<'_> {
    fn open(&self, _: &Sink, fields: &[Field]) -> Result<Box<dyn Writer>, IoError> {
        Ok(Box::new(Courier { schema: columnar::schema(fields), sender: self.sender.clone() }))
    }

    fn peek(&self, lines: &[u8]) {
        String::from_utf8_lossy(lines).lines().for_each(|line| self.context.tell(line));
    }
}

struct Courier {
    schema: SchemaRef,
    sender: SyncSender<Parcel>,
}

fn failure(source: io::Error) -> IoError {
    IoError::System { action: "deliver", path: "the rows".into(), source }
}

impl Courier {
    fn send(&self, parcel: Parcel) -> Result<(), IoError> {
        self.sender.send(parcel).map_err(|_| failure(io::ErrorKind::BrokenPipe.into()))
    }
}

impl Writer for Courier {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        columnar::compact(&rows).map(Piece::Rows).map_err(failure)
    }

    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError> {
        match piece {
            Piece::Rows(rows) if rows.len > 0 => self.send(Some((txid, rows.to_record_batch(&self.schema)))),
            _ => Ok(()),
        }
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.send(None)
    }

    fn finish(&self) -> Result<(), IoError> {
        self.send(None)
    }

    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }
}
