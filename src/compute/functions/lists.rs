//! Making lists and records, and taking them apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray, UInt64Array, new_empty_array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::call::{Call, body};
use super::definition::{FunctionDef, FunctionProperties, always};
use super::writer::MAX_RESULT_BYTES;
use crate::compute::select;
use crate::compute::signature::UncheckedCall;
use crate::data::{Column, MAX_LIST_LENGTH, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[FunctionDef {
    name: "range",
    usage: &["range(end)", "range(start, end)"],
    help: "The list of the ints from `start`, or from 0, up to but without `end`.",
    arity: 1..=2,
    signature: range_signature,
    can_fail: always,
    kernel: |_| body(range),
    properties: FunctionProperties::HUGE,
}];

fn range_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    if call.argument_count() == 1 {
        call.insert_literal(0, Value::Int(0), Type::Int);
    }
    call.fixed(&[Type::Int, Type::Int], Type::list(Type::Int))
}

pub fn make_list(call: &mut Call) -> ArrayRef {
    let elements = match call.arguments {
        [] => new_empty_array(call.element_type()),
        [_] => call.array(0),
        arguments => {
            let (mut positions, mut first) = (vec![0; call.rows * arguments.len()], 0);
            for (number, column) in arguments.iter().enumerate() {
                for (row, list) in positions.chunks_exact_mut(arguments.len()).enumerate() {
                    list[number] = (first + column.index(row)) as u32;
                }
                first += column.stored().len();
            }
            select::take(&select::concat_some(arguments.iter().map(Column::stored)), &positions.into())
        }
    };
    call.list(OffsetBuffer::from_repeated_length(call.arguments.len(), call.rows), elements)
}

pub fn make_record(call: &mut Call) -> ArrayRef {
    record(call, call.arguments.iter().map(|column| column.to_array(call.rows)).collect(), None)
}

/// An array of the call's result type, which must be a record.
pub fn record(call: &Call, columns: Vec<ArrayRef>, nulls: Option<NullBuffer>) -> ArrayRef {
    let DataType::Struct(fields) = call.result else { unreachable!("the function gives a record") };
    let records = StructArray::try_new_with_length(fields.clone(), columns, nulls, call.rows);
    Arc::new(records.expect("the columns have the types of the fields"))
}

pub fn record_field(call: &mut Call, position: usize) -> ArrayRef {
    call.array(0).as_struct().column(position).clone()
}

pub fn length(call: &mut Call) -> ArrayRef {
    let lists = call.lists(0);
    call.numbers((0..call.rows).map(|row| lists.get(row).len() as i64).collect())
}

pub fn index(call: &mut Call) -> ArrayRef {
    let (lists, indexes) = (call.lists(0), call.values::<i64>(1));
    if lists.elements.is_empty() {
        return new_null_array(call.result, call.rows);
    }
    let position = |row| {
        let (range, index) = (lists.get(row), indexes.get(row));
        // An index that is still negative becomes a huge one, which is outside the list too.
        let from_start = if index < 0 { index + range.len() as i64 } else { index } as u64;
        if from_start < range.len() as u64 { Some(range.start as u64 + from_start) } else { None }
    };
    let positions: UInt64Array = (0..call.rows).map(position).collect();
    arrow::compute::take(lists.elements, &positions, None).expect("the positions are within the elements")
}

/// The offsets for lists of these lengths. A list that is too long fails before anything is allocated for it, and
/// is left empty, as a null one is.
pub fn checked_offsets(call: &mut Call, length: impl Fn(usize) -> u64) -> OffsetBuffer<i64> {
    let mut room = (MAX_RESULT_BYTES / size_of::<i64>()) as u64;
    OffsetBuffer::from_lengths((0..call.rows).map(|row| {
        let length = if call.is_null(row) { 0 } else { length(row) };
        if length > MAX_LIST_LENGTH as u64 {
            call.fail(row, "the list would have more than 100 million elements");
        } else if length > room {
            call.fail(row, "the lists of neighbouring rows would be too large for memory");
        } else {
            room -= length;
            return length as usize;
        }
        0
    }))
}

fn range(call: &mut Call) -> ArrayRef {
    let (starts, ends) = (call.values::<i64>(0), call.values::<i64>(1));
    let offsets = checked_offsets(call, |row| ends.get(row).saturating_sub(starts.get(row)).max(0) as u64);
    let mut elements = Vec::with_capacity(offsets[call.rows] as usize);
    for (row, length) in offsets.lengths().enumerate() {
        elements.extend(starts.get(row)..starts.get(row) + length as i64);
    }
    call.list(offsets, Arc::new(Int64Array::from(elements)))
}

pub fn concat(call: &mut Call) -> ArrayRef {
    let sides = [call.lists(0), call.lists(1)];
    let offsets = checked_offsets(call, |row| sides.iter().map(|side| side.get(row).len() as u64).sum());
    // The elements may be those of more lists than these.
    let covered = sides.map(|side| side.get(0).start..side.get(call.rows - 1).end);
    let parts = [0, 1].map(|side| sides[side].elements.slice(covered[side].start, covered[side].len()));
    let mut positions = Vec::with_capacity(offsets[call.rows] as usize);
    for (row, _) in offsets.lengths().enumerate().filter(|&(_, length)| length > 0) {
        for (side, first) in [(0, 0), (1, covered[0].len())] {
            positions.extend(sides[side].get(row).map(|position| (first + position - covered[side].start) as u32));
        }
    }
    call.list(offsets, select::take(&select::concat_some(parts.iter()), &positions.into()))
}
