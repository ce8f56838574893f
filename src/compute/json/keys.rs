//! Tells which key comes next in an object.
//!
//! Programs write their keys in the same order and with the same spacing, row after row. So each key remembers the
//! bytes that last led from its value to the next value, such as `, "price": `. If they are there again, they need no
//! parsing, and the key no look-up. A wrong guess costs only time.

use hashbrown::HashMap;

use super::fault::Outcome;
use super::syntax::{Next, Text};

/// The most keys without a column that are remembered. There may be no end of them, if they are data.
const MAX_OTHER_KEYS: usize = 4096;

/// Numbers the keys: first the names that it is made with, in order, and then others as they turn up.
pub struct Keys {
    numbers: HashMap<Box<str>, usize>,
    /// For each number, what followed that key last time.
    followers: Vec<Follower>,
    /// Stands before an object's first key. The number after it is shared by the keys that are not remembered.
    opening: usize,
}

impl Keys {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Keys {
        let mut numbers = HashMap::new();
        for name in names {
            let number = numbers.len();
            numbers.entry(name.into()).or_insert(number);
        }
        let opening = numbers.len();
        Keys { numbers, followers: vec![Follower::NONE; opening + 2], opening }
    }

    /// What to give [`Keys::next`] at an opening brace. The names that it was made with have lesser numbers.
    pub fn opening(&self) -> usize {
        self.opening
    }

    /// The number of the next key and where its value starts. `at` is the end of the value of the key `previous`.
    #[inline(always)]
    pub fn next(&mut self, text: &Text, at: usize, previous: usize) -> Outcome<Next<(usize, usize)>> {
        let guess = &self.followers[previous];
        if guess.is_at(text.bytes(), at) {
            Ok(Next::More((guess.key, text.skip_space(at + guess.lead.len()))))
        } else if text.byte(at) == b'}' {
            Ok(Next::End(at + 1))
        } else {
            self.learn(text, at, previous)
        }
    }

    #[inline(never)]
    fn learn(&mut self, text: &Text, at: usize, previous: usize) -> Outcome<Next<(usize, usize)>> {
        let (key, value) = match text.member(at, previous == self.opening)? {
            Next::More(member) => member,
            Next::End(end) => return Ok(Next::End(end)),
        };
        let key = self.number(&text.unquote_key(key)?);
        self.followers[previous].set(key, &text.bytes()[at..value]);
        Ok(Next::More((key, value)))
    }

    fn number(&mut self, name: &str) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        let number = self.followers.len();
        if number > self.opening + MAX_OTHER_KEYS {
            return self.opening + 1;
        }
        self.numbers.insert(name.into(), number);
        self.followers.push(Follower::NONE);
        number
    }
}

#[derive(Clone)]
struct Follower {
    key: usize,
    /// All that stands before the key's value, from the end of the value before.
    lead: Vec<u8>,
    /// The first 16 bytes of the lead, and which bits of them count.
    head: u128,
    mask: u128,
}

impl Follower {
    /// Matches no text.
    const NONE: Follower = Follower { key: 0, lead: Vec::new(), head: 1, mask: 0 };

    fn set(&mut self, key: usize, lead: &[u8]) {
        self.key = key;
        self.lead.clear();
        self.lead.extend_from_slice(lead);
        let (mut head, length) = ([0; 16], lead.len().min(16));
        head[..length].copy_from_slice(&lead[..length]);
        self.head = u128::from_le_bytes(head);
        self.mask = u128::MAX >> (8 * (16 - length));
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        match bytes.get(at..at + 16).and_then(<[u8]>::first_chunk) {
            Some(block) => {
                u128::from_le_bytes(*block) & self.mask == self.head
                    && (self.lead.len() <= 16 || bytes[at + 16..].starts_with(&self.lead[16..]))
            }
            None => !self.lead.is_empty() && bytes[at..].starts_with(&self.lead),
        }
    }
}
