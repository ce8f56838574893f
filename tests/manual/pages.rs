//! Reads the manual's pages and their fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::entries;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files with this extension in one directory of the checkout.
pub fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let mut paths = entries(&Path::new(ROOT).join(directory));
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    assert!(!paths.is_empty(), "there is no {directory}/*.{extension}");
    paths
}

pub fn all_pages() -> Vec<PathBuf> {
    [files(".", "md"), files("docs", "md"), files("examples", "md")].concat()
}

pub fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

/// A fenced block of a Markdown page.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The words after the opening fence, such as `trq` or `text explain`.
    pub kind: &'a str,
    pub text: &'a str,
    /// Whether no prose stands between this block and the one before.
    pub is_attached: bool,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts: Vec<&str> = page.split("```").collect();
    assert!(parts.len() % 2 == 1, "a fence is never closed");
    // Prose and fenced text take turns, starting with prose.
    let mut blocks = Vec::new();
    for pair in parts.chunks_exact(2) {
        let (prose, fenced) = (pair[0], pair[1]);
        let (kind, text) = fenced.split_once('\n').unwrap();
        blocks.push(Block { kind, text, is_attached: prose.trim().is_empty() });
    }
    blocks
}

/// Each `trq` block, with the block that shows its output if one comes straight after it.
pub fn programs(page: &str) -> Vec<(&str, Option<Block<'_>>)> {
    let blocks = blocks(page);
    let mut programs = Vec::new();
    for (position, block) in blocks.iter().enumerate() {
        if block.kind == "trq" {
            let output = blocks.get(position + 1).filter(|next| next.is_attached);
            programs.push((block.text, output.copied()));
        }
    }
    programs
}
