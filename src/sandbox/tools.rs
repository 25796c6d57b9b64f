//! A directory of programs that the launcher adds to `PATH`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::wire;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tools {
    #[serde(with = "wire::path")]
    directory: PathBuf,
    is_first: bool,
}

impl Tools {
    /// Its programs are used only where the system has none.
    pub fn last(directory: PathBuf) -> Self {
        Self { directory, is_first: false }
    }

    pub fn first(directory: PathBuf) -> Self {
        Self { directory, is_first: true }
    }

    /// `PATH` cannot hold a name with a colon. For one, returns the link to make in `scratch` and its target.
    pub(super) fn avoid_colon(&mut self, scratch: &Path) -> Option<(PathBuf, PathBuf)> {
        let link = scratch.join(".pis-path");
        let has_colon = self.directory.as_os_str().as_encoded_bytes().contains(&b':');
        has_colon.then(|| (link.clone(), std::mem::replace(&mut self.directory, link)))
    }

    pub(super) fn add_to(&self, path: &mut OsString) {
        let (own, colon) = (self.directory.as_os_str(), OsStr::new(":"));
        *path = OsString::from_iter(if self.is_first { [own, colon, path] } else { [path, colon, own] });
    }
}
