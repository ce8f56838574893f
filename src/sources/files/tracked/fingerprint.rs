//! Hashes of what has been read of a file, by which it is recognized under any name.
//!
//! The hashes of the two ends are quick to check, and the CRC of every byte is certain. *Marks* are CRCs of shorter
//! prefixes. They end a comparison early, and recognize a copy that is still being written.

use std::collections::VecDeque;
use std::fmt::Write;
use std::io::{self, Read};

use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How much of each end of the part read is checked in a file that only grew.
pub const END_BYTES: usize = 64 << 10;
const LAST_BYTES: usize = 64;
/// Each of this many first lines has a mark. After them, each mark is half as far again as the one before.
const DENSE_MARKS: usize = 16;
const SCAN_BYTES: usize = 256 << 10;

/// A file's first row, without its line end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FirstRow {
    pub len: u64,
    pub hash: u64,
}

impl FirstRow {
    pub fn of(row: &[u8]) -> FirstRow {
        let len = row.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
        FirstRow { len: len as u64, hash: xxh3_64(&row[..len]) }
    }

    pub fn begins(self, text: &[u8]) -> bool {
        text.get(..self.len as usize).is_some_and(|start| xxh3_64(start) == self.hash)
    }
}

/// The length and the CRC of a prefix.
pub type Mark = (u64, u32);

/// The hash of the head that a fingerprint of all of this data would have.
pub fn hash_head(data: &[u8]) -> u64 {
    xxh3_64(&data[..data.len().min(END_BYTES)])
}

/// The hashes of the first `len` bytes of a file's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub len: u64,
    /// Covers every byte. It is a CRC so that a later run can continue it from its value.
    crc: Option<u32>,
    pub head: u64,
    tail: u64,
    last: u64,
    /// `LEN:CRC` of shorter prefixes, in hexadecimal. It stays text until it is needed, which is seldom.
    marks: String,
}

/// How some data compares with a fingerprint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// It starts with all that was read, and has this many bytes more.
    Continues {
        more: u64,
    },
    /// It is shorter, and agrees with every mark that it reaches.
    Prefix {
        len: u64,
        crc: u32,
        has_same_end: bool,
    },
    Differs,
}

impl Fingerprint {
    /// For data that is too costly to read through, and whose ends describe the rest.
    pub fn of_ends(len: u64, head: &[u8], tail: &[u8]) -> Fingerprint {
        let last = xxh3_64(last_bytes(tail, LAST_BYTES));
        Fingerprint { len, crc: None, head: xxh3_64(head), tail: xxh3_64(tail), last, marks: String::new() }
    }

    pub fn covers_every_byte(&self) -> bool {
        self.crc.is_some()
    }

    pub fn end_len(&self) -> usize {
        self.len.min(END_BYTES as u64) as usize
    }

    pub fn has_head(&self, head: &[u8]) -> bool {
        self.len == 0 || head.get(..self.end_len()).is_some_and(|head| xxh3_64(head) == self.head)
    }

    pub fn has_tail(&self, tail: &[u8]) -> bool {
        self.len == 0 || xxh3_64(tail) == self.tail
    }

    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        self.marks.split(' ').filter_map(|mark| {
            let (len, crc) = mark.split_once(':')?;
            Some((u64::from_str_radix(len, 16).ok()?, u32::from_str_radix(crc, 16).ok()?))
        })
    }

    /// Reads `data` only as far as it agrees. What follows the part read is left in it, and `more` is 0.
    pub fn compare(&self, data: &mut impl Read) -> io::Result<Relation> {
        let mut reader = CrcReader::default();
        for (len, crc) in self.marks().chain(self.crc.map(|crc| (self.len, crc))) {
            if !reader.read_to(data, len)? {
                let has_same_end = xxh3_64(&reader.last) == self.last;
                return Ok(Relation::Prefix { len: reader.len, crc: reader.crc.finalize(), has_same_end });
            } else if reader.crc.clone().finalize() != crc {
                return Ok(Relation::Differs);
            }
        }
        Ok(Relation::Continues { more: 0 })
    }
}

/// The CRC of the first `len` bytes, if there are that many.
pub fn crc_of(data: &mut impl Read, len: u64) -> io::Result<Option<u32>> {
    let mut reader = CrcReader::default();
    Ok(if reader.read_to(data, len)? { Some(reader.crc.finalize()) } else { None })
}

#[derive(Default)]
struct CrcReader {
    len: u64,
    crc: crc32fast::Hasher,
    last: Vec<u8>,
    block: Vec<u8>,
}

impl CrcReader {
    /// Says whether the data is that long.
    fn read_to(&mut self, data: &mut impl Read, len: u64) -> io::Result<bool> {
        while self.len < len {
            let wanted = (len - self.len).min(SCAN_BYTES as u64) as usize;
            self.block.resize(wanted.max(self.block.len()), 0);
            let count = data.read(&mut self.block[..wanted])?;
            if count == 0 {
                return Ok(false);
            }
            self.len += count as u64;
            self.crc.update(&self.block[..count]);
            self.last.extend_from_slice(last_bytes(&self.block[..count], LAST_BYTES));
            self.last.drain(..self.last.len().saturating_sub(LAST_BYTES));
        }
        Ok(true)
    }
}

fn last_bytes(bytes: &[u8], len: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(len)..]
}

/// A fingerprint that grows as rows are given out.
#[derive(Default)]
pub struct Digest {
    len: u64,
    crc: crc32fast::Hasher,
    head: Vec<u8>,
    /// The fewest last blocks that hold `END_BYTES`.
    tail: VecDeque<Buffer>,
    tail_len: usize,
    marks: Vec<Mark>,
}

impl Digest {
    /// Goes on from a fingerprint, given the bytes at its two ends.
    pub fn resume(read: &Fingerprint, head: &[u8], tail: Vec<u8>) -> Digest {
        Digest {
            len: read.len,
            crc: crc32fast::Hasher::new_with_initial(read.crc.unwrap_or(0)),
            head: head[..read.end_len()].to_vec(),
            tail_len: tail.len(),
            tail: VecDeque::from([Buffer::from_vec(tail)]),
            marks: read.marks().collect(),
        }
    }

    pub fn of(mut data: impl Read) -> io::Result<Digest> {
        let mut digest = Digest::default();
        loop {
            let mut block = Vec::with_capacity(SCAN_BYTES);
            if data.by_ref().take(SCAN_BYTES as u64).read_to_end(&mut block)? == 0 {
                return Ok(digest);
            }
            digest.add(&Buffer::from_vec(block));
        }
    }

    pub fn marks_of(data: &[u8]) -> Vec<Mark> {
        let mut digest = Digest::default();
        digest.add(&Buffer::from(data));
        digest.marks
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn last_byte(&self) -> Option<u8> {
        self.tail.iter().rev().find_map(|block| block.last().copied())
    }

    pub fn add(&mut self, block: &Buffer) {
        self.head.extend_from_slice(&block[..block.len().min(END_BYTES - self.head.len())]);
        self.tail_len += block.len();
        self.tail.push_back(block.clone());
        while self.tail_len - self.tail[0].len() >= END_BYTES {
            self.tail_len -= self.tail.pop_front().map_or(0, |first| first.len());
        }
        let mut rest = block.as_slice();
        while let Some(len) = self.next_mark(rest) {
            self.crc.update(&rest[..len]);
            self.len += len as u64;
            self.marks.push((self.len, self.crc.clone().finalize()));
            rest = &rest[len..];
        }
        self.crc.update(rest);
        self.len += rest.len() as u64;
    }

    fn next_mark(&self, text: &[u8]) -> Option<usize> {
        let from = match self.marks.last() {
            Some((last, _)) if self.marks.len() >= DENSE_MARKS => (last + last / 2).saturating_sub(self.len),
            _ => 0,
        };
        let from = usize::try_from(from).ok()?;
        memchr::memchr(b'\n', text.get(from..)?).map(|at| from + at + 1)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let mut tail = Vec::with_capacity(2 * END_BYTES);
        self.tail.iter().for_each(|block| tail.extend_from_slice(last_bytes(block, END_BYTES)));
        let mut marks = String::new();
        for (len, crc) in &self.marks {
            let _ = write!(marks, "{len:x}:{crc:x} ");
        }
        marks.pop();
        let ends = Fingerprint::of_ends(self.len, &self.head, last_bytes(&tail, END_BYTES));
        Fingerprint { crc: Some(self.crc.clone().finalize()), marks, ..ends }
    }
}
