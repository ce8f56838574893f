//! Aggregation.
//!
//! Combiners take two steps: `partial` aggregates on each worker, and `merging` brings the partial results together.
//! A split aggregate has an exchange between the two, and one that is not split does both. With a reducer, `in_order`
//! folds the rows one morsel at a time. In a `persistent_aggregate`, `stored` starts each group from the state.
//! Both ways end in a `shard`, which spills its groups when they outgrow the memory. `large_groups` is for a group that
//! does so by itself.

mod in_order;
mod large_groups;
pub mod merging;
pub mod partial;
mod shard;
mod stored;
pub mod table;

use std::ops::Range;

use super::Site;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::FieldId;
use crate::plan::aggregate::{Aggregate, Phase, Scope};
use merging::Merging;
use partial::Partials;
use table::Recipe;

pub fn build<'a>(site: Site, aggregate: &'a Aggregate) -> Box<dyn Operator + 'a> {
    let recipe = Recipe::new(site, aggregate);
    if aggregate.has_reducer() {
        return Box::new(in_order::InOrder::new(recipe));
    }
    let partials = (aggregate.phase != Phase::Final).then(|| Partials::new(site.settings));
    let merging = (aggregate.phase != Phase::Partial).then(|| Merging::new(site, aggregate));
    Box::new(Combiners { recipe, partials, merging })
}

/// The partitions that give a row here even if they got none.
pub fn answering_partitions(keys: &[FieldId], scope: Scope, driver: &Driver) -> Range<u32> {
    let place = driver.place(0);
    let of_batch = (place.txid % u64::from(place.partitions)) as u32;
    let all = match scope {
        _ if !keys.is_empty() => 0..0,
        Scope::Batch => of_batch..of_batch + 1,
        Scope::Global => 0..1,
        Scope::Partition => 0..place.partitions,
    };
    let own = driver.own_partitions();
    all.start.max(own.start)..all.end.min(own.end)
}

struct Combiners<'a> {
    recipe: Recipe<'a>,
    partials: Option<Partials>,
    merging: Option<Merging>,
}

impl Combiners<'_> {
    fn pass_on(&self, partial: Morsel, out: &Output) -> Result {
        match &self.merging {
            Some(merging) => merging.add(&self.recipe, partial, out),
            None => out.send(partial.partition, partial.rows.select(&self.recipe.output)),
        }
    }
}

impl Operator for Combiners<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let rows = morsel.rows.select(&self.recipe.input);
        let Some(partials) = &self.partials else { return self.pass_on(Morsel { rows, ..morsel }, out) };
        // Nothing can tell which partition a partial result left from, so a worker needs only one table for them all.
        let partition = if self.merging.is_some() { morsel.partition } else { 0 };
        partials
            .add(&self.recipe, Morsel { partition, rows }, out)?
            .into_iter()
            .try_for_each(|partial| self.pass_on(partial, out))
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        if let Some(partials) = &self.partials {
            driver.run(partials.take().into_iter(), |(partition, table), out| {
                self.pass_on(Morsel { partition, rows: table.into_partial()? }, out)
            })?;
        }
        self.merging.as_ref().map_or(Ok(()), |merging| merging.finish(&self.recipe, driver))
    }
}
