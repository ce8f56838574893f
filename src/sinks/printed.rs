//! What this process has written to its streams, for a cluster that starts again within the same process.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::storage::output::ObjectWriter;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Printed {
    Nothing,
    /// Whole lines, on standard output. Another run can go on from there, if it leaves out the header.
    Lines,
    /// Something that no other run can go on with: a binary format, or a pipe that would be closed in between.
    Unfinished,
}

/// Process-wide, as the streams are. It is locked during each write, so that whoever holds it cuts no line.
pub static PRINTED: Mutex<Printed> = Mutex::new(Printed::Nothing);

/// Set in a process that goes on from its own lines of an earlier run.
pub static HAS_HEADER: AtomicBool = AtomicBool::new(false);

/// It must be given whole lines.
pub struct NotingWriter {
    pub out: ObjectWriter,
    pub kind: Printed,
}

impl Write for NotingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut printed = PRINTED.lock();
        *printed = self.kind.max(*printed);
        if self.kind != Printed::Lines {
            drop(printed);
        }
        self.out.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
