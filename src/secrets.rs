//! The values that `env(…)` has given, so that no message or plan shows one, wherever it has flowed.

use std::env::VarError;

use parking_lot::Mutex;

/// Hiding every `1` or `on` would garble a message, and give such a value away as surely as showing it.
const SHORTEST_HIDDEN: usize = 3;

static SECRETS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn read(name: &str) -> Result<String, VarError> {
    std::env::var(name).inspect(|value| remember(value))
}

pub fn remember(value: &str) {
    let mut secrets = SECRETS.lock();
    if value.len() >= SHORTEST_HIDDEN && !secrets.iter().any(|known| known == value) {
        secrets.extend([value.to_owned(), value.escape_debug().to_string()]);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

pub fn are_in_use() -> bool {
    !SECRETS.lock().is_empty()
}

pub fn hide(text: &str) -> String {
    SECRETS.lock().iter().fold(text.to_owned(), |text, secret| text.replace(secret, "(secret)"))
}
