//! States and held rows that are shared out among processes. Stores on servers, TLS and cut links are tested with the services.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::background::{Running, Server, eventually};
use crate::support::{Folder, files_under, send_signal};

/// Every kind of state, and every operator that holds rows, with many keys.
const PROGRAM: &str = "
    checkpoint sqlite('one.db');
    state sums = sqlite('one.db');
    state far = sqlite('two.db');
    state kept = memory(keep: 300s);
    state latest = sqlite('one.db', keep: 200s);
    state all = memory();
    let events = from csv('in.csv', batch: 400) | event_time from_unix(id), lateness: 5s;
    from events | group_by key | persistent_aggregate count(), values = count_distinct(id), ids = collect(id % 7) into sums;
    from events | group_by key, odd = id % 2 == 1 | persistent_aggregate middle = median(id) into far;
    from events | group_by rare = id * id % 401 | persistent_aggregate seen = count() into kept;
    from events | map rare = id * id % 389, id | partition_persist latest by rare, delete: id % 11 == 0
    | into csv('out/passed.csv');
    from events | persistent_aggregate total = sum(id) into all;
    from events | state_query sums by key | project id, count | into csv('out/looked_up.csv');
    from events | each rare = id * id % 53 | dedupe rare, within: 90s | project id | into csv('out/firsts.csv');
    from events | group_by key | running so_far = sum(id), before = lag(id) | project id, so_far, before
    | into csv('out/running.csv');
    from events | left_join events on key, within: [1s, 60s], prefix: 'b_' | window session(30s) | group_by key
    | aggregate pairs = count(), ids = sum(b_id) | into csv('out/unordered-sessions.csv');
    from events | window sliding(100s, 50s) | group_by key | aggregate ids = collect(id) | into csv('out/unordered-windows.csv');
    query sums() = from sums | state_query all | sort key;
    query far() = from far | sort key, odd;
    query kept() = from kept | sort rare;
    query latest() = from latest | sort rare;";

fn events(count: usize) -> String {
    format!("id,key\n{}", (0..count).map(|id| format!("{id},k{}\n", id * id % 37)).collect::<String>())
}

/// By sink and by query. The lines of a sink that promises no order are sorted.
fn results(folder: &Folder) -> BTreeMap<String, Vec<String>> {
    let mut results = BTreeMap::new();
    for name in files_under(folder.path()).into_iter().filter(|name| name.starts_with("out/")) {
        let mut lines: Vec<String> = folder.read(&name).lines().map(str::to_owned).collect();
        if name.contains("unordered") {
            lines.sort();
        }
        results.insert(name, lines);
    }
    for query in ["sums", "far", "kept", "latest"] {
        results.insert(
            query.into(),
            folder.trq(&["query", "-e", PROGRAM, query]).text().lines().map(str::to_owned).collect(),
        );
    }
    results
}

#[test]
fn every_kind_of_state_goes_on_with_another_number_of_processes() {
    let (alone, shared) = (Folder::new(), Folder::new());
    for (run, processes) in (1..).zip(["1", "3", "3", "2", "5", "1", "4"]) {
        for (folder, processes) in [(&alone, "1"), (&shared, processes)] {
            folder.write("in.csv", events(run * 530));
            let drain: &[&str] = if run == 7 { &["--drain"] } else { &[] };
            folder.run_with(PROGRAM, &[&["--processes", processes], drain].concat()).exits(0, &[]);
        }
        let (expected, found) = (results(&alone), results(&shared));
        for (name, lines) in &expected {
            assert!(lines.len() > 10, "{name} is nearly empty");
            assert_eq!(&found[name], lines, "{name}, after run {run}");
        }
        let status = |folder: &Folder| {
            let json: serde_json::Value =
                serde_json::from_str(folder.trq(&["status", "-e", PROGRAM, "--format=json"]).text()).unwrap();
            json["states"].to_string()
        };
        assert_eq!(status(&shared), status(&alone));
    }
}

#[test]
fn keys_that_were_stored_without_keep_expire_in_every_process() {
    let program = |keep: &str| {
        format!(
            "state s = sqlite('s.db'{keep}); query all() = from s | aggregate count();
            from csv('in.csv') | event_time from_unix(id) | group_by id | persistent_aggregate count() into s"
        )
    };
    let folder = Folder::new();
    for (rows, keep, processes, left) in
        [(100, "", "2", 100), (101, ", keep: 50s", "3", 101), (200, ", keep: 50s", "2", 51)]
    {
        folder.write("in.csv", events(rows));
        let outcome = folder.run_with(&program(keep), &["--processes", processes, "--query", "all"]);
        assert_eq!(outcome.text(), format!("count\n{left}\n"));
    }
}

#[test]
fn a_served_query_sees_one_txid_in_all_processes() {
    let program = "checkpoint sqlite('one.db'); state here = memory(); state there = sqlite('two.db');
        let numbers = from range(1_000_000_000, batch: 100);
        from numbers | group_by k = n % 100 | persistent_aggregate a = count() into here;
        from numbers | group_by k = n % 100 | persistent_aggregate b = count() into there;
        query odd() = from here | state_query there by k | aggregate keys = count(), odd = count_distinct(a) + sum(abs(a - b));
        query of(key: int) = from rows([{k: $key}]) | state_query here by k | map is_right = a == txid();";
    let folder = Folder::new();
    let mut server = Server::start_with(&folder, program, &["--processes", "3"]);
    eventually(|| if server.get("/query/odd").contains(r#""keys":100"#) { Ok(()) } else { Err("no commit".into()) });
    for key in 0..60 {
        assert!(server.get("/query/odd").contains(r#""keys":100,"odd":1"#));
        assert!(server.get(&format!("/query/of?key={key}")).contains(r#""is_right":true"#));
    }
    assert!(server.get("/metrics").contains(r#"{state="here"} 100"#));
    server.run.stop();
}

fn children_of(run: &Running) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{}/task", run.child.id())).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| list.split_whitespace().map(|id| id.parse().unwrap()).collect::<Vec<_>>()).collect()
}

/// Kills a child that is not among these, and adds it to them.
fn kill_new_child(run: &Running, killed: &mut Vec<u32>) {
    let child = eventually(|| children_of(run).into_iter().find(|id| !killed.contains(id)).ok_or(run.stderr()));
    send_signal(child, "KILL");
    killed.push(child);
}

const FOLLOWING: &str = "from csv('in.csv', follow: true) | dedupe id | project id";

#[test]
fn a_child_that_dies_is_replaced_and_the_output_goes_on() {
    let folder = Folder::with(&[("in.csv", &events(3))]);
    let program = format!("checkpoint sqlite('c.db'); {FOLLOWING}");
    let mut run = Running::start(&folder, &program, &["--processes", "2"]);
    let committed = |txid: u64| {
        let wanted = format!("\"txid\": {txid}");
        let status = || folder.trq(&["status", "-e", &program, "--format=json"]).text().to_owned();
        eventually(|| if status().contains(&wanted) { Ok(()) } else { Err(status()) });
    };
    committed(1);
    kill_new_child(&run, &mut Vec::new());
    run.says("going on from the last commit");
    folder.write("in.csv", events(3) + "1,again\n3,new\n");
    committed(2);
    run.stop();
    assert_eq!(std::io::read_to_string(run.child.stdout.take().unwrap()).unwrap(), "id\n0\n1\n2\n3\n");
}

#[test]
fn repeated_losses_end_the_run_and_so_does_one_with_no_checkpoint() {
    let folder = Folder::with(&[("in.csv", "id\n")]);
    let program = "from csv('in.csv', follow: true, schema: {id: int})";
    let mut run = Running::start(&folder, program, &["--processes", "2"]);
    kill_new_child(&run, &mut Vec::new());
    assert_eq!(run.end().code(), Some(1));
    assert!(run.stderr().contains("process 1"));

    let (mut run, mut killed) =
        (Running::start(&folder, &format!("checkpoint sqlite('c.db'); {program}"), &["--processes", "2"]), Vec::new());
    for _ in 0..10 {
        kill_new_child(&run, &mut killed);
    }
    assert_eq!(run.end().code(), Some(1));
    assert!(run.stderr().contains("10 losses with no commit between them"), "{}", run.stderr());
}

#[test]
fn a_run_that_has_begun_to_sample_a_pipe_is_not_started_again() {
    let folder = Folder::new();
    assert!(Command::new("mkfifo").arg(folder.path().join("pipe")).status().unwrap().success());
    let mut run = Running::start(&folder, "checkpoint sqlite('c.db'); from csv('pipe')", &["--processes", "2"]);
    // Opening it waits for the reader.
    let _pipe = fs::File::create(folder.path().join("pipe")).unwrap();
    kill_new_child(&run, &mut Vec::new());
    assert_eq!(run.end().code(), Some(1));
    assert!(!run.stderr().contains("going on"));
}

#[test]
fn with_shared_sinks_each_process_writes_files_that_are_in_order_by_name() {
    let lines = |folder: &Folder| -> Vec<String> {
        let names = files_under(folder.path()).into_iter().filter(|name| name.starts_with("out/"));
        names.flat_map(|name| folder.read(&name).lines().map(str::to_owned).collect::<Vec<_>>()).collect()
    };
    for checkpoint in ["", "checkpoint sqlite('c.db');"] {
        for options in ["", ", partition_by: k"] {
            let program = format!(
                "{checkpoint} from range(90_000, batch: 50_000) | each k = n % 2 | into jsonl('out/'{options})"
            );
            let (alone, shared) = (Folder::new(), Folder::new());
            alone.run(&program).exits(0, &[]);
            let flags = ["--processes", "3", "--shared-sinks"];
            shared.run_with(&program.replace("| into", "| filter 1 // (n - 49_000) < 2 | into"), &flags).exits(1, &[]);
            shared.run_with(&program, &flags).exits(0, &[]);
            assert!(files_under(shared.path()).iter().any(|name| name.ends_with("00000000000000000002_0002.jsonl")));
            assert!(lines(&shared) == lines(&alone), "{program}");
            // A run without a checkpoint replaces those files, and one with it leaves them.
            shared.run(&program).exits(0, &[]);
            assert!(lines(&shared) == lines(&alone), "{program}");
        }
    }
}
