//! From a policy to a running process. [`launch`] is the one way in; `protocol` says who does what.

mod certificates;
mod container;
pub mod docker;
mod environment;
pub mod guard;
mod host;
mod init;
mod jail;
mod launch;
mod mount_table;
mod network;
mod plan;
mod protocol;
mod run_dir;
mod running;
mod session;
mod signals;
mod streams;
pub mod sweep;
mod sys;
mod terminal;
mod tools;
mod trials;
mod warden;
mod wire;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

pub use container::own_command_in;
pub use launch::{CGROUP_FIX, NO_CGROUP, launch, private_home};
pub use network::{allow_file, broker_config, log_file};
pub use nix::sys::signal::Signal;
pub use run_dir::{RunDir, RunInfo, SPARE, recorded, running};
pub use running::{Outcome, Running, Signaller};
pub use signals::suffer;
pub use tools::Tools;
pub use trials::landlock_abi;

/// What the boundary probes try, and only `unsafe` code can.
pub mod attempts {
    pub use super::sys::{make_io_uring, type_into};
}

use crate::base::Result;
use crate::broker;

/// What to run, and what it needs besides its policy.
#[derive(Default)]
pub struct Launch {
    pub command: Vec<OsString>,
    /// What `pis ps` calls it.
    pub label: Option<String>,
    /// Set on top of the variables that the policy passes.
    pub env: Vec<(OsString, OsString)>,
    pub tools: Option<Tools>,
    pub shares: Vec<Share>,
    /// If set, nothing else can be executed.
    pub programs: Option<Vec<PathBuf>>,
    /// Names in the fresh `$TMPDIR` that lead to `.cache/pis/NAME` in the private home.
    pub tmp_caches: Vec<String>,
    /// The private home, where not [`private_home`].
    pub home: Option<PathBuf>,
    pub providers: Vec<broker::Provider>,
    /// Receives each connection to `$PIS_CHANNEL`.
    pub channel: Option<mpsc::Sender<broker::Channel>>,
    pub stdio: Stdio,
    /// The command starts once this has succeeded. The sandbox is built meanwhile.
    pub gate: Option<BoxFuture<'static, Result<()>>>,
}

/// A file or directory that the launcher hands in, even from pis's own directories.
///
/// A share may lie inside another if its mount point exists in that one's source. Without user
/// namespaces a share stays at its source: variables that equal its target are rewritten, and the
/// shares inside it become links.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    /// Absolute and free of links.
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
    /// Keeps links, FIFOs and sockets out of a directory whose files a program on the host opens by name.
    pub plain: bool,
}

impl Share {
    pub fn read(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { source: path.clone(), target: path, writable: false, plain: false }
    }

    pub fn plain(path: impl Into<PathBuf>) -> Self {
        Self { plain: true, ..Self::write(path) }
    }

    pub fn write(path: impl Into<PathBuf>) -> Self {
        Self { writable: true, ..Self::read(path) }
    }
}

#[derive(Debug, Default)]
pub enum Stdio {
    /// The launcher's own streams, terminal and signals.
    #[default]
    Inherit,
    Fds([OwnedFd; 3]),
}

/// A sandbox runs this same binary as its warden and its init. Every `main` calls this first; it
/// does not return in those two.
pub fn enter_if_helper() {
    let mut arguments = std::env::args_os().skip(1);
    let status = match arguments.next() {
        Some(role) if role == warden::ROLE => warden::main(&Vec::from_iter(arguments)).map(|()| 0),
        Some(role) if role == container::ROLE => container::main(),
        _ => return,
    };
    std::process::exit(status.unwrap_or(1));
}
