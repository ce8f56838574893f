//! Sources that read files, of any format and from any store.
//!
//! All kinds take their rows through the same cursors, and differ only in how they find their splits. A `listed` source
//! has the files that its paths named when the program was compiled, and reads each whole, in order of name. A
//! `partitioned` one lists only the `key=value` folders that its filters leave. A `tracked` one has a checkpoint or is followed,
//! so it must tell new files from those that it has read, renamed or not.

mod listed;
mod partitioned;
mod paths;
mod tracked;

pub use self::listed::{FileSignature, ListedFiles};
pub use self::partitioned::{FolderSample, PartitionedFiles, all_files, is_partitioned};
pub use self::paths::find_files;
pub use self::tracked::{FilePiece, PieceReader, open_tracked};
