//! An aggregation with a reducer, which must see each partition's rows in order.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::answering_partitions;
use super::table::{Recipe, Table};
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, Waiting};

pub struct InOrder<'a> {
    recipe: Recipe<'a>,
    tables: Mutex<BTreeMap<u32, Table>>,
}

impl<'a> InOrder<'a> {
    pub fn new(recipe: Recipe<'a>) -> InOrder<'a> {
        InOrder { recipe, tables: Mutex::default() }
    }
}

impl Operator for InOrder<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.wait_for_turn(Waiting::Morsel(Morsel { rows: morsel.rows.select(&self.recipe.input), ..morsel }))
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Morsel(Morsel { partition, rows }) = waiting else { unreachable!("a reducer waits with morsels") };
        self.tables
            .lock()
            .entry(partition)
            .or_insert_with(|| self.recipe.final_table(out.place(partition)))
            .add_rows(&rows)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let (mut tables, aggregate) = (std::mem::take(&mut *self.tables.lock()), self.recipe.aggregate);
        for partition in answering_partitions(&aggregate.keys, aggregate.scope, driver) {
            tables.entry(partition).or_insert_with(|| self.recipe.final_table(driver.place(partition)));
        }
        driver.run(tables.into_iter(), |(partition, table), out| {
            out.send(partition, table.into_results()?.select(&self.recipe.output))
        })
    }
}
