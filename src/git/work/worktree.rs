//! A linked worktree on a branch of its own. Only the host and the user write it.

use std::path::{Path, PathBuf};

use super::repo::path;
use super::{Checkout, Git, Oid, Repo, records};
use crate::bail;
use crate::base::{Result, files};

pub struct Worktree {
    repo: Repo,
    path: PathBuf,
    git_dir: PathBuf,
}

pub struct Status {
    pub branch: String,
    pub head: Oid,
    /// Staged, modified and untracked paths.
    pub dirty: Vec<String>,
    pub ignored: Vec<String>,
}

impl Worktree {
    /// Checks out the existing `branch` at `place`, over whatever an earlier attempt left.
    pub fn create(repo: &Repo, place: &Path, branch: &str) -> Result<Self> {
        let holder =
            repo.git().run(["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")])?;
        if let Some(holder) = Some(path(&holder)).filter(|holder| holder != place && holder.is_dir()) {
            bail!("{branch} is checked out in {}", holder.display(); "switch to another branch there first");
        }
        files::remove_tree(place)?;
        // The lock stops `git worktree prune` in a sandbox, to which `place` seems to be gone.
        let args = ["worktree", "add", "--force", "--force", "--no-checkout", "--lock"].map(Path::new);
        repo.git().run(args.into_iter().chain([place, Path::new(branch)]))?;
        let worktree = Self::open(repo, place)?;
        worktree.check_out("HEAD")?;
        Ok(worktree)
    }

    pub fn open(repo: &Repo, place: &Path) -> Result<Self> {
        let git_dir = Git::at(place).git_dir(&place.join(".git")).run(["rev-parse", "--absolute-git-dir"])?;
        let git_dir = files::resolve(&path(&git_dir));
        if git_dir.parent() != Some(&files::resolve(&repo.common_dir.join("worktrees"))) {
            bail!("{} is not a linked worktree of {}", place.display(), repo.root.display());
        }
        Ok(Self { repo: repo.clone(), path: place.to_owned(), git_dir })
    }

    fn git(&self) -> Git {
        self.repo.git_in(&self.path).git_dir(&self.git_dir)
    }

    pub fn status(&self) -> Result<Status> {
        let options =
            ["--untracked-files=normal", "--ignored=matching", "--ignore-submodules=all", "--no-renames"];
        let output =
            self.git().run(["status", "--porcelain=v2", "--branch", "-z"].into_iter().chain(options))?;
        let mut status =
            Status { branch: String::new(), head: String::new(), dirty: vec![], ignored: vec![] };
        for record in records(&output).map(String::from_utf8_lossy) {
            let field = |at: usize| record.splitn(at + 1, ' ').last().unwrap_or_default().to_owned();
            match record.split(' ').take(2).collect::<Vec<_>>()[..] {
                ["#", "branch.oid"] => status.head = field(2),
                ["#", "branch.head"] => status.branch = field(2),
                ["#", _] => {}
                ["!", _] => status.ignored.push(field(1)),
                ["?", _] => status.dirty.push(field(1)),
                ["u", _] => status.dirty.push(field(10)),
                _ => status.dirty.push(field(8)),
            }
        }
        Ok(status)
    }

    /// Takes the files, then the branch, from `old` to `new`. It can be repeated after a failure.
    pub fn advance(&self, old: &str, new: &str) -> Result<()> {
        let head = self.git().text(["rev-parse", "HEAD"])?;
        if head == old && old != new {
            self.check_out(new)?;
            self.git().run(["update-ref", "HEAD", new, old])?;
        } else if !self.repo.is_ancestor(new, &head)? {
            bail!("{} was moved while it was being updated", self.path.display(); "run `git merge {new}` there");
        }
        Ok(())
    }

    fn check_out(&self, commit: &str) -> Result<()> {
        self.git().config("checkout.workers", "0").run(["read-tree", "--reset", "-u", commit])?;
        Checkout::new(&self.repo, self.path.clone(), self.git_dir.join("index")).fill_submodules()
    }

    /// Removes the locks that a killed git left. No git may be running here. The lock on a
    /// repository's reftable stays, since it could be any worktree's.
    pub fn unlock(&self, branch: &str) -> Result<()> {
        let branch = self.repo.common_dir.join(format!("refs/heads/{branch}.lock"));
        let own =
            ["index.lock", "HEAD.lock", "reftable/tables.list.lock"].map(|name| self.git_dir.join(name));
        own.iter().chain([&branch]).filter(|lock| lock.exists()).try_for_each(|lock| files::remove_tree(lock))
    }

    /// Deletes the files and git's record of them. The branch stays.
    pub fn remove(self) -> Result<()> {
        files::remove_tree(&self.path)?;
        files::remove_tree(&self.git_dir)
    }
}
