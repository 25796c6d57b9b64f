//! The stash, which all of a repository's worktrees share. It is the log of one ref.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const REF: &str = "refs/stash";
pub const LOG: &str = "logs/refs/stash";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub commit: String,
    /// As in `A Name <address> 1700000000 +0100`.
    pub signature: String,
    pub message: Vec<u8>,
}

impl Entry {
    /// The branch that it was made on.
    fn branch(&self) -> Option<PathBuf> {
        let rest = self.message.strip_prefix(b"WIP on ").or(self.message.strip_prefix(b"On "))?;
        Some(Path::new("refs/heads").join(OsStr::from_bytes(rest.split(|byte| *byte == b':').next()?)))
    }
}

/// From the lines of a reflog, the oldest first.
pub fn parse(log: &[u8]) -> Vec<Entry> {
    let entry = |line: &[u8]| {
        let mut parts = line.splitn(2, |byte| *byte == b'\t');
        let head = String::from_utf8_lossy(parts.next()?);
        let [_, commit, signature] = head.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let message = parts.next().unwrap_or_default().to_vec();
        is_object_name(commit).then(|| Entry { commit: commit.into(), signature: signature.into(), message })
    };
    log.split(|byte| *byte == b'\n').filter_map(entry).collect()
}

pub fn is_object_name(word: &str) -> bool {
    word.len() >= 40 && word.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Each line names the commit of the one before, which is where git finds `stash@{1}`.
pub fn render(entries: &[Entry]) -> Vec<u8> {
    let nothing = "0".repeat(entries.first().map_or(0, |first| first.commit.len()));
    let earlier = [&nothing].into_iter().chain(entries.iter().map(|entry| &entry.commit));
    let line = |(earlier, Entry { commit, signature, message }): (&String, &Entry)| {
        [format!("{earlier} {commit} {signature}\t").as_bytes(), message, b"\n"].concat()
    };
    earlier.zip(entries).flat_map(line).collect()
}

/// The entries that are new since `then`, less those made on one of the project's `own` branches.
/// Git records no more of where one was made, and keeping one too many loses nothing.
pub fn made_elsewhere(then: &[Entry], now: &[Entry], own: &[PathBuf]) -> Vec<Entry> {
    let old: HashSet<_> = then.iter().map(|entry| &entry.commit).collect();
    let is_own = |entry: &Entry| entry.branch().is_some_and(|branch| own.contains(&branch));
    now.iter().filter(|entry| !old.contains(&entry.commit) && !is_own(entry)).cloned().collect()
}
