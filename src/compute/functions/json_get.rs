//! `json_get`, which reads one value from JSON text.

use arrow::array::ArrayRef;

use super::call::{Call, body};
use super::definition::{CallSite, FunctionDef, FunctionProperties, InvalidConstant, always};
use crate::compute::json::JsonPath;
use crate::compute::views::ViewBuilder;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[FunctionDef {
    name: "json_get",
    usage: &["json_get(s, path)"],
    help: "The text of the value at a path such as `a.b[0]`, or null if that is null or missing.",
    arity: 2..=2,
    signature: |call| call.fixed(&[Type::String, Type::String], Type::String),
    can_fail: always,
    kernel: |_| body(json_get),
    properties: FunctionProperties { check_constants: check_path, ..FunctionProperties::DEFAULT },
}];

const BAD_PATH: &str = "not a JSON path, such as `a.b[0]`";

fn check_path(site: &CallSite) -> Result<(), InvalidConstant> {
    match site.constant_text(1) {
        Some(path) if JsonPath::parse(path).is_none() => Err(InvalidConstant::at(1, format!("this is {BAD_PATH}"))),
        _ => Ok(()),
    }
}

fn json_get(call: &mut Call) -> ArrayRef {
    let (texts, paths) = (call.texts(0), call.texts(1));
    let mut views = ViewBuilder::sharing(texts.array, call.rows);
    let mut path = JsonPath::parse(paths.get(0));
    for row in 0..call.rows {
        if paths.index(row) != 0 {
            path = JsonPath::parse(paths.get(row));
        }
        let json = views.enter(texts.array, texts.index(row));
        let found = match &path {
            _ if call.is_null(row) => Ok(None),
            Some(path) => path.get(json).map_err(|error| error.problem.reason()),
            None => Err(BAD_PATH),
        };
        match found {
            Ok(value) => views.push_option(value.as_deref()),
            Err(reason) => {
                call.fail(row, reason);
                views.push_null();
            }
        }
    }
    views.finish_ref()
}
