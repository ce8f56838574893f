//! The line that shows how far a run has got. `io::screen` keeps it out of the way of all else.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::runtime::Control;
use crate::support::screen;

const TICK: Duration = Duration::from_millis(200);
/// The rate is that of the last few seconds.
const RATE_TICKS: usize = 25;
const BAR_WIDTH: usize = 20;

/// The line is shown until this is dropped.
pub struct Progress {
    _stops_thread: mpsc::Sender<()>,
}

impl Progress {
    /// `None` if there is no terminal to draw on. `expected_rows` may be a guess.
    pub fn start(control: Arc<Control>, expected_rows: Option<u64>) -> Option<Progress> {
        if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        screen::start_progress();
        let (sender, stopped) = mpsc::channel();
        let draw = move || {
            let mut counts = VecDeque::from([(Instant::now(), 0)]);
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let (rows, (since, earlier_rows)) = (control.rows_read.load(Relaxed), counts[0]);
                let rate = rows.saturating_sub(earlier_rows) as f64 / since.elapsed().as_secs_f64();
                counts.push_back((Instant::now(), rows));
                counts.drain(..counts.len().saturating_sub(RATE_TICKS));
                let width = terminal_size::terminal_size_of(std::io::stderr()).map_or(80, |(width, _)| width.0.into());
                screen::draw_progress(&line(rows, expected_rows, rate, width));
            }
        };
        // If the system refuses a thread, the run goes on without the line.
        let _ = std::thread::Builder::new().spawn(draw);
        Some(Progress { _stops_thread: sender })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        screen::end_progress();
    }
}

/// It never fills the terminal's width, even with `^C` after it, since a line that wraps cannot be wiped.
fn line(rows: u64, expected_rows: Option<u64>, rate: f64, width: usize) -> String {
    let room = width.saturating_sub("^C ".len());
    let mut text = format!("{} rows read", amount(rows as f64));
    if rate > 0.0 {
        text += &format!(" · {} rows/s", amount(rate));
    }
    if let Some(expected) = expected_rows.filter(|&expected| rows < expected) {
        let share = rows as f64 / expected as f64;
        text = format!("{:2}% · {text}", ((share * 100.0) as u32).min(99));
        if rate > 0.0 {
            text += &format!(" · {} left", time((expected - rows) as f64 / rate));
        }
        if BAR_WIDTH + 1 + text.chars().count() <= room {
            let done = (share * BAR_WIDTH as f64) as usize;
            text = format!("{}{} {text}", "█".repeat(done), "░".repeat(BAR_WIDTH - done));
        }
    }
    text.chars().take(room).collect()
}

fn amount(count: f64) -> String {
    match [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| count >= *unit) {
        Some((unit, prefix)) => format!("{:.1}{prefix}", count / unit),
        None if count.fract() == 0.0 => format!("{count}"),
        None => format!("{count:.1}"),
    }
}

fn time(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::line;

    #[test]
    fn the_line_says_what_is_known() {
        let (rows, rate) = (2_500_000, 120_000.0);
        assert_eq!(
            line(rows, Some(10_000_000), rate, 80),
            "█████░░░░░░░░░░░░░░░ 25% · 2.5M rows read · 120.0k rows/s · 1m 03s left"
        );
        assert_eq!(line(rows, Some(10_000_000), rate, 60), "25% · 2.5M rows read · 120.0k rows/s · 1m 03s left");
        assert_eq!(line(rows, Some(2_000_000), rate, 80), "2.5M rows read · 120.0k rows/s");
        assert_eq!(line(7, None, 0.0, 80), "7 rows read");
    }

    #[test]
    fn the_line_never_wraps() {
        for width in 1..100 {
            assert!(line(u64::MAX - 1, Some(u64::MAX), 1e-9, width).chars().count() < width);
        }
    }
}
