//! The columns that a scan adds to those that it decodes.
//!
//! A source's fields are those of its files, then the keys of their folders, then the path for `filename:`, then those that
//! describe a rejected row for `rejects:`. A good row is null in the last group, and a rejected row in the first two.

use std::path::Path;

use arrow::array::{ArrayRef, new_null_array};

use crate::data::{Column, Field, Rows, Type, Value};
use crate::formats::hive;
use crate::plan::source::Scan;
use crate::support::{IoError, Rejection};

pub struct ExtraColumns {
    /// The positions of the wanted fields that are in the files, and are used.
    pub decoded: Vec<usize>,
    /// The types of those, and of the unused ones among them.
    stored_types: Vec<Type>,
    /// A plan that is not optimized also wants fields that nothing uses. They are null, so that they cannot fail a row.
    /// These are their positions in `stored_types`.
    unused: Vec<usize>,
    /// The wanted keys, and whether each is used.
    keys: Vec<(Field, bool)>,
    wants_path: bool,
    /// For each wanted field of a rejection, its position among those, and a morsel of nulls.
    rejection: Vec<(usize, ArrayRef)>,
}

impl ExtraColumns {
    /// `wanted` is ascending, and among the source's fields.
    pub fn new(scan: &Scan, wanted: &[usize], morsel_rows: usize) -> ExtraColumns {
        let source = &scan.source;
        let first_extra = source.fields.len() - source.extras.count();
        let end_of_keys = first_extra + source.extras.key_count;
        let first_of_rejection = end_of_keys + usize::from(source.extras.has_filename);
        let (stored, extra) = wanted.split_at(wanted.partition_point(|&position| position < first_extra));
        let ty = |&position: &usize| source.fields[position].field.ty.clone();
        let of_rejection = |position: &usize| {
            Some((position.checked_sub(first_of_rejection)?, new_null_array(&ty(position).to_arrow(), morsel_rows)))
        };
        let is_used =
            |position: &usize| scan.usage.used.as_ref().is_none_or(|used| used.binary_search(position).is_ok());
        let (keys, extra) = extra.split_at(extra.partition_point(|&position| position < end_of_keys));
        ExtraColumns {
            keys: keys.iter().map(|position| (source.fields[*position].field.clone(), is_used(position))).collect(),
            decoded: stored.iter().copied().filter(is_used).collect(),
            stored_types: stored.iter().map(ty).collect(),
            unused: (0..stored.len()).filter(|&at| !is_used(&stored[at])).collect(),
            wants_path: extra.first().is_some_and(|&position| position < first_of_rejection),
            rejection: extra.iter().filter_map(of_rejection).collect(),
        }
    }

    pub fn add_to(&self, mut rows: Rows, path: &str) -> Result<Rows, IoError> {
        for &at in &self.unused {
            rows.columns.insert(at, new_null_array(&self.stored_types[at].to_arrow(), rows.len));
        }
        for (key, is_used) in &self.keys {
            let value = if *is_used { hive::value_of(hive::folder_of(Path::new(path)), key)? } else { None };
            rows.columns.push(Column::Constant(value.unwrap_or(Value::Null).to_array(&key.ty)).to_array(rows.len));
        }
        if self.wants_path {
            rows.columns.push(repeated(path, rows.len));
        }
        rows.columns.extend(self.rejection.iter().map(|(_, nulls)| nulls.slice(0, rows.len)));
        Ok(rows)
    }

    pub fn rows_of(&self, rejections: &[Rejection], path: &str) -> Rows {
        let len = rejections.len();
        let column =
            |ty, value: fn(&Rejection) -> Value| Value::array(&rejections.iter().map(value).collect::<Vec<_>>(), ty);
        let fields = [
            repeated(path, len),
            column(&Type::Int, |row| Value::Int(row.line as i64)),
            column(&Type::String, |row| Value::String(row.error.as_str().into())),
            column(&Type::String, |row| Value::String(row.text.as_str().into())),
        ];
        let unknown = self.stored_types.iter().chain(self.keys.iter().map(|(key, _)| &key.ty));
        let mut columns: Vec<_> = unknown.map(|ty| new_null_array(&ty.to_arrow(), len)).collect();
        if self.wants_path {
            columns.push(fields[0].clone());
        }
        columns.extend(self.rejection.iter().map(|(field, _)| fields[*field].clone()));
        Rows::new(columns, len)
    }
}

fn repeated(text: &str, rows: usize) -> ArrayRef {
    Column::Constant(Value::String(text.into()).to_array(&Type::String)).to_array(rows)
}
