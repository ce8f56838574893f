//! Shares the terminal between the progress line and all else that is printed.
//!
//! Whatever may reach the terminal is written through here. That clears the line first, and keeps it away until the
//! terminal has been quiet for a while. `indicatif`'s own `suspend` will not do: it holds a lock during the write, which
//! may block for good, and it redraws at once, also in the middle of someone else's line.
//!
//! The state here is process-wide, because the process has one terminal. Only the command line calls
//! [`start_progress`]. Until then there is no state, and a write costs one load of a flag.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// How long nothing else must have been printed before the line is drawn.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Whether `SCREEN` holds anything.
static HAS_PROGRESS: AtomicBool = AtomicBool::new(false);
/// Never locked during a write of anything but the progress line.
static SCREEN: Mutex<Option<Screen>> = Mutex::new(None);

struct Screen {
    bar: ProgressBar,
    is_drawn: bool,
    writes_in_progress: usize,
    last_write: Instant,
    /// Whether the last write has left its line unfinished.
    is_mid_line: bool,
}

impl Screen {
    fn is_quiet(&self) -> bool {
        self.writes_in_progress == 0 && !self.is_mid_line && self.last_write.elapsed() >= QUIET_TIME
    }

    fn clear_progress(&mut self) {
        if self.is_drawn {
            // A bar that is finished cannot go on, so it is drawn as nothing instead.
            self.bar.set_style(ProgressStyle::with_template("").expect("the template is valid"));
            self.bar.force_draw();
            self.is_drawn = false;
        }
    }
}

/// From now on the bar must be drawn only through [`draw_progress`].
pub fn start_progress(bar: ProgressBar) {
    let screen = Screen { bar, is_drawn: false, writes_in_progress: 0, last_write: Instant::now(), is_mid_line: false };
    *SCREEN.lock() = Some(screen);
    HAS_PROGRESS.store(true, Relaxed);
}

/// Lets `draw` style and draw the bar, unless the terminal is in use.
pub fn draw_progress(draw: impl FnOnce(&ProgressBar)) {
    if let Some(screen) = &mut *SCREEN.lock()
        && screen.is_quiet()
    {
        draw(&screen.bar);
        screen.is_drawn = true;
    }
}

/// Clears the line, for good.
pub fn end_progress() {
    let mut screen = SCREEN.lock();
    if let Some(mut screen) = screen.take() {
        screen.clear_progress();
    }
    HAS_PROGRESS.store(false, Relaxed);
}

/// Errors are ignored: nobody may be reading standard error, and that is no reason to stop.
pub fn write_stderr(bytes: &[u8]) {
    let _ = clear_and_write(bytes, &mut io::stderr());
}

/// Wraps an output so that the progress line gives way to it, if what it is given may appear on the terminal.
pub fn shared(out: impl Write + AsFd + Send + 'static) -> Box<dyn Write + Send> {
    if !HAS_PROGRESS.load(Relaxed) {
        Box::new(out)
    } else if out.as_fd().is_terminal() {
        Box::new(TerminalOutput(out))
    } else if is_pipe(out.as_fd()) {
        Box::new(PipeOutput(out))
    } else {
        Box::new(out)
    }
}

fn is_pipe(descriptor: BorrowedFd) -> bool {
    let metadata = descriptor.try_clone_to_owned().and_then(|owned| File::from(owned).metadata());
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo() || metadata.file_type().is_socket())
}

fn clear_and_write(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    if !HAS_PROGRESS.load(Relaxed) || bytes.is_empty() {
        return out.write_all(bytes);
    }
    if let Some(screen) = &mut *SCREEN.lock() {
        screen.clear_progress();
        screen.writes_in_progress += 1;
    }
    let written = out.write_all(bytes).and_then(|()| out.flush());
    if let Some(screen) = &mut *SCREEN.lock() {
        screen.writes_in_progress = screen.writes_in_progress.saturating_sub(1);
        screen.last_write = Instant::now();
        screen.is_mid_line = !bytes.ends_with(b"\n");
    }
    written
}

struct TerminalOutput<W>(W);

impl<W: Write> Write for TerminalOutput<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        clear_and_write(bytes, &mut self.0)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The reader of a pipe, such as a pager, may print at any time once it has been given something.
struct PipeOutput<W>(W);

impl<W: Write> Write for PipeOutput<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        end_progress();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
