//! Strings that are made by repeating another.

use arrow::array::ArrayRef;

use super::call::{Call, body};
use super::definition::{FunctionDef, FunctionProperties, always};
use super::text::{count_chars, skip_chars};
use super::writer::TextWriter;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "lpad",
        usage: &["lpad(s, n, fill)"],
        help: "The string with copies of `fill` before it, or without its end, so that it has n code points.",
        arity: 3..=3,
        signature: |call| call.fixed(&[Type::String, Type::Int, Type::String], Type::String),
        can_fail: always,
        kernel: |_| body(|call| pad(call, Side::Left)),
        properties: FunctionProperties::HUGE,
    },
    FunctionDef {
        name: "rpad",
        usage: &["rpad(s, n, fill)"],
        help: "The string with copies of `fill` after it, or without its end, so that it has n code points.",
        arity: 3..=3,
        signature: |call| call.fixed(&[Type::String, Type::Int, Type::String], Type::String),
        can_fail: always,
        kernel: |_| body(|call| pad(call, Side::Right)),
        properties: FunctionProperties::HUGE,
    },
    FunctionDef {
        name: "repeat",
        usage: &["repeat(s, n)"],
        help: "The string n times over.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::Int], Type::String),
        can_fail: always,
        kernel: |_| body(repeat),
        properties: FunctionProperties::HUGE,
    },
];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

fn pad(call: &mut Call, side: Side) -> ArrayRef {
    let (texts, lengths, fills) = (call.texts(0), call.values::<i64>(1), call.texts(2));
    let write = |writer: &mut TextWriter, row| {
        let (text, length, fill) = (texts.get(row), lengths.get(row).max(0) as usize, fills.get(row));
        let missing = length.saturating_sub(count_chars(text));
        if missing == 0 {
            writer.push(&text[..skip_chars(text, length)]);
            return Ok(());
        }
        if fill.is_empty() {
            return Err("the fill is empty");
        }
        if side == Side::Right {
            writer.push(text);
        }
        let fill_length = count_chars(fill);
        writer.push_repeated(fill, missing / fill_length);
        writer.push(&fill[..skip_chars(fill, missing % fill_length)]);
        if side == Side::Left {
            writer.push(text);
        }
        Ok(())
    };
    TextWriter::write_rows(call, texts.array.total_bytes_len(), write).finish()
}

fn repeat(call: &mut Call) -> ArrayRef {
    let (texts, counts) = (call.texts(0), call.values::<i64>(1));
    let write = |writer: &mut TextWriter, row| {
        writer.push_repeated(texts.get(row), counts.get(row).max(0) as usize);
        Ok(())
    };
    TextWriter::write_rows(call, 0, write).finish()
}
