//! Runs a generated program in the ways that must agree, and keeps its rows in memory.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rayon::ThreadPool;

use super::compare::{Observed, ObservedRow};
use super::program::GeneratedProgram;
use super::random::Random;
use super::sources::{DIRECTORY, ParquetFile};
use crate::bind::Parsed;
use crate::cluster::Link;
use crate::cluster::tests::in_cluster;
use crate::data::{Field, Rows, Value};
use crate::exec::Settings;
use crate::formats::write::EncodedRows;
use crate::optimize::rule_names;
use crate::plan::distribution::Topology;
use crate::plan::endpoint::Sink;
use crate::plan::source::SourceKind;
use crate::plan::{Destination, NodeId, Op};
use crate::runtime::{Error, Program, Rules, RunOptions, dry_run, parse, run_follower, stop_followers};
use crate::sinks::{SinkWriter, StdoutFormat};
use crate::support::IoError;

static ONE_THREAD: LazyLock<ThreadPool> = LazyLock::new(|| pool(1));
static FOUR_THREADS: LazyLock<ThreadPool> = LazyLock::new(|| pool(4));

fn pool(threads: usize) -> ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(64 << 20).build().unwrap()
}

/// One way to run a program. No mode may change its rows.
#[derive(Debug)]
pub struct Mode {
    rules: Vec<&'static str>,
    is_parallel: bool,
    processes: usize,
    settings: Settings,
}

impl Mode {
    pub fn reference() -> Mode {
        Mode { rules: Vec::new(), is_parallel: false, processes: 1, settings: Settings::default() }
    }

    /// One thread in each process, and the default settings.
    pub fn serial(rules: Vec<&'static str>, processes: usize) -> Mode {
        Mode { rules, processes, ..Mode::reference() }
    }

    pub fn others(random: &Random) -> [Mode; 7] {
        let tiny = || Settings {
            morsel_rows: random.pick(&[1, 2, 3, 7]),
            chunk_bytes: 64,
            trial_rows: random.pick(&[1, 4, 1000]),
            partial_groups: random.pick(&[1, 3, 1000]),
            small_table_groups: random.pick(&[1, 2, 1000]),
            memory_limit: random.pick(&[1, 20_000, 200_000, usize::MAX, usize::MAX]),
            ..Settings::default()
        };
        let subset = |percent| Mode {
            rules: rule_names().into_iter().filter(|_| random.percent(percent)).collect(),
            is_parallel: random.percent(50),
            processes: 1,
            settings: if random.percent(50) { tiny() } else { Settings::default() },
        };
        [
            Mode { rules: rule_names(), is_parallel: random.percent(30), processes: 1, settings: Settings::default() },
            Mode { rules: rule_names(), is_parallel: random.percent(70), processes: 1, settings: tiny() },
            Mode { rules: Vec::new(), is_parallel: true, processes: 1, settings: tiny() },
            subset(40),
            subset(80),
            Mode { rules: rule_names(), is_parallel: random.percent(30), processes: 3, settings: tiny() },
            Mode { processes: random.pick(&[2, 3, 5]), ..subset(50) },
        ]
    }

    /// Does the work as process 0. The others are threads, with pools of their own, since each waits for the others.
    fn lead(
        &self,
        parsed: &Parsed,
        rules: &Rules,
        work: impl Fn(Option<&Link>) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        if self.processes == 1 {
            return if self.is_parallel { &FOUR_THREADS } else { &ONE_THREAD }.install(|| work(None));
        }
        let process = |link: &Link| {
            if link.share.index > 0 {
                run_follower(link, parsed, rules, self.settings, &Arc::default());
                return Ok(());
            }
            let outcome = work(Some(link));
            stop_followers(link, outcome.is_ok());
            outcome
        };
        in_cluster(self.processes, |link| pool(if self.is_parallel { 3 } else { 1 }).install(|| process(link)))
            .remove(0)
    }
}

/// Writes the case's files into the directory first.
pub fn compile(case: &GeneratedProgram, directory: &Path) -> Result<Program, Error> {
    for (folder, _) in case.files.iter().filter_map(|file| file.name.split_once('/')) {
        // An earlier program may have had a folder of this name.
        let _ = std::fs::remove_dir_all(directory.join(folder));
    }
    for file in &case.files {
        write_parquet(file, directory)?;
    }
    ONE_THREAD.install(|| Program::compile(&parse(&case.text.replace(DIRECTORY, &directory.to_string_lossy()), &[])?))
}

fn write_parquet(file: &ParquetFile, directory: &Path) -> Result<(), Error> {
    let plan = Program::compile(&parse(&format!("from rows({})", file.rows), &[])?)?.logical;
    let node = &plan[plan.upstream_first()[0]];
    let Op::Scan(scan) = &node.op else { panic!("a plan starts with a scan") };
    let SourceKind::Literal(batches) = &scan.source.kind else { panic!("`rows` is a literal source") };
    let schema = Arc::new(Schema::new(plan.fields.list(&node.fields).iter().map(Field::to_arrow).collect::<Vec<_>>()));
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(file.group_rows)).build();
    let path = directory.join(&file.name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let output = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(output, schema.clone(), Some(properties)).unwrap();
    writer.write(&batches[0].to_record_batch(&schema)).unwrap();
    writer.close().unwrap();
    Ok(())
}

pub fn run(program: &Program, mode: &Mode) -> Result<Observed, Error> {
    let observed = Arc::new(Mutex::new(Observed::new()));
    let rules = Rules::matching(|rule| mode.rules.contains(&rule));
    mode.lead(&program.parsed, &rules, |link| {
        let topology = Topology { processes: mode.processes, shares_sinks: false };
        let physical = crate::lower::distribute(rules.physical(program.logical.clone()), topology);
        let writer = |Destination { node, sink, .. }| -> (NodeId, Box<dyn SinkWriter>) {
            (node, Box::new(CollectingWriter { name: destination_name(sink).into(), observed: observed.clone() }))
        };
        let writers: HashMap<_, _> = physical.plan.destinations().map(writer).collect();
        dry_run(
            program,
            &physical,
            &rules,
            &writers,
            &|lines| collect_peeked(lines, &mut observed.lock()),
            mode.settings,
            link,
        )
        .map(drop)
    })?;
    Ok(std::mem::take(&mut observed.lock()))
}

/// The name under which [`run`] gives a sink's rows.
pub fn destination_name(sink: &Sink) -> &str {
    match sink {
        Sink::Stdout => "stdout",
        Sink::Discard => "discard",
        Sink::File(file) => &file.path,
        Sink::Kafka(_) => "kafka",
    }
}

/// Runs a program as the command does, with its own checkpoint and sinks.
pub fn run_live(text: &str, mode: &Mode, drains: bool) -> Result<(), Error> {
    let (parsed, rules) = (parse(text, &[])?, Rules::matching(|rule| mode.rules.contains(&rule)));
    mode.lead(&parsed, &rules, |link| {
        let options = RunOptions {
            rules: rules.clone(),
            link,
            console: &StdoutFormat::Csv,
            settings: mode.settings,
            drains,
            accepts_change: false,
            is_quiet: true,
            query: None,
            listener: None,
            control: Arc::default(),
            notify: &|_| {},
            notify_routine: &|_| {},
        };
        crate::runtime::run(&Program::compile(&parsed)?, options)
    })
}

/// What a program prints when its text files are cut into chunks of this size.
pub fn rows_in_chunks_of(program: &Program, chunk_bytes: usize) -> Result<Vec<Vec<Value>>, Error> {
    rows_with(program, Settings { chunk_bytes, ..Settings::default() })
}

pub fn rows_in_morsels_of(program: &Program, morsel_rows: usize) -> Result<Vec<Vec<Value>>, Error> {
    rows_with(program, Settings { morsel_rows, ..Settings::default() })
}

fn rows_with(program: &Program, settings: Settings) -> Result<Vec<Vec<Value>>, Error> {
    let observed = run(program, &Mode { rules: rule_names(), is_parallel: false, processes: 1, settings })?;
    Ok(observed.into_values().flatten().map(|row| row.values).collect())
}

/// Each value is kept as its JSON text.
fn collect_peeked(lines: &[u8], observed: &mut Observed) {
    for line in serde_json::Deserializer::from_slice(lines).into_iter::<serde_json::Value>() {
        let line = line.unwrap();
        let values =
            line["row"].as_object().unwrap().values().map(|json| Value::String(json.to_string().into())).collect();
        let row = ObservedRow {
            txid: line["txid"].as_u64().unwrap(),
            partition: line["partition"].as_u64().unwrap(),
            values,
        };
        observed.entry(line["peek"].as_str().unwrap_or("peek").into()).or_default().push(row);
    }
}

struct CollectingWriter {
    name: String,
    observed: Arc<Mutex<Observed>>,
}

impl SinkWriter for CollectingWriter {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        Ok(EncodedRows::Rows(rows))
    }

    fn write(&self, txid: u64, piece: EncodedRows) -> Result<(), IoError> {
        let EncodedRows::Rows(rows) = piece else { unreachable!("it encodes no text") };
        let values = |row| rows.columns.iter().map(|column| Value::at(column, row)).collect();
        let rows = (0..rows.len).map(|row| ObservedRow { txid, partition: 0, values: values(row) });
        self.observed.lock().entry(self.name.clone()).or_default().extend(rows);
        Ok(())
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        Ok(())
    }

    fn finish(&self) -> Result<(), IoError> {
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }
}
