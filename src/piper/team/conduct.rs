//! Piper's own Pi, in a terminal or without one, and the upkeep that goes on beside it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};

use super::Team;
use super::converse::Meter;
use super::tools::Tools;
use crate::base::{Error, Result};
use crate::pi::bridge::{Level, Peer};
use crate::pi::rpc::{self, Client, Event, Events};
use crate::pi::{self, Agent};
use crate::piper::state::{Change, Run};
use crate::piper::{locked, view};
use crate::sandbox::{Outcome, Share};

/// How often the panel's clocks move, and what was only observed is saved.
const TICK: Duration = Duration::from_secs(1);

/// Receives a line about each step of a change that runs without a terminal.
pub type Narration = dyn Fn(String) + Send + Sync;

impl Team {
    fn piper(self: &Arc<Self>, meter: Arc<Meter>) -> (Arc<Tools>, Agent) {
        let tools = Arc::new(Tools { team: self.clone(), plan_expanded: AtomicBool::new(false) });
        let store = &self.ledger.store;
        let agent = Agent {
            args: vec!["--continue".into()],
            route: Some(self.ledger.read(|change| change.mode.piper.clone())),
            session_dir: Some(store.conversation()),
            label: Some(store.id.clone()),
            home: Some(self.home("piper")),
            shares: vec![Share::read(store.evidence())],
            handlers: vec![tools.clone(), meter, self.source.clone()],
            ..Agent::default()
        };
        self.warm_benches();
        (tools, agent)
    }

    /// Runs Piper in Pi's TUI until the user leaves.
    pub async fn attend(self: &Arc<Self>) -> Result<Outcome> {
        let attended = async {
            let ((tools, agent), launcher) = (self.piper(Meter::new(self)), &self.launcher);
            let policy = self.reading(&launcher.config.roles.piper)?;
            let running = pi::start(&launcher.settings, &launcher.runtime, &policy, agent).await?;
            let peer = running.peer();
            let warn = |problem: String| peer.notify(Level::Error, &problem);
            let steward = async {
                let stop = self.steward(&warn, || {
                    self.take_reports().into_iter().for_each(|(run, report)| peer.follow_up(&run, report));
                    tools.show_panel(&peer);
                });
                peer.fail(stop.await);
                std::future::pending().await
            };
            tokio::select! { outcome = running.wait() => outcome, never = steward => never }
        };
        let outcome = attended.await;
        self.close().await.and(outcome)
    }

    /// Gives Piper `request`, and returns its last words once it and all its runs have settled.
    pub async fn run_to_rest(self: &Arc<Self>, request: &str, narrate: &Narration) -> Result<String> {
        let ran = async {
            let [mut interrupt, mut terminate, mut hangup] = [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                signal(SignalKind::hangup())?,
            ];
            let meter = Meter::new(self);
            let (agent, launcher) = (self.piper(meter.clone()).1, &self.launcher);
            let policy = self.reading(&launcher.config.roles.piper)?;
            let (client, events, running) =
                rpc::start(&launcher.settings, &launcher.runtime, &policy, agent).await?;
            let signaller = running.signaller();
            let mut told = HashMap::new();
            let mut tell_changes = |narrate: &dyn Fn(String)| {
                self.ledger.read(|change| {
                    let news = change
                        .runs
                        .iter()
                        .filter(|run| told.insert(run.id.clone(), run.state) != Some(run.state));
                    news.for_each(|run| narrate(view::run(change, run)));
                });
            };
            tell_changes(&drop);
            let work = async {
                let stopped = |_| Err(Error::new("stopped by a signal; all work is saved"));
                let answer = tokio::select! {
                    biased;
                    stop = self.steward(narrate, || tell_changes(narrate)) => Err(stop),
                    answer = self.until_rest(&client, events, request, narrate) => answer,
                    error = meter.stalled() => Err(error),
                    got = interrupt.recv() => stopped(got),
                    got = terminate.recv() => stopped(got),
                    got = hangup.recv() => stopped(got),
                };
                signaller.kill();
                answer
            };
            let (answer, outcome) = tokio::join!(work, running.wait());
            outcome.and(answer)
        };
        let answer = ran.await;
        self.close().await.and(answer)
    }

    async fn until_rest(
        &self,
        client: &Client,
        mut events: Events,
        request: &str,
        narrate: &Narration,
    ) -> Result<String> {
        let reports = || self.take_reports().into_iter().map(|(_, report)| report).collect::<Vec<_>>();
        let mut messages = reports();
        messages.push(request.into());
        loop {
            client.prompt(&messages.join("\n\n")).await?;
            let answer = loop {
                match events.next().await? {
                    Event::Tool { name, detail } => {
                        narrate(format!("Piper: {name} {detail}").trim_end().into())
                    }
                    Event::Replied { .. } => {}
                    Event::Settled(answer) => break answer?,
                }
            };
            let mut changes = self.ledger.watch();
            loop {
                let busy = changes.borrow_and_update().runs.iter().any(Run::is_active);
                messages = reports();
                match (messages.is_empty(), busy) {
                    (false, _) => break,
                    (true, false) => return Ok(answer),
                    (true, true) => changes.changed().await?,
                }
            }
        }
    }

    /// Calls `refresh` whenever something happens, and keeps the state saved. Ends only when the
    /// budget is reached.
    async fn steward(&self, warn: &(dyn Fn(String) + Sync), mut refresh: impl FnMut()) -> Error {
        let (mut changes, mut ticks, mut last_problem) = (self.ledger.watch(), interval(TICK), None);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Err(stop) = self.ledger.read(Change::require_budget) {
                return stop;
            }
            refresh();
            tokio::select! {
                _ = changes.changed() => {}
                _ = ticks.tick() => {
                    let problem = self.ledger.flush().err();
                    problem.iter().filter(|_| last_problem.is_none()).for_each(|error| warn(error.to_string()));
                    last_problem = problem;
                }
            }
        }
    }
}

impl Tools {
    pub fn show_panel(&self, peer: &Peer) {
        let (expanded, activity) =
            (self.plan_expanded.load(Ordering::Relaxed), locked(&self.team.activity).clone());
        let mut lines = self.team.ledger.read(|change| view::panel(change, expanded));
        lines.extend(activity);
        peer.widget(lines);
    }
}
