//! Why a JSON value cannot be read.

/// Boxed, so that a position or an error is returned in registers.
pub type JsonResult<T> = Result<T, Box<JsonError>>;

#[derive(Debug, PartialEq)]
pub struct JsonError {
    pub problem: JsonErrorKind,
    /// Where in the text: the wrong byte, or the start of the value that is at fault.
    pub at: usize,
    /// The keys that lead to that value, outermost first.
    pub path: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JsonErrorKind {
    /// The text is not JSON, or nests too deeply.
    Malformed(&'static str),
    /// The value is JSON, but its column cannot hold it.
    Misfit(&'static str),
    /// The value's key has no column, and may not be ignored.
    NewKey,
}

impl JsonErrorKind {
    pub fn reason(self) -> &'static str {
        match self {
            JsonErrorKind::Malformed(reason) | JsonErrorKind::Misfit(reason) => reason,
            JsonErrorKind::NewKey => "the key is not in the type",
        }
    }

    #[cold]
    pub fn at(self, at: usize) -> Box<JsonError> {
        Box::new(JsonError { problem: self, at, path: Vec::new() })
    }
}
