//! Writes sources, with their data.

use std::fmt;

use super::kinds::Kind;
use super::program::Generator;
use super::random::Random;
use super::repartitions;
use super::stream::{Field, Stream};

/// Stands in a program for the directory of its files.
pub const DIRECTORY: &str = "DIRECTORY";

pub struct ParquetFile {
    pub name: String,
    /// A list of records, as a program writes it.
    pub rows: String,
    pub group_rows: usize,
}

impl fmt::Display for ParquetFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, in row groups of {}, holds {}", self.name, self.group_rows, self.rows)
    }
}

impl Generator<'_> {
    pub fn source(&mut self, is_batched: bool) -> Stream {
        let random = self.random;
        let mut fields = random.several(1..=4, || Field { sums_exactly: true, ..self.field(Kind::any(random)) });
        fields.push(self.field(Kind::Int));
        let mut rows = random.weighted(&[(1, 0), (1, 1), (8, 6), (18, 12), (6, 24)]);
        let mut options = String::new();
        if random.percent(8) {
            options += &format!(", max_parallelism: {}", random.within(1..=3));
        }
        let is_listed = is_batched && random.percent(40);
        if is_batched && !is_listed {
            options += &format!(", batch: {}", random.within(rows / 4 + 1..=rows + 1));
        }
        let records = records(random, &fields, rows);
        let list = |records: &[String]| list(random, &fields, records);
        let text = match random.below(10) {
            _ if is_listed => {
                let mut ends = random.several(1..=3, || random.within(0..=rows));
                ends.extend([0, rows]);
                ends.sort_unstable();
                let batches: Vec<String> = ends.windows(2).map(|ends| list(&records[ends[0]..ends[1]])).collect();
                format!("from batches([{}]{options})", batches.join(", "))
            }
            0..=1 => {
                let name = self.name("file") + ".parquet";
                let text = format!("from parquet('{DIRECTORY}/{name}'{options})");
                self.files.push(ParquetFile { name, rows: list(&records), group_rows: random.within(1..=4) });
                text
            }
            2..=3 => {
                let (counter, key) = (self.field(Kind::Int), self.field(Kind::Int));
                rows *= random.within(1..=4);
                let source = format!("from range(-2, {}{options})", rows as i64 - 2);
                let text = format!("{source} | map {} = n, {} = n % {}", counter.name, key.name, random.within(2..=5));
                fields = vec![counter, key];
                text
            }
            4 if rows > 1 => {
                let (folder, key) = (self.name("folder"), self.field(Kind::Int));
                for (value, own) in records.chunks(rows.div_ceil(4)).enumerate() {
                    let name = format!("{folder}/{}={value}/0.parquet", key.name);
                    self.files.push(ParquetFile { name, rows: list(own), group_rows: random.within(1..=4) });
                }
                let filter = format!("{} {} {}", key.name, random.pick(&["!=", ">=", "<="]), random.within(0..=2));
                fields.push(key);
                format!("from parquet('{DIRECTORY}/{folder}'{options}) | filter {filter}")
            }
            _ => format!("from rows({}{options})", list(&records)),
        };
        let mut stream = Stream::new(text, fields, is_batched, rows);
        repartitions::maybe_hint(self, &mut stream);
        stream
    }
}

fn records(random: &Random, fields: &[Field], rows: usize) -> Vec<String> {
    let columns: Vec<Vec<String>> = fields.iter().map(|field| column(random, field.kind, rows)).collect();
    let record = |row: usize| {
        let parts = fields.iter().zip(&columns).map(|(field, column)| format!("{}: {}", field.name, column[row]));
        format!("{{{}}}", parts.collect::<Vec<_>>().join(", "))
    };
    (0..rows).map(record).collect()
}

/// Some columns come in runs, which give row groups narrow statistics.
fn column(random: &Random, kind: Kind, rows: usize) -> Vec<String> {
    let null_percent = random.weighted(&[(8, 0), (10, 15), (2, 60), (1, 100)]);
    let extreme_percent = random.weighted(&[(3, 0), (1, 25)]);
    let value = |_| if random.percent(null_percent) { kind.null() } else { kind.literal(random, extreme_percent) };
    let mut values: Vec<String> = (0..rows).map(value).collect();
    if random.percent(25) {
        values.sort();
    }
    values
}

/// An empty list gets its type from a record that is not there.
fn list(random: &Random, fields: &[Field], written: &[String]) -> String {
    match written {
        [] => format!("if false then [{}] else []", records(random, fields, 1)[0]),
        _ => format!("[\n    {}]", written.join(",\n    ")),
    }
}
