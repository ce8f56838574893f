//! Kafka's clients. `settings` says how they are set up, `cluster` asks the brokers about topics, and `consumer` reads.

mod cluster;
mod consumer;
mod settings;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

pub use self::cluster::{Cluster, Edge};
pub use self::consumer::{Consumer, Event};
pub use self::settings::{check_setting, config};
use crate::support::IoError;

pub fn failure(message: String) -> IoError {
    IoError::Kafka { message, help: None }
}

pub fn refusal(message: String, help: &str) -> IoError {
    IoError::Kafka { message, help: Some(help.into()) }
}

/// Whether trying again would only fail again. Anything else may pass with a broker's restart or a new leader.
pub fn is_lasting(code: RDKafkaErrorCode) -> bool {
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

/// Keeps what a client last complained of, which says much more than the code that a call fails with.
#[derive(Default)]
pub struct Complaints(Mutex<Option<(RDKafkaErrorCode, String)>>);

impl Complaints {
    pub fn last(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.0.lock().clone()
    }

    pub fn explain(&self, error: &KafkaError) -> String {
        self.0.lock().take().map_or_else(|| error.to_string(), |(_, reason)| reason)
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if let Some(code) = error.rdkafka_error_code().filter(|code| !matches!(code, AllBrokersDown | PartitionEOF)) {
            *self.0.lock() = Some((code, reason.into()));
        }
    }
}

impl ConsumerContext for Complaints {}
