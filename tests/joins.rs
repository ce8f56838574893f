//! `merge` and the joins.

use crate::support::{Folder, prints, prints_after};

const PETS: &str = "let pets = from rows([
        {pet: 'cat', home: 1}, {pet: 'dog', home: 1}, {pet: 'eel', home: 3}, {pet: 'fox', home: null}
    ]);
    from rows([{owner: 'Ann', home: 1}, {owner: 'Bo', home: 2}, {owner: 'Cy', home: null}])";

#[test]
fn each_join_keeps_its_own_unmatched_rows() {
    let cases = [
        ("join", "1,Ann,cat / 1,Ann,dog"),
        ("left_join", "1,Ann,cat / 1,Ann,dog / 2,Bo, / ,Cy,"),
        ("right_join", "1,Ann,cat / 1,Ann,dog / 3,,eel / ,,fox"),
        ("full_join", "1,Ann,cat / 1,Ann,dog / 2,Bo, / ,Cy, / 3,,eel / ,,fox"),
    ];
    for (join, rows) in cases {
        for partitions in [1, 5] {
            let rest = format!("{join} pets on home | parallelism_hint {partitions} | sort owner, pet");
            prints_after(PETS, &[(&rest, &format!("home,owner,pet / {rows}"))]);
        }
    }
}

/// Multiples of 2 meet multiples of 3, in many morsels, with the table on either side.
#[test]
fn the_size_of_a_side_changes_no_answer() {
    for (left, right) in [(60_000, 600), (600, 60_000), (30_000, 30_000)] {
        let (all_left, all_right, both) = (left / 2, right / 3, i32::min(left, right) / 6);
        for (join, with_left, with_right) in [
            ("join", both, both),
            ("left_join", all_left, both),
            ("right_join", both, all_right),
            ("full_join", all_left, all_right),
        ] {
            let program = format!(
                "let threes = from range({right}) | filter n % 3 == 0 | map k = string(n), b = n;
                from range({left}) | filter n % 2 == 0 | map k = string(n), a = n
                | {join} threes on k | parallelism_hint 3
                | aggregate rows = count(k), a = count(a), b = count(b), wrong = count_if(int(k) != (b ?? a) or a != b)"
            );
            let rows = with_left + with_right - both;
            prints(&[(&program, &format!("rows,a,b,wrong / {rows},{with_left},{with_right},0"))]);
        }
    }
}

#[test]
fn a_key_can_have_more_matches_than_a_morsel_holds() {
    prints(&[(
        "let many = from range(20_000) | map k = 1, n;
        from rows([{k: 0}, {k: 1}, {k: 2}, {k: 1}]) | left_join many on k | group_by k | aggregate count() | sort k",
        "k,count / 0,1 / 1,40000 / 2,1",
    )]);
}

#[test]
fn keys_meet_in_their_common_type() {
    for (own, theirs, key) in [
        ("4", "4.0", "4.0"),
        ("4", "decimal(4, 5, 1)", "4.0"),
        ("decimal(4, 3, 1)", "decimal(4, 9, 3)", "4.000"),
        ("date('2030-05-06')", "timestamp('2030-05-06T00:00:00Z')", "2030-05-06T00:00:00Z"),
        ("[4]", "[4.0]", "[4.0]"),
        ("-0e0", "0e0", "-0.0"),
        ("sqrt(-4.0)", "-sqrt(-4.0)", "NaN"),
    ] {
        let program = format!(
            "let b = from rows([{{y: {theirs}}}]); from rows([{{x: {own}}}]) | join b on x == y | parallelism_hint 7"
        );
        prints(&[(&program, &format!("x / {key}"))]);
    }
}

#[test]
fn several_keys_come_first_and_must_all_match() {
    prints(&[(
        "let b = from rows([{w: 7, j: 1, s: 'a'}, {w: 8, j: 1, s: 'b'}, {w: 9, j: 2, s: null}]);
        from rows([{v: 5, i: 1, s: 'b'}, {v: 6, i: 2, s: null}]) | join b on s, i == j",
        "s,i,v,w / b,1,5,8",
    )]);
}

#[test]
fn a_join_starts_afresh_in_each_batch() {
    prints(&[(
        "let b = from batches([[{k: 1, y: 'p'}], [{k: 2, y: 'q'}]]);
        from batches([[{k: 1, x: 1}], [{k: 1, x: 2}], [{k: 2, x: 3}]]) | full_join b on k | each t = txid() | sort k",
        "k,x,y,t / 1,1,p,1 / 1,2,,2 / 2,,q,2 / 2,3,,3",
    )]);
}

#[test]
fn a_stream_that_meets_itself_is_computed_once() {
    for (rest, rows) in [("join s on n | sort n", "n / 0 / 1"), ("merge s, s", "n / 0 / 1 / 0 / 1 / 0 / 1")] {
        let outcome = Folder::new().run(&format!("let s = from range(2) | peek; from s | {rest}"));
        outcome.has_rows(rows);
        assert_eq!(outcome.stderr.lines().count(), 2, "{}", outcome.stderr);
    }
}

#[test]
fn merge_matches_fields_by_name_or_else_by_position() {
    prints_after(
        "let swapped = from rows([{s: 'b', i: 2}]); let other = from rows([{f: 2.5, t: 'c'}]); from rows([{i: 1, s: 'a'}])",
        &[("merge swapped", "i,s / 1,a / 2,b"), ("merge other, swapped", "i,s / 1.0,a / 2.5,c / 2.0,b")],
    );
}

#[test]
fn the_inputs_of_a_merge_share_its_stage_and_keep_their_order() {
    prints(&[
        (
            "let b = from range(7, 10); from range(3) | merge b | parallelism_hint 2 | each p = partition_index()",
            "n,p / 0,0 / 1,0 / 7,0 / 8,0 / 2,1 / 9,1",
        ),
        (
            "let b = from range(6, max_parallelism: 2); from range(6) | parallelism_hint 6 | merge b
            | partition_aggregate count()",
            "count / 6 / 6",
        ),
        ("let s = from range(3); let down = from s | sort n desc; from down | merge s", "n / 2 / 1 / 0 / 0 / 1 / 2"),
        ("let b = from range(8, 9); from range(2, batch: 1) | merge b | each t = txid()", "n,t / 0,1 / 8,1 / 1,2"),
    ]);
}

#[test]
fn streams_that_do_not_fit_together_are_refused() {
    let cases: [(&str, &[&str]); 8] = [
        ("rows([{k: 1}]) | merge b", &["cannot merge 1 field with 2 fields", "`b` has `k`"]),
        ("rows([{x: 'a', k: 1}]) | merge b", &["`k` is at two different positions"]),
        ("rows([{k: 1, v: 2}]) | merge b", &["`v` is int here", "no common type"]),
        ("rows([{k: 'a'}]) | join b on k", &["`k` is string here", "no common type"]),
        ("rows([{id: 1}]) | join b on id", &["no field `id`", "looked for in `b`"]),
        ("rows([{k: 1, v: 'z'}]) | left_join b on k", &["two fields called `v`", "`rename`"]),
        ("range(9, batch: 3) | join b on n == k", &["several batches", "`table t by key"]),
        ("range(9) | join c on n", &["`c`"]),
    ];
    for (rest, parts) in cases {
        Folder::new().run(&format!("let b = from rows([{{k: 1, v: 'a'}}]); from {rest}")).exits(2, parts);
    }
}

#[test]
fn semi_and_anti_joins_leave_the_fields_as_they_are() {
    prints_after(
        PETS,
        &[
            ("semi_join pets on home", "owner,home / Ann,1"),
            ("anti_join pets on home | sort owner", "owner,home / Bo,2 / Cy,"),
            ("anti_join pets on home where pet == 'eel' | sort owner", "owner,home / Ann,1 / Bo,2 / Cy,"),
            // The key is compared as a float, and a name that `where` does not use may clash.
            ("semi_join (from rows([{home: 2.0, owner: 7}])) on home", "owner,home / Bo,2"),
        ],
    );
}

#[test]
fn where_sees_both_sides_and_their_prefix() {
    prints_after(
        PETS,
        &[
            (
                "join pets where home > p_home, prefix: 'p_' | sort p_pet",
                "owner,home,p_pet,p_home / Bo,2,cat,1 / Bo,2,dog,1",
            ),
            (
                "join (from pets | rename at = home) on home == at where at < 2 and pet > 'cat'",
                "home,owner,pet / 1,Ann,dog",
            ),
            ("cross_join (from pets | aggregate count()) | sort owner | project count", "count / 4 / 4 / 4"),
            ("cross_join (from pets | filter false | project pet) | aggregate count()", "count / 0"),
        ],
    );
    let codes = "from rows([{s: ''}, {s: '1'}, {s: '7'}])";
    prints(&[(&format!("{codes} | join (from range(3)) where s != '' and int(s) < n"), "s,n / 1,2")]);
    // The test that fails is never made, since that row has no partner.
    prints_after(
        "from rows([{n: 9, s: 'x', t: 0}, {n: 1, s: '1', t: 0}])",
        &[("join (from range(3) | each u = 5) on n where int(s) > 0 and t + 1 < u", "n,s,t,u / 1,1,0,5")],
    );
}

#[test]
fn an_asof_join_takes_the_nearest_row_and_of_equals_the_last() {
    prints_after(
        "let prices = from rows([{since: 5, p: 'a'}, {since: 2, p: 'b'}, {since: 5, p: 'c'}]); from rows([{t: 1}, {t: 5}, {t: 9}])",
        &[
            ("asof_join prices where t >= since | sort t", "t,since,p / 1,, / 5,5,c / 9,5,c"),
            ("asof_join prices where since < t, within: 3 | sort t", "t,since,p / 1,, / 5,2,b / 9,,"),
            ("asof_join prices where t <= since | sort t", "t,since,p / 1,2,b / 5,5,c / 9,,"),
        ],
    );
    prints(&[("from rows([{t: null}]) | asof_join (from rows([{u: null, p: 1}])) where t >= u", "t,u,p / ,,")]);
}

/// Trying every pair would take hours.
#[test]
fn ranges_and_common_keys_cost_no_more_than_their_matches() {
    let sides = "let b = from range(60_000) | map k = n % 2, lo = n * 2, hi = if n == 0 then 999_999 else n * 2 + 1;
        let few = from b | take 30_000;
        from range(50_000) | each k = n % 2";
    for (join, count) in [
        ("join b where b_lo <= n and n < b_hi, prefix: 'b_'", 74_999),
        ("join few where b_lo <= n and n < b_hi, prefix: 'b_'", 74_999),
        ("join b where b_lo == n + 1, prefix: 'b_'", 25_000),
        ("join b where k <= b_k + 1 and b_lo <= n and n + 1 <= b_hi, prefix: 'b_'", 74_999),
        ("each end = n + k * 999_999 | semi_join b where n < lo and lo < end", 25_000),
        ("join b where (n == b_lo and k == 0) or (b_k == 1 and n == b_lo) or n == b_lo, prefix: 'b_'", 25_000),
        ("semi_join b on k", 50_000),
        ("semi_join b on k where lo != n", 50_000),
        ("anti_join b on k where lo > n", 0),
        ("anti_join (from b | filter lo >= 0) on k where lo > n + 70_000", 3),
        ("anti_join (from b | take 40_000) on k where lo < n", 2),
    ] {
        Folder::new().run(&format!("{sides} | {join} | aggregate count()")).has_rows(&format!("count / {count}"));
    }
}
