//! Init: the sandbox's first process, on both engines. It runs nothing untrusted itself, and the
//! command can neither trace nor signal it.

mod command;
mod landlock;
mod seccomp;
mod sockets;
mod supervisor;
mod tend;

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::SigSet;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::protocol::{BROKER, Caps, FromInit, Stream, ToInit};
use super::trials::enforces;
use super::{container, jail, wire};
use crate::bail;
use crate::base::{Context, Result};

/// What init finds itself in.
#[derive(PartialEq)]
pub enum Ground {
    /// Fresh namespaces that still show the host's files.
    Namespaces,
    Container,
    /// The host itself, because of `cause`. Landlock and seccomp do all the work.
    Bare {
        cause: String,
    },
}

impl Ground {
    fn is_bare(&self) -> bool {
        matches!(self, Self::Bare { .. })
    }
}

/// Serves the launcher at the other end of `link`, and returns init's exit status.
pub fn run(link: BorrowedFd, ground: Ground) -> i32 {
    let Err(error) = serve(link, &ground) else { return 0 };
    let _ = wire::send(link, &FromInit::Failed(error), &[]);
    1
}

fn serve(link: BorrowedFd, ground: &Ground) -> Result<()> {
    // Signals are read from a descriptor, and none may stop or end this process.
    SigSet::all().thread_block()?;
    // In a jail, stdin is still the warden's socket.
    rustix::stdio::dup2_stdin(std::io::stderr())?;
    // With a session of its own, the sandbox has no claim on the user's terminal. Docker made one already.
    let _ = nix::unistd::setsid();

    // Only a process that has capabilities can shrink its bounding set, and only it needs to.
    let drop_bound = |bit| {
        rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1u64 << bit))
    };
    if enforces("capabilities") {
        let _ = (0..u64::BITS).try_for_each(drop_bound);
    }
    if *ground == Ground::Namespaces {
        jail::make_devices().context(|| "cannot make the jail's /dev")?;
    }

    let Some((ToInit::Build(mut spec), _)) = wire::receive(link)? else { return Ok(()) };
    let mut moved = jail::Moved::default();
    match ground {
        Ground::Namespaces => jail::build_view(&spec.plan)?,
        Ground::Container => container::verify_view(&spec.plan)?,
        Ground::Bare { cause } => moved = jail::adapt(&mut spec, cause)?,
    }
    let (listening, listeners) = if ground.is_bare() { Default::default() } else { listen(&spec.mirrored)? };
    if enforces("capabilities") {
        give_up_privileges().context(|| "cannot give up privileges")?;
    }
    let terminal = spec.streams.contains(&Stream::Terminal).then(open_terminal).transpose()?;
    let (master, terminal) = terminal.unzip();

    let caps = match ground {
        Ground::Container => jail::cgroup::container_caps(spec.limits),
        // The command gets a resource limit on processes, from which root is exempt.
        Ground::Namespaces => Caps { processes: !nix::unistd::getuid().is_root(), ..Caps::default() },
        Ground::Bare { .. } => Caps::default(),
    };
    let fds: Vec<_> = listeners.iter().chain(&master).map(AsFd::as_fd).collect();
    wire::send(link, &FromInit::Built { listening, caps }, &fds)?;
    drop((listeners, master));
    let confinement = command::Confinement::prepare(&spec, ground)?;

    let Some((ToInit::Start(mut job), fds)) = wire::receive(link)? else { return Ok(()) };
    if ground.is_bare() {
        moved.adapt(&mut job);
    }
    let child = command::start(&spec, &job, ground, confinement, terminal.as_ref().map(AsFd::as_fd), fds)?;
    tend::tend(link, *spec, ground, child, terminal)
}

/// Opens the broker's port and the mirrored ones. The launcher accepts on them from outside.
fn listen(mirrored: &[SocketAddr]) -> Result<(Vec<SocketAddr>, Vec<OwnedFd>)> {
    let mut listeners = Vec::new();
    for address in [&BROKER].into_iter().chain(mirrored) {
        match TcpListener::bind(address) {
            Ok(listener) => listeners.push((*address, listener.into())),
            // Many machines and containers have no IPv6.
            Err(_) if address.is_ipv6() => {}
            Err(error) => bail!("cannot listen on {address} inside the sandbox: {error}"),
        }
    }
    Ok(listeners.into_iter().unzip())
}

fn give_up_privileges() -> Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    nix::sys::prctl::set_no_new_privs()?;
    // The command runs as the same user. This keeps it out of our memory and descriptors.
    nix::sys::prctl::set_dumpable(false)?;
    // Orphans come to us even without a PID namespace.
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

/// A terminal of the sandbox's own, as master and slave. The user's is never handed in.
fn open_terminal() -> Result<(OwnedFd, OwnedFd)> {
    use rustix::pty::{self, OpenptFlags};
    let open = || {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        rustix::process::ioctl_tiocsctty(&slave).map(|()| (master, slave))
    };
    open().context(|| "cannot open a terminal inside the sandbox")
}
