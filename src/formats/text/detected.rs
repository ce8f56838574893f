//! Telling the user what was detected in a source's files.

use std::collections::HashMap;

use crate::storage::InputFile;
use crate::storage::encoding::Basis;

/// Each file's encoding and other facts, once each. A fact that holds for only some files says which.
pub fn summarize<'a>(files: impl ExactSizeIterator<Item = (&'a InputFile, &'a [String])>) -> Vec<String> {
    let total = files.len();
    let mut firsts: Vec<(String, &str)> = Vec::new();
    let mut counts: HashMap<String, usize> = HashMap::new();
    for (file, facts) in files {
        let charset = Some(file.charset()).filter(|charset| !charset.is_utf8() && charset.basis != Basis::Given);
        let encoding = charset.map(|charset| format!("encoding: \"{}\"", charset.encoding.name().to_lowercase()));
        for fact in encoding.into_iter().chain(facts.iter().cloned()) {
            let count = counts.entry(fact.clone()).or_default();
            if *count == 0 {
                firsts.push((fact, &file.name));
            }
            *count += 1;
        }
    }
    let describe = |(fact, file): (String, &str)| match counts[&fact] {
        count if count == total => fact,
        1 => format!("{fact} ({file})"),
        count => format!("{fact} ({file} and {} more)", count - 1),
    };
    firsts.into_iter().map(describe).collect()
}
