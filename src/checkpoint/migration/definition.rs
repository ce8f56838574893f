//! Takes apart the definition that is stored with a state, to tell which of its aggregates another program still has.
//!
//! ```text
//! definition   sum(net(x)) / count(), count() by city; fn net(x) = x * 0.8
//! items        sum(net(x)) / count()      count()
//! calls        1: sum(net(x))             2: count()
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::compute::aggregates::AggregateDef;
use crate::compute::functions::FunctionDef;
use crate::syntax::{self, Spanned, Token};

/// An expression, with all the definitions that it calls. Two are equal if they compute the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    pub text: String,
    called: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Definition {
    /// `None` if there are none.
    pub keys: Option<Formula>,
    pub items: Vec<Formula>,
    /// Each once, in the order in which the binder numbers them.
    pub calls: Vec<Formula>,
}

impl Definition {
    pub fn parse(text: &str) -> Definition {
        let tokens = syntax::tokens(text);
        let parts = split_outside_brackets(&tokens, |at| tokens[at].token == Token::Semicolon);
        let named = parts[1..].iter().filter_map(|&part| Some((part.get(1)?.token.name()?, part)));
        let reader = Reader { text, definitions: named.collect() };
        let is_by = |at: usize| is_word(&tokens[at], "by") && at > 0 && tokens[at - 1].token.ends_value();
        let sides = split_outside_brackets(parts[0], is_by);
        let items = split_outside_brackets(sides[0], |at| tokens[at].token == Token::Comma);
        let keys = sides.get(1).map(|_| reader.formula(&parts[0][sides[0].len() + 1..]));
        Definition {
            keys,
            items: items.iter().map(|item| reader.formula(item)).collect(),
            calls: reader.calls(sides[0]),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    /// The program's functions, combiners and reducers, by name.
    definitions: BTreeMap<&'a str, &'a [Spanned]>,
}

impl Reader<'_> {
    fn text_of(&self, tokens: &[Spanned]) -> String {
        let Some((first, last)) = tokens.first().zip(tokens.last()) else { return String::new() };
        self.text[first.span.to(last.span).range()].to_owned()
    }

    fn formula(&self, tokens: &[Spanned]) -> Formula {
        let (mut called, mut unread) = (BTreeSet::new(), vec![tokens]);
        while let Some(tokens) = unread.pop() {
            for definition in (0..tokens.len()).filter_map(|at| self.definitions.get(called_at(tokens, at)?)) {
                if called.insert(self.text_of(definition)) {
                    unread.push(definition);
                }
            }
        }
        Formula { text: self.text_of(tokens), called }
    }

    fn calls(&self, tokens: &[Spanned]) -> Vec<Formula> {
        let mut calls = Vec::new();
        for at in (0..tokens.len()).filter(|&at| called_at(tokens, at).is_some_and(|name| self.is_aggregate(name))) {
            let arguments = &tokens[at + 2..];
            let len = split_outside_brackets(arguments, |at| arguments[at].token == Token::CloseRound)[0].len();
            let call = self.formula(&tokens[at..tokens.len().min(at + len + 3)]);
            if !calls.contains(&call) {
                calls.push(call);
            }
        }
        calls
    }

    /// What an embedding program has registered counts as no aggregate, so its state is not migrated.
    fn is_aggregate(&self, name: &str) -> bool {
        match self.definitions.get(name) {
            Some(definition) => !is_word(&definition[0], "fn"),
            None => AggregateDef::named(name).is_some() && FunctionDef::named(name).is_none(),
        }
    }
}

fn is_word(token: &Spanned, word: &str) -> bool {
    matches!(&token.token, Token::Word(own) if own == word)
}

fn called_at(tokens: &[Spanned], at: usize) -> Option<&str> {
    if tokens.get(at + 1)?.token == Token::OpenRound { tokens[at].token.name() } else { None }
}

fn split_outside_brackets(tokens: &[Spanned], is_separator: impl Fn(usize) -> bool) -> Vec<&[Spanned]> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, Spanned { token, .. }) in tokens.iter().enumerate() {
        if depth == 0 && is_separator(at) {
            parts.push(&tokens[start..at]);
            start = at + 1;
        }
        depth += i32::from(token.opens()) - i32::from(token.closes());
    }
    parts.push(&tokens[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(formulas: &[Formula]) -> Vec<&str> {
        formulas.iter().map(|formula| formula.text.as_str()).collect()
    }

    #[test]
    fn a_definition_has_items_calls_and_keys() {
        let text =
            r#"sum(f(by)) / count(), count(), top("a, by b") by by, k; fn f(x) = x; combiner top(x) {zero() = 0}"#;
        let definition = Definition::parse(text);
        assert_eq!(texts(&definition.items), ["sum(f(by)) / count()", "count()", r#"top("a, by b")"#]);
        assert_eq!(texts(&definition.calls), ["sum(f(by))", "count()", r#"top("a, by b")"#]);
        assert_eq!(definition.keys.unwrap().text, "by, k");
    }

    #[test]
    fn a_call_differs_only_by_the_definitions_that_it_reaches() {
        let parse = |factor| Definition::parse(&format!("sum(f(x)), count(); fn f(x) = g(x); fn g(x) = x * {factor}"));
        let (old, new) = (parse(2), parse(3));
        assert_ne!(old.calls[0], new.calls[0]);
        assert_eq!(old.calls[1], new.calls[1]);
    }
}
