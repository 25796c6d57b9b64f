//! What a sandbox sees in place of the agent directory.
//!
//! Pi needs to write there, if only to take its locks, and the real one holds credentials and code
//! that the host runs. So a sandbox gets a throwaway directory, filled from the lists below.

mod kept;
mod resources;
mod secrets;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::resources::Resources;
use super::json_file::{self, Object};
use super::trust::Trust;
use crate::base::{Context, Result, Settings, files};
use crate::profile::Policy;

const COPIED: [&str; 8] = [
    "AGENTS.override.md",
    "AGENTS.md",
    "AGENTS.MD",
    "CLAUDE.md",
    "CLAUDE.MD",
    "SYSTEM.md",
    "APPEND_SYSTEM.md",
    "keybindings.json",
];

pub struct View {
    pub path: PathBuf,
    /// What was left out, for the user.
    pub notices: Vec<String>,
    /// The notices about files that could not be read.
    pub faults: Vec<String>,
    agent_dir: PathBuf,
    /// `settings.json` as the sandbox got it.
    settings: Object,
    trust: Trust,
}

impl View {
    /// Fills the new directory `path`, and lets `policy` read the resources that it refers to.
    pub fn build(
        settings: &Settings,
        policy: &mut Policy,
        path: PathBuf,
        lent: &[(&str, Vec<u8>)],
    ) -> Result<Self> {
        files::create_private_dir(&path)?;
        let (agent_dir, trust) = (settings.agent_dir.clone(), Trust::new(settings, policy));
        let mut view =
            Self { path, notices: Vec::new(), faults: Vec::new(), agent_dir, settings: Object::new(), trust };
        for (name, bytes) in lent {
            view.write(name, bytes)?;
        }
        for name in COPIED {
            let source = settings.agent_dir.join(name);
            if source.is_file() && !resources::follows_writable_link(policy, &source) {
                view.write(
                    name,
                    std::fs::read(&source).context(|| format!("cannot read {}", source.display()))?,
                )?;
            }
        }
        let mut decisions = view.read("trust.json").unwrap_or_default();
        view.trust.add_to(&mut decisions);
        view.write_json("trust.json", &decisions)?;
        if let Some(catalog) = view.read("models-store.json") {
            view.write_json("models-store.json", &secrets::without_named(catalog))?;
        }

        view.add_settings(settings, policy)?;
        if policy.extensions.value {
            view.add_mcp_servers()?;
            view.add_add_on_settings()?;
        }
        Ok(view)
    }

    pub fn default_provider(&self) -> Option<&str> {
        self.settings.get("defaultProvider")?.as_str()
    }

    /// Saves the harmless changes that were made inside. The sandbox must have ended.
    pub fn keep_changes(&self) -> Result<()> {
        // Whatever the sandbox made unreadable is simply not kept.
        let inside =
            |name| json_file::read_untrusted(&self.path.join(name)).ok().flatten().unwrap_or_default();
        self.trust.keep(&inside("trust.json"))?;
        kept::keep_preferences(
            &self.settings,
            &inside("settings.json"),
            &self.agent_dir.join("settings.json"),
        )
    }

    fn add_settings(&mut self, settings: &Settings, policy: &mut Policy) -> Result<()> {
        let mut object = self.read("settings.json").unwrap_or_default();
        // The broker is the only proxy, and the sandbox has its own place for sessions.
        object.retain(|key, _| !matches!(key.as_str(), "httpProxy" | "sessionDir"));
        let mut resources = Resources { settings, policy, view: &self.path, notices: &mut self.notices };
        let lists = resources.take_lists(&mut object)?;
        self.remove_secrets("settings.json", &mut object);
        object.extend(lists);
        self.write_json("settings.json", &object)?;
        self.settings = object;
        Ok(())
    }

    /// The bundled add-ons' own files, without their keys.
    fn add_add_on_settings(&mut self) -> Result<()> {
        if let Some(mut btw) = self.read("btw.json") {
            self.remove_secrets("btw.json", &mut btw);
            self.write_json("btw.json", &btw)?;
        }
        let mut web = self.read("web-search.json").unwrap_or_default();
        self.remove_secrets("web-search.json", &mut web);
        // A sandbox cannot look a name up. The broker does that, and checks the address.
        web.shift_remove("proxy");
        if let Value::Object(checks) = web.entry("ssrf").or_insert(Object::new().into()) {
            checks.insert("trustEnvProxy".into(), true.into());
        }
        self.write_json("web-search.json", &web)
    }

    /// A server that lacks its secret would only fail, so it is left out whole.
    fn add_mcp_servers(&mut self) -> Result<()> {
        let Some(mut object) = self.read("mcp.json") else { return Ok(()) };
        if let Some(Value::Object(servers)) = object.get_mut("mcpServers") {
            servers.retain(|name, server| {
                let secret =
                    server.as_object().is_none_or(|server| !secrets::remove(&mut server.clone()).is_empty());
                self.notices.extend(secret.then(|| {
                    format!(
                        "the MCP server `{name}` is left out: its entry may hold a secret. {}",
                        secrets::ADVICE
                    )
                }));
                !secret
            });
        }
        self.remove_secrets("mcp.json", &mut object);
        self.write_json("mcp.json", &object)
    }

    fn remove_secrets(&mut self, name: &str, object: &mut Object) {
        let removed = secrets::remove(object).join(", ");
        if !removed.is_empty() {
            self.notices.push(format!("{name}: left out as possibly secret: {removed}. {}", secrets::ADVICE));
        }
    }

    /// Pi goes on without a file that it cannot parse, and so does the view.
    fn read(&mut self, name: &str) -> Option<Object> {
        json_file::read(&self.agent_dir.join(name)).unwrap_or_else(|error| {
            self.notices.push(error.message.clone());
            self.faults.push(error.message);
            None
        })
    }

    fn write_json(&self, name: &str, object: &Object) -> Result<()> {
        self.write(name, serde_json::to_vec(object)?)
    }

    fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path.join(name);
        std::fs::write(&path, bytes).context(|| format!("cannot write {}", path.display()))
    }
}
