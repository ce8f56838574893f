//! What a state holds for the groups of a `persistent_aggregate`, as the partial results that those groups resume from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::value_log::ValueLog;
use crate::compute::aggregates::BuiltinAggregate;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operators::BuildContext;
use crate::plan::aggregate::{AggregateCall, AggregateFunction, Resume, StoredAs};
use crate::plan::state::Role;
use crate::state::{FoundRows, StateAccess};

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
}

impl StoredGroups {
    pub fn new(context: BuildContext, resume: &Resume, calls: &[AggregateCall]) -> StoredGroups {
        let calls = resume.kept.iter().zip(calls).map(|(kept, call)| StoredCall::new(context, kept, call)).collect();
        StoredGroups { state: context.states[resume.state].clone(), calls }
    }

    /// Whether any call needs what is stored.
    pub fn is_read(&self) -> bool {
        self.calls.iter().any(|call| !matches!(call, StoredCall::Nothing))
    }

    /// The state's row for each key, or nulls.
    pub fn look_up(&self, keys: &Rows) -> Result<FoundRows> {
        Ok(self.state.get(keys)?)
    }

    /// Of the state's rows, the tail of each call that has a value log.
    pub fn tails(&self, stored: &Rows) -> Rows {
        let mut tails = Rows::new(Vec::new(), stored.len);
        for call in &self.calls {
            if let StoredCall::Logged(position, _) = call {
                tails.columns.push(stored.columns[*position].clone());
            }
        }
        tails
    }

    pub fn has_value_log(&self) -> bool {
        self.calls.iter().any(|call| matches!(call, StoredCall::Logged(..)))
    }
}
