//! Inputs that a split by key or a limit in rows does not make small: null keys, a common key, and very wide rows. Under
//! the lowest memory limit they give the same rows as with none. `bench/run --parts peaks` measures the memory.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::background::Running;
use crate::support::Folder;

const LIMIT: [&str; 4] = ["--memory-limit", "16MiB", "--threads", "2"];
const JOINS: [&str; 4] = ["join", "left_join", "right_join", "full_join"];

#[track_caller]
fn agrees(folder: &Folder, program: &str) {
    let (limited, free) = (folder.run_with(program, &LIMIT), folder.run(program));
    assert!(free.text().lines().count() > 1 && limited.text() == free.text(), "from {program}");
}

/// 300 lines of 40 kB, which differ only in their last three characters.
fn long_lines() -> Folder {
    let line = |number: usize| format!("{}{:03}\n", "x".repeat(39_997), number * 7 % 300);
    Folder::with(&[("long.txt", &(0..300).map(line).collect::<String>())])
}

const LONG_LINES: &str = "from lines('long.txt') | each n = int(substring(line, -3))";

#[test]
fn joins_where_most_keys_are_null() {
    let text = "'a text that is too long for a view, and then some more of it, ' + string(n)";
    // With a key in every 50th row the others fit in a table, and with one in every second they must be split.
    for (join, every) in JOINS.into_iter().zip([50, 2, 50, 2]).chain([("full_join", 50)]) {
        let side = format!("from range(130_000) | each k = if n % {every} == 0 then n else null, text = {text}");
        let program = format!(
            "let b = {side} | map k = k + 1000, j = n % 5, m = n, other = text;
            {side} | each j = if n % 7 == 0 then null else n % 5 | {join} b on k, j
            | aggregate count(), sum(k), sum(j), sum(n), sum(m), min(text), max(other)"
        );
        agrees(&Folder::new(), &program);
    }
}

#[test]
fn joins_with_a_key_whose_rows_do_not_fit_on_either_side() {
    let folder = long_lines();
    for join in JOINS {
        let program = format!(
            "let b = {LONG_LINES} | map k = if n < 30 then -1 else n + 100, m = n, other = line;
            {LONG_LINES} | each k = if n < 20 then -1 else n | {join} b on k
            | aggregate count(), sum(k), sum(n), sum(m), pairs = sum(n * m), min(line), max(other)"
        );
        agrees(&folder, &program);
    }
}

#[test]
fn the_best_rows_of_many_groups() {
    for top in ["take 1", "take 2 by n % 3 desc", "min_by n % 2"] {
        let groups = "from range(250_000) | group_by k = n * 7919 % 100_003";
        agrees(&Folder::new(), &format!("{groups} | {top} | aggregate count(), sum(n), sum(k)"));
    }
}

#[test]
fn the_best_rows_of_a_group_that_does_not_fit() {
    let folder = long_lines();
    for top in [
        "take 3 by line desc",
        "take 200 by n % 4",
        "group_by k = if n < 280 then 0 else n | take 150 | sort k",
        "group_by k = n % 2 | take 100 by n % 3 desc | sort k",
    ] {
        agrees(&folder, &format!("{LONG_LINES} | {top} | map n, end = substring(line, -5)"));
    }
}

#[test]
fn a_sort_of_long_lines() {
    let folder = long_lines();
    for keys in ["line desc", "substring(line, 0, 39_998)", "if n % 50 == 0 then line else string(n % 9)"] {
        agrees(&folder, &format!("{LONG_LINES} | sort {keys}"));
    }
}

#[test]
fn a_large_answer_is_whole_while_other_clients_do_not_read_theirs() {
    let (folder, padding) = (Folder::new(), "-".repeat(1000));
    let program = format!(
        "from range(1) | into csv('-');
        query rows(count: int) = from range($count) | each text = string(n) + '{padding}';"
    );
    let mut run = Running::start(&folder, &program, &[&LIMIT[..], &["--serve", "0"]].concat());
    let address = run.says("serving on http://");
    let ask = || {
        let mut client = TcpStream::connect(&address).unwrap();
        client.write_all(b"GET /drpc/rows/8000 HTTP/1.1\r\nHost: trq\r\nConnection: close\r\n\r\n").unwrap();
        client.peek(&mut [0]).unwrap();
        client
    };
    let _idle_clients = [ask(), ask()];
    let mut reply = String::new();
    ask().read_to_string(&mut reply).unwrap();
    let rows: Vec<String> = (0..8000).map(|n| format!(r#"[{n},"{n}{padding}"]"#)).collect();
    assert!(reply.split_once("\r\n\r\n").unwrap().1 == format!("[{}]", rows.join(",")));
    run.stop();
}

#[cfg(target_os = "linux")]
#[test]
fn a_low_limit_turns_huge_pages_off() {
    let program = r"from lines('/proc/self/status') | filter matches(line, r'^THP_enabled:\s*1') | aggregate count()";
    Folder::new().trq(&["run", "-e", program, "--memory-limit", "128MB"]).has_rows("count / 0");
}
