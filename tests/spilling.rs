//! Work that is larger than the memory limit gives the same rows, and leaves no file.

use crate::support::{Folder, Outcome, trq};

const ROWS: &str =
    "from range(150_000) | each k = n * 7919 % 100_003, text = 'a text that is too long for a view, ' + string(k)";
const LIMIT: [&str; 4] = ["--memory-limit", "16MiB", "--threads", "2"];

fn spilling_to(directory: &str, folder: &Folder, program: &str) -> Outcome {
    let mut command = trq(folder.path(), &[&["run", "-e", program], &LIMIT[..]].concat());
    Outcome::of(command.env("TMPDIR", folder.path().join(directory)), b"")
}

#[track_caller]
fn spills(program: &str) {
    let folder = Folder::new();
    spilling_to("missing", &folder, program).exits(1, &["cannot spill", "missing", "--memory-limit"]);
    assert!(spilling_to("", &folder, program).text() == folder.run(program).text(), "from {program}");
    assert_eq!(folder.names(""), [""; 0]);
}

#[test]
fn a_sort_stays_stable() {
    spills(&format!("{ROWS} | sort k % 3 == 0, if k % 3 == 0 then null else text desc"));
}

#[test]
fn a_large_top_n() {
    spills(&format!("{ROWS} | take 140_000 by k"));
}

#[test]
fn rows_that_wait_for_their_order() {
    spills(&format!("{ROWS} | partition k | parallelism_hint 3"));
}

#[test]
fn groups_of_combiners_and_of_reducers() {
    for items in ["count(), low = min(n)", "all = collect(n), last(n)"] {
        spills(&format!(
            "{ROWS} | group_by text | aggregate {items} | each t = to_json({{k: text}}) | take 9 by length(t) % 2, t"
        ));
    }
}

#[test]
fn groups_that_go_on_from_a_state_count_it_once() {
    let batched = ROWS.replace("150_000", "240_000, batch: 120_000");
    spills(&format!(
        "state s = memory(); {batched} | group_by key = text + text + text | persistent_aggregate count() into s | aggregate sum(count)"
    ));
}

#[test]
fn groups_of_an_aggregator_and_of_a_top() {
    let running = "aggregator running(x) { init = 0, aggregate(s) = s * 3 + x, complete(s) = [s] };";
    spills(&format!("{running} {ROWS} | group_by text | aggregate s in running(n) | aggregate count(), sum(s)"));
    spills(&format!("{ROWS} | group_by text | max_by n % 2 | aggregate count(), sum(n), max(text)"));
}

#[test]
fn one_group_with_more_values_than_fit() {
    spills(
        "from range(700_000) | each x = n * 7919 % 500_009 - 1000 | group_by few = n < 5
        | aggregate count_distinct(x), median(x), q = quantile(x, 0.123) | sort few",
    );
}

#[test]
fn a_join_of_two_large_sides() {
    spills(&format!(
        "let b = {ROWS} | map k = k + 50_000, m = n, other = text;
        {ROWS} | full_join b on k | aggregate count(), sum(n), sum(m), min(text), max(other)"
    ));
}

#[test]
fn a_limit_is_a_size() {
    for size in ["1", "64kb", "256MB", "1.5 GiB", "2G"] {
        Folder::new().run_with("from range(1)", &["--memory-limit", size]).has_rows("n / 0");
    }
    for size in ["0", "lots", "5 MX", "é"] {
        Folder::new().run_with("from range(1)", &["--memory-limit", size]).exits(2, &["512MB"]);
    }
}

#[test]
fn values_from_other_rows() {
    for step in [
        "group_by k | running before = lag(text), total = sum(n) by n desc",
        "running next = lead(text, 3), mean = avg(n) by k, last: 10_000",
        "group_by k | annotate all = collect(n)",
        "annotate texts = count_distinct(text)",
    ] {
        spills(&format!("{ROWS} | {step} | sort n"));
    }
}

#[test]
fn joins_with_no_key_to_split_by() {
    for join in [
        "asof_join b where k > b_k",
        "full_join b where b_k <= n and n < b_k + 1",
        "anti_join b where k + 9 < b_k and text != b_text",
    ] {
        let order = if join.starts_with("anti") { "n" } else { "n, b_n" };
        spills(&format!("let b = {ROWS}; {ROWS} | {join}, prefix: 'b_' | sort {order}"));
    }
}

const WINDOWS: [&str; 3] = ["tumbling(1h", "sliding(2h, 1h", "session(10m"];
/// A combiner and a reducer.
const WINDOW_CALLS: [&str; 2] = ["min(n)", "last(n)"];
/// A row for each batch, which sums up the windows that the batch gives.
const WINDOW_TOTALS: &str = "| each start = int(to_unix(window_start)), end = int(to_unix(window_end))
    | aggregate windows = count(), rows = sum(rows), values = sum(value * (start % 1009)), ends = sum(end)";

#[test]
fn windows_that_stay_open_over_many_small_batches() {
    let padding = "x".repeat(100);
    for window in WINDOWS {
        for call in WINDOW_CALLS {
            spills(&format!(
                "from range(40_000, batch: 4000) | each text = '{padding}' + string(n * 7919 % 30_011)
                | window {window}, on: from_unix(n // 2), lateness: 5h)
                | group_by text | aggregate rows = count(), value = {call} {WINDOW_TOTALS}"
            ));
        }
    }
}

#[test]
fn many_windows_of_few_keys_in_one_batch() {
    let padding = "x".repeat(400);
    for window in WINDOWS {
        for call in WINDOW_CALLS {
            spills(&format!(
                "from range(40_000) | each at = from_unix(n * 7919 % 30_011 // 3 * 4000 + n % 2)
                | each text = '{padding}' + string(n) | window {window}, on: at)
                | group_by k = n % 10 == 0 | aggregate rows = count(), value = {call}, text = max(text)
                | each value = value + length(text) {WINDOW_TOTALS}"
            ));
        }
    }
}
