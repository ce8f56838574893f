//! How the types of records merge, at any depth. Their fields are lined up by name, as the fields of rows are.
//!
//! Among the files of one sample, `{id: int}` and `{id: float, plan: string}` merge into `{id: float, plan: string}`.
//! A type that a checkpoint has stored only gains fields, so the same two give `{id: int, plan: string}`.

use hashbrown::HashMap;

use crate::data::{Field, Type};

/// The narrowest type that holds the values of both, if there is one.
pub fn merged_type(first: &Type, second: &Type) -> Option<Type> {
    merge(first, second, &Type::common)
}

/// The `known` type, with the fields that only the records of `seen` have.
pub fn with_new_fields(known: &Type, seen: &Type) -> Type {
    merge(known, seen, &|known, _| Some(known.clone())).expect("the known type is always there to keep")
}

/// How many parts of the type are neither a list nor a record.
pub fn leaf_count(ty: &Type) -> usize {
    match ty {
        Type::List(element) => leaf_count(element),
        Type::Record(fields) => fields.iter().map(|field| leaf_count(&field.ty)).sum(),
        _ => 1,
    }
}

/// `merge_others` is given the parts that are not both lists or both records.
fn merge(first: &Type, second: &Type, merge_others: &dyn Fn(&Type, &Type) -> Option<Type>) -> Option<Type> {
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Type::List(first), Type::List(second)) => Some(Type::list(merge(first, second, merge_others)?)),
        (Type::Record(first), Type::Record(second)) => {
            let positions: HashMap<&String, usize> = first.iter().map(|field| &field.name).zip(0..).collect();
            let mut fields: Vec<Field> = first.to_vec();
            for field in second.iter() {
                match positions.get(&field.name) {
                    Some(&at) => fields[at].ty = merge(&first[at].ty, &field.ty, merge_others)?,
                    None => fields.push(field.clone()),
                }
            }
            Some(Type::record(fields))
        }
        _ => merge_others(first, second),
    }
}
