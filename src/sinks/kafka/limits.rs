//! What a topic would refuse. It must be known before a batch is committed, since that batch can then only be sent again.

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};

use crate::kafka::{Complaints, config};
use crate::plan::kafka::Topic;
use crate::support::outage::CONNECT_TIME;

/// The client's default for `message.max.bytes`, and the least that it takes.
const MOST_BYTES: usize = 1_000_000;
const LEAST_MOST_BYTES: usize = 1_000;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of a message, and of those that are sent together.
    pub most_bytes: usize,
    pub needs_keys: bool,
}

impl Limits {
    /// Only the client's own, if the user may not see the topic's settings.
    pub fn of(topic: &Topic) -> Limits {
        let settings = describe(topic);
        let setting = |name: &str| settings.as_ref()?.get(name)?.value.as_deref();
        let own = topic.option("message.max.bytes").and_then(|it| it.parse().ok()).unwrap_or(MOST_BYTES);
        let of_topic = setting("max.message.bytes").and_then(|it| it.parse().ok()).unwrap_or(usize::MAX);
        Limits {
            most_bytes: own.min(of_topic).max(LEAST_MOST_BYTES),
            needs_keys: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
        }
    }
}

fn describe(topic: &Topic) -> Option<ConfigResource> {
    let admin: AdminClient<_> = config(topic, &[]).create_with_context(Complaints::default()).ok()?;
    let options = AdminOptions::new().request_timeout(Some(CONNECT_TIME));
    let runtime = tokio::runtime::Builder::new_current_thread().build().ok()?;
    runtime.block_on(admin.describe_configs([&ResourceSpecifier::Topic(&topic.name)], &options)).ok()?.pop()?.ok()
}
