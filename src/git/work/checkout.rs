//! A directory that a sandbox may write, filled and read through an index that it cannot reach.
//!
//! No process may be writing the directory during these calls.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::repo::{nul_separated, to_path};
use super::{Git, Oid, Repo, records};
use crate::bail;
use crate::base::{Context, Result, files, text};

/// The most that one snapshot adds to the repository.
const SNAPSHOT_BYTES: u64 = 2 << 30;
const SNAPSHOT_FILES: usize = 200_000;

#[derive(Debug, Clone)]
pub struct Checkout {
    pub(super) repo: Repo,
    pub(super) path: PathBuf,
    pub(super) index: PathBuf,
}

pub struct Snapshot {
    pub tree: Oid,
    /// The submodules whose files were changed. A tree cannot hold that.
    pub changed_submodules: Vec<PathBuf>,
}

struct Submodule {
    path: PathBuf,
    commit: Oid,
    /// `None` unless the user has checked it out.
    checkout: Option<Checkout>,
}

impl Checkout {
    /// `path` is absolute and free of links. `index` lies outside it.
    pub fn new(repo: &Repo, path: PathBuf, index: PathBuf) -> Self {
        Self { repo: repo.clone(), path, index }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn git(&self) -> Git {
        self.repo.git_in(&self.path).index(&self.index)
    }

    /// Leaves exactly `tree`, and whatever else matches one of the ignore patterns in `keep`.
    pub fn reset(&self, tree: &str, keep: &[String]) -> Result<()> {
        let reset = || -> Result<()> {
            self.restore(tree)?;
            let keep = keep.iter().flat_map(|pattern| ["-e", pattern]);
            let keep: Vec<_> = ["clean", "-ffdxq"].into_iter().chain(keep).collect();
            self.git().run(&keep)?;
            for Submodule { path, checkout, .. } in self.submodules()? {
                match checkout {
                    Some(module) => drop(module.git().run(&keep)?),
                    None => files::remove_tree(&path).and_then(|()| files::create_private_dir(&path))?,
                }
            }
            Ok(())
        };
        reset().or_else(|_| {
            files::remove_tree(&self.path)?;
            files::remove_tree(&self.index)?;
            reset()
        })
    }

    /// Puts back every file of `tree`, and leaves untracked ones.
    pub fn restore(&self, tree: &str) -> Result<()> {
        files::create_private_dir(&self.path)?;
        sweep(&self.path)?;
        self.fill(tree)
    }

    fn fill(&self, tree: &str) -> Result<()> {
        files::remove_tree(&self.index.with_added_extension("lock"))?;
        self.git().config("checkout.workers", "0").run(["read-tree", "--reset", "-u", tree])?;
        self.fill_submodules()
    }

    /// The quick way from `old` to `new`, for a directory that nothing has touched since it held `old`.
    pub fn advance(&self, old: &str, new: &str) -> Result<()> {
        if old != new {
            self.git().run(["read-tree", "-m", "-u", old, new])?;
            self.fill_submodules()?;
        }
        Ok(())
    }

    pub(super) fn fill_submodules(&self) -> Result<()> {
        if self.path.join(".gitmodules").symlink_metadata().is_err() {
            return Ok(());
        }
        for Submodule { checkout, commit, .. } in self.submodules()? {
            let Some(module) = checkout else { continue };
            if module.repo.commit_of(&commit)?.is_none() {
                let attempt = || format!("the submodule in {} lacks {commit}", module.repo.root.display());
                module.repo.git().run(["fetch", "--quiet"]).context(attempt)?;
            }
            module.fill(&commit)?;
        }
        Ok(())
    }

    /// Their files come from the user's copy, so no `.gitmodules` is ever obeyed.
    fn submodules(&self) -> Result<Vec<Submodule>> {
        let mut modules = Vec::new();
        for entry in records(&self.git().run(["ls-files", "--stage", "-z"])?) {
            let Some(entry) = entry.strip_prefix(b"160000 ") else { continue };
            let mut fields = entry.splitn(2, |byte| *byte == b'\t');
            let Some((head, name)) = fields.next().zip(fields.next()) else { continue };
            let (path, source) = (self.path.join(to_path(name)), self.repo.root.join(to_path(name)));
            if path.is_dir() && files::resolve(&path) == path {
                let repo = if source.join(".git").exists() { Repo::discover(&source)? } else { None };
                let index = self.index.with_added_extension(&text::sha256(name)[..12]);
                let checkout = repo.map(|repo| Self { repo, path: path.clone(), index });
                let commit = String::from_utf8_lossy(head).trim_end_matches(" 0").to_owned();
                modules.push(Submodule { path, commit, checkout });
            }
        }
        Ok(modules)
    }

    /// The files as they are now, less new ones that git ignores or that match one of `exclude`.
    pub fn snapshot(&self, exclude: &[String]) -> Result<Snapshot> {
        sweep(&self.path)?;
        self.read(exclude)
    }

    fn read(&self, exclude: &[String]) -> Result<Snapshot> {
        // The index itself keeps the times of the checkout, so that a reset rewrites whatever was
        // touched. A link, unlike a copy, has the index's own time, which git relies on.
        let scratch = self.index.with_added_extension("snapshot");
        files::remove_tree(&scratch)?;
        files::remove_tree(&scratch.with_added_extension("lock"))?;
        fs::hard_link(&self.index, &scratch).context(|| format!("cannot write {}", scratch.display()))?;
        let git = self.git().index(&scratch).config("core.fsync", "committed");

        let tracked = |kinds| git.run(["diff-files", "--name-only", "-z", "--no-renames", kinds]);
        git.feed(["update-index", "--force-remove", "-z", "--stdin"], &tracked("--diff-filter=D")?)?;
        let exclude_args = exclude.iter().flat_map(|pattern| ["--exclude", pattern]);
        let new =
            git.run(["ls-files", "--others", "--exclude-standard", "-z"].into_iter().chain(exclude_args))?;
        let touched: Vec<_> =
            records(&tracked("--diff-filter=d")?).chain(records(&new)).map(to_path).collect();
        self.admit(&touched)?;
        git.feed(["update-index", "--add", "--replace", "-z", "--stdin"], &nul_separated(&touched))?;

        let mut changed_submodules = Vec::new();
        for Submodule { path, commit, checkout } in self.submodules()? {
            let changed = match checkout.filter(|module| module.index.exists()) {
                Some(module) => !module.repo.differences(&commit, &module.read(exclude)?.tree)?.is_empty(),
                None => fs::read_dir(&path)?.next().is_some(),
            };
            if changed {
                changed_submodules.push(path.strip_prefix(&self.path)?.to_owned());
            }
        }
        Ok(Snapshot { tree: git.text(["write-tree"])?, changed_submodules })
    }

    /// Makes `paths` readable, and refuses too many or too much.
    fn admit(&self, paths: &[PathBuf]) -> Result<()> {
        let mut bytes: u64 = 0;
        for path in paths.iter().take(SNAPSHOT_FILES).map(|path| self.path.join(path)) {
            let metadata = path.symlink_metadata().context(|| format!("cannot read {}", path.display()))?;
            bytes = bytes.saturating_add(metadata.len());
            if metadata.is_file() {
                allow(&path, &metadata, 0o400)?;
            }
        }
        if paths.len() > SNAPSHOT_FILES || bytes > SNAPSHOT_BYTES {
            let most = bytesize::ByteSize(SNAPSHOT_BYTES);
            bail!("the changed files are over the limit of {SNAPSHOT_FILES} files or {most}");
        }
        Ok(())
    }
}

/// Removes what git must not meet: a `.git` at any depth, whose configuration it would obey, and
/// pipes and sockets, on which it would hang. Opens up the directories that were locked.
fn sweep(root: &Path) -> Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        let mut visit = || -> Result<()> {
            allow(&directory, &directory.symlink_metadata()?, 0o700)?;
            for entry in fs::read_dir(&directory)? {
                let entry = entry?;
                match (entry.file_type()?, entry.file_name() == ".git") {
                    (kind, false) if kind.is_dir() => pending.push(entry.path()),
                    (kind, false) if kind.is_file() || kind.is_symlink() => {}
                    (kind, _) if kind.is_dir() => files::remove_tree(&entry.path())?,
                    _ => fs::remove_file(entry.path())?,
                }
            }
            Ok(())
        };
        visit().context(|| format!("cannot read {}", directory.display()))?;
    }
    Ok(())
}

/// Gives the owner the permissions in `bits`. `path` is no link.
fn allow(path: &Path, metadata: &fs::Metadata, bits: u32) -> Result<()> {
    let mode = metadata.permissions().mode();
    if mode & bits != bits {
        fs::set_permissions(path, Permissions::from_mode(mode | bits))?;
    }
    Ok(())
}
