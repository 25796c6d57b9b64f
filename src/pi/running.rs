//! The caller's hold on a running Pi.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Runtime;
use super::bridge::{Peer, Server};
use super::view::View;
use crate::base::Result;
use crate::broker::Channel;
use crate::sandbox::{self, Outcome, Signal, Signaller};

/// How long Pi gets to exit in good order.
const GRACE: Duration = Duration::from_secs(10);
/// How long its last words get to arrive.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Dropping it kills Pi.
pub struct Running {
    sandbox: sandbox::Running,
    peer: Peer,
    bridge: JoinSet<()>,
    view: Option<View>,
    notices: Vec<String>,
    /// Keeps an update from removing Pi's files.
    _runtime: Runtime,
}

impl Running {
    pub(super) fn new(
        sandbox: sandbox::Running,
        server: Server,
        connections: mpsc::Receiver<Channel>,
        view: Option<View>,
        notices: Vec<String>,
        _runtime: Runtime,
    ) -> Self {
        let (peer, mut bridge) = (server.peer(), JoinSet::new());
        bridge.spawn(server.serve(connections));
        Self { sandbox, peer, bridge, view, notices, _runtime }
    }

    pub fn peer(&self) -> Peer {
        self.peer.clone()
    }

    pub fn signaller(&self) -> Signaller {
        self.sandbox.signaller()
    }

    /// Changes what `pis ps` and `pis operator` call it.
    pub fn relabel(&self, label: &str) -> Result<()> {
        self.sandbox.relabel(label)
    }

    /// What the sandbox was not given. The terminal interface shows these by itself.
    pub(super) fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Returns once every process has gone, with the error of [`Peer::fail`] if there was one.
    pub async fn wait(self) -> Result<Outcome> {
        Ok(self.wait_with_notices().await?.0)
    }

    /// Kills Pi, and then is as [`Running::wait`].
    pub async fn end(self) -> Result<Outcome> {
        self.signaller().kill();
        self.wait().await
    }

    /// As [`Running::wait`], with what the user should now be told.
    pub async fn wait_with_notices(mut self) -> Result<(Outcome, Vec<String>)> {
        let (signaller, mut stop) = (self.signaller(), self.peer.stop_requests());
        let stop_on_request = async {
            let _ = stop.wait_for(Option::is_some).await;
            signaller.signal(Signal::SIGTERM);
            tokio::time::sleep(GRACE).await;
            signaller.kill();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.sandbox.wait() => outcome?,
            never = stop_on_request => never,
        };
        let _ = tokio::time::timeout(LAST_WORDS, self.bridge.join_next()).await;
        // What was left out may be why it failed. Of a broken file, Pi itself would always warn.
        let faults = self.view.as_ref().map_or(&[][..], |view| &view.faults);
        self.notices.retain(|notice| outcome.status.code() == Some(1) || faults.contains(notice));
        if let Some(view) = self.view
            && let Err(error) = tokio::task::spawn_blocking(move || view.keep_changes()).await?
        {
            self.notices.push(format!("the preferences changed in Pi were not saved: {error}"));
        }
        let requested = stop.borrow().clone();
        requested.map_or(Ok((outcome, self.notices)), Err)
    }
}
