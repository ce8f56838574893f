//! What is kept of a window whose definition has changed: how far its time has got.
//!
//! Its open windows cannot be converted, and are dropped. If the watermark went with them, old rows would no longer be
//! late, and the windows that had closed would be emitted again. `exec/operator_state/layout.rs` describes the rows.

use crate::plan::state::StateSchema;
use crate::state::Result;
use crate::state::packed::{NULL, PackedRows, Unpacker, pack_int};
use crate::state::store::{StateDescriptor, StoreView};

/// The ids of the rows that hold the latest time and the watermark.
const SCALAR_IDS: [i64; 2] = [-2, -1];

/// The rows with which a window of the schema `new` starts, when it replaces the window `old`.
pub fn kept_rows(view: &dyn StoreView, old: &StateDescriptor, new: &StateSchema) -> Result<PackedRows> {
    let mut kept = PackedRows::default();
    if counts_rows(&old.schema.definition) != counts_rows(&new.definition) {
        return Ok(kept);
    }
    let mut keys = PackedRows::default();
    for id in SCALAR_IDS {
        keys.push_key(|out| pack_int(id, out));
    }
    let values = view.get(old, &keys)?;
    for row in 0..keys.len() {
        let Some(time) = values.value(row).and_then(first_int) else { continue };
        kept.push(keys.key(row), None);
        kept.add_value(|out| {
            pack_int(time, out);
            out.extend(std::iter::repeat_n(NULL, new.values.len() + new.hidden.len() - 1));
        });
    }
    Ok(kept)
}

fn first_int(value: &[u8]) -> Option<i64> {
    let mut fields = Unpacker(value);
    if fields.take_presence()? { fields.int() } else { None }
}

/// Whether the first size in a stored definition has no unit, as in `sliding(100, 10): count()`.
fn counts_rows(definition: &str) -> bool {
    let first_size = definition.split(['(', ',', ')']).nth(1);
    first_size.is_some_and(|size| size.parse::<i64>().is_ok())
}
