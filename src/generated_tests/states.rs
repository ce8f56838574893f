//! Writes the operators that store rows in a state and look them up.

use super::program::Generator;
use super::stream::Stream;

/// One reader of the stream stores a field, and the stream goes on with what earlier batches stored.
pub fn store_and_look_up(generator: &mut Generator, stream: &mut Stream) {
    if !stream.guarantees.has_total_order() {
        return;
    }
    let (key, stored) = (generator.random.pick(&stream.fields).name, generator.random.pick(&stream.fields));
    let (found, state, shared) = (generator.field(stored.kind), generator.state(), generator.define(stream));
    let (value, stored) = (&found.name, &stored.name);
    generator
        .add_statement(format!("from {shared} | map {key}, {value} = {stored} | partition_persist {state} by {key}"));
    stream.push(format!("state_query {state} by {key}"));
    stream.define(found);
}
