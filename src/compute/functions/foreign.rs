//! Functions that an embedding program has written in Rust.
//!
//! Such a function takes whole arrays and fails as a whole, where a kernel must name the rows that fail. So a call
//! that fails is made again on each half of its rows, until the rows at fault stand alone.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};

use super::FailureReason;
use super::call::{Body, Call, body};
use crate::compute::select;
use crate::data::Type;
use crate::support::panics;

/// Two are equal only if they are the same registration.
#[derive(Clone)]
pub struct Foreign(pub Arc<ForeignDef>);

pub struct ForeignDef {
    pub name: String,
    pub role: ForeignRole,
    pub arguments: Vec<Type>,
    pub result: Type,
    pub compute: Compute,
}

/// Takes arrays of the argument types, with at least one row and no null, and gives an array of the result type.
pub type Compute = Box<dyn Fn(&[ArrayRef]) -> Result<ArrayRef, ForeignError> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForeignRole {
    Function,
    /// A part of a combiner.
    Clause,
    /// Its last argument is the number of partitions, which the program does not write.
    Partitioner,
}

pub enum ForeignError {
    /// Some row has no result.
    Value(String),
    /// The function has broken its contract. The text follows its name.
    Defect(String),
}

impl PartialEq for Foreign {
    fn eq(&self, other: &Foreign) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Foreign {}

impl Hash for Foreign {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.name)
    }
}

pub fn kernel(function: Foreign) -> Body {
    body(move |call| {
        let arguments = (0..call.arguments.len()).map(|position| call.array(position));
        let Some(present) = call.rows_without_null() else {
            return function.compute_rows(&arguments.collect::<Vec<_>>(), call.rows, call, |row| row);
        };
        let present: UInt32Array = select::indices_of(&present);
        if present.is_empty() {
            return new_null_array(call.result, call.rows);
        }
        let arguments: Vec<ArrayRef> = arguments.map(|array| select::take(&array, &present)).collect();
        let values = function.compute_rows(&arguments, present.len(), call, |row| present.value(row) as usize);
        select::scatter(&values, &present, call.rows)
    })
}

/// The results of consecutive runs of rows, and the rows that have none.
#[derive(Default)]
struct RunResults {
    arrays: Vec<ArrayRef>,
    failed: Vec<(usize, FailureReason)>,
}

impl Foreign {
    fn compute_rows(
        &self,
        arguments: &[ArrayRef],
        rows: usize,
        call: &mut Call,
        row_in_call: impl Fn(usize) -> usize,
    ) -> ArrayRef {
        let mut results = RunResults::default();
        self.compute_run(arguments, 0, rows, &mut results);
        for (row, reason) in results.failed {
            call.fail(row_in_call(row), reason);
        }
        select::concat(&results.arrays, &self.0.result)
    }

    fn compute_run(&self, arguments: &[ArrayRef], start: usize, rows: usize, results: &mut RunResults) {
        let run: Vec<ArrayRef> = arguments.iter().map(|array| array.slice(start, rows)).collect();
        let defect = |what: String| FailureReason::Defect(format!("`{}` {what}", self.0.name).into());
        // Halving would hide a wrong length: one value is right for one row.
        let (reason, depends_on_rows) = match panics::catch(|| (self.0.compute)(&run)) {
            Ok(Ok(values)) if values.len() == rows => return results.arrays.push(values),
            Ok(Ok(values)) => (defect(format!("gave an array of length {} for {rows} rows", values.len())), false),
            Ok(Err(ForeignError::Defect(what))) => (defect(what), false),
            Ok(Err(ForeignError::Value(why))) => (FailureReason::Refused(why.into()), true),
            Err(panic) => (defect(panic), true),
        };
        if rows > 1 && depends_on_rows {
            let failed_before = results.failed.len();
            self.compute_run(arguments, start, rows / 2, results);
            self.compute_run(arguments, start + rows / 2, rows - rows / 2, results);
            // If both halves succeed, an error is forgotten. A panic is not, and is blamed on all of these rows.
            if results.failed.len() > failed_before || !reason.is_defect() {
                return;
            }
        } else {
            results.arrays.push(new_null_array(&self.0.result.to_arrow(), rows));
        }
        results.failed.extend((start..start + rows).map(|row| (row, reason.clone())));
    }
}
