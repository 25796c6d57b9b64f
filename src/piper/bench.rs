//! A bench: a checkout and a private home, used by one writer after another, or by the checks.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::locked;
use super::recipe::Recipe;
use crate::bail;
use crate::base::clock::Moment;
use crate::base::{Context, Result, Settings, files};
use crate::git::work::{Checkout, Oid, Repo, Snapshot};
use crate::pi::caches;

const LARGEST_COPY: u64 = 64 << 20;

/// What a home keeps from one use to the next. Settings, scripts and everything else go.
const HOME_CACHES: &[&str] = &[
    ".cache",
    ".cargo/registry",
    ".cargo/git",
    ".npm/_cacache",
    ".bun/install/cache",
    ".local/share/pnpm/store",
    "go/pkg/mod",
];

pub struct Bench {
    pub home: PathBuf,
    /// Held while a spare has the bench.
    pub tenancy: Arc<tokio::sync::Mutex<()>>,
    checkout: Checkout,
    source: PathBuf,
    /// While this file exists, the caches are not to be kept.
    condemned: PathBuf,
    /// The tree that it holds, if nothing has run here since it was reset. Holding the lock is the
    /// right to touch the files.
    pristine: Mutex<Option<Oid>>,
}

impl Bench {
    pub fn new(repo: &Repo, directory: &Path) -> Self {
        Self {
            home: directory.join("home"),
            tenancy: Arc::default(),
            checkout: Checkout::new(repo, directory.join("tree"), directory.join("index")),
            source: repo.root.clone(),
            condemned: directory.join("condemned"),
            pristine: Mutex::default(),
        }
    }

    pub fn tree(&self) -> &Path {
        self.checkout.path()
    }

    /// Does the slow part of [`Bench::prepare`] ahead of time, if the bench is still `free`.
    pub fn warm(
        &self,
        tree: &str,
        recipe: &Recipe,
        settings: &Settings,
        free: impl FnOnce() -> bool,
    ) -> Result<()> {
        let mut pristine = locked(&self.pristine);
        if free() && self.tenancy.try_lock().is_ok() {
            self.fill(pristine.take(), tree, recipe)?;
            *pristine = Some(tree.into());
            caches::plant(settings, &self.home)?;
        }
        Ok(())
    }

    /// Has the caches wiped before the next use.
    pub fn condemn(&self) -> Result<()> {
        if self.home.exists() { files::write_atomic(&self.condemned, "") } else { Ok(()) }
    }

    /// Whether [`Bench::prepare`] would now leave other caches or copies than it did at `prepared`.
    pub fn is_outdated(&self, recipe: &Recipe, prepared: Moment) -> bool {
        let differs = |path: &PathBuf| match self.source.join(path).symlink_metadata() {
            Ok(source) => Moment::changed(&source) >= prepared,
            Err(_) => self.tree().join(path).exists(),
        };
        self.condemned.exists() || recipe.copy.iter().any(differs)
    }

    pub fn is_warm(&self) -> bool {
        self.pristine.try_lock().is_ok_and(|pristine| pristine.is_some())
    }

    /// Leaves the files of `tree`, with a private `.git` whose HEAD is `head`.
    pub fn prepare(&self, head: &str, tree: &str, recipe: &Recipe) -> Result<()> {
        let mut pristine = locked(&self.pristine);
        self.fill(pristine.take(), tree, recipe)?;
        for path in &recipe.copy {
            self.copy_in(path).context(|| format!("cannot copy {}", path.display()))?;
        }
        self.checkout.lend_git(head, &recipe.exclude)
    }

    /// Takes back whatever a command did to the files of `head`. What it built stays.
    pub fn restore(&self, head: &str, recipe: &Recipe) -> Result<()> {
        let _turn = locked(&self.pristine);
        self.checkout.restore(head)?;
        self.checkout.lend_git(head, &recipe.exclude)
    }

    pub fn snapshot(&self, recipe: &Recipe) -> Result<Snapshot> {
        let _turn = locked(&self.pristine);
        self.checkout.snapshot(&recipe.exclude)
    }

    /// Returns once no call is under way.
    pub fn rest(&self) {
        drop(locked(&self.pristine));
    }

    fn fill(&self, pristine: Option<Oid>, tree: &str, recipe: &Recipe) -> Result<()> {
        let condemned = self.condemned.exists();
        if !condemned && pristine.is_some_and(|held| self.checkout.advance(&held, tree).is_ok()) {
            return Ok(());
        }
        let kept = if recipe.keeps_caches && !condemned { HOME_CACHES } else { &[] };
        prune(&self.home, Path::new(""), kept).or_else(|_| files::remove_tree(&self.home))?;
        // Every Pi would run what is in here unasked. It is copied afresh from the seed.
        files::remove_tree(&self.home.join(".cache/pis"))?;
        files::create_private_dir(&self.home)?;
        self.checkout.reset(tree, if condemned { &[] } else { &recipe.keep })?;
        if condemned { files::remove_tree(&self.condemned) } else { Ok(()) }
    }

    /// No link is followed at either end, and no tracked file is replaced.
    fn copy_in(&self, path: &Path) -> Result<()> {
        let target = self.tree().join(path);
        let parent = target.parent().unwrap_or(self.tree());
        if files::resolve(parent) != parent {
            bail!("a symbolic link is in the way");
        }
        if target.symlink_metadata().is_err()
            && let Some(bytes) = files::read_untrusted(&self.source.join(path), LARGEST_COPY)?
        {
            files::create_private_dir(parent)?;
            std::fs::File::create_new(target)?.write_all(&bytes)?;
        }
        Ok(())
    }
}

/// Removes everything in `home/below` but the real directories in `kept`.
fn prune(home: &Path, below: &Path, kept: &[&str]) -> Result<()> {
    for entry in std::fs::read_dir(home.join(below))? {
        let entry = entry?;
        let path = below.join(entry.file_name());
        if !entry.file_type()?.is_dir() {
            std::fs::remove_file(entry.path())?;
        } else if !kept.iter().any(|kept| Path::new(kept).starts_with(&path)) {
            files::remove_tree(&entry.path())?;
        } else if !kept.iter().any(|kept| Path::new(kept) == path) {
            prune(home, &path, kept)?;
        }
    }
    Ok(())
}
