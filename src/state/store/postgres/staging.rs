//! Changes that one process puts into the database, for another to commit without ever holding them.
//!
//! They are the arrays that a commit would send as parameters, as text, in notes under `staged/ID`. So staging needs no table
//! of its own. The committing transaction runs its usual statements with those notes in place of parameters, and deletes them.

use postgres::Client;
use postgres::types::{ToSql, Type as Sql};
use serde::{Deserialize, Serialize};

use super::cells::escape;
use super::rows::StatementRows;
use super::tables::PostgresTable;
use super::{PostgresResult, PostgresSession, catalog};
use crate::state::errors;
use crate::state::packed::{PackedRow, PackedRows};
use crate::state::store::{MetadataEntry, RandomId, Receipt, SentDescriptor, StateDescriptor, StoreTransaction};

const STAGED: &str = "staged/";

/// Text in these forms is read back as the same values, whatever the reading session's settings are.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL DateStyle = 'ISO'; SET LOCAL TimeZone = 'UTC';
    SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'";

#[derive(Serialize, Deserialize)]
struct Staged {
    /// That of the arrays. Staged metadata has its own namespace after this and a `/`.
    topic: String,
    note_count: usize,
    states: Vec<(SentDescriptor, Vec<Statement>)>,
}

#[derive(Serialize, Deserialize)]
struct Statement {
    /// The position among the state's tables.
    table: usize,
    deletes: bool,
    null_keys: Vec<bool>,
    long_key_column: Option<usize>,
    /// Its arrays are the notes that are named by consecutive numbers, from this one on.
    first_note: usize,
    array_count: usize,
}

pub fn stage(
    session: &mut PostgresSession,
    label: &str,
    owner: &str,
    transaction: &StoreTransaction,
) -> PostgresResult<Receipt> {
    let mut staged = Staged { topic: format!("{STAGED}{}", RandomId::generate()), note_count: 0, states: Vec::new() };
    session.client.batch_execute(BEGIN)?;
    for (state, changes) in &transaction.changes {
        let statements = staged.put_rows(session, label, owner, state, changes.in_key_order())?;
        staged.states.push((SentDescriptor::from(&**state), statements));
    }
    let hidden = |entry: &MetadataEntry| MetadataEntry {
        namespace: format!("{}/{}", staged.topic, entry.namespace),
        ..entry.clone()
    };
    let metadata =
        StoreTransaction { metadata: transaction.metadata.iter().map(hidden).collect(), ..StoreTransaction::default() };
    catalog::write_metadata(&mut session.client, owner, &metadata)?;
    staged.note_count += metadata.metadata.len();
    session.client.batch_execute("COMMIT")?;
    Ok(serde_json::to_value(staged).expect("it is plain data"))
}

impl Staged {
    fn put_rows(
        &mut self,
        session: &mut PostgresSession,
        label: &str,
        owner: &str,
        state: &StateDescriptor,
        rows: &PackedRows,
    ) -> PostgresResult<Vec<Statement>> {
        let (mut puts, deletions): (Vec<PackedRow>, Vec<PackedRow>) =
            rows.iter().partition(|(_, value)| value.is_some());
        let mut statements = Vec::new();
        for (position, table) in catalog::tables_of(session, label, state)?.iter().enumerate() {
            let (deleted, put) = (table.encode(&deletions)?, table.encode(&puts)?);
            for (deletes, encoded) in [(true, &deleted), (false, &put)] {
                for sent in &encoded.statements {
                    statements.push(Statement {
                        table: position,
                        deletes,
                        null_keys: sent.null_keys.clone(),
                        long_key_column: if deletes { None } else { encoded.long_key_column },
                        first_note: self.note_count,
                        array_count: sent.arrays.len(),
                    });
                    self.put_arrays(&mut session.client, owner, table, sent)?;
                }
            }
            // What the public table's columns leave of a value is its hidden fields, for the packed table.
            for ((_, value), remainder) in puts.iter_mut().zip(put.remainders) {
                *value = Some(remainder);
            }
        }
        Ok(statements)
    }

    fn put_arrays(
        &mut self,
        client: &mut Client,
        owner: &str,
        table: &PostgresTable,
        sent: &StatementRows,
    ) -> PostgresResult<()> {
        for (array, column) in sent.arrays.iter().zip(&table.columns) {
            let sql = "INSERT INTO _trq_notes VALUES ($1, $2, $3, convert_to($4::text, 'UTF8'))";
            let (owner, name) = (escape(owner), self.note_count.to_string());
            let parameters: [(&(dyn ToSql + Sync), Sql); 4] =
                [(&owner, Sql::TEXT), (&self.topic, Sql::TEXT), (&name, Sql::TEXT), (array, column.wire_array_type())];
            client.execute_typed(sql, &parameters)?;
            self.note_count += 1;
        }
        Ok(())
    }
}

/// Within the committing transaction, and after its own metadata is written.
pub fn apply(session: &mut PostgresSession, label: &str, owner: &str, receipt: &Receipt) -> PostgresResult<()> {
    let staged = Staged::deserialize(receipt).expect("the same release has written it");
    let owner = escape(owner);
    let parameters: [(&(dyn ToSql + Sync), Sql); 2] = [(&owner, Sql::TEXT), (&staged.topic, Sql::TEXT)];
    let count = |client: &mut Client, sql: &str| -> PostgresResult<i64> {
        Ok(client.query_typed_one(sql, &parameters)?.try_get(0)?)
    };
    let sql = "SELECT count(*) FROM _trq_notes WHERE owner = $1 AND topic >= $2 AND starts_with(topic, $2)";
    if count(&mut session.client, sql)? != staged.note_count as i64 {
        return Err(errors::staged_changes_missing(label).into());
    }
    for (state, statements) in &staged.states {
        let state = StateDescriptor::from(state.clone());
        let tables = catalog::tables_of(session, label, &state)?;
        let tables: Vec<&PostgresTable> = tables.iter().collect();
        let mut growth = 0;
        for statement in statements {
            let table = tables[statement.table];
            if let Some(column) = statement.long_key_column {
                table.switch_to_hash_index(&mut session.client, column)?;
            }
            let x = statement.staged_rows(table);
            let gained = if statement.deletes {
                -count(&mut session.client, &table.deletion(&x, &statement.null_keys))?
            } else {
                count(&mut session.client, &table.upsertion(&x, &statement.null_keys))?
            };
            // The tables have the same keys, so each grows by as much.
            if statement.table == 0 {
                growth += gained;
            }
        }
        if growth != 0 {
            catalog::add_to_row_count(&mut session.client, state.id, growth)?;
        }
    }
    let sql = "UPDATE _trq_notes SET topic = substr(topic, length($2) + 2)
        WHERE owner = $1 AND topic > $2 AND starts_with(topic, $2 || '/')";
    session.client.execute_typed(sql, &parameters)?;
    Ok(())
}

impl Statement {
    /// Its rows as the table `x`, for a statement whose parameters are the owner and the topic.
    fn staged_rows(&self, table: &PostgresTable) -> String {
        if self.array_count == 0 {
            return "(SELECT 1::bigint) AS x(n)".into();
        }
        let (mut arrays, mut names) = (Vec::new(), Vec::new());
        for (index, column) in table.columns[..self.array_count].iter().enumerate() {
            let (wire_type, note) = (column.wire_type(), self.first_note + index);
            arrays.push(format!(
                "(SELECT convert_from(value, 'UTF8')::{wire_type}[] FROM _trq_notes
                  WHERE owner = $1 AND topic = $2 AND name = '{note}')"
            ));
            names.push(format!("c{index}"));
        }
        format!("unnest({}) WITH ORDINALITY AS x({}, n)", arrays.join(", "), names.join(", "))
    }
}

/// Deletes all that is staged for the owner.
pub fn clear(client: &mut Client, owner: &str) -> PostgresResult<()> {
    catalog::write_metadata(
        client,
        owner,
        &StoreTransaction { cleared_namespaces: vec![STAGED.into()], ..StoreTransaction::default() },
    )
}
