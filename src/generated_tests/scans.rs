//! Top-Ns, aggregates, filters and joins on random Parquet files, which must give the same rows however much the scan
//! skips. The other generated programs have files too small for pages, dictionaries or a sample of rows to matter.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::random::Random;
use super::run::{Mode, run};
use super::setting;
use crate::data::Value;
use crate::runtime::{Program, parse};

/// The columns but `id`, which is the row's number in all files.
const COLUMNS: [&str; 7] = ["small", "wide", "real", "label", "day", "price", "flag"];

/// They may rise, fall or be in no order, and may have many ties and nulls.
fn numbers(random: &Random, rows: usize) -> Vec<Option<i64>> {
    let (range, null_percent) = (random.pick(&[2, 30, 3000]), random.pick(&[0, 0, 0, 20, 98, 100]));
    let number = |_| if random.percent(null_percent) { None } else { Some(random.below(range) as i64 - 1) };
    let mut numbers: Vec<Option<i64>> = (0..rows).map(number).collect();
    if random.percent(50) {
        numbers.sort_unstable();
    }
    if random.percent(50) {
        numbers.reverse();
    }
    numbers
}

fn write_file(random: &Random, path: &Path, first_id: i64, rows: usize) {
    let column = || numbers(random, rows).into_iter();
    let (has_nan, prefix) = (random.percent(40), random.pick(&["", "https://example.org/"]));
    let real = |n: i64| if has_nan && n % 11 == 0 { f64::NAN } else { n as f64 / 4.0 };
    let prices = Decimal128Array::from_iter(column().map(|n| n.map(i128::from))).with_precision_and_scale(12, 2);
    let arrays: [ArrayRef; 7] = [
        Arc::new(Int16Array::from_iter(column().map(|n| n.map(|n| n as i16)))),
        Arc::new(Int64Array::from_iter(column().map(|n| n.map(|n| n << 40)))),
        Arc::new(Float64Array::from_iter(column().map(|n| n.map(real)))),
        Arc::new(StringArray::from_iter(column().map(|n| n.map(|n| format!("{prefix}{n:04}é"))))),
        Arc::new(Date32Array::from_iter(column().map(|n| n.map(|n| n as i32)))),
        Arc::new(prices.unwrap()),
        Arc::new(BooleanArray::from_iter(column().map(|n| n.map(|n| n > 0)))),
    ];
    let mut columns: Vec<(&str, ArrayRef)> = COLUMNS.into_iter().zip(arrays).collect();
    if first_id > 0 && random.percent(30) {
        columns.remove(random.below(COLUMNS.len()));
    }
    columns.push(("id", Arc::new(Int64Array::from_iter_values(first_id..first_id + rows as i64))));
    let statistics = [EnabledStatistics::None, EnabledStatistics::Chunk, EnabledStatistics::Page];
    let truncation = random.pick(&[None, None, Some(3), Some(22)]);
    let properties = WriterProperties::builder()
        .set_writer_version(random.pick(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_encoding(parquet::basic::Encoding::PLAIN)
        .set_statistics_enabled(statistics[random.below(5).min(2)])
        .set_statistics_truncate_length(truncation)
        .set_column_index_truncate_length(truncation)
        .set_dictionary_enabled(random.percent(70))
        .set_dictionary_page_size_limit(random.pick(&[64, 1 << 20]))
        .set_max_row_group_row_count(Some(rows / random.within(1..=6) + 1))
        .set_write_batch_size(random.within(1..=40))
        .set_data_page_row_count_limit(rows / random.within(1..=30) + 1);
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

fn filter(random: &Random) -> String {
    let n = random.pick(&[0, 1, 7, 25, 2900]);
    random.pick(&[
        format!("filter small == {n}"),
        format!("filter real > {n} and id != 3"),
        format!("filter contains(label, '{n}é')"),
        format!("filter label > '{n:04}' and not contains(label, '1')"),
        format!("filter (label ?? 'none') > 'https://example.org/{n:04}'"),
        format!("filter small < {n} or price > 20"),
        format!("filter id >= {n} and id < {}", n + 40),
        "filter flag and day is not null".into(),
    ])
}

/// The order of its rows is guaranteed.
fn program(random: &Random, files: &str, rows: usize) -> String {
    let column = || random.pick(&COLUMNS);
    let key = || format!("{}{}", column(), random.pick(&["", " desc"]));
    let maybe_filter = || if random.percent(50) { format!("| {}", filter(random)) } else { String::new() };
    let batch = if random.percent(15) { format!(", batch: {}", rows / 3 + 1) } else { String::new() };
    let scan = format!("from parquet('{files}'{batch}) | parallelism_hint {}", random.pick(&[1, 1, 3]));
    let limit = random.pick(&[1, 3, 10, 200]);
    match random.below(10) {
        0..=1 => format!("{scan} {} | take {limit} by {}", maybe_filter(), key()),
        2 => format!("{scan} {} | sort {}, {} | skip 2 | take {limit}", maybe_filter(), key(), key()),
        3 => format!("{scan} | each k = {} | {} | {} k", column(), filter(random), random.pick(&["min_by", "max_by"])),
        4 => format!("{scan} | aggregate n = count(), c = count({}), a = min({}), b = max({1})", column(), column()),
        5 => format!("{scan} | {} {}", filter(random), maybe_filter()),
        6 => {
            let (first, second) = (filter(random), filter(random));
            format!("let all = {scan}; let some = from all | {first}; from all | {second} | merge some | sort id")
        }
        9 => {
            let (key, few) = (column(), filter(random));
            format!("let all = from parquet('{files}'); from all | semi_join (from all | {few}) on {key} | sort id")
        }
        shape => {
            let mut keys = vec![column(), column()];
            keys.truncate(random.within(1..=2));
            keys.dedup();
            let (keys, verb) = (keys.join(", "), random.pick(&["join", "semi_join", "anti_join", "right_join"]));
            let few = format!("from parquet('{files}'{batch}) | {} | project {keys} | distinct", filter(random));
            let grouping =
                if shape == 7 { format!("| group_by {keys} | aggregate id = min(id)") } else { String::new() };
            format!("let few = {few}; {scan} {grouping} | {verb} few on {keys} | project id | sort id")
        }
    }
}

#[test]
fn a_scan_that_skips_gives_the_rows_of_one_that_does_not() {
    let first = setting("TRQ_FIRST_SEED", 0);
    for seed in first..first + setting("TRQ_PROGRAMS", 400) / 10 {
        let (random, directory) = (Random::new(seed), tempfile::tempdir().unwrap());
        let (mut rows, is_large) = (0, random.percent(25));
        for file in 0..random.within(1..=3) {
            let own_rows = if is_large { random.within(2000..=5000) } else { random.within(1..=120) };
            write_file(&random, &directory.path().join(format!("{file}.parquet")), rows as i64, own_rows);
            rows += own_rows;
        }
        for _ in 0..if is_large { 20 } else { 5 } {
            let text = program(&random, &directory.path().join("*.parquet").to_string_lossy(), rows);
            let compiled = parse(&text, &[]).and_then(|parsed| Program::compile(&parsed));
            let compiled = compiled.unwrap_or_else(|error| panic!("seed {seed}: {text}\n{error:?}"));
            let rows_in = |mode: &Mode| -> Vec<Vec<Value>> {
                let observed = run(&compiled, mode).unwrap_or_else(|error| panic!("seed {seed}: {text}\n{error:?}"));
                observed.into_values().flatten().map(|row| row.values).collect()
            };
            let (expected, modes) = (rows_in(&Mode::reference()), Mode::others(&random));
            // These have every rule. All but the first may have morsels of one row, and the last has three processes.
            for &mode in if is_large { &[0][..] } else { &[0, 1, 5] } {
                let mode = &modes[mode];
                assert_eq!(rows_in(mode), expected, "seed {seed}: {text}\nin {mode:?}");
            }
        }
    }
}
