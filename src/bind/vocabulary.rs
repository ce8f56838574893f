//! The names of sources, sinks, stores and functions, and of their options. The binder checks a program against them, and an
//! editor offers them.

use super::expressions::special_forms::SPECIAL_FORMS;
use crate::compute::aggregates::AggregateDef;
use crate::compute::functions::FunctionDef;
use crate::plan::endpoint::FileFormat;
use crate::plan::running::Positional;

pub const STORES: [&str; 4] = ["memory", "sqlite", "postgres", "redis"];
pub const STATE_OPTIONS: [&str; 3] = ["key", "value", "keep"];
pub const WINDOWS: [&str; 3] = ["tumbling", "sliding", "session"];
pub const WINDOW_OPTIONS: [&str; 4] = ["on", "lateness", "max_ahead", "late"];
pub const TYPES: [&str; 8] = ["bool", "int", "float", "decimal", "string", "date", "timestamp", "duration"];

pub fn sources() -> Vec<&'static str> {
    [&FileFormat::ALL.map(FileFormat::name)[..], &["kafka", "postgres", "rows", "batches", "range"]].concat()
}

pub fn sinks() -> Vec<&'static str> {
    [&FileFormat::ALL.map(FileFormat::name)[..], &["kafka", "stdout", "discard"]].concat()
}

pub fn source_options(source: &str) -> Vec<&'static str> {
    const COMMON: &[&str] = &["batch", "max_parallelism", "name"];
    const OF_FILES: &[&str] = &["schema", "follow", "every", "identity", "filename", "hive", "rejects"];
    match (source, FileFormat::named(source)) {
        (_, Some(format)) => [OF_FILES, format.properties().read_options, COMMON].concat(),
        ("kafka", _) => {
            let of_messages = ["format", "registry", "schema", "rejects", "metadata", "headers", "unknown"];
            [&of_messages[..], &["options", "start", "follow"], COMMON].concat()
        }
        ("postgres", _) => [&["query", "schema"], COMMON].concat(),
        ("rows" | "input", _) => [&["schema"], COMMON].concat(),
        ("batches", _) => vec!["schema", "max_parallelism", "name"],
        _ => COMMON.to_vec(),
    }
}

pub fn sink_options(sink: &str) -> Vec<&'static str> {
    match (sink, FileFormat::named(sink)) {
        (_, Some(format)) => [format.properties().write_options, &["partition_by", "roll"]].concat(),
        ("kafka", _) => vec!["format", "registry", "options", "key", "headers"],
        _ => Vec::new(),
    }
}

/// Those that are written `, name: value` at the end of an operator, or of a table's keys.
pub fn operator_options(operator: &str) -> &'static [&'static str] {
    match operator {
        "event_time" => &["lateness", "late", "idle", "max_ahead"],
        "dedupe" => &["within"],
        "running" => &["last", "keep"],
        "partition_persist" => &["delete"],
        "table" => &["refresh"],
        _ if operator.ends_with("join") => &["prefix", "within"],
        _ => &[],
    }
}

/// A built-in function or aggregate, as its definition describes it.
pub struct FunctionHelp {
    pub name: &'static str,
    pub usage: &'static [&'static str],
    pub help: &'static str,
    pub is_aggregate: bool,
    pub takes_zone: bool,
}

pub fn functions() -> Vec<FunctionHelp> {
    let plain = |name, usage, help| FunctionHelp { name, usage, help, is_aggregate: false, takes_zone: false };
    let aggregate = |name, usage, help| FunctionHelp { is_aggregate: true, ..plain(name, usage, help) };
    let mut all = Vec::new();
    for function in FunctionDef::all() {
        let takes_zone = function.properties.takes_zone;
        all.push(FunctionHelp { takes_zone, ..plain(function.name, function.usage, function.help) });
    }
    all.extend(SPECIAL_FORMS.iter().map(|form| plain(form.name, form.usage, form.help)));
    all.extend(AggregateDef::all().map(|it| aggregate(it.name, it.usage, it.help)));
    all.extend(
        Positional::NAMES.into_iter().zip(Positional::HELP).map(|(name, (usage, help))| aggregate(name, usage, help)),
    );
    all
}
