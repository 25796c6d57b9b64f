//! Refs that are kept in a reftable, which only git can read and write. It works on a copy in a
//! repository of ours, and so reads none of the project's configuration and follows no link there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::restore::{self, Lock};
use super::stash::{self, Entry};
use super::store::{self, Store};
use super::worktrees::{LARGEST_READ, read};
use crate::bail;
use crate::base::{Error, Result, files};
use crate::git::Git;

/// In a git directory. It names the tables, which lie beside it.
pub const LIST: &str = "reftable/tables.list";
const REASON: &str = "pis undo";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Object(OsString),
    Ref(OsString),
}

pub struct Reftable {
    copy: TempDir,
    git: Git,
}

impl Reftable {
    /// The refs of `git_dir`, whose files come from `read`.
    pub fn copy(
        store: &Store,
        common_dir: &Path,
        git_dir: &Path,
        read: impl Fn(&Path) -> Vec<u8>,
    ) -> Result<Self> {
        let list = read(&git_dir.join(LIST));
        let tables = tables(&list)?;
        let copy = TempDir::with_prefix_in("tmp_refs", &store.path)?;
        let extensions = [store::extension_for_hash(common_dir), "refstorage = reftable"];
        store::create_repository(copy.path(), &extensions.join("\n"))?;
        std::fs::create_dir(copy.path().join("reftable"))?;
        std::fs::write(copy.path().join(LIST), &list)?;
        let mut total = 0;
        for table in tables {
            let content = read(&git_dir.join(&table));
            total += content.len() as u64;
            if content.is_empty() || total > LARGEST_READ {
                bail!("the reftable in {} is damaged", git_dir.display());
            }
            std::fs::write(copy.path().join(table), content)?;
        }
        let git = Git::at(copy.path()).isolated().git_dir(copy.path());
        let git = git.env("GIT_OBJECT_DIRECTORY", common_dir.join("objects"));
        Ok(Self { git: git.config("core.logAllRefUpdates", "true"), copy })
    }

    /// Replaces the refs of `common_dir` in one step, under git's own lock, with what `edit` makes of them.
    pub fn edit(store: &Store, common_dir: &Path, edit: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let list = common_dir.join(LIST);
        let _lock = Lock::take(&list)?;
        let refs = Self::copy(store, common_dir, common_dir, read)?;
        let listed = || tables(&std::fs::read(refs.copy.path().join(LIST))?);
        let before = listed()?;
        edit(&refs)?;
        let after = listed()?;
        for file in after.difference(&before).map(PathBuf::as_path).chain([LIST.as_ref()]) {
            restore::put(&common_dir.join(file), &list, &std::fs::read(refs.copy.path().join(file))?)?;
        }
        before.difference(&after).try_for_each(|table| restore::remove_file(&common_dir.join(table)))
    }

    /// The ref that `HEAD` names, even one that has no commit yet.
    pub fn head(&self) -> Option<OsString> {
        let name = self.git.run(["symbolic-ref", "--quiet", "--no-recurse", "HEAD"]).ok()?;
        Some(OsStr::from_bytes(name.trim_ascii_end()).into())
    }

    /// Every ref but the stash. No object is read.
    pub fn refs(&self) -> Result<BTreeMap<OsString, Target>> {
        let format = "--format=%(refname) %(objectname) %(symref)";
        let listing = self.git.run(["for-each-ref", "--include-root-refs", format])?;
        let parse = |line: &[u8]| {
            let mut words = line.split(|byte| *byte == b' ').map(|word| OsStr::from_bytes(word).to_owned());
            let (name, object, named) = (words.next()?, words.next()?, words.next()?);
            let target = if named.is_empty() { Target::Object(object) } else { Target::Ref(named) };
            (name != stash::REF).then_some((name, target))
        };
        let head = self.head().map(|name| ("HEAD".into(), Target::Ref(name)));
        Ok(listing.split(|byte| *byte == b'\n').filter_map(parse).chain(head).collect())
    }

    /// Sets each ref, or deletes it.
    pub fn set(&self, refs: &[(OsString, Option<Target>)]) -> Result<()> {
        // In one transaction, git takes neither `a` with `a/b` nor `HEAD` with its branch.
        let [mut deletions, mut head, mut updates] = [const { Vec::new() }; 3];
        let order = |words: &[&OsStr]| [words.join(OsStr::new(" ")).as_bytes(), b"\n"].concat();
        for (name, target) in refs {
            match target {
                None => deletions.extend(order(&["delete".as_ref(), name])),
                Some(Target::Object(object)) => {
                    let orders = if name == "HEAD" { &mut head } else { &mut updates };
                    orders.extend(order(&["update".as_ref(), name, object]));
                }
                Some(Target::Ref(_)) => {}
            }
        }
        for orders in [head, deletions, updates].iter().filter(|orders| !orders.is_empty()) {
            self.git.feed(["update-ref", "--no-deref", "-m", REASON, "--stdin"], orders)?;
        }
        for (name, target) in refs {
            if let Some(Target::Ref(named)) = target {
                let args = ["symbolic-ref", "-m", REASON, "--"].map(OsStr::new);
                self.git.run(args.into_iter().chain([&**name, named]))?;
            }
        }
        Ok(())
    }

    /// Those entries whose commits are there.
    pub fn stash(&self) -> Result<Vec<Entry>> {
        let format = "--format=- %H %gn <%ge> %cd%x09%gs";
        let args = ["log", "--walk-reflogs", "--ignore-missing", "--date=raw", format, stash::REF, "--"];
        Ok(stash::parse(&self.git.run(args)?).into_iter().rev().collect())
    }

    pub fn set_stash(&self, entries: &[Entry]) -> Result<()> {
        self.git.run(["update-ref", "--no-deref", "-d", stash::REF])?;
        for Entry { commit, signature, message } in entries {
            let date = signature.rsplit("> ").next().unwrap_or_default();
            let message = if message.is_empty() { REASON.as_ref() } else { OsStr::from_bytes(message) };
            let args = ["update-ref", "--create-reflog", "-m"].map(OsStr::new).into_iter();
            let git = self.git.clone().env("GIT_COMMITTER_DATE", format!("@{date}"));
            git.run(args.chain([message, stash::REF.as_ref(), commit.as_ref()]))?;
        }
        Ok(())
    }
}

/// The files that `list` names, from the git directory.
fn tables(list: &[u8]) -> Result<BTreeSet<PathBuf>> {
    let table = |name: &str| {
        (name.ends_with(".ref") && !name.contains('/')).then(|| Path::new(LIST).with_file_name(name))
    };
    let tables: Option<BTreeSet<_>> = files::decode(LIST.as_ref(), list.into())?.lines().map(table).collect();
    tables.filter(|tables| !tables.is_empty()).ok_or_else(|| Error::new(format!("{LIST} is damaged")))
}
