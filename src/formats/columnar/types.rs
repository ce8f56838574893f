//! The language's type for each Arrow type, and one list of fields for many files.
//!
//! Files are lined up by column name, and each field gets the common type of its columns: `int` and `float` give
//! `float`, and records merge in the same way. A field with no such type is marked unreadable, which is an error only for
//! a program that uses it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use hashbrown::{HashMap, HashSet};

use super::Table;
use crate::data::{Field, MAX_DECIMAL_DIGITS, Type};
use crate::formats::nested::merged_type;
use crate::plan::endpoint::{Inference, SourceField};

/// `None` if the language has no type for some part of the Arrow type.
pub fn language_type(data_type: &DataType) -> Option<Type> {
    use DataType::*;
    Some(match data_type {
        Null => Type::Null,
        Boolean => Type::Bool,
        _ if data_type.is_integer() => Type::Int,
        _ if data_type.is_floating() => Type::Float,
        &(Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale)) => {
            // A negative scale stands for zeros before the point.
            let precision = digits.checked_add(scale.min(0).unsigned_abs())?.max(scale.max(1) as u8);
            if precision > MAX_DECIMAL_DIGITS {
                return None;
            }
            Type::Decimal { precision, scale: scale.max(0) as u8 }
        }
        Utf8 | LargeUtf8 | Utf8View => Type::String,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::String,
        Date32 | Date64 => Type::Date,
        Timestamp(..) => Type::Timestamp,
        Duration(_) | Time32(_) | Time64(_) => Type::Duration,
        Dictionary(_, value) => language_type(value)?,
        RunEndEncoded(_, value) => language_type(value.data_type())?,
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) | Map(item, _) => {
            Type::list(language_type(item.data_type())?)
        }
        Struct(fields) => {
            let names: HashSet<&String> = fields.iter().map(|field| field.name()).collect();
            let fields = fields.iter().map(|field| Some(Field::new(field.name(), language_type(field.data_type())?)));
            Type::record(fields.collect::<Option<Vec<_>>>().filter(|fields| fields.len() == names.len())?)
        }
        _ => return None,
    })
}

/// Whether some part of it is binary or a time of day. The language has no such types, and reads them as others.
pub fn has_binary_or_time(data_type: &DataType) -> bool {
    use DataType::*;
    has_leaf(data_type, |leaf| {
        matches!(leaf, Binary | LargeBinary | BinaryView | FixedSizeBinary(_) | Time32(_) | Time64(_))
    })
}

pub(super) fn counts_nanoseconds(data_type: &DataType) -> bool {
    use {DataType::*, TimeUnit::Nanosecond};
    has_leaf(data_type, |leaf| matches!(leaf, Timestamp(Nanosecond, _) | Duration(Nanosecond) | Time64(Nanosecond)))
}

fn has_leaf(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, value) => has_leaf(value, test),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            has_leaf(item.data_type(), test)
        }
        Map(item, _) | RunEndEncoded(_, item) => has_leaf(item.data_type(), test),
        Struct(fields) => fields.iter().any(|field| has_leaf(field.data_type(), test)),
        leaf => test(leaf),
    }
}

/// A repeated name gets `_2`, `_3`, as in a CSV header.
pub fn distinct_names(schema: &Schema) -> Vec<String> {
    let stated: HashSet<&String> = schema.fields().iter().map(|field| field.name()).collect();
    let mut counts: HashMap<&String, usize> = HashMap::new();
    let mut names = Vec::new();
    for name in schema.fields().iter().map(|field| field.name()) {
        let count = counts.entry(name).or_default();
        names.push(loop {
            *count += 1;
            let numbered = if *count == 1 { name.clone() } else { format!("{name}_{count}") };
            if *count == 1 || !stated.contains(&numbered) {
                break numbered;
            }
        });
    }
    names
}

/// The fields of all the files, in the order that they turn up, and then those that only `schema` has.
pub(super) fn source_fields(files: &[Arc<Table>], schema: &[Field], inference: &Inference) -> Vec<SourceField> {
    let mut fields: Vec<SourceField> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut position_of = |name: &str, fields: &mut Vec<SourceField>| {
        *positions.entry_ref(name).or_insert_with(|| {
            fields.push(SourceField { field: Field::new(name, Type::Null), unreadable: None });
            fields.len() - 1
        })
    };
    for file in files {
        for (name, column) in file.names.iter().zip(file.schema.fields()) {
            let position = position_of(name, &mut fields);
            widen(&mut fields[position], column.data_type(), &file.file.name);
        }
    }
    for source in &mut fields {
        if source.unreadable.is_some() {
            source.field.ty = source.field.ty.nulls_as_strings();
        } else {
            inference.apply(&mut source.field);
        }
    }
    for declared in schema {
        let position = position_of(&declared.name, &mut fields);
        fields[position] = SourceField { field: declared.clone(), unreadable: None };
    }
    fields
}

/// Whether this reason for a field to be unreadable is that the language had no type for it. It may have one by now.
pub fn is_lack_of_type(reason: &str) -> bool {
    reason.ends_with("which trq lacks")
}

fn widen(source: &mut SourceField, data_type: &DataType, path: &str) {
    let so_far = &source.field.ty;
    let widened = match language_type(data_type) {
        None => Err(format!("in {path} it has the Arrow type {data_type}, which trq lacks")),
        Some(ty) => merged_type(so_far, &ty).ok_or_else(|| {
            format!("it is {ty} in {path} and {so_far} in the files before; `schema:` can give it one type")
        }),
    };
    match widened {
        Ok(ty) => source.field.ty = ty,
        Err(reason) => source.unreadable = source.unreadable.take().or(Some(reason)),
    }
}

/// For fields that cannot wait for a type: a column of nothing but nulls is a string.
pub(super) fn with_strings_for_nulls() -> Inference {
    Inference { is_former: true, ..Inference::default() }
}
