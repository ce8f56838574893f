//! Text that is not UTF-8: telling its encoding from a sample, and turning it into UTF-8 as it is read (`stream`).
//!
//! What cannot be decoded becomes a byte that is never valid UTF-8, so that each format reports it on its own line.

mod stream;

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use stream::{decode, decode_as_detected, decode_so_far};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    pub encoding: &'static Encoding,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// From `encoding:`, and so not to be doubted.
    Given,
    Detected,
    /// The sample was all ASCII, and more follows it.
    Assumed,
}

impl Charset {
    pub const PLAIN: Charset = Charset { encoding: UTF_8, basis: Basis::Detected };

    pub fn given(encoding: &'static Encoding) -> Charset {
        Charset { encoding, basis: Basis::Given }
    }

    /// Looks at up to `limit` bytes, and keeps only the pieces that can tell something.
    pub fn of_stream(stream: impl Read, limit: u64) -> Charset {
        const PIECE_BYTES: usize = 64 << 10;
        const ENOUGH_BYTES: usize = 1 << 20;
        let (mut stream, mut telling) = (stream.take(limit), Vec::with_capacity(2 * PIECE_BYTES));
        while telling.len() < ENOUGH_BYTES {
            let before = telling.len();
            let count = stream.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut telling).unwrap_or(0);
            if before > 0 && telling[before..].is_ascii() {
                telling.truncate(before);
            }
            if count < PIECE_BYTES {
                break;
            }
        }
        let is_all = stream.limit() > 0 && telling.len() < ENOUGH_BYTES;
        let charset = if is_all { Charset::detect_in_all(&telling) } else { Charset::detect(&telling) };
        let is_assumed = charset.is_utf8() && stream.limit() == 0 && telling.is_ascii();
        if is_assumed { Charset { basis: Basis::Assumed, ..charset } } else { charset }
    }

    /// A last byte such as `é` could also start a UTF-8 character that was cut off, but only a few are likely to.
    fn detect_in_all(text: &[u8]) -> Charset {
        match text {
            [.., 0xc4..=0xe1 | 0xe3..] => Charset::detect(&[text, b"\n"].concat()),
            _ => Charset::detect(text),
        }
    }

    /// Bytes that are in none of the usual encodings count as UTF-8, and fail as that.
    pub fn detect(start: &[u8]) -> Charset {
        const UTF_32_MARK: &[u8] = b"\xff\xfe\0\0";
        let marked = Encoding::for_bom(start).filter(|_| !start.starts_with(UTF_32_MARK)).map(|(encoding, _)| encoding);
        let encoding = marked.or_else(|| unmarked_utf16(start)).or(is_windows_1252(start).then_some(WINDOWS_1252));
        Charset { encoding: encoding.unwrap_or(UTF_8), basis: Basis::Detected }
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    /// A guess of Windows-1252 would garble any UTF-8 further on.
    fn refuses_utf8(self) -> bool {
        self.encoding == WINDOWS_1252 && self.basis != Basis::Given
    }

    /// The message and the help for a byte of the decoded text that is not UTF-8.
    pub fn explain(self, byte: u8) -> (String, String) {
        let name = self.encoding.name();
        if self.is_utf8() {
            let help = "if the file is in another encoding, name it, as in `encoding: \"windows-1252\"`";
            (format!("the byte 0x{byte:02X} is not valid UTF-8"), help.into())
        } else if self.refuses_utf8() {
            let help = "save all of the file in one encoding, or give the source `encoding: \"windows-1252\"`";
            (format!("this line looks like UTF-8, but the file's start is {name}"), help.into())
        } else {
            (format!("the text is not valid {name}"), "if the file is whole, name its `encoding:`".into())
        }
    }
}

/// In UTF-16 every ASCII character has a zero byte, always on the same side.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let units = start[..start.len().min(4096)].as_chunks::<2>().0;
    let fits = |read: fn([u8; 2]) -> u16| {
        let count = |wanted: fn(u16) -> bool| units.iter().filter(|&&unit| wanted(read(unit))).count();
        let (ascii, swapped) = (count(|unit| (1..0x80).contains(&unit)), count(|unit| unit & 0xff == 0));
        let has_line_end = count(|unit| unit == 0x0a || unit == 0x0d) > 0;
        ascii >= 2 && ascii > 4 * swapped && (has_line_end || 2 * ascii > units.len())
    };
    if fits(u16::from_le_bytes) { Some(UTF_16LE) } else { fits(u16::from_be_bytes).then_some(UTF_16BE) }
}

/// Any bytes decode as Windows-1252, so this asks whether they look like Western text, and not like damaged UTF-8,
/// another script or no text at all.
fn is_windows_1252(start: &[u8]) -> bool {
    const UNASSIGNED: [u8; 5] = [0x81, 0x8d, 0x8f, 0x90, 0x9d];
    if is_utf8_so_far(start) || find_utf8(start).is_some() {
        return false;
    }
    let runs = || start.split(u8::is_ascii).map(<[u8]>::len);
    let in_long_runs: usize = runs().filter(|&len| len >= 4).sum();
    2 * in_long_runs < runs().sum() && !start.iter().any(|byte| *byte < 7 || UNASSIGNED.contains(byte))
}

/// The text may end inside a character.
fn is_utf8_so_far(text: &[u8]) -> bool {
    simdutf8::compat::from_utf8(text).err().is_none_or(|error| error.error_len().is_none())
}

/// Where the first character is that must be UTF-8. A few sequences also occur in Windows-1252: `ß“`, `É”`, `é »`.
fn find_utf8(text: &[u8]) -> Option<usize> {
    let is_telling = |bytes: &[u8]| match bytes {
        [0xc9 | 0xdc..=0xdf, ..] | [0xe9, 0x85 | 0xa0, ..] => false,
        [0xc2..=0xf4, 0x80..=0xbf, ..] => {
            bytes[..bytes.len().min(4)].utf8_chunks().next().is_some_and(|chunk| !chunk.valid().is_empty())
        }
        _ => false,
    };
    (0..text.len()).find(|&at| text[at] >= 0xc2 && is_telling(&text[at..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_told_apart() {
        let cases: [(&[u8], &Encoding); 12] = [
            (b"", UTF_8),
            (b"a,b\n1,x\0\n", UTF_8),
            (b"K\xc3\xb6ln \xc3", UTF_8),
            (b"K\xc3\xb6ln K\xf6ln", UTF_8),
            (b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", UTF_8),
            (b"PK\x03\x04\xe9x", UTF_8),
            (b"\xff\xfe\0\0a\0\0\0", UTF_8),
            (b"Gr\xf6\xdfe \x84Spa\xdf\x93 caf\xe9\xa0\xbb \x80\n", WINDOWS_1252),
            (b"\xff\xfe", UTF_16LE),
            (b"\xfe\xff\0a", UTF_16BE),
            (b"a\0\t\0b\0", UTF_16LE),
            (b"\0a\0\n\x4e\x2d\x65\x87\x4e\x2d\x65\x87", UTF_16BE),
        ];
        for (bytes, encoding) in cases {
            assert_eq!(Charset::detect(bytes).encoding, encoding, "{}", bytes.escape_ascii());
        }
        let of_stream = |limit| Charset::of_stream(&b"caf\xe9"[..], limit).encoding;
        assert_eq!([of_stream(4), of_stream(5)], [UTF_8, WINDOWS_1252]);
    }
}
