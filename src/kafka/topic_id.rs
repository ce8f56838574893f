//! Asks for a topic's id, which tells it from an earlier topic of the same name.
//!
//! The `rdkafka` crate does not wrap librdkafka's `DescribeTopics`, so this calls it directly.

use std::ffi::{CString, c_int};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::ClientErrors;

/// An object of librdkafka's that is destroyed when this is dropped.
struct NativeBox<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Drop for NativeBox<T> {
    fn drop(&mut self) {
        if !self.pointer.is_null() {
            // SAFETY: each box is made from a new object and the destructor of its type, and is that object's only owner.
            unsafe { (self.destroy)(self.pointer) }
        }
    }
}

/// The id in hexadecimal. `None` if there is no such topic, or if the brokers are too old to give topics ids.
pub fn fetch(client: &Client<ClientErrors>, topic: &str, timeout: Duration) -> KafkaResult<Option<String>> {
    match describe(client, &CString::new(topic)?, timeout.as_millis() as c_int) {
        Ok([0, 0]) => Ok(None),
        Ok([high, low]) => Ok(Some(format!("{high:016x}{low:016x}"))),
        Err(
            RDKafkaErrorCode::UnknownTopicOrPartition
            | RDKafkaErrorCode::UnsupportedFeature
            | RDKafkaErrorCode::UnsupportedVersion,
        ) => Ok(None),
        Err(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

/// The two halves of the id.
fn describe(client: &Client<ClientErrors>, topic: &CString, timeout_ms: c_int) -> Result<[i64; 2], RDKafkaErrorCode> {
    let handle = client.native_ptr();
    let mut names = [topic.as_ptr()];
    let mut reason = [0; 128];
    // SAFETY: `handle` lives as long as `client`, which outlives the boxes. The constructors fail only for an unknown
    // operation, and the request copies its names and options. `reason` is passed with its length. An answer that comes
    // after the queue is destroyed is dropped by librdkafka, which counts its own reference to the queue.
    unsafe {
        let queue = NativeBox { pointer: native::rd_kafka_queue_new(handle), destroy: native::rd_kafka_queue_destroy };
        let topics = NativeBox {
            pointer: native::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len()),
            destroy: native::rd_kafka_TopicCollection_destroy,
        };
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = NativeBox {
            pointer: native::rd_kafka_AdminOptions_new(handle, operation),
            destroy: native::rd_kafka_AdminOptions_destroy,
        };
        check(native::rd_kafka_AdminOptions_set_request_timeout(
            options.pointer,
            timeout_ms,
            reason.as_mut_ptr(),
            reason.len(),
        ))?;
        native::rd_kafka_DescribeTopics(handle, topics.pointer, options.pointer, queue.pointer);
        let event = NativeBox {
            pointer: native::rd_kafka_queue_poll(queue.pointer, 2 * timeout_ms),
            destroy: native::rd_kafka_event_destroy,
        };
        id_in(&event)
    }
}

fn id_in(event: &NativeBox<native::rd_kafka_event_t>) -> Result<[i64; 2], RDKafkaErrorCode> {
    if event.pointer.is_null() {
        return Err(RDKafkaErrorCode::OperationTimedOut);
    }
    // SAFETY: every pointer here is into the event, which is alive throughout. Each is checked for null before it is
    // used, and the array of descriptions is read only if it has an element.
    unsafe {
        check(native::rd_kafka_event_error(event.pointer))?;
        let result = native::rd_kafka_event_DescribeTopics_result(event.pointer);
        if result.is_null() {
            return Err(RDKafkaErrorCode::BadMessage);
        }
        let mut count = 0;
        let descriptions = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        let error = native::rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            check(native::rd_kafka_error_code(error))?;
        }
        let id = native::rd_kafka_TopicDescription_topic_id(*descriptions);
        if id.is_null() {
            return Ok([0, 0]);
        }
        Ok([native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id)])
    }
}

fn check(code: native::rd_kafka_resp_err_t) -> Result<(), RDKafkaErrorCode> {
    match RDKafkaErrorCode::from(code) {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(code),
    }
}
