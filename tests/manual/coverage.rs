//! The manual leaves out no command, flag, page or example. `src/bind/documented.rs` does the same for functions.

use std::path::Path;

use super::pages::{files, read};
use crate::support::Folder;

fn file_name(path: &Path) -> String {
    path.file_name().unwrap().display().to_string()
}

#[test]
fn every_command_and_flag_is_documented() {
    let (page, folder) = (read("docs/commands.md"), Folder::new());
    let help = folder.trq(&["--help"]);
    let listed = help.text().lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<&str> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"run"), "{commands:?}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(page.contains(&format!("`trq {command} ")), "docs/commands.md lacks `trq {command}`");
        let help = folder.trq(&[command, "--help"]);
        let words = help.text().split(|letter: char| !letter.is_alphanumeric() && letter != '-');
        for flag in words.filter(|word| word.starts_with("--") && *word != "--help") {
            assert!(page.contains(flag), "docs/commands.md lacks `{flag}`, of `trq {command}`");
        }
    }
}

#[test]
fn every_page_and_example_is_listed() {
    let (readme, examples) = (read("README.md"), read("examples/README.md"));
    for page in files("docs", "md").iter().map(|page| file_name(page)) {
        assert!(readme.contains(&format!("](docs/{page}) |")), "the README's table lacks {page}");
    }
    for example in [files("examples", "trq"), files("examples", "rs")].concat().iter().map(|it| file_name(it)) {
        assert!(examples.contains(&format!("]({example}) |")), "examples/README.md lacks {example}");
    }
}
