//! `key=value` folders as sources and sinks, and `roll:`.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::{Folder, files_under, trq};

fn visible(folder: &Folder, directory: &str) -> Vec<String> {
    files_under(&folder.path().join(directory)).into_iter().filter(|name| !name.starts_with('.')).collect()
}

#[test]
fn keys_are_typed_so_that_nothing_is_lost() {
    let folder = Folder::with(&[("t/a=1/b=007/0.csv", "n\n1\n"), ("t/a=2/b=8/0.csv", "n\n2\n")]);
    folder.prints(&[
        ("from csv('t') | map x = a + n, b", "x,b / 2,007 / 4,8"),
        ("from csv('t', schema: {b: int}) | map n, b", "n,b / 1,7 / 2,8"),
        ("from csv('t/a=2')", "n,b / 2,8"),
        ("from csv('t/*/*/*.csv', hive: true) | filter a == 2", "n,a,b / 2,2,8"),
    ]);
}

#[test]
fn a_path_that_names_files_keeps_its_fields_and_gets_a_note() {
    let folder = Folder::with(&[("t/k=1/0.csv", "n\n1\n"), ("t/top.csv", "n\n2\n")]);
    for (path, rows) in [("t", "n / 2"), ("t/*/*.csv", "n / 1")] {
        let outcome = folder.run(&format!("from csv('{path}')"));
        outcome.has_rows(rows);
        outcome.exits(0, &["hive: true"]);
    }
    folder.run("from csv('t', hive: true) | sort n").has_rows("n,k / 1,1 / 2,");
}

#[test]
fn a_folder_in_the_middle_may_widen_a_type_or_add_a_field() {
    let files = [("t/k=1/0.csv", "n\n1\n"), ("t/k=2/0.csv", "n,m\n2.5,x\n"), ("t/k=3/0.csv", "n\n3\n")];
    Folder::with(&files).prints(&[
        ("from csv('t')", "n,m,k / 1.0,,1 / 2.5,x,2 / 3.0,,3"),
        ("from csv('t') | filter k == 3 | map m = m ?? 'none'", "m / none"),
    ]);
}

#[test]
fn a_folder_that_is_ruled_out_is_not_read() {
    let folder = Folder::new();
    folder.run("from range(50) | each k = n % 5 | into parquet('t/', partition_by: k)").exits(0, &[]);
    folder.write("t/k=0/bad.parquet", "not Parquet");
    folder.write("t/k=2/bad.parquet", "not Parquet");
    folder.run("from parquet('t') | filter k % 2 == 1 | sort n desc | take 2").has_rows("n,k / 48,3 / 46,1");
    folder.run("from parquet('t') | aggregate count()").exits(1, &["bad.parquet"]);
}

#[test]
fn thousands_of_partitions_come_back_and_a_later_run_replaces_them() {
    let folder = Folder::with(&[("t/k=1/notes.md", "")]);
    folder.run("from range(6000) | each k = n % 2000 | into avro('t/', partition_by: k)").exits(0, &[]);
    let read = "from avro('t/*/*.avro', hive: true) | filter n % 2000 == k | aggregate n = count()";
    folder.run(read).has_rows("n / 6000");
    folder.run("from rows([{k: '../x', n: 1}]) | into avro('t/', partition_by: k)").exits(0, &[]);
    assert_eq!(visible(&folder, "t"), ["k=..%2Fx/00000000000000000001.avro", "k=1/notes.md"]);
    assert_eq!(folder.names("t").len(), 2);
}

#[test]
fn a_key_has_one_type_whichever_folders_are_ruled_out() {
    let names = ["t/a=1/b=1/0.csv", "t/a=2/b=007/0.csv", "t/a=2/b=NA/0.csv", "t/a=3/b=3/0.csv"];
    Folder::with(&names.map(|name| (name, "n\n1\n")))
        .run("from csv('t') | filter b is null | aggregate n = count()")
        .has_rows("n / 0");
}

#[test]
fn the_files_of_other_sinks_stay() {
    let others =
        ["t/00000000000000000001.jsonl", "t/k=1/00000000000000000001.csv", "t/.00000000000000000001.jsonl.staged"];
    for program in
        ["from range(2) | into csv('t/', roll: 1m)", "checkpoint sqlite('c.db'); from range(2) | into csv('t/')"]
    {
        let folder = Folder::with(&others.map(|name| (name, "")));
        folder.run(program).exits(0, &[]);
        assert!(others.iter().all(|name| folder.path().join(name).exists()), "{program}");
    }
}

#[test]
fn a_failed_run_publishes_the_batches_that_it_had_gathered() {
    let folder = Folder::new();
    folder
        .run("checkpoint sqlite('c.db'); from range(9, batch: 1) | filter 1 // (3 - n) >= 0 | into csv('t/', roll: 1h)")
        .exits(1, &["zero"]);
    folder.run("from csv('t')").has_rows("n / 0 / 1 / 2");
}

#[test]
fn rows_that_were_gathered_for_a_former_path_are_published() {
    let folder = Folder::with(&[("a.log", "one\n")]);
    let program = "param day: string; checkpoint sqlite('c.db'); from lines('a.log', follow: true) | into lines($day + '/', roll: 1h)";
    let (mut run, start) =
        (trq(folder.path(), &["run", "-e", program, "-p", "day=mon"]).spawn().unwrap(), Instant::now());
    // A later batch starts only once the one before the last is committed.
    let mut text = "one\n".to_owned();
    while !folder.path().join("mon/.00000000000000000003.txt.segment").exists()
        && start.elapsed() < Duration::from_secs(30)
    {
        text += "more\n";
        std::fs::OpenOptions::new()
            .append(true)
            .open(folder.path().join("a.log"))
            .unwrap()
            .write_all(b"more\n")
            .unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
    run.kill().unwrap();
    run.wait().unwrap();
    folder.run_with(program, &["-p", "day=tue", "--drain"]).exits(0, &[]);
    let read =
        |day: &str| String::from_iter(visible(&folder, day).iter().map(|name| folder.read(&format!("{day}/{name}"))));
    assert_eq!(read("mon") + &read("tue"), text);
}

#[test]
fn wrong_options_are_refused() {
    Folder::new().fails(
        2,
        &[
            ("from range(1) | each k = 1 | into csv('a.csv', partition_by: k)", &["needs a directory"]),
            ("from range(1) | into csv('a/', partition_by: n)", &["leaves no field"]),
            ("from range(1) | each k = [1] | into csv('a/', partition_by: k)", &["cannot be named"]),
            ("from range(1) | into csv('a/', roll: '10m')", &["a time such as 10m"]),
        ],
    );
}

#[test]
fn batches_are_gathered_by_size_or_until_the_end() {
    for start in ["", "checkpoint sqlite('c.db');"] {
        let folder = Folder::new();
        folder.run(&format!("{start} from range(100, batch: 1) | into csv('t/', roll: 10m)")).exits(0, &[]);
        assert_eq!(folder.names("t"), ["00000000000000000100.csv"]);
        folder.run("from csv('t') | aggregate n = sum(n)").has_rows("n / 4950");

        let folder = Folder::new();
        folder.run(&format!("{start} from range(1000, batch: 10) | into csv('t/', roll: '2kB')")).exits(0, &[]);
        assert!((3..10).contains(&folder.names("t").len()), "{:?}", folder.names("t"));
        folder.run("from csv('t') | aggregate n = sum(n)").has_rows("n / 499500");
    }
}

#[test]
fn an_idle_run_rolls_when_the_time_is_up() {
    let folder = Folder::with(&[("a.log", "one\n"), ("t/.keep", "")]);
    let program = "checkpoint sqlite('c.db'); from lines('a.log', follow: true) | into lines('t/', roll: 300ms)";
    let (mut run, start) = (trq(folder.path(), &["run", "-e", program]).spawn().unwrap(), Instant::now());
    while visible(&folder, "t").is_empty() && start.elapsed() < Duration::from_secs(30) {
        std::thread::sleep(Duration::from_millis(20));
    }
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(folder.read("t/00000000000000000001.txt"), "one\n");
}

/// Only a debug build can be told where to die. The run after the crash may have other options.
#[cfg(debug_assertions)]
#[test]
fn every_row_is_published_once_wherever_a_run_dies() {
    use rayon::prelude::*;

    let program = |options: &str| {
        format!("checkpoint sqlite('c.db'); from range(6, batch: 2) | each k = n % 2 | into csv('t/'{options})")
    };
    let (keyed, rolled) = (", partition_by: k", ", partition_by: k, roll: 1h");
    let cases = [(keyed, keyed), (rolled, rolled), (", roll: 1", ", roll: 1"), (rolled, ""), ("", rolled)];
    cases.par_iter().for_each(|(first, later)| {
        for step in 1.. {
            let folder = Folder::new();
            let dies = |options, step: u32| {
                let mut command = trq(folder.path(), &["run", "-e", &program(options)]);
                !command.env("TRQ_CRASH_AT", step.to_string()).output().unwrap().status.success()
            };
            if !dies(first, step) {
                assert!(step > 10);
                break;
            }
            dies(later, 1 + step % 7);
            folder.run(&program(later)).exits(0, &[]);
            folder.run("from csv('t', hive: true) | project n | sort n").has_rows("n / 0 / 1 / 2 / 3 / 4 / 5");
            assert_eq!(files_under(&folder.path().join("t")), visible(&folder, "t"), "{first} at step {step}");
        }
    });
}
