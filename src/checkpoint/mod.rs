//! Checkpoints: the project as it was before a launch, and the way back.
//!
//! A checkpoint is a commit in a bare repository of our own. The project's `.git` goes in as plain
//! files, so restoring it needs nothing of it to survive, and git never reads its configuration.

mod capture;
mod changes;
mod entries;
mod ignore;
mod import;
mod oversize;
mod reftable;
mod restore;
mod scan;
mod shared_refs;
mod snapshot;
mod stash;
mod store;
#[cfg(test)]
mod tests;
mod tidy;
mod tracked;
mod undo;
mod worktrees;

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

pub use changes::{Change, Comparison, Step};
pub use store::{Checkpoint, Id, Store};
pub use tidy::sweep;
pub use undo::Undo;

use crate::base::{Context, Result, Settings, files};
use crate::profile::{Engine, Policy};
use capture::Purpose;

/// Whether a launch under `policy` begins with a checkpoint.
pub fn is_wanted(policy: &Policy) -> bool {
    let overlaps = |path: &Path| files::within(path, &policy.project) || files::within(&policy.project, path);
    policy.checkpoint.value && policy.engine.value != Engine::Host && policy.writable().any(overlaps)
}

/// Checkpoints `project` before `command` runs in it. If nothing has changed, the last one serves.
pub fn take(settings: &Settings, project: &Path, command: &str) -> Result<Id> {
    let take = || {
        let store = Store::open(settings, project)?;
        let captured = capture::capture(&store, Purpose::Launch(command))?;
        File::open(store::reference(&store.path, captured.id))?.set_modified(SystemTime::now())?;
        undo::forget_unfinished(&store)?;
        Ok::<_, crate::base::Error>(captured.id)
    };
    take()
        .context(|| "cannot take a checkpoint of the project")
        .hint(|| "free some space in the data directory, or start with --no-checkpoint")
}

/// Applies the bounds on age and size if that is due, which is seldom and can take a while.
pub fn tidy_if_due(settings: &Settings, project: &Path) -> Result<()> {
    tidy::if_due(settings, &Store::open(settings, project)?)
}
