//! The launcher's side of a sandbox's network: the broker's ports, and the published ones.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::RunDir;
use super::protocol::BROKER;
use crate::base::{Context, Project, Result, Settings};
use crate::broker::{self, Broker, LOCALHOST};
use crate::profile::{Host, Policy};

pub(super) fn logs_dir(settings: &Settings) -> PathBuf {
    settings.data_dir.join("logs")
}

/// The record of what sandboxes in `project` reached and were refused.
pub fn log_file(settings: &Settings, project: &Path) -> PathBuf {
    logs_dir(settings).join(format!("{}.jsonl", Project::at(project).key))
}

/// The file in a launch's directory that `pis allow` adds hosts to.
pub fn allow_file(run_dir: &Path) -> PathBuf {
    run_dir.join("allow")
}

/// The broker's rules for `policy`, before any provider is added.
pub fn broker_config(settings: &Settings, policy: &Policy, run: Option<&RunDir>) -> broker::Config {
    let path = log_file(settings, &policy.project);
    broker::Config {
        mode: policy.network.value,
        allow: policy.allow.iter().map(|rule| rule.value.clone()).collect(),
        allow_file: run.map(|run| allow_file(run.path())),
        providers: Vec::new(),
        channel: None,
        log: run.map(|run| broker::Log { path, run: run.id().to_owned(), profile: policy.name.clone() }),
    }
}

/// Dropping it closes every port and connection.
pub struct Network {
    broker: Broker,
    tasks: JoinSet<()>,
    visitors: mpsc::Receiver<TcpStream>,
    /// Connections to published ports, each waiting for a socket inside.
    waiting: VecDeque<TcpStream>,
}

impl Network {
    pub fn new(broker: Broker, policy: &Policy) -> Result<Self> {
        let (arrivals, visitors) = mpsc::channel(16);
        let mut network = Self { broker, tasks: JoinSet::new(), visitors, waiting: VecDeque::new() };
        for rule in &policy.publish {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, rule.value))
                .context(|| format!("cannot publish port {} ({})", rule.value, rule.origin))
                .hint(|| "stop what is using that port, or publish another")?;
            let arrivals = arrivals.clone();
            network.accept(listener.into(), move |visitor| {
                let arrivals = arrivals.clone();
                async move { drop(arrivals.send(visitor).await) }
            })?;
        }
        Ok(network)
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// The addresses inside at which the host's allowed loopback ports appear.
    pub fn mirrored(&self) -> Vec<SocketAddr> {
        let addresses = |(host, port)| match host {
            Host::Address(address) if !LOCALHOST.contains(&address) => vec![SocketAddr::new(address, port)],
            _ => LOCALHOST.map(|address| SocketAddr::new(address, port)).to_vec(),
        };
        self.broker.loopback_targets().into_iter().flat_map(addresses).collect()
    }

    /// Answers on the listeners that init opened inside.
    pub fn serve(&mut self, listeners: impl Iterator<Item = (SocketAddr, OwnedFd)>) -> Result<()> {
        let targets = self.broker.loopback_targets();
        for (address, listener) in listeners {
            let broker = self.broker.clone();
            let target =
                targets.iter().find(|(_, port)| address != BROKER && *port == address.port()).cloned();
            self.accept(listener, move |client| {
                let (broker, target) = (broker.clone(), target.clone());
                async move {
                    match target {
                        Some((host, port)) => broker.serve_direct(client, host, port).await,
                        None => broker.serve_proxy(client).await,
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Answers a connection that init made on the sandbox's behalf.
    pub fn serve_connection(&mut self, client: OwnedFd) {
        let broker = self.broker.clone();
        self.spawn(async move {
            tune(&client);
            let client = std::net::TcpStream::from(client);
            if let Ok(client) = client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client)) {
                broker.serve_proxy(client).await;
            }
        });
    }

    /// Waits for a connection to a published port. [`Self::admit`] must follow, in the same order.
    pub async fn visitor(&mut self) {
        match self.visitors.recv().await {
            Some(visitor) => self.waiting.push_back(visitor),
            None => std::future::pending().await,
        }
    }

    /// Joins the next visitor to the same port inside, through one of `sockets`.
    pub fn admit(&mut self, sockets: Vec<OwnedFd>) {
        let Some(mut visitor) = self.waiting.pop_front() else { return };
        let Ok(port) = visitor.local_addr().map(|address| address.port()) else { return };
        self.spawn(async move {
            for (socket, address) in sockets.into_iter().zip(LOCALHOST) {
                if let Ok(mut server) =
                    TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await
                {
                    let _ = server.set_nodelay(true);
                    let _ = tokio::io::copy_bidirectional(&mut visitor, &mut server).await;
                    return;
                }
            }
        });
    }

    fn accept<F>(&mut self, listener: OwnedFd, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tune(&listener);
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        self.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(connections.spawn(serve(client))),
                    // Out of descriptors, until a connection ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(())
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task);
    }
}

/// A listener's connections inherit these. They are all on loopback, where a default such as BBR spends
/// its time on pacing timers.
fn tune(socket: &OwnedFd) {
    let _ = setsockopt(socket, sockopt::TcpNoDelay, &true);
    let _ = setsockopt(socket, sockopt::TcpCongestion, &"reno".into());
}
