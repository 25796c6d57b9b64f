//! The running controller: Piper, its Workers and the Reviewer.

mod checks;
mod command;
mod conduct;
mod converse;
pub mod graph;
mod mail;
mod prompts;
mod review;
mod schema;
mod spare;
mod tools;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use mail::Mail;

use super::feature::Feature;
use super::ledger::Ledger;
use super::state::{Change, Run, RunState, outside_git};
use super::{Launcher, blocking, locked};
use crate::bail;
use crate::base::{Result, files};
use crate::operator::Source;
use crate::pi::rpc::Client;
use crate::profile::Policy;

pub struct Team {
    pub(super) ledger: Arc<Ledger>,
    launcher: Arc<Launcher>,
    feature: Option<Feature>,
    mail: Mail,
    /// Lets Operator attach to Piper, and through it to any run.
    source: Arc<Source>,
    /// The runs that can be steered.
    clients: Mutex<HashMap<String, Client>>,
    /// Held by whoever is using the verify bench. It names the head that has run there, if only one has.
    verifying: tokio::sync::Mutex<Option<String>>,
    spare: Mutex<Option<spare::Spare>>,
    graph: graph::Graph,
    /// What the controller itself is busy with, for the panel.
    activity: Mutex<Option<String>>,
    closing: AtomicBool,
}

impl Team {
    pub(super) fn new(
        launcher: Arc<Launcher>,
        ledger: Arc<Ledger>,
        feature: Option<Feature>,
    ) -> Result<Self> {
        Ok(Self {
            mail: Mail::open(&ledger.store)?,
            source: Source::new(&launcher.settings),
            ledger,
            launcher,
            feature,
            clients: Mutex::default(),
            verifying: Default::default(),
            spare: Mutex::default(),
            graph: Default::default(),
            activity: Mutex::default(),
            closing: AtomicBool::new(false),
        })
    }

    pub fn change(&self) -> Change {
        self.ledger.read(Change::clone)
    }

    pub(super) fn feature(&self) -> Result<&Feature> {
        self.feature.as_ref().ok_or_else(outside_git)
    }

    /// Runs `work` off the runtime. It finishes even if the caller is dropped.
    async fn with_feature<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Feature) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let team = self.clone();
        blocking(move || work(team.feature()?)).await
    }

    /// The policy of a role that reads the change's files.
    fn reading(&self, profile: &str) -> Result<Policy> {
        let (checkout, workspace) =
            self.ledger.read(|change| (change.directory.clone(), change.workspace().clone()));
        self.launcher.reading(profile, &checkout, &workspace)
    }

    /// The policy of a role that writes `directory`.
    fn writing(&self, profile: &str, directory: &std::path::Path) -> Result<Policy> {
        let repo = &self.feature()?.repo;
        self.launcher.writing(profile, &repo.root, directory, &repo.object_dirs()?)
    }

    /// The private home of a role that has no bench.
    fn home(&self, role: &str) -> PathBuf {
        self.ledger.store.benches().join(format!("{role}-home"))
    }

    fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }

    /// Queues `run`, and starts it if it may.
    fn enqueue(self: &Arc<Self>, run: Run, prompt: &str) -> Result<Run> {
        let id = run.id.clone();
        self.ledger.store.write_run_file(&id, "prompt", prompt)?;
        self.ledger.commit(|change| change.enqueue(run)).inspect_err(|_| {
            let _ = files::remove_tree(&self.ledger.store.run_file(&id, ""));
        })?;
        self.start_runs();
        self.ledger.run(&id)
    }

    /// Starts every run that may. Each is saved before it is given its prompt.
    fn start_runs(self: &Arc<Self>) {
        while !self.is_closing() && self.ledger.read(|change| change.next_to_start().is_some()) {
            let (mut started, mut warm) = (None, Vec::from_iter(self.spare_bench()));
            warm.extend(self.feature.iter().flat_map(Feature::warm_benches));
            self.ledger.observe(|change| started = change.start_next(&warm));
            started.into_iter().for_each(|run| drop(tokio::spawn(self.clone().drive(run))));
        }
    }

    /// Gets writers' benches and a spare ready in the background. A failure shows when one is needed.
    fn warm(self: &Arc<Self>) {
        let _ = self.start_spare();
        self.warm_benches();
    }

    fn warm_benches(self: &Arc<Self>) {
        let team = self.clone();
        tokio::task::spawn_blocking(move || -> Result<()> {
            let feature = team.feature()?;
            for number in 0..team.ledger.read(|change| change.max_workers) {
                feature.warm(number, &team.launcher.settings, || !team.is_closing())?;
            }
            Ok(())
        });
    }

    async fn steer(&self, id: &str, message: &str) -> Result<String> {
        self.until_run(id, |run| run.state != RunState::Starting).await;
        let (store, state) = (&self.ledger.store, self.ledger.run(id)?.state);
        let client = locked(&self.clients).get(id).cloned();
        match client {
            Some(client) if state == RunState::Running => client.prompt(message).await?,
            _ if state == RunState::Queued => {
                store.write_run_file(
                    id,
                    "prompt",
                    &format!("{}\n\n{message}", store.read_run_file(id, "prompt")?),
                )?;
            }
            _ => bail!("{id} is {state}, so it takes no message"),
        }
        Ok(format!("Sent to {id}."))
    }

    async fn cancel(&self, id: &str, reason: &str) -> Result<String> {
        let run = self.ledger.run(id)?;
        if !run.is_active() {
            bail!("{id} is already {}", run.state);
        }
        self.ledger.observe_run(id, |run| run.cancel(reason));
        self.until_run(id, |run| !run.is_active()).await;
        Ok(format!("{id} is {}.", self.ledger.run(id)?.state))
    }

    async fn until_run(&self, id: &str, holds: impl Fn(&Run) -> bool) {
        self.ledger.until(|change| change.run(id).ok().is_none_or(&holds)).await;
    }

    async fn cancelled(&self, id: &str) {
        self.until_run(id, |run| run.state == RunState::Cancelling).await;
    }

    /// Shows `activity` in the panel for as long as the returned value lives.
    fn busy(&self, activity: String) -> impl Drop {
        struct Busy<'a>(&'a Mutex<Option<String>>);
        impl Drop for Busy<'_> {
            fn drop(&mut self) {
                *locked(self.0) = None;
            }
        }
        *locked(&self.activity) = Some(activity);
        Busy(&self.activity)
    }

    /// Interrupts what is active, keeps its work, and reclaims the directories of a finished change.
    async fn close(self: &Arc<Self>) -> Result<()> {
        self.closing.store(true, Ordering::Relaxed);
        self.ledger.observe(|change| change.stop_all("piedpiper was closed"));
        self.ledger.until(|change| !change.runs.iter().any(Run::is_active)).await;
        let _idle = tokio::join!(self.verifying.lock(), self.graph.idle(), self.end_spares());
        let team = self.clone();
        blocking(move || {
            team.feature.iter().for_each(Feature::rest);
            team.ledger.flush()?;
            // What cannot be reclaimed now is listed by `piedpiper clean`, with the reason.
            let _ = super::clean::reclaim_finished(&team.ledger);
            Ok(())
        })
        .await
    }
}
