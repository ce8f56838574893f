//! The tables that hold one state, and the statements that read and write many of their rows at once.
//!
//! A public state has a table with a column for each key and value. Its hidden fields are in a packed table beside that,
//! so that `SELECT *` shows none. A state that is not public has only the packed table.
//!
//! `ON CONFLICT` would miss keys with a null in them. So rows are updated, and those that were not there are inserted,
//! which only the holder of the lock does.

use std::collections::BTreeMap;

use postgres::types::{ToSql, Type as Sql};
use postgres::{Client, Row};

use super::cells::{Array, Column};
use super::{Fault, Outcome};
use crate::data::Field;
use crate::state::packed::{Entries, Entry, Unpacker};
use crate::state::store::{StoredState, names};

/// Longer names are cut short by the server.
pub const MOST_NAME_BYTES: usize = 63;
/// The empty name, and the columns that every table has.
const RESERVED: [&str; 7] = ["", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
/// A B-tree takes entries of up to 2,704 bytes.
const MOST_INDEXED_BYTES: usize = 2400;
/// A message may have 1 GB, and the server keeps several copies of it.
const BYTES_PER_STATEMENT: usize = 16 << 20;

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub struct Layout {
    pub public: Option<Table>,
    pub packed: Option<Table>,
}

impl Layout {
    /// `schema` is quoted.
    pub fn new(schema: &str, state: &StoredState, public_name: Option<&str>) -> Layout {
        let table = |name: &str, kind: &str, columns: Vec<Column>| Table {
            name: format!("{schema}.{}", quote(name)),
            index: format!("_trq_{kind}_{}", state.id),
            key_count: columns.iter().filter(|column| column.is_key).count(),
            columns,
            state: state.name.clone(),
        };
        let public = |name| {
            let fields: Vec<&Field> = state.schema.keys.iter().chain(&state.schema.values).collect();
            let names = names::of_columns(&fields, MOST_NAME_BYTES, str::to_owned, &RESERVED);
            let column = |at: usize| Column {
                name: quote(&names[at]),
                ty: Some(fields[at].ty.clone()),
                is_key: at < state.schema.keys.len(),
            };
            table(name, "keys", (0..fields.len()).map(column).collect())
        };
        let packed = || {
            let columns = ["key", "value"].map(|name| Column { name: quote(name), ty: None, is_key: name == "key" });
            table(&format!("_trq_packed_{}", state.id), "packed_keys", columns.into())
        };
        Layout {
            public: public_name.map(public),
            packed: (public_name.is_none() || !state.schema.hidden.is_empty()).then(packed),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.public.iter().chain(&self.packed)
    }
}

pub struct Table {
    /// Quoted, and with its schema.
    pub name: String,
    index: String,
    /// The keys come first.
    columns: Vec<Column>,
    key_count: usize,
    state: String,
}

/// The rows of one statement. They have nulls in the same keys, since only `=` and `IS NULL` can use an index.
struct Group {
    null_keys: Vec<bool>,
    /// Where each came among the entries.
    rows: Vec<usize>,
    arrays: Vec<Array>,
}

#[derive(Default)]
struct Encoded<'a> {
    groups: Vec<Group>,
    /// Of each entry's value, what is left after this table's columns.
    rests: Vec<&'a [u8]>,
    /// The column that is most of some key too long for a B-tree.
    long_key: Option<usize>,
}

impl Table {
    fn list(&self, columns: std::ops::Range<usize>, spell: impl Fn(usize, &Column) -> String) -> String {
        columns.map(|at| spell(at, &self.columns[at])).collect::<Vec<_>>().join(", ")
    }

    fn all(&self) -> std::ops::Range<usize> {
        0..self.columns.len()
    }

    pub fn create(&self, client: &mut Client) -> Outcome<()> {
        let Table { name, index, .. } = self;
        let declared = self.list(self.all(), |_, column| {
            // Comparing bytes is much quicker than a language's rules, and is trq's own order.
            let collation = if column.is_key && column.sql_type() == "text" { r#" COLLATE "C""# } else { "" };
            format!("{} {}{collation}", column.name, column.sql_type())
        });
        // With room in its page, a row is updated without touching the index. A table that is published to replicas
        // must say what identifies a row, and keys that may be null cannot be a primary key.
        let mut sql = format!(
            "CREATE TABLE {name} ({declared}) WITH (fillfactor = 70); ALTER TABLE {name} REPLICA IDENTITY FULL;"
        );
        if self.key_count > 0 {
            sql += &format!(
                "CREATE UNIQUE INDEX {index} ON {name} ({})",
                self.list(0..self.key_count, |_, it| it.name.clone())
            );
        }
        Ok(client.batch_execute(&sql)?)
    }

    /// A hash index takes values of any length, but only of one column.
    fn allow_long_keys(&self, client: &mut Client, column: usize) -> Outcome<()> {
        let Table { name, index, .. } = self;
        if client.query_typed_one("SELECT to_regclass($1) IS NOT NULL", &[(index, Sql::TEXT)])?.get(0) {
            let column = &self.columns[column].name;
            // New readers queue behind this while it waits for old ones, so it soon gives up, and is tried again.
            client.batch_execute(&format!(
                "SET LOCAL lock_timeout = '1s'; DROP INDEX {index}; CREATE INDEX {index}_hash ON {name} USING hash ({column})"
            ))?;
        }
        Ok(())
    }

    fn damaged(&self, column: &Column) -> Fault {
        Fault::Damaged(format!("the column {} of the state `{}`", column.name, self.state))
    }

    /// Only the keys, of entries that have no value.
    fn encode<'a>(&self, entries: &[Entry<'a>]) -> Outcome<Encoded<'a>> {
        let (mut encoded, mut open) = (Encoded::default(), BTreeMap::<Vec<bool>, Group>::new());
        let (mut bytes, mut cells, mut null_keys) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &(key, value)) in entries.iter().enumerate() {
            let (mut key, mut rest) = (Unpacker(key), Unpacker(value.unwrap_or_default()));
            bytes.clear();
            cells.clear();
            for column in self.columns.iter().take_while(|column| column.is_key || value.is_some()) {
                let start = bytes.len();
                let is_present = column.encode(if column.is_key { &mut key } else { &mut rest }, &mut bytes);
                cells.push(is_present.ok_or_else(|| self.damaged(column))?.then_some(start..bytes.len()));
            }
            encoded.rests.push(rest.0);
            let key_len = |at: &usize| cells[*at].as_ref().map_or(0, |cell| cell.len());
            if (0..self.key_count).map(|at| key_len(&at) + 8).sum::<usize>() > MOST_INDEXED_BYTES {
                encoded.long_key = (0..self.key_count).max_by_key(key_len);
            }
            null_keys.clear();
            null_keys.extend(cells[..self.key_count].iter().map(Option::is_none));
            if !open.contains_key(&null_keys) {
                let arrays = cells.iter().map(|_| Array::default()).collect();
                open.insert(null_keys.clone(), Group { null_keys: null_keys.clone(), rows: Vec::new(), arrays });
            }
            let group = open.get_mut(&null_keys).expect("it was just made");
            group.rows.push(row);
            group.arrays.iter_mut().zip(&cells).for_each(|(array, cell)| array.push(cell.clone().map(|at| &bytes[at])));
            if group.arrays.iter().map(Array::bytes).sum::<usize>() > BYTES_PER_STATEMENT {
                encoded.groups.extend(open.remove(&null_keys));
            }
        }
        encoded.groups.extend(open.into_values());
        Ok(encoded)
    }

    /// Runs a statement that names the table `t`. `sql` is given the group's rows, which are `x`, with the columns `c0`,
    /// `c1`… and their number `n`, and the condition that their keys match.
    fn run(&self, client: &mut Client, group: &Group, sql: impl Fn(&str, &str) -> String) -> Outcome<Vec<Row>> {
        let sent = 0..group.arrays.len();
        let rows = match sent.is_empty() {
            true => format!("generate_series(1, {}::bigint) AS x(n)", group.rows.len()),
            false => format!(
                "unnest({}) WITH ORDINALITY AS x({}, n)",
                self.list(sent.clone(), |at, _| format!("${}", at + 1)),
                self.list(sent, |at, _| format!("c{at}"))
            ),
        };
        let matches = |(at, &is_null): (usize, &bool)| match is_null {
            true => format!(" AND t.{} IS NULL", self.columns[at].name),
            false => format!(" AND t.{} = {}", self.columns[at].name, self.sent(at)),
        };
        let matches = format!("true{}", group.null_keys.iter().enumerate().map(matches).collect::<String>());
        let arrays = group.arrays.iter().zip(&self.columns);
        let parameters: Vec<_> =
            arrays.map(|(array, column)| (array as &(dyn ToSql + Sync), column.wire_types().1)).collect();
        Ok(client.query_typed(&sql(&rows, &matches), &parameters)?)
    }

    fn sent(&self, column: usize) -> String {
        format!("x.c{column}::{}", self.columns[column].sql_type())
    }

    /// These columns as they travel, after one that is always there.
    fn selected(&self, first: &str, columns: std::ops::Range<usize>) -> String {
        let others = self.list(columns, |_, column| format!("t.{}::{}", column.name, column.wire_types().0));
        format!("{first}{}{others}", if others.is_empty() { "" } else { ", " })
    }

    fn pack(&self, row: &Row, first: usize, columns: &[Column], out: &mut Vec<u8>) -> Outcome<()> {
        (first..)
            .zip(columns)
            .try_for_each(|(at, column)| column.pack(row.try_get(at)?, out).ok_or_else(|| self.damaged(column)))
    }

    /// The value of each key, in their order.
    pub fn get(&self, client: &mut Client, keys: &Entries) -> Outcome<Entries> {
        let mut found: Vec<Option<Row>> = keys.iter().map(|_| None).collect();
        let selected = self.selected("x.n", self.key_count..self.columns.len());
        for group in self.encode(&keys.iter().map(|(key, _)| (key, None)).collect::<Vec<_>>())?.groups {
            let sql =
                |rows: &str, matches: &str| format!("SELECT {selected} FROM {rows} JOIN {} t ON {matches}", self.name);
            for row in self.run(client, &group, sql)? {
                let place = group.rows[row.try_get::<_, i64>(0)? as usize - 1];
                found[place] = Some(row);
            }
        }
        let mut values = Entries::with_capacity(found.len());
        for row in found {
            values.push(&[], None);
            row.map_or(Ok(()), |row| values.add_value(|out| self.pack(&row, 1, &self.columns[self.key_count..], out)))?;
        }
        Ok(values)
    }

    pub fn select_all(&self) -> String {
        format!("SELECT {} FROM {} t", self.selected("1", self.all()), self.name)
    }

    /// The rows that [`Table::select_all`] gave.
    pub fn entries(&self, rows: &[Row]) -> Outcome<Entries> {
        let ((keys, values), mut entries) = (self.columns.split_at(self.key_count), Entries::with_capacity(rows.len()));
        for row in rows {
            entries.push_key(|out| self.pack(row, 1, keys, out))?;
            entries.add_value(|out| self.pack(row, 1 + keys.len(), values, out))?;
        }
        Ok(entries)
    }

    /// Gives how many rows there were.
    pub fn delete(&self, client: &mut Client, keys: &[Entry]) -> Outcome<i64> {
        let sql = |rows: &str, matches: &str| {
            format!(
                "WITH gone AS (DELETE FROM {} t USING {rows} WHERE {matches} RETURNING 1) SELECT count(*) FROM gone",
                self.name
            )
        };
        self.encode(keys)?.groups.iter().map(|group| Ok(self.run(client, group, sql)?[0].get::<_, i64>(0))).sum()
    }

    /// Gives how many rows are new, and what is left of each value after this table's columns.
    pub fn put<'a>(&self, client: &mut Client, entries: &[Entry<'a>]) -> Outcome<(i64, Vec<&'a [u8]>)> {
        let (Encoded { groups, rests, long_key }, name) = (self.encode(entries)?, &self.name);
        long_key.map_or(Ok(()), |column| self.allow_long_keys(client, column))?;
        let assigned =
            self.list(self.key_count..self.columns.len(), |at, column| format!("{} = {}", column.name, self.sent(at)));
        let update = |rows: &str, matches: &str| {
            let known = match assigned.is_empty() {
                true => format!("SELECT x.n FROM {rows} JOIN {name} t ON {matches}"),
                false => format!("UPDATE {name} t SET {assigned} FROM {rows} WHERE {matches} RETURNING x.n"),
            };
            format!("WITH known AS ({known}) SELECT coalesce(array_agg(n), '{{}}') FROM known")
        };
        let mut is_new = vec![true; entries.len()];
        for group in &groups {
            let known: Vec<i64> = self.run(client, group, update)?[0].try_get(0)?;
            known.into_iter().for_each(|number| is_new[group.rows[number as usize - 1]] = false);
        }
        let new: Vec<Entry> =
            entries.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(entry, _)| *entry).collect();
        let names = self.list(self.all(), |_, column| column.name.clone());
        let names = if names.is_empty() { names } else { format!("({names})") };
        let insert = |rows: &str, _: &str| {
            format!("INSERT INTO {name} {names} SELECT {} FROM {rows}", self.list(self.all(), |at, _| self.sent(at)))
        };
        let groups = if new.len() == entries.len() { groups } else { self.encode(&new)?.groups };
        groups.iter().try_for_each(|group| self.run(client, group, insert).map(drop))?;
        Ok((new.len() as i64, rests))
    }
}
