//! Tells local times from instants. A timestamp with no zone, which Parquet calls not adjusted to UTC, is a local time.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::Table;
use crate::data::{Offsets, TimeField};

pub(super) fn time_fields(files: &[Arc<Table>]) -> Vec<TimeField> {
    let mut times = Vec::new();
    for file in files {
        for (name, column) in file.names.iter().zip(file.schema.fields()) {
            add_times(column.data_type(), &mut vec![name.clone()], &mut times);
        }
    }
    times
}

fn add_times(data_type: &DataType, path: &mut Vec<String>, times: &mut Vec<TimeField>) {
    use DataType::*;
    match data_type {
        Timestamp(_, zone) => {
            let position = times.iter().position(|time| time.path == *path).unwrap_or_else(|| {
                times.push(TimeField { path: path.clone(), offsets: Offsets::default() });
                times.len() - 1
            });
            times[position].offsets.add(zone.is_some());
        }
        Dictionary(_, value) => add_times(value, path, times),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            add_times(item.data_type(), path, times)
        }
        Struct(fields) => {
            for field in fields {
                path.push(field.name().clone());
                add_times(field.data_type(), path, times);
                path.pop();
            }
        }
        _ => {}
    }
}
