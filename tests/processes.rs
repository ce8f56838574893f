//! Several processes give what one does. Kills and cut links are tested with the services.

use crate::support::Folder;

const THREE: [&str; 2] = ["--processes", "3"];

/// Its quoted fields hold what looks like other rows, wherever a process's share may start.
fn tricky_csv(rows: usize) -> String {
    let row = |n: usize| match n % 3 {
        0 => format!("{n},\"a\n{n},\"\"b\"\"\n{n},c\",{}\n", n % 7),
        _ => format!("{n},plain,{}\n", n % 7),
    };
    format!("n,text,k\n{}", (0..rows).map(row).collect::<String>())
}

#[test]
fn files_are_shared_out_with_every_row_once_and_in_order() {
    let unquoted: String = (0..5_000).map(|n| format!("{n},x,{}\r\n", n % 7)).collect();
    let folder = Folder::with(&[("a.csv", &tricky_csv(5_000)), ("b.csv", &format!("n,text,k\r\n{unquoted}"))]);
    folder
        .run("from csv('a.csv') | into parquet('a.parquet'); from csv('a.csv') | into jsonl('a.jsonl.gz')")
        .exits(0, &[]);
    let sources = ["csv('*.csv')", "csv('*.csv', batch: 777)", "parquet('a.parquet')", "jsonl('a.jsonl.gz')"];
    let steps = ["filter k > 1", "group_by k | aggregate count(), sum(n), last(text) | sort k", "take 5"];
    for program in sources.iter().flat_map(|source| steps.map(|step| format!("from {source} | {step}"))) {
        assert_eq!(folder.run_with(&program, &THREE).text(), folder.run(&program).text(), "{program}");
    }
}

#[test]
fn a_bad_row_in_the_last_share_is_reported_once_and_as_by_one_process() {
    let folder = Folder::with(&[("a.csv", &(tricky_csv(3_000) + "1,too,many,fields\n" + &"2,x,3\n".repeat(9)))]);
    for program in
        ["from csv('a.csv') | aggregate sum(k)", "from range(900) | map x = int(if n == 800 then 'x' else '1')"]
    {
        let (one, three) = (folder.run(program), folder.run_with(program, &THREE));
        three.exits(1, &[]);
        assert_eq!(three.stderr, one.stderr);
    }
}

#[test]
fn a_checkpoint_goes_on_with_any_number_of_processes() {
    let program = "state counts = sqlite('s.db'); query all() = from counts | sort line; \
        query later() = from lines('missing.txt'); \
        from lines('log.txt') | group_by line | persistent_aggregate count() into counts";
    let (folder, lines) = (Folder::new(), format!("{}\n{}\n", "a".repeat(99), "b".repeat(99)));
    for (runs, processes) in [(1, "3"), (2, "1"), (3, "2")] {
        folder.write("log.txt", lines.repeat(runs * 15_000));
        folder.run_with(program, &["--processes", processes]).exits(0, &[]);
        let counts = folder.trq(&["query", "-e", program, "all", "--format", "csv"]);
        assert_eq!(counts.text(), format!("line,count\n{}", lines.replace('\n', &format!(",{}\n", runs * 15_000))));
    }
}

#[test]
fn the_last_batch_closes_the_windows() {
    let program = "from range(30) | window tumbling(10s, on: from_unix(n)) | aggregate count() | map count, t = txid()";
    assert_eq!(Folder::new().run_with(program, &THREE).text(), Folder::new().run(program).text());
}

#[test]
fn only_partial_results_cross_with_no_hint() {
    let crossed = |flags: &[&str]| -> u64 {
        let program = "from range(30000) | group_by k = n % 5 | aggregate count()";
        let arguments = [&["explain", "--analyze", "--format", "json", "-e", program], &THREE[..], flags].concat();
        let outcome = Folder::new().trq(&arguments);
        let figures = regex::Regex::new(r#""crossed_rows": ?(\d+)"#).unwrap();
        figures.captures_iter(outcome.text()).map(|found| found[1].parse::<u64>().unwrap()).sum()
    };
    assert!((1..100).contains(&crossed(&[])));
    assert!(crossed(&["--disable-rule", "split_combiner"]) > 10_000);
}

#[test]
fn a_failure_stops_the_others_in_the_middle_of_their_shares() {
    let endless = "from range(1_000_000_000_000_000) | aggregate sum(100 % (n - 5))";
    Folder::new().run_with(endless, &THREE).exits(1, &["division by zero"]);
}
