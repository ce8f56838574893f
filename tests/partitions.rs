//! Hints, and where each repartition sends its rows.

use crate::support::{prints, prints_after};

#[test]
fn a_stage_takes_its_largest_hint() {
    prints_after(
        "from range(8)",
        &[
            ("partition_aggregate count()", "count / 8"),
            ("parallelism_hint 3 | partition_aggregate count()", "count / 3 / 3 / 2"),
            ("partition_aggregate count() | parallelism_hint 2", "count / 4 / 4"),
            ("parallelism_hint 4 | parallelism_hint 2 | partition_aggregate count()", "count / 2 / 2 / 2 / 2"),
            ("parallelism_hint 4 | shuffle | partition_aggregate count()", "count / 8"),
            ("parallelism_hint 3 | min_by n", "n / 0 / 3 / 6"),
            ("parallelism_hint 4 | sort n | take 1 | map p = partition_count()", "p / 1"),
        ],
    );
    prints(&[
        ("from range(8, max_parallelism: 2) | parallelism_hint 4 | partition_aggregate count()", "count / 4 / 4"),
        ("from range(1) | parallelism_hint 3 | partition_aggregate count()", "count / 1 / 0 / 0"),
        ("from range(1) | parallelism_hint 3 | max_by n", "n / 0"),
        (
            "let s = from range(4); from s | parallelism_hint 2 | into discard(); from s | partition_aggregate count()",
            "count / 2 / 2",
        ),
    ]);
}

#[test]
fn each_repartition_places_its_rows() {
    let cases = [
        ("global", "s / 01234 / \"\" / \"\""),
        ("batch_global", "s / \"\" / 01234 / \"\""),
        ("broadcast", "s / 01234 / 01234 / 01234"),
        ("partition n", "s / 03 / 14 / 2"),
        ("partition -n", "s / 03 / 2 / 14"),
        ("partition if n < 2 then [0, 3, 2] else []", "s / 01 / \"\" / 01"),
    ];
    for (repartition, rows) in cases {
        prints_after(
            &format!("from range(5) | parallelism_hint 2 | {repartition} | parallelism_hint 3"),
            &[("partition_aggregate s = join(collect(string(n)), '')", rows)],
        );
    }
}

#[test]
fn batch_global_moves_on_with_each_batch() {
    prints_after(
        "from range(4, batch: 1)",
        &[
            ("batch_global | parallelism_hint 3 | map p = partition_index()", "p / 1 / 2 / 0 / 1"),
            ("aggregate count() | parallelism_hint 3 | map p = partition_index()", "p / 1 / 2 / 0 / 1"),
        ],
    );
}

#[test]
fn shuffle_is_even_and_loses_nothing() {
    prints(&[(
        "from range(50_003) | parallelism_hint 2 | shuffle | parallelism_hint 7 | partition_aggregate c = count()
         | aggregate rows = sum(c), parts = count(), is_even = max(c) - min(c) <= 2",
        "rows,parts,is_even / 50003,7,true",
    )]);
}

#[test]
fn equal_keys_meet() {
    prints_after(
        "from range(3000) | parallelism_hint 3 | each k = string(n % 100) | partition_by k",
        &[
            (
                "parallelism_hint 4 | group_by k | partition_aggregate c = count() | aggregate count(), min(c)",
                "count,min_c / 100,30",
            ),
            ("parallelism_hint 4 | aggregate used = count_distinct(partition_index())", "used / 4"),
        ],
    );
}

#[test]
fn a_partition_holds_its_senders_rows_in_their_order() {
    prints_after(
        "from range(6) | partition n | parallelism_hint 3",
        &[
            ("filter true", "n / 0 / 3 / 1 / 4 / 2 / 5"),
            ("partition n | parallelism_hint 2", "n / 0 / 4 / 2 / 3 / 1 / 5"),
            ("take 3", "n / 0 / 3 / 1"),
            ("sort n % 2", "n / 0 / 4 / 2 / 3 / 1 / 5"),
        ],
    );
}
