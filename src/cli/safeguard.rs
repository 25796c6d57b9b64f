//! The checkpoint that a launch begins with, taken while the sandbox and Pi start.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::{history, report};
use crate::base::{Result, Settings, parallel};
use crate::checkpoint::{self, Comparison, Id, Store};
use crate::pi::bridge::{Handler, Peer};
use crate::profile::Policy;

/// How long a checkpoint may take before the user is told of it.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Safeguard {
    settings: Settings,
    project: PathBuf,
    taken: Shared<BoxFuture<'static, Result<Id>>>,
}

impl Safeguard {
    /// `None` if the policy wants no checkpoint. `command` is `None` for Pi, which starts meanwhile.
    pub fn begin(settings: &Settings, policy: &Policy, command: Option<&str>) -> Option<Self> {
        checkpoint::is_wanted(policy).then(|| {
            let (own, project, command) =
                (settings.clone(), policy.project.clone(), command.map(str::to_owned));
            let task = tokio::task::spawn_blocking(move || match command {
                Some(command) => checkpoint::take(&own, &project, &command),
                None => parallel::sparing_a_core(|| checkpoint::take(&own, &project, "pi")),
            });
            Self {
                settings: settings.clone(),
                project: policy.project.clone(),
                taken: async { task.await? }.boxed().shared(),
            }
        })
    }

    async fn wait(&self) -> Result<Id> {
        if tokio::time::timeout(SILENCE, self.taken.clone()).await.is_err() {
            report::note("taking a checkpoint of the project…");
        }
        self.taken.clone().await
    }

    /// Holds a command back until the checkpoint is taken.
    pub fn gate(&self) -> BoxFuture<'static, Result<()>> {
        let this = self.clone();
        async move { this.wait().await.map(drop) }.boxed()
    }

    /// Stops Pi if the checkpoint fails. Until it is taken, the [`Handler`] holds Pi back.
    pub fn oversee(&self, peer: Peer) {
        let taken = self.taken.clone();
        tokio::spawn(async move { taken.await.map_err(|error| peer.fail(error)) });
    }

    /// The line that says what the run changed, if it changed anything.
    pub async fn summary(&self) -> Option<String> {
        let id = match self.taken.clone().await {
            Ok(id) => id,
            Err(error) => return Some(error.to_string()),
        };
        let store = Store::open(&self.settings, &self.project);
        // Another launch may have taken one since, which the commands would choose.
        let is_last = store.as_ref().is_ok_and(|store| store.ids().is_ok_and(|ids| ids.last() == Some(&id)));
        let which = if is_last { String::new() } else { format!(" {id}") };
        let ways = format!("`pis diff{which}` shows what, and `pis undo{which}` takes it back");
        let changes = match store.and_then(|store| Comparison::glance(&store, id)) {
            Ok(changes) => changes,
            Err(error) => return Some(format!("cannot count the changes ({}); {ways}", error.message)),
        };
        let files = changes.iter().filter(|change| !change.is_gits() && !change.is_directory()).count();
        // Even `git status` rewrites the index.
        let in_git = changes
            .iter()
            .any(|change| change.is_gits() && !std::path::Path::new(&change.path).ends_with("index"));
        match (files, in_git) {
            (0, false) => None,
            (0, true) => Some(format!("0 files changed, but git's state did: {ways}")),
            (files, _) => Some(format!("{} changed: {ways}", history::count(files, "file"))),
        }
    }

    pub fn tidy(&self) {
        if let Err(error) = checkpoint::tidy_if_due(&self.settings, &self.project) {
            report::note(format!("cannot tidy the checkpoints: {error}"));
        }
    }
}

impl Handler for Safeguard {
    fn before_load(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if self.wait().await.is_err() {
                // Pi would carry on after an error. `oversee` ends it.
                std::future::pending().await
            }
        })
    }
}
