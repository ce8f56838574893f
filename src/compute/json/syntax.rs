//! JSON's grammar. Each function takes the position where something starts, checks it, and gives where it ends.

use std::borrow::Cow;

use super::error::{JsonError, JsonErrorKind, JsonResult};
use super::search::{end_of_digits, end_of_plain_text};
use crate::data::MAX_NESTING;

/// Besides JSON's own words, those that Python and others write for floats that are not finite.
const WORDS: [&str; 6] = ["null", "true", "false", "NaN", "Infinity", "-Infinity"];

/// Some JSON text. Positions in it count bytes.
pub struct JsonText<'a> {
    text: &'a str,
    /// Whether a value may go on past a line end.
    multiline: bool,
}

/// A string as it is written.
#[derive(Clone, Copy)]
pub(super) struct Quoted {
    /// The opening quote.
    pub start: usize,
    /// Just after the closing quote.
    pub end: usize,
    pub has_escapes: bool,
}

/// What comes next in an object or an array.
pub(super) enum Next<T> {
    More(T),
    /// The position after the closing bracket.
    End(usize),
}

impl<'a> JsonText<'a> {
    /// Text in which each value must end on the line where it starts.
    pub fn lines(text: &'a str) -> Self {
        JsonText { text, multiline: false }
    }

    pub fn multiline(text: &'a str) -> Self {
        JsonText { text, multiline: true }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.text.as_bytes()
    }

    /// The byte here, or past the end a zero, which starts nothing.
    #[inline(always)]
    pub fn byte(&self, at: usize) -> u8 {
        self.bytes().get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn skip_space(&self, mut at: usize) -> usize {
        loop {
            match self.byte(at) {
                b'!'.. => return at,
                b' ' | b'\t' => at += 1,
                b'\n' | b'\r' if self.multiline => at += 1,
                _ => return at,
            }
        }
    }

    /// Whether there is no more text for a value here.
    #[inline(always)]
    fn ends_at(&self, at: usize) -> bool {
        at >= self.text.len() || (!self.multiline && matches!(self.byte(at), b'\n' | b'\r'))
    }

    /// Checks that only space lies between here and the end of the line, or of a multiline text, and gives that end.
    #[inline(always)]
    pub fn expect_end(&self, at: usize) -> JsonResult<usize> {
        let at = self.skip_space(at);
        if self.ends_at(at) { Ok(at) } else { Err(self.malformed(at, "text follows the JSON value")) }
    }

    /// The text of the value that starts here, which is `depth` brackets deep.
    pub fn value(&self, at: usize, depth: usize) -> JsonResult<&'a str> {
        Ok(&self.text[at..self.skip_value(at, depth)?])
    }

    #[inline(always)]
    pub(super) fn skip_value(&self, at: usize, depth: usize) -> JsonResult<usize> {
        match self.byte(at) {
            b'"' => Ok(self.string(at)?.end),
            b'0'..=b'9' => self.skip_unsigned(at),
            _ => self.skip_other(at, depth),
        }
    }

    fn skip_other(&self, at: usize, depth: usize) -> JsonResult<usize> {
        match self.byte(at) {
            b'{' => self.skip_object(at, self.deeper(at, depth)?),
            b'[' => self.skip_array(at, self.deeper(at, depth)?),
            b'-' if self.byte(at + 1).is_ascii_digit() => self.skip_unsigned(at + 1),
            _ => {
                let rest = &self.bytes()[at..];
                let word = WORDS.iter().find(|word| rest.starts_with(word.as_bytes()));
                word.map(|word| at + word.len()).ok_or_else(|| self.malformed(at, "expected a JSON value"))
            }
        }
    }

    fn skip_object(&self, start: usize, depth: usize) -> JsonResult<usize> {
        let mut at = start;
        loop {
            match self.member(at, at == start)? {
                Next::More((_, value)) => at = self.skip_value(value, depth)?,
                Next::End(end) => return Ok(end),
            }
        }
    }

    fn skip_array(&self, start: usize, depth: usize) -> JsonResult<usize> {
        let mut at = start;
        loop {
            match self.item(at, at == start, b']')? {
                Next::More(value) => at = self.skip_value(value, depth)?,
                Next::End(end) => return Ok(end),
            }
        }
    }

    /// The depth inside the bracket that is here.
    #[inline(always)]
    pub(super) fn deeper(&self, at: usize, depth: usize) -> JsonResult<usize> {
        const TOO_DEEP: &str = "JSON nests more than 200 levels deep, the limit of nesting";
        if depth < MAX_NESTING { Ok(depth + 1) } else { Err(self.malformed(at, TOO_DEEP)) }
    }

    /// Where the next item before `closer` starts. `at` is the opening bracket if `first`, or else the end of an item.
    #[inline(always)]
    pub(super) fn item(&self, at: usize, first: bool, closer: u8) -> JsonResult<Next<usize>> {
        let at = self.skip_space(at + usize::from(first));
        match self.byte(at) {
            byte if byte == closer => Ok(Next::End(at + 1)),
            _ if first => Ok(Next::More(at)),
            b',' => Ok(Next::More(self.skip_space(at + 1))),
            _ if closer == b'}' => Err(self.malformed(at, "expected `,` or `}`")),
            _ => Err(self.malformed(at, "expected `,` or `]`")),
        }
    }

    /// As [`JsonText::item`], for an object: the next key, and where its value starts.
    #[inline(always)]
    pub(super) fn member(&self, at: usize, first: bool) -> JsonResult<Next<(Quoted, usize)>> {
        let key = match self.item(at, first, b'}')? {
            Next::More(at) if self.byte(at) == b'"' => self.string(at)?,
            Next::More(at) => return Err(self.malformed(at, "expected a key in double quotes")),
            Next::End(end) => return Ok(Next::End(end)),
        };
        let colon = self.skip_space(key.end);
        if self.byte(colon) != b':' {
            return Err(self.malformed(colon, "expected `:` after the key"));
        }
        Ok(Next::More((key, self.skip_space(colon + 1))))
    }

    /// Skips a number whose first digit is here.
    #[inline(always)]
    fn skip_unsigned(&self, start: usize) -> JsonResult<usize> {
        let mut at = end_of_digits(self.bytes(), start);
        // One test rather than two, since numbers of one digit come and go at random.
        if (self.byte(start) == b'0') as usize * (at - start) > 1 {
            return Err(self.malformed(start, "a JSON number cannot have a leading zero"));
        }
        if self.byte(at) == b'.' {
            at = self.skip_digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.skip_digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    #[inline(always)]
    fn skip_digits(&self, at: usize) -> JsonResult<usize> {
        let end = end_of_digits(self.bytes(), at);
        if end > at { Ok(end) } else { Err(self.malformed(at, "expected a digit")) }
    }

    /// The string whose opening quote is here.
    #[inline(always)]
    pub(super) fn string(&self, start: usize) -> JsonResult<Quoted> {
        let at = end_of_plain_text(self.bytes(), start + 1);
        if self.byte(at) == b'"' {
            return Ok(Quoted { start, end: at + 1, has_escapes: false });
        }
        Ok(Quoted { start, end: self.skip_escaped_rest(at)?, has_escapes: true })
    }

    fn skip_escaped_rest(&self, mut at: usize) -> JsonResult<usize> {
        loop {
            at += match (self.byte(at), self.byte(at + 1)) {
                (b'"', _) => return Ok(at + 1),
                (b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => 2,
                (b'\\', b'u') if code_unit(self.bytes(), at).is_some() => 6,
                (b'\\', _) => return Err(self.malformed(at + 1, "JSON has no such escape")),
                _ => return Err(self.malformed(at, "a control character in a JSON string must be escaped")),
            };
            at = end_of_plain_text(self.bytes(), at);
        }
    }

    #[inline(always)]
    pub(super) fn between_quotes(&self, string: Quoted) -> &'a str {
        &self.text[string.start + 1..string.end - 1]
    }

    /// What the string says.
    #[inline(always)]
    pub(super) fn unquote(&self, string: Quoted) -> JsonResult<Cow<'a, str>> {
        if !string.has_escapes {
            return Ok(Cow::Borrowed(self.between_quotes(string)));
        }
        let mut unescaped = String::new();
        self.unescape(string, &mut unescaped)?;
        Ok(Cow::Owned(unescaped))
    }

    /// As [`JsonText::unquote`], but a key that is no text spoils its whole object.
    #[inline(always)]
    pub(super) fn unquote_key(&self, key: Quoted) -> JsonResult<Cow<'a, str>> {
        self.unquote(key).map_err(|error| self.malformed(error.at, error.problem.reason()))
    }

    /// Appends what the string says.
    pub(super) fn unescape(&self, string: Quoted, out: &mut String) -> JsonResult<()> {
        const HALF_PAIR: JsonErrorKind =
            JsonErrorKind::Misfit("the string has half of a surrogate pair, which is no character");
        let mut rest = self.between_quotes(string);
        while let Some(escape) = memchr::memchr(b'\\', rest.as_bytes()) {
            let (character, length) =
                escaped_character(&rest.as_bytes()[escape..]).ok_or_else(|| HALF_PAIR.at(string.start))?;
            out.push_str(&rest[..escape]);
            out.push(character);
            rest = &rest[escape + length..];
        }
        out.push_str(rest);
        Ok(())
    }

    #[cold]
    fn malformed(&self, at: usize, reason: &'static str) -> Box<JsonError> {
        JsonErrorKind::Malformed(if self.ends_at(at) { "the JSON value is unfinished" } else { reason }).at(at)
    }
}

/// The character that the escape at the start stands for, and the escape's length.
fn escaped_character(bytes: &[u8]) -> Option<(char, usize)> {
    let character = match bytes[1] {
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let units = [0, 6].into_iter().map_while(|at| code_unit(bytes, at));
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        itself => char::from(itself),
    };
    Some((character, 2))
}

/// The value of a `\uXXXX` that starts here.
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
