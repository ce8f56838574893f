//! A table's `refresh:`: reads the table again between batches, if its source has changed.
//!
//! The table is bound anew, since that is what lists and samples its files, but it keeps its fields. Its new rows go
//! into a table of their own, so a read that fails half way leaves the old ones as they are.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::executor::ExecutionContext;
use super::program::check_needed_fields_are_readable;
use super::retype::bind_with_inference;
use super::session::Session;
use super::statistics;
use super::{Error, Program, query};
use crate::bind::{self, BoundTable};
use crate::checkpoint::CheckpointCoordinator;
use crate::data::Rows;
use crate::plan::Op;
use crate::plan::endpoint::FileSource;
use crate::plan::source::SourceKind;
use crate::plan::state::{Role, StateId};
use crate::sources::files::all_files;
use crate::state::{MemoryTable, StateAccess};
use crate::storage::{self, FileStat};

const ROWS_PER_COPY: usize = 1 << 16;
/// A file's times may lag the clock by up to a tick of the kernel's.
const FILE_TIME_LAG_NANOS: i128 = 20_000_000;

/// The tables that have a `refresh:`, each after those that it reads.
pub struct RefreshedTables(Vec<RefreshedTable>);

struct RefreshedTable {
    state: StateId,
    interval: Duration,
    last_look: Instant,
    sources: Vec<FileSource>,
    /// The tables that it reads.
    tables: Vec<StateId>,
    /// Its files when it was last read. `None` if it must be read again whatever they are like.
    files: Option<Vec<(PathBuf, FileStat)>>,
    /// Whether it reads a topic, a database or a state, which may have changed at any time.
    is_always_stale: bool,
    /// The warning about its last read, if that failed.
    failure: Option<String>,
}

impl RefreshedTable {
    /// `None` if it reads a pipe.
    fn new(program: &Program, table: &BoundTable, interval: Duration) -> Option<RefreshedTable> {
        let plan = &table.plan;
        let (mut sources, mut states, mut reads_server) = (Vec::new(), Vec::new(), false);
        for id in plan.upstream_first() {
            match &plan[id].op {
                Op::Lookup(lookup) => states.push(lookup.state),
                Op::Scan(scan) => match scan.source.kind {
                    SourceKind::Files(..) if scan.source.is_database => reads_server = true,
                    SourceKind::Files(input, _) => sources.push(program.samples.inputs[input].source.clone()),
                    SourceKind::State(state) => states.push(state),
                    SourceKind::Kafka(..) => reads_server = true,
                    SourceKind::Literal(_) | SourceKind::Range { .. } => {}
                },
                _ => {}
            }
        }
        if sources.iter().flat_map(|source| &source.paths).any(|path| storage::is_pipe(path)) {
            return None;
        }
        // The first read is of the files as they were when the program was compiled.
        let listed_at = program.compiled_at.as_nanosecond() - FILE_TIME_LAG_NANOS;
        let mut files = list(&sources);
        if files.iter().flatten().any(|(_, stat)| i128::from(stat.ctime) >= listed_at) {
            files = None;
        }
        Some(RefreshedTable {
            state: table.state,
            interval,
            last_look: Instant::now(),
            sources,
            files,
            is_always_stale: reads_server || states.iter().any(|&state| plan.states[state].role != Role::Table),
            tables: states,
            failure: None,
        })
    }
}

/// `None` if the files cannot be listed. Reading them then says why.
fn list(sources: &[FileSource]) -> Option<Vec<(PathBuf, FileStat)>> {
    let mut files = Vec::new();
    for source in sources {
        for path in all_files(source).ok()? {
            let stat = storage::for_path(&path).listed_metadata(&path).ok()?.stat;
            files.push((path, stat));
        }
    }
    Some(files)
}

impl RefreshedTables {
    pub fn of(program: &Program, notify: &dyn Fn(&str)) -> RefreshedTables {
        let mut tables = Vec::new();
        for table in &program.tables {
            let Some(micros) = program.logical.states[table.state].refresh else { continue };
            match RefreshedTable::new(program, table, Duration::from_micros(micros as u64)) {
                Some(refreshed) => tables.push(refreshed),
                None => notify(&format!("the table `{}` reads a pipe, so it will not be read again", table.name)),
            }
        }
        RefreshedTables(tables)
    }

    /// It is called before each batch.
    pub fn refresh(&mut self, session: &Session) -> Result<(), Error> {
        let Some(coordinator) = session.coordinator else { return Ok(()) };
        for position in 0..self.0.len() {
            let table = &mut self.0[position];
            if table.last_look.elapsed() < table.interval {
                continue;
            }
            table.last_look = Instant::now();
            let (state, files) = (table.state, list(&table.sources));
            if files.is_some() && files == table.files && !table.is_always_stale {
                continue;
            }
            // A query must see the new rows beside whole batches only. A commit that fails is no failure of the table.
            coordinator.flush()?;
            match read_again(session, coordinator, state) {
                Ok(rows) => {
                    (table.files, table.failure) = (files, None);
                    replace_rows(session.program, coordinator, state, &*rows)?;
                    for reader in self.0.iter_mut().filter(|other| other.tables.contains(&state)) {
                        reader.files = None;
                    }
                }
                Err(error) => {
                    let (name, cause) = (&session.program.logical.states[state].name, error.diagnostics().remove(0));
                    let warning = format!("the table `{name}` keeps its old rows, as reading it again failed: {cause}");
                    if table.failure.as_ref() != Some(&warning) {
                        (session.notify)(&warning);
                    }
                    table.failure = Some(warning);
                }
            }
        }
        Ok(())
    }
}

fn read_again(
    session: &Session,
    coordinator: &CheckpointCoordinator,
    state: StateId,
) -> Result<Arc<dyn StateAccess>, Error> {
    let (parsed, declared) = (&session.program.parsed, &session.program.logical.states);
    let name = &declared[state].name;
    let (mut plan, catalog) = bind_with_inference(parsed, session.program.samples.again(), |catalog| {
        let plan = bind::bind_table_again(parsed, declared, name, catalog)?;
        check_needed_fields_are_readable(&plan)?;
        Ok(plan)
    })?;
    statistics::gather_for_joins(&mut plan, &catalog.inputs, &|id| coordinator.sizes().ok()?.get(id).copied());
    let mut states = coordinator.states();
    states[state] = Arc::new(MemoryTable::new(&declared[state])?);
    let (peeks, settings) = (session.peeks, session.settings);
    let context = ExecutionContext { inputs: &catalog.inputs, states: &states, peeks, settings };
    query::fill_table(&BoundTable { name: name.clone(), state, plan }, session.rules, &context, session.notify)?;
    Ok(states.swap_remove(state))
}

fn replace_rows(
    program: &Program,
    coordinator: &CheckpointCoordinator,
    state: StateId,
    new: &dyn StateAccess,
) -> Result<(), Error> {
    let table = coordinator.states().swap_remove(state);
    let key_count = program.logical.states[state].schema.keys.len();
    for rows in table.scan(ROWS_PER_COPY)? {
        let rows = rows?;
        table.delete(Rows::new(rows.columns[..key_count].to_vec(), rows.len));
    }
    for rows in new.scan(ROWS_PER_COPY)? {
        table.put(rows?);
    }
    coordinator.seal_tables();
    Ok(())
}
