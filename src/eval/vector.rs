//! Computes an expression for all the rows of a morsel at once.
//!
//! A failure is data until the end: a kernel names the rows that it could not compute, and `if`, `and`, `or`, `??` and
//! `try` then forgive those that did not need the result. So a guard costs nothing while nothing fails.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::EvalContext;
use super::term::{Evaluator, PreparedCall, Term, TermKind};
use crate::compute::functions::{FailureReason, Failures};
use crate::compute::select;
use crate::data::{Column, Type, Value};
use crate::support::diagnostic::Diagnostic;

/// A costly side of a guard runs only on the rows that need it, when they are less than this share.
const SELECT_BELOW: f64 = 0.75;

impl Evaluator {
    pub fn array(&self, inputs: &[ArrayRef], rows: usize, context: EvalContext) -> Result<ArrayRef, Diagnostic> {
        let mut failures = Vec::new();
        let column = VectorEval { inputs: &columns_of(inputs), rows, context }.eval(&self.root, &mut failures);
        check_none_failed(failures.iter())?;
        Ok(column.to_array(rows))
    }

    /// As [`Evaluator::array`], but a row outside `among` gets any value, and cannot fail. Also says whether one would have.
    pub fn array_among(
        &self,
        inputs: &[ArrayRef],
        among: &BooleanBuffer,
        context: EvalContext,
    ) -> Result<(ArrayRef, bool), Diagnostic> {
        let (mut failures, rows) = (Vec::new(), among.len());
        let column = VectorEval { inputs: &columns_of(inputs), rows, context }.eval(&self.root, &mut failures);
        check_none_failed(failures.iter().filter(|failure| among.value(failure.row)))?;
        Ok((column.to_array(rows), !failures.is_empty()))
    }

    /// The rows for which a condition is true. A row outside `among` is not one, and cannot fail.
    pub fn mask(
        &self,
        inputs: &[ArrayRef],
        rows: usize,
        context: EvalContext,
        among: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer, Diagnostic> {
        let mut failures = Vec::new();
        let passed = VectorEval { inputs: &columns_of(inputs), rows, context }.passes(&self.root, &mut failures);
        check_none_failed(failures.iter().filter(|failure| among.is_none_or(|among| among.value(failure.row))))?;
        Ok(match among {
            Some(among) => among & &passed,
            None => passed,
        })
    }

    pub fn is_costly(&self) -> bool {
        self.root.is_costly
    }
}

fn columns_of(arrays: &[ArrayRef]) -> Vec<Column> {
    arrays.iter().cloned().map(Column::Array).collect()
}

/// Gives the error of the first row that failed.
fn check_none_failed<'a>(failures: impl Iterator<Item = &'a RowFailure<'a>>) -> Result<(), Diagnostic> {
    match failures.min_by_key(|failure| failure.row) {
        Some(first) => Err(first.diagnostic()),
        None => Ok(()),
    }
}

/// A row for which a call failed, with what is needed to word the error if no guard forgives it.
#[derive(Clone)]
pub struct RowFailure<'t> {
    pub row: usize,
    pub reason: FailureReason,
    /// The call and its arguments.
    call: Rc<(&'t Term, Vec<Column>)>,
    /// The row's position in the call's arguments, which may have been a selection.
    argument_row: usize,
}

impl<'t> RowFailure<'t> {
    /// For a term that is no call, and so has no arguments to show.
    pub fn of_term(term: &'t Term, row: usize, reason: FailureReason) -> RowFailure<'t> {
        RowFailure { row, reason, call: Rc::new((term, Vec::new())), argument_row: row }
    }

    fn diagnostic(&self) -> Diagnostic {
        let (term, arguments) = &*self.call;
        let values = arguments.iter().map(|column| Value::at(column.stored(), column.index(self.argument_row)));
        term.failure(&self.reason, values.collect())
    }
}

/// One evaluation over some rows. Its methods add the rows that fail to `failures`.
pub struct VectorEval<'a> {
    pub inputs: &'a [Column],
    pub rows: usize,
    pub context: EvalContext,
}

impl VectorEval<'_> {
    pub fn eval<'t>(&self, term: &'t Term, failures: &mut Vec<RowFailure<'t>>) -> Column {
        match &term.kind {
            TermKind::Constant(value, _) => term.column_of(value),
            TermKind::Input(position) => self.inputs[*position].clone(),
            TermKind::Context(wanted) => Column::Constant(self.context.value(*wanted).to_array(&term.ty)),
            TermKind::Call(call) => self.call(term, call, failures),
            TermKind::Comprehension(inputs) => self.comprehension(term, inputs, failures),
            TermKind::If => {
                let (is_true, _) = truth(&self.eval(&term.args[0], failures), self.rows);
                let then = self.eval_for(&is_true, &term.args[1], failures);
                let otherwise = self.eval_for(&!&is_true, &term.args[2], failures);
                select::choose(&is_true, &then, &otherwise)
            }
            TermKind::Coalesce => {
                let first = self.eval(&term.args[0], failures);
                if first.stored().logical_null_count() == 0 {
                    return first;
                }
                let nulls = first.to_array(self.rows).logical_nulls().expect("some row is null");
                let second = self.eval_for(&!nulls.inner(), &term.args[1], failures);
                select::choose(nulls.inner(), &first, &second)
            }
            TermKind::And => self.and_or(term, false, failures),
            TermKind::Or => self.and_or(term, true, failures),
            TermKind::Try => {
                let mut forgiven = Vec::new();
                let column = self.eval(&term.args[0], &mut forgiven);
                failures.extend(forgiven.extract_if(.., |failure| failure.reason.is_defect()));
                if forgiven.is_empty() {
                    return column;
                }
                let null = Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
                select::choose(&self.without_failed(BooleanBuffer::new_set(self.rows), &forgiven), &column, &null)
            }
        }
    }

    fn call<'t>(&self, term: &'t Term, call: &PreparedCall, failures: &mut Vec<RowFailure<'t>>) -> Column {
        let arguments: Vec<Column> = term.args.iter().map(|arg| self.eval(arg, failures)).collect();
        let is_constant = arguments.iter().all(Column::is_constant);
        if call.is_strict && term.args.iter().any(|arg| arg.ty == Type::Null) {
            return Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
        }
        let (rows, mut failed) = (if is_constant { 1 } else { self.rows }, Failures::default());
        let array = term.kernel(call).call(&arguments, rows, &mut failed);
        if !failed.0.is_empty() {
            let call = Rc::new((term, arguments));
            let failure = |row, reason| RowFailure { row, reason, call: call.clone(), argument_row: row };
            if is_constant {
                failures.extend((0..self.rows).map(|row| failure(row, failed.0[0].1.clone())));
            } else {
                failures.extend(failed.0.into_iter().map(|(row, reason)| failure(row as usize, reason)));
            }
        }
        if is_constant { Column::Constant(array) } else { Column::Array(array) }
    }

    /// The rows for which a condition is true. To a filter null is as good as false, so it too decides an `and`.
    fn passes<'t>(&self, term: &'t Term, failures: &mut Vec<RowFailure<'t>>) -> BooleanBuffer {
        let TermKind::And = term.kind else { return truth(&self.eval(term, failures), self.rows).0 };
        let (mut left_failures, mut right_failures) = (Vec::new(), Vec::new());
        let left = self.passes(&term.args[0], &mut left_failures);
        let needed = !&self.without_failed(!&left, &left_failures);
        let (right, _) = truth(&self.eval_for(&needed, &term.args[1], &mut right_failures), self.rows);
        let right_rejects = self.without_failed(!&right, &right_failures);
        failures.extend(left_failures.into_iter().filter(|failure| !right_rejects.value(failure.row)));
        failures.append(&mut right_failures);
        &left & &right
    }

    /// `or` if `decisive` is true, and `and` if it is false. A row for which either side has that value does not need
    /// the other side.
    fn and_or<'t>(&self, term: &'t Term, decisive: bool, failures: &mut Vec<RowFailure<'t>>) -> Column {
        let split = |column: &Column| {
            let (is_true, is_false) = truth(column, self.rows);
            if decisive { (is_true, is_false) } else { (is_false, is_true) }
        };
        let (mut left_failures, mut right_failures) = (Vec::new(), Vec::new());
        let (left_decides, left_defers) = split(&self.eval(&term.args[0], &mut left_failures));
        let left_decides = self.without_failed(left_decides, &left_failures);
        let (right_decides, right_defers) = split(&self.eval_for(&!&left_decides, &term.args[1], &mut right_failures));
        let right_decides = self.without_failed(right_decides, &right_failures);
        failures.extend(left_failures.into_iter().filter(|failure| !right_decides.value(failure.row)));
        failures.append(&mut right_failures);

        let (decided, deferred) = (&left_decides | &right_decides, &left_defers & &right_defers);
        let nulls = Some(NullBuffer::new(&decided | &deferred)).filter(|nulls| nulls.null_count() > 0);
        Column::Array(Arc::new(BooleanArray::new(if decisive { decided } else { !&decided }, nulls)))
    }

    /// Computes a term for the rows that need it. The others get any value, and cannot fail.
    pub fn eval_for<'t>(&self, needed: &BooleanBuffer, term: &'t Term, failures: &mut Vec<RowFailure<'t>>) -> Column {
        let count = needed.count_set_bits();
        if count == 0 {
            return Column::Constant(new_null_array(&term.ty.to_arrow(), 1));
        }
        let mut own_failures = Vec::new();
        // A row that fails in registered code is very slow to find, so such code gets no row that does not need it.
        let share = if term.is_foreign { 1.0 } else { SELECT_BELOW };
        if !term.is_costly || count == self.rows || count as f64 > self.rows as f64 * share {
            let column = self.eval(term, &mut own_failures);
            failures.extend(own_failures.into_iter().filter(|failure| needed.value(failure.row)));
            return column;
        }
        let chosen = select::indices_of(needed);
        let mut inputs = self.inputs.to_vec();
        term.visit_inputs(&mut |position| {
            if let Column::Array(array) = &inputs[position]
                && array.len() != count
            {
                inputs[position] = Column::Array(select::take(array, &chosen));
            }
        });
        let column = VectorEval { inputs: &inputs, rows: count, context: self.context }.eval(term, &mut own_failures);
        failures.extend(
            own_failures.into_iter().map(|failure| RowFailure { row: chosen.value(failure.row) as usize, ..failure }),
        );
        match column {
            Column::Array(array) => Column::Array(select::scatter(&array, &chosen, self.rows)),
            constant => constant,
        }
    }

    /// These rows, but for those that failed.
    fn without_failed(&self, rows: BooleanBuffer, failures: &[RowFailure]) -> BooleanBuffer {
        if failures.is_empty() {
            return rows;
        }
        let mut succeeded = vec![true; self.rows];
        for failure in failures {
            succeeded[failure.row] = false;
        }
        &rows & &BooleanBuffer::from(succeeded)
    }
}

/// The rows that are true, and those that are false.
pub fn truth(column: &Column, rows: usize) -> (BooleanBuffer, BooleanBuffer) {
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
