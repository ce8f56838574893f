//! Ways to run trq and to state what it must print.
//!
//! Expected rows are CSV with ` / ` for each line end: `"n / 0 / 1"` is a header and two rows.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;

/// Flags that must never change a result.
pub const MODES: [&[&str]; 3] = [&["--threads", "4"], &["--threads", "1"], &["--no-optimize"]];

/// How long one run may take. It is long enough for a loaded machine, so only a run that hangs reaches it.
pub const RUN_TIMEOUT: Duration = Duration::from_secs(300);

pub fn trq(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trq"));
    command.current_dir(directory).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A command's arguments, for the message of a test that fails.
pub fn describe(command: &Command) -> String {
    format!("{:?}", command.get_args().collect::<Vec<_>>())
}

/// Sends a signal, named as in `TERM`, and says whether the process was there to get it.
pub fn send_signal(process_id: u32, name: &str) -> bool {
    let kill = format!("kill -s {name} {process_id}");
    Command::new("sh").args(["-c", &kill]).status().unwrap().success()
}

/// Kills a child that outlives its timeout. That closes the child's pipes, so a test that is reading them goes on.
pub struct Watchdog {
    cancel: mpsc::Sender<()>,
    thread: JoinHandle<bool>,
}

impl Watchdog {
    pub fn start(child: &Child, timeout: Duration) -> Watchdog {
        let process_id = child.id();
        let (cancel, cancelled) = mpsc::channel();
        let thread = thread::spawn(move || {
            let has_timed_out = cancelled.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
            has_timed_out && send_signal(process_id, "KILL")
        });
        Watchdog { cancel, thread }
    }

    /// Stops watching, and says whether the child had to be killed.
    pub fn finish(self) -> bool {
        drop(self.cancel);
        self.thread.join().unwrap()
    }
}

pub struct Outcome {
    command: String,
    status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command, input: &[u8]) -> Outcome {
        Outcome::within(RUN_TIMEOUT, command, input)
    }

    #[track_caller]
    fn within(timeout: Duration, command: &mut Command, input: &[u8]) -> Outcome {
        let mut child = command.spawn().unwrap();
        let watchdog = Watchdog::start(&child, timeout);
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // A run may end without reading all of its input.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap()
        });
        let was_killed = watchdog.finish();
        assert!(
            !was_killed,
            "{} was killed after {timeout:?}. It printed:\n{}\nand said:\n{}",
            describe(command),
            last_part(&output.stdout),
            last_part(&output.stderr)
        );
        Outcome {
            command: describe(command),
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// What a successful run printed.
    #[track_caller]
    pub fn text(&self) -> &str {
        self.exits(0, &[]);
        std::str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn has_rows(&self, rows: &str) {
        assert_eq!(self.text(), rows.replace(" / ", "\n") + "\n", "from {}", self.command);
    }

    /// Checks the exit status, and that standard error has each of these parts.
    #[track_caller]
    pub fn exits(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, Some(status), "{} said:\n{}", self.command, self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "{} did not say {part:?}, but:\n{}", self.command, self.stderr);
        }
    }
}

/// The end of some output, since a run that never ends may have printed a great deal.
fn last_part(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[output.len().saturating_sub(4000)..]).into_owned()
}

/// A working directory that is removed afterwards.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder::new();
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    pub fn copy_of(directory: &Path) -> Folder {
        let folder = Folder::new();
        files_under(directory).iter().for_each(|name| folder.write(name, fs::read(directory.join(name)).unwrap()));
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path().join(name)).unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    /// The names in one of its directories, hidden ones too.
    pub fn names(&self, directory: &str) -> Vec<String> {
        entries(&self.path().join(directory))
            .iter()
            .map(|path| path.file_name().unwrap().display().to_string())
            .collect()
    }

    pub fn trq(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut trq(self.path(), arguments), b"")
    }

    pub fn run(&self, program: &str) -> Outcome {
        self.run_with(program, &[])
    }

    pub fn run_with(&self, program: &str, flags: &[&str]) -> Outcome {
        self.trq(&[&["run", "-e", program], flags].concat())
    }

    pub fn pipe(&self, input: &[u8], program: &str) -> Outcome {
        Outcome::of(&mut trq(self.path(), &["run", "-e", program]), input)
    }

    /// Each program prints its rows, in every mode.
    #[track_caller]
    pub fn prints(&self, cases: &[(&str, &str)]) {
        for (program, rows) in cases {
            for mode in MODES {
                self.run_with(program, mode).has_rows(rows);
            }
        }
    }

    /// Each program exits with this status, and says these things.
    #[track_caller]
    pub fn fails(&self, status: i32, cases: &[(&str, &[&str])]) {
        for (program, parts) in cases {
            self.run(program).exits(status, parts);
        }
    }
}

#[track_caller]
pub fn prints(cases: &[(&str, &str)]) {
    Folder::new().prints(cases);
}

/// As [`prints`], for programs that all start with this text.
#[track_caller]
pub fn prints_after(start: &str, cases: &[(&str, &str)]) {
    for (rest, rows) in cases {
        prints(&[(&format!("{start} | {rest}"), rows)]);
    }
}

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Their paths from that directory, hidden ones too.
pub fn files_under(directory: &Path) -> Vec<String> {
    let files = |path: PathBuf| match path.file_name().unwrap().display().to_string() {
        name if path.is_dir() => files_under(&path).iter().map(|below| format!("{name}/{below}")).collect(),
        name => vec![name],
    };
    entries(directory).into_iter().flat_map(files).collect()
}

#[test]
#[should_panic(expected = r#"follow: true)"] was killed after 200ms"#)]
fn a_run_that_never_ends_is_killed_and_fails_its_test() {
    let folder = Folder::with(&[("log", "a\n")]);
    let mut command = trq(folder.path(), &["run", "-e", "from lines('log', follow: true)"]);
    Outcome::within(Duration::from_millis(200), &mut command, b"");
}
