//! `piedpiper.toml`: the user's, and the smaller one that a repository may hold.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use crate::bail;
use crate::base::{Context, Result, Settings, files, toml_file};
use crate::pi::Route;

pub const FILE: &str = "piedpiper.toml";
pub const DEFAULT_MODE: &str = "medium-sol";
const VERSION: u32 = 1;
const MODES: &str = include_str!("../../defaults/modes.toml");
const HIDDEN_MODES: [&str; 2] = ["medium-deepseek", "medium-glm"];
const EXPERIMENTAL: &str = "PIEDPIPER_EXPERIMENTAL_MODES";

/// The models of a change. The Reviewer uses Piper's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mode {
    pub name: String,
    pub piper: Route,
    pub worker: Route,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    modes: BTreeMap<String, Routes>,
    pub roles: Roles,
    pub limits: Limits,
    /// Whether to give the Reviewer a Graphify index. `None` asks.
    pub graphify: Option<bool>,
    pub setup: Option<Setup>,
    pub checks: BTreeMap<String, Command>,
    pub copy: Vec<PathBuf>,
    pub keep: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Routes {
    piper: WrittenRoute,
    worker: WrittenRoute,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ provider = \"…\", model = \"…\", thinking = \"…\" }")]
struct WrittenRoute {
    provider: String,
    model: String,
    thinking: Option<String>,
}

/// The profile of each role.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roles {
    pub piper: String,
    pub reader: String,
    pub reviewer: String,
    pub worker: String,
    pub verify: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How long a run may wait for one reply from its model.
    #[serde(deserialize_with = "duration")]
    pub reply: Duration,
    #[serde(deserialize_with = "duration")]
    pub run: Duration,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `run = [\"program\", \"argument\"]`")]
pub struct Command {
    pub run: Vec<String>,
    #[serde(default = "default_timeout", deserialize_with = "duration")]
    pub timeout: Duration,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected [\"program\", \"argument\"], a list of those, or a table with `run` and `timeout`"
)]
pub enum Setup {
    One(Vec<String>),
    Several(Vec<Vec<String>>),
    Timed(Command),
}

impl Config {
    pub fn load(settings: &Settings) -> Result<Self> {
        let path = settings.config_dir.join(FILE);
        let text = files::read_text(&path, files::CONFIG_LIMIT)?.unwrap_or_default();
        Self::parse(&path.display().to_string(), &text)
    }

    /// A repository says how it is built. Models and access are the user's to choose.
    pub fn parse_project(source: &str, text: &str) -> Result<Self> {
        let config = Self::parse(source, text)?;
        let usual = config.roles == Roles::default() && config.limits == Limits::default();
        if !usual || !config.modes.is_empty() || config.graphify.is_some() || !config.copy.is_empty() {
            bail!("{source} may hold only setup, checks and keep"; "move the rest to your own {FILE}");
        }
        Ok(config)
    }

    fn parse(source: &str, text: &str) -> Result<Self> {
        let config: Self = toml_file::parse(source, text).hint(|| "correct that line")?;
        config.validate().context(|| source)?;
        Ok(config)
    }

    fn validate(&self) -> Result<()> {
        if self.version.is_some_and(|version| version != VERSION) {
            bail!("this piedpiper reads version {VERSION}"; "update piedpiper");
        }
        let plain = |id: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        if let Some(id) = self.checks.keys().find(|id| !(1..=64).contains(&id.len()) || !plain(id)) {
            bail!("`{id}` cannot be a check's ID"; "use up to 64 letters, digits, - and _");
        }
        let named = |part| matches!(part, std::path::Component::Normal(name) if name != ".git");
        if let Some(path) =
            self.copy.iter().find(|path| path.file_name().is_none() || !path.components().all(named))
        {
            bail!("cannot copy `{}`", path.display(); "name a file relative to the top of the project, such as .env");
        }
        Ok(())
    }

    fn all_modes(&self) -> Result<BTreeMap<String, Mode>> {
        let route = |WrittenRoute { provider, model, thinking }| Route {
            provider,
            model,
            thinking: thinking.map(|level| level.trim().to_lowercase()),
        };
        let modes = Self::parse("the built-in modes", MODES)?.modes.into_iter().chain(self.modes.clone());
        let mode = |(name, routes): (String, Routes)| {
            (name.clone(), Mode { name, piper: route(routes.piper), worker: route(routes.worker) })
        };
        Ok(modes.map(mode).collect())
    }

    /// The modes on offer, the user's own last.
    pub fn modes(&self) -> Result<Vec<Mode>> {
        let experimental = std::env::var_os(EXPERIMENTAL).is_some_and(|value| value == "1");
        let own = |mode: &Mode| self.modes.contains_key(&mode.name);
        let shown = |mode: &Mode| experimental || own(mode) || !HIDDEN_MODES.contains(&mode.name.as_str());
        let mut modes: Vec<_> = self.all_modes()?.into_values().filter(shown).collect();
        modes.sort_by_key(|mode| (own(mode), mode.name == "high"));
        Ok(modes)
    }

    pub fn mode(&self, name: &str) -> Result<Mode> {
        let modes = self.modes()?;
        let exact = modes.iter().find(|mode| mode.name == name);
        match exact.or_else(|| modes.iter().find(|mode| mode.name.eq_ignore_ascii_case(name))) {
            Some(mode) => Ok(mode.clone()),
            None if HIDDEN_MODES.contains(&name) => {
                bail!("the mode `{name}` is experimental"; "set {EXPERIMENTAL}=1")
            }
            None => {
                let names: Vec<_> = modes.into_iter().map(|mode| mode.name).collect();
                bail!("there is no mode `{name}`"; "use one of {}, or add [modes.{name}] to {FILE}", names.join(", "))
            }
        }
    }
}

impl Default for Roles {
    fn default() -> Self {
        let [piper, reader, reviewer, worker, verify] =
            ["piper", "reader", "reviewer", "worker", "verify"].map(String::from);
        Self { piper, reader, reviewer, worker, verify }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { reply: Duration::from_mins(30), run: Duration::from_hours(4) }
    }
}

impl Command {
    pub fn new(run: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { run: run.into_iter().map(Into::into).collect(), timeout: default_timeout() }
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.run.iter().map(crate::base::text::quoted).collect::<Vec<_>>().join(" "))
    }
}

impl Setup {
    pub fn commands(self) -> Vec<Command> {
        let commands = match self {
            Self::One(run) => vec![Command::new(run)],
            Self::Several(runs) => runs.into_iter().map(Command::new).collect(),
            Self::Timed(command) => vec![command],
        };
        commands.into_iter().filter(|command| !command.run.is_empty()).collect()
    }
}

fn default_timeout() -> Duration {
    Duration::from_mins(20)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let written = String::deserialize(deserializer)?;
    let parsed = humantime::parse_duration(&written.trim().to_lowercase()).ok();
    let parsed = parsed.filter(|time| !time.is_zero() && *time <= Duration::from_hours(24 * 7));
    parsed.ok_or_else(|| {
        serde::de::Error::custom(format!("`{written}` is not a time such as \"20m\", up to a week"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_modes_keep_piper_and_vary_the_worker() {
        let modes = Config::default().all_modes().unwrap();
        assert!(modes.values().all(|mode| mode.piper == modes[DEFAULT_MODE].piper));
        assert_eq!(modes[DEFAULT_MODE].worker.model, "gpt-5.6-sol");
        assert_eq!(modes["medium-glm"].worker.thinking, None);
    }

    #[test]
    fn a_mistake_names_its_line() {
        for text in
            ["\r\n[checks.test]\r\nrun = \"cargo test\"", "\n[limits]\nrun = \"soon\"", "\n\nmode = 1"]
        {
            let message = Config::parse("file", text).unwrap_err().message;
            assert!(message.starts_with("file:3: "), "{message}");
        }
    }

    #[test]
    fn a_repository_cannot_choose_access_or_take_the_users_files() {
        assert!(Config::parse("file", "copy = ['../secret']").is_err());
        for text in ["[roles]\nworker = 'host'", "copy = ['.env']"] {
            assert!(Config::parse_project("file", text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_repositorys_file_may_come_from_windows() {
        let config = Config::parse_project("file", "\u{feff}[checks.test]\r\nrun = ['a']\r\n").unwrap();
        assert_eq!(config.checks["test"], Command::new(["a"]));
    }

    #[test]
    fn setup_has_three_spellings() {
        for text in ["setup = [\"a\", \"b\"]", "setup = [[\"a\", \"b\"]]", "[setup]\nrun = [\"a\", \"b\"]"] {
            assert_eq!(
                Config::parse("file", text).unwrap().setup.unwrap().commands(),
                [Command::new(["a", "b"])]
            );
        }
    }
}
