//! `trq fmt`, `trq completions` and `--help`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::support::{Folder, Outcome, entries, trq};

const UNTIDY: &str = "from range(3)|take 1 # one";
const TIDY: &str = "from range(3) | take 1  # one\n";

#[test]
fn fmt_rewrites_each_file_that_parses() {
    let folder = Folder::with(&[("a.trq", UNTIDY), ("wrong.trq", "from range(3)|where n"), ("z.trq", UNTIDY)]);
    folder.trq(&["fmt", "a.trq", "absent.trq", "wrong.trq", "z.trq"]).exits(2, &["absent.trq", "wrong.trq:1:15"]);
    assert_eq!(["a.trq", "wrong.trq", "z.trq"].map(|name| folder.read(name)), [TIDY, "from range(3)|where n", TIDY]);
    assert_eq!(folder.names("."), ["a.trq", "wrong.trq", "z.trq"]);
}

#[test]
fn fmt_check_shows_the_change_and_makes_none() {
    let folder = Folder::with(&[("a.trq", UNTIDY), ("b.trq", TIDY)]);
    assert_eq!(folder.trq(&["fmt", "--check", "b.trq"]).text(), "");
    let outcome = folder.trq(&["fmt", "--check", "a.trq", "b.trq"]);
    outcome.exits(1, &[]);
    assert!(String::from_utf8(outcome.stdout).unwrap().ends_with(&format!("\n+{TIDY}")));
    assert_eq!(folder.read("a.trq"), UNTIDY);
}

#[test]
fn fmt_keeps_links_and_permissions() {
    let folder = Folder::with(&[("real.trq", UNTIDY)]);
    let (real, link) = (folder.path().join("real.trq"), folder.path().join("link.trq"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("real.trq", &link).unwrap();
    folder.trq(&["fmt", "link.trq"]).exits(0, &[]);
    assert!(link.is_symlink());
    assert_eq!((folder.read("real.trq"), real.metadata().unwrap().permissions().mode() & 0o777), (TIDY.into(), 0o750));
}

#[test]
fn fmt_filters_standard_input() {
    for program in [UNTIDY, TIDY] {
        assert_eq!(Outcome::of(&mut trq(Folder::new().path(), &["fmt", "-"]), program.as_bytes()).text(), TIDY);
    }
}

#[test]
fn the_examples_are_formatted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut programs = entries(&root.join("examples"));
    programs.retain(|path| path.extension().is_some_and(|extension| extension == "trq"));
    let outcome = Outcome::of(trq(root, &["fmt", "--check"]).args(programs), b"");
    assert_eq!(String::from_utf8_lossy(&outcome.stdout), "", "run `trq fmt` on these");
    outcome.exits(0, &[]);
}

#[test]
fn completions_know_the_commands_flags_and_rules() {
    for shell in ["bash", "zsh", "fish"] {
        let outcome = Folder::new().trq(&["completions", shell]);
        for word in ["explain", "no-optimize", "push_filter", "jsonl"] {
            assert!(outcome.text().contains(word), "{shell} lacks {word}");
        }
    }
    Folder::new().trq(&["completions", "cmd"]).exits(2, &["bash"]);
}

#[test]
fn every_command_has_examples_with_flags_that_exist() {
    let folder = Folder::new();
    let overview = folder.trq(&["--help"]);
    let listed = overview.text().lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<&str> =
        listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help").collect();
    assert!(commands.contains(&"fmt"));
    for command in commands {
        let help = folder.trq(&[command, "--help"]);
        let (flags, examples) = help.text().split_once("Examples:\n").unwrap_or_else(|| panic!("{command} has none"));
        assert!(examples.lines().all(|line| line.starts_with(&format!("  trq {command} "))), "{examples}");
        for flag in examples.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(flags.contains(flag), "{command} has no {flag}");
        }
    }
}
