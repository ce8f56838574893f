//! Programs that a careless rewrite would get wrong, and long ones. `prints` runs each with the rules and without.

use crate::support::{Folder, MODES, prints, prints_after};

const SCORES: &str = "from rows([
    {team: 'a', score: 4}, {team: 'b', score: 9}, {team: 'a', score: 7}, {team: 'c', score: 0}, {team: 'b', score: 1}
])";

#[test]
fn a_filter_stays_after_what_depends_on_all_rows() {
    prints_after(
        SCORES,
        &[
            ("take 2 | filter team == 'a'", "team,score / a,4"),
            ("max_by score | filter team == 'a'", "team,score"),
            ("group_by team | max_by score | filter score < 5", "team,score / c,0"),
            ("group_by team | aggregate s = sum(score) | take 1 by s | filter team != 'c'", "team,s"),
            ("group_by team | aggregate score = sum(score) | filter score > 10", "team,score / a,11"),
            ("aggregate max(score) | filter false", "max_score"),
            ("partition_aggregate count() | filter txid() == 2", "count"),
        ],
    );
}

#[test]
fn a_filter_sees_the_nulls_of_an_outer_join() {
    prints_after(
        &format!("let cups = from rows([{{team: 'b'}}, {{team: 'z'}}]) | each won = 1; {SCORES}"),
        &[
            ("left_join cups on team | filter won is null | aggregate sum(score)", "sum_score / 11"),
            ("left_join cups on team | aggregate won = sum(won ?? 100)", "won / 302"),
            ("right_join cups on team | filter (score ?? 5) == 5", "team,score,won / z,,1"),
            ("full_join cups on team | filter score > 8", "team,score,won / b,9,1"),
            ("full_join cups on team | filter team > 'b' | sort team", "team,score,won / c,0, / z,,1"),
        ],
    );
}

#[test]
fn no_rule_adds_an_error() {
    prints_after(
        &format!("let known = from rows([{{team: 'a'}}]); {SCORES}"),
        &[
            ("filter score > 0 | shuffle | filter 8 // score == 2", "team,score / a,4"),
            ("join known on team | filter 8 // score == 2", "team,score / a,4"),
            ("each i in range(score) | filter 8 // score == 8", "team,score,i / b,1,0"),
            ("partition range(score) | filter 8 // score == 8", "team,score / b,1"),
            ("group_by score | take 0 | filter 8 // score > 0", "team,score"),
            ("take 1 | map x = if score == 4 then 0 else int('four')", "x / 0"),
            ("filter score > 99 | map x = 5 % 0", "x"),
            ("filter score > 99 | map x = matches(team, lower('('))", "x"),
            (
                "filter team == 'c' | map a = try(8 // score), b = score == 0 or 8 // score > 1, c = score ?? (8 // score),
                    d = if score == 0 then -1 else 8 // score",
                "a,b,c,d / ,true,0,-1",
            ),
        ],
    );
}

#[test]
fn nulls_nan_and_the_two_zeros_keep_their_meaning() {
    prints(&[
        (
            "from rows([{v: 3}, {v: null}]) | map a = v - v, b = v >= v, c = v < 0 or true",
            "a,b,c / 0,true,true / ,,true",
        ),
        ("from rows([{v: 2e0}]) | map a = v * 0e0, b = v * -0e0", "a,b / 0.0,-0.0"),
        (
            "from rows([{v: 0e0}, {v: -0e0}]) | group_by v | aggregate count() | filter string(v) == '0.0'",
            "v,count / 0.0,2",
        ),
        (
            "from rows([{v: -4.0}]) | each k in [sqrt(v), -sqrt(v), 0e0, -0e0, null] | shuffle | parallelism_hint 3
            | distinct | parallelism_hint 7 | aggregate count()",
            "count / 3",
        ),
        ("from rows([{s: ''}, {s: null}, {s: ''}]) | group_by s | aggregate count() | sort s", "s,count / \"\",2 / ,1"),
        (
            "from range(8) | parallelism_hint 4 | each v = if n in [2, 3, 4] then n * 2 else null
            | aggregate avg(v), max(v), stddev(v)",
            "avg_v,max_v,stddev_v / 6.0,8,2.0",
        ),
    ]);
}

#[test]
fn order_survives_wherever_a_result_shows_it() {
    prints_after(
        SCORES,
        &[
            ("parallelism_hint 3 | sort score desc | map team | take 3", "team / b / a / a"),
            ("sort score | filter team == 'a' | take 1", "team,score / a,4"),
            ("sort score | aggregate first(team), last(score)", "first_team,last_score / c,9"),
            ("parallelism_hint 5 | take 3 by team desc", "team,score / c,0 / b,9 / b,1"),
        ],
    );
    prints(&[
        ("from range(50_000) | parallelism_hint 3 | take 2 by n % 7 desc", "n / 6 / 13"),
        ("from range(5, batch: 2) | take 1", "n / 0 / 2 / 4"),
        ("from range(9) | partition n | parallelism_hint 3 | take 4", "n / 0 / 3 / 6 / 1"),
    ]);
}

#[test]
fn rows_still_count_when_no_field_is_used() {
    prints_after(
        SCORES,
        &[
            ("each i in range(score) | shuffle | aggregate count()", "count / 21"),
            ("project team | distinct | aggregate count()", "count / 3"),
            ("group_by team | aggregate sum(score) | aggregate count()", "count / 3"),
            ("broadcast | parallelism_hint 3 | aggregate count()", "count / 15"),
        ],
    );
}

#[test]
fn partitions_are_as_written() {
    prints(&[
        (
            "from range(6) | parallelism_hint 3 | shuffle | filter partition_count() == 1 | aggregate count()",
            "count / 6",
        ),
        ("from range(6) | parallelism_hint 3 | each p = partition_index() | sort n | filter p == 2", "n,p / 4,2 / 5,2"),
        (
            "from range(9, batch: 6) | filter n >= 2 | parallelism_hint 3 | partition_aggregate count()",
            "count / 0 / 2 / 2 / 1 / 1 / 1",
        ),
        (
            "from range(60) | partition_by n | parallelism_hint 5 | map n = n // 20 | distinct | parallelism_hint 5 | sort n",
            "n / 0 / 1 / 2",
        ),
        (
            "from range(250_000) | parallelism_hint 3 | group_by k = n // 2 | aggregate s = sum(n)
            | aggregate count(), wrong = count_if(s != 4 * k + 1)",
            "count,wrong / 125000,0",
        ),
    ]);
}

#[test]
fn one_reader_does_not_narrow_a_shared_stream() {
    prints(&[(
        "let s = from range(5) | each tens = n * 10 | sort n desc;
        let low = from s | filter n == 0 | map tens;
        let all = from s | aggregate count();
        from s | take 1 | map n | merge low, all",
        "n / 4 / 0 / 5",
    )]);
}

#[test]
fn peek_shows_every_row_and_field() {
    let shown =
        |n: u32| format!("{{\"peek\":\"p\",\"txid\":1,\"partition\":0,\"row\":{{\"n\":{n},\"m\":{}}}}}\n", n + 5);
    for rest in ["filter n == 0", "take 1", "sort n | take 1"] {
        for mode in MODES {
            let outcome =
                Folder::new().run_with(&format!("from range(3) | each m = n + 5 | peek 'p' | {rest} | map n"), mode);
            outcome.has_rows("n / 0");
            assert_eq!(outcome.stderr, [0, 1, 2].map(shown).concat());
        }
    }
}

#[test]
fn parquet_statistics_hide_no_row_and_move_no_batch() {
    let folder = Folder::new();
    let write = "from rows([{v: 4.0}, {v: null}, {v: -4.0}]) | map v = sqrt(v) | into parquet('in/1.parquet');
        from rows([{v: 1.0}, {v: 7.0}]) | into parquet('in/2.parquet')";
    folder.run(write).exits(0, &[]);
    folder.prints(&[
        ("from parquet('in') | filter 50 < v", "v / NaN"),
        ("from parquet('in') | filter v != 2.0", "v / NaN / 1.0 / 7.0"),
        ("from parquet('in') | filter v is null or v == 7.0 | aggregate count()", "count / 2"),
        ("from parquet('in', batch: 2) | filter v == 1.0 | aggregate count()", "count / 0 / 1 / 0"),
    ]);
}

#[test]
fn take_stops_a_source_that_would_never_end() {
    Folder::new().run("from range(9_000_000_000_000_000_000) | filter n % 5 == 4 | take 2").has_rows("n / 4 / 9");
}

fn repeated(times: u32, text: impl Fn(u32) -> String) -> String {
    (0..times).map(text).collect()
}

/// From a file, since a long program does not fit in an argument.
#[track_caller]
fn long_program_prints(program: &str, rows: &str) {
    let folder = Folder::with(&[("long.trq", program)]);
    MODES.iter().for_each(|mode| folder.trq(&[&["run", "long.trq"], *mode].concat()).has_rows(rows));
}

#[test]
fn programs_of_2000_operators_run() {
    for (operators, rows) in [
        ("each v = v + 1 | filter n != -#", "4,4000"),
        ("merge one | filter n != -#", "1004,0"),
        ("join keys on n | filter n != -#", "4,0"),
        ("distinct | take 3", "3,0"),
        ("group_by n | aggregate v = sum(v + 2)", "4,8000"),
    ] {
        let chain = repeated(1000, |step| format!("| {}\n", operators.replace('#', &(step + 1).to_string())));
        let program = format!(
            "let one = from rows([{{n: 0, v: 0}}]); let keys = from range(4);
            from range(4) | each v = 0 {chain} | aggregate count(), sum(v)"
        );
        long_program_prints(&program, &format!("count,sum_v / {rows}"));
    }
}

#[test]
fn a_filter_is_not_copied_into_every_input_of_a_long_chain_of_merges() {
    let filters_in_plan = |merges: u32| {
        let chain = repeated(merges, |step| format!("| merge one | filter n != {step}"));
        let program = format!("let one = from range(1); from range(1) {chain}");
        Folder::new().trq(&["explain", "-e", &program]).text().matches("filter").count()
    };
    assert!(filters_in_plan(400) <= 2 * filters_in_plan(200));
}

#[test]
fn thirty_nested_diamonds_run() {
    for (meeting, rows) in [
        ("merge side# | group_by n | aggregate v = sum(v)", "n,v / 1,1073741824"),
        ("merge side# | take 2", "n,v / 1,1"),
        ("rename w = v | join side# on n | map n, v = v + w", "n,v / 1,1073741824"),
    ] {
        let diamonds = repeated(30, |level| {
            let meeting = meeting.replace('#', &level.to_string());
            format!("let side{level} = from s{level} | filter v > 0; let s{} = from s{level} | {meeting};", level + 1)
        });
        long_program_prints(&format!("let s0 = from range(2) | each v = 1; {diamonds} from s30 | filter n == 1"), rows);
    }
}

#[test]
fn thirty_fields_that_each_use_the_last_twice_run() {
    let chain = repeated(30, |level| format!("| each x{} = x{level} + x{level}", level + 1));
    long_program_prints(&format!("from range(2) | map x0 = n {chain} | filter x30 > 0 | map x30"), "x30 / 1073741824");
}
