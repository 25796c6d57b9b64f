//! Keeping the stores within their bounds.

use std::time::Duration;

use super::capture::GLANCE;
use super::store::{self, Checkpoint, Id, LOCK, Store};
use crate::base::{Project, Result, Settings, files};
use crate::sandbox::sweep::{Swept, Tally};
use crate::sandbox::{self, RunInfo};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_KEPT: Duration = DAY.saturating_mul(30);
/// Each checkpoint adds a pack, and git slows down with many.
const MOST_PACKS: usize = 100;
/// Touched at each tidying.
const STAMP: &str = "tidied";

pub fn if_due(settings: &Settings, store: &Store) -> Result<()> {
    let packs = files::list(&store.path.join("objects/pack"))?;
    let count = packs.iter().filter(|path| path.extension().is_some_and(|ending| ending == "pack")).count();
    let since = if store.path.join(STAMP).exists() { STAMP } else { "HEAD" };
    if count > MOST_PACKS || size(store) > store.space || files::unused_for(&store.path.join(since), 7 * DAY)
    {
        tidy(store, LONGEST_KEPT, &sandbox::running(settings)?)?;
    }
    Ok(())
}

/// For `pis gc`: removes the checkpoints older than `age`, and the stores unused for that long.
pub fn sweep(settings: &Settings, age: Duration) -> Result<Swept> {
    let running = sandbox::running(settings)?;
    let mut swept = Swept::default();
    let mut paths = files::list(&store::root(settings))?;
    let is_unused = |path: &std::path::Path| files::unused_for(&path.join(LOCK), age);
    // Whole stores go first: repacking the others takes room, which a full disk does not have.
    paths.sort_by_cached_key(|path| !is_unused(path));
    for path in paths {
        let store = Store::lock(settings, path)?;
        let before = tally(&store)?;
        if before.count == 0 || is_unused(&store.path) && busy_since(&store, &running).is_none() {
            files::remove_tree(&store.path)?;
        } else if let Err(error) = tidy(&store, age, &running) {
            swept.failures.push(error);
        }
        let after = tally(&store)?;
        swept.kept.count += after.count;
        swept.kept.bytes += after.bytes;
        swept.removed.count += before.count - after.count;
        swept.removed.bytes += before.bytes.saturating_sub(after.bytes);
    }
    Ok(swept)
}

fn tally(store: &Store) -> Result<Tally> {
    Ok(Tally { count: store.ids()?.len() as u64, bytes: size(store) })
}

fn size(store: &Store) -> u64 {
    files::size_of(&store.path.join("objects"))
}

/// When the oldest launch that is still running in the store's project started.
fn busy_since(store: &Store, running: &[RunInfo]) -> Option<u64> {
    let here = running.iter().filter(|run| store.path.ends_with(Project::at(&run.project).key));
    here.map(|run| run.started).min()
}

/// The checkpoint of the last launch or a running one, and any after it, always stay.
fn tidy(store: &Store, age: Duration, running: &[RunInfo]) -> Result<()> {
    store.clear_debris()?;
    let last = store.choose(None).map_or(Id::MAX, |checkpoint| checkpoint.id);
    let mut older = store.list()?;
    older.retain(|checkpoint| checkpoint.id < last);
    if let Some(started) = busy_since(store, running) {
        // A launch in an unchanged project goes by the checkpoint before it.
        older.truncate(older.iter().rposition(|checkpoint| checkpoint.time < started).unwrap_or(0));
    }
    let file = |checkpoint: &Checkpoint| store::reference(&store.path, checkpoint.id);
    let mut count = older.iter().take_while(|checkpoint| files::unused_for(&file(checkpoint), age)).count();
    files::remove_tree(&store.path.join(GLANCE))?;
    // Going well under the bound saves doing this again at the next launch.
    let goal = if size(store) > store.space { store.space / 4 * 3 } else { store.space };
    loop {
        for checkpoint in older.drain(..count) {
            files::remove_tree(&file(&checkpoint))?;
        }
        store.git.run(["repack", "-a", "-d", "-n", "-q", "--window=0", "--no-write-bitmap-index"])?;
        if older.is_empty() || size(store) <= goal {
            return files::write_atomic(&store.path.join(STAMP), "");
        }
        count = older.len().div_ceil(3);
    }
}
