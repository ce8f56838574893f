//! Inputs of many morsels and tasks, whose order and totals must not depend on the threads.

use crate::support::{Folder, MODES};

const ROWS: i64 = 120_000;

/// Checks a long output of the one field `n`, and names only the first wrong line.
#[track_caller]
fn prints_numbers(folder: &Folder, program: &str, numbers: impl IntoIterator<Item = i64>) {
    let expected: Vec<String> = numbers.into_iter().map(|n| n.to_string()).collect();
    for mode in MODES {
        let outcome = folder.run_with(program, mode);
        let printed: Vec<&str> = outcome.text().lines().skip(1).collect();
        let wrong = printed.iter().zip(&expected).enumerate().find(|(_, (printed, expected))| printed != expected);
        assert_eq!((wrong, printed.len()), (None, expected.len()), "from {program} {mode:?}");
    }
}

#[track_caller]
fn range_gives(operators: &str, numbers: impl IntoIterator<Item = i64>) {
    prints_numbers(&Folder::new(), &format!("from range({ROWS}) | {operators}"), numbers);
}

fn stably_sorted_by<K: Ord>(key: impl Fn(i64) -> K) -> Vec<i64> {
    let mut numbers: Vec<i64> = (0..ROWS).collect();
    numbers.sort_by_key(|&n| key(n));
    numbers
}

#[test]
fn local_operators_keep_the_order() {
    range_gives("filter n % 3 == 0 | flat_map [n, -n]", (0..ROWS).step_by(3).flat_map(|n| [n, -n]));
    range_gives("parallelism_hint 5 | take 70_001", 0..70_001);
}

#[test]
fn repartitions_keep_each_senders_order() {
    range_gives("parallelism_hint 3 | partition n | parallelism_hint 4", stably_sorted_by(|n| n % 4));
    range_gives(
        "partition n | parallelism_hint 3 | partition n | parallelism_hint 2",
        stably_sorted_by(|n| (n % 2, n % 3)),
    );
    range_gives("broadcast | parallelism_hint 2 | global", (0..ROWS).chain(0..ROWS));
}

#[test]
fn sorting_is_stable() {
    range_gives("sort n % 7 desc", stably_sorted_by(|n| -(n % 7)));
    range_gives("take 500 by n % 1000", stably_sorted_by(|n| n % 1000).into_iter().take(500));
}

#[test]
fn many_groups_are_each_counted_once() {
    range_gives(
        "parallelism_hint 2 | group_by k = string(n % 40_000) | aggregate n = sum(n) | sort n | project n",
        (0..40_000).map(|k| 3 * k + 120_000),
    );
    range_gives("map n = n // 3 | distinct | sort n", 0..ROWS / 3);
}

#[test]
fn reducers_see_their_rows_in_order() {
    let fold = |k| (k..ROWS).step_by(2).fold(0, |acc, n| (acc * 31 + n) % 1_000_003);
    let program = format!(
        "reducer digest(x) {{ init = 0, reduce(acc) = (acc * 31 + x) % 1_000_003 }};
         from range({ROWS}) | parallelism_hint 3 | group_by k = n % 2 | aggregate n = digest(n) | sort k | project n"
    );
    prints_numbers(&Folder::new(), &program, [fold(0), fold(1)]);
}

#[test]
fn large_files_are_read_in_order() {
    let folder = Folder::new();
    // Line breaks inside quotes fall on the places where a file is cut into tasks.
    folder.write("in.csv", "n,s\n".to_owned() + &(0..ROWS).map(|n| format!("{n},\"a\n7,b\n\"\n")).collect::<String>());
    folder
        .run("from csv('in.csv') | into jsonl('in.jsonl.zst'); from csv('in.csv') | into parquet('in.parquet')")
        .exits(0, &[]);
    for source in ["csv('in.csv')", "jsonl('in.jsonl.zst')", "parquet('in.parquet')"] {
        prints_numbers(&folder, &format!("from {source} | parallelism_hint 3 | project n"), 0..ROWS);
    }
    let batches = "from csv('in.csv', batch: 50_000) | aggregate n = last(n)";
    prints_numbers(&folder, batches, [49_999, 99_999, ROWS - 1]);
}
