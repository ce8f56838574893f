//! Kills a run at every step of its commits, and the next run at every step of its recovery from that. A third run must
//! then leave every state and sink as one that was never disturbed does. `src/support/crash.rs` counts the steps.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;

use rayon::prelude::*;

use crate::support::{Folder, files_under, trq};

/// Two batches of three rows.
const FILES: [(&str, &str); 2] =
    [("1.csv", "id,key,second\n1,a,1\n2,b,12\n3,a,\n4,a,14\n"), ("2.csv", "id,key,second\n5,c,25\n6,b,\n")];

/// The same rows. With no unread file to hold the watermark, the first batch closes some windows, leaves others open, and
/// has a late row.
const ONE_FILE: [(&str, &str); 1] = [("1.csv", "id,key,second\n1,a,1\n2,b,12\n3,a,\n4,a,14\n5,c,25\n6,b,\n")];

/// The first steps of a commit, at which recovery is over.
const COMMIT_STEPS: [&str; 2] = ["before a sink is staged", "before a batch is committed to the checkpoint"];

const ONE_STORE: &str = "
    state sums = sqlite('one.db');
    state seen = memory();
    from events | group_by key | persistent_aggregate rows = count(), mean = avg(id) into sums;
    from events | persistent_aggregate ids = collect(id) into seen;
    query all() = from sums | state_query seen | sort key;";

const TWO_STORES: &str = "
    checkpoint sqlite('one.db');
    state sums = sqlite('one.db');
    state seen = sqlite('other/two.db');
    from events | group_by key | persistent_aggregate rows = count(), mean = avg(id) into sums;
    from events | persistent_aggregate ids = collect(id) into seen;
    query all() = from sums | state_query seen | sort key;";

/// What recovery computed anew would differ from what was committed, as the state has moved on.
const SINKS_AND_WINDOWS: &str = "
    from events | state_query sums by key | into csv('out/rows.csv');
    from events
    | window sliding(20s, 10s, on: from_unix(second), late: discard())
    | group_by key
    | aggregate rows = count(), ids = collect(id)
    | sort window_end, key
    | into jsonl('out/windows/');";

/// Over `ONE_FILE`, each of these holds rows from the first batch that the second needs. They share one sink, since every
/// sink multiplies the steps to try.
const TIMED: &str = "
    let timed = from events | event_time from_unix(second), late: discard();
    let firsts = from timed | dedupe key, within: 20s | map op = 'dedupe', id, x = 0;
    let pairs = from timed | left_join timed on key, within: [1s, 20s], prefix: 'b_' | map op = 'join', id, x = b_id;
    let latest = from timed | asof_join (from timed | filter id == 1 | map x = id) | map op = 'asof', id, x;
    let totals = from timed | running x = sum(id) * 10 + (lead(id) ?? 0), keep: 1m | map op = 'running', id, x;
    from timed
    | window tumbling(10s)
    | aggregate ids = sum(id)
    | window tumbling(20s)
    | aggregate id = first(ids), x = sum(ids)
    | map op = 'windows', id, x
    | merge firsts, pairs, latest, totals
    | into csv('out/timed.csv');";

struct Trial {
    program: String,
    _input: Folder,
}

/// What a user can see of a program's results.
#[derive(Debug, PartialEq)]
struct Results {
    states: String,
    /// By path, hidden files too.
    sinks: BTreeMap<String, String>,
}

/// Gives the step at which the command died, or `None` if it has fewer steps and so ran to its end.
fn crash_at(folder: &Folder, arguments: &[&str], step: usize) -> Option<String> {
    let output = trq(folder.path(), arguments).env("TRQ_CRASH_AT", step.to_string()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let name = stderr.lines().find_map(|line| line.strip_prefix("crashing at: "));
    assert!(if name.is_some() { output.status.signal() == Some(9) } else { output.status.success() }, "{stderr}");
    name.map(str::to_owned)
}

impl Trial {
    /// The input is outside the folders of the runs, so that copying one of those leaves its files the same files.
    fn new(files: &[(&str, &str)], statements: &str) -> Trial {
        let input = Folder::with(files);
        let program = format!("let events = from csv(r'{}', batch: 3); {statements}", input.path().display());
        Trial { program, _input: input }
    }

    fn crash(&self, folder: &Folder, step: usize) -> Option<String> {
        crash_at(folder, &["run", "-e", &self.program, "--drain"], step)
    }

    fn finish(&self, folder: &Folder) -> Results {
        let outcome = folder.run_with(&self.program, &["--drain", "--query", "all"]);
        Results { states: outcome.text().into(), sinks: sinks(folder) }
    }

    /// Until it is recovered, a crashed run shows whole batches and nothing that will be taken back.
    fn check_meanwhile(&self, folder: &Folder, expected: &Results, story: &str) {
        let query = folder.trq(&["query", "-e", &self.program, "all"]);
        let after_one_batch = "key,rows,mean,ids\na,2,2.0,\"[1,2,3]\"\nb,1,2.0,\"[1,2,3]\"\n";
        let whole = ["key,rows,mean,ids\n", after_one_batch, &expected.states];
        assert!(whole.contains(&query.text()), "{story}, a query gives {}", query.text());
        for (name, text) in sinks(folder).iter().filter(|(name, _)| !name.contains("/.")) {
            assert!(expected.sinks[name].starts_with(text), "{story}, {name} holds {text}");
        }
    }

    /// Gives the steps of recovery at which it died.
    fn crash_twice(&self, first: usize, expected: &Results) -> Vec<String> {
        let crashed = Folder::new();
        let mut steps = vec![self.crash(&crashed, first).expect("every run takes the same steps")];
        let story = format!("after dying at step {first} ({})", steps[0]);
        self.check_meanwhile(&Folder::copy_of(crashed.path()), expected, &story);
        for second in 1.. {
            let folder = Folder::copy_of(crashed.path());
            let step = self.crash(&folder, second);
            assert_eq!(self.finish(&folder), *expected, "{story}, and then at step {second} ({step:?})");
            match step {
                Some(step) if !COMMIT_STEPS.contains(&step.as_str()) => steps.push(step),
                _ => break,
            }
        }
        assert_eq!(self.finish(&crashed), *expected, "{story}");
        steps
    }

    /// Gives the undisturbed results, and checks that these steps were among those tried.
    fn survives_every_crash(&self, notable_steps: &[&str]) -> Results {
        let expected = self.finish(&Folder::new());
        let count = (1..).take_while(|&step| self.crash(&Folder::new(), step).is_some()).count();
        let tried: BTreeSet<String> =
            (1..=count).into_par_iter().flat_map(|first| self.crash_twice(first, &expected)).collect();
        for step in notable_steps {
            assert!(tried.contains(*step), "{step:?} is not among {tried:#?}");
        }
        expected
    }
}

fn sinks(folder: &Folder) -> BTreeMap<String, String> {
    let names = files_under(folder.path()).into_iter().filter(|name| name.starts_with("out/"));
    names.map(|name| (name.clone(), folder.read(&name))).collect()
}

const STATES: &str = r#"key,rows,mean,ids
a,3,2.6666666666666665,"[1,2,3,4,5,6]"
b,2,4.0,"[1,2,3,4,5,6]"
c,1,5.0,"[1,2,3,4,5,6]"
"#;

#[test]
fn one_store_survives_every_crash() {
    let results = Trial::new(&FILES, ONE_STORE).survives_every_crash(&["after a batch is committed to the checkpoint"]);
    assert_eq!(results.states, STATES);
}

#[test]
fn two_stores_survive_every_crash() {
    let steps = ["after a batch is committed to another store", "after recovery has applied the record to a store"];
    assert_eq!(Trial::new(&FILES, TWO_STORES).survives_every_crash(&steps).states, STATES);
}

#[test]
fn file_sinks_and_open_windows_survive_every_crash() {
    let steps = ["sink: appended a batch", "sink: renamed a staged file", "after a sink has recovered"];
    let results = Trial::new(&ONE_FILE, &format!("{TWO_STORES}{SINKS_AND_WINDOWS}")).survives_every_crash(&steps);
    assert_eq!(results.states, STATES);
    let sinks: Vec<&String> = results.sinks.values().collect();
    let rows = "id,key,second,rows,mean\n1,a,1,,\n2,b,12,,\n3,a,,,\n4,a,14,2,2.0\n5,c,25,,\n6,b,,1,2.0\n";
    assert_eq!(sinks[0], rows);
    assert_eq!(sinks[1..].iter().map(|windows| windows.lines().count()).collect::<Vec<_>>(), [1, 6]);
    assert!(sinks[2].starts_with(r#"{"window_start":"1970-01-01T00:00:00Z","#) && sinks[2].contains(r#""ids":[1,4]"#));
}

#[test]
fn what_timed_operators_hold_survives_every_crash() {
    let steps = ["after a batch is committed to the checkpoint", "after a sink has recovered"];
    let results = Trial::new(&ONE_FILE, &format!("{ONE_STORE}{TIMED}")).survives_every_crash(&steps);
    assert_eq!(results.states, STATES);
    let mut rows: Vec<&str> = results.sinks["out/timed.csv"].lines().skip(1).collect();
    rows.sort_unstable();
    let expected = [
        "asof,1,1 asof,2,1 asof,4,1 asof,5,1",
        "dedupe,1,0 dedupe,2,0 dedupe,5,0",
        "join,1,4 join,2, join,4, join,5,",
        "running,1,12 running,2,34 running,4,75 running,5,120",
        "windows,1,7 windows,5,5",
    ];
    assert_eq!(rows.join(" "), expected.join(" "));
}

/// The old program dies at each step too, so the migration may have a commit to finish first.
#[test]
fn a_migration_survives_every_crash() {
    let program = |items: &str| {
        let state = |name: &str, store: &str| {
            format!("state {name} = sqlite('{store}'); from events | persistent_aggregate {items} into {name};")
        };
        let query =
            "query all() = from here | map a = rows, b = middle | state_query there | project a, b, rows, middle";
        format!("checkpoint sqlite('one.db'); {} {} {query}", state("here", "one.db"), state("there", "two.db"))
    };
    let input = Folder::with(&ONE_FILE);
    let events =
        format!("let events = from csv(r'{}', batch: 3) | flat_map id in range(id * 40);", input.path().display());
    let (old, new) = (
        "lost = count_distinct(id), rows = count(), middle = median(id)",
        "middle = median(id), top = max(id), rows = count()",
    );
    let [old, new] = [old, new].map(|items| format!("{events} {}", program(items)));
    let crash =
        |folder: &Folder, program: &str, step| crash_at(folder, &["run", "-e", program, "--accept-change"], step);
    let expected = Folder::new().run_with(&new, &["--query", "all"]);
    let count = (1..).take_while(|&step| crash(&Folder::new(), &old, step).is_some()).count();
    let migrate_after = |first| {
        let (crashed, mut steps) = (Folder::new(), Vec::new());
        crash(&crashed, &old, first);
        for second in 1.. {
            let folder = Folder::copy_of(crashed.path());
            let step = crash(&folder, &new, second);
            let finished = folder.run_with(&new, &["--accept-change", "--query", "all"]);
            assert_eq!(finished.text(), expected.text(), "after dying at step {first}, and then at {step:?}");
            match step {
                Some(step) if !COMMIT_STEPS.contains(&step.as_str()) => steps.push(step),
                _ => break,
            }
        }
        steps
    };
    let tried: BTreeSet<String> = (1..=count + 1).into_par_iter().flat_map(migrate_after).collect();
    for step in
        ["after the replacements are announced", "after another store is prepared", "after the checkpoint is prepared"]
    {
        assert!(tried.contains(step), "{step:?} is not among {tried:#?}");
    }
}
