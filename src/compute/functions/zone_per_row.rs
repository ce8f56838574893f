//! Runs a time function whose `zone:` differs from row to row.
//!
//! The rows are split by zone, and each part goes to the kernel that a constant zone would have had.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::call::{Body, Call, body};
use super::clock::Clock;
use super::{Argument, Failures, Function, FunctionDef, Kernel};
use crate::compute::select;
use crate::data::{Column, Type, Value};

/// The last of the arguments is the zone.
pub fn kernel(definition: &'static FunctionDef, arguments: &[Argument], result: &Type) -> Body {
    let owned = |argument: &Argument| (argument.ty.clone(), argument.constant.cloned());
    let arguments = arguments[..arguments.len() - 1].iter().map(owned).collect();
    let kernels = ZoneKernels { definition, arguments, result: result.clone(), by_zone: Mutex::default() };
    body(move |call| kernels.call(call))
}

struct ZoneKernels {
    definition: &'static FunctionDef,
    /// The type of each argument before the zone, and its value if it is a constant.
    arguments: Vec<(Type, Option<Value>)>,
    result: Type,
    /// By the zone's name in lower case, so that there can be no more entries than zones.
    by_zone: Mutex<HashMap<String, Arc<Kernel>>>,
}

impl ZoneKernels {
    /// `None` if there is no such zone.
    fn kernel_for(&self, zone: &str) -> Option<Arc<Kernel>> {
        let key = zone.to_ascii_lowercase();
        if let Some(kernel) = self.by_zone.lock().get(&key) {
            return Some(kernel.clone());
        }
        Clock::new(Some(zone)).ok()?;
        let arguments: Vec<Argument> =
            self.arguments.iter().map(|(ty, constant)| Argument { ty, constant: constant.as_ref() }).collect();
        let function = Function::Builtin(self.definition, Some(zone.into()));
        let kernel = Arc::new(Kernel::new(&function, &arguments, &self.result));
        self.by_zone.lock().insert(key, kernel.clone());
        Some(kernel)
    }

    fn call(&self, call: &mut Call) -> ArrayRef {
        let zones = call.texts(self.arguments.len());
        let mut rows_by_zone: HashMap<&str, Vec<u32>> = HashMap::default();
        for row in 0..call.rows {
            rows_by_zone.entry(zones.get(row)).or_default().push(row as u32);
        }
        // For each row, which of the parts has its result, and where.
        let (mut parts, mut places) = (Vec::new(), vec![(0, 0); call.rows]);
        for (zone, rows) in rows_by_zone {
            for (position, &row) in rows.iter().enumerate() {
                places[row as usize] = (parts.len(), position);
            }
            parts.push(self.call_in_zone(call, zone, rows));
        }
        let parts: Vec<&dyn Array> = parts.iter().map(|part| part.as_ref()).collect();
        arrow::compute::interleave(&parts, &places).expect("the parts have one type")
    }

    /// The results for these rows, which all have this zone.
    fn call_in_zone(&self, call: &mut Call, zone: &str, rows: Vec<u32>) -> ArrayRef {
        let Some(kernel) = self.kernel_for(zone) else {
            rows.iter().for_each(|&row| call.fail(row as usize, "unknown time zone"));
            return new_null_array(call.result, rows.len());
        };
        let rows = rows.into();
        let of_rows = |column: &Column| match column {
            Column::Array(array) => Column::Array(select::take(array, &rows)),
            constant => constant.clone(),
        };
        let arguments: Vec<Column> = call.arguments[..self.arguments.len()].iter().map(of_rows).collect();
        let mut failures = Failures::default();
        let results = kernel.call(&arguments, rows.len(), &mut failures);
        for (position, reason) in failures.0 {
            call.fail(rows.value(position as usize) as usize, reason);
        }
        results
    }
}
