//! What commits have replaced, so that a view can put it back in what it reads.

use foldhash::HashMap;

use crate::state::packed::Entries;

/// One hash as a commit found it.
pub struct Replaced {
    pub hash: String,
    /// `None` if the commit deletes the whole hash.
    pub len: Option<u64>,
    pub fields: Entries,
}

const ABSENT: u64 = u64::MAX;

pub fn to_bytes(all: &[Replaced]) -> Vec<u8> {
    fn put(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
        out.extend(bytes.map_or(ABSENT, |bytes| bytes.len() as u64).to_le_bytes());
        out.extend_from_slice(bytes.unwrap_or_default());
    }
    let mut out = Vec::new();
    for Replaced { hash, len, fields } in all {
        put(Some(hash.as_bytes()), &mut out);
        out.extend([len.unwrap_or(ABSENT), fields.len() as u64].map(u64::to_le_bytes).as_flattened());
        fields.iter().for_each(|(field, value)| [Some(field), value].into_iter().for_each(|it| put(it, &mut out)));
    }
    out
}

/// The hashes that have changed since a view was opened, as they were then.
#[derive(Default)]
pub struct Past(HashMap<String, PastHash>);

pub struct PastHash {
    pub len: Option<u64>,
    pub fields: HashMap<Vec<u8>, Option<Vec<u8>>>,
    pub was_deleted: bool,
}

impl Past {
    pub fn of(&self, hash: &str) -> Option<&PastHash> {
        self.0.get(hash)
    }

    /// Takes the commits in their order, so what the first has replaced counts. `None` if the bytes are damaged.
    pub fn add(&mut self, mut bytes: &[u8]) -> Option<()> {
        fn number(bytes: &mut &[u8]) -> Option<Option<u64>> {
            let number = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
            Some((number != ABSENT).then_some(number))
        }
        fn piece(bytes: &mut &[u8]) -> Option<Option<Vec<u8>>> {
            number(bytes)?.map_or(Some(None), |len| Some(Some(bytes.split_off(..len as usize)?.to_vec())))
        }
        while !bytes.is_empty() {
            let (hash, len) = (String::from_utf8(piece(&mut bytes)??).ok()?, number(&mut bytes)?);
            let past = self.0.entry(hash).or_insert(PastHash { len, fields: HashMap::default(), was_deleted: false });
            past.was_deleted |= len.is_none();
            for _ in 0..number(&mut bytes)?? {
                let (field, value) = (piece(&mut bytes)??, piece(&mut bytes)?);
                past.fields.entry(field).or_insert(value);
            }
        }
        Some(())
    }
}
