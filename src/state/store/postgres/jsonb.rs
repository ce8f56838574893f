//! Keeps a list or a record exact in a `jsonb` column. This is a stored format.
//!
//! The type `json` would keep any text, but has no equality, without which a logical replica cannot apply an update.
//! `jsonb` refuses a NUL, so that is escaped as in a `text` column. It drops the sign of `-0.0`, so that is written as a
//! string, as NaN is.

use std::borrow::Cow;

use super::cells::{self, ESCAPE};

const NUL: &str = r"\u0000";
const NEGATIVE_ZERO: &[u8] = b"-0.0";

/// Rewrites the JSON that `out` has from `start` on.
pub fn escape(out: &mut Vec<u8>, start: usize) {
    let mut buffer = [0; 3];
    let escape = ESCAPE.encode_utf8(&mut buffer).as_bytes();
    if memchr::memchr3(b'\\', b'-', escape[0], &out[start..]).is_none() {
        return;
    }
    let json = out.split_off(start);
    let mut rest = &json[..];
    let mut is_in_string = false;
    while let Some(&first) = rest.first() {
        let length = match first {
            b'\\' if rest.starts_with(NUL.as_bytes()) => {
                out.extend_from_slice(escape);
                out.push(b'0');
                NUL.len()
            }
            b'\\' => {
                out.extend_from_slice(&rest[..2]);
                2
            }
            b'-' if !is_in_string && starts_with_negative_zero(rest) => {
                out.extend_from_slice(br#""-0.0""#);
                NEGATIVE_ZERO.len()
            }
            _ => {
                if rest.starts_with(escape) {
                    out.extend_from_slice(escape);
                }
                is_in_string ^= first == b'"';
                out.push(first);
                1
            }
        };
        rest = &rest[length..];
    }
}

fn starts_with_negative_zero(json: &[u8]) -> bool {
    matches!(json.strip_prefix(NEGATIVE_ZERO), Some([b',' | b']' | b'}', ..]))
}

pub fn unescape(json: &str) -> Cow<'_, str> {
    match cells::unescape(json) {
        Cow::Owned(with_nuls) => with_nuls.replace('\0', NUL).into(),
        unchanged => unchanged,
    }
}
