//! Reads the database within one snapshot.

use std::sync::Arc;

use parking_lot::Mutex;
use postgres::Client;

use super::table::Layout;
use super::{Database, Fault, Outcome, Session, catalog};
use crate::state::packed::Entries;
use crate::state::store::{Head, Id, Note, Page, StoredState, View};
use crate::state::{Result, refusals};

pub struct PostgresView {
    database: Arc<Database>,
    /// `None` only while it is dropped.
    session: Mutex<Option<Session>>,
    has_catalog: bool,
}

impl PostgresView {
    pub fn open(database: &Arc<Database>) -> Result<PostgresView> {
        let begin = |Session { client, .. }: &mut Session| -> Outcome<bool> {
            client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            // The snapshot is that of the first read.
            catalog::exists(client, &database.label)
        };
        let begin = |session: &mut Session| begin(session).map_err(|fault| database.explain("read", fault));
        let (session, has_catalog) = database.readers.take(|| database.connect(), begin)?;
        Ok(PostgresView { database: database.clone(), session: Mutex::new(Some(session)), has_catalog })
    }

    fn read<T>(&self, read: impl FnOnce(&mut Session) -> Outcome<T>) -> Result<T> {
        let mut session = self.session.lock();
        read(session.as_mut().expect("the view is not dropped")).map_err(|fault| self.database.explain("read", fault))
    }

    fn read_catalog<T: Default>(&self, read: impl FnOnce(&mut Client) -> Outcome<T>) -> Result<T> {
        if self.has_catalog { self.read(|session| read(&mut session.client)) } else { Ok(T::default()) }
    }

    fn read_state<T>(&self, state: &StoredState, read: impl FnOnce(&mut Client, Layout) -> Outcome<T>) -> Result<T> {
        self.read(|session| {
            let layout = catalog::layout(session, &self.database.label, state)?;
            read(&mut session.client, layout)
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

impl View for PostgresView {
    fn head(&self, owner: &str) -> Result<Option<Head>> {
        self.read_catalog(|client| catalog::head(client, owner))
    }

    fn notes(&self, owner: &str, prefix: &str) -> Result<Vec<Note>> {
        self.read_catalog(|client| catalog::notes(client, owner, prefix))
    }

    fn states(&self) -> Result<Vec<StoredState>> {
        self.read_catalog(catalog::states)
    }

    fn is_foreign(&self, name: &str) -> Result<bool> {
        self.read(|Session { client, .. }| {
            let table = catalog::free_table_name(client, self.has_catalog, name)?;
            catalog::has_object(client, &table)
        })
    }

    fn size(&self, state: &StoredState) -> Result<u64> {
        self.read_catalog(|client| catalog::size(client, state.id))
    }

    fn get(&self, state: &StoredState, keys: &Entries) -> Result<Entries> {
        self.read_state(state, |client, layout| {
            let values = layout.tables().next().expect("a state has a table").get(client, keys)?;
            with_hidden(client, state, &layout, keys, values)
        })
    }

    /// The cursor is the name of one on the server.
    fn scan(&self, state: &StoredState, cursor: Option<&[u8]>, rows: usize) -> Result<Page> {
        self.read_state(state, |client, layout| {
            let table = layout.tables().next().expect("a state has a table");
            let name =
                cursor.map_or_else(|| format!("scan_{}", Id::random()), |name| String::from_utf8_lossy(name).into());
            if cursor.is_none() {
                client.batch_execute(&format!("DECLARE {name} NO SCROLL CURSOR FOR {}", table.select_all()))?;
            }
            let entries = table.entries(&client.query_typed(&format!("FETCH {rows} FROM {name}"), &[])?)?;
            if cursor.is_none() && entries.is_empty() && catalog::size(client, state.id)? > 0 {
                return Err(refusals::state_gone(&self.database.label, &state.name).into());
            }
            let next = (entries.len() >= rows).then(|| name.into_bytes());
            Ok(Page { entries: with_hidden(client, state, &layout, &entries.clone(), entries)?, next })
        })
    }
}

/// Adds to each value what the packed table beside a public one has for its key.
fn with_hidden(
    client: &mut Client,
    state: &StoredState,
    layout: &Layout,
    keys: &Entries,
    rows: Entries,
) -> Outcome<Entries> {
    let Layout { public: Some(_), packed: Some(packed) } = layout else { return Ok(rows) };
    let mut whole = Entries::with_capacity(rows.len());
    for ((key, value), (_, hidden)) in rows.iter().zip(packed.get(client, keys)?.iter()) {
        whole.push(key, value);
        if value.is_some() {
            let hidden = hidden.ok_or_else(|| Fault::Damaged(format!("a row of the state `{}`", state.name)))?;
            whole.add_value(|out| out.extend_from_slice(hidden));
        }
    }
    Ok(whole)
}
