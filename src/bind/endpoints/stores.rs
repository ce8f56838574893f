//! Binds `state` and `checkpoint` statements, and names the sources that a checkpoint keeps track of.

use foldhash::HashSet;

use super::options::{checked, fields_option, option, option_error, unknown};
use crate::bind::vocabulary::{STATE_OPTIONS, STORES};
use crate::bind::{BindError, Binder, NamedSource};
use crate::plan::server_url::ServerUrl;
use crate::plan::state::{Checkpoint, Role, State, StateSchema, StoreAddress};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Endpoint, Name, Statement};

const DEFAULT_CHECKPOINT_NAME: &str = "main";
const BOOKKEEPING_PREFIX: &str = "_trq_";

/// What a `state` statement says.
pub struct Declaration {
    pub store: StoreAddress,
    /// The fields that `key:` and `value:` give.
    pub schema: Option<StateSchema>,
    pub keep: Option<i64>,
    pub span: Span,
}

pub fn check_not_reserved(name: &str, span: Span) -> Result<(), Diagnostic> {
    if name.to_lowercase().starts_with(BOOKKEEPING_PREFIX) {
        let message = format!("`{name}` cannot be stored: names that start with `{BOOKKEEPING_PREFIX}` are trq's own");
        return Err(Diagnostic::at(span, message));
    }
    Ok(())
}

pub fn parse_url(text: &str, span: Span, kind: &str, schemes: &[&str], port: u16) -> Result<ServerUrl, Diagnostic> {
    ServerUrl::parse(text, schemes, port).map_err(|reason| {
        let scheme = schemes[0];
        let help = format!("its form is {scheme}://USER@HOST:PORT/DATABASE, with any password after USER and a colon");
        Diagnostic::at(span, format!("this is no URL for `{kind}`: {reason}")).help(help)
    })
}

impl Binder<'_> {
    fn bind_store(&mut self, endpoint: &Endpoint, options: &[&str]) -> Result<StoreAddress, Diagnostic> {
        let address = endpoint.arguments.as_ref().and_then(|arguments| arguments.positional.first());
        match endpoint.name.text.as_str() {
            "memory" => checked(endpoint, 0..=0, options).map(|_| StoreAddress::Memory),
            name if self.is_test() && STORES.contains(&name) => {
                checked(endpoint, 1..=1, options).map(|_| StoreAddress::Memory)
            }
            // To an editor it matters only that the store is durable, and which others are the same.
            name if STORES.contains(&name) && address.is_some_and(|address| self.is_unknown(address)) => {
                let written = &checked(endpoint, 1..=1, options)?.positional[0];
                self.bind_address(written, "a store").map(StoreAddress::Sqlite)
            }
            "sqlite" => {
                let written = &checked(endpoint, 1..=1, options)?.positional[0];
                let path = self.bind_text(written, "a path")?;
                if path.is_empty() || path == ":memory:" {
                    return Err(
                        Diagnostic::at(written.span, "`sqlite` needs the path of a file").help("`memory()` needs none")
                    );
                }
                Ok(StoreAddress::Sqlite(path))
            }
            "postgres" => {
                self.bind_url(endpoint, options, &["postgres", "postgresql"], 5432).map(StoreAddress::Postgres)
            }
            "redis" => self.bind_url(endpoint, options, &["redis", "rediss"], 6379).map(StoreAddress::Redis),
            name => Err(unknown(&endpoint.name, format!("there is no store `{name}`"), &STORES)),
        }
    }

    fn bind_url(
        &mut self,
        endpoint: &Endpoint,
        options: &[&str],
        schemes: &[&str],
        port: u16,
    ) -> Result<ServerUrl, Diagnostic> {
        let written = &checked(endpoint, 1..=1, options)?.positional[0];
        parse_url(&self.bind_text(written, "a URL")?, written.span, &endpoint.name.text, schemes, port)
    }

    pub fn declare_state(&mut self, position: usize, name: &Name, endpoint: &Endpoint) -> Result<(), Diagnostic> {
        check_not_reserved(&name.text, name.span)?;
        let store = self.bind_store(endpoint, &STATE_OPTIONS)?;
        let (keys, values) = (fields_option(endpoint, "key")?, fields_option(endpoint, "value")?);
        let schema = match (keys, values) {
            (None, None) => None,
            (keys, values) => {
                let (keys, values) = (keys.unwrap_or_default(), values.unwrap_or_default());
                Some(StateSchema { keys, values, ..StateSchema::default() })
            }
        };
        let keep = self.bind_duration_option(option(endpoint, "keep"), "`keep:`")?;
        if keep.is_some() && self.outline.writer(position).is_none() {
            let message = format!("nothing in this program writes `{}`, so it cannot delete its keys", name.text);
            return Err(option_error(endpoint, "keep", &message).help("`keep:` belongs in the program that writes it"));
        }
        self.declarations.insert(position, Declaration { store, schema, keep, span: endpoint.span });
        Ok(())
    }

    /// Lets an editor go on to the pipelines, although some `state` statements are wrong.
    pub fn declare_wrong_states(&mut self) {
        for (position, statement) in self.outline.statements.iter().enumerate() {
            if let Statement::State(_, store) = statement {
                let plain = Declaration { store: StoreAddress::Memory, schema: None, keep: None, span: store.span };
                self.declarations.entry(position).or_insert(plain);
            }
        }
    }

    pub fn declare_checkpoint(
        &mut self,
        endpoint: &Endpoint,
        option: Option<&(Name, ast::Expr)>,
    ) -> Result<(), Diagnostic> {
        let store = self.bind_store(endpoint, &[])?;
        if self.is_test() {
            return Ok(());
        }
        if self.checkpoint.is_some() {
            return Err(Diagnostic::at(endpoint.span, "a program has only one checkpoint"));
        }
        if store == StoreAddress::Memory {
            return Err(Diagnostic::at(endpoint.span, "a checkpoint in memory would be lost with the run")
                .help(r#"keep it in a file: checkpoint sqlite("progress.db")"#));
        }
        let name = match option {
            None => DEFAULT_CHECKPOINT_NAME.into(),
            Some((option, name)) if option.text == "name" => self.bind_text(name, "`name:`")?,
            Some((option, _)) => {
                return Err(unknown(option, format!("`checkpoint` has no option `{}`", option.text), &["name"]));
            }
        };
        self.checkpoint = Some(Checkpoint { store, name });
        Ok(())
    }

    /// With no `checkpoint` statement, the one durable store that the program writes holds it.
    pub fn imply_checkpoint(&mut self) -> Result<(), Diagnostic> {
        if self.checkpoint.is_some() {
            return Ok(());
        }
        let written = self.declarations.iter().filter(|(position, _)| self.outline.writer(**position).is_some());
        let mut durable = written.map(|(_, state)| state).filter(|state| state.store != StoreAddress::Memory);
        let Some(first) = durable.next() else { return Ok(()) };
        let is_same = |store: &StoreAddress| match (store, &first.store) {
            (StoreAddress::Sqlite(a), StoreAddress::Sqlite(b)) => self.catalog.is_same_file(a, b),
            (StoreAddress::Postgres(a), StoreAddress::Postgres(b))
            | (StoreAddress::Redis(a), StoreAddress::Redis(b)) => a.identity() == b.identity(),
            _ => false,
        };
        if let Some(other) = durable.find(|other| !is_same(&other.store)) {
            return Err(Diagnostic::at(
                other.span,
                "states are written in two stores, so the program must say where its checkpoint is",
            )
            .related(first.span, "the other store")
            .help(r#"add a statement such as: checkpoint sqlite("progress.db");"#));
        }
        self.checkpoint = Some(Checkpoint { store: first.store.clone(), name: DEFAULT_CHECKPOINT_NAME.into() });
        Ok(())
    }

    /// Lists the states and tables that are among these statements. Those with no fields yet are unsettled.
    pub fn list_states(&mut self, needed: &HashSet<usize>) {
        for position in self.outline.positions(|position, _| needed.contains(&position)) {
            let (name, store, role, schema) = match &self.outline.statements[position] {
                Statement::Table { name, .. } => (name, StoreAddress::Memory, Role::Table, None),
                Statement::State(name, _) => {
                    let role = if self.outline.writer(position).is_some() { Role::Written } else { Role::Read };
                    let Declaration { store, schema, .. } = &self.declarations[&position];
                    (name, store.clone(), role, schema.clone())
                }
                _ => continue,
            };
            if schema.is_none() {
                self.unsettled.insert(self.plan.states.len());
            }
            self.plan.states.push(State::new(name.text.clone(), store, role, schema.unwrap_or_default()));
        }
    }

    /// Gives the states in this role the fields that their stores have for them.
    pub fn settle_from_stores(&mut self, role: Role) -> Result<(), BindError> {
        for (id, state) in self.plan.states.iter_mut().enumerate().filter(|(_, state)| state.role == role) {
            let is_stored = state.store != StoreAddress::Memory || (role == Role::Written && self.checkpoint.is_some());
            if is_stored && let Some(schema) = self.catalog.stored_schema(self.checkpoint.as_ref(), state)? {
                state.schema = schema;
                self.unsettled.remove(&id);
            }
        }
        Ok(())
    }

    /// Finds the `name:` of each source that is run, or else that of its `let`.
    pub fn name_sources(&mut self, running: &HashSet<usize>) -> Result<(), Diagnostic> {
        let statements = self.outline.statements.iter().enumerate().filter(|(position, _)| running.contains(position));
        for (_, statement) in statements {
            let Some(pipeline) = statement.pipeline() else { continue };
            let mut let_name = if let Statement::Let(name, _) = statement { Some(name.text.clone()) } else { None };
            for ast::Pipeline { source, .. } in pipeline.with_inline() {
                // Only the first source is the `let`'s own.
                let default_name = let_name.take();
                if source.arguments.is_some() {
                    let name = self.text_option(source, "name")?.or(default_name);
                    self.source_names.push((source.span, name));
                }
            }
        }
        if self.checkpoint.is_none() || self.source_names.len() == 1 {
            return Ok(());
        }
        let mut taken = HashSet::default();
        self.source_names.iter().try_for_each(|(span, name)| match name {
            Some(name) if taken.insert(name) => Ok(()),
            Some(name) => Err(Diagnostic::at(*span, format!("two sources are called \"{name}\""))),
            None => Err(Diagnostic::at(*span, "with a checkpoint and several sources, each needs a name")
                .help(r#"add `name: "clicks"` to it, or define it with `let`"#)),
        })
    }

    pub fn source_name(&self, endpoint: &Endpoint) -> Option<&str> {
        self.source_names.iter().find(|(span, _)| *span == endpoint.span)?.1.as_deref()
    }

    /// The key under which the checkpoint keeps a source's progress, if it does.
    pub fn progress_key(&mut self, endpoint: &Endpoint, label: &str) -> Result<Option<String>, BindError> {
        let checkpoint = match &self.checkpoint {
            Some(checkpoint) if !self.is_side_plan => checkpoint,
            _ => return Ok(None),
        };
        let name = self.source_name(endpoint).unwrap_or_default().to_owned();
        let all: Vec<&str> = self.source_names.iter().map(|(_, name)| name.as_deref().unwrap_or_default()).collect();
        let source = NamedSource { name, kind: endpoint.name.text.clone(), label: label.into() };
        Ok(Some(self.catalog.progress_key(checkpoint, source, &all)?))
    }
}
