//! The manual leaves out no command, flag, page or example. A unit test does the same for functions and aggregates.

use std::path::Path;

use super::pages::{all_pages, files, read};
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
    for example in [files("examples", "trq"), files("examples", "rs")].concat().iter().map(|path| file_name(path)) {
        assert!(examples.contains(&format!("]({example}) |")), "examples/README.md lacks {example}");
    }
    for example in files("examples/services", "trq").iter().map(|path| file_name(path)) {
        assert!(examples.contains(&format!("](services/{example}) |")), "examples/README.md lacks services/{example}");
    }
}

/// A heading's name in a link, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim();
    let kept: String = title.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter)).collect();
    kept.to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in all_pages() {
        let text = read(&page);
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || has_heading()) {
                broken.push(format!("{link} in {}", file_name(&page)));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
