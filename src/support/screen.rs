//! Shares the terminal between the progress line and all else that is printed.
//!
//! Whatever may reach the terminal is written through here. That wipes the line first, and keeps it away until the
//! terminal has been quiet for a while. Until [`start_progress`] is called, that costs one load of a flag.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long nothing else must have been printed before the line is drawn.
const QUIET: Duration = Duration::from_secs(1);
const TO_LINE_START: &str = "\r";
const WIPE_REST_OF_LINE: &str = "\x1b[K";

static HAS_PROGRESS: AtomicBool = AtomicBool::new(false);
/// Never held during another's write, which may block for good.
static SCREEN: Mutex<Option<Screen>> = Mutex::new(None);

struct Screen {
    is_drawn: bool,
    writers: usize,
    last_written: Instant,
    /// Whether the cursor stands after the start of someone else's line.
    is_mid_line: bool,
}

pub fn start_progress() {
    *SCREEN.lock() = Some(Screen { is_drawn: false, writers: 0, last_written: Instant::now(), is_mid_line: false });
    HAS_PROGRESS.store(true, Relaxed);
}

/// Wipes the line, for good.
pub fn end_progress() {
    let mut screen = SCREEN.lock();
    screen.take().as_mut().map(Screen::wipe);
    HAS_PROGRESS.store(false, Relaxed);
}

/// Draws the line, unless the terminal is in use.
pub fn draw_progress(line: &str) {
    if let Some(screen) = &mut *SCREEN.lock()
        && screen.writers == 0
        && !screen.is_mid_line
        && screen.last_written.elapsed() >= QUIET
    {
        screen.is_drawn = true;
        let _ = io::stderr().write_all([TO_LINE_START, line, WIPE_REST_OF_LINE].concat().as_bytes());
    }
}

impl Screen {
    fn wipe(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = io::stderr().write_all([TO_LINE_START, WIPE_REST_OF_LINE].concat().as_bytes());
        }
    }
}

fn write_aside(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    if !HAS_PROGRESS.load(Relaxed) || bytes.is_empty() {
        return out.write_all(bytes);
    }
    if let Some(screen) = &mut *SCREEN.lock() {
        screen.wipe();
        screen.writers += 1;
    }
    let written = out.write_all(bytes).and_then(|()| out.flush());
    if let Some(screen) = &mut *SCREEN.lock() {
        screen.writers = screen.writers.saturating_sub(1);
        (screen.last_written, screen.is_mid_line) = (Instant::now(), !bytes.ends_with(b"\n"));
    }
    written
}

/// Writes to standard error. Nobody may be listening, and that is no reason to stop.
pub fn tell(bytes: &[u8]) {
    let _ = write_aside(bytes, &mut io::stderr());
}

/// Wraps an output if what is written to it may appear on the terminal.
pub fn shared(out: impl Write + AsFd + Send + 'static) -> Box<dyn Write + Send> {
    use std::os::unix::fs::FileTypeExt;
    let kind = || out.as_fd().try_clone_to_owned().and_then(|own| std::fs::File::from(own).metadata());
    if !HAS_PROGRESS.load(Relaxed) {
        Box::new(out)
    } else if out.as_fd().is_terminal() {
        Box::new(Terminal(out))
    } else if kind().is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_socket()) {
        Box::new(Pipe(out))
    } else {
        Box::new(out)
    }
}

struct Terminal<W>(W);

impl<W: Write> Write for Terminal<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write_aside(bytes, &mut self.0).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// What reads a pipe, such as a pager, may print at any time once it has been given something.
struct Pipe<W>(W);

impl<W: Write> Write for Pipe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        end_progress();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
