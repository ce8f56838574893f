//! The requests to one bucket of S3, each retried, with errors in the user's terms.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::HttpError;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use reqwest::StatusCode;

use super::file_metadata;
use super::object::RemoteObject;
use crate::plan::endpoint::S3_SCHEME;
use crate::storage::{Metadata, OVERWRITTEN};
use crate::support::causes;
use crate::support::http::{self, READ_TIMEOUT, Retries, ServerError};
use crate::support::outage::CONNECT_TIMEOUT;

const MIN_PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// How long what was seen of an object may stand in for asking again.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

pub struct Bucket {
    pub name: String,
    client: Arc<AmazonS3>,
    retries: Retries,
    seen: Mutex<SeenObjects>,
}

#[derive(Default)]
struct SeenObjects {
    objects: HashMap<Key, (ObjectMeta, Instant)>,
    /// How many were left when the old ones were last dropped.
    kept: usize,
}

impl Bucket {
    /// The bucket and the key that an `s3://` path names.
    pub fn of(path: &Path) -> Result<(Arc<Bucket>, Key), ServerError> {
        /// Process-wide, like the environment that configures them.
        static BUCKETS: LazyLock<Mutex<HashMap<String, Arc<Bucket>>>> = LazyLock::new(Mutex::default);
        let path = path.to_str().and_then(|path| path.strip_prefix(S3_SCHEME)).unwrap_or_default();
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(ServerError::refusal(
                "it names no bucket; write s3://BUCKET/KEY, with any keys in the environment",
            ));
        }
        let key = Key::parse(key)
            .map_err(|_| ServerError::refusal("a key may not have `//`, `.`, `..` or a control character"))?;
        let mut buckets = BUCKETS.lock();
        if !buckets.contains_key(name) {
            buckets.insert(name.into(), Arc::new(Bucket::connect(name)?));
        }
        Ok((buckets[name].clone(), key))
    }

    fn connect(name: &str) -> Result<Bucket, ServerError> {
        http::choose_cryptography();
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
            .iter()
            .find_map(|key| builder.get_config_value(key));
        if endpoint.as_ref().is_some_and(|endpoint| !url::Url::parse(endpoint).is_ok_and(|url| url.has_host())) {
            return Err(ServerError::refusal("AWS_ENDPOINT_URL must start with https:// or http://"));
        }
        if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
            builder = builder.with_allow_http(true);
        }
        let timeouts = [
            (ClientConfigKey::ConnectTimeout, CONNECT_TIMEOUT),
            (ClientConfigKey::ReadTimeout, 2 * READ_TIMEOUT),
            // The server may take minutes to copy a large object.
            (ClientConfigKey::Timeout, Duration::from_secs(900)),
        ];
        for (key, time) in timeouts {
            builder = builder.with_config(AmazonS3ConfigKey::Client(key), format!("{}s", time.as_secs()));
        }
        let built = builder.with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() }).build();
        let client = built.map_err(|error| ServerError::refusal(format!("the AWS_ variables are wrong ({error})")))?;
        let retries = Retries::new(format!("{S3_SCHEME}{name}"));
        Ok(Bucket { name: name.into(), client: Arc::new(client), retries, seen: Mutex::default() })
    }

    fn request<T, F>(&self, key: &Key, request: impl Fn(Arc<AmazonS3>, Key) -> F) -> Result<T, ServerError>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        self.retries.run(|| {
            let (answer, bucket) = (request(self.client.clone(), key.clone()), self.name.clone());
            async move { answer.await.map_err(|error| explain(&error, &bucket)) }
        })
    }

    pub fn path_of(&self, key: &Key) -> String {
        format!("{S3_SCHEME}{}/{key}", self.name)
    }

    pub fn metadata_of(&self, object: &ObjectMeta) -> Metadata {
        let path = self.path_of(&object.location);
        file_metadata(&path, object.e_tag.as_deref(), object.size, object.last_modified.timestamp())
    }

    /// `None` if there is no such object, or no such bucket.
    pub fn head(&self, key: &Key) -> Result<Option<ObjectMeta>, ServerError> {
        self.forget(key);
        match self.request(key, |client, key| async move { client.head(&key).await }) {
            Ok(object) => {
                self.remember(std::slice::from_ref(&object));
                Ok(Some(object))
            }
            Err(error) if error.is_not_found() => Ok(None),
            // This answer has no body, and that to a listing says what is wrong.
            Err(error) if error.status.is_some_and(|status| status.is_client_error()) => {
                Err(self.has_objects_below(key).err().unwrap_or(error))
            }
            Err(error) => Err(error),
        }
    }

    pub fn recently_seen(&self, key: &Key) -> Option<ObjectMeta> {
        let seen = self.seen.lock();
        seen.objects.get(key).filter(|(_, at)| at.elapsed() < REMEMBER_FOR).map(|(object, _)| object.clone())
    }

    fn remember(&self, objects: &[ObjectMeta]) {
        let (mut seen, now) = (self.seen.lock(), Instant::now());
        seen.objects.extend(objects.iter().map(|object| (object.location.clone(), (object.clone(), now))));
        if seen.objects.len() > 2 * seen.kept {
            seen.objects.retain(|_, (_, at)| at.elapsed() < REMEMBER_FOR);
            seen.kept = seen.objects.len();
        }
    }

    fn forget(&self, key: &Key) {
        self.seen.lock().objects.remove(key);
    }

    pub fn has_objects_below(&self, prefix: &Key) -> Result<bool, ServerError> {
        let first = self.request(prefix, |client, prefix| async move {
            let prefix = if prefix.as_ref().is_empty() { None } else { Some(format!("{prefix}/")) };
            let options = PaginatedListOptions { max_keys: Some(1), delimiter: Some("/".into()), ..Default::default() };
            client.list_paginated(prefix.as_deref(), options).await
        })?;
        Ok(!first.result.objects.is_empty() || !first.result.common_prefixes.is_empty())
    }

    /// What is directly below a prefix, from all pages.
    pub fn list(&self, prefix: &Key) -> Result<ListResult, ServerError> {
        let mut listed =
            self.request(prefix, |client, prefix| async move { client.list_with_delimiter(Some(&prefix)).await })?;
        // Some tools mark a folder with an empty object whose key ends in `/`.
        listed.objects.retain(|object| object.location != *prefix);
        self.remember(&listed.objects);
        Ok(listed)
    }

    pub fn open(self: &Arc<Self>, object: ObjectMeta) -> RemoteObject {
        let (bucket, stat) = (self.clone(), self.metadata_of(&object).stat);
        let fetch = move |range: std::ops::Range<u64>| {
            let fetched = bucket.request(&object.location, |client, key| {
                let (if_match, range) = (object.e_tag.clone(), Some(range.clone().into()));
                async move {
                    client.get_opts(&key, GetOptions { if_match, range, ..GetOptions::default() }).await?.bytes().await
                }
            });
            fetched.inspect_err(|_| bucket.forget(&object.location))
        };
        RemoteObject::new(stat, Arc::new(fetch))
    }

    /// The object appears whole or not at all.
    pub fn upload(&self, key: &Key, mut content: impl Read, size: u64) -> io::Result<()> {
        self.forget(key);
        let part_bytes = size.div_ceil(MAX_PARTS).max(MIN_PART_BYTES);
        let mut next_part = || -> io::Result<Bytes> {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            content.by_ref().take(part_bytes).read_to_end(&mut part)?;
            Ok(part.into())
        };
        if size <= part_bytes {
            let bytes = next_part()?;
            self.request(key, |client, key| {
                let bytes = bytes.clone();
                async move { client.put(&key, bytes.into()).await }
            })?;
            return Ok(());
        }
        let version = || Some(self.head(key).ok()?.map(|object| (object.e_tag, object.last_modified, object.size)));
        let before = version();
        let id = self.request(key, |client, key| async move { client.create_multipart(&key).await })?;
        let uploaded = self.upload_parts(key, &id, size.div_ceil(part_bytes) as usize, next_part);
        // If the answer to the last step was lost, repeating the step finds no upload any more.
        if uploaded.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            let now = version();
            if before.is_some() && now != before && now.flatten().is_some_and(|(.., found)| found == size) {
                return Ok(());
            }
        }
        if uploaded.is_err() {
            let (client, key) = (self.client.clone(), key.clone());
            // The first failure is the one to report.
            let _ = http::wait_for(async move { client.abort_multipart(&key, &id).await });
        }
        uploaded
    }

    fn upload_parts(
        &self,
        key: &Key,
        id: &str,
        count: usize,
        mut next_part: impl FnMut() -> io::Result<Bytes>,
    ) -> io::Result<()> {
        let mut uploaded = Vec::new();
        for first in (0..count).step_by(PARTS_AT_ONCE) {
            let numbers = first..count.min(first + PARTS_AT_ONCE);
            let parts: Vec<(usize, Bytes)> =
                numbers.map(|number| Ok((number, next_part()?))).collect::<io::Result<_>>()?;
            uploaded.extend(self.request(key, |client, key| {
                let put = |(number, bytes): (usize, Bytes)| {
                    let (client, key, id) = (client.clone(), key.clone(), id.to_owned());
                    async move { client.put_part(&key, &id, number, bytes.into()).await }
                };
                let puts: Vec<_> = parts.iter().cloned().map(put).collect();
                futures_util::stream::iter(puts).buffered(PARTS_AT_ONCE).try_collect::<Vec<_>>()
            })?);
        }
        self.request(key, |client, key| {
            let (id, parts) = (id.to_owned(), uploaded.clone());
            async move { client.complete_multipart(&key, &id, parts).await }
        })?;
        Ok(())
    }

    pub fn copy(&self, from: &Key, to: &Key) -> Result<(), ServerError> {
        self.forget(to);
        self.request(from, |client, from| {
            let to = to.clone();
            async move { client.copy(&from, &to).await }
        })
    }

    pub fn delete(&self, key: &Key) -> Result<(), ServerError> {
        self.forget(key);
        self.request(key, |client, key| async move { client.delete(&key).await })
    }
}

/// The library's message has the server's whole answer, which may repeat the request's credentials. Only its status and
/// code are taken, and the library gives those only as text.
fn explain(error: &object_store::Error, bucket: &str) -> ServerError {
    if causes(error).any(|cause| cause.is::<HttpError>()) {
        let mut unanswered = ServerError::unanswered(error);
        if std::env::var_os("AWS_ACCESS_KEY_ID").is_none() {
            unanswered.message += ", and AWS_ACCESS_KEY_ID is not set";
        }
        return unanswered;
    }
    let text = error.to_string();
    let after = |marker: &str| text.split_once(marker).map(|(_, rest)| rest);
    let status = after("status code: ").and_then(|rest| StatusCode::from_bytes(rest.get(..3)?.as_bytes()).ok());
    let code = after("<Code>").and_then(|rest| Some(rest.split_once('<')?.0));
    let message = match (code, status) {
        (Some("NoSuchBucket"), _) => return ServerError::refusal(format!("the bucket {bucket} does not exist")),
        (Some("InvalidAccessKeyId"), _) => "the server knows no such AWS_ACCESS_KEY_ID (InvalidAccessKeyId)".into(),
        (Some("SignatureDoesNotMatch"), _) => "AWS_SECRET_ACCESS_KEY is wrong (SignatureDoesNotMatch)".into(),
        (Some("AccessDenied"), _) => "access is denied to these credentials (AccessDenied)".into(),
        (_, Some(StatusCode::PRECONDITION_FAILED)) => OVERWRITTEN.into(),
        (Some(code), Some(status)) => format!("the server answered {status} ({code})"),
        // An answer that began well may end in an error, which is to be retried.
        (Some(code @ ("InternalError" | "SlowDown")), None) => {
            return ServerError { message: code.into(), status: None };
        }
        (Some(code), None) => format!("the server answered {code}"),
        (None, Some(status)) => return ServerError::of_status(status),
        (None, None) if text.contains("redirect") => "the bucket is in another region; set AWS_REGION".into(),
        (None, None) => causes(error).last().map_or(text, ToString::to_string),
    };
    ServerError { message, status: status.or(Some(StatusCode::BAD_REQUEST)) }
}
