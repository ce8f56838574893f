//! What a terminal is shown: the table, and the progress line.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use unicode_width::UnicodeWidthStr;

use crate::support::{Folder, trq};

const WIPE: &str = "\x1b[K";

/// A run whose standard error is a terminal.
struct Session {
    child: Child,
    terminal: File,
    received: Vec<u8>,
    _folder: Folder,
}

impl Session {
    fn start(columns: u16, arguments: &[&str], prints_on_terminal: bool) -> Session {
        let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&terminal, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(ptsname(&terminal, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let folder = Folder::new();
        let stdout = if prints_on_terminal { device.try_clone().unwrap().into() } else { Stdio::piped() };
        let mut command = trq(folder.path(), arguments);
        let child = command.env("TERM", "xterm").env("NO_COLOR", "1").stdout(stdout).stderr(device).spawn().unwrap();
        Session { child, terminal: terminal.into(), received: Vec::new(), _folder: folder }
    }

    fn feed(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Says whether there was more. Linux tells of the end by an error.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let count = self.terminal.read(&mut buffer).unwrap_or(0);
        self.received.extend(&buffer[..count]);
        count > 0
    }

    fn wait_for(&mut self, text: &str) {
        let start = self.received.len();
        while !String::from_utf8_lossy(&self.received[start..]).contains(text) {
            assert!(self.receive(), "{text:?} never came after {:?}", String::from_utf8_lossy(&self.received));
        }
    }

    /// The lines that are left on the screen, of which the cursor's is the last.
    fn finish(mut self) -> Vec<String> {
        drop(self.child.stdin.take());
        while self.receive() {}
        self.child.wait().unwrap();
        let seen = |line: &str| line.rsplit(&format!("\r{WIPE}")).next().unwrap().to_owned();
        String::from_utf8(self.received).unwrap().split("\r\n").map(seen).collect()
    }
}

fn table(columns: u16, program: &str) -> Vec<String> {
    Session::start(columns, &["run", "-e", program], true).finish()
}

#[test]
fn the_table_aligns_wide_characters() {
    let lines = table(80, "from rows([{city: '東京', n: 1}, {city: 'Zoe\u{308}', n: 20}, {city: '🦀 Bay', n: 300}])");
    assert_eq!(lines, ["city      n", "──────  ───", "東京      1", "Zoe\u{308}      20", "🦀 Bay  300", ""]);
}

#[test]
fn the_table_fits_the_terminal_and_leaves_out_the_middle() {
    let program = format!("from range(100_000) | each a = '{}', b = a, c = a", "長い text ".repeat(30));
    for columns in [20, 41, 80] {
        let lines = table(columns, &program);
        assert!(lines.iter().all(|line| line.width() <= columns.into() || !line.contains('…')), "{lines:#?}");
        assert!(lines[102].starts_with("99999") && lines[103].starts_with("100000 rows"), "{lines:#?}");
    }
}

#[test]
fn progress_gives_way_to_results_peeks_and_errors() {
    let program = "from lines('-', batch: 1) | peek | map n = int(line)";
    let mut session = Session::start(80, &["run", "-e", program, "--format", "csv"], true);
    for line in ["1\n", "2\n"] {
        session.feed(line);
        session.wait_for("\"row\"");
        session.wait_for("rows read");
    }
    session.feed("three\n");
    let lines = session.finish();
    let peek = |txid, line| format!(r#"{{"peek":null,"txid":{txid},"partition":0,"row":{{"line":"{line}"}}}}"#);
    assert_eq!(lines[..6], [&peek(1, "1"), "n", "1", &peek(2, "2"), "2", &peek(3, "three")]);
    assert!(lines[6].starts_with("error: ") && lines.last().unwrap().is_empty(), "{lines:#?}");
}

#[test]
fn progress_has_the_time_left_and_is_wiped_by_a_signal() {
    let mut session =
        Session::start(100, &["run", "-e", "from range(1_000_000_000_000) | aggregate sum(n % 7)"], false);
    session.wait_for(" left");
    let signal = std::process::Command::new("kill").arg(session.child.id().to_string()).status().unwrap();
    assert!(signal.success());
    assert_eq!(session.finish(), [""]);
}

#[test]
fn a_trace_fits_the_terminal() {
    let program = "from range(9) | each first = n + 1, second = n + 2, third = n + 3 | filter n > 1 | sort third";
    let lines = Session::start(40, &["explain", "--trace", "-e", program], true).finish();
    assert!(lines.iter().all(|line| line.width() <= 40), "{lines:#?}");
    assert!(lines.iter().any(|line| line.contains("third = n + 3")), "{lines:#?}");
}
