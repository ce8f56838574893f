//! The settings of librdkafka: trq's defaults, the program's of_program, and those that exactly once depends on.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::plan::kafka::Topic;

/// A program may not give these. Some settings have two names.
const FIXED: [&str; 14] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "isolation.level",
    "auto.offset.reset",
    "enable.auto.commit",
    "auto.commit.enable",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "allow.auto.create.topics",
    "delivery.report.only.error",
    "plugin.library.paths",
];

const DEFAULTS: [(&str, &str); 4] = [
    ("client.id", "trq"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
];

pub fn check_setting(name: &str, value: &str) -> Result<(), String> {
    if FIXED.contains(&name.trim_start_matches("topic.")) {
        return Err(format!("trq sets `{name}` itself"));
    }
    let value_needs_tls = |names: &[&str], word| names.contains(&name) && value.to_lowercase().contains(word);
    let needs_tls = name.starts_with("ssl.")
        || value_needs_tls(&["security.protocol"], "ssl")
        || value_needs_tls(&["sasl.mechanism", "sasl.mechanisms"], "scram");
    if needs_tls && !cfg!(feature = "kafka-tls") {
        return Err("this build of trq has no TLS or SCRAM for Kafka; install it with `--features kafka-tls`".into());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        // The error's of_program text has the value, which may be a secret.
        Err(KafkaError::ClientConfig(_, reason, ..)) => Err(reason.replace(&format!("\"{value}\""), "given")),
        Err(_) => Err(format!("`{name}` cannot hold a zero byte")),
    }
}

/// `defaults` are for this kind of client, and the program may override them.
pub fn config(topic: &Topic, defaults: &[(&str, &str)]) -> ClientConfig {
    // Started this way, OpenSSL does not clean up at exit. That would race with threads that have used it and are ending.
    #[cfg(feature = "kafka-tls")]
    openssl_sys::init();
    let mut config = ClientConfig::new();
    // Each line of the log would be an event to poll for.
    config.set_log_level(RDKafkaLogLevel::Emerg).set("log_level", "0");
    let of_program = topic.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in DEFAULTS.iter().chain(defaults).copied().chain(of_program) {
        config.set(name, value);
    }
    config.set("bootstrap.servers", &topic.brokers).set("allow.auto.create.topics", "false").remove("transactional.id");
    config
}
