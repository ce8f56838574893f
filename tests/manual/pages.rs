//! Reads the manual's pages and their fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::entries;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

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

#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The words after its opening fence.
    pub kind: &'a str,
    pub text: &'a str,
    /// Whether no prose stands between it and the block before.
    pub is_attached: bool,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts: Vec<&str> = page.split("```").collect();
    assert!(parts.len() % 2 == 1, "a fence is never closed");
    let blocks = parts.chunks_exact(2).map(|pair| {
        let (kind, text) = pair[1].split_once('\n').unwrap();
        Block { kind, text, is_attached: pair[0].trim().is_empty() }
    });
    blocks.collect()
}

/// Each `trq` block, with the block that shows its output if one comes straight after it.
pub fn programs(page: &str) -> Vec<(&str, Option<Block<'_>>)> {
    let blocks = blocks(page);
    let output = |position: usize| blocks.get(position + 1).copied().filter(|next| next.is_attached);
    (0..blocks.len()).filter(|&at| blocks[at].kind == "trq").map(|at| (blocks[at].text, output(at))).collect()
}
