//! The files that git tracks although an ignore rule matches them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store::{self, Store};
use crate::base::clock::Moment;
use crate::base::{Result, text};
use crate::git::{Git, Repository, records};

/// Earlier answers, by a digest of the question and of the index's state.
pub type Answers = BTreeMap<String, Vec<OsString>>;

pub struct Tracked<'a> {
    pub store: &'a Store,
    pub earlier: &'a Answers,
    pub answers: Answers,
}

impl Tracked<'_> {
    /// The tracked paths that are, or lie below, one of `ignored`. All are absolute.
    pub fn among(&mut self, repository: &Repository, ignored: &[PathBuf]) -> Result<Vec<OsString>> {
        let index = repository.git_dir.join("index");
        let Some(state) = index.metadata().ok().filter(|state| state.is_file()) else {
            return Ok(Vec::new());
        };
        let key = text::sha256(format!("{:?}", (state.ino(), state.len(), Moment::changed(&state), ignored)));
        let answer = match self.earlier.get(&key) {
            Some(answer) => answer.clone(),
            None => {
                let ignored: HashSet<_> = ignored.iter().map(|path| path.as_os_str()).collect();
                let listing = self.list(repository, &index)?;
                let paths = records(&listing).map(|path| repository.work_tree.join(OsStr::from_bytes(path)));
                let is_ignored =
                    |path: &PathBuf| path.ancestors().any(|above| ignored.contains(above.as_os_str()));
                paths.filter(is_ignored).map(Into::into).collect()
            }
        };
        self.answers.insert(key, answer.clone());
        Ok(answer)
    }

    /// Git reads the index through an empty repository of ours, and so under no configuration of
    /// the project's. A damaged index lists nothing.
    fn list(&self, repository: &Repository, index: &Path) -> Result<Vec<u8>> {
        let extension = store::extension_for_hash(&repository.common_dir);
        let reader = self.store.path.join(if extension.is_empty() { "reader-sha1" } else { "reader-sha256" });
        store::create_repository(&reader, extension)?;
        let git = Git::at(&reader).isolated().git_dir(&reader).index(index);
        // A sparse index is expanded from the repository's trees.
        let git = git.env("GIT_OBJECT_DIRECTORY", repository.common_dir.join("objects"));
        Ok(git.output(["ls-files", "-z"], &[])?.stdout)
    }
}
