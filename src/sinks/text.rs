//! The formats that have a line for each row: CSV, JSON Lines and plain lines, and their compression.

use std::io::{self, Read, Write};

use arrow::array::{AsArray, StringViewArray};
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::Piece;
use super::csv::Csv;
use super::format::{Format, OpenFile};
use super::output::Output;
use crate::compute::format::ObjectFormatter;
use crate::data::{Field, Rows};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The path without the extension that asks for compression, and that compression.
    pub fn split_extension(path: &str) -> (&str, Compression) {
        match path.rsplit_once('.') {
            Some((plain, "gz" | "gzip")) => (plain, Compression::Gzip),
            Some((plain, "zst" | "zstd")) => (plain, Compression::Zstd),
            _ => (path, Compression::None),
        }
    }

    pub fn decompress<'a>(self, bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Compression::None => Box::new(bytes),
            Compression::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Compression::Zstd => Box::new(zstd::Decoder::new(bytes)?),
        })
    }

    /// A whole gzip member or zstd frame. Several in a row are a valid file, so each piece is compressed on its own.
    fn compress(self, text: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Compression::None => Ok(text),
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&text)?;
                encoder.finish()
            }
            Compression::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                compressor.include_checksum(true)?;
                compressor.compress(&text)
            }
        }
    }
}

enum Syntax {
    Csv(Csv),
    Jsonl { names: Vec<String> },
    Lines,
}

pub struct Text {
    syntax: Syntax,
    compression: Compression,
    /// Compressed even if it is empty, since a file of no bytes is not valid gzip or zstd.
    header: Vec<u8>,
}

impl Text {
    pub fn csv(csv: Csv, compression: Compression) -> io::Result<Text> {
        Text::new(csv.header(), Syntax::Csv(csv), compression)
    }

    pub fn jsonl(fields: &[Field], compression: Compression) -> io::Result<Text> {
        let names = fields.iter().map(|field| field.name.clone()).collect();
        Text::new(Vec::new(), Syntax::Jsonl { names }, compression)
    }

    /// For rows of one string field.
    pub fn lines(compression: Compression) -> io::Result<Text> {
        Text::new(Vec::new(), Syntax::Lines, compression)
    }

    fn new(header: Vec<u8>, syntax: Syntax, compression: Compression) -> io::Result<Text> {
        Ok(Text { syntax, compression, header: compression.compress(header)? })
    }
}

impl Format for Text {
    fn encode(&self, rows: Rows) -> io::Result<Piece> {
        let text = match &self.syntax {
            Syntax::Csv(csv) => {
                let encoder = csv.encoder(&rows);
                join_lines(rows.len, |row, out| encoder.append(row, out))
            }
            Syntax::Jsonl { names } => {
                let speller = ObjectFormatter::new(names.iter().map(String::as_str), &rows.columns);
                join_lines(rows.len, |row, out| speller.json(row, out))
            }
            Syntax::Lines => {
                let lines = rows.columns[0].as_string_view();
                check_lines(lines)?;
                join_lines(rows.len, |row, out| out.extend_from_slice(lines.value(row).as_bytes()))
            }
        };
        self.compression.compress(text).map(Piece::Text)
    }

    fn start(&self, mut out: Output) -> io::Result<Box<dyn OpenFile>> {
        out.write_all(&self.header)?;
        Ok(Box::new(TextFile(out)))
    }

    fn appendable_header(&self) -> Option<&[u8]> {
        Some(&self.header)
    }
}

fn join_lines(rows: usize, append: impl Fn(usize, &mut Vec<u8>)) -> Vec<u8> {
    const SAMPLE_ROWS: usize = 64;
    const MAX_GUESSED_BYTES: usize = 16 << 20;
    let mut out = Vec::new();
    for row in 0..rows {
        if row == SAMPLE_ROWS {
            // Guessing the size saves copying the buffer as it grows.
            out.reserve((out.len() * rows / SAMPLE_ROWS * 9 / 8).min(MAX_GUESSED_BYTES));
        }
        append(row, &mut out);
        out.push(b'\n');
    }
    out
}

/// Refuses the values that would read back as something else.
fn check_lines(lines: &StringViewArray) -> io::Result<()> {
    const SHOWN_CHARS: usize = 60;
    for line in lines {
        let Some(line) = line else {
            return Err(io::Error::other("a line cannot be null; filter nulls out, or replace them with `?? \"\"`"));
        };
        if memchr::memchr2(b'\n', b'\r', line.as_bytes()).is_some() {
            let shown: String = line.chars().take(SHOWN_CHARS).collect();
            let more = if shown.len() < line.len() { "…" } else { "" };
            let message =
                format!("the value {shown:?}{more} holds a line break; replace it, or write `csv` or `jsonl`");
            return Err(io::Error::other(message));
        }
    }
    Ok(())
}

struct TextFile(Output);

impl OpenFile for TextFile {
    fn write(&mut self, piece: Piece) -> io::Result<()> {
        self.0.write_all(&piece.into_text())
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.0.flush()
    }
}
