//! What the sink needs of Kafka's admin client: a topic's limits, and a new topic.

use std::error::Error;

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier};
use rdkafka::error::RDKafkaErrorCode;
use tokio::runtime::{Builder, Runtime};

use crate::kafka::{ClientErrors, config};
use crate::plan::kafka::Topic;
use crate::support::outage::CONNECT_TIMEOUT;

/// The client's default for `message.max.bytes`, and the least that it takes.
const DEFAULT_MAX_BYTES: usize = 1_000_000;
const LOWEST_MAX_BYTES: usize = 1_000;

/// What a topic would refuse. It must be known before a batch is committed, since that batch can then only be sent again.
#[derive(Clone, Copy)]
pub struct TopicLimits {
    /// Of a message, and of those that are sent together.
    pub max_bytes: usize,
    pub needs_keys: bool,
}

impl TopicLimits {
    /// Gives only the client's own limits, if the user may not see the topic's settings.
    pub fn of(topic: &Topic) -> TopicLimits {
        let settings = describe(topic);
        let setting = |name: &str| settings.as_ref()?.get(name)?.value.as_deref();
        let of_client = topic.option("message.max.bytes").and_then(|text| text.parse().ok());
        let of_topic = setting("max.message.bytes").and_then(|text| text.parse().ok());
        TopicLimits {
            max_bytes: of_client.unwrap_or(DEFAULT_MAX_BYTES).min(of_topic.unwrap_or(usize::MAX)).max(LOWEST_MAX_BYTES),
            needs_keys: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
        }
    }
}

fn describe(topic: &Topic) -> Option<ConfigResource> {
    let (client, options, runtime) = connect(topic).ok()?;
    runtime.block_on(client.describe_configs([&ResourceSpecifier::Topic(&topic.name)], &options)).ok()?.pop()?.ok()
}

/// Creates a topic on the brokers of `beside`. It is no error if someone else was first.
pub fn create_topic(beside: &Topic, new: &NewTopic) -> Result<(), Box<dyn Error>> {
    let (client, options, runtime) = connect(beside)?;
    let options = options.operation_timeout(Some(CONNECT_TIMEOUT));
    match runtime.block_on(client.create_topics([new], &options))?.pop() {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(code.into()),
        _ => Ok(()),
    }
}

/// The client's calls are asynchronous, so it comes with a runtime to wait on.
fn connect(topic: &Topic) -> Result<(AdminClient<ClientErrors>, AdminOptions, Runtime), Box<dyn Error>> {
    let client = config(topic, &[]).create_with_context(ClientErrors::default())?;
    Ok((client, AdminOptions::new().request_timeout(Some(CONNECT_TIMEOUT)), Builder::new_current_thread().build()?))
}
