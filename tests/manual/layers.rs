//! The table of modules in `docs/internals.md` is also the order in which they may import each other.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each module's row in the table.
fn layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(format!("{ROOT}/docs/internals.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| line.starts_with('|'));
    let mut layers = BTreeMap::new();
    for (layer, row) in rows.skip(2).enumerate() {
        for module in row.split('|').nth(1).unwrap().split(',') {
            layers.insert(module.trim().trim_matches('`').to_owned(), layer);
        }
    }
    layers
}

#[test]
fn a_module_imports_only_from_the_rows_above_it() {
    let layers = layers();
    let import = Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap();
    let sources = Path::new(ROOT).join("src");
    for path in glob::glob(&format!("{ROOT}/src/*/**/*.rs")).unwrap().map(Result::unwrap) {
        let name = path.strip_prefix(&sources).unwrap().to_str().unwrap();
        if name.contains("test") {
            continue;
        }
        let module = name.split('/').next().unwrap();
        let layer = layers.get(module).unwrap_or_else(|| panic!("the table lacks `{module}`"));
        let text = fs::read_to_string(&path).unwrap();
        let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for found in import.captures_iter(without_tests) {
            for imported in found[1].split(|c: char| !c.is_alphanumeric()).filter(|word| *word != module) {
                assert!(layers.get(imported).is_none_or(|other| other < layer), "{name} imports `{imported}`");
            }
        }
    }
}
