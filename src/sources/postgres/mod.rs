//! A table or a query of PostgreSQL as a source: one snapshot, by a binary `COPY` of just the columns that are needed.
//!
//! The server describes the columns when the program is compiled. For the run, a thread of its own turns the copy into record
//! batches, which are then read as an Arrow stream would be.

mod columns;

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::{Arc, mpsc};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field as ArrowField, Schema};
use postgres::Client;

use self::columns::Column;
use super::files::ListedFiles;
use crate::data::quote_name;
use crate::formats::columnar::{self, Failure, Part, Parts, Table};
use crate::plan::database::{DatabaseSource, Relation, setting_name};
use crate::plan::server_url::ServerUrl;
use crate::state::store::{connect_to_postgres, postgres_reason};
use crate::storage::InputFile;
use crate::support::diagnostic::Diagnostic;
use crate::support::{IoError, causes};

const BATCH_ROWS: usize = 16 << 10;
const BATCH_BYTES: usize = 4 << 20;
/// The signature, the flags and the length of an extension that no server sends.
const COPY_HEADER_BYTES: usize = 19;

struct Snapshot {
    label: String,
    url: ServerUrl,
    /// A table's name, or a query in brackets.
    from: String,
    settings: Vec<String>,
    columns: Vec<Column>,
}

fn failure(label: &str, reason: impl Into<String>) -> IoError {
    IoError::reading(label, io::Error::other(reason.into()))
}

pub fn open(source: &DatabaseSource) -> Result<ListedFiles, IoError> {
    let label = source.label();
    let mut client = connect_to_postgres(&source.url).map_err(|reason| failure(&label, reason))?;
    let snapshot = describe(source, &mut client).map_err(|error| failure(&label, postgres_reason(&error)))?;
    let warning = warn_of_rounding(&snapshot.columns);
    let fields = snapshot.columns.iter().map(|column| ArrowField::new(&column.name, column.layout.data_type(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let (file, snapshot) = (Arc::new(InputFile::named(label)), Arc::new(snapshot));
    let table = Table::new(&file, "PostgreSQL", schema, Box::new(move |columns| parts(&snapshot, columns)));
    Ok(ListedFiles::new(vec![file], columnar::infer(vec![Arc::new(table)], &source.schema, false)).with_note(warning))
}

fn describe(source: &DatabaseSource, client: &mut Client) -> Result<Snapshot, postgres::Error> {
    let (from, settings) = match &source.relation {
        Relation::Table(name) => {
            let quoted: String = client.query_one("SELECT $1::text::regclass::text", &[name])?.get(0);
            (quoted, Vec::new())
        }
        Relation::Query { sql, settings } => (format!("(\n{sql}\n)"), settings.clone()),
    };
    let described = client.prepare(&format!("SELECT * FROM {from} AS q"))?;
    let column = |column: &postgres::Column| {
        let is_declared = source.schema.iter().any(|field| field.name == column.name());
        Column::new(column, is_declared)
    };
    let columns = described.columns().iter().map(column).collect();
    Ok(Snapshot { label: source.label(), url: source.url.clone(), from, settings, columns })
}

fn warn_of_rounding(columns: &[Column]) -> Option<Diagnostic> {
    let name = quote_name(&columns.iter().find(|column| column.is_rounded)?.name);
    let message = format!("{name} is a numeric that no decimal is sure to hold, so it is read as the nearest float");
    Some(Diagnostic::new(message).help(format!("give it a type, as in `schema: {{{name}: decimal(38, 2)}}`")))
}

fn parts(snapshot: &Arc<Snapshot>, columns: &[usize]) -> Result<Parts, Failure> {
    let (snapshot, columns, (sender, batches)) = (snapshot.clone(), columns.to_vec(), mpsc::sync_channel(2));
    std::thread::Builder::new().name("postgres-copy".into()).spawn(move || {
        // Sending fails once no more rows are wanted.
        if let Err(reason) = snapshot.copy(&columns, &|batch| sender.send(Ok(Some(batch))).is_ok()) {
            let _ = sender.send(Err(failure(&snapshot.label, reason)));
        }
        let _ = sender.send(Ok(None));
    })?;
    let mut has_ended = false;
    Ok(Box::new(std::iter::from_fn(move || {
        if has_ended {
            return None;
        }
        let next: Result<Option<RecordBatch>, Failure> = match batches.recv() {
            Ok(next) => next.map_err(Into::into),
            Err(_) => Err("the copy broke off".into()),
        };
        has_ended = !matches!(next, Ok(Some(_)));
        next.transpose().map(|batch| Ok(Arc::new(batch?) as Arc<dyn Part>))
    })))
}

impl Snapshot {
    fn copy(&self, wanted: &[usize], send: &dyn Fn(RecordBatch) -> bool) -> Result<(), String> {
        let mut client = connect_to_postgres(&self.url)?;
        let reason = |error: postgres::Error| postgres_reason(&error);
        client.batch_execute("BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'").map_err(reason)?;
        for (position, value) in self.settings.iter().enumerate() {
            client.execute("SELECT set_config($1, $2, true)", &[&setting_name(position), value]).map_err(reason)?;
        }
        let select = self.select(wanted);
        // The bytes of a copy do not say what type they are.
        let described = client.prepare(&format!("SELECT * FROM {} AS q", self.from)).map_err(reason)?;
        let now = described.columns();
        if now.len() != self.columns.len() || now.iter().zip(&self.columns).any(|(now, before)| !before.describes(now))
        {
            return Err("its columns have changed since the program was compiled".into());
        }
        let mut input = client.copy_out(&format!("COPY ({select}) TO STDOUT (FORMAT binary)")).map_err(reason)?;
        input.read_exact(&mut [0; COPY_HEADER_BYTES]).map_err(copy_failure)?;
        loop {
            let cells = Cells::read(&mut input, wanted.len()).map_err(copy_failure)?;
            if cells.rows > 0 && !send(self.decode(&cells, wanted)?) || cells.is_last {
                return Ok(());
            }
        }
    }

    /// The columns go by their positions, since a query may give two the same name.
    fn select(&self, wanted: &[usize]) -> String {
        let selected: Vec<String> =
            wanted.iter().map(|&at| format!("c{at}::{}", self.columns[at].layout.sql_type())).collect();
        let names: Vec<String> = (0..self.columns.len()).map(|at| format!("c{at}")).collect();
        let names = if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) };
        format!("SELECT {} FROM {} AS q{names}", selected.join(", "), self.from)
    }

    fn decode(&self, cells: &Cells, wanted: &[usize]) -> Result<RecordBatch, String> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (places, &at) in cells.columns.iter().zip(wanted) {
            let Column { name, layout, .. } = &self.columns[at];
            let values: Vec<Option<&[u8]>> = places.iter().map(|place| Some(&cells.bytes[place.clone()?])).collect();
            let array = layout.decode(&values);
            arrays.push(
                array.map_err(|what| format!("the column {} has {what}; cast it in a `query:`", quote_name(name)))?,
            );
            fields.push(ArrowField::new(name, layout.data_type(), true));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(cells.rows));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
            .map_err(|error| error.to_string())
    }
}

fn copy_failure(error: io::Error) -> String {
    causes(&error).find_map(|cause| cause.downcast_ref()).map_or_else(|| error.to_string(), postgres_reason)
}

/// Some rows of a copy, not yet decoded.
struct Cells {
    bytes: Vec<u8>,
    /// For each column, where each of its values is in `bytes`.
    columns: Vec<Vec<Option<Range<usize>>>>,
    rows: usize,
    is_last: bool,
}

impl Cells {
    /// A row is its number of values, or -1 after the last. A value is its length, or -1 for null, and its bytes.
    fn read(input: &mut impl BufRead, width: usize) -> io::Result<Cells> {
        let mut cells = Cells { bytes: Vec::new(), columns: vec![Vec::new(); width], rows: 0, is_last: false };
        let (mut count, mut length) = ([0; 2], [0; 4]);
        while cells.rows < BATCH_ROWS && cells.bytes.len() < BATCH_BYTES {
            input.read_exact(&mut count)?;
            if i16::from_be_bytes(count) < 0 {
                cells.is_last = true;
                break;
            }
            for places in &mut cells.columns {
                input.read_exact(&mut length)?;
                let start = cells.bytes.len();
                let place = usize::try_from(i32::from_be_bytes(length)).ok().map(|length| start..start + length);
                if let Some(place) = &place {
                    cells.bytes.resize(place.end, 0);
                    input.read_exact(&mut cells.bytes[start..])?;
                }
                places.push(place);
            }
            cells.rows += 1;
        }
        Ok(cells)
    }
}
