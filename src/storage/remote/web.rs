//! Reading one file by its `https://` or `http://` URL. If the server gives ranges it is an object, and otherwise a pipe.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, LAST_MODIFIED, RANGE};
use reqwest::{Response, StatusCode};

use super::object::RemoteObject;
use super::{file_metadata, other_metadata};
use crate::storage::output::OutputLocation;
use crate::storage::{DirectoryEntry, Kind, Metadata, OVERWRITTEN, Object, Storage, Stream};
use crate::support::IoError;
use crate::support::http::{self, Retries, ServerError};

pub struct WebStorage;

struct WebFile {
    url: String,
    retries: Retries,
}

/// What an answer to a request for a range says of the whole file.
#[derive(PartialEq)]
struct Version {
    size: u64,
    tag: Option<String>,
}

impl Version {
    fn of(response: &Response) -> Option<Version> {
        let header = |name: HeaderName| response.headers().get(name)?.to_str().ok();
        let size = header(CONTENT_RANGE)?.rsplit_once('/')?.1.parse().ok()?;
        Some(Version { size, tag: header(ETAG).or(header(LAST_MODIFIED)).map(String::from) })
    }
}

impl WebFile {
    fn new(path: &Path) -> WebFile {
        let url = path.to_string_lossy().into_owned();
        let host = url::Url::parse(&url).ok().and_then(|url| url.host_str().map(String::from));
        WebFile { url, retries: Retries::new(host.unwrap_or_default()) }
    }

    fn get(&self, range: Option<Range<u64>>) -> impl Future<Output = Result<Response, ServerError>> + Send + use<> {
        let request = http::client().map(|client| client.get(&self.url));
        async move {
            let mut request = request?;
            if let Some(range) = range {
                request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            Ok(request.send().await?.error_for_status()?)
        }
    }

    /// `None` if the server gives no ranges. A signed URL may allow no other method than `GET`.
    fn version(&self) -> Result<Option<Version>, ServerError> {
        match self.retries.run(|| self.get(Some(0..1))) {
            Ok(response) if response.status() == StatusCode::PARTIAL_CONTENT => Ok(Version::of(&response)),
            // An empty file has no first byte.
            Err(error) if error.status != Some(StatusCode::RANGE_NOT_SATISFIABLE) => Err(error),
            _ => Ok(None),
        }
    }

    fn metadata(&self, version: &Version) -> Metadata {
        file_metadata(&self.url, version.tag.as_deref(), version.size, 0)
    }

    fn fetch(&self, range: Range<u64>, version: &Version) -> Result<Bytes, ServerError> {
        let (given, bytes) = self.retries.run(|| {
            let response = self.get(Some(range.clone()));
            async move {
                let response = response.await?;
                Ok((Version::of(&response), response.bytes().await?))
            }
        })?;
        if given.as_ref() == Some(version) { Ok(bytes) } else { Err(ServerError::refusal(OVERWRITTEN)) }
    }
}

fn only_one_file() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "a URL of the web can only be read, as one file")
}

impl Storage for WebStorage {
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let file = WebFile::new(path);
        Ok(file.version()?.map_or(other_metadata(Kind::Pipe), |version| file.metadata(&version)))
    }

    fn has_immutable_objects(&self) -> bool {
        true
    }

    fn list(&self, _: &Path) -> io::Result<Vec<DirectoryEntry>> {
        Err(only_one_file())
    }

    fn glob(&self, _: &str) -> Result<Vec<PathBuf>, IoError> {
        Ok(Vec::new())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        let file = WebFile::new(path);
        let version = file.version()?.ok_or_else(|| ServerError::refusal("the server no longer gives ranges of it"))?;
        let stat = file.metadata(&version).stat;
        Ok(Arc::new(RemoteObject::new(stat, Arc::new(move |range| file.fetch(range, &version)))))
    }

    fn open_stream(&self, path: &Path) -> io::Result<Stream> {
        let file = WebFile::new(path);
        Ok(Box::new(Download { response: Some(file.retries.run(|| file.get(None))?), unread: Bytes::new() }))
    }

    fn locate_output(&self, _: &Path) -> io::Result<OutputLocation> {
        Err(only_one_file())
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        path.into()
    }
}

struct Download {
    /// `None` once it has ended.
    response: Option<Response>,
    unread: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty()
            && let Some(mut response) = self.response.take()
        {
            let (chunk, response) = http::wait_for(async move { (response.chunk().await, response) });
            match chunk {
                Ok(Some(chunk)) => (self.unread, self.response) = (chunk, Some(response)),
                Ok(None) => {}
                Err(error) => {
                    self.response = Some(response);
                    let cause = crate::support::with_causes(&error.without_url());
                    return Err(ServerError::refusal(format!("the download broke off ({cause})")).into());
                }
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}
