//! Tells which key comes next in an object.
//!
//! Programs write their keys in the same order and with the same spacing, row after row. So each key remembers the
//! bytes that last led from its value to the next value, such as `, "price": `. If they are there again, they need no
//! parsing, and the key no look-up. A wrong guess costs only time.

use hashbrown::HashMap;

use super::error::JsonResult;
use super::syntax::{JsonText, Next};

/// The most keys without a column that are remembered. There may be no end of them, if they are data.
const MAX_OTHER_KEYS: usize = 4096;

/// Numbers the keys: first the names that it is made with, in order, and then others as they turn up.
pub struct KeyPredictor {
    numbers: HashMap<Box<str>, usize>,
    /// For each number, what followed that key last time.
    predictions: Vec<Prediction>,
    /// Stands before an object's first key. The number after it is shared by the keys that are not remembered.
    opening: usize,
}

impl KeyPredictor {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> KeyPredictor {
        let mut numbers = HashMap::new();
        for name in names {
            let number = numbers.len();
            numbers.entry(name.into()).or_insert(number);
        }
        let opening = numbers.len();
        KeyPredictor { numbers, predictions: vec![Prediction::NONE; opening + 2], opening }
    }

    /// What to give [`KeyPredictor::next`] at an opening brace. The names that it was made with have lesser numbers.
    pub fn opening(&self) -> usize {
        self.opening
    }

    /// The number of the next key and where its value starts. `at` is the end of the value of the key `previous`.
    #[inline(always)]
    pub fn next(&mut self, text: &JsonText, at: usize, previous: usize) -> JsonResult<Next<(usize, usize)>> {
        let guess = &self.predictions[previous];
        if guess.is_at(text.bytes(), at) {
            Ok(Next::More((guess.key, text.skip_space(at + guess.prefix.len()))))
        } else if text.byte(at) == b'}' {
            Ok(Next::End(at + 1))
        } else {
            self.learn(text, at, previous)
        }
    }

    #[inline(never)]
    fn learn(&mut self, text: &JsonText, at: usize, previous: usize) -> JsonResult<Next<(usize, usize)>> {
        let (key, value) = match text.member(at, previous == self.opening)? {
            Next::More(member) => member,
            Next::End(end) => return Ok(Next::End(end)),
        };
        let key = self.number(&text.unquote_key(key)?);
        self.predictions[previous].set(key, &text.bytes()[at..value]);
        Ok(Next::More((key, value)))
    }

    fn number(&mut self, name: &str) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        let number = self.predictions.len();
        if number > self.opening + MAX_OTHER_KEYS {
            return self.opening + 1;
        }
        self.numbers.insert(name.into(), number);
        self.predictions.push(Prediction::NONE);
        number
    }
}

#[derive(Clone)]
struct Prediction {
    key: usize,
    /// All that stands before the key's value, from the end of the value before.
    prefix: Vec<u8>,
    /// The first 16 bytes of the prefix, and which bits of them count.
    head: u128,
    mask: u128,
}

impl Prediction {
    /// Matches no text.
    const NONE: Prediction = Prediction { key: 0, prefix: Vec::new(), head: 1, mask: 0 };

    fn set(&mut self, key: usize, prefix: &[u8]) {
        self.key = key;
        self.prefix.clear();
        self.prefix.extend_from_slice(prefix);
        let (mut head, length) = ([0; 16], prefix.len().min(16));
        head[..length].copy_from_slice(&prefix[..length]);
        self.head = u128::from_le_bytes(head);
        self.mask = u128::MAX >> (8 * (16 - length));
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        match bytes.get(at..at + 16).and_then(<[u8]>::first_chunk) {
            Some(block) => {
                u128::from_le_bytes(*block) & self.mask == self.head
                    && (self.prefix.len() <= 16 || bytes[at + 16..].starts_with(&self.prefix[16..]))
            }
            None => !self.prefix.is_empty() && bytes[at..].starts_with(&self.prefix),
        }
    }
}
