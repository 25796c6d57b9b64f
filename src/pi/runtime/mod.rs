//! The one copy of Pi, Node, rg and fd that every profile runs.

mod custom;
mod download;
mod install;
mod portable;
mod process;
mod sources;
mod store;
pub mod supported;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use self::custom::CustomPi;
pub use self::install::{Renew, install};
use self::store::{Release, Request};
use crate::base::{Result, Settings};

/// An installed release. Its files stay for as long as this value lives, whatever is updated.
#[derive(Debug, Clone)]
pub struct Runtime {
    store: PathBuf,
    release: Release,
    custom: Option<CustomPi>,
    _lease: Arc<File>,
}

impl Runtime {
    pub fn find(settings: &Settings) -> Result<Option<Self>> {
        let Some(managed) = Self::managed(settings)? else { return Ok(None) };
        Ok(Some(Self { custom: CustomPi::find(settings)?, ..managed }))
    }

    fn managed(settings: &Settings) -> Result<Option<Self>> {
        let store = store::dir(&settings.runtime_dir);
        let current = store::lease_current(&settings.runtime_dir)?;
        Ok(current.map(|(release, lease)| Self { store, release, custom: None, _lease: Arc::new(lease) }))
    }

    /// The words that start Pi.
    pub fn command(&self) -> Vec<OsString> {
        let script = match &self.custom {
            Some(custom) if !custom.is_javascript() => return vec![custom.file.clone().into()],
            Some(custom) => custom.file.clone(),
            None => self.store.join(&self.release.pi.path),
        };
        // Node looks for this file where it was first installed, and exits if a sandbox denies it.
        vec![self.node().into(), "--openssl-config=/dev/null".into(), script.into()]
    }

    pub fn node(&self) -> PathBuf {
        self.store.join(&self.release.node.path)
    }

    /// What a sandbox must be able to read.
    pub fn roots(&self) -> Vec<PathBuf> {
        let custom = self.custom.iter().map(|custom| custom.root.clone());
        [self.store.clone()].into_iter().chain(custom).collect()
    }

    /// Where node, npm, npx, rg and fd are found.
    pub fn bin_dir(&self) -> PathBuf {
        self.store.join(&self.release.bin)
    }

    /// What Pi executes when it has no shell. The paths are free of links.
    pub fn programs(&self) -> Vec<PathBuf> {
        let Release { node, rg, fd, .. } = &self.release;
        let custom = self.custom.iter().filter(|custom| !custom.is_javascript());
        let managed = [node, rg, fd].map(|program| self.store.join(&program.path));
        managed.into_iter().chain(custom.map(|custom| custom.file.clone())).collect()
    }

    /// Pi's version, or `unknown` for a `PIS_PI_CMD` that is in no package.
    pub fn version(&self) -> &str {
        match &self.custom {
            Some(custom) => custom.version.as_deref().unwrap_or("unknown"),
            None => &self.release.pi.version,
        }
    }

    /// The name and version of each program.
    pub fn versions(&self) -> [(&'static str, &str); 4] {
        let Release { node, rg, fd, .. } = &self.release;
        [("pi", self.version()), ("node", &node.version), ("rg", &rg.version), ("fd", &fd.version)]
    }

    /// Whether it was installed with the `PIS_PI_PACKAGE` and `PIS_NODE` that are set now, if any.
    pub fn satisfies(&self, settings: &Settings) -> bool {
        let (wanted, installed) = (Request::of(settings), &self.release.request);
        (wanted.package.is_none() || wanted.package == installed.package)
            && (wanted.node.is_none() || wanted.node == installed.node)
    }

    /// Runs npm on the host, with the user's npm configuration and no project's. Returns its stdout.
    pub fn npm(&self, args: &[&str]) -> Result<String> {
        process::output(process::npm(&self.bin_dir()).args(args))
    }

    /// Whether `PIS_PI_CMD` stands in for the managed Pi.
    pub fn is_custom(&self) -> bool {
        self.custom.is_some()
    }
}
