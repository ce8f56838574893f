use std::collections::BTreeSet;

use super::ast::*;
use super::keywords::{AFTER_A_VALUE, Keyword, OPERATORS, STATEMENTS, TRIDENT_ALIASES};
use super::{parse, parse_expression};

fn literal(text: &str) -> Literal {
    match parse_expression(text).expect("it parses").kind {
        ExprKind::Literal(literal) => literal,
        other => panic!("not a literal: {other:?}"),
    }
}

fn first_error(text: &str) -> String {
    parse(text).expect_err("it is refused")[0].to_string()
}

#[test]
fn literals_have_their_values() {
    assert_eq!(literal("1_000"), Literal::Int(1000));
    assert_eq!(literal("0.50"), Literal::Exact { digits: 50, scale: 2 });
    assert_eq!(literal("1e-3"), Literal::Float(0.001));
    assert_eq!(literal("250ms"), Literal::Duration(250_000));
    assert_eq!(literal("1.5h"), Literal::Duration(5_400_000_000));
    assert_eq!(literal(r#"'a\n\u{e9}\'"'"#), Literal::String("a\né'\"".into()));
    assert_eq!(literal(r#"r"\d+""#), Literal::String(r"\d+".into()));
}

#[test]
fn keywords_are_names_wherever_a_name_can_stand() {
    let text = "let from = from from | each by = desc, take = from | sort desc desc, asc | take take by by";
    let statements = parse(text).unwrap();
    let [Statement::Let(name, pipeline)] = &statements[..] else { panic!("one let") };
    assert_eq!((name.text.as_str(), pipeline.source.name.text.as_str()), ("from", "from"));
    let Operator::Sort(keys) = &pipeline.steps[1].operator else { panic!("a sort") };
    assert_eq!(keys.iter().map(|key| key.descending).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn each_statement_gets_its_own_error() {
    assert_eq!(parse("from a | ; from b | filter ; from c").unwrap_err().len(), 2);
}

#[test]
fn deep_nesting_is_refused_and_long_chains_are_not() {
    assert!(first_error(&format!("from a | filter {}x", "(".repeat(100_000))).contains("nested"));
    assert!(first_error(&format!("from a | filter {}x", "not ".repeat(100_000))).contains("nested"));
    assert!(parse(&format!("from a | filter x{}", " or x".repeat(1000))).is_ok());
}

#[test]
fn the_textmate_grammar_has_the_lexers_keywords() {
    let grammar: serde_json::Value =
        serde_json::from_str(include_str!("../../editors/vscode/trq.tmLanguage.json")).unwrap();
    let word_list = regex::Regex::new(r"\(([\w|]+)\)\\b").unwrap();
    let highlighted = |rules: &[&str]| -> BTreeSet<&str> {
        let patterns = rules.iter().map(|rule| grammar["repository"][rule]["match"].as_str().unwrap());
        patterns.flat_map(|pattern| word_list.captures(pattern).unwrap().get(1).unwrap().as_str().split('|')).collect()
    };
    let words = |tables: &[&[(&'static str, Keyword)]]| tables.concat().into_iter().map(|(word, _)| word).collect();
    assert_eq!(highlighted(&["statement"]), words(&[STATEMENTS]));
    assert_eq!(highlighted(&["operator"]), words(&[OPERATORS, TRIDENT_ALIASES]));
    let in_some_places = [("into", Keyword::Into), ("where", Keyword::Where), ("for", Keyword::For)];
    assert_eq!(highlighted(&["after-value"]), words(&[AFTER_A_VALUE, &in_some_places]));

    let reserved = regex::Regex::new(r#"#\[token\("(\w+)""#).unwrap();
    let reserved = reserved.captures_iter(include_str!("lexer.rs")).map(|found| found.get(1).unwrap().as_str());
    assert_eq!(highlighted(&["reserved", "constant"]), reserved.collect());
}
