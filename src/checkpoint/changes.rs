//! What has changed since a checkpoint.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use super::capture::{self, Purpose};
use super::snapshot::{self, FILES, Node, Snapshot};
use super::store::{Checkpoint, Id, REFS, Store};
use crate::base::Result;

#[derive(Debug, Clone)]
pub struct Change {
    /// Relative to the project, or absolute.
    pub path: OsString,
    /// It is now a file too large to store, so what it holds is unknown.
    pub is_oversize: bool,
    pub(super) then: Option<Node>,
    pub(super) now: Option<Node>,
}

/// What happened to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Added,
    Deleted,
    Modified,
}

impl Change {
    pub fn step(&self) -> Step {
        match (self.then, self.now) {
            (None, _) => Step::Added,
            (_, None) => Step::Deleted,
            _ => Step::Modified,
        }
    }

    pub fn is_gits(&self) -> bool {
        snapshot::is_gits(&self.path)
    }

    pub fn is_directory(&self) -> bool {
        self.then.iter().chain(&self.now).all(Node::is_dir)
    }

    /// The permissions then and now, if they changed in a way that a patch does not show.
    pub fn hidden_modes(&self) -> Option<(u32, u32)> {
        let (then, now) = self.then.zip(self.now)?;
        let is_shown = [then, now].iter().all(|node| node.mode == node.git_mode());
        let is_same_type = (then.mode ^ now.mode) & libc::S_IFMT == 0;
        (then.mode != now.mode && is_same_type && !is_shown)
            .then_some((then.mode & 0o7777, now.mode & 0o7777))
    }
}

/// In order of path, which puts a directory before what it holds. Nothing can be said of what
/// either side left out.
pub(super) fn between(then: &Snapshot, now: &Snapshot) -> Vec<Change> {
    let change = |path: &OsString| Change {
        path: path.clone(),
        then: then.nodes.get(path).copied(),
        now: now.nodes.get(path).or(now.oversize.get(path)).copied(),
        is_oversize: now.oversize.contains_key(path),
    };
    let differs =
        |(path, node): &(&OsString, &Node)| now.nodes.get(*path).is_none_or(|other| !node.is_same(other));
    let changed =
        then.nodes.iter().filter(differs).map(|(path, _)| path).filter(|path| !now.leaves_out(path));
    let added = now.nodes.keys().chain(now.oversize.keys()).filter(|path| !then.nodes.contains_key(*path));
    let mut changes: Vec<_> = changed.chain(added).map(change).collect();
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    changes
}

pub struct Comparison {
    pub checkpoint: Checkpoint,
    pub changes: Vec<Change>,
    git: crate::git::Git,
    present: String,
}

impl Comparison {
    /// Compares the project with checkpoint `id`, or else with the last launch's.
    pub fn new(store: &Store, id: Option<Id>) -> Result<Self> {
        let checkpoint = store.choose(id)?;
        let then = store.read(checkpoint.id)?;
        let now = capture::capture(store, Purpose::Compare(&then))?;
        Ok(Self {
            changes: between(&then, &now.snapshot),
            checkpoint,
            git: store.git.clone(),
            present: now.tree,
        })
    }

    /// The changes since checkpoint `id`, less those to git's objects.
    pub fn glance(store: &Store, id: Id) -> Result<Vec<Change>> {
        let then = store.read(id)?;
        Ok(between(&then, &capture::capture(store, Purpose::Glance(&then))?.snapshot))
    }

    /// The command that prints the changes to the user's files, given an option of `git diff`.
    pub fn command(&self, format: &str) -> Command {
        let (then, only_files) = (format!("{REFS}/{}", self.checkpoint.id), format!("--relative={FILES}"));
        let args = ["diff-tree", "-r", "--find-renames", format, &only_files, &then, &self.present, "--"];
        let mut command = self.git.clone().env("GIT_LITERAL_PATHSPECS", "0").command(args);
        // A file that is too large is missing from the present's tree, and would look deleted.
        for change in self.changes.iter().filter(|change| change.is_oversize) {
            let path = change.then.map(|then| then.tree_path(&change.path));
            command.args(path.map(|path| OsString::from_vec([b":(exclude,literal)", &path[..]].concat())));
        }
        command
    }
}
