//! Keeps secrets out of messages and plans: the values that `env(…)` has given, wherever they have flowed, and the
//! passwords that a program spells out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env::VarError;
use std::sync::LazyLock;

use parking_lot::Mutex;
use regex::Regex;

/// Hiding every `1` or `on` would garble a message, and give such a value away as surely as showing it.
const SHORTEST_HIDDEN: usize = 3;

static SECRETS: Mutex<Vec<String>> = Mutex::new(Vec::new());
static VARIABLES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub fn read(name: &str) -> Result<String, VarError> {
    let value = std::env::var(name)?;
    remember(&value);
    VARIABLES.lock().insert(name.into(), value.clone());
    Ok(value)
}

pub fn remember(value: &str) {
    let mut secrets = SECRETS.lock();
    if value.len() >= SHORTEST_HIDDEN && !secrets.iter().any(|known| known == value) {
        secrets.extend([value.to_owned(), value.escape_debug().to_string()]);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

/// The same in two processes that have read the same variables.
pub fn digest() -> u64 {
    xxhash_rust::xxh3::xxh3_64(format!("{:?}", VARIABLES.lock()).as_bytes())
}

pub fn are_in_use() -> bool {
    !SECRETS.lock().is_empty()
}

pub fn hide(text: &str) -> String {
    let text = SECRETS.lock().iter().fold(text.to_owned(), |text, secret| text.replace(secret, "(secret)"));
    mask_passwords(&text).into_owned()
}

/// Stars out the passwords of URLs and of Kafka's options, byte for byte, so that places in the text stay right. They are
/// known by where they stand: hiding a password such as `postgres` wherever it occurs would give it away.
pub fn mask_passwords(text: &str) -> Cow<'_, str> {
    const PLACES: [&str; 6] = [
        r#"(?:postgres|redis|kafka)\(\s*["'](?:\w+:/+[^:/"'\n]*:([^"\n]+)|[^:/"'\n]*:([^/"\n][^"\n]*))@"#,
        r#"(?i:postgres|postgresql|redis|rediss)://[^:/\s"']*:([^\n"]+)@"#,
        r#"(?i:redis|rediss)://([^:/\s"]+)@"#,
        r#"(?:[?&]|["' ])(?:ssl)?password='([^'\n"]+)"#,
        r#"(?:[?&]|["' ])(?:ssl)?password=([^\s&"']+)"#,
        r#"(?:sasl|ssl)[._][\w.]*(?:pas\w*|pwd|secret|pem|config)[`"']?\s*[:=]\s*r?(?:"((?:[^"\\]|\\.)*)|'((?:[^'\\]|\\.)*))"#,
    ];
    static ANY: LazyLock<Regex> = LazyLock::new(|| Regex::new(&PLACES.join("|")).expect("the patterns are sound"));
    if !["@", "password", "sasl", "ssl"].iter().any(|hint| text.contains(hint)) {
        return text.into();
    }
    ANY.replace_all(text, |found: &regex::Captures| {
        let (whole, secret) = (found.get_match(), found.iter().skip(1).flatten().next().expect("each has a group"));
        let stars: String = secret.as_str().bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
        format!("{}{stars}{}", &text[whole.start()..secret.start()], &text[secret.end()..whole.end()])
    })
}

#[cfg(test)]
mod tests {
    use super::mask_passwords;

    #[test]
    fn passwords_are_starred_where_they_stand() {
        for (text, masked) in [
            (r#"postgres("postgres://me:p@s/é@db/postgres")"#, r#"postgres("postgres://me:******@db/postgres")"#),
            ("rediss://:abc@host postgres://h/d?password=xy&a=b", "rediss://:***@host postgres://h/d?password=**&a=b"),
            (r#"{`sasl.password`: "a\"b", sasl_password: 'c'}"#, r#"{`sasl.password`: "****", sasl_password: '*'}"#),
            (r#""postgres://me:a' b@h" "redis://abc@h""#, r#""postgres://me:****@h" "redis://***@h""#),
            (r#"{"sasl.password": "x"} "host=h password='a b'""#, r#"{"sasl.password": "*"} "host=h password='***'""#),
            (
                r#"kafka("u:pw@h") redis("redis:/:pw@h") postgres("postgres://me@h")"#,
                r#"kafka("u:**@h") redis("redis:/:**@h") postgres("postgres://me@h")"#,
            ),
            (r#"{password: string} redis://host:6379"#, r#"{password: string} redis://host:6379"#),
        ] {
            assert_eq!(mask_passwords(text), masked);
        }
    }
}
