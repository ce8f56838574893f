//! What is known of a stream while its pipeline is written: its fields, and what the language guarantees of its rows.

use super::kinds::Kind;

/// A stream that may have more rows than this is not made larger.
const MAX_ROWS: usize = 1500;

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// Its floats are small binary fractions, or not finite, so that their sum is the same in any order.
    pub sums_exactly: bool,
    /// An earlier filter or join has dropped the rows on which its [`Field::fallible_expr`] fails.
    pub is_guarded: bool,
}

impl Field {
    /// An int expression that fails for some values, and the condition under which it does not.
    pub fn fallible_expr(&self) -> Option<(String, String)> {
        let name = &self.name;
        match self.kind {
            Kind::Int => Some((format!("(60 // {name})"), format!("({name} != 0)"))),
            Kind::Text => Some((format!("int({name})"), format!("({name} in ['1', '20'])"))),
            _ => None,
        }
    }
}

pub fn names(fields: &[Field]) -> Vec<String> {
    fields.iter().map(|field| field.name.clone()).collect()
}

/// Which rows a batch has is always determined. This says what else is.
#[derive(Clone, Copy, Debug)]
pub struct Guarantees {
    /// The partition of each row.
    pub placement: bool,
    /// The order of any rows that share a partition.
    pub order: bool,
    /// The sign of each zero. Where equal rows meet, either zero may stand for both.
    pub zero_signs: bool,
    /// The last digits of floats.
    pub last_digits: bool,
}

impl Guarantees {
    pub const ALL: Guarantees = Guarantees { placement: true, order: true, zero_signs: true, last_digits: true };

    /// Whether the order of the whole batch is determined.
    pub fn has_total_order(self) -> bool {
        self.placement && self.order
    }
}

#[derive(Clone)]
pub struct Stream {
    pub text: String,
    pub fields: Vec<Field>,
    pub guarantees: Guarantees,
    /// Rows that are equal in all these fields share a partition, even if it is open which.
    pub placed_by: Option<Vec<String>>,
    pub is_batched: bool,
    /// About how many rows a batch can have.
    pub rows: usize,
    /// Expressions that the last few operators have used, and that are still valid.
    pub recent: Vec<(Kind, String)>,
}

impl Stream {
    pub fn new(text: String, fields: Vec<Field>, is_batched: bool, rows: usize) -> Stream {
        Stream { text, fields, guarantees: Guarantees::ALL, placed_by: None, is_batched, rows, recent: Vec::new() }
    }

    pub fn push(&mut self, operator: impl AsRef<str>) {
        self.text.push_str("\n  | ");
        self.text.push_str(operator.as_ref());
    }

    /// Says whether it may have `factor` times as many rows, and if so counts them.
    pub fn grow(&mut self, factor: usize) -> bool {
        let fits = self.rows * factor <= MAX_ROWS;
        if fits {
            self.rows *= factor;
        }
        fits
    }

    /// Appends the field, or replaces the one of its name.
    pub fn define(&mut self, field: Field) {
        match self.fields.iter().position(|old| old.name == field.name) {
            Some(position) => {
                self.placed_by.take_if(|keys| keys.contains(&field.name));
                self.recent.clear();
                self.fields[position] = field;
            }
            None => self.fields.push(field),
        }
    }

    /// A name that stays must still stand for the same values.
    pub fn set_fields(&mut self, fields: Vec<Field>) {
        let kept = names(&fields);
        self.placed_by.take_if(|keys| !keys.iter().all(|key| kept.contains(key)));
        self.recent.clear();
        self.fields = fields;
    }

    /// A partition gets the rows of sender 0 first, so its order is known only if the senders' placement was.
    pub fn repartition(&mut self, is_determined: bool, placed_by: Option<Vec<String>>) {
        self.guarantees.order = self.guarantees.has_total_order();
        self.guarantees.placement = is_determined;
        self.placed_by = placed_by;
        self.recent.clear();
    }

    /// Whether it is determined which rows of one group share a partition.
    pub fn has_known_groups(&self, keys: &[String]) -> bool {
        self.guarantees.placement || self.placed_by.as_ref().is_some_and(|by| by.iter().all(|key| keys.contains(key)))
    }
}
