//! Shares a tracked source among processes. Process 0 must read it all, to know its files again, but need not decode it.
//!
//! In each round it takes some tasks, and names a piece of a file for each other process to read in their place. It keeps
//! the tasks until the round ends, and runs those whose pieces were not found, as when a file is rotated meanwhile.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Recipients;
use crate::exec::Result;
use crate::exec::driver::{Driver, Output};
use crate::formats::ReadRequest;
use crate::sources::Task;
use crate::sources::files::{FilePiece, PieceReader};
use crate::support::IoError;

const TASKS_PER_PROCESS: usize = 24;
/// Bounds what process 0 holds.
const MAX_TASKS: usize = 512;

type NextTask = std::result::Result<Task, IoError>;

#[derive(Serialize, Deserialize)]
struct Round {
    deals: Vec<Deal>,
    is_last: bool,
}

#[derive(Serialize, Deserialize)]
struct Deal {
    /// Among the round's tasks.
    number: usize,
    process: usize,
    partition: u32,
    split: u32,
    piece: FilePiece,
}

/// In process 0.
pub fn deal(
    mut tasks: impl Iterator<Item = NextTask>,
    driver: &Driver,
    decode: impl Fn(NextTask, &Output) -> Result + Sync,
) -> Result {
    let (coordinator, processes) = (driver.coordinator(), driver.coordinator().link.share.count);
    let size = (TASKS_PER_PROCESS * processes).min(MAX_TASKS);
    loop {
        let (mut own, mut held, mut deals) = (Vec::new(), Vec::new(), Vec::new());
        for (turn, task) in tasks.by_ref().take(size).enumerate() {
            let process = turn % processes;
            if process != 0
                && let Ok(task @ &Task { partition, split, .. }) = task.as_ref()
                && let Some(piece) = task.piece()
            {
                deals.push(Deal { number: held.len(), process, partition, split, piece });
            } else {
                own.push(task);
                continue;
            }
            held.push(Some(task));
        }
        let round = Round { is_last: own.len() + held.len() < size, deals };
        coordinator.barrier(Some((Recipients::All, &round)))?;
        let outcome = driver.run(own.into_iter(), &decode);
        // Even after a failure, since a piece that is given back may have an earlier one.
        let given_back: Vec<Vec<usize>> = if held.is_empty() { Vec::new() } else { coordinator.barrier(None)? };
        let mut numbers = given_back.concat();
        numbers.sort_unstable();
        let again: Vec<NextTask> = numbers.into_iter().filter_map(|number| held[number].take()).collect();
        if outcome.is_err() {
            return Err(earlier(outcome, driver.run(again.into_iter(), &decode)));
        }
        driver.run(again.into_iter(), &decode)?;
        if round.is_last {
            return Ok(());
        }
    }
}

/// The first is an error. Of two bad rows in one file, this is the one that comes first.
fn earlier(first: Result, second: Result) -> crate::exec::RunError {
    use crate::exec::RunError::Io;
    match (first.expect_err("it has failed"), second) {
        (Io(IoError::BadRow { path, line, .. }), Err(Io(other @ IoError::BadRow { .. }))) if matches!(&other, IoError::BadRow { path: own, line: at, .. } if *own == path && *at < line) => {
            Io(other)
        }
        (first, _) => first,
    }
}

/// In any other process.
pub fn take_deals(
    reader: &PieceReader,
    request: &ReadRequest,
    driver: &Driver,
    decode: impl Fn(NextTask, &Output) -> Result + Sync,
) -> Result {
    let coordinator = driver.coordinator();
    loop {
        let Round { mut deals, is_last } = coordinator.barrier(None)?.pop().expect("process 0 has dealt");
        if !deals.is_empty() {
            deals.retain(|deal| deal.process == coordinator.link.share.index);
            let given_back = Mutex::new(Vec::new());
            driver.run(deals.into_iter(), |Deal { number, partition, split, piece, .. }, out| {
                // A piece with a bad row goes back whole, and process 0 reports it as it would any other.
                let Some(rows) =
                    reader.read(&piece, request).and_then(|it| it.collect::<std::result::Result<Vec<_>, _>>().ok())
                else {
                    given_back.lock().push(number);
                    return Ok(());
                };
                let morsels = Box::new(rows.into_iter().map(Ok));
                decode(Ok(Task { partition, split, path: piece.path, morsels, records: None }), out)
            })?;
            coordinator.barrier(Some((Recipients::Leader, &given_back.into_inner())))?;
        }
        if is_last {
            reader.close();
            return Ok(());
        }
    }
}
