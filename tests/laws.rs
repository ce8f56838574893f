//! `trq check` tries the laws of each combiner.

use crate::support::{Folder, Outcome};

const INTS: &str = "from range(3) | aggregate y = c(n)";
const FLOATS: &str = "from range(3) | aggregate y = c(n / 2)";
const TEXTS: &str = "from range(3) | aggregate y = c(string(n))";

fn check(clauses: &str, pipeline: &str) -> Outcome {
    Folder::new().trq(&["check", "-e", &format!("combiner c(x) {{\n{clauses}\n}};\n{pipeline}")])
}

/// It gives one warning for each of `laws`, in that order, and no other.
#[track_caller]
fn warns(outcome: &Outcome, laws: &[&str]) {
    outcome.exits(0, &[]);
    let warnings: Vec<&str> = outcome.stderr.lines().filter(|line| line.starts_with("warning")).collect();
    assert_eq!(warnings.len(), laws.len(), "{}", outcome.stderr);
    for (warning, law) in warnings.iter().zip(laws) {
        assert!(warning.contains(law) && warning.contains("depend on partitioning"), "{warning}");
    }
}

#[test]
fn a_mean_of_means_is_not_associative() {
    let outcome = check(
        "init = x, combine(a, b) = if a is null then b else if b is null then a else (a + b) / 2, zero = null",
        INTS,
    );
    warns(&outcome, &["associative"]);
    outcome.exits(0, &["combine(combine(1.0, 1.0), 2.0) is 1.5, but combine(1.0, combine(1.0, 2.0)) is 1.25"]);
    assert!(outcome.text().contains("y: float"));
}

#[test]
fn joining_text_is_not_commutative() {
    let outcome = check("init = x,\ncombine(a, b) = a + b,\nzero = ''", TEXTS);
    warns(&outcome, &["commutative"]);
    outcome.exits(0, &["-e:3:17", r#"combine("a", "b") is "ab", but combine("b", "a") is "ba""#, "reducer"]);
}

#[test]
fn zero_is_no_identity_for_the_greatest_of_negative_numbers() {
    let outcome = check("init = x,\ncombine(a, b) = greatest(a, b),\nzero = 0", INTS);
    warns(&outcome, &["identity"]);
    outcome.exits(0, &["-e:4:8", "combine(0, -1) is 0, not -1"]);
}

#[test]
fn each_broken_law_is_named_once_however_often_the_combiner_is_used() {
    let uses = "from range(3) | aggregate y = c(n), z = c(n + 1), w = c(n / 2)";
    warns(&check("init = x, combine(a, b) = a - b, zero = 0", uses), &["associative", "commutative", "identity"]);
}

#[test]
fn a_combiner_is_tried_with_the_types_of_each_use() {
    let clauses = "init = x, combine(a, b) = (a + b) ?? a ?? b, zero = null";
    warns(&check(clauses, INTS), &[]);
    warns(&check(clauses, "from range(3) | aggregate y = c(n), z = c([n])"), &["commutative"]);
}

#[test]
fn a_tie_between_records_is_found() {
    let clauses = "init = x, combine(a, b) = if a is null or b.at > a.at then b else a, zero = null";
    let latest = "from range(3) | group_by n | partition_aggregate y = c({at: from_unix(n), n: n})";
    warns(&check(clauses, latest), &["commutative"]);
}

#[test]
fn a_combiner_that_nothing_uses_is_tried_on_ints() {
    warns(&check("init = x, combine(a, b) = a + b, zero = 1", "from range(1)"), &["identity"]);
    warns(&check("init = upper(x), combine(a, b) = a + b, zero = 'a'", "from range(1)"), &[]);
}

#[test]
fn lawful_combiners_draw_no_warning() {
    let mean = "init = {s: x, n: 1}, combine(a, b) = {s: a.s + b.s, n: a.n + b.n}, zero = {s: 0, n: 0},
                finish(a) = if a.n > 0 then a.s / a.n else null";
    for (clauses, pipeline) in [
        ("init = length(x), combine(a, b) = greatest(a, b), zero = 0", TEXTS),
        ("init = x, combine(a, b) = a * b, zero = 1", INTS),
        (mean, INTS),
        (mean, FLOATS),
        (mean, "from range(3) | aggregate y = c(decimal(n, 3, 2))"),
        ("init = x, combine(a, b) = least(a, b), zero = null", "from range(3) | aggregate y = c(from_unix(n))"),
        // These differ only by rounding, or by NaN.
        ("init = x / 7, combine(a, b) = a + b, zero = 0", FLOATS),
        ("init = ln(x), combine(a, b) = a + b, zero = 0", FLOATS),
        ("init = abs(x), combine(a, b) = sqrt(a * a + b * b), zero = 0", FLOATS),
        // These fail on some samples.
        ("init = x * 1_000_000_000, combine(a, b) = a * b, zero = 1", INTS),
        ("init = int(x), combine(a, b) = a + b, zero = 0", TEXTS),
        // No answer shows the order of this list.
        ("init = [x], combine(a, b) = a + b, zero = [], finish(all) = length(all)", INTS),
    ] {
        warns(&check(clauses, pipeline), &[]);
    }
}
