//! What takes keys out of a state: `keep:`, `delete:` and `trq forget`. And tables that are read again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::background::Running;
use crate::support::{Folder, MODES, Outcome, prints};

const HEADER: &str = "k,s,v\n";

/// Counts the rows of `in.csv`, whose times are in seconds.
fn counting(store: &str) -> String {
    format!(
        "checkpoint sqlite('c.db');
         state seen = {store};
         from csv('in.csv', batch: 2, schema: {{k: string, s: int, v: int}})
         | event_time from_unix(s), lateness: 10s
         | group_by k | persistent_aggregate n = count() into seen;
         query all() = from seen | sort k"
    )
}

fn run_after(folder: &Folder, rows: &str, program: &str) -> Outcome {
    folder.append("in.csv", rows);
    folder.run_with(program, &["--query", "all"])
}

fn forget(folder: &Folder, program: &str, words: &[&str]) -> Outcome {
    folder.trq(&[&["forget", "-e", program], words].concat())
}

/// The bytes of all hidden states in the database.
fn hidden_bytes(folder: &Folder, database: &str) -> Vec<u8> {
    let database = rusqlite::Connection::open(folder.path().join(database)).unwrap();
    let mut tables = database.prepare("SELECT name FROM sqlite_schema WHERE name GLOB '_trq_packed_*'").unwrap();
    let mut bytes = Vec::new();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let mut select = database.prepare(&format!("SELECT key, value FROM \"{}\"", table.unwrap())).unwrap();
        for row in select.query_map([], |row| Ok([row.get::<_, Vec<u8>>(0)?, row.get(1)?])).unwrap() {
            bytes.extend(row.unwrap().concat());
        }
    }
    bytes
}

fn hides(folder: &Folder, database: &str, text: &str) -> bool {
    String::from_utf8_lossy(&hidden_bytes(folder, database)).contains(text)
}

#[test]
fn a_key_expires_once_the_watermark_is_more_than_keep_past_its_latest_row() {
    for store in ["memory(keep: 100s)", "sqlite('c.db', keep: 100s)", "sqlite('other.db', keep: 100s)"] {
        let (folder, program) = (Folder::with(&[("in.csv", HEADER)]), counting(store));
        // The second row of `a` is the earlier one.
        run_after(&folder, "a,5,\nb,4,\na,0,\n", &program).has_rows("k,n / a,2 / b,1");
        run_after(&folder, "c,115,\n", &program).has_rows("k,n / a,2 / c,1");
        run_after(&folder, "c,116,\n", &program).has_rows("k,n / c,2");
        run_after(&folder, "a,117,\n", &program).has_rows("k,n / a,1 / c,2");
    }
}

/// Few of the keys are common, so some stay while most expire and come back.
fn random_rows(count: u64) -> Vec<(u64, u64, u64)> {
    let mut seed = 7u64;
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % bound
    };
    let row = |number: u64| {
        let keys = [3, 300, 3000][below(3) as usize];
        (below(keys), number + below(10), below(200))
    };
    (0..count).map(row).collect()
}

/// Runs the writer on a third of the rows at a time. A row with `v` under `deletes_under` deletes its key.
fn agrees_with_a_model(writer: &str, deletes_under: u64, format_values: fn(&[u64]) -> String) {
    const KEEP: u64 = 1500;
    let program = format!(
        "state s = sqlite('c.db', keep: {KEEP}s);
         from csv('in.csv', batch: 250) | event_time from_unix(s), lateness: 10s | {writer};
         query all() = from s | sort k"
    );
    for mode in MODES.iter().copied().chain([&["--processes", "3"][..]]) {
        let folder = Folder::with(&[("in.csv", HEADER)]);
        let (mut model, mut latest) = (BTreeMap::<u64, (u64, Vec<u64>)>::new(), 0);
        for run in random_rows(6000).chunks(2000) {
            let mut text = String::new();
            for batch in run.chunks(250) {
                let mut earlier_times: BTreeMap<u64, u64> = model.iter().map(|(&key, kept)| (key, kept.0)).collect();
                for &(key, time, value) in batch {
                    writeln!(text, "{key},{time},{value}").unwrap();
                    latest = latest.max(time);
                    if value < deletes_under {
                        model.remove(&key);
                        continue;
                    }
                    let (written, values) = model.entry(key).or_default();
                    *written = time.max(*written);
                    values.push(value);
                }
                // A key that is deleted and written again within a batch has never been gone.
                for (key, (written, _)) in &mut model {
                    *written = earlier_times.remove(key).unwrap_or(0).max(*written);
                }
                model.retain(|_, (written, _)| *written + KEEP + 10 >= latest);
            }
            folder.append("in.csv", &text);
            let outcome = folder.run_with(&program, &[mode, &["--query", "all"]].concat());
            let expected = model.iter().map(|(key, (_, values))| format!("{key},{}", format_values(values)));
            assert_eq!(outcome.text().lines().skip(1).collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{mode:?}");
        }
    }
}

#[test]
fn totals_expire_as_in_a_model() {
    let writer = "group_by k | persistent_aggregate n = count() + 0, different = count_distinct(v) into s";
    agrees_with_a_model(writer, 0, |values| format!("{},{}", values.len(), BTreeSet::from_iter(values).len()));
}

#[test]
fn rows_expire_and_are_deleted_as_in_a_model() {
    let writer = "project k, v | partition_persist s by k, delete: v < 40";
    agrees_with_a_model(writer, 40, |values| values[values.len() - 1].to_string());
}

#[test]
fn the_end_of_the_input_expires_nothing() {
    // The window makes the last watermark an hour later than the last row.
    let program = "state seen = sqlite('c.db', keep: 100s);
        let rows = from csv('in.csv') | event_time from_unix(s), late: discard();
        from rows | window tumbling(1h) | aggregate count() | into discard();
        from rows | group_by k | persistent_aggregate n = count() into seen;
        query all() = from seen | sort k";
    let folder = Folder::with(&[("in.csv", "k,s,v\na,0,1\nb,50,1\n")]);
    let unsaved = program.replace("sqlite('c.db', ", "memory(");
    folder.run_with(&unsaved, &["--query", "all"]).has_rows("k,n / a,1 / b,1");
    folder.run_with(program, &["--drain", "--query", "all"]).has_rows("k,n / a,1 / b,1");
    run_after(&folder, "late,60,1\n", program).has_rows("k,n / a,1 / b,1");
    run_after(&folder, "c,3600,1\n", program).has_rows("k,n / c,1");
}

#[test]
fn without_event_time_keys_expire_by_the_clock() {
    let keeping = |keep: &str| {
        format!(
            "state s = sqlite('c.db', keep: {keep});
             from csv('in.csv') | project k | partition_persist s by k; query all() = from s | sort k"
        )
    };
    let folder = Folder::with(&[("in.csv", HEADER)]);
    run_after(&folder, "a,0,0\nb,0,0\n", &keeping("1h")).has_rows("k / a / b");
    run_after(&folder, "c,9999,0\n", &keeping("1h")).has_rows("k / a / b / c");
    run_after(&folder, "b,0,0\n", &keeping("0s")).has_rows("k / b");
}

#[test]
fn keep_may_be_added_changed_and_removed() {
    for database in ["c.db", "other.db"] {
        let with = |keep: &str| counting(&format!("sqlite('{database}'{keep})"));
        let folder = Folder::with(&[("in.csv", HEADER)]);
        run_after(&folder, "a,0,\n", &with("")).has_rows("k,n / a,1");
        // `a` counts from 1000.
        run_after(&folder, "b,1000,\n", &with(", keep: 100s")).has_rows("k,n / a,1 / b,1");
        run_after(&folder, "b,1200,\n", &with(", keep: 500s")).has_rows("k,n / a,1 / b,2");
        run_after(&folder, "c,1201,\n", &with(", keep: 50s")).has_rows("k,n / b,2 / c,1");
        run_after(&folder, "b,2000,\n", &with("")).has_rows("k,n / b,3 / c,1");
        assert_eq!(folder.sql(database, "SELECT count(*) FROM _trq_states WHERE name GLOB '_trq_keep*'").trim(), "0");
        run_after(&folder, "d,2010,\n", &with(", keep: 50s")).has_rows("k,n / b,3 / c,1 / d,1");
        run_after(&folder, "d,2071,\n", &with(", keep: 50s")).has_rows("k,n / d,2");
    }
}

#[test]
fn the_size_of_the_store_stays_level() {
    let program = "param rows = 0; state s = sqlite('c.db', keep: 1000s);
        from range($rows, batch: 500) | event_time from_unix(n)
        | group_by k = if n % 2 == 0 then n else -(n // 100) | persistent_aggregate median(n), avg(n) into s";
    let folder = Folder::new();
    let size_after = |rows: &str| {
        folder.run_with(program, &["--param", rows]).exits(0, &[]);
        hidden_bytes(&folder, "c.db").len()
    };
    let (early, late) = (size_after("rows=4000"), size_after("rows=20000"));
    assert!(late < early + early / 10, "{early} bytes grew to {late}");
}

const DISTINCT: &str = "checkpoint sqlite('c.db'); state s = STORE;
    from csv('in.csv') | event_time from_unix(s) | group_by k | persistent_aggregate d = count_distinct(v), avg(v) into s;
    query all() = from s | project k, d | sort k";

/// More values than a state keeps beside the key.
fn many_values(key: &str, second: u32) -> String {
    (0..40).map(|value| format!("{key},{second},{value}\n")).collect()
}

#[test]
fn a_value_log_goes_with_its_key_even_in_the_batch_that_wrote_it() {
    let (folder, program) =
        (Folder::with(&[("in.csv", HEADER)]), DISTINCT.replace("STORE", "sqlite('c.db', keep: 1m)"));
    run_after(&folder, &many_values("earlier", 0), &program).has_rows("k,d / earlier,40");
    assert!(hides(&folder, "c.db", "earlier"));
    run_after(&folder, &(many_values("sudden", 1) + "b,100,1\n"), &program).has_rows("k,d / b,1");
    assert!(!hides(&folder, "c.db", "earlier") && !hides(&folder, "c.db", "sudden"));
    run_after(&folder, "earlier,101,1\n", &program).has_rows("k,d / b,1 / earlier,1");
}

#[cfg(debug_assertions)]
#[test]
fn expiry_survives_every_crash() {
    let program = counting("sqlite('other.db', keep: 100s)");
    for step in 1.. {
        let folder = Folder::with(&[("in.csv", "k,s,v\na,0,\nb,0,\nb,90,\nc,150,\na,160,\nd,230,\n")]);
        let mut command = crate::support::trq(folder.path(), &["run", "-e", &program]);
        let has_ended = command.env("TRQ_CRASH_AT", step.to_string()).output().unwrap().status.success();
        // Either it is refused, or recovery does not bring the key back.
        let had_key = folder.trq(&["query", "-e", &program, "all"]).text().contains("d,1");
        let is_forgotten = had_key && forget(&folder, &program, &["seen", "d"]).stderr.contains("deleted the key");
        let last = if is_forgotten { "" } else { " / d,1" };
        run_after(&folder, "", &program).has_rows(&format!("k,n / a,1 / c,1{last}"));
        run_after(&folder, "e,400,\n", &program).has_rows("k,n / e,1");
        if has_ended {
            return;
        }
    }
}

#[test]
fn the_last_row_with_a_key_decides_whether_it_is_deleted() {
    let program = "state s = memory();
        from batches([[{k: 1, gone: false}, {k: 2, gone: false}, {k: 3, gone: false}],
                      [{k: 1, gone: true}, {k: 2, gone: true}, {k: 2, gone: false}, {k: 3, gone: null},
                       {k: 4, gone: false}, {k: 4, gone: true}, {k: 5, gone: true}]])
        | partition_persist s by k, delete: gone;
        query all() = from s | sort k";
    for mode in MODES {
        Folder::new().run_with(program, &[mode, &["--query", "all"][..]].concat()).has_rows("k,gone / 2,false / 3,");
    }
    prints(&[("state s = memory(); from range(2) | partition_persist s, delete: n == 1 | project n", "n / 0 / 1")]);
}

#[test]
fn forget_deletes_all_that_is_kept_for_a_key() {
    for (store, database) in [("memory(keep: 1m)", "c.db"), ("sqlite('other.db', keep: 1m)", "other.db")] {
        let (folder, program) = (Folder::with(&[("in.csv", HEADER)]), DISTINCT.replace("STORE", store));
        forget(&folder, &program, &["s", "private"]).exits(0, &["no such key"]);
        assert_eq!(folder.names(""), ["in.csv"]);
        let rows = many_values("private", 0) + &many_values("other", 0);
        run_after(&folder, &rows, &program).has_rows("k,d / other,40 / private,40");
        forget(&folder, &program, &["s", "private"]).exits(0, &["deleted the key"]);
        assert!(!hides(&folder, database, "private") && hides(&folder, database, "other"));
        forget(&folder, &program, &["s", "private"]).exits(0, &["no such key"]);
        run_after(&folder, "private,50,1\nother,50,99\n", &program).has_rows("k,d / other,41 / private,1");
        run_after(&folder, "b,200,1\n", &program).has_rows("k,d / b,1");
    }
}

#[test]
fn forget_reads_keys_by_their_types_and_refuses_wrong_ones() {
    let program = "state s = sqlite('c.db');
        from range(-1, 1) | each day = date('2024-01-31') | partition_persist s by n, day; query all() = from s";
    let folder = Folder::new();
    folder.run(program).exits(0, &[]);
    forget(&folder, program, &[]).exits(2, &["say what to delete"]);
    forget(&folder, program, &["t", "1"]).exits(2, &["writes no state `t`"]);
    forget(&folder, program, &["s", "1"]).exits(2, &["`s` has 2 keys, but is given 1"]);
    forget(&folder, program, &["s", "x", "2024-01-31"]).exits(2, &["the key `n` is of type int"]);
    forget(&folder, &program.replace("sqlite('c.db')", "memory()"), &["s", "1"]).exits(2, &["has no checkpoint"]);
    forget(&folder, program, &["s", "-1", "2024-01-31"]).exits(0, &["deleted the key"]);
    folder.trq(&["query", "-e", program, "all"]).has_rows("n,day / 0,2024-01-31");
}

#[test]
fn forget_is_refused_during_a_run() {
    let program = "state s = sqlite('c.db'); from lines('log', follow: true) | partition_persist s by line";
    let folder = Folder::with(&[("log", "a\n")]);
    let run = Running::start(&folder, program, &[]);
    run.reaches("a", || folder.sql("c.db", "SELECT line FROM s"));
    forget(&folder, program, &["s", "a"]).exits(1, &["c.db"]);
    assert_eq!(folder.sql("c.db", "SELECT line FROM s").trim(), "a");
}

fn looking_up(refresh: &str) -> String {
    format!(
        "table prices by line, refresh: {refresh} = from csv('prices/');
         table doubled by line, refresh: {refresh} = from rows([{{line: 'a'}}])
         | state_query prices by line | map line, twice = 2 * price;
         state latest = sqlite('c.db');
         from lines('log', follow: true) | each batch = txid()
         | state_query prices by line | state_query doubled by line | partition_persist latest by line"
    )
}

#[test]
fn a_table_is_read_again_and_keeps_its_rows_if_that_fails() {
    for flags in [&[][..], &["--processes", "2"]] {
        let folder = Folder::with(&[("prices/1.csv", "line,price\na,1\nb,2\n"), ("log", "a\nb\n")]);
        let latest = || folder.sql("c.db", "SELECT line, batch, ifnull(price, 0), ifnull(twice, 0) FROM latest");
        let mut run = Running::start(&folder, &looking_up("0s"), flags);
        run.reaches("a,1,1,2 / b,1,2,0", latest);
        folder.write("prices/1.csv", "line,price\na,5\n");
        folder.append("log", "a\nb\n");
        run.reaches("a,2,5,10 / b,2,0,0", latest);
        folder.write("prices/2.csv", "line,price\nb,7\na,8\n");
        folder.append("log", "a\nb\n");
        run.reaches("a,3,5,10 / b,3,0,0", latest);
        run.says("the table `prices` keeps its old rows");
        folder.write("prices/2.csv", "line,price\nb,7.5\n");
        folder.append("log", "b\n");
        run.reaches("a,3,5,10 / b,4,0,0", latest);
        run.says("no longer fit");
        folder.write("prices/2.csv", "line,price\nb,7\n");
        folder.append("log", "b\n");
        run.reaches("a,3,5,10 / b,5,7,0", latest);
        run.stop();
    }
}

#[test]
fn a_table_is_not_read_again_before_it_is_due_or_if_it_is_unchanged() {
    let folder = Folder::with(&[("prices/1.csv", "line,price\na,1\n"), ("log", "a\n")]);
    let latest = || folder.sql("c.db", "SELECT batch, price FROM latest");
    let run = Running::start(&folder, &looking_up("1h"), &[]);
    run.reaches("1,1", latest);
    folder.write("prices/1.csv", "line,price\na,5\n");
    folder.append("log", "a\n");
    run.reaches("2,1", latest);

    // A file that is as new as the run is read once more.
    let program = "table t by price, refresh: 0s = from csv('prices/') | peek 'filling';
        from range(9, batch: 1) | state_query t by n";
    let outcome = folder.run(program);
    outcome.exits(0, &["filling"]);
    assert!(outcome.stderr.matches("filling").count() <= 2, "{}", outcome.stderr);
}

#[test]
fn explain_check_and_fmt_know_the_options() {
    let program = "table t by n, refresh: 5m = from range(3);\n\
                   state s = memory(keep: 30d);\n\
                   from range(3) | state_query t by n | partition_persist s by n, delete: n == 1 | project n;\n";
    let folder = Folder::with(&[("p.trq", &program.replace(", ", ",").replace(": ", ":"))]);
    folder.trq(&["fmt", "p.trq"]).exits(0, &[]);
    assert_eq!(folder.read("p.trq"), program);
    for (command, parts) in [
        ("explain", &["refresh: 5m", "delete: ", "keep: 30d", "deletes a key once the clock"][..]),
        ("check", &["depends on batches: `keep:`", "depends on batches: the table `t` is read again"][..]),
    ] {
        let outcome = folder.trq(&[command, "p.trq"]);
        for part in parts {
            assert!(outcome.text().contains(part), "{}", outcome.text());
        }
    }
}

#[test]
fn wrong_uses_are_refused() {
    Folder::new().fails(
        2,
        &[
            ("state s = memory(keep: 3); from range(1) | partition_persist s by n", &["`keep:`", "duration"]),
            ("state s = memory(keep: -1s); from range(1) | partition_persist s by n", &["cannot be negative"]),
            ("state s = memory(keep: 1s); from range(1) | persistent_aggregate count() into s", &["`s` has none"]),
            ("state s = sqlite('c.db', keep: 1s); from s", &["nothing in this program writes `s`"]),
            ("checkpoint sqlite('c.db', keep: 1s); from range(1)", &["no option `keep`"]),
            ("state s = memory(); from range(1) | partition_persist s by n, delete: n", &["`delete:`", "bool"]),
            ("state s = memory(); from range(1) | partition_persist s by n, keep: 1s", &["the state takes `keep:`"]),
            ("table t by n, every: 1s = from range(1); from t", &["`table` has no option `every`", "refresh"]),
            ("table t by n, refresh: 5 = from range(1); from t", &["`refresh:`", "duration"]),
        ],
    );
}
