//! One Pi with no terminal: a prompt goes in, and its last words come out.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Team;
use super::command::incidents;
use crate::bail;
use crate::base::{Context, Error, Result, text};
use crate::pi::bridge::{self, Handler, ModelRequest, Offer, Peer, Reply};
use crate::pi::rpc::{self, Client, Event, Events};
use crate::pi::{Agent, Running};
use crate::piper::state::{Change, Origin, Run, RunState};
use crate::piper::{clip, locked};
use crate::profile::Policy;

const LARGEST_LOG: u64 = 16 << 20;
const LONGEST_LOG_ENTRY: usize = 8000;
const VANISHED: &str =
    "it crashed or was killed, as when Docker stops its containers; `pis doctor` checks the engine";

/// What a run is given once its Pi is up.
pub struct Assignment {
    pub prompt: String,
    pub origin: Option<Origin>,
}

/// A Pi that is up, on a confirmed route, and has had no prompt.
pub struct Started {
    pub client: Client,
    pub running: Running,
    events: Events,
    meter: Arc<Meter>,
}

/// Watches one Pi's model requests: what they cost and how long they take. It lets none out once
/// the budget is reached.
pub struct Meter {
    team: Arc<Team>,
    /// Never set for Piper.
    run: OnceLock<String>,
    awaiting_reply: watch::Sender<bool>,
}

impl Meter {
    pub fn new(team: &Arc<Team>) -> Arc<Self> {
        Arc::new(Self { team: team.clone(), run: OnceLock::new(), awaiting_reply: Default::default() })
    }

    /// Ends if the model keeps a request waiting for too long.
    pub async fn stalled(&self) -> Error {
        let (limit, mut awaiting) = (self.team.launcher.config.limits.reply, self.awaiting_reply.subscribe());
        loop {
            let _ = awaiting.wait_for(|awaiting| *awaiting).await;
            if timeout(limit, awaiting.changed()).await.is_err() {
                return over_limit("the model did not answer", limit, "reply");
            }
        }
    }
}

impl Handler for Meter {
    fn offer(&self) -> Offer {
        Offer { checks_requests: true, ..Offer::default() }
    }

    fn event(&self, _: &Peer, event: &bridge::Event) {
        if let bridge::Event::Replied { tokens, cost } = *event {
            self.awaiting_reply.send_replace(false);
            match self.run.get() {
                Some(id) => self.team.ledger.observe_run(id, |run| run.usage.add(tokens, cost)),
                None => self.team.ledger.observe(|change| change.piper_usage.add(tokens, cost)),
            }
        }
    }

    fn before_request<'a>(&'a self, _: &'a Peer, _: &'a ModelRequest) -> Reply<'a, Option<String>> {
        Box::pin(async {
            self.team.ledger.read(Change::require_budget)?;
            self.awaiting_reply.send_replace(true);
            self.run.get().inspect(|id| self.team.ledger.observe_run(id, |run| run.step = "thinking".into()));
            Ok(None)
        })
    }
}

impl Team {
    pub(super) async fn start_pi(self: &Arc<Self>, policy: &Policy, mut agent: Agent) -> Result<Started> {
        let (launcher, meter) = (&self.launcher, Meter::new(self));
        agent.handlers.push(meter.clone());
        agent.handlers.push(self.source.worker());
        let (client, events, running) =
            rpc::start(&launcher.settings, &launcher.runtime, policy, agent).await?;
        Ok(Started { client, running, events, meter })
    }

    pub(super) async fn start_pi_of(
        self: &Arc<Self>,
        run: &Run,
        policy: &Policy,
        agent: Agent,
    ) -> Result<Started> {
        let session_dir = Some(self.ledger.store.run_file(&run.id, "session"));
        self.start_pi(policy, Agent { label: Some(run.id.clone()), session_dir, ..agent }).await
    }

    /// Returns once every process of the run is gone. What the sandbox did to it goes into `notes`.
    pub(super) async fn converse(
        &self,
        run: &Run,
        pi: Started,
        assignment: Assignment,
        notes: &mut Vec<String>,
    ) -> Result<String> {
        let (id, launcher) = (&run.id, &self.launcher);
        let Started { client, running, events, meter } = pi;
        meter.run.get_or_init(|| id.clone());
        let signaller = running.signaller();

        let work = async {
            let limit = launcher.config.limits.run;
            let answer = tokio::select! {
                biased;
                () = self.cancelled(id) => Err(Error::new("it was stopped")),
                answer = self.follow(id, &client, events, assignment) => answer,
                error = meter.stalled() => Err(error),
                () = sleep(limit) => Err(over_limit("it did not finish", limit, "run")),
            };
            locked(&self.clients).remove(id);
            signaller.kill();
            answer
        };
        let (answer, outcome) = tokio::join!(work, running.wait());
        let outcome = outcome?;
        notes.extend(incidents(&outcome));
        match answer {
            Err(error) if outcome.out_of_memory => {
                bail!("it was killed for going over the memory limit ({})", error.message; "PIS_MEMORY raises the limit")
            }
            answer => answer,
        }
    }

    async fn follow(
        &self,
        id: &str,
        client: &Client,
        mut events: Events,
        assignment: Assignment,
    ) -> Result<String> {
        let Assignment { prompt, origin } = assignment;
        self.ledger.commit(|change| {
            let run = change.run_mut(id)?;
            (run.state, run.origin) = (RunState::Running, origin);
            Ok(())
        })?;
        locked(&self.clients).insert(id.into(), client.clone());
        client.prompt(&prompt).await?;

        loop {
            match events.next().await.hint(|| VANISHED)? {
                Event::Tool { name, detail } => {
                    self.log(id, &format!("{name} {detail}"));
                    self.ledger.observe_run(id, |run| run.step = format!("{name} {detail}"));
                }
                Event::Replied { text, .. } => self.log(id, &text),
                Event::Settled(answer) => return answer,
            }
        }
    }

    /// Adds to what `piedpiper logs` shows. The run does not depend on it.
    pub(super) fn log(&self, id: &str, entry: &str) {
        let file = File::options().append(true).create(true).open(self.ledger.store.run_file(id, "log"));
        let has_room = |file: &File| file.metadata().is_ok_and(|found| found.len() < LARGEST_LOG);
        if let Some(mut file) = file.ok().filter(|file| !entry.trim().is_empty() && has_room(file)) {
            let entry = text::printable(&clip(entry.trim(), LONGEST_LOG_ENTRY)).replace('\n', "\n    ");
            let _ = writeln!(file, "{} {entry}", humantime::format_rfc3339_seconds(SystemTime::now()));
        }
    }
}

fn over_limit(what: &str, limit: Duration, key: &str) -> Error {
    Error::new(format!("{what} within {}", humantime::format_duration(limit)))
        .hint(format!("`{key}` under [limits] in piedpiper.toml allows longer"))
}
