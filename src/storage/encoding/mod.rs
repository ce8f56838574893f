//! Text that is not UTF-8: deciding its encoding, once, from a sample. `decode` then turns it into UTF-8 as it is read.
//!
//! Only UTF-8, UTF-16 and Windows-1252 are ever chosen. Anything else is taken for UTF-8, and so fails with a message
//! that names `encoding:`, because a wrong guess would change values and say nothing.

mod decode;

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use self::decode::{decode, decode_pipe};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    pub encoding: &'static Encoding,
    pub basis: Basis,
    /// How much ASCII comes before the byte that decided the encoding. `None` if the sample had no such byte.
    pub decided_at: Option<u64>,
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
    pub const UTF_8: Charset = Charset { encoding: UTF_8, basis: Basis::Detected, decided_at: None };

    pub fn given(encoding: &'static Encoding) -> Charset {
        Charset { encoding, basis: Basis::Given, decided_at: Some(0) }
    }

    /// What an earlier sample of the file has shown.
    pub fn detected(encoding: &'static Encoding) -> Charset {
        Charset { encoding, basis: Basis::Detected, decided_at: Some(0) }
    }

    /// Samples up to `limit` bytes. After the first piece, those that are all ASCII tell nothing and are not kept.
    pub fn of_stream(stream: impl Read, limit: u64) -> Charset {
        const PIECE_BYTES: usize = 64 << 10;
        const ENOUGH_BYTES: usize = 1 << 20;
        let mut stream = stream.take(limit);
        let mut sample = Vec::with_capacity(2 * PIECE_BYTES);
        let mut decided_at = None;
        while sample.len() < ENOUGH_BYTES {
            let (before, offset) = (sample.len(), limit - stream.limit());
            let count = stream.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut sample).unwrap_or(0);
            if !sample[before..].is_ascii() {
                decided_at.get_or_insert_with(|| offset + Encoding::ascii_valid_up_to(&sample[before..]) as u64);
            } else if before > 0 {
                sample.truncate(before);
            }
            if count < PIECE_BYTES {
                break;
            }
        }
        let has_reached_limit = stream.limit() == 0;
        let mut charset = Charset::detect(&sample, !has_reached_limit && sample.len() < ENOUGH_BYTES);
        if has_reached_limit && charset.is_utf8() && sample.is_ascii() {
            charset.basis = Basis::Assumed;
        }
        if charset.encoding.is_ascii_compatible() {
            charset.decided_at = decided_at;
        }
        charset
    }

    /// `is_whole` says that the text ends where the sample does.
    fn detect(sample: &[u8], is_whole: bool) -> Charset {
        const UTF_32_MARK: &[u8] = b"\xff\xfe\0\0";
        let encoding = match Encoding::for_bom(sample) {
            Some(_) if sample.starts_with(UTF_32_MARK) => UTF_8,
            Some((marked, _)) => marked,
            None if is_utf16(sample, u16::from_le_bytes) => UTF_16LE,
            None if is_utf16(sample, u16::from_be_bytes) => UTF_16BE,
            None if !is_utf8(sample, is_whole) && is_western(sample) => WINDOWS_1252,
            None => UTF_8,
        };
        Charset::detected(encoding)
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    /// A guess of Windows-1252 would garble any UTF-8 further on, so that is an error.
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

/// Whether text with no byte-order mark is UTF-16, by `encoding:` if that is given.
pub fn starts_utf16(sample: &[u8], given: Option<&'static Encoding>) -> bool {
    match given {
        Some(given) => given == UTF_16LE || given == UTF_16BE,
        None => is_utf16(sample, u16::from_le_bytes) || is_utf16(sample, u16::from_be_bytes),
    }
}

/// `chardetng` does not know UTF-16. Without a byte-order mark it shows by the zero byte beside each ASCII character.
fn is_utf16(sample: &[u8], read_unit: fn([u8; 2]) -> u16) -> bool {
    let units = sample[..sample.len().min(4096)].as_chunks::<2>().0;
    let count = |is_counted: fn(u16) -> bool| units.iter().filter(|&&unit| is_counted(read_unit(unit))).count();
    let ascii = count(|unit| (1..0x80).contains(&unit));
    let in_other_order = count(|unit| unit & 0xff == 0);
    let has_line_end = count(|unit| unit == 0x0a || unit == 0x0d) > 0;
    ascii >= 2 && ascii > 4 * in_other_order && (has_line_end || 2 * ascii > units.len())
}

/// Whether the sample is UTF-8, or has some. It is then read as that, and its other bytes are errors.
fn is_utf8(sample: &[u8], is_whole: bool) -> bool {
    // A file that ends in `é` ends in what could start a UTF-8 character. Only a few such bytes are likelier to be that.
    let may_be_cut = !is_whole || !matches!(sample, [.., 0xc4..=0xe1 | 0xe3..]);
    match simdutf8::compat::from_utf8(sample) {
        Ok(_) => true,
        Err(error) => (error.error_len().is_none() && may_be_cut) || find_utf8(sample).is_some(),
    }
}

/// Where the first character is that must be UTF-8. A few sequences also occur in Windows-1252: `ß“`, `É”`, `é »`.
fn find_utf8(text: &[u8]) -> Option<usize> {
    let starts_with_utf8 = |bytes: &[u8]| match bytes {
        [0xc9 | 0xdc..=0xdf, ..] | [0xe9, 0x85 | 0xa0, ..] => false,
        [0xc2..=0xf4, 0x80..=0xbf, ..] => {
            bytes[..bytes.len().min(4)].utf8_chunks().next().is_some_and(|chunk| !chunk.valid().is_empty())
        }
        _ => false,
    };
    (0..text.len()).find(|&at| text[at] >= 0xc2 && starts_with_utf8(&text[at..]))
}

/// Any bytes decode as Windows-1252, so this asks whether they are Western text, and not another script or no text.
fn is_western(sample: &[u8]) -> bool {
    if sample.iter().any(|byte| matches!(byte, 0..7 | 0x81 | 0x8d | 0x8f | 0x90 | 0x9d)) {
        return false;
    }
    // `chardetng` needs words. It takes a column of `£5` for Shift_JIS, so scattered symbols are settled without it.
    let runs = || sample.split(u8::is_ascii).map(<[u8]>::len);
    let in_words: usize = runs().filter(|&len| len >= 4).sum();
    if 2 * in_words < runs().sum() {
        return true;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    // The hint of a Western country settles the choice among the Latin encodings.
    detector.guess(Some(b"fr"), Utf8Detection::Deny) == WINDOWS_1252
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_told_apart() {
        let cases: [(&[u8], &Encoding); 15] = [
            (b"", UTF_8),
            (b"a,b\n1,x\0\n", UTF_8),
            (b"K\xc3\xb6ln \xc3", UTF_8),
            (b"K\xc3\xb6ln K\xf6ln", UTF_8),
            (b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", UTF_8),
            (b"PK\x03\x04\xe9x", UTF_8),
            (b"\xff\xfe\0\0a\0\0\0", UTF_8),
            (b"Gr\xf6\xdfe \x84Spa\xdf\x93 caf\xe9\xa0\xbb \x80\n", WINDOWS_1252),
            (b"price\n\xa35\n\xa35\n\xb5m\n", WINDOWS_1252),
            (b"\xa35\n\xa36\n\xa37\n\xa38\n\xa39\n\xa3\xa3\xa3\xa3\n", WINDOWS_1252),
            (b"note\nK\xf6ln und Gie\xdfen \x85\x85\x85\x85\n", WINDOWS_1252),
            (b"\xff\xfe", UTF_16LE),
            (b"\xfe\xff\0a", UTF_16BE),
            (b"a\0\t\0b\0", UTF_16LE),
            (b"\0a\0\n\x4e\x2d\x65\x87\x4e\x2d\x65\x87", UTF_16BE),
        ];
        for (bytes, encoding) in cases {
            assert_eq!(Charset::detect(bytes, false).encoding, encoding, "{}", bytes.escape_ascii());
        }
        let of_stream = |limit| Charset::of_stream(&b"caf\xe9"[..], limit).encoding;
        assert_eq!([of_stream(4), of_stream(5)], [UTF_8, WINDOWS_1252]);
    }
}
