//! Where one sandbox can write.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::rules;
use crate::base::clock::Moment;
use crate::base::files::within;

/// The paths are absolute. Those that exist in a root are free of links.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reach {
    pub roots: Vec<OsString>,
    /// What changed before this is not the sandbox's doing.
    pub start: Moment,
    pub home: OsString,
    pub project: OsString,
    /// Where pis keeps what sandboxes write unguarded: their homes and their Pi sessions.
    pub unguarded: [OsString; 2],
    /// The user's and the system's git configuration files.
    pub git_configs: Vec<OsString>,
    /// Pi's agent directories, whose links and settings can lead into a root.
    pub agent_dirs: Vec<OsString>,
    /// The directories on the user's `PATH` that are in a root.
    pub program_dirs: Vec<OsString>,
}

impl Reach {
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(Path::new)
    }

    /// The deepest root that is, or holds, `path`.
    pub fn root_of(&self, path: &Path) -> Option<&Path> {
        self.roots().filter(|root| within(path, root)).max_by_key(|root| root.as_os_str().len())
    }

    /// Whether the sandbox could put something else at `path`.
    pub fn holds(&self, path: &Path) -> bool {
        self.roots().any(|root| within(path, root) && root.as_os_str() != path.as_os_str())
    }

    /// Whether a sandbox can write `path` with no guard looking on.
    pub fn is_unguarded(&self, path: &Path) -> bool {
        self.root_of(path).is_none() && self.unguarded.iter().any(|above| within(path, above.as_ref()))
    }

    pub fn is_among_dependencies(&self, directory: &Path) -> bool {
        let below = self.root_of(directory).and_then(|root| directory.strip_prefix(root).ok());
        below.is_some_and(|below| below.iter().any(rules::is_dependency))
    }
}
