//! Compression of output, chosen by the path's extension.

use std::io::{self, Read, Write};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

#[derive(Clone, Copy)]
pub enum OutputCompression {
    None,
    Gzip,
    Zstd,
}

impl OutputCompression {
    /// The path without the extension that asks for compression, and that compression. The path is in lower case.
    pub fn split_extension(path: &str) -> (&str, OutputCompression) {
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
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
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

    pub fn decompress<'a>(self, bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Self::Zstd => Box::new(zstd::Decoder::new(bytes)?),
        })
    }
}
