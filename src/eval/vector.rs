//! Computes an expression for all the rows of a morsel at once.
//!
//! A failure is data until the end: a kernel names the rows that it could not compute, and `if`, `and`, `or`, `??` and
//! `try` then forgive those that did not need the result. So a guard costs nothing while nothing fails.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::Place;
use super::term::{Evaluator, Kind, Term};
use crate::compute::functions::{Failures, Function, Reason};
use crate::compute::select;
use crate::data::{Column, Type, Value};
use crate::support::diagnostic::Diagnostic;

/// A costly side of a guard runs only on the rows that need it, when they are less than this share.
const SELECT_BELOW: f64 = 0.75;

impl Evaluator {
    pub fn array(&self, inputs: &[ArrayRef], rows: usize, place: Place) -> Result<ArrayRef, Diagnostic> {
        let mut faults = Vec::new();
        let column = Pass { inputs, rows, place }.eval(&self.root, &mut faults);
        first_failure(faults.iter()).map(|()| column.to_array(rows))
    }

    /// The rows for which a condition is true. A row outside `among` is not one, and cannot fail.
    pub fn mask(
        &self,
        inputs: &[ArrayRef],
        rows: usize,
        place: Place,
        among: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer, Diagnostic> {
        let mut faults = Vec::new();
        let passed = Pass { inputs, rows, place }.passes(&self.root, &mut faults);
        first_failure(faults.iter().filter(|fault| among.is_none_or(|among| among.value(fault.row))))?;
        Ok(among.map_or(passed.clone(), |among| among & &passed))
    }

    pub fn is_costly(&self) -> bool {
        self.root.is_costly
    }
}

fn first_failure<'a>(faults: impl Iterator<Item = &'a Fault<'a>>) -> Result<(), Diagnostic> {
    faults.min_by_key(|fault| fault.row).map_or(Ok(()), |fault| Err(fault.diagnostic()))
}

struct Fault<'t> {
    row: usize,
    reason: Reason,
    call: Rc<(&'t Term, Vec<Column>)>,
    /// The row's place in the call's arguments, which may have been a selection.
    argument_row: usize,
}

impl Fault<'_> {
    fn diagnostic(&self) -> Diagnostic {
        let (term, arguments) = &*self.call;
        let values = arguments.iter().map(|column| Value::at(column.stored(), column.index(self.argument_row)));
        term.failure(&self.reason, values.collect())
    }
}

struct Pass<'a> {
    inputs: &'a [ArrayRef],
    rows: usize,
    place: Place,
}

impl Pass<'_> {
    fn eval<'t>(&self, term: &'t Term, faults: &mut Vec<Fault<'t>>) -> Column {
        match &term.kind {
            Kind::Constant(value, array) => Column::Constant(array.get_or_init(|| value.to_array(&term.ty)).clone()),
            Kind::Input(position) => Column::Array(self.inputs[*position].clone()),
            Kind::Context(context) => Column::Constant(self.place.value(*context).to_array(&Type::Int)),
            Kind::Call(..) => self.call(term, faults),
            Kind::If => {
                let (is_true, _) = truth(&self.eval(&term.args[0], faults), self.rows);
                let then = self.eval_for(&is_true, &term.args[1], faults);
                let otherwise = self.eval_for(&!&is_true, &term.args[2], faults);
                select::choose(&is_true, &then, &otherwise)
            }
            Kind::Coalesce => {
                let first = self.eval(&term.args[0], faults);
                let Some(nulls) = first.to_array(self.rows).logical_nulls() else { return first };
                let second = self.eval_for(&!nulls.inner(), &term.args[1], faults);
                select::choose(nulls.inner(), &first, &second)
            }
            Kind::And => self.connect(term, false, faults),
            Kind::Or => self.connect(term, true, faults),
            Kind::Try => {
                let mut forgiven = Vec::new();
                let column = self.eval(&term.args[0], &mut forgiven);
                faults.extend(forgiven.extract_if(.., |fault| fault.reason.is_defect()));
                if forgiven.is_empty() {
                    return column;
                }
                let null = Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
                select::choose(&self.without(BooleanBuffer::new_set(self.rows), &forgiven), &column, &null)
            }
        }
    }

    fn call<'t>(&self, term: &'t Term, faults: &mut Vec<Fault<'t>>) -> Column {
        let Kind::Call(function, kernel) = &term.kind else { unreachable!("the term is a call") };
        let arguments: Vec<Column> = term.args.iter().map(|arg| self.eval(arg, faults)).collect();
        let is_constant = arguments.iter().all(Column::is_constant);
        if gives_null_for_null(function) && term.args.iter().any(|arg| arg.ty == Type::Null) {
            return Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
        }
        let mut failures = Failures::default();
        let array =
            term.kernel(function, kernel).call(&arguments, if is_constant { 1 } else { self.rows }, &mut failures);
        if !failures.0.is_empty() {
            let call = Rc::new((term, arguments));
            let fault = |row, reason| Fault { row, reason, call: call.clone(), argument_row: row };
            match is_constant {
                true => faults.extend((0..self.rows).map(|row| fault(row, failures.0[0].1.clone()))),
                false => faults.extend(failures.0.into_iter().map(|(row, reason)| fault(row as usize, reason))),
            }
        }
        if is_constant { Column::Constant(array) } else { Column::Array(array) }
    }

    /// The rows for which a condition is true. To a filter null is as good as false, so it too decides an `and`.
    fn passes<'t>(&self, term: &'t Term, faults: &mut Vec<Fault<'t>>) -> BooleanBuffer {
        let Kind::And = term.kind else { return truth(&self.eval(term, faults), self.rows).0 };
        let (mut left_faults, mut right_faults) = (Vec::new(), Vec::new());
        let left = self.passes(&term.args[0], &mut left_faults);
        let needed = !&self.without(!&left, &left_faults);
        let (right, _) = truth(&self.eval_for(&needed, &term.args[1], &mut right_faults), self.rows);
        let right_rejects = self.without(!&right, &right_faults);
        faults.extend(left_faults.into_iter().filter(|fault| !right_rejects.value(fault.row)));
        faults.append(&mut right_faults);
        &left & &right
    }

    /// `and` or `or`. A row for which either side is `decisive` does not need the other side.
    fn connect<'t>(&self, term: &'t Term, decisive: bool, faults: &mut Vec<Fault<'t>>) -> Column {
        let split = |column: &Column| {
            let (is_true, is_false) = truth(column, self.rows);
            if decisive { (is_true, is_false) } else { (is_false, is_true) }
        };
        let (mut left_faults, mut right_faults) = (Vec::new(), Vec::new());
        let (left_decides, left_defers) = split(&self.eval(&term.args[0], &mut left_faults));
        let left_decides = self.without(left_decides, &left_faults);
        let (right_decides, right_defers) = split(&self.eval_for(&!&left_decides, &term.args[1], &mut right_faults));
        let right_decides = self.without(right_decides, &right_faults);
        faults.extend(left_faults.into_iter().filter(|fault| !right_decides.value(fault.row)));
        faults.append(&mut right_faults);

        let (decided, deferred) = (&left_decides | &right_decides, &left_defers & &right_defers);
        let nulls = Some(NullBuffer::new(&decided | &deferred)).filter(|nulls| nulls.null_count() > 0);
        Column::Array(Arc::new(BooleanArray::new(if decisive { decided } else { !&decided }, nulls)))
    }

    /// Computes a term for the rows that need it. The others get any value, and cannot fail.
    fn eval_for<'t>(&self, needed: &BooleanBuffer, term: &'t Term, faults: &mut Vec<Fault<'t>>) -> Column {
        let count = needed.count_set_bits();
        if count == 0 {
            return Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
        }
        let mut own = Vec::new();
        let share = if term.is_foreign { 1.0 } else { SELECT_BELOW };
        if !term.is_costly || count == self.rows || count as f64 > self.rows as f64 * share {
            let column = self.eval(term, &mut own);
            faults.extend(own.into_iter().filter(|fault| needed.value(fault.row)));
            return column;
        }
        let chosen = select::indices_of(needed);
        let mut inputs = self.inputs.to_vec();
        term.inputs(&mut |position| {
            if inputs[position].len() != count {
                inputs[position] = select::take(&self.inputs[position], &chosen);
            }
        });
        let column = Pass { inputs: &inputs, rows: count, place: self.place }.eval(term, &mut own);
        faults.extend(own.into_iter().map(|fault| Fault { row: chosen.value(fault.row) as usize, ..fault }));
        match column {
            Column::Array(array) => Column::Array(select::spread(&array, &chosen, self.rows)),
            constant => constant,
        }
    }

    fn without(&self, rows: BooleanBuffer, faults: &[Fault]) -> BooleanBuffer {
        if faults.is_empty() {
            return rows;
        }
        let mut is_sound = vec![true; self.rows];
        faults.iter().for_each(|fault| is_sound[fault.row] = false);
        &rows & &BooleanBuffer::from(is_sound)
    }
}

fn gives_null_for_null(function: &Function) -> bool {
    use Function::*;
    !matches!(function, IsNull | MakeList | MakeRecord | Widen | Least | Greatest)
}

/// The rows that are true, and those that are false.
fn truth(column: &Column, rows: usize) -> (BooleanBuffer, BooleanBuffer) {
    let array = column.stored().as_boolean();
    let all = |is_set| if is_set { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) };
    match (column, array.nulls()) {
        (Column::Constant(_), _) => {
            (all(array.is_valid(0) && array.value(0)), all(array.is_valid(0) && !array.value(0)))
        }
        (Column::Array(_), None) => (array.values().clone(), !array.values()),
        (Column::Array(_), Some(nulls)) => (array.values() & nulls.inner(), &!array.values() & nulls.inner()),
    }
}

/// Runs a call's kernel on one row of values.
pub fn call_on_values(term: &Term, values: Vec<Value>) -> Result<Value, Diagnostic> {
    let Kind::Call(function, kernel) = &term.kind else { unreachable!("the term is a call") };
    if gives_null_for_null(function) && values.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let arguments: Vec<Column> =
        term.args.iter().zip(&values).map(|(arg, value)| Column::Constant(value.to_array(&arg.ty))).collect();
    let mut failures = Failures::default();
    let array = term.kernel(function, kernel).call(&arguments, 1, &mut failures);
    match failures.0.first() {
        Some((_, reason)) => Err(term.failure(reason, values)),
        None => Ok(Value::at(&array, 0)),
    }
}
