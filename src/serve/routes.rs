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
use super::body::AnswerBudget;
use super::limits::Limits;
use super::query::{Protocol, QueryCall};
use super::reply::{self, HttpError, Reply};
use super::{Service, prometheus};
use crate::support::secrets::Secrets;

/// Scrapes have permits of their own, so that a server that is busy with queries can still be watched.
const MAX_SCRAPES: usize = 2;

/// How long a refused body is read and thrown away. Many clients read no answer until they have sent it all.
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub struct Routes {
    service: Arc<dyn Service>,
    secrets: Secrets,
    token: Option<Token>,
    limits: Limits,
    query_permits: Arc<Semaphore>,
    scrape_permits: Arc<Semaphore>,
    pub answer_budget: Arc<AnswerBudget>,
}

impl Routes {
    pub fn new(service: Arc<dyn Service>, secrets: Secrets, token: Option<Token>, limits: Limits) -> Routes {
        let query_permits = Arc::new(Semaphore::new(limits.queries));
        let scrape_permits = Arc::new(Semaphore::new(MAX_SCRAPES));
        let answer_budget = Arc::new(AnswerBudget::new(service.answer_memory(), limits.answer_bytes));
        Routes { service, secrets, token, limits, query_permits, scrape_permits, answer_budget }
    }

    /// `is_over_limit` says that the connection is one too many, and may only ask for `/healthz`.
    pub async fn respond(&self, mut request: Request<Incoming>, is_over_limit: bool) -> Reply {
        let outcome = self.route(&mut request, is_over_limit).await;
        if !request.body().is_end_stream() && !request.headers().contains_key(header::EXPECT) {
            let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = request.frame().await {} }).await;
        }
        outcome.unwrap_or_else(|error| error.into_reply(&self.secrets))
    }

    async fn route(&self, request: &mut Request<Incoming>, is_over_limit: bool) -> Result<Reply, HttpError> {
        let path = request.uri().path();
        if path == "/healthz" {
            check_method(request.method(), false)?;
            return Ok(reply::json(r#"{"status":"ok"}"#.to_owned()));
        }
        self.check_token(request)?;
        if is_over_limit {
            return Err(HttpError::busy("connections"));
        }
        if path == "/metrics" {
            check_method(request.method(), false)?;
            let secrets = self.secrets.clone();
            let scrape = move |service: &dyn Service, _| Ok(prometheus::reply(&service.metrics(), &secrets));
            return self.run_on_pool(&self.scrape_permits, scrape).await;
        }
        let protocol = Protocol::of(path).ok_or_else(|| {
            let message = "no such route; there are /query/NAME, /drpc/NAME/ARGS, /healthz and /metrics";
            HttpError::new(StatusCode::NOT_FOUND, message)
        })?;
        check_method(request.method(), true)?;
        let body = if request.method() == Method::POST { self.read_body(request.body_mut()).await? } else { vec![] };
        let call = QueryCall { protocol, uri: request.uri().clone(), body };
        let budget = self.answer_budget.clone();
        self.run_on_pool(&self.query_permits, move |service, deadline| call.answer(service, budget, deadline)).await
    }

    fn check_token(&self, request: &Request<Incoming>) -> Result<(), HttpError> {
        let Some(token) = &self.token else { return Ok(()) };
        let message = match request.headers().get(header::AUTHORIZATION) {
            Some(given) if token.matches_header(given.as_bytes()) => return Ok(()),
            Some(_) => "wrong token; send the server's TRQ_TOKEN as `Authorization: Bearer TOKEN`",
            None => "a token is needed; send the server's TRQ_TOKEN as `Authorization: Bearer TOKEN`",
        };
        Err(HttpError::new(StatusCode::UNAUTHORIZED, message).with_header(header::WWW_AUTHENTICATE, "Bearer"))
    }

    async fn read_body(&self, body: &mut Incoming) -> Result<Vec<u8>, HttpError> {
        let limit = self.limits.body_bytes;
        let read = async {
            let mut bytes = Vec::new();
            // The hint is what a `Content-Length` says is still to come.
            while body.size_hint().lower().saturating_add(bytes.len() as u64) <= limit as u64 {
                let Some(frame) = body.frame().await else { return Ok(bytes) };
                let frame = frame.map_err(|error| HttpError::bad_request(format!("cannot read the body: {error}")))?;
                bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes")))
        };
        let late = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
        timeout(self.limits.read_time, read).await.map_err(late)?
    }

    /// If the work outlasts its deadline, the client gets an error at once, but the work keeps its permit until it really ends.
    async fn run_on_pool(
        &self,
        permits: &Arc<Semaphore>,
        work: impl FnOnce(&dyn Service, Instant) -> Result<Reply, HttpError> + Send + 'static,
    ) -> Result<Reply, HttpError> {
        let Ok(Ok(permit)) = timeout(self.limits.queue_time, permits.clone().acquire_owned()).await else {
            return Err(HttpError::busy("queries"));
        };
        let service = self.service.clone();
        let allowed = self.limits.query_time;
        let task = spawn_blocking(move || {
            let _permit = permit;
            work(&*service, Instant::now() + allowed)
        });
        match timeout(allowed, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_panic)) => {
                let message = "trq has a bug that this request ran into; the server's standard error has more";
                Err(HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, message))
            }
            Err(_elapsed) => {
                Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, format!("the query took longer than {allowed:?}")))
            }
        }
    }
}

fn check_method(method: &Method, may_post: bool) -> Result<(), HttpError> {
    if method == Method::GET || method == Method::HEAD || (may_post && method == Method::POST) {
        return Ok(());
    }
    let allowed = if may_post { "GET, HEAD, POST" } else { "GET, HEAD" };
    let message = format!("this route takes {allowed}, and not {method}");
    Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(header::ALLOW, allowed))
}
