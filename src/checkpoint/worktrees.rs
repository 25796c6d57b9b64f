//! A repository is shared with its other worktrees, and an undo here must not rewind their work.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::changes::{Change, Step};
use super::snapshot::Snapshot;
use crate::base::files::{self, within};
use crate::base::{Result, Settings};
use crate::git::{self, Repository};

/// `packed-refs` has a line for each ref.
const LARGEST_READ: u64 = 256 << 20;

/// The parts of the repository that checkouts outside the project depend on.
#[derive(Default)]
pub struct Others {
    project: PathBuf,
    common_dir: PathBuf,
    /// The git directories of those checkouts.
    git_dirs: Vec<PathBuf>,
    /// The branches that they have checked out, such as `refs/heads/main`.
    branches: Vec<PathBuf>,
}

impl Others {
    pub fn of(settings: &Settings, project: &Path, checkpoint: &Snapshot) -> Self {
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
        let branch = |git_dir: &PathBuf| {
            let head = read(&git_dir.join("HEAD"));
            let branch = Path::new(std::ffi::OsStr::from_bytes(head.trim_ascii().strip_prefix(b"ref: ")?));
            let is_legal = branch.iter().all(|name| !name.as_bytes().starts_with(b"."));
            (branch.starts_with("refs/heads") && is_legal).then(|| branch.to_owned())
        };
        Self {
            project: project.to_owned(),
            branches: git_dirs.iter().filter_map(branch).collect(),
            git_dirs,
            common_dir,
        }
    }

    /// Whether `change` is to be left as it is. What was deleted comes back, unless it would
    /// reopen another checkout's merge or rebase.
    pub fn keep(&self, change: &Change) -> bool {
        let path = self.project.join(&change.path);
        if !change.is_gits() {
            // The project itself may lie inside a bare repository.
            return false;
        } else if self.git_dirs.iter().any(|git_dir| path.strip_prefix(git_dir).is_ok_and(is_in_progress)) {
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
        (tip.len() >= 40 && tip.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(tip)
    }

    /// Whether restoring `change` can move the others' branches: a reftable holds every ref at once.
    pub fn are_moved_by(&self, change: &Change) -> bool {
        !self.git_dirs.is_empty()
            && self.project.join(&change.path) == self.common_dir.join("reftable/tables.list")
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

fn read(file: &Path) -> Vec<u8> {
    files::read_or_empty(file, LARGEST_READ)
}
