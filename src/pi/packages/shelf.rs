//! A place where Pi keeps packages: the agent directory, or a project's `.pi`.
//!
//! A sandbox never gets the place itself. It gets a stand-in that holds the package directories and
//! the settings that list packages, and only changes to those settings are copied back.

use std::path::{Path, PathBuf};

use super::request::Verb;
use super::source;
use crate::bail;
use crate::base::{Result, Settings, files};
use crate::pi::json_file::{self, Object};
use crate::sandbox::Share;

const SETTINGS: &str = "settings.json";
const STORES: [&str; 2] = ["npm", "git"];

/// What `pi config` switches on and off: each is both a setting and a directory.
const RESOURCES: [&str; 4] = ["extensions", "skills", "prompts", "themes"];

pub struct Shelf {
    /// Free of links.
    pub dir: PathBuf,
    pub writable: bool,
    /// The settings that the stand-in started with.
    pub shown: Object,
    stand_in: PathBuf,
}

impl Shelf {
    pub fn of_user(settings: &Settings, writable: bool, stand_in: PathBuf) -> Result<Self> {
        Self::open(settings.agent_dir.clone(), writable, stand_in)
    }

    /// A project's files come from anyone, so no link among them is followed.
    pub fn of_project(project: &Path, writable: bool, stand_in: PathBuf) -> Result<Self> {
        let dir = project.join(".pi");
        let parts = STORES.into_iter().chain(RESOURCES).chain([SETTINGS]).map(|name| dir.join(name));
        if let Some(link) = [dir.clone()].into_iter().chain(parts).find(|part| part.is_symlink()) {
            bail!("{} is a link", link.display(); "replace it with what it leads to, or add --no-approve");
        }
        Self::open(dir, writable, stand_in)
    }

    fn open(dir: PathBuf, writable: bool, stand_in: PathBuf) -> Result<Self> {
        let mut shown = json_file::read(&dir.join(SETTINGS))?.unwrap_or_default();
        shown.retain(|key, _| key == "packages" || key == "theme" || RESOURCES.contains(&key.as_str()));
        std::fs::write(stand_in.join(SETTINGS), serde_json::to_vec(&shown)?)?;
        if writable {
            STORES.iter().try_for_each(|store| files::create_private_dir(&dir.join(store)))?;
        }
        Ok(Self { dir, writable, shown, stand_in })
    }

    /// `npm` or `git`, free of links.
    pub fn store(&self, name: &str) -> PathBuf {
        files::resolve(&self.dir.join(name))
    }

    pub fn local_packages(&self, home: &Path) -> Vec<PathBuf> {
        source::listed(&self.shown).filter_map(|source| source::local_path(source, home, &self.dir)).collect()
    }

    pub fn resource_dirs(&self) -> [PathBuf; 4] {
        RESOURCES.map(|name| self.dir.join(name))
    }

    /// The stand-in at the real place, the stores in it, and those of `readable` that belong in it.
    pub fn shares(&self, readable: &[PathBuf]) -> Result<Vec<Share>> {
        let mut shares = vec![Share {
            source: self.stand_in.clone(),
            target: self.dir.clone(),
            writable: true,
            plain: false,
        }];
        let extra = readable.iter().filter_map(|path| path.strip_prefix(&self.dir).ok());
        let extra = extra
            .filter(|name| name.file_name().is_some() && !STORES.iter().any(|store| name.starts_with(store)));
        for (name, writable) in STORES
            .map(|name| (Path::new(name), self.writable))
            .into_iter()
            .chain(extra.map(|name| (name, false)))
        {
            let (target, mount_point) = (self.dir.join(name), self.stand_in.join(name));
            let Ok(source) = target.canonicalize() else { continue };
            if files::resolve(&mount_point) != mount_point {
                bail!("a package left a link at {}", target.display());
            }
            if source.is_dir() {
                files::create_private_dir(&mount_point)?;
            } else if mount_point.symlink_metadata().is_err() {
                mount_point.parent().into_iter().try_for_each(files::create_private_dir)?;
                std::fs::File::create_new(mount_point)?;
            }
            shares.push(Share { source, target, writable, plain: false });
        }
        Ok(shares)
    }

    /// Copies back what `verb` has reason to change.
    pub fn keep_changes(&self, verb: Verb) -> Result<()> {
        let keys = match verb {
            _ if !self.writable => return Ok(()),
            Verb::Install | Verb::Remove => vec!["packages"],
            Verb::Config => [&["packages"][..], &RESOURCES].concat(),
            Verb::Update | Verb::List => return Ok(()),
        };
        let left = json_file::read_untrusted(&self.stand_in.join(SETTINGS))?.unwrap_or_default();
        let changed: Vec<_> = keys.into_iter().filter(|key| left.get(*key) != self.shown.get(*key)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        json_file::update(&self.dir.join(SETTINGS), |settings| {
            for key in changed {
                match left.get(key) {
                    Some(value) => settings.insert(key.to_owned(), value.clone()),
                    None => settings.shift_remove(key),
                };
            }
        })
    }
}

/// Leaves no empty directory that was made only to be shared.
impl Drop for Shelf {
    fn drop(&mut self) {
        if self.writable {
            for directory in STORES.iter().map(|store| self.dir.join(store)) {
                let _ = std::fs::remove_dir(directory);
            }
            if self.dir.ends_with(".pi") {
                let _ = std::fs::remove_dir(&self.dir);
            }
        }
    }
}
