//! What a deploy, a monitor and cron rely on: `check --strict`, `status --format json`, `--quiet` and `unknown:`.

use serde_json::{Value, json};

use crate::support::{Folder, files_under};

const PROGRAM: &str = "
    state s = sqlite('s.db');
    let events = from csv('in.csv');
    from events | into csv('out.csv');
    from events | group_by k | persistent_aggregate count() into s;";

fn started() -> Folder {
    let folder = Folder::with(&[("in.csv", "k,n\na,1\n")]);
    folder.run(PROGRAM).text();
    folder
}

/// Readers of an SQLite database make its `-shm` and `-wal` files.
fn contents(folder: &Folder) -> Vec<(String, Vec<u8>)> {
    let names = files_under(folder.path()).into_iter().filter(|name| !name.contains(".db-"));
    names.map(|name| (name.clone(), folder.bytes(&name))).collect()
}

#[test]
fn check_warns_of_all_that_a_run_would_refuse_and_changes_nothing() {
    let folder = started();
    folder.trq(&["check", "--strict", "-e", PROGRAM]).text();
    folder.write("in.csv", "k,n\na,1\nb,2\n");
    folder.run(PROGRAM).text();
    folder.write("in.csv", "k,n\na,1\nb,3\nc,4\n");
    let changed = PROGRAM.replace("count()", "count(), top = max(n)").replace("| into csv", "| drop n | into csv")
        + "state t = sqlite('s.db'); from events | persistent_aggregate count() into t; from events | into jsonl('new.jsonl')";
    let (before, warnings) =
        (contents(&folder), ["gains `top`", "its fields are", "`t` is new", "in.csv", "new.jsonl is new"]);
    folder.trq(&["check", "-e", &changed]).exits(0, &warnings);
    folder.trq(&["check", "-e", &changed, "--strict"]).exits(1, &["5 warnings"]);
    assert_eq!(contents(&folder), before);
}

#[test]
fn check_creates_nothing_and_finds_what_is_in_a_first_runs_way() {
    let folder = Folder::with(&[("in.csv", "k,n\na,1\n")]);
    folder.trq(&["check", "--strict", "-e", PROGRAM]).text();
    assert_eq!(files_under(folder.path()), ["in.csv"]);
    folder.write("out.csv", "someone's rows\n");
    folder.trq(&["check", "--strict", "-e", PROGRAM]).exits(1, &["this checkpoint did not write"]);
    folder.trq(&["check", "--strict", "-e", "let unread = from range(1); from range(1)"]).exits(1, &["1 warning"]);
}

#[test]
fn the_status_as_json() {
    let folder = started();
    folder.append("in.csv", "b,2\n");
    let program = format!("{PROGRAM} from events | event_time from_unix(n) | dedupe k, within: 1h | into discard()");
    let status =
        || serde_json::from_str::<Value>(folder.trq(&["status", "--format", "json", "-e", &program]).text()).unwrap();
    let before = status();
    assert_eq!((&before["txid"], &before["checkpoint"]["name"]), (&json!(1), &json!("main")));
    assert_eq!(before["states"], json!([{"name": "s", "store": "sqlite(\"s.db\")", "rows": 1}]));
    let source = &before["sources"][0];
    assert_eq!(
        [&source["backlog"], &source["backlog_unit"], &source["refusal"]],
        [&json!(4), &json!("bytes"), &Value::Null]
    );
    folder.run_with(&program, &["--accept-change"]).text();
    assert_eq!(status()["operators"][0]["watermark"], "1970-01-01T00:00:02Z");
}

#[test]
fn a_quiet_run_speaks_only_of_what_needs_attention() {
    let program = "checkpoint sqlite('c.db');
        from csv('in.csv') | event_time from_unix(n), late: discard() | window tumbling(1h) | aggregate count()";
    let folder = Folder::with(&[("in.csv", "n\n5\n6")]);
    for _ in 0..2 {
        assert_eq!(folder.run_with(program, &["--quiet"]).stderr, "");
    }
    folder.run(program).exits(0, &["unfinished", "still open", "nothing new"]);
    folder.append("in.csv", "\n1\n");
    folder.run_with(program, &["-q"]).exits(0, &["1 late row"]);
}

#[test]
fn new_keys_can_be_left_out() {
    let program = |options| format!("checkpoint sqlite('c.db'); from jsonl('in.jsonl'{options}) | into csv('out.csv')");
    let folder = Folder::with(&[("in.jsonl", "{\"a\": 1, \"r\": {\"x\": 1}}\n")]);
    folder.run(&program("")).text();
    folder.append("in.jsonl", "{\"a\": 2, \"b\": 2, \"r\": {\"x\": 2, \"y\": 2}}\n");
    folder.run(&program("")).exits(1, &[]);
    folder.run(&program(", unknown: 'ignore'")).text();
    assert_eq!(folder.read("out.csv"), "a,r\n1,\"{\"\"x\"\":1}\"\n2,\"{\"\"x\"\":2}\"\n");

    let piped = "{\"a\": 1}\n".repeat(400_000) + "{\"a\": 2, \"b\": 2}\n";
    folder.pipe(piped.as_bytes(), "from jsonl('-') | filter a > 1").exits(1, &["unknown: \"ignore\""]);
    folder.pipe(piped.as_bytes(), "from jsonl('-', unknown: 'ignore') | filter a > 1").has_rows("a / 2");
}
