//! Metrics in Prometheus's text format.

use std::fmt::Display;

use super::Metrics;
use super::reply::{self, Reply};
use crate::support::secrets;

pub fn reply(metrics: &Metrics) -> Reply {
    let counter = |name, help, value: &dyn Display| family(name, "counter", help) + &format!("trq_{name} {value}\n");
    let text = [
        family("txid", "gauge", "The last batch that was committed.") + &format!("trq_txid {}\n", metrics.txid),
        counter("rows_total", "Rows read in this run.", &metrics.rows),
        counter("batches_total", "Batches in this run.", &metrics.batches),
        counter("batch_seconds_total", "Time spent on those batches.", &metrics.batch_time.as_secs_f64()),
        counter("commits_total", "Batches that have reached every store and sink.", &metrics.commits),
        counter("commit_seconds_total", "Time spent on those commits.", &metrics.commit_time.as_secs_f64()),
        counter("late_rows_total", "Rows that came too late for their windows.", &metrics.late_rows),
        counter("rejected_rows_total", "Rows that could not be read.", &metrics.rejected_rows),
        gauges("backlog_bytes", "Bytes that wait to be read.", "source", &metrics.backlogs),
        gauges("state_rows", "Rows in a state.", "state", &metrics.state_sizes),
    ];
    reply::typed("text/plain; version=0.0.4; charset=utf-8", text.concat())
}

fn family(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP trq_{name} {help}\n# TYPE trq_{name} {kind}\n")
}

fn gauges(name: &str, help: &str, label: &str, samples: &[(String, u64)]) -> String {
    samples.iter().fold(family(name, "gauge", help), |text, (of, value)| {
        let of = secrets::hide(of).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        text + &format!("trq_{name}{{{label}=\"{of}\"}} {value}\n")
    })
}
