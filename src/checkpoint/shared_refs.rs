//! Files that hold the project's refs and other worktrees' alike. Restoring one whole would rewind
//! them all, so an undo merges it ref by ref.

use std::ffi::OsString;
use std::path::Path;

use super::reftable::{self, Reftable, Target};
use super::restore;
use super::snapshot::Snapshot;
use super::stash::{self, Entry};
use super::store::Store;
use super::worktrees::{Others, read};
use crate::base::Result;

pub enum SharedRefs {
    /// The stash's two files, with the entries that it is to have.
    Stash(Vec<Entry>),
    /// The whole reftable, with the checkpoint's.
    Table(Reftable),
}

impl SharedRefs {
    /// Also returns the refs that merging would change. `None` if there is nothing of the others'
    /// to keep, as when the present reftable is damaged.
    pub fn find(store: &Store, checkpoint: &Snapshot, others: &Others) -> Option<(Self, Vec<OsString>)> {
        let common_dir = others.common_dir()?;
        let earlier = |path: &Path| store.file(checkpoint, path);
        if let Ok(then) = Reftable::copy(store, common_dir, common_dir, earlier) {
            let now = Reftable::copy(store, common_dir, common_dir, read).ok()?;
            let mut names: Vec<_> =
                moves(&then, &now, others).ok()?.into_iter().map(|(name, _)| name).collect();
            // The stash cannot be read until damaged objects are restored.
            let [was, is] = [&then, &now].map(|refs| refs.stash().unwrap_or_default());
            names.extend(merged(&was, &is, others).map(|_| stash::REF.into()));
            return Some((Self::Table(then), names));
        }
        let log = common_dir.join(stash::LOG);
        let (then, now) = (stash::parse(&earlier(&log)), stash::parse(&read(&log)));
        if stash::made_elsewhere(&then, &now, others.own_branches()).is_empty() {
            return None;
        }
        Some(match merged(&then, &now, others) {
            Some(entries) => (Self::Stash(entries), vec![stash::REF.into()]),
            None => (Self::Stash(now), Vec::new()),
        })
    }

    /// The file that stands for them all, from the repository's directory.
    pub fn main_file(&self) -> &'static Path {
        Path::new(if let Self::Stash(_) = self { stash::REF } else { reftable::LIST })
    }

    /// Whether `path`, from the repository's directory, is merged and so not to be restored.
    pub fn cover(&self, path: &Path) -> bool {
        match self {
            Self::Stash(_) => path == stash::REF || Path::new(stash::LOG).starts_with(path) && path != "",
            Self::Table(_) => {
                path.parent() == Some("reftable".as_ref()) && path.extension() != Some("lock".as_ref())
            }
        }
    }

    /// The checkpoint's objects must be back first.
    pub fn merge(&self, store: &Store, others: &Others) -> Result<()> {
        let Some(common_dir) = others.common_dir() else { return Ok(()) };
        match self {
            Self::Stash(entries) => {
                let log = common_dir.join(stash::LOG);
                let tip: String = entries.last().iter().map(|last| format!("{}\n", last.commit)).collect();
                restore::put(&common_dir.join(stash::REF), &log, tip.as_bytes())?;
                restore::put(&log, &log, &stash::render(entries))
            }
            Self::Table(then) => Reftable::edit(store, common_dir, |now| {
                now.set(&moves(then, now, others)?)?;
                merged(&then.stash()?, &now.stash()?, others)
                    .map_or(Ok(()), |entries| now.set_stash(&entries))
            }),
        }
    }
}

/// The refs that go back, and where to.
fn moves(then: &Reftable, now: &Reftable, others: &Others) -> Result<Vec<(OsString, Option<Target>)>> {
    let (then, now) = (then.refs()?, now.refs()?);
    let names = then.keys().chain(now.keys().filter(|name| !then.contains_key(*name)));
    let goes_back = |name: &&OsString| {
        then.get(*name) != now.get(*name) && !others.keep_ref(name.as_ref(), now.contains_key(*name))
    };
    Ok(names.filter(goes_back).map(|name| (name.clone(), then.get(name).cloned())).collect())
}

/// The stash as it was, and on top what the others have added. `None` if that is what it holds.
fn merged(then: &[Entry], now: &[Entry], others: &Others) -> Option<Vec<Entry>> {
    let entries = [then, &stash::made_elsewhere(then, now, others.own_branches())].concat();
    let commits = |entries: &[Entry]| Vec::from_iter(entries.iter().map(|entry| entry.commit.clone()));
    (commits(&entries) != commits(now)).then_some(entries)
}
