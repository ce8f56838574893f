//! States, tables and queries within one run.

use crate::support::{Folder, MODES, prints};

const AGGREGATES: &str = "c = count(), v = count(x), i = count_if(x > 3), d = count_distinct(x), a = approx_distinct(x),
    s = sum(x), m = sum(decimal(x, 9, 2)), t = sum(from_unix(x) - from_unix(0)), mean = round(avg(x), 6), low = min(string(x)),
    high = max(x), spread = round(stddev(x), 6), some = any(x > 8), every = all(x > 0), mid = median(x),
    near = approx_quantile(x, 0.5), ratio = sum(x) / count(), p = product(x), w = weight(x)";
const REDUCERS: &str = "f = first(x), l = last(x), list = collect(x), text = digits(x), size = width(x)";
const DEFINITIONS: &str = r#"
    combiner product(x) { init = (x ?? 1) % 3 + 1, combine(a, b) = a * b, zero = 1 };
    combiner weight(x) { init = {s: x ?? 0, n: 1}, combine(a, b) = {s: a.s + b.s, n: a.n + b.n}, zero = {s: 0, n: 0}, finish(a) = a.s / a.n };
    reducer digits(x) { init = "", reduce(acc) = acc + (string(x) ?? "-") };
    reducer width(x) { init = "", reduce(acc) = acc + (string(x) ?? "-"), finish(acc) = length(acc) };"#;
const ROWS: &str = "each k = if n % 7 == 6 then null else n % 3, x = if n % 5 == 0 then null else n * n % 11";

#[test]
fn every_aggregate_folded_over_batches_and_runs_equals_that_of_one_batch() {
    for items in [AGGREGATES.to_owned(), format!("{AGGREGATES}, {REDUCERS}")] {
        for (grouping, order) in [("| group_by k", "| sort k"), ("", "")] {
            let whole = format!("{DEFINITIONS} from range(40) | {ROWS} {grouping} | aggregate {items} {order}");
            let expected = Folder::new().run(&whole).text().to_owned();
            let program = |store: &str, end: u32| {
                format!(
                    "{DEFINITIONS} state st = {store};
                    from range({end}, batch: 7) | parallelism_hint 3 | {ROWS} {grouping}
                    | persistent_aggregate {items} into st | parallelism_hint 2;
                    query all() = from st {order}"
                )
            };
            for mode in MODES {
                let (folder, flags) = (Folder::new(), [mode, &["--query", "all"]].concat());
                assert_eq!(folder.run_with(&program("memory()", 40), &flags).text(), expected);
                folder.run_with(&program("sqlite('s.db')", 17), mode).exits(0, &[]);
                assert_eq!(folder.run_with(&program("sqlite('s.db')", 40), &flags).text(), expected);
            }
        }
    }
}

#[test]
fn a_persistent_aggregate_gives_the_groups_of_its_batch() {
    let source = "state s = memory(); from batches([[{k: 1}, {k: 1}], [], [{k: 2}], [{k: 1}]])";
    prints(&[
        (
            &format!("{source} | group_by k | persistent_aggregate count() into s | each t = txid()"),
            "k,count,t / 1,2,1 / 2,1,3 / 1,3,4",
        ),
        (
            &format!("{source} | persistent_aggregate count() into s | parallelism_hint 3 | each t = txid()"),
            "count,t / 2,1 / 2,2 / 3,3 / 4,4",
        ),
    ]);
}

#[test]
fn a_filter_after_a_write_does_not_change_what_is_stored() {
    for write in ["group_by n | persistent_aggregate count() into s", "each count = 1 | partition_persist s by n"] {
        let program = format!(
            "state s = memory(); from range(4) | {write} | filter n > 2 | take 0 | project n;
            query all() = from s | aggregate sum(count)"
        );
        for mode in MODES {
            Folder::new().run_with(&program, &[mode, &["--query", "all"]].concat()).has_rows("sum_count / 4");
        }
    }
}

#[test]
fn the_last_row_wins_in_the_order_of_partitions() {
    let program = "state s = memory();
        from range(50000) | each k = n % 2 | partition 3 - n % 4 | parallelism_hint 4 | partition_persist s by k;
        query all() = from s | sort k";
    for mode in MODES {
        Folder::new().run_with(program, &[mode, &["--query", "all"]].concat()).has_rows("k,n / 0,49996 / 1,49997");
    }
}

#[test]
fn a_lookup_sees_the_state_before_its_batch() {
    prints(&[(
        "state s = memory();
        let keys = from batches([[{k: 'a'}, {k: null}], [{k: 'a'}, {k: null}, {k: 'b'}]]);
        from keys | state_query s by k;
        from keys | group_by k | persistent_aggregate count() into s",
        "k,count / a, / , / a,1 / ,1 / b,",
    )]);
}

#[test]
fn a_table_may_read_another() {
    prints(&[(
        "table squares by n = from range(5, batch: 2) | each square = n * n, t = txid();
        table roots by square = from squares | drop t | rename root = n;
        from range(3, 5, batch: 1) | state_query roots by n | state_query squares by n",
        "n,root,square,t / 3,,9,0 / 4,2,16,0",
    )]);
}

#[test]
fn a_table_refuses_a_repeated_or_null_key() {
    Folder::new().fails(
        1,
        &[
            (
                "table t by k = from range(20000) | map k = n % 19999; from range(1) | state_query t by n",
                &["two rows", r#"{"k":0}"#],
            ),
            ("table t by k = from rows([{k: 1}, {k: null}]); from range(1) | state_query t by n", &["null key"]),
        ],
    );
}

#[test]
fn a_query_takes_typed_arguments() {
    let program = "state s = memory(); from range(9, batch: 4) | partition_persist s by n;
        query above(least: int, label) = from s | filter n > $least | aggregate count() | each label = $label, t = txid();
        query echo(day: date) = from request";
    let ask = |words: &[&str]| Folder::new().run_with(program, &[&["--query"], words].concat());
    ask(&["above", "-1", "x"]).has_rows("count,label,t / 9,x,3");
    ask(&["echo", "2024-02-29"]).has_rows("day / 2024-02-29");
    ask(&["above", "many", "x"]).exits(2, &["`least`", "many"]);
    ask(&["above"]).exits(2, &["takes 2 arguments"]);
    ask(&["abov"]).exits(2, &["did you mean `above`"]);
}

#[test]
fn wrong_uses_of_a_state_are_refused() {
    let count = "from range(3) | group_by n | persistent_aggregate count() into s";
    Folder::new().fails(
        2,
        &[
            (count, &["there is no state `s`"]),
            (&format!("state s = memory(); {count}; {count}"), &["two operators write"]),
            (&format!("state s = memory(); {count}; from s"), &["only a query"]),
            (&format!("state s = memory(); {count}; from range(1) | state_query s"), &["has 1 key"]),
            (&format!("state s = memory(); {count}; from range(1) | state_query s by 'a'"), &["the key `n`"]),
            (&format!("state s = memory(key: {{n: string}}, value: {{count: int}}); {count}"), &["declares"]),
            (&format!("state s = memory(); query q() = {count}"), &["cannot write"]),
            (&format!("table s by n = from range(2); {count}"), &["is a table"]),
            (
                "state s = memory(); from range(1) | state_query s by n | partition_persist s by n",
                &["declare its fields"],
            ),
            ("state s = memory(); from range(1) | state_query s by n", &["nothing writes"]),
            ("query q() = from range(1)", &["no pipeline to run"]),
        ],
    );
}
