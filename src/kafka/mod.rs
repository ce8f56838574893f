//! The clients that Kafka's source and sink share, on top of librdkafka.
//!
//! A [`MetadataClient`] asks which partitions and offsets a topic has, and a [`Consumer`] reads messages at chosen
//! offsets. librdkafka reconnects and retries by itself, and reports why only to a callback. So every client has a
//! [`ClientErrors`], which keeps the last reason for trq's messages, and [`is_permanent`] says when to stop waiting.

mod consumer;
mod metadata;
mod settings;
mod topic_id;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

pub use self::consumer::{Consumer, Event};
pub use self::metadata::MetadataClient;
pub use self::settings::{check_setting, config};
use crate::plan::kafka::Topic;
use crate::support::IoError;

/// The values of `isolation.level`. Committed records end where the oldest open transaction starts.
pub const READ_COMMITTED: &str = "read_committed";
pub const READ_UNCOMMITTED: &str = "read_uncommitted";

/// Nothing is connected yet.
fn create_consumer(
    topic: &Topic,
    config: &mut ClientConfig,
    isolation: &str,
) -> Result<BaseConsumer<ClientErrors>, IoError> {
    let client = config.set("isolation.level", isolation).create_with_context(ClientErrors::default());
    client.map_err(|error| failure(format!("cannot set up a client of {topic:?}: {error}")))
}

pub fn failure(message: String) -> IoError {
    IoError::Kafka { message, help: None }
}

pub fn failure_with_help(message: String, help: &str) -> IoError {
    IoError::Kafka { message, help: Some(help.into()) }
}

/// Whether trying again would only fail again. Anything else may pass with a broker's restart or a new leader.
pub fn is_permanent(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | UnsupportedSASLMechanism
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | InvalidTransactionTimeout
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopic
            | PolicyViolation
            | UnsupportedFeature
            | UnsupportedVersion
            | UnsupportedCompressionType
            | NotImplemented
            | BadCompression
            | BadMessage
    )
}

/// Takes a client's callbacks.
#[derive(Default)]
pub struct ClientErrors {
    /// With librdkafka's reason, which says much more than the code that a call fails with.
    pub last: Mutex<Option<(RDKafkaErrorCode, String)>>,
    pub first_failed_delivery: Mutex<Option<KafkaError>>,
}

impl ClientErrors {
    /// Takes the last reason, or else gives this error's text.
    pub fn explain(&self, error: &KafkaError) -> String {
        self.last.lock().take().map_or_else(|| error.to_string(), |(_, reason)| reason)
    }
}

impl ClientContext for ClientErrors {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            None | Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) => {}
            Some(code) => *self.last.lock() = Some((code, reason.into())),
        }
    }
}

impl ConsumerContext for ClientErrors {}

impl ProducerContext for ClientErrors {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.first_failed_delivery.lock().get_or_insert_with(|| error.clone());
        }
    }
}
