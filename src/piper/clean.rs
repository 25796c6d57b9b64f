//! Reclaiming a change's directories. The branch, the state and the conversation stay, so a
//! reclaimed change can still be resumed.

use serde::Serialize;

use super::ledger::Ledger;
use super::state::Change;
use super::{Store, feature, some_of};
use crate::bail;
use crate::base::{Result, files};
use crate::git::work::{Repo, Worktree};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only if the change is delivered, or has no commits.
    Finished,
    /// Even if it is still open.
    Open,
    /// Also its state and conversation. A branch that has commits stays.
    Forget,
}

#[derive(Debug, Serialize)]
pub struct Cleaned {
    pub id: String,
    /// The bytes that were freed, or that are still in use if it was kept.
    pub bytes: u64,
    /// Why nothing was deleted.
    pub kept: Option<String>,
}

/// `None` if there was nothing to reclaim.
pub fn clean(store: &Store, depth: Depth) -> Option<Cleaned> {
    let heavy = [store.benches(), store.path.join("worktree")];
    if depth != Depth::Forget && !heavy.iter().any(|path| path.exists()) {
        return None;
    }
    let bytes = heavy.iter().map(|path| files::size_of(path)).sum();
    let attempt = || {
        let lock = store.lock()?;
        let change = store.load_to_write(&lock)?.change;
        reclaim(&Ledger::new(store.clone(), lock, change), depth)
    };
    Some(Cleaned { id: store.id.clone(), bytes, kept: attempt().err().map(|error| error.message) })
}

pub(super) fn reclaim_finished(ledger: &Ledger) -> Result<()> {
    reclaim(ledger, Depth::Finished)
}

/// Looks at everything before it deletes anything.
fn reclaim(ledger: &Ledger, depth: Depth) -> Result<()> {
    let (store, change) = (&ledger.store, ledger.read(Change::clone));
    let unintegrated = change.runs.iter().filter(|run| run.pending().is_some() || run.bench.is_some());
    if unintegrated.clone().next().is_some() {
        bail!("the work of {} is not integrated", some_of(unintegrated.map(|run| &run.id)));
    }
    if let Some(branch) = &change.branch {
        let empty = branch.head == branch.base_commit;
        if depth == Depth::Finished && !empty && !change.is_delivered() {
            bail!("it is not delivered; `piedpiper clean {}` reclaims it anyway", change.id);
        }
        let repo = Repo::open(change.directory.clone(), branch.common_dir.clone())?;
        let name = format!("refs/heads/{}", branch.name);
        let tip = repo.commit_of(&name)?;
        // An imported change's worktree is the older tool's, and is left to it.
        let ours = files::within(&branch.worktree, &store.path);
        if ours && branch.worktree.exists() {
            let worktree = Worktree::open(&repo, &branch.worktree)?;
            let status = worktree.status()?;
            if !status.dirty.is_empty() || !status.ignored.is_empty() {
                bail!(
                    "its worktree has files that no commit holds: {}",
                    some_of(status.dirty.iter().chain(&status.ignored))
                );
            }
            if status.branch != branch.name
                || branch.checked_out.as_ref().is_some_and(|held| *held != branch.head)
            {
                bail!("its worktree is not at the head of {}; resume the change to settle that", branch.name);
            }
            ledger.commit(|change| change.branch_mut().map(|branch| branch.checked_out = None))?;
            worktree.remove()?;
            // Resuming makes the branch again.
            if empty && tip.as_ref() == Some(&branch.head) {
                repo.delete_refs(&name)?;
            }
        }
        if depth == Depth::Forget {
            repo.delete_refs(&feature::refs(&change.id))?;
        }
    }
    files::remove_tree(&if depth == Depth::Forget { store.path.clone() } else { store.benches() })
}
