//! Why a JSON value cannot be read.

/// Boxed, so that a position or a fault is returned in registers.
pub type Outcome<T> = Result<T, Box<Fault>>;

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub problem: Problem,
    /// Where in the text: the wrong byte, or the start of the value that is at fault.
    pub at: usize,
    /// The keys that lead to that value, outermost first.
    pub path: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Problem {
    /// The text is not JSON, or nests too deeply.
    Malformed(&'static str),
    /// The value is JSON, but its column cannot hold it.
    Misfit(&'static str),
    /// The value's key has no column, and may not be ignored.
    NewKey,
}

impl Problem {
    pub fn reason(self) -> &'static str {
        match self {
            Problem::Malformed(reason) | Problem::Misfit(reason) => reason,
            Problem::NewKey => "the key is not in the type",
        }
    }

    #[cold]
    pub fn at(self, at: usize) -> Box<Fault> {
        Box::new(Fault { problem: self, at, path: Vec::new() })
    }
}
