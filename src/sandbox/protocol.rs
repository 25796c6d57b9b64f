//! What the launcher, the warden and init say to each other.
//!
//! The launcher holds the credentials and the terminal. The warden stays on the host, makes the
//! sandbox, and clears up after it even if the launcher is killed. Init is the sandbox's first
//! process: it confines the command, and ends everything when the launcher's socket closes.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::guard::{Report, Survey};
use super::plan::Plan;
use super::{Tools, wire};
use crate::base::Error;
use crate::profile::Image;

/// Where the broker answers inside. The port is above those that the kernel hands out.
pub const BROKER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61080));

#[derive(Serialize, Deserialize)]
pub enum ToWarden {
    Order(Box<Order>),
    /// In place of an order: this warden is not needed, and another has the launch's directory.
    Dismiss,
    /// Every sandboxed process has gone.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub limits: Limits,
    pub survey: Option<Survey>,
    pub container: Option<ContainerOrder>,
}

#[derive(Serialize, Deserialize)]
pub struct ContainerOrder {
    pub endpoint: String,
    pub image: Image,
    pub plan: Plan,
    /// The lines of `/etc/passwd` name the user by this.
    pub user_name: String,
    #[serde(with = "wire::path")]
    pub home: PathBuf,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub memory: u64,
    /// `None` for every core.
    pub cpus: Option<f64>,
    pub processes: u64,
}

/// Which limits this machine enforces.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub memory: bool,
    pub cpus: bool,
    pub processes: bool,
}

impl std::ops::BitOr for Caps {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            memory: self.memory | other.memory,
            cpus: self.cpus | other.cpus,
            processes: self.processes | other.processes,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum FromWarden {
    /// With the cgroup files that the command joins by.
    Ready(Caps),
    Failed(Error),
    Finished {
        guard: Report,
        out_of_memory: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    Build(Box<Spec>),
    /// With a descriptor for each [`Stream::Given`], then the cgroup files.
    Start(Box<Job>),
    Signal {
        signal: i32,
        whole_group: bool,
    },
    /// Continue the stopped command, with or without the terminal.
    Resume {
        foreground: bool,
    },
    /// Answered by [`FromInit::Sockets`].
    MakeSockets,
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    /// `caps` are those that init can see to hold.
    /// With a listener for each of `listening`, then the terminal's master if there is one.
    Built {
        listening: Vec<SocketAddr>,
        caps: Caps,
    },
    Started,
    Failed(Error),
    /// With a connection to the broker, where there is no network namespace to listen in.
    Connection,
    /// With an unconnected IPv4 socket of the sandbox's network, then an IPv6 one if it has that.
    Sockets,
    WantsTerminal,
    Stopped,
    /// The command's wait status. Nothing else is left either.
    Exited {
        status: i32,
        out_of_memory: bool,
    },
}

/// The sandbox to build.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub profile: String,
    pub plan: Plan,
    /// Whether any of the user's files are writable, which only a mount namespace makes safe.
    pub writes: bool,
    /// If set, nothing else can be executed.
    pub programs: Option<Vec<OsString>>,
    /// Ports of the host's loopback to offer on the sandbox's own.
    pub mirrored: Vec<SocketAddr>,
    pub publishes: bool,
    pub streams: [Stream; 3],
    pub limits: Limits,
    pub landlock_abi: i32,
}

/// What to run in it. The launcher works this out while init builds.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    #[serde(with = "wire::path")]
    pub directory: PathBuf,
    pub env: Vec<(OsString, OsString)>,
    pub tools: Option<Tools>,
    /// Made before the command starts, in its fresh temporary directory.
    pub fixtures: Vec<(OsString, Fixture)>,
    /// Whether the command has the terminal from the start, and not only once it asks.
    pub foreground: bool,
    pub umask: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Fixture {
    File(String),
    /// To a directory, which is made if it is missing.
    Link(OsString),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Null,
    Terminal,
    Given,
}
