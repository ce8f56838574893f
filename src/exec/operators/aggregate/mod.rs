//! Aggregation.
//!
//! Combiners take two steps. In the [`PartialStep`] each worker aggregates its own morsels, with no lock between workers.
//! The [`MergeStep`] then brings the partial results of each key together.
//!
//! ```text
//! group_by k | aggregate sum(n)      partial step       merge step
//!
//! worker 0: (a, 1) (b, 2) (a, 3)  →  (a, 4) (b, 2)  ╲╱  shard of a: (a, 4) (a, 5) → (a, 9)
//! worker 1: (a, 5) (b, 6)         →  (a, 5) (b, 6)  ╱╲  shard of b: (b, 2) (b, 6) → (b, 8)
//! ```
//!
//! If the optimizer has split the aggregate, each step is an operator, with an exchange between them. A reducer has no
//! partial results, so an aggregate with one is `ordered`: it folds the rows themselves, a morsel at a time.
//!
//! Both ways end in a `shard`, which spills its groups when they outgrow the memory. `large_groups` is for a single group
//! that does so. In a `persistent_aggregate`, each group starts from what is `stored` for its key. A call that
//! keeps all its values stores them in a `value_log`, and has its result from a `value_index`. Before a top-N by count,
//! the merge step leaves out `rare_groups`.

mod large_groups;
mod large_modes;
mod merge;
mod ordered;
mod partial;
mod rare_groups;
mod shard;
mod stored;
mod table;
mod value_index;
mod value_log;

use std::ops::Range;

pub use self::merge::MergeStep;
use self::ordered::OrderedAggregate;
pub use self::partial::PartialStep;
pub use self::table::{AggregateSpec, AggregateTable};
pub use self::value_log::delete_logged_groups;
use super::BuildContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::FieldId;
use crate::plan::aggregate::{Aggregate, AggregateScope, Phase};

pub fn build<'a>(context: BuildContext, aggregate: &'a Aggregate) -> Box<dyn Operator + 'a> {
    let spec = AggregateSpec::new(context, aggregate);
    if aggregate.has_reducer() {
        return Box::new(OrderedAggregate::new(spec));
    }
    let (partial, merge) = match aggregate.phase {
        Phase::Whole => (Some(PartialStep::new(context.settings)), Some(MergeStep::new(context, aggregate))),
        Phase::Partial => (Some(PartialStep::new(context.settings)), None),
        Phase::Final => (None, Some(MergeStep::new(context, aggregate))),
    };
    Box::new(CombinerAggregate { spec, partial, merge })
}

/// The partitions that give a result even if they got no rows, as `count()` with no keys gives 0.
pub fn partitions_with_default_row(keys: &[FieldId], scope: AggregateScope, driver: &Driver) -> Range<u32> {
    if !keys.is_empty() {
        return 0..0;
    }
    let partitions = driver.eval_context(0).partitions;
    let in_all_processes = match scope {
        AggregateScope::Batch => {
            let partition = (driver.txid() % u64::from(partitions)) as u32;
            partition..partition + 1
        }
        AggregateScope::Global => 0..1,
        AggregateScope::Partition => 0..partitions,
    };
    let own = driver.own_partitions();
    in_all_processes.start.max(own.start)..in_all_processes.end.min(own.end)
}

/// An aggregate that has only combiners. It has one of the two steps, or both.
struct CombinerAggregate<'a> {
    spec: AggregateSpec<'a>,
    partial: Option<PartialStep>,
    merge: Option<MergeStep>,
}

impl CombinerAggregate<'_> {
    /// Gives partial results to the merge step, whether that is in this operator or a later one.
    fn forward(&self, partials: Morsel, out: &Output) -> Result {
        match &self.merge {
            Some(merge) => merge.add(&self.spec, partials, out),
            None => out.send(partials.partition, partials.rows.select(&self.spec.output)),
        }
    }
}

impl Operator for CombinerAggregate<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let rows = morsel.rows.select(&self.spec.input);
        let Some(partial) = &self.partial else { return self.forward(Morsel { rows, ..morsel }, out) };
        // After an exchange, nothing can tell which partition a partial result left from. So there a worker needs only
        // one table for all partitions.
        let partition = if self.merge.is_some() { morsel.partition } else { 0 };
        for partials in partial.add(&self.spec, Morsel { partition, rows }, out)? {
            self.forward(partials, out)?;
        }
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        if let Some(partial) = &self.partial {
            partial.flush(driver, |partials, out| self.forward(partials, out))?;
        }
        if let Some(merge) = &self.merge {
            merge.finish(&self.spec, driver, |partition, table, out| {
                let results = table.into_results()?;
                if let Some(rare_groups) = &merge.rare_groups {
                    rare_groups.note(&self.spec, partition, &results);
                }
                out.send(partition, results.select(&self.spec.output))
            })?;
        }
        Ok(())
    }
}
