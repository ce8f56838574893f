//! What other programs do to a run's files and databases.

use std::fs;
use std::io::Write;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags};

use crate::support::Folder;

impl Folder {
    pub fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().append(true).create(true).open(self.path().join(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path().join(from), self.path().join(to)).unwrap();
    }

    /// As `gzip` does.
    pub fn compress(&self, name: &str) {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.bytes(name)).unwrap();
        self.write(&format!("{name}.gz"), encoder.finish().unwrap());
        fs::remove_file(self.path().join(name)).unwrap();
    }

    /// As any other client would open it.
    pub fn database(&self, name: &str) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(self.path().join(name), OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    /// The rows with commas between their cells, or the error.
    pub fn sql(&self, database: &str, query: &str) -> String {
        let cell = |value| match value {
            Value::Null => String::new(),
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => format!("{number:?}"),
            Value::Text(text) => text,
            Value::Blob(bytes) => format!("{bytes:?}"),
        };
        let select = |connection: Connection| {
            let mut statement = connection.prepare(query)?;
            let columns = 0..statement.column_count();
            let cells = |row: &rusqlite::Row| columns.clone().map(|column| row.get(column).map(cell)).collect();
            statement.query_map([], cells)?.map(|cells| cells.map(|it: Vec<String>| it.join(",") + "\n")).collect()
        };
        self.database(database).and_then(select).unwrap_or_else(|error| format!("error: {error}"))
    }
}
