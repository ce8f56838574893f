// BORDER: delete this file.
pub use crate::sources::generated::rows_read as rows_read_of_generated;
