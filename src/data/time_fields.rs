//! What a source's sample shows of its times, beyond their type.
//!
//! `2024-07-01 12:00` and `2024-07-01T12:00Z` are the same timestamp, but only the first is for a `zone:` to place. And
//! a column of `08:00:00.123456789` is a string, so that no digit is lost, though a program may well use it as a time.

use serde::{Deserialize, Serialize};

/// A field, or a part of one, in which every sampled value was a time. Checkpoints store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeField {
    /// The keys that lead to it through records. A list stands for its elements.
    pub path: Vec<String>,
    pub offsets: Offsets,
}

/// Whether some times state their offset from UTC, and whether some do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    pub some_have: bool,
    pub some_lack: bool,
}

impl Offsets {
    #[inline]
    pub fn add(&mut self, has_offset: bool) {
        self.some_have |= has_offset;
        self.some_lack |= !has_offset;
    }

    pub fn merge(&mut self, other: Offsets) {
        self.some_have |= other.some_have;
        self.some_lack |= other.some_lack;
    }

    pub fn is_mixed(self) -> bool {
        self.some_have && self.some_lack
    }
}

impl TimeField {
    /// The reverse of [`TimeField::under`].
    pub fn within(all: &[TimeField], key: &str) -> Vec<TimeField> {
        let path = |time: &TimeField| [&[key.to_owned()], &time.path[..]].concat();
        all.iter().map(|time| TimeField { path: path(time), offsets: time.offsets }).collect()
    }

    /// Those of `all` that lie under this key, with their paths from there on.
    pub fn under(all: &[TimeField], key: &str) -> Vec<TimeField> {
        let under = all.iter().filter(|time| time.path.first().is_some_and(|first| first == key));
        under.map(|time| TimeField { path: time.path[1..].to_vec(), offsets: time.offsets }).collect()
    }
}
