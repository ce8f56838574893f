//! Reads the database within one snapshot.

use std::sync::Arc;

use parking_lot::Mutex;
use postgres::Client;

use super::tables::{StateTables, quote};
use super::{PostgresDatabase, PostgresError, PostgresResult, PostgresSession, catalog, vacant};
use crate::state::packed::PackedRows;
use crate::state::store::{MetadataEntry, RandomId, ScanPage, StateDescriptor, StoreHead, StoreView};
use crate::state::{Result, errors};

pub struct PostgresView {
    database: Arc<PostgresDatabase>,
    /// `None` only once `drop` has taken it.
    session: Mutex<Option<PostgresSession>>,
    has_catalog: bool,
}

impl PostgresView {
    pub fn open(database: &Arc<PostgresDatabase>) -> Result<PostgresView> {
        let begin = |PostgresSession { client, .. }: &mut PostgresSession| -> PostgresResult<bool> {
            client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            // A transaction takes its snapshot at its first read, which is this one.
            catalog::exists(client, &database.label)
        };
        let begin = |session: &mut PostgresSession| begin(session).map_err(|error| database.user_error("read", error));
        let (session, has_catalog) = database.readers.take(|| database.connect(), begin)?;
        Ok(PostgresView { database: database.clone(), session: Mutex::new(Some(session)), has_catalog })
    }

    fn read<T>(&self, read: impl FnOnce(&mut PostgresSession) -> PostgresResult<T>) -> Result<T> {
        let mut session = self.session.lock();
        read(session.as_mut().expect("the view is not dropped"))
            .map_err(|error| self.database.user_error("read", error))
    }

    /// A database that trq has never written has no catalog, and gives an empty answer.
    fn read_catalog<T: Default>(&self, read: impl FnOnce(&mut Client) -> PostgresResult<T>) -> Result<T> {
        if self.has_catalog { self.read(|session| read(&mut session.client)) } else { Ok(T::default()) }
    }

    fn read_state<T>(
        &self,
        state: &StateDescriptor,
        read: impl FnOnce(&mut Client, StateTables) -> PostgresResult<T>,
    ) -> Result<T> {
        self.read(|session| {
            let tables = catalog::tables_of(session, &self.database.label, state)?;
            read(&mut session.client, tables)
        })
    }
}

impl Drop for PostgresView {
    fn drop(&mut self) {
        if let Some(mut session) = self.session.get_mut().take()
            && session.client.batch_execute("ROLLBACK").is_ok()
        {
            self.database.readers.give_back(session);
        }
    }
}

impl StoreView for PostgresView {
    fn head(&self, owner: &str) -> Result<Option<StoreHead>> {
        self.read_catalog(|client| catalog::head(client, owner))
    }

    fn metadata(&self, owner: &str, prefix: &str) -> Result<Vec<MetadataEntry>> {
        self.read_catalog(|client| catalog::metadata(client, owner, prefix))
    }

    fn states(&self) -> Result<Vec<StateDescriptor>> {
        self.read_catalog(catalog::states)
    }

    fn has_foreign_object(&self, name: &str) -> Result<bool> {
        self.read(|PostgresSession { client, schema }| {
            let table = catalog::free_table_name(client, self.has_catalog, name)?;
            Ok(catalog::has_object(client, &table)?
                && !vacant::is_vacant(client, &format!("{schema}.{}", quote(&table)))?)
        })
    }

    fn check_creation(&self, state: &StateDescriptor, replaces: Option<&StateDescriptor>) -> Result<()> {
        if !state.is_public {
            return Ok(());
        }
        self.read(|session| {
            let old = replaces.map(|old| catalog::tables_of(session, &self.database.label, old)).transpose()?;
            let name = catalog::free_table_name(&mut session.client, self.has_catalog, &state.name)?;
            let new = StateTables::new(&session.schema, state, Some(&name));
            new.main.check_creation(&mut session.client, old.as_ref().map(|old| &old.main))
        })
    }

    fn row_count(&self, state: &StateDescriptor) -> Result<u64> {
        self.read_catalog(|client| catalog::row_count(client, state.id))
    }

    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows> {
        self.read_state(state, |client, tables| {
            let values = tables.main.get(client, keys)?;
            match &tables.hidden {
                Some(hidden) => append_hidden(state, &values, &hidden.get(client, keys)?),
                None => Ok(values),
            }
        })
    }

    /// The cursor is the name of a cursor on the server.
    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage> {
        self.read_state(state, |client, tables| {
            let name = match cursor {
                Some(name) => String::from_utf8_lossy(name).into_owned(),
                None => {
                    let name = format!("scan_{}", RandomId::generate());
                    client
                        .batch_execute(&format!("DECLARE {name} NO SCROLL CURSOR FOR {}", tables.main.select_all()))?;
                    name
                }
            };
            let mut rows =
                tables.main.pack_rows(&client.query_typed(&format!("FETCH {page_rows} FROM {name}"), &[])?)?;
            let was_emptied = cursor.is_none() && rows.is_empty() && catalog::row_count(client, state.id)? > 0;
            if was_emptied {
                return Err(errors::state_missing(&self.database.label, &state.name).into());
            }
            if let Some(hidden) = &tables.hidden {
                rows = append_hidden(state, &rows, &hidden.get(client, &rows)?)?;
            }
            let next_cursor = if rows.len() >= page_rows { Some(name.into_bytes()) } else { None };
            Ok(ScanPage { rows, next_cursor })
        })
    }
}

/// Appends to each row's value its hidden fields, which are the value of the same row of `hidden`.
fn append_hidden(state: &StateDescriptor, rows: &PackedRows, hidden: &PackedRows) -> PostgresResult<PackedRows> {
    let mut whole = PackedRows::with_capacity(rows.len());
    for ((key, value), (_, hidden)) in rows.iter().zip(hidden.iter()) {
        whole.push(key, value);
        if value.is_some() {
            let hidden =
                hidden.ok_or_else(|| PostgresError::Damaged(format!("a row of the state `{}`", state.name)))?;
            whole.add_value(|out| out.extend_from_slice(hidden));
        }
    }
    Ok(whole)
}
