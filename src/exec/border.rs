// BORDER: old names that scan.rs, dealing.rs and src/runtime/processes.rs still use. Change each to what it forwards
// to, and delete this file. Also `exec::lanes` is `exec::splits`, and `Site` is `BuildContext`.
#![allow(dead_code, non_upper_case_globals)]

use parking_lot::MutexGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::driver::{Driver, Output};
use super::splits::{SplitActivity, SplitId};
use super::{Coordinator, Executor, LeaderCommand, Result};
use crate::cluster::Recipients;

pub type Order = LeaderCommand;

impl Recipients {
    pub const ProcessZero: Recipients = Recipients::Leader;
}

impl Executor<'_> {
    pub fn obey(&self) -> LeaderCommand {
        self.run_as_follower()
    }
}

impl Coordinator<'_> {
    pub fn give(&self, command: &LeaderCommand) {
        self.broadcast(command)
    }

    pub fn await_order(&self) -> LeaderCommand {
        self.await_command()
    }

    pub fn meet<T: Serialize + DeserializeOwned>(&self, message: Option<(Recipients, &T)>) -> Result<Vec<T>> {
        self.barrier(message)
    }

    pub fn conclude<T: Serialize + DeserializeOwned>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        self.finish_command(outcome)
    }
}

impl Driver<'_> {
    pub fn lanes(&self) -> MutexGuard<'_, SplitActivity> {
        self.split_activity()
    }
}

impl Output<'_> {
    pub fn in_lane(&self, split: Option<SplitId>) -> Self {
        self.with_split(split)
    }

    pub fn check_wanted(&self) -> Result {
        self.check_cancelled()
    }
}
