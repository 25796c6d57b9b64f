//! Whether something new, which the sandbox may have written, can stay.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use super::harmless;
use super::reach::Reach;
use super::rules::{self, Kind};
use super::trail::Spot;
use crate::base::files;
use crate::git::{self, Entry};

/// Git opens its files by short relative paths, and so can reach some that this process cannot.
const LONGEST_PATH: usize = 3000;

pub struct Planted {
    pub reason: String,
    /// The file without its dangerous parts.
    pub remainder: Option<Vec<u8>>,
}

fn planted(reason: impl Into<String>) -> Option<Planted> {
    Some(Planted { reason: reason.into(), remainder: None })
}

/// `trusted` is what the file held when it was last known to be the user's. `is_over` is for the last sweep.
pub fn judge(reach: &Reach, spot: &Spot, trusted: &[u8], is_over: bool) -> Option<Planted> {
    let runs_code = || planted(format!("it can make {} run code", spot.role.reader));
    if spot.metadata?.is_symlink() {
        return planted(format!("{} would follow this link", spot.role.reader));
    }
    let Some(content) = spot.content().filter(|_| spot.path.as_os_str().len() < LONGEST_PATH) else {
        return runs_code().filter(|_| spot.role.kind != Kind::GitLink);
    };
    let directory = spot.path.parent()?;
    match spot.role.kind {
        _ if content.is_empty() => None,
        Kind::GitLink => None,
        Kind::GitConfig => config(reach, directory, content, trusted, is_over),
        Kind::GitFile if destination(reach, directory, git::pointer(spot.path, content)).is_some() => None,
        Kind::GitFile => planted("it points git at a repository outside the sandbox's paths"),
        Kind::CommonDir => {
            let common = destination(reach, directory, git::pointer(spot.path, content));
            let is_worktree =
                common.is_some_and(|common| directory.parent() == Some(&common.join("worktrees")));
            planted("it makes git read another directory's configuration and hooks").filter(|_| !is_worktree)
        }
        Kind::RebaseTodo => {
            let lines = || content.split_inclusive(|byte| *byte == b'\n');
            let trusted: HashSet<_> = trusted.split_inclusive(|byte| *byte == b'\n').collect();
            let stays = |line: &&[u8]| !harmless::is_exec(line) || trusted.contains(line);
            let remainder = lines().filter(stays).collect::<Vec<_>>().concat();
            let reason = "`git rebase --continue` would run its exec lines; the other steps were kept".into();
            (remainder != content).then_some(Planted { reason, remainder: Some(remainder) })
        }
        Kind::RebaseStrategy if harmless::strategy(content) => None,
        Kind::Script if harmless::lfs_hook(content) => None,
        Kind::Code if spot.path.ends_with(".vscode/settings.json") && harmless::editor_settings(content) => {
            None
        }
        _ => runs_code(),
    }
}

fn config(reach: &Reach, directory: &Path, content: &[u8], trusted: &[u8], is_over: bool) -> Option<Planted> {
    let Ok(entries) = Entry::parse(content) else {
        return planted("it is not a git configuration that pis can read");
    };
    let before = Entry::parse(trusted).unwrap_or_default();
    let known: HashSet<_> = before.iter().collect();
    // Only a repository that the sandbox made may push to a path. A clone needs its source to the end.
    let may_push_to = |path: &Path| {
        before.is_empty() && !(is_over && reach.is_unguarded(&files::resolve(&directory.join(path))))
    };
    let (mut kept, dropped): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| {
        known.contains(entry)
            || harmless::git_setting(entry) && harmless::local_remote(entry).is_none_or(may_push_to)
            || entry.is("core", "worktree") && is_checkout(reach, directory, &entry.path(reach.home.as_ref()))
    });
    let reason = format!("`{}` can make git run code; the other settings were kept", dropped.first()?.key());
    // A planted value may have replaced one of the user's.
    let (keys, left): (HashSet<_>, HashSet<_>) =
        (dropped.iter().map(|entry| entry.key()).collect(), kept.iter().copied().collect());
    kept.extend(before.iter().filter(|entry| keys.contains(&entry.key()) && !left.contains(entry)));
    let is_as_before = kept.iter().copied().collect::<HashSet<_>>() == known;
    Some(Planted {
        reason,
        remainder: Some(if is_as_before { trusted.to_vec() } else { Entry::render(kept) }),
    })
}

/// Whether git on the host may check files out at `path`, as it does for a submodule. What it
/// writes would otherwise pass for the user's own work.
fn is_checkout(reach: &Reach, git_dir: &Path, path: &Path) -> bool {
    let is_guarded = |name: &std::ffi::OsStr| {
        rules::is_notable(&rules::fold(name)) && name.as_encoded_bytes().starts_with(b".")
    };
    destination(reach, git_dir, path).is_some_and(|checkout| {
        let below = reach.root_of(&checkout).and_then(|root| checkout.strip_prefix(root).ok());
        !below.is_some_and(|below| below.iter().any(is_guarded))
    })
}

/// Where `path` leads from `directory`, if that is in a root, where it gets inspected too. A link
/// on the way could mean something else to git than to this process, as those in `/proc` do.
fn destination(reach: &Reach, directory: &Path, path: &Path) -> Option<PathBuf> {
    if path.as_os_str().len() > LONGEST_PATH {
        return None;
    }
    let mut here = PathBuf::new();
    for part in directory.join(path).components() {
        match part {
            Component::ParentDir => drop(here.pop()),
            part => here.push(part),
        }
        if here.is_symlink() {
            return None;
        }
    }
    reach.roots().any(|root| files::within(&here, root)).then_some(here)
}
