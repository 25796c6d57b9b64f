//! Driving a Pi that has no terminal.

mod client;
mod events;

use tokio::net::unix::pipe::{Receiver, Sender};

#[cfg(any(test, fuzzing))]
pub(super) use client::connect;
pub use client::{Client, Events};
pub use events::Event;

use super::{Agent, Route, Running, Runtime};
use crate::base::{Result, Settings};
use crate::profile::Policy;
use crate::sandbox::Stdio;

/// Starts Pi in RPC mode. With a route, returns only once that has been confirmed.
pub async fn start(
    settings: &Settings,
    runtime: &Runtime,
    policy: &Policy,
    mut agent: Agent,
) -> Result<(Client, Events, Running)> {
    let (stdin, stdout, stderr) = (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
    agent.stdio = Stdio::Fds([stdin.0.into(), stdout.1.into(), stderr.1.into()]);
    // Only this client can change the model, so the route need not be held.
    let route = agent.route.take();
    agent
        .args
        .splice(..0, ["--mode".into(), "rpc".into()].into_iter().chain(route.iter().flat_map(Route::args)));
    let running = super::start(settings, runtime, policy, agent).await?;
    let (client, events) = client::connect(
        Sender::from_owned_fd(stdin.1.into())?,
        Receiver::from_owned_fd(stdout.0.into())?,
        Receiver::from_owned_fd(stderr.0.into())?,
    );
    if let Some(route) = route
        && let Err(mut error) = client.confirm_route(&route).await
    {
        let agent_dir = settings.agent_dir.to_string_lossy();
        let explains = |notice: &&String| notice.starts_with(&route.provider) || notice.contains(&*agent_dir);
        error.message.extend(running.notices().iter().filter(explains).map(|notice| format!("\n{notice}")));
        running.end().await?;
        return Err(error);
    }
    Ok((client, events, running))
}
