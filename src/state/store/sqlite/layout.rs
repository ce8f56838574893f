//! The tables that hold one state, and the statements that work on them.
//!
//! A public state has a table with a column for each key and value. Its hidden fields are in a packed table beside that,
//! so that `SELECT *` shows none. A state that is not public has only the packed table.

use super::cells::column_type;
use crate::data::Field;
use crate::plan::state::StateSchema;
use crate::state::store::{StoredState, names};

/// An SQL function that is always true. An upsert calls it for each row that it replaces, which gives the state's size.
pub const COUNT_REPLACED: &str = "_trq_replaced";

/// An upsert of this many rows takes about a quarter less time for each than one of a single row.
const ROWS_AT_ONCE: usize = 32;
const MOST_PARAMETERS: usize = 32_766;

pub struct Layout {
    pub public: Option<Table>,
    pub packed: Option<Table>,
}

/// In every statement the keys come first, both as parameters and as results.
pub struct Table {
    pub has_keys: bool,
    pub columns: usize,
    pub rows_at_once: usize,
    pub create: String,
    pub drop: String,
    /// Gives no keys.
    pub get: String,
    /// Without keys there is nothing to conflict, so this only inserts.
    pub upsert: String,
    /// For `rows_at_once` rows.
    pub upsert_many: String,
    pub delete: String,
    pub scan: String,
    pub scan_after: String,
}

impl Layout {
    pub fn new(state: &StoredState, public_name: Option<&str>) -> Layout {
        let packed = || {
            let column = |name: &str| [(name.to_owned(), "BLOB")];
            Table::new(&format!("_trq_packed_{}", state.id), &column("key"), &column("value"))
        };
        Layout {
            public: public_name.map(|name| public_table(name, &state.schema)),
            packed: (public_name.is_none() || !state.schema.hidden.is_empty()).then(packed),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.public.iter().chain(&self.packed)
    }
}

fn public_table(name: &str, schema: &StateSchema) -> Table {
    let fields: Vec<&Field> = schema.keys.iter().chain(&schema.values).collect();
    let names = names::of_columns(&fields, usize::MAX, str::to_ascii_lowercase, &[]);
    let columns: Vec<Column> =
        names.iter().zip(fields).map(|(name, field)| (quote(name), column_type(&field.ty))).collect();
    let (keys, values) = columns.split_at(schema.keys.len());
    Table::new(name, keys, values)
}

/// SQLite keeps the names that start with `sqlite_` for itself.
pub fn table_name(state: &str) -> String {
    let is_reserved = state.to_ascii_lowercase().starts_with("sqlite_");
    format!("{}{state}", if is_reserved { "_" } else { "" })
}

fn quote(name: &str) -> String {
    // Unlike double quotes, these never make a string of a column that does not exist.
    format!("`{}`", name.replace('`', "``"))
}

/// A quoted name and a type.
type Column = (String, &'static str);

impl Table {
    fn new(name: &str, keys: &[Column], values: &[Column]) -> Table {
        let name = quote(name);
        let list = |columns: &[Column], spell: &dyn Fn(usize, &Column) -> String| {
            (1..).zip(columns).map(|(number, column)| spell(number, column)).collect::<Vec<_>>().join(", ")
        };
        let names = |columns: &[Column]| list(columns, &|_, (name, _)| name.clone());
        let parameters = |columns: &[Column]| list(columns, &|number, _| format!("?{number}"));
        // A table needs a column. This one stays null.
        let all =
            if keys.is_empty() && values.is_empty() { vec![("_trq_row".into(), "")] } else { [keys, values].concat() };
        let (key_names, all_names) = (names(keys), names(&all));
        let declared = list(&all, &|_, (name, ty)| format!("{name} {ty}").trim_end().into());
        let results = if values.is_empty() { "1".into() } else { names(values) };
        let compare = |operator: &str| format!("WHERE ({key_names}) {operator} ({})", parameters(keys));
        let update = match list(values, &|_, (name, _)| format!("{name} = excluded.{name}")) {
            _ if values.is_empty() => "NOTHING".into(),
            assignments => format!("UPDATE SET {assignments} WHERE {COUNT_REPLACED}()"),
        };
        let if_keyed = |clause: String| if keys.is_empty() { String::new() } else { clause };
        let (of_key, in_order) = (if_keyed(compare("=")), if_keyed(format!("ORDER BY {key_names}")));
        let on_conflict = if_keyed(format!("ON CONFLICT ({key_names}) DO {update}"));
        let row = format!("({})", vec!["?"; all.len()].join(", "));
        // Without the alias, a table called `excluded` would be updated from itself.
        let upsert = |rows| {
            format!("INSERT INTO {name} AS old ({all_names}) VALUES {} {on_conflict}", vec![&row[..]; rows].join(", "))
        };
        let rows_at_once = (MOST_PARAMETERS / all.len()).clamp(1, ROWS_AT_ONCE);
        Table {
            has_keys: !keys.is_empty(),
            columns: all.len(),
            rows_at_once,
            create: match keys.is_empty() {
                true => format!("CREATE TABLE {name} ({declared})"),
                false => format!("CREATE TABLE {name} ({declared}, PRIMARY KEY ({key_names})) WITHOUT ROWID"),
            },
            drop: format!("DROP TABLE IF EXISTS {name}"),
            get: format!("SELECT {results} FROM {name} {of_key}"),
            upsert: upsert(1),
            upsert_many: upsert(rows_at_once),
            delete: format!("DELETE FROM {name} {of_key}"),
            scan: format!("SELECT {all_names} FROM {name} {in_order}"),
            scan_after: format!("SELECT {all_names} FROM {name} {} {in_order}", compare(">")),
        }
    }
}
