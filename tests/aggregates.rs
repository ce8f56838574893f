//! Built-in aggregates, grouping, and a program's own three kinds of aggregator.

use crate::support::{Folder, prints, prints_after};

const SCORES: &str = "from rows([{k: 'a', x: null}, {k: 'b', x: 2}, {k: 'a', x: 8}, {k: null, x: 2}, {k: 'b', x: 4}])";

#[test]
fn built_in_aggregates() {
    for hint in [1, 3] {
        prints_after(
            &format!("{SCORES} | parallelism_hint {hint}"),
            &[
                ("aggregate count(), count(x), big = count_if(x > 2)", "count,count_x,big / 5,4,2"),
                ("aggregate a = count_distinct(x), b = approx_distinct(k)", "a,b / 3,2"),
                ("aggregate sum(x), avg(x), min(x), max(k)", "sum_x,avg_x,min_x,max_k / 16,4.0,2,b"),
                ("aggregate v = round(variance(x), 6), s = round(stddev(x), 3)", "v,s / 8.0,2.828"),
                (
                    "aggregate m = median(x), q = quantile(x, 0.75), top = approx_quantile(x, 1)",
                    "m,q,top / 3.0,5.0,8.0",
                ),
                ("aggregate v = round(variance_pop(x), 6), s = round(stddev_pop(x), 3)", "v,s / 6.0,2.449"),
                (
                    "aggregate c = round(covariance(x, -x), 6), r = round(corr(x, -x), 6), z = corr(x, 1)",
                    "c,r,z / -8.0,-1.0,NaN",
                ),
                (
                    "aggregate a = arg_min(k, x), b = arg_max(k, x), c = arg_max(x, k), d = arg_min(x, k)",
                    "a,b,c,d / b,a,2,8",
                ),
                ("aggregate mode(x), mode(k), m = mode([x])", "mode_x,mode_k,m / 2,a,[2]"),
                ("aggregate a = any(x > 7), b = all(x > 1), c = all(x > 2)", "a,b,c / true,true,false"),
                ("aggregate first(x), last(x), all = collect(x)", r#"first_x,last_x,all / ,4,"[null,2,8,2,4]""#),
                ("aggregate spread = (max(x) - min(x)) / count(x) + 1", "spread / 2.5"),
                ("aggregate d = sum(decimal(x, 4, 2)), t = sum(x * 1m)", "d,t / 16.00,960s"),
            ],
        );
    }
}

#[test]
fn aggregates_of_no_rows() {
    prints_after(
        "from range(0)",
        &[
            (
                "aggregate c = count(), d = count_distinct(n), s = sum(n), a = any(n > 0), b = all(n > 0)",
                "c,d,s,a,b / 0,0,0,false,true",
            ),
            (
                "aggregate a = avg(n), m = min(n), q = median(n), v = variance(n), f = first(n), l = collect(n)",
                "a,m,q,v,f,l / ,,,,,[]",
            ),
            ("aggregate a = arg_min(n, n), m = mode(n), c = corr(n, n), v = variance_pop(n)", "a,m,c,v / ,,,"),
            ("group_by n | aggregate count()", "n,count"),
        ],
    );
}

#[test]
fn a_sum_overflows_only_if_its_total_does() {
    prints(&[(
        "from rows([{x: 9223372036854775807}, {x: 5}, {x: -6}]) | aggregate sum(x)",
        "sum_x / 9223372036854775806",
    )]);
}

#[test]
fn groups() {
    prints_after(
        SCORES,
        &[
            ("group_by k | aggregate count(), sum(x) | sort k", "k,count,sum_x / a,2,8 / b,2,6 / ,1,2"),
            ("group_by k | parallelism_hint 4 | aggregate last(x) | sort k", "k,last_x / a,8 / b,4 / ,2"),
            ("group_by big = x > 2 | aggregate count() | sort big", "big,count / false,2 / true,2 / ,1"),
            ("group_by k | aggregate label = k + string(count()) | sort k", "k,label / a,a2 / b,b2 / ,"),
            ("group_by k, x | aggregate c = count() | aggregate count()", "count / 5"),
            (
                "parallelism_hint 2 | group_by k | partition_aggregate count() | sort k, count",
                "k,count / a,2 / b,1 / b,1 / ,1",
            ),
        ],
    );
    prints(&[(
        "from rows([{x: 0.0}, {x: -0.0}, {x: float('NaN')}, {x: sqrt(-1)}, {x: 1e308}])
         | group_by x | aggregate c = count() | sort x | project c",
        "c / 2 / 1 / 2",
    )]);
}

#[test]
fn a_combiner_of_ones_own() {
    let definition = "combiner spread(x) {
        init = {low: x, high: x},
        combine(a, b) = {low: least(a.low, b.low), high: greatest(a.high, b.high)},
        zero = {low: null, high: null},
        finish(both) = (both.high - both.low) ?? -1,
    };";
    prints_after(
        &format!("{definition} from range(30_000) | parallelism_hint 3"),
        &[
            ("aggregate s = spread(n), count()", "s,count / 29999,30000"),
            ("partition_aggregate s = spread(n)", "s / 9999 / 9999 / 9999"),
            ("group_by k = n // 20_000 | aggregate s = spread(n) | sort k", "k,s / 0,19999 / 1,9999"),
            ("filter n < 0 | aggregate s = spread(n)", "s / -1"),
        ],
    );
}

#[test]
fn a_reducer_of_ones_own() {
    let definitions = "reducer digits(x) { init = 0, reduce(acc) = acc * 10 + (x ?? 9) };
        reducer halving(x) { init = 0, reduce(acc) = acc / 2 + x, finish(acc) = -acc };";
    prints_after(
        &format!("{definitions} from range(1, 6) | parallelism_hint 2"),
        &[
            ("aggregate d = digits(n), sum(n)", "d,sum_n / 12345,15"),
            ("aggregate d = digits(if n != 3 then n else null)", "d / 12945"),
            ("partition_aggregate d = digits(n)", "d / 123 / 45"),
            ("group_by k = n % 2 | aggregate d = digits(n) | sort k", "k,d / 0,24 / 1,135"),
            ("filter n > 9 | aggregate d = digits(n)", "d / 0"),
            ("filter n < 4 | aggregate h = halving(n)", "h / -4.25"),
        ],
    );
}

#[test]
fn an_aggregator_of_ones_own() {
    let definitions = "aggregator framed(x) {
            init = 100, begin(s) = [s], aggregate(s) = s + x,
            emit(s) = if x % 2 == 0 then [s] else [], complete(s) = [-s]
        };
        aggregator numbered(x) { init = 0, aggregate(s) = s + 1, emit(s) = [{rank: s, value: x}] };";
    prints_after(
        &format!("{definitions} from range(1, 5) | parallelism_hint 2"),
        &[
            ("aggregate v in framed(n)", "v / 100 / 103 / 110 / -110"),
            ("partition_aggregate v in framed(n)", "v / 100 / 103 / -103 / 100 / 107 / -107"),
            ("filter n > 9 | aggregate v in framed(n)", "v / 100 / -100"),
            ("group_by k = n % 2 | aggregate i, x in numbered(n) | sort x", "k,i,x / 1,1,1 / 0,1,2 / 1,2,3 / 0,2,4"),
        ],
    );
}

#[test]
fn a_combiner_that_takes_the_shortcut_agrees_with_one_that_cannot() {
    let program = |hide: &str| {
        format!(
            "fn h(x) = {hide};
            combiner total(x) {{ init = x, combine(a, b) = h(b) + a, zero = 0 }};
            combiner all_of(x) {{
                init = {{low: x, high: string(x), cents: decimal(x ?? 0, 9, 2), every: x > 0, some: x > 30_000}},
                combine(a, b) = {{low: least(a.low, h(b.low)), high: greatest(a.high, b.high), cents: a.cents + b.cents,
                                 every: a.every and b.every, some: b.some or a.some}},
                zero = {{low: null, high: null, cents: 0, every: true, some: false}} }};
            from range(40_000) | each x = if n == 20_001 or n % 10_000 == 7 then null else n
            | group_by k = if n % 10_000 == 7 then 9 else n % 3 + n // 39_000 * 3 | aggregate total(x), all_of(x) | sort k"
        )
    };
    let folder = crate::support::Folder::new();
    assert_eq!(folder.run(&program("x")).text(), folder.run(&program("x ?? x")).text());
}

#[test]
fn modes_best_rows_and_pairs_go_on_from_batch_to_batch() {
    let rows = "from range(10, batch: 3) | each x = n * n % 7";
    let items = "m = mode(x), a = arg_max(n, x), c = round(covariance(n, x), 6), v = round(variance_pop(x), 6)";
    let expected = "m,a,c,v / 1,2,0.833333,2.29";
    prints(&[
        (&format!("state s = memory(); {rows} | persistent_aggregate {items} into s | filter txid() == 4"), expected),
        (&format!("{rows} | window tumbling(10) | aggregate {items} | project m, a, c, v"), expected),
        (&format!("from range(10) | each x = n * n % 7 | running {items} | skip 9 | drop n, x"), expected),
    ]);
}

#[test]
fn the_mode_of_a_group_that_outgrows_the_memory() {
    let program =
        "from range(400_000) | each x = if n % 50_000 < 2 then string(n % 2) else 'a long prefix ' + string(n)
                   | aggregate mode(x), a = arg_max(x, n)";
    for flags in [["--memory-limit", "16MiB"], ["--processes", "2"]] {
        Folder::new().run_with(program, &flags).has_rows("mode_x,a / 0,a long prefix 399999");
    }
}

/// The rows that the last step of the only aggregate gives.
fn groups_given(program: &str, flags: &[&str]) -> u64 {
    let outcome = Folder::new().trq(&[&["explain", "--analyze", "-e", program], flags].concat());
    let line = outcome.text().lines().find(|line| line.contains("final aggregate")).unwrap();
    line.rsplit_once("  (").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn the_commonest_groups_are_exact_though_rare_ones_are_skipped() {
    // In each batch, every 7th row has one of 300 keys, of which the first 186 come 48 times. Other keys come once.
    let keyed = "each m = n % 100_000 | group_by k = if m % 7 == 0 then m // 7 % 300 - 300 else m";
    let top = "aggregate total = sum(m), c = count() | take 2 by c desc, k | project k, c";
    let one_batch = format!("from range(100_000) | {keyed} | {top}");
    for flags in [&["--threads", "1"][..], &["--threads", "3"], &["--memory-limit", "1MB"]] {
        Folder::new().run_with(&one_batch, flags).has_rows("k,c / -300,48 / -299,48");
    }
    assert!(groups_given(&one_batch, &["--threads", "1"]) < 10_000);
    assert_eq!(groups_given(&one_batch, &["--disable-rule", "skip_rare_groups"]), 86_014);

    // The second batch has lower counts than any winner of the first.
    let two_batches = format!("from range(160_000, batch: 100_000) | {keyed} | {top}");
    prints(&[(&two_batches, "k,c / -300,48 / -299,48 / -300,29 / -299,29")]);
}

#[test]
fn keys_that_lie_together_and_come_back_later_are_counted_once() {
    let grouped = "from range(600_000) | group_by k = n // 3 % 100_000 * 1_000_003 | aggregate c = count()";
    let program = format!("{grouped} | aggregate groups = count(), least = min(c), most = max(c)");
    Folder::new().run_with(&program, &["--threads", "1"]).has_rows("groups,least,most / 100000,6,6");
}

#[test]
fn rows_that_tie_on_the_first_key_of_a_take_go_by_the_next() {
    const MOST: &str = "9223372036854775807";
    prints_after(
        "from range(30_000) | each b = n * 7919 % 30_000",
        &[
            ("take 3 by n % 2 desc, b desc | project b", "b / 29999 / 29997 / 29995"),
            ("take 2 by n % 1, b // 10_000, n desc | project b", "b / 6243 / 4567"),
            // A null and the greatest int have one lead, and the int is better.
            (
                &format!("each a = if b < 29_998 then null else {MOST} | take 3 by a, b | project b"),
                "b / 29998 / 29999 / 0",
            ),
        ],
    );
}

#[test]
fn words_of_long_computed_strings_are_all_counted() {
    let words =
        "from range(40) | flat_map w in split(repeat('word' + string(n % 2) + ' ', if n < 20 then 1 else 20_000))";
    prints(&[(&format!("{words} | group_by w | aggregate count() | sort w"), "w,count / word0,200010 / word1,200010")]);
}
