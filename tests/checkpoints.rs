//! Runs that go on from a checkpoint, and the commands that look at one.

use std::fs;

use crate::support::{Folder, Outcome, trq};

const WORDS: &str = "state counts = sqlite('w.db');
    from lines('in/*.txt') | each word in split(line) | group_by word | persistent_aggregate count() into counts;
    query all() = from counts | sort word;
    query one(word) = from request | state_query counts by word | each t = txid()";

fn ask(folder: &Folder, program: &str, words: &[&str]) -> Outcome {
    folder.trq(&[&["query", "-e", program], words].concat())
}

#[test]
fn each_run_counts_only_what_is_new() {
    let folder = Folder::with(&[("in/a.txt", "a b\na\n")]);
    folder.run(WORDS).exits(0, &[]);
    folder.run(WORDS).exits(0, &["nothing new"]);
    folder.write("in/b.txt", "b c\n");
    folder.run(WORDS).exits(0, &[]);
    ask(&folder, WORDS, &["all"]).has_rows("word,count / a,2 / b,2 / c,1");
    ask(&folder, WORDS, &["one", "b"]).has_rows("word,count,t / b,2,2");
}

#[test]
fn a_query_needs_no_source_once_its_state_is_stored() {
    let folder = Folder::with(&[("in/a.txt", "a\n"), ("w.trq", WORDS)]);
    folder.run(WORDS).exits(0, &[]);
    fs::remove_dir_all(folder.path().join("in")).unwrap();
    folder.trq(&["query", "w.trq", "all"]).has_rows("word,count / a,1");
}

#[test]
fn commands_that_only_look_create_nothing() {
    let folder = Folder::with(&[("in/a.txt", "a\n")]);
    for command in
        [&["explain"][..], &["explain", "--analyze"], &["check"], &["status"], &["query", "all"], &["reset", "--yes"]]
    {
        folder.trq(&[command, &["-e", WORDS]].concat()).exits(0, &[]);
        assert_eq!(folder.names(""), ["in"], "after {command:?}");
    }
}

#[test]
fn status_tells_the_txid_and_the_sizes() {
    let folder = Folder::with(&[("in/a.txt", "a b c\n")]);
    folder.run(WORDS).exits(0, &[]);
    let status = folder.trq(&["status", "-e", WORDS]);
    for part in ["txid 1", "source lines \"in/*.txt\"", "state counts", "3 rows"] {
        assert!(status.text().contains(part), "{part:?} is not in:\n{}", status.text());
    }
}

#[test]
fn reset_asks_and_then_starts_the_program_anew() {
    let folder = Folder::with(&[("in/a.txt", "a\n")]);
    let reset = |answer: &[u8]| Outcome::of(&mut trq(folder.path(), &["reset", "-e", WORDS]), answer);
    folder.run(WORDS).exits(0, &[]);
    reset(b"").exits(1, &["nothing was deleted"]);
    reset(b"n\n").exits(1, &["nothing was deleted"]);
    ask(&folder, WORDS, &["all"]).has_rows("word,count / a,1");
    reset(b"y\n").exits(0, &["deleted"]);
    ask(&folder, WORDS, &["all"]).has_rows("word,count");
    folder.run_with(WORDS, &["--query", "one", "a"]).has_rows("word,count,t / a,1,1");
}

#[test]
fn a_source_keeps_its_progress_when_a_second_one_is_added() {
    let folder = Folder::with(&[("a.txt", "a\n"), ("b.txt", "b\n")]);
    let run = |pipelines: &str| folder.run(&format!("checkpoint sqlite('c.db'); {pipelines}"));
    run("from lines('a.txt')").has_rows("line / a");
    run("let b = from lines('b.txt'); from lines('a.txt') | merge b").exits(2, &["each needs a name"]);
    run("let b = from lines('b.txt'); from lines('a.txt', name: 'a') | merge b").has_rows("line / b");
    run("let c = from lines('b.txt'); from lines('a.txt', name: 'a') | merge c").has_rows("line");
}

#[test]
fn sources_without_files_are_resumed_too() {
    let folder = Folder::new();
    let run =
        |source: &str, flags: &[&str]| folder.run_with(&format!("checkpoint sqlite('c.db'); from {source}"), flags);
    run("range(2)", &[]).has_rows("n / 0 / 1");
    run("range(3)", &[]).has_rows("n / 2");
    run("range(1)", &[]).exits(0, &["nothing new"]);
    run("batches([[{n: 1}], []])", &[]).exits(1, &["is gone"]);
    run("batches([[{n: 1}], []]) | aggregate count()", &["--accept-change"]).has_rows("count / 1 / 0");
    run("batches([[{n: 1}], [], [], [{n: 2}]]) | aggregate count()", &[]).has_rows("count / 0 / 1");
    run("batches([[{n: 1}], [{n: 3}]])", &[]).exits(1, &["edited", "--accept-change"]);
    run("batches([[{n: 1}], [{n: 3}]])", &["--accept-change"]).has_rows("n / 1 / 3");
}

#[test]
fn a_memory_state_is_saved_with_the_checkpoint() {
    let program = |end: u32| {
        format!(
            "checkpoint sqlite('c.db'); state s = memory(); from range({end}) | persistent_aggregate avg(n) into s; query q() = from s"
        )
    };
    let folder = Folder::new();
    folder.run(&program(2)).exits(0, &[]);
    folder.run(&program(5)).exits(0, &[]);
    ask(&folder, &program(5), &["q"]).has_rows("avg_n / 2.0");
}

#[test]
fn another_program_may_read_a_state_but_not_write_it() {
    let folder = Folder::with(&[("in/a.txt", "a a\n")]);
    let reader = "state counts = sqlite('w.db'); from counts";
    folder.run(reader).exits(1, &["run the program that writes it"]);
    folder.run(WORDS).exits(0, &[]);
    folder.run(reader).has_rows("word,count / a,2");
    folder.run(&format!("checkpoint sqlite('w.db') name: 'other'; {WORDS}")).exits(1, &["counts", "main"]);
}

#[test]
fn a_changed_aggregate_is_refused_but_a_changed_layout_is_not() {
    let program =
        |items: &str| format!("state s = sqlite('s.db'); from range(3) | persistent_aggregate {items} into s");
    let folder = Folder::new();
    folder.run(&program("x = max(n + 1)")).exits(0, &[]);
    folder.run(&program("x = max(\n(n+1)) # the same\n")).exits(0, &["nothing new"]);
    folder.run_with(&program("x = max(n + 2)"), &["--accept-change"]).exits(1, &["max(n + 1)", "max(n + 2)"]);
}

#[test]
fn what_a_checkpoint_cannot_keep_is_a_compile_error() {
    let write = |state: &str| format!("from range(1, name: '{state}') | persistent_aggregate count() into {state};");
    Folder::new().fails(
        2,
        &[
            (
                &format!("state a = sqlite('a.db'); state b = sqlite('b.db'); {} {}", write("a"), write("b")),
                &["where its checkpoint is"],
            ),
            ("checkpoint memory(); from range(1)", &["would be lost"]),
            ("checkpoint sqlite('c.db'); from range(1) | into parquet('out.parquet')", &["directory"]),
            (
                "checkpoint sqlite('c.db'); let a = from range(1); let b = from range(1); from a | join b on n",
                &["table"],
            ),
        ],
    );
}

#[test]
fn a_source_that_may_be_an_old_one_edited_is_refused() {
    let folder = Folder::with(&[("a.txt", "{}\n")]);
    let program = |source: &str| format!("checkpoint sqlite('c.db'); from {source} | aggregate count()");
    folder.run(&program("lines('a.txt', name: 'a')")).has_rows("count / 1");
    folder.run(&program("lines('a*', name: 'b')")).exits(1, &["counted again", "--accept-change"]);
    folder.run(&program("jsonl('a.txt', name: 'a')")).exits(1, &["counted again"]);
    folder.run(&program("lines('a*', name: 'a')")).exits(0, &["nothing new"]);
    folder.run_with(&program("lines('a.*', name: 'b')"), &["--accept-change"]).has_rows("count / 1");
    folder.run(&program("lines('a.*', name: 'b')")).exits(0, &["nothing new"]);
}

#[test]
fn open_windows_stay_with_their_source_when_another_pipeline_is_removed() {
    let pipeline = |name: &str, rows: u32| {
        format!(
            "from range({rows}, name: '{name}') | window tumbling(100) | aggregate count() | into csv('{name}.csv');"
        )
    };
    let folder = Folder::new();
    folder.run(&format!("checkpoint sqlite('c.db'); {} {}", pipeline("a", 3), pipeline("b", 7))).exits(0, &[]);
    folder.run_with(&format!("checkpoint sqlite('c.db'); {}", pipeline("b", 7)), &["--drain"]).exits(0, &[]);
    assert_eq!(folder.read("b.csv"), "window_start,window_end,count\n0,100,7\n");
}

#[test]
fn reading_a_whole_state_under_a_checkpoint_draws_a_warning() {
    let folder = Folder::with(&[("in/a.txt", "a\n")]);
    folder.run(WORDS).exits(0, &[]);
    folder
        .run("checkpoint sqlite('c.db'); state counts = sqlite('w.db'); from counts")
        .exits(0, &["every run reads all"]);
}

#[test]
fn a_program_that_shares_no_state_with_its_checkpoint_is_told() {
    let folder = Folder::with(&[("a.txt", "x\n")]);
    let counting = "state counts = sqlite('s.db'); from lines('a.txt') | persistent_aggregate count() into counts";
    folder.run(counting).exits(0, &[]);
    let other = "checkpoint sqlite('s.db'); from lines('a.txt') | into jsonl('copy.jsonl')";
    folder.run(other).exits(0, &["counts", "if this is another program"]);
}
