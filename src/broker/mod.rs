//! A sandbox's only way out: a proxy that decides on each connection and lends model credentials.

mod address;
mod authority;
mod dial;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
pub mod log;
mod mask;
mod provider;
mod reply;
mod rules;
mod secret;
mod serve;
#[cfg(test)]
mod tests;
mod tunnel;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};

use crate::base::Result;
use crate::profile::{Host, HostPattern, NetworkMode};
pub use host::cryptography;
pub use log::{Log, Refusal};
pub use provider::{Endpoint, Loan, Provider, Source};
pub use rules::{LOCALHOST, Target, Verdict};
pub use secret::Secret;

/// Connections from one sandbox at a time. Each takes two of the usual 1,024 descriptors.
const CONNECTION_LIMIT: usize = 448;

pub struct Config {
    pub mode: NetworkMode,
    /// Counts in `Allowlist` and `Public` only.
    pub allow: Vec<HostPattern>,
    /// More of `allow`, one a line, read afresh before each refusal.
    pub allow_file: Option<PathBuf>,
    /// Reachable, even at a private address, in every mode but `None`.
    pub providers: Vec<Provider>,
    /// Receives each `CONNECT pis.internal:1`, in every mode.
    pub channel: Option<mpsc::Sender<Channel>>,
    pub log: Option<Log>,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection from the sandbox to the launcher itself.
pub type Channel = Box<dyn Stream>;

#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    config: Config,
    host: host::HostNetwork,
    authority: authority::Authority,
    record: log::Record,
    connections: Semaphore,
}

impl Broker {
    /// Opens no file and makes no key: each waits for its first use.
    pub fn new(config: Config) -> Self {
        Self::on(host::HostNetwork::from_env(), config)
    }

    fn on(host: host::HostNetwork, mut config: Config) -> Self {
        Self(Arc::new(Shared {
            record: log::Record::new(config.log.take()),
            authority: authority::Authority::default(),
            connections: Semaphore::new(CONNECTION_LIMIT),
            config,
            host,
        }))
    }

    /// The certificate that the sandbox must trust, if any provider needs its TLS ended here.
    pub fn authority_pem(&self) -> Result<Option<String>> {
        let lenders = self.0.config.reachable_providers().filter(|provider| !provider.loans.is_empty());
        let needed = lenders.flat_map(|provider| &provider.endpoints).any(|endpoint| endpoint.tls);
        needed.then(|| self.0.authority.pem()).transpose()
    }

    /// The ports on the host's loopback that the sandbox may reach, one entry for each port.
    pub fn loopback_targets(&self) -> Vec<(Host, u16)> {
        let config = &self.0.config;
        let endpoints = config.reachable_providers().flat_map(|provider| &provider.endpoints);
        let allowed = config.allow.iter().filter(|_| config.mode >= NetworkMode::Allowlist);
        let mut targets: Vec<_> = endpoints
            .map(|endpoint| (endpoint.target.host.clone(), endpoint.target.port))
            .chain(allowed.filter_map(|pattern| Some((pattern.host.clone(), pattern.port?))))
            .filter(|(host, _)| host.is_loopback())
            .collect();
        targets.sort_by_key(|(_, port)| *port);
        targets.dedup_by_key(|(_, port)| *port);
        targets
    }

    /// What was refused so far, first things first.
    pub fn refused(&self) -> Vec<Refusal> {
        self.0.record.refused()
    }
}

impl Config {
    fn reachable_providers(&self) -> impl Iterator<Item = &Provider> {
        self.providers.iter().filter(|_| self.mode != NetworkMode::None)
    }
}

/// What a broker with `config` would say to a connection. The name may be looked up, but nothing
/// is connected to.
pub async fn explain(config: &Config, host: &Host, port: u16) -> Verdict {
    let target = Target { host: host.clone(), port };
    match dial::plan(config, &host::HostNetwork::from_env(), &target, true).await {
        Ok(route) => Verdict { allowed: true, reason: route.grant.to_string(), fix: None },
        Err(dial::Failure::Refused(verdict)) => verdict,
        Err(dial::Failure::Unreachable(error)) => {
            Verdict { allowed: false, reason: error.message, fix: error.hint }
        }
    }
}
