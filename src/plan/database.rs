//! A table or a query of PostgreSQL, as a source.

use super::server_url::ServerUrl;
use crate::data::Field;

pub struct DatabaseSource {
    pub url: ServerUrl,
    pub relation: Relation,
    pub schema: Vec<Field>,
}

pub enum Relation {
    /// As SQL writes its name.
    Table(String),
    /// `COPY` takes no parameters, so the SQL reads each value from the setting that [`setting_name`] names.
    Query { sql: String, settings: Vec<String> },
}

pub fn setting_name(position: usize) -> String {
    format!("trq.param_{position}")
}

impl DatabaseSource {
    /// It holds no secret.
    pub fn label(&self) -> String {
        match &self.relation {
            Relation::Table(name) => format!("postgres {name:?} at {}", self.url),
            Relation::Query { .. } => format!("postgres query at {}", self.url),
        }
    }
}
