//! Comparing, merging and committing trees, with no work tree involved.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::repo::{nul_separated, to_path};
use super::{Oid, Repo, failure, records};
use crate::base::{Context, Result};

const DIFF: [&str; 5] = ["diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];

/// A path that differs between two trees. A rename is a deletion and an addition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub path: PathBuf,
    /// Where it leads, if it is now a symbolic link.
    pub link: Option<PathBuf>,
    /// The mode and object that it had.
    before: String,
}

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    /// Every file is shown as text, so that a NUL or an attribute hides no code.
    ToRead,
    ToApply,
}

#[derive(Debug, Clone)]
pub struct Merge {
    /// Holds conflict markers in each of `conflicts`.
    pub tree: Oid,
    pub conflicts: Vec<PathBuf>,
}

impl Repo {
    pub fn is_ancestor(&self, old: &str, new: &str) -> Result<bool> {
        Ok(self.git().ask(["merge-base", "--is-ancestor", old, new])?.is_some())
    }

    pub fn merge_base(&self, one: &str, other: &str) -> Result<Option<Oid>> {
        self.git().ask(["merge-base", one, other])
    }

    pub fn merge(&self, ours: &str, theirs: &str) -> Result<Merge> {
        let args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs];
        let output = self.git().output(args, &[])?;
        let mut parts = records(&output.stdout);
        let (Some(status @ (0 | 1)), Some(tree)) = (output.status.code(), parts.next()) else {
            return Err(failure(&args, &output));
        };
        let mut conflicts: Vec<_> = parts.map(to_path).collect();
        // Some conflicts between renamed directories belong to no file.
        if status == 1 && conflicts.is_empty() {
            conflicts.push(".".into());
        }
        Ok(Merge { tree: String::from_utf8_lossy(tree).into_owned(), conflicts })
    }

    /// Commits as the user, or under our own name if git does not know theirs.
    pub fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<Oid> {
        let mut git = self.git().config("core.fsync", "committed");
        if !git.output(["var", "GIT_COMMITTER_IDENT"], &[])?.status.success() {
            git = git.config("user.name", "Pied Piper").config("user.email", "piedpiper@localhost");
        }
        let args = ["commit-tree", tree].into_iter().chain(parents.iter().flat_map(|parent| ["-p", parent]));
        Ok(String::from_utf8_lossy(&git.feed(args, message.as_bytes())?).trim().to_owned())
    }

    pub fn differences(&self, old: &str, new: &str) -> Result<Vec<Difference>> {
        let output = self.git().run(DIFF.into_iter().chain(["--no-renames", "-z", old, new]))?;
        let mut parts = records(&output);
        let (mut differences, mut links) = (Vec::new(), Vec::new());
        while let Some((header, path)) = parts.next().zip(parts.next()) {
            let header = String::from_utf8_lossy(&header[1..]);
            if let [old_mode, new_mode, old_object, new_object, _] = header.split(' ').collect::<Vec<_>>()[..]
            {
                links.extend((new_mode == "120000").then(|| (differences.len(), format!("{new_object}\n"))));
                differences.push(Difference {
                    path: to_path(path),
                    link: None,
                    before: format!("{old_mode} {old_object}"),
                });
            }
        }
        if !links.is_empty() {
            // Each answer is a line with the size, then the link's target and a line feed.
            let objects: String = links.iter().map(|(_, object)| object.as_str()).collect();
            let output = self.git().feed(["cat-file", "--batch=%(objectsize)"], objects.as_bytes())?;
            let mut rest = &output[..];
            for (at, _) in links {
                let header = rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
                let (start, size) = (header.len() + 1, String::from_utf8_lossy(header).parse::<usize>()?);
                differences[at].link = rest.get(start..start + size).map(to_path);
                rest = rest.get(start + size + 1..).unwrap_or_default();
            }
        }
        Ok(differences)
    }

    /// The old and new path of each file that was moved.
    pub fn renames(&self, old: &str, new: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
        let options = ["--find-renames", "--diff-filter=R", "--name-status", "-z", old, new];
        let output = self.git().run(DIFF.into_iter().chain(options))?;
        let parts: Vec<_> = records(&output).collect();
        Ok(parts.chunks_exact(3).map(|rename| (to_path(rename[1]), to_path(rename[2]))).collect())
    }

    /// `tree` with `differences` taken back.
    pub fn undo(&self, tree: &str, differences: &[&Difference]) -> Result<Oid> {
        let scratch = tempfile::tempdir()?;
        let git = self.git_in(scratch.path()).index(&scratch.path().join("index"));
        git.run(["read-tree", tree])?;
        let entry = |difference: &&Difference| {
            [difference.before.as_bytes(), b"\t", difference.path.as_os_str().as_bytes(), b"\0"].concat()
        };
        git.feed(
            ["update-index", "-z", "--index-info"],
            &differences.iter().flat_map(entry).collect::<Vec<_>>(),
        )?;
        git.text(["write-tree"])
    }

    /// Streams the whole patch into `file`.
    pub fn write_patch(&self, old: &str, new: &str, purpose: Patch, file: &Path) -> Result<()> {
        let form = match purpose {
            Patch::ToRead => "--text",
            Patch::ToApply => "--binary",
        };
        let git = self.git();
        let args: Vec<_> = DIFF.into_iter().chain(["--patch", form, "--find-renames", old, new]).collect();
        let file = std::fs::File::create(file).context(|| format!("cannot write {}", file.display()))?;
        let output = git.spawn(git.command(&args).stdout(file).stderr(Stdio::piped()))?.wait_with_output()?;
        if output.status.success() { Ok(()) } else { Err(failure(&args, &output)) }
    }

    pub fn diff_stat(&self, old: &str, new: &str) -> Result<String> {
        self.git().text(DIFF.into_iter().chain([
            "--stat=100",
            "--stat-count=200",
            "--find-renames",
            old,
            new,
        ]))
    }

    /// Those of `paths` that hold more conflict markers in `new` than in `old`.
    pub fn with_markers<'a>(&self, old: &str, new: &str, paths: &'a [PathBuf]) -> Result<Vec<&'a PathBuf>> {
        let count = |tree: &str, path: &Path| -> Result<usize> {
            let args = ["grep", "-h", "--text", "--no-textconv", "-E", "^(<{7}|>{7}) ", tree, "--"];
            Ok(self
                .git()
                .ask(args.map(Path::new).into_iter().chain([path]))?
                .unwrap_or_default()
                .lines()
                .count())
        };
        let mut marked = Vec::new();
        for path in paths {
            if count(new, path)? > count(old, path)? {
                marked.push(path);
            }
        }
        Ok(marked)
    }

    /// Those of `paths` that the user's git would pass through a filter, by the attributes in `commit`.
    pub fn filtered(&self, commit: &str, paths: &[&Path]) -> Result<Vec<PathBuf>> {
        if self.filters.is_empty() {
            return Ok(Vec::new());
        }
        let scratch = tempfile::tempdir()?;
        let git = self.git_in(scratch.path()).index(&scratch.path().join("index"));
        git.run(["read-tree", commit])?;
        let output =
            git.feed(["check-attr", "--cached", "--stdin", "-z", "filter"], &nul_separated(paths))?;
        let parts: Vec<_> = output.split(|byte| *byte == 0).collect();
        let ours = |answer: &&[&[u8]]| self.filters.iter().any(|name| name.as_bytes() == answer[2]);
        Ok(parts.chunks_exact(3).filter(ours).map(|answer| to_path(answer[0])).collect())
    }
}
