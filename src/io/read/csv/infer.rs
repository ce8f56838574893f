//! From the values that a column is seen to hold to the way it is read.

use std::ops::Range;

use super::dialect::Dialect;
use super::numbers::{fits_float, lossless_float, lossless_int, lossless_timestamp, short_float, short_int};
use crate::compute::parse::{parse_bool, parse_date};
use crate::data::{Field, Type};

#[derive(Clone, Debug)]
pub struct Column {
    pub field: Field,
    pub typing: Typing,
}

/// Where a column's type came from, which decides what else fits it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Typing {
    /// From `schema:`. The user has said what the cells mean, so `007` is 7.
    Declared,
    /// From the sample, so a value fits only if nothing of it is lost. `""` and `"NA"` are text, unless the column's
    /// values are in quotes too.
    Inferred { has_quoted_values: bool },
    /// A string column in which the sample has `NA` and no text. Later text would show that `NA` was not null.
    OnlyNulls,
}

/// What the sample shows of one column.
#[derive(Default)]
pub struct Evidence {
    /// The common type of the cells that do not spell null.
    ty: Option<Type>,
    has_int_beyond_float: bool,
    has_quoted_values: bool,
    has_quoted_nulls: bool,
    has_null_words: bool,
}

impl Evidence {
    /// Takes note of the cell at `text[span]`. Most tell nothing new, and are passed over quickly.
    #[inline]
    pub fn add(&mut self, text: &str, span: Range<usize>, dialect: &Dialect) {
        let is_as_before = match self.ty {
            Some(Type::String) => true,
            Some(Type::Int) => short_int(text.as_bytes(), span.clone()).is_some(),
            Some(Type::Float) => short_float(text.as_bytes(), span.clone()).is_some(),
            Some(Type::Timestamp) => lossless_timestamp(&text.as_bytes()[span.clone()]).is_some(),
            _ => false,
        };
        if !is_as_before {
            self.examine(&text[span], dialect);
        }
    }

    fn examine(&mut self, cell: &str, dialect: &Dialect) {
        let Some(text) = dialect.unquote(cell) else { return };
        if dialect.spells_null(&text) {
            self.has_quoted_nulls |= dialect.is_quoted(cell);
            self.has_null_words |= !text.is_empty();
            return;
        }
        self.has_quoted_values |= dialect.is_quoted(cell);
        self.has_int_beyond_float |= lossless_int(text.as_bytes()).is_some_and(|int| !fits_float(int));
        self.ty = Some(widen(self.ty.as_ref().unwrap_or(&Type::Null), &text));
    }

    pub fn into_column(self, name: String) -> Column {
        let inferred = Typing::Inferred { has_quoted_values: self.has_quoted_values };
        let (ty, typing) = match self.ty {
            _ if self.has_quoted_nulls && !self.has_quoted_values => (Type::String, inferred),
            None if self.has_null_words => (Type::String, Typing::OnlyNulls),
            Some(Type::Float) if self.has_int_beyond_float => (Type::String, inferred),
            ty => (ty.unwrap_or(Type::String), inferred),
        };
        Column { field: Field::new(name, ty), typing }
    }
}

/// The narrowest type that holds both the values of `ty` and this text.
pub fn widen(ty: &Type, text: &str) -> Type {
    let text = text.as_bytes();
    let own = match lossless_int(text) {
        Some(int) if *ty == Type::Float && !fits_float(int) => Type::String,
        Some(_) => Type::Int,
        None if parse_date(text).is_some() => Type::Date,
        None if lossless_timestamp(text).is_some() => Type::Timestamp,
        None if lossless_float(text).is_some() => Type::Float,
        None if parse_bool(text).is_some() => Type::Bool,
        None => Type::String,
    };
    ty.common(&own).unwrap_or(Type::String)
}
