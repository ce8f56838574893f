//! Deals the members of JSON objects to the columns of a record, and skips those that have none.

use super::decoder::Decoder;
use super::fault::{Fault, Outcome, Problem};
use super::keys::Keys;
use super::shape::Shape;
use super::syntax::{Next, Text};
use crate::data::Field;

pub struct Record {
    pub fields: Vec<Field>,
    keys: Keys,
    /// A key's number is its position here.
    pub columns: Vec<Decoder>,
    /// Keys with this number or a greater one may not be ignored.
    first_new_key: usize,
}

impl Record {
    pub fn new(fields: &[Field], columns: Vec<Decoder>, sample: Option<&Shape>) -> Record {
        let names = fields.iter().map(|field| field.name.as_str());
        let keys = Keys::new(names.chain(sample.into_iter().flat_map(Shape::keys)));
        let first_new_key = if sample.is_some() { keys.opening() } else { usize::MAX };
        Record { fields: fields.to_vec(), keys, columns, first_new_key }
    }

    /// Reads the object that starts at `at` into this row of each column that it has a key for, and gives its end.
    #[inline(never)]
    pub fn read(&mut self, text: &Text, mut at: usize, row: usize, depth: usize) -> Outcome<usize> {
        let mut previous = self.keys.opening();
        loop {
            let (key, value) = match self.keys.next(text, at, previous)? {
                Next::More(member) => member,
                Next::End(end) => return Ok(end),
            };
            at = match self.columns.get_mut(key) {
                Some(column) => match column.read_nested(text, value, row, depth) {
                    Ok(end) => end,
                    Err(fault) => {
                        column.truncate(row);
                        excuse_if_repeated(fault, text, value, depth, &self.fields[key].name)?
                    }
                },
                None if key < self.first_new_key => text.skip_value(value, depth)?,
                None => return Err(new_key(text, at, previous == self.keys.opening())),
            };
            previous = key;
        }
    }
}

/// A value that does not fit is no fault if its key comes again, since the last one wins. Then this gives its end.
#[cold]
fn excuse_if_repeated(mut fault: Box<Fault>, text: &Text, value: usize, depth: usize, name: &str) -> Outcome<usize> {
    if let Problem::Malformed(_) = fault.problem {
        return Err(fault);
    }
    let end = text.skip_value(value, depth)?;
    let mut at = end;
    while let Next::More((key, value)) = text.member(at, false)? {
        if text.unquote_key(key)? == name {
            return Ok(end);
        }
        at = text.skip_value(value, depth)?;
    }
    fault.path.insert(0, name.to_owned());
    Err(fault)
}

#[cold]
fn new_key(text: &Text, at: usize, first: bool) -> Box<Fault> {
    let Ok(Next::More((key, value))) = text.member(at, first) else { unreachable!("this key was just read") };
    let name = text.unquote_key(key).unwrap_or_default().into_owned();
    Box::new(Fault { problem: Problem::NewKey, at: value, path: vec![name] })
}
