//! Warnings about the guesses that would lose a row or change a number if they were wrong.

use crate::support::diagnostic::Diagnostic;

/// What a guess is about. A source gets one warning for each topic, however many files needed the guess.
#[derive(Clone, PartialEq)]
pub enum Topic {
    Titles,
    NoHeader,
    DoubtfulHeader,
    Totals,
    BareDelimiters,
    NullWord,
    /// The decimal mark of the field with this name.
    DecimalMark(String),
}

#[derive(Clone)]
pub struct Guess {
    pub topic: Topic,
    pub message: String,
    pub help: String,
}

/// Takes each guess with the name of its file. A warning names the first file, and counts the others.
pub fn warnings<'a>(guesses: impl Iterator<Item = (&'a str, &'a Guess)>) -> Vec<Diagnostic> {
    /// Beyond this many warnings, those about further fields are left out.
    const MAX_WARNINGS: usize = 8;
    let mut topics: Vec<(&str, &Guess, usize)> = Vec::new();
    for (file, guess) in guesses {
        if let Some((_, _, others)) = topics.iter_mut().find(|(_, first, _)| first.topic == guess.topic) {
            *others += 1;
        } else if topics.len() < MAX_WARNINGS || !matches!(guess.topic, Topic::DecimalMark(_)) {
            topics.push((file, guess, 0));
        }
    }
    let warning = |(file, guess, others): (&str, &Guess, usize)| {
        let more = if others > 0 { format!(" (and {others} more)") } else { String::new() };
        Diagnostic::new(format!("{file}{more}: {}", guess.message)).help(guess.help.clone())
    };
    topics.into_iter().map(warning).collect()
}
