//! `<data>/run/<id>`: one launch's private files, and the list of launches that is read from them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::warden::{self, Links};
use crate::bail;
use crate::base::files::{self, CONFIG_LIMIT};
use crate::base::{Context, Result, Settings, clock, random_hex};
use crate::profile::{Engine, NetworkMode, Policy};

const VERSION: u32 = 1;
const DESCRIPTION: &str = "run.json";

/// The label of a Pi that waits to be given its work.
pub const SPARE: &str = "spare";

/// Hidden from every sandbox, locked while the launcher lives, and removed when it ends.
#[derive(Debug)]
pub struct RunDir {
    id: String,
    path: PathBuf,
    lock: File,
    pub(super) early_jail: Option<Links>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunInfo {
    version: u32,
    pub id: String,
    /// The launcher's.
    pub pid: u32,
    pub profile: String,
    pub engine: Engine,
    pub network: NetworkMode,
    #[serde(with = "crate::base::json_path")]
    pub project: PathBuf,
    pub label: Option<String>,
    pub writable: Vec<Written>,
    /// Seconds since 1970.
    pub started: u64,
    #[serde(skip)]
    pub dir: PathBuf,
}

/// A host path that a sandbox may write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Written(#[serde(with = "crate::base::json_path")] pub PathBuf);

impl RunDir {
    pub fn create(settings: &Settings) -> Result<Self> {
        let id = random_hex(12);
        let path = root(settings).join(&id);
        files::create_private_dir(&path)?;
        let lock = File::open(&path).and_then(|lock| lock.lock().map(|()| lock));
        Ok(Self {
            id,
            lock: lock.context(|| format!("cannot lock {}", path.display()))?,
            path,
            early_jail: None,
        })
    }

    /// Starts on a jail before the policy is known, so that the two are worked out side by side.
    pub fn with_early_jail(settings: &Settings) -> Result<Self> {
        let mut run = Self::create(settings)?;
        run.early_jail = Some(warden::fork_jail(&mut run)?);
        Ok(run)
    }

    pub(super) fn dismiss_early_jail(&mut self) {
        if let Some(links) = self.early_jail.take() {
            links.dismiss();
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path to `name` in this directory that fits a socket's address.
    pub fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/fd/{}/{name}", std::process::id(), self.lock.as_raw_fd()).into()
    }

    pub(super) fn describe(&self, policy: &Policy, label: Option<String>) -> Result<()> {
        let info = RunInfo {
            version: VERSION,
            id: self.id.clone(),
            pid: std::process::id(),
            profile: policy.name.clone(),
            engine: policy.engine.value,
            network: policy.network.value,
            project: policy.project.clone(),
            label,
            writable: policy.writable().map(|path| Written(path.to_owned())).collect(),
            started: clock::seconds(),
            dir: PathBuf::new(),
        };
        info.write(&self.path.join(DESCRIPTION))
    }
}

impl RunInfo {
    /// A launch that is just starting or ending has no whole description.
    fn read(dir: PathBuf) -> Option<Self> {
        let info: Self =
            serde_json::from_str(&files::read_text(&dir.join(DESCRIPTION), CONFIG_LIMIT).ok()??).ok()?;
        (info.version == VERSION).then_some(Self { dir, ..info })
    }

    fn write(&self, file: &Path) -> Result<()> {
        std::fs::write(file, serde_json::to_vec(self)?).context(|| format!("cannot write {}", file.display()))
    }
}

pub(super) fn relabel(dir: &Path, label: &str) -> Result<()> {
    let Some(info) = RunInfo::read(dir.to_owned()) else { bail!("the sandbox has ended") };
    let draft = dir.join("run.new");
    RunInfo { label: Some(label.into()), ..info }.write(&draft)?;
    Ok(std::fs::rename(draft, dir.join(DESCRIPTION))?)
}

impl Drop for RunDir {
    fn drop(&mut self) {
        // Should this fail, the warden tries again.
        let _ = files::remove_tree(&self.path);
    }
}

/// The launches that are running now, the oldest first.
pub fn running(settings: &Settings) -> Result<Vec<RunInfo>> {
    Ok(recorded(settings)?.into_iter().filter(|run| files::is_locked(&run.dir)).collect())
}

/// Those, and the ones whose launcher was killed and whose warden has yet to finish.
pub fn recorded(settings: &Settings) -> Result<Vec<RunInfo>> {
    let mut runs: Vec<_> = files::list(&root(settings))?.into_iter().filter_map(RunInfo::read).collect();
    runs.sort_by_key(|one| (one.started, one.pid));
    Ok(runs)
}

/// The name of a launch's container or cgroups.
pub(super) fn name_of(run_dir: &Path) -> String {
    format!("pis-{}", run_dir.file_name().unwrap_or_default().display())
}

pub(super) fn root(settings: &Settings) -> PathBuf {
    settings.data_dir.join("run")
}
