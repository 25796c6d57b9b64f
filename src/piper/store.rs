//! Where changes are kept, and the lock that gives each one controller.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use serde::Deserialize;

use super::state::{Change, VERSION};
use crate::bail;
use crate::base::{Context, Error, Result, Settings, clock, files};

/// The state is written twice, so that damage to one file loses nothing.
const COPIES: [&str; 2] = ["state.json", "state.spare.json"];
const LARGEST_STATE: u64 = 256 << 20;
/// How long the git and gh of a killed controller get to finish.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(30);

/// One change's directory.
#[derive(Debug, Clone)]
pub struct Store {
    pub id: String,
    pub path: PathBuf,
}

pub struct Loaded {
    pub change: Change,
    /// What was wrong with the first copy, if the spare had to be read.
    pub damage: Option<String>,
}

/// Held by the one process that may write a change.
pub struct Lock {
    _controller: File,
    /// Inherited by git and gh, and so held until those of a killed controller have ended.
    children: File,
}

pub fn root(settings: &Settings) -> PathBuf {
    settings.data_dir.join("piedpiper")
}

impl Store {
    pub fn new(settings: &Settings, id: &str) -> Result<Self> {
        let plain = |rest: &str| rest.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        if !id.strip_prefix("change-").is_some_and(|rest| (1..=64).contains(&rest.len()) && plain(rest)) {
            bail!("`{id}` is not a change's ID"; "`piedpiper list` shows them");
        }
        Ok(Self { id: id.into(), path: root(settings).join(id) })
    }

    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        let entries = files::list(&root(settings))?;
        let stores =
            entries.iter().filter_map(|entry| Self::new(settings, entry.file_name()?.to_str()?).ok());
        Ok(stores.filter(Self::exists).collect())
    }

    /// The change with this ID. A unique beginning is enough, with or without `change-`.
    pub fn find(settings: &Settings, id: &str) -> Result<Self> {
        let start = format!("change-{}", id.trim_start_matches("change-"));
        let exact = Self::new(settings, &start)?;
        if exact.exists() {
            return Ok(exact);
        }
        let mut found = Self::all(settings)?.into_iter().filter(|store| store.id.starts_with(&start));
        match (found.next(), found.next()) {
            (Some(store), None) => Ok(store),
            (Some(one), Some(other)) => bail!("`{id}` could be {} or {}", one.id, other.id),
            _ => {
                bail!("there is no change `{id}`"; "`piedpiper list` shows them; `piedpiper migrate` imports older ones")
            }
        }
    }

    pub fn exists(&self) -> bool {
        COPIES.iter().any(|name| self.path.join(name).exists())
    }

    /// What Piper and the readers may read besides the source: diffs and check output.
    pub fn evidence(&self) -> PathBuf {
        self.path.join("evidence")
    }

    pub fn benches(&self) -> PathBuf {
        self.path.join("benches")
    }

    pub fn conversation(&self) -> PathBuf {
        self.path.join("conversation")
    }

    /// One of a run's files: `prompt`, `summary`, `log`, `session` or `packet`.
    pub fn run_file(&self, run: &str, name: &str) -> PathBuf {
        self.path.join("runs").join(run).join(name)
    }

    pub fn write_run_file(&self, run: &str, name: &str, text: &str) -> Result<()> {
        files::create_private_dir(&self.run_file(run, ""))?;
        files::write_atomic(&self.run_file(run, name), text)
    }

    pub fn read_run_file(&self, run: &str, name: &str) -> Result<String> {
        Ok(files::read_text(&self.run_file(run, name), LARGEST_STATE)?.unwrap_or_default())
    }

    pub fn load(&self) -> Result<Loaded> {
        let [first, spare] = COPIES.map(|name| self.path.join(name));
        let damage = match read(&first)? {
            Ok(change) => return Ok(Loaded { change, damage: None }),
            Err(damage) => damage,
        };
        match read(&spare)? {
            Ok(change) => Ok(Loaded { change, damage: Some(format!("{damage}; using its spare copy")) }),
            Err(_) => Err(damage.hint(format!(
                "nothing was changed: the work is on the branch piedpiper/{0} and under refs/piedpiper/{0}/",
                self.id
            ))),
        }
    }

    /// As [`Store::load`], setting a damaged file aside so that no save overwrites it.
    pub fn load_to_write(&self, _lock: &Lock) -> Result<Loaded> {
        let loaded = self.load()?;
        let first = self.path.join(COPIES[0]);
        if loaded.damage.is_some() && first.exists() {
            std::fs::rename(&first, first.with_added_extension(format!("damaged-{}", clock::seconds())))
                .context(|| format!("cannot set {} aside", first.display()))?;
        }
        Ok(loaded)
    }

    /// The change is saved once the first copy is. The spare is at worst one step behind.
    pub fn save(&self, change: &Change) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(change)?;
        files::write_atomic(&self.path.join(COPIES[0]), &bytes).hint(
            || "nothing saved earlier is lost; free some disk space or mend the cause, then try again",
        )?;
        let _ = files::write_atomic(&self.path.join(COPIES[1]), &bytes);
        Ok(())
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        let file = File::options().append(true).create(true).open(&path);
        file.context(|| format!("cannot open {}", path.display()))
    }

    pub fn is_running(&self) -> bool {
        files::is_locked(&self.path.join("controller.lock"))
    }

    /// Blocks while the children of a killed controller finish.
    pub fn lock(&self) -> Result<Lock> {
        files::create_private_dir(&self.evidence())?;
        let controller = self.lock_file("controller.lock")?;
        // A `status` that looks in holds the lock for an instant.
        if !lock_within(&controller, Duration::from_millis(500))? {
            bail!("another piedpiper is driving {}", self.id; "use that one, or watch with `piedpiper status {}`", self.id);
        }
        let mut children = self.lock_file("children.lock")?;
        if !lock_within(&children, STRAGGLER_PATIENCE)? {
            // What still holds it is a daemon that git started, such as a credential cache.
            files::remove_tree(&self.path.join("children.lock"))?;
            children = self.lock_file("children.lock")?;
            children.lock()?;
        }
        fcntl(&children, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(Lock { _controller: controller, children })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.children.unlock();
    }
}

fn lock_within(file: &File, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// The inner error is damage. The outer one is a newer format, which no spare may replace.
fn read(path: &Path) -> Result<Result<Change>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let text = files::read_text(path, LARGEST_STATE);
    let text = match text
        .and_then(|text| text.ok_or_else(|| Error::new(format!("{} is missing", path.display()))))
    {
        Ok(text) => text,
        Err(damage) => return Ok(Err(damage)),
    };
    if let Ok(Versioned { version }) = serde_json::from_str(&text)
        && version != VERSION
    {
        bail!("{} has version {version}, and this piedpiper reads {VERSION}", path.display(); "update piedpiper");
    }
    Ok(serde_json::from_str(&text).context(|| format!("{} is damaged", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::piper::state::tests::change;

    #[test]
    fn damage_loses_nothing_and_is_never_overwritten() {
        let home = tempfile::tempdir().unwrap();
        let (change, settings) = (change(), Settings::for_home(home.path()));
        let store = Store::new(&settings, &change.id).unwrap();
        let lock = store.lock().unwrap();
        store.save(&change).unwrap();
        assert!(store.is_running());
        assert!(store.lock().is_err_and(|error| error.message.contains("another piedpiper")));
        assert_eq!(Store::find(&settings, "000").unwrap().load().unwrap().change, change);

        std::fs::write(store.path.join(COPIES[0]), "{\"version\": 3, \"id").unwrap();
        let loaded = store.load_to_write(&lock).unwrap();
        assert_eq!(loaded.change, change);
        assert!(loaded.damage.unwrap().contains("damaged"));
        let mut names = std::fs::read_dir(&store.path).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(names.any(|name| name.to_string_lossy().starts_with("state.json.damaged-")));

        std::fs::write(store.path.join(COPIES[0]), "{\"version\": 4}").unwrap();
        assert!(store.load().is_err_and(|error| error.message.contains("version 4")));
    }
}
