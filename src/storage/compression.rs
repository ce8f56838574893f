//! Gzip and zstd. Input is known to be compressed by its first bytes, and output is compressed by its path's extension.

use std::io::{self, Cursor, Read, Write};

use super::Stream;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The path without the extension that asks for compression, and that compression. The path is in lower case.
    pub fn split_extension(path: &str) -> (&str, Compression) {
        match path.rsplit_once('.') {
            Some((plain, "gz" | "gzip")) => (plain, Self::Gzip),
            Some((plain, "zst" | "zstd")) => (plain, Self::Zstd),
            _ => (path, Self::None),
        }
    }

    /// Gives a whole gzip member or zstd frame. Several in a row are a valid file, so threads can compress its parts.
    pub fn compress(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(bytes),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()
            }
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                compressor.include_checksum(true)?;
                compressor.compress(&bytes)
            }
        }
    }

    pub fn decompress<'a>(self, input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                // The default refuses what `zstd --long` writes.
                decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
                Box::new(decoder)
            }
        })
    }
}

/// The last is a skippable frame, which `pzstd` writes first.
const MAGIC_NUMBERS: [(&[u8], Compression); 3] = [
    (b"\x1f\x8b", Compression::Gzip),
    (b"\x28\xb5\x2f\xfd", Compression::Zstd),
    (b"\x50\x2a\x4d\x18", Compression::Zstd),
];

pub fn is_compressed(mut input: impl Read) -> io::Result<bool> {
    Ok(read_magic(&mut input)?.0 != Compression::None)
}

/// Input that is not compressed passes through.
pub fn decompress(mut input: impl Read + Send + 'static) -> io::Result<Stream> {
    let (compression, start) = read_magic(&mut input)?;
    compression.decompress(Cursor::new(start).chain(input))
}

/// Gives the compression and the bytes that were read. It reads no more than it takes to tell, since a pipe may have no more yet.
fn read_magic(input: &mut impl Read) -> io::Result<(Compression, Vec<u8>)> {
    let mut start = Vec::new();
    while let Some(&(magic, compression)) = MAGIC_NUMBERS.iter().find(|(magic, _)| magic.starts_with(&start)) {
        if magic == start {
            return Ok((compression, start));
        }
        if input.take(1).read_to_end(&mut start)? == 0 {
            break;
        }
    }
    Ok((Compression::None, start))
}
