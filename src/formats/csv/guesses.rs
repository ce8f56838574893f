//! The guesses that leave a row out or could give a number another value. The user is warned of each.

use crate::data::quote_name;
use crate::support::diagnostic::{Diagnostic, counted};

#[derive(Clone, Debug)]
pub enum Guess {
    Titles { lines: u64 },
    NoHeader,
    Number { field: String, guess: NumberGuess },
}

#[derive(Clone, Copy, Debug)]
pub enum NumberGuess {
    /// `"1,5"` between commas, which could be a list.
    DecimalComma,
    /// `1.234` is more than a thousand, going by another column.
    GroupingPoint,
    /// `1.234` is what it is to trq, although another column could have decimal commas.
    DecimalPoint,
}

impl Guess {
    fn warning(&self, files: &str) -> Diagnostic {
        let (message, help) = match self {
            Guess::Titles { lines } => (
                format!("left out {} above the header", counted(*lines as usize, "line")),
                format!("give the source `skip: {lines}` if that is right, or `skip: 0` to read from the first line"),
            ),
            Guess::NoHeader => (
                "took the first row for data, so the fields are `c1`, `c2`…".into(),
                "give the source `header: false` if that is right, or else `header: true`".into(),
            ),
            Guess::Number { field, guess } => guess.words(&quote_name(field)),
        };
        Diagnostic::new(format!("{files}: {message}")).help(help)
    }

    fn is_like(&self, other: &Guess) -> bool {
        match (self, other) {
            (Guess::Number { field, .. }, Guess::Number { field: other, .. }) => field == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl NumberGuess {
    fn words(self, field: &str) -> (String, String) {
        let (taken, is_comma) = match self {
            NumberGuess::DecimalComma => ("commas for decimal commas", true),
            NumberGuess::GroupingPoint => ("points for thousands separators", true),
            NumberGuess::DecimalPoint => ("points for decimal points", false),
        };
        (
            format!("in field {field}, took the {taken}"),
            format!(
                "give the source `decimal_comma: {is_comma}` if that is right, or else `decimal_comma: {}`",
                !is_comma
            ),
        )
    }
}

/// One warning for each kind of guess, which names the first file that needed it.
pub fn warnings<'a>(guesses: impl Iterator<Item = (&'a str, &'a Guess)>) -> Vec<Diagnostic> {
    const MOST: usize = 8;
    let mut kinds: Vec<(&str, &Guess, usize)> = Vec::new();
    for (file, guess) in guesses {
        match kinds.iter().position(|(_, first, _)| first.is_like(guess)) {
            Some(kind) => kinds[kind].2 += 1,
            None if kinds.len() < MOST || !matches!(guess, Guess::Number { .. }) => kinds.push((file, guess, 0)),
            None => {}
        }
    }
    let warning = |(file, guess, others): (&str, &Guess, usize)| match others {
        0 => guess.warning(file),
        _ => guess.warning(&format!("{file} (and {others} more)")),
    };
    kinds.into_iter().map(warning).collect()
}
