//! Random damage to a sample.

use fastrand::Rng;

/// Makes one to three changes. Most take whole words, since a changed byte seldom gets far.
pub fn mutate(samples: &[impl AsRef<[u8]>], dictionary: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut pieces = words(random.choice(samples).unwrap().as_ref());
    for _ in 0..random.choice([1, 1, 1, 2, 3]).unwrap() {
        let donor = words(random.choice(samples).unwrap().as_ref());
        let at = random.usize(..=pieces.len());
        let (one, several) = (at..(at + 1).min(pieces.len()), at..(at + random.usize(1..12)).min(pieces.len()));
        let (removed, added) = match random.u32(..12) {
            0 => (one, Vec::new()),
            1 => (several, Vec::new()),
            2 => (at..at, pieces[several].repeat(random.choice([1, 2, 250]).unwrap())),
            3 => (at..at, donor.iter().copied().skip(random.usize(..=donor.len())).take(random.usize(1..12)).collect()),
            4 => (at..at, vec![*random.choice(dictionary).unwrap()]),
            5 | 6 => (one, vec![*random.choice(dictionary).unwrap()]),
            7 => (at..pieces.len(), Vec::new()),
            _ => {
                let kind = pieces.get(at).map(|piece| class(piece[0]));
                let alike = pieces.iter().chain(&donor).chain(dictionary).filter(|word| Some(class(word[0])) == kind);
                (one, random.choice(alike.copied().collect::<Vec<_>>()).into_iter().collect())
            }
        };
        pieces.splice(removed, added);
    }
    let mut bytes = pieces.concat();
    if !bytes.is_empty() && random.u32(..10) == 0 {
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
    }
    bytes
}

#[derive(PartialEq)]
enum ByteClass {
    Digit,
    Letter,
    Space,
    Sign,
}

fn class(byte: u8) -> ByteClass {
    match byte {
        b'0'..=b'9' => ByteClass::Digit,
        b'a'..=b'z' | b'A'..=b'Z' | b'_' | 128.. => ByteClass::Letter,
        b' ' | b'\n' | b'\r' | b'\t' => ByteClass::Space,
        _ => ByteClass::Sign,
    }
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    let continues = |&a: &u8, &b: &u8| {
        matches!(
            (class(a), class(b)),
            (ByteClass::Letter, ByteClass::Letter) | (ByteClass::Letter | ByteClass::Digit, ByteClass::Digit)
        )
    };
    text.chunk_by(continues).collect()
}
