//! A state's schema as JSON. A type is a flat list of words, so that no depth of nesting is too much for a JSON reader.

use serde::{Deserialize, Serialize};

use crate::data::{Field, MAX_DECIMAL_DIGITS, Type};
use crate::plan::state::StateSchema;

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

/// Each field is its name and then the words of its type.
#[derive(Serialize, Deserialize)]
struct Spelled {
    keys: Vec<Vec<String>>,
    values: Vec<Vec<String>>,
    hidden: Vec<Vec<String>>,
    definition: String,
}

pub fn to_json(schema: &StateSchema) -> String {
    let spell = |fields: &[Field]| fields.iter().map(spell_field).collect();
    let (keys, values, hidden) = (spell(&schema.keys), spell(&schema.values), spell(&schema.hidden));
    let spelled = Spelled { keys, values, hidden, definition: schema.definition.clone() };
    serde_json::to_string(&spelled).expect("lists of strings can be written as JSON")
}

pub fn from_json(json: &str) -> Option<StateSchema> {
    let Spelled { keys, values, hidden, definition } = serde_json::from_str(json).ok()?;
    let parse = |fields: Vec<Vec<String>>| -> Option<Vec<Field>> {
        fields.into_iter().map(|words| parse_field(&mut words.into_iter())).collect()
    };
    Some(StateSchema { keys: parse(keys)?, values: parse(values)?, hidden: parse(hidden)?, definition })
}

fn spell_field(field: &Field) -> Vec<String> {
    let mut words = vec![field.name.clone()];
    spell_type(&field.ty, &mut words);
    words
}

fn spell_type(ty: &Type, words: &mut Vec<String>) {
    match ty {
        Type::Decimal { precision, scale } => {
            words.extend(["decimal".into(), precision.to_string(), scale.to_string()])
        }
        Type::List(element) => {
            words.push("list".into());
            spell_type(element, words);
        }
        Type::Record(fields) => {
            words.extend(["record".into(), fields.len().to_string()]);
            words.extend(fields.iter().flat_map(spell_field));
        }
        _ => words.extend(SCALARS.iter().filter(|(_, scalar)| scalar == ty).map(|(word, _)| word.to_string())),
    }
}

type Words = std::vec::IntoIter<String>;

fn parse_field(words: &mut Words) -> Option<Field> {
    Some(Field::new(words.next()?, parse_type(words)?))
}

fn parse_type(words: &mut Words) -> Option<Type> {
    match words.next()?.as_str() {
        "decimal" => {
            let (precision, scale) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            (scale <= precision && precision <= MAX_DECIMAL_DIGITS).then_some(Type::Decimal { precision, scale })
        }
        "list" => parse_type(words).map(Type::list),
        "record" => {
            let count: usize = words.next()?.parse().ok()?;
            (0..count).map(|_| parse_field(words)).collect::<Option<_>>().map(Type::Record)
        }
        word => SCALARS.into_iter().find(|(name, _)| *name == word).map(|(_, ty)| ty),
    }
}
