//! Keeps secrets out of messages and plans: the values that `env(…)` has given, wherever they have flowed, and the
//! passwords that are written in a program.
//!
//! With `KEY=hunter2`, the failure of `int(env("KEY"))` quotes `"(secret)"`. The URL `postgres://me:hunter2@db` is
//! shown as `postgres://me:*******@db`.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::env::VarError;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::{Captures, Match, Regex};

/// Hiding every `1` or `on` would garble a message, and give such a value away as surely as showing it.
const MIN_SECRET_BYTES: usize = 3;

/// The secrets of one program. The binder adds to them, and whatever shows text hides them. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<KnownSecrets>>);

#[derive(Default)]
struct KnownSecrets {
    /// Longest first, so that a secret which contains another is hidden whole.
    values: Vec<String>,
    /// The environment variables that were read, by name.
    variables: BTreeMap<String, String>,
}

impl Secrets {
    /// Reads an environment variable, whose value is a secret from then on.
    pub fn read_variable(&self, name: &str) -> Result<String, VarError> {
        let value = std::env::var(name)?;
        self.add(&value);
        self.0.lock().variables.insert(name.into(), value.clone());
        Ok(value)
    }

    pub fn add(&self, value: &str) {
        let values = &mut self.0.lock().values;
        if value.len() >= MIN_SECRET_BYTES && !values.iter().any(|known| known == value) {
            // A message may quote the value with escapes.
            values.extend([value.to_owned(), value.escape_debug().to_string()]);
            values.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().values.is_empty()
    }

    /// The same in two processes that have read the same values from the same variables.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{:?}", self.0.lock().variables).as_bytes())
    }

    /// The text without these secrets, and without any password.
    pub fn hide(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0.lock().values {
            text = text.replace(secret, "(secret)");
        }
        mask_passwords(&text).into_owned()
    }
}

/// Shows none of them.
impl std::fmt::Debug for Secrets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// Stars out the passwords of URLs and of Kafka's options, byte for byte, so that spans in the text stay right.
///
/// They are known by where they stand: hiding a password such as `postgres` wherever it occurs would give it away.
pub fn mask_passwords(text: &str) -> Cow<'_, str> {
    if text.contains("param") {
        return mask_addresses_and_options(&mask_param_defaults(text)).into_owned().into();
    }
    mask_addresses_and_options(text)
}

/// Stars out the default of each param that is named like a password, or is used where one stands.
fn mask_param_defaults(text: &str) -> Cow<'_, str> {
    static DEFAULT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\bparam\s+(\w+)[^=;]*=\s*r?(?:"((?:[^"\\]|\\.)*)|'((?:[^'\\]|\\.)*))"#)
            .expect("the pattern is valid")
    });
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)passw|passphrase|secret|credential|api_?key|(^|_)token$|(^|_)(pass|pwd?)($|_)")
            .expect("the pattern is valid")
    });
    // Before the `@` of a URL, after `password=` in one, or as the value of one of Kafka's options.
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\$(\w+)\s*\+\s*["']@|(?:password|secret|pem)[`"']?\s*[:=]\s*(?:["']\s*\+\s*)?\$(\w+)"#)
            .expect("the pattern is valid")
    });
    let used: Vec<&str> = USE.captures_iter(text).map(|found| last_group(&found).as_str()).collect();
    DEFAULT.replace_all(text, |found: &Captures| {
        let is_login = |default: &str| {
            default.split_once('@').is_some_and(|(login, _)| login.contains(':') && !login.contains("://"))
        };
        let name = &found[1];
        if NAME.is_match(name) || used.contains(&name) || is_login(last_group(found).as_str()) {
            star_last_group(text, found)
        } else {
            found[0].to_owned()
        }
    })
}

fn mask_addresses_and_options(text: &str) -> Cow<'_, str> {
    // The one group that takes part in a match is the password.
    const PATTERNS: [&str; 8] = [
        // The address of a store or a broker, even with its scheme missing or misspelt.
        r#"(?:postgres|redis|kafka)\(\s*["'](?:\w+:/+[^:/"'\n]*:([^"\n]+)|[^:/"'\n]*:([^/"\n][^"\n]*))@"#,
        // `scheme://user:password@` and `redis://password@`, anywhere.
        r#"(?i:postgres|postgresql|redis|rediss)://[^:/\s"']*:([^\n"]+)@"#,
        r#"\w://[^:/\s"']*:([^\s"/]+)@"#,
        r#"(?i:redis|rediss)://([^:?\s"]+)@"#,
        // PostgreSQL's `password=`, with quotes and without.
        r#"(?:[?&]|["' ])(?:ssl)?password='([^'\n"]+)"#,
        r#"(?:[?&]|["' ])(?:ssl)?password=([^\s&"']+)"#,
        // The signature of a URL that is signed in advance.
        r#"[?&](?i:x-amz-signature|x-amz-security-token|x-goog-signature|signature|sig|(?:access_)?token)=([^\s&"':]+)"#,
        // Kafka's options, such as `sasl.password` and `ssl.key.pem`.
        r#"(?:sasl|ssl)[._][\w.]*(?:pas\w*|pwd|secret|pem|config)[`"']?\s*[:=]\s*r?(?:"((?:[^"\\]|\\.)*)|'((?:[^'\\]|\\.)*))"#,
    ];
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&PATTERNS.join("|")).expect("the patterns are valid"));
    // Most texts have no password, and this saves compiling the patterns for them.
    let has_query = text.contains("http") && text.contains('?');
    if !has_query && !["@", "password", "sasl", "ssl"].iter().any(|hint| text.contains(hint)) {
        return text.into();
    }
    PASSWORD.replace_all(text, |found: &Captures| star_last_group(text, found))
}

fn last_group<'t>(found: &Captures<'t>) -> Match<'t> {
    found.iter().flatten().last().expect("a match is its own first group")
}

/// The text of a match, with stars for the last group that took part in it.
fn star_last_group(text: &str, found: &Captures) -> String {
    let (whole, secret) = (found.get_match(), last_group(found));
    let stars: String = secret.as_str().bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
    format!("{}{stars}{}", &text[whole.start()..secret.start()], &text[secret.end()..whole.end()])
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
            (r#"param db_pass = "abc"; param passengers = "7""#, r#"param db_pass = "***"; param passengers = "7""#),
            (r#"param token = "abc"; param tokens = "a b""#, r#"param token = "***"; param tokens = "a b""#),
            (r#"param p: string = 'ab'; "me:" + $p + "@h""#, r#"param p: string = '**'; "me:" + $p + "@h""#),
            (r#"param p = "ab"; {`sasl.password`: $p}"#, r#"param p = "**"; {`sasl.password`: $p}"#),
            (
                r#"param a = "u:p@h"; param b = "postgress://u:p@h""#,
                r#"param a = "*****"; param b = "postgress://u:*@h""#,
            ),
            (r#"{password: string} redis://host:6379"#, r#"{password: string} redis://host:6379"#),
        ] {
            assert_eq!(mask_passwords(text), masked);
        }
    }
}
