//! The part of a join's `where` that is tried on each pair of rows.

use super::output::{Projection, Selection};
use crate::compute::join::Matches;
use crate::data::Rows;
use crate::eval::Evaluator;
use crate::exec::Result;
use crate::exec::driver::Output;
use crate::plan::{self, Fields};

/// The condition, if there is one, with the fields that it reads.
pub struct JoinCondition(Option<(Evaluator, Projection)>);

/// The rows that the positions of some [`Matches`] refer to.
#[derive(Clone, Copy)]
pub struct MatchedRows<'a> {
    pub probing_side: usize,
    pub probing: &'a Rows,
    pub built: &'a Rows,
}

impl JoinCondition {
    pub fn new(join: &plan::Join, fields: &Fields) -> JoinCondition {
        let Some(condition) = &join.condition else { return JoinCondition(None) };
        let read = condition.fields();
        JoinCondition(Some((Evaluator::over(read.clone(), condition), Projection::new(join, &read, fields))))
    }

    /// The pairs for which it is true.
    pub fn passing(&self, pairs: Matches, rows: MatchedRows, partition: u32, out: &Output) -> Result<Matches> {
        out.check_cancelled()?;
        let Some((condition, projection)) = &self.0 else { return Ok(pairs) };
        if pairs.probed.is_empty() {
            return Ok(pairs);
        }
        let own = Selection { rows: rows.probing, positions: &pairs.probed.clone().into() };
        let partners = Selection { rows: rows.built, positions: &pairs.built.clone().into() };
        let tested = projection.rows(rows.probing_side, own, Some(partners));
        Ok(pairs.filtered(&condition.mask(&tested.columns, tested.len, out.eval_context(partition), None)?))
    }
}
