//! The answers to Pi's question whether to trust a project.

use std::path::{Path, PathBuf};

use super::json_file::{self, Object};
use crate::base::{Result, Settings};
use crate::profile::Policy;
use crate::sandbox;

/// Whether the answer given on the host for `project` was yes.
pub fn is_trusted(settings: &Settings, project: &Path) -> Result<bool> {
    let decisions = json_file::read(&settings.agent_dir.join("trust.json"))?.unwrap_or_default();
    Ok(decision(&decisions, project) == Some(true))
}

/// The nearest answer at or above `project`.
fn decision(decisions: &Object, project: &Path) -> Option<bool> {
    project.ancestors().find_map(|path| decisions.get(path.to_str()?)?.as_bool())
}

/// The answer given in a sandbox. It holds for that profile alone, and the host's own comes first.
pub struct Trust {
    /// In the form of Pi's `trust.json`.
    file: PathBuf,
    project: String,
    known: Option<bool>,
}

impl Trust {
    pub fn new(settings: &Settings, policy: &Policy) -> Self {
        let file = sandbox::private_home(settings, policy).with_added_extension("trust.json");
        Self { file, project: policy.project.to_string_lossy().into(), known: None }
    }

    pub fn add_to(&mut self, decisions: &mut Object) {
        let saved = json_file::read(&self.file).ok().flatten().unwrap_or_default();
        self.known = decision(decisions, self.project.as_ref()).or(decision(&saved, self.project.as_ref()));
        decisions.extend(self.known.map(|trusted| (self.project.clone(), trusted.into())));
    }

    pub fn keep(&self, decisions: &Object) -> Result<()> {
        match decision(decisions, self.project.as_ref()).filter(|trusted| Some(*trusted) != self.known) {
            Some(trusted) => {
                json_file::update(&self.file, |saved| _ = saved.insert(self.project.clone(), trusted.into()))
            }
            None => Ok(()),
        }
    }
}
