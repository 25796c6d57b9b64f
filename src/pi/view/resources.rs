//! Extensions, skills, prompts, themes and packages: readable inside, wherever the user keeps them.

use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::secrets;
use crate::base::{Context, Result, Settings, files, json};
use crate::pi::json_file::{self, Object};
use crate::profile::{Access, Policy};

/// Directories that the user fills, often with links.
const OWN: [&str; 6] = ["skills", "prompts", "themes", "extensions", "agents", "chains"];
/// Those of them that only extensions use.
const FOR_EXTENSIONS: [&str; 3] = ["extensions", "agents", "chains"];
/// Directories that a package's scripts can write, so that no link in them is followed.
const INSTALLED: [&str; 2] = ["npm", "git"];
/// The settings that name more.
const LISTS: [&str; 5] = ["packages", "extensions", "skills", "prompts", "themes"];

const ORIGIN: &str = "Pi's resources";

pub struct Resources<'a> {
    pub settings: &'a Settings,
    pub policy: &'a mut Policy,
    pub view: &'a Path,
    pub notices: &'a mut Vec<String>,
}

impl Resources<'_> {
    /// Shows every resource. Moves the lists out of Pi's `settings`, and returns them as they must
    /// read inside.
    pub fn take_lists(&mut self, settings: &mut Object) -> Result<Object> {
        let loads_extensions = self.policy.extensions.value;
        let wanted = |name: &&str| loads_extensions || !FOR_EXTENSIONS.contains(name);
        for name in INSTALLED {
            self.show(&self.settings.agent_dir.join(name))?;
        }
        self.hide_installers_logins();
        for name in OWN.into_iter().filter(wanted) {
            self.show_with_links(&self.settings.agent_dir.join(name), name == "extensions")?;
        }

        let mut lists = Object::new();
        for name in LISTS {
            let mut entries =
                settings.shift_remove(name).and_then(|list| list.as_array().cloned()).unwrap_or_default();
            entries.retain(|_| wanted(&name));
            // Pi looks here by itself, but the sandbox's home is another one.
            if name == "skills" && self.settings.home.join(".agents/skills").is_dir() {
                entries.push("~/.agents/skills".into());
            }
            for entry in &mut entries {
                let source = if entry.is_object() { entry.get_mut("source") } else { Some(entry) };
                if let Some(Value::String(source)) = source {
                    *source = self.listed(source, matches!(name, "packages" | "extensions"))?;
                }
            }
            lists.insert(name.into(), entries.into());
        }
        Ok(lists)
    }

    fn listed(&mut self, entry: &str, is_code: bool) -> Result<String> {
        let (sign, rest) = entry.trim().split_at(usize::from(entry.trim().starts_with(['!', '+', '-'])));
        let Settings { home, agent_dir, .. } = self.settings;
        // Pi takes out `..` before it follows any link.
        let path = files::normalise(&files::expand(rest.as_ref(), home, agent_dir));
        if !path.exists() && !rest.starts_with('~') {
            return Ok(secrets::without_login(entry));
        }
        if matches!(sign, "" | "+") {
            self.show_with_links(&path, is_code)?;
        }
        Ok(if files::within(&path, agent_dir) { entry.into() } else { format!("{sign}{}", path.display()) })
    }

    fn show_with_links(&mut self, path: &Path, is_code: bool) -> Result<()> {
        let Some(real) = self.show(path)? else { return Ok(()) };
        let mut places = vec![real.clone()];
        for entry in files::list(&real).unwrap_or_default() {
            match std::fs::read_link(&entry) {
                Ok(target) => places.extend(self.show(&files::normalise(&real.join(target)))?),
                Err(_) if entry.is_dir() && !entry.ends_with("node_modules") => places.push(entry),
                Err(_) => {}
            }
        }
        for file in places.iter().flat_map(|place| files::list(place).unwrap_or_default()) {
            if file.is_file() && holds_secret(&file, is_code && files::within(path, &self.settings.agent_dir))
            {
                self.notices.push(format!("{} is hidden: it may hold a secret", file.display()));
                self.hide(&file);
            }
        }
        Ok(())
    }

    /// Makes `path` readable under that name. Returns what it resolves to, unless that is missing,
    /// refused, or the sandbox's own to write, links and all.
    fn show(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let Ok(real) = path.canonicalize() else { return Ok(None) };
        if follows_writable_link(self.policy, path) || !self.may_show(&real) {
            if self.policy.access(&real) == Access::Hide {
                self.notices
                    .push(format!("{} is not shown to the sandbox; --read would show it", path.display()));
            }
            return Ok(None);
        }
        let inside = path.strip_prefix(&self.settings.agent_dir).ok();
        let was_hidden = self.policy.access(&real) == Access::Hide;
        if let Ok(place) = real.strip_prefix(&self.settings.agent_dir)
            && was_hidden
        {
            let make = |place: &Path| match real.is_dir() {
                true => std::fs::create_dir(place),
                false => std::fs::write(place, ""),
            };
            self.place(place, make)?;
        }
        match inside {
            _ if real == path => {}
            Some(place) => self.place(place, |place| std::os::unix::fs::symlink(&real, place))?,
            None => self.policy.aliases.push((path.into(), real.clone())),
        }
        if was_hidden {
            self.policy.grant(&real, Access::Read, ORIGIN);
        }
        Ok((self.policy.access(&real) != Access::Write).then_some(real))
    }

    /// Of a hidden directory, such as another agent's, only what is named as a resource is shown.
    fn may_show(&self, real: &Path) -> bool {
        let rule =
            self.policy.rule_for(real).map(|rule| &rule.value).filter(|rule| rule.access == Access::Hide);
        let Some(below) = rule.and_then(|rule| real.strip_prefix(&rule.path).ok()) else { return true };
        let in_agent_dir =
            real.strip_prefix(&self.settings.agent_dir).ok().and_then(|place| place.iter().next());
        let is_source =
            real.extension().is_some_and(|ending| ["ts", "js", "mjs", "md"].iter().any(|one| ending == *one));
        below.iter().any(|part| OWN.iter().chain(&["commands"]).any(|name| part == *name))
            || in_agent_dir.is_some_and(|first| first != "sessions" && (real.is_dir() || is_source))
    }

    /// Has `make` put something at `place` in the view, unless that is there or lies past a link.
    fn place(&self, place: &Path, make: impl Fn(&Path) -> std::io::Result<()>) -> Result<()> {
        let path = self.view.join(place);
        if files::resolve(&path) != path || path.symlink_metadata().is_ok() {
            return Ok(());
        }
        path.parent().into_iter().try_for_each(files::create_private_dir)?;
        make(&path).context(|| format!("cannot create {}", path.display()))
    }

    fn hide_installers_logins(&mut self) {
        let clones = WalkDir::new(self.settings.agent_dir.join("git")).min_depth(3).max_depth(3);
        for config in clones.into_iter().flatten().map(|clone| clone.path().join(".git/config")) {
            let text = files::read_or_empty(&config, files::CONFIG_LIMIT);
            if String::from_utf8_lossy(&text).lines().any(|line| secrets::without_login(line) != line) {
                self.hide(&config);
            }
        }
        self.hide(&self.settings.agent_dir.join("npm/.npmrc"));
    }

    fn hide(&mut self, file: &Path) {
        if file.symlink_metadata().is_ok_and(|file| file.is_file()) {
            self.policy.grant(files::resolve(file), Access::Hide, ORIGIN);
        }
    }
}

/// Whether the way to `path`, which exists, takes a link that the sandbox could have made.
pub fn follows_writable_link(policy: &Policy, path: &Path) -> bool {
    let mut links =
        path.ancestors().filter_map(|step| Some((files::resolve(step.parent()?), step.read_link().ok()?)));
    links.any(|(place, target)| {
        policy.access(&place) == Access::Write || follows_writable_link(policy, &place.join(target))
    })
}

/// `beside_add_ons` is true where add-ons keep their configuration.
fn holds_secret(file: &Path, beside_add_ons: bool) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_manifest = ["package", "tsconfig", "jsconfig"].iter().any(|start| name.starts_with(start));
    let is_config = beside_add_ons && name.ends_with(".json") && !is_manifest;
    // An add-on may make sense of a file that does not parse here.
    let is_clear = || {
        let value = json::parse(&json_file::text(file).ok()??).ok()?;
        Some(secrets::remove(&mut Object::from_iter([(String::new(), value)])).is_empty())
    };
    matches!(&*name, ".env" | ".env.local" | ".npmrc" | "auth.json" | "credentials.json")
        || (is_config && is_clear() != Some(true))
}
