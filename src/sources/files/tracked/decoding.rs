//! How the bytes of a tracked file become its text, which is decided once and stored with its entry.
//!
//! Offsets and fingerprints count decoded text, so a file must be decoded the same way for as long as it is known. A new
//! guess would not do that: `caf\xe9` is Windows-1252, until a line of UTF-8 is appended. ASCII reads the same either way,
//! so an entry gets its [`Decoding`] when the first other byte is read.

use std::ops::Not;
use std::sync::Arc;

use encoding_rs::Encoding;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::storage::InputFile;
use crate::storage::encoding::{Basis, Charset};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoding {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    encoding: &'static Encoding,
    /// Whether it is from `encoding:`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_given: bool,
    /// Whether the NULs at the file's start count as text, as they did for the release that began to read it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub keeps_hole: bool,
}

impl Decoding {
    pub fn of(charset: Charset) -> Decoding {
        Decoding { encoding: charset.encoding, is_given: charset.basis == Basis::Given, keeps_hole: false }
    }

    pub fn detected(encoding: &'static Encoding) -> Decoding {
        Decoding::of(Charset::detected(encoding))
    }

    /// The text of a regular file.
    pub fn apply(self, stored: &InputFile) -> Arc<InputFile> {
        let charset = if self.is_given { Charset::given(self.encoding) } else { Charset::detected(self.encoding) };
        if self.keeps_hole {
            stored.decoded(charset)
        } else {
            stored.without_hole(Some(self.encoding)).decoded(charset)
        }
    }
}

fn write_name<S: Serializer>(encoding: &&'static Encoding, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(encoding.name())
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Encoding, D::Error> {
    let name = String::deserialize(deserializer)?;
    Encoding::for_label(name.as_bytes()).ok_or_else(|| D::Error::custom(format!("no encoding is called {name}")))
}
