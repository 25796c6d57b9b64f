//! A user's repository, opened so that nothing in a commit or a work tree can make git run a program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Git, failure, records};
use crate::bail;
use crate::base::{Context, Result, files};

/// The full name of a commit or a tree.
pub type Oid = String;

/// `git merge-tree --write-tree` came with this release.
const OLDEST_GIT: (u32, u32) = (2, 38);

/// The user's settings that would make a work tree partial, or a change to it go unseen.
const PLAIN_CHECKOUT: &[(&str, &str)] = &[
    ("core.sparseCheckout", "false"),
    ("index.sparse", "false"),
    ("core.splitIndex", "false"),
    ("core.untrackedCache", "false"),
    ("core.ignoreStat", "false"),
    ("core.ignoreCase", "false"),
    ("core.trustctime", "true"),
    ("core.checkStat", "default"),
    ("core.fileMode", "true"),
    ("core.symlinks", "true"),
    ("core.safecrlf", "false"),
];

/// Git LFS moves bytes between the work tree and the local store. It downloads nothing, because
/// a `.lfsconfig` among the files could name any server.
const OFFLINE_LFS: &[(&str, &str)] = &[
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    ("lfs.url", "file:///dev/null"),
    ("lfs.skipdownloaderrors", "true"),
];

#[derive(Debug, Clone)]
pub struct Repo {
    /// The checkout that it was opened from.
    pub root: PathBuf,
    pub common_dir: PathBuf,
    /// The user's content filters, such as git-crypt, none of which is run.
    pub(super) filters: Vec<String>,
    pub(super) lfs: bool,
    /// Settings that switch off every configured hook, and every program that an attribute could select.
    disarming: Vec<(String, String)>,
}

impl Repo {
    /// The repository around `directory`, or `None` outside git.
    pub fn discover(directory: &Path) -> Result<Option<Self>> {
        let git = Git::at(directory);
        let args = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
        let found = git.output(args, &[])?;
        if String::from_utf8_lossy(&found.stderr).contains("not a git repository (or any") {
            return Ok(None);
        }
        if !found.status.success() {
            return Err(failure(&args, &found));
        }
        let root = path(&git.run(["rev-parse", "--show-toplevel"])?);
        Self::open(root, files::resolve(&path(&found.stdout))).map(Some)
    }

    pub fn open(root: PathBuf, common_dir: PathBuf) -> Result<Self> {
        let root = if root.is_dir() { root } else { common_dir.clone() };
        let drivers = Git::at(&root).git_dir(&common_dir).ask([
            "config",
            "--name-only",
            "--get-regexp",
            r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.event)$",
        ])?;
        let mut repo = Self { root, common_dir, filters: Vec::new(), lfs: false, disarming: Vec::new() };
        for key in drivers.as_deref().unwrap_or_default().lines() {
            let filter = key.strip_prefix("filter.").and_then(|rest| rest.rsplit_once('.'));
            let Some((name, _)) = filter else {
                // From git 2.54, hooks can be configured, and `core.hooksPath` does not stop those.
                let value = if key.starts_with("hook.") { "" } else { "git merge-file %A %O %B" };
                repo.disarming.push((key.into(), value.into()));
                continue;
            };
            repo.disarming.push((key.into(), String::new()));
            repo.disarming.push((format!("filter.{name}.required"), "false".into()));
            match name {
                "lfs" => repo.lfs = true,
                name => repo.filters.push(name.into()),
            }
        }
        Ok(repo)
    }

    pub fn require_recent_git(&self) -> Result<()> {
        let version = self.git().text(["version"])?;
        let mut numbers = version.split([' ', '.']).filter_map(|part| part.parse::<u32>().ok());
        let (major, minor) = OLDEST_GIT;
        if numbers.next().zip(numbers.next()).is_some_and(|found| found < OLDEST_GIT) {
            bail!("{version} cannot merge without a work tree"; "install git {major}.{minor} or newer");
        }
        Ok(())
    }

    /// Git for objects, refs and remotes.
    pub(super) fn git(&self) -> Git {
        self.disarm(Git::at(&self.root)).git_dir(&self.common_dir)
    }

    /// Git for the files in `work_tree`, whatever `.git` lies among them.
    pub(super) fn git_in(&self, work_tree: &Path) -> Git {
        let lfs = if self.lfs { OFFLINE_LFS } else { &[] };
        let git = self.disarm(Git::at(work_tree)).git_dir(&self.common_dir).work_tree(work_tree);
        PLAIN_CHECKOUT.iter().chain(lfs).fold(git, |git, (key, value)| git.config(key, value))
    }

    /// A driver's name may hold `=`, which `-c` cannot carry and the environment can.
    fn disarm(&self, git: Git) -> Git {
        // A reftable has one lock for all refs, which several runs may want at once.
        let git = git.config("reftable.lockTimeout", "10000");
        let git = git.env("GIT_CONFIG_COUNT", self.disarming.len().to_string());
        self.disarming.iter().enumerate().fold(git, |git, (at, (key, value))| {
            git.env(&format!("GIT_CONFIG_KEY_{at}"), key).env(&format!("GIT_CONFIG_VALUE_{at}"), value)
        })
    }

    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        self.git().ask(["config", "--get", key])
    }

    /// The commit that `name` stands for, if there is one.
    pub fn commit_of(&self, name: &str) -> Result<Option<Oid>> {
        let name = format!("{name}^{{commit}}");
        self.git().ask(["rev-parse", "--verify", "--quiet", "--end-of-options", &name])
    }

    /// The branch of the checkout, even one that has no commit yet.
    pub fn current_branch(&self) -> Result<Option<String>> {
        let name = Git::at(&self.root).ask(["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(name.and_then(|name| name.strip_prefix("refs/heads/").map(Into::into)))
    }

    pub fn is_branch_name(&self, name: &str) -> Result<bool> {
        Ok(self.git().ask(["check-ref-format", &format!("refs/heads/{name}")])?.is_some())
    }

    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.git().run(["update-ref", name, commit]).map(drop)
    }

    /// Deletes the ref `prefix`, or every ref below it.
    pub fn delete_refs(&self, prefix: &str) -> Result<()> {
        let orders = self.git().run(["for-each-ref", "--format=delete %(refname)", prefix])?;
        self.git().feed(["update-ref", "--stdin"], &orders).map(drop)
    }

    /// The names at the top of `commit`.
    pub fn top_names(&self, commit: &str) -> Result<Vec<String>> {
        let names = self.git().run(["ls-tree", "--full-tree", "--name-only", "-z", commit])?;
        Ok(records(&names).map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    /// The submodules of `commit` that the user has not checked out.
    pub fn absent_submodules(&self, commit: &str) -> Result<Vec<PathBuf>> {
        let entries = self.git().run(["ls-tree", "--full-tree", "-r", "-z", commit])?;
        let name = |entry: &[u8]| {
            Some(to_path(entry.strip_prefix(b"160000 ")?.splitn(2, |byte| *byte == b'\t').nth(1)?))
        };
        Ok(records(&entries)
            .filter_map(name)
            .filter(|name| !self.root.join(name).join(".git").exists())
            .collect())
    }

    /// The directory among the project's files from which the user's git runs hooks.
    pub fn hooks_in_tree(&self) -> Result<Option<String>> {
        // The last value is our own, which switches hooks off.
        let values = self.git().text(["config", "--get-all", "core.hooksPath"])?;
        let directory = values.lines().rev().nth(1);
        // Husky's generated `_` calls the scripts beside it.
        Ok(directory.map(|name| name.trim_end_matches('/').trim_end_matches("/_").to_owned()))
    }

    /// The text of the file `name` in `commit`.
    pub fn read_text(&self, commit: &str, name: &str, limit: u64) -> Result<String> {
        let object = format!("{commit}:{name}");
        if self.git().text(["cat-file", "-s", &object])?.parse::<u64>()? > limit {
            bail!("{name} is larger than the limit of {}", bytesize::ByteSize(limit));
        }
        files::decode(Path::new(name), self.git().run(["cat-file", "blob", &object])?)
    }

    /// What another repository must read to borrow this one's objects.
    pub fn object_dirs(&self) -> Result<Vec<PathBuf>> {
        let mut directories = vec![files::resolve(&self.common_dir.join("objects"))];
        let mut next = 0;
        while let Some(directory) = directories.get(next).cloned() {
            let listed = files::read_text(&directory.join("info/alternates"), files::CONFIG_LIMIT);
            for line in listed.context(|| "cannot find the objects")?.unwrap_or_default().lines() {
                let borrowed = files::resolve(&directory.join(line));
                if borrowed.is_dir() && !line.is_empty() && !directories.contains(&borrowed) {
                    directories.push(borrowed);
                }
            }
            next += 1;
        }
        directories.extend(self.lfs_store());
        Ok(directories)
    }

    pub(super) fn lfs_store(&self) -> Option<PathBuf> {
        Some(files::resolve(&self.common_dir.join("lfs/objects"))).filter(|store| self.lfs && store.is_dir())
    }
}

/// `paths` as input for `-z --stdin`.
pub(super) fn nul_separated(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect()
}

pub(super) fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// A path that git printed on a line of its own.
pub(super) fn path(line: &[u8]) -> PathBuf {
    to_path(line.strip_suffix(b"\n").unwrap_or(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Before git 2.54 there are no such hooks, and only the setting can be checked.
    #[test]
    fn configured_hooks_do_not_run() {
        let scratch = tempfile::tempdir().unwrap();
        let git = Git::at(scratch.path()).isolated();
        git.run(["init"]).unwrap();
        git.run(["config", "hook.My.Lint.event", "post-index-change"]).unwrap();
        git.run(["config", "hook.My.Lint.command", "touch ran"]).unwrap();

        let repo = Repo::discover(scratch.path()).unwrap().unwrap();
        repo.git_in(scratch.path()).run(["read-tree", "--empty"]).unwrap();
        assert_eq!(repo.setting("hook.My.Lint.event").unwrap().unwrap(), "");
        assert!(!scratch.path().join("ran").exists());
    }
}
