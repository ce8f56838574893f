//! Infers the narrowest type that holds some JSON values without changing any.

use std::sync::LazyLock;

use hashbrown::HashMap;

use super::error::JsonResult;
use super::scalars::{is_exact_float, is_integer, non_finite, parse_exact_timestamp};
use super::syntax::{JsonText, Next};
use crate::compute::parse::{has_offset, parse_date, parse_float, parse_int, parse_timestamp};
use crate::data::{Field, Offsets, TimeField, Type};

const BOOL: u16 = 1;
const INT: u16 = 1 << 1;
/// An int that a float would round.
const LONG_INT: u16 = 1 << 2;
const FLOAT: u16 = 1 << 3;
/// The string "NaN", "inf" or "-inf", which is a float only among numbers.
const NON_FINITE: u16 = 1 << 4;
const DATE: u16 = 1 << 5;
const TIMESTAMP: u16 = 1 << 6;
/// Any other string, or a number too large for its type.
const TEXT: u16 = 1 << 7;
const LIST: u16 = 1 << 8;
const RECORD: u16 = 1 << 9;
/// A time with digits past the microsecond, which only a string holds.
const FINE_TIME: u16 = 1 << 10;
const ANY_TIME: u16 = DATE | TIMESTAMP | FINE_TIME;

/// Objects with more keys than this among them, and few in each, are maps. Their keys are data and not fields.
const MANY_KEYS: usize = 1000;

/// Once there are more keys than a row may have fields, no more are noted.
const MAX_KEYS: usize = 100_000;

static NOTHING_SEEN: LazyLock<ObservedType> = LazyLock::new(ObservedType::default);

/// The kinds of value that have been seen at one path in some JSON values.
#[derive(Clone, Debug, Default)]
pub struct ObservedType {
    /// A set of the bits above.
    kinds: u16,
    offsets: Offsets,
    element: Option<Box<ObservedType>>,
    /// In the order that they first turned up.
    members: Vec<Member>,
    positions: HashMap<String, usize>,
    /// The most keys in one object.
    max_keys_per_object: usize,
}

#[derive(Clone, Debug)]
struct Member {
    name: String,
    observed: ObservedType,
    /// Where its last value starts, in the object being observed.
    last_value: usize,
}

impl ObservedType {
    /// What a sample that gave this type may have held.
    pub fn of_type(ty: &Type) -> ObservedType {
        let mut observed = ObservedType::default();
        observed.kinds = match ty {
            Type::Null => 0,
            Type::Bool => BOOL,
            Type::Int => INT,
            Type::Float | Type::Decimal { .. } => FLOAT,
            Type::Date => DATE,
            Type::Timestamp => TIMESTAMP,
            Type::String | Type::Duration => TEXT,
            Type::List(element) => {
                observed.element = Some(Box::new(ObservedType::of_type(element)));
                LIST
            }
            Type::Record(fields) => {
                for field in fields.iter() {
                    let position = observed.position(&field.name);
                    observed.members[position].observed = ObservedType::of_type(&field.ty);
                }
                observed.max_keys_per_object = fields.len();
                RECORD
            }
        };
        observed
    }

    /// Takes in the value that starts here, and gives its end.
    pub fn observe(&mut self, text: &JsonText, at: usize) -> JsonResult<usize> {
        self.observe_nested(text, at, 0)
    }

    fn observe_nested(&mut self, text: &JsonText, at: usize, depth: usize) -> JsonResult<usize> {
        let (kind, end) = match text.byte(at) {
            b'{' => (RECORD, self.observe_object(text, at, text.deeper(at, depth)?)?),
            b'[' => (LIST, self.observe_array(text, at, text.deeper(at, depth)?)?),
            b'"' => {
                let string = text.string(at)?;
                (text.unquote(string).map_or(TEXT, |string| self.observe_string(string.as_bytes())), string.end)
            }
            _ => {
                let end = text.skip_value(at, depth)?;
                (kind_of_word(&text.bytes()[at..end]), end)
            }
        };
        self.kinds |= kind;
        Ok(end)
    }

    /// Gives the string's kind.
    fn observe_string(&mut self, string: &[u8]) -> u16 {
        let kind = kind_of_string(string);
        if kind & ANY_TIME != 0 {
            self.offsets.add(has_offset(string));
        }
        kind
    }

    fn observe_array(&mut self, text: &JsonText, start: usize, depth: usize) -> JsonResult<usize> {
        let element = self.element.get_or_insert_default();
        let mut at = start;
        loop {
            match text.item(at, at == start, b']')? {
                Next::More(value) => at = element.observe_nested(text, value, depth)?,
                Next::End(end) => return Ok(end),
            }
        }
    }

    /// Finds all the keys first, since only the last value of a repeated key counts.
    fn observe_object(&mut self, text: &JsonText, start: usize, depth: usize) -> JsonResult<usize> {
        let mut values = Vec::with_capacity(self.max_keys_per_object.min(64));
        let mut at = start;
        let end = loop {
            let (key, value) = match text.member(at, at == start)? {
                Next::More(member) => member,
                Next::End(end) => break end,
            };
            at = text.skip_value(value, depth)?;
            if self.members.len() > MAX_KEYS {
                continue;
            }
            let position = self.position(&text.unquote_key(key)?);
            self.members[position].last_value = value;
            values.push((position, value));
        };
        self.max_keys_per_object = self.max_keys_per_object.max(values.len());
        for (position, value) in values {
            let member = &mut self.members[position];
            if member.last_value == value {
                member.observed.observe_nested(text, value, depth)?;
            }
        }
        Ok(end)
    }

    fn position(&mut self, key: &str) -> usize {
        *self.positions.entry_ref(key).or_insert_with(|| {
            self.members.push(Member { name: key.to_owned(), observed: ObservedType::default(), last_value: 0 });
            self.members.len() - 1
        })
    }

    /// Takes in what was seen of later values.
    pub fn merge(&mut self, later: ObservedType) {
        self.kinds |= later.kinds;
        self.offsets.merge(later.offsets);
        self.max_keys_per_object = self.max_keys_per_object.max(later.max_keys_per_object);
        if let Some(element) = later.element {
            self.element.get_or_insert_default().merge(*element);
        }
        for member in later.members {
            if self.members.len() > MAX_KEYS {
                break;
            }
            let position = self.position(&member.name);
            self.members[position].observed.merge(member.observed);
        }
    }

    /// What has been seen in arrays.
    pub fn element(&self) -> &ObservedType {
        self.element.as_deref().unwrap_or(&NOTHING_SEEN)
    }

    /// What has been seen under this key.
    pub fn member(&self, key: &str) -> &ObservedType {
        self.positions.get(key).map_or(&NOTHING_SEEN, |&position| &self.members[position].observed)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.members.iter().map(|member| member.name.as_str())
    }

    /// Whether some path in it has had no value but null.
    pub fn has_blanks(&self) -> bool {
        let mut parts = self.members.iter().map(|member| &member.observed).chain(self.element.as_deref());
        self.kinds == 0 || parts.any(ObservedType::has_blanks)
    }

    /// The paths that have had only times, and not just dates.
    pub fn time_fields(&self) -> Vec<TimeField> {
        let mut times = Vec::new();
        match self.kinds {
            0 | DATE => {}
            LIST => return self.element().time_fields(),
            RECORD => {
                for member in &self.members {
                    times.extend(TimeField::within(&member.observed.time_fields(), &member.name));
                }
            }
            kinds if kinds & !ANY_TIME == 0 => times.push(TimeField { path: Vec::new(), offsets: self.offsets }),
            _ => {}
        }
        times
    }

    /// A field for each key that has been seen.
    pub fn fields(&self) -> Vec<Field> {
        self.members.iter().map(|member| Field::new(&member.name, member.observed.ty())).collect()
    }

    /// Where no other type holds everything, a string does: a value that is no string is held as its JSON text.
    pub fn ty(&self) -> Type {
        let only = |kinds: u16| self.kinds & !kinds == 0;
        let is_map = self.members.len() > (10 * self.max_keys_per_object).clamp(MANY_KEYS, MAX_KEYS);
        match self.kinds {
            0 => Type::Null,
            NON_FINITE => Type::String,
            BOOL => Type::Bool,
            DATE => Type::Date,
            LIST => Type::list(self.element().ty()),
            RECORD if !is_map => Type::record(self.fields()),
            _ if only(INT | LONG_INT) => Type::Int,
            _ if only(INT | FLOAT | NON_FINITE) => Type::Float,
            _ if only(DATE | TIMESTAMP) => Type::Timestamp,
            _ => Type::String,
        }
    }
}

fn kind_of_word(word: &[u8]) -> u16 {
    match word {
        b"null" => 0,
        b"true" | b"false" => BOOL,
        _ if is_integer(word) => match parse_int(word) {
            Some(int) if is_exact_float(int) => INT,
            Some(_) => LONG_INT,
            None => TEXT,
        },
        _ if non_finite(word).is_some() || parse_float(word).is_some_and(f64::is_finite) => FLOAT,
        _ => TEXT,
    }
}

fn kind_of_string(string: &[u8]) -> u16 {
    match string {
        b"NaN" | b"inf" | b"-inf" => NON_FINITE,
        [_, _, _, _, b'-', _, _, b'-', _, _] if parse_date(string).is_some() => DATE,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, ..] if parse_exact_timestamp(string).is_some() => TIMESTAMP,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, ..] if parse_timestamp(string).is_some() => FINE_TIME,
        _ => TEXT,
    }
}
