//! What a state holds for the groups of a `persistent_aggregate`, as the partial results that they go on from.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::compute::aggregates::Builtin;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operators::Site;
use crate::plan::aggregate::{AggregateFunction, Call, Kept, Resume};
use crate::state::StateAccess;

pub struct Stored {
    state: Arc<dyn StateAccess>,
    /// For each call: where it is kept, and which built-in it is.
    calls: Vec<(Kept, Option<Builtin>)>,
}

impl Stored {
    pub fn new(site: Site, resume: &Resume, calls: &[Call]) -> Stored {
        let builtin = |call: &Call| if let AggregateFunction::Builtin(it) = call.function { Some(it) } else { None };
        let calls = resume.kept.iter().cloned().zip(calls.iter().map(builtin)).collect();
        Stored { state: site.states[resume.state].clone(), calls }
    }

    /// Whether a call's partial result is stored beside the results.
    pub fn hides(&self, call: usize) -> bool {
        matches!(self.calls[call].0, Kept::Hidden(..))
    }

    /// The positions of the keys that the state has, and each call's partial results for them.
    pub fn partials(&self, keys: &Rows) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let found = self.state.get(keys)?;
        let positions = select::indices_of(&found.is_found);
        let stored = if positions.len() == keys.len { found.rows } else { select::take_rows(&found.rows, &positions) };
        let partial = |call: &(Kept, Option<Builtin>)| match call {
            (Kept::Hidden(first, fields), _) => stored.columns[*first..][..fields.len()].to_vec(),
            (Kept::AsResult(position), Some(builtin)) => builtin.partial_from_result(stored.columns[*position].clone()),
            (Kept::AsResult(position), None) => vec![stored.columns[*position].clone()],
        };
        Ok((positions.values().to_vec(), self.calls.iter().flat_map(partial).collect()))
    }
}
