//! The language's types, and the one Arrow type that holds each.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, FieldRef, TimeUnit};

pub const MAX_DECIMAL_DIGITS: u8 = 38;

/// Any value of any type may be null.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// The type of the literal `null`, of the elements of `[]`, and of a field that has had no value yet.
    Null,
    Bool,
    Int,
    Float,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date,
    Timestamp,
    Duration,
    List(Arc<Type>),
    Record(Arc<[Field]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }

    pub fn to_arrow(&self) -> FieldRef {
        Arc::new(arrow_types::Field::new(&self.name, self.ty.to_arrow(), true))
    }
}

impl Type {
    pub fn list(element: Type) -> Type {
        Type::List(Arc::new(element))
    }

    pub fn record(fields: impl IntoIterator<Item = Field>) -> Type {
        Type::Record(fields.into_iter().collect())
    }

    /// A decimal of the greatest precision, as every computed decimal is.
    pub fn wide_decimal(scale: u8) -> Type {
        Type::Decimal { precision: MAX_DECIMAL_DIGITS, scale }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Decimal { .. })
    }

    /// Whether this type, or any part of it, passes the test.
    pub fn contains(&self, test: &impl Fn(&Type) -> bool) -> bool {
        if test(self) {
            return true;
        }
        match self {
            Type::List(element) => element.contains(test),
            Type::Record(fields) => fields.iter().any(|field| field.ty.contains(test)),
            _ => false,
        }
    }

    /// How many of its parts have no type yet.
    pub fn null_parts(&self) -> usize {
        match self {
            Type::Null => 1,
            Type::List(element) => element.null_parts(),
            Type::Record(fields) => fields.iter().map(|field| field.ty.null_parts()).sum(),
            _ => 0,
        }
    }

    pub fn has_null_part(&self) -> bool {
        self.contains(&|part| *part == Type::Null)
    }

    /// With a string for each part that has no type yet.
    pub fn nulls_as_strings(&self) -> Type {
        match self {
            Type::Null => Type::String,
            Type::List(element) => Type::list(element.nulls_as_strings()),
            Type::Record(fields) => {
                Type::record(fields.iter().map(|field| Field::new(&field.name, field.ty.nulls_as_strings())))
            }
            _ => self.clone(),
        }
    }

    /// With the type that `other` has at the same place for each part that has no type yet.
    pub fn nulls_filled_from(&self, other: &Type) -> Type {
        match (self, other) {
            (Type::Null, _) => other.clone(),
            (Type::List(own), Type::List(other)) => Type::list(own.nulls_filled_from(other)),
            (Type::Record(own), Type::Record(others)) => Type::record(own.iter().map(|field| {
                let namesake = others.iter().find(|other| other.name == field.name).unwrap_or(field);
                Field::new(&field.name, field.ty.nulls_filled_from(&namesake.ty))
            })),
            _ => self.clone(),
        }
    }

    /// The part that these keys of nested records lead to. A list stands for its elements.
    pub fn part(&self, path: &[String]) -> Option<&Type> {
        match (self, path) {
            (Type::List(element), _) => element.part(path),
            (_, []) => Some(self),
            (Type::Record(fields), [key, rest @ ..]) => fields.iter().find(|field| field.name == *key)?.ty.part(rest),
            _ => None,
        }
    }

    /// With a string for the part that [`Type::part`] gives.
    pub fn with_string_at(&self, path: &[String]) -> Type {
        match (self, path) {
            (Type::List(element), _) => Type::list(element.with_string_at(path)),
            (_, []) => Type::String,
            (Type::Record(fields), [key, rest @ ..]) => Type::record(fields.iter().map(|field| {
                if field.name == *key { Field::new(key, field.ty.with_string_at(rest)) } else { field.clone() }
            })),
            _ => self.clone(),
        }
    }

    /// The narrowest type that both widen to. Records match by field name and keep this side's order.
    pub fn common(&self, other: &Type) -> Option<Type> {
        use Type::*;
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (Null, ty) | (ty, Null) => ty.clone(),
            (Float, ty) | (ty, Float) if ty.is_number() => Float,
            (Int, Decimal { scale, .. }) | (Decimal { scale, .. }, Int) => Type::wide_decimal(*scale),
            (Decimal { precision: p1, scale: s1 }, Decimal { precision: p2, scale: s2 }) => {
                let scale = *s1.max(s2);
                let precision = ((p1 - s1).max(p2 - s2) + scale).min(MAX_DECIMAL_DIGITS);
                Decimal { precision, scale }
            }
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            (List(a), List(b)) => Type::list(a.common(b)?),
            (Record(a), Record(b)) if a.len() == b.len() => {
                let widen = |field: &Field| {
                    let namesake = b.iter().find(|other| other.name == field.name)?;
                    Some(Field::new(&field.name, field.ty.common(&namesake.ty)?))
                };
                Record(a.iter().map(widen).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn to_arrow(&self) -> DataType {
        match self {
            Type::Null => DataType::Null,
            Type::Bool => DataType::Boolean,
            Type::Int => DataType::Int64,
            Type::Float => DataType::Float64,
            Type::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Type::String => DataType::Utf8View,
            Type::Date => DataType::Date32,
            Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Type::Duration => DataType::Duration(TimeUnit::Microsecond),
            Type::List(element) => DataType::LargeList(element.arrow_item()),
            Type::Record(fields) => DataType::Struct(fields.iter().map(Field::to_arrow).collect()),
        }
    }

    /// The Arrow field of a list that has elements of this type.
    pub fn arrow_item(&self) -> FieldRef {
        Arc::new(arrow_types::Field::new_list_field(self.to_arrow(), true))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Null => out.write_str("null"),
            Type::Bool => out.write_str("bool"),
            Type::Int => out.write_str("int"),
            Type::Float => out.write_str("float"),
            Type::Decimal { precision, scale } => write!(out, "decimal({precision}, {scale})"),
            Type::String => out.write_str("string"),
            Type::Date => out.write_str("date"),
            Type::Timestamp => out.write_str("timestamp"),
            Type::Duration => out.write_str("duration"),
            Type::List(element) => write!(out, "[{element}]"),
            Type::Record(fields) => {
                let parts: Vec<String> = fields.iter().map(Field::to_string).collect();
                write!(out, "{{{}}}", parts.join(", "))
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", quote_name(&self.name), self.ty)
    }
}

/// A name as a program must write it: in backticks unless it is a plain word.
pub fn quote_name(name: &str) -> Cow<'_, str> {
    const RESERVED: [&str; 11] = ["and", "or", "not", "in", "is", "if", "then", "else", "true", "false", "null"];
    let is_word = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_word && !RESERVED.contains(&name) { name.into() } else { format!("`{name}`").into() }
}
