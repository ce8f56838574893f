//! Metrics in Prometheus's text format.

use std::collections::HashSet;
use std::fmt::Display;

use super::Metrics;
use super::reply::{self, Reply};
use crate::support::secrets::Secrets;

pub fn reply(metrics: &Metrics, secrets: &Secrets) -> Reply {
    let text = [
        gauge("txid", "The last batch that was committed.", &metrics.txid),
        counter("rows_total", "Rows read in this run.", &metrics.rows),
        counter("batches_total", "Batches in this run.", &metrics.batches),
        counter("batch_seconds_total", "Time spent on those batches.", &metrics.batch_time.as_secs_f64()),
        counter("commits_total", "Batches that have reached every store and sink.", &metrics.commits),
        counter("commit_seconds_total", "Time spent on those commits.", &metrics.commit_time.as_secs_f64()),
        counter("late_rows_total", "Rows that came too late for their windows.", &metrics.late_rows),
        counter("rejected_rows_total", "Rows that could not be read.", &metrics.rejected_rows),
        labelled_gauge("backlog_bytes", "Bytes that wait to be read.", "source", &metrics.backlogs, secrets),
        labelled_gauge("state_rows", "Rows in a state.", "state", &metrics.state_sizes, secrets),
    ];
    reply::with_content_type("text/plain; version=0.0.4; charset=utf-8", text.concat())
}

fn header(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP trq_{name} {help}\n# TYPE trq_{name} {kind}\n")
}

fn counter(name: &str, help: &str, value: &dyn Display) -> String {
    header(name, "counter", help) + &format!("trq_{name} {value}\n")
}

fn gauge(name: &str, help: &str, value: &dyn Display) -> String {
    header(name, "gauge", help) + &format!("trq_{name} {value}\n")
}

/// Each sample is a value of the label, and the gauge's value for it. Prometheus refuses a label that is
/// repeated, so the second of two unnamed sources of one path is `PATH #2`.
fn labelled_gauge(name: &str, help: &str, label: &str, samples: &[(String, u64)], secrets: &Secrets) -> String {
    let mut text = header(name, "gauge", help);
    let mut used = HashSet::new();
    for (label_value, value) in samples {
        let shown = secrets.hide(label_value);
        let (mut unique, mut number) = (shown.to_string(), 1);
        while !used.insert(unique.clone()) {
            number += 1;
            unique = format!("{shown} #{number}");
        }
        let escaped = unique.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        text += &format!("trq_{name}{{{label}=\"{escaped}\"}} {value}\n");
    }
    text
}
