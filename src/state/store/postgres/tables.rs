//! The tables that hold one state, and the statements that read and write many of their rows at once.
//!
//! A public state has a table with a column for each key and value. Its hidden fields are in a packed table beside that,
//! so that `SELECT *` shows none. A state that is not public has only the packed table.
//!
//! Each statement calls the table `t`, and the rows that it is sent `x`. Those have the columns `c0`, `c1`… and their
//! number `n`. So this looks up many words:
//!
//! ```text
//! SELECT x.n, t."count"::int8 FROM unnest($1) WITH ORDINALITY AS x(c0, n) JOIN public."counts" t ON t."word" = x.c0::text
//! ```

use std::ops::Range;

use postgres::types::{ToSql, Type as Sql};
use postgres::{Client, Row};

use super::cells::TableColumn;
use super::rows::{self, ColumnArrays, StatementRows};
use super::{PostgresError, PostgresResult, limits, vacant};
use crate::data::Field;
use crate::state::StateError;
use crate::state::packed::{PackedRow, PackedRows};
use crate::state::store::{StateDescriptor, names};

/// Longer names are cut short by the server.
pub const MAX_NAME_BYTES: usize = 63;
/// The empty name, and the columns that every table has.
const RESERVED: [&str; 7] = ["", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub struct StateTables {
    /// The public table, or the packed one of a state that is not public.
    pub main: PostgresTable,
    /// The packed table of a public state that has hidden fields.
    pub hidden: Option<PostgresTable>,
}

impl StateTables {
    /// `schema` is quoted.
    pub fn new(schema: &str, state: &StateDescriptor, public_name: Option<&str>) -> StateTables {
        let Some(name) = public_name else {
            return StateTables { main: PostgresTable::packed(schema, state), hidden: None };
        };
        let hidden = if state.has_packed_table() { Some(PostgresTable::packed(schema, state)) } else { None };
        StateTables { main: PostgresTable::public(schema, state, name), hidden }
    }

    /// For a public table whose lists and records are `json`, and not `jsonb`.
    pub fn use_plain_json(&mut self) {
        for column in &mut self.main.columns {
            column.is_plain_json = true;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &PostgresTable> {
        std::iter::once(&self.main).chain(&self.hidden)
    }
}

pub struct PostgresTable {
    /// Quoted, and with its schema.
    pub name: String,
    index_name: String,
    /// The keys come first.
    pub columns: Vec<TableColumn>,
    key_count: usize,
    state_name: String,
}

impl PostgresTable {
    fn public(schema: &str, state: &StateDescriptor, name: &str) -> PostgresTable {
        let key_count = state.schema.keys.len();
        let fields: Vec<&Field> = state.schema.keys.iter().chain(&state.schema.values).collect();
        let names = names::column_names(&fields, MAX_NAME_BYTES, str::to_owned, &RESERVED);
        let column = |index: usize| TableColumn {
            name: quote(&names[index]),
            ty: Some(fields[index].ty.clone()),
            is_key: index < key_count,
            is_plain_json: false,
        };
        PostgresTable {
            name: format!("{schema}.{}", quote(name)),
            index_name: format!("_trq_keys_{}", state.id),
            columns: (0..fields.len()).map(column).collect(),
            key_count,
            state_name: state.name.clone(),
        }
    }

    fn packed(schema: &str, state: &StateDescriptor) -> PostgresTable {
        let column =
            |name: &str, is_key: bool| TableColumn { name: quote(name), ty: None, is_key, is_plain_json: false };
        PostgresTable {
            name: format!("{schema}.{}", quote(&format!("_trq_packed_{}", state.id))),
            index_name: format!("_trq_packed_keys_{}", state.id),
            columns: vec![column("key", true), column("value", false)],
            key_count: 1,
            state_name: state.name.clone(),
        }
    }

    /// Creates the table, or takes over the vacant one that [`PostgresTable::remove`] has left.
    pub fn create(&self, client: &mut Client, is_successor: bool) -> PostgresResult<()> {
        let PostgresTable { name, index_name, .. } = self;
        limits::check(&self.state_name, &self.columns)?;
        if !vacant::is_vacant(client, name)? || (!is_successor && vacant::try_drop(client, name)?.is_none()) {
            self.create_table(client)?;
        } else if let Some(dependents) = vacant::reshape(client, name, &self.columns)? {
            return Err(self.in_the_way(&dependents));
        } else {
            vacant::occupy(client, name)?;
        }
        if self.key_count > 0 {
            let keys = self.comma_separated(self.key_columns(), |_, column| column.name.clone());
            client.batch_execute(&format!("CREATE UNIQUE INDEX {index_name} ON {name} ({keys})"))?;
        }
        Ok(())
    }

    /// Refuses what would make [`PostgresTable::create`] fail, or lose a client's data, without changing anything.
    pub fn check_creation(&self, client: &mut Client, old: Option<&PostgresTable>) -> PostgresResult<()> {
        limits::check(&self.state_name, &self.columns)?;
        let name = old.map_or(&self.name, |old| &old.name);
        for column in vacant::outdated_columns(client, name, &self.columns)? {
            if old.is_some_and(|old| old.columns.iter().all(|own| own.name != column)) {
                return Err(self.in_the_way(&format!("it has the column {column}, which trq did not add")));
            }
            if let Some(view) = vacant::view_of(client, name, &column)? {
                return Err(self.in_the_way(&format!("the view {view} uses its column {column}")));
            }
        }
        Ok(())
    }

    fn in_the_way(&self, reason: &str) -> PostgresError {
        let state = &self.state_name;
        let message =
            format!("the state `{state}` has other columns now, and its old table cannot be changed: {reason}");
        StateError::new(message).help("drop that, and try again").into()
    }

    /// Drops the table. If a client's view depends on it, or another state is to take it over, it is left vacant.
    pub fn remove(&self, client: &mut Client, has_successor: bool) -> PostgresResult<()> {
        let PostgresTable { name, index_name, .. } = self;
        if !has_successor && vacant::try_drop(client, name)?.is_none() {
            return Ok(());
        }
        client.batch_execute(&format!("DROP INDEX IF EXISTS {index_name}, {index_name}_hash"))?;
        if has_successor { vacant::vacate_for_successor(client, name) } else { vacant::vacate(client, name) }
    }

    fn create_table(&self, client: &mut Client) -> PostgresResult<()> {
        let name = &self.name;
        let declarations =
            self.comma_separated(self.all_columns(), |_, column| format!("{} {}", column.name, column.declared_type()));
        // With room in its page, a row is updated without touching the index. A table that is published to replicas
        // must say what identifies a row, and keys that may be null cannot be a primary key.
        let sql = format!(
            "CREATE TABLE {name} ({declarations}) WITH (fillfactor = 70); ALTER TABLE {name} REPLICA IDENTITY FULL;"
        );
        Ok(client.batch_execute(&sql)?)
    }

    /// The value of each key, in the keys' order.
    pub fn get(&self, client: &mut Client, keys: &PackedRows) -> PostgresResult<PackedRows> {
        let keys: Vec<PackedRow> = keys.iter().map(|(key, _)| (key, None)).collect();
        let mut found: Vec<Option<Row>> = keys.iter().map(|_| None).collect();
        let selected = self.select_list("x.n", self.value_columns());
        for sent in self.encode(&keys)?.statements {
            let (x, keys_match) = (self.sent_rows(&sent), self.keys_match(&sent.null_keys));
            let sql = format!("SELECT {selected} FROM {x} JOIN {} t ON {keys_match}", self.name);
            for row in self.query(client, &sql, &sent)? {
                let position = sent.position_of(row.try_get(0)?);
                found[position] = Some(row);
            }
        }
        let mut values = PackedRows::with_capacity(found.len());
        for row in found {
            values.push(&[], None);
            if let Some(row) = row {
                values.add_value(|out| self.pack_cells(&row, 1, self.value_columns(), out))?;
            }
        }
        Ok(values)
    }

    pub fn select_all(&self) -> String {
        format!("SELECT {} FROM {} t", self.select_list("1", self.all_columns()), self.name)
    }

    /// Packs the rows that [`PostgresTable::select_all`] gave.
    pub fn pack_rows(&self, rows: &[Row]) -> PostgresResult<PackedRows> {
        let mut packed = PackedRows::with_capacity(rows.len());
        for row in rows {
            packed.push_key(|out| self.pack_cells(row, 1, self.key_columns(), out))?;
            packed.add_value(|out| self.pack_cells(row, 1 + self.key_count, self.value_columns(), out))?;
        }
        Ok(packed)
    }

    /// Gives how many rows were deleted.
    pub fn delete(&self, client: &mut Client, keys: &[PackedRow]) -> PostgresResult<i64> {
        let mut deleted = 0;
        for sent in self.encode(keys)?.statements {
            let sql = self.deletion(&self.sent_rows(&sent), &sent.null_keys);
            deleted += self.query(client, &sql, &sent)?[0].get::<_, i64>(0);
        }
        Ok(deleted)
    }

    /// A statement that deletes the keys of `x`, and counts them.
    pub fn deletion(&self, x: &str, null_keys: &[bool]) -> String {
        let (name, keys_match) = (&self.name, self.keys_match(null_keys));
        format!(
            "WITH gone AS (DELETE FROM {name} t USING {x} WHERE {keys_match} RETURNING 1) SELECT count(*) FROM gone"
        )
    }

    /// A statement that does what [`PostgresTable::upsert`] does, for rows that are on the server, and counts those inserted.
    pub fn upsertion(&self, x: &str, null_keys: &[bool]) -> String {
        let (known, insertion) = (self.update_of("x", null_keys), self.insertion("x"));
        format!(
            "WITH x AS (SELECT * FROM {x}), known AS ({known}),
                added AS ({insertion} WHERE x.n NOT IN (SELECT n FROM known) RETURNING 1)
            SELECT count(*) FROM added"
        )
    }

    /// Gives how many rows were inserted, and what is left of each value after this table's columns.
    ///
    /// `ON CONFLICT` would miss keys with a null in them. So the rows are updated, and those that were not there are then
    /// inserted. Nothing can come in between, since only the holder of the lock writes.
    pub fn upsert<'a>(&self, client: &mut Client, rows: &[PackedRow<'a>]) -> PostgresResult<(i64, Vec<&'a [u8]>)> {
        let ColumnArrays { mut statements, remainders, long_key_column } = self.encode(rows)?;
        if let Some(column) = long_key_column {
            self.switch_to_hash_index(client, column)?;
        }
        let mut is_new = vec![true; rows.len()];
        for sent in &statements {
            for ordinal in self.update(client, sent)? {
                is_new[sent.position_of(ordinal)] = false;
            }
        }
        let new_rows: Vec<PackedRow> =
            rows.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(row, _)| *row).collect();
        if new_rows.len() < rows.len() {
            statements = self.encode(&new_rows)?.statements;
        }
        for sent in &statements {
            self.query(client, &self.insertion(&self.sent_rows(sent)), sent)?;
        }
        Ok((new_rows.len() as i64, remainders))
    }

    /// Gives the number `n` of each sent row whose key the table has.
    fn update(&self, client: &mut Client, sent: &StatementRows) -> PostgresResult<Vec<i64>> {
        let known = self.update_of(&self.sent_rows(sent), &sent.null_keys);
        let sql = format!("WITH known AS ({known}) SELECT coalesce(array_agg(n), '{{}}') FROM known");
        Ok(self.query(client, &sql, sent)?[0].try_get(0)?)
    }

    fn update_of(&self, x: &str, null_keys: &[bool]) -> String {
        let (name, keys_match) = (&self.name, self.keys_match(null_keys));
        let assignments = self.comma_separated(self.value_columns(), |index, column| {
            format!("{} = {}", column.name, self.sent_cell(index))
        });
        if assignments.is_empty() {
            format!("SELECT x.n FROM {x} JOIN {name} t ON {keys_match}")
        } else {
            format!("UPDATE {name} t SET {assignments} FROM {x} WHERE {keys_match} RETURNING x.n")
        }
    }

    fn insertion(&self, x: &str) -> String {
        let names = self.comma_separated(self.all_columns(), |_, column| column.name.clone());
        let names = if names.is_empty() { names } else { format!("({names})") };
        let cells = self.comma_separated(self.all_columns(), |index, _| self.sent_cell(index));
        format!("INSERT INTO {} {names} SELECT {cells} FROM {x}", self.name)
    }

    /// Replaces the B-tree, if it is still there, with a hash index. That takes values of any length, but of one column.
    pub fn switch_to_hash_index(&self, client: &mut Client, column: usize) -> PostgresResult<()> {
        let PostgresTable { name, index_name, .. } = self;
        let has_b_tree: bool =
            client.query_typed_one("SELECT to_regclass($1) IS NOT NULL", &[(index_name, Sql::TEXT)])?.get(0);
        if has_b_tree {
            let column = &self.columns[column].name;
            // New readers queue behind the drop while it waits for old ones. So it soon gives up, and is retried.
            client.batch_execute(&format!(
                "SET LOCAL lock_timeout = '1s'; DROP INDEX {index_name};
                 CREATE INDEX {index_name}_hash ON {name} USING hash ({column})"
            ))?;
        }
        Ok(())
    }

    fn key_columns(&self) -> Range<usize> {
        0..self.key_count
    }

    fn value_columns(&self) -> Range<usize> {
        self.key_count..self.columns.len()
    }

    fn all_columns(&self) -> Range<usize> {
        0..self.columns.len()
    }

    fn comma_separated(&self, columns: Range<usize>, sql_of: impl Fn(usize, &TableColumn) -> String) -> String {
        columns.map(|index| sql_of(index, &self.columns[index])).collect::<Vec<_>>().join(", ")
    }

    /// The sent rows as the table `x`, for a `FROM` clause.
    fn sent_rows(&self, sent: &StatementRows) -> String {
        if sent.arrays.is_empty() {
            return format!("generate_series(1, {}::bigint) AS x(n)", sent.row_count());
        }
        let parameters = self.comma_separated(0..sent.arrays.len(), |index, _| format!("${}", index + 1));
        let names = self.comma_separated(0..sent.arrays.len(), |index, _| format!("c{index}"));
        format!("unnest({parameters}) WITH ORDINALITY AS x({names}, n)")
    }

    /// One cell of `x`, cast to its column's type.
    fn sent_cell(&self, column: usize) -> String {
        format!("x.c{column}::{}", self.columns[column].sql_type())
    }

    /// The condition that a row of `t` and a row of `x` have the same key.
    fn keys_match(&self, null_keys: &[bool]) -> String {
        let mut condition = String::from("true");
        for (index, (column, &is_null)) in self.columns.iter().zip(null_keys).enumerate() {
            let comparison = if is_null { "IS NULL".into() } else { format!("= {}", self.sent_cell(index)) };
            condition += &format!(" AND t.{} {comparison}", column.name);
        }
        condition
    }

    /// `first`, so that the list is never empty, and then these columns of `t` in their types on the wire.
    fn select_list(&self, first: &str, columns: Range<usize>) -> String {
        let mut list = first.to_owned();
        for column in &self.columns[columns] {
            list += &format!(", t.{}::{}", column.name, column.wire_type());
        }
        list
    }

    pub fn encode<'a>(&self, packed: &[PackedRow<'a>]) -> PostgresResult<ColumnArrays<'a>> {
        rows::encode(&self.columns, packed).map_err(|column| self.damaged(column))
    }

    fn query(&self, client: &mut Client, sql: &str, sent: &StatementRows) -> PostgresResult<Vec<Row>> {
        let arrays = sent.arrays.iter().zip(&self.columns);
        let parameters: Vec<_> =
            arrays.map(|(array, column)| (array as &(dyn ToSql + Sync), column.wire_array_type())).collect();
        Ok(client.query_typed(sql, &parameters)?)
    }

    /// Appends a result's cells, from the cell `first` on, as packed values of these columns.
    fn pack_cells(&self, row: &Row, first: usize, columns: Range<usize>, out: &mut Vec<u8>) -> PostgresResult<()> {
        for (cell, column) in (first..).zip(&self.columns[columns]) {
            column.pack(row.try_get(cell)?, out).ok_or_else(|| self.damaged(column))?;
        }
        Ok(())
    }

    fn damaged(&self, column: &TableColumn) -> PostgresError {
        PostgresError::Damaged(format!("the column {} of the state `{}`", column.name, self.state_name))
    }
}
