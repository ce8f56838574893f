//! The values that `env(…)` has given, so that no message or plan shows one, wherever it has flowed.

use std::env::VarError;

use parking_lot::Mutex;

/// Hiding every `1` or `on` would garble a message, and give such a value away as surely as showing it.
const SHORTEST_HIDDEN: usize = 3;

static SECRETS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn read(name: &str) -> Result<String, VarError> {
    let value = std::env::var(name)?;
    let mut secrets = SECRETS.lock();
    if value.len() >= SHORTEST_HIDDEN && !secrets.contains(&value) {
        secrets.extend([value.clone(), value.escape_debug().to_string()]);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
    Ok(value)
}

pub fn hide(text: &str) -> String {
    SECRETS.lock().iter().fold(text.to_owned(), |text, secret| text.replace(secret, "(secret)"))
}
