//! Streams that give UTF-8. No byte that they give depends on how their input was cut into reads.

use std::io::{self, Cursor, Read};
use std::mem;
use std::sync::{Arc, OnceLock};

use encoding_rs::{Decoder, DecoderResult, WINDOWS_1252};

use super::{Charset, find_utf8};
use crate::sources::file::Stream;

const PIECE_BYTES: usize = 64 << 10;

/// Stands for what could not be decoded.
const NEVER_UTF8: u8 = 0xff;

pub fn decode(input: Stream, charset: Charset) -> Stream {
    decode_so_far(input, charset, false)
}

/// If the input `may_grow`, half a character at its end is left out, since the rest may be on its way.
pub fn decode_so_far(input: Stream, charset: Charset, may_grow: bool) -> Stream {
    if charset.is_utf8() {
        return input;
    }
    let refuses_utf8 = charset.refuses_utf8();
    let decoder = Some(charset.encoding.new_decoder());
    Box::new(Decoded { input, decoder, refuses_utf8, may_grow, raw: Vec::new(), text: Cursor::default() })
}

struct Decoded {
    input: Stream,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    refuses_utf8: bool,
    may_grow: bool,
    /// Read and not yet decoded.
    raw: Vec<u8>,
    text: Cursor<Vec<u8>>,
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64 {
            let Some(decoder) = &mut self.decoder else { break };
            let is_last = read_more(&mut self.input, &mut self.raw)? == 0;
            let held = if self.refuses_utf8 && !is_last { unfinished_len(&self.raw) } else { 0 };
            let mut raw = &self.raw[..self.raw.len() - held];
            let mut text = mem::take(&mut self.text).into_inner();
            text.clear();
            while let Some(position) = self.refuses_utf8.then(|| find_utf8(raw)).flatten() {
                append_decoded(decoder, &raw[..position], false, &mut text);
                text.push(NEVER_UTF8);
                raw = &raw[position + 1..];
            }
            append_decoded(decoder, raw, is_last && !self.may_grow, &mut text);
            self.raw.drain(..self.raw.len() - held);
            self.text = Cursor::new(text);
            self.decoder.take_if(|_| is_last);
        }
        self.text.read(buffer)
    }
}

fn append_decoded(decoder: &mut Decoder, mut raw: &[u8], is_last: bool, text: &mut Vec<u8>) {
    let mut piece = [0; 1024];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(raw, &mut piece, is_last);
        text.extend_from_slice(&piece[..written]);
        raw = &raw[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(NEVER_UTF8),
        }
    }
}

/// Appends what one read gives, so that a pipe is not waited for longer than need be.
fn read_more(input: &mut Stream, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let before = bytes.len();
    bytes.resize(before + PIECE_BYTES, 0);
    let count = input.read(&mut bytes[before..]);
    bytes.truncate(before + count.as_ref().map_or(0, |count| *count));
    count
}

/// How many of the last bytes may be the start of a UTF-8 character.
fn unfinished_len(bytes: &[u8]) -> usize {
    let is_unfinished = |len: &usize| {
        let error = str::from_utf8(&bytes[bytes.len() - len..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_unfinished).unwrap_or(0)
}

/// For a pipe, which cannot be sampled without a wait. ASCII passes through, and the first other bytes set `charset`.
pub fn decode_as_detected(input: Stream, charset: Arc<OnceLock<Charset>>) -> Stream {
    Box::new(Undecided { input, charset, is_at_start: true, ascii: Cursor::default() })
}

struct Undecided {
    input: Stream,
    charset: Arc<OnceLock<Charset>>,
    is_at_start: bool,
    ascii: Cursor<Vec<u8>>,
}

impl Read for Undecided {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.charset.get().is_none() && self.ascii.position() == self.ascii.get_ref().len() as u64 {
            self.look_ahead()?;
        }
        if self.charset.get().is_some() { self.input.read(buffer) } else { self.ascii.read(buffer) }
    }
}

impl Undecided {
    fn look_ahead(&mut self) -> io::Result<()> {
        let is_at_start = mem::take(&mut self.is_at_start);
        let mut bytes = mem::take(&mut self.ascii).into_inner();
        bytes.clear();
        let is_too_little =
            |bytes: &[u8]| unfinished_len(bytes) > 0 || (is_at_start && bytes.len() < 4 && !bytes.ends_with(b"\n"));
        let has_ended = loop {
            let count = read_more(&mut self.input, &mut bytes)?;
            if count == 0 || !is_too_little(&bytes) {
                break count == 0;
            }
        };
        if bytes.is_ascii() && !(is_at_start && bytes.contains(&0)) {
            self.ascii = Cursor::new(bytes);
            return Ok(());
        }
        let detected = if has_ended { Charset::detect_in_all(&bytes) } else { Charset::detect(&bytes) };
        let charset = if is_at_start || detected.encoding == WINDOWS_1252 { detected } else { Charset::PLAIN };
        let rest = mem::replace(&mut self.input, Box::new(io::empty()));
        self.input = decode(Box::new(Cursor::new(bytes).chain(rest)), *self.charset.get_or_init(|| charset));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives `size` bytes at a time.
    fn trickle(bytes: &[u8], size: usize) -> Stream {
        let append = |stream: Stream, piece: &[u8]| Box::new(stream.chain(Cursor::new(piece.to_vec()))) as Stream;
        bytes.chunks(size).fold(Box::new(io::empty()), append)
    }

    #[test]
    fn the_text_does_not_depend_on_how_it_arrives() {
        let cases: [(&[u8], &[u8]); 6] = [
            (b"plain K\xc3\xb6ln \xe2\x82\xac", "plain Köln €".as_bytes()),
            (b"plain K\xf6ln \x80 caf\xe9", "plain Köln € café".as_bytes()),
            (b"\xff\xfea\0\x3d\xd8\x00\xde\n\0", "a😀\n".as_bytes()),
            (b"\0a\0b\0\xe9", "abé".as_bytes()),
            (b"\xff\xfea\0\n\0\x3d\xd8\x00", b"a\n\xff"),
            (b"\xff\xfea\0\x00\xdeb\0", b"a\xffb"),
        ];
        for (size, (bytes, expected)) in (1..8).flat_map(|size| cases.map(|case| (size, case))) {
            let sampled = decode(trickle(bytes, size), Charset::detect(bytes));
            for mut stream in [sampled, decode_as_detected(trickle(bytes, size), Arc::default())] {
                let mut text = Vec::new();
                stream.read_to_end(&mut text).unwrap();
                assert_eq!(text, expected, "{} by {size}", bytes.escape_ascii());
            }
        }
    }

    #[test]
    fn utf8_after_a_guess_of_windows_1252_is_not_garbled() {
        for size in 1..8 {
            let mut text = Vec::new();
            let mut stream = decode(trickle(b"\xf6\n\xe2\x82\xac\n", size), Charset::detect(b"\xf6\n"));
            stream.read_to_end(&mut text).unwrap();
            assert!(text.starts_with(b"\xc3\xb6\n\xff"), "{}", text.escape_ascii());
        }
    }
}
