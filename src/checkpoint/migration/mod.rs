//! Converts a stored state for a program that has changed. It may gain values, lose them, and widen their types.
//!
//! ```text
//! stored    total = sum(n), low = min(n)     {k: "a", total: 5,   low: 5}
//! program   total = sum(n), top = max(n)     {k: "a", total: 5.0, top: null}     with `n` now a float
//! ```
//!
//! An aggregate call is the same if its text is, with that of the definitions that it calls. It then keeps its partial
//! result, wherever the new state has that. Any other call starts as that of a group with no rows.
//!
//! Nothing is written here. `recovery` replaces the old state and its hidden states in one transaction of their store.

mod calls;
mod definition;
mod widen;

use arrow::array::{ArrayRef, new_null_array};

use self::calls::{OldCall, OldColumn, empty_accumulator};
use self::definition::{Definition, Formula};
use self::widen::{all_widen, widen_columns, widens};
use crate::data::{Field, Rows};
use crate::eval::{EvalContext, Evaluator};
use crate::plan::aggregate::{StateAggregation, StateCall, StateItem, StoredAs};
use crate::plan::state::{State, StateId, StateSchema};
use crate::state::packed::{PackedRows, RowCodec};
use crate::state::{ReadOnlyState, StateAccess, StateCodec, StateError, StateView};
use crate::support::clock;
use crate::support::diagnostic::{Diagnostic, name_list};

const PAGE_ROWS: usize = 1 << 16;

/// Why a state cannot be migrated.
pub enum Obstacle {
    /// The words complete "it cannot be converted, since …".
    Change(String),
    /// It was last written by a release that did not record which item each value is.
    UnknownOrder,
    Store(StateError),
}

impl From<StateError> for Obstacle {
    fn from(error: StateError) -> Obstacle {
        Obstacle::Store(error)
    }
}

pub struct Migration<'a> {
    old: &'a StateSchema,
    new: &'a State,
    /// For each of the new values, the old one that it is.
    kept_values: Vec<Option<OldColumn>>,
    /// The same for each of the new calls.
    kept_calls: Vec<Option<OldCall>>,
}

impl<'a> Migration<'a> {
    /// `item_positions` are those that the checkpoint has for the old state, if it has any.
    pub fn between(
        old: &'a StateSchema,
        item_positions: Option<&[usize]>,
        new: &'a State,
    ) -> Result<Migration<'a>, Obstacle> {
        let refuse = |reason: &str| Err(Obstacle::Change(reason.into()));
        let namesake = |value: &Field| old.values.iter().position(|other| other.name == value.name);
        let kept_values =
            new.schema.values.iter().map(|value| Some(OldColumn::of_value(old, namesake(value)?))).collect();
        let mut migration = Migration { old, new, kept_values, kept_calls: Vec::new() };
        match &new.aggregation {
            Some(aggregation) if !old.definition.is_empty() => {
                migration.match_aggregates(aggregation, item_positions)?
            }
            None if old.definition.is_empty() && new.schema.definition.is_empty() => {
                if !old.keys.iter().map(|key| &key.name).eq(new.schema.keys.iter().map(|key| &key.name)) {
                    return refuse("it has other keys");
                }
            }
            _ => return refuse("another operator writes it"),
        }
        if let Some((old, new)) = migration.kept_fields().find(|(old, new)| !widens(&old.ty, &new.ty)) {
            return refuse(&format!("`{}` was {}, and {} is no wider type", new.name, old.ty, new.ty));
        }
        Ok(migration)
    }

    fn match_aggregates(
        &mut self,
        aggregation: &StateAggregation,
        item_positions: Option<&[usize]>,
    ) -> Result<(), Obstacle> {
        let (before, after) = (Definition::parse(&self.old.definition), Definition::parse(&self.new.schema.definition));
        if before.keys != after.keys || self.old.keys.len() != self.new.schema.keys.len() {
            return Err(Obstacle::Change("it has other keys".into()));
        }
        let unclear = || Obstacle::Change("its aggregates cannot be told apart".into());
        if (before.items.len(), after.items.len(), after.calls.len())
            != (self.old.values.len(), aggregation.items.len(), aggregation.calls.len())
        {
            return Err(unclear());
        }
        let old_formulas = self.formulas_of_old_values(&before.items, item_positions);
        for (formula, item) in after.items.iter().zip(&aggregation.items) {
            let Some(kept) = &self.kept_values[item.position] else { continue };
            if old_formulas[kept.position - self.old.keys.len()] != Some(formula) {
                return Err(match item_positions {
                    None if before.items.contains(formula) => Obstacle::UnknownOrder,
                    _ => Obstacle::Change(format!(
                        "`{}` is computed in another way, and so needs a new name",
                        kept.field.name
                    )),
                });
            }
        }
        let mut old_calls = Vec::new();
        for (number, formula) in (1..).zip(&before.calls) {
            let value = old_formulas.iter().position(|other| *other == Some(formula));
            let call = OldCall::find(self.old, number, value.map(|value| OldColumn::of_value(self.old, value)));
            if value.is_none() && call.part_count() == 0 && after.calls.contains(formula) {
                return Err(if item_positions.is_none() { Obstacle::UnknownOrder } else { unclear() });
            }
            old_calls.push(Some(call));
        }
        if old_calls.iter().flatten().map(OldCall::part_count).sum::<usize>() != self.old.hidden.len() {
            return Err(unclear());
        }
        for (formula, call) in after.calls.iter().zip(&aggregation.calls) {
            let kept = before.calls.iter().position(|other| other == formula).and_then(|old| old_calls[old].take());
            if kept.as_ref().is_some_and(|kept| !kept.fits(call)) {
                return Err(Obstacle::Change(format!("`{}` now has a type that is not wider", formula.text)));
            }
            self.kept_calls.push(kept);
        }
        Ok(())
    }

    /// The items of the old definition, by their positions among the values.
    ///
    /// Without `item_positions` they are taken to be in order. That is borne out only for the values that keep their names,
    /// and for one that is left over.
    fn formulas_of_old_values<'f>(
        &self,
        items: &'f [Formula],
        item_positions: Option<&[usize]>,
    ) -> Vec<Option<&'f Formula>> {
        let is_kept = |value: usize| self.new.schema.values.iter().any(|new| new.name == self.old.values[value].name);
        let lost_count = (0..items.len()).filter(|&value| !is_kept(value)).count();
        let formula_of = |value: usize| match item_positions {
            Some(positions) => items.get(positions.iter().position(|&position| position == value)?),
            None if is_kept(value) || lost_count == 1 => items.get(value),
            None => None,
        };
        (0..items.len()).map(formula_of).collect()
    }

    /// Each key and each value that stays, as it was and as it will be.
    fn kept_fields(&self) -> impl Iterator<Item = (&Field, &Field)> {
        let values = self.kept_values.iter().zip(&self.new.schema.values);
        self.old
            .keys
            .iter()
            .zip(&self.new.schema.keys)
            .chain(values.filter_map(|(old, new)| Some((&old.as_ref()?.field, new))))
    }

    fn calls(&self) -> impl Iterator<Item = (&StateCall, Option<&OldCall>)> {
        let calls = self.new.aggregation.iter().flat_map(|aggregation| &aggregation.calls);
        calls.zip(self.kept_calls.iter().map(Option::as_ref))
    }

    fn item_at(&self, position: usize) -> Option<&StateItem> {
        self.new.aggregation.as_ref()?.items.iter().find(|item| item.position == position)
    }

    /// Each value log of the new state, with the name of the old one whose rows it takes, if any.
    pub fn value_logs(&self) -> Vec<(StateId, Option<String>)> {
        let log_of = |(call, kept): (&StateCall, Option<&OldCall>)| {
            let StoredAs::Logged { log, .. } = call.stored_as else { return None };
            Some((log, kept.map(|kept| self.new.value_log_name(kept.number))))
        };
        self.calls().filter_map(log_of).collect()
    }

    /// What it does, as in "it gains `top`, which is empty for the old rows".
    pub fn summary(&self) -> String {
        let mut changes = Vec::new();
        for (position, value) in
            self.new.schema.values.iter().enumerate().filter(|(at, _)| self.kept_values[*at].is_none())
        {
            changes.push(format!("it gains `{}`, {}", value.name, self.start_of(position)));
        }
        let is_lost = |old: &&Field| self.new.schema.values.iter().all(|new| new.name != old.name);
        let lost: Vec<&str> = self.old.values.iter().filter(is_lost).map(|old| old.name.as_str()).collect();
        if !lost.is_empty() {
            changes.push(format!("it loses {}", name_list(lost)));
        }
        for (old, new) in self.kept_fields().filter(|(old, new)| old.ty != new.ty) {
            changes.push(format!("`{}` is widened from {} to {}", new.name, old.ty, new.ty));
        }
        if changes.is_empty() { "it keeps all its values".into() } else { changes.join("; ") }
    }

    /// What a new value is for the old rows.
    fn start_of(&self, position: usize) -> &'static str {
        const EMPTY: &str = "which is empty for the old rows";
        let Some(item) = self.item_at(position) else { return EMPTY };
        let read = item.value.fields();
        let calls: Vec<_> = self.calls().filter(|(call, _)| read.contains(&call.output)).collect();
        let kept: Vec<_> = calls.iter().filter_map(|(call, kept)| Some(kept.as_ref()?.has_result(call))).collect();
        if kept.len() < calls.len() {
            if kept.is_empty() { EMPTY } else { "which mixes aggregates of the old rows with others that start empty" }
        } else if kept.contains(&false) {
            "which is null until its key gets a row"
        } else {
            "which is computed from what it holds"
        }
    }

    /// All rows of the new state. `txid` is the checkpoint's.
    pub fn convert(&self, stored: StateView, txid: u64) -> Result<PackedRows, Obstacle> {
        let context = EvalContext { txid, now: clock(), partition: 0, partitions: 1 };
        convert_rows(stored, self.new, |rows| self.columns(rows, context))
    }

    fn columns(&self, rows: &Rows, context: EvalContext) -> Result<Vec<ArrayRef>, Diagnostic> {
        let mut columns = widen_columns(rows, &self.old.keys, &self.new.schema.keys)?;
        for (position, value) in self.new.schema.values.iter().enumerate() {
            columns.push(match (&self.kept_values[position], self.item_at(position)) {
                (Some(kept), _) => kept.widened(rows, &value.ty)?,
                (None, Some(item)) => self.compute(item, &columns, rows, context)?,
                (None, None) => new_null_array(&value.ty.to_arrow(), rows.len),
            });
        }
        for (call, kept) in self.calls().filter(|(call, _)| !matches!(call.stored_as, StoredAs::AsResult(_))) {
            columns.extend(match kept {
                Some(kept) => kept.partial(call, rows)?,
                None => empty_accumulator(call, context).partial(rows.len)?,
            });
        }
        Ok(columns)
    }

    /// `new_columns` start with the keys.
    fn compute(
        &self,
        item: &StateItem,
        new_columns: &[ArrayRef],
        rows: &Rows,
        context: EvalContext,
    ) -> Result<ArrayRef, Diagnostic> {
        let (evaluator, mut inputs) = (Evaluator::new(&item.value), Vec::new());
        for field in evaluator.inputs() {
            inputs.push(match self.calls().find(|(call, _)| call.output == *field) {
                Some((call, Some(kept))) => kept.result(call, rows, context)?,
                Some((call, None)) => empty_accumulator(call, context).finish(rows.len)?,
                None => {
                    let key = self.new.aggregation.iter().flat_map(|it| &it.keys).position(|key| key == field);
                    new_columns[key.expect("an item reads only keys and calls")].clone()
                }
            });
        }
        evaluator.array(&inputs, rows.len, context)
    }
}

/// Whether a hidden state only has to follow its state's wider types.
pub fn only_widens(old: &StateSchema, new: &StateSchema) -> bool {
    old.definition == new.definition && all_widen(&old.keys, &new.keys) && all_widen(&old.values, &new.values)
}

/// The rows of a hidden state for which [`only_widens`] holds.
pub fn widen_hidden(stored: StateView, new: &State) -> Result<PackedRows, Obstacle> {
    let [from, to] = [&stored.descriptor.schema, &new.schema].map(|schema| [&schema.keys[..], &schema.values].concat());
    convert_rows(stored, new, |rows| widen_columns(rows, &from, &to))
}

fn convert_rows(
    stored: StateView,
    new: &State,
    convert: impl Fn(&Rows) -> Result<Vec<ArrayRef>, Diagnostic>,
) -> Result<PackedRows, Obstacle> {
    let old = State { schema: stored.descriptor.schema.clone(), ..new.clone() };
    let (codec, mut pages) = (RowCodec::new(&new.schema), Vec::new());
    for rows in (ReadOnlyState { codec: StateCodec::new(&old), view: Some(stored) }).scan(PAGE_ROWS)? {
        let rows = rows?;
        let columns = convert(&rows).map_err(|error| Obstacle::Change(format!("a value does not fit: {error}")))?;
        pages.push(codec.pack_rows(&Rows::new(columns, rows.len)));
    }
    let converted = PackedRows::last_of_each_key(&pages);
    if converted.len() < pages.iter().map(PackedRows::len).sum() {
        return Err(Obstacle::Change("two of its keys would be the same in their new type".into()));
    }
    Ok(converted)
}
