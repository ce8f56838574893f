//! Binary columns as strings. A UUID has its usual form, and other bytes are text where they are UTF-8.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, FixedSizeBinaryArray};
use arrow::datatypes::{DataType, Field};

use crate::compute::format::{bytes_as_text, push_hex};
use crate::compute::views::ViewBuilder;

/// The key and the value in a field's metadata by which Arrow says that its 16 bytes are a UUID.
pub const UUID_EXTENSION: (&str, &str) = ("ARROW:extension:name", "arrow.uuid");

pub fn is_uuid(field: &Field) -> bool {
    let is_of_avro = field.metadata().get("logicalType").is_some_and(|name| name.trim_matches('"') == "uuid");
    *field.data_type() == DataType::FixedSizeBinary(16)
        && (is_of_avro || field.extension_type_name() == Some(UUID_EXTENSION.1))
}

pub fn uuids_as_text(uuids: &FixedSizeBinaryArray) -> ArrayRef {
    let (mut texts, mut text) = (ViewBuilder::default(), String::new());
    for uuid in uuids {
        let Some(uuid) = uuid else {
            texts.push_null();
            continue;
        };
        text.clear();
        for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
            text.push('-');
            push_hex(&uuid[group], &mut text);
        }
        texts.push(&text[1..]);
    }
    texts.finish_ref()
}

pub fn as_text(binary: &BinaryViewArray) -> ArrayRef {
    if let Ok(texts) = binary.clone().to_string_view() {
        return Arc::new(texts);
    }
    let mut texts = ViewBuilder::default();
    for bytes in binary {
        texts.push_option(bytes.map(bytes_as_text).as_deref());
    }
    texts.finish_ref()
}
