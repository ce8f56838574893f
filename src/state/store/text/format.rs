//! From packed values to stored text.

use crate::compute::stored_text::scalars;
use crate::data::{Field, Type};
use crate::state::packed::Unpacker;

/// Appends the text of a value that is not null, and whose tag has been taken.
pub fn format_value(ty: &Type, packed: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    match ty {
        Type::Null => return None,
        Type::Bool => out.extend_from_slice(if packed.bool()? { b"true" } else { b"false" }),
        Type::Int | Type::Duration => scalars::int(packed.int()?, out),
        Type::Float => scalars::float(packed.float()?, out),
        Type::Decimal { scale, .. } => scalars::decimal(packed.decimal()?, usize::from(*scale), out),
        Type::String => out.extend_from_slice(packed.string()?.as_bytes()),
        Type::Date => scalars::date(packed.int()?, out),
        Type::Timestamp => scalars::timestamp(packed.int()?, out),
        Type::List(element) => {
            out.push(b'[');
            while !packed.take_list_end() {
                format_json(element, packed, out)?;
                out.push(b',');
            }
            close(b']', out);
        }
        Type::Record(fields) => {
            out.push(b'{');
            for field in fields.iter() {
                scalars::json_string(&field.name, out);
                out.push(b':');
                format_json(&field.ty, packed, out)?;
                out.push(b',');
            }
            close(b'}', out);
        }
    }
    Some(())
}

/// Appends one value of each field, as a JSON array.
pub fn format_tuple(fields: &[Field], packed: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'[');
    for field in fields {
        format_json(&field.ty, packed, out)?;
        out.push(b',');
    }
    close(b']', out);
    Some(())
}

/// Ends an array or an object, without the comma after its last item.
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Takes a value with its tag, and appends it as JSON.
fn format_json(ty: &Type, packed: &mut Unpacker, out: &mut Vec<u8>) -> Option<()> {
    if !packed.take_presence()? {
        out.extend_from_slice(b"null");
        return Some(());
    }
    let is_quoted = match ty {
        Type::String => {
            scalars::json_string(&packed.string()?, out);
            return Some(());
        }
        // JSON has no numbers for NaN and the infinities.
        Type::Float => !Unpacker(packed.0).float()?.is_finite(),
        _ => matches!(ty, Type::Date | Type::Timestamp),
    };
    if is_quoted {
        out.push(b'"');
    }
    format_value(ty, packed, out)?;
    if is_quoted {
        out.push(b'"');
    }
    Some(())
}
