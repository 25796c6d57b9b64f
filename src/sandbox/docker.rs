//! Finding the Docker daemon as the docker CLI does.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use bollard::Docker;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::plan::Node;
use crate::bail;
use crate::base::{Context, Error, Result, files};
use crate::profile::Host;

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";

pub struct Daemon {
    /// Its requests name no API version, so the daemon answers in its own, however old.
    pub client: Docker,
    pub endpoint: String,
    /// Whether it runs as this user, who is then root inside its containers.
    pub rootless: bool,
    /// The directories that it has under another name, each with that name.
    moved: Vec<(&'static Path, PathBuf)>,
}

/// The local daemon, once it has answered.
pub async fn connect() -> Result<Daemon> {
    let daemon = Daemon::at(endpoint()?)?;
    daemon.client.ping().await.map_err(|error| unreachable(&daemon.endpoint, error.into()))?;
    Ok(daemon)
}

/// `DOCKER_HOST`, then the current context, then the system's socket, then a rootless one.
pub fn endpoint() -> Result<String> {
    let runtime_dir =
        std::env::var("XDG_RUNTIME_DIR").unwrap_or_else(|_| format!("/run/user/{}", nix::unistd::getuid()));
    let rootless = format!("{runtime_dir}/docker.sock");
    let usable = |socket: &str| rustix::fs::access(socket, rustix::fs::Access::WRITE_OK).is_ok();
    let socket = if !usable(SYSTEM_SOCKET) && usable(&rootless) { &rootless } else { SYSTEM_SOCKET };
    let endpoint = bollard::context::resolve_host(&format!("unix://{socket}"))
        .hint(|| "choose one from `docker context ls`")?;

    let is_loopback = |url: url::Url| {
        url.host_str().and_then(|host| host.parse::<Host>().ok()).is_some_and(|host| host.is_loopback())
    };
    if endpoint.starts_with("unix://")
        || endpoint.starts_with("tcp://") && endpoint.parse().is_ok_and(is_loopback)
    {
        return Ok(endpoint);
    }
    bail!(
        "the Docker daemon at {endpoint} is remote, so it cannot see the project";
        "point DOCKER_HOST or `docker context use` at a local one, or use --engine jail"
    )
}

impl Daemon {
    pub fn at(endpoint: String) -> Result<Self> {
        let process = match endpoint.strip_prefix("unix://") {
            Some(socket) => {
                process_if_ours(socket.as_ref()).map_err(|error| unreachable(&endpoint, error))?
            }
            None => None,
        };
        let client =
            Docker::connect_with_host(&endpoint).map_err(|error| unreachable(&endpoint, error.into()))?;
        Ok(Self {
            client,
            endpoint,
            rootless: process.is_some(),
            moved: process.map(moved).unwrap_or_default(),
        })
    }

    /// The name by which the daemon finds what is at `path` on the host.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        let rename =
            |(old, new): &(&Path, PathBuf)| Some(new.iter().chain(path.strip_prefix(old).ok()?).collect());
        self.moved.iter().find_map(rename).unwrap_or_else(|| path.to_owned())
    }
}

/// Asking the daemon itself would cost tens of milliseconds.
fn process_if_ours(socket: &Path) -> Result<Option<i32>> {
    let peer = getsockopt(&UnixStream::connect(socket)?, PeerCredentials)?;
    Ok((peer.uid() == nix::unistd::getuid().as_raw() && peer.uid() != 0).then_some(peer.pid()))
}

/// RootlessKit gives the daemon an `/etc` and a `/run` of its own, with the host's inside as `.ro…`.
fn moved(process: i32) -> Vec<(&'static Path, PathBuf)> {
    let find = |directory: &'static str| {
        let entries = files::list(format!("/proc/{process}/root{directory}").as_ref()).ok()?;
        let is_original = |entry: &&PathBuf| {
            entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".ro"))
                && Node::at(entry) == Node::at(directory.as_ref())
        };
        Some((
            Path::new(directory),
            Path::new(directory).join(entries.iter().find(is_original)?.file_name()?),
        ))
    };
    ["/etc", "/run"].into_iter().filter_map(find).collect()
}

fn unreachable(endpoint: &str, cause: Error) -> Error {
    Error::new(format!("no Docker daemon answers at {endpoint}: {}", cause.message))
        .hint("start Docker and make sure that `docker ps` works, or use --engine jail")
}
