//! The `PIS_*` settings: the environment first, then `<config>/config`, then the defaults.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::files::{self, CONFIG_LIMIT};
use super::links::Links;
use super::{Context, Error, Result};
use crate::bail;

/// Every key that the config file may set.
const KEYS: &[&str] = &[
    "PIS_AGENT_DIR",
    "PIS_BACKEND",
    "PIS_BASE_IMAGE",
    "PIS_CHECKPOINT_SPACE",
    "PIS_CPUS",
    "PIS_DATA_DIR",
    "PIS_DOCKER_HOME",
    "PIS_ENGINE",
    "PIS_IMAGE",
    "PIS_MEMORY",
    "PIS_NODE",
    "PIS_NODE_MIRROR",
    "PIS_PACKAGES",
    "PIS_PI_CMD",
    "PIS_PI_PACKAGE",
    "PIS_RUNTIME_DIR",
    "PIS_SESSION_DIR",
    "PIS_TOOLS_MIRROR",
];

/// The directories are absolute and free of links.
#[derive(Debug, Clone)]
pub struct Settings {
    pub home: PathBuf,
    pub config_dir: PathBuf,
    pub data_dir: PathBuf,
    pub agent_dir: PathBuf,
    pub runtime_dir: PathBuf,
    /// Holds one directory of Pi sessions for each project.
    pub sessions_dir: PathBuf,
    /// Holds the sandboxes' private homes.
    pub homes_dir: PathBuf,
    values: BTreeMap<String, Value>,
}

/// A setting that the user made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Value {
    pub text: OsString,
    /// The variable, or the file and line, that set it.
    pub origin: String,
}

impl Settings {
    pub fn load() -> Result<Self> {
        let Some(base) = directories::BaseDirs::new().filter(|base| base.home_dir().is_absolute()) else {
            bail!("cannot find the home directory"; "set HOME to an absolute path");
        };
        let mut links = Links::default();
        let home = links.resolve(base.home_dir()).path;
        let variable = |key: &str| {
            let text = std::env::var_os(key).filter(|text| !text.is_empty())?;
            Some(Value { text, origin: key.to_owned() })
        };
        let mut directory = |value: Option<&Value>, default: PathBuf| -> Result<PathBuf> {
            let path = value.map_or(Ok(default), |value| value.path(&home))?;
            Ok(links.resolve(&path).path)
        };

        let config_dir = directory(variable("PIS_CONFIG_DIR").as_ref(), base.config_dir().join("pis"))?;
        let file = config_dir.join("config");
        let mut values = parse(&file, &files::read_text(&file, CONFIG_LIMIT)?.unwrap_or_default())?;
        values.extend(KEYS.iter().filter_map(|key| Some((key.to_string(), variable(key)?))));

        let data_dir = directory(values.get("PIS_DATA_DIR"), base.data_dir().join("pis"))?;
        Ok(Self {
            agent_dir: directory(values.get("PIS_AGENT_DIR"), data_dir.join("agent"))?,
            runtime_dir: directory(values.get("PIS_RUNTIME_DIR"), data_dir.join("runtime"))?,
            sessions_dir: directory(values.get("PIS_SESSION_DIR"), data_dir.join("sessions"))?,
            homes_dir: directory(values.get("PIS_DOCKER_HOME"), data_dir.join("docker-home"))?,
            home,
            config_dir,
            data_dir,
            values,
        })
    }

    /// The defaults for a user whose home is `home`, whatever the environment says.
    pub fn for_home(home: &Path) -> Self {
        let data_dir = home.join(".local/share/pis");
        Self {
            home: home.to_owned(),
            config_dir: home.join(".config/pis"),
            agent_dir: data_dir.join("agent"),
            runtime_dir: data_dir.join("runtime"),
            sessions_dir: data_dir.join("sessions"),
            homes_dir: data_dir.join("docker-home"),
            data_dir,
            values: BTreeMap::new(),
        }
    }

    /// The setting `key`, such as `PIS_NODE`, if the user made it.
    pub fn get(&self, key: &str) -> Option<&Value> {
        debug_assert!(KEYS.contains(&key), "{key} is no setting");
        self.values.get(key)
    }

    /// The directories that belong to `pis`. No sandbox sees more of them than it is handed.
    pub fn own_dirs(&self) -> [&Path; 6] {
        [
            &self.config_dir,
            &self.data_dir,
            &self.agent_dir,
            &self.runtime_dir,
            &self.sessions_dir,
            &self.homes_dir,
        ]
    }
}

impl Value {
    pub fn parse<T: std::str::FromStr<Err: Into<Error>>>(&self) -> Result<T> {
        self.text.to_string_lossy().trim().parse().context(|| &self.origin)
    }

    /// The value as an absolute path. It may start with `~`, `$HOME` or `${HOME}`.
    pub fn path(&self, home: &Path) -> Result<PathBuf> {
        let path = Path::new(&self.text);
        let below_home = ["~", "$HOME", "${HOME}"].iter().find_map(|start| path.strip_prefix(start).ok());
        match below_home {
            Some(rest) => Ok(home.join(rest)),
            None if path.is_absolute() => Ok(path.to_owned()),
            // A relative one would land in whichever project is current, within a sandbox's reach.
            None => {
                bail!("{}: `{}` is not an absolute path", self.origin, path.display(); "start it with / or ~/")
            }
        }
    }
}

/// Reads `KEY=value` lines. Quotes, `export` and comments are understood; nothing is executed.
pub(super) fn parse(file: &Path, text: &str) -> Result<BTreeMap<String, Value>> {
    let mut values = BTreeMap::new();
    for (index, line) in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')).enumerate()
    {
        let origin = format!("{}:{}", file.display(), index + 1);
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((key, value)) = line.strip_prefix("export ").unwrap_or(line).split_once('=') else {
            bail!("{origin}: `{line}` is not a setting"; "write KEY=value, or start the line with #");
        };
        let key = key.trim().to_ascii_uppercase();
        if !KEYS.contains(&key.as_str()) {
            let known: Vec<_> = KEYS.iter().copied().filter(|key| *key != "PIS_BACKEND").collect();
            bail!("{origin}: unknown setting `{key}`"; "use one of {}", known.join(", "));
        }
        let value = unquote(value.trim()).context(|| &origin)?;
        if value.is_empty() {
            values.remove(&key);
        } else {
            values.insert(key, Value { text: value.into(), origin });
        }
    }
    Ok(values)
}

fn unquote(value: &str) -> Result<&str> {
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let comment =
            value.match_indices('#').find(|(at, _)| *at == 0 || value[..*at].ends_with(char::is_whitespace));
        return Ok(comment.map_or(value, |(at, _)| value[..at].trim_end()));
    };
    match value[1..].split_once(quote) {
        Some((inside, rest)) if rest.is_empty() || rest.trim_start().starts_with('#') => Ok(inside),
        _ => bail!("the quotes in `{value}` do not enclose the value"; "write KEY={quote}value{quote}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(text: &str) -> Result<String> {
        Ok(parse(Path::new("config"), text)?["PIS_IMAGE"].text.to_string_lossy().into_owned())
    }

    #[test]
    fn a_line_means_the_same_however_it_is_typed() {
        for text in [
            "PIS_IMAGE=a b",
            " pis_image = a b \r\n",
            "export PIS_IMAGE=\"a b\" # c",
            "# x\rPIS_IMAGE='a b'\r",
            "PIS_IMAGE=a b\t# c",
        ] {
            assert_eq!(image(text).unwrap(), "a b", "{text:?}");
        }
    }

    #[test]
    fn nothing_is_executed() {
        assert_eq!(image("PIS_IMAGE=$(id)#`id`").unwrap(), "$(id)#`id`");
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(image("\r\nPIS_IMAGES=x").unwrap_err().message.starts_with("config:2: unknown setting"));
        assert!(image("PIS_IMAGE").unwrap_err().message.starts_with("config:1:"));
        assert!(image("PIS_IMAGE=\"x").unwrap_err().message.contains("quotes"));
    }
}
