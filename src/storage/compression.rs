//! Gzip, zstd, xz and bzip2. Input is known to be compressed by its first bytes, and output is compressed by its path's
//! extension. Compressed input that stops before its proper end gives `UnexpectedEof`.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Write};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::{XzOptions, XzReader, XzWriter};

use super::Stream;

const BUFFER_BYTES: usize = 32 << 10;
/// Each part of a file is compressed on its own, so a larger dictionary would only take memory.
const XZ_PRESET: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// The path without the extension that asks for compression, and that compression. The path is in lower case.
    pub fn split_extension(path: &str) -> (&str, Compression) {
        match path.rsplit_once('.') {
            Some((plain, "gz" | "gzip")) => (plain, Self::Gzip),
            Some((plain, "zst" | "zstd")) => (plain, Self::Zstd),
            Some((plain, "xz")) => (plain, Self::Xz),
            Some((plain, "bz2")) => (plain, Self::Bzip2),
            _ => (path, Self::None),
        }
    }

    /// Gives a whole member, frame or stream. Several in a row are a valid file, so threads can compress its parts.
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
            Self::Xz => {
                let mut encoder = XzWriter::new(Vec::new(), XzOptions::with_preset(XZ_PRESET))?;
                encoder.write_all(&bytes)?;
                encoder.finish()
            }
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()
            }
        }
    }

    pub fn decompress<'a>(self, input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(Members::new(input, GzDecoder::new, GzDecoder::into_inner)),
            Self::Bzip2 => Box::new(Members::new(input, BzDecoder::new, BzDecoder::into_inner)),
            Self::Xz => {
                Box::new(Members::new(input, |input| XzReader::new(InMember(input), false), |xz| xz.into_inner().0))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                // The default refuses what `zstd --long` writes.
                decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
                Box::new(decoder)
            }
        })
    }
}

/// Compressed members one after another, each with a decoder of its own. Tapes and block devices pad them with zeros.
struct Members<R, D> {
    /// `None` at the end.
    decoder: Option<D>,
    start: fn(BufReader<R>) -> D,
    finish: fn(D) -> BufReader<R>,
}

impl<R: Read, D> Members<R, D> {
    fn new(input: R, start: fn(BufReader<R>) -> D, finish: fn(D) -> BufReader<R>) -> Self {
        Members { decoder: Some(start(BufReader::with_capacity(BUFFER_BYTES, input))), start, finish }
    }
}

impl<R: Read, D: Read> Read for Members<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder
            && !buffer.is_empty()
        {
            let count = decoder.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            let mut input = (self.finish)(self.decoder.take().expect("it was just read"));
            if skip_zeros(&mut input)? {
                self.decoder = Some((self.start)(input));
            }
        }
        Ok(0)
    }
}

/// Says whether anything follows them.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = match input.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            bytes => bytes?,
        };
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}

/// Input that must not end yet. The xz decoder would call some early ends damage.
struct InMember<R>(R);

impl<R: Read> Read for InMember<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

/// The error for a zip archive, which holds any number of files and has its index at its end.
#[derive(Debug, thiserror::Error)]
#[error(
    "this is a zip archive or a workbook such as .xlsx, which trq does not read; unpack it with `unzip`, or save it as CSV"
)]
pub struct ZipArchive;

impl ZipArchive {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<ZipArchive>())
    }
}

/// In a magic number this stands for any digit: bzip2's block size.
const DIGIT: u8 = b'?';
/// Input that ends after this much of a magic number is compressed, and cut short.
const SURE_BYTES: usize = 4;

/// `None` is zip.
const MAGIC_NUMBERS: [(&[u8], Option<Compression>); 9] = [
    (b"\x1f\x8b", Some(Compression::Gzip)),
    (b"\x28\xb5\x2f\xfd", Some(Compression::Zstd)),
    // A skippable frame, which `pzstd` writes first.
    (b"\x50\x2a\x4d\x18", Some(Compression::Zstd)),
    (b"\xfd7zXZ\0", Some(Compression::Xz)),
    // Text may start with `BZh`, so these go on to the mark of the first block, or of the end.
    (b"BZh?1AY&SY", Some(Compression::Bzip2)),
    (b"BZh?\x17rE8P\x90", Some(Compression::Bzip2)),
    (b"PK\x03\x04", None),
    (b"PK\x05\x06", None),
    (b"PK\x07\x08", None),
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
    while let Some(&(magic, compression)) = MAGIC_NUMBERS.iter().find(|(magic, _)| begins(magic, &start)) {
        let is_whole = start.len() == magic.len();
        if !is_whole && input.take(1).read_to_end(&mut start)? > 0 {
            continue;
        }
        if is_whole || start.len() >= SURE_BYTES {
            return Ok((compression.ok_or_else(|| io::Error::other(ZipArchive))?, start));
        }
        break;
    }
    Ok((Compression::None, start))
}

fn begins(magic: &[u8], start: &[u8]) -> bool {
    let fits = |(&wanted, &byte): (&u8, &u8)| if wanted == DIGIT { byte.is_ascii_digit() } else { wanted == byte };
    start.len() <= magic.len() && magic.iter().zip(start).all(fits)
}
