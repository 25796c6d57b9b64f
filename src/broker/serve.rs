//! The sandbox's side of the broker: accepts HTTP, and opens tunnels.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;

use super::dial::{self, Failure, Route};
use super::forward::Forwarder;
use super::log::Outcome;
use super::reply::{self, Reply, problem};
use super::{Broker, CONNECTION_LIMIT, Stream, Target, tunnel};
use crate::base::{Result, locked};
use crate::profile::Host;

/// The target that stands for the launcher itself.
const CHANNEL: &str = "pis.internal:1";
const HEAD_LIMIT: usize = 64 << 10;
/// How long a connection may wait before it has sent a whole request head.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// What a connection goes on to do once it has stopped speaking HTTP.
pub type Sequel = BoxFuture<'static, Result<()>>;

impl Broker {
    /// Serves one connection to the proxy: `CONNECT`, or requests for `http://` URLs.
    pub async fn serve_proxy(&self, client: TcpStream) {
        let Some((client, _permit)) = self.admit(client) else { return };
        let forwarder = Forwarder::new(self, false);
        serve_http(client, |request| self.proxy_request(&forwarder, request)).await;
    }

    /// Serves one connection to a port that mirrors `host` and `port` inside the sandbox.
    pub async fn serve_direct(&self, client: TcpStream, host: Host, port: u16) {
        let Some((client, _permit)) = self.admit(client) else { return };
        let target = Target { host, port };
        let served = match self.lending_tls(&target) {
            Some(tls) => self.intercept(client, &target, tls).await,
            None => match self.open(&target).await {
                Ok((server, early)) => {
                    tunnel::join((client, &[]), (server, &early)).await.map_err(Into::into)
                }
                // The protocol is unknown, so the only place to explain is the log.
                Err(_) => Ok(()),
            },
        };
        note_end(served);
    }

    fn admit(&self, client: TcpStream) -> Option<(TcpStream, SemaphorePermit<'_>)> {
        let Ok(permit) = self.0.connections.try_acquire() else {
            let reason = format!("more than {CONNECTION_LIMIT} connections at once");
            let head =
                format!("HTTP/1.1 503 pis: {reason}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = client.into_std().and_then(|mut client| client.write_all(head.as_bytes()));
            self.0.record.refuse("the broker", &reason, None);
            return None;
        };
        Some((client, permit))
    }

    async fn proxy_request(
        &self,
        forwarder: &Forwarder<'_>,
        request: Request<Incoming>,
    ) -> (Reply, Option<Sequel>) {
        let authority = request.uri().authority().map_or("", |authority| authority.as_str());
        let is_connect = request.method() == Method::CONNECT;
        if is_connect && authority == CHANNEL {
            return self.open_channel(request);
        }
        // A user name in a URL is no part of the target.
        let authority = authority.rsplit('@').next().unwrap_or_default();
        match (Target::parse(authority, (!is_connect).then_some(80)), request.uri().scheme_str()) {
            (Some(target), None) if is_connect => self.open_tunnel(target, request).await,
            (Some(target), Some("http")) if !is_connect => forwarder.forward(&target, request).await,
            _ => {
                let fix = "send CONNECT HOST:PORT, or a request for an http:// URL";
                (problem(StatusCode::BAD_REQUEST, "this is a proxy", Some(fix)), None)
            }
        }
    }

    fn open_channel(&self, request: Request<Incoming>) -> (Reply, Option<Sequel>) {
        let Some(receiver) = &self.0.config.channel else {
            return (problem(StatusCode::NOT_FOUND, "this sandbox has no channel", None), None);
        };
        let receiver = receiver.clone();
        let sequel = async move {
            let client = TokioIo::new(hyper::upgrade::on(request).await?);
            Ok(receiver.send(Box::new(client)).await?)
        };
        (reply::tunnel_open(), Some(Box::pin(sequel)))
    }

    async fn open_tunnel(&self, target: Target, request: Request<Incoming>) -> (Reply, Option<Sequel>) {
        let client = hyper::upgrade::on(request);
        let sequel: Sequel = if let Some(tls) = self.lending_tls(&target) {
            let broker = self.clone();
            Box::pin(async move { broker.intercept(TokioIo::new(client.await?), &target, tls).await })
        } else {
            let (server, from_server) = match self.open(&target).await {
                Ok(opened) => opened,
                Err(reply) => return (reply::last(*reply), None),
            };
            Box::pin(async move {
                let (client, from_client) = dial::unwrap_tcp(client.await?)?;
                Ok(tunnel::join((client, &from_client), (server, &from_server)).await?)
            })
        };
        (reply::tunnel_open(), Some(sequel))
    }

    /// If a credential is lent to `target`, whether it speaks TLS.
    fn lending_tls(&self, target: &Target) -> Option<bool> {
        let lenders = self.0.config.reachable_providers().filter(|provider| !provider.loans.is_empty());
        lenders.flat_map(|provider| provider.endpoints_at(target)).map(|endpoint| endpoint.tls).max()
    }

    /// Stands in for a provider, to see the headers of each request.
    async fn intercept(&self, client: impl Stream + 'static, target: &Target, tls: bool) -> Result<()> {
        let client: Box<dyn Stream> = if tls {
            let acceptor = self.0.authority.acceptor(&target.host)?;
            Box::new(dial::limited(async { Ok(acceptor.accept(client).await?) }).await?)
        } else {
            Box::new(client)
        };
        let forwarder = Forwarder::new(self, tls);
        serve_http(client, |request| forwarder.forward_if_addressed(target, request)).await;
        Ok(())
    }

    async fn open(&self, target: &Target) -> Result<(TcpStream, Bytes), Box<Reply>> {
        self.reach(target, true, |route| async move { route.connect().await }).await
    }

    /// Runs `connect` if the rules allow `target`, and records what came of it.
    pub(super) async fn reach<T, F: Future<Output = Result<T>>>(
        &self,
        target: &Target,
        secure: bool,
        connect: impl FnOnce(Route) -> F,
    ) -> Result<T, Box<Reply>> {
        let attempt = async {
            let route = dial::plan(&self.0.config, &self.0.host, target, secure).await?;
            Ok((route.grant.to_string(), connect(route).await?))
        };
        let record = |outcome, reason: &str| self.0.record.add(&target.to_string(), outcome, reason);
        match attempt.await {
            Ok((reason, connection)) => {
                record(Outcome::Allowed, &reason);
                Ok(connection)
            }
            Err(Failure::Refused(verdict)) => {
                self.0.record.refuse(&target.to_string(), &verdict.reason, verdict.fix.as_deref());
                let what = format!("refused {target}: {}", verdict.reason);
                Err(problem(StatusCode::FORBIDDEN, &what, verdict.fix.as_deref()).into())
            }
            Err(Failure::Unreachable(error)) => {
                record(Outcome::Failed, &error.message);
                let what = format!("cannot reach {target}: {}", error.message);
                Err(problem(StatusCode::BAD_GATEWAY, &what, error.hint.as_deref()).into())
            }
        }
    }
}

/// Answers each request on `client`, then runs the sequel of the last, if it has one.
async fn serve_http<F>(client: impl Stream + 'static, answer: impl Fn(Request<Incoming>) -> F + Sync)
where
    F: Future<Output = (Reply, Option<Sequel>)> + Send,
{
    let last_sequel = Mutex::new(None);
    let service = service_fn(|request| {
        let (answer, last_sequel) = (answer(request), &last_sequel);
        async move {
            let (reply, sequel) = answer.await;
            *locked(last_sequel) = sequel;
            Ok::<_, Infallible>(reply)
        }
    });
    let served = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_header_size(HEAD_LIMIT)
        .max_buf_size(2 * HEAD_LIMIT)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
    let sequel = locked(&last_sequel).take();
    match (served, sequel) {
        (Ok(()), Some(sequel)) => note_end(sequel.await),
        (served, _) => note_end(served.map_err(Into::into)),
    }
}

/// Either end may hang up at any time, and the other sees that for itself.
fn note_end(served: Result<()>) {
    if let Err(error) = served {
        tracing::debug!("a brokered connection ended: {error}");
    }
}
