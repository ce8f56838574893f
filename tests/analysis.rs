//! `annotate`, `running`, `skip` and `unpivot`. `src/generated_tests` compares their results with a model.

use crate::support::{Folder, prints, prints_after};

const SALES: &str =
    "from rows([{k: 'a', t: 3, x: 1}, {k: 'b', t: 1, x: 4}, {k: 'a', t: 1, x: 3}, {k: 'a', t: 3, x: null}])";

#[test]
fn items_are_added_as_by_each_and_calls_see_the_input() {
    prints_after(
        SALES,
        &[
            (
                "annotate x = x * 10, total = sum(x), share = x / total | project x, share",
                "x,share / 10,1.25 / 40,5.0 / 30,3.75 / ,",
            ),
            ("group_by odd = t % 3 | annotate count() | take 1 by x", "k,t,x,odd,count / a,3,1,0,2"),
            ("running sum(x), lag(x) by t | project t, sum_x, lag_x", "t,sum_x,lag_x / 1,4, / 1,7,4 / 3,8,3 / 3,8,1"),
            ("running a = row_number(), b = row_number() by x desc | take 1", "k,t,x,a,b / b,1,4,1,1"),
            ("filter false | running n = row_number() | annotate count()", "k,t,x,n,count"),
            (
                "running far = lead(x, 9223372036854775807) ?? lag(x, 9223372036854775807) | take 1",
                "k,t,x,far / a,3,1,",
            ),
        ],
    );
}

#[test]
fn a_frame_of_time_may_be_of_dates() {
    let days = "from rows([{d: date('2024-01-01')}, {d: date('2024-01-03')}, {d: date('2024-01-04')}])";
    prints_after(days, &[("running n = count() by d, last: 2d | project n", "n / 1 / 2 / 2")]);
}

#[test]
fn only_a_total_that_is_shown_can_overflow() {
    let large = "from rows([{x: 9223372036854775807}, {x: 1}, {x: -5}])";
    Folder::new().run(&format!("{large} | running sum(x)")).exits(1, &["overflow"]);
    prints_after(large, &[("running s = sum(x), last: 1 | skip 1", "x,s / 1,1 / -5,-5")]);
}

/// Going through each frame would take hours.
#[test]
fn a_long_frame_costs_no_more_than_a_short_one() {
    let program = "combiner total(x) { init = x, combine(a, b) = a + b, zero = 0 };
        from range(100_000) | running a = total(n), b = median(n), c = count_distinct(n), d = min(n), last: 50_000
        | skip 99_999";
    Folder::new().run(program).has_rows("n,a,b,c,d / 99999,3749975000,74999.5,50000,50000");
}

#[test]
fn frames_are_collected_across_chunks() {
    let totals = "aggregate lengths = sum(length(xs)), firsts = sum(xs[0]), nexts = sum(next)";
    let program = format!("from range(3000) | running xs = collect(n), next = lead(n), last: 3 | {totals}");
    Folder::new().run(&program).has_rows("lengths,firsts,nexts / 8997,4492503,4498500");
}

#[test]
fn skip_starts_anew_in_each_batch() {
    prints(&[
        ("from range(5, batch: 3) | skip 2", "n / 2"),
        ("from range(9) | parallelism_hint 3 | sort n desc | skip 2 | skip 1 | take 2", "n / 5 / 4"),
    ]);
    Folder::new().run("from range(1_000_000_000_000) | skip 2 | take 1").has_rows("n / 2");
}

#[test]
fn unpivot_gives_the_common_type_and_keeps_nulls() {
    prints(&[(
        "from rows([{a: 1, id: 7, b: 0.5, c: null}]) | unpivot a, b, c into a, value",
        "id,a,value / 7,a,1.0 / 7,b,0.5 / 7,c,",
    )]);
    prints(&[("from rows([{Jan: 1}]) | unpivot jan into month, value", "month,value / Jan,1")]);
}

#[test]
fn the_new_words_are_not_reserved() {
    prints(&[
        (
            "fn lag(x) = x + 1; from rows([{for: 1, where: 2}]) | running last = lag(where) by for",
            "for,where,last / 1,2,3",
        ),
        ("let where = from rows([{where: 1}]); from where | semi_join where on where where where > 0", "where / 1"),
    ]);
}

#[test]
fn a_difference_with_a_bound_is_searched_for_and_cannot_overflow() {
    let folder = Folder::new();
    let band = "from range(2000) | join (from range(2000) | map m = n) where n < m and m - n < 4 | aggregate count()";
    folder.prints(&[(band, "count\n5994")]);
    let plan = folder.trq(&["explain", "-e", band]);
    assert!(plan.text().contains("searches for n < m and "), "{}", plan.text());
    let near_the_end = "from rows([{n: 9223372036854775806}, {n: null}]) \
                        | join (from rows([{m: 9223372036854775807}])) where 4 > m - n | aggregate count()";
    folder.prints(&[(near_the_end, "count\n1")]);
}
