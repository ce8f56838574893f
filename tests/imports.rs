//! `import`.

use crate::support::Folder;

const FILES: [(&str, &str); 3] = [
    ("app/lib/rates.trq", "param rate = 2;\nfn rate() = $rate # no semicolon, and no line end"),
    ("app/lib/money.trq", "import 'rates.trq';\nfn gross(x) = x * rate();\nfrom range(9);\ntest own();\n"),
    ("app/p.trq", "import 'lib/money.trq'; import './lib/../lib/rates.trq';\nfrom range(1, 3) | map g = gross(n)"),
];

#[test]
fn definitions_come_once_and_pipelines_stay_behind() {
    let folder = Folder::with(&FILES);
    folder.trq(&["run", "app/p.trq"]).has_rows("g / 2 / 4");
    folder.trq(&["run", "app/p.trq", "-p", "rate=5", "--processes", "2"]).has_rows("g / 5 / 10");
    folder.run("import 'app/lib/money.trq'; from range(1, 2) | map g = gross(n)").has_rows("g / 2");
}

#[test]
fn messages_point_into_the_file_that_is_wrong() {
    let folder = Folder::with(&FILES);
    for (rates, status, parts) in [
        ("\nfn rate() = 2 +;", 2, &["app/lib/rates.trq:2:"][..]),
        ("\n\nfn rate() = sqr(2);", 2, &["app/lib/rates.trq:3:13", "did you mean `sqrt`"]),
        ("fn rate() = 1 // (txid() - 1);", 1, &["app/lib/rates.trq:1:", "division by zero"]),
        ("import '../p.trq';", 2, &["circle", "app/p.trq → app/lib/money.trq → app/lib/rates.trq → app/p.trq"]),
        ("import 'none.trq';", 2, &["cannot import app/lib/none.trq", "app/lib/rates.trq:1:8"]),
    ] {
        folder.write("app/lib/rates.trq", rates);
        folder.trq(&["run", "app/p.trq"]).exits(status, parts);
    }
}

#[test]
fn moving_a_function_into_a_library_does_not_change_a_state() {
    let folder = Folder::with(&[("lib.trq", "fn twice(x) = 2 * x;")]);
    let rest = |end| {
        format!(
            "state s = sqlite('s.db'); from range({end}) | persistent_aggregate t = sum(twice(n)) into s | project t"
        )
    };
    folder.run(&format!("fn twice(x) = 2 * x; {}", rest(3))).has_rows("t / 6");
    folder.run(&format!("import 'lib.trq'; {}", rest(4))).has_rows("t / 12");
}
