//! The tables that hold one state, and the statements that work on them.
//!
//! A public state has a table with a column for each key and value. Its hidden fields are in a packed table beside that,
//! so that `SELECT *` shows none. A state that is not public has only the packed table.

use super::cells::column_type;
use crate::data::{Field, Type};
use crate::plan::state::StateSchema;
use crate::state::store::{StateDescriptor, names};

/// An SQL function that is always true. An upsert calls it for each row that it replaces, and so the state's
/// row count is kept without a further query.
pub const COUNT_REPLACED: &str = "_trq_replaced";

/// An upsert of this many rows takes about a quarter less time for each than one of a single row.
const ROWS_PER_UPSERT: usize = 32;
const MAX_PARAMETERS: usize = 32_766;

pub struct StateTables {
    pub public: Option<TableSql>,
    pub packed: Option<TableSql>,
}

/// The statements for one table. In each the keys come first, both as parameters and as results.
pub struct TableSql {
    pub has_keys: bool,
    pub column_count: usize,
    pub rows_per_upsert: usize,
    pub create: String,
    pub drop: String,
    /// Selects only the values.
    pub get: String,
    /// Without keys there is nothing to conflict, so this only inserts.
    pub upsert: String,
    /// For `rows_per_upsert` rows.
    pub upsert_many: String,
    pub delete: String,
    pub scan: String,
    /// Scans the rows after a given key.
    pub scan_after: String,
}

impl StateTables {
    pub fn new(state: &StateDescriptor, public_name: Option<&str>) -> StateTables {
        let packed = if state.has_packed_table() { Some(packed_table(state)) } else { None };
        StateTables { public: public_name.map(|name| public_table(name, &state.schema)), packed }
    }

    pub fn iter(&self) -> impl Iterator<Item = &TableSql> {
        self.public.iter().chain(&self.packed)
    }
}

fn public_table(name: &str, schema: &StateSchema) -> TableSql {
    let fields: Vec<&Field> = schema.keys.iter().chain(&schema.values).collect();
    let names = names::column_names(&fields, usize::MAX, str::to_ascii_lowercase, &[]);
    let column = |(name, field): (&String, &Field)| ColumnSql { name: quote(name), ty: column_type(&field.ty) };
    let columns: Vec<ColumnSql> = names.iter().zip(fields).map(column).collect();
    let (keys, values) = columns.split_at(schema.keys.len());
    TableSql::new(name, keys, values, false)
}

fn packed_table(state: &StateDescriptor) -> TableSql {
    let blob = |name: &str| ColumnSql { name: name.into(), ty: "BLOB" };
    // With no rowid, SQLite reads all of a long row to compare its key, and gives each such row a page of its own.
    TableSql::new(&format!("_trq_packed_{}", state.id), &[blob("key")], &[blob("value")], has_long_rows(&state.schema))
}

/// Lists make rows of a page or more.
pub fn has_long_rows(schema: &StateSchema) -> bool {
    let mut fields = schema.values.iter().chain(&schema.hidden);
    fields.any(|field| field.ty.contains(&|part| matches!(part, Type::List(_))))
}

/// The name that a public state's table has, unless another state's has it. SQLite keeps the names that start with
/// `sqlite_` for itself.
pub fn table_name(state: &str) -> String {
    let is_reserved = state.to_ascii_lowercase().starts_with("sqlite_");
    format!("{}{state}", if is_reserved { "_" } else { "" })
}

fn quote(name: &str) -> String {
    // Unlike double quotes, these never make a string of a column that does not exist.
    format!("`{}`", name.replace('`', "``"))
}

#[derive(Clone)]
struct ColumnSql {
    /// Quoted.
    name: String,
    ty: &'static str,
}

fn comma_separated(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn names_of(columns: &[ColumnSql]) -> String {
    comma_separated(columns.iter().map(|column| column.name.clone()))
}

/// The clauses that mention a table's keys. All are empty for a table that has none, and so at most one row.
#[derive(Default)]
struct KeyClauses {
    primary_key: String,
    table_options: &'static str,
    where_equal: String,
    where_after: String,
    order_by: String,
    on_conflict: String,
}

impl KeyClauses {
    fn new(keys: &[ColumnSql], values: &[ColumnSql], has_rowid: bool) -> KeyClauses {
        if keys.is_empty() {
            return KeyClauses::default();
        }
        let names = names_of(keys);
        let parameters = comma_separated((1..=keys.len()).map(|number| format!("?{number}")));
        let update = if values.is_empty() {
            "NOTHING".into()
        } else {
            let assignments = comma_separated(values.iter().map(|column| format!("{0} = excluded.{0}", column.name)));
            format!("UPDATE SET {assignments} WHERE {COUNT_REPLACED}()")
        };
        KeyClauses {
            primary_key: format!(", PRIMARY KEY ({names})"),
            table_options: if has_rowid { "" } else { " WITHOUT ROWID" },
            where_equal: format!("WHERE ({names}) = ({parameters})"),
            where_after: format!("WHERE ({names}) > ({parameters})"),
            order_by: format!("ORDER BY {names}"),
            on_conflict: format!("ON CONFLICT ({names}) DO {update}"),
        }
    }
}

impl TableSql {
    fn new(name: &str, keys: &[ColumnSql], values: &[ColumnSql], has_rowid: bool) -> TableSql {
        let name = quote(name);
        let mut columns = [keys, values].concat();
        if columns.is_empty() {
            // A table needs a column. This one stays null.
            columns.push(ColumnSql { name: "_trq_row".into(), ty: "" });
        }
        let KeyClauses { primary_key, table_options, where_equal, where_after, order_by, on_conflict } =
            KeyClauses::new(keys, values, has_rowid);
        let declare = |column: &ColumnSql| format!("{} {}", column.name, column.ty).trim_end().to_owned();
        let declarations = comma_separated(columns.iter().map(declare));
        let all_names = names_of(&columns);
        let value_names = if values.is_empty() { "1".into() } else { names_of(values) };
        let row = format!("({})", vec!["?"; columns.len()].join(", "));
        let upsert = |row_count: usize| {
            let rows = vec![row.as_str(); row_count].join(", ");
            // Without the alias, a table called `excluded` would be updated from itself.
            format!("INSERT INTO {name} AS old ({all_names}) VALUES {rows} {on_conflict}")
        };
        // SQLite copies all of a statement's values before it runs, and long ones would not stay in the cache.
        let rows_per_upsert = if has_rowid { 1 } else { (MAX_PARAMETERS / columns.len()).clamp(1, ROWS_PER_UPSERT) };
        TableSql {
            has_keys: !keys.is_empty(),
            column_count: columns.len(),
            rows_per_upsert,
            create: format!("CREATE TABLE {name} ({declarations}{primary_key}){table_options}"),
            drop: format!("DROP TABLE IF EXISTS {name}"),
            get: format!("SELECT {value_names} FROM {name} {where_equal}"),
            upsert: upsert(1),
            upsert_many: upsert(rows_per_upsert),
            delete: format!("DELETE FROM {name} {where_equal}"),
            scan: format!("SELECT {all_names} FROM {name} {order_by}"),
            scan_after: format!("SELECT {all_names} FROM {name} {where_after} {order_by}"),
        }
    }
}
