//! The README's first commands work in a fresh clone.

use super::pages::{blocks, read};
use super::workplace;

#[test]
fn the_readme_opens_with_an_example_and_then_the_tests() {
    let page = read("README.md");
    let [command, output, next_commands, program, ..] = blocks(&page)[..] else {
        panic!("the README has too few blocks");
    };
    let Some(example) = command.text.trim_end().strip_prefix("cargo run --release -- run ") else {
        panic!("the README's first command runs no example:\n{}", command.text);
    };
    assert_eq!(program.text, read(example), "the README shows another program than {example}");

    let folder = workplace();
    folder.write(example, program.text);
    assert_eq!(folder.trq(&["run", example]).text(), output.text);
    assert!(next_commands.text.starts_with("cargo test "), "{}", next_commands.text);
}
