//! Variants of [`Function`] that other modules still match on.
// BORDER: delete this file, the variants of `Function` below `Foreign`, and the arms `old => …` in function.rs, and say
// `Function::Builtin(definition, zone)` for `Function::builtin(definition, zone)`. Before that:
// - plan/describe.rs: `name_and_rest` gives `definition.name` for `Function::Builtin(definition, zone)`, followed by
//   `, {result}` if `definition.properties.takes_type`, and then the zone. `snake_case` goes.
// - optimize/rules/fold_constants.rs: `may_be_huge` reads `function.properties().can_be_huge`.

use super::{Function, FunctionDef, Zone};

pub type TimePart = &'static FunctionDef;
pub type CalendarUnit = ();

impl Function {
    pub fn builtin(definition: &'static FunctionDef, zone: Zone) -> Function {
        match (definition.name, definition.properties.can_be_huge) {
            ("parse_json", _) => Function::ParseJson,
            ("join", true) => Function::Join,
            ("range", true) => Function::Range,
            ("replace", true) => Function::Replace,
            ("replace_all", true) => Function::ReplaceAll,
            _ => Function::TimePart(definition, zone),
        }
    }

    pub(super) fn as_builtin(&self) -> Function {
        let name = match self {
            Function::TimePart(definition, zone) => return Function::Builtin(definition, zone.clone()),
            Function::ParseJson => "parse_json",
            Function::Join => "join",
            Function::Range => "range",
            Function::Replace => "replace",
            Function::ReplaceAll => "replace_all",
            _ => unreachable!("nothing makes {self:?}"),
        };
        Function::Builtin(FunctionDef::named(name).expect("it is in the table"), None)
    }
}
