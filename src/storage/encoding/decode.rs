//! Streams that give UTF-8. No byte that they give depends on how their input was cut into reads.
//!
//! What cannot be decoded becomes a byte that is never valid UTF-8, so that each format reports it on its own line.
//! That is why the decoder is `encoding_rs_rw`'s: that of `encoding_rs_io` puts U+FFFD there, and says nothing.

use std::io::{self, BufReader, Cursor, Read};
use std::mem;
use std::sync::{Arc, OnceLock};

use encoding_rs::WINDOWS_1252;
use encoding_rs_rw::{DecodingReader, MalformedError};

use super::{Charset, find_utf8};
use crate::storage::Stream;

const PIECE_BYTES: usize = 64 << 10;
const NEVER_UTF8: u8 = 0xff;

/// If the input `may_grow`, half a character at its end is left out, since the rest may be on its way.
pub fn decode(input: Stream, charset: Charset, may_grow: bool) -> Stream {
    if charset.is_utf8() {
        input
    } else if charset.refuses_utf8() {
        Box::new(GuessedWindows1252 { input, text: Cursor::default() })
    } else {
        let reader = DecodingReader::new(BufReader::with_capacity(PIECE_BYTES, input), charset.encoding.new_decoder());
        Box::new(Decoded { reader, may_grow })
    }
}

struct Decoded {
    reader: DecodingReader<BufReader<Stream>>,
    may_grow: bool,
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = if self.may_grow { self.reader.unfused().read(buffer) } else { self.reader.read(buffer) };
        match result {
            Err(error) if MalformedError::wrapped_in(&error).is_some() => [NEVER_UTF8].as_slice().read(buffer),
            result => result,
        }
    }
}

/// Windows-1252 in which any UTF-8 is an error.
struct GuessedWindows1252 {
    input: Stream,
    text: Cursor<Vec<u8>>,
}

impl Read for GuessedWindows1252 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if is_used_up(&self.text) {
            let (piece, _) = read_piece(&mut self.input, |_| false)?;
            let (mut rest, mut text) = (&piece[..], Vec::new());
            while let Some(position) = find_utf8(rest) {
                text.extend(WINDOWS_1252.decode_without_bom_handling(&rest[..position]).0.bytes());
                text.push(NEVER_UTF8);
                rest = &rest[position + 1..];
            }
            text.extend_from_slice(WINDOWS_1252.decode_without_bom_handling(rest).0.as_bytes());
            self.text = Cursor::new(text);
        }
        self.text.read(buffer)
    }
}

/// A pipe cannot be sampled without a wait. So ASCII passes through, and the first other bytes are the sample.
pub fn decode_pipe(input: Stream, charset: Arc<OnceLock<Charset>>) -> Stream {
    Box::new(PipeText { input, charset, is_at_start: true, ascii: Cursor::default() })
}

struct PipeText {
    /// Once `charset` is set, this decodes.
    input: Stream,
    charset: Arc<OnceLock<Charset>>,
    is_at_start: bool,
    ascii: Cursor<Vec<u8>>,
}

impl Read for PipeText {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.charset.get().is_none() && is_used_up(&self.ascii) {
            self.read_ahead()?;
        }
        if self.charset.get().is_some() { self.input.read(buffer) } else { self.ascii.read(buffer) }
    }
}

impl PipeText {
    fn read_ahead(&mut self) -> io::Result<()> {
        // Only the start can show a byte-order mark or UTF-16, and that takes four bytes.
        let is_at_start = mem::take(&mut self.is_at_start);
        let is_too_short = |piece: &[u8]| is_at_start && piece.len() < 4 && !piece.ends_with(b"\n");
        let (piece, has_ended) = read_piece(&mut self.input, is_too_short)?;
        if piece.is_ascii() && !(is_at_start && piece.contains(&0)) {
            self.ascii = Cursor::new(piece);
            return Ok(());
        }
        let detected = Charset::detect(&piece, has_ended);
        let charset = if is_at_start || detected.encoding == WINDOWS_1252 { detected } else { Charset::UTF_8 };
        let rest = mem::replace(&mut self.input, Box::new(io::empty()));
        self.input = decode(Box::new(Cursor::new(piece).chain(rest)), *self.charset.get_or_init(|| charset), false);
        Ok(())
    }
}

fn is_used_up(bytes: &Cursor<Vec<u8>>) -> bool {
    bytes.position() == bytes.get_ref().len() as u64
}

/// What one read gives, and more only while that ends inside a UTF-8 character or `is_too_short`, since a pipe may make
/// each read wait. Also says whether the input has ended.
fn read_piece(input: &mut Stream, is_too_short: impl Fn(&[u8]) -> bool) -> io::Result<(Vec<u8>, bool)> {
    let mut piece = Vec::new();
    loop {
        let before = piece.len();
        piece.resize(before + PIECE_BYTES, 0);
        let count = input.read(&mut piece[before..])?;
        piece.truncate(before + count);
        if count == 0 || !(ends_inside_character(&piece) || is_too_short(&piece)) {
            return Ok((piece, count == 0));
        }
    }
}

fn ends_inside_character(bytes: &[u8]) -> bool {
    (1..=bytes.len().min(3)).any(|len| match str::from_utf8(&bytes[bytes.len() - len..]) {
        Ok(_) => false,
        Err(error) => error.valid_up_to() == 0 && error.error_len().is_none(),
    })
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
            let sampled = decode(trickle(bytes, size), Charset::detect(bytes, false), false);
            for mut stream in [sampled, decode_pipe(trickle(bytes, size), Arc::default())] {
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
            let mut stream = decode(trickle(b"\xf6\n\xe2\x82\xac\n", size), Charset::detect(b"\xf6\n", false), false);
            stream.read_to_end(&mut text).unwrap();
            assert!(text.starts_with(b"\xc3\xb6\n\xff"), "{}", text.escape_ascii());
        }
    }
}
