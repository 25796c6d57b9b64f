//! Reclaiming what launches leave in the data directory.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{container, docker, jail, network, run_dir};
use crate::base::files::{self, size_of, unused_for};
use crate::base::{Project, Result, Settings};

/// A new launch has not locked its directory yet, and a warden may still be at work in one that had.
const SETTLING_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Swept {
    pub removed: Tally,
    pub kept: Tally,
    /// What could not be reclaimed. The rest was.
    pub failures: Vec<crate::base::Error>,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

/// What is left of launches whose warden was killed too, or whose machine went down.
pub async fn launches(settings: &Settings) -> Result<Swept> {
    let mut stale = files::list(&run_dir::root(settings))?;
    stale.retain(|dir| unused_for(dir, SETTLING_TIME) && !files::is_locked(dir));
    let daemon = if stale.is_empty() { None } else { docker::connect().await.ok() };
    for name in stale.iter().map(|dir| run_dir::name_of(dir)) {
        if let Some(daemon) = &daemon {
            container::remove(daemon, &name).await;
        }
        jail::cgroup::remove_stale(&name);
    }
    sweep(stale, |_| true)
}

/// The private homes of the projects that no launch has used for `age`.
pub fn homes(settings: &Settings, age: Duration) -> Result<Swept> {
    let busy: Vec<_> = run_dir::running(settings)?
        .iter()
        .map(|run| settings.homes_dir.join(Project::at(&run.project).key))
        .collect();
    // The shell `pis` used this directory itself as its one home. Its files are not ours to remove.
    let mut projects = files::list(&settings.homes_dir)?;
    projects.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(Project::is_key));
    sweep(projects, |project| !busy.iter().any(|busy| busy == project) && unused_for(project, age))
}

pub fn logs(settings: &Settings, age: Duration) -> Result<Swept> {
    sweep(files::list(&network::logs_dir(settings))?, |log| unused_for(log, age))
}

fn sweep(paths: Vec<PathBuf>, is_garbage: impl Fn(&Path) -> bool) -> Result<Swept> {
    let mut swept = Swept::default();
    for path in paths {
        let garbage = is_garbage(&path);
        let tally = if garbage { &mut swept.removed } else { &mut swept.kept };
        tally.count += 1;
        tally.bytes += size_of(&path);
        if garbage {
            files::remove_tree(&path)?;
        }
    }
    Ok(swept)
}
