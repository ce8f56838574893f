//! Sources that read files, of any format and from any store.
//!
//! Both kinds take their rows through the same cursors, and differ only in how they find their splits. A `listed` source
//! has the files that its paths named when the program was compiled, and reads each whole, in order of name. A `tracked`
//! one has a checkpoint or is followed, so it must tell new files from those that it has read, renamed or not.

mod listed;
mod paths;
mod tracked;

pub use self::listed::{FileSignature, ListedFiles};
pub use self::tracked::{FilePiece, PieceReader, open_tracked};
use crate::storage::Object;

/// A hash of the first and the last `N` of a file's `size` bytes: a cheap test that it is still the same file.
fn hash_ends<const N: usize>(object: &dyn Object, size: u64) -> std::io::Result<u64> {
    let mut ends = [[0; N]; 2];
    let bytes = &mut ends.as_flattened_mut()[..size.min(2 * N as u64) as usize];
    if bytes.len() < 2 * N {
        object.read_exact_at(bytes, 0)?;
    } else {
        object.read_exact_at(&mut bytes[..N], 0)?;
        object.read_exact_at(&mut bytes[N..], size - N as u64)?;
    }
    Ok(xxhash_rust::xxh3::xxh3_64(bytes))
}
