//! Stores on servers: buckets of S3, and single files on the web.
//!
//! An object there never changes, though another may take its name. Every read asks for the version that was found, so no
//! format sees a mix of two. A request is slow, so `object` reads ahead and keeps what it has fetched for a while.

mod bucket;
mod object;
mod s3;
mod s3_output;
mod web;

pub use self::s3::S3Storage;
pub use self::web::WebStorage;
use super::{FileStat, Kind, Metadata};

/// A new version gets a new inode, as a file that is replaced does.
fn file_metadata(name: &str, version: Option<&str>, size: u64, seconds: i64) -> Metadata {
    let inode = xxhash_rust::xxh3::xxh3_64(format!("{name}\0{}", version.unwrap_or_default()).as_bytes());
    // A listing has fractions of a second, which the answer about one object lacks.
    let time = seconds.saturating_mul(1_000_000_000);
    let stat = FileStat { inode, size, mtime: time, ctime: time };
    Metadata { kind: Kind::File, stat, device: 0, is_link: false, created: None }
}

fn other_metadata(kind: Kind) -> Metadata {
    Metadata { kind, ..file_metadata("", None, 0, 0) }
}
