//! `--accept-change` on a state whose program has changed. `crashes` kills such runs, and `tests/services` has the servers.

use crate::support::{Folder, Outcome};

const SQLITE: &str = "state s = sqlite('s.db');";
const STORES: [&str; 3] = [
    SQLITE,
    "checkpoint sqlite('c.db'); state s = memory();",
    "checkpoint sqlite('c.db'); state s = sqlite('s.db', keep: 1d);",
];

fn program(store: &str, ty: &str, items: &str) -> String {
    format!(
        "{store} from csv('in.csv', schema: {{n: {ty}}}) | group_by k | persistent_aggregate {items} into s;
         query all() = from s | sort k"
    )
}

fn accept(folder: &Folder, program: &str) -> Outcome {
    folder.run_with(program, &["--accept-change", "--query", "all"])
}

fn started(program: &str) -> Folder {
    let folder = Folder::with(&[("in.csv", "k,n\na,5\nb,1\na,2\n")]);
    folder.run(program).text();
    folder
}

#[test]
fn a_state_gains_loses_and_widens() {
    for store in STORES {
        let old = program(store, "int", "low = min(n), mean = avg(n), total = sum(n)");
        let new =
            program(store, "float", "top = max(n), total = sum(n), rows = count(), mean = avg(n), half = sum(n) / 2");
        let folder = started(&old);
        folder.append("in.csv", "a,0.5\n");
        let changes = [
            "gains `top`, which is empty",
            "loses `low`",
            "`total` is widened from int to float",
            "`half`, which is computed",
        ];
        folder.run(&new).exits(1, &[&changes[..], &["--accept-change"]].concat());
        folder.trq(&["query", "-e", &old, "all"]).has_rows("k,low,mean,total / a,2,3.5,7 / b,1,1.0,1");
        let outcome = accept(&folder, &new);
        outcome.exits(0, &changes);
        outcome.has_rows("k,top,total,rows,mean,half / a,0.5,7.5,1,2.5,3.75 / b,,1.0,0,1.0,0.5");
        folder.run(&new).exits(0, &["nothing new"]);
    }
}

const AGGREGATES: &str = "count(); sum(n); avg(n); min(n); first(n); last(n); collect(n); count_distinct(n); median(n); \
    quantile(n, 0.25); approx_quantile(n, 0.5); mode(n); round(stddev(n), 6); round(corr(n, n * n), 6); arg_max(k, n); any(n > 3); \
    all(n > 3); sum(n) + 1; mine(n); folded(n); approx_distinct(k)";

/// The kept ones move to other positions, which renames their hidden fields and their value logs.
#[test]
fn every_aggregate_goes_on_or_starts_as_if_it_had_always_been_so() {
    let store = "
        combiner mine(x) { init = {s: x, c: 1}, combine(a, b) = {s: a.s + b.s, c: a.c + b.c}, zero = {s: 0, c: 0}, finish(a) = a.s + a.c };
        reducer folded(x) { init = 0, reduce(a) = a + x };
        state s = sqlite('s.db');";
    let items = |prefix: &str, wrap: &dyn Fn(&str) -> String| -> Vec<String> {
        AGGREGATES.split("; ").enumerate().map(|(at, call)| format!("{prefix}{at} = {}", wrap(call))).collect()
    };
    let (kept, gained) =
        (items("a", &str::to_owned), items("b", &|call| call.replace("(n", "(n + 0").replace("(k", "(k + ''")));
    let rows = |range: std::ops::Range<i32>| {
        range.map(|n| format!("{},{}\n", ["a", "b"][n as usize % 2], n % 97)).collect::<String>()
    };
    for ty in ["int", "decimal(9, 2)", "float"] {
        let folder = Folder::with(&[("in.csv", &format!("k,n\n{}", rows(0..200)))]);
        folder.run(&program(store, "int", &format!("lost = median(-n), {}", kept.join(", ")))).text();
        folder.append("in.csv", &rows(200..300));
        let reversed: Vec<&str> = kept.iter().rev().chain(&gained[1..]).map(String::as_str).collect();
        let new = program(store, ty, &reversed.join(", "));
        accept(&folder, &new).text();
        for (items, from) in [(&kept[..], 0), (&gained[1..], 200)] {
            let fresh = Folder::with(&[("in.csv", &format!("k,n\n{}", rows(from..300)))]);
            let names: Vec<&str> = items.iter().filter_map(|item| item.split(' ').next()).collect();
            let migrated = folder.trq(&["query", "-e", &format!("{new} | project k, {}", names.join(", ")), "all"]);
            assert_eq!(
                migrated.text(),
                accept(&fresh, &program(store, ty, &items.join(", "))).text(),
                "{ty} from {from}"
            );
        }
    }
}

#[test]
fn a_renamed_or_reordered_value_keeps_its_rows() {
    let folder = started(&program(SQLITE, "int", "a = sum(n), b = max(n)"));
    accept(&folder, &program(SQLITE, "int", "b = max(n), c = sum(n)")).has_rows("k,b,c / a,5,7 / b,1,1");
    let declared = |values: &str| format!("state s = sqlite('s.db', key: {{k: string}}, value: {{{values}}});");
    accept(&folder, &program(&declared("c: int, b: int"), "int", "b = max(n), c = sum(n)"))
        .has_rows("k,c,b / a,7,5 / b,1,1");
    let wider = program(&declared("c: float, d: int, b: int"), "int", "b = max(n), c = sum(n), d = sum(n) * 2");
    folder.append("in.csv", "b,1\n");
    accept(&folder, &wider).has_rows("k,c,d,b / a,7.0,14,5 / b,2.0,4,1");
    accept(&folder, &program(SQLITE, "int", "top = max(n), twice = sum(n) * 2"))
        .has_rows("k,top,twice / a,5,14 / b,1,4");
}

#[test]
fn what_cannot_be_converted_is_refused_and_stays_whole() {
    let old = program(SQLITE, "int", "t = max(n)");
    let folder = started(&old);
    folder.append("in.csv", "c,123456\n");
    folder.run(&old).text();
    for (new, reason) in [
        (program(SQLITE, "int", "t = min(n)"), "`t` is computed in another way"),
        (program(SQLITE, "string", "t = max(n)"), "not wider"),
        (program(SQLITE, "decimal(4, 2)", "t = max(n)"), "does not fit"),
        (old.replace("group_by k", "group_by k = upper(k)"), "other keys"),
        (
            old.replace("group_by k | persistent_aggregate t = max(n) into s", "partition_persist s by k"),
            "another operator",
        ),
    ] {
        let refused = folder.run(&new);
        refused.exits(1, &[reason]);
        assert!(!refused.stderr.contains("`--accept-change` converts"), "{}", refused.stderr);
        accept(&folder, &new).exits(1, &[reason]);
        folder.trq(&["query", "-e", &old, "all"]).has_rows("k,t / a,5 / b,1 / c,123456");
    }
}

#[test]
fn keys_widen_with_their_times_unless_two_become_one() {
    let program = |ty| {
        format!(
            "state s = sqlite('s.db', keep: 10s);
             from csv('in.csv', schema: {{k: {ty}}}) | event_time from_unix(at) | project k | partition_persist s by k;
             query all() = from s | sort k"
        )
    };
    let folder = Folder::with(&[("in.csv", "k,at\n1,1\n2,8\n")]);
    folder.run(&program("int")).text();
    folder.append("in.csv", "2.5,15\n");
    accept(&folder, &program("float")).has_rows("k / 2.0 / 2.5");

    let folder = Folder::with(&[("in.csv", "k,at\n9007199254740992,1\n9007199254740993,1\n")]);
    folder.run(&program("int")).text();
    accept(&folder, &program("float")).exits(1, &["two of its keys would be the same"]);
}

#[test]
fn stored_rows_gain_and_lose_fields_and_keep_their_indexes() {
    let program = |fields| {
        format!(
            "{SQLITE} from csv('in.csv') | map k, {fields} | partition_persist s by k; query all() = from s | sort k"
        )
    };
    let folder = started(&program("n, old = 1"));
    let database = || rusqlite::Connection::open(folder.path().join("s.db")).unwrap();
    database()
        .execute_batch("CREATE INDEX by_n ON s (n); CREATE UNIQUE INDEX by_old ON s (\"old\", \"n\" * 0 + length(k) + n); CREATE VIEW v AS SELECT n FROM s")
        .unwrap();
    folder.append("in.csv", "c,3\n");
    accept(&folder, &program("new = 'x', n")).has_rows("k,new,n / a,,2 / b,,1 / c,x,3");
    let sql = "SELECT group_concat(name) || (SELECT sum(n) FROM v) FROM sqlite_master WHERE name LIKE 'by_%'";
    assert_eq!(database().query_row(sql, [], |row| row.get::<_, String>(0)).unwrap(), "by_n6");
}

#[test]
fn the_flag_is_advised_only_once_nothing_else_stands_in_the_way() {
    let with_sink = |items| program(SQLITE, "int", items).replace("into s;", "into s | into csv('out.csv');");
    let (folder, new) = (started(&with_sink("count()")), with_sink("count(), max(n)"));
    let refused = folder.run(&new);
    refused.exits(1, &["move the file away"]);
    assert!(!refused.stderr.contains("accept-change"), "{}", refused.stderr);
    folder.rename("out.csv", "old.csv");
    folder.run(&new).exits(1, &["--accept-change"]);
    accept(&folder, &new).has_rows("k,count,max_n / a,2, / b,1,");
}

#[test]
fn a_refusal_and_then_the_run_name_every_change_that_the_flag_passes() {
    let with_window = |items: &str| {
        let window =
            format!("from all | event_time from_unix(n), lateness: 1m | window tumbling(1h) | aggregate {items}");
        format!(
            "{SQLITE} let all = from csv('in.csv'); from all | persistent_aggregate {items} into s; {window} | into discard()"
        )
    };
    let (folder, new) = (started(&with_window("count()")), with_window("count(), max(n)"));
    folder.append("in.csv", &"a,3\n".repeat(2000));
    folder.run(&with_window("count()")).text();
    folder.write("in.csv", folder.read("in.csv").strip_suffix("3\n").unwrap().to_owned() + "4\n");
    folder.run(&new).exits(1, &["gains `max_n`", "discards the open windows", "in.csv: the file was edited"]);
    folder.run_with(&new, &["--accept-change", "--quiet"]).exits(0, &["gains `max_n`", "those are discarded"]);
}

#[test]
fn the_advice_for_a_row_that_does_not_fit_leads_to_the_end() {
    let inferred = program(SQLITE, "int", "t = sum(n)").replace(", schema: {n: int}", "");
    let folder = started(&inferred);
    folder.append("in.csv", "a,0.5\n");
    folder.run(&inferred).exits(1, &["schema: {n: float}", "--accept-change"]);
    accept(&folder, &program(SQLITE, "float", "t = sum(n)")).has_rows("k,t / a,7.5 / b,1.0");
}

#[test]
fn a_state_that_does_not_say_which_item_each_value_is_is_not_guessed_at() {
    let old = program(SQLITE, "int", "a = sum(n), b = count(), c = min(n)");
    let forget_positions = |folder: &Folder| {
        let sql = "UPDATE _trq_notes SET value = CAST(json_remove(CAST(value AS TEXT), '$.item_positions') AS BLOB)
                   WHERE CAST(value AS TEXT) LIKE '%item_positions%'";
        assert_eq!(rusqlite::Connection::open(folder.path().join("s.db")).unwrap().execute(sql, []).unwrap(), 1);
    };
    let (folder, renamed) = (started(&old), program(SQLITE, "int", "x = sum(n), y = count()"));
    forget_positions(&folder);
    accept(&folder, &renamed).exits(1, &["run the old program once"]);
    folder.run(&old).text();
    accept(&folder, &renamed).has_rows("k,x,y / a,7,2 / b,1,1");

    let folder = started(&old);
    forget_positions(&folder);
    accept(&folder, &program(SQLITE, "int", "d = max(n), b = count()")).has_rows("k,d,b / a,,2 / b,,1");
}
