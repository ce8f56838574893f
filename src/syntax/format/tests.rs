use super::format;
use crate::syntax::lexer::{Token, tokenize};

fn tokens_and_comments(text: &str) -> (Vec<Token>, Vec<&str>) {
    let (tokens, errors) = tokenize(text).unwrap();
    assert_eq!(errors, []);
    let ends = [0].into_iter().chain(tokens.iter().map(|token| token.span.range().end));
    let starts = tokens.iter().map(|token| token.span.range().start).chain([text.len()]);
    let lines = ends.zip(starts).flat_map(|(end, start)| text[end..start].split(['\n', '\r']));
    let comments = lines.filter_map(|line| Some(line[line.find('#')?..].trim_end())).collect();
    (tokens.iter().map(|token| token.token.clone()).collect(), comments)
}

/// Formats a program that parses, and checks what is promised. The parser sees only tokens, so they are its meaning.
pub fn checked_format(text: &str) -> String {
    let once = format(text).unwrap_or_else(|errors| panic!("{errors:?} in:\n{text}"));
    assert!(tokens_and_comments(&once) == tokens_and_comments(text), "{text:?} has changed to:\n{once}");
    let twice = format(&once).unwrap();
    assert!(twice == once, "{text:?} gives:\n{once}\nand then:\n{twice}");
    once
}

/// The same tokens, with random white space and comments between them.
pub fn scattered(text: &str, random: &mut fastrand::Rng) -> String {
    let gaps = ["\n", "\n\n\n", "\t ", "\r\n", " # after\n", "\n  # alone \n", "#\n\n# two 東京\r\n\n", "\r"];
    let rarity = random.choice([2, 8, 40, 1000]).unwrap();
    let mut gap = || if random.u32(..rarity) == 0 { random.choice(gaps).unwrap() } else { " " };
    let tokens = tokenize(text).unwrap().0;
    tokens.iter().flat_map(|token| [gap(), &text[token.span.range()]]).collect::<String>() + gap()
}

#[test]
fn layouts() {
    insta::glob!("cases/*.trq", |path| {
        let formatted = checked_format(&std::fs::read_to_string(path).unwrap());
        let settings = {
            let mut settings = insta::Settings::clone_current();
            settings.set_snapshot_path("cases");
            settings.set_prepend_module_to_snapshot(false);
            settings.set_omit_expression(true);
            settings
        };
        settings.bind(|| insta::assert_snapshot!("formatted", formatted));
    });
}

#[test]
fn line_ends_are_those_of_the_first_line_and_strings_keep_their_own() {
    assert_eq!(checked_format("from a\r\n|filter s=='x\ny'\n"), "from a\r\n| filter s == 'x\ny'\r\n");
    assert_eq!(checked_format("from a\n|filter s=='x\r\ny'\r\n"), "from a\n| filter s == 'x\r\ny'\n");
}

#[test]
fn a_program_may_be_empty() {
    assert_eq!(checked_format(" \n\n"), "");
    assert_eq!(checked_format("\n# only this"), "# only this\n");
}

#[test]
fn what_would_grow_past_the_limit_is_refused() {
    let errors = format(&format!("from rows([{}])", "1,".repeat(400_000))).unwrap_err();
    assert!(errors[0].to_string().contains("1 MiB"));
}
