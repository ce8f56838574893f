//! What a state holds for the groups of a `persistent_aggregate`, as the partial results that those groups resume from.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::compute::aggregates::BuiltinAggregate;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operators::BuildContext;
use crate::plan::aggregate::{AggregateCall, AggregateFunction, Resume, StoredAs};
use crate::state::StateAccess;

pub struct StoredGroups {
    state: Arc<dyn StateAccess>,
    calls: Vec<StoredCall>,
}

struct StoredCall {
    /// Which columns of the state have what the call resumes from.
    kept: StoredAs,
    builtin: Option<BuiltinAggregate>,
}

impl StoredGroups {
    pub fn new(context: BuildContext, resume: &Resume, calls: &[AggregateCall]) -> StoredGroups {
        let stored_call = |(kept, call): (&StoredAs, &AggregateCall)| StoredCall {
            kept: kept.clone(),
            builtin: if let AggregateFunction::Builtin(builtin) = call.function { Some(builtin) } else { None },
        };
        let calls = resume.kept.iter().zip(calls).map(stored_call).collect();
        StoredGroups { state: context.states[resume.state].clone(), calls }
    }

    /// Whether a call's partial result is stored in hidden fields, because its result does not tell how to go on.
    pub fn has_hidden_partial(&self, call: usize) -> bool {
        matches!(self.calls[call].kept, StoredAs::Hidden(..))
    }

    /// Returns the positions of the keys that the state has, and each call's partial results for those keys.
    pub fn look_up(&self, keys: &Rows) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let found = self.state.get(keys)?;
        let positions = select::indices_of(&found.is_found);
        let stored = if positions.len() == keys.len { found.rows } else { select::take_rows(&found.rows, &positions) };
        let mut partials = Vec::new();
        for call in &self.calls {
            match (&call.kept, call.builtin) {
                (StoredAs::Hidden(first, fields), _) => {
                    partials.extend_from_slice(&stored.columns[*first..][..fields.len()])
                }
                (StoredAs::AsResult(column), Some(builtin)) => {
                    partials.extend(builtin.partial_from_result(stored.columns[*column].clone()))
                }
                (StoredAs::AsResult(column), None) => partials.push(stored.columns[*column].clone()),
            }
        }
        Ok((positions.values().to_vec(), partials))
    }
}
