//! A state's schema as JSON.

use serde::{Deserialize, Serialize};

use crate::data::Field;
use crate::plan::state::StateSchema;

/// Each field is its name and then the words of its type.
#[derive(Serialize, Deserialize)]
struct Spelled {
    keys: Vec<Vec<String>>,
    values: Vec<Vec<String>>,
    hidden: Vec<Vec<String>>,
    definition: String,
}

pub fn to_json(schema: &StateSchema) -> String {
    let spell = |fields: &[Field]| fields.iter().map(Field::to_words).collect();
    let (keys, values, hidden) = (spell(&schema.keys), spell(&schema.values), spell(&schema.hidden));
    let spelled = Spelled { keys, values, hidden, definition: schema.definition.clone() };
    serde_json::to_string(&spelled).expect("lists of strings can be written as JSON")
}

pub fn from_json(json: &str) -> Option<StateSchema> {
    let Spelled { keys, values, hidden, definition } = serde_json::from_str(json).ok()?;
    let parse = |fields: Vec<Vec<String>>| -> Option<Vec<Field>> {
        fields.into_iter().map(|words| Field::from_words(&mut words.into_iter())).collect()
    };
    Some(StateSchema { keys: parse(keys)?, values: parse(values)?, hidden: parse(hidden)?, definition })
}
