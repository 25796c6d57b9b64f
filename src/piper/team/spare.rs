//! The next writer's bench and Pi, made ready while Piper thinks.
//!
//! A spare is started just as a writer is, at the head, and then waits for its prompt. A writer takes
//! it over only if starting afresh would give the same.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedMutexGuard, oneshot};

use super::Team;
use super::converse::Started;
use crate::base::clock::Moment;
use crate::base::{Result, files, locked};
use crate::git::work::Oid;
use crate::pi::Agent;
use crate::piper::state::{Change, Role, Run, Scope};
use crate::profile::{Engine, Policy};
use crate::sandbox::SPARE;

pub struct Spare {
    bench: usize,
    head: Oid,
    ready: oneshot::Receiver<Ready>,
}

struct Ready {
    pi: Started,
    policy: Policy,
    scope: Arc<OnceLock<Scope>>,
    session: PathBuf,
    began: Moment,
    _tenancy: OwnedMutexGuard<()>,
}

impl Spare {
    /// Its processes end in the background, and hold the bench until then.
    fn dismiss(mut self) {
        self.ready.close();
        if let Ok(ready) = self.ready.try_recv() {
            tokio::spawn(ready.end());
        }
    }
}

impl Ready {
    async fn end(self) {
        let _ = self.pi.running.end().await;
    }
}

/// A change with no writer so far may never have one, and work that is under way will move the head.
fn wants_spare(change: &Change) -> bool {
    let mut writers = change.runs.iter().filter(|run| run.role == Role::Writer).peekable();
    writers.peek().is_some()
        && writers.all(|run| !run.is_active() && run.bench.is_none() && run.pending().is_none())
}

impl Team {
    /// The bench of a spare that is still of use. Any other spare is dismissed.
    pub(super) fn spare_bench(&self) -> Option<usize> {
        let (feature, mut spare) = (self.feature.as_ref()?, locked(&self.spare));
        let is_stale = |spare: &mut Spare| {
            self.is_closing() || feature.branch().is_ok_and(|branch| branch.head != spare.head)
        };
        if let Some(stale) = spare.take_if(is_stale) {
            stale.dismiss();
        }
        spare.as_ref().map(|spare| spare.bench)
    }

    pub(super) fn start_spare(self: &Arc<Self>) -> Result<()> {
        if self.spare_bench().is_some() || self.is_closing() || !self.ledger.read(wants_spare) {
            return Ok(());
        }
        let feature = self.feature()?;
        let mut benches = 0..self.ledger.read(|change| change.max_workers);
        let vacant = |number| Some((number, feature.bench(number).tenancy.clone().try_lock_owned().ok()?));
        let Some((bench, tenancy)) = benches.find_map(vacant) else { return Ok(()) };
        let (team, head, (mut wanted, ready)) = (self.clone(), feature.branch()?.head, oneshot::channel());
        *locked(&self.spare) = Some(Spare { bench, head: head.clone(), ready });
        tokio::spawn(async move {
            // After a failure, the writer starts afresh and meets it for itself.
            if let Ok(Some(ready)) = team.make_ready(bench, head, tenancy, &mut wanted).await
                && let Err(unwanted) = wanted.send(ready)
            {
                unwanted.end().await;
            }
        });
        Ok(())
    }

    async fn make_ready(
        self: &Arc<Self>,
        number: usize,
        head: Oid,
        _tenancy: OwnedMutexGuard<()>,
        wanted: &mut oneshot::Sender<Ready>,
    ) -> Result<Option<Ready>> {
        let (bench, began) = (self.feature()?.bench(number), Moment::of_next_change()?);
        let (profile, scope) = (&self.launcher.config.roles.worker, Arc::default());
        // Only a sandbox's mount follows the session directory to the run's.
        if self.writing(profile, bench.tree())?.engine.value == Engine::Host {
            return Ok(None);
        }
        let session = bench.home.with_file_name("spare-session");
        files::remove_tree(&session)?;
        let prepared = self.with_feature(move |feature| {
            let recipe = feature.recipe()?;
            feature.bench(number).prepare(&head, &head, &recipe).map(|()| recipe)
        });
        self.set_up(&bench, &*prepared.await?, wanted.closed()).await??;
        if wanted.is_closed() {
            return Ok(None);
        }
        let policy = self.writing(profile, bench.tree())?;
        let agent = Agent {
            label: Some(SPARE.into()),
            session_dir: Some(session.clone()),
            ..self.writer(&bench, &scope)
        };
        let pi = self.start_pi(&policy, agent).await?;
        Ok(Some(Ready { pi, policy, scope, session, began, _tenancy }))
    }

    /// The spare's Pi, if `run` has its bench and can take it over. Otherwise that bench is vacated.
    pub(super) async fn take_spare(&self, run: &Run, number: usize) -> Result<Option<(Started, Oid)>> {
        let feature = self.feature()?;
        let mut ready = None;
        let spare = locked(&self.spare).take_if(|spare| spare.bench == number);
        if let Some(mut spare) = spare {
            if run.continues.is_none() {
                tokio::select! {
                    () = self.cancelled(&run.id) => {}
                    made = &mut spare.ready => ready = made.ok().map(|made| (made, spare.head.clone())),
                }
            }
            spare.dismiss();
        }
        if let Some((ready, head)) = ready {
            if self.take_over(&ready, &head, run, number).await.unwrap_or(false) {
                return Ok(Some((ready.pi, head)));
            }
            ready.end().await;
        }
        drop(feature.bench(number).tenancy.lock().await);
        Ok(None)
    }

    /// Makes `ready` the Pi of `run`, unless something that it started from has changed.
    async fn take_over(&self, ready: &Ready, head: &str, run: &Run, number: usize) -> Result<bool> {
        let (feature, bench) = (self.feature()?, self.feature()?.bench(number));
        ready.pi.client.confirm_route(&self.ledger.read(|change| change.mode.worker.clone())).await?;
        if feature.branch()?.head != head
            || self.writing(&run.profile, bench.tree())? != ready.policy
            || bench.is_outdated(&*feature.recipe()?, ready.began)
        {
            return Ok(false);
        }
        ready.pi.running.relabel(&run.id)?;
        std::fs::rename(&ready.session, self.ledger.store.run_file(&run.id, "session"))?;
        Ok(ready.scope.set(run.scope.clone()).is_ok())
    }

    /// Returns once no spare has a process. The team must be closing.
    pub(super) async fn end_spares(&self) {
        self.spare_bench();
        for bench in self.feature.iter().flat_map(|feature| feature.benches()) {
            drop(bench.tenancy.lock().await);
        }
    }
}
