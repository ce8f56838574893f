//! All that wrong programs are told. A file in `diagnostics/` has programs with `---` between them, and a snapshot.

use crate::support::Folder;

#[test]
fn messages() {
    insta::glob!("diagnostics/*.txt", |path| {
        let folder = Folder::with(&[("t.csv", "id,city,price,day\n1,Oslo,2.5,2024-01-31\n")]);
        let told = |program: &str| {
            folder.write("p.trq", program);
            let outcome = folder.trq(&["check", "p.trq"]);
            outcome.exits(if outcome.stderr.starts_with("warning") { 0 } else { 2 }, &[]);
            outcome.stderr
        };
        let messages: Vec<String> = std::fs::read_to_string(path).unwrap().split("\n---\n").map(told).collect();
        insta::with_settings!({snapshot_path => "diagnostics", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!("messages", messages.join("---\n"));
        });
    });
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let floods = [
        "from range(1) | filter ;".repeat(5000),
        format!("from range(1){}", " | where x".repeat(5000)),
        format!("from range(1){}", " | filter x".repeat(5000)),
        format!("from range(1) | each y = [{}]", "x, ".repeat(5000)),
        "@ ".repeat(5000),
    ];
    for program in floods {
        let outcome = Folder::with(&[("p.trq", &program)]).trq(&["check", "p.trq"]);
        outcome.exits(2, &["only the first 20 errors"]);
        assert_eq!(outcome.stderr.matches("error: ").count(), 20);
    }
}
