//! Types as they are stored: flat lists of words, so that no depth of nesting is too much for a JSON reader.
//!
//! `{tags: [string]}` is `record`, `1`, `tags`, `list`, `string`. Stores and checkpoints hold these words, so they
//! must never change.

use super::{Field, MAX_DECIMAL_DIGITS, Type};

const SCALARS: [(&str, Type); 8] = [
    ("null", Type::Null),
    ("bool", Type::Bool),
    ("int", Type::Int),
    ("float", Type::Float),
    ("string", Type::String),
    ("date", Type::Date),
    ("timestamp", Type::Timestamp),
    ("duration", Type::Duration),
];

type Words = std::vec::IntoIter<String>;

impl Field {
    pub fn to_words(&self) -> Vec<String> {
        [vec![self.name.clone()], self.ty.to_words()].concat()
    }

    pub fn from_words(words: &mut Words) -> Option<Field> {
        Some(Field::new(words.next()?, Type::from_words(words)?))
    }
}

impl Type {
    pub fn to_words(&self) -> Vec<String> {
        match self {
            Type::Decimal { precision, scale } => vec!["decimal".into(), precision.to_string(), scale.to_string()],
            Type::List(element) => [vec!["list".into()], element.to_words()].concat(),
            Type::Record(fields) => {
                let start = ["record".into(), fields.len().to_string()];
                start.into_iter().chain(fields.iter().flat_map(Field::to_words)).collect()
            }
            _ => SCALARS.iter().filter(|(_, scalar)| scalar == self).map(|(word, _)| word.to_string()).collect(),
        }
    }

    pub fn from_words(words: &mut Words) -> Option<Type> {
        match words.next()?.as_str() {
            "decimal" => {
                let (precision, scale) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
                let is_valid = scale <= precision && precision <= MAX_DECIMAL_DIGITS;
                if is_valid { Some(Type::Decimal { precision, scale }) } else { None }
            }
            "list" => Type::from_words(words).map(Type::list),
            "record" => {
                let count: usize = words.next()?.parse().ok()?;
                (0..count).map(|_| Field::from_words(words)).collect::<Option<_>>().map(Type::Record)
            }
            word => SCALARS.into_iter().find(|(name, _)| *name == word).map(|(_, ty)| ty),
        }
    }
}
