//! Shares the decoding of a tracked source among processes.
//!
//! Process 0 must read all of such a source, to fingerprint its files, but need not decode it. It works in rounds:
//!
//! 1. It takes some tasks, and assigns their [`FilePiece`]s to the processes in turn.
//! 2. Each process reads and decodes its own pieces.
//! 3. The others return the pieces that they could not use, as when a file was rotated meanwhile or has a bad row.
//!    Process 0 still holds those tasks, and runs them itself.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Recipients;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Result, RunError};
use crate::formats::ReadRequest;
use crate::sources::Task;
use crate::sources::files::{FilePiece, PieceReader};
use crate::support::IoError;

const TASKS_PER_PROCESS: usize = 24;
/// Bounds the text that process 0 holds in one round.
const MAX_TASKS: usize = 512;

type NextTask = std::result::Result<Task, IoError>;

#[derive(Serialize, Deserialize)]
struct Round {
    assignments: Vec<Assignment>,
    is_last: bool,
}

#[derive(Serialize, Deserialize)]
struct Assignment {
    /// Its position among the round's assignments.
    number: usize,
    process: usize,
    partition: u32,
    split: u32,
    piece: FilePiece,
}

/// Runs a batch in process 0.
pub fn assign_pieces(
    mut tasks: impl Iterator<Item = NextTask>,
    driver: &Driver,
    decode: impl Fn(NextTask, &Output) -> Result + Sync,
) -> Result {
    let (coordinator, processes) = (driver.coordinator(), driver.coordinator().link.share.count);
    let round_size = (TASKS_PER_PROCESS * processes).min(MAX_TASKS);
    loop {
        let (mut own, mut assigned, mut assignments) = (Vec::new(), Vec::new(), Vec::new());
        for (turn, task) in tasks.by_ref().take(round_size).enumerate() {
            let process = turn % processes;
            if process != 0
                && let Ok(Task { partition, split, records: Some(records), .. }) = &task
                && let Some(piece) = FilePiece::of(records)
            {
                let (number, partition, split) = (assigned.len(), *partition, *split);
                assignments.push(Assignment { number, process, partition, split, piece });
                assigned.push(Some(task));
            } else {
                own.push(task);
            }
        }
        let round = Round { is_last: own.len() + assigned.len() < round_size, assignments };
        coordinator.barrier(Some((Recipients::All, &round)))?;
        let own_result = driver.run(own.into_iter(), &decode);
        // Returned pieces are run even after a failure, since one of them may have an earlier bad row.
        let returned: Vec<Vec<usize>> = if assigned.is_empty() { Vec::new() } else { coordinator.barrier(None)? };
        let mut numbers = returned.concat();
        numbers.sort_unstable();
        let returned: Vec<NextTask> = numbers.into_iter().filter_map(|number| assigned[number].take()).collect();
        match (own_result, driver.run(returned.into_iter(), &decode)) {
            (Err(own), Err(other)) if is_earlier_row(&other, &own) => return Err(other),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            _ if round.is_last => return Ok(()),
            _ => {}
        }
    }
}

/// Whether both errors are bad rows of one file, and `a` is on an earlier line.
fn is_earlier_row(a: &RunError, b: &RunError) -> bool {
    let RunError::Io(IoError::BadRow { path: a_path, line: a_line, .. }) = a else { return false };
    let RunError::Io(IoError::BadRow { path: b_path, line: b_line, .. }) = b else { return false };
    a_path == b_path && a_line < b_line
}

/// Runs a batch in any other process.
pub fn read_assigned_pieces(
    reader: &PieceReader,
    request: &ReadRequest,
    driver: &Driver,
    decode: impl Fn(NextTask, &Output) -> Result + Sync,
) -> Result {
    let coordinator = driver.coordinator();
    loop {
        let Round { mut assignments, is_last } = coordinator.barrier(None)?.pop().expect("process 0 sends each round");
        if !assignments.is_empty() {
            assignments.retain(|assignment| assignment.process == coordinator.link.share.index);
            let returned = Mutex::new(Vec::new());
            driver.run(assignments.into_iter(), |Assignment { number, partition, split, piece, .. }, out| {
                let Some(rows) = reader.read(&piece, request) else {
                    returned.lock().push(number);
                    return Ok(());
                };
                let morsels = Box::new(rows.into_iter().map(Ok));
                let (path, statistics) = (piece.path, Default::default());
                decode(Ok(Task { partition, split, path, morsels, records: None, locator: None, statistics }), out)
            })?;
            coordinator.barrier(Some((Recipients::Leader, &returned.into_inner())))?;
        }
        if is_last {
            reader.close();
            return Ok(());
        }
    }
}
