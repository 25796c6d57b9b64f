//! A repository is shared with its other worktrees, and an undo here must not rewind their work.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::changes::{Change, Step};
use super::reftable::{self, Reftable};
use super::snapshot::Snapshot;
use super::stash;
use super::store::Store;
use crate::base::files::{self, within};
use crate::base::{Result, Settings};
use crate::git::{self, Repository};

/// `packed-refs` has a line for each ref.
pub const LARGEST_READ: u64 = 256 << 20;

/// The parts of the repository that checkouts outside the project depend on.
#[derive(Default)]
pub struct Others {
    project: PathBuf,
    common_dir: PathBuf,
    /// The git directories of those checkouts.
    git_dirs: Vec<PathBuf>,
    /// The branches that they have checked out, such as `refs/heads/main`.
    branches: Vec<PathBuf>,
    /// The project's branch at the checkpoint, and now.
    own_branches: Vec<PathBuf>,
}

impl Others {
    pub fn of(settings: &Settings, store: &Store, checkpoint: &Snapshot) -> Self {
        let project = store.project.as_path();
        // A checkout that a sandbox made must not shield a branch from the undo.
        let in_reach = [project, &settings.homes_dir, &settings.sessions_dir].map(files::resolve);
        let is_beyond = |checkout: &&Path| !in_reach.iter().any(|root| within(checkout, root));
        let common_dir = checkpoint.outside.first().map_or_else(|| project.join(".git"), PathBuf::from);
        let is_live = |git_dir: &PathBuf| {
            let file = git_dir.join("gitdir");
            let dot_git = files::resolve(&git_dir.join(git::pointer(&file, &read(&file))));
            let checkout = dot_git.parent().filter(is_beyond).and_then(Repository::at);
            checkout.is_some_and(|checkout| checkout.git_dir == *git_dir)
        };
        let mut git_dirs = files::list(&common_dir.join("worktrees")).unwrap_or_default();
        git_dirs.retain(is_live);
        let is_linked = checkpoint.outside.first().is_some()
            && checkpoint.nodes.contains_key(common_dir.join("worktrees").as_os_str())
            && Repository::at(project).is_none_or(|own| own.git_dir != own.common_dir);
        git_dirs.extend(is_linked.then(|| common_dir.clone()));
        let mut others = Self { project: project.to_owned(), git_dirs, common_dir, ..Self::default() };
        for git_dir in &others.git_dirs {
            others.branches.extend(others.branch_of(store, git_dir, read));
        }
        if let Some(own) = Repository::at(project).filter(|_| !others.git_dirs.is_empty()) {
            let then = others.branch_of(store, &own.git_dir, |path| store.file(checkpoint, path));
            others.own_branches.extend(others.branch_of(store, &own.git_dir, read).into_iter().chain(then));
            others.own_branches.retain(|branch| !others.branches.contains(branch));
        }
        others
    }

    /// The branch that a checkout is on, or is rebasing.
    fn branch_of(&self, store: &Store, git_dir: &Path, read: impl Fn(&Path) -> Vec<u8>) -> Option<PathBuf> {
        let head = match Reftable::copy(store, &self.common_dir, git_dir, &read) {
            Ok(refs) => refs.head().unwrap_or_default().into_vec(),
            Err(_) => read(&git_dir.join("HEAD")).strip_prefix(b"ref: ").unwrap_or_default().to_vec(),
        };
        let rebased =
            ["rebase-merge", "rebase-apply"].map(|state| read(&git_dir.join(state).join("head-name")));
        [head].iter().chain(&rebased).find_map(|name| {
            let branch = Path::new(OsStr::from_bytes(name.trim_ascii()));
            let is_legal = branch.iter().all(|name| !name.as_bytes().starts_with(b"."));
            (branch.starts_with("refs/heads") && is_legal).then(|| branch.to_owned())
        })
    }

    /// The repository, if any other checkout shares it.
    pub fn common_dir(&self) -> Option<&Path> {
        (!self.git_dirs.is_empty()).then_some(&self.common_dir)
    }

    /// Whether a ref in the repository's reftable is to be left as it is. That holds the main
    /// checkout's own refs too.
    pub fn keep_ref(&self, name: &Path, exists: bool) -> bool {
        let is_one_checkouts = !name.starts_with("refs")
            || ["refs/bisect", "refs/rewritten", "refs/worktree"].iter().any(|start| name.starts_with(start));
        match is_one_checkouts {
            true => self.git_dirs.contains(&self.common_dir) && (exists || name != "HEAD"),
            false => exists && self.branches.iter().any(|branch| branch == name),
        }
    }

    /// Whether `change` is to be left as it is. What was deleted comes back, unless it would
    /// reopen another checkout's merge or rebase.
    pub fn keep(&self, change: &Change) -> bool {
        let path = self.project.join(&change.path);
        // Git deletes a table once it has merged it into a newer one.
        let is_their_table = |git_dir: &PathBuf| {
            *git_dir != self.common_dir
                && path.starts_with(git_dir.join("reftable"))
                && git_dir.join(reftable::LIST).exists()
        };
        if !change.is_gits() {
            // The project itself may lie inside a bare repository.
            return false;
        } else if self
            .git_dirs
            .iter()
            .any(|git_dir| path.strip_prefix(git_dir).is_ok_and(is_in_progress) || is_their_table(git_dir))
        {
            return true;
        }
        let Some(below) = path.strip_prefix(&self.common_dir).ok().filter(|_| !self.git_dirs.is_empty())
        else {
            return false;
        };
        let is_branch = self.branches.iter().any(|branch| {
            below == branch && self.tip(branch).is_some() || below == Path::new("logs").join(branch)
        });
        if is_branch || change.step() == Step::Deleted {
            return is_branch && (change.step() != Step::Deleted || below.starts_with("refs"));
        }
        let top = below.iter().next().unwrap_or_default().to_string_lossy();
        match &*top {
            "objects" | "lfs" => change.step() == Step::Added,
            "worktrees" => {
                self.git_dirs.iter().any(|git_dir| *git_dir != self.common_dir && within(&path, git_dir))
            }
            "refs" | "packed-refs" | "reftable" | "info" | "shallow" => false,
            "logs" if below.starts_with("logs/refs") => false,
            // The rest is the main checkout's own.
            _ => self.git_dirs.contains(&self.common_dir),
        }
    }

    /// Gives each of the branches a file of its own, so that restoring `packed-refs` cannot move it.
    pub fn unpack_branches(&self) -> Result<()> {
        for branch in &self.branches {
            let file = self.common_dir.join(branch);
            if let (Some(tip), Some(parent)) = (self.tip(branch), file.parent())
                && file.symlink_metadata().is_err()
                && files::resolve(parent) == parent
            {
                std::fs::create_dir_all(parent)?;
                files::write_atomic(&file, tip + "\n")?;
            }
        }
        Ok(())
    }

    fn tip(&self, branch: &Path) -> Option<String> {
        let packed = || {
            let ending = [b" ", branch.as_os_str().as_bytes()].concat();
            let refs = read(&self.common_dir.join("packed-refs"));
            refs.split(|byte| *byte == b'\n').find_map(|line| line.strip_suffix(&ending[..])).map(Vec::from)
        };
        let tip =
            Some(read(&self.common_dir.join(branch))).filter(|loose| !loose.is_empty()).or_else(packed)?;
        let tip = String::from_utf8(tip.trim_ascii().to_vec()).ok()?;
        stash::is_object_name(&tip).then_some(tip)
    }

    pub fn own_branches(&self) -> &[PathBuf] {
        &self.own_branches
    }

    pub fn branches(&self) -> &[PathBuf] {
        &self.branches
    }
}

/// Whether `path`, in a git directory, exists only while some operation is under way.
fn is_in_progress(path: &Path) -> bool {
    let top = path.iter().next().unwrap_or_default().to_string_lossy();
    let starts = ["MERGE_", "AUTO_MERGE", "SQUASH_", "BISECT_", "rebase-", "sequencer"];
    top.ends_with("_HEAD") || starts.iter().any(|start| top.starts_with(start))
}

pub fn read(file: &Path) -> Vec<u8> {
    files::read_or_empty(file, LARGEST_READ)
}
