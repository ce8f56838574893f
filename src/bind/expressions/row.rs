//! The fields of a stream's rows, by name.

use foldhash::HashMap;

use crate::plan::{FieldId, Fields};
use crate::support::diagnostic::{Diagnostic, Span, name_list};

/// The fields that an expression can name, in the order of the columns.
#[derive(Clone, Default)]
pub struct Row {
    ids: Vec<FieldId>,
    positions: HashMap<String, usize>,
}

impl Row {
    /// Refuses two fields of one name, blaming the operator at `span`.
    pub fn new(ids: Vec<FieldId>, fields: &Fields, span: Span) -> Result<Row, Diagnostic> {
        let mut positions = HashMap::default();
        for (position, name) in fields.names(&ids).enumerate() {
            if positions.insert(name.to_owned(), position).is_some() {
                let message = format!("this would make two fields called `{name}`");
                return Err(Diagnostic::at(span, message).help("give one of them another name"));
            }
        }
        Ok(Row { ids, positions })
    }

    pub fn ids(&self) -> &[FieldId] {
        &self.ids
    }

    /// Replaces the field that has exactly this one's name, or else appends it.
    pub fn set(&mut self, id: FieldId, fields: &Fields) {
        let position = *self.positions.entry(fields[id].name.clone()).or_insert(self.ids.len());
        if position == self.ids.len() {
            self.ids.push(id);
        } else {
            self.ids[position] = id;
        }
    }

    /// Whether a field has exactly this name.
    pub fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub fn find(&self, name: &str, span: Span, fields: &Fields) -> Result<FieldId, Diagnostic> {
        match self.positions.get(name) {
            Some(&position) => Ok(self.ids[position]),
            None => Ok(self.ids[find_name(name, span, &fields.names(&self.ids).collect::<Vec<_>>())?]),
        }
    }
}

/// The position of the name, or else of the one name that differs from it only in letter case.
pub(super) fn find_name(name: &str, span: Span, names: &[&str]) -> Result<usize, Diagnostic> {
    if let Some(position) = names.iter().position(|known| *known == name) {
        return Ok(position);
    }
    let lower = name.to_lowercase();
    let alike: Vec<usize> = (0..names.len()).filter(|&position| names[position].to_lowercase() == lower).collect();
    match alike[..] {
        [only] => Ok(only),
        [] => {
            let known = if names.is_empty() {
                "there are no fields here".into()
            } else {
                format!("the fields are {}", name_list(names.iter().copied()))
            };
            Err(Diagnostic::at(span, format!("there is no field `{name}`"))
                .of_missing_field()
                .suggest(name, names.iter().copied())
                .help(known))
        }
        _ => {
            let message =
                format!("`{name}` could be any of {}", name_list(alike.iter().map(|&position| names[position])));
            Err(Diagnostic::at(span, message).help("spell it exactly"))
        }
    }
}
