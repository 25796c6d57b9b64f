//! A run from start to end. A writer takes a commit and a brief, and returns a tree and a summary.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::converse::{Assignment, Started};
use super::{Team, prompts};
use crate::bail;
use crate::base::{Error, Result, files};
use crate::pi::Agent;
use crate::pi::bridge::{Handler, Offer, Reply, ToolUse};
use crate::piper::bench::Bench;
use crate::piper::state::{Change, Origin, Role, Run, RunState, Scope};
use crate::piper::{blocking, clip};
use crate::sandbox::{Share, guard};

const LONGEST_SUMMARY: usize = 100_000;
const LONGEST_REASON: usize = 2000;

impl Team {
    /// Takes a run that has been given its slot to its end, whatever happens on the way.
    pub(super) async fn drive(self: Arc<Self>, run: Run) {
        let (id, mut notes) = (run.id.clone(), Vec::new());
        let answer = match (run.role, run.bench) {
            (Role::Reviewer, _) => self.review(&run, &mut notes).await,
            (_, Some(bench)) => self.write(&run, bench, &mut notes).await,
            (_, None) => self.read(&run, &mut notes).await,
        };
        let store = &self.ledger.store;
        let answer =
            answer.and_then(|summary| store.write_run_file(&id, "summary", &clip(&summary, LONGEST_SUMMARY)));
        let (team, collecting) = (self.clone(), id.clone());
        let collected = blocking(move || team.collect(&collecting, notes)).await;

        let over_budget = self.ledger.read(Change::require_budget).err();
        let cancelled = self.ledger.run(&id).ok().filter(|run| run.state == RunState::Cancelling);
        let (state, reason) = match (collected, answer, over_budget) {
            (Err(error), ..) => (RunState::Failed, Some(reason(&error))),
            (_, Ok(()), _) => (RunState::Completed, None),
            (_, _, Some(budget)) => (RunState::Interrupted, Some(budget.message)),
            (_, Err(error), _) => match cancelled {
                Some(run) if self.is_closing() => (RunState::Interrupted, run.reason),
                Some(run) => (RunState::Cancelled, run.reason),
                None => (RunState::Failed, Some(reason(&error))),
            },
        };
        self.log(&id, &format!("{state} {}", reason.as_deref().unwrap_or_default()));
        self.ledger.observe_run(&id, |run| run.end(state, reason));
        // The steward tries again, and tells the user, if this fails.
        let _ = self.ledger.flush();
        self.start_runs();
        self.warm();
    }

    /// Keeps what a run leaves: a writer's files as its result, and `notes` for its report.
    pub(in crate::piper) fn collect(&self, id: &str, mut notes: Vec<String>) -> Result<()> {
        if self.ledger.run(id)?.bench.is_some() {
            notes.splice(..0, self.feature()?.collect(id)?);
        }
        if notes.is_empty() {
            Ok(())
        } else {
            self.ledger.store.write_run_file(id, "notes", &notes.join("\n"))
        }
    }

    /// Refuses a scope that names a file which no sandbox may write, before a Worker is paid to find out.
    pub(super) fn refuse_guarded(&self, scope: &Scope) -> Result<()> {
        let worktree = self.feature()?.branch()?.worktree;
        let policy = self.writing(&self.launcher.config.roles.worker, &worktree)?;
        for path in scope.paths().filter(|path| !worktree.join(path).is_dir()) {
            let explained = guard::explain(&self.launcher.settings, &policy, &worktree.join(path));
            if let Some(refusal) = explained.filter(|explained| !explained.writable) {
                bail!(
                    "no Worker can change {}: {}", path.display(), refusal.reason;
                    "leave it out of the scope; the user can commit that change in {}", worktree.display()
                );
            }
        }
        Ok(())
    }

    fn worker(&self, role_prompt: &str) -> Agent {
        Agent {
            route: Some(self.ledger.read(|change| change.mode.worker.clone())),
            args: vec!["--append-system-prompt".into(), role_prompt.into()],
            ..Agent::default()
        }
    }

    fn task(&self, run: &Run, prompt: &str) -> String {
        self.ledger.read(|change| prompts::task(change, run, prompt))
    }

    async fn read(self: &Arc<Self>, run: &Run, notes: &mut Vec<String>) -> Result<String> {
        let shares = vec![Share::read(self.ledger.store.evidence())];
        let agent = Agent { home: Some(self.home("reader")), shares, ..self.worker(prompts::READER) };
        let prompt = self.task(run, &self.ledger.store.read_run_file(&run.id, "prompt")?);
        let assignment = Assignment { prompt, origin: None };
        let pi = self.start_pi_of(run, &self.reading(&run.profile)?, agent).await?;
        self.converse(run, pi, assignment, notes).await
    }

    pub(super) fn writer(&self, bench: &Bench, scope: &Arc<OnceLock<Scope>>) -> Agent {
        Agent {
            home: Some(bench.home.clone()),
            handlers: vec![Arc::new(Fence { root: bench.tree().into(), scope: scope.clone() })],
            ..self.worker(prompts::WRITER)
        }
    }

    async fn write(self: &Arc<Self>, run: &Run, number: usize, notes: &mut Vec<String>) -> Result<String> {
        let (recipe, id) = (self.with_feature(|feature| feature.recipe()).await?, &run.id);
        let prompt = self.ledger.store.read_run_file(id, "prompt")?;
        self.ledger.observe_run(id, |run| run.step = "preparing its worktree".into());
        let (pi, origin, failed) = match self.take_spare(run, number).await? {
            Some((pi, head)) => (pi, Origin { head, merging: None, conflicts: Vec::new() }, None),
            None => self.start_writer(run, number).await?,
        };
        let run = self.ledger.run(id)?;
        let prompt = self.task(&run, &prompt) + &prompts::bench(&recipe, &run, &origin, failed);
        self.converse(&run, pi, Assignment { prompt, origin: Some(origin) }, notes).await
    }

    /// Also returns how the setup failed: that may be the very thing to mend, so the writer goes on.
    async fn start_writer(
        self: &Arc<Self>,
        run: &Run,
        number: usize,
    ) -> Result<(Started, Origin, Option<Error>)> {
        let (id, handed) = (&run.id, run.clone());
        let ((origin, scope), recipe) = self
            .with_feature(move |feature| Ok((feature.hand_out(&handed, number)?, feature.recipe()?)))
            .await?;
        self.ledger.observe_run(id, |run| (run.scope, run.step) = (scope.clone(), "setting up".into()));

        let bench = self.feature()?.bench(number);
        let failed = self.set_up(&bench, &recipe, self.cancelled(id)).await?.err();
        failed.iter().for_each(|error| self.log(id, &error.message));
        let agent = self.writer(&bench, &Arc::new(scope.into()));
        Ok((self.start_pi_of(run, &self.writing(&run.profile, bench.tree())?, agent).await?, origin, failed))
    }
}

fn reason(Error { message, hint }: &Error) -> String {
    clip(message, LONGEST_REASON) + &hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default()
}

/// Refuses an edit outside the scope at once. The shell can get around it; integration cannot be.
struct Fence {
    root: PathBuf,
    /// Set before the prompt is given.
    scope: Arc<OnceLock<Scope>>,
}

impl Handler for Fence {
    fn offer(&self) -> Offer {
        Offer { checks_tools: true, ..Offer::default() }
    }

    fn before_tool<'a>(&'a self, call: &'a ToolUse) -> Reply<'a, ()> {
        Box::pin(async {
            let Some(path) = call.path.as_ref().filter(|_| matches!(call.name.as_str(), "edit" | "write"))
            else {
                return Ok(());
            };
            // Elsewhere, such as in the temporary directory, the kernel decides.
            if !path.starts_with(&self.root) {
                return Ok(());
            }
            let Some(scope) = self.scope.get() else { bail!("you have no task yet") };
            let real = files::resolve(path);
            if !real.strip_prefix(&self.root).is_ok_and(|relative| scope.contains(relative)) {
                bail!(
                    "{} is outside your scope, which is: {}", path.strip_prefix(&self.root)?.display(), scope;
                    "leave it as it is, and say in your summary what has to change there"
                );
            }
            Ok(())
        })
    }
}
