//! Running checks at the exact head, on a bench that no Worker has touched.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Team;
use super::command::Ran;
use super::mail::quote;
use crate::bail;
use crate::base::{Result, files};
use crate::piper::bench::Bench;
use crate::piper::recipe::Recipe;
use crate::piper::state::CheckResult;

const SHOWN_OUTPUT: usize = 6000;

impl Team {
    pub(super) fn check_log(&self, id: &str) -> PathBuf {
        self.ledger.store.evidence().join(format!("check-{id}.log"))
    }

    /// Runs those of `ids` that have not passed at the head. Returns a line for each, or fails with
    /// those lines and the output. If the caller is dropped, the check under way is stopped.
    /// With `fresh`, nothing that another head built or installed takes part.
    pub(super) async fn check(self: &Arc<Self>, ids: Vec<String>, fresh: bool) -> Result<String> {
        let (team, (mut answer, answered)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            let mut only_head = team.verifying.lock().await;
            let outcome = team.check_while_wanted(&ids, fresh, &mut only_head, &mut answer).await;
            let _ = answer.send(outcome);
        });
        answered.await?
    }

    async fn check_while_wanted<T>(
        self: &Arc<Self>,
        ids: &[String],
        fresh: bool,
        only_head: &mut Option<String>,
        caller: &mut oneshot::Sender<T>,
    ) -> Result<String> {
        let (head, recipe) = self
            .with_feature(|feature| Ok((feature.settle(&feature.turn())?.head, feature.recipe()?)))
            .await?;
        let bench = self.feature()?.verify_bench();
        let (mut lines, mut failed, mut prepared) = (Vec::new(), false, false);
        for id in recipe.select(ids)? {
            let command = &recipe.checks[&id];
            let counts = |check: &CheckResult| {
                check.head == head
                    && check.command == command.run
                    && check.failure.is_none()
                    && (check.fresh || !fresh)
            };
            if !self.ledger.read(|change| change.checks.get(&id).is_some_and(counts)) {
                let _busy = self.busy(format!("checking {id}: {command}"));
                if !std::mem::replace(&mut prepared, true) {
                    if only_head.as_ref() != Some(&head) {
                        *only_head = None;
                        if fresh || !bench.home.exists() {
                            bench.condemn()?;
                            *only_head = Some(head.clone());
                        }
                    }
                    self.on_bench(|bench, head, recipe| bench.prepare(head, head, recipe), &head, &recipe)
                        .await?;
                    self.set_up(&bench, &recipe, self.stopping(caller)).await??;
                }
                self.on_bench(Bench::restore, &head, &recipe).await?;
                let policy = self.writing(&self.launcher.config.roles.verify, bench.tree())?;
                let ran = self.run_command(&policy, &bench.home, command, self.stopping(caller)).await?;
                files::write_atomic(&self.check_log(&id), &ran.output)?;
                let result = CheckResult {
                    head: head.clone(),
                    command: command.run.clone(),
                    failure: ran.failure.clone(),
                    fresh: only_head.is_some(),
                };
                self.ledger.commit(|change| Ok(change.checks.insert(id.clone(), result)))?;
                if let Some(failure) = &ran.failure {
                    let log = self.check_log(&id);
                    lines.push(format!(
                        "{id}: failed ({failure}). The end of its output, with more in {}:\n{}",
                        log.display(),
                        ending(&ran)
                    ));
                    failed = true;
                    continue;
                }
            }
            lines.push(format!("{id}: passed"));
        }
        let lines = lines.join("\n");
        if failed {
            bail!("checks failed at {head}\n{lines}"; "delegate a fix and integrate it; if a tool is missing, the user can install it, or change the check in piedpiper.toml and resume");
        }
        Ok(format!("At {head}:\n{lines}"))
    }

    /// Ends when nobody is waiting for the checks any more.
    async fn stopping<T>(&self, caller: &mut oneshot::Sender<T>) {
        tokio::select! {
            () = caller.closed() => {}
            () = self.ledger.until(|_| self.is_closing()) => {}
        }
    }

    async fn on_bench(
        self: &Arc<Self>,
        step: fn(&Bench, &str, &Recipe) -> Result<()>,
        head: &str,
        recipe: &Arc<Recipe>,
    ) -> Result<()> {
        let (head, recipe) = (head.to_owned(), recipe.clone());
        self.with_feature(move |feature| step(&feature.verify_bench(), &head, &recipe)).await
    }

    /// Installs the dependencies on `bench`, with no credentials. The inner error is a command's own failure.
    pub(super) async fn set_up(
        &self,
        bench: &Bench,
        recipe: &Recipe,
        stop: impl Future<Output = ()>,
    ) -> Result<Result<()>> {
        let mut stop = std::pin::pin!(stop);
        for command in &recipe.setup {
            let policy = self.writing(&self.launcher.config.roles.verify, bench.tree())?;
            let ran = self.run_command(&policy, &bench.home, command, &mut stop).await?;
            if let Some(failure) = &ran.failure {
                let message = format!("the setup `{command}` failed ({failure}):\n{}", ending(&ran));
                return Ok(Err(crate::base::Error::new(message)));
            }
        }
        Ok(Ok(()))
    }
}

fn ending(ran: &Ran) -> String {
    quote(ran.tail(SHOWN_OUTPUT))
}
