//! The line that shows how far a run has got. `indicatif` draws it, and `support::screen` says when it may.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use parking_lot::Mutex;

use crate::runtime::RunControl;
use crate::support::{Ticker, screen};

const TICK: Duration = Duration::from_millis(200);
/// The rate is that of the last five seconds. `indicatif`'s own estimate never comes down to 0 on an idle source.
const RATE_TICKS: usize = 25;
const BAR_WIDTH: usize = 20;
const DEFAULT_COLUMNS: u16 = 80;

/// The line is shown until this is dropped.
pub struct ProgressLine {
    _ticker: Ticker,
}

impl ProgressLine {
    /// `None` if there is no terminal to draw on, or no thread to draw with. `expected_rows` may be a guess.
    pub fn start(control: Arc<RunControl>, expected_rows: Option<u64>) -> Option<ProgressLine> {
        if !io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        let terminal = LineTerminal::new(BufWriter::new(io::stderr()));
        let bar = terminal.new_bar(expected_rows);
        let mut history = VecDeque::from([(Instant::now(), 0)]);
        let tick = move || {
            let rows = control.rows_read.load(Relaxed);
            let (since, earlier_rows) = history[0];
            let rate = rows.saturating_sub(earlier_rows) as f64 / since.elapsed().as_secs_f64();
            history.push_back((Instant::now(), rows));
            if history.len() > RATE_TICKS {
                history.pop_front();
            }
            let columns = terminal_size::terminal_size_of(io::stderr()).map_or(DEFAULT_COLUMNS, |(width, _)| width.0);
            screen::draw_progress(|bar| {
                terminal.set_columns(columns);
                draw(bar, rows, rate, terminal.width().into());
            });
        };
        let ticker = Ticker::start(TICK, tick).ok()?;
        screen::start_progress(bar);
        Some(ProgressLine { _ticker: ticker })
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        screen::end_progress();
    }
}

/// The share, the bar and the time left are shown only while the estimate of the rows holds.
fn draw(bar: &ProgressBar, rows: u64, rate: f64, width: usize) {
    let expected_rows = bar.length().filter(|&expected| rows < expected);
    let mut parts = Vec::new();
    if let Some(expected) = expected_rows {
        let percent = (rows as f64 / expected as f64 * 100.0) as u32;
        parts.push(format!("{:2}%", percent.min(99)));
    }
    parts.push(format!("{} rows read", format_count(rows as f64)));
    if rate > 0.0 {
        parts.push(format!("{} rows/s", format_count(rate)));
        if let Some(expected) = expected_rows {
            parts.push(format!("{} left", format_seconds((expected - rows) as f64 / rate)));
        }
    }
    let message = parts.join(" · ");
    let has_bar = expected_rows.is_some() && BAR_WIDTH + 1 + message.chars().count() <= width;
    let template = if has_bar { &format!("{{bar:{BAR_WIDTH}}} {{wide_msg}}") } else { "{wide_msg}" };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    // Unlike `set_position`, `with_position` does not draw, so the line is drawn once and whole.
    bar.clone().with_position(rows).set_message(message);
}

fn format_count(count: f64) -> String {
    match [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| count >= *unit) {
        Some((unit, prefix)) => format!("{:.1}{prefix}", count / unit),
        None if count.fract() == 0.0 => format!("{count}"),
        None => format!("{count:.1}"),
    }
}

fn format_seconds(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// One line of a terminal, less the room for a `^C`.
///
/// On its own targets `indicatif` pads the line to the right edge. The `^C` that the terminal echoes would then wrap,
/// and the wrong line would be cleared.
#[derive(Debug)]
struct LineTerminal<W> {
    width: Arc<AtomicU16>,
    out: Arc<Mutex<W>>,
}

impl<W: Write + Debug + Send + 'static> LineTerminal<W> {
    fn new(out: W) -> LineTerminal<W> {
        LineTerminal { width: Arc::default(), out: Arc::new(Mutex::new(out)) }
    }

    fn new_bar(&self, expected_rows: Option<u64>) -> ProgressBar {
        let target = LineTerminal { width: self.width.clone(), out: self.out.clone() };
        ProgressBar::with_draw_target(expected_rows, ProgressDrawTarget::term_like(Box::new(target)))
    }

    fn set_columns(&self, columns: u16) {
        self.width.store(columns.saturating_sub("^C ".len() as u16), Relaxed);
    }
}

impl<W: Write + Debug + Send> TermLike for LineTerminal<W> {
    fn width(&self) -> u16 {
        self.width.load(Relaxed)
    }

    /// Drops the padding, so that the cursor stays beside the text.
    fn write_str(&self, text: &str) -> io::Result<()> {
        self.out.lock().write_all(text.trim_end_matches(' ').as_bytes())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[K")
    }

    fn flush(&self) -> io::Result<()> {
        self.out.lock().flush()
    }

    // The rest is needed only for more than one line.

    fn write_line(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(rows: u64, expected_rows: Option<u64>, rate: f64, columns: usize) -> String {
        let terminal = LineTerminal::new(Vec::new());
        terminal.set_columns(columns as u16);
        let bar = terminal.new_bar(expected_rows);
        draw(&bar, rows, rate, terminal.width().into());
        String::from_utf8(terminal.out.lock().clone()).unwrap()
    }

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
