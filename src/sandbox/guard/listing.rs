//! Reading a directory that a sandbox is free to change.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat, fstat};
use serde::{Deserialize, Serialize};

use super::rules::{self, Landmarks};
use crate::base::clock::Moment;
use crate::base::files::each_entry;

/// One state of one directory.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub device: u64,
    inode: u64,
    pub changed: Moment,
}

impl From<Stat> for Stamp {
    fn from(found: Stat) -> Self {
        Self {
            device: found.st_dev,
            inode: found.st_ino,
            changed: Moment::stamped(found.st_ctime, found.st_ctime_nsec as i64),
        }
    }
}

/// What a sweep needs to know about one directory.
#[derive(Default)]
pub struct Listing {
    pub directories: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
    /// The entries that a rule names, and `.git`.
    pub named: Vec<OsString>,
    pub landmarks: Landmarks,
    /// Taken after the entries were read.
    pub stamp: Stamp,
}

impl Listing {
    pub fn of(directory: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        let opened = each_entry(directory, |name, kind| {
            match kind {
                FileType::Directory => listing.directories.push(directory.join(name)),
                FileType::Symlink => listing.links.push(directory.join(name)),
                _ => {}
            }
            let folded = rules::fold(name);
            listing.landmarks = listing.landmarks.with(&folded);
            if folded == ".git" || rules::rule_for(&folded).is_some() {
                listing.named.push(name.to_owned());
            }
        })?;
        Ok(Self { stamp: fstat(opened)?.into(), ..listing })
    }

    pub fn needs_inspection(&self) -> bool {
        !self.named.is_empty() || self.landmarks.is_inspected()
    }
}
