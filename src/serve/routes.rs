//! Answers one request: checks the token, picks the route, reads the body, and hands the work to another thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{Method, Request, StatusCode, header};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::access::Token;
use super::limits::Limits;
use super::query::{Call, Protocol};
use super::reply::{self, Refusal, Reply};
use super::{Service, prometheus};

/// Scrapes have turns of their own, so that a server that is busy with queries can still be watched.
const SCRAPES: usize = 2;

/// How long a refused body is read and thrown away. Many clients read no answer until they have sent it all.
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub struct Routes {
    service: Arc<dyn Service>,
    token: Option<Token>,
    limits: Limits,
    queries: Arc<Semaphore>,
    scrapes: Arc<Semaphore>,
}

impl Routes {
    pub fn new(service: Arc<dyn Service>, token: Option<Token>, limits: Limits) -> Routes {
        let (queries, scrapes) = (Arc::new(Semaphore::new(limits.queries)), Arc::new(Semaphore::new(SCRAPES)));
        Routes { service, token, limits, queries, scrapes }
    }

    pub async fn respond(&self, mut request: Request<Incoming>, is_over_limit: bool) -> Reply {
        let outcome = self.route(&mut request, is_over_limit).await;
        if !request.body().is_end_stream() && !request.headers().contains_key(header::EXPECT) {
            let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = request.frame().await {} }).await;
        }
        outcome.unwrap_or_else(Refusal::into_reply)
    }

    async fn route(&self, request: &mut Request<Incoming>, is_over_limit: bool) -> Result<Reply, Refusal> {
        let path = request.uri().path();
        if path == "/healthz" {
            check_method(request.method(), false)?;
            return Ok(reply::json(r#"{"status":"ok"}"#));
        }
        self.check_token(request)?;
        if is_over_limit {
            return Err(Refusal::busy("connections"));
        }
        if path == "/metrics" {
            check_method(request.method(), false)?;
            return self.run(&self.scrapes, |service, _| Ok(prometheus::reply(&service.metrics()))).await;
        }
        let protocol = Protocol::of(path).ok_or_else(|| {
            let message = "no such route; there are /query/NAME, /drpc/NAME/ARGS, /healthz and /metrics";
            Refusal::new(StatusCode::NOT_FOUND, message)
        })?;
        check_method(request.method(), true)?;
        let body = if request.method() == Method::POST { self.read_body(request.body_mut()).await? } else { vec![] };
        let call = Call { protocol, uri: request.uri().clone(), body };
        self.run(&self.queries, move |service, deadline| call.answer(service, deadline)).await
    }

    fn check_token(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let message = match request.headers().get(header::AUTHORIZATION) {
            Some(given) if token.admits(given.as_bytes()) => return Ok(()),
            Some(_) => "wrong token; send the server's TRQ_TOKEN as `Authorization: Bearer TOKEN`",
            None => "a token is needed; send the server's TRQ_TOKEN as `Authorization: Bearer TOKEN`",
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, message).with_header(header::WWW_AUTHENTICATE, "Bearer"))
    }

    async fn read_body(&self, body: &mut Incoming) -> Result<Vec<u8>, Refusal> {
        let limit = self.limits.body_bytes;
        let read = async {
            let mut bytes = Vec::new();
            // The hint is what a `Content-Length` says is still to come.
            while body.size_hint().lower().saturating_add(bytes.len() as u64) <= limit as u64 {
                let Some(frame) = body.frame().await else { return Ok(bytes) };
                let frame = frame.map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))?;
                bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes")))
        };
        let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
        timeout(self.limits.read_time, read).await.map_err(late)?
    }

    /// Work that outlasts its deadline is answered for at once, but keeps its turn until it really ends.
    async fn run(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&dyn Service, Instant) -> Result<Reply, Refusal> + Send + 'static,
    ) -> Result<Reply, Refusal> {
        let Ok(Ok(turn)) = timeout(self.limits.queue_time, turns.clone().acquire_owned()).await else {
            return Err(Refusal::busy("queries"));
        };
        let (service, allowed) = (self.service.clone(), self.limits.query_time);
        let task = spawn_blocking(move || {
            let _turn = turn;
            work(&*service, Instant::now() + allowed)
        });
        match timeout(allowed, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => {
                let message = "trq has a bug that this request ran into; the server's standard error has more";
                Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message))
            }
            Err(_) => {
                Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the query took longer than {allowed:?}")))
            }
        }
    }
}

fn check_method(method: &Method, may_post: bool) -> Result<(), Refusal> {
    if method == Method::GET || method == Method::HEAD || (may_post && method == Method::POST) {
        return Ok(());
    }
    let allowed = if may_post { "GET, HEAD, POST" } else { "GET, HEAD" };
    let message = format!("this route takes {allowed}, and not {method}");
    Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(header::ALLOW, allowed))
}
