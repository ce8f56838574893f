//! A state's schema as JSON. This is a stored format.

use serde::{Deserialize, Serialize};

use crate::data::Field;
use crate::plan::state::StateSchema;

/// Each field is its name and then the words of its type: `["price", "decimal", "10", "2"]`.
#[derive(Serialize, Deserialize)]
struct SchemaJson {
    keys: Vec<Vec<String>>,
    values: Vec<Vec<String>>,
    hidden: Vec<Vec<String>>,
    definition: String,
}

pub fn to_json(schema: &StateSchema) -> String {
    let to_words = |fields: &[Field]| fields.iter().map(Field::to_words).collect();
    let json = SchemaJson {
        keys: to_words(&schema.keys),
        values: to_words(&schema.values),
        hidden: to_words(&schema.hidden),
        definition: schema.definition.clone(),
    };
    serde_json::to_string(&json).expect("lists of strings can be written as JSON")
}

pub fn from_json(json: &str) -> Option<StateSchema> {
    let SchemaJson { keys, values, hidden, definition } = serde_json::from_str(json).ok()?;
    let parse = |fields: Vec<Vec<String>>| -> Option<Vec<Field>> {
        fields.into_iter().map(|words| Field::from_words(&mut words.into_iter())).collect()
    };
    Some(StateSchema { keys: parse(keys)?, values: parse(values)?, hidden: parse(hidden)?, definition })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Type;

    #[test]
    fn the_json_of_format_version_1() {
        let scalars = [Type::Null, Type::Bool, Type::Int, Type::Float, Type::String, Type::Date, Type::Timestamp];
        let point = Type::record([Field::new("x", Type::Decimal { precision: 10, scale: 2 })]);
        let schema = StateSchema {
            keys: scalars.map(|ty| Field::new("k", ty)).into(),
            values: vec![Field::new("é\"", Type::list(point))],
            hidden: vec![Field::new("_trq_1", Type::Duration)],
            definition: "n = count()".into(),
        };
        let json = concat!(
            r#"{"keys":[["k","null"],["k","bool"],["k","int"],["k","float"],"#,
            r#"["k","string"],["k","date"],["k","timestamp"]],"#,
            r#""values":[["é\"","list","record","1","x","decimal","10","2"]],"#,
            r#""hidden":[["_trq_1","duration"]],"definition":"n = count()"}"#
        );
        assert_eq!(to_json(&schema), json);
        assert_eq!(from_json(json), Some(schema));
    }
}
