//! One state of a project, and how it is laid out in a git tree.
//!
//! The tree holds `files/`, the user's files; `git/`, whatever is in a `.git`; `outside/`, the git
//! directory of a linked worktree; and `notes`, for what a git tree cannot say.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::base::Result;
use crate::base::clock::Moment;
use crate::git::records;

pub const NOTES: &str = "notes";
pub const FILES: &str = "files/";
const VERSION: &[u8] = b"pis checkpoint 1";

/// Paths are relative to the project, which is `""`, or absolute if they lie outside it.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub nodes: BTreeMap<OsString, Node>,
    /// What exists but is not held, and whether it is a directory.
    pub left_out: BTreeMap<OsString, bool>,
    /// The files that did not fit. A checkpoint records them as left out.
    pub oversize: BTreeMap<OsString, Node>,
    /// The directories outside the project that are held.
    pub outside: BTreeSet<OsString>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// With the file's type.
    pub mode: u32,
    pub blob: Blob,
    /// What tells that the file has not changed since it was stored. Not part of a checkpoint.
    pub stamp: Stamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    pub changed: Moment,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob(pub [u8; 20]);

impl Blob {
    pub fn parse(hex: &[u8]) -> Option<Self> {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        hex.chunks(2).map(byte).collect::<Option<Vec<_>>>()?.try_into().ok().map(Self)
    }
}

impl Node {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_link(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFLNK
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.mode, self.blob) == (other.mode, other.blob)
    }

    /// The nearest mode that a git tree can hold.
    pub fn git_mode(&self) -> u32 {
        match self.is_link() {
            true => 0o120000,
            false if self.mode & 0o100 != 0 => 0o100755,
            false => 0o100644,
        }
    }

    pub fn tree_path(&self, path: &OsStr) -> Vec<u8> {
        let (top, path) = match path.as_bytes() {
            [b'/', rest @ ..] => ("outside/", rest),
            bytes => (if is_gits(path) { "git/" } else { FILES }, bytes),
        };
        let escape = |name: &[u8]| {
            let is_plain = !is_reserved(name) || !self.is_link() && name.eq_ignore_ascii_case(b".gitmodules");
            [if is_plain { &b""[..] } else { b"%" }, name].concat()
        };
        [top.as_bytes(), &path.split(|byte| *byte == b'/').map(escape).collect::<Vec<_>>().join(&b'/')]
            .concat()
    }
}

/// Whether `name`, less any leading `%`, is one that git may refuse in a tree.
fn is_reserved(name: &[u8]) -> bool {
    let name = &name[name.iter().take_while(|byte| **byte == b'%').count()..];
    name.eq_ignore_ascii_case(b".git") || name.eq_ignore_ascii_case(b".gitmodules")
}

fn real_path(tree_path: &[u8]) -> OsString {
    let mut names = tree_path.split(|byte| *byte == b'/');
    let start: &[u8] = if names.next() == Some(b"outside") { b"/" } else { b"" };
    let names = names.map(|name| name.strip_prefix(b"%").filter(|_| is_reserved(name)).unwrap_or(name));
    OsString::from_vec([start, &names.collect::<Vec<_>>().join(&b'/')].concat())
}

/// Whether `path` is part of a repository's own state.
pub fn is_gits(path: &OsStr) -> bool {
    path.as_bytes().starts_with(b"/")
        || path.as_bytes().split(|byte| *byte == b'/').any(|name| name == b".git")
}

impl Snapshot {
    /// In bytes. A few sparse files can overflow a `u64`.
    pub fn size(&self) -> u128 {
        self.nodes.values().map(|node| u128::from(node.stamp.size)).sum()
    }

    pub fn leaves_out(&self, path: &OsStr) -> bool {
        !self.left_out.is_empty()
            && Path::new(path).ancestors().any(|above| self.left_out.contains_key(above.as_os_str()))
    }

    /// Records of a word, a space and a path, each ended by a NUL. A number is a mode.
    pub fn notes(&self) -> Vec<u8> {
        let mut notes = [VERSION, b"\0"].concat();
        let mut add =
            |word: &str, path: &OsStr| notes.extend([word.as_bytes(), b" ", path.as_bytes(), b"\0"].concat());
        for (path, node) in
            self.nodes.iter().filter(|(_, node)| !node.is_link() && node.mode != node.git_mode())
        {
            add(&format!("{:o}", node.mode), path);
        }
        self.left_out.iter().for_each(|(path, is_dir)| add(if *is_dir { "skip-dir" } else { "skip" }, path));
        self.oversize.keys().for_each(|path| add("skip", path));
        self.outside.iter().for_each(|path| add("outside", path));
        notes
    }

    /// From the output of `git ls-tree -r -z`, and the notes.
    pub fn parse(listing: &[u8], notes: &[u8]) -> Result<Self> {
        let Some(notes) = notes.strip_prefix(VERSION).and_then(|rest| rest.strip_prefix(b"\0")) else {
            bail!("the checkpoint was made by another version of pis"; "use that version to read it");
        };
        let octal = |word| u32::from_str_radix(str::from_utf8(word).ok()?, 8).ok();
        let parse = || {
            let mut snapshot = Self::default();
            for record in records(listing) {
                let (head, path) = split(record, b'\t')?;
                let (mode, blob) = (octal(head.get(..6)?)?, Blob::parse(head.get(12..)?)?);
                if path != NOTES.as_bytes() {
                    let mode = if mode == libc::S_IFLNK { mode | 0o777 } else { mode };
                    snapshot.nodes.insert(real_path(path), Node { mode, blob, ..Node::default() });
                }
            }
            for record in records(notes) {
                let (word, path) = split(record, b' ')?;
                let path = OsStr::from_bytes(path).to_owned();
                match word {
                    b"skip" | b"skip-dir" => drop(snapshot.left_out.insert(path, word == b"skip-dir")),
                    b"outside" => drop(snapshot.outside.insert(path)),
                    mode => snapshot.nodes.entry(path).or_default().mode = octal(mode)?,
                }
            }
            Some(snapshot)
        };
        parse().ok_or_else(|| crate::base::Error::new("the checkpoint is damaged"))
    }
}

fn split(record: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    let index = record.iter().position(|byte| *byte == at)?;
    Some((&record[..index], &record[index + 1..]))
}
