//! What a state holds for the groups of a `persistent_aggregate`, as the partial results that those groups resume from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::value_log::ValueLog;
use crate::compute::aggregates::BuiltinAggregate;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operators::BuildContext;
use crate::plan::aggregate::{AggregateCall, AggregateFunction, Resume, StoredAs};
use crate::plan::state::Role;
use crate::state::StateAccess;

/// The indexes of a program's value logs share this part of the memory limit equally.
const MEMORY_PER_INDEX_BYTE: usize = 4;

pub struct StoredGroups {
    state: Arc<dyn StateAccess>,
    pub calls: Vec<StoredCall>,
}

/// Which of the state's columns have what a call goes on from. See [`StoredAs`].
pub enum StoredCall {
    AsResult(usize, Option<BuiltinAggregate>),
    Hidden(Range<usize>),
    /// The call's accumulator has only the batch's own values, which are appended to the log at the end.
    Logged(usize, Box<ValueLog>),
    Nothing,
}

impl StoredCall {
    fn new(context: BuildContext, kept: &StoredAs, call: &AggregateCall) -> StoredCall {
        let builtin = if let AggregateFunction::Builtin(builtin) = call.function { Some(builtin) } else { None };
        match *kept {
            StoredAs::AsResult(position) => StoredCall::AsResult(position, builtin),
            StoredAs::Hidden(first, ref fields) => StoredCall::Hidden(first..first + fields.len()),
            StoredAs::Nothing => StoredCall::Nothing,
            StoredAs::Logged { position, log, .. } => {
                let log_count = context.plan.states.iter().filter(|state| state.role == Role::ValueLog).count();
                let index_bytes = context.settings.memory_limit / MEMORY_PER_INDEX_BYTE / log_count;
                let builtin = builtin.expect("only a built-in aggregate is holistic");
                let log = ValueLog::new(&context.plan.states[log], context.states[log].clone(), builtin, index_bytes);
                StoredCall::Logged(position, Box::new(log))
            }
        }
    }

    /// The partial results that the call's accumulator starts from, if it does, given the state's rows.
    pub fn partials_to_resume(&self, stored: &Rows) -> Option<Vec<ArrayRef>> {
        match self {
            StoredCall::AsResult(position, Some(builtin)) => {
                Some(builtin.partial_from_result(stored.columns[*position].clone()))
            }
            StoredCall::AsResult(position, None) => Some(vec![stored.columns[*position].clone()]),
            StoredCall::Hidden(positions) => Some(stored.columns[positions.clone()].to_vec()),
            StoredCall::Logged(..) | StoredCall::Nothing => None,
        }
    }

    fn is_logged(&self) -> bool {
        matches!(self, StoredCall::Logged(..))
    }
}

impl StoredGroups {
    pub fn new(context: BuildContext, resume: &Resume, calls: &[AggregateCall]) -> StoredGroups {
        let calls = resume.kept.iter().zip(calls).map(|(kept, call)| StoredCall::new(context, kept, call)).collect();
        StoredGroups { state: context.states[resume.state].clone(), calls }
    }

    /// Whether any call's accumulator starts from what is stored.
    pub fn resumes_accumulators(&self) -> bool {
        self.calls.iter().any(|call| matches!(call, StoredCall::AsResult(..) | StoredCall::Hidden(_)))
    }

    /// Returns the positions of the keys that the state has, and its rows for those keys.
    pub fn look_up(&self, keys: &Rows) -> Result<(Vec<u32>, Rows)> {
        let found = self.state.get(keys)?;
        let positions = select::indices_of(&found.is_found);
        let stored = if positions.len() == keys.len { found.rows } else { select::take_rows(&found.rows, &positions) };
        Ok((positions.values().to_vec(), stored))
    }

    /// The state's row for each key, or nulls. If no call has a value log, nothing is read and there are no columns.
    pub fn rows_for_value_logs(&self, keys: &Rows) -> Result<Rows> {
        if !self.calls.iter().any(StoredCall::is_logged) {
            return Ok(Rows::default());
        }
        Ok(self.state.get(keys)?.rows)
    }
}
