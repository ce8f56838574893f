//! Metrics in Prometheus's text format.

use std::collections::HashSet;
use std::fmt::Display;

use super::Metrics;
use super::reply::{self, Reply};
use crate::plan::status::{OperatorStatus, WaitReason};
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
        last_commit_gauge(metrics.last_commit),
        operator_gauges(&metrics.operators, secrets),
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

/// Each sample is a value of the label, and the gauge's value for it.
fn labelled_gauge(name: &str, help: &str, label: &str, samples: &[(String, u64)], secrets: &Secrets) -> String {
    let mut text = header(name, "gauge", help);
    let label_values = unique_label_values(samples.iter().map(|(label_value, _)| label_value), secrets);
    for (label_value, (_, value)) in label_values.iter().zip(samples) {
        text += &format!("trq_{name}{{{label}=\"{label_value}\"}} {value}\n");
    }
    text
}

/// Prometheus refuses a label that is repeated, so the second of two unnamed sources of one path is `PATH #2`.
fn unique_label_values<'a>(names: impl Iterator<Item = &'a String>, secrets: &Secrets) -> Vec<String> {
    let (mut label_values, mut used) = (Vec::new(), HashSet::new());
    for name in names {
        let shown = to_label_value(name, secrets);
        let (mut unique, mut number) = (shown.clone(), 1);
        while !used.insert(unique.clone()) {
            number += 1;
            unique = format!("{shown} #{number}");
        }
        label_values.push(unique);
    }
    label_values
}

fn to_label_value(name: &str, secrets: &Secrets) -> String {
    secrets.hide(name).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

fn seconds(micros: i64) -> f64 {
    micros as f64 / 1e6
}

fn last_commit_gauge(time: Option<i64>) -> String {
    let Some(time) = time else { return String::new() };
    gauge("last_commit_timestamp_seconds", "When the last batch was committed.", &seconds(time))
}

fn operator_gauges(operators: &[OperatorStatus], secrets: &Secrets) -> String {
    let mut watermarks = header("watermark_timestamp_seconds", "gauge", "A watermark.");
    let mut waits = header("watermark_wait", "gauge", "What a watermark waits for.");
    let mut idle = header("idle_partition", "gauge", "A partition that holds no watermark back.");
    let mut held = header("held_rows", "gauge", "Rows that an operator keeps for later batches.");
    let names = unique_label_values(operators.iter().map(|status| &status.name), secrets);
    for (name, status) in names.iter().zip(operators) {
        let operator = format!("operator=\"{name}\"");
        if let Some(watermark) = status.watermark {
            watermarks += &format!("trq_watermark_timestamp_seconds{{{operator}}} {}\n", seconds(watermark));
        }
        if let Some(wait) = &status.wait {
            let reason = match wait.reason {
                WaitReason::Backlog => "backlog",
                WaitReason::NextRow => "next_row",
                WaitReason::Idle => "idle",
            };
            let source = to_label_value(&wait.source, secrets);
            let split = to_label_value(wait.split.as_deref().unwrap_or_default(), secrets);
            waits += &format!(
                "trq_watermark_wait{{{operator},reason=\"{reason}\",source=\"{source}\",split=\"{split}\"}} 1\n"
            );
        }
        for partition in &status.idle_partitions {
            idle += &format!("trq_idle_partition{{{operator},partition=\"{partition}\"}} 1\n");
        }
        if let Some(rows) = status.held_rows {
            held += &format!("trq_held_rows{{{operator}}} {rows}\n");
        }
    }
    [watermarks, waits, idle, held].concat()
}
