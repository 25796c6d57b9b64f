//! The environment inside: the policy's allowlist, then what the sandbox needs to work.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::protocol::{BROKER, Fixture};
use super::trials::enforces;
use super::{Launch, Tools, certificates};
use crate::base::files::{self, CONFIG_LIMIT};
use crate::base::{Result, Settings};
use crate::broker::Broker;
use crate::git;
use crate::profile::{Access, Policy};

/// Where package managers are told of a mirror.
const MIRRORS: [&str; 6] = [
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "GOPROXY",
];

/// The files below the home that do the same, with the key there and the variable for it.
const MIRROR_FILES: [[&str; 3]; 3] = [
    [".npmrc", "registry", "NPM_CONFIG_REGISTRY"],
    [".config/pip/pip.conf", "index-url", "PIP_INDEX_URL"],
    [".pip/pip.conf", "index-url", "PIP_INDEX_URL"],
];

pub struct Places {
    pub home: PathBuf,
    pub private_home: PathBuf,
    pub tmp: PathBuf,
}

pub struct Environment {
    pub variables: BTreeMap<OsString, OsString>,
    pub fixtures: Vec<(OsString, Fixture)>,
    pub tools: Option<Tools>,
    tmp: PathBuf,
}

impl Environment {
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Has a file with `text` made inside, and returns its path.
    pub fn file(&mut self, name: &str, text: String) -> PathBuf {
        let path = self.tmp.join(format!(".pis-{name}"));
        self.fixtures.push((path.clone().into(), Fixture::File(text)));
        path
    }
}

pub fn compose(
    settings: &Settings,
    policy: &Policy,
    launch: &Launch,
    places: &Places,
    broker: &Broker,
    git: &git::config::Config,
) -> Result<Environment> {
    let passed = std::env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| policy.passes_variable(name) || !enforces("environment"))
    });
    let mut env = Environment {
        variables: passed.collect(),
        fixtures: Vec::new(),
        tools: launch.tools.clone(),
        tmp: places.tmp.clone(),
    };
    if policy.uses_host_system() {
        env.variables.extend(host_path(policy).map(|path| ("PATH".into(), path)));
        env.variables.extend(policy.toolchain_env.iter().map(|(name, root)| (name.into(), root.into())));
    }
    env.set("HOME", &places.home);
    env.set("PWD", &policy.project);
    env.set("TMPDIR", &places.tmp);
    env.set("PIS_PROFILE", &policy.name);
    let git_config = env.file("gitconfig", git::portable_config(git, &settings.home));
    env.set("GIT_CONFIG_GLOBAL", git_config);
    let link = env.tools.as_mut().and_then(|tools| tools.avoid_colon(&places.tmp));
    env.fixtures.extend(link.map(|(link, target)| (link.into(), Fixture::Link(target.into()))));
    for name in &launch.tmp_caches {
        let cache = places.private_home.join(".cache/pis").join(name);
        env.fixtures.push((places.tmp.join(name).into(), Fixture::Link(cache.into())));
    }

    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        env.set(name, format!("http://{BROKER}"));
    }
    // Loopback inside is the sandbox's own, with the allowed ports of the host's mirrored on it.
    for name in ["NO_PROXY", "no_proxy"] {
        env.set(name, "localhost,127.0.0.1,::1");
    }
    env.set("NODE_USE_ENV_PROXY", "1");
    if policy.toolchains.value && !places.home.as_os_str().as_encoded_bytes().contains(&b'"') {
        // Java reads none of these variables, nor HOME.
        let proxies = ["http", "https"].map(|scheme| {
            format!("-D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", BROKER.ip(), BROKER.port())
        });
        let options = format!("-Duser.home=\"{}\" {}", places.home.display(), proxies.join(" "));
        env.variables.entry("JAVA_TOOL_OPTIONS".into()).or_insert(options.into());
    }
    if launch.channel.is_some() {
        env.set("PIS_CHANNEL", BROKER.to_string());
    }
    certificates::add(&mut env, policy, broker.authority_pem()?)?;
    for (name, url) in mirrors(&settings.home) {
        env.variables.entry(name.into()).or_insert(url.into());
    }

    env.variables.extend(launch.env.iter().cloned());
    Ok(env)
}

/// The host's `PATH`, with each link that would be out of sight replaced by its target, as fnm needs.
fn host_path(policy: &Policy) -> Option<OsString> {
    let path = std::env::var_os("PATH")?;
    let is_visible = |directory: &Path| policy.access(directory) != Access::Hide;
    let reachable = |directory: PathBuf| match directory.is_absolute()
        && !is_visible(&directory)
        && !policy.aliases.iter().any(|(alias, _)| *alias == directory)
    {
        true => directory.canonicalize().ok().filter(|target| is_visible(target)).unwrap_or(directory),
        false => directory,
    };
    std::env::join_paths(std::env::split_paths(&path).map(reachable)).ok().or(Some(path))
}

/// The user's package mirrors, except those whose address holds a credential.
fn mirrors(home: &Path) -> Vec<(&'static str, String)> {
    let mut mirrors: Vec<_> =
        MIRRORS.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
    for [file, key, variable] in MIRROR_FILES {
        if !mirrors.iter().any(|(name, _)| name.eq_ignore_ascii_case(variable)) {
            let text = files::read_text(&home.join(file), CONFIG_LIMIT).ok().flatten().unwrap_or_default();
            let setting = text
                .lines()
                .rev()
                .filter_map(|line| line.split_once('='))
                .find(|(name, _)| name.trim() == key);
            mirrors
                .extend(setting.map(|(_, url)| (variable, url.trim().trim_matches(['"', '\'']).to_owned())));
        }
    }
    mirrors.retain(|(_, url)| !url.contains(['@', '?', '$']));
    mirrors
}

/// This process's umask, which a container does not inherit. The system call cannot only read it.
pub fn umask() -> Option<u32> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok())
}
