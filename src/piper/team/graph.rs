//! An optional Graphify index for the Reviewer. Whatever goes wrong, the review goes on without it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use super::Team;
use crate::bail;
use crate::base::outside::on_path;
use crate::base::{Result, Settings, files};
use crate::piper::config::Command;
use crate::piper::store;
use crate::profile::{Access, NetworkMode, Rule};

pub(super) const FILES: [&str; 2] = ["graph.json", "GRAPH_REPORT.md"];
const REFRESH_PATIENCE: Duration = Duration::from_secs(120);
const ANSWER_VERSION: u32 = 1;

/// The head that the index describes. Graphify's own record of that can lag.
#[derive(Default)]
pub(super) struct Graph(Mutex<Option<String>>);

#[derive(Serialize, Deserialize)]
struct Answer {
    version: u32,
    index: bool,
}

impl Graph {
    pub async fn idle(&self) -> MutexGuard<'_, Option<String>> {
        self.0.lock().await
    }
}

/// Whether to use Graphify: only if it is installed, and as the user once said. `ask` gives `None`
/// where nobody can be asked.
pub fn wanted(
    settings: &Settings,
    configured: Option<bool>,
    ask: impl FnOnce() -> Option<bool>,
) -> Result<bool> {
    if on_path("graphify").next().is_none() {
        return Ok(false);
    }
    let path = store::root(settings).join("graphify.json");
    let saved = files::read_text(&path, files::CONFIG_LIMIT)?;
    let saved = saved.map(|text| serde_json::from_str(&text).is_ok_and(|answer: Answer| answer.index));
    if let Some(index) = configured.or(saved) {
        return Ok(index);
    }
    let Some(index) = ask() else { return Ok(false) };
    files::write_atomic(&path, serde_json::to_string(&Answer { version: ANSWER_VERSION, index })?)?;
    Ok(index)
}

impl Team {
    fn graph_dir(&self) -> PathBuf {
        self.ledger.store.benches().join("graph")
    }

    /// Builds the first index in the background.
    pub fn start_graph(self: &Arc<Self>) {
        let team = self.clone();
        tokio::spawn(async move {
            let mut built = team.graph.idle().await;
            let branch = team.feature()?.branch()?;
            let source = branch.worktree.to_string_lossy();
            for args in [
                &["--help"][..],
                &["extract", &source, "--code-only"],
                &["cluster-only", &source, "--no-label"],
            ] {
                team.graphify(Command::new(args.iter().copied())).await?;
            }
            *built = Some(branch.head);
            Result::<()>::Ok(())
        });
    }

    /// The directory of an index of `head`, if one can be had quickly.
    pub(super) async fn refresh_graph(&self, head: &str) -> Option<PathBuf> {
        let mut built = self.graph.0.try_lock().ok()?;
        if built.as_deref()? != head {
            let source = self.feature().ok()?.branch().ok()?.worktree;
            let update = Command { timeout: REFRESH_PATIENCE, ..Command::new(["update", source.to_str()?]) };
            self.graphify(update).await.ok()?;
            *built = Some(head.into());
        }
        let is_file =
            |name| self.graph_dir().join(name).symlink_metadata().is_ok_and(|found| found.is_file());
        FILES.into_iter().all(is_file).then(|| self.graph_dir())
    }

    /// Graphify reads the worktree, writes only its own directory, and has no network.
    async fn graphify(&self, mut command: Command) -> Result<()> {
        let (out, Some(program)) = (self.graph_dir(), on_path("graphify").next()) else {
            bail!("Graphify is gone")
        };
        let program = files::resolve(&program);
        files::create_private_dir(&out)?;
        let mut policy = self.writing(&self.launcher.config.roles.verify, &out)?;
        policy.network = Rule::new(NetworkMode::None, "Graphify");
        policy.grant(self.feature()?.branch()?.worktree, Access::Read, "Graphify");
        let environment = program.ancestors().nth(2).filter(|prefix| prefix.join("pyvenv.cfg").is_file());
        policy.grant(environment.unwrap_or(&program), Access::Read, "Graphify");

        let prefix = ["env".into(), format!("GRAPHIFY_OUT={}", out.display()), program.display().to_string()];
        command.run.splice(..0, prefix);
        let closing = self.ledger.until(|_| self.is_closing());
        match self.run_command(&policy, &self.home("graph"), &command, closing).await?.failure {
            Some(failure) => bail!("`{command}` failed: {failure}"),
            None => Ok(()),
        }
    }
}
