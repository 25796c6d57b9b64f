//! The container engine: Docker makes the view, and init inside does the rest as in a jail.
//!
//! Init dials the warden and is handed the launcher's socket, so the terminal, pipes and the
//! broker's port travel as descriptors and never through the daemon.

mod config;
mod host_image;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error as DockerError;
use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};
use futures_util::StreamExt;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;

pub use config::{is_loader, own_command_in};

use super::docker::Daemon;
use super::init::{self, Ground};
use super::plan::{Content, Node, Plan};
use super::protocol::{ContainerOrder, Limits};
use super::warden::Enclosure;
use super::{run_dir, wire};
use crate::bail;
use crate::base::{Context, Error, Result};
use crate::profile::{BUNDLED_IMAGE, Image};

/// The first argument that makes this binary a container's init.
pub const ROLE: &str = "__init";
const SOCKET: &str = "init.sock";
const START_LIMIT: Duration = Duration::from_secs(120);

pub struct Container {
    runtime: tokio::runtime::Runtime,
    daemon: Daemon,
    name: String,
    /// Reaches its end when init does, and with it every process in the container.
    init: Option<UnixStream>,
}

impl Container {
    /// Starts the container and gives its init `link`.
    pub fn start(run_dir: &Path, order: &ContainerOrder, limits: Limits, link: OwnedFd) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let daemon = Daemon::at(order.endpoint.clone())?;
        let mut container = Self { runtime, daemon, name: run_dir::name_of(run_dir), init: None };
        let init = container.runtime.block_on(container.run(run_dir, order, limits))?;
        wire::send(&init, &(), &[link.as_fd()])?;
        container.init = Some(init);
        Ok(container)
    }

    async fn run(&self, run_dir: &Path, order: &ContainerOrder, limits: Limits) -> Result<UnixStream> {
        // The directory's own path may be too long for a socket's address.
        let directory = std::fs::File::open(run_dir)?;
        let listener =
            tokio::net::UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()))
                .context(|| format!("cannot make a socket in {}", run_dir.display()))?;

        let docker = &self.daemon.client;
        let image = match &order.image {
            Image::Named(name) => name.clone(),
            Image::Host => host_image::name(&order.plan),
        };
        let body = config::body(&image, run_dir, order, limits, &self.daemon)?;
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let create = || docker.create_container(Some(options.clone()), body.clone());
        let created = match create().await {
            Err(DockerError::DockerResponseServerError { status_code: 404, .. })
                if order.image == Image::Host =>
            {
                host_image::import(docker, &order.plan).await?;
                create().await
            }
            Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => {
                return Err(missing(&image));
            }
            created => created,
        };
        created.context(|| "Docker could not create the container")?;

        let stops = async {
            docker
                .start_container(&self.name, None)
                .await
                .context(|| "Docker could not start the container")?;
            docker.wait_container(&self.name, None).next().await;
            bail!("the container stopped before pis could start in it"; "check that `{image}` is a Linux image for this processor")
        };
        // Init is usually there before the daemon has replied.
        let init = tokio::select! {
            stopped = stops => return stopped,
            accepted = listener.accept() => accepted?.0.into_std()?,
            () = tokio::time::sleep(START_LIMIT) => bail!("the container did not start in {START_LIMIT:?}"; "check `docker info`"),
        };
        init.set_nonblocking(false)?;
        Ok(init)
    }
}

impl Enclosure for Container {
    fn end(&mut self) {
        // Init ends when the launcher's socket closes, whatever has become of the daemon.
        if let Some(init) = self.init.take() {
            let _ = init.set_read_timeout(Some(Duration::from_secs(5)));
            let _ = wire::receive::<()>(&init);
        }
    }

    fn ran_out_of_memory(&self) -> bool {
        // Init reads that from inside, where the cgroup is.
        false
    }

    fn init(&self) -> Option<Pid> {
        let peer = getsockopt(self.init.as_ref()?, PeerCredentials).ok()?;
        (peer.pid() > 0).then(|| Pid::from_raw(peer.pid()))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.end();
        // The daemon removes a container that has run by itself. This is for one that never did.
        self.runtime.block_on(remove(&self.daemon, &self.name));
    }
}

pub async fn remove(daemon: &Daemon, name: &str) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let _ = daemon.client.remove_container(name, Some(options)).await;
}

fn missing(image: &str) -> Error {
    let fix =
        if image == BUNDLED_IMAGE { "pis setup project".to_owned() } else { format!("docker pull {image}") };
    Error::new(format!("Docker has no image `{image}`")).hint(format!("run `{fix}`"))
}

/// The container's first process.
pub fn main() -> Result<i32> {
    let warden = UnixStream::connect(Path::new(config::OWN_DIRECTORY).join(SOCKET))?;
    match wire::receive::<()>(&warden)?.and_then(|((), mut fds)| fds.pop()) {
        Some(link) => Ok(init::run(link.as_fd(), Ground::Container)),
        None => Ok(1),
    }
}

/// Checks that Docker mounted the very files that were planned. It goes by path and follows links,
/// and another sandbox may be changing those.
pub fn verify_view(plan: &Plan) -> Result<()> {
    for mount in &plan.mounts {
        let Content::Host { node, source, .. } = &mount.content else { continue };
        if mount.target.canonicalize().ok().and_then(|target| Node::at(&target)) != Some(*node) {
            bail!(
                "Docker mounted something other than {}", source.display();
                "try again; if the daemon runs in a virtual machine, use --engine jail"
            );
        }
    }
    Ok(())
}
