//! What the commands that use checkpoints share: finding them, and putting them into words.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::bail;
use crate::base::{Project, Result, Settings, clock, text};
use crate::checkpoint::{Change, Checkpoint, Id, Store};

/// The store of the project that the current directory is in, to look for checkpoint `id`.
pub fn store(settings: &Settings, id: Option<Id>) -> Result<Store> {
    let here = Project::current()?.root;
    match Store::find(settings, &here)? {
        Some(store) => match store.overtaken_by(settings).filter(|_| id.is_none()) {
            Some(above) => {
                bail!("the last launch was in {}, and this directory's own checkpoints are older", above.display();
                    "run this there, or give an ID from `pis checkpoints`")
            }
            None => Ok(store),
        },
        None => {
            bail!("{} has no checkpoints", here.display(); "change to the directory in which pis was started")
        }
    }
}

pub fn name(checkpoint: &Checkpoint) -> String {
    format!("checkpoint {} ({}, {})", checkpoint.id, checkpoint.description, age(checkpoint))
}

pub fn age(checkpoint: &Checkpoint) -> String {
    let age = Duration::from_secs(clock::seconds().saturating_sub(checkpoint.time));
    let age = humantime::format_duration(age).to_string();
    format!("{} ago", age.split(' ').next().unwrap_or_default())
}

pub fn count(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `paths`, and how many more there are.
pub fn some_of(paths: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> String {
    text::some_of(paths.into_iter().map(text::quoted), 6)
}

/// `refs` and the changes to git's own files in a few words, if there are any. Refs come first,
/// and objects and logs, which change with every commit, are named only when nothing else is.
pub fn gits_changes(refs: &[OsString], changes: &[Change]) -> Option<String> {
    let files = changes.iter().filter(|change| change.is_gits() && !change.is_directory());
    let mut paths: Vec<_> = refs.iter().chain(files.map(|change| &change.path)).collect();
    let has = |path: &OsString, part: &str| Path::new(path).iter().any(|name| name == part);
    let is_routine =
        |path: &OsString| ["objects", "logs", "COMMIT_EDITMSG"].iter().any(|part| has(path, part));
    if !paths.iter().all(|path| is_routine(path)) {
        paths.retain(|path| !is_routine(path));
    }
    paths.sort_by_key(|path| !has(path, "refs"));
    (!paths.is_empty()).then(|| some_of(paths))
}
