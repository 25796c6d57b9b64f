//! GitHub's pull requests, through the user's own `gh`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bail;
use crate::base::{Context, Result, files};
use crate::piper::clip;

const REQUEST: &str = "github-request.json";
const PATIENCE: Duration = Duration::from_secs(120);
/// GitHub updates a pull request's head a moment after the push.
const READ_BACK_PAUSES: [u64; 5] = [0, 1, 2, 4, 8];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Project {
    pub host: String,
    owner: String,
    name: String,
}

/// The project that pull requests are opened on.
pub struct Forge {
    pub project: Project,
    /// Not a repository, so gh has no git to run there.
    directory: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub html_url: String,
    pub body: Option<String>,
    pub merged_at: Option<String>,
    state: String,
    head: Head,
}

#[derive(Debug, Deserialize)]
struct Head {
    sha: String,
}

impl PullRequest {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }
}

impl Project {
    /// The project behind a remote's address, in any of git's spellings.
    pub fn at(address: &str) -> Option<Self> {
        let address = match address.split_once(':') {
            Some((host, path)) if !path.starts_with("//") && !host.contains('/') => {
                format!("ssh://{host}/{path}")
            }
            _ => address.to_owned(),
        };
        let url = url::Url::parse(&address).ok()?;
        let mut host = url.host_str()?.to_lowercase();
        if url.scheme() == "ssh" && !host.ends_with("github.com") {
            host = ssh_host(&host).unwrap_or(host);
        }
        let public = matches!(host.as_str(), "ssh.github.com" | "www.github.com");
        Self::named(
            if public { "github.com" } else { &host },
            url.path().trim_matches('/').trim_end_matches(".git"),
        )
    }

    fn named(host: &str, full_name: &str) -> Option<Self> {
        let (owner, name) = full_name.split_once('/')?;
        let plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        (plain(owner) && plain(name)).then(|| Self {
            host: host.into(),
            owner: owner.into(),
            name: name.into(),
        })
    }

    pub fn address(&self) -> String {
        format!("https://{}/{}/{}", self.host, self.owner, self.name)
    }

    /// `name` is `owner/name`, perhaps after a host.
    pub fn is_named(&self, name: &str) -> bool {
        self.address().to_lowercase().ends_with(&format!("/{}", name.to_lowercase()))
    }

    fn path(&self) -> String {
        format!("repos/{}/{}", self.owner, self.name)
    }
}

/// The host that an alias in the user's SSH configuration stands for. No connection is made.
fn ssh_host(alias: &str) -> Option<String> {
    let settings = std::process::Command::new("ssh").args(["-G", "--", alias]).output().ok()?.stdout;
    String::from_utf8_lossy(&settings).lines().find_map(|line| line.strip_prefix("hostname ")).map(Into::into)
}

impl Forge {
    /// The inner error says why gh cannot be used.
    pub fn connect(project: Project, directory: &Path) -> Result<Result<Self, String>> {
        let mut forge = Self { project, directory: directory.into() };
        let host = forge.project.host.clone();
        match forge.gh(&["auth", "token", "--hostname", &host]) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Err("gh is not installed".into()));
            }
            Err(error) => return Err(error).context(|| "cannot run gh"),
            // `gh auth token` is unknown to it.
            Ok(output) if String::from_utf8_lossy(&output.stderr).starts_with("unknown ") => {
                return Ok(Err("gh is too old (install 2.17 or newer)".into()));
            }
            Ok(output) if !output.status.success() => {
                return Ok(Err(format!("gh is not signed in to {host} (`gh auth login --hostname {host}`)")));
            }
            Ok(_) => {}
        }
        forge.project = forge.current_name(&forge.project)?;
        Ok(Ok(forge))
    }

    /// A remote's address keeps working after its project is renamed, but searches by owner do not.
    pub fn current_name(&self, project: &Project) -> Result<Project> {
        let found: Value = self.api("GET", &project.path(), None)?;
        let renamed = found["full_name"].as_str().and_then(|name| Project::named(&project.host, name));
        Ok(renamed.unwrap_or_else(|| project.clone()))
    }

    /// Every pull request ever made from `branch` of `source`.
    pub fn pull_requests(&self, source: &Project, branch: &str) -> Result<Vec<PullRequest>> {
        let head: String =
            url::form_urlencoded::byte_serialize(format!("{}:{branch}", source.owner).as_bytes()).collect();
        self.api("GET", &format!("{}/pulls?state=all&per_page=100&head={head}", self.project.path()), None)
    }

    pub fn create(&self, source: &Project, branch: &str, base: &str, title: &str, body: &str) -> Result<u64> {
        let mut pull =
            json!({"title": title, "body": body, "base": base, "head": format!("{}:{branch}", source.owner)});
        if source.owner == self.project.owner && source.name != self.project.name {
            pull["head_repo"] = format!("{}/{}", source.owner, source.name).into();
        }
        Ok(self.api::<PullRequest>("POST", &format!("{}/pulls", self.project.path()), Some(pull))?.number)
    }

    pub fn update(&self, number: u64, title: &str, body: &str) -> Result<u64> {
        let path = format!("{}/pulls/{number}", self.project.path());
        Ok(self.api::<PullRequest>("PATCH", &path, Some(json!({"title": title, "body": body})))?.number)
    }

    /// The pull request, once GitHub shows it open at `head`.
    pub fn read_back(&self, number: u64, head: &str) -> Result<PullRequest> {
        for pause in READ_BACK_PAUSES {
            std::thread::sleep(Duration::from_secs(pause));
            let pull: PullRequest =
                self.api("GET", &format!("{}/pulls/{number}", self.project.path()), None)?;
            if pull.is_open() && pull.head.sha == head {
                return Ok(pull);
            }
        }
        bail!("GitHub does not show pull request {number} open at {head}"; "deliver again")
    }

    fn api<T: DeserializeOwned>(&self, method: &str, path: &str, body: Option<Value>) -> Result<T> {
        let mut args = vec!["api", "--hostname", &self.project.host, "--method", method, path];
        if let Some(body) = body {
            files::write_atomic(&self.directory.join(REQUEST), body.to_string())?;
            args.extend(["--input", REQUEST]);
        }
        let attempt = || format!("GitHub did not answer {method} {path}");
        let output = self.gh(&args).context(attempt)?;
        if !output.status.success() {
            let said = [output.stderr, output.stdout]
                .map(|bytes| clip(String::from_utf8_lossy(&bytes).trim(), 1000));
            bail!("GitHub refused {method} {path}: {}", said.join(" "); "nothing is lost; deliver again once the cause is mended");
        }
        serde_json::from_slice(&output.stdout).context(attempt)
    }

    /// Called off the runtime, whose timer it borrows: gh has no time limit of its own.
    fn gh(&self, args: &[&str]) -> std::io::Result<Output> {
        let mut command = tokio::process::Command::new("gh");
        command.args(args).current_dir(&self.directory).kill_on_drop(true);
        command.envs([("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1"), ("NO_COLOR", "1")]);
        command.env_remove("GH_FORCE_TTY").env_remove("CLICOLOR_FORCE");
        // gh would give these to any host but github.com, and the remote may be anyone's.
        if !std::env::var("GH_HOST").is_ok_and(|host| host.eq_ignore_ascii_case(&self.project.host)) {
            command.env_remove("GH_ENTERPRISE_TOKEN").env_remove("GITHUB_ENTERPRISE_TOKEN");
        }
        command.stdin(Stdio::null());
        tokio::runtime::Handle::current()
            .block_on(async { tokio::time::timeout(PATIENCE, command.output()).await? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_names_the_same_project() {
        for address in [
            "https://github.com/acme/app",
            "https://token@GitHub.com/acme/app.git/",
            "git@github.com:acme/app.git",
            "ssh://git@ssh.github.com:443/acme/app.git",
        ] {
            assert_eq!(Project::at(address), Project::named("github.com", "acme/app"), "{address}");
        }
        for address in ["/srv/git/app.git", "../app", "file:///acme/app", "https://example.com/a/b/c"] {
            assert_eq!(Project::at(address), None, "{address}");
        }
    }
}
