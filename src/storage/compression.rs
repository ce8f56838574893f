//! Compressed input, which is known by its first bytes and not by its name.

use std::io::{self, Cursor, Read};

use super::Stream;

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Zstd,
}

/// The last is a skippable frame, which `pzstd` writes first.
const MAGIC_NUMBERS: [(&[u8], Codec); 3] =
    [(b"\x1f\x8b", Codec::Gzip), (b"\x28\xb5\x2f\xfd", Codec::Zstd), (b"\x50\x2a\x4d\x18", Codec::Zstd)];

pub fn is_compressed(mut input: impl Read) -> io::Result<bool> {
    Ok(read_magic(&mut input)?.0.is_some())
}

/// Input that is not compressed passes through.
pub fn decompress(mut input: impl Read + Send + 'static) -> io::Result<Stream> {
    let (codec, start) = read_magic(&mut input)?;
    let input = Cursor::new(start).chain(input);
    Ok(match codec {
        None => Box::new(input),
        Some(Codec::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(input)),
        Some(Codec::Zstd) => {
            let mut decoder = zstd::Decoder::new(input)?;
            // The default refuses what `zstd --long` writes.
            decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
            Box::new(decoder)
        }
    })
}

/// Gives the codec and the bytes that were read. It reads no more than it takes to tell, since a pipe may have no more yet.
fn read_magic(input: &mut impl Read) -> io::Result<(Option<Codec>, Vec<u8>)> {
    let mut start = Vec::new();
    while let Some(&(magic, codec)) = MAGIC_NUMBERS.iter().find(|(magic, _)| magic.starts_with(&start)) {
        if magic == start {
            return Ok((Some(codec), start));
        }
        if input.take(1).read_to_end(&mut start)? == 0 {
            break;
        }
    }
    Ok((None, start))
}
