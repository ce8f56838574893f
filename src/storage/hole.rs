//! The NULs at the start of a text file, which are no part of its text.
//!
//! Say that a log of 900 bytes is copied and truncated, and that its writer did not open it for appending. The writer goes
//! on at byte 900, so the file then starts with a **hole** of 900 NULs. Content is counted from the end of the hole, so
//! formats and fingerprints never see it.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use encoding_rs::Encoding;

use super::encoding::starts_utf16;
use super::{FileStat, Object, Stream};

const FIRST_READ_BYTES: usize = 4096;
const READ_BYTES: usize = 256 << 10;

/// Reads past the hole, of which an even number of bytes may be behind already. Gives the length of the hole from here on,
/// and the text that was read too.
pub fn read_hole(input: &mut impl Read, given: Option<&'static Encoding>) -> io::Result<(u64, Vec<u8>)> {
    let (mut len, mut text) = (0, Vec::new());
    while text.is_empty() {
        if !read_more(input, &mut text, if len == 0 { FIRST_READ_BYTES } else { READ_BYTES })? {
            return Ok((len, text));
        }
        let zeros = text.iter().take_while(|&&byte| byte == 0).count();
        text.drain(..zeros);
        len += zeros as u64;
    }
    if len == 0 {
        return Ok((0, text));
    }
    // A pipe may have no more than a line for now.
    while text.len() < 3 && !text.ends_with(b"\n") && read_more(input, &mut text, FIRST_READ_BYTES)? {}
    // In UTF-16 and UTF-32, the first character may start with NULs.
    let with_nul = [&[0][..], &text[..]].concat();
    if len % 2 == 1 && starts_utf16(&with_nul, given) {
        Ok((len - 1, with_nul))
    } else if len == 2 && text.starts_with(b"\xfe\xff\0\0") {
        Ok((0, [&[0][..], &with_nul[..]].concat()))
    } else {
        Ok((len, text))
    }
}

/// Says whether there was more.
fn read_more(input: &mut impl Read, bytes: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    let mut more = vec![0; limit];
    let count = input.read(&mut more)?;
    bytes.extend_from_slice(&more[..count]);
    Ok(count > 0)
}

/// For input that can be read only once. This waits for its first text.
pub fn without_hole(mut input: Stream, given: Option<&'static Encoding>) -> io::Result<Stream> {
    let (_, text) = read_hole(&mut input, given)?;
    Ok(Box::new(Cursor::new(text).chain(input)))
}

/// An object whose offsets count from the end of its hole.
pub fn after_hole(object: Arc<dyn Object>, hole: u64) -> Arc<dyn Object> {
    if hole == 0 { object } else { Arc::new(AfterHole { object, hole }) }
}

struct AfterHole {
    object: Arc<dyn Object>,
    hole: u64,
}

impl Object for AfterHole {
    fn stat(&self) -> io::Result<FileStat> {
        let stat = self.object.stat()?;
        Ok(FileStat { size: stat.size.saturating_sub(self.hole), ..stat })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.object.read_at(buffer, self.hole + offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.object.read_exact_at(buffer, self.hole + offset)
    }
}
