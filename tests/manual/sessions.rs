//! Follows a page as its reader would, in one folder that starts empty.
//!
//! A block whose kind ends in `file=NAME` is saved under that name. In a `console` block, each line after `$ ` is
//! given to a shell, and the lines under it are what it must write to standard output and standard error.

use std::path::Path;
use std::process::Command;

use super::pages::{blocks, read};
use crate::support::Folder;

/// Runs a shell command with the built `trq` on its path, and gives all that it printed.
fn shell(folder: &Folder, command: &str) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_trq")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1; {command}")]).current_dir(folder.path()).env("PATH", path);
    String::from_utf8(shell.output().unwrap().stdout).unwrap()
}

fn follow(page: &str) {
    let (text, folder) = (read(page), Folder::new());
    let (mut commands, mut unused_programs) = (0, Vec::new());
    for block in blocks(&text) {
        if let Some((language, name)) = block.kind.split_once(" file=") {
            folder.write(name, block.text);
            if language == "trq" {
                unused_programs.push(name);
            }
        } else if block.kind == "console" {
            let mut transcript = String::new();
            for command in block.text.lines().filter_map(|line| line.strip_prefix("$ ")) {
                transcript += &format!("$ {command}\n{}", shell(&folder, command));
                unused_programs.retain(|name| !command.contains(name));
                commands += 1;
            }
            assert!(transcript == block.text, "{page} shows:\n{}\nbut this happened:\n{transcript}", block.text);
        }
    }
    assert!(commands > 0 && unused_programs.is_empty(), "{page} never runs {unused_programs:?}");
}

#[test]
fn the_tutorial_goes_as_shown() {
    follow("docs/tutorial.md");
}

#[test]
fn the_readmes_example_needs_no_checkout() {
    follow("README.md");
}

#[test]
fn testing_goes_as_shown() {
    follow("docs/testing.md");
}

#[test]
fn operating_goes_as_shown() {
    follow("docs/operating.md");
}
